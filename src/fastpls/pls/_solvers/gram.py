"""Linear PLS from XX', for more features than samples."""

import numpy as np

from ..._kernels.centered import multiply_centered
from ..._kernels.linalg import (
    compute_leading_signs,
    compute_pivoted_cholesky,
    solve_upper_triangular,
)
from ..._kernels.scatter import compute_centered_gram
from ..._utils import parallel
from ..._utils.linalg import (
    EPSILON,
    compute_squared_norms,
    multiply,
    multiply_transposed,
)
from ..._utils.validation import Array
from .._models import FitResult, LinearModel
from .accuracy import estimate_condition_number, is_accurate
from .components import LinearProblem, build_linear_model
from .matrix_free import solve_matrix_free

_MIN_RELATIVE_PIVOT = 1e-8


def _factor_gram(gram: Array) -> tuple[Array, Array]:
    """Return the pivoted Cholesky factor of gram + constant, and its order. Overwrites `gram`."""
    mean_diagonal = gram.trace() / len(gram)
    gram += mean_diagonal / len(gram)  # A constant feature restores the rank lost to centering.
    return compute_pivoted_cholesky(gram, _MIN_RELATIVE_PIVOT * mean_diagonal)


def _extend_weights_to_loadings(W: Array, P: Array, n_targets: int) -> Array:
    """Return orthonormal rows that start with W and span P.

    The loadings lie in the span of the weights and of the deflated Y'X, which has n_targets rows.
    """
    basis, remainder = W, P / np.sqrt(compute_squared_norms(P))[:, None]
    for _ in range(min(n_targets, len(W), W.shape[1] - len(W))):
        for _ in range(2):  # The second projection removes the rounding errors of the first.
            remainder -= multiply(multiply_transposed(remainder, basis), basis)
        squared_norms = compute_squared_norms(remainder)
        index = squared_norms.argmax()
        if squared_norms[index] <= EPSILON[8] ** 2:
            break
        basis = np.vstack([basis, remainder[index] / np.sqrt(squared_norms[index])])
    return basis


def try_solve_gram(problem: LinearProblem) -> FitResult[LinearModel] | None:
    """Fit from XX', or return None if squaring the condition number cost it accuracy.

    With XX' = LL', the rows of L are those of X in a basis of their span. So PLS is fitted to the
    small L, and its vectors are mapped to the features by one product with X.
    """
    X, weights, k, itemsize = problem.X, problem.weights, problem.max_components, problem.itemsize
    n_threads = parallel.choose_pass_thread_count(X.nbytes)
    x, y = problem.build_scalers(n_threads)
    center = x.mean.astype(X.dtype)
    upper, order = _factor_gram(compute_centered_gram(X, center, x.inverse_scale, n_threads))
    if len(upper) < len(order):
        return None
    inverse_order = np.argsort(order)
    L = np.ascontiguousarray(upper.T[inverse_order])
    reduced, scores, _ = solve_matrix_free(
        problem._replace(X=L, Y=y.standardize(problem.Y).T, scale=False, itemsize=L.itemsize)
    )
    W, R, P = reduced.weights, reduced.rotations, reduced.loadings
    assert scores is not None
    score_squares = reduced.score_variance * weights.dof
    max_noise = x.estimate_noise_floor(weights, EPSILON[itemsize])[0].max()
    n_found = int(np.count_nonzero(score_squares >= 2 * max_noise * compute_squared_norms(R)))
    condition_number = estimate_condition_number(R, P, score_squares, np.ones(len(L)))
    if not is_accurate(condition_number, n_found, k, itemsize):
        return None
    basis = _extend_weights_to_loadings(W, P, len(y.mean))
    solutions = basis.copy()
    solve_upper_triangular(upper, solutions)
    dual_coef = np.ascontiguousarray(solutions[:, inverse_order])
    dual_coef -= dual_coef.mean(axis=1)[:, None]  # The rounding of `center` then has no effect.
    vectors = multiply_centered(X, center, dual_coef, over_samples=True, n_threads=n_threads)
    vectors *= x.inverse_scale
    signs = compute_leading_signs(vectors[:k])[:, None]
    others = multiply(multiply_transposed(np.vstack([signs * R, signs * P]), basis), vectors)
    for index in np.flatnonzero(signs < 0):
        vectors[index] *= -1
    components = (vectors[:k], others[:k], others[k:], signs * reduced.y_loadings, score_squares)
    model = build_linear_model(components, None, x, y, weights, itemsize)
    return FitResult(model, (scores * (signs.T / x.common_scale)).astype(X.dtype, copy=False))
