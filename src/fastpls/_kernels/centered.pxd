# Products with a centered matrix that is never formed.

cimport numpy as cnp

from fastpls._kernels.arrays cimport Workspace
from fastpls._kernels.dispatch cimport MatrixView


# X - center, with its lines divided into one chunk for each thread. Not thread-safe.
cdef class CenteredMatrix:
    cdef MatrixView view
    cdef bint has_center, is_reversed
    cdef Py_ssize_t n_chunks, chunk_stride
    cdef object owners
    cdef Workspace workspace
    cdef char *x
    cdef char *scratch
    cdef double *chunk_sums
    cdef const double *gain
    cdef const double *bias
    cdef double *dots
    cdef double *sum

    # Set the vector x of the next pass to values * factors. `factors` may be NULL.
    cdef void load_vector(self, const double *values, const double *factors) noexcept nogil

    # dots[i] = line_i . x, and sum = the total of (gain[i] dots[i] + bias[i]) line_i, in one pass.
    # Either output may be NULL. Without `dots`, `gain` is not read.
    cdef int run_pass(self, const double *gain, const double *bias, double *dots,
                      double *sum) except -1 nogil
    cdef void run_chunk(self, Py_ssize_t chunk) noexcept nogil

    # out = B (X - center) if over_samples, else B (X - center)', for B with k rows. Compensated
    # summation is for results that are far smaller than their terms.
    cdef int multiply(self, Py_ssize_t k, const double *B, double *out, bint over_samples,
                      bint compensated) except -1 nogil
