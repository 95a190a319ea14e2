/* SIMD kernels of the vision modules, as one dispatch table for each instruction set. */
#ifndef FASTPLS_IMAGE_KERNELS_H
#define FASTPLS_IMAGE_KERNELS_H
#include <stddef.h>
#include <stdint.h>

#include "simd.h"

enum { FP_RESAMPLE_SCRATCH_ROWS = 16 };
enum { FP_PANEL_WIDTH = 32 }; /* The outputs that one pass of `multiply_int8` accumulates. */

/* What `bin_orientations` computes for each of its 8 directions. */
typedef enum {
    FP_VOTE_UNSIGNED, /* The votes for the direction and for its opposite, summed. */
    FP_VOTE_FORWARD,  /* The vote for the direction alone. */
    FP_VOTE_BOTH      /* That, followed by a second block of votes for the opposites. */
} fp_vote_mode;

/* Output i is the sum over k < n_taps of weights[i n_taps + k] times input first[i] + k. */
typedef struct {
    ptrdiff_t n_outputs, n_taps;
    int *first;
    float *weights;
} fp_filter;

/* Rows of `width` pixels with interleaved uint8 or float channels; at least 8 values a row. */
typedef struct {
    const char *data;
    ptrdiff_t row_bytes, width, n_channels;
    int is_float;
    float luma[3];
} fp_pixels;

/* `count` cells of side `size` along one axis, the first starting at `origin`. */
typedef struct {
    float origin, size;
    int count, smooth;
} fp_cells;

/* Grid point (i, j) lies at (x + i cosine - j sine, y + i sine + j cosine). The cosine and the
 * sine are multiplied by the step of the grid. */
typedef struct {
    float x, y, cosine, sine;
} fp_similarity;

/* Gray grids are column-major: point (x, y) is at x stride + y. Strides count floats. */
typedef struct {
    /* Filters pixels to a gray grid whose row count is rounded up to 8. Returns the sum of
     * magnitudes. `scratch` holds FP_RESAMPLE_SCRATCH_ROWS input rows, rounded up to 8. */
    float (*resample)(const fp_pixels *, const fp_filter *x, const fp_filter *y, int root,
                      float *out, ptrdiff_t out_stride, float *scratch);
    /* Bilinear samples of a square grid, of side at least 2, on a rotated (size, size) grid whose
     * row count is rounded up to 8. Returns the sum of magnitudes. */
    float (*warp)(const float *in, ptrdiff_t in_size, ptrdiff_t in_stride, const fp_similarity *,
                  ptrdiff_t size, float *out, ptrdiff_t out_stride);
    /* Orientation votes of 8 grid rows for 8 directions, given as 4 vectors. Writes 8 x 8 floats
     * a column for each block of votes. */
    void (*bin_orientations)(const float *grid, ptrdiff_t stride, ptrdiff_t n_columns,
                             const float *directions, fp_vote_mode, float *out,
                             ptrdiff_t out_stride);
    /* Pools `length` positions into cells, for `n_items` vectors of 8 floats at each position:
     * out[cell][item] is set, or added to if `accumulate`. */
    void (*pool_cells)(const float *in, ptrdiff_t length, ptrdiff_t stride, ptrdiff_t n_items,
                       ptrdiff_t item_stride, const fp_cells *, int accumulate, float *out);
    /* out = weights x, with x rounded to 12 bits. `weights` has the shape (n_panels, n_inputs / 2,
     * FP_PANEL_WIDTH, 2), and n_inputs is a multiple of 8. `scratch` holds n_inputs values. */
    void (*multiply_int8)(const int8_t *weights, ptrdiff_t n_panels, const float *x,
                          ptrdiff_t n_inputs, float *out, int16_t *scratch);
} fp_image_kernels;

DECLARE_DISPATCH_TABLE(fp_image_kernels, fp_get_image_kernels)
#endif
