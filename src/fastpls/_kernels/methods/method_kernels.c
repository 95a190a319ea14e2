/* method_kernels.h says what each kernel computes. x == x is false for a missing entry. */
#include "method_kernels.h"

#define LANES ((int)(VECTOR_BYTES / sizeof(double)))
#define AT(pointer) (*(vector *)(pointer))
typedef double vector __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
typedef long long lane_mask __attribute__((vector_size(VECTOR_BYTES)));
typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));

/* y[r] += the sum of the lanes of terms[r]. */
INLINE void add_lane_sums(const vector terms[4], double *y) {
    pair folded[4];
    UNROLLED_FOR(r, 4) {
        const union { vector whole; pair parts[LANES / 2]; } split = {terms[r]};
        folded[r] = split.parts[0];
        UNROLLED_FOR(h, LANES / 2 - 1) folded[r] += split.parts[h + 1];
    }
    UNROLLED_FOR(h, 2) {
        const pair first = folded[2 * h], second = folded[2 * h + 1];
        *(pair *)(y + 2 * h) += (pair){first[0], second[0]} + (pair){first[1], second[1]};
    }
}

/* Returns `values` where x is observed, and 0 elsewhere. */
INLINE vector mask_missing(vector x, vector values) {
    return (vector)((lane_mask)values & (lane_mask)(x == x));
}

static double regress_row(ptrdiff_t n, const double *x, const double *w) {
    vector products[2] = {{0}}, squares[2] = {{0}};
    ptrdiff_t j = 0;
    for (; j + 2 * LANES <= n; j += 2 * LANES) UNROLLED_FOR(h, 2) {
        const vector values = AT(x + j + h * LANES), weights = AT(w + j + h * LANES);
        products[h] += mask_missing(values, values) * weights;
        squares[h] += mask_missing(values, weights) * weights;
    }
    double sums[4] = {0};
    add_lane_sums((const vector[]){products[0], products[1], squares[0], squares[1]}, sums);
    double numerator = sums[0] + sums[1], denominator = sums[2] + sums[3];
    for (; j < n; j++)
        if (x[j] == x[j]) numerator += x[j] * w[j], denominator += w[j] * w[j];
    return denominator > 0 ? numerator / denominator : 0;
}

static void accumulate_regression(ptrdiff_t n, const double *x, double weight, double u,
                                  double *numerators, double *denominators) {
    const double factor = weight * u, square = factor * u;
    ptrdiff_t j = 0;
    for (; j + LANES <= n; j += LANES) {
        const vector values = AT(x + j);
        AT(numerators + j) += mask_missing(values, values) * factor;
        AT(denominators + j) += mask_missing(values, (vector){0} + square);
    }
    for (; j < n; j++)
        if (x[j] == x[j]) numerators[j] += x[j] * factor, denominators[j] += square;
}

static void accumulate_moments(ptrdiff_t n, const double *x, const double *center, double weight,
                               double *moments) {
    VECTORIZED_FOR(j, n) {
        const double value = x[j], difference = value - center[j];
        const double is_observed = value == value ? 1 : 0;
        const double deviation = value == value ? difference : 0;
        moments[j] += is_observed;
        moments[n + j] += is_observed * weight;
        moments[2 * n + j] += weight * deviation;
        moments[3 * n + j] += weight * deviation * deviation;
    }
}

/* Rows are read last to first, so the entries of y that a group of rows completes with narrow
 * stores are not loaded again as vectors. */
static void multiply_symmetric(ptrdiff_t n, const double *lower, ptrdiff_t stride, const double *x,
                               double *y) {
    for (ptrdiff_t i = (n - 1) & -4; i >= 0; i -= 4) {
        const double *rows = lower + i * stride;
        vector dots[4] = {{0}};
        double factors[4];
        UNROLLED_FOR(r, 4) factors[r] = x[i + r];
        for (ptrdiff_t j = 0; j < i + 4; j += LANES) {
            const vector values = AT(x + j);
            vector sum = AT(y + j);
            UNROLLED_FOR(r, 4) {
                const vector entries = AT(rows + r * stride + j);
                dots[r] += entries * values;
                sum += entries * factors[r];
            }
            AT(y + j) = sum;
        }
        add_lane_sums(dots, y + i);
    }
}

static void standardize_moments(ptrdiff_t i, const double *means, const double *gains,
                                double *row) {
    const double mean = means[i], gain = gains[i];
    VECTORIZED_FOR(j, i + 1) row[j] = (row[j] - mean * means[j]) * gain * gains[j];
    row[i] /= 2;
}

const fp_method_kernels LEVEL_NAME(fp_get_method_kernels) = {
    regress_row, accumulate_regression, accumulate_moments, multiply_symmetric,
    standardize_moments};
