# PLS on one cache-resident problem, inside a task. Thousands of these fits each have their own
# matrix, so they can neither share a matrix product nor afford the GIL.
#
# Components are rows: T are scores, R rotations, Q target loadings. Vectors have `length` values,
# a whole number of cache lines, of which the padding is zero. A symmetric matrix is stored
# as `multiply_symmetric` takes it: its lower triangle, with the diagonal halved.

from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport Arena, allocate_from_arena, make_row_major_view
from fastpls._kernels.dispatch cimport (MatrixView, add_combination, dot, fused_gemv,
                                        multiply_elements, small_gemm)
from fastpls._kernels.linalg cimport (combine_rows, compute_dominant_eigenvector, orthogonalize,
                                      replace_combination, scale_vector)
from fastpls._kernels.methods.method_kernels cimport get_kernels


cdef enum:
    GRAM_TILE_LENGTH = 64  # Features in one call of tile_syrk, which stay in the L1 cache.
    # A vector that cancels to this many times eps of its previous length is rounding error.
    MAX_CANCELLATION_EPSILONS = 64


ctypedef struct SmallSolver:
    Py_ssize_t length, n_targets, max_components
    Arena *arena
    # Input. The matrix has n_rows rows of `length` values. Components with a variance of at most
    # `noise` are not extracted. `targets` (n_targets, length) is overwritten.
    const double *matrix
    Py_ssize_t n_rows
    double noise
    double *targets
    # Output: T or R, Q, and the smallest variance of X along a component.
    double *vectors
    double *y_loadings
    double min_variance
    # Scratch.
    double *bases
    double *products
    double *work
    double *coefficients
    double *direction
    double *target_gram


cdef inline double *allocate_doubles(Arena *arena, Py_ssize_t count) noexcept nogil:
    return <double *>allocate_from_arena(arena, count, sizeof(double))


cdef inline double *allocate_zeros(Arena *arena, Py_ssize_t count) noexcept nogil:
    cdef double *values = allocate_doubles(arena, count)
    if values != NULL:
        memset(values, 0, count * sizeof(double))
    return values


cdef inline SmallSolver make_solver(Py_ssize_t length, Py_ssize_t n_targets,
                                    Py_ssize_t max_components, Arena *arena) noexcept nogil:
    """Return a solver with its buffers, which is usable unless arena.has_failed."""
    cdef SmallSolver solver
    cdef Py_ssize_t n_vectors = max_components + 1
    memset(&solver, 0, sizeof(SmallSolver))
    solver.length, solver.n_targets, solver.max_components = length, n_targets, max_components
    solver.arena = arena
    solver.targets = allocate_zeros(arena, n_targets * length)
    solver.vectors = allocate_zeros(arena, (n_vectors + 7) * length)  # Whole blocks of rows.
    solver.y_loadings = allocate_doubles(arena, n_vectors * n_targets)
    solver.bases = allocate_doubles(arena, 2 * n_vectors * length)
    solver.products = allocate_doubles(arena, 2 * n_targets * length)
    solver.work = allocate_doubles(arena, 3 * length)
    solver.coefficients = allocate_doubles(arena, 2 * n_vectors)
    solver.direction = allocate_doubles(arena, n_targets)
    solver.target_gram = allocate_doubles(arena, n_targets * n_targets)
    return solver


cdef inline void finish_triangle(Py_ssize_t length, double *matrix) noexcept nogil:
    """Convert the output of tile_syrk to the stored form of a symmetric matrix."""
    cdef Py_ssize_t i
    for i in range(length):
        matrix[i * length + i] /= 2
        memset(matrix + i * length + i + 1, 0, (length - i - 1) * sizeof(double))


cdef inline bint find_direction(SmallSolver *solver, const double *left,
                                const double *right) noexcept nogil:
    """Set `direction` to the dominant eigenvector of left right', if it has one."""
    cdef Py_ssize_t m = solver.n_targets, n = solver.length
    solver.direction[0] = 1
    if m == 1:
        return True
    small_gemm(m, m, n, left, n, right, n, solver.target_gram, m)
    return compute_dominant_eigenvector(m, solver.target_gram, solver.direction, solver.arena)


cdef inline void multiply_matrix(SmallSolver *solver, const double *x, double *out) noexcept nogil:
    memset(out, 0, solver.length * sizeof(double))
    get_kernels().multiply_symmetric(solver.n_rows, solver.matrix, solver.length, x, out)


cdef inline Py_ssize_t solve_covariance(SmallSolver *solver) noexcept nogil:
    """Set R and Q from matrix = X'X and targets = Y'X, and return the number of components."""
    cdef Py_ssize_t n = solver.length, m = solver.n_targets, a
    cdef double *W = solver.bases
    cdef double *P = solver.bases + solver.max_components * n
    cdef double *old = solver.work
    cdef double *new = solver.work + n
    cdef double *w
    cdef double *r
    cdef double norm, previous_norm = 0, score_squares, minus_one = -1
    for a in range(solver.max_components):
        w, r = W + a * n, solver.vectors + a * n
        if not find_direction(solver, solver.targets, solver.targets):
            return a
        combine_rows(m, n, solver.targets, solver.direction, old)
        memcpy(w, old, n * sizeof(double))
        norm = orthogonalize(a, n, W, w, solver.coefficients)
        if not norm > MAX_CANCELLATION_EPSILONS * DBL_EPSILON * previous_norm:
            return a
        previous_norm = norm
        scale_vector(n, 1 / norm, w)
        small_gemm(1, a, n, w, n, P, n, solver.coefficients, a)
        memcpy(r, w, n * sizeof(double))
        add_combination(a, n, -1, solver.coefficients, solver.vectors, n, r)
        multiply_matrix(solver, r, P + a * n)
        score_squares = dot(n, r, P + a * n)
        if not solver.noise * dot(n, r, r) < score_squares < INFINITY:
            return a
        scale_vector(n, 1 / score_squares, P + a * n)
        multiply_elements(m, norm / score_squares, solver.direction, NULL,
                          solver.y_loadings + a * m)
        multiply_elements(n, norm, w, NULL, new)  # Deflation leaves c'Y'X = norm (w - p).
        add_combination(1, n, norm, &minus_one, P + a * n, n, new)
        replace_combination(m, n, solver.targets, solver.direction, old, new)
    return solver.max_components


