"""Cross-validation of PLS on the selected intervals of features plus each candidate interval.

`_solvers/intervals.py` defines the arrays of `folds` and `step`. Interval j is the features from
bounds[j] to bounds[j + 1]. The segment of fold f is the rows from offsets[f] to offsets[f + 1].
"""

cimport numpy as cnp
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport (Arena, Workspace, divide_rounding_up, free_arena,
                                      get_checked_pointer, get_dimension, get_tile_stride,
                                      make_arena, make_row_major_view, round_up_to_cache_line)
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm
from fastpls._kernels.dispatch cimport (MatrixView, accumulate, copy_centered, dot,
                                        multiply_elements, tile_syrk)
from fastpls._kernels.methods.method_kernels cimport get_kernels
from fastpls._kernels.methods.small_problems cimport (GRAM_TILE_LENGTH, SmallSolver,
                                                      allocate_doubles, allocate_zeros,
                                                      finish_triangle, make_solver,
                                                      solve_covariance, solve_gram)
from fastpls._kernels.parallel cimport parallel_for

cnp.import_array()

cdef enum:
    TILE_LENGTH = 256  # Samples in one product.
    CANDIDATES_PER_TASK = 10  # They share the buffers and the block of the selected features.


ctypedef struct Job:
    Py_ssize_t n_folds, n_intervals, n_rows, n_features, n_targets, max_width, max_components
    const Py_ssize_t *bounds
    const Py_ssize_t *offsets
    const double *samples
    const double *row_weights
    const double *test_weights
    const double *gains
    const double *means
    const double *residuals
    const double *cross_products
    const double *blocks
    # One selection step.
    Py_ssize_t n_candidates, n_selected, n_blocks
    const Py_ssize_t *candidates
    const Py_ssize_t *selected
    const double *noise
    const double *shared
    const double **strips
    double *out
    bint has_failed


ctypedef void (*Worker)(const Job *job, Py_ssize_t task, Arena *arena) noexcept nogil

ctypedef struct Loop:
    Job *job
    Worker worker


cdef void run_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Loop *loop = <Loop *>context
    cdef Arena arena = make_arena()
    loop.worker(loop.job, task, &arena)
    if arena.has_failed:
        loop.job.has_failed = True
    free_arena(&arena)


cdef cnp.ndarray run_job(Job *job, Worker worker, Py_ssize_t n_tasks, Py_ssize_t n_outputs,
                         Py_ssize_t n_threads):
    """Run the tasks, and return the flat array `out` of n_outputs values, which starts at 0."""
    cdef Loop loop = Loop(job, worker)
    cdef cnp.npy_intp size = n_outputs
    cdef cnp.ndarray out = cnp.PyArray_ZEROS(1, &size, cnp.NPY_DOUBLE, 0)
    job.out, job.has_failed = <double *>out.data, False
    with nogil:
        parallel_for(run_task, &loop, n_tasks, n_threads)
    if job.has_failed:
        raise MemoryError("Could not allocate the matrices of an interval.")
    return out


cdef const double *read_values(cnp.ndarray array, Py_ssize_t size) except NULL:
    if array is None or not cnp.PyArray_IS_C_CONTIGUOUS(array):
        raise ValueError("Expected a C-contiguous array.")
    return <double *>get_checked_pointer(array.reshape(-1), sizeof(double), size)


cdef const Py_ssize_t *read_indices(const Py_ssize_t[::1] indices, Py_ssize_t limit,
                                    bint is_sorted) except? NULL:
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        if not (indices[i - 1] if is_sorted and i else 0) <= indices[i] <= limit:
            raise ValueError(f"Index {indices[i]} is out of order, or not from 0 to {limit}.")
    return &indices[0] if indices.shape[0] else NULL


cdef Job read_samples(cnp.ndarray samples, bounds) except *:
    cdef Job job
    cdef Py_ssize_t j
    job.n_rows, job.n_features = get_dimension(samples, 0), get_dimension(samples, 1)
    job.samples = read_values(samples, job.n_rows * job.n_features)
    job.n_intervals, job.bounds = len(bounds) - 1, read_indices(bounds, job.n_features, True)
    job.max_width = 0
    for j in range(job.n_intervals):
        job.max_width = max(job.max_width, job.bounds[j + 1] - job.bounds[j])
    return job


