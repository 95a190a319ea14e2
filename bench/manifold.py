"""SSMR and its neighbor search."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .case import LIBRARY_NAME, Case, Run, bind_implementations, make_regression_data

_GEMM_ROWS = 1000


def _fit_dense_ssmr(X: Any, Y: Any, alpha: float) -> Any:
    """Fit SSMR's defaults with dense SciPy and scikit-learn calls.

    They have no kernel PLS, so kernel ridge replaces the last step.
    """
    from scipy.linalg import eigh, polar
    from scipy.spatial.distance import cdist
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Lasso
    from sklearn.metrics import euclidean_distances

    from fastpls import SSMR
    from fastpls.manifold.embedding import build_anchor_graph

    defaults, n = SSMR(), len(X)
    k, distances, poses = defaults.n_components, euclidean_distances(X, squared=True), cdist(Y, Y)
    biased = distances * (poses + poses.max() / 100) / (poses.max() * 1.01 - poses)
    nearest = np.argsort(biased, axis=1)[:, 1 : defaults.n_neighbors + 1]
    squared, W = np.take_along_axis(distances, nearest, 1), np.zeros((n, n))
    np.put_along_axis(W, nearest, np.exp(-squared / (2 * squared.mean())), 1)
    W, anchors = np.maximum(W, W.T), build_anchor_graph(Y[np.lexsort(Y.T)], np.ones(n))
    anchors = anchors[np.argsort(np.lexsort(Y.T))]
    W = (W / W.sum() + anchors @ anchors.T) / 2
    degree = W.sum(axis=1)
    values, V = eigh(np.diag(degree) - W, np.diag(degree), subset_by_index=(1, k + k // 2))
    Z = X - degree @ X
    Z /= np.sqrt(degree @ Z**2)
    Q, lasso = (
        np.eye(len(values), k),
        Lasso(alpha, precompute=True, tol=1e-3, warm_start=True),
    )
    for _ in range(defaults.max_iter):
        embedding = lasso.fit(Z, V @ Q, sample_weight=degree).predict(Z)
        Q = polar(2 * (values.max() - values)[:, None] * Q + (V.T * degree) @ embedding)[0]
    KernelRidge(kernel="rbf", gamma=0.5 / embedding.var(axis=0).sum()).fit(embedding, Y)
    return embedding


def _prepare_fit(name: str, n: int) -> Run:
    from fastpls import SSMR

    X, Y = make_regression_data(n, 640, 2, "float64")
    if name == LIBRARY_NAME:
        return Run(lambda: SSMR().fit(X, Y), lambda m: np.linalg.norm(m.transform(X[:20]), axis=1))
    alpha = SSMR().fit(X, Y).alpha_
    return Run(lambda: _fit_dense_ssmr(X, Y, alpha), lambda rows: np.linalg.norm(rows[:20], axis=1))


def _prepare_neighbors(name: str, n_samples: int, n_features: int) -> Run:
    from scipy.linalg.blas import dgemm

    from fastpls.manifold import supervised_neighbors

    X, Y = make_regression_data(n_samples, n_features, 2, "float64")
    if name == LIBRARY_NAME:
        return Run(lambda: supervised_neighbors(X, Y, 15))
    out = np.zeros((n_samples, _GEMM_ROWS), order="F")
    return Run(
        lambda: dgemm(1.0, X.T, X[:_GEMM_ROWS].T, c=out, trans_a=1, overwrite_c=True),
        scale=n_samples / _GEMM_ROWS,
    )


def build_cases(dtype: str, *, quick: bool) -> Iterator[Case]:
    if quick or dtype != "float64":
        return
    names = [LIBRARY_NAME, "dense SciPy and scikit-learn"]
    yield Case("ssmr", "2232x640", bind_implementations(_prepare_fit, names, 2232))
    for shape in [(2232, 640), (10_000, 200)]:
        implementations = bind_implementations(
            _prepare_neighbors, [LIBRARY_NAME, "bound: gemm"], *shape
        )
        yield Case("ssmr-neighbors", "{}x{}".format(*shape), implementations)
