"""Generic linear algebra for dense and sparse operands."""

import numpy as np
from scipy.linalg import qr

from .._kernels.linalg import compute_pivoted_cholesky, multiply_matrices, solve_upper_triangular
from .cost_model import estimate_product_ns
from .parallel import choose_thread_count
from .validation import Array, Matrix, as_strided_float_array

EPSILON = {4: 2.0**-23, 8: 2.0**-52}  # Machine epsilon, by itemsize.

_MAX_NUMPY_PRODUCT_SIZE = 5000  # Multiplications. NumPy's BLAS runs this many on one thread.


def compute_squared_norms(X: Matrix) -> Array:
    """Return the squared norm of each row."""
    if isinstance(X, np.ndarray):
        return np.einsum("ij,ij->i", X, X)
    return np.asarray(X.multiply(X).sum(axis=1), X.dtype).ravel()


def multiply(A: Matrix, B: Matrix) -> Array:
    """Return A B as a dense array.

    Dense products run on fastpls's threads. BLAS's threads would poll for 0.1 s after the product,
    and take a core from the next kernel.
    """
    if not (isinstance(A, np.ndarray) and isinstance(B, np.ndarray)):
        product = A @ B
        return product if isinstance(product, np.ndarray) else product.toarray()
    size = A.size * B.shape[1]
    if size < _MAX_NUMPY_PRODUCT_SIZE:
        return A @ B
    dtype = np.dtype(np.float32 if A.dtype == B.dtype == np.float32 else np.float64)
    n_threads = choose_thread_count(estimate_product_ns(len(A), B.shape[1], len(B), dtype.itemsize))
    A, B = as_strided_float_array(A, dtype), as_strided_float_array(B, dtype)
    return multiply_matrices(A, B, n_threads)


def multiply_transposed(A: Matrix, B: Matrix) -> Array:
    """Return A B' as a dense array."""
    return multiply(A, B.T)


def compute_orthonormal_rows(rows: Array) -> Array:
    """Return C-contiguous orthonormal rows whose span contains `rows`."""
    if len(rows) == 0:
        return rows
    return np.ascontiguousarray(qr(rows.T, mode="economic")[0].T)


def compute_whitening_matrix(lower: Array, eps: float) -> Array:
    """Return B with B G B' = I, for the symmetric G with this lower triangle.

    B has one row for each direction of G that is above the relative rounding level `eps`.
    """
    min_pivot = 4 * eps * lower.diagonal().max(initial=0)
    upper, order = compute_pivoted_cholesky(np.ascontiguousarray(lower), min_pivot)
    rank = len(upper)
    inverse, whitening = np.eye(rank), np.zeros(upper.shape)
    solve_upper_triangular(np.ascontiguousarray(upper[:, :rank]), inverse)
    whitening[:, order[:rank]] = inverse
    return whitening
