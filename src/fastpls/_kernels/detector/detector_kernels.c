/* Compiled once for each SIMD level. detector_kernels.h says what each kernel computes. */
#include "detector_kernels.h"

#include <math.h>
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

/* `correlate` keeps TILE_ROWS x MAX_TILE_VECTORS sums in registers, of which AVX-512 has 32. */
enum {
    LANES = VECTOR_BYTES / sizeof(float),
    TILE_ROWS = VECTOR_BYTES == 64 ? 8 : 6,
    MAX_TILE_VECTORS = VECTOR_BYTES == 64 ? 3 : 2,
};

typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
typedef int32_t int_vector __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));
#define VECTOR(pointer) (*(vector *)(pointer))

static const float LANE_INDICES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE vector broadcast(float value) { return value - (vector){0}; }
INLINE vector absolute(vector v) { return (vector)((int_vector)v & INT32_MAX); }

#if defined(__AVX512F__)
INLINE vector maximum(vector a, vector b) { return _mm512_max_ps(a, b); }
INLINE vector square_root(vector v) { return _mm512_sqrt_ps(v); }
#elif defined(__AVX2__)
INLINE vector maximum(vector a, vector b) { return _mm256_max_ps(a, b); }
INLINE vector square_root(vector v) { return _mm256_sqrt_ps(v); }
#else
INLINE vector maximum(vector a, vector b) {
    const int_vector mask = a > b;
    return (vector)((mask & (int_vector)a) | (~mask & (int_vector)b));
}
INLINE vector square_root(vector v) {
    UNROLLED_FOR(k, LANES) v[k] = sqrtf(v[k]);
    return v;
}
#endif

/* Clamps to [0, limit]. NaN becomes 0, because `maximum` then returns its second operand. */
INLINE vector clamp(vector v, float limit) {
    return -maximum(-maximum(v, broadcast(0)), broadcast(-limit));
}

typedef float quad __attribute__((vector_size(16)));
typedef union { vector whole; quad parts[LANES / 4]; } split_vector;

INLINE float sum_lanes(vector v) {
    const split_vector split = {v};
    quad total = split.parts[0];
    UNROLLED_FOR(k, LANES / 4 - 1) total += split.parts[k + 1];
    return (total[0] + total[2]) + (total[1] + total[3]);
}

/* Splits the coordinates of LANES outputs into the first of two pixels and the second's weight. */
INLINE int_vector locate_pixels(fd_coordinate coordinate, ptrdiff_t row, ptrdiff_t first_column,
                                int32_t size, float *fractions) {
    const vector columns = VECTOR(LANE_INDICES) + (float)first_column;
    const float start = coordinate.origin + row * coordinate.row_step;
    const vector position = clamp(start + columns * coordinate.column_step, size - 1);
    int_vector index = __builtin_convertvector(position, int_vector);
    index += index == size - 1; /* A true comparison is -1. */
    VECTOR(fractions) = position - __builtin_convertvector(index, vector);
    return index;
}

/* Makes three passes over each band of rows, so that only the loads are scalar. */
static void sample_window(const fd_image *image, fd_coordinate x, fd_coordinate y, ptrdiff_t side,
                          float *out) {
    enum { BAND_ROWS = 8, CAPACITY = BAND_ROWS * FD_MAX_WINDOW_SIDE + LANES };
    const int32_t stride = image->stride;
    const float *pixels = image->pixels;
    int32_t indices[CAPACITY];
    float x_fractions[CAPACITY], y_fractions[CAPACITY], upper[2 * CAPACITY], lower[2 * CAPACITY];
    for (ptrdiff_t top = 0; top < side; top += BAND_ROWS, out += BAND_ROWS * side) {
        const ptrdiff_t n_rows = side - top < BAND_ROWS ? side - top : BAND_ROWS;
        for (ptrdiff_t i = 0; i < n_rows; i++)
            for (ptrdiff_t j = 0, k = i * side; j < side; j += LANES, k += LANES)
                *(int_vector *)(indices + k) =
                    locate_pixels(y, top + i, j, image->height, y_fractions + k) * stride +
                    locate_pixels(x, top + i, j, image->width, x_fractions + k);
        for (ptrdiff_t k = 0; k < n_rows * side; k++) {
            memcpy(upper + 2 * k, pixels + indices[k], 2 * sizeof(float));
            memcpy(lower + 2 * k, pixels + stride + indices[k], 2 * sizeof(float));
        }
        VECTORIZED_FOR(k, n_rows * side) {
            const float above = upper[2 * k] + x_fractions[k] * (upper[2 * k + 1] - upper[2 * k]);
            const float below = lower[2 * k] + x_fractions[k] * (lower[2 * k + 1] - lower[2 * k]);
            out[k] = above + y_fractions[k] * (below - above);
        }
    }
}

