"""Batches of PLS problems in terms of XX', X or X'X. An operator serves one thread at a time."""

cimport cython
from libc.math cimport sqrt
from libc.string cimport memset

from fastpls._kernels.batch.products cimport (LANES, LaneKernels, StridedMatrix, VectorArray,
                                              allocate_vectors, fp_get_lane_kernels, get_basis,
                                              get_block, get_vector, interleave_rows,
                                              make_strided_matrix, multiply_block, transpose)
from fastpls._kernels.dispatch cimport get_simd_level


cdef const LaneKernels *lanes = fp_get_lane_kernels(get_simd_level())

cdef enum:
    AVX512_LEVEL = 2


cdef StridedMatrix check_matrix(str name, const double[:, :] matrix, Py_ssize_t n_rows,
                                Py_ssize_t n_columns) except *:
    cdef StridedMatrix view = make_strided_matrix(matrix)
    if view.n_rows != n_rows or view.n_columns != n_columns:
        raise ValueError(f"{name} has shape ({view.n_rows}, {view.n_columns}), expected "
                         f"({n_rows}, {n_columns}).")
    return view


cdef StridedMatrix check_symmetric_matrix(str name, const double[:, :] matrix,
                                          Py_ssize_t size) except *:
    """Return the view with the faster product: column-major with AVX-512, else row-major."""
    cdef StridedMatrix view = check_matrix(name, matrix, size, size)
    cdef bint prefers_columns = get_simd_level() == AVX512_LEVEL
    return view if (view.row_stride == 1) == prefers_columns else transpose(view)


cdef void multiply_lanes(VectorArray factors, Vectors vectors, Vectors out) noexcept nogil:
    """out = factors * vectors, element by element."""
    cdef Py_ssize_t g
    for g in range(vectors.count):
        lanes.multiply_elements(get_vector(factors, g, 0), vectors.data + g * vectors.stride,
                                factors.length, out.data + g * out.stride)


cdef class Operator:
    """The base class. It describes no problems."""

    cdef void load_block(self, Py_ssize_t first, Vectors basis, Vectors covectors) noexcept nogil:
        pass

    cdef int apply_kernel(self, Vectors residuals, Vectors products) except -1 nogil:
        return 0

    cdef int apply_metric(self, Vectors basis, Vectors covectors) except -1 nogil:
        return 0


cdef class SampleOperator(Operator):
    """Basis vectors are scores of all samples, and the metric is diag(sample weights)."""

    cdef StridedMatrix weights
    cdef VectorArray block_weights

    cdef int set_weights(self, const double[:, :] weights) except -1:
        self.workspace, self.weights = Workspace(), make_strided_matrix(weights)
        self.length = self.product_length = self.basis_length = self.weights.n_columns
        self.block_weights = allocate_vectors(self.workspace, 1, self.length)
        return 0

    cdef void load_block(self, Py_ssize_t first, Vectors basis, Vectors covectors) noexcept nogil:
        cdef double[LANES] level
        cdef const double *weights
        cdef Py_ssize_t g, i, lane
        interleave_rows(self.weights, first, get_block(self.block_weights, 0, basis.count))
        for g in range(basis.count):
            weights = get_vector(self.block_weights, g, 0)
            memset(level, 0, sizeof(level))
            for i in range(self.length):
                for lane in range(LANES):
                    level[lane] += weights[i * LANES + lane]
            for lane in range(LANES):
                level[lane] = 1 / sqrt(level[lane]) if level[lane] > 0 else 0
            for i in range(self.length):
                for lane in range(LANES):
                    basis.data[g * basis.stride + i * LANES + lane] = level[lane]
        multiply_lanes(self.block_weights, basis, covectors)

    cdef int apply_metric(self, Vectors basis, Vectors covectors) except -1 nogil:
        multiply_lanes(self.block_weights, basis, covectors)
        return 0


@cython.final
cdef class GramOperator(SampleOperator):
    """Problems that share the symmetric `gram` (samples, samples), and differ in `weights`."""

    cdef StridedMatrix gram

    def __cinit__(self, gram, weights, *, Py_ssize_t n_threads=1):
        self.arrays, self.n_threads = (memoryview(gram), memoryview(weights)), n_threads
        self.set_weights(weights)
        self.gram = check_symmetric_matrix("gram", gram, self.length)
        self.n_problems = self.weights.n_rows

    cdef int apply_kernel(self, Vectors residuals, Vectors products) except -1 nogil:
        return multiply_block(self.gram, residuals, products, self.n_threads)


