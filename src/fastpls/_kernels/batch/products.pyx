"""Matrix products on interleaved vectors. None of them depends on BLAS or on the thread count."""

from fastpls._kernels.arrays cimport divide_rounding_up
from fastpls._kernels.dispatch cimport get_simd_level
from fastpls._kernels.kernel_functions cimport (KernelParameters, evaluate_kernel_row,
                                                read_kernel_parameters)
from fastpls._kernels.parallel cimport MAX_THREADS, check_signals_periodically, parallel_for

import numpy as np


cdef enum:
    BLOCK_PROBLEMS = LANES * MAX_GROUPS
    TILE_ROWS = 24  # A multiple of the tile height at every SIMD level.
    TASKS_PER_THREAD = 4  # Evens out threads of unequal speed.

GROUP_SIZE, BLOCK_SIZE = LANES, BLOCK_PROBLEMS

cdef const LaneKernels *lanes = fp_get_lane_kernels(get_simd_level())


cdef VectorArray allocate_vectors(Workspace workspace, Py_ssize_t count,
                                  Py_ssize_t length) except *:
    if <double>count * length > 2. ** 50:
        raise MemoryError(f"{count} vectors of length {length} exceed the address space.")
    return VectorArray(workspace.allocate_doubles(count * length * BLOCK_PROBLEMS), count, length)


