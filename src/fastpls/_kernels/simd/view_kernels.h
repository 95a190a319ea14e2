/* Kernels that center a matrix view while they read it. matrix.c includes this file once for each
 * REAL. */

#define CENTERED_VECTOR(r, j) \
    (mode == CENTER_PER_POSITION ? AT(lines + (r) * stride + (j)) - AT(center + (j)) \
                                 : AT(lines + (r) * stride + (j)) - line_center[r])

/* The values of a line from `head` to `body_end` are read as whole, aligned vectors. Those before
 * and after are read as the first and the last vector of the line, with the overlap masked out. */
typedef struct {
    ptrdiff_t head, body_end;
    VECTOR head_accumulator, tail_accumulator;
} NAME(line_layout);

INLINE NAME(line_layout) NAME(make_line_layout)(const fp_matrix_view *view) {
    const ptrdiff_t n = view->line_length;
    const int can_align = view->stride % LANES == 0 && n >= 16 * LANES;
    const ptrdiff_t head = can_align ? -(uintptr_t)view->data % VECTOR_BYTES / sizeof(REAL) : 0;
    return (NAME(line_layout)){head, n - (n - head) % LANES, {0}, {0}};
}

/* fused_gemv for `group_size` lines from line i, `gap` apart, of at least LANES values. The second
 * product runs backward, so it starts with the values that are still in the L1 cache. */
INLINE void NAME(fused_gemv_group)(const fp_matrix_view *view, ptrdiff_t i, ptrdiff_t gap,
                                   const int group_size, const int mode, const REAL *x,
                                   const double *gain, const double *bias, double *dots, REAL *sum,
                                   NAME(line_layout) *layout) {
    const ptrdiff_t n = view->line_length, stride = view->stride * gap;
    const ptrdiff_t head = layout->head, body_end = layout->body_end, tail = n - LANES;
    const REAL *lines = (const REAL *)view->data + i * view->stride;
    const REAL *center = (const REAL *)view->center;
    static const REAL masks[48] = {[16 ... 31] = 1};
    REAL line_center[8], dot[8] = {0}, factor[8];
    UNROLLED_FOR(r, group_size) line_center[r] = mode == CENTER_PER_LINE ? center[i + r * gap] : 0;
    if (x) {
        VECTOR total[8] = {{0}}, run[8] = {{0}};
        const ptrdiff_t run_length = (sum ? 32 : 8) * LANES;
        for (ptrdiff_t j = head; j < body_end;) {
            for (const ptrdiff_t stop = MIN(j + run_length, body_end); j < stop; j += LANES)
                UNROLLED_FOR(r, group_size) run[r] += CENTERED_VECTOR(r, j) * AT(x + j);
            UNROLLED_FOR(r, group_size) { /* The rounding error starts the next run. */
                const VECTOR next = total[r] + run[r];
                run[r] -= next - total[r];
                total[r] = next;
            }
        }
        if (head) {
            const VECTOR masked = AT(x) * AT(masks + 32 - head);
            UNROLLED_FOR(r, group_size) total[r] += CENTERED_VECTOR(r, 0) * masked;
        }
        if (body_end < n) {
            const VECTOR masked = AT(x + tail) * AT(masks + 16 - LANES + n - body_end);
            UNROLLED_FOR(r, group_size) total[r] += CENTERED_VECTOR(r, tail) * masked;
        }
        UNROLLED_FOR(r, group_size) dots[i + r * gap] = dot[r] = NAME(horizontal_sum)(total[r]);
    }
    if (!sum) return;
    UNROLLED_FOR(r, group_size)
        factor[r] = (REAL)((x ? gain[i + r * gap] * dot[r] : 0) + bias[i + r * gap]);
#define ADD_TERMS(target, j) do { \
        VECTOR terms = CENTERED_VECTOR(0, j) * factor[0]; \
        UNROLLED_FOR(r, group_size - 1) terms += CENTERED_VECTOR(r + 1, j) * factor[r + 1]; \
        target += terms; \
    } while (0)
    if (head) ADD_TERMS(layout->head_accumulator, 0);
    if (body_end < n) ADD_TERMS(layout->tail_accumulator, tail);
    const ptrdiff_t step = x ? -LANES : LANES;
    for (ptrdiff_t k = head, j = x ? body_end - LANES : head; k < body_end; k += LANES, j += step)
        ADD_TERMS(AT(sum + j), j);
#undef ADD_TERMS
}
#undef CENTERED_VECTOR