@cython.final
cdef class DataOperator(SampleOperator):
    """Problems that share X, and differ in `weights` and `gains`. The kernel is X diag(g) X'."""

    cdef StridedMatrix X, gains
    cdef VectorArray block_gains

    def __cinit__(self, X, weights, gains, *, Py_ssize_t n_threads=1):
        self.arrays = memoryview(X), memoryview(weights), memoryview(gains)
        self.set_weights(weights)
        self.n_threads, self.n_features = n_threads, make_strided_matrix(X).n_columns
        self.X = check_matrix("X", X, self.length, self.n_features)
        self.gains = check_matrix("gains", gains, self.weights.n_rows, self.n_features)
        self.block_gains = allocate_vectors(self.workspace, 1, self.n_features)
        self.feature_offset, self.product_length = self.length, self.length + self.n_features
        self.n_problems = self.weights.n_rows

    cdef void load_block(self, Py_ssize_t first, Vectors basis, Vectors covectors) noexcept nogil:
        SampleOperator.load_block(self, first, basis, covectors)
        interleave_rows(self.gains, first, get_block(self.block_gains, 0, basis.count))

    cdef int apply_kernel(self, Vectors residuals, Vectors products) except -1 nogil:
        cdef Vectors features = products
        features.data += self.feature_offset * LANES
        multiply_block(transpose(self.X), residuals, features, self.n_threads)
        multiply_lanes(self.block_gains, features, features)
        return multiply_block(self.X, features, products, self.n_threads)


@cython.final
cdef class ScatterOperator(Operator):
    """Problems that share the symmetric `scatter` (features, features).

    Basis vectors are rotations r, the kernel is diag(gains), and the metric is scatter - D'D for
    a problem's `downdates` D (problems, rows, features). Each r is extended by D r.
    """

    cdef StridedMatrix scatter, gains
    cdef const double[:, :, ::1] downdates
    cdef VectorArray block_gains, block_downdates

    def __cinit__(self, scatter, gains, const double[:, :, ::1] downdates not None, *,
                  Py_ssize_t n_threads=1):
        cdef Py_ssize_t n_downdates = downdates.shape[1], p = downdates.shape[2]
        if n_downdates < 1:
            raise ValueError("downdates must have at least one row for each problem.")
        self.arrays, self.workspace = (memoryview(scatter), memoryview(gains)), Workspace()
        self.scatter = check_symmetric_matrix("scatter", scatter, p)
        self.gains = check_matrix("gains", gains, downdates.shape[0], p)
        self.block_gains = allocate_vectors(self.workspace, 1, p)
        self.downdates = downdates
        self.block_downdates = allocate_vectors(self.workspace, n_downdates, p)
        self.length = self.product_length = self.n_features = p
        self.basis_length, self.n_threads = p + n_downdates, n_threads
        self.n_problems = downdates.shape[0]

    cdef void load_block(self, Py_ssize_t first, Vectors basis, Vectors covectors) noexcept nogil:
        cdef Py_ssize_t g, k, p = self.length, n_downdates = self.block_downdates.count
        cdef StridedMatrix rows = StridedMatrix(NULL, self.n_problems, p, n_downdates * p, 1)
        interleave_rows(self.gains, first, get_block(self.block_gains, 0, basis.count))
        for k in range(n_downdates):
            rows.data = &self.downdates[0, k, 0]
            interleave_rows(rows, first, get_block(self.block_downdates, k, basis.count))
        for g in range(basis.count):  # A downdate by the mean does the centering.
            memset(basis.data + g * basis.stride, 0, self.basis_length * LANES * sizeof(double))
            memset(covectors.data + g * covectors.stride, 0, p * LANES * sizeof(double))

    cdef int apply_kernel(self, Vectors residuals, Vectors products) except -1 nogil:
        multiply_lanes(self.block_gains, residuals, products)
        return 0

    cdef int apply_metric(self, Vectors basis, Vectors covectors) except -1 nogil:
        cdef Vectors downdates
        cdef double *rotation
        cdef double *covector
        cdef Py_ssize_t g, p = self.length
        multiply_block(self.scatter, basis, covectors, self.n_threads)
        for g in range(basis.count):
            downdates = get_basis(self.block_downdates, g, self.block_downdates.count)
            rotation = basis.data + g * basis.stride
            covector = covectors.data + g * covectors.stride
            lanes.dot(downdates, rotation, p, rotation + p * LANES)
            lanes.combine(covector, -1, rotation + p * LANES, downdates, p, covector)
        return 0
