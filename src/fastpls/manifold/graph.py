"""The supervised neighborhood graph of Wang et al., built one tile of sample pairs at a time."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

from .._kernels.manifold.solvers import BiasedMetric, NeighborHeaps
from .._utils.linalg import compute_squared_norms, multiply_transposed
from .._utils.validation import (
    Array,
    Matrix,
    as_float64_array,
    check_integer,
    check_real,
    raise_invalid_values,
)

_TILE_SIZE = 512  # A tile of products stays in cache until it is scanned.
_MAX_POSE_PAIRS = 2**20  # The distances between poses that are in memory at one time.


class Neighbors(NamedTuple):
    """The neighbors of each sample.

    Attributes
    ----------
    indices : ndarray of shape (n_samples, n_neighbors)
    squared_distances : ndarray of shape (n_samples, n_neighbors)
        Euclidean, without the bias.
    """

    indices: Array
    squared_distances: Array


def _center_samples(name: str, values: Any) -> Array:
    is_float32 = getattr(values, "dtype", None) == np.float32
    array = np.asarray(values) if is_float32 else as_float64_array(name, values)
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must be a matrix with a row for each sample, got {array.shape}.")
    with np.errstate(over="ignore", invalid="ignore"):
        centered = np.subtract(array, array.mean(axis=0), order="C")
        if not np.isfinite(4 * compute_squared_norms(centered)).all():
            raise_invalid_values(name, array)
    return centered


def compute_diameter(poses: Array) -> float:
    """Return the largest distance between two poses. Only poses far from the mean can attain it."""
    poses = np.unique(poses, axis=0)
    radii = np.linalg.norm(poses - poses.mean(axis=0), axis=1)
    lower_bound = cdist(poses[[radii.argmax()]], poses).max()
    candidates = poses[radii + radii.max() >= lower_bound * (1 - 1e-9)]
    blocks = np.array_split(
        candidates, min(len(candidates), len(candidates) ** 2 // _MAX_POSE_PAIRS + 1)
    )
    return float(max(cdist(block, candidates).max() for block in blocks))


def _build_metric(
    X: Any, angles: Any, epsilon: float | None, gamma: float
) -> tuple[Array, BiasedMetric]:
    """Return the centered X, and the metric of equation 1 (Euclidean if `angles` is None)."""
    X = _center_samples("X", X)
    norms = compute_squared_norms(X).astype(np.float64)
    if angles is None:
        return X, BiasedMetric(norms, np.zeros((len(X), 1)), 1.0)
    poses = _center_samples("angles", as_float64_array("angles", angles)) * check_real(
        "gamma", gamma
    )
    if len(poses) != len(X):
        raise ValueError(f"X has {len(X)} samples, but angles has {len(poses)}.")
    diameter = compute_diameter(poses)
    epsilon = check_real("epsilon", (diameter / 100 or 1) if epsilon is None else epsilon)
    unit = diameter + epsilon
    return X, BiasedMetric(norms, poses / unit, epsilon / unit)


def biased_distances(
    X: Any, angles: Any, rows: Any, *, epsilon: float | None = None, gamma: float = 1.0
) -> Array:
    """Compute the pose-biased squared distances of equation 1.

    They are |x_i - x_j|² (d + epsilon) / (MaxDist - d + epsilon), where d is the distance between
    the two samples' angles and MaxDist is the largest d.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    angles : array-like of shape (n_samples[, n_angles])
    rows : slice or array-like of int
        The samples from which to measure.
    epsilon : float, optional
        The default is MaxDist / 100.
    gamma : float, default=1.0
        Multiplies the Euclidean distance between angles to give d.

    Returns
    -------
    ndarray of shape (n_rows, n_samples)

    Examples
    --------
    >>> from fastpls.manifold import biased_distances
    >>> biased_distances([0, 1, 2], [0, 0, 90], [1], epsilon=10).round(1).tolist()
    [[0.1, 0.0, 10.0]]
    """
    X, metric = _build_metric(X, angles, epsilon, gamma)
    indices = np.atleast_1d(np.arange(len(X))[rows])
    distances = np.ascontiguousarray(multiply_transposed(X[indices], X), np.float64)
    metric.convert_products(distances, indices)
    return distances


def supervised_neighbors(
    X: Any, angles: Any, n_neighbors: int, *, epsilon: float | None = None, gamma: float = 1.0
) -> Neighbors:
    """Find each sample's nearest neighbors by pose-biased distance.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
    angles : array-like of shape (n_samples[, n_angles]) or None
        None gives the Euclidean neighbors.
    n_neighbors : int
    epsilon, gamma : float
        As in `biased_distances`.

    Returns
    -------
    Neighbors
        In no particular order within a row.

    Examples
    --------
    >>> from fastpls.manifold import supervised_neighbors
    >>> supervised_neighbors([0, 1, 3], [0, 90, 0], 1).indices.ravel().tolist()
    [2, 0, 0]
    """
    X, metric = _build_metric(X, angles, epsilon, gamma)
    n_samples = len(X)
    heaps = NeighborHeaps(metric, check_integer("n_neighbors", n_neighbors, 1, n_samples - 1))
    # Each tile of the upper triangle serves both of its sample sets. Tiles near the diagonal go
    # first: in sorted data they hold the neighbors, so that few later pairs enter a heap.
    for offset in range(0, n_samples, _TILE_SIZE):
        for row in range(0, n_samples - offset, _TILE_SIZE):
            column = row + offset
            products = multiply_transposed(
                X[row : row + _TILE_SIZE], X[column : column + _TILE_SIZE]
            )
            heaps.push_tile(np.ascontiguousarray(products), row, column)
    return Neighbors(heaps.indices, heaps.squared_distances)


def gaussian_weights(neighbors: Neighbors, sigma: float | None = None) -> Matrix:
    """Compute the edge weights of equation 2, exp(-|x_i - x_j|² / (2 sigma²)).

    Parameters
    ----------
    neighbors : Neighbors
        Two samples are joined if either is a neighbor of the other.
    sigma : float, optional
        The default is the root mean square distance between neighbors.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_samples)

    Examples
    --------
    >>> from fastpls.manifold import gaussian_weights, supervised_neighbors
    >>> gaussian_weights(supervised_neighbors([0, 1], None, 1), 1.0).toarray().round(2).tolist()
    [[0.0, 0.61], [0.61, 0.0]]
    """
    indices, squared = neighbors.indices, neighbors.squared_distances.astype(np.float64)
    variance = squared.mean() or 1 if sigma is None else check_real("sigma", sigma) ** 2
    n_samples, n_neighbors = indices.shape
    values = np.exp(squared.ravel() / (-2 * variance))
    row_offsets = np.arange(n_samples + 1) * n_neighbors
    weights = sparse.csr_array((values, indices.flatten(), row_offsets), (n_samples, n_samples))
    weights.check_format()
    return weights.maximum(weights.T).tocsr()


def laplacian(weights: Matrix, *, normed: bool = False) -> Matrix:
    """Compute the Laplacian of a graph.

    Parameters
    ----------
    weights : array-like or sparse matrix of shape (n_samples, n_samples)
        The edge weights W.
    normed : bool, default=False
        Whether to return I - D^-½ W D^-½ instead of D - W.

    Returns
    -------
    scipy.sparse.csr_array of shape (n_samples, n_samples)

    Examples
    --------
    >>> from fastpls.manifold import laplacian
    >>> laplacian([[0, 2], [2, 0]]).toarray().tolist()
    [[2, -2], [-2, 2]]
    """
    return sparse.csr_array(csgraph.laplacian(sparse.csr_array(weights), normed=normed))
