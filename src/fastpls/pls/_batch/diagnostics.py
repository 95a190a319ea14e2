"""Q residuals of held-out rows, from a fit's scores and its kernel."""

from collections.abc import Callable

import numpy as np

from ..._kernels.batch.products import multiply_rows
from ..._utils.validation import Array
from .scaling import FLOAT64_EPSILON


def compute_q_residuals(
    multiply_kernel: Callable[[Array], Array],
    kernel_diagonal: Array,
    scores: Array,
    weights: Array,
    test_rows: Array,
    *,
    is_orthogonal: bool,
) -> Array:
    """Return |x - t P'|^2, or if `is_orthogonal` the squared distance of x to the span of P.

    `scores` (components, samples) are orthonormal under `weights`, so the loadings are
    P = X' diag(weights) T, and every product with P is one with the kernel K = X X'.
    """
    mean_weights = weights / weights.sum()
    rows = np.vstack([mean_weights, scores * weights])
    products = multiply_kernel(rows)
    inner = multiply_rows(rows, products.T)  # Of the training mean and the loadings.
    norms = kernel_diagonal[test_rows] - 2 * products[0, test_rows] + inner[0, 0]
    projections, loading_gram = products[1:, test_rows] - inner[0, 1:, None], inner[1:, 1:]
    if not np.isfinite(loading_gram).all():  # The fit fails the accuracy test.
        return norms
    if is_orthogonal:
        values, vectors = np.linalg.eigh(loading_gram)
        is_kept = values > 4 * FLOAT64_EPSILON * abs(values[-1])
        coordinates = multiply_rows(vectors.T, projections)[is_kept]
        explained = np.einsum("ah,ah,a->h", coordinates, coordinates, 1 / values[is_kept])
    else:
        test_scores = scores[:, test_rows]
        twice_cross = 2 * projections - multiply_rows(loading_gram, test_scores)
        explained = np.einsum("ah,ah->h", test_scores, twice_cross)
    return np.maximum(norms - explained, 0)
