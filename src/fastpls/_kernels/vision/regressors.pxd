from fastpls._kernels.arrays cimport Arena


cdef class Regressor:
    cdef readonly Py_ssize_t n_inputs, n_outputs
    cdef readonly bint has_residual

    cdef int predict_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                          double *residuals, Arena *arena) except -1 nogil
