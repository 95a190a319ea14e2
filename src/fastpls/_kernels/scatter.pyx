"""Z'Z for a centered and scaled Z that exists one cache-sized tile at a time."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memmove, memset

from fastpls._kernels.arrays cimport (Workspace, divide_rounding_up, get_checked_pointer,
                                      get_optional_vector, get_tile_stride, make_matrix_view,
                                      round_up_to_cache_line, slice_features, slice_samples)
from fastpls._kernels.blas cimport Trans, syrk
from fastpls._kernels.dispatch cimport (MatrixView, accumulate, add_combination, copy_centered,
                                        multiply_elements, tile_syrk)
from fastpls._kernels.parallel cimport MAX_THREADS, check_signals_periodically, parallel_for

import numpy as np

cnp.import_array()

cdef enum:
    # Up to this many columns, each thread accumulates its own rows with tile_syrk. Wider results
    # exceed the L2 cache, and BLAS computes them on its own threads.
    MAX_NARROW_COLUMNS = 768
    NARROW_TILE_ROWS = 128
    WIDE_TILE_ROWS = 1024
    TILES_PER_FLUSH = 32  # Bounds the length of float32 sums.
    HUGE_PAGE_BYTES = 2097152


cdef cnp.ndarray allocate_bytes(Py_ssize_t n_bytes):
    """Return uninitialized memory that starts on a cache line.

    A few megabytes are aligned to huge pages, which NumPy requests for allocations from 4 MB. Page
    faults of 4 kB can take half as long as the products.
    """
    cdef Py_ssize_t alignment = HUGE_PAGE_BYTES if n_bytes > HUGE_PAGE_BYTES // 2 else 64
    cdef cnp.ndarray memory = np.empty(max(n_bytes, alignment) + alignment, np.uint8)
    cdef Py_ssize_t start = -<size_t>memory.data % alignment
    return memory[start:start + n_bytes]


@cython.final
cdef class ScatterAccumulator:
    """Computes the lower triangle of Z'Z, in float64, for Z (n_rows, n_columns).

    With `y`, the rows of Z are row_factors [x, y, 1]. Without it they are the features of x, times
    row_factors.
    """

    cdef MatrixView x, y
    cdef bint has_targets, is_narrow, is_in_place
    cdef const double *row_factors
    cdef Py_ssize_t n_rows, n_columns, n_chunks, tile_rows, tile_stride, sum_stride, round
    cdef char *tiles
    cdef char *sums
    cdef char *first_sums  # Those of chunk 0. With is_in_place they become the result.
    cdef double *result

    cdef MatrixView slice_rows(self, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        if self.has_targets:
            return slice_samples(self.x, start, count)
        return slice_features(self.x, start, count)

    cdef cnp.ndarray compute(self, Py_ssize_t n_threads):
        cdef Py_ssize_t d = self.n_columns, itemsize = self.x.itemsize
        cdef Workspace workspace = Workspace()
        self.is_narrow = d <= MAX_NARROW_COLUMNS
        self.n_chunks = max(min(n_threads, self.n_rows, <Py_ssize_t>MAX_THREADS), 1)
        self.sum_stride = round_up_to_cache_line(d, itemsize)
        self.tile_rows = min(self.n_rows, <Py_ssize_t>NARROW_TILE_ROWS)
        if not self.is_narrow:
            self.n_chunks, self.sum_stride = 1, d
            self.tile_rows = min(self.n_rows, <Py_ssize_t>WIDE_TILE_ROWS)
        self.tile_stride = get_tile_stride(d, itemsize)
        self.tiles = <char *>workspace.allocate_zeros(
            self.n_chunks * self.tile_rows * self.tile_stride, itemsize)
        cdef Py_ssize_t sum_bytes = self.sum_stride * self.sum_stride * itemsize
        cdef Py_ssize_t result_bytes = d * d * sizeof(double)
        self.is_in_place = not self.x.is_float32 and (
            not self.is_narrow or self.n_rows <= self.n_chunks * TILES_PER_FLUSH * self.tile_rows)
        cdef cnp.ndarray result = allocate_bytes(sum_bytes if self.is_in_place else result_bytes)
        cdef cnp.ndarray sums = allocate_bytes((self.n_chunks - self.is_in_place) * sum_bytes)
        self.result = <double *>result.data
        self.first_sums = result.data if self.is_in_place else sums.data
        self.sums = sums.data if self.is_in_place else sums.data + sum_bytes
        with nogil:
            self.run_rounds()
        return result[:result_bytes].view(np.float64).reshape(d, d)

    cdef char *get_sums(self, Py_ssize_t chunk) noexcept nogil:
        if chunk == 0:
            return self.first_sums
        return self.sums + (chunk - 1) * self.sum_stride * self.sum_stride * self.x.itemsize

    cdef void compact_first_sums(self) noexcept nogil:
        cdef Py_ssize_t i, d = self.n_columns
        for i in range(d):
            memmove(self.result + i * d, self.result + i * self.sum_stride,
                    (i + 1) * sizeof(double))
            memset(self.result + i * d + i + 1, 0, (d - i - 1) * sizeof(double))

    cdef int run_rounds(self) except -1 nogil:
        cdef Py_ssize_t d = self.n_columns, round, n_tiles = divide_rounding_up(
            divide_rounding_up(self.n_rows, self.n_chunks), self.tile_rows)
        cdef Py_ssize_t tiles_per_round = TILES_PER_FLUSH if self.is_narrow else 1
        cdef double work = 0
        if not (self.is_in_place and self.is_narrow):
            memset(self.result, 0, d * d * sizeof(double))
        for round in range(divide_rounding_up(n_tiles, tiles_per_round)):
            self.round = round
            if self.is_narrow:
                parallel_for(run_accumulation_task, <void *>self, self.n_chunks, self.n_chunks)
                if self.is_in_place:
                    self.compact_first_sums()
                parallel_for(run_flush_task, <void *>self, self.n_chunks, self.n_chunks)
            elif not self.x.is_float32:
                accumulate_wide_tile(self, <double *>self.tiles, self.result)
            else:
                accumulate_wide_tile(self, <float *>self.tiles, <float *>self.first_sums)
                if (round + 1) % TILES_PER_FLUSH == 0 or round + 1 == n_tiles:
                    flush_rows(self, 0)
            check_signals_periodically(&work, 0.1 * tiles_per_round * self.tile_rows * d * d)
        return 0


cdef void fill_tile(ScatterAccumulator job, Py_ssize_t start, Py_ssize_t count,
                    floating *tile) noexcept nogil:
    cdef const double *factors = NULL
    cdef MatrixView part = job.slice_rows(start, count)
    cdef Py_ssize_t i, stride = job.tile_stride, last = job.n_columns - 1
    if job.row_factors != NULL:
        factors = job.row_factors + start
    copy_centered(&part, factors, part.is_column_major == job.has_targets, tile, stride)
    if not job.has_targets:
        return
    part = slice_samples(job.y, start, count)
    cdef Py_ssize_t n_targets = part.n_lines if part.is_column_major else part.line_length
    copy_centered(&part, factors, part.is_column_major, tile + last - n_targets, stride)
    for i in range(count):
        tile[i * stride + last] = 1 if factors == NULL else factors[i]


cdef void accumulate_wide_tile(ScatterAccumulator job, floating *tile,
                               floating *sums) noexcept nogil:
    cdef Py_ssize_t start = job.round * job.tile_rows
    cdef Py_ssize_t count = min(job.tile_rows, job.n_rows - start)
    cdef bint is_flushed = job.x.is_float32 and job.round % TILES_PER_FLUSH == 0
    fill_tile(job, start, count, tile)
    syrk(Trans, job.n_columns, count, tile, job.tile_stride, not is_flushed, sums, job.sum_stride)


cdef void accumulate_chunk(ScatterAccumulator job, Py_ssize_t chunk,
                           floating *tiles) noexcept nogil:
    """Set the chunk's sums to those of its rows in this round."""
    cdef Py_ssize_t round_rows = TILES_PER_FLUSH * job.tile_rows, count, width = job.sum_stride
    cdef Py_ssize_t start = job.n_rows * chunk // job.n_chunks + job.round * round_rows
    cdef Py_ssize_t stop = min(job.n_rows * (chunk + 1) // job.n_chunks, start + round_rows)
    cdef floating *tile = tiles + chunk * job.tile_rows * job.tile_stride
    cdef floating *sums = <floating *>job.get_sums(chunk)
    cdef MatrixView next
    memset(sums, 0, width * width * sizeof(floating))
    while start < stop:
        count = min(job.tile_rows, stop - start)
        fill_tile(job, start, count, tile)
        start += count
        next = job.slice_rows(start, job.tile_rows)
        tile_syrk(width, count, tile, job.tile_stride, sums, &next)


cdef void run_accumulation_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef char *tiles = (<ScatterAccumulator>context).tiles
    if (<ScatterAccumulator>context).x.is_float32:
        accumulate_chunk(<ScatterAccumulator>context, chunk, <float *>tiles)
    else:
        accumulate_chunk(<ScatterAccumulator>context, chunk, <double *>tiles)


cdef void flush_rows(ScatterAccumulator job, Py_ssize_t part) noexcept nogil:
    """Add one of n_chunks ranges of rows of the chunks' sums to the result."""
    cdef Py_ssize_t i, chunk, d = job.n_columns, width = job.sum_stride
    for i in range(d * part // job.n_chunks, d * (part + 1) // job.n_chunks):
        for chunk in range(job.is_in_place, job.n_chunks):
            if job.x.is_float32:
                accumulate(i + 1, <float *>job.get_sums(chunk) + i * width, job.result + i * d)
            else:
                accumulate(i + 1, <double *>job.get_sums(chunk) + i * width, job.result + i * d)


cdef void run_flush_task(void *context, Py_ssize_t part, int thread) noexcept nogil:
    flush_rows(<ScatterAccumulator>context, part)


def compute_scatter(cnp.ndarray X not None, cnp.ndarray x_shift not None, cnp.ndarray Y not None,
                    cnp.ndarray y_shift not None, cnp.ndarray sqrt_weight, Py_ssize_t n_threads):
    """Return the lower triangle of Z'Z, for Z = sqrt_weight [X - x_shift, Y - y_shift, 1]."""
    cdef ScatterAccumulator job = ScatterAccumulator()
    job.x, job.y, job.has_targets = make_matrix_view(X, x_shift), make_matrix_view(Y, y_shift), True
    if Y.shape[0] != X.shape[0] or job.y.is_float32 != job.x.is_float32:
        raise ValueError(f"X has {X.shape[0]} rows of {X.dtype}, but Y has {Y.shape[0]} rows of "
                         f"{Y.dtype}.")
    job.n_rows, job.n_columns = X.shape[0], X.shape[1] + Y.shape[1] + 1
    job.row_factors = get_optional_vector(sqrt_weight, job.n_rows)
    return job.compute(n_threads)


def compute_centered_gram(cnp.ndarray X not None, cnp.ndarray center not None,
                          cnp.ndarray inverse_scale not None, Py_ssize_t n_threads):
    """Return the lower triangle of Z Z', for Z = (X - center) inverse_scale."""
    cdef ScatterAccumulator job = ScatterAccumulator()
    job.x = make_matrix_view(X, center)
    job.n_rows, job.n_columns = X.shape[1], X.shape[0]
    job.row_factors = get_optional_vector(inverse_scale, job.n_rows)
    return job.compute(n_threads)


ctypedef struct OuterUpdate:
    # total = first_factor first + second_factor second + factor x x'. `total` may be `first`.
    const double *first
    const double *second
    const double *x
    double *total
    double first_factor, second_factor, factor
    Py_ssize_t n, n_chunks


cdef void run_outer_update_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef OuterUpdate *job = <OuterUpdate *>context
    cdef Py_ssize_t i, n = job.n
    cdef double *row
    for i in range(<Py_ssize_t>(n * sqrt(<double>chunk / job.n_chunks)),
                   <Py_ssize_t>(n * sqrt(<double>(chunk + 1) / job.n_chunks))):
        row = job.total + i * n
        if job.total != job.first or job.first_factor != 1:
            multiply_elements(i + 1, job.first_factor, job.first + i * n, NULL, row)
        if job.second != NULL:
            add_combination(1, i + 1, 1, <const double *>&job.second_factor, job.second + i * n, n,
                            row)
        add_combination(1, i + 1, job.factor, job.x + i, job.x, n, row)


def add_outer_product(cnp.ndarray lower not None, cnp.ndarray x not None, double factor,
                      cnp.ndarray out not None, *, cnp.ndarray other=None, double sign=1,
                      Py_ssize_t n_threads=1):
    """Set the lower triangle of `out` to lower + sign other + factor x x'. Arrays may coincide."""
    cdef Py_ssize_t n = len(x)
    cdef OuterUpdate job
    if not cnp.PyArray_ISWRITEABLE(out):
        raise ValueError("out must be writable.")
    job.n, job.n_chunks, job.factor = n, max(n_threads, 1), factor
    job.x = <double *>get_checked_pointer(x, sizeof(double), n)
    job.total = <double *>get_checked_pointer(out, sizeof(double), n, n)
    job.first, job.first_factor = <double *>get_checked_pointer(lower, sizeof(double), n, n), 1
    job.second, job.second_factor = NULL, sign
    if other is not None:
        job.second = <double *>get_checked_pointer(other, sizeof(double), n, n)
    if job.second == job.first:
        job.second, job.first_factor = NULL, 1 + sign
    elif job.second == job.total:  # It must be read before it is overwritten.
        job.first, job.second = job.second, job.first
        job.first_factor, job.second_factor = sign, 1
    with nogil:
        parallel_for(run_outer_update_task, &job, job.n_chunks, job.n_chunks)
