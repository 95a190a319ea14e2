/* The interface of the SIMD kernels for missing values and for small problems. */
#ifndef FASTPLS_METHOD_KERNELS_H
#define FASTPLS_METHOD_KERNELS_H
#include <stddef.h>

#include "simd.h"

typedef struct {
    /* The first three take one row x of length n, whose missing entries are NaN. */

    /* Returns the least-squares slope of the observed x on w, or 0 if w is 0 at all of them. */
    double (*regress_row)(ptrdiff_t n, const double *x, const double *w);
    /* For the observed entries: numerators += weight u x, and denominators += weight u^2. */
    void (*accumulate_regression)(ptrdiff_t n, const double *x, double weight, double u,
                                  double *numerators, double *denominators);
    /* For the observed entries, adds 1, weight, weight d and weight d^2, with d = x - center, to
     * the four rows of `moments`. */
    void (*accumulate_moments)(ptrdiff_t n, const double *x, const double *center, double weight,
                               double *moments);

    /* y += (L + L') x for the first n rows of L, the lower triangle of a symmetric matrix with its
     * diagonal halved. L, x and y are padded with zeros to a multiple of 8 rows and columns. */
    void (*multiply_symmetric)(ptrdiff_t n, const double *lower, ptrdiff_t stride, const double *x,
                               double *y);
    /* Converts row i of a lower triangle, in place, from the raw second moments of features to
     * the covariances of the features times their gains, and halves the diagonal entry. */
    void (*standardize_moments)(ptrdiff_t i, const double *means, const double *gains, double *row);
} fp_method_kernels;

DECLARE_DISPATCH_TABLE(fp_method_kernels, fp_get_method_kernels)
#endif
