"""Repeated fits: cross-validation, permutation tests and the bootstrap."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data

N_RESAMPLES = 1000
PERMUTATION_FOLD_COUNT = 7
# A peer runs this many iterations of a long loop, and its time is scaled.
MAX_TIMED_FITS = 100
TIMED_PERMUTATIONS = 3
TIMED_PLSKIT_PERMUTATIONS = 100


class Job(NamedTuple):
    """Data and model settings. `n_samples` 0 stands for the soil spectra."""

    n_samples: int
    n_features: int
    n_targets: int
    n_components: int
    scale: bool = True
    dtype: str = "float64"

    def __str__(self) -> str:
        size = f"{self.n_samples}x{self.n_features}x{self.n_targets}" if self.n_samples else "soil"
        return f"{size}, {self.n_components} components" + ", unscaled" * (not self.scale)

    def load_data(self) -> tuple[Any, Any]:
        if self.n_samples:
            return make_regression_data(*self[:3], self.dtype)
        table = np.genfromtxt(_get_soil_path(), delimiter=",", skip_header=1, dtype=self.dtype)
        table = table[~np.isnan(table[:, 0])]  # The samples with a nitrogen value.
        return np.ascontiguousarray(table[:, 4:]), table[:, :1].copy()

    def get_ikpls_options(self, name: str) -> dict[str, Any]:
        scaling = {"scale_X": self.scale, "scale_Y": self.scale, "ddof": 1}
        return {"algorithm": int(name[-1]), "dtype": np.dtype(self.dtype).type, **scaling}


def _get_soil_path() -> Path:
    return Path(os.environ.get("FASTPLS_DATA", ""), "nir", "soil.csv.gz")


def _build_splitter(n_splits: int | None, n_repeats: int) -> Any:
    from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold

    if n_repeats > 1:
        return RepeatedKFold(n_splits=n_splits, n_repeats=n_repeats, random_state=0)
    return LeaveOneOut() if n_splits is None else KFold(n_splits)


def _compute_mse_path(targets: Any, predictions: Any) -> Any:
    return ((targets - predictions) ** 2).mean(axis=(1, 2))


def _prepare_cross_validation(name: str, job: Job, n_splits: int | None, n_repeats: int) -> Run:
    """The result is the mean squared error of each component count."""
    (X, Y), count = job.load_data(), job.n_components
    splitter = _build_splitter(n_splits, n_repeats)
    if name == LIBRARY_NAME:
        from fastpls import PLSRegressionCV

        warnings.filterwarnings("ignore", "The cross-validation error is lowest")
        model = PLSRegressionCV(count, cv=splitter, scale=job.scale)
        return Run(lambda: model.fit(X, Y), lambda _: model.mse_path_.mean(axis=1))
    if name.startswith("also"):
        from sklearn.cross_decomposition import PLSRegression
        from sklearn.model_selection import GridSearchCV

        grid, scoring = {"n_components": range(1, count + 1)}, "neg_mean_squared_error"
        search = GridSearchCV(PLSRegression(scale=job.scale), grid, scoring=scoring, cv=splitter)
        return Run(lambda: search.fit(X, Y), lambda _: -search.cv_results_["mean_test_score"])
    from ikpls.fast_cross_validation.numpy import PLS

    # ikpls takes one partition at a time.
    assignments, fold_count = np.empty((n_repeats, len(X)), int), n_splits or len(X)
    for index, (_, test) in enumerate(splitter.split(X)):
        assignments[index // fold_count, test] = index
    peer = PLS(**job.get_ikpls_options(name))

    def run_peer() -> list[Any]:
        options = {"n_jobs": 1, "verbose": 0}
        results = (
            peer.cross_validate(X, Y, count, folds, _compute_mse_path, **options)
            for folds in assignments
        )
        with redirect_stdout(io.StringIO()):  # It prints a line even with verbose=0.
            return [path for result in results for path in result.values()]

    return Run(run_peer, lambda paths: np.mean(paths, axis=0))


def _prepare_permutation_test(name: str, job: Job) -> Run:
    """The result is the score of the unpermuted target."""
    from sklearn.model_selection import KFold

    (X, Y), count, splitter = job.load_data(), job.n_components, KFold(PERMUTATION_FOLD_COUNT)
    if name == LIBRARY_NAME:
        from fastpls import PLSRegression
        from fastpls.resampling import run_permutation_test

        options = {"n_permutations": N_RESAMPLES, "cv": splitter}
        return Run(
            lambda: run_permutation_test(PLSRegression(count), X, Y, **options),
            lambda result: np.array([result.score]),
        )
    if name == "plskit":  # It draws its own folds, so its score is not comparable.
        from plskit import pls1_confirmatory_test

        arguments = {"n_perm": TIMED_PLSKIT_PERMUTATIONS, "n_folds": PERMUTATION_FOLD_COUNT}
        options = {"test_method": "raw_perm", "args": arguments, "seed": 0}
        return Run(
            lambda: pls1_confirmatory_test(X, Y[:, 0], count, **options),
            scale=(N_RESAMPLES + 1) / (TIMED_PLSKIT_PERMUTATIONS + 1),
        )
    from ikpls.numpy import PLS

    peer, rng = PLS(**job.get_ikpls_options(name)), np.random.default_rng(0)
    splits = [(train, test, X[train], X[test]) for train, test in splitter.split(X)]

    def compute_score(targets: Any) -> float:
        press = 0.0
        for train, test, X_train, X_test in splits:
            peer.fit(X_train, targets[train], count)
            press += ((peer.predict(X_test, count) - targets[test]) ** 2).sum()
        return 1 - press / ((targets - targets.mean(axis=0)) ** 2).sum()

    return Run(
        lambda: [compute_score(rng.permutation(Y) if i else Y) for i in range(TIMED_PERMUTATIONS)],
        lambda scores: np.array(scores[:1]),
        (N_RESAMPLES + 1) / TIMED_PERMUTATIONS,
    )


def _prepare_bootstrap(name: str, job: Job) -> Run:
    """The draws differ, so no result is compared."""
    X, Y = job.load_data()
    if name == LIBRARY_NAME:
        from fastpls import PLSRegression
        from fastpls.resampling import run_bootstrap

        estimator = PLSRegression(job.n_components)
        return Run(lambda: run_bootstrap(estimator, X, Y, n_resamples=N_RESAMPLES))
    from ikpls.numpy import PLS

    peer, rng = PLS(**job.get_ikpls_options(name)), np.random.default_rng(0)

    def fit_resample() -> Any:
        rows = rng.integers(len(X), size=len(X))
        peer.fit(X[rows], Y[rows], job.n_components)
        return peer.B[-1]

    return Run(
        lambda: [fit_resample() for _ in range(MAX_TIMED_FITS)], scale=N_RESAMPLES / MAX_TIMED_FITS
    )


def _prepare_products(name: str, job: Job, n_fits: int) -> Run:
    """Two BLAS products with X for each component of each fit."""
    from scipy.linalg import get_blas_funcs

    X = job.load_data()[0]
    gemm, vectors = get_blas_funcs("gemm", (X,)), np.ones((len(X), n_fits), X.dtype, "F")
    return Run(lambda: gemm(1.0, X.T, gemm(1.0, X.T, vectors), trans_a=1), scale=job.n_components)


def _prepare_kernel_cross_validation(
    name: str, job: Job, n_splits: int | None, gammas: tuple[float, ...]
) -> Run:
    from fastpls import KernelPLS, KernelPLSCV

    X, Y = job.load_data()
    splitter = _build_splitter(n_splits, 1)
    gamma_values = np.array(gammas) / X.var(axis=0).sum()
    if name == LIBRARY_NAME:
        warnings.filterwarnings("ignore", "The cross-validation error is lowest")
        model = KernelPLSCV(job.n_components, gammas=gamma_values, cv=splitter)
        return Run(lambda: model.fit(X, Y))
    splits = list(splitter.split(X))
    timed_splits = splits[: max(len(splits) // 10, 1)]

    def run_loop() -> list[Any]:
        return [
            KernelPLS(job.n_components, gamma=gamma).fit(X[train], Y[train]).predict_path(X[test])
            for train, test in timed_splits
            for gamma in gamma_values
        ]

    return Run(run_loop, scale=len(splits) / len(timed_splits))


def _build_cross_validation_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    wide, both = ["ikpls 1"], ["ikpls 1", "ikpls 2"]
    soil = [] if quick or not _get_soil_path().exists() else [True, False]
    jobs = [
        ("leave-one-out", Job(60, 401, 1, 10, scale=False), None, 1, wide),
        ("leave-one-out", Job(60, 401, 1, 10), None, 1, wide + ["also GridSearchCV"] * (not quick)),
        ("5 folds", Job(2790, 640, 2, 25), 5, 1, both),
        *[("leave-one-out", Job(2000, 200, 1, 20), None, 1, ["ikpls 2"])] * (not quick),
        *[("10 x 10 folds", Job(0, 700, 1, 20, scale), 10, 10, both) for scale in soil],
    ]
    for label, job, n_splits, n_repeats, peers in jobs:
        arguments = job._replace(dtype=dtype), n_splits, n_repeats
        names = [LIBRARY_NAME, *peers]
        implementations = bind_implementations(_prepare_cross_validation, names, *arguments)
        yield Case("linear-cv", f"{label}, {job}", implementations, dtype)


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    """Yield the cases. Other dtypes than float64 get the quick cross-validation cases only."""
    yield from _build_cross_validation_cases(dtype, quick=quick or dtype != "float64")
    if dtype != "float64":
        return
    job = Job(180, 5000, 1, 5)
    names = [LIBRARY_NAME, "ikpls 1", "plskit"]
    implementations = bind_implementations(_prepare_permutation_test, names, job)
    yield Case("permutation-test", f"1000 x 7 folds, {job}", implementations)
    job = Job(300, 700, 1, 10)
    implementations = bind_implementations(_prepare_bootstrap, names[:2], job)
    implementations |= bind_implementations(_prepare_products, ["bound: gemm"], job, N_RESAMPLES)
    yield Case("bootstrap", f"1000 fits, {job}", implementations)
    kernel_jobs = [("leave-one-out", Job(500, 100, 1, 20), None, (1,))]
    if not quick:
        kernel_jobs += [
            ("5 gammas, 5 folds", Job(2790, 640, 2, 60), 5, (1 / 16, 1 / 4, 1 / 2, 1, 4))
        ]
    for label, job, n_splits, gammas in kernel_jobs:
        names = [LIBRARY_NAME, "a loop of fastpls fits"]
        implementations = bind_implementations(
            _prepare_kernel_cross_validation, names, job, n_splits, gammas
        )
        yield Case("kernel-cv", f"{label}, {job}", implementations)
