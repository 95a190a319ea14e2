# Interleaved vectors, and their products with a matrix that all problems share.
#
# A line holds one element of LANES problems, and a group is LANES problems. A block is up to
# MAX_GROUPS groups, which advance together. lanes.h documents the kernels.

from fastpls._kernels.arrays cimport Workspace


cdef extern from "lanes.h" nogil:
    enum:
        LANES "FP_LANES"
        MAX_GROUPS "FP_MAX_GROUPS"

    ctypedef struct StridedMatrix "fp_strided_matrix":
        const double *data
        Py_ssize_t n_rows, n_columns, row_stride, column_stride

    ctypedef struct Vectors "fp_vectors":
        double *data
        Py_ssize_t count, stride

    ctypedef struct LaneKernels "fp_lane_kernels":
        void (*multiply_matrix)(StridedMatrix, bint, Vectors, Vectors) noexcept nogil
        void (*dot)(Vectors, const double *, Py_ssize_t, double *) noexcept nogil
        void (*combine)(const double *, double, const double *, Vectors, Py_ssize_t,
                        double *) noexcept nogil
        void (*multiply_elements)(const double *, const double *, Py_ssize_t,
                                  double *) noexcept nogil
        void (*interleave)(StridedMatrix, const double *, double *) noexcept nogil
        double (*update_residuals)(double *, double, const double *, const double *,
                                   Py_ssize_t) noexcept nogil

    const LaneKernels *fp_get_lane_kernels(int level)


# `count` vectors of `length` lines for each group of a block.
ctypedef struct VectorArray:
    double *data
    Py_ssize_t count, length

cdef VectorArray allocate_vectors(Workspace workspace, Py_ssize_t count,
                                  Py_ssize_t length) except *

# Return the view of a non-empty matrix.
cdef StridedMatrix make_strided_matrix(const double[:, :] matrix) except *

# Copy rows `first` onward of `rows` to the lanes of `out`. Lanes past the last row repeat it.
# `factors` has one multiplier for each column, or is NULL.
cdef void interleave_rows(StridedMatrix rows, Py_ssize_t first, Vectors out,
                          const double *factors=*) noexcept nogil

# out[g] = matrix vectors[g]. The result does not depend on n_threads.
cdef int multiply_block(StridedMatrix matrix, Vectors vectors, Vectors out,
                        Py_ssize_t n_threads) except -1 nogil


cdef inline double *get_vector(VectorArray array, Py_ssize_t group,
                               Py_ssize_t index) noexcept nogil:
    return array.data + (group * array.count + index) * array.length * LANES


cdef inline Vectors get_basis(VectorArray array, Py_ssize_t group, Py_ssize_t count) noexcept nogil:
    """Return the first `count` vectors of one group."""
    return Vectors(get_vector(array, group, 0), count, array.length * LANES)


cdef inline Vectors get_block(VectorArray array, Py_ssize_t index,
                              Py_ssize_t n_groups) noexcept nogil:
    """Return vector `index` of each group."""
    return Vectors(get_vector(array, 0, index), n_groups, array.count * array.length * LANES)


cdef inline Vectors wrap_vector(const double *vector) noexcept nogil:
    return Vectors(<double *>vector, 1, 0)


cdef inline Py_ssize_t count_groups(Py_ssize_t n_problems) noexcept nogil:
    """Return the number of groups in the next block, if n_problems remain."""
    return min((n_problems + LANES - 1) // LANES, <Py_ssize_t>MAX_GROUPS)


cdef inline StridedMatrix transpose(StridedMatrix matrix) noexcept nogil:
    return StridedMatrix(matrix.data, matrix.n_columns, matrix.n_rows, matrix.column_stride,
                         matrix.row_stride)
