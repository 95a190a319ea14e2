cimport numpy as cnp

from fastpls._kernels.arrays cimport Arena, allocate_from_arena

from .image_kernels cimport fp_image_kernels


cdef struct Box:
    double x, y, width, height


# The estimate of one face, which the stages of the cascade update in turn. FACE_STATE is its dtype.
cdef struct FaceState:
    Box box
    double rotation  # Of the window in the image: radians, clockwise.
    double angles[3]  # Of the head in the window: degrees.
    Box previous_box  # The box before the last update.
    double residual, score, contrast  # Of the last stage that has a residual.


# A square gray copy of part of the image, from which rotated windows are sampled.
cdef struct Patch:
    float *values
    double center_x, center_y, step
    Py_ssize_t size, stride
    bint root
    Arena arena


# A view of an array of pixels, with the memory that one call needs to process it.
cdef struct Image:
    const char *data
    Py_ssize_t width, height, n_channels, x_bytes, y_bytes, channel_bytes
    int type_number
    float luma[3]
    Patch patch
    Arena arena  # Scratch memory. `release_image` frees it, and the patch.


# Grid point i stands for the pixel interval [origin + i step, origin + (i + 1) step).
cdef struct Axis:
    double origin, step
    Py_ssize_t count


# A (size, size) grid with `step` pixels between points, rotated about its center.
cdef struct RotatedGrid:
    double center_x, center_y, step, rotation
    Py_ssize_t size


cdef const fp_image_kernels *get_image_kernels() noexcept nogil

cdef Image make_image(cnp.ndarray pixels, bint bgr) except *
cdef void release_image(Image *image) noexcept nogil
cdef const Box *get_boxes(cnp.ndarray boxes) except NULL
cdef int check_boxes_in_image(cnp.ndarray boxes, const Image *image) except -1
cdef FaceState *get_states(cnp.ndarray states) except NULL

cdef Box transform_and_clip_box(Box box, double dx, double dy, double scale,
                                const Image *image) noexcept nogil

cdef double resample_region(Image *image, Axis x, Axis y, bint root, float *out,
                            Py_ssize_t stride) except -1 nogil
cdef double sample_rotated_grid(Image *image, RotatedGrid grid, bint root, float *out,
                                Py_ssize_t stride) except -1 nogil


cdef inline Py_ssize_t floor_and_clamp(double value, Py_ssize_t low,
                                       Py_ssize_t high) noexcept nogil:
    """Return `value` rounded down into [low, high], for low >= 0. NaN gives `low`."""
    return <Py_ssize_t>min(value, <double>high) if value > low else low


cdef inline Py_ssize_t get_grid_stride(Py_ssize_t n_rows) noexcept nogil:
    """Return the floats in a grid column: whole vectors, and one more for gradients to read."""
    return (n_rows + 15) & ~7


cdef inline void *allocate_scratch(Arena *arena, Py_ssize_t count,
                                   size_t itemsize) except NULL nogil:
    cdef void *memory = allocate_from_arena(arena, count, itemsize)
    if memory == NULL:
        with gil:
            raise MemoryError(f"Could not allocate {count} x {itemsize} bytes of scratch memory.")
    return memory


cdef inline float *allocate_floats(Arena *arena, Py_ssize_t count) except NULL nogil:
    return <float *>allocate_scratch(arena, count, sizeof(float))
