"""The test that decides whether a batched fit is accurate enough to keep.

The solver reports how far each problem magnifies rounding errors: the squared norm of the rotation
r, and of the dual coefficients d, that give a unit score vector. The relative error of that vector
is then at most about eps |X| |r| if it comes from X, eps |X|^2 |r|^2 from X'X, and eps |X|^2 |d|
from XX', with Frobenius norms.
"""

import numpy as np

from ..._utils.validation import Array
from .dataset import Dataset
from .scaling import FLOAT64_EPSILON

# The largest error bound that is accepted, by the itemsize of X.
_MAX_ERROR_BOUND = {8: 1e-8, 4: 1e-5}
# With several targets, products with X carry rounding from earlier components, up to this factor.
_STALE_PRODUCT_FACTOR = 30
# Scores must exceed what the rounding of X itself could produce by this factor. Below it, the
# single solver decides the rank.
_NOISE_MARGIN = 8


def _sum_scaled_squares(gains: Array, squares: Array) -> Array:
    return np.einsum("bp,p->b", gains, squares)


def _is_small_error(dataset: Dataset, bound: Array) -> Array:
    return FLOAT64_EPSILON * bound < _MAX_ERROR_BOUND[dataset.X.dtype.itemsize]


def _check_bound(dataset: Dataset, gains: Array, rotation_norms: Array, bound: Array) -> Array:
    rounding = (_NOISE_MARGIN * dataset.epsilon) ** 2 * dataset.uncentered_squares
    exceeds_noise = _sum_scaled_squares(gains, rounding) * rotation_norms < 1
    return exceeds_noise & _is_small_error(dataset, bound)


def check_data_accuracy(dataset: Dataset, gains: Array, sensitivity: Array) -> Array:
    """Return which fits from products with X are accurate."""
    rotation_norms = sensitivity[:, 0]
    bound = np.sqrt(_sum_scaled_squares(gains, dataset.centered_squares) * rotation_norms)
    return _check_bound(dataset, gains, rotation_norms, _STALE_PRODUCT_FACTOR * bound)


def check_scatter_accuracy(dataset: Dataset, gains: Array, sensitivity: Array) -> Array:
    """Return which fits from X'X are accurate."""
    rotation_norms = sensitivity[:, 0]
    bound = _sum_scaled_squares(gains, dataset.centered_squares) * rotation_norms
    return _check_bound(dataset, gains, rotation_norms, bound)


def check_gram_accuracy(dataset: Dataset, gains: Array, sensitivity: Array) -> Array:
    """Return which fits from XX' are accurate."""
    rotation_norms, dual_norms, _ = sensitivity.T
    bound = _sum_scaled_squares(gains, dataset.centered_squares) * np.sqrt(dual_norms)
    return _check_bound(dataset, gains, rotation_norms, bound)


def check_kernel_accuracy(dataset: Dataset, gram: Array, sensitivity: Array) -> Array:
    """Return which fits from a kernel matrix are accurate. A negative q means it is indefinite."""
    rotation_norms, dual_norms, min_loadings = sensitivity.T
    trace = np.einsum("i,i", np.abs(gram.diagonal()), dataset.relative_weights)
    is_precise = _is_small_error(dataset, trace * np.sqrt(dual_norms))
    return is_precise & (min_loadings >= 0) & (rotation_norms < np.inf)
