/* The face detector's SIMD kernels. */
#ifndef FASTPLS_DETECTOR_KERNELS_H
#define FASTPLS_DETECTOR_KERNELS_H
#include <stddef.h>

#include "simd.h"

enum {
    FD_CELL_SIZE = 4,    /* Pixels between the centers of adjacent cells. */
    FD_N_CHANNELS = 16,  /* 12 signed orientations, then both signs of d2/dx2 and of d2/dy2. */
    FD_PANEL_WIDTH = 16, /* Outputs in one panel of a packed matrix. */
    FD_MAX_WINDOW_SIDE = 128,
    FD_MAX_INPUT = 2,      /* Bounds the magnitude of cells and of normalized scores. */
    FD_INPUT_SCALE = 4096, /* `correlate_quantized` rounds inputs to multiples of its inverse. */
};

/* A gray image of at least 2 x 2 pixels, with `stride` floats a row and under 2^31 in all. */
typedef struct {
    const float *pixels;
    ptrdiff_t height, width, stride;
} fd_image;

/* The input coordinate origin + column * column_step + row * row_step of output (row, column).
 * Integers are pixel centers. */
typedef struct {
    float origin, column_step, row_step;
} fd_coordinate;

/* `count` input vectors. Vector i consists of `n_runs` runs of `run_length` floats, which start at
 * data + offsets[i] and are `run_stride` apart. This describes matrix rows and image patches. */
typedef struct {
    const float *data;
    const ptrdiff_t *offsets;
    ptrdiff_t count, n_runs, run_length, run_stride;
} fd_patches;

/* Square regions of size x size positions, `stride` apart, on a grid of side x side positions. */
typedef struct {
    ptrdiff_t side, size, stride;
} fd_pooling;

/* Every `width` is a multiple of FD_PANEL_WIDTH. */
typedef struct {
    /* Bilinear interpolation to out (side, side). Edge pixels repeat beyond the image. */
    void (*sample_window)(const fd_image *, fd_coordinate x, fd_coordinate y, ptrdiff_t side,
                          float *out);
    /* Normalized histograms, out (rows, columns, FD_N_CHANNELS) with `out_stride` floats a row.
     * Cell (i, j) is centered 1 + FD_CELL_SIZE (i, j) pixels from the image's corner, and at least
     * one pixel inside it. rows, columns >= 2. `scratch` holds (rows + 1) columns floats. */
    void (*compute_cells)(const fd_image *, ptrdiff_t rows, ptrdiff_t columns, float noise_floor,
                          float *out, ptrdiff_t out_stride, float *scratch);
    /* out (count, width) = patches W + b. `panels` holds W with b as its last row, in the shape
     * (width / FD_PANEL_WIDTH, n_runs run_length + 1, FD_PANEL_WIDTH). */
    void (*correlate)(const fd_patches *, const float *panels, ptrdiff_t width, float *out);
    /* The same in 16-bit integers, which take half as many instructions. The patches lie in the
     * first `n_values` floats of their data, which is a multiple of 16, and are clamped to
     * FD_MAX_INPUT. `scratch` holds n_values / 2 floats. A panel's 32-bit words hold the int16
     * weights of two inputs each. Its last two rows are floats: b, and the unit of each sum. */
    void (*correlate_quantized)(const fd_patches *, ptrdiff_t n_values, const float *panels,
                                ptrdiff_t width, float *out, float *scratch);
    /* out[i] is the maximum of row i of (count, FD_PANEL_WIDTH). */
    void (*compute_row_maxima)(const float *rows, ptrdiff_t count, float *out);
    /* Divides each row of (count, width) by sqrt(1 + its squared norm). */
    void (*normalize_rows)(float *rows, ptrdiff_t count, ptrdiff_t width);
    /* out (regions, regions, width) is the Euclidean norm over each region of the positive part
     * of responses (side, side, width). */
    void (*pool_responses)(const float *responses, fd_pooling, ptrdiff_t width, float *out);
} fd_kernels;

DECLARE_DISPATCH_TABLE(fd_kernels, fd_get_kernels)
#endif