/* A gradient is split between the two nearest of the directions 0, 30, ... 330 degrees: a bin gets
 * (component along it) - cot(30 degrees) |component across it|, where that is positive. */
#define COS30 0.8660254f
#define COT30 1.7320508f
#define CURVATURE_GAIN 0.5f
static const float COSINES[16] = {1, COS30, .5f, 0, -.5f, -COS30, -1, -COS30, -.5f, 0, .5f, COS30};
static const float SINES[16] = {0, .5f, COS30, 1, COS30, .5f, 0, -.5f, -COS30, -1, -COS30, -.5f};
static const float XX_GAINS[16] = {[12] = CURVATURE_GAIN, [13] = -CURVATURE_GAIN};
static const float YY_GAINS[16] = {[14] = CURVATURE_GAIN, [15] = -CURVATURE_GAIN};

enum { BLOCKS_PER_STRIP = 16, STRIP_WIDTH = BLOCKS_PER_STRIP * FD_CELL_SIZE };
typedef struct {
    float x[STRIP_WIDTH], y[STRIP_WIDTH], xx[STRIP_WIDTH], yy[STRIP_WIDTH];
} derivatives;

INLINE void differentiate_row(const float *restrict row, ptrdiff_t stride, ptrdiff_t count,
                              derivatives *restrict out) {
    VECTORIZED_FOR(j, count) {
        out->x[j] = row[j + 1] - row[j - 1];
        out->y[j] = row[j + stride] - row[j - stride];
        out->xx[j] = row[j + 1] + row[j - 1] - 2 * row[j];
        out->yy[j] = row[j + stride] + row[j - stride] - 2 * row[j];
    }
}

/* A block is the pixels between four cell centers. Adds its votes to them with bilinear weights. */
INLINE void vote_blocks(const derivatives *rows, ptrdiff_t n_blocks, int channel, float *upper,
                        float *lower) {
    const vector cosines = VECTOR(COSINES + channel), sines = VECTOR(SINES + channel);
    const vector across_x = -COT30 * sines, across_y = COT30 * cosines;
    const vector xx_gains = VECTOR(XX_GAINS + channel), yy_gains = VECTOR(YY_GAINS + channel);
    for (ptrdiff_t block = 0; block < n_blocks; block++) {
        vector corners[2][2] = {{{0}}};
        UNROLLED_FOR(i, FD_CELL_SIZE) {
            vector left = {0}, right = {0};
            UNROLLED_FOR(j, FD_CELL_SIZE) {
                const ptrdiff_t k = block * FD_CELL_SIZE + j;
                const float x = rows[i].x[k], y = rows[i].y[k], weight = (j + .5f) / FD_CELL_SIZE;
                vector vote = x * cosines - absolute(x * across_x + y * across_y) + y * sines;
                vote = vote + rows[i].xx[k] * xx_gains + rows[i].yy[k] * yy_gains;
                vote = maximum(vote, broadcast(0));
                left += (1 - weight) * vote;
                right += weight * vote;
            }
            const float weight = (i + .5f) / FD_CELL_SIZE;
            corners[0][0] += (1 - weight) * left, corners[0][1] += (1 - weight) * right;
            corners[1][0] += weight * left, corners[1][1] += weight * right;
        }
        UNROLLED_FOR(j, 2) {
            VECTOR(upper + (block + j) * FD_N_CHANNELS + channel) += corners[0][j];
            VECTOR(lower + (block + j) * FD_N_CHANNELS + channel) += corners[1][j];
        }
    }
}

