/* SIMD kernels on interleaved vectors, as one dispatch table for each instruction set.
 *
 * A line is FP_LANES doubles: the same element of FP_LANES independent problems. A vector of
 * `length` lines holds one group of problems, and every operation acts on each lane separately.
 * Strides count doubles.
 */
#ifndef FASTPLS_LANES_H
#define FASTPLS_LANES_H
#include <stddef.h>

#include "simd.h"

/* 3 groups x 8 matrix rows fill 24 of the 32 AVX-512 registers with accumulators. */
enum { FP_LANES = 8, FP_MAX_GROUPS = 3 };

typedef struct {
    const double *data;
    ptrdiff_t n_rows, n_columns, row_stride, column_stride;
} fp_strided_matrix;

/* Equally spaced vectors. */
typedef struct {
    double *data;
    ptrdiff_t count, stride;
} fp_vectors;

typedef struct {
    /* out[g] = matrix in[g] for up to FP_MAX_GROUPS vectors; `squared` squares each matrix entry.
     * Matrix entries are broadcast to the lanes, so the matrix is never packed. */
    void (*multiply_matrix)(fp_strided_matrix, int squared, fp_vectors in, fp_vectors out);
    /* Line k of out = basis[k] . x */
    void (*dot)(fp_vectors basis, const double *x, ptrdiff_t length, double *out);
    /* out = start + sum of (sign * line k of coefficients) * basis[k], added in the order of k.
     * A NULL start is 0. out may be start, or the only basis vector. */
    void (*combine)(const double *start, double sign, const double *coefficients, fp_vectors basis,
                    ptrdiff_t length, double *out);
    /* out = a * b, element by element. */
    void (*multiply_elements)(const double *a, const double *b, ptrdiff_t length, double *out);
    /* Copies the first FP_LANES rows to the lanes of out, times one factor for each column unless
     * `factors` is NULL. If there are fewer rows, the last one is repeated. */
    void (*interleave)(fp_strided_matrix rows, const double *factors, double *out);
    /* On n plain values: residuals -= loading * scores. Returns the sum of weights * residuals^2. */
    double (*update_residuals)(double *residuals, double loading, const double *scores,
                               const double *weights, ptrdiff_t n);
} fp_lane_kernels;

DECLARE_DISPATCH_TABLE(fp_lane_kernels, fp_get_lane_kernels)
#endif
