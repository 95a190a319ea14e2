/* Single-threaded matrix products. matrix.c includes this file once for each REAL. */

INLINE void NAME(multiply_small_block)(const int m, const int n, ptrdiff_t k, const REAL *a,
                                       ptrdiff_t lda, const REAL *b, ptrdiff_t ldb, REAL *c,
                                       ptrdiff_t ldc) {
    VECTOR sums[4][4] = {{{0}}};
    REAL results[4][4];
    ptrdiff_t t = 0;
    for (; t + LANES <= k; t += LANES)
        UNROLLED_FOR(j, n) UNROLLED_FOR(i, m)
            sums[i][j] += AT(a + i * lda + t) * AT(b + j * ldb + t);
    UNROLLED_FOR(i, m) UNROLLED_FOR(j, n) results[i][j] = NAME(horizontal_sum)(sums[i][j]);
    for (; t < k; t++)
        UNROLLED_FOR(i, m) UNROLLED_FOR(j, n) results[i][j] += a[i * lda + t] * b[j * ldb + t];
    UNROLLED_FOR(i, m) UNROLLED_FOR(j, n) c[i * ldc + j] = results[i][j];
}

static void NAME(small_gemm)(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const REAL *a, ptrdiff_t lda,
                             const REAL *b, ptrdiff_t ldb, REAL *c, ptrdiff_t ldc) {
    ptrdiff_t i = 0, j;
#define BLOCKS(height, width) \
    for (; j + width <= n; j += width) \
        NAME(multiply_small_block)(height, width, k, a + i * lda, lda, b + j * ldb, ldb, \
                                   c + i * ldc + j, ldc)
    for (; (n < 4 || MAX_GROUP_SIZE == 8) && i + 4 <= m; i += 4) {
        j = 0;
        if (MAX_GROUP_SIZE == 8) BLOCKS(4, 4);
        BLOCKS(4, 2);
        BLOCKS(4, 1);
    }
    for (; i + 2 <= m; i += 2) { j = 0; BLOCKS(2, 4); BLOCKS(2, 1); }
    for (; i < m; i++) { j = 0; BLOCKS(1, 4); BLOCKS(1, 1); }
#undef BLOCKS
}

/* The accumulators of one block, BLOCK_HEIGHT rows of 3 vectors, fill the vector registers. */
#define BLOCK_HEIGHT MAX_GROUP_SIZE
#define STRIP_WIDTH (3 * LANES)

/* c (BLOCK_HEIGHT, n_vectors LANES) = alpha a b + beta c, where a[i][t] is at
 * a + i a_row_stride + t a_column_stride. `next` may be NULL. */
INLINE void NAME(multiply_block)(const int n_vectors, ptrdiff_t k, REAL alpha, const REAL *a,
                                 ptrdiff_t a_row_stride, ptrdiff_t a_column_stride, const REAL *b,
                                 ptrdiff_t ldb, REAL beta, REAL *c, ptrdiff_t ldc,
                                 prefetcher *next) {
    VECTOR sums[BLOCK_HEIGHT][3];
    UNROLLED_FOR(r, BLOCK_HEIGHT) UNROLLED_FOR(v, n_vectors) {
        sums[r][v] = (VECTOR){0};
        if (!next) __builtin_prefetch(c + r * ldc + v * LANES, 1);
    }
    for (ptrdiff_t t = 0; t < k; t++, a += a_column_stride, b += ldb) {
        if (next) prefetch_step(next);
        UNROLLED_FOR(r, BLOCK_HEIGHT) UNROLLED_FOR(v, n_vectors)
            sums[r][v] += a[r * a_row_stride] * AT(b + v * LANES);
    }
    if (beta == 0) {
        UNROLLED_FOR(r, BLOCK_HEIGHT) UNROLLED_FOR(v, n_vectors)
            AT(c + r * ldc + v * LANES) = alpha * sums[r][v];
    } else {
        UNROLLED_FOR(r, BLOCK_HEIGHT) UNROLLED_FOR(v, n_vectors)
            AT(c + r * ldc + v * LANES) = alpha * sums[r][v] + beta * AT(c + r * ldc + v * LANES);
    }
}

