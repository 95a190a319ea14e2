"""Selects the SIMD level at import, and forwards each kernel to the table of that level."""

import os


cdef extern from "matrix.h" nogil:
    # The C compiler checks the arguments against the declarations in matrix.h.
    ctypedef struct FloatKernels "fp_float_kernels":
        void (*fused_gemv)(...) noexcept nogil
        void (*thin_gemm)(...) noexcept nogil
        void (*accumulate_column_moments)(...) noexcept nogil
        void (*copy_centered)(...) noexcept nogil
        void (*compensated_gemv)(...) noexcept nogil
        void (*accumulate_symmetric_products)(...) noexcept nogil
        void (*small_gemm)(...) noexcept nogil
        void (*packed_gemm)(...) noexcept nogil
        void (*tile_gemm)(...) noexcept nogil
        void (*tile_syrk)(...) noexcept nogil
        void (*apply_rbf)(...) noexcept nogil
        double (*dot)(...) noexcept nogil
        double (*sum_scaled_squares)(...) noexcept nogil
        void (*add_combination)(...) noexcept nogil
        void (*accumulate)(...) noexcept nogil
        void (*multiply_elements)(...) noexcept nogil

    ctypedef struct DoubleKernels "fp_double_kernels":
        void (*fused_gemv)(...) noexcept nogil
        void (*thin_gemm)(...) noexcept nogil
        void (*accumulate_column_moments)(...) noexcept nogil
        void (*copy_centered)(...) noexcept nogil
        void (*compensated_gemv)(...) noexcept nogil
        void (*accumulate_symmetric_products)(...) noexcept nogil
        void (*small_gemm)(...) noexcept nogil
        void (*packed_gemm)(...) noexcept nogil
        void (*tile_gemm)(...) noexcept nogil
        void (*tile_syrk)(...) noexcept nogil
        void (*apply_rbf)(...) noexcept nogil
        double (*dot)(...) noexcept nogil
        double (*sum_scaled_squares)(...) noexcept nogil
        void (*add_combination)(...) noexcept nogil
        void (*accumulate)(...) noexcept nogil
        void (*multiply_elements)(...) noexcept nogil

    ctypedef struct MatrixKernels "fp_matrix_kernels":
        FloatKernels float32
        DoubleKernels float64

    const MatrixKernels *fp_get_matrix_kernels(int level)
    int fp_detect_simd_level()


simd_levels = ("baseline", "x86-64-v3", "x86-64-v4")[:fp_detect_simd_level() + 1]
simd_level = os.environ.get("FASTPLS_SIMD") or simd_levels[fp_detect_simd_level()]
if simd_level not in simd_levels:
    raise ImportError(f"FASTPLS_SIMD is {simd_level!r}, but this CPU runs only {simd_levels}.")

cdef int level_index = simd_levels.index(simd_level)
cdef const MatrixKernels *kernels = fp_get_matrix_kernels(level_index)


cdef int get_simd_level() noexcept nogil:
    return level_index


cdef void fused_gemv(const MatrixView *view, const floating *x, const double *gain,
                     const double *bias, double *dots, double *sum,
                     floating *scratch) noexcept nogil:
    if floating is float:
        kernels.float32.fused_gemv(view, x, gain, bias, dots, sum, scratch)
    else:
        kernels.float64.fused_gemv(view, x, gain, bias, dots, sum, scratch)


cdef void thin_gemm(const MatrixView *view, Py_ssize_t k, const double *factors,
                    Py_ssize_t factor_stride, double *sums, floating *scratch,
                    Py_ssize_t stride) noexcept nogil:
    if floating is float:
        kernels.float32.thin_gemm(view, k, factors, factor_stride, sums, scratch, stride)
    else:
        kernels.float64.thin_gemm(view, k, factors, factor_stride, sums, scratch, stride)


cdef void accumulate_column_moments(const MatrixView *view, const double *sample_weight,
                                    double *sums, double *squares) noexcept nogil:
    if view.is_float32:
        kernels.float32.accumulate_column_moments(view, sample_weight, sums, squares)
    else:
        kernels.float64.accumulate_column_moments(view, sample_weight, sums, squares)


cdef void copy_centered(const MatrixView *view, const double *factor, bint transpose, floating *out,
                        Py_ssize_t out_stride) noexcept nogil:
    if floating is float:
        kernels.float32.copy_centered(view, factor, transpose, out, out_stride)
    else:
        kernels.float64.copy_centered(view, factor, transpose, out, out_stride)


