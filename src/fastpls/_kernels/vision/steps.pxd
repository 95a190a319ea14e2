from .sampling cimport FaceState, Image


cdef class Step:
    cdef readonly Py_ssize_t n_angles  # The pose angles that the step writes.
    cdef readonly double n_operations  # Of one update, for the interval between signal checks.

    cdef int update_state(self, Image *image, FaceState *state) except -1 nogil


cdef void move_state(FaceState *state, const double *offsets, const Image *image) noexcept nogil