static void accumulate_votes(const fd_image *image, ptrdiff_t rows, ptrdiff_t columns, float *out,
                             ptrdiff_t out_stride) {
    derivatives strip[FD_CELL_SIZE];
    memset(out, 0, columns * FD_N_CHANNELS * sizeof(float));
    for (ptrdiff_t i = 0; i < rows - 1; i++, out += out_stride) {
        memset(out + out_stride, 0, columns * FD_N_CHANNELS * sizeof(float));
        for (ptrdiff_t j = 0; j < columns - 1; j += BLOCKS_PER_STRIP) {
            const ptrdiff_t remaining = columns - 1 - j;
            const ptrdiff_t n_blocks = remaining < BLOCKS_PER_STRIP ? remaining : BLOCKS_PER_STRIP;
            const float *corner = image->pixels + (1 + i * FD_CELL_SIZE) * image->stride + 1;
            for (int k = 0; k < FD_CELL_SIZE; k++)
                differentiate_row(corner + k * image->stride + j * FD_CELL_SIZE, image->stride,
                                  n_blocks * FD_CELL_SIZE, strip + k);
            for (int channel = 0; channel < FD_N_CHANNELS; channel += LANES)
                vote_blocks(strip, n_blocks, channel, out + j * FD_N_CHANNELS,
                            out + out_stride + j * FD_N_CHANNELS);
        }
    }
}

/* Each cell becomes sqrt(votes / (the binomial mean of the 3 x 3 nearest totals + noise_floor)). */
static void compute_cells(const fd_image *image, ptrdiff_t rows, ptrdiff_t columns,
                          float noise_floor, float *out, ptrdiff_t out_stride, float *scratch) {
    float *totals = scratch, *smoothed = scratch + rows * columns;
    accumulate_votes(image, rows, columns, out, out_stride);
    for (ptrdiff_t i = 0; i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++) {
            /* Votes per pixel: a cell on the border has half of the pixels. */
            const float gain = (i == 0 || i == rows - 1 ? 2.f : 1.f) / FD_CELL_SIZE *
                               (j == 0 || j == columns - 1 ? 2.f : 1.f) / FD_CELL_SIZE;
            float *cell = out + i * out_stride + j * FD_N_CHANNELS;
            vector total = {0};
            UNROLLED_FOR(k, FD_N_CHANNELS / LANES) total += VECTOR(cell + k * LANES) *= gain;
            totals[i * columns + j] = sum_lanes(total);
        }
    for (ptrdiff_t i = 0; i < rows; i++) {
        const float *row = totals + i * columns;
        const float *above = row - (i > 0) * columns, *below = row + (i < rows - 1) * columns;
        VECTORIZED_FOR(j, columns) smoothed[j] = above[j] + 2 * row[j] + below[j];
        for (ptrdiff_t j = 0; j < columns; j++) {
            const float left = smoothed[j - (j > 0)], right = smoothed[j + (j < columns - 1)];
            const float gain = 1 / ((left + 2 * smoothed[j] + right) / 16 + noise_floor);
            float *cell = out + i * out_stride + j * FD_N_CHANNELS;
            UNROLLED_FOR(k, FD_N_CHANNELS / LANES)
                VECTOR(cell + k * LANES) = square_root(VECTOR(cell + k * LANES) * gain);
        }
    }
}