/* fused_gemv for line i, which is shorter than one vector. */
INLINE void NAME(fused_gemv_short_line)(const fp_matrix_view *view, ptrdiff_t i, const REAL *x,
                                        const double *gain, const double *bias, double *dots,
                                        REAL *sum) {
    const ptrdiff_t n = view->line_length, center_step = view->center && !view->is_column_major;
    const REAL zero = 0, *line = (const REAL *)view->data + i * view->stride;
    const REAL *center = view->center ? (const REAL *)view->center + i * !center_step : &zero;
    REAL dot = 0;
    if (x) {
        for (ptrdiff_t j = 0; j < n; j++) dot += (line[j] - center[j * center_step]) * x[j];
        dots[i] = dot;
    }
    if (!sum) return;
    const REAL factor = (REAL)((x ? gain[i] * dot : 0) + bias[i]);
    for (ptrdiff_t j = 0; j < n; j++) sum[j] += (line[j] - center[j * center_step]) * factor;
}

/* Moves `partial` and the accumulators to `sum`. The rounding error starts the next `partial`. */
static __attribute__((noinline)) void NAME(flush_partial_sums)(ptrdiff_t n, REAL *partial,
                                                               NAME(line_layout) *layout,
                                                               double *sum) {
    for (ptrdiff_t j = 0; j < layout->head; j++) partial[j] += layout->head_accumulator[j];
    for (ptrdiff_t j = layout->body_end; j < n; j++)
        partial[j] += layout->tail_accumulator[LANES - n + j];
    layout->head_accumulator = layout->tail_accumulator = (VECTOR){0};
    VECTORIZED_FOR(j, n) {
        const double total = sum[j] + partial[j];
        partial[j] = sizeof(REAL) == sizeof(double) ? partial[j] - (total - sum[j]) : 0;
        sum[j] = total;
    }
}

static void NAME(fused_gemv)(const fp_matrix_view *view, const REAL *x, const double *gain,
                             const double *bias, double *dots, double *sum, REAL *scratch) {
    REAL *partial = sum ? scratch : NULL;
    if (sum) memset(partial, 0, view->line_length * sizeof(REAL));
    /* Short runs with compensated summation keep the rounding error independent of n_lines.
     * Without x the product is Y'X, whose rounding error matters most. */
    const ptrdiff_t run_length = x ? 256 : 64;
    ptrdiff_t done = 0, pending = 0;
    NAME(line_layout) layout = NAME(make_line_layout)(view);
#define FLUSH_AFTER(n_lines) \
    if (sum && (pending += n_lines) >= run_length) \
        NAME(flush_partial_sums)(view->line_length, partial, &layout, sum), pending = 0
#define GROUPS(size, mode) FOR_INTERLEAVED_LINES(done, view->n_lines, size, i, gap) { \
        NAME(fused_gemv_group)(view, i, gap, size, mode, x, gain, bias, dots, partial, &layout); \
        FLUSH_AFTER(size); \
    }
    if (view->line_length < LANES) {
        for (; done < view->n_lines; done++) {
            NAME(fused_gemv_short_line)(view, done, x, gain, bias, dots, partial);
            FLUSH_AFTER(1);
        }
    } else if (!view->center) {
        GROUPS(8, UNCENTERED) GROUPS(1, UNCENTERED)
    } else if (view->is_column_major) {
        GROUPS(6, CENTER_PER_LINE) GROUPS(1, CENTER_PER_LINE)
    } else {
        GROUPS(8, CENTER_PER_POSITION) GROUPS(1, CENTER_PER_POSITION)
    }
#undef GROUPS
#undef FLUSH_AFTER
    if (pending) NAME(flush_partial_sums)(view->line_length, partial, &layout, sum);
}

