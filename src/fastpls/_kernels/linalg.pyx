"""Small linear algebra, which linalg.pxd documents, and matrix products for Python code."""

cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs, hypot, sqrt
from scipy.linalg.cython_blas cimport blas_int, idamax
from scipy.linalg.cython_lapack cimport dsyevr

from fastpls._kernels.arrays cimport (ArenaBlock, allocate_from_arena, count_features,
                                      count_samples, create_array, divide_rounding_up,
                                      make_matrix_view, slice_features, slice_samples)
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm
from fastpls._kernels.dispatch cimport (MatrixView, add_combination, dot, multiply_elements,
                                        small_gemm)
from fastpls._kernels.parallel cimport check_signals_periodically, parallel_for

import numpy as np

cnp.import_array()

cdef double SIGN_TIE_RATIO = 0.99999
cdef double MIN_TRACE = 1e-290

cdef enum:
    # The workspace that LAPACK documents for dsyevr, per row, with room for its block size.
    DSYEVR_DOUBLES_PER_ROW = 40
    DSYEVR_INTEGERS_PER_ROW = 10
    # Each task of a product computes at most this many rows and columns.
    PRODUCT_BLOCK_ROWS = 256
    PRODUCT_BLOCK_COLUMNS = 768
    PRODUCT_BLOCK_MULTIPLE = 48


cdef double compute_norm(Py_ssize_t n, const double *x) noexcept nogil:
    return sqrt(dot(n, x, x))


cdef void scale_vector(Py_ssize_t n, double factor, double *x) noexcept nogil:
    multiply_elements(n, factor, x, NULL, x)


cdef double normalize_vector(Py_ssize_t n, double *x) noexcept nogil:
    cdef double length = compute_norm(n, x)
    if length > 0:
        scale_vector(n, 1 / length, x)
    return length


cdef double orthogonalize(Py_ssize_t k, Py_ssize_t n, const double *basis, double *x,
                          double *coefficients) noexcept nogil:
    cdef Py_ssize_t i
    small_gemm(1, k, n, <const double *>x, n, basis, n, coefficients, k)
    add_combination(k, n, -1, <const double *>coefficients, basis, n, x)
    cdef double squared_length = dot(n, x, x)
    if dot(k, coefficients, coefficients) > 4 * squared_length:  # The subtraction lost digits.
        small_gemm(1, k, n, <const double *>x, n, basis, n, coefficients + k, k)
        add_combination(k, n, -1, <const double *>coefficients + k, basis, n, x)
        for i in range(k):
            coefficients[i] += coefficients[k + i]
        squared_length = dot(n, x, x)
    return sqrt(squared_length)


cdef double get_leading_sign(Py_ssize_t n, const double *x) noexcept nogil:
    cdef blas_int count = n, step = 1
    cdef Py_ssize_t i, largest = max(idamax(&count, <double *>x, &step) - 1, 0)
    cdef double threshold = SIGN_TIE_RATIO * fabs(x[largest])
    for i in range(largest + 1):
        if fabs(x[i]) >= threshold:
            return -1 if x[i] < 0 else 1
    return 1


cdef void combine_rows(Py_ssize_t m, Py_ssize_t n, const double *rows, const double *c,
                       double *out) noexcept nogil:
    multiply_elements(n, c[0], rows, NULL, out)
    add_combination(m - 1, n, 1, c + 1, rows + n, n, out)


cdef void replace_combination(Py_ssize_t m, Py_ssize_t n, double *rows, const double *c,
                              double *old, const double *new) noexcept nogil:
    cdef Py_ssize_t i
    cdef double one = 1
    if m == 1:
        multiply_elements(n, c[0], new, NULL, rows)
        return
    add_combination(1, n, -1, <const double *>&one, new, n, old)
    for i in range(m):
        add_combination(1, n, -1, c + i, <const double *>old, n, rows + i * n)


