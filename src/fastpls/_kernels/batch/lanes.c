/* The kernels of lanes.h, compiled once for each SIMD level. */
#include "lanes.h"

/* A tile's accumulators, TILE_ROWS x TILE_GROUPS lines, fill three quarters of the registers. */
#if defined(__AVX512F__)
enum { WIDTH = 8, TILE_ROWS = 8, TILE_GROUPS = FP_MAX_GROUPS };
#elif defined(__AVX2__)
enum { WIDTH = 4, TILE_ROWS = 6, TILE_GROUPS = 1 };
#elif defined(__aarch64__)
enum { WIDTH = 2, TILE_ROWS = 6, TILE_GROUPS = 1 };
#else
enum { WIDTH = 2, TILE_ROWS = 3, TILE_GROUPS = 1 };
#endif

enum {
    PARTS = FP_LANES / WIDTH, /* Registers in one line. */
    /* Columns in one sweep of the rows. The input stays in L2 if rows are contiguous; otherwise
     * each column is a separate memory stream, and their cache lines stay in L1. With AVX2,
     * 64 streams from main memory halve the speed. */
    ROW_MAJOR_DEPTH = 1024,
    COLUMN_MAJOR_DEPTH = WIDTH == 8 ? 64 : 32,
    PREFETCH_DISTANCE = 24, /* Doubles, along a column. */
    UNROLL = 4,             /* Independent accumulators, or basis vectors in one pass. */
};

typedef double simd __attribute__((vector_size(8 * WIDTH), aligned(8), may_alias));

#define PART(vector, line, part) (*(simd *)((vector) + (line) * FP_LANES + (part) * WIDTH))
#define MIN(a, b) ((a) < (b) ? (a) : (b))

/* Up to TILE_ROWS rows of the product. `is_contiguous` means TILE_ROWS rows of stride 1. */
INLINE void multiply_tile(fp_strided_matrix tile, const int is_contiguous, const int squared,
                          fp_vectors in, const int n_groups, fp_vectors out, int accumulate) {
    simd sums[TILE_ROWS][TILE_GROUPS][PARTS];
    ptrdiff_t offsets[TILE_ROWS];
    UNROLLED_FOR(r, TILE_ROWS) {
        offsets[r] = is_contiguous ? r : MIN(r, tile.n_rows - 1) * tile.row_stride;
        UNROLLED_FOR(g, n_groups) UNROLLED_FOR(k, PARTS) sums[r][g][k] = (simd){0};
    }
    for (ptrdiff_t j = 0; j < tile.n_columns; j++) {
        const double *column = tile.data + j * tile.column_stride;
        if (is_contiguous) __builtin_prefetch(column + PREFETCH_DISTANCE);
        UNROLLED_FOR(r, TILE_ROWS) {
            const double entry = column[offsets[r]], factor = squared ? entry * entry : entry;
            UNROLLED_FOR(g, n_groups) UNROLLED_FOR(k, PARTS)
                sums[r][g][k] += factor * PART(in.data + g * in.stride, j, k);
        }
    }
    UNROLLED_FOR(r, TILE_ROWS) UNROLLED_FOR(g, n_groups) UNROLLED_FOR(k, PARTS) {
        if (!is_contiguous && r >= tile.n_rows) continue;
        if (accumulate) sums[r][g][k] += PART(out.data + g * out.stride, r, k);
        PART(out.data + g * out.stride, r, k) = sums[r][g][k];
    }
}

INLINE void multiply_groups(fp_strided_matrix tile, const int is_contiguous, const int squared,
                            fp_vectors in, fp_vectors out, int accumulate) {
    if (TILE_GROUPS >= 3 && in.count == 3)
        multiply_tile(tile, is_contiguous, squared, in, MIN(3, TILE_GROUPS), out, accumulate);
    else if (TILE_GROUPS >= 2 && in.count == 2)
        multiply_tile(tile, is_contiguous, squared, in, MIN(2, TILE_GROUPS), out, accumulate);
    else
        for (ptrdiff_t g = 0; g < in.count; g++, in.data += in.stride, out.data += out.stride)
            multiply_tile(tile, is_contiguous, squared, in, 1, out, accumulate);
}

static void multiply_matrix(fp_strided_matrix matrix, int squared, fp_vectors in, fp_vectors out) {
    const ptrdiff_t depth = matrix.column_stride == 1 ? ROW_MAJOR_DEPTH : COLUMN_MAJOR_DEPTH;
    for (ptrdiff_t j = 0; j < matrix.n_columns; j += depth)
        for (ptrdiff_t i = 0; i < matrix.n_rows; i += TILE_ROWS) {
            fp_strided_matrix tile = matrix;
            fp_vectors tile_in = in, tile_out = out;
            tile.data += i * matrix.row_stride + j * matrix.column_stride;
            tile.n_rows = MIN(TILE_ROWS, matrix.n_rows - i);
            tile.n_columns = MIN(depth, matrix.n_columns - j);
            tile_in.data += j * FP_LANES;
            tile_out.data += i * FP_LANES;
            const int is_contiguous = tile.row_stride == 1 && tile.n_rows == TILE_ROWS;
            if (squared && is_contiguous)
                multiply_groups(tile, 1, 1, tile_in, tile_out, j > 0);
            else if (squared)
                multiply_groups(tile, 0, 1, tile_in, tile_out, j > 0);
            else if (is_contiguous)
                multiply_groups(tile, 1, 0, tile_in, tile_out, j > 0);
            else
                multiply_groups(tile, 0, 0, tile_in, tile_out, j > 0);
        }
}