cdef void compute_scatter_block(const Job *job, Py_ssize_t task, Arena *arena) noexcept nogil:
    cdef Py_ssize_t fold = task // job.n_intervals, interval = task % job.n_intervals
    cdef Py_ssize_t first = job.bounds[interval], width = job.bounds[interval + 1] - first
    cdef Py_ssize_t i, count, p = job.n_features, row = job.offsets[fold]
    cdef double *tile = allocate_doubles(arena, TILE_LENGTH * width)
    while tile != NULL and row < job.offsets[fold + 1]:
        count = min(<Py_ssize_t>TILE_LENGTH, job.offsets[fold + 1] - row)
        for i in range(count):
            multiply_elements(width, job.row_weights[row + i], job.samples + (row + i) * p + first,
                              NULL, tile + i * width)
        serial_gemm(Trans, NoTrans, width, width, count, 1, job.samples + row * p + first, p, tile,
                    width, 1, job.out + (fold * p + first) * job.max_width, job.max_width)
        row += count


def compute_scatter_blocks(samples, weights, offsets, bounds, Py_ssize_t n_threads):
    """Return the diagonal blocks of each segment's weighted X'X, (n_segments, p, max_width)."""
    cdef Job job = read_samples(samples, bounds)
    cdef Py_ssize_t n_segments = len(offsets) - 1
    job.offsets = read_indices(offsets, job.n_rows, True)
    job.row_weights = read_values(weights, job.n_rows)
    return run_job(&job, compute_scatter_block, n_segments * job.n_intervals,
                   n_segments * job.n_features * job.max_width,
                   n_threads).reshape(n_segments, job.n_features, job.max_width)


cdef void compute_gram_block(const Job *job, Py_ssize_t task, Arena *arena) noexcept nogil:
    cdef Py_ssize_t fold = task // job.n_intervals, interval = task % job.n_intervals
    cdef Py_ssize_t count, n = job.n_rows, p = job.n_features, first = job.bounds[interval]
    cdef Py_ssize_t length = round_up_to_cache_line(n, sizeof(double))
    cdef Py_ssize_t stride = get_tile_stride(n, sizeof(double))
    cdef double *gram = job.out + task * length * length
    cdef double *tile = allocate_zeros(arena, GRAM_TILE_LENGTH * stride)
    cdef MatrixView view
    while tile != NULL and first < job.bounds[interval + 1]:
        count = min(<Py_ssize_t>GRAM_TILE_LENGTH, job.bounds[interval + 1] - first)
        view = make_row_major_view(job.samples + first, n, count, p)
        view.center = <const char *>(job.means + fold * p + first)
        copy_centered(&view, job.gains + fold * p + first, True, tile, stride)
        first += count
        view = make_row_major_view(job.samples + first, n, min(count, p - first), p)
        tile_syrk(length, count, <const double *>tile, stride, gram, &view)
    finish_triangle(length, gram)


def compute_gram_blocks(samples, means, gains, bounds, Py_ssize_t n_threads):
    """Return each interval's XX' for each row of means and gains, in the form of small_problems."""
    cdef Job job = read_samples(samples, bounds)
    cdef Py_ssize_t n_blocks = len(gains) * job.n_intervals
    cdef Py_ssize_t length = round_up_to_cache_line(job.n_rows, sizeof(double))
    job.means = read_values(means, len(gains) * job.n_features)
    job.gains = read_values(gains, len(gains) * job.n_features)
    return run_job(&job, compute_gram_block, n_blocks, n_blocks * length * length,
                   n_threads).reshape(len(gains), job.n_intervals, length, length)


