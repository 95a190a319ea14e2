"""Boxes, and gray sampling grids read from images of any memory layout and bit depth.

Only the sampled region is read, so the cost does not depend on the size of the image.
"""

cimport numpy as cnp
from libc.math cimport ceil, cos, fabs, isfinite, sin
from libc.string cimport memcpy

from fastpls._kernels.arrays cimport ArenaBlock, free_arena, make_arena
from fastpls._kernels.dispatch cimport get_simd_level

from .image_kernels cimport (FP_RESAMPLE_SCRATCH_ROWS, fp_filter, fp_get_image_kernels, fp_pixels,
                             fp_similarity)

import numpy as np

cnp.import_array()

cdef enum:
    # Up to this many pixels for each grid point, all are averaged. Beyond it, SPARSE_SAMPLES are
    # taken along each axis, which bounds the cost of a large window.
    MAX_AVERAGED_PIXELS = 8
    SPARSE_SAMPLES = 3
    MAX_IMAGE_SIDE = 65536
    MIN_BOX_SIDE = 2
    MAX_BOX_TO_IMAGE_RATIO = 16

# A patch is this much wider than the window that it is read for, so that later windows fit in it.
cdef double PATCH_MARGIN = 1.15
# A patch serves a grid while its step is within these multiples of the grid's: bilinear
# interpolation would alias below the first, and blur above the second.
cdef double MIN_PATCH_STEP_RATIO = 0.68
cdef double MAX_PATCH_STEP_RATIO = 1.35

ctypedef fused pixel:
    cnp.uint8_t
    cnp.uint16_t
    float
    double

FACE_STATE = np.dtype([
    ("box", "f8", 4), ("rotation", "f8"), ("angles", "f8", 3), ("previous_box", "f8", 4),
    ("residual", "f8"), ("score", "f8"), ("contrast", "f8"),
])

cdef const fp_image_kernels *kernels = fp_get_image_kernels(get_simd_level())


cdef const fp_image_kernels *get_image_kernels() noexcept nogil:
    return kernels


cdef Image make_image(cnp.ndarray pixels, bint bgr) except *:
    """Return a view of `pixels`, which must outlive it."""
    if not (pixels is not None and cnp.PyArray_ISBEHAVED_RO(pixels)
            and cnp.PyArray_TYPE(pixels) in (cnp.NPY_UINT8, cnp.NPY_UINT16, cnp.NPY_FLOAT,
                                             cnp.NPY_DOUBLE)
            and (pixels.ndim == 2 or (pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4))
            and 0 < pixels.shape[0] <= MAX_IMAGE_SIDE and 0 < pixels.shape[1] <= MAX_IMAGE_SIDE):
        raise ValueError("pixels has an unsupported dtype or shape; pass it through check_image.")
    cdef Image image
    image.data, image.type_number = pixels.data, cnp.PyArray_TYPE(pixels)
    image.height, image.width = pixels.shape[0], pixels.shape[1]
    image.y_bytes, image.x_bytes = pixels.strides[0], pixels.strides[1]
    image.n_channels = pixels.shape[2] if pixels.ndim == 3 and pixels.shape[2] >= 3 else 1
    image.channel_bytes = pixels.strides[2] if image.n_channels > 1 else 0
    if image.channel_bytes < 0 and image.n_channels == 3:  # Read a reversed view forwards.
        image.data += 2 * image.channel_bytes
        image.channel_bytes, bgr = -image.channel_bytes, not bgr
    image.luma[0], image.luma[1], image.luma[2] = 0.299, 0.587, 0.114  # ITU-R BT.601
    if bgr:
        image.luma[0], image.luma[2] = image.luma[2], image.luma[0]
    image.patch.values, image.patch.arena, image.arena = NULL, make_arena(), make_arena()
    return image


cdef void release_image(Image *image) noexcept nogil:
    free_arena(&image.patch.arena)
    free_arena(&image.arena)


cdef const Box *get_boxes(cnp.ndarray boxes) except NULL:
    if not (boxes is not None and cnp.PyArray_TYPE(boxes) == cnp.NPY_DOUBLE
            and cnp.PyArray_ISCARRAY_RO(boxes) and boxes.ndim == 2 and boxes.shape[1] == 4):
        raise ValueError("boxes must be a C-contiguous float64 array of shape (n_boxes, 4).")
    return <const Box *>boxes.data


