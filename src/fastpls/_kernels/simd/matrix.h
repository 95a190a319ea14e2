/* The interface of the matrix kernels. dispatch.pxd documents each of them. */
#ifndef FASTPLS_MATRIX_H
#define FASTPLS_MATRIX_H
#include <stddef.h>

#include "simd.h"

typedef struct {
    const char *data, *center;
    ptrdiff_t n_lines, line_length, stride, itemsize;
    int is_float32, is_column_major;
} fp_matrix_view;

#define MATRIX_KERNEL_TABLE(real) struct { \
    void (*fused_gemv)(const fp_matrix_view *, const real *x, const double *gain, \
                       const double *bias, double *dots, double *sum, real *scratch); \
    void (*thin_gemm)(const fp_matrix_view *, ptrdiff_t k, const double *factors, \
                      ptrdiff_t factor_stride, double *sums, real *scratch, ptrdiff_t stride); \
    void (*accumulate_column_moments)(const fp_matrix_view *, const double *sample_weight, \
                                      double *sums, double *squares); \
    void (*copy_centered)(const fp_matrix_view *, const double *factor, int transpose, real *out, \
                          ptrdiff_t out_stride); \
    void (*compensated_gemv)(const real *x, const real *tile, ptrdiff_t n_rows, \
                             ptrdiff_t n_columns, ptrdiff_t stride, double *sum, \
                             double *compensation); \
    void (*accumulate_symmetric_products)(const real *panel, ptrdiff_t stride, ptrdiff_t start, \
                                          ptrdiff_t stop, const real *x, real *y, \
                                          ptrdiff_t vector_stride); \
    void (*small_gemm)(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const real *a, ptrdiff_t lda, \
                       const real *b, ptrdiff_t ldb, real *c, ptrdiff_t ldc); \
    void (*packed_gemm)(int transpose_a, int transpose_b, ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, \
                        real alpha, const real *a, ptrdiff_t lda, const real *b, ptrdiff_t ldb, \
                        real beta, real *c, ptrdiff_t ldc); \
    void (*tile_gemm)(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const real *a, ptrdiff_t lda, \
                      const real *tile, ptrdiff_t stride, real *c, const fp_matrix_view *next); \
    void (*tile_syrk)(ptrdiff_t n, ptrdiff_t k, const real *tile, ptrdiff_t stride, real *c, \
                      const fp_matrix_view *next); \
    void (*apply_rbf)(ptrdiff_t n, const real *dots, const real *norms, double row_norm, \
                      double gamma, real *out); \
    double (*dot)(ptrdiff_t n, const real *x, const real *y); \
    double (*sum_scaled_squares)(ptrdiff_t n, const real *x, const real *factors); \
    void (*add_combination)(ptrdiff_t n_rows, ptrdiff_t n, real alpha, const real *coefficients, \
                            const real *rows, ptrdiff_t stride, real *y); \
    void (*accumulate)(ptrdiff_t n, const real *x, double *sum); \
    void (*multiply_elements)(ptrdiff_t n, double alpha, const double *x, const double *factors, \
                              real *out); \
}

typedef MATRIX_KERNEL_TABLE(float) fp_float_kernels;
typedef MATRIX_KERNEL_TABLE(double) fp_double_kernels;
typedef struct {
    fp_float_kernels float32;
    fp_double_kernels float64;
} fp_matrix_kernels;

DECLARE_DISPATCH_TABLE(fp_matrix_kernels, fp_get_matrix_kernels)
#endif
