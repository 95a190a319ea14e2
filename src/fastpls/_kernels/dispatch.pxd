# The SIMD matrix kernels of this CPU. All are single-threaded, and matrices are row-major.

from cython cimport floating


cdef extern from "matrix.h" nogil:
    # A NumPy matrix (samples, features) as it is stored: n_lines contiguous lines, `stride` values
    # apart, which are features if is_column_major and samples otherwise. Kernels subtract
    # `center`, which has one value for each feature, while they read it.
    ctypedef struct MatrixView "fp_matrix_view":
        const char *data
        const char *center
        Py_ssize_t n_lines, line_length, stride, itemsize
        bint is_float32, is_column_major


# Return the index in `simd_levels` of the level in use.
cdef int get_simd_level() noexcept nogil

# In one pass: dots[i] = line_i . x, and sum += (gain[i] dots[i] + bias[i]) line_i. A NULL x or sum
# skips that product. `scratch` holds one line. In this kernel view.center may be NULL.
cdef void fused_gemv(const MatrixView *view, const floating *x, const double *gain,
                     const double *bias, double *dots, double *sum,
                     floating *scratch) noexcept nogil

# sums += factors (k, n_lines) times the row-major view, in one pass, for k = 2 or 3. `sums` and
# `scratch` have k rows, `stride` apart.
cdef void thin_gemm(const MatrixView *view, Py_ssize_t k, const double *factors,
                    Py_ssize_t factor_stride, double *sums, floating *scratch,
                    Py_ssize_t stride) noexcept nogil

# Add each feature's weighted deviations from view.center to `sums`, and their squares to
# `squares`. sample_weight may be NULL.
cdef void accumulate_column_moments(const MatrixView *view, const double *sample_weight,
                                    double *sums, double *squares) noexcept nogil

# Copy the centered lines to the rows of `out`, or to its columns if `transpose`. `factor` has one
# multiplier for each row of `out`, or is NULL.
cdef void copy_centered(const MatrixView *view, const double *factor, bint transpose,
                        floating *out, Py_ssize_t out_stride) noexcept nogil

# sum += x tile, for tile (n_rows, n_columns). The rounding errors are added to `compensation`.
cdef void compensated_gemv(const floating *x, const floating *tile, Py_ssize_t n_rows,
                           Py_ssize_t n_columns, Py_ssize_t stride, double *sum,
                           double *compensation) noexcept nogil

# Add to y the terms of x K that come from rows start to stop of the lower triangle of the
# symmetric K. `panel` points to row `start`. x and y each hold two vectors, vector_stride apart.
cdef void accumulate_symmetric_products(const floating *panel, Py_ssize_t stride, Py_ssize_t start,
                                        Py_ssize_t stop, const floating *x, floating *y,
                                        Py_ssize_t vector_stride) noexcept nogil

# c (m, n) = a (m, k) b (n, k)', without packing. For m or n up to about 6.
cdef void small_gemm(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
                     const floating *b, Py_ssize_t ldb, floating *c, Py_ssize_t ldc) noexcept nogil

# The kernel behind blas.serial_gemm.
cdef void packed_gemm(bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
                      double alpha, const floating *a, Py_ssize_t lda, const floating *b,
                      Py_ssize_t ldb, double beta, floating *c, Py_ssize_t ldc) noexcept nogil

# c (m, n) = a (m, k) tile (k, n), for m a multiple of 8 and rows of n that fill whole cache lines.
# Meanwhile `next` is prefetched, so that memory reads and arithmetic overlap.
cdef void tile_gemm(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
                    const floating *tile, Py_ssize_t stride, floating *c,
                    const MatrixView *next) noexcept nogil

# Add tile' tile, for tile (k, n), to the lower triangle of c (n, n) and to a band above it.
# n and `next` are as in tile_gemm.
cdef void tile_syrk(Py_ssize_t n, Py_ssize_t k, const floating *tile, Py_ssize_t stride,
                    floating *c, const MatrixView *next) noexcept nogil

# out = exp(-gamma max(row_norm + norms - 2 dots, 0)). `out` may be `dots`.
cdef void apply_rbf(Py_ssize_t n, const floating *dots, const floating *norms, double row_norm,
                    double gamma, floating *out) noexcept nogil

cdef double dot(Py_ssize_t n, const floating *x, const floating *y) noexcept nogil

# Return the sum of (x factors)^2.
cdef double sum_scaled_squares(Py_ssize_t n, const floating *x,
                               const floating *factors) noexcept nogil

# y += alpha coefficients rows, for rows (n_rows, n).
cdef void add_combination(Py_ssize_t n_rows, Py_ssize_t n, double alpha,
                          const floating *coefficients, const floating *rows, Py_ssize_t stride,
                          floating *y) noexcept nogil

# sum += x.
cdef void accumulate(Py_ssize_t n, const floating *x, double *sum) noexcept nogil

# out = alpha x factors, elementwise. `factors` may be NULL, and `out` may be x.
cdef void multiply_elements(Py_ssize_t n, double alpha, const double *x, const double *factors,
                            floating *out) noexcept nogil
