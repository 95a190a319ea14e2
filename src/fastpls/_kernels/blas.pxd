# Row-major BLAS on SciPy's library. Symmetric matrices are stored in their lower triangle.
#
# BLAS's thread limit is process-wide and belongs to the user. So inside a task of a parallel loop,
# gemm, gemv, ger and syrk run single-threaded SIMD kernels instead of BLAS. symm and syr2 do not.

from cython cimport floating


cdef enum Transposition:
    NoTrans
    Trans

# c (m, n) = alpha op(a) op(b) + beta c.
cdef void gemm(Transposition trans_a, Transposition trans_b, Py_ssize_t m, Py_ssize_t n,
               Py_ssize_t k, double alpha, const floating *a, Py_ssize_t lda, const floating *b,
               Py_ssize_t ldb, double beta, floating *c, Py_ssize_t ldc) noexcept nogil

# The same, always on the calling thread alone.
cdef void serial_gemm(Transposition trans_a, Transposition trans_b, Py_ssize_t m, Py_ssize_t n,
                      Py_ssize_t k, double alpha, const floating *a, Py_ssize_t lda,
                      const floating *b, Py_ssize_t ldb, double beta, floating *c,
                      Py_ssize_t ldc) noexcept nogil

# y = alpha op(a) x + beta y, for a (m, n).
cdef void gemv(Transposition trans, Py_ssize_t m, Py_ssize_t n, double alpha, const floating *a,
               Py_ssize_t lda, const floating *x, double beta, floating *y) noexcept nogil

# a (m, n) += alpha x y'.
cdef void ger(Py_ssize_t m, Py_ssize_t n, double alpha, const floating *x, const floating *y,
              floating *a, Py_ssize_t lda) noexcept nogil

# c (n, n) = op(a) op(a)' + beta c, for op(a) (n, k).
cdef void syrk(Transposition trans, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
               double beta, floating *c, Py_ssize_t ldc) noexcept nogil

# y (k, n) = x (k, n) a, for symmetric a (n, n) and contiguous x and y.
cdef void symm(Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda, const floating *x,
               floating *y) noexcept nogil

# a (n, n) += alpha (x y' + y x').
cdef void syr2(Py_ssize_t n, double alpha, const floating *x, const floating *y, floating *a,
               Py_ssize_t lda) noexcept nogil
