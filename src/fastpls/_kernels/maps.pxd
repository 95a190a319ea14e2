# Fitted models applied to batches of samples. A map is immutable, and its scratch memory belongs to
# the caller, so threads can share it. Its methods are safe inside a task of a parallel loop.

cimport numpy as cnp

from fastpls._kernels.arrays cimport Arena
from fastpls._kernels.dispatch cimport MatrixView


cdef enum MapStatus:
    MAP_OK, MAP_NOT_FINITE, MAP_OUT_OF_MEMORY

# Contiguous outputs (samples, n_outputs) go to whichever of the first two is not NULL. `residuals`
# may be NULL, and must be if the map's n_basis is negative.
ctypedef struct MapOutput:
    float *float32_values
    double *float64_values
    double *residuals


cdef class CompiledMap:
    cdef readonly Py_ssize_t n_inputs, n_outputs, n_basis, block_size
    # If not 0, replaces block_size for column-major samples when no residual is requested.
    cdef Py_ssize_t column_major_block_size
    cdef readonly bint is_float32
    cdef cnp.ndarray center, coef, intercept

    # Map at most block_size samples, whose view has this map's center.
    cdef MapStatus map_block(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil

    # Map any number of samples, with this map's dtype and n_inputs features, on the calling
    # thread. x.center is ignored. The arena's cursor is restored.
    cdef MapStatus map_samples(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil
