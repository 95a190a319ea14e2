"""Estimated single-thread run times, which select solvers and thread counts.

The constants were measured on one server with AVX-512 and one with AVX2. Only their ratios matter,
and an error in one costs time, never accuracy.
"""

from typing import NamedTuple

from .._kernels.dispatch import simd_level

# One multiply-add of a matrix product, for each byte of its operands' dtype.
PRODUCT_NS_PER_BYTE = {"x86-64-v4": 1 / 440, "x86-64-v3": 1 / 220}.get(simd_level, 1 / 110)

# One pass of the matrix-free solver over a matrix in the last-level cache, and in main memory.
CACHE_BYTES = 2e7
CACHED_PASS_NS_PER_BYTE = 0.016
MEMORY_PASS_NS_PER_BYTE = 0.028 if simd_level == "x86-64-v4" else 0.042
PASS_NS_PER_SAMPLE = 4
COLUMN_MAJOR_PASS_RATIO = 1.3
SETUP_PASSES = 2  # The moments of X, and Y'X.
CROSS_PRODUCTS_PER_FIT = 4  # The first Y'X, and its typical number of recomputations.

COPY_NS_PER_BYTE = 0.03  # Centering into a cache-sized tile.
TRANSPOSE_NS_PER_BYTE = 0.04  # The extra time if that copy transposes.
VECTOR_NS_PER_VALUE = 0.12  # One value of a level 1 or level 2 operation in float64.
SQUARE_MATRIX_NS_PER_VALUE = 1.2  # Allocating, reducing and centering a Gram matrix.
CHOLESKY_NS_PER_CUBE = 1 / 150
KERNEL_FUNCTION_NS = 0.6
SPARSE_NS_PER_VALUE = 1.5

# The fixed Python overhead of a solver, beyond that of the matrix-free one.
COVARIANCE_OVERHEAD_NS = 6e4
GRAM_OVERHEAD_NS = 1.5e5

# Up to this many values, no shortcut past the plain matrix-free solver saves enough time.
MAX_SMALL_PROBLEM_SIZE = 200_000
MAX_SHORTCUT_TIME_RATIO = 0.9


class ProblemSize(NamedTuple):
    """The size and layout of a dense linear PLS problem."""

    n_samples: int
    n_features: int
    n_targets: int
    n_components: int
    itemsize: int
    is_column_major: bool = False

    @property
    def n_bytes(self) -> int:
        return self.n_samples * self.n_features * self.itemsize


def estimate_pass_ns(n_bytes: float) -> float:
    """Estimate one pass over a dense matrix."""
    return n_bytes * (CACHED_PASS_NS_PER_BYTE if n_bytes < CACHE_BYTES else MEMORY_PASS_NS_PER_BYTE)


def estimate_product_ns(m: float, n: float, k: float, itemsize: int) -> float:
    """Estimate the product of an (m, k) and a (k, n) matrix."""
    return m * n * k * itemsize * PRODUCT_NS_PER_BYTE


def estimate_map_ns(n_samples: int, n_features: int, n_outputs: int, itemsize: int) -> float:
    """Estimate the product of a centered matrix with `n_outputs` vectors."""
    copy_ns = n_samples * n_features * itemsize * COPY_NS_PER_BYTE
    return copy_ns + estimate_product_ns(n_samples, n_features, n_outputs, itemsize)


def estimate_scatter_ns(n_samples: int, n_columns: int, itemsize: int) -> float:
    """Estimate one triangle of Z'Z for a centered Z (n_samples, n_columns)."""
    product_ns = estimate_map_ns(n_samples, n_columns, n_columns // 2, itemsize)
    return product_ns + SQUARE_MATRIX_NS_PER_VALUE * n_columns**2


def estimate_orthogonalization_ns(length: int, n_components: int, n_targets: int) -> float:
    """Estimate the vector operations of all components, on vectors of this length."""
    return VECTOR_NS_PER_VALUE * length * n_components * (2 * n_components + 4 * n_targets + 16)


def estimate_matrix_free_ns(size: ProblemSize) -> float:
    """Estimate a fit by one pass over X for each component."""
    n, p, m, k, itemsize, is_column_major = size
    n_passes = SETUP_PASSES + k * (COLUMN_MAJOR_PASS_RATIO if is_column_major else 1)
    pass_ns = estimate_pass_ns(size.n_bytes) + PASS_NS_PER_SAMPLE * n
    targets_ns = CROSS_PRODUCTS_PER_FIT * estimate_product_ns(n, p + k, m, itemsize)
    return n_passes * pass_ns + targets_ns + estimate_orthogonalization_ns(p, k, m)


def estimate_covariance_ns(size: ProblemSize) -> float:
    """Estimate a fit from X'X, and the pass that gives its training scores."""
    n, p, m, k, itemsize, is_column_major = size
    transpose_ns = TRANSPOSE_NS_PER_BYTE * size.n_bytes * is_column_major
    data_ns = estimate_scatter_ns(n, p + m, itemsize) + estimate_map_ns(n, p, k, itemsize)
    solve_ns = k * estimate_pass_ns(8 * p * p) + estimate_orthogonalization_ns(p, k, m)
    return data_ns + transpose_ns + solve_ns + CHOLESKY_NS_PER_CUBE * p**3 + COVARIANCE_OVERHEAD_NS


def estimate_gram_ns(size: ProblemSize) -> float:
    """Estimate a fit from XX'."""
    n, p, m, k, itemsize, is_column_major = size
    transpose_ns = TRANSPOSE_NS_PER_BYTE * size.n_bytes * (not is_column_major)
    data_ns = estimate_pass_ns(size.n_bytes) + estimate_scatter_ns(p, n, itemsize)
    vectors_ns = estimate_map_ns(p, n, 3 * k, itemsize) + SQUARE_MATRIX_NS_PER_VALUE * p * k
    solve_ns = CHOLESKY_NS_PER_CUBE * n**3 + estimate_matrix_free_ns(ProblemSize(n, n, m, k, 8))
    return data_ns + transpose_ns + vectors_ns + solve_ns + GRAM_OVERHEAD_NS


def estimate_kernel_map_ns(n_samples: int, n_points: int, n_features: int, itemsize: int) -> float:
    """Estimate the kernel values of `n_samples` samples with `n_points` points."""
    product_ns = estimate_product_ns(n_samples, n_points, n_features, itemsize)
    return product_ns + KERNEL_FUNCTION_NS * n_samples * n_points
