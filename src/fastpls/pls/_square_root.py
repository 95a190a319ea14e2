"""The square-root form of a scatter matrix: rows F with F'F equal to it.

A scatter matrix squares the ratio between its largest and smallest directions. One sample of 1e9
among samples of 1 therefore erases all the others, while F keeps them as well as the data does.
"""

import numpy as np
from scipy.linalg import qr

from .._kernels.linalg import compute_pivoted_cholesky
from .._utils.linalg import EPSILON
from .._utils.validation import Array, Matrix

# A variance this many times that of the typical samples costs them 6 digits in a scatter matrix.
MAX_VARIANCE_RATIO = 1e6
MIN_SAMPLES_FOR_SCATTER = 16  # With fewer samples, outliers cannot be recognized.

_N_PROBE_SAMPLES = 32
_MIN_BLOCK_ROWS = 1024
# A scale gap is a drop of the pivoted QR diagonal by this factor, to a value in this range.
_MIN_GAP_RATIO = 100
_GAP_RANGE = (1e-14, 1e-3)


def estimate_typical_variance(X: Matrix, sample_weight: Array | None) -> Array:
    """Return each column's squared scale within its clusters of values, or inf if it is unknown.

    The scale comes from the gaps between sorted values, so it ignores outliers in any number.
    """
    indices = np.arange(X.shape[0]) if sample_weight is None else np.flatnonzero(sample_weight)
    probe = X[indices[:: max(len(indices) // _N_PROBE_SAMPLES, 1)]]
    probe = np.array((probe if isinstance(probe, np.ndarray) else probe.toarray()).T, np.float64)
    gaps = np.diff(np.sort(probe))
    is_positive = gaps > 0
    middle = np.maximum(is_positive.sum(axis=1) - 1, 0) // 2
    median_gap = np.sort(np.where(is_positive, gaps, np.inf))[np.arange(len(gaps)), middle]
    return (median_gap * gaps.shape[1]) ** 2


def compress_rows(rows: Array) -> Array:
    """Return at most rows.shape[1] rows that have the same scatter matrix."""
    return np.ascontiguousarray(qr(rows, mode="r", check_finite=False)[0][: rows.shape[1]])


def factor_samples(X: Matrix, Y: Array, sample_weight: Array | None, mean: Array) -> Array:
    """Return the square-root form of the weighted scatter of [X, Y] about `mean`."""
    factor, block_rows = np.empty((0, len(mean))), max(_MIN_BLOCK_ROWS, 2 * len(mean))
    for start in range(0, len(Y), block_rows):
        rows = slice(start, start + block_rows)
        block = np.hstack([X[rows] if isinstance(X, np.ndarray) else X[rows].toarray(), Y[rows]])
        block = block - mean
        if sample_weight is not None:
            block *= np.sqrt(sample_weight[rows])[:, None]
        factor = compress_rows(np.vstack([factor, block]))
    return factor


def factor_scatter(lower: Array) -> Array:
    """Return the square-root form of the symmetric matrix with this lower triangle."""
    norms = np.sqrt(np.abs(lower.diagonal()))
    divisors = np.where(norms, norms, 1)
    correlation = lower / divisors / divisors[:, None]
    upper, order = compute_pivoted_cholesky(correlation, len(lower) * EPSILON[8])
    return upper[:, np.argsort(order)] * norms


def has_scale_gap(factor: Array) -> bool:
    """Return whether a few directions dominate the others, which a scatter matrix would lose."""
    norms = np.linalg.norm(factor, axis=0)
    triangle = qr(factor / np.where(norms, norms, 1), mode="r", pivoting=True)[0]
    scales = np.abs(triangle.diagonal())
    is_in_range = (_GAP_RANGE[0] < scales[1:]) & (scales[1:] < _GAP_RANGE[1])
    return bool((is_in_range & (scales[:-1] > _MIN_GAP_RATIO * scales[1:])).any())
