"""Estimated single-thread run times of the solvers for a batch of fits. See cost_model."""

import math
from typing import NamedTuple

from .._kernels.batch.products import BLOCK_SIZE, GROUP_SIZE
from . import cost_model
from .cost_model import ProblemSize, estimate_pass_ns, estimate_product_ns

# The Python overhead of one call to the batched solver, and of one fit by a single solver.
TASK_OVERHEAD_NS = 1e5
SINGLE_FIT_OVERHEAD_NS = 2e5
# One NumPy pass over a new array, and one value of X's centered copy or of a gathered fold.
ARRAY_NS_PER_VALUE = 0.7
COPY_NS_PER_VALUE = 1.5
# The passes that compute one problem's targets, and its column gains.
TARGET_PASSES = 4
GAIN_PASSES = 5
# The dominant eigenvector of one component, for each entry of the targets' square matrix.
EIGENPROBLEM_NS_PER_VALUE = 40


class BatchSize(NamedTuple):
    """The size of a batch. `n_weightings` counts the distinct rows of sample weights."""

    fit: ProblemSize
    n_problems: int
    n_weightings: int
    n_train_rows: float
    n_test_rows: float
    n_sparse_values: int | None  # None for dense X.


def estimate_block_products_ns(n_problems: float, n_values: float) -> float:
    """Estimate the products of one float64 matrix of `n_values` with a vector of each problem."""
    n_lanes = math.ceil(n_problems / GROUP_SIZE) * GROUP_SIZE
    passes_ns = math.ceil(n_problems / BLOCK_SIZE) * estimate_pass_ns(8 * n_values)
    return max(estimate_product_ns(n_lanes, n_values, 1, 8), 2 * passes_ns)


def _estimate_eigenproblems_ns(size: BatchSize) -> float:
    _, _, m, k, *_ = size.fit
    return EIGENPROBLEM_NS_PER_VALUE * k * (m * m - 1)


def _estimate_dense_fit_ns(fit: ProblemSize) -> float:
    return min(
        cost_model.estimate_matrix_free_ns(fit),
        cost_model.estimate_covariance_ns(fit),
        cost_model.estimate_gram_ns(fit),
    )