#define MULTIPLY_BLOCK(width, ...) \
    ((width) <= LANES       ? NAME(multiply_block)(1, __VA_ARGS__) \
     : (width) <= 2 * LANES ? NAME(multiply_block)(2, __VA_ARGS__) \
                            : NAME(multiply_block)(3, __VA_ARGS__))

static void NAME(tile_gemm)(ptrdiff_t m, ptrdiff_t n, ptrdiff_t k, const REAL *a, ptrdiff_t lda,
                            const REAL *tile, ptrdiff_t stride, REAL *c,
                            const fp_matrix_view *next) {
    const ptrdiff_t n_strips = (n + STRIP_WIDTH - 1) / STRIP_WIDTH;
    prefetcher state = make_prefetcher(next, k * n_strips * m / BLOCK_HEIGHT);
    for (ptrdiff_t j = 0; j < n; j += STRIP_WIDTH)
        for (ptrdiff_t i = 0; i < m; i += BLOCK_HEIGHT)
            MULTIPLY_BLOCK(n - j, k, 1, a + i * lda, lda, 1, tile + j, stride, 0, c + i * n + j, n,
                           &state);
}

static void NAME(tile_syrk)(ptrdiff_t n, ptrdiff_t k, const REAL *tile, ptrdiff_t stride, REAL *c,
                            const fp_matrix_view *next) {
    const ptrdiff_t n_strips = (n + STRIP_WIDTH - 1) / STRIP_WIDTH;
    prefetcher state = make_prefetcher(next, k * n_strips * (n / 2 + BLOCK_HEIGHT) / BLOCK_HEIGHT);
    for (ptrdiff_t j = 0; j < n; j += STRIP_WIDTH)
        for (ptrdiff_t i = j - j % BLOCK_HEIGHT; i < n; i += BLOCK_HEIGHT)
            MULTIPLY_BLOCK(i + BLOCK_HEIGHT - j, k, 1, tile + i, 1, stride, tile + j, stride, 1,
                           c + i * n + j, n, &state);
}

/* A packed strip of b, STRIP_DEPTH x STRIP_WIDTH, stays in the L1 cache or near it, and
 * PANEL_HEIGHT x STRIP_DEPTH values of a stay in the L2 cache. */
#define STRIP_DEPTH 256
#define PANEL_HEIGHT (VECTOR_BYTES == 64 ? 256 : 128)

/* strip[t][j] = b[j][t] for j < 4. */
INLINE void NAME(transpose_four_rows)(ptrdiff_t depth, const REAL *b, ptrdiff_t ldb, REAL *strip) {
    typedef REAL quad
        __attribute__((vector_size(4 * sizeof(REAL)), aligned(sizeof(REAL)), may_alias));
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
    typedef BITS indices __attribute__((vector_size(4 * sizeof(REAL))));
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (indices){__VA_ARGS__})
#endif
    ptrdiff_t t = 0;
    for (; t + 4 <= depth; t += 4) {
        quad rows[4], pairs[4];
        UNROLLED_FOR(r, 4) rows[r] = *(const quad *)(b + r * ldb + t);
        UNROLLED_FOR(h, 2) {
            pairs[2 * h] = SHUFFLE(rows[2 * h], rows[2 * h + 1], 0, 4, 2, 6);
            pairs[2 * h + 1] = SHUFFLE(rows[2 * h], rows[2 * h + 1], 1, 5, 3, 7);
        }
        UNROLLED_FOR(h, 2) {
            *(quad *)(strip + (t + h) * STRIP_WIDTH) = SHUFFLE(pairs[h], pairs[h + 2], 0, 1, 4, 5);
            *(quad *)(strip + (t + h + 2) * STRIP_WIDTH) =
                SHUFFLE(pairs[h], pairs[h + 2], 2, 3, 6, 7);
        }
    }
    for (; t < depth; t++) UNROLLED_FOR(r, 4) strip[t * STRIP_WIDTH + r] = b[r * ldb + t];
