"""Kernel PLS: exact fits, predictions and landmarks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data, prepare_syrk
from .linear import build_ikpls_model

_GAMMA = 2e-4
_N_COMPONENTS = 40
_N_TRAINING_SAMPLES = 2232
_N_LANDMARKS = 1000


def prepare_fit(name: str, n_samples: int, dtype: str) -> Run:
    """Return the fit of one implementation, or the syrk of its dot products."""
    X, Y = make_regression_data(n_samples, 640, 2, dtype)
    if name.startswith("bound"):
        return prepare_syrk(X)

    def predict(model: Any) -> Any:
        return model.predict(X[:20])

    if name.endswith("transcription"):
        from tests import oracle

        kernel = oracle.rbf(_GAMMA)
        return Run(lambda: oracle.KernelPLS(X, Y, _N_COMPONENTS, kernel, tol=1e-6), predict)
    if name == LIBRARY_NAME:
        from fastpls import KernelPLS

        return Run(lambda: KernelPLS(_N_COMPONENTS, gamma=_GAMMA).fit(X, Y), predict)
    from n4m.roles import KernelPLS as Peer  # Another algorithm, so its result is not compared.

    return Run(lambda: Peer(n_components=_N_COMPONENTS, kernel="rbf", gamma=_GAMMA).fit(X, Y))


def _prepare_predict(name: str, n_samples: int, dtype: str) -> Run:
    from scipy.linalg import get_blas_funcs

    from fastpls import KernelPLS

    X, Y = make_regression_data(n_samples, 640, 2, dtype)
    X_train, Y_train = X[:_N_TRAINING_SAMPLES], Y[:_N_TRAINING_SAMPLES]
    if name == LIBRARY_NAME:
        model = KernelPLS(_N_COMPONENTS, gamma=_GAMMA).fit(X_train, Y_train)
        return Run(lambda: model.predict_with_residual(X))
    gemm, out = get_blas_funcs("gemm", (X,)), np.zeros((len(X_train), n_samples), dtype, "F")
    return Run(lambda: gemm(1.0, X_train.T, X.T, c=out, trans_a=1, overwrite_c=True))


def _prepare_landmarks(name: str, n: int) -> Run:
    """The compared result is the held-out error, so agreement measures accuracy."""
    X, Y = make_regression_data(n + 5000, 100, 1, "float64")
    y, gamma = np.sin(Y / 4) + Y**2 / 40, 2e-3

    def fit_library() -> Any:
        from fastpls import KernelPLS

        return KernelPLS(30, gamma=gamma, n_landmarks=_N_LANDMARKS).fit(X[:n], y[:n]).predict

    def fit_peer() -> Any:
        from sklearn.kernel_approximation import Nystroem

        features = Nystroem(gamma=gamma, n_components=_N_LANDMARKS, random_state=0).fit(X[:n])
        model = build_ikpls_model(2, "float64", scale_X=False, scale_Y=False, copy=False)
        model.fit(features.transform(X[:n]), y[:n].copy(), 30)
        return lambda samples: model.predict(features.transform(samples), 30)

    fit = fit_library if name == LIBRARY_NAME else fit_peer
    return Run(fit, lambda predict: np.std(predict(X[n:]) - y[n:]))


def _build_fit_case(n_samples: int, peers: list[str], dtype: str) -> Case:
    names = [LIBRARY_NAME, *peers, "bound: syrk"]
    implementations = bind_implementations(prepare_fit, names, n_samples, dtype)
    return Case(
        "kernel-fit", f"{n_samples}x640, {_N_COMPONENTS} components", implementations, dtype
    )


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    peers = ["nirs4all-methods", "also NumPy transcription"] if dtype == "float64" else []
    yield _build_fit_case(_N_TRAINING_SAMPLES, peers, dtype)
    names = [LIBRARY_NAME, "bound: gemm"]
    implementations = bind_implementations(_prepare_predict, names, 10_000, dtype)
    yield Case("kernel-predict", "10000x640 with residual", implementations, dtype)
    if quick:
        return
    yield _build_fit_case(10_000, [], dtype)
    if dtype == "float64":
        names = [LIBRARY_NAME, "Nystroem and ikpls"]
        implementations = bind_implementations(_prepare_landmarks, names, 100_000)
        name = f"100000x100, {_N_LANDMARKS} landmarks"
        yield Case("landmarks", name, implementations, threads=(2,))