cdef StridedMatrix make_strided_matrix(const double[:, :] matrix) except *:
    cdef Py_ssize_t itemsize = sizeof(double)
    if matrix is None or matrix.shape[0] < 1 or matrix.shape[1] < 1:
        raise ValueError("Expected a matrix with at least one row and one column.")
    return StridedMatrix(&matrix[0, 0], matrix.shape[0], matrix.shape[1],
                         matrix.strides[0] // itemsize, matrix.strides[1] // itemsize)


cdef void interleave_rows(StridedMatrix rows, Py_ssize_t first, Vectors out,
                          const double *factors=NULL) noexcept nogil:
    cdef StridedMatrix part = rows
    cdef Py_ssize_t group
    for group in range(out.count):
        part.data = rows.data + (first + group * LANES) * rows.row_stride
        part.n_rows = rows.n_rows - first - group * LANES
        lanes.interleave(part, factors, out.data + group * out.stride)


ctypedef struct BlockProduct:
    StridedMatrix matrix
    Vectors vectors, out
    bint squared
    Py_ssize_t task_rows


cdef void run_product_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef BlockProduct part = (<BlockProduct *>context)[0]
    cdef Py_ssize_t first = task * part.task_rows
    part.matrix.data += first * part.matrix.row_stride
    part.matrix.n_rows = min(part.task_rows, part.matrix.n_rows - first)
    part.out.data += first * LANES
    lanes.multiply_matrix(part.matrix, part.squared, part.vectors, part.out)


cdef int run_product(BlockProduct product, Py_ssize_t n_threads) except -1 nogil:
    cdef Py_ssize_t n_rows = product.matrix.n_rows, n_tasks = min(n_threads, MAX_THREADS)
    if n_threads < 2:
        lanes.multiply_matrix(product.matrix, product.squared, product.vectors, product.out)
        return 0
    if product.matrix.column_stride == 1:  # Otherwise more tasks would shorten the memory streams.
        n_tasks *= TASKS_PER_THREAD
    product.task_rows = divide_rounding_up(n_rows, n_tasks * TILE_ROWS) * TILE_ROWS
    return parallel_for(run_product_task, &product, divide_rounding_up(n_rows, product.task_rows),
                        n_threads)


cdef int multiply_block(StridedMatrix matrix, Vectors vectors, Vectors out,
                        Py_ssize_t n_threads) except -1 nogil:
    return run_product(BlockProduct(matrix, vectors, out, False, 0), n_threads)


cdef void copy_lanes(Vectors vectors, Py_ssize_t n_rows, Py_ssize_t length, double *out,
                     Py_ssize_t out_stride) noexcept nogil:
    """Copy the first `length` lines of n_rows lanes to the rows of `out`."""
    cdef Py_ssize_t row, j
    cdef const double *lane
    for row in range(n_rows):
        lane = vectors.data + row // LANES * vectors.stride + row % LANES
        for j in range(length):
            out[row * out_stride + j] = lane[j * LANES]


def multiply_rows(const double[:, :] rows, const double[:, :] matrix, *, bint squared=False,
                  Py_ssize_t n_threads=1):
    """Return rows @ matrix, or rows @ matrix**2 if `squared`."""
    cdef StridedMatrix left = make_strided_matrix(rows)
    cdef StridedMatrix right = transpose(make_strided_matrix(matrix))
    if left.n_columns != right.n_columns:
        raise ValueError(f"rows has {left.n_columns} columns, but matrix has {right.n_columns} "
                         "rows.")
    result = np.empty((left.n_rows, right.n_rows))
    cdef double[:, ::1] out = result
    cdef Workspace workspace = Workspace()
    cdef VectorArray inputs = allocate_vectors(workspace, 1, left.n_columns)
    cdef VectorArray outputs = allocate_vectors(workspace, 1, right.n_rows)
    cdef BlockProduct product
    product.matrix, product.squared = right, squared
    cdef Py_ssize_t first = 0
    cdef double work = 0
    with nogil:
        while first < left.n_rows:
            product.vectors = get_block(inputs, 0, count_groups(left.n_rows - first))
            product.out = get_block(outputs, 0, product.vectors.count)
            interleave_rows(left, first, product.vectors)
            run_product(product, n_threads)
            copy_lanes(product.out, min(left.n_rows - first, <Py_ssize_t>BLOCK_PROBLEMS),
                       right.n_rows, &out[first, 0], right.n_rows)
            check_signals_periodically(&work, 4. * right.n_rows * right.n_columns)
            first += BLOCK_PROBLEMS
    return result


ctypedef struct GramProduct:
    StridedMatrix rows
    const double *factors
    double *out
    VectorArray[MAX_THREADS] inputs, outputs


cdef void run_gram_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    """Compute one block of rows up to the diagonal, and mirror it. Long blocks come first."""
    cdef GramProduct *job = <GramProduct *>context
    cdef StridedMatrix leading = job.rows
    cdef Py_ssize_t size = leading.n_rows, row, column
    cdef Py_ssize_t first = ((size - 1) // BLOCK_PROBLEMS - task) * BLOCK_PROBLEMS
    cdef Vectors vectors = get_block(job.inputs[thread], 0, count_groups(size - first))
    cdef Vectors products = get_block(job.outputs[thread], 0, vectors.count)
    interleave_rows(job.rows, first, vectors, job.factors)
    leading.n_rows = min(first + BLOCK_PROBLEMS, size)
    lanes.multiply_matrix(leading, False, vectors, products)
    copy_lanes(products, leading.n_rows - first, leading.n_rows, job.out + first * size, size)
    for row in range(leading.n_rows):
        for column in range(max(row + 1, first), leading.n_rows):
            job.out[row * size + column] = job.out[column * size + row]


def compute_gram(const double[:, :] matrix, const double[::1] factors, double[:, ::1] out not None,
                 *, Py_ssize_t n_threads=1):
    """Write matrix diag(factors) matrix' to both triangles of `out`. None is all ones."""
    cdef GramProduct job
    job.rows = make_strided_matrix(matrix)
    cdef Py_ssize_t size = job.rows.n_rows, n_tasks = divide_rounding_up(size, BLOCK_PROBLEMS), i
    if out.shape[0] != size or out.shape[1] != size:
        raise ValueError(f"out must have shape ({size}, {size}).")
    if factors is not None and factors.shape[0] != job.rows.n_columns:
        raise ValueError(f"factors must have {job.rows.n_columns} values, got {factors.shape[0]}.")
    job.factors, job.out = NULL if factors is None else &factors[0], &out[0, 0]
    cdef Workspace workspace = Workspace()
    n_threads = max(min(n_threads, n_tasks, <Py_ssize_t>MAX_THREADS), 1)
    for i in range(n_threads):
        job.inputs[i] = allocate_vectors(workspace, 1, job.rows.n_columns)
        job.outputs[i] = allocate_vectors(workspace, 1, size)
    with nogil:
        parallel_for(run_gram_task, &job, n_tasks, n_threads)


ctypedef struct KernelEvaluation:
    KernelParameters kernel
    const double *dots
    const double *norms
    double *out
    Py_ssize_t size


cdef void run_kernel_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef KernelEvaluation *job = <KernelEvaluation *>context
    cdef Py_ssize_t i
    for i in range(task * TILE_ROWS, min((task + 1) * TILE_ROWS, job.size)):
        evaluate_kernel_row(&job.kernel, job.size, job.dots + i * job.size, job.norms,
                            job.norms[i], job.out + i * job.size)


def evaluate_kernel(kernel, const double[:, ::1] dots not None, double[:, ::1] out not None, *,
                    Py_ssize_t n_threads=1):
    """Write the kernel matrix of points whose dot products are `dots`. `out` may be `dots`."""
    cdef Py_ssize_t size = dots.shape[0]
    if size < 1 or dots.shape[1] != size or out.shape[0] != size or out.shape[1] != size:
        raise ValueError("dots and out must be non-empty square matrices of one size.")
    cdef const double[::1] norms = np.diagonal(dots).copy()
    cdef KernelEvaluation job = KernelEvaluation(read_kernel_parameters(kernel), &dots[0, 0],
                                                 &norms[0], &out[0, 0], size)
    with nogil:
        parallel_for(run_kernel_task, &job, divide_rounding_up(size, TILE_ROWS), n_threads)


def compute_sse_paths(double[:, :, ::1] residuals not None, const double[:, :, ::1] scores not None,
                      const double[:, :, ::1] loadings not None,
                      const double[:, ::1] weights not None):
    """Return each fit's weighted squared errors after 1, 2, ... components, shaped like loadings.

    `residuals` (fits, targets, samples) holds the centered targets, and is overwritten. `scores`
    is (fits, components, samples), `loadings` (fits, components, targets) and `weights` (fits,
    samples).
    """
    cdef Py_ssize_t n_fits = residuals.shape[0], n_targets = residuals.shape[1]
    cdef Py_ssize_t n_samples = residuals.shape[2], n_components = scores.shape[1], fit, a, i
    if (n_samples < 1 or scores.shape[0] != n_fits or scores.shape[2] != n_samples
            or loadings.shape[0] != n_fits or loadings.shape[1] != n_components
            or loadings.shape[2] != n_targets or weights.shape[0] != n_fits
            or weights.shape[1] != n_samples):
        raise ValueError("residuals, scores, loadings and weights have inconsistent shapes.")
    result = np.empty((n_fits, n_components, n_targets))
    cdef double[:, :, ::1] out = result
    with nogil:
        for fit in range(n_fits):
            for i in range(n_targets):
                for a in range(n_components):
                    out[fit, a, i] = lanes.update_residuals(
                        &residuals[fit, i, 0], loadings[fit, a, i], &scores[fit, a, 0],
                        &weights[fit, 0], n_samples)
    return result