cdef bint solve_eigenproblem(Py_ssize_t m, const double *matrix, double trace, double *vector,
                             Arena *arena) noexcept nogil:
    cdef blas_int size = m, n_found = 0, info = 0
    cdef blas_int n_doubles = DSYEVR_DOUBLES_PER_ROW * m, n_integers = DSYEVR_INTEGERS_PER_ROW * m
    cdef double *scaled = <double *>allocate_from_arena(arena, m * m, sizeof(double))
    cdef double *values = <double *>allocate_from_arena(arena, m, sizeof(double))
    cdef double *doubles = <double *>allocate_from_arena(arena, n_doubles, sizeof(double))
    cdef blas_int *integers = <blas_int *>allocate_from_arena(arena, n_integers, sizeof(blas_int))
    cdef blas_int *support = <blas_int *>allocate_from_arena(arena, 2 * m, sizeof(blas_int))
    cdef double unused = 0
    cdef Py_ssize_t i
    if arena.has_failed:
        return False
    for i in range(m):
        multiply_elements(i + 1, 1 / trace, matrix + i * m, NULL, scaled + i * m)
    dsyevr("V", "I", "U", &size, scaled, &size, &unused, &unused, &size, &size, &unused, &n_found,
           values, vector, &size, support, doubles, &n_doubles, integers, &n_integers, &info)
    return info == 0 and n_found == 1


cdef bint solve_2x2_eigenproblem(const double *matrix, double trace, double *vector) noexcept nogil:
    """Use the closed form whose terms do not cancel."""
    cdef double half_gap = (matrix[0] - matrix[3]) / (2 * trace), off_diagonal = matrix[2] / trace
    cdef double major = fabs(half_gap) + hypot(half_gap, off_diagonal)
    cdef double length = hypot(major, off_diagonal)
    cdef int larger = half_gap < 0
    vector[larger] = major / length if length else 1
    vector[1 - larger] = off_diagonal / length if length else 0
    return length < INFINITY


cdef bint compute_dominant_eigenvector(Py_ssize_t m, const double *matrix, double *vector,
                                       Arena *arena) noexcept nogil:
    cdef ArenaBlock *cursor = arena.cursor
    cdef double trace = 0
    cdef Py_ssize_t i
    cdef bint is_solved = True
    for i in range(m):
        trace += matrix[i * m + i]
    if not MIN_TRACE < trace < INFINITY:
        return False
    if m == 1:
        vector[0] = 1
    elif m == 2:
        is_solved = solve_2x2_eigenproblem(matrix, trace, vector)
    else:
        is_solved = solve_eigenproblem(m, matrix, trace, vector, arena)
    arena.cursor = cursor
    if is_solved:
        scale_vector(m, get_leading_sign(m, vector), vector)
    return is_solved


def compute_leading_signs(const double[:, ::1] rows not None):
    """Return the sign of the entry of largest magnitude in each row."""
    if rows.shape[1] == 0:
        raise ValueError("rows must have at least one column.")
    cdef cnp.ndarray signs = create_array(sizeof(double), rows.shape[0])
    cdef Py_ssize_t i
    for i in range(rows.shape[0]):
        (<double *>signs.data)[i] = get_leading_sign(rows.shape[1], &rows[i, 0])
    return signs


cdef void swap_columns(Py_ssize_t n_rows, Py_ssize_t n, double *rows, Py_ssize_t first,
                       Py_ssize_t second) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_rows):
        rows[i * n + first], rows[i * n + second] = rows[i * n + second], rows[i * n + first]


def compute_pivoted_cholesky(const double[:, ::1] lower not None, double min_pivot):
    """Return U (rank, n) and `order`, with U'U = A[order][:, order] for A's lower triangle.

    It stops at a pivot of at most min_pivot. Unlike LAPACK, it starts no BLAS threads, which would
    poll for 0.1 s and take a core from the following passes over X.
    """
    cdef Py_ssize_t i, j, pivot, rank = 0, n = min(lower.shape[0], lower.shape[1])
    cdef cnp.ndarray factor = np.zeros((n, n)), permutation = np.arange(n, dtype=np.intp)
    cdef cnp.ndarray scratch = create_array(sizeof(double), 2, n)
    cdef double *U = <double *>factor.data
    cdef double *pivots = <double *>scratch.data
    cdef double *column = pivots + n
    cdef Py_ssize_t *order = <Py_ssize_t *>permutation.data
    cdef double work = 0
    with nogil:
        for i in range(n):
            pivots[i] = lower[i, i]
        for j in range(n):
            pivot = j
            for i in range(j + 1, n):
                pivot = i if pivots[i] > pivots[pivot] else pivot
            if not pivots[pivot] > max(min_pivot, 0):
                break
            order[j], order[pivot] = order[pivot], order[j]
            swap_columns(1, n, pivots, j, pivot)
            swap_columns(j, n, U, j, pivot)
            for i in range(j):
                column[i] = U[i * n + j]
            for i in range(j, n):
                U[j * n + i] = lower[max(order[i], order[j]), min(order[i], order[j])]
            add_combination(j, n - j, -1, column, U + j, n, U + j * n + j)
            scale_vector(n - j, 1 / sqrt(pivots[j]), U + j * n + j)
            for i in range(j + 1, n):
                pivots[i] -= U[j * n + i] * U[j * n + i]
            rank = j + 1
            check_signals_periodically(&work, <double>j * (n - j))
    return factor[:rank], permutation