cdef void add_squared_errors(const Job *job, Py_ssize_t problem, Py_ssize_t row,
                             const double *scores, const double *y_loadings,
                             Py_ssize_t n_components) noexcept nogil:
    """Add the errors of a test sample, whose `scores` are contiguous, for each component count."""
    cdef Py_ssize_t a, j, m = job.n_targets
    cdef double *out = job.out + problem * job.max_components * m
    cdef double residual, weight = job.test_weights[row]
    for j in range(m):
        residual = job.residuals[row * m + j]
        for a in range(job.max_components):
            if a < n_components:
                residual -= scores[a] * y_loadings[a * m + j]
            out[a * m + j] += weight * residual * residual


ctypedef struct Subset:
    # The gain and the mean of each feature of one problem. The selected features come first.
    double *gains
    double *means
    double *covariance


cdef void load_feature(const Job *job, Py_ssize_t fold, Py_ssize_t feature, Py_ssize_t index,
                       Subset *subset) noexcept nogil:
    subset.gains[index] = job.gains[fold * job.n_features + feature]
    subset.means[index] = job.means[fold * job.n_features + feature]


cdef void assemble_selected(const Job *job, Py_ssize_t fold, Py_ssize_t length,
                            Subset *subset) noexcept nogil:
    cdef Py_ssize_t i, j, s = job.n_selected
    cdef const double *strip
    cdef double *row
    for i in range(s):
        load_feature(job, fold, job.selected[i], i, subset)
    for i in range(s):
        strip, row = job.strips[fold * s + i], subset.covariance + i * length
        for j in range(i + 1):
            row[j] = strip[job.selected[j]]
        get_kernels().standardize_moments(i, subset.means, subset.gains, row)


cdef void assemble_candidate(const Job *job, Py_ssize_t fold, Py_ssize_t interval,
                             SmallSolver *solver, Subset *subset) noexcept nogil:
    """Complete the covariance matrix, and write the cross-products with the targets."""
    cdef Py_ssize_t i, j, s = job.n_selected, p = job.n_features, length = solver.length
    cdef Py_ssize_t first = job.bounds[interval], width = job.bounds[interval + 1] - first
    cdef const double *cross
    cdef const double **strips = job.strips + fold * s
    cdef double *row
    for j in range(width):
        load_feature(job, fold, first + j, s + j, subset)
    for i in range(width):
        row = subset.covariance + (s + i) * length
        for j in range(s):
            row[j] = strips[j][first + i]
        memcpy(row + s, job.blocks + (fold * p + first + i) * job.max_width,
               (i + 1) * sizeof(double))
        get_kernels().standardize_moments(s + i, subset.means, subset.gains, row)
    memset(subset.covariance + (s + width) * length, 0,
           (job.max_width - width) * length * sizeof(double))
    memset(solver.targets, 0, job.n_targets * length * sizeof(double))
    for i in range(job.n_targets):
        cross = job.cross_products + (fold * job.n_targets + i) * p
        row = solver.targets + i * length
        for j in range(s):
            row[j] = cross[job.selected[j]]
        memcpy(row + s, cross + first, width * sizeof(double))
    solver.matrix, solver.n_rows = subset.covariance, s + width


cdef void evaluate_rotations(const Job *job, Py_ssize_t problem, const SmallSolver *solver,
                             Py_ssize_t count, const Subset *subset, double *scores) noexcept nogil:
    """Add the errors of the fold's segment, for `count` rotations of the standardized features."""
    cdef Py_ssize_t fold = problem // job.n_candidates, row = job.offsets[fold]
    cdef Py_ssize_t first = job.bounds[job.candidates[problem % job.n_candidates]]
    cdef Py_ssize_t a, i, n_rows, s = job.n_selected, p = job.n_features, length = solver.length
    cdef Py_ssize_t width = round_up_to_cache_line(count, sizeof(double))  # Whole vectors.
    cdef double *R = solver.vectors
    cdef double *offsets = solver.coefficients
    for a in range(count):
        multiply_elements(solver.n_rows, 1, R + a * length, subset.gains, R + a * length)
        offsets[a] = -dot(solver.n_rows, R + a * length, subset.means)
    while row < job.offsets[fold + 1]:
        n_rows = min(<Py_ssize_t>TILE_LENGTH, job.offsets[fold + 1] - row)
        for i in range(n_rows):
            memcpy(scores + i * width, offsets, count * sizeof(double))
        if count and s:
            serial_gemm(NoTrans, Trans, n_rows, width, s, 1, job.shared + row * s, s, R, length, 1,
                        scores, width)
        if count:
            serial_gemm(NoTrans, Trans, n_rows, width, solver.n_rows - s, 1,
                        job.samples + row * p + first, p, R + s, length, 1, scores, width)
        for i in range(n_rows):
            add_squared_errors(job, problem, row + i, scores + i * width, solver.y_loadings, count)
        row += n_rows