INLINE void NAME(combine_row_group)(const fp_matrix_view *view, ptrdiff_t i, ptrdiff_t gap,
                                    const int group_size, const int k, const double *factors,
                                    ptrdiff_t factor_stride, REAL *partials,
                                    ptrdiff_t partial_stride) {
    const ptrdiff_t n = view->line_length, stride = view->stride * gap;
    const REAL *rows = (const REAL *)view->data + i * view->stride;
    const REAL *center = (const REAL *)view->center;
    REAL factor[3][8];
    UNROLLED_FOR(v, k) UNROLLED_FOR(r, group_size)
        factor[v][r] = (REAL)factors[v * factor_stride + i + r * gap];
    ptrdiff_t j = 0;
    for (; j + LANES <= n; j += LANES) {
        VECTOR terms[3] = {{0}};
        UNROLLED_FOR(r, group_size) {
            const VECTOR values = AT(rows + r * stride + j) - AT(center + j);
            UNROLLED_FOR(v, k) terms[v] += values * factor[v][r];
        }
        UNROLLED_FOR(v, k) AT(partials + v * partial_stride + j) += terms[v];
    }
    for (; j < n; j++) UNROLLED_FOR(v, k) {
        REAL terms = 0;
        UNROLLED_FOR(r, group_size) terms += (rows[r * stride + j] - center[j]) * factor[v][r];
        partials[v * partial_stride + j] += terms;
    }
}

static void NAME(thin_gemm)(const fp_matrix_view *view, ptrdiff_t k, const double *factors,
                            ptrdiff_t factor_stride, double *sums, REAL *scratch,
                            ptrdiff_t stride) {
    const ptrdiff_t n = view->line_length;
    NAME(line_layout) layout = {0, n, {0}, {0}};
    ptrdiff_t done = 0, pending = 0;
    memset(scratch, 0, k * stride * sizeof(REAL));
#define FLUSH() \
    for (ptrdiff_t v = 0; v < k; v++) \
        NAME(flush_partial_sums)(n, scratch + v * stride, &layout, sums + v * stride)
#define GROUPS(size, k) FOR_INTERLEAVED_LINES(done, view->n_lines, size, i, gap) { \
        NAME(combine_row_group)(view, i, gap, size, k, factors, factor_stride, scratch, stride); \
        if ((pending += size) >= 64) { FLUSH(); pending = 0; } \
    }
    if (k == 2) {
        GROUPS(MAX_GROUP_SIZE, 2) GROUPS(1, 2)
    } else {
        GROUPS(MAX_GROUP_SIZE, 3) GROUPS(1, 3)
    }
    FLUSH();
#undef GROUPS
#undef FLUSH
}

INLINE void NAME(accumulate_row_moments)(const fp_matrix_view *view, ptrdiff_t i, ptrdiff_t gap,
                                         const int group_size, const double *sample_weight,
                                         double *sums, double *squares) {
    const ptrdiff_t n = view->line_length, stride = view->stride * gap;
    const REAL *rows = (const REAL *)view->data + i * view->stride;
    const REAL *center = (const REAL *)view->center;
    double weight[8];
    UNROLLED_FOR(r, group_size) weight[r] = sample_weight ? sample_weight[i + r * gap] : 1;
    VECTORIZED_FOR(j, n) {
        double sum = sums[j], square = squares[j];
        UNROLLED_FOR(r, group_size) {
            const double deviation = (double)rows[r * stride + j] - center[j];
            const double weighted = weight[r] * deviation;
            sum += weighted;
            square += weighted * deviation;
        }
        sums[j] = sum;
        squares[j] = square;
    }
}

INLINE void NAME(accumulate_line_moments)(const REAL *line, ptrdiff_t n, double center,
                                          const double *sample_weight, double *sum,
                                          double *square) {
    enum { WIDTH = VECTOR_BYTES / sizeof(double) };
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES), aligned(8), may_alias));
    typedef REAL reals
        __attribute__((vector_size(WIDTH * sizeof(REAL)), aligned(sizeof(REAL)), may_alias));
    doubles sums[2] = {{0}}, squares[2] = {{0}};
    double line_sum = 0, line_square = 0;
    ptrdiff_t j = 0;
    for (; j + 2 * WIDTH <= n; j += 2 * WIDTH) UNROLLED_FOR(h, 2) {
        const reals values = *(const reals *)(line + j + WIDTH * h);
        const doubles deviation = __builtin_convertvector(values, doubles) - center;
        doubles weighted = deviation;
        if (sample_weight) weighted *= *(const doubles *)(sample_weight + j + WIDTH * h);
        sums[h] += weighted;
        squares[h] += weighted * deviation;
    }
    sums[0] += sums[1], squares[0] += squares[1];
    UNROLLED_FOR(k, WIDTH) line_sum += sums[0][k], line_square += squares[0][k];
    for (; j < n; j++) {
        const double deviation = line[j] - center;
        const double weighted = sample_weight ? sample_weight[j] * deviation : deviation;
        line_sum += weighted;
        line_square += weighted * deviation;
    }
    *sum += line_sum;
    *square += line_square;
}

