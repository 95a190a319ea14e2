"""SSMR's embedding and sparse projection. docs/algorithms.md derives the steps.

minimize  tr(Y'LY) + |D^½ (Y - X W)|² / 2 + alpha |W|_1   subject to  Y'DY = I, Y'D1 = 0
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, solve, svd
from scipy.linalg.blas import dgemv
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from .._kernels.manifold.solvers import solve_lasso
from .._utils.frozen import FrozenModel
from .._utils.linalg import EPSILON, multiply_transposed
from .._utils.validation import Array, Matrix
from ..pls._maps import AffineMap
from ..pls._scaling import ColumnScaler
from ..pls._statistics import compute_sufficient_statistics
from .graph import compute_diameter, gaussian_weights, supervised_neighbors

_MAX_ANCHORS = 128
_BANDWIDTHS_PER_DIAMETER = 16
_ANCHOR_WEIGHT_FRACTION = 0.5
_UNBIASED_ANCHOR_WEIGHT_FRACTION = 0.01  # Only enough to connect the graph.
_MAX_DENSE_EIGENPROBLEM_SIZE = 200
_LASSO_TOLERANCE = 1e-3
_LASSO_MAX_ITER = 1000


class SSMRParams(NamedTuple):
    """The parameters of SSMR, validated. None is the automatic `alpha`."""

    n_components: int = 16
    n_neighbors: int = 15
    alpha: float | None = None
    biased: bool = True
    max_iter: int = 2


@dataclass(frozen=True, eq=False)
class Projection(FrozenModel):
    """The embedding of a sample is (x - mean) components'."""

    mean: Array
    components: Array
    objective: Array  # After each iteration.
    alpha: float

    def build_map(self, dtype: Any) -> AffineMap:
        center = self.mean.astype(dtype)
        intercept = self.components @ (center - self.mean)
        return AffineMap(center, np.ascontiguousarray(self.components, dtype), intercept)


def build_anchor_graph(poses: Array, sample_weight: Array) -> Array:
    """Return H (n_samples, n_anchors): the edge weights H H' join similar poses and sum to 1.

    With labels on a grid, all biased neighbors share one pose, so the neighbor graph has one
    connected component for each pose. The anchor graph connects it for any n_neighbors. Anchors
    are chosen by farthest-point sampling.
    """
    bandwidth = compute_diameter(poses) / _BANDWIDTHS_PER_DIAMETER or 1
    distances: list[Array] = []
    nearest = cdist(poses, poses.mean(axis=0)[None])[:, 0]
    while not distances or (len(distances) < _MAX_ANCHORS and nearest.max() > bandwidth / 2):
        farthest = np.argmax(nearest >= nearest.max() * (1 - 1e-9))
        distances.append(cdist(poses, poses[[farthest]])[:, 0])
        nearest = np.minimum(nearest, distances[-1]) if len(distances) > 1 else distances[0]
    affinity = (1 + (np.array(distances).T / max(bandwidth, nearest.max())) ** 2 / 8) ** -4
    affinity *= (sample_weight / sample_weight.sum() / affinity.sum(axis=1))[:, None]
    return affinity / np.sqrt(affinity.sum(axis=0))


def build_graph(
    X: Array, poses: Array, sample_weight: Array, params: SSMRParams
) -> tuple[Matrix, Array]:
    """Return the sparse neighbor weights and the anchor graph's H. All weights sum to 1."""
    n_neighbors = min(params.n_neighbors, len(X) - 1)
    graph = gaussian_weights(supervised_neighbors(X, poses if params.biased else None, n_neighbors))
    if not params.biased and (count := connected_components(graph)[0]) > max(
        params.n_components / 2, 1
    ):
        warnings.warn(
            f"With biased=False the neighbor graph has {count} connected components. Raise "
            "n_neighbors, or set biased=True.",
            stacklevel=4,
        )
    graph = graph.multiply(sample_weight).multiply(sample_weight[:, None]).tocsr()
    fraction = _ANCHOR_WEIGHT_FRACTION if params.biased else _UNBIASED_ANCHOR_WEIGHT_FRACTION
    anchors = build_anchor_graph(poses * params.biased, sample_weight)
    return graph * ((1 - fraction) / (graph.sum() or 1)), anchors * np.sqrt(fraction)