cdef int check_boxes_in_image(cnp.ndarray boxes, const Image *image) except -1:
    cdef const Box *rows = get_boxes(boxes)
    cdef Box box
    cdef Py_ssize_t i
    for i in range(boxes.shape[0]):
        box = rows[i]
        if not isfinite(box.x + box.y + box.width + box.height):
            reason = "is not finite"
        elif min(box.width, box.height) < MIN_BOX_SIDE:
            reason = f"is not at least {MIN_BOX_SIDE} pixels wide and high"
        elif max(box.width, box.height) > MAX_BOX_TO_IMAGE_RATIO * max(image.width, image.height):
            reason = f"is over {MAX_BOX_TO_IMAGE_RATIO} times the size of the image"
        elif (min(box.x + box.width, image.width) - max(box.x, 0) <= 0
              or min(box.y + box.height, image.height) - max(box.y, 0) <= 0):
            reason = "lies outside the image"
        elif min(image.width, image.height) < 2:
            reason = "lies in an image too small to have gradients"
        else:
            continue
        raise ValueError(
            f"The box {tuple(boxes[i].tolist())} (index {i}) {reason}. Boxes are (x, y, width, "
            f"height) in pixels, and the image is {image.width} x {image.height}.")
    return 0


cdef FaceState *get_states(cnp.ndarray states) except NULL:
    if not (states is not None and cnp.PyArray_ISCARRAY(states) and states.ndim == 1
            and (states.dtype is FACE_STATE or states.dtype == FACE_STATE)):
        raise ValueError("states must be a writable, contiguous vector of dtype FACE_STATE.")
    return <FaceState *>states.data


cdef inline Box transform_box(Box box, double dx, double dy, double x_scale,
                              double y_scale) noexcept nogil:
    """Shift by pixels, and scale about the center."""
    cdef double width = x_scale * box.width, height = y_scale * box.height
    return Box(box.x + dx + (box.width - width) / 2, box.y + dy + (box.height - height) / 2,
               width, height)


cdef Box transform_and_clip_box(Box box, double dx, double dy, double scale,
                                const Image *image) noexcept nogil:
    """As `transform_box`, limited to the boxes that `check_boxes_in_image` accepts."""
    cdef double max_side = (MAX_BOX_TO_IMAGE_RATIO - 0.01) * max(image.width, image.height)
    scale = min(scale, max_side / max(box.width, box.height))
    box = transform_box(box, dx, dy, max(scale, MIN_BOX_SIDE / box.width),
                        max(scale, MIN_BOX_SIDE / box.height))
    box.width, box.height = max(box.width, MIN_BOX_SIDE), max(box.height, MIN_BOX_SIDE)
    box.x = min(max(box.x, 1 - box.width), image.width - 1)
    box.y = min(max(box.y, 1 - box.height), image.height - 1)
    return box


def transform_boxes(cnp.ndarray boxes, const double[:, ::1] offsets not None):
    """Return each box shifted and scaled by its row (dx, dy, scale), with shifts in box widths."""
    cdef const Box *rows = get_boxes(boxes)
    if offsets.shape[0] != boxes.shape[0] or offsets.shape[1] != 3:
        raise ValueError(f"offsets must have shape ({boxes.shape[0]}, 3).")
    cdef cnp.ndarray out = np.empty_like(boxes)
    cdef Py_ssize_t i
    for i in range(boxes.shape[0]):
        (<Box *>out.data)[i] = transform_box(rows[i], offsets[i, 0] * rows[i].width,
                                             offsets[i, 1] * rows[i].width, offsets[i, 2],
                                             offsets[i, 2])
    return out


cdef inline Py_ssize_t get_max_inputs(Axis axis) noexcept nogil:
    """Return an upper bound of the result of `build_axis_filter`."""
    return (floor_and_clamp(axis.count * axis.step, 0, axis.count * MAX_AVERAGED_PIXELS)
            + SPARSE_SAMPLES * axis.count + 16)


cdef Py_ssize_t build_axis_filter(Axis axis, Py_ssize_t n_pixels, fp_filter *filter,
                                  int *source_indices) noexcept nogil:
    """Fill the filter over the pixels that `source_indices` receives, and return their count.

    Each point averages its own interval, or one pixel's width if that is wider, which is linear
    interpolation. Beyond the image the edge pixels repeat.
    """
    cdef Py_ssize_t i, k, first, start, n_inputs, n_taps
    cdef double low, width = max(axis.step, 1), inverse_width = 1 / width
    cdef double origin = axis.origin + (axis.step - width) / 2
    cdef float previous, cumulative
    filter.n_outputs = axis.count
    if not 0 < axis.step <= MAX_AVERAGED_PIXELS:
        filter.n_taps = SPARSE_SAMPLES
        for i in range(axis.count * SPARSE_SAMPLES):
            source_indices[i] = floor_and_clamp(
                axis.origin + (i + 0.5) * axis.step / SPARSE_SAMPLES, 0, n_pixels - 1)
            filter.weights[i] = 1. / SPARSE_SAMPLES
        for i in range(axis.count):
            filter.first[i] = i * SPARSE_SAMPLES
        return axis.count * SPARSE_SAMPLES
    start = floor_and_clamp(origin, 0, n_pixels - 1)
    n_inputs = 1 - start + floor_and_clamp(origin + (axis.count - 1) * axis.step + width, 0,
                                           n_pixels - 1)
    filter.n_taps = n_taps = min(<Py_ssize_t>ceil(width) + 1, n_inputs)
    for i in range(n_inputs):
        source_indices[i] = start + i
    for i in range(axis.count):
        low = origin + i * axis.step - start
        filter.first[i] = first = floor_and_clamp(low, 0, n_inputs - n_taps)
        previous = 0
        for k in range(n_taps - 1):
            cumulative = min(max((first + k + 1 - low) * inverse_width, 0), 1)
            filter.weights[i * n_taps + k] = cumulative - previous
            previous = cumulative
        filter.weights[i * n_taps + n_taps - 1] = 1 - previous
    return n_inputs