def _estimate_recurrence_ns(size: BatchSize, n_problems: float, length: int) -> float:
    _, _, m, k, *_ = size.fit
    vectors_ns = cost_model.estimate_orthogonalization_ns(length, k, m + m * m // 8)
    lane_ns = vectors_ns + _estimate_eigenproblems_ns(size)
    return TASK_OVERHEAD_NS + math.ceil(n_problems / GROUP_SIZE) * GROUP_SIZE * lane_ns


def _estimate_targets_ns(size: BatchSize) -> float:
    n, _, m, *_ = size.fit
    return size.n_problems * n * (m + 1) * TARGET_PASSES * ARRAY_NS_PER_VALUE


def _estimate_copy_ns(size: BatchSize) -> float:
    n, p, *_ = size.fit
    return COPY_NS_PER_VALUE * (n * p if size.n_sparse_values is None else size.n_sparse_values)


def _estimate_dot_products_ns(size: BatchSize, n_rows: float) -> float:
    n, p, *_ = size.fit
    square_ns = cost_model.SQUARE_MATRIX_NS_PER_VALUE * n_rows**2
    if size.n_sparse_values is None:
        return square_ns + estimate_product_ns(n_rows, n_rows / 2 + BLOCK_SIZE, p, 8)
    n_terms = (size.n_sparse_values * n_rows / n) ** 2 / p
    return square_ns + cost_model.SPARSE_NS_PER_VALUE * (n_terms + 4 * min(n_terms, n_rows**2))


def estimate_gram_batch_ns(size: BatchSize, n_matrices: int) -> float:
    """Estimate a batch whose problems share `n_matrices` Gram matrices equally."""
    n, _, m, k, *_ = size.fit
    n_problems = size.n_problems / n_matrices
    products_ns = (k + m - 1) * estimate_block_products_ns(n_problems, n * n)
    solve_ns = products_ns + _estimate_recurrence_ns(size, n_problems, n)
    matrix_ns = _estimate_dot_products_ns(size, n) + _estimate_copy_ns(size)
    return n_matrices * (matrix_ns + solve_ns) + _estimate_targets_ns(size)


def estimate_data_batch_ns(size: BatchSize) -> float:
    """Estimate a batch that takes two products with X for each component."""
    n, p, m, k, *_ = size.fit
    products_ns = 2 * (k + m) * estimate_block_products_ns(size.n_problems, n * p)
    gains_ns = size.n_problems * p * (GAIN_PASSES + k) * ARRAY_NS_PER_VALUE
    setup_ns = _estimate_copy_ns(size) + gains_ns + _estimate_targets_ns(size)
    return setup_ns + products_ns + _estimate_recurrence_ns(size, size.n_problems, n)


def estimate_downdate_batch_ns(size: BatchSize) -> float:
    """Estimate a batch that shares X'X, and subtracts each problem's test rows from a product."""
    n, p, m, k, *_ = size.fit
    downdate_ns = (
        TARGET_PASSES * (m + 1) * ARRAY_NS_PER_VALUE + 4 * k * cost_model.VECTOR_NS_PER_VALUE
    )
    rows_ns = (size.n_test_rows + 1) * p * downdate_ns + GAIN_PASSES * p * ARRAY_NS_PER_VALUE
    products_ns = k * estimate_block_products_ns(size.n_problems, p * p)
    setup_ns = _estimate_copy_ns(size) + cost_model.estimate_scatter_ns(n, p, 8)
    solve_ns = products_ns + _estimate_recurrence_ns(size, size.n_problems, p)
    return TASK_OVERHEAD_NS + setup_ns + size.n_problems * rows_ns + solve_ns


def estimate_scatter_batch_ns(size: BatchSize) -> float:
    """Estimate a batch in which the problems of each weighting share their own X'X."""
    n, p, m, k, *_ = size.fit
    n_problems = size.n_problems / size.n_weightings
    products_ns = (
        k * estimate_block_products_ns(n_problems, p * p)
        + estimate_block_products_ns(n_problems * m, n * p)
        + estimate_block_products_ns(n_problems * k, size.n_test_rows * p)
    )
    matrix_ns = cost_model.estimate_scatter_ns(n, p, 8) + _estimate_copy_ns(size)
    solve_ns = products_ns + _estimate_recurrence_ns(size, n_problems, p)
    return size.n_weightings * (matrix_ns + solve_ns) + _estimate_targets_ns(size)


def estimate_statistics_batch_ns(size: BatchSize) -> float:
    """Estimate single fits from the statistics of all rows minus those of each test fold."""
    n, p, m, k, itemsize, _ = size.fit
    n_test_rows = math.ceil(size.n_test_rows)
    fold_ns = (
        cost_model.estimate_scatter_ns(n_test_rows, p + m, itemsize)
        + cost_model.estimate_map_ns(n_test_rows, p, k, itemsize)
        + k * estimate_pass_ns(8 * p * p)
        + 3 * cost_model.SQUARE_MATRIX_NS_PER_VALUE * p * p
        + _estimate_eigenproblems_ns(size)
        + cost_model.estimate_orthogonalization_ns(p, k, m)
        + 2 * SINGLE_FIT_OVERHEAD_NS
    )
    is_partition = math.isclose(size.n_problems * size.n_test_rows, n)
    total_ns = 0 if is_partition else cost_model.estimate_scatter_ns(n, p + m, itemsize)
    # The fit to all rows, which usually follows, then takes no pass over X.
    saved_ns = min(_estimate_dense_fit_ns(size.fit), fold_ns)
    return total_ns + size.n_problems * fold_ns - saved_ns * (size.n_problems > 1)


def estimate_single_fits_ns(size: BatchSize, *, is_kernel: bool) -> float:
    """Estimate one fit for each problem, on a copy of its training rows."""
    fit = size.fit._replace(n_samples=math.ceil(size.n_train_rows))
    n, p, m, k, itemsize, _ = fit
    if is_kernel:
        passes_ns = k * estimate_pass_ns(n * n * itemsize) + cost_model.KERNEL_FUNCTION_NS * n * n
        fit_ns = _estimate_dot_products_ns(size, n + size.n_test_rows) + passes_ns
    elif size.n_sparse_values is not None:
        passes_ns = (2 * k + 10) * size.n_sparse_values * cost_model.SPARSE_NS_PER_VALUE
        vectors_ns = cost_model.estimate_orthogonalization_ns(n + p, k, m)
        fit_ns = passes_ns + vectors_ns + k * SINGLE_FIT_OVERHEAD_NS / 2
    else:
        fit_ns = _estimate_dense_fit_ns(fit)
    overhead_ns = _estimate_copy_ns(size) + SINGLE_FIT_OVERHEAD_NS
    return size.n_problems * (fit_ns + _estimate_eigenproblems_ns(size) + overhead_ns)