cdef void compensated_gemv(const floating *x, const floating *tile, Py_ssize_t n_rows,
                           Py_ssize_t n_columns, Py_ssize_t stride, double *sum,
                           double *compensation) noexcept nogil:
    if floating is float:
        kernels.float32.compensated_gemv(x, tile, n_rows, n_columns, stride, sum, compensation)
    else:
        kernels.float64.compensated_gemv(x, tile, n_rows, n_columns, stride, sum, compensation)


cdef void accumulate_symmetric_products(const floating *panel, Py_ssize_t stride, Py_ssize_t start,
                                        Py_ssize_t stop, const floating *x, floating *y,
                                        Py_ssize_t vector_stride) noexcept nogil:
    if floating is float:
        kernels.float32.accumulate_symmetric_products(panel, stride, start, stop, x, y,
                                                      vector_stride)
    else:
        kernels.float64.accumulate_symmetric_products(panel, stride, start, stop, x, y,
                                                      vector_stride)


cdef void small_gemm(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
                     const floating *b, Py_ssize_t ldb, floating *c, Py_ssize_t ldc) noexcept nogil:
    if floating is float:
        kernels.float32.small_gemm(m, n, k, a, lda, b, ldb, c, ldc)
    else:
        kernels.float64.small_gemm(m, n, k, a, lda, b, ldb, c, ldc)


cdef void packed_gemm(bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
                      double alpha, const floating *a, Py_ssize_t lda, const floating *b,
                      Py_ssize_t ldb, double beta, floating *c, Py_ssize_t ldc) noexcept nogil:
    if floating is float:
        kernels.float32.packed_gemm(transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta,
                                    c, ldc)
    else:
        kernels.float64.packed_gemm(transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta,
                                    c, ldc)


cdef void tile_gemm(Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, const floating *a, Py_ssize_t lda,
                    const floating *tile, Py_ssize_t stride, floating *c,
                    const MatrixView *next) noexcept nogil:
    if floating is float:
        kernels.float32.tile_gemm(m, n, k, a, lda, tile, stride, c, next)
    else:
        kernels.float64.tile_gemm(m, n, k, a, lda, tile, stride, c, next)


cdef void tile_syrk(Py_ssize_t n, Py_ssize_t k, const floating *tile, Py_ssize_t stride,
                    floating *c, const MatrixView *next) noexcept nogil:
    if floating is float:
        kernels.float32.tile_syrk(n, k, tile, stride, c, next)
    else:
        kernels.float64.tile_syrk(n, k, tile, stride, c, next)


cdef void apply_rbf(Py_ssize_t n, const floating *dots, const floating *norms, double row_norm,
                    double gamma, floating *out) noexcept nogil:
    if floating is float:
        kernels.float32.apply_rbf(n, dots, norms, row_norm, gamma, out)
    else:
        kernels.float64.apply_rbf(n, dots, norms, row_norm, gamma, out)


cdef double dot(Py_ssize_t n, const floating *x, const floating *y) noexcept nogil:
    if floating is float:
        return kernels.float32.dot(n, x, y)
    else:
        return kernels.float64.dot(n, x, y)


cdef double sum_scaled_squares(Py_ssize_t n, const floating *x,
                               const floating *factors) noexcept nogil:
    if floating is float:
        return kernels.float32.sum_scaled_squares(n, x, factors)
    else:
        return kernels.float64.sum_scaled_squares(n, x, factors)


cdef void add_combination(Py_ssize_t n_rows, Py_ssize_t n, double alpha,
                          const floating *coefficients, const floating *rows, Py_ssize_t stride,
                          floating *y) noexcept nogil:
    if floating is float:
        kernels.float32.add_combination(n_rows, n, alpha, coefficients, rows, stride, y)
    else:
        kernels.float64.add_combination(n_rows, n, alpha, coefficients, rows, stride, y)


cdef void accumulate(Py_ssize_t n, const floating *x, double *sum) noexcept nogil:
    if floating is float:
        kernels.float32.accumulate(n, x, sum)
    else:
        kernels.float64.accumulate(n, x, sum)


cdef void multiply_elements(Py_ssize_t n, double alpha, const double *x, const double *factors,
                            floating *out) noexcept nogil:
    if floating is float:
        kernels.float32.multiply_elements(n, alpha, x, factors, out)
    else:
        kernels.float64.multiply_elements(n, alpha, x, factors, out)
