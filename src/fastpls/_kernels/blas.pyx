"""Row-major BLAS. blas.pxd documents the functions.

A row-major matrix is the transpose of a column-major one, so the Fortran calls swap their operands,
and the lower triangle is their upper one. No count is a product of dimensions, so each fits
blas_int.
"""

from libc.string cimport memset
from scipy.linalg cimport cython_blas as fortran
from scipy.linalg.cython_blas cimport blas_int

from fastpls._kernels.dispatch cimport add_combination, dot, packed_gemm, small_gemm
from fastpls._kernels.parallel cimport is_inside_task


cdef enum:
    MAX_THIN_DIMENSION = 6  # Up to this many rows or columns, packing costs more than it saves.
    MIN_THIN_DEPTH = 16
    MAX_SYMV_VECTORS = 4  # Up to this many vectors, repeated symv is faster than symm.
    SYRK_BLOCK_SIZE = 96


cdef void gemm(Transposition trans_a, Transposition trans_b, Py_ssize_t m, Py_ssize_t n,
               Py_ssize_t k, double alpha, const floating *a, Py_ssize_t lda, const floating *b,
               Py_ssize_t ldb, double beta, floating *c, Py_ssize_t ldc) noexcept nogil:
    cdef char flag_a = b"T" if trans_a == Trans else b"N"
    cdef char flag_b = b"T" if trans_b == Trans else b"N"
    cdef blas_int m_ = m, n_ = n, k_ = k, lda_ = max(lda, 1), ldb_ = max(ldb, 1), ldc_ = ldc
    cdef floating alpha_ = alpha, beta_ = beta
    if m == 0 or n == 0:
        return
    if is_inside_task():
        serial_gemm(trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
    elif floating is float:
        fortran.sgemm(&flag_b, &flag_a, &n_, &m_, &k_, &alpha_, <float *>b, &ldb_, <float *>a,
                      &lda_, &beta_, c, &ldc_)
    else:
        fortran.dgemm(&flag_b, &flag_a, &n_, &m_, &k_, &alpha_, <double *>b, &ldb_, <double *>a,
                      &lda_, &beta_, c, &ldc_)


cdef void serial_gemm(Transposition trans_a, Transposition trans_b, Py_ssize_t m, Py_ssize_t n,
                      Py_ssize_t k, double alpha, const floating *a, Py_ssize_t lda,
                      const floating *b, Py_ssize_t ldb, double beta, floating *c,
                      Py_ssize_t ldc) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint is_thin = m <= MAX_THIN_DIMENSION or (n <= MAX_THIN_DIMENSION and k >= MIN_THIN_DEPTH)
    if is_thin and trans_a == NoTrans and trans_b == Trans and alpha == 1 and beta == 0:
        small_gemm(m, n, k, a, lda, b, ldb, c, ldc)
    elif m <= 2 and trans_a == NoTrans and trans_b == NoTrans:
        for i in range(m):
            scale_output(n, beta, c + i * ldc)
            add_combination(k, n, alpha, a + i * lda, b, ldb, c + i * ldc)
    else:
        packed_gemm(trans_a == Trans, trans_b == Trans, m, n, k, alpha, a, lda, b, ldb, beta, c,
                    ldc)


cdef void scale_output(Py_ssize_t n, double beta, floating *y) noexcept nogil:
    """y = beta y, where beta = 0 also clears NaN."""
    cdef Py_ssize_t i
    if beta == 0:
        memset(y, 0, n * sizeof(floating))
    elif beta != 1:
        for i in range(n):
            y[i] *= beta


cdef void gemv(Transposition trans, Py_ssize_t m, Py_ssize_t n, double alpha, const floating *a,
               Py_ssize_t lda, const floating *x, double beta, floating *y) noexcept nogil:
    cdef char flag = b"N" if trans == Trans else b"T"
    cdef blas_int m_ = m, n_ = n, lda_ = lda, step = 1
    cdef floating alpha_ = alpha, beta_ = beta
    cdef Py_ssize_t i
    if m > 0 and n > 0 and not is_inside_task():
        if floating is float:
            fortran.sgemv(&flag, &n_, &m_, &alpha_, <float *>a, &lda_, <float *>x, &step, &beta_, y,
                          &step)
        else:
            fortran.dgemv(&flag, &n_, &m_, &alpha_, <double *>a, &lda_, <double *>x, &step, &beta_,
                          y, &step)
    elif trans == Trans:
        scale_output(n, beta, y)
        add_combination(m, n, alpha, x, a, lda, y)
    elif alpha == 1 and beta == 0:
        small_gemm(1, m, n, x, n, a, lda, y, m)
    else:
        scale_output(m, beta, y)
        for i in range(m):
            y[i] += alpha * dot(n, a + i * lda, x)


cdef void ger(Py_ssize_t m, Py_ssize_t n, double alpha, const floating *x, const floating *y,
              floating *a, Py_ssize_t lda) noexcept nogil:
    cdef blas_int m_ = m, n_ = n, lda_ = max(lda, 1), step = 1
    cdef floating alpha_ = alpha
    cdef Py_ssize_t i
    if is_inside_task():
        for i in range(m):
            add_combination(1, n, alpha, x + i, y, n, a + i * lda)
    elif floating is float:
        fortran.sger(&n_, &m_, &alpha_, <float *>y, &step, <float *>x, &step, a, &lda_)
    else:
        fortran.dger(&n_, &m_, &alpha_, <double *>y, &step, <double *>x, &step, a, &lda_)


cdef void serial_syrk(Transposition trans, Py_ssize_t n, Py_ssize_t k, const floating *a,
                      Py_ssize_t lda, double beta, floating *c, Py_ssize_t ldc) noexcept nogil:
    """Compute block columns by gemm. Diagonal blocks are buffered to spare the upper triangle."""
    cdef floating[SYRK_BLOCK_SIZE * SYRK_BLOCK_SIZE] diagonal
    cdef Transposition other = NoTrans if trans == Trans else Trans
    cdef Py_ssize_t row_stride = 1 if trans == Trans else lda, start = 0, stop, size, i, j
    cdef const floating *block
    while start < n:
        size = min(<Py_ssize_t>SYRK_BLOCK_SIZE, n - start)
        stop, block = start + size, a + start * row_stride
        serial_gemm(trans, other, size, size, k, 1, block, lda, block, lda, 0, &diagonal[0], size)
        for i in range(size):
            scale_output(i + 1, beta, c + (start + i) * ldc + start)
            for j in range(i + 1):
                c[(start + i) * ldc + start + j] += diagonal[i * size + j]
        if stop < n:
            serial_gemm(trans, other, n - stop, size, k, 1, a + stop * row_stride, lda, block, lda,
                        beta, c + stop * ldc + start, ldc)
        start = stop


cdef void syrk(Transposition trans, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
               double beta, floating *c, Py_ssize_t ldc) noexcept nogil:
    cdef char flag = b"N" if trans == Trans else b"T"
    cdef blas_int n_ = n, k_ = k, lda_ = max(lda, 1), ldc_ = max(ldc, 1)
    cdef floating one = 1, beta_ = beta
    if is_inside_task():
        serial_syrk(trans, n, k, a, lda, beta, c, ldc)
    elif floating is float:
        fortran.ssyrk("U", &flag, &n_, &k_, &one, <float *>a, &lda_, &beta_, c, &ldc_)
    else:
        fortran.dsyrk("U", &flag, &n_, &k_, &one, <double *>a, &lda_, &beta_, c, &ldc_)


cdef void symm(Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda, const floating *x,
               floating *y) noexcept nogil:
    cdef blas_int n_ = n, k_ = k, lda_ = lda, step = 1
    cdef floating one = 1, zero = 0
    cdef Py_ssize_t i
    if k > MAX_SYMV_VECTORS:
        if floating is float:
            fortran.ssymm("L", "U", &n_, &k_, &one, <float *>a, &lda_, <float *>x, &n_, &zero, y,
                          &n_)
        else:
            fortran.dsymm("L", "U", &n_, &k_, &one, <double *>a, &lda_, <double *>x, &n_, &zero, y,
                          &n_)
        return
    for i in range(k):
        if floating is float:
            fortran.ssymv("U", &n_, &one, <float *>a, &lda_, <float *>x + i * n, &step, &zero,
                          y + i * n, &step)
        else:
            fortran.dsymv("U", &n_, &one, <double *>a, &lda_, <double *>x + i * n, &step, &zero,
                          y + i * n, &step)


cdef void syr2(Py_ssize_t n, double alpha, const floating *x, const floating *y, floating *a,
               Py_ssize_t lda) noexcept nogil:
    cdef blas_int n_ = n, lda_ = lda, step = 1
    cdef floating alpha_ = alpha
    if floating is float:
        fortran.ssyr2("U", &n_, &alpha_, <float *>x, &step, <float *>y, &step, a, &lda_)
    else:
        fortran.dsyr2("U", &n_, &alpha_, <double *>x, &step, <double *>y, &step, a, &lda_)