cdef void evaluate_covariances(const Job *job, Py_ssize_t task, Arena *arena) noexcept nogil:
    cdef Py_ssize_t n_groups = divide_rounding_up(job.n_candidates, CANDIDATES_PER_TASK)
    cdef Py_ssize_t fold = task // n_groups, start = task % n_groups * CANDIDATES_PER_TASK
    cdef Py_ssize_t i, problem
    cdef Py_ssize_t length = round_up_to_cache_line(job.n_selected + job.max_width, sizeof(double))
    cdef SmallSolver solver = make_solver(length, job.n_targets, job.max_components, arena)
    cdef Subset subset = Subset(allocate_doubles(arena, length), allocate_doubles(arena, length),
                                allocate_zeros(arena, length * length))
    cdef double *scores = allocate_zeros(
        arena, TILE_LENGTH * round_up_to_cache_line(job.max_components, sizeof(double)))
    if arena.has_failed:
        return
    assemble_selected(job, fold, length, &subset)
    for i in range(start, min(start + CANDIDATES_PER_TASK, job.n_candidates)):
        problem = fold * job.n_candidates + i
        assemble_candidate(job, fold, job.candidates[i], &solver, &subset)
        solver.noise, solver.max_components = job.noise[problem], min(job.max_components,
                                                                      solver.n_rows)
        evaluate_rotations(job, problem, &solver, solve_covariance(&solver), &subset, scores)


cdef void evaluate_grams(const Job *job, Py_ssize_t task, Arena *arena) noexcept nogil:
    cdef Py_ssize_t n_groups = divide_rounding_up(job.n_candidates, CANDIDATES_PER_TASK)
    cdef Py_ssize_t fold = task // n_groups, start = task % n_groups * CANDIDATES_PER_TASK
    cdef Py_ssize_t a, i, j, row, count, problem, n = job.n_rows, m = job.n_targets
    cdef Py_ssize_t length = round_up_to_cache_line(n, sizeof(double)), size = length * length
    cdef Py_ssize_t block = fold % job.n_blocks
    cdef SmallSolver solver = make_solver(length, m, job.max_components, arena)
    cdef double *gram = allocate_doubles(arena, size)
    cdef double *weights = allocate_zeros(arena, length)
    cdef double *scores = allocate_doubles(arena, job.max_components)
    if arena.has_failed:
        return
    memcpy(weights, job.row_weights + fold * n, n * sizeof(double))
    solver.matrix, solver.n_rows = gram, n
    for i in range(start, min(start + CANDIDATES_PER_TASK, job.n_candidates)):
        problem = fold * job.n_candidates + i
        memcpy(gram, job.shared + block * size, size * sizeof(double))
        accumulate(size, job.blocks + (block * job.n_intervals + job.candidates[i]) * size, gram)
        memset(solver.targets, 0, m * length * sizeof(double))
        for row in range(n):
            for j in range(m):
                solver.targets[j * length + row] = job.residuals[(fold * n + row) * m + j]
        solver.noise = job.noise[problem]
        count = solve_gram(&solver, weights, NULL)
        for row in range(n):
            if job.test_weights[fold * n + row]:
                for a in range(count):
                    scores[a] = solver.vectors[(a + 1) * length + row]
                add_squared_errors(job, problem, fold * n + row, scores, solver.y_loadings + m,
                                   count)


