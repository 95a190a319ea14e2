from .sampling cimport FaceState, Image


cdef class Descriptor:
    cdef readonly Py_ssize_t n_features

    cdef int describe_faces(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                            bint rotated, float *out, float *contrast) except -1 nogil
