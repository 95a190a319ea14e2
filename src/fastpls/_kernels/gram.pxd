# Symmetric matrices that store one triangle.

cimport numpy as cnp

from fastpls._kernels.arrays cimport Workspace


# The lower triangle, in panels of consecutive rows. Each panel ends at its last row's diagonal
# entry, unless the storage is a square array. Not thread-safe: products use its buffers.
cdef class SymmetricMatrix:
    cdef readonly Py_ssize_t size, itemsize
    cdef readonly cnp.ndarray square
    cdef bint is_float32, is_reversed
    cdef Py_ssize_t n_panels, n_threads, n_vectors, vector_stride, buffer_rows
    cdef list panels
    cdef char **panel_data
    cdef Py_ssize_t *panel_strides
    cdef char *inputs
    cdef char *outputs
    cdef Workspace workspace

    cdef double get_diagonal_entry(self, Py_ssize_t i) noexcept nogil

    # out (k, size) = rows F K F, where F is the diagonal matrix of `factors`.
    cdef int multiply(self, Py_ssize_t k, const double *rows, const double *factors,
                      double *out) except -1 nogil