#undef SHUFFLE
}

/* Copies op(b) (depth, width) to `strip`, and pads its rows with zeros to whole vectors. */
static __attribute__((noinline)) void NAME(pack_strip)(int transpose, ptrdiff_t depth,
                                                       ptrdiff_t width, const REAL *b,
                                                       ptrdiff_t ldb, REAL *strip) {
    const ptrdiff_t body = width - width % LANES;
    ptrdiff_t j = 0;
    if (body < width)
        for (ptrdiff_t t = 0; t < depth; t++) AT(strip + t * STRIP_WIDTH + body) = (VECTOR){0};
    if (transpose) {
        for (; j + 4 <= width; j += 4)
            NAME(transpose_four_rows)(depth, b + j * ldb, ldb, strip + j);
    } else {
        for (ptrdiff_t t = 0; t < depth; t++) UNROLLED_FOR(v, 3)
            if (v * LANES < body)
                AT(strip + t * STRIP_WIDTH + v * LANES) = AT(b + t * ldb + v * LANES);
        j = body;
    }
    const ptrdiff_t row_stride = transpose ? 1 : ldb, column_stride = transpose ? ldb : 1;
    for (; j < width; j++)
        for (ptrdiff_t t = 0; t < depth; t++)
            strip[t * STRIP_WIDTH + j] = b[t * row_stride + j * column_stride];
}

/* c (height, width) = alpha a strip + beta c. Partial blocks go through padded buffers. */
static __attribute__((noinline)) void NAME(multiply_strip)(
    ptrdiff_t height, ptrdiff_t width, ptrdiff_t depth, REAL alpha, const REAL *a,
    ptrdiff_t a_row_stride, ptrdiff_t a_column_stride, const REAL *strip, REAL beta, REAL *c,
    ptrdiff_t ldc) {
    REAL padded_a[BLOCK_HEIGHT * STRIP_DEPTH], padded_c[BLOCK_HEIGHT * STRIP_WIDTH];
    for (ptrdiff_t i = 0; i < height; i += BLOCK_HEIGHT, c += BLOCK_HEIGHT * ldc) {
        const ptrdiff_t n_rows = MIN(BLOCK_HEIGHT, height - i);
        const int is_partial = n_rows < BLOCK_HEIGHT || width % LANES;
        const REAL *block = a + i * a_row_stride;
        if (n_rows < BLOCK_HEIGHT) {
            memset(padded_a, 0, BLOCK_HEIGHT * depth * sizeof(REAL));
            for (ptrdiff_t r = 0; r < n_rows; r++)
                for (ptrdiff_t t = 0; t < depth; t++)
                    padded_a[r * depth + t] = block[r * a_row_stride + t * a_column_stride];
            block = padded_a, a_row_stride = depth, a_column_stride = 1;
        }
        MULTIPLY_BLOCK(width, depth, alpha, block, a_row_stride, a_column_stride, strip,
                       STRIP_WIDTH, is_partial ? 0 : beta, is_partial ? padded_c : c,
                       is_partial ? STRIP_WIDTH : ldc, NULL);
        for (ptrdiff_t r = 0; is_partial && r < n_rows; r++) {
            REAL *row = c + r * ldc;
            if (beta == 0) {
                memcpy(row, padded_c + r * STRIP_WIDTH, width * sizeof(REAL));
            } else {
                VECTORIZED_FOR(j, width) row[j] = padded_c[r * STRIP_WIDTH + j] + beta * row[j];
            }
        }
    }
}