/* `count` dot products with x. Each is summed in `step` interleaved parts, to hide latency. */
INLINE void dot_pass(fp_vectors basis, const int count, const int step, const double *x,
                     ptrdiff_t length, double *out) {
    simd sums[UNROLL][UNROLL][PARTS];
    ptrdiff_t i = 0;
    UNROLLED_FOR(b, count) UNROLLED_FOR(s, step) UNROLLED_FOR(k, PARTS) sums[b][s][k] = (simd){0};
    for (; i + step <= length; i += step)
        UNROLLED_FOR(s, step) UNROLLED_FOR(k, PARTS) UNROLLED_FOR(b, count)
            sums[b][s][k] += PART(basis.data + b * basis.stride, i + s, k) * PART(x, i + s, k);
    UNROLLED_FOR(b, count) UNROLLED_FOR(k, PARTS) {
        simd sum = sums[b][0][k];
        UNROLLED_FOR(s, step - 1) sum += sums[b][s + 1][k];
        for (ptrdiff_t j = i; step > 1 && j < length; j++)
            sum += PART(basis.data + b * basis.stride, j, k) * PART(x, j, k);
        PART(out, b, k) = sum;
    }
}

static void dot(fp_vectors basis, const double *x, ptrdiff_t length, double *out) {
    while (basis.count > 0) {
        const int count = basis.count >= UNROLL ? UNROLL : 1;
        if (count == UNROLL)
            dot_pass(basis, UNROLL, PARTS == 1 ? 2 : 1, x, length, out);
        else
            dot_pass(basis, 1, PARTS < UNROLL ? UNROLL : 2, x, length, out);
        out += count * FP_LANES;
        basis.data += count * basis.stride;
        basis.count -= count;
    }
}

INLINE void combine_pass(const double *start, double sign, const double *coefficients,
                         fp_vectors basis, const int count, ptrdiff_t length, double *out) {
    simd factors[UNROLL][PARTS];
    UNROLLED_FOR(b, count) UNROLLED_FOR(k, PARTS) factors[b][k] = sign * PART(coefficients, b, k);
    for (ptrdiff_t i = 0; i < length; i++)
        UNROLLED_FOR(k, PARTS) {
            simd sum = start ? PART(start, i, k) : (simd){0};
            UNROLLED_FOR(b, count) sum += factors[b][k] * PART(basis.data + b * basis.stride, i, k);
            PART(out, i, k) = sum;
        }
}

static void combine(const double *start, double sign, const double *coefficients, fp_vectors basis,
                    ptrdiff_t length, double *out) {
    while (basis.count > 0) {
        const int count = basis.count >= UNROLL ? UNROLL : basis.count >= 2 ? 2 : 1;
        if (count == UNROLL)
            combine_pass(start, sign, coefficients, basis, UNROLL, length, out);
        else if (count == 2)
            combine_pass(start, sign, coefficients, basis, 2, length, out);
        else
            combine_pass(start, sign, coefficients, basis, 1, length, out);
        start = out;
        coefficients += count * FP_LANES;
        basis.data += count * basis.stride;
        basis.count -= count;
    }
}

static void multiply_elements(const double *a, const double *b, ptrdiff_t length, double *out) {
    for (ptrdiff_t i = 0; i < length; i++)
        UNROLLED_FOR(k, PARTS) PART(out, i, k) = PART(a, i, k) * PART(b, i, k);
}

static void interleave(fp_strided_matrix rows, const double *factors, double *out) {
    const double *sources[FP_LANES];
    UNROLLED_FOR(lane, FP_LANES)
        sources[lane] = rows.data + MIN(lane, rows.n_rows - 1) * rows.row_stride;
    for (ptrdiff_t j = 0; j < rows.n_columns; j++)
        UNROLLED_FOR(k, PARTS) {
            simd values = {0};
            UNROLLED_FOR(i, WIDTH) values[i] = sources[k * WIDTH + i][j * rows.column_stride];
            PART(out, j, k) = values * (factors ? factors[j] : 1);
        }
}

static double update_residuals(double *residuals, double loading, const double *scores,
                               const double *weights, ptrdiff_t n) {
    simd sums[PARTS] = {0};
    double total = 0;
    for (ptrdiff_t i = 0; i < n / FP_LANES; i++)
        UNROLLED_FOR(k, PARTS) {
            const simd residual = PART(residuals, i, k) -= loading * PART(scores, i, k);
            sums[k] += PART(weights, i, k) * residual * residual;
        }
    for (ptrdiff_t i = n - n % FP_LANES; i < n; i++) {
        residuals[i] -= loading * scores[i];
        total += weights[i] * residuals[i] * residuals[i];
    }
    UNROLLED_FOR(k, PARTS) UNROLLED_FOR(lane, WIDTH) total += sums[k][lane];
    return total;
}

const fp_lane_kernels LEVEL_NAME(fp_get_lane_kernels) = {
    multiply_matrix, dot, combine, multiply_elements, interleave, update_residuals,
};