def solve_upper_triangular(const double[:, ::1] U not None, double[:, ::1] rows not None):
    """Overwrite each row b with the solution x of U x = b, on the calling thread."""
    cdef Py_ssize_t i, j, n = U.shape[0]
    if U.shape[1] != n or rows.shape[1] != n:
        raise ValueError(f"U must be square, with as many columns as rows has: {rows.shape[1]}.")
    with nogil:
        for j in range(n - 1, -1, -1):
            for i in range(rows.shape[0]):
                rows[i, j] -= dot(n - j - 1, &U[j, j] + 1, <const double *>&rows[i, j] + 1)
                rows[i, j] /= U[j, j]


ctypedef struct Product:
    MatrixView a, b
    char *out
    Py_ssize_t block_rows, block_columns, n_column_blocks


cdef void multiply_block(const Product *product, Py_ssize_t row, Py_ssize_t column,
                         floating *out) noexcept nogil:
    cdef MatrixView a = slice_samples(product.a, row, product.block_rows)
    cdef MatrixView b = slice_features(product.b, column, product.block_columns)
    cdef Py_ssize_t out_stride = count_features(&product.b)
    serial_gemm(Trans if a.is_column_major else NoTrans, Trans if b.is_column_major else NoTrans,
                count_samples(&a), count_features(&b), count_features(&a), 1,
                <const floating *>a.data, a.stride, <const floating *>b.data, b.stride, 0,
                out + row * out_stride + column, out_stride)


cdef void run_product_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Product *product = <Product *>context
    cdef Py_ssize_t row = task // product.n_column_blocks * product.block_rows
    cdef Py_ssize_t column = task % product.n_column_blocks * product.block_columns
    if product.a.is_float32:
        multiply_block(product, row, column, <float *>product.out)
    else:
        multiply_block(product, row, column, <double *>product.out)


cdef Py_ssize_t choose_block_size(Py_ssize_t length, Py_ssize_t max_size) noexcept nogil:
    cdef Py_ssize_t size = divide_rounding_up(length, divide_rounding_up(length, max_size))
    return divide_rounding_up(size, PRODUCT_BLOCK_MULTIPLE) * PRODUCT_BLOCK_MULTIPLE


def multiply_matrices(cnp.ndarray A not None, cnp.ndarray B not None, Py_ssize_t n_threads):
    """Return A B on fastpls's own threads. The result does not depend on n_threads."""
    cdef Product product
    product.a, product.b = make_matrix_view(A, None), make_matrix_view(B, None)
    if A.shape[1] != B.shape[0] or product.a.is_float32 != product.b.is_float32:
        raise ValueError(f"A has {A.shape[1]} columns of {A.dtype}, but B has {B.shape[0]} rows of "
                         f"{B.dtype}.")
    cdef cnp.ndarray out = create_array(product.a.itemsize, A.shape[0], B.shape[1])
    product.out = out.data
    product.block_rows = choose_block_size(A.shape[0], PRODUCT_BLOCK_ROWS)
    product.block_columns = choose_block_size(B.shape[1], PRODUCT_BLOCK_COLUMNS)
    product.n_column_blocks = divide_rounding_up(B.shape[1], product.block_columns)
    cdef Py_ssize_t n_row_blocks = divide_rounding_up(A.shape[0], product.block_rows)
    with nogil:
        parallel_for(run_product_task, &product, n_row_blocks * product.n_column_blocks, n_threads)
    return out
