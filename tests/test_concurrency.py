"""Guarantees to the host program: threads, forks, interrupts and global state."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from helpers import PORTRAIT_BOX, assert_close, make_regression_data, run_python
from joblib import Parallel, delayed
from sklearn.base import clone
from threadpoolctl import threadpool_info, threadpool_limits

from fastpls import KernelPLS, PLSRegression
from fastpls._utils import parallel


def test_pose_needs_no_scikit_learn_and_changes_nothing():
    code = """
        import os, signal, sys, threading, warnings
        import numpy as np, scipy.linalg
        from threadpoolctl import threadpool_info
        def get_state():
            return (dict(os.environ), np.geterr(), list(warnings.filters),
                    {info["filepath"]: info["num_threads"] for info in threadpool_info()},
                    np.random.get_state()[1].tolist(), signal.getsignal(signal.SIGINT),
                    threading.active_count(), np.float64(1e-308) / 100 > 0)
        before = get_state()
        import fastpls
        fastpls.PoseEstimator.pretrained().estimate(np.eye(99), (9, 9, 60, 60))
        assert get_state() == before
        print({"sklearn", "matplotlib", "skimage", "pandas"} & set(sys.modules))
    """
    result = run_python(code)
    assert result.stdout == "set()\n", result.stderr


def test_eight_threads_give_the_results_of_one(pretrained, portrait):
    X, Y = make_regression_data(600)
    models = [PLSRegression(5).fit(X, Y), KernelPLS(5).fit(X, Y)]

    def compute_outputs(i):
        pose = pretrained.estimate(portrait, PORTRAIT_BOX + i % 20)
        parts = [part for model in models for part in model.predict_with_residual(X[i : i + 50])]
        return np.concatenate([part.ravel() for part in (pose.angles, pose.confidence, *parts)])

    with ThreadPoolExecutor(8) as pool:
        concurrent_outputs = list(pool.map(compute_outputs, range(400)))
    assert np.array_equal(concurrent_outputs, [compute_outputs(i) for i in range(400)])


def fit_coefficients(seed=0):
    return PLSRegression(10).fit(*make_regression_data(400, 3000, seed=seed)).coef_


def get_blas_limits():
    return {
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    }


def test_user_limits_hold_while_fits_overlap_on_other_threads():
    X, Y = make_regression_data(300, 700)
    estimators = [PLSRegression(8), KernelPLS(4), KernelPLS(4, n_landmarks=50)]
    expected = [clone(estimator).fit(X, Y).predict(X) for estimator in estimators]
    limits_before, filters_before = get_blas_limits(), list(warnings.filters)
    stop = threading.Event()

    def fit_until_stopped(index):
        while True:
            assert_close(clone(estimators[index]).fit(X, Y).predict(X), expected[index])
            if stop.is_set():
                return

    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(fit_until_stopped, index) for index in range(3)]
        try:
            for limit in [1, 3, 2] * 3:
                with threadpool_limits(limit):
                    time.sleep(0.01)
                    assert get_blas_limits() == {limit}
                    assert parallel.choose_thread_count(1e12) == limit
                assert get_blas_limits() == limits_before
        finally:
            stop.set()
    for future in futures:
        future.result()
    assert (get_blas_limits(), warnings.filters) == (limits_before, filters_before)


def test_limit_takes_effect_after_a_fit_on_a_live_thread():
    with ThreadPoolExecutor(1) as executor:
        with threadpool_limits(2):
            executor.submit(fit_coefficients).result()
        with threadpool_limits(1):
            assert get_blas_limits() == {1}
            assert executor.submit(parallel.get_blas_thread_count).result() == 1


def count_threads_after(statement):
    """Return the number of threads that a statement leaves in a new process."""
    code = f"""
        import os, warnings
        import numpy as np
        from threadpoolctl import threadpool_limits
        from fastpls import PLSRegression
        warnings.simplefilter("error")
        X = np.random.default_rng(0).random((400, 3000))
        def fit(limit):
            with threadpool_limits(limit):
                PLSRegression(3).fit(X, X[:, 0])
        def fork():
            if os.fork() == 0:
                fit(2)
                os._exit(0)
            assert os.wait()[1] == 0
        {statement}
        print(len(os.listdir("/proc/self/task")))
    """
    result = run_python(code, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    return int(result.stdout)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_worker_starts_under_a_limit_of_one_or_outlives_a_fork():
    assert count_threads_after("fit(1)") == 1
    assert count_threads_after("fit(2); fork()") == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes(pretrained, portrait, method):
    expected = fit_coefficients()
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert_close(pool.submit(fit_coefficients).result(), expected)
        result = pool.submit(pretrained.estimate, portrait, PORTRAIT_BOX).result()
    assert np.array_equal(result.angles, pretrained.estimate(portrait, PORTRAIT_BOX).angles)


@pytest.mark.slow
def test_joblib_workers_respect_their_thread_limit():
    limits = Parallel(2)(delayed(parallel.get_blas_thread_count)() for _ in range(2))
    assert max(limits) <= max(os.cpu_count() // 2, 1)


@pytest.mark.usefixtures("sigint_handler")
def test_an_interrupt_stops_a_fit_and_keeps_the_old_model():
    X, Y = make_regression_data(2000, 400, 30, noise=50)
    model = PLSRegression(2).fit(X, Y)
    before = model.predict(X)
    model.set_params(n_components=399, solver="nipals", tol=0.0, max_iter=10**9)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(X, Y)
    assert np.array_equal(model.predict(X), before)


@pytest.mark.usefixtures("sigint_handler")
def test_an_interrupt_stops_a_parallel_loop_and_releases_the_pool():
    X = np.linspace(0, 1, 2_000_000)[:, None]
    model = KernelPLS(1, kernel="polynomial", degree=64, gamma=0.01).fit(X[::1000], X[::1000])
    expected = model.predict(X[:500])
    timer = threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    with threadpool_limits(2):
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.predict(X)  # Minutes of work.
        assert np.array_equal(model.predict(X[:500]), expected)


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer needs the address space")
def test_oversized_inputs_are_rejected_under_a_memory_limit(tmp_path):
    code = """
        import resource, sys
        import numpy as np
        from PIL import Image
        import fastpls
        from fastpls import KernelPLS, PoseEstimator, PyramidHOG
        Image.new("1", (13000, 13000)).save(sys.argv[1] + ".png")
        with open(sys.argv[1], "wb") as file:
            file.truncate(9 * 2**30)
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30,) * 2)
        X, box, model = np.arange(30_000.0)[:, None], (0, 0, 9, 9), PoseEstimator.pretrained()
        for call in [
            lambda: fastpls.read_image(sys.argv[1] + ".png"),
            lambda: PyramidHOG().describe(np.broadcast_to(0, (60_000, 60_000)), box),
            lambda: PyramidHOG().describe(np.eye(9), np.broadcast_to(box, (10**9, 4))),
            lambda: model.set_params(windows=np.ones((10**5, 3))).estimate(X, box),
            lambda: KernelPLS().fit(X, X),
            lambda: fastpls.load(sys.argv[1]),
        ]:
            try:
                call()
            except (ValueError, MemoryError) as error:
                print(error)
    """
    result = run_python(code, tmp_path / "huge", env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    causes = ["pixels", "pixels", "boxes fit", "windows must", "n_landmarks", "limit of 8 GB"]
    assert len(result.stdout.splitlines()) == 6, result.stderr
    assert all(map(str.__contains__, result.stdout.splitlines(), causes, strict=False)), (
        result.stdout
    )
