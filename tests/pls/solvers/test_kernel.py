"""The kernel solvers, against the paper's equations, R and each other."""

import tracemalloc

import numpy as np
import oracle
import pytest
from helpers import assert_close, make_regression_data, read_nir
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_limits

from fastpls import KernelPLS, PLSRegression

SOLVERS = ["auto", "nipals"]
KERNELS = {
    "rbf": oracle.rbf(0.02),
    "polynomial": lambda A, B: (0.02 * A @ B.T + 1) ** 3,
    "linear": lambda A, B: A @ B.T,
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("m", [1, 3, 8])
def test_matches_the_paper(solver, name, m):
    X, Y = make_regression_data(m=m)
    X_test, kernel = X[:30] + make_regression_data(30, seed=1)[0] / 3, KERNELS[name]
    expected = oracle.KernelPLS(X, Y, 7, kernel)
    model = KernelPLS(7, kernel=name, gamma=0.02, solver=solver).fit(X, Y)
    for samples in (X_test, np.asfortranarray(X_test), X_test[:1], X_test[:5]):
        assert_close(model.predict(samples), expected.predict(samples))
        assert_close(model.residual(samples), expected.residual(samples))
    assert_close(model.predict_path(X_test)[3], oracle.KernelPLS(X, Y, 4, kernel).predict(X_test))

    gram = kernel(X, X)
    precomputed = KernelPLS(7, kernel="precomputed", solver=solver).fit(gram, Y)
    predictions, residuals = precomputed.predict_with_residual(
        kernel(X_test, X), np.diag(kernel(X_test, X_test))
    )
    assert_close(predictions, expected.predict(X_test))
    assert_close(residuals, expected.residual(X_test))
    assert_close(np.abs(precomputed.transform(kernel(X_test, X))), np.abs(model.transform(X_test)))
    assert_close(precomputed.x_explained_variance_ratio_, model.x_explained_variance_ratio_)
    assert_close(precomputed.y_explained_variance_ratio_, model.y_explained_variance_ratio_)
    assert np.array_equal(gram, kernel(X, X))


def test_linear_kernel_is_unscaled_pls():
    X, Y = make_regression_data()
    kernel, linear = (
        KernelPLS(5, kernel="linear").fit(X, Y),
        PLSRegression(5, scale=False).fit(X, Y),
    )
    for method in ("predict", "transform", "residual"):
        assert_close(getattr(kernel, method)(X), getattr(linear, method)(X))


@pytest.mark.parametrize("solver", SOLVERS)
def test_dual_solver_matches_r(solver, data_dir):
    data = read_nir(data_dir, "gasoline")
    K = data[:, 1:] @ data[:50, 1:].T
    model = KernelPLS(10, kernel="precomputed", solver=solver).fit(K[:50], data[:50, 0])
    assert_close(model.predict_path(K[50:]).T, read_nir(data_dir, "gasoline-expected-predictions"))


@given(
    n=st.integers(15, 150),
    p=st.integers(3, 40),
    m=st.integers(1, 6),
    n_components=st.integers(1, 8),
    name=st.sampled_from(["rbf", "polynomial"]),
    weighted=st.booleans(),
)
def test_all_solvers_give_one_model(n, p, m, n_components, name, weighted):
    X, Y = make_regression_data(n, p, m, seed=n)
    weight = np.random.default_rng(p).uniform(0.5, 3, n) if weighted else None
    expected = KernelPLS(n_components, kernel=name).fit(X, Y, weight)
    for samples, options, tolerance in (
        (X, {"solver": "nipals"}, 1e-8),
        (sparse.csr_array(X), {}, 1e-8),
        (X, {"n_landmarks": n}, 1e-4),
        (X.astype(np.float32), {}, 5e-3),
    ):
        model = KernelPLS(n_components, kernel=name, **options).fit(samples, Y, weight)
        assert_close(model.predict(samples), expected.predict(X), tolerance)
        assert_close(model.residual(samples), expected.residual(X), 10 * tolerance)
        assert ((model.transform(samples) * expected.transform(X)).sum(axis=0) > 0).all()
        assert_close(model.hotelling_t2(samples), expected.hotelling_t2(X), 10 * tolerance)
        explained = model.x_explained_variance_ratio_
        assert_close(explained, expected.x_explained_variance_ratio_, tolerance)


def test_landmarks_equal_nystroem_features_and_linear_pls():
    X, Y = make_regression_data(400)
    model = KernelPLS(6, gamma=0.02, n_landmarks=50).fit(X, Y)
    points, kernel = model._model.support_points + model._model.center, KERNELS["rbf"]
    values, vectors = np.linalg.eigh(kernel(points, points))
    features = kernel(X, points) @ vectors / np.sqrt(values)
    assert len(points) == 50
    assert_close(model.predict(X), oracle.LinearPLS(features, Y, 6).predict(features))


def test_large_batches_match_small_ones():
    X, Y = make_regression_data(700, 30)
    model, X_test = KernelPLS(6).fit(X, Y), make_regression_data(5000, 30)[0]
    batch = model.predict_with_residual(X_test)
    for actual, part in zip(batch, model.predict_with_residual(X_test[-70:]), strict=True):
        assert_close(actual[-70:], part)


def test_oversized_gram_matrix_is_rejected():
    with pytest.raises(MemoryError, match=r"400\d\.\d GB.*n_landmarks"):
        KernelPLS().fit(np.zeros((10**6, 1)), np.zeros(10**6))


def test_precomputed_kernel_is_checked():
    X, Y = make_regression_data(20)
    model = KernelPLS(kernel="precomputed")
    with pytest.raises(ValueError, match="square"):
        model.fit(X, Y)
    with pytest.raises(ValueError, match="symmetric"):
        model.fit(np.triu(X @ X.T), Y)
    with pytest.raises(ValueError, match="diagonal"):
        model.fit(X @ X.T, Y).residual(X @ X.T)


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize(("n", "p", "m"), [(193, 300, 1), (450, 20, 19)])
def test_tiled_gram_matrix_matches_the_paper(n, p, m, n_threads):
    X, Y = make_regression_data(n, p, m)
    kernel, X_test = oracle.rbf(0.1 / p), X[:20] + 0.1
    expected = oracle.KernelPLS(X, Y, 4, kernel)
    for samples, solver in [
        (X, "auto"),
        (np.asfortranarray(X), "auto"),
        (sparse.csr_array(X), "auto"),
        (X, "nipals"),
    ]:
        with threadpool_limits(n_threads):
            model = KernelPLS(4, gamma=0.1 / p, solver=solver).fit(samples, Y)
        assert_close(model.predict(X_test), expected.predict(X_test))
        assert_close(model.residual(X_test), expected.residual(X_test))


def test_exact_fit_stores_one_triangle():
    X, Y = make_regression_data(2000, 400)
    tracemalloc.start()
    KernelPLS(10).fit(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.65 * 8 * len(X) ** 2
