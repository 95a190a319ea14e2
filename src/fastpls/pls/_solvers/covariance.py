"""Linear PLS from sufficient statistics: X'X and X'Y."""

import math

import numpy as np

from ..._kernels.linalg import compute_pivoted_cholesky
from ..._kernels.operators import ScatterOperator
from ..._kernels.primal import solve_from_cross_product
from ..._utils import parallel
from ..._utils.linalg import EPSILON
from .._models import LinearModel
from .._scaling import ColumnScaler
from .._statistics import SufficientStatistics
from .accuracy import estimate_condition_number, is_accurate
from .components import (
    LinearProblem,
    build_linear_model,
    compute_target_basis,
    get_max_components,
    project_targets,
)
from .matrix_free import solve_matrix_free

# Up to this condition number, the covariance solver is as accurate as NIPALS on any data.
_MAX_LOSSLESS_CONDITION_NUMBER = 10
# Pivots of the correlation matrix in this range mark nearly dependent columns.
_NEARLY_SINGULAR_PIVOT_RANGE = (1e-13, 1e-8)


def fit_from_statistics(
    statistics: SufficientStatistics,
    n_components: int,
    *,
    scale: bool,
    itemsize: int,
    product_itemsize: int = 8,
) -> LinearModel:
    """Fit from statistics alone. The item sizes are those of the data and of its products."""
    p, weights, eps = statistics.n_features, statistics.weight_summary, EPSILON[itemsize]
    max_components = get_max_components(n_components, p, weights)
    if statistics.has_factor:
        return _fit_from_factor(statistics, max_components, itemsize, scale=scale)
    sum_squares, product_eps = statistics.sum_squares, EPSILON[product_itemsize]
    x = ColumnScaler(statistics.mean[:p], sum_squares[:p], weights, eps, scale=scale)
    y = ColumnScaler(statistics.mean[p:], sum_squares[p:], weights, EPSILON[8], scale=scale)
    cross_product = np.multiply(statistics.scatter[p:-1, :p], x.inverse_scale, order="C")
    cross_product *= y.inverse_scale[:, None]
    target_basis = compute_target_basis(cross_product)
    noise_floor = x.estimate_noise_floor(weights, eps)[0]
    noise_floor += (8 * math.sqrt(p) * product_eps) * x.sum_squares
    n_threads = parallel.choose_pass_thread_count(statistics.scatter.nbytes / 2)
    components = solve_from_cross_product(
        ScatterOperator(statistics.scatter, x.inverse_scale, n_threads),
        project_targets(target_basis, cross_product),
        noise_floor,
        product_eps,
        max_components,
    )
    return build_linear_model(components, target_basis, x, y, weights, itemsize)


def _fit_from_factor(
    statistics: SufficientStatistics, max_components: int, itemsize: int, *, scale: bool
) -> LinearModel:
    """Fit the samples mean ± F, which have the same statistics, without forming F'F."""
    assert statistics.scatter_factor is not None
    factor, p, weights = statistics.scatter_factor, statistics.n_features, statistics.weight_summary
    deviations = factor * math.sqrt(len(factor) / weights.weight_sum)
    samples = statistics.mean + np.vstack([deviations, -deviations])
    sample_weight = np.full(len(samples), weights.weight_sum / len(samples))
    X, Y = samples[:, :p], np.ascontiguousarray(samples[:, p:])
    problem = LinearProblem(X, Y, sample_weight, weights, max_components, scale, itemsize)
    return solve_matrix_free(problem).model


def try_fit_covariance(
    statistics: SufficientStatistics,
    n_components: int,
    *,
    scale: bool,
    itemsize: int,
    is_strict: bool = False,
) -> LinearModel | None:
    """Return the model from X'X, or None if squaring the condition number cost it accuracy.

    `itemsize` is that of the products in `statistics`. With `is_strict`, float64 data with nearly
    dependent columns may lose no accuracy at all. That test takes O(n_features^3) time.
    """
    p, weights = statistics.n_features, statistics.weight_summary
    model = fit_from_statistics(
        statistics, n_components, scale=scale, itemsize=itemsize, product_itemsize=itemsize
    )
    condition_number = estimate_condition_number(
        model.rotations,
        model.loadings,
        model.score_variance * weights.dof,
        statistics.sum_squares[:p] * model.x_inverse_scale**2,
    )
    n_expected = get_max_components(n_components, p, weights)
    if not is_accurate(condition_number, model.n_components, n_expected, itemsize):
        return None
    could_lose = is_strict and itemsize == 8 and condition_number > _MAX_LOSSLESS_CONDITION_NUMBER
    return None if could_lose and _has_nearly_dependent_columns(statistics) else model


def _has_nearly_dependent_columns(statistics: SufficientStatistics) -> bool:
    """Return whether some column is nearly, but not exactly, a combination of the others."""
    p, (min_pivot, max_pivot) = statistics.n_features, _NEARLY_SINGULAR_PIVOT_RANGE
    norms = np.sqrt(statistics.sum_squares[:p])
    norms[norms == 0] = 1
    correlation = statistics.scatter[:p, :p] / norms / norms[:, None]
    upper = compute_pivoted_cholesky(correlation, min_pivot)[0]
    return bool((upper.diagonal() ** 2 < max_pivot).any())
