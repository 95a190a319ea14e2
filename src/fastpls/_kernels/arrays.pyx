"""Checked access to NumPy arrays, and scratch memory. arrays.pxd documents the functions."""

cimport numpy as cnp
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.limits cimport INT_MAX
from libc.stdlib cimport free, malloc
from libc.string cimport memset

cnp.import_array()


cdef bint is_float32(cnp.ndarray array) except -1:
    if array is None:
        raise ValueError("Expected a float32 or float64 array, got None.")
    cdef int type_number = cnp.PyArray_TYPE(array)
    if type_number not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE) or not cnp.PyArray_ISBEHAVED_RO(array):
        raise ValueError(f"Expected aligned native float32 or float64, got {array.dtype}.")
    return type_number == cnp.NPY_FLOAT


cdef Py_ssize_t get_dimension(cnp.ndarray matrix, int axis) except -1:
    if matrix is None or matrix.ndim != 2:
        raise ValueError("Expected an array with 2 dimensions.")
    return matrix.shape[axis]


cdef void *get_checked_pointer(cnp.ndarray array, size_t itemsize, Py_ssize_t n_rows,
                               Py_ssize_t n_columns=-1) except NULL:
    if (is_float32(array) != (itemsize == sizeof(float)) or not cnp.PyArray_IS_C_CONTIGUOUS(array)
            or array.ndim != (1 if n_columns < 0 else 2) or array.shape[0] != n_rows
            or (n_columns >= 0 and array.shape[1] != n_columns)
            or max(n_rows, n_columns) > INT_MAX):
        shape = tuple([n_rows] if n_columns < 0 else [n_rows, n_columns])
        raise ValueError(f"Expected a C-contiguous float{8 * itemsize} array of shape {shape}, "
                         f"got {array.dtype} of shape {(<object>array).shape}.")
    return array.data


cdef const double *get_optional_vector(cnp.ndarray vector, Py_ssize_t length) except? NULL:
    if vector is None:
        return NULL
    return <double *>get_checked_pointer(vector, sizeof(double), length)


cdef cnp.ndarray create_array(size_t itemsize, Py_ssize_t n_rows, Py_ssize_t n_columns=-1):
    cdef cnp.npy_intp[2] shape = [n_rows, n_columns]
    cdef int type_number = cnp.NPY_FLOAT if itemsize == sizeof(float) else cnp.NPY_DOUBLE
    return cnp.PyArray_EMPTY(1 if n_columns < 0 else 2, shape, type_number, 0)


cdef int find_contiguous_axis(cnp.ndarray X) noexcept:
    """Return the axis along which the matrix X is contiguous, or -1."""
    if cnp.PyArray_ISONESEGMENT(X):
        return 0 if cnp.PyArray_IS_F_CONTIGUOUS(X) and X.shape[0] > 1 else 1
    if X.strides[1] == cnp.PyArray_ITEMSIZE(X):
        return 1
    return 0 if X.strides[0] == cnp.PyArray_ITEMSIZE(X) else -1


def has_supported_layout(X):
    """Return whether the kernels can read X as a matrix without a copy."""
    if type(X) is not cnp.ndarray:
        return False
    cdef cnp.ndarray array = X
    return (array.ndim == 2 and cnp.PyArray_TYPE(array) in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE)
            and cnp.PyArray_ISBEHAVED_RO(array) and cnp.PyArray_SIZE(array) > 0
            and find_contiguous_axis(array) >= 0)


cdef MatrixView make_matrix_view(cnp.ndarray X, cnp.ndarray center) except *:
    cdef MatrixView view
    cdef Py_ssize_t n_samples = get_dimension(X, 0), n_features = get_dimension(X, 1)
    cdef int axis = find_contiguous_axis(X)
    if axis < 0 or min(n_samples, n_features) == 0 or max(n_samples, n_features) > INT_MAX:
        raise ValueError("Expected a matrix with 1 to 2**31 - 1 contiguous rows or columns.")
    view.is_float32, view.itemsize = is_float32(X), cnp.PyArray_ITEMSIZE(X)
    view.data, view.center = X.data, NULL
    if center is not None:
        view.center = <const char *>get_checked_pointer(center, view.itemsize, n_features)
    view.is_column_major = axis == 0
    view.n_lines, view.line_length = X.shape[1 - axis], X.shape[axis]
    view.stride = X.strides[1 - axis] // view.itemsize
    return view


cdef void *allocate_from_arena(Arena *arena, Py_ssize_t count, size_t itemsize) noexcept nogil:
    cdef ArenaBlock **link = &arena.head if arena.cursor == NULL else &arena.cursor.next
    cdef ArenaBlock *block = link[0]
    cdef size_t n_bytes = count * itemsize
    if count < 0 or <size_t>count > <size_t>PY_SSIZE_T_MAX // itemsize:
        block = NULL
    elif block == NULL or block.capacity < n_bytes:
        block = <ArenaBlock *>malloc(sizeof(ArenaBlock) + CACHE_LINE_BYTES + n_bytes)
        if block != NULL:
            block.capacity, block.next = n_bytes, NULL if link[0] == NULL else link[0].next
            free(link[0])
            link[0] = block
    if block == NULL:
        arena.has_failed = True
        return NULL
    arena.cursor = block
    return <void *>((<size_t>(block + 1) + CACHE_LINE_BYTES - 1) & -<size_t>CACHE_LINE_BYTES)


cdef void free_arena(Arena *arena) noexcept nogil:
    cdef ArenaBlock *block
    while arena.head != NULL:
        block, arena.head = arena.head, arena.head.next
        free(block)
    arena.cursor = NULL


cdef class Workspace:
    def __dealloc__(self):
        free_arena(&self.arena)

    cdef void *allocate(self, Py_ssize_t count, size_t itemsize) except NULL nogil:
        cdef void *memory = allocate_from_arena(&self.arena, count, itemsize)
        if memory == NULL:
            with gil:
                raise MemoryError(f"Could not allocate {count} x {itemsize} bytes of workspace.")
        return memory

    cdef void *allocate_zeros(self, Py_ssize_t count, size_t itemsize) except NULL nogil:
        return memset(self.allocate(count, itemsize), 0, count * itemsize)

    cdef double *allocate_doubles(self, Py_ssize_t count) except NULL nogil:
        return <double *>self.allocate(count, sizeof(double))