def _compute_laplacian_eigenmap(
    graph: Matrix, anchors: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return the degrees, and the `count` smallest non-constant solutions of L v = lambda D v."""
    degree = graph.sum(axis=1) + anchors @ anchors.sum(axis=0)
    sqrt_degree, n = np.sqrt(degree)[:, None], len(degree)
    graph = graph.multiply(1 / sqrt_degree).multiply(1 / sqrt_degree.T).tocsr()
    # A negative rank-one term moves the constant solution to the other end of the spectrum.
    low_rank = np.ascontiguousarray(np.hstack([anchors / sqrt_degree, sqrt_degree]))
    signs = np.append(np.ones(anchors.shape[1]), -3)
    if n <= max(_MAX_DENSE_EIGENPROBLEM_SIZE, 3 * count):
        values, vectors = eigh(graph.toarray() + multiply_transposed(low_rank * signs, low_rank))
    else:
        # ARPACK runs on SciPy's BLAS. NumPy's would compete with its spinning threads.
        def multiply_similarity(v: Array) -> Array:
            coordinates = signs * dgemv(1.0, low_rank.T, v)
            return graph @ v + dgemv(1.0, low_rank.T, coordinates, trans=1)

        similarity = LinearOperator((n, n), multiply_similarity, dtype=np.float64)
        start = np.random.default_rng(0).normal(size=n)
        values, vectors = eigsh(similarity, count, which="LA", v0=start, tol=1e-9)
    return degree, 1 - values[::-1][:count], vectors[:, ::-1][:, :count] / sqrt_degree


def _estimate_alpha(correlations: Array, degree: Array) -> float:
    """Return the penalty that about one of these (n_components, n_features) would pass by chance.

    A noise feature's weighted correlation with a coordinate has standard deviation |degree|. The
    cap keeps the strongest features when there are too few samples for any to be significant.
    """
    noise_level = -ndtri(0.5 / (np.count_nonzero(correlations) + 2)) * np.linalg.norm(degree)
    return float(min(noise_level, np.abs(correlations).max() / 2))


def _update_projection(gram: Array, cross: Array, W: Array, alpha: float) -> None:
    """Minimize w' gram w / 2 - w' c + alpha |w|_1 for each row c of `cross`, in place in W."""
    if alpha == 0:
        W[:] = solve(gram + 1e-9 * np.eye(len(gram)), cross.T, assume_a="pos").T
        return
    for target, coef in zip(cross, W, strict=True):
        solve_lasso(gram, target, coef, alpha, _LASSO_TOLERANCE, _LASSO_MAX_ITER)


def _compute_correlations(X: Array, V: Array, degree: Array) -> tuple[Array, Array, Array, Array]:
    """Return the degree-weighted mean and inverse scale of X, and X'DX and V'DX after scaling."""
    p = X.shape[1]
    statistics = compute_sufficient_statistics(X, V, degree)
    mean, squares = statistics.mean[:p], np.abs(statistics.scatter.diagonal()[:p])
    scaler = ColumnScaler(mean, squares, statistics.weight_summary, EPSILON[X.itemsize], scale=True)
    inverse_scale = scaler.inverse_scale / np.sqrt(statistics.weight_summary.dof)
    lower = np.tril(statistics.scatter[:p, :p]) * inverse_scale * inverse_scale[:, None]
    cross = statistics.scatter[p:-1, :p] * inverse_scale
    return mean, inverse_scale, lower + np.tril(lower, -1).T, cross


def fit_projection(
    X: Array, poses: Array, sample_weight: Array | None, params: SSMRParams
) -> Projection:
    """Alternate between the embedding Y = V Q, for eigenvectors V, and the projection W."""
    n, p = X.shape
    sample_weight = np.ones(n) if sample_weight is None else sample_weight / sample_weight.max()
    k = min(params.n_components, n - 1)
    graph, anchors = build_graph(X, poses, sample_weight, params)
    degree, eigenvalues, V = _compute_laplacian_eigenmap(graph, anchors, min(k + k // 2, n - 1))
    mean, inverse_scale, gram, cross = _compute_correlations(X, V, degree)
    alpha = _estimate_alpha(cross[:k], degree) if params.alpha is None else params.alpha

    Q, W, objective = np.eye(len(eigenvalues), k), np.zeros((k, p)), list[float]()
    for _ in range(params.max_iter):
        if objective:
            majorizer = 2 * (eigenvalues.max() - eigenvalues)[:, None] * Q
            left, _, right = svd(majorizer + multiply_transposed(cross, W), full_matrices=False)
            Q = left @ right
        target = np.ascontiguousarray(multiply_transposed(Q.T, cross.T))
        _update_projection(gram, target, W, alpha)
        squared_loss = k / 2 + np.sum(W * (multiply_transposed(W, gram) / 2 - target))
        objective.append(eigenvalues @ (Q * Q).sum(axis=1) + squared_loss + alpha * np.abs(W).sum())
    W *= np.where(W.max(axis=1) >= -W.min(axis=1), 1, -1)[:, None]
    return Projection(mean, W * inverse_scale, np.array(objective), alpha)
