"""The entry points of linear PLS, and the choice among its solvers."""

from typing import Literal

import numpy as np

from ... import _core
from ..._utils import cost_model
from ..._utils.cost_model import ProblemSize
from ..._utils.linalg import EPSILON
from ..._utils.validation import Array, Matrix
from .._models import FitResult, LinearModel
from .._statistics import compute_sufficient_statistics
from .components import LinearProblem, build_linear_model, compute_target_basis, project_targets
from .covariance import try_fit_covariance
from .gram import try_solve_gram
from .matrix_free import solve_matrix_free

type Solver = Literal["matrix_free", "covariance", "gram"]


def select_solver(size: ProblemSize) -> Solver:
    """Return the solver with the lowest estimated time for a dense problem.

    The covariance and Gram solvers need a margin, because their work is lost if they fail the
    accuracy test.
    """
    if size.n_samples * (size.n_features + size.n_targets) <= cost_model.MAX_SMALL_PROBLEM_SIZE:
        return "matrix_free"
    limit_ns = cost_model.MAX_SHORTCUT_TIME_RATIO * cost_model.estimate_matrix_free_ns(size)
    if size.n_samples < size.n_features:
        return "gram" if cost_model.estimate_gram_ns(size) < limit_ns else "matrix_free"
    return "covariance" if cost_model.estimate_covariance_ns(size) < limit_ns else "matrix_free"


def _try_solve_covariance(problem: LinearProblem) -> FitResult[LinearModel] | None:
    X, Y, sample_weight, _, max_components, scale, itemsize = problem
    statistics = compute_sufficient_statistics(X, Y, sample_weight, X.dtype)
    model = try_fit_covariance(
        statistics, max_components, scale=scale, itemsize=itemsize, is_strict=True
    )
    return None if model is None else FitResult(model)


def solve_linear(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    scale: bool,
    tolerance_factor: float = 1,
) -> FitResult[LinearModel]:
    """Fit dense or CSR X with the fastest solver that is accurate for it. X is not copied.

    `tolerance_factor` multiplies the rounding error that the matrix-free solver accepts.
    """
    problem = LinearProblem.from_data(X, Y, sample_weight, n_components, scale=scale)
    result = None
    if isinstance(X, np.ndarray):
        (n, p), is_column_major = X.shape, X.strides[1] != X.itemsize
        size = ProblemSize(n, p, Y.shape[1], problem.max_components, X.itemsize, is_column_major)
        match select_solver(size):
            case "covariance":
                result = _try_solve_covariance(problem)
            case "gram":
                result = try_solve_gram(problem)
    return result or solve_matrix_free(problem, tolerance_factor)


def fit_linear(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    scale: bool,
    tolerance_factor: float = 1,
) -> LinearModel:
    """Return the model of `solve_linear`."""
    return solve_linear(
        X, Y, sample_weight, n_components, scale=scale, tolerance_factor=tolerance_factor
    ).model


def solve_nipals(
    X: Array,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    scale: bool,
    max_iter: int = 500,
    tol: float = 1e-6,
) -> FitResult[LinearModel]:
    """Fit by the paper's iteration, which deflates a copy of dense X."""
    problem = LinearProblem.from_data(X, Y, sample_weight, n_components, scale=scale)
    x, y = problem.build_scalers()
    targets = y.standardize(Y, sample_weight)
    target_basis = compute_target_basis(targets)
    components, n_iter = _core.solve_linear_nipals(
        np.ascontiguousarray(x.standardize(X, sample_weight).T, X.dtype),
        project_targets(target_basis, targets),
        x.estimate_noise_floor(problem.weights, EPSILON[X.itemsize])[0],
        problem.max_components,
        max_iter=max_iter,
        tol=tol,
    )
    model = build_linear_model(components, target_basis, x, y, problem.weights, X.itemsize)
    return FitResult(model, n_iter=n_iter)
