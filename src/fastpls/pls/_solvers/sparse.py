"""Sparse PLS by one pass over X for each component."""

from ..._kernels.methods.sparse import SparseSolver
from ..._utils.linalg import EPSILON
from ..._utils.validation import Array, Matrix
from .._models import FitResult, LinearModel
from .components import LinearProblem, build_linear_model, compute_target_basis, project_targets
from .matrix_free import build_operator, choose_operator_thread_count


def solve_sparse(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    nonzero_counts: list[int],
    *,
    scale: bool,
    max_iter: int,
    tol: float,
) -> FitResult[LinearModel]:
    """Fit dense or CSR X. An iteration count of max_iter + 1 means that it did not converge."""
    problem = LinearProblem.from_data(X, Y, sample_weight, len(nonzero_counts), scale=scale)
    n_threads, eps = choose_operator_thread_count(X), EPSILON[problem.itemsize]
    x, y = problem.build_scalers(n_threads)
    targets = y.standardize(Y)
    target_basis = compute_target_basis(targets)
    noise_floor, is_near_origin = x.estimate_noise_floor(problem.weights, eps)
    solver = SparseSolver(
        build_operator(X, x, sample_weight, is_near_origin=is_near_origin, n_threads=n_threads),
        project_targets(target_basis, targets),
        x_squares=x.total_squares / problem.weights.n_nonzero_weights,
        eps=eps,
        max_iter=max_iter,
        tol=tol,
    )
    components, scores, n_iter = solver.solve(nonzero_counts[: problem.max_components], noise_floor)
    scores /= x.common_scale
    model = build_linear_model(components, target_basis, x, y, problem.weights, problem.itemsize)
    return FitResult(model, scores.T.astype(X.dtype, copy=False), n_iter)