cdef struct PixelSelection:
    int *rows
    int *columns
    Py_ssize_t n_rows, n_columns


cdef void gather_typed(const pixel *data, const Image *image, PixelSelection selection,
                       float *out, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i, j, step = image.channel_bytes, x_bytes = image.x_bytes
    cdef float red = image.luma[0], green = image.luma[1], blue = image.luma[2]
    cdef const char *row
    cdef const char *source
    for i in range(selection.n_rows):
        row = <const char *>data + selection.rows[i] * image.y_bytes
        if image.n_channels == 1:
            for j in range(selection.n_columns):
                out[j] = (<pixel *>(row + selection.columns[j] * x_bytes))[0]
        else:
            for j in range(selection.n_columns):
                source = row + selection.columns[j] * x_bytes
                out[j] = (red * <float>(<pixel *>source)[0]
                          + green * <float>(<pixel *>(source + step))[0]
                          + blue * <float>(<pixel *>(source + 2 * step))[0])
        for j in range(selection.n_columns, stride):
            out[j] = 0
        out += stride


cdef void gather_gray(const Image *image, PixelSelection selection, float *out,
                      Py_ssize_t stride) noexcept nogil:
    """Copy the selected pixels to rows of gray floats, padded with zeros to `stride`."""
    if image.type_number == cnp.NPY_UINT8:
        gather_typed(<const cnp.uint8_t *>image.data, image, selection, out, stride)
    elif image.type_number == cnp.NPY_UINT16:
        gather_typed(<const cnp.uint16_t *>image.data, image, selection, out, stride)
    elif image.type_number == cnp.NPY_FLOAT:
        gather_typed(<const float *>image.data, image, selection, out, stride)
    else:
        gather_typed(<const double *>image.data, image, selection, out, stride)


cdef inline bint has_simd_layout(const Image *image) noexcept nogil:
    """Return whether the resampling kernel can read the pixels in place."""
    cdef Py_ssize_t itemsize = sizeof(float) if image.type_number == cnp.NPY_FLOAT else 1
    return (image.type_number in (cnp.NPY_UINT8, cnp.NPY_FLOAT)
            and image.x_bytes == image.n_channels * itemsize
            and (image.n_channels == 1 or image.channel_bytes == itemsize))


cdef int *allocate_axis_filter(Arena *arena, Axis axis, fp_filter *filter) except NULL nogil:
    """Allocate the filter's arrays, and return space for its source indices."""
    filter.first = <int *>allocate_scratch(arena, axis.count, sizeof(int))
    filter.weights = allocate_floats(arena, axis.count * (MAX_AVERAGED_PIXELS + 1))
    return <int *>allocate_scratch(arena, get_max_inputs(axis), sizeof(int))


cdef double resample_region(Image *image, Axis x, Axis y, bint root, float *out,
                            Py_ssize_t stride) except -1 nogil:
    """Write point (i, j) to out[i stride + j], and return the mean magnitude.

    With `root`, the values are square roots of intensity.
    """
    cdef ArenaBlock *cursor = image.arena.cursor
    cdef PixelSelection selection
    cdef fp_filter x_filter, y_filter
    selection.columns = allocate_axis_filter(&image.arena, x, &x_filter)
    selection.rows = allocate_axis_filter(&image.arena, y, &y_filter)
    selection.n_columns = build_axis_filter(x, image.width, &x_filter, selection.columns)
    selection.n_rows = build_axis_filter(y, image.height, &y_filter, selection.rows)

    cdef fp_pixels pixels
    cdef float *gray
    memcpy(pixels.luma, image.luma, sizeof(image.luma))
    pixels.width = max(selection.n_columns, 8)
    if (has_simd_layout(image) and selection.n_columns >= 8
            and 0 < x.step <= MAX_AVERAGED_PIXELS and 0 < y.step <= MAX_AVERAGED_PIXELS):
        pixels.data = (image.data + selection.rows[0] * image.y_bytes
                       + selection.columns[0] * image.x_bytes)
        pixels.row_bytes, pixels.n_channels = image.y_bytes, image.n_channels
        pixels.is_float = image.type_number == cnp.NPY_FLOAT
    else:
        gray = allocate_floats(&image.arena, selection.n_rows * pixels.width)
        gather_gray(image, selection, gray, pixels.width)
        pixels.data, pixels.row_bytes = <char *>gray, pixels.width * sizeof(float)
        pixels.n_channels, pixels.is_float = 1, True
    cdef float *scratch = allocate_floats(
        &image.arena, FP_RESAMPLE_SCRATCH_ROWS * get_grid_stride(pixels.width * pixels.n_channels))
    cdef double total = kernels.resample(&pixels, &x_filter, &y_filter, root, out, stride, scratch)
    image.arena.cursor = cursor
    if not total < 1e30 * x.count * y.count:
        with gil:
            raise ValueError("The image holds NaN, infinity or values over 1e30 in a box.")
    return total / (x.count * y.count)


cdef int read_patch(Image *image, const RotatedGrid *grid, double extent,
                    bint root) except -1 nogil:
    """Replace the patch by one that covers `extent` grid steps about the grid's center."""
    cdef Patch *patch = &image.patch
    patch.size = floor_and_clamp(PATCH_MARGIN * extent, 0, 2 * grid.size) + 2
    patch.size += (patch.size + grid.size) % 2  # An upright grid then falls on the patch's points.
    patch.center_x, patch.center_y, patch.step = grid.center_x, grid.center_y, grid.step
    patch.stride, patch.root = get_grid_stride(patch.size), root
    patch.arena.cursor = NULL
    patch.values = allocate_floats(&patch.arena, patch.size * patch.stride)
    cdef double radius = patch.size * patch.step / 2
    resample_region(image, Axis(patch.center_x - radius, patch.step, patch.size),
                    Axis(patch.center_y - radius, patch.step, patch.size), root, patch.values,
                    patch.stride)
    return 0


cdef double sample_rotated_grid(Image *image, RotatedGrid grid, bint root, float *out,
                                Py_ssize_t stride) except -1 nogil:
    """As `resample_region`. Successive stages share one read of the image through its patch."""
    cdef Patch *patch = &image.patch
    cdef double cosine = cos(grid.rotation), sine = sin(grid.rotation)
    cdef double extent = grid.size * (fabs(cosine) + fabs(sine))
    # The corners of a rotated grid hold little of the face, so they may repeat the patch's edge.
    cdef double required_extent = (extent + grid.size) / 2
    if not (patch.values != NULL and patch.root == root
            and MIN_PATCH_STEP_RATIO <= patch.step / grid.step <= MAX_PATCH_STEP_RATIO
            and 2 * max(fabs(grid.center_x - patch.center_x), fabs(grid.center_y - patch.center_y))
            + required_extent * grid.step <= patch.size * patch.step):
        read_patch(image, &grid, extent, root)
    cdef double radius = (grid.size - 1) / 2., patch_center = (patch.size - 1) / 2.
    cosine, sine = cosine * grid.step / patch.step, sine * grid.step / patch.step
    cdef fp_similarity transform = fp_similarity(
        patch_center + (grid.center_x - patch.center_x) / patch.step - radius * (cosine - sine),
        patch_center + (grid.center_y - patch.center_y) / patch.step - radius * (sine + cosine),
        cosine, sine)
    if not isfinite(transform.x + transform.y):
        with gil:
            raise ValueError("A window has a position, size or rotation that is not finite.")
    return kernels.warp(patch.values, patch.size, patch.stride, &transform, grid.size, out,
                        stride) / (grid.size * grid.size)


def read_gray(cnp.ndarray pixels, Py_ssize_t width, Py_ssize_t height, *, bint bgr=False,
              bint root=False):
    """Return the whole image resampled by area, as a column-major float32 view (height, width)."""
    cdef Image image = make_image(pixels, bgr)
    if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
        raise ValueError(f"width={width} and height={height} must be 1 to {MAX_IMAGE_SIDE}.")
    cdef Py_ssize_t stride = get_grid_stride(height)
    cdef cnp.ndarray grid = np.empty((width, stride), np.float32)
    try:
        with nogil:
            resample_region(&image, Axis(0, image.width / <double>width, width),
                            Axis(0, image.height / <double>height, height), root,
                            <float *>grid.data, stride)
    finally:
        release_image(&image)
    return grid[:, :height].T