cdef int read_step(Job *job, folds, step) except -1:
    job.n_folds, job.n_targets = len(folds.gains), folds.residuals.shape[2]
    job.n_candidates, job.max_components = len(step.candidates), step.max_components
    if min(job.n_folds, job.n_targets, job.n_candidates, job.max_components) < 1:
        raise ValueError("Expected at least one fold, target, candidate and component.")
    job.candidates = read_indices(step.candidates, job.n_intervals - 1, False)
    job.noise = read_values(step.noise, job.n_folds * job.n_candidates)
    return 0


cdef cnp.ndarray run_step(Job *job, Worker worker, Py_ssize_t n_threads):
    cdef Py_ssize_t n_groups = divide_rounding_up(job.n_candidates, CANDIDATES_PER_TASK)
    cdef Py_ssize_t n_outputs = job.n_folds * job.n_candidates * job.max_components * job.n_targets
    return run_job(job, worker, job.n_folds * n_groups, n_outputs, n_threads).reshape(
        job.n_folds, job.n_candidates, job.max_components, job.n_targets)


def compute_errors_from_grams(folds, step, blocks, selected_grams, Py_ssize_t n_threads):
    """Return the weighted squared errors (n_folds, n_candidates, max_components, n_targets).

    `blocks` is from compute_gram_blocks, and selected_grams is its sum over the selected intervals.
    """
    cdef Job job = read_samples(folds.samples, step.bounds)
    read_step(&job, folds, step)
    cdef Py_ssize_t n = job.n_rows, length = round_up_to_cache_line(n, sizeof(double))
    job.n_blocks = max(len(blocks), 1)
    job.blocks = read_values(blocks, job.n_blocks * job.n_intervals * length * length)
    job.shared = read_values(selected_grams, job.n_blocks * length * length)
    job.row_weights = read_values(folds.train_weights, job.n_folds * n)
    job.test_weights = read_values(folds.test_weights, job.n_folds * n)
    job.residuals = read_values(folds.residuals, job.n_folds * n * job.n_targets)
    return run_step(&job, evaluate_grams, n_threads)


def compute_errors_from_covariances(folds, step, segments, list strips, selected,
                                    Py_ssize_t n_threads):
    """Return the weighted squared errors (n_folds, n_candidates, max_components, n_targets).

    `strips` are the second moments (n_folds, width, p) of each selected interval with all features,
    and `selected` lists the features of these intervals.
    """
    cdef Job job = read_samples(segments.samples, step.bounds)
    read_step(&job, folds, step)
    cdef Py_ssize_t fold, i, width, index = 0, p = job.n_features, n_folds = job.n_folds
    cdef Workspace workspace = Workspace()
    cdef const double *values
    job.n_selected, job.selected = len(selected), read_indices(selected, p - 1, False)
    if len(segments.offsets) <= n_folds or sum([a.shape[1] for a in strips]) != job.n_selected:
        raise ValueError("segments and strips do not match folds and selected.")
    job.strips = <const double **>workspace.allocate(n_folds * job.n_selected + 1, sizeof(void *))
    for strip in strips:
        width = strip.shape[1]
        values = read_values(strip, n_folds * width * p)
        for fold in range(n_folds):
            for i in range(width):
                job.strips[fold * job.n_selected + index + i] = values + (fold * width + i) * p
        index += width
    selected_samples = segments.samples.take(selected, axis=1)
    job.shared = read_values(selected_samples, job.n_rows * job.n_selected)
    job.offsets = read_indices(segments.offsets, job.n_rows, True)
    job.test_weights = read_values(segments.test_weights, job.n_rows)
    job.residuals = read_values(segments.residuals, job.n_rows * job.n_targets)
    job.blocks = read_values(segments.blocks, n_folds * p * job.max_width)
    job.cross_products = read_values(segments.cross_products, n_folds * job.n_targets * p)
    job.gains = read_values(folds.gains, n_folds * p)
    job.means = read_values(folds.means, n_folds * p)
    return run_step(&job, evaluate_covariances, n_threads)
