"""What the problems of a batch share: X, its centered copy, and its dot products."""

from functools import cached_property

import numpy as np

from ..._kernels.batch.products import compute_gram, evaluate_kernel, multiply_rows
from ..._utils.cost_model import KERNEL_FUNCTION_NS, estimate_product_ns
from ..._utils.parallel import choose_thread_count
from ..._utils.validation import Array, Matrix, raise_invalid_values
from .._kernel_functions import Kernel, allocate_gram_matrix
from .._scaling import compute_column_moments
from .._statistics import SufficientStatistics

# A sum of squares above this could overflow in a product.
_MAX_SUM_SQUARES = 1e290
_SPARSE_BLOCK_ROWS = 512


def compute_weighted_gram(matrix: Matrix, factors: Array | None, out: Array) -> Array:
    """Write matrix diag(factors) matrix' to `out`, for a dense or CSR float64 matrix."""
    n_rows, n_columns = matrix.shape
    if isinstance(matrix, np.ndarray):
        n_threads = choose_thread_count(estimate_product_ns(n_rows, n_rows / 2, n_columns, 8))
        compute_gram(matrix, factors, out, n_threads=n_threads)
        return out
    columns = (matrix if factors is None else matrix.multiply(factors)).T.tocsr()
    for start in range(0, n_rows, _SPARSE_BLOCK_ROWS):
        rows = slice(start, start + _SPARSE_BLOCK_ROWS)
        (matrix[rows] @ columns).toarray(out=out[rows])
    return out


class Dataset:
    """Dense or CSR X with its sample weights. Derived arrays are float64, and computed once.

    Sums use `relative_weights`, whose maximum is 1.
    """

    def __init__(self, X: Matrix, sample_weight: Array | None) -> None:
        self.X, self.sample_weight = X, sample_weight
        self.is_dense = isinstance(X, np.ndarray)
        self.epsilon = float(np.finfo(X.dtype).eps)
        self.max_weight = 1.0 if sample_weight is None else float(sample_weight.max())
        self.relative_weights = (
            np.ones(X.shape[0]) if sample_weight is None else sample_weight / self.max_weight
        )
        self.weight_sum = float(self.relative_weights.sum())
        self.statistics: SufficientStatistics | None = None  # Set by a solver that computes them.

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        weights = None if self.sample_weight is None else self.relative_weights
        mean, squares = compute_column_moments(self.X, weights, self.weight_sum)
        if not 0 <= squares.min() <= squares.max() < _MAX_SUM_SQUARES:
            raise_invalid_values("X", self.X)
        return mean, squares

    @cached_property
    def center(self) -> Array:
        """The mean of dense X. Sparse X is not centered."""
        return self._moments[0] if self.is_dense else np.zeros(self.X.shape[1])

    @cached_property
    def centered(self) -> Matrix:
        """X - center."""
        if self.is_dense:
            return np.subtract(self.X, self.center, dtype=np.float64)
        return self.X.astype(np.float64, copy=False)

    @cached_property
    def uncentered_squares(self) -> Array:
        """Each column's weighted sum of squares of X."""
        mean, squares = self._moments
        with np.errstate(over="ignore"):
            return np.minimum(squares + self.weight_sum * mean * mean, _MAX_SUM_SQUARES)

    @cached_property
    def centered_squares(self) -> Array:
        """Each column's weighted sum of squares of `centered`."""
        return self._moments[1] if self.is_dense else self.uncentered_squares

    @cached_property
    def unscaled_gains(self) -> Array:
        """1 for each column, or 0 if it is constant up to the rounding of X."""
        return (self._moments[1] > self.epsilon**2 * self.uncentered_squares).astype(np.float64)

    @cached_property
    def _dot_products(self) -> Array:
        out = allocate_gram_matrix(self.X.shape[0], np.float64)
        return compute_weighted_gram(self.centered, self.unscaled_gains, out)

    @cached_property
    def _uncentered_dot_products(self) -> Array:
        out = allocate_gram_matrix(self.X.shape[0], np.float64)
        return compute_weighted_gram(self.X.astype(np.float64, copy=False), None, out)

    def release_arrays(self) -> None:
        """Free the large derived arrays. They are computed again if needed."""
        for name in ("centered", "_dot_products", "_uncentered_dot_products"):
            vars(self).pop(name, None)

    def compute_kernel_matrix(self, kernel: Kernel | None) -> Array:
        """Return the kernel matrix of all rows. None is the linear kernel."""
        if kernel is None or kernel.name == "linear":
            return self._dot_products
        if kernel.name == "precomputed":
            return np.asarray(self.X, np.float64)
        is_centered = kernel.is_translation_invariant
        dots = self._dot_products if is_centered else self._uncentered_dot_products
        out = allocate_gram_matrix(len(dots), np.float64, copies=2)
        n_threads = choose_thread_count(KERNEL_FUNCTION_NS * dots.size)
        evaluate_kernel(kernel, dots, out, n_threads=n_threads)
        return out

    def compute_moments(self, weights: Array, n_threads: int) -> tuple[Array, Array]:
        """Return weights @ centered and weights @ centered**2."""
        matrix = self.centered
        if not self.is_dense:
            sums, squares = weights @ matrix, weights @ matrix.multiply(matrix)
            return np.ascontiguousarray(sums), np.ascontiguousarray(squares)
        if len(weights) == 1:  # One pass, where a product would have seven idle lanes.
            weight_sum = float(weights.sum())
            mean, squares = compute_column_moments(matrix, weights[0], weight_sum)
            return weight_sum * mean[None], (np.abs(squares) + weight_sum * mean * mean)[None]
        sums = multiply_rows(weights, matrix, n_threads=n_threads)
        return sums, multiply_rows(weights, matrix, squared=True, n_threads=n_threads)

    def get_columns(self, columns: Array) -> Array:
        """Return these columns of `centered` as dense rows."""
        values = self.centered[:, columns].T
        return np.ascontiguousarray(values if self.is_dense else values.toarray())
