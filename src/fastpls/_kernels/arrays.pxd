# Checked access to NumPy arrays, matrix views and scratch memory. Every pointer that a kernel uses
# comes from here or from a typed view, so no argument can cause an out-of-bounds access.

cimport numpy as cnp
from cython cimport floating
from libc.float cimport DBL_EPSILON, FLT_EPSILON

from fastpls._kernels.dispatch cimport MatrixView


cdef enum:
    CACHE_LINE_BYTES = 64

# Return whether `array` is float32. Raise ValueError unless it is native float32 or float64.
cdef bint is_float32(cnp.ndarray array) except -1

# Return matrix.shape[axis]. Raise ValueError unless `matrix` has two dimensions.
cdef Py_ssize_t get_dimension(cnp.ndarray matrix, int axis) except -1

# Return the data of a C-contiguous float array with this itemsize and shape, or raise ValueError.
# Without n_columns it is a vector. Usage: <floating *>get_checked_pointer(a, sizeof(floating), n).
cdef void *get_checked_pointer(cnp.ndarray array, size_t itemsize, Py_ssize_t n_rows,
                               Py_ssize_t n_columns=*) except NULL

# The same for a float64 vector that may be None, which gives NULL.
cdef const double *get_optional_vector(cnp.ndarray vector, Py_ssize_t length) except? NULL

# Return an uninitialized float array. Without n_columns it is a vector.
cdef cnp.ndarray create_array(size_t itemsize, Py_ssize_t n_rows, Py_ssize_t n_columns=*)

# Return the view of X (samples, features). `center` has X's dtype; None gives a NULL center.
cdef MatrixView make_matrix_view(cnp.ndarray X, cnp.ndarray center) except *


# Scratch memory for code that cannot raise. Initialize with make_arena, and end with free_arena.
# Assigning an earlier value to `cursor` makes the allocations since then available for reuse.
cdef struct ArenaBlock:
    ArenaBlock *next
    size_t capacity

ctypedef struct Arena:
    ArenaBlock *head
    ArenaBlock *cursor
    bint has_failed

# Return uninitialized memory aligned to a cache line, or return NULL and set arena.has_failed.
cdef void *allocate_from_arena(Arena *arena, Py_ssize_t count, size_t itemsize) noexcept nogil
cdef void free_arena(Arena *arena) noexcept nogil


# An arena that raises MemoryError, and is freed with the object. It is not thread-safe.
cdef class Workspace:
    cdef Arena arena
    cdef void *allocate(self, Py_ssize_t count, size_t itemsize) except NULL nogil
    cdef void *allocate_zeros(self, Py_ssize_t count, size_t itemsize) except NULL nogil
    cdef double *allocate_doubles(self, Py_ssize_t count) except NULL nogil


cdef inline Arena make_arena() noexcept nogil:
    return Arena(NULL, NULL, False)


cdef inline MatrixView make_row_major_view(const floating *data, Py_ssize_t n_rows,
                                           Py_ssize_t n_columns, Py_ssize_t stride) noexcept nogil:
    """Return the view of a buffer, with a NULL center."""
    return MatrixView(<const char *>data, NULL, n_rows, n_columns, stride, sizeof(floating),
                      sizeof(floating) == sizeof(float), False)


cdef inline MatrixView slice_view(MatrixView view, Py_ssize_t line, Py_ssize_t n_lines,
                                  Py_ssize_t position, Py_ssize_t length) noexcept nogil:
    """Return up to n_lines lines from `line`, with up to `length` values from `position`."""
    view.data += (line * view.stride + position) * view.itemsize
    if view.center != NULL:
        view.center += (line if view.is_column_major else position) * view.itemsize
    view.n_lines = min(n_lines, view.n_lines - line)
    view.line_length = min(length, view.line_length - position)
    return view


cdef inline MatrixView slice_samples(MatrixView view, Py_ssize_t start,
                                     Py_ssize_t count) noexcept nogil:
    if view.is_column_major:
        return slice_view(view, 0, view.n_lines, start, count)
    return slice_view(view, start, count, 0, view.line_length)


cdef inline MatrixView slice_features(MatrixView view, Py_ssize_t start,
                                      Py_ssize_t count) noexcept nogil:
    if view.is_column_major:
        return slice_view(view, start, count, 0, view.line_length)
    return slice_view(view, 0, view.n_lines, start, count)


cdef inline Py_ssize_t count_samples(const MatrixView *view) noexcept nogil:
    return view.line_length if view.is_column_major else view.n_lines


cdef inline Py_ssize_t count_features(const MatrixView *view) noexcept nogil:
    return view.n_lines if view.is_column_major else view.line_length


cdef inline double get_epsilon(size_t itemsize) noexcept nogil:
    return FLT_EPSILON if itemsize == sizeof(float) else DBL_EPSILON


cdef inline Py_ssize_t divide_rounding_up(Py_ssize_t count, Py_ssize_t divisor) noexcept nogil:
    return (count + divisor - 1) // divisor


cdef inline Py_ssize_t round_up_to_cache_line(Py_ssize_t count, size_t itemsize) noexcept nogil:
    cdef Py_ssize_t per_line = CACHE_LINE_BYTES // itemsize
    return (count + per_line - 1) & -per_line


cdef inline Py_ssize_t get_tile_stride(Py_ssize_t count, size_t itemsize) noexcept nogil:
    """Return a stride of an odd number of cache lines, which avoids cache set conflicts."""
    return round_up_to_cache_line(count, itemsize) | <Py_ssize_t>(CACHE_LINE_BYTES // itemsize)
