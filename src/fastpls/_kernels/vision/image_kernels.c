/* The SIMD kernels of the vision modules, for one instruction set.
 * image_kernels.h specifies each kernel. They work on vectors of 8 floats. */
#include <math.h>
#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "image_kernels.h"

typedef float f8 __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t i8 __attribute__((vector_size(32)));
#define F8(p) (*(f8 *)(p))
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (i8){__VA_ARGS__})
#endif

INLINE f8 absolute(f8 v) { return (f8)((i8)v & INT32_MAX); }

#ifdef __AVX2__
INLINE f8 maximum(f8 a, f8 b) { return _mm256_max_ps(a, b); }
INLINE f8 square_root(f8 v) { return _mm256_sqrt_ps(v); }
INLINE f8 load_uint8(const char *p) {
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i_u *)p)));
}
#else
INLINE f8 maximum(f8 a, f8 b) { return (a + b + absolute(a - b)) * 0.5f; }
INLINE f8 square_root(f8 v) { UNROLLED_FOR(k, 8) v[k] = sqrtf(v[k]); return v; }
INLINE f8 load_uint8(const char *p) { f8 v = {0}; UNROLLED_FOR(k, 8) v[k] = (uint8_t)p[k]; return v; }
#endif

INLINE void transpose_8x8(const float *in, ptrdiff_t stride, float *out) {
    f8 a[8], b[8];
    UNROLLED_FOR(k, 4) {
        f8 upper = F8(in + 2 * k * stride), lower = F8(in + (2 * k + 1) * stride);
        a[2 * k] = SHUFFLE(upper, lower, 0, 8, 1, 9, 4, 12, 5, 13);
        a[2 * k + 1] = SHUFFLE(upper, lower, 2, 10, 3, 11, 6, 14, 7, 15);
    }
    UNROLLED_FOR(h, 2) UNROLLED_FOR(k, 2) {
        b[4 * h + 2 * k] = SHUFFLE(a[4 * h + k], a[4 * h + k + 2], 0, 1, 8, 9, 4, 5, 12, 13);
        b[4 * h + 2 * k + 1] = SHUFFLE(a[4 * h + k], a[4 * h + k + 2], 2, 3, 10, 11, 6, 7, 14, 15);
    }
    UNROLLED_FOR(k, 4) {
        F8(out + 8 * k) = SHUFFLE(b[k], b[k + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        F8(out + 8 * k + 32) = SHUFFLE(b[k], b[k + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    }
}

/* `n_vectors` x 8 values of one output row, from value j on. */
INLINE void blend_rows(const char *row, ptrdiff_t row_bytes, const int is_float, const float *weight,
                       ptrdiff_t taps, ptrdiff_t j, const int n_vectors, float *out) {
    f8 acc[8] = {{0}};
    for (ptrdiff_t k = 0; k < taps; k++, row += row_bytes)
        UNROLLED_FOR(v, n_vectors)
            acc[v] += weight[k] * (is_float ? F8(row + 4 * (j + 8 * v)) : load_uint8(row + j + 8 * v));
    UNROLLED_FOR(v, n_vectors) F8(out + j + 8 * v) = acc[v];
}

INLINE void filter_row(const fp_pixels *in, const int is_float, const fp_filter *y, ptrdiff_t i,
                       float *out) {
    const ptrdiff_t span = in->width * in->n_channels, row_bytes = in->row_bytes;
    const char *row = in->data + y->first[i] * row_bytes;
    const float *weight = y->weights + i * y->n_taps;
    ptrdiff_t j = 0, taps = y->n_taps;
    while (taps > 1 && weight[taps - 1] == 0) taps--;
    for (; j + 64 <= span; j += 64) blend_rows(row, row_bytes, is_float, weight, taps, j, 8, out);
    for (; j + 16 <= span; j += 16) blend_rows(row, row_bytes, is_float, weight, taps, j, 2, out);
    for (; j < span; j += 8) /* The last vector overlaps rather than read past the row. */
        blend_rows(row, row_bytes, is_float, weight, taps, j + 8 > span ? span - 8 : j, 1, out);
}

static float resample(const fp_pixels *in, const fp_filter *x, const fp_filter *y, int root,
                      float *out, ptrdiff_t out_stride, float *scratch) {
    const ptrdiff_t channels = in->n_channels, span = (in->width * channels + 7) & ~7;
    float *rows = scratch, *columns = scratch + 8 * span;
    const float red = in->luma[0], green = in->luma[1], blue = in->luma[2];
    f8 total = {0};
    UNROLLED_FOR(r, 8) F8(rows + (r + 1) * span - 8) = total;
    /* Eight rows at a time, transposed, so that the horizontal filter is a vector loop too. */
    for (ptrdiff_t top = 0; top < y->n_outputs; top += 8) {
        for (ptrdiff_t r = 0; r < 8; r++) {
            if (top + r >= y->n_outputs) memset(rows + r * span, 0, span * sizeof(float));
            else if (in->is_float) filter_row(in, 1, y, top + r, rows + r * span);
            else filter_row(in, 0, y, top + r, rows + r * span);
        }
        for (ptrdiff_t j = 0; j < span; j += 8) transpose_8x8(rows + j, span, columns + 8 * j);
        if (channels > 1)
            for (ptrdiff_t j = 0, width = in->width; j < width; j++) {
                const float *pixel = columns + 8 * j * channels;
                F8(columns + 8 * j) = red * F8(pixel) + green * F8(pixel + 8) + blue * F8(pixel + 16);
            }
        for (ptrdiff_t i = 0, taps = x->n_taps, count = x->n_outputs; i < count; i++) {
            const float *gray = columns + 8 * x->first[i], *weight = x->weights + i * taps;
            f8 v = {0};
            for (ptrdiff_t k = 0; k < taps; k++) v += weight[k] * F8(gray + 8 * k);
            if (root) v = (f8)((i8)square_root(absolute(v)) | ((i8)v & INT32_MIN));
            total += absolute(v);
            F8(out + i * out_stride + top) = v;
        }
    }
    float sum = 0;
    UNROLLED_FOR(k, 8) sum += total[k];
    return sum;
}

/* Differences within the filters' rounding count as none, so a flat window stays flat. */
INLINE f8 subtract_above_rounding(f8 a, f8 b) {
    f8 d = a - b;
    return (f8)((i8)d & ((i8)(absolute(a + b) * 2e-6f - absolute(d)) >> 31));
}

/* A wide vector holds the 8 values of one grid row or, with AVX-512, those of two rows. */
#ifdef __AVX512F__
enum { WIDE_ROWS = 2 };
typedef float wide __attribute__((vector_size(64), aligned(4), may_alias));
INLINE wide wide_maximum(wide a, wide b) { return _mm512_max_ps(a, b); }
INLINE wide wide_absolute(wide v) { return _mm512_abs_ps(v); }
INLINE wide repeat_for_rows(f8 v) { return _mm512_broadcast_f32x8(v); }
INLINE wide broadcast_rows(const float *values, int row) {
    const __m512i lanes = _mm512_set_epi32(1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0);
    return _mm512_permutexvar_ps(_mm512_add_epi32(lanes, _mm512_set1_epi32(row)),
                                 _mm512_castps256_ps512(F8(values)));
}
#else
enum { WIDE_ROWS = 1 };
typedef f8 wide;
INLINE wide wide_maximum(wide a, wide b) { return maximum(a, b); }
INLINE wide wide_absolute(wide v) { return absolute(v); }
INLINE wide repeat_for_rows(f8 v) { return v; }
INLINE wide broadcast_rows(const float *values, int row) { return values[row] - (f8){0}; }
#endif
#define WIDE(p) (*(wide *)(p))

/* A gradient is split between the two directions on either side of it. With d the bin width, a
 * direction's vote is (part along it) - cot(d) |part across it|, where that is positive. */
INLINE void bin_columns(const float *grid, ptrdiff_t stride, ptrdiff_t n_columns,
                        const float *directions, const fp_vote_mode mode, float *out,
                        ptrdiff_t out_stride) {
    enum { BLOCK = 32 };
    const wide along_x = repeat_for_rows(F8(directions));
    const wide along_y = repeat_for_rows(F8(directions + 8));
    const wide across_x = repeat_for_rows(F8(directions + 16));
    const wide across_y = repeat_for_rows(F8(directions + 24)), zero = {0};
    float x_gradients[BLOCK][8], y_gradients[BLOCK][8];
    for (ptrdiff_t start = 0; start < n_columns; start += BLOCK) {
        const ptrdiff_t count = n_columns - start < BLOCK ? n_columns - start : BLOCK;
        for (ptrdiff_t i = 0; i < count; i++) {
            const float *point = grid + (start + i) * stride;
            F8(x_gradients[i]) = subtract_above_rounding(F8(point + stride), F8(point - stride));
            F8(y_gradients[i]) = subtract_above_rounding(F8(point + 1), F8(point - 1));
        }
        for (ptrdiff_t i = 0; i < count; i++, out += out_stride) UNROLLED_FOR(r, 8 / WIDE_ROWS) {
            const int row = r * WIDE_ROWS;
            const wide x = broadcast_rows(x_gradients[i], row);
            const wide y = broadcast_rows(y_gradients[i], row);
            const wide along = x * along_x + y * along_y;
            const wide across = wide_absolute(x * across_x + y * across_y);
            const wide forward = mode == FP_VOTE_UNSIGNED ? wide_absolute(along) : along;
            WIDE(out + 8 * row) = wide_maximum(forward - across, zero);
            if (mode == FP_VOTE_BOTH) WIDE(out + 8 * row + 64) = wide_maximum(-along - across, zero);
        }
    }
}

static void bin_orientations(const float *grid, ptrdiff_t stride, ptrdiff_t n_columns,
                             const float *directions, fp_vote_mode mode, float *out,
                             ptrdiff_t out_stride) {
#define BIN_COLUMNS(constant) \
    if (mode == constant) bin_columns(grid, stride, n_columns, directions, constant, out, out_stride)
    BIN_COLUMNS(FP_VOTE_UNSIGNED);
    BIN_COLUMNS(FP_VOTE_FORWARD);
    BIN_COLUMNS(FP_VOTE_BOTH);
#undef BIN_COLUMNS
}

INLINE void pool_items(const float *in, ptrdiff_t stride, ptrdiff_t item_stride, const int n_items,
                       const float *weight, ptrdiff_t taps, int accumulate, float *out) {
    f8 acc[8] = {{0}};
    if (accumulate) UNROLLED_FOR(v, n_items) acc[v] = F8(out + 8 * v);
    for (ptrdiff_t k = 0; k < taps; k++, in += stride)
        UNROLLED_FOR(v, n_items) acc[v] += weight[k] * F8(in + v * item_stride);
    UNROLLED_FOR(v, n_items) F8(out + 8 * v) = acc[v];
}

/* The part of each unit interval [position, position + 1) that lies in [low, high). */
INLINE f8 compute_coverage(f8 position, float low, float high) {
    const f8 zero = {0};
    return maximum(1 - maximum(low - position, zero) - maximum(position + 1 - high, zero), zero);
}

static void pool_cells(const float *in, ptrdiff_t length, ptrdiff_t stride, ptrdiff_t n_items,
                 ptrdiff_t item_stride, const fp_cells *cells, int accumulate, float *out) {
    const float size = cells->size, begin = cells->origin, end = begin + cells->count * size;
    const float overlap = cells->smooth ? size / 2 : 0, slope = 1 / size;
    const f8 steps = {0, 1, 2, 3, 4, 5, 6, 7}, zero = {0};
    for (int c = 0; c < cells->count; c++, out += 8 * n_items) {
        float low = begin + c * size - overlap, high = low + size + 2 * overlap, weight[16];
        const float middle = (low + high) / 2;
        low = low > begin ? low : begin;
        high = high < end ? high : end;
        const ptrdiff_t first = low > 0 ? (ptrdiff_t)low : 0;
        const ptrdiff_t stop = high < length ? (ptrdiff_t)ceilf(high) : length;
        if (first >= stop && !accumulate) memset(out, 0, 8 * n_items * sizeof(float));
        for (ptrdiff_t k = first; k < stop; k += 16) {
            UNROLLED_FOR(h, 2) {
                f8 position = steps + (float)(k + 8 * h), w = compute_coverage(position, low, high);
                if (cells->smooth) w *= maximum(1 - absolute(position + 0.5f - middle) * slope, zero);
                F8(weight + 8 * h) = w;
            }
            const ptrdiff_t taps = stop - k < 16 ? stop - k : 16;
            ptrdiff_t v = 0;
#define ITEMS(n) for (; v + n <= n_items; v += n) \
    pool_items(in + k * stride + v * item_stride, stride, item_stride, n, weight, taps, \
               accumulate || k > first, out + 8 * v)
            ITEMS(8); ITEMS(4); ITEMS(1);
#undef ITEMS
        }
    }
}

INLINE f8 clamp_vector(f8 v, float high) {
    const f8 zero = {0};
    return high - maximum(high - maximum(v, zero), zero);
}

/* Loads in[index[k]] to lane k of `first`, and the float after it to lane k of `second`. */
INLINE void gather_pairs(const float *in, const int32_t *index, f8 *first, f8 *second) {
    typedef double pair __attribute__((aligned(4), may_alias));
    typedef double pair4 __attribute__((vector_size(32)));
#define PAIR(k) *(const pair *)(in + index[k])
    const f8 low = (f8)(pair4){PAIR(0), PAIR(1), PAIR(4), PAIR(5)};
    const f8 high = (f8)(pair4){PAIR(2), PAIR(3), PAIR(6), PAIR(7)};
#undef PAIR
    *first = SHUFFLE(low, high, 0, 2, 8, 10, 4, 6, 12, 14);
    *second = SHUFFLE(low, high, 1, 3, 9, 11, 5, 7, 13, 15);
}

static float warp(const float *in, ptrdiff_t in_size, ptrdiff_t in_stride,
                  const fp_similarity *transform, ptrdiff_t size, float *out,
                  ptrdiff_t out_stride) {
    enum { BLOCK = 32 };
    const fp_similarity t = *transform;
    const f8 lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    const float last = in_size - 1.01f;
    f8 total = {0}, x_fractions[BLOCK], y_fractions[BLOCK];
    int32_t indices[BLOCK][8] __attribute__((aligned(32)));
    for (ptrdiff_t top = 0; top < size; top += 8) {
        const f8 rows = lanes + (float)top;
        const i8 is_inside = rows < (float)size;
        /* Two loops over a block, so that the indices reach the integer unit through memory. */
        for (ptrdiff_t start = 0; start < size; start += BLOCK) {
            const int count = size - start < BLOCK ? size - start : BLOCK;
            for (int i = 0; i < count; i++) {
                const f8 x = clamp_vector(t.x + (int)(start + i) * t.cosine - rows * t.sine, last);
                const f8 y = clamp_vector(t.y + (int)(start + i) * t.sine + rows * t.cosine, last);
                const i8 column = __builtin_convertvector(x, i8);
                const i8 row = __builtin_convertvector(y, i8), index = column * (int)in_stride + row;
                x_fractions[i] = x - __builtin_convertvector(column, f8);
                y_fractions[i] = y - __builtin_convertvector(row, f8);
                memcpy(indices[i], &index, sizeof(index));
            }
            for (int i = 0; i < count; i++) {
                f8 left, left_below, right, right_below;
                gather_pairs(in, indices[i], &left, &left_below);
                gather_pairs(in + in_stride, indices[i], &right, &right_below);
                left += y_fractions[i] * (left_below - left);
                right += y_fractions[i] * (right_below - right);
                left += x_fractions[i] * (right - left);
                total += (f8)((i8)absolute(left) & is_inside);
                F8(out + (start + i) * out_stride + top) = left;
            }
        }
    }
    float sum = 0;
    UNROLLED_FOR(k, 8) sum += total[k];
    return sum;
}

/* Writes x / unit, rounded, and returns the unit. With 12 bits, 8,192 products of a value and an
 * int8 weight cannot overflow int32. */
INLINE float quantize_inputs(const float *x, ptrdiff_t n_inputs, int16_t *out) {
    f8 largest = {0};
    float limit = 1e-30f;
    for (ptrdiff_t j = 0; j < n_inputs; j += 8) largest = maximum(largest, absolute(F8(x + j)));
    UNROLLED_FOR(k, 8) limit = largest[k] > limit ? largest[k] : limit;
    const float scale = 2047 / limit;
    VECTORIZED_FOR(j, n_inputs) out[j] = (int32_t)(x[j] * scale + copysignf(0.5f, x[j]));
    return 1 / scale;
}

/* For each lane, two consecutive weights times the two int16 inputs that `inputs` packs. */
#if defined(__AVX512BW__)
typedef int32_t int_vector __attribute__((vector_size(64)));
INLINE int_vector multiply_pairs(const int8_t *weights, int32_t inputs) {
    const __m512i wide = _mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i_u *)weights));
    return (int_vector)_mm512_madd_epi16(wide, _mm512_set1_epi32(inputs));
}
#elif defined(__AVX2__)
typedef int32_t int_vector __attribute__((vector_size(32)));
INLINE int_vector multiply_pairs(const int8_t *weights, int32_t inputs) {
    const __m256i wide = _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i_u *)weights));
    return (int_vector)_mm256_madd_epi16(wide, _mm256_set1_epi32(inputs));
}
#elif defined(__SSE2__)
typedef int32_t int_vector __attribute__((vector_size(16)));
INLINE int_vector multiply_pairs(const int8_t *weights, int32_t inputs) {
    const __m128i bytes = _mm_loadl_epi64((const __m128i_u *)weights);
    const __m128i wide = _mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);
    return (int_vector)_mm_madd_epi16(wide, _mm_set1_epi32(inputs));
}
#else
typedef int32_t int_vector __attribute__((vector_size(16)));
INLINE int_vector multiply_pairs(const int8_t *weights, int32_t inputs) {
    int16_t pair[2];
    int_vector sums = {0};
    memcpy(pair, &inputs, sizeof(pair));
    UNROLLED_FOR(k, 4) sums[k] = weights[2 * k] * pair[0] + weights[2 * k + 1] * pair[1];
    return sums;
}
#endif

static void multiply_int8(const int8_t *weights, ptrdiff_t n_panels, const float *x,
                          ptrdiff_t n_inputs, float *out, int16_t *scratch) {
    enum { LANES = sizeof(int_vector) / sizeof(int32_t), VECTORS = FP_PANEL_WIDTH / LANES };
    const float unit = quantize_inputs(x, n_inputs, scratch);
    for (ptrdiff_t panel = 0; panel < n_panels; panel++, out += FP_PANEL_WIDTH) {
        int_vector sums[VECTORS] = {{0}};
        int32_t inputs, totals[FP_PANEL_WIDTH];
        for (ptrdiff_t j = 0; j < n_inputs; j += 2, weights += 2 * FP_PANEL_WIDTH) {
            memcpy(&inputs, scratch + j, sizeof(inputs));
            UNROLLED_FOR(v, VECTORS) sums[v] += multiply_pairs(weights + 2 * LANES * v, inputs);
        }
        memcpy(totals, sums, sizeof(totals));
        VECTORIZED_FOR(k, FP_PANEL_WIDTH) out[k] = totals[k] * unit;
    }
}

const fp_image_kernels LEVEL_NAME(fp_get_image_kernels) = {
    resample, warp, bin_orientations, pool_cells, multiply_int8};
