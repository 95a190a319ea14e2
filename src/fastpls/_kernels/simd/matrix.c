/* Instantiates the matrix kernels for float and double at one SIMD level. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "matrix.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define LANES ((int)(VECTOR_BYTES / sizeof(REAL)))
/* The most rows whose accumulators or factors fit in the vector registers: 32 of them, or 16. */
#if VECTOR_BYTES == 64 || defined(__aarch64__)
#define MAX_GROUP_SIZE 8
#else
#define MAX_GROUP_SIZE 4
#endif
#define NAME(name) CONCATENATE(name, REAL)
#define VECTOR NAME(vector)
#define AT(pointer) (*(VECTOR *)(pointer))

/* Advances `done` toward `n_lines` in groups of `group_size` lines: i, i + gap, i + 2 gap, ...
 * Each line of a group continues into a line of the next group, so the hardware prefetcher sees a
 * few long streams. An odd gap distributes them over the cache sets. */
#define FOR_INTERLEAVED_LINES(done, n_lines, group_size, i, gap) \
    for (ptrdiff_t gap; (gap = (((n_lines) - done) / (group_size) - 1) | 1) > 0; \
         done += gap * (group_size)) \
        for (ptrdiff_t i = done; i < done + gap; i++)

enum { UNCENTERED, CENTER_PER_POSITION, CENTER_PER_LINE };

/* Prefetches a matrix view in small steps. Addresses past the view have no effect. */
typedef struct { uintptr_t address, line_end, line_bytes, stride, step; } prefetcher;

INLINE prefetcher make_prefetcher(const fp_matrix_view *view, ptrdiff_t n_steps) {
    const int is_empty = view->n_lines <= 0 || view->line_length <= 0;
    const uintptr_t line_bytes = is_empty ? 0 : view->line_length * view->itemsize + 63;
    const uintptr_t start = (uintptr_t)view->data;
    const uintptr_t step = (line_bytes * view->n_lines + n_steps - 1) / n_steps;
    return (prefetcher){start, start + line_bytes, line_bytes, view->stride * view->itemsize,
                        MIN(step, 64)};
}

INLINE void prefetch_step(prefetcher *state) {
    __builtin_prefetch((const void *)state->address, 0, 2);
    if (__builtin_expect((state->address += state->step) > state->line_end, 0))
        state->address = (state->line_end += state->stride) - state->line_bytes;
}

#define REAL float
#define BITS uint32_t
#include "vector_kernels.h"
#include "view_kernels.h"
#include "product_kernels.h"
#undef REAL
#undef BITS

#define REAL double
#define BITS uint64_t
#include "vector_kernels.h"
#include "view_kernels.h"
#include "product_kernels.h"

#define KERNELS(real) { \
    fused_gemv_##real, thin_gemm_##real, accumulate_column_moments_##real, copy_centered_##real, \
    compensated_gemv_##real, accumulate_symmetric_products_##real, small_gemm_##real, \
    packed_gemm_##real, tile_gemm_##real, tile_syrk_##real, apply_rbf_##real, dot_##real, \
    sum_scaled_squares_##real, add_combination_##real, accumulate_##real, multiply_elements_##real}

const fp_matrix_kernels LEVEL_NAME(fp_get_matrix_kernels) = {KERNELS(float), KERNELS(double)};
