# Products with Z = (X - mean) inverse_scale, under sample weights w. Not thread-safe.

from fastpls._kernels.arrays cimport Workspace
from fastpls._kernels.centered cimport CenteredMatrix


cdef class Operator:
    cdef readonly Py_ssize_t n_samples, n_features
    cdef const double *inverse_scale
    cdef Workspace workspace
    cdef object owners

    # Set t = Z r and v = Z'(w t), and return t'(w t). With n_samples = 0, t is not written.
    cdef double apply(self, const double *r, double *t, double *v) except? -1 nogil


cdef class DataOperator(Operator):
    cdef const double *sample_weight  # NULL if all weights are 1.
    cdef double *mean_correction  # The part of mean * inverse_scale not subtracted from X itself.

    # out (k, n_features) = (B w) Z, for B (k, n_samples).
    cdef int multiply_samples(self, Py_ssize_t k, const double *B, double *out,
                              bint compensated) except -1 nogil

    # out = B X, with X centered except for mean_correction, and not scaled.
    cdef int multiply_unscaled(self, Py_ssize_t k, const double *B, double *out,
                               bint compensated) except -1 nogil

    # Subtract `shift` from t, and return t'(w t).
    cdef double shift_scores(self, double *t, double shift) noexcept nogil


cdef class DenseOperator(DataOperator):
    cdef CenteredMatrix matrix
    cdef double *line_gain
    cdef double *line_bias

    # For a column-major X: v = Z'(w t) and z = Z (weight - v / squares), in one pass, with Z
    # centered except for mean_correction.
    cdef int apply_ahead(self, const double *t, double squares, const double *weight, double *v,
                         double *z) except -1 nogil