cdef inline void multiply_gram(SmallSolver *solver, double *line_buffers, const double *x,
                               double *out) noexcept nogil:
    """out = X X' x."""
    cdef Py_ssize_t n = solver.length, p = solver.n_rows
    if line_buffers == NULL:
        multiply_matrix(solver, x, out)
        return
    cdef MatrixView features = make_row_major_view(solver.matrix, p, n, n)
    memset(out, 0, n * sizeof(double))
    fused_gemv(&features, x, line_buffers, line_buffers + p, line_buffers + 2 * p, out,
               solver.work + 2 * n)


cdef inline double *allocate_line_buffers(Arena *arena, Py_ssize_t n_features) noexcept nogil:
    """Return the gains (1), biases (0) and dot products of fused_gemv, for `solve_gram`."""
    cdef double *buffers = allocate_zeros(arena, 3 * n_features)
    cdef Py_ssize_t j
    if buffers != NULL:
        for j in range(n_features):
            buffers[j] = 1
    return buffers


cdef inline void deflate_targets(SmallSolver *solver, Py_ssize_t a,
                                 const double *weights) noexcept nogil:
    """Regress the targets on the normalized scores T[a], and keep the weighted residuals too."""
    cdef Py_ssize_t n = solver.length, m = solver.n_targets, i
    cdef double *t = solver.vectors + a * n
    cdef double *q = solver.y_loadings + a * m
    multiply_elements(n, 1, t, weights, solver.bases + a * n)
    for i in range(m):
        q[i] = dot(n, solver.targets + i * n, solver.bases + a * n)
        add_combination(1, n, -1, q + i, t, n, solver.targets + i * n)
        multiply_elements(n, 1, solver.targets + i * n, weights, solver.products + i * n)


cdef inline double dot_weighted(SmallSolver *solver, const double *x, const double *y,
                                const double *weights) noexcept nogil:
    multiply_elements(solver.length, 1, x, weights, solver.work + solver.length)
    return dot(solver.length, y, <const double *>solver.work + solver.length)


cdef inline double orthogonalize_scores(SmallSolver *solver, Py_ssize_t a,
                                        const double *weights) noexcept nogil:
    """Make T[a] orthogonal to the earlier scores. Return its sum of squares, or 0 if it cancels."""
    cdef Py_ssize_t n = solver.length
    cdef double *t = solver.vectors + a * n
    cdef double cancellation = MAX_CANCELLATION_EPSILONS * DBL_EPSILON
    cdef double initial_squares = dot_weighted(solver, t, t, weights)
    for _ in range(2):
        small_gemm(1, a, n, t, n, solver.bases, n, solver.coefficients, a)
        add_combination(a, n, -1, solver.coefficients, solver.vectors, n, t)
    cdef double squares = dot_weighted(solver, t, t, weights)
    return squares if cancellation * cancellation * initial_squares < squares < INFINITY else 0


cdef inline Py_ssize_t solve_gram(SmallSolver *solver, const double *weights,
                                  double *line_buffers) noexcept nogil:
    """Set T and Q from targets = Y', and return the number of components.

    `matrix` is XX', or X' if line_buffers is given. Neither X nor Y is
    centered: T[0] is constant and Q[0] is the mean. `weights` sum to 1. Samples of weight 0 are
    held out, and get their scores from the same products.
    """
    cdef Py_ssize_t n = solver.length, m = solver.n_targets, a, i
    cdef double *weighted_targets = solver.products
    cdef double *gram_targets = solver.products + m * n
    cdef double *u = solver.work
    cdef double *t
    cdef double score_squares, weight_squares
    for i in range(n):
        solver.vectors[i] = 1
    deflate_targets(solver, 0, weights)
    for i in range(m):
        multiply_gram(solver, line_buffers, weighted_targets + i * n, gram_targets + i * n)
    solver.min_variance = INFINITY
    for a in range(solver.max_components):
        t = solver.vectors + (a + 1) * n
        if not find_direction(solver, weighted_targets, gram_targets):
            return a
        combine_rows(m, n, gram_targets, solver.direction, t)
        combine_rows(m, n, solver.targets, solver.direction, u)
        score_squares = orthogonalize_scores(solver, a + 1, weights)
        weight_squares = dot_weighted(solver, u, t, weights)  # |w|^2 = u' X X' u.
        if not (score_squares > 0
                and weight_squares > solver.noise * dot_weighted(solver, u, u, weights)):
            return a
        solver.min_variance = min(solver.min_variance, score_squares / weight_squares)
        scale_vector(n, 1 / sqrt(score_squares), t)
        deflate_targets(solver, a + 1, weights)
        if a + 1 < solver.max_components:  # Only the combination `direction` has changed.
            combine_rows(m, n, weighted_targets, solver.direction, u)
            multiply_gram(solver, line_buffers, u, solver.work + n)
            combine_rows(m, n, gram_targets, solver.direction, u)
            replace_combination(m, n, gram_targets, solver.direction, u, solver.work + n)
    return solver.max_components