/* For each lane, the dot product of the two int16 values in `a` with the two in `b`. */
INLINE int_vector multiply_pairs(int_vector a, int_vector b) {
#if defined(__AVX512F__)
    return (int_vector)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (int_vector)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (int_vector)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    const int_vector a_low = ((a & 0xffff) ^ 0x8000) - 0x8000;
    const int_vector b_low = ((b & 0xffff) ^ 0x8000) - 0x8000;
    return a_low * b_low + (a >> 16) * (b >> 16);
#endif
}

/* Adds an input times a vector of weights. If `quantized`, each of their 32-bit words holds two
 * int16 values, and the sums are int32. */
INLINE int_vector accumulate(int_vector sums, const float *input, const float *weights,
                             const int quantized) {
    typedef int32_t word __attribute__((may_alias));
    if (!quantized) return (int_vector)((vector)sums + *input * VECTOR(weights));
    return sums + multiply_pairs(*(const word *)input + (int_vector){0}, *(int_vector *)weights);
}

typedef struct {
    ptrdiff_t first;
    int n_vectors;
} column_range;

/* Computes a range of outputs for all patches. A quantized tile needs one more register. */
INLINE void correlate_columns(const fd_patches *patches, const float *panels, ptrdiff_t width,
                              const int quantized, const column_range columns, float *out) {
    const int n_vectors = columns.n_vectors, tile_rows = TILE_ROWS - (quantized && LANES < 16);
    const ptrdiff_t column = columns.first, n_words = patches->n_runs * patches->run_length;
    const ptrdiff_t panel_size = (n_words + 1 + quantized) * FD_PANEL_WIDTH;
    const ptrdiff_t vector_stride = LANES == FD_PANEL_WIDTH ? panel_size : LANES;
    panels += column / FD_PANEL_WIDTH * panel_size + column % FD_PANEL_WIDTH;
    for (ptrdiff_t first = 0; first < patches->count; first += tile_rows) {
        const ptrdiff_t remaining = patches->count - first;
        const float *inputs[TILE_ROWS], *weights = panels;
        int_vector sums[TILE_ROWS][MAX_TILE_VECTORS];
        UNROLLED_FOR(i, tile_rows) {
            const ptrdiff_t offset = patches->offsets[first + (i < remaining ? i : 0)];
            inputs[i] = patches->data + (offset >> quantized);
            UNROLLED_FOR(j, n_vectors) sums[i][j] = (int_vector){0};
        }
        for (ptrdiff_t run = 0; run < patches->n_runs; run++) {
            const ptrdiff_t start = run * patches->run_stride, stop = start + patches->run_length;
            for (ptrdiff_t k = start; k < stop; k++, weights += FD_PANEL_WIDTH)
                UNROLLED_FOR(i, tile_rows) UNROLLED_FOR(j, n_vectors)
                    sums[i][j] = accumulate(sums[i][j], inputs[i] + k, weights + j * vector_stride,
                                            quantized);
        }
        UNROLLED_FOR(i, tile_rows) if (i < remaining) UNROLLED_FOR(j, n_vectors) {
            const float *intercepts = weights + j * vector_stride;
            vector products = (vector)sums[i][j];
            if (quantized)
                products = __builtin_convertvector(sums[i][j], vector) *
                           VECTOR(intercepts + FD_PANEL_WIDTH);
            VECTOR(out + (first + i) * width + column + j * LANES) = products + VECTOR(intercepts);
        }
    }
}

/* `patches` is a copy, which stores to `out` cannot alias. */
INLINE void correlate_words(const fd_patches patches, const float *panels, ptrdiff_t width,
                            const int quantized, float *out) {
    for (ptrdiff_t column = 0; column < width;) {
        const ptrdiff_t remaining = (width - column) / LANES;
#define CORRELATE(n_vectors) \
    correlate_columns(&patches, panels, width, quantized, (column_range){column, n_vectors}, out), \
    column += n_vectors * LANES
        if (MAX_TILE_VECTORS == 3 && (remaining == 3 || remaining > 4)) CORRELATE(MAX_TILE_VECTORS);
        else if (LANES < FD_PANEL_WIDTH || remaining > 1) CORRELATE(2);
        else CORRELATE(1);
#undef CORRELATE
    }
}

