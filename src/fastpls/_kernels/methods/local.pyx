"""Local PLS: the nearest neighbors of each query, and one weighted fit on them."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.float cimport DBL_EPSILON
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport (CACHE_LINE_BYTES, Arena, allocate_from_arena, create_array,
                                      divide_rounding_up, free_arena, get_checked_pointer,
                                      get_dimension, is_float32, make_arena, make_row_major_view,
                                      round_up_to_cache_line)
from fastpls._kernels.blas cimport NoTrans, serial_gemm
from fastpls._kernels.dispatch cimport MatrixView, add_combination, copy_centered, dot, tile_syrk
from fastpls._kernels.methods.selection cimport find_candidates, find_kth_largest
from fastpls._kernels.methods.small_problems cimport (GRAM_TILE_LENGTH, SmallSolver,
                                                      allocate_doubles, allocate_line_buffers,
                                                      allocate_zeros, finish_triangle, make_solver,
                                                      solve_gram)
from fastpls._kernels.parallel cimport parallel_for

cnp.import_array()


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void *address)

cdef enum:
    PREFETCH_DISTANCE = 4  # In neighbors, which are scattered over the library.
    QUERIES_PER_TASK = 8
    TILE_ROWS = 8  # Neighbors are transposed this many at a time, which fills a cache line.

# A fit from the Gram matrix has a relative error of at most eps trace / variance. Below this ratio
# of variance to trace, the query is refitted from the samples.
cdef double MIN_GRAM_VARIANCE_RATIO = 1e-9
# Without a Gram matrix, rounding gives a variance of this fraction of the trace.
cdef double ROUNDING_VARIANCE_RATIO = (16 * DBL_EPSILON) ** 2


ctypedef struct Search:
    Py_ssize_t n_queries, n_samples, n_dimensions, n_neighbors
    const double *queries
    const double *samples
    Py_ssize_t *indices
    double *similarities
    bint has_failed


cdef void select_neighbors(const Search *search, Py_ssize_t query, const double *values,
                           Py_ssize_t *candidates, double *scratch) noexcept nogil:
    cdef Py_ssize_t i, k = search.n_neighbors, count = 0, n_ties = k, n_candidates = 0
    cdef Py_ssize_t *indices = search.indices + query * k
    cdef Py_ssize_t n_bounded = find_candidates(search.n_samples, values, k, candidates, scratch)
    cdef double threshold = find_kth_largest(n_bounded, candidates, values, k, scratch)
    for i in range(n_bounded):
        candidates[n_candidates] = candidates[i]
        n_candidates += not values[candidates[i]] < threshold
    for i in range(n_candidates):
        n_ties -= values[candidates[i]] > threshold
    for i in range(n_candidates):
        if not values[candidates[i]] > threshold:
            n_ties -= 1
            if n_ties < 0:
                continue
        if count < k:
            indices[count] = candidates[i]
            search.similarities[query * k + count] = values[candidates[i]]
            count += 1


cdef void run_search_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Search *search = <Search *>context
    cdef Py_ssize_t i, n = search.n_samples, d = search.n_dimensions
    cdef Py_ssize_t start = task * QUERIES_PER_TASK
    cdef Py_ssize_t count = min(<Py_ssize_t>QUERIES_PER_TASK, search.n_queries - start)
    cdef Arena arena = make_arena()
    cdef double *products = allocate_doubles(&arena, count * n)
    cdef double *scratch = allocate_doubles(&arena, 2 * n)
    cdef Py_ssize_t *candidates = <Py_ssize_t *>allocate_from_arena(&arena, n, sizeof(Py_ssize_t))
    if arena.has_failed:
        search.has_failed = True
    else:
        serial_gemm(NoTrans, NoTrans, count, n, d, 1, search.queries + start * d, d,
                    search.samples, n, 0, products, n)
        for i in range(count):
            select_neighbors(search, start + i, products + i * n, candidates, scratch)
    free_arena(&arena)


def find_largest_products(cnp.ndarray queries not None, cnp.ndarray samples not None,
                          Py_ssize_t n_neighbors, Py_ssize_t n_threads):
    """Return the column indices and values of the n_neighbors largest entries in each row of
    queries @ samples. Indices ascend, and ties go to the lower index.
    """
    cdef Search search
    cdef Py_ssize_t n_queries = get_dimension(queries, 0), d = get_dimension(queries, 1)
    cdef Py_ssize_t n = get_dimension(samples, 1)
    if not 0 < n_neighbors <= n:
        raise ValueError(f"n_neighbors must be from 1 to {n}, got {n_neighbors}.")
    cdef cnp.npy_intp[2] shape = [n_queries, n_neighbors]
    cdef cnp.ndarray indices = cnp.PyArray_ZEROS(2, shape, cnp.NPY_INTP, 0)
    cdef cnp.ndarray values = create_array(sizeof(double), n_queries, n_neighbors)
    search = Search(n_queries, n, d, n_neighbors,
                    <double *>get_checked_pointer(queries, sizeof(double), n_queries, d),
                    <double *>get_checked_pointer(samples, sizeof(double), d, n),
                    <Py_ssize_t *>indices.data, <double *>values.data, False)
    with nogil:
        parallel_for(run_search_task, &search, divide_rounding_up(n_queries, QUERIES_PER_TASK),
                     n_threads)
    if search.has_failed:
        raise MemoryError(f"Could not allocate the distances to {n} samples.")
    return indices, values


ctypedef struct Fits:
    Py_ssize_t n_queries, n_neighbors, n_samples, n_features, n_targets, n_components
    const void *samples
    bint is_float32, multiplies_neighbors
    const double *targets
    double noise
    const double *queries
    const Py_ssize_t *indices
    const double *weights
    const double *gram  # (n_samples, n_samples), or NULL
    const double *query_gram  # (n_queries, n_samples)
    double *path  # (n_queries, n_components, n_targets)
    bint has_failed


ctypedef struct Buffers:
    double *weights
    double *gram
    double *features
    double *tile
    double *line_buffers


cdef void gather_targets(const Fits *fits, const Py_ssize_t *indices,
                         SmallSolver *solver) noexcept nogil:
    cdef Py_ssize_t i, j, m = fits.n_targets
    memset(solver.targets, 0, m * solver.length * sizeof(double))
    for i in range(fits.n_neighbors):
        for j in range(m):
            solver.targets[j * solver.length + i] = fits.targets[indices[i] * m + j]


cdef Py_ssize_t fit_from_gram(const Fits *fits, Py_ssize_t query, SmallSolver *solver,
                              Buffers *buffers, double trace) noexcept nogil:
    """Return the number of components, or -1 if the fit is not accurate."""
    gather_targets(fits, fits.indices + query * fits.n_neighbors, solver)
    solver.matrix, solver.n_rows = buffers.gram, fits.n_neighbors + 1
    solver.noise = fits.noise + DBL_EPSILON * trace
    cdef Py_ssize_t count = solve_gram(solver, buffers.weights, NULL)
    if count == solver.max_components and solver.min_variance > MIN_GRAM_VARIANCE_RATIO * trace:
        return count
    return -1


cdef double gather_gram(const Fits *fits, Py_ssize_t query, Py_ssize_t length,
                        Buffers *buffers) noexcept nogil:
    """Copy the products of the neighbors and the query, and return their weighted trace."""
    cdef Py_ssize_t i, j, k = fits.n_neighbors
    cdef const Py_ssize_t *indices = fits.indices + query * k
    cdef const double *source
    cdef double *row
    cdef double *query_row = buffers.gram + k * length
    cdef double trace = 0
    for i in range(k):
        source, row = fits.gram + indices[i] * fits.n_samples, buffers.gram + i * length
        for j in range(i + 1):
            row[j] = source[indices[j]]
        trace += buffers.weights[i] * row[i]
        row[i] /= 2
        query_row[i] = fits.query_gram[query * fits.n_samples + indices[i]]
    return trace


cdef void multiply_features(Py_ssize_t p, Py_ssize_t length, Buffers *buffers) noexcept nogil:
    cdef Py_ssize_t start = 0, count
    cdef MatrixView next_tile
    memset(buffers.gram, 0, length * length * sizeof(double))
    while start < p:
        count = min(<Py_ssize_t>GRAM_TILE_LENGTH, p - start)
        next_tile = make_row_major_view(buffers.features + (start + count) * length,
                                        min(count, p - start - count), length, length)
        tile_syrk(length, count, buffers.features + start * length, length, buffers.gram,
                  &next_tile)
        start += count
    finish_triangle(length, buffers.gram)


cdef void subtract_row(Py_ssize_t p, const floating *row, const double *center, double *out,
                       const floating *next_row) noexcept nogil:
    """out = row - center. Meanwhile, next_row is loaded into the cache."""
    cdef Py_ssize_t i, j, step = CACHE_LINE_BYTES // sizeof(floating)
    for i in range(p // step):
        prefetch(next_row + i * step)
        for j in range(step):
            out[i * step + j] = row[i * step + j] - center[i * step + j]
    prefetch(next_row + p - 1)
    for j in range(p - p % step, p):
        out[j] = row[j] - center[j]


cdef void read_sample(const Fits *fits, Py_ssize_t index, const double *center, double *out,
                      Py_ssize_t next_index) noexcept nogil:
    cdef Py_ssize_t p = fits.n_features
    if fits.is_float32:
        subtract_row(p, <const float *>fits.samples + index * p, center, out,
                     <const float *>fits.samples + next_index * p)
    else:
        subtract_row(p, <const double *>fits.samples + index * p, center, out,
                     <const double *>fits.samples + next_index * p)


cdef double gather_features(const Fits *fits, Py_ssize_t query, Py_ssize_t length,
                            Buffers *buffers) noexcept nogil:
    """Write the neighbors and the query, minus the heaviest neighbor, as columns.

    Return the weighted sum of their squared norms.
    """
    cdef Py_ssize_t i, row, k = fits.n_neighbors, p = fits.n_features, heaviest = 0
    cdef const Py_ssize_t *indices = fits.indices + query * k
    cdef double *zeros = buffers.tile + TILE_ROWS * p
    cdef double *center = zeros + p
    cdef double *out
    cdef double trace = 0
    cdef MatrixView tile
    for i in range(k):
        heaviest = i if buffers.weights[i] > buffers.weights[heaviest] else heaviest
    read_sample(fits, indices[heaviest], zeros, center, indices[0])
    for i in range(k + 1):
        row = i % TILE_ROWS
        out = buffers.tile + row * p
        if i < k:
            read_sample(fits, indices[i], center, out, indices[min(i + PREFETCH_DISTANCE, k - 1)])
            trace += buffers.weights[i] * dot(p, out, out)
        else:
            subtract_row(p, fits.queries + query * p, center, out, <const double *>center)
        if row == TILE_ROWS - 1 or i == k:
            tile = make_row_major_view(<const double *>buffers.tile, row + 1, p, p)
            tile.center = <const char *>zeros
            copy_centered(&tile, NULL, True, buffers.features + i - row, length)
    return trace


cdef Py_ssize_t fit_from_samples(const Fits *fits, Py_ssize_t query, SmallSolver *solver,
                                 Buffers *buffers) noexcept nogil:
    cdef Py_ssize_t j, count, p = fits.n_features, k = fits.n_neighbors
    if buffers.features == NULL:
        buffers.features = allocate_doubles(solver.arena, p * solver.length)
        buffers.tile = allocate_zeros(solver.arena, (TILE_ROWS + 2) * p)
        buffers.line_buffers = allocate_line_buffers(solver.arena, p)
        if solver.arena.has_failed:
            return 0
        for j in range(p):
            memset(buffers.features + j * solver.length + k, 0,
                   (solver.length - k) * sizeof(double))
    cdef double trace = gather_features(fits, query, solver.length, buffers)
    if fits.multiplies_neighbors:
        multiply_features(p, solver.length, buffers)
        count = fit_from_gram(fits, query, solver, buffers, trace)
        if count >= 0:
            return count
    gather_targets(fits, fits.indices + query * k, solver)
    solver.matrix, solver.n_rows = buffers.features, p
    solver.noise = fits.noise + ROUNDING_VARIANCE_RATIO * trace
    return solve_gram(solver, buffers.weights, buffers.line_buffers)


cdef void predict_query(const Fits *fits, Py_ssize_t query, SmallSolver *solver,
                        Buffers *buffers) noexcept nogil:
    cdef Py_ssize_t a, k = fits.n_neighbors, m = fits.n_targets, count = -1
    cdef double *prediction = fits.path + query * fits.n_components * m
    memcpy(buffers.weights, fits.weights + query * k, k * sizeof(double))
    if fits.gram != NULL:
        count = fit_from_gram(fits, query, solver, buffers,
                              gather_gram(fits, query, solver.length, buffers))
    if count < 0:
        count = fit_from_samples(fits, query, solver, buffers)
    cdef const double *previous = solver.y_loadings
    for a in range(1, fits.n_components + 1):
        memcpy(prediction, previous, m * sizeof(double))
        if a <= count:
            add_combination(1, m, 1, solver.vectors + a * solver.length + k,
                            solver.y_loadings + a * m, m, prediction)
        previous, prediction = prediction, prediction + m


cdef void run_fit_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Fits *fits = <Fits *>context
    cdef Py_ssize_t query, k = fits.n_neighbors, start = task * QUERIES_PER_TASK
    cdef Py_ssize_t length = round_up_to_cache_line(k + 1, sizeof(double))  # The query is sample k.
    cdef Arena arena = make_arena()
    cdef SmallSolver solver = make_solver(length, fits.n_targets, min(fits.n_components, k - 1),
                                          &arena)
    cdef Buffers buffers = Buffers(allocate_zeros(&arena, length), NULL, NULL, NULL, NULL)
    if fits.gram != NULL or fits.multiplies_neighbors:
        buffers.gram = allocate_zeros(&arena, length * length)
    for query in range(start, min(start + QUERIES_PER_TASK, fits.n_queries)):
        if not arena.has_failed:
            predict_query(fits, query, &solver, &buffers)
    if arena.has_failed:
        fits.has_failed = True
    free_arena(&arena)


@cython.final
cdef class LocalFitter:
    """Weighted PLS fits on subsets of standardized samples (n_samples, n_features).

    `targets` is (n_samples, n_targets). `noise` is the variance of the samples' rounding. With
    gram = samples samples', a fit reads n_neighbors^2 values, not n_neighbors n_features. With
    multiplies_neighbors, each fit computes those values. Either falls back to the samples where it
    would lose accuracy.
    """

    cdef Fits fits
    cdef object arrays

    def __cinit__(self, cnp.ndarray samples not None, cnp.ndarray targets not None,
                  Py_ssize_t n_components, double noise, *, cnp.ndarray gram=None,
                  bint multiplies_neighbors=False):
        cdef Py_ssize_t n = get_dimension(samples, 0), p = get_dimension(samples, 1)
        cdef Py_ssize_t m = get_dimension(targets, 1)
        if min(n, p, m, n_components) < 1:
            raise ValueError("samples, targets and n_components must not be empty or 0.")
        self.arrays = samples, targets, gram
        self.fits.n_samples, self.fits.n_features, self.fits.n_targets = n, p, m
        self.fits.n_components, self.fits.noise = n_components, noise
        self.fits.multiplies_neighbors = multiplies_neighbors
        self.fits.is_float32 = is_float32(samples)
        self.fits.samples = get_checked_pointer(samples, samples.itemsize, n, p)
        self.fits.targets = <double *>get_checked_pointer(targets, sizeof(double), n, m)
        if gram is not None:
            self.fits.gram = <double *>get_checked_pointer(gram, sizeof(double), n, n)

    def predict_path(self, cnp.ndarray queries not None, cnp.ndarray query_gram,
                     const Py_ssize_t[:, ::1] indices not None, cnp.ndarray weights not None,
                     Py_ssize_t n_threads):
        """Return the predictions (n_queries, n_components n_targets) for each component count.

        Each row of `indices` ascends, so only the lower triangle of `gram` is read. Each row of
        `weights` sums to 1. query_gram = queries samples' accompanies `gram`.
        """
        cdef Fits fits = self.fits
        cdef Py_ssize_t i, j, n_queries = indices.shape[0], k = indices.shape[1]
        if n_queries == 0 or k == 0:
            raise ValueError("indices must not be empty.")
        for i in range(n_queries):
            for j in range(k):
                if not 0 <= indices[i, j] < fits.n_samples:
                    raise ValueError(f"indices must be from 0 to {fits.n_samples - 1}.")
        fits.n_queries, fits.n_neighbors, fits.indices = n_queries, k, &indices[0, 0]
        fits.weights = <double *>get_checked_pointer(weights, sizeof(double), n_queries, k)
        fits.queries = <double *>get_checked_pointer(queries, sizeof(double), n_queries,
                                                     fits.n_features)
        if fits.gram != NULL:
            fits.query_gram = <double *>get_checked_pointer(query_gram, sizeof(double), n_queries,
                                                            fits.n_samples)
        cdef cnp.ndarray path = create_array(sizeof(double), n_queries,
                                             fits.n_components * fits.n_targets)
        fits.path = <double *>path.data
        with nogil:
            parallel_for(run_fit_task, &fits, divide_rounding_up(n_queries, QUERIES_PER_TASK),
                         n_threads)
        if fits.has_failed:
            raise MemoryError(f"Could not allocate a fit with n_neighbors={k}.")
        return path
