"""Column statistics and products of a centered matrix, without a centered copy of it."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport NAN, exp2, fabs, floor, isfinite, log2, pow, sqrt
from libc.string cimport memset

from fastpls._kernels.arrays cimport (CACHE_LINE_BYTES, Arena, allocate_from_arena,
                                      count_features, count_samples,
                                      create_array, divide_rounding_up, free_arena, get_dimension,
                                      get_optional_vector, get_tile_stride, make_arena,
                                      make_matrix_view, round_up_to_cache_line, slice_view)
from fastpls._kernels.dispatch cimport (accumulate, accumulate_column_moments, compensated_gemv,
                                        copy_centered, fused_gemv, multiply_elements, thin_gemm,
                                        tile_gemm)
from fastpls._kernels.parallel cimport MAX_THREADS, parallel_for

import numpy as np

cnp.import_array()

cdef enum:
    # A matrix above this size is read in segments, in alternating order, so that a pass starts with
    # the segments that the previous pass left in the last-level cache.
    MIN_SEGMENTED_BYTES = 16000000
    N_SEGMENTS = 8
    MAX_UNTILED_VECTORS = 2  # Up to this many vectors, one pass for each is faster than tiles.
    # Up to MAX_THIN_VECTORS, the rows of a row-major matrix are combined by thin_gemm.
    MAX_THIN_VECTORS = 6
    MAX_THIN_VECTORS_PER_PASS = 3
    MIN_THIN_LINE_LENGTH = 32
    TILE_LINES = 96
    TILE_LINE_BYTES = 3072
    TILE_GEMM_ROW_MULTIPLE = 8

# Sums of squares outside this range have underflowed, or would overflow in later products.
cdef double MIN_SUM_SQUARES = 1e-280
cdef double MAX_SUM_SQUARES = 1e290
# Centering can follow a product if the squared means are at most these multiples of the variances,
# for each column and in total.
cdef double MAX_COLUMN_OFFSET_RATIO = 64
cdef double MAX_TOTAL_OFFSET_RATIO = 3


cdef MatrixView get_chunk(MatrixView view, Py_ssize_t index, Py_ssize_t n_chunks,
                          Py_ssize_t *start) noexcept nogil:
    """Return one of n_chunks equal ranges of lines, and write its first line to `start`."""
    start[0] = view.n_lines * index // n_chunks
    return slice_view(view, start[0], view.n_lines * (index + 1) // n_chunks - start[0], 0,
                      view.line_length)


cdef Py_ssize_t count_chunks(const MatrixView *view, Py_ssize_t n_threads) noexcept nogil:
    return max(min(n_threads, view.n_lines, <Py_ssize_t>MAX_THREADS), 1)


ctypedef struct MomentsJob:
    MatrixView view
    const double *sample_weight
    double *sums
    double *squares
    Py_ssize_t n_chunks, chunk_stride


cdef void run_moments_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef MomentsJob *job = <MomentsJob *>context
    cdef Py_ssize_t start
    cdef MatrixView lines = get_chunk(job.view, chunk, job.n_chunks, &start)
    cdef Py_ssize_t offset = start if lines.is_column_major else chunk * job.chunk_stride
    cdef const double *sample_weight = job.sample_weight
    if sample_weight != NULL and not lines.is_column_major:
        sample_weight += start
    accumulate_column_moments(&lines, sample_weight, job.sums + offset, job.squares + offset)


def compute_column_moments(cnp.ndarray X not None, cnp.ndarray origin not None,
                           cnp.ndarray sample_weight, double weight_sum, Py_ssize_t n_threads=1):
    """Return each column's mean and sum of squared deviations, from one pass.

    `origin` is a row of X. Deviations are taken from it, so offsets do not cancel and a constant
    column gives exactly 0. A column whose squares underflow gives -1.
    """
    cdef MomentsJob job
    cdef Workspace workspace = Workspace()
    job.view = make_matrix_view(X, origin)
    cdef Py_ssize_t j, chunk, p = X.shape[1]
    job.sample_weight = get_optional_vector(sample_weight, X.shape[0])
    job.n_chunks = count_chunks(&job.view, n_threads)
    job.chunk_stride = round_up_to_cache_line(p, sizeof(double))
    cdef Py_ssize_t n_partials = 1 if job.view.is_column_major else job.n_chunks
    job.sums = <double *>workspace.allocate_zeros(n_partials * job.chunk_stride, sizeof(double))
    job.squares = <double *>workspace.allocate_zeros(n_partials * job.chunk_stride, sizeof(double))
    cdef cnp.ndarray mean = origin.astype(np.float64), squares = create_array(sizeof(double), p)
    cdef double shift
    with nogil:
        parallel_for(run_moments_task, &job, job.n_chunks, job.n_chunks)
        for chunk in range(1, n_partials):
            accumulate(p, <const double *>job.sums + chunk * job.chunk_stride, job.sums)
            accumulate(p, <const double *>job.squares + chunk * job.chunk_stride, job.squares)
        for j in range(p):
            shift = job.sums[j] / weight_sum
            (<double *>mean.data)[j] += shift
            (<double *>squares.data)[j] = (-1 if job.squares[j] < MIN_SUM_SQUARES and shift != 0
                                           else fabs(job.squares[j] - shift * job.sums[j]))
    return mean, squares


def compute_column_scaling(const double[::1] mean not None, const double[::1] sum_squares not None,
                           double dof, double eps, *, bint scale):
    """Return (inverse_scale, scaled sums of squares, common_scale, their total).

    Constant columns get inverse_scale 0. Without `scale`, the others share common_scale, a power of
    two that only keeps products in range. The total is NaN if any statistic is out of range.
    """
    cdef Py_ssize_t j, p = min(mean.shape[0], sum_squares.shape[0])
    cdef cnp.ndarray inverse_scale = create_array(sizeof(double), p)
    cdef cnp.ndarray scaled_squares = create_array(sizeof(double), p)
    cdef double *factors = <double *>inverse_scale.data
    cdef double max_deviation = 0, common_scale = 1, total = 0, deviation
    cdef bint is_valid = True
    for j in range(p):
        deviation = sqrt(sum_squares[j] / dof)
        factors[j] = deviation if deviation > eps * fabs(mean[j]) else 0
    for j in range(p):
        is_valid &= 0 <= sum_squares[j] < MAX_SUM_SQUARES and isfinite(mean[j])
        max_deviation = max(max_deviation, factors[j])
    if not scale and is_valid and max_deviation > 0:
        common_scale = exp2(-floor(log2(max_deviation)))
    for j in range(p):
        if factors[j] != 0:
            factors[j] = 1 / factors[j] if scale else common_scale
        (<double *>scaled_squares.data)[j] = sum_squares[j] * factors[j] * factors[j]
        total += (<double *>scaled_squares.data)[j]
    return inverse_scale, scaled_squares, common_scale, total if is_valid else NAN


def estimate_noise_floor(const double[::1] mean not None, const double[::1] inverse_scale not None,
                         const double[::1] sum_squares not None, double n_samples,
                         double weight_sum, double eps):
    """Return (noise_floor, is_near_origin) of scaled columns.

    noise_floor is what rounding can add to t't for each unit of squared weight on a column: one
    term from arithmetic on the centered values, and one from storing their offset. is_near_origin
    says that the means are too small to cause cancellation.
    """
    cdef Py_ssize_t j, p = min(mean.shape[0], inverse_scale.shape[0], sum_squares.shape[0])
    cdef cnp.ndarray noise_floor = create_array(sizeof(double), p)
    cdef double storage_factor = pow(sqrt(n_samples) + sqrt(p), 2) / (4 * n_samples)
    cdef double offset_squares, excess = 0
    cdef bint is_near_origin = True
    for j in range(p):
        offset_squares = weight_sum * (mean[j] * inverse_scale[j]) * (mean[j] * inverse_scale[j])
        (<double *>noise_floor.data)[j] = eps * eps * (16 * p * sum_squares[j]
                                                       + storage_factor * offset_squares)
        is_near_origin &= (offset_squares <= MAX_COLUMN_OFFSET_RATIO * sum_squares[j]
                           if inverse_scale[j] else mean[j] == 0)
        excess += offset_squares - MAX_TOTAL_OFFSET_RATIO * sum_squares[j]
    return noise_floor, is_near_origin and excess <= 0


ctypedef struct TiledProduct:
    # out (k, n_outputs) = factors (k, depth) times the view, transposed if is_along_lines.
    MatrixView view
    bint is_along_lines
    const char *factors
    double *out
    double *compensation
    Py_ssize_t k, padded_k, depth, n_outputs, n_chunks
    bint is_out_of_memory


cdef void multiply_tiles(TiledProduct *job, MatrixView view, Py_ssize_t first_output,
                         const floating *factors, Arena *arena) noexcept nogil:
    """Add the product for `view`, which covers the outputs from first_output."""
    cdef bint transpose = job.is_along_lines
    cdef Py_ssize_t height = min(view.n_lines, <Py_ssize_t>TILE_LINES)
    cdef Py_ssize_t width = min(view.line_length, TILE_LINE_BYTES // view.itemsize)
    cdef Py_ssize_t stride = get_tile_stride(height if transpose else width, sizeof(floating))
    cdef Py_ssize_t tile_size = (width if transpose else height) * stride
    cdef Py_ssize_t n_down = divide_rounding_up(view.n_lines, height)
    cdef Py_ssize_t index, i, start, depth, output, count, padded_count
    cdef floating *tile = <floating *>allocate_from_arena(arena, tile_size, sizeof(floating))
    cdef floating *partial = <floating *>allocate_from_arena(arena, job.padded_k * stride,
                                                             sizeof(floating))
    cdef MatrixView part, next = slice_view(view, 0, height, 0, width)
    if arena.has_failed:
        job.is_out_of_memory = True
        return
    memset(tile, 0, tile_size * sizeof(floating))
    for index in range(n_down * divide_rounding_up(view.line_length, width)):
        part, start, output = next, index % n_down * height, index // n_down * width
        next = slice_view(view, (index + 1) % n_down * height, height,
                          (index + 1) // n_down * width, width)
        depth, count = part.n_lines, part.line_length
        if transpose:
            start, depth, output, count = output, count, start, depth
        output += first_output
        copy_centered(&part, NULL, transpose, tile, stride)
        if job.compensation != NULL:
            for i in range(job.k):
                compensated_gemv(factors + i * job.depth + start, tile, depth, count, stride,
                                 job.out + i * job.n_outputs + output,
                                 job.compensation + i * job.n_outputs + output)
            continue
        padded_count = round_up_to_cache_line(count, sizeof(floating))
        tile_gemm(job.padded_k, padded_count, depth, factors + start, job.depth, tile, stride,
                  partial, &next)
        for i in range(job.k):
            accumulate(count, partial + i * padded_count, job.out + i * job.n_outputs + output)


cdef void run_tiled_product_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef TiledProduct *job = <TiledProduct *>context
    cdef Py_ssize_t i, start = job.n_outputs * chunk // job.n_chunks
    cdef Py_ssize_t count = job.n_outputs * (chunk + 1) // job.n_chunks - start
    cdef MatrixView view = slice_view(job.view, 0, job.view.n_lines, start, count)
    cdef Arena arena = make_arena()
    if job.is_along_lines:
        view = slice_view(job.view, start, count, 0, job.view.line_length)
    for i in range(job.k):
        memset(job.out + i * job.n_outputs + start, 0, count * sizeof(double))
    if view.is_float32:
        multiply_tiles(job, view, start, <const float *>job.factors, &arena)
    else:
        multiply_tiles(job, view, start, <const double *>job.factors, &arena)
    free_arena(&arena)


cdef int multiply_by_tiles(TiledProduct *job, const double *B, bint compensated,
                           Arena *arena) except -1 nogil:
    cdef Py_ssize_t itemsize = job.view.itemsize, out_size = job.k * job.n_outputs
    job.padded_k = divide_rounding_up(job.k, TILE_GEMM_ROW_MULTIPLE) * TILE_GEMM_ROW_MULTIPLE
    cdef char *factors = <char *>allocate_from_arena(arena, job.padded_k * job.depth, itemsize)
    job.factors, job.compensation = factors, NULL
    if compensated:
        job.compensation = <double *>allocate_from_arena(arena, out_size, sizeof(double))
    job.is_out_of_memory = arena.has_failed
    if not job.is_out_of_memory:
        convert_vector(&job.view, job.k * job.depth, B, NULL, factors)
        memset(factors + job.k * job.depth * itemsize, 0,
               (job.padded_k - job.k) * job.depth * itemsize)
        if compensated:
            memset(job.compensation, 0, out_size * sizeof(double))
        parallel_for(run_tiled_product_task, job, job.n_chunks, job.n_chunks)
    if job.is_out_of_memory:
        with gil:
            raise MemoryError("Could not allocate the workspace of a matrix product.")
    if compensated:
        accumulate(out_size, <const double *>job.compensation, job.out)
    return 0


ctypedef struct ThinProduct:
    MatrixView view
    const double *factors
    double *sums
    char *scratch
    Py_ssize_t k, n_chunks, stride


cdef void run_thin_product_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef ThinProduct *job = <ThinProduct *>context
    cdef Py_ssize_t start, offset = chunk * job.k * job.stride
    cdef MatrixView rows = get_chunk(job.view, chunk, job.n_chunks, &start)
    memset(job.sums + offset, 0, job.k * job.stride * sizeof(double))
    if rows.is_float32:
        thin_gemm(&rows, job.k, job.factors + start, job.view.n_lines, job.sums + offset,
                  <float *>job.scratch + offset, job.stride)
    else:
        thin_gemm(&rows, job.k, job.factors + start, job.view.n_lines, job.sums + offset,
                  <double *>job.scratch + offset, job.stride)


cdef int multiply_thin(MatrixView view, Py_ssize_t k, const double *B, double *out,
                       Py_ssize_t n_chunks, Arena *arena) except -1 nogil:
    """out = B times the row-major view, for k >= 2."""
    cdef Py_ssize_t i, chunk, p = view.line_length, stride = get_tile_stride(p, view.itemsize)
    cdef Py_ssize_t size = n_chunks * MAX_THIN_VECTORS_PER_PASS * stride
    cdef ThinProduct job
    job.view, job.factors, job.n_chunks, job.stride = view, B, n_chunks, stride
    job.sums = <double *>allocate_from_arena(arena, size, sizeof(double))
    job.scratch = <char *>allocate_from_arena(arena, size, view.itemsize)
    if arena.has_failed:
        with gil:
            raise MemoryError("Could not allocate the workspace of a matrix product.")
    memset(out, 0, k * p * sizeof(double))
    while k > 0:
        job.k = divide_rounding_up(k, divide_rounding_up(k, MAX_THIN_VECTORS_PER_PASS))
        parallel_for(run_thin_product_task, &job, n_chunks, n_chunks)
        for chunk in range(n_chunks):
            for i in range(job.k):
                accumulate(p, job.sums + (chunk * job.k + i) * stride, out + i * p)
        k, job.factors, out = k - job.k, job.factors + job.k * view.n_lines, out + job.k * p
    return 0


cdef void convert_vector(const MatrixView *view, Py_ssize_t n, const double *values,
                         const double *factors, char *out) noexcept nogil:
    """Write values * factors in the dtype of `view`."""
    if view.is_float32:
        multiply_elements(n, 1, values, factors, <float *>out)
    else:
        multiply_elements(n, 1, values, factors, <double *>out)


cdef void run_pass_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    (<CenteredMatrix>context).run_chunk(chunk)


cdef char *allocate_like_lines(CenteredMatrix matrix, Py_ssize_t n_lines) except NULL:
    """Return buffers with the alignment of the first line, so that SIMD loads of both align."""
    cdef Py_ssize_t offset = <size_t>matrix.view.data % CACHE_LINE_BYTES
    if matrix.view.stride * matrix.view.itemsize % CACHE_LINE_BYTES:
        offset = 0
    cdef Py_ssize_t n_bytes = n_lines * matrix.chunk_stride * matrix.view.itemsize
    return <char *>matrix.workspace.allocate(offset + n_bytes, 1) + offset


@cython.final
cdef class CenteredMatrix:
    """X - center. `center` has X's dtype, or is None for no centering."""

    def __cinit__(self, cnp.ndarray X not None, cnp.ndarray center, Py_ssize_t n_threads):
        self.has_center = center is not None
        if center is None:
            center = np.zeros(get_dimension(X, 1), X.dtype)
        self.view = make_matrix_view(X, center)
        self.owners, self.workspace = (X, center), Workspace()
        self.n_chunks = count_chunks(&self.view, n_threads)
        self.chunk_stride = get_tile_stride(self.view.line_length, self.view.itemsize)
        self.x = allocate_like_lines(self, 1)
        self.scratch = allocate_like_lines(self, self.n_chunks)
        self.chunk_sums = self.workspace.allocate_doubles((self.n_chunks - 1) * self.chunk_stride)

    cdef void load_vector(self, const double *values, const double *factors) noexcept nogil:
        convert_vector(&self.view, self.view.line_length, values, factors, self.x)

    cdef void run_chunk(self, Py_ssize_t chunk) noexcept nogil:
        cdef Py_ssize_t n_bytes = self.view.n_lines * self.view.line_length * self.view.itemsize
        cdef Py_ssize_t n_segments = N_SEGMENTS if n_bytes > MIN_SEGMENTED_BYTES else 1
        cdef Py_ssize_t i, segment, start
        cdef char *scratch = self.scratch + chunk * self.chunk_stride * self.view.itemsize
        cdef char *x = NULL
        cdef double *sum = self.sum
        cdef double *dots = NULL
        cdef const double *gain = NULL
        cdef const double *bias = NULL
        cdef MatrixView lines
        if sum != NULL:
            if chunk > 0:
                sum = self.chunk_sums + (chunk - 1) * self.chunk_stride
            memset(sum, 0, self.view.line_length * sizeof(double))
        for i in range(n_segments):
            segment = chunk * n_segments + (n_segments - 1 - i if self.is_reversed else i)
            lines = get_chunk(self.view, segment, self.n_chunks * n_segments, &start)
            if not self.has_center:
                lines.center = NULL
            if self.dots != NULL:
                x, dots = self.x, self.dots + start
            if sum != NULL:
                bias = self.bias + start
                if dots != NULL:
                    gain = self.gain + start
            if lines.is_float32:
                fused_gemv(&lines, <const float *>x, gain, bias, dots, sum, <float *>scratch)
            else:
                fused_gemv(&lines, <const double *>x, gain, bias, dots, sum, <double *>scratch)

    cdef int run_pass(self, const double *gain, const double *bias, double *dots,
                      double *sum) except -1 nogil:
        cdef Py_ssize_t chunk
        self.gain, self.bias, self.dots, self.sum = gain, bias, dots, sum
        self.is_reversed = not self.is_reversed
        parallel_for(run_pass_task, <void *>self, self.n_chunks, self.n_chunks)
        for chunk in range(self.n_chunks - 1 if sum != NULL else 0):
            accumulate(self.view.line_length,
                       <const double *>self.chunk_sums + chunk * self.chunk_stride, sum)
        return 0

    cdef int multiply(self, Py_ssize_t k, const double *B, double *out, bint over_samples,
                      bint compensated) except -1 nogil:
        cdef TiledProduct job
        cdef Arena arena = make_arena()
        cdef Py_ssize_t i
        job.view, job.k, job.out = self.view, k, out
        job.is_along_lines = over_samples == self.view.is_column_major
        job.depth = count_samples(&self.view) if over_samples else count_features(&self.view)
        job.n_outputs = count_features(&self.view) if over_samples else count_samples(&self.view)
        job.n_chunks = min(self.n_chunks, job.n_outputs)
        cdef bint is_thin = (over_samples and not self.view.is_column_major and not compensated
                             and 2 <= k <= MAX_THIN_VECTORS
                             and self.view.line_length >= MIN_THIN_LINE_LENGTH)
        try:
            if is_thin:
                return multiply_thin(self.view, k, B, out, self.n_chunks, &arena)
            if compensated or k > MAX_UNTILED_VECTORS:
                return multiply_by_tiles(&job, B, compensated, &arena)
        finally:
            free_arena(&arena)
        for i in range(k):
            if job.is_along_lines:
                self.load_vector(B + i * job.depth, NULL)
                self.run_pass(NULL, NULL, out + i * job.n_outputs, NULL)
            else:
                self.run_pass(NULL, B + i * job.depth, NULL, out + i * job.n_outputs)
        return 0


def multiply_centered(cnp.ndarray X not None, cnp.ndarray center, const double[:, ::1] B not None,
                      *, bint over_samples, Py_ssize_t n_threads=1):
    """Return B (X - center) if over_samples, else B (X - center)', in float64."""
    cdef CenteredMatrix matrix = CenteredMatrix(X, center, n_threads)
    cdef Py_ssize_t depth = X.shape[0 if over_samples else 1]
    if B.shape[0] == 0 or B.shape[1] != depth:
        raise ValueError(f"B has shape ({B.shape[0]}, {B.shape[1]}), expected at least one row of "
                         f"length {depth}.")
    cdef Py_ssize_t n_outputs = X.shape[1 if over_samples else 0]
    cdef cnp.ndarray out = create_array(sizeof(double), B.shape[0], n_outputs)
    with nogil:
        matrix.multiply(B.shape[0], &B[0, 0], <double *>out.data, over_samples, False)
    return out