static void correlate(const fd_patches *patches, const float *panels, ptrdiff_t width, float *out) {
    correlate_words(*patches, panels, width, 0, out);
}

static void correlate_quantized(const fd_patches *patches, ptrdiff_t n_values, const float *panels,
                                ptrdiff_t width, float *out, float *scratch) {
    typedef int16_t short_vector __attribute__((vector_size(VECTOR_BYTES / 2), aligned(4), may_alias));
    enum { OFFSET = FD_MAX_INPUT * FD_INPUT_SCALE }; /* Makes truncation round to the nearest. */
    for (ptrdiff_t k = 0; k < n_values; k += LANES) {
        const vector shifted = VECTOR(patches->data + k) * (float)FD_INPUT_SCALE + (OFFSET + .5f);
        const int_vector rounded =
            __builtin_convertvector(clamp(shifted, 2 * OFFSET), int_vector) - (int32_t)OFFSET;
        *(short_vector *)(scratch + k / 2) = __builtin_convertvector(rounded, short_vector);
    }
    fd_patches words = *patches;
    words.data = scratch, words.run_length /= 2, words.run_stride /= 2;
    correlate_words(words, panels, width, 1, out);
}

static void compute_row_maxima(const float *rows, ptrdiff_t count, float *out) {
    for (ptrdiff_t i = 0; i < count; i++, rows += FD_PANEL_WIDTH) {
        float quarters[4];
        VECTORIZED_FOR(k, 4) {
            const float first = rows[k] > rows[k + 4] ? rows[k] : rows[k + 4];
            const float second = rows[k + 8] > rows[k + 12] ? rows[k + 8] : rows[k + 12];
            quarters[k] = first > second ? first : second;
        }
        const float first = quarters[0] > quarters[1] ? quarters[0] : quarters[1];
        const float second = quarters[2] > quarters[3] ? quarters[2] : quarters[3];
        out[i] = first > second ? first : second;
    }
}

static void normalize_rows(float *rows, ptrdiff_t count, ptrdiff_t width) {
    for (ptrdiff_t i = 0; i < count; i++, rows += width) {
        vector squares = {0};
        for (ptrdiff_t j = 0; j < width; j += LANES) squares += VECTOR(rows + j) * VECTOR(rows + j);
        const float gain = 1 / sqrtf(1 + sum_lanes(squares));
        for (ptrdiff_t j = 0; j < width; j += LANES) VECTOR(rows + j) *= gain;
    }
}

static void pool_responses(const float *responses, fd_pooling pooling, ptrdiff_t width, float *out) {
    const ptrdiff_t side = pooling.side, size = pooling.size;
    for (ptrdiff_t top = 0; top + size <= side; top += pooling.stride)
        for (ptrdiff_t left = 0; left + size <= side; left += pooling.stride, out += width) {
            memset(out, 0, width * sizeof(float));
            for (ptrdiff_t i = top; i < top + size; i++)
                for (ptrdiff_t k = 0; k < width; k += LANES) {
                    const float *response = responses + (i * side + left) * width + k;
                    vector squares = VECTOR(out + k);
                    for (ptrdiff_t j = 0; j < size; j++, response += width)
                        squares += VECTOR(response) * maximum(VECTOR(response), broadcast(0));
                    VECTOR(out + k) = squares;
                }
            for (ptrdiff_t k = 0; k < width; k += LANES)
                VECTOR(out + k) = square_root(VECTOR(out + k));
        }
}

const fd_kernels LEVEL_NAME(fd_get_kernels) = {
    sample_window, compute_cells, correlate, correlate_quantized, compute_row_maxima,
    normalize_rows, pool_responses,
};
