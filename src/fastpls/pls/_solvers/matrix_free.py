"""Linear PLS by one pass over X for each component."""

import numpy as np

from ..._kernels.operators import DataOperator, DenseOperator, SparseOperator
from ..._kernels.primal import AccuracyPolicy, solve_primal
from ..._utils import cost_model, parallel
from ..._utils.linalg import EPSILON
from ..._utils.validation import Array, Matrix
from .._models import FitResult, LinearModel
from .._scaling import ColumnScaler
from .components import LinearProblem, build_linear_model, compute_target_basis, project_targets


def choose_operator_thread_count(X: Matrix) -> int:
    """Return the number of threads for repeated passes over dense or CSR X."""
    return parallel.choose_pass_thread_count(X.nbytes) if isinstance(X, np.ndarray) else 1


def build_operator(
    X: Matrix, x: ColumnScaler, sample_weight: Array | None, *, is_near_origin: bool, n_threads: int
) -> DataOperator:
    """Return the operator for dense or CSR X. `x.estimate_noise_floor` gives `is_near_origin`."""
    arrays = (X, x.mean, x.inverse_scale, sample_weight)
    if isinstance(X, np.ndarray):
        return DenseOperator(*arrays, is_near_origin=is_near_origin, n_threads=n_threads)
    return SparseOperator(*arrays)


def _should_look_ahead(X: Matrix, n_targets: int, n_components: int) -> bool:
    """Return whether X is column-major, and the saved passes outnumber those that form S X'."""
    return (
        isinstance(X, np.ndarray)
        and X.size > cost_model.MAX_SMALL_PROBLEM_SIZE
        and X.strides[1] != X.itemsize
        and min(X.shape) > 1
        and n_components > 2 + n_targets / 2
    )


def solve_matrix_free(
    problem: LinearProblem, tolerance_factor: float = 1
) -> FitResult[LinearModel]:
    """Fit with the accuracy of NIPALS, times `tolerance_factor`, without a copy of X."""
    X, weights, max_components = problem.X, problem.weights, problem.max_components
    n_threads = choose_operator_thread_count(X)
    x, y = problem.build_scalers(n_threads)
    targets = y.standardize(problem.Y)
    target_basis = compute_target_basis(targets)
    targets = project_targets(target_basis, targets)
    noise_floor, is_near_origin = x.estimate_noise_floor(weights, EPSILON[problem.itemsize])
    operator = build_operator(
        X, x, problem.sample_weight, is_near_origin=is_near_origin, n_threads=n_threads
    )
    policy = AccuracyPolicy(
        operator,
        EPSILON[X.dtype.itemsize],
        y_squares=y.total_squares,
        row_squares=x.total_squares / weights.weight_sum,
        tolerance_factor=tolerance_factor,
    )
    components, scores = solve_primal(
        operator,
        targets,
        noise_floor,
        policy,
        max_components,
        look_ahead=_should_look_ahead(X, len(targets), max_components),
        score_scale=1 / x.common_scale,
    )
    model = build_linear_model(components, target_basis, x, y, weights, problem.itemsize)
    return FitResult(model, scores.T.astype(X.dtype, copy=False))