static void NAME(accumulate_column_moments)(const fp_matrix_view *view, const double *sample_weight,
                                            double *sums, double *squares) {
    ptrdiff_t done = 0;
    if (view->is_column_major) {
        for (ptrdiff_t i = 0; i < view->n_lines; i++)
            NAME(accumulate_line_moments)((const REAL *)view->data + i * view->stride,
                                          view->line_length, ((const REAL *)view->center)[i],
                                          sample_weight, sums + i, squares + i);
        return;
    }
    FOR_INTERLEAVED_LINES(done, view->n_lines, 6, i, gap)
        NAME(accumulate_row_moments)(view, i, gap, 6, sample_weight, sums, squares);
    for (; done < view->n_lines; done++)
        NAME(accumulate_row_moments)(view, done, 1, 1, sample_weight, sums, squares);
}

INLINE void NAME(copy_lines_transposed)(const fp_matrix_view *view, ptrdiff_t i,
                                        const int group_size, const int is_column_major,
                                        const double *factor, REAL *out, ptrdiff_t out_stride) {
    typedef REAL group __attribute__((vector_size(8 * sizeof(REAL))));
    const ptrdiff_t n = view->line_length, stride = view->stride;
    const REAL *lines = (const REAL *)view->data + i * stride, *center = (const REAL *)view->center;
    const REAL *next_lines = i + 16 <= view->n_lines ? lines + 8 * stride : NULL;
    group line_center = {0};
    if (is_column_major) UNROLLED_FOR(r, group_size) line_center[r] = center[i + r];
    for (ptrdiff_t j = 0; j < n; j++) {
        if (next_lines) __builtin_prefetch(next_lines + (j & 7) * stride + (j & ~7));
#define LOAD(r) (r < group_size ? lines[r * stride + j] : 0)
        const group values = {LOAD(0), LOAD(1), LOAD(2), LOAD(3),
                              LOAD(4), LOAD(5), LOAD(6), LOAD(7)};
#undef LOAD
        const group result = (is_column_major ? values - line_center : values - center[j]) *
                             (factor ? (REAL)factor[j] : 1);
        memcpy(out + j * out_stride + i, &result, group_size * sizeof(REAL));
    }
}

/* Copying several lines at once keeps more memory reads in flight. */
INLINE void NAME(copy_lines)(const fp_matrix_view *view, ptrdiff_t i, const int group_size,
                             const int is_column_major, const double *factor, REAL *out,
                             ptrdiff_t out_stride) {
    const ptrdiff_t n = view->line_length, stride = view->stride;
    const ptrdiff_t prefetch_distance = i + 2 * group_size <= view->n_lines ? group_size : 0;
    const REAL *lines = (const REAL *)view->data + i * stride, *center = (const REAL *)view->center;
    REAL line_center[8], line_factor[8], *target = out + i * out_stride;
    UNROLLED_FOR(r, group_size) {
        line_center[r] = is_column_major ? center[i + r] : 0;
        line_factor[r] = factor ? (REAL)factor[i + r] : 1;
    }
    ptrdiff_t j = 0;
    for (; j + LANES <= n; j += LANES) UNROLLED_FOR(r, group_size) {
        const VECTOR values = AT(lines + r * stride + j);
        __builtin_prefetch(lines + (r + prefetch_distance) * stride + j, 0, 2);
        AT(target + r * out_stride + j) =
            (is_column_major ? values - line_center[r] : values - AT(center + j)) * line_factor[r];
    }
    for (; j < n; j++) UNROLLED_FOR(r, group_size)
        target[r * out_stride + j] =
            (lines[r * stride + j] - (is_column_major ? line_center[r] : center[j])) *
            line_factor[r];
}

static void NAME(copy_centered)(const fp_matrix_view *view, const double *factor, int transpose,
                                REAL *out, ptrdiff_t out_stride) {
    ptrdiff_t i = 0;
#define GROUPS(copy, size, is_column_major) \
    for (; i + size <= view->n_lines; i += size) \
        NAME(copy)(view, i, size, is_column_major, factor, out, out_stride)
#define LINES(copy) \
    if (view->is_column_major) { GROUPS(copy, 8, 1); GROUPS(copy, 1, 1); } \
    else { GROUPS(copy, 8, 0); GROUPS(copy, 1, 0); }
    if (transpose) { LINES(copy_lines_transposed) } else { LINES(copy_lines) }
#undef LINES
#undef GROUPS
}