static void NAME(packed_gemm)(int transpose_a, int transpose_b, ptrdiff_t m, ptrdiff_t n,
                              ptrdiff_t k, REAL alpha, const REAL *a, ptrdiff_t lda, const REAL *b,
                              ptrdiff_t ldb, REAL beta, REAL *c, ptrdiff_t ldc) {
    REAL strip[STRIP_DEPTH * STRIP_WIDTH] __attribute__((aligned(64)));
    const ptrdiff_t a_row_stride = transpose_a ? 1 : lda, a_column_stride = transpose_a ? lda : 1;
    const ptrdiff_t n_slices = k > 0 ? (k + STRIP_DEPTH - 1) / STRIP_DEPTH : 1;
    for (ptrdiff_t i = 0, height; i < m; i += height) {
        height = m - i < PANEL_HEIGHT * 3 / 2 ? m - i : PANEL_HEIGHT;
        for (ptrdiff_t slice = 0; slice < n_slices; slice++) {
            const ptrdiff_t t = k * slice / n_slices, depth = k * (slice + 1) / n_slices - t;
            for (ptrdiff_t j = 0, width; j < n; j += width) {
                /* Two strips of 2 vectors need fewer loads than one of 3 and one of 1. */
                width = n - j <= 3 * LANES ? n - j : n - j <= 4 * LANES ? 2 * LANES : STRIP_WIDTH;
                NAME(pack_strip)(transpose_b, depth, width,
                                 b + (transpose_b ? j * ldb + t : t * ldb + j), ldb, strip);
                NAME(multiply_strip)(height, width, depth, alpha,
                                     a + i * a_row_stride + t * a_column_stride, a_row_stride,
                                     a_column_stride, strip, slice ? 1 : beta, c + i * ldc + j,
                                     ldc);
            }
        }
    }
}

#undef PANEL_HEIGHT
#undef STRIP_DEPTH
#undef MULTIPLY_BLOCK
#undef STRIP_WIDTH
#undef BLOCK_HEIGHT

/* The terms of `group_size` rows of a symmetric matrix, from row i, for two vectors. */
INLINE void NAME(accumulate_symmetric_rows)(const int group_size, const REAL *rows,
                                            ptrdiff_t stride, ptrdiff_t i, const REAL *x, REAL *y,
                                            ptrdiff_t vector_stride) {
    VECTOR dots[2][8] = {{{0}}};
    REAL factors[2][8];
    UNROLLED_FOR(v, 2) UNROLLED_FOR(r, group_size) factors[v][r] = x[v * vector_stride + i + r];
    ptrdiff_t body = 0;
    for (; body + LANES <= i; body += LANES) {
        VECTOR values[8];
        UNROLLED_FOR(r, group_size) values[r] = AT(rows + r * stride + body);
        UNROLLED_FOR(v, 2) {
            VECTOR sum = AT(y + v * vector_stride + body);
            UNROLLED_FOR(r, group_size) {
                dots[v][r] += values[r] * AT(x + v * vector_stride + body);
                sum += values[r] * factors[v][r];
            }
            AT(y + v * vector_stride + body) = sum;
        }
    }
    UNROLLED_FOR(r, group_size) {
        REAL totals[2];
        UNROLLED_FOR(v, 2) totals[v] = NAME(horizontal_sum)(dots[v][r]);
        for (ptrdiff_t j = body; j < i + r; j++) UNROLLED_FOR(v, 2) {
            totals[v] += rows[r * stride + j] * x[v * vector_stride + j];
            y[v * vector_stride + j] += rows[r * stride + j] * factors[v][r];
        }
        UNROLLED_FOR(v, 2)
            y[v * vector_stride + i + r] += totals[v] + rows[r * stride + i + r] * factors[v][r];
    }
}

static void NAME(accumulate_symmetric_products)(const REAL *panel, ptrdiff_t stride,
                                                ptrdiff_t start, ptrdiff_t stop, const REAL *x,
                                                REAL *y, ptrdiff_t vector_stride) {
    ptrdiff_t i = start;
    for (; i + MAX_GROUP_SIZE <= stop; i += MAX_GROUP_SIZE)
        NAME(accumulate_symmetric_rows)(MAX_GROUP_SIZE, panel + (i - start) * stride, stride, i, x,
                                        y, vector_stride);
    for (; i < stop; i++)
        NAME(accumulate_symmetric_rows)(1, panel + (i - start) * stride, stride, i, x, y,
                                        vector_stride);
}
