# The two symmetric maps that define a batch of PLS problems. solver.pyx gives the recurrence.

from fastpls._kernels.arrays cimport Workspace
from fastpls._kernels.batch.products cimport Vectors


cdef class Operator:
    cdef Workspace workspace
    cdef tuple arrays  # Keeps the matrices alive.
    cdef Py_ssize_t n_problems, n_threads
    # The recurrence uses `length` lines. apply_kernel writes product_length lines, of which
    # n_features from feature_offset are the weight vector, and apply_metric extends the basis
    # vector to basis_length lines.
    cdef Py_ssize_t length, product_length, basis_length, feature_offset, n_features

    # Load the block that starts at problem `first`. Write the basis vector that centers the
    # scores, and its covector.
    cdef void load_block(self, Py_ssize_t first, Vectors basis, Vectors covectors) noexcept nogil
    cdef int apply_kernel(self, Vectors residuals, Vectors products) except -1 nogil
    cdef int apply_metric(self, Vectors basis, Vectors covectors) except -1 nogil
