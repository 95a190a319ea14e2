/* Kernels on contiguous vectors. matrix.c includes this file once for each REAL. */
typedef REAL VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL)), may_alias));

INLINE REAL NAME(horizontal_sum)(VECTOR vector) {
    typedef REAL part __attribute__((vector_size(16)));
    union { VECTOR whole; part parts[VECTOR_BYTES / 16]; } split = {vector};
    part folded = split.parts[0];
    UNROLLED_FOR(i, VECTOR_BYTES / 16 - 1) folded += split.parts[i + 1];
    REAL sum = folded[0];
    UNROLLED_FOR(i, (int)(16 / sizeof(REAL)) - 1) sum += folded[i + 1];
    return sum;
}

/* The sum of x y, or of its squares. Runs of 128 vectors are added up in double. */
INLINE double NAME(reduce_products)(ptrdiff_t n, const REAL *x, const REAL *y, const int square) {
#define TERM(product) (square ? (product) * (product) : (product))
    double sum = 0;
    ptrdiff_t j = 0;
    while (j + LANES <= n) {
        const ptrdiff_t stop = MIN(j + 128 * LANES, n);
        VECTOR sums[4] = {{0}};
        for (; j + 4 * LANES <= stop; j += 4 * LANES)
            UNROLLED_FOR(h, 4) sums[h] += TERM(AT(x + j + h * LANES) * AT(y + j + h * LANES));
        for (; j + LANES <= stop; j += LANES) sums[0] += TERM(AT(x + j) * AT(y + j));
        sum += NAME(horizontal_sum)((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; j < n; j++) sum += TERM(x[j] * y[j]);
    return sum;
#undef TERM
}

static double NAME(dot)(ptrdiff_t n, const REAL *x, const REAL *y) {
    return NAME(reduce_products)(n, x, y, 0);
}

static double NAME(sum_scaled_squares)(ptrdiff_t n, const REAL *x, const REAL *factors) {
    return NAME(reduce_products)(n, x, factors, 1);
}

INLINE void NAME(add_row_group)(const int group_size, ptrdiff_t n, REAL alpha,
                                const REAL *coefficients, const REAL *rows, ptrdiff_t stride,
                                REAL *y) {
    REAL factors[4];
    UNROLLED_FOR(r, group_size) factors[r] = alpha * coefficients[r];
    ptrdiff_t j = 0;
    for (; j + LANES <= n; j += LANES) {
        VECTOR sum = AT(y + j);
        UNROLLED_FOR(r, group_size) sum += factors[r] * AT(rows + r * stride + j);
        AT(y + j) = sum;
    }
    for (; j < n; j++) {
        REAL sum = y[j];
        UNROLLED_FOR(r, group_size) sum += factors[r] * rows[r * stride + j];
        y[j] = sum;
    }
}

static void NAME(add_combination)(ptrdiff_t n_rows, ptrdiff_t n, REAL alpha,
                                  const REAL *coefficients, const REAL *rows, ptrdiff_t stride,
                                  REAL *y) {
    ptrdiff_t i = 0;
    for (; i + 4 <= n_rows; i += 4)
        NAME(add_row_group)(4, n, alpha, coefficients + i, rows + i * stride, stride, y);
    for (; i < n_rows; i++)
        NAME(add_row_group)(1, n, alpha, coefficients + i, rows + i * stride, stride, y);
}

static void NAME(accumulate)(ptrdiff_t n, const REAL *x, double *sum) {
    VECTORIZED_FOR(j, n) sum[j] += x[j];
}

static void NAME(multiply_elements)(ptrdiff_t n, double alpha, const double *x,
                                    const double *factors, REAL *out) {
    if (factors) {
        VECTORIZED_FOR(j, n) out[j] = (REAL)(x[j] * factors[j] * alpha);
    } else {
        VECTORIZED_FOR(j, n) out[j] = (REAL)(x[j] * alpha);
    }
}

static void NAME(compensated_gemv)(const REAL *x, const REAL *tile, ptrdiff_t n_rows,
                                   ptrdiff_t n_columns, ptrdiff_t stride, double *sum,
                                   double *compensation) {
    for (ptrdiff_t i = 0; i < n_rows; i++) {
        const double factor = x[i];
        const REAL *row = tile + i * stride;
        VECTORIZED_FOR(j, n_columns) {
            const double next = sum[j] + factor * row[j];
            compensation[j] += factor * row[j] - (next - sum[j]);
            sum[j] = next;
        }
    }
}

/* exp(x) for x <= 0, as 2^k times a Taylor polynomial on |r| <= ln(2) / 2. Results that could
 * cause subnormal numbers in later products are flushed to 0. */
INLINE VECTOR NAME(exponentiate)(VECTOR x) {
    typedef BITS integers __attribute__((vector_size(VECTOR_BYTES)));
    static const double inverse_factorial[] = {
        1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
        1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    const int is_float32 = sizeof(REAL) == 4;
    const int degree = is_float32 ? 7 : 13, mantissa_bits = is_float32 ? 23 : 52;
    const REAL min_argument = is_float32 ? -50 : -500;
    const REAL rounding_offset = is_float32 ? 0x1.8p23 : 0x1.8p52;
    const REAL ln2_high = 0.693359375, ln2_low = -2.121944400546905827679e-4;
    const VECTOR shifted = x * (REAL)M_LOG2E + rounding_offset, k = shifted - rounding_offset;
    const VECTOR r = x - k * ln2_high - k * ln2_low;
    VECTOR sum = (VECTOR){0} + (REAL)inverse_factorial[degree];
    UNROLLED_FOR(i, degree) sum = sum * r + (REAL)inverse_factorial[degree - 1 - i];
    const integers result = (integers)sum + ((integers)shifted << mantissa_bits);
    return (VECTOR)(result & (integers)(x > min_argument));
}

INLINE VECTOR NAME(evaluate_rbf)(VECTOR dots, VECTOR norms, REAL row_norm, REAL gamma) {
    typedef BITS integers __attribute__((vector_size(VECTOR_BYTES)));
    const VECTOR distance = row_norm + norms - 2 * dots;
    return NAME(exponentiate)((VECTOR)((integers)(-gamma * distance) & (integers)(distance > 0)));
}

static void NAME(apply_rbf)(ptrdiff_t n, const REAL *dots, const REAL *norms, double row_norm,
                            double gamma, REAL *out) {
    ptrdiff_t j = 0;
    for (; j + LANES <= n; j += LANES)
        AT(out + j) = NAME(evaluate_rbf)(AT(dots + j), AT(norms + j), row_norm, gamma);
    if (j == n) return;
    REAL tail_dots[LANES] = {0}, tail_norms[LANES] = {0};
    for (ptrdiff_t t = j; t < n; t++) tail_dots[t - j] = dots[t], tail_norms[t - j] = norms[t];
    AT(tail_dots) = NAME(evaluate_rbf)(AT(tail_dots), AT(tail_norms), row_norm, gamma);
    for (ptrdiff_t t = j; t < n; t++) out[t] = tail_dots[t - j];
}
