"""PLS for many problems at once, as conjugate gradients with full reorthogonalization.

An operator supplies two symmetric maps: the kernel B and the metric N. With F the residual
covectors (one for each target) and Z = B F, a component is

    c = the dominant eigenvector of F'Z,  u = F c,  z = Z c
    t = z - sum_j (v_j . z) t_j,  v = N t,  both divided by sqrt(t . v)
    q = t . u,  F -= q v c'

In sample space, F is the weighted residual of Y, B the Gram matrix, N the sample weights and t
the scores. In feature space, F is X'Y, B the column gains, N = X'X and t the rotation. The step
changes only the combination c of F, so a component takes one product for any number of targets.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport Workspace, divide_rounding_up
from fastpls._kernels.batch.lane_operators cimport Operator
from fastpls._kernels.batch.products cimport (LANES, MAX_GROUPS, LaneKernels, StridedMatrix,
                                              VectorArray, allocate_vectors, count_groups,
                                              fp_get_lane_kernels, get_basis, get_block, get_vector,
                                              interleave_rows, wrap_vector)
from fastpls._kernels.dispatch cimport get_simd_level
from fastpls._kernels.linalg cimport compute_dominant_eigenvector
from fastpls._kernels.parallel cimport (MAX_THREADS, check_signals_periodically, is_inside_task,
                                        parallel_for)

import numpy as np


cdef const LaneKernels *lanes = fp_get_lane_kernels(get_simd_level())

# Orthogonalize twice if the first pass removed this many times the squared length that it left.
cdef double MAX_CANCELLATION = 16
# The previous component is removed before the others, so its rounding is not amplified by them.
cdef double PREVIOUS_COMPONENT_WEIGHT = 1e-3
# F and Z keep the rounding errors of their largest state. Recompute them after this decay of F'Z.
cdef double REFRESH_RATIO = 1e-5
# After this decay of F'Z the residual is zero, and further steps would underflow.
cdef double CONVERGENCE_RATIO = 1e-200
# A step that changes u by less than this fraction is rounding: the least squares fit is reached.
cdef double MIN_RELATIVE_STEP = 8 * DBL_EPSILON

# The columns of Solution.sensitivity.
cdef enum:
    ROTATION_NORM, DUAL_NORM, MIN_LOADING, N_SENSITIVITIES

# The state of one problem.
ctypedef struct Lane:
    bint is_active
    double trace, initial_trace, trace_at_refresh  # Of F'Z.
    double u_squares


@cython.final
cdef class Solution:
    """The outputs of `solve_batch`. Components past a problem's last one are zero.

    Attributes
    ----------
    y_loadings : (problems, components, targets)
    samples : (problems, components, n_outputs)
        The entries `output_indices` of each t.
    sensitivity : (problems, 3)
        Over the components: the largest squared norm of the rotation and of the dual coefficients
        that give t, which magnify rounding errors, and the least q. A breakdown gives infinity.
    coef : (problems, targets, features) or None
    importance : (problems, features) or None
        The sum of q^2 gain w^2 over the components, with w the unit weight vector.
    """

    cdef readonly object y_loadings, samples, sensitivity, coef, importance


@cython.final
cdef class BlockSolver:
    """The recurrence for one block of problems at a time. Vector 0 of T and V centers."""

    cdef Operator operator
    cdef Workspace workspace
    cdef Py_ssize_t m, n_components, length, first, n_groups, n_lanes
    cdef bint stores_weights
    cdef Lane[MAX_GROUPS * LANES] states
    cdef VectorArray F, Z, T, V
    # The combination c of F and of Z, before and after a step. With one target they are F and Z.
    cdef VectorArray u, z, next_u, next_z
    cdef VectorArray cross, c  # F'Z, as m vectors of m lines.
    # Row a of `triangle` holds the coefficients of t_0 to t_a in z, then 1 / sqrt(t . v).
    cdef VectorArray triangle, q, rotation_norms, dual_norms
    cdef VectorArray weights  # The feature part of each z.
    cdef double *scratch  # max(n_components + 1, m) lines.
    cdef double *eigenproblem
    cdef double work  # Operations since the last check for signals.
    cdef const double[:, :, ::1] residuals
    cdef const Py_ssize_t[::1] limits
    cdef const Py_ssize_t[:, :] output_indices
    cdef double[:, :, ::1] y_loadings, samples, coef
    cdef double[:, ::1] sensitivity, importance

    cdef int bind(self, Operator operator, Solution solution) except -1:
        """Allocate the vectors. The operator must fit the inputs, which are already set."""
        cdef Workspace workspace = Workspace()
        self.y_loadings, self.sensitivity = solution.y_loadings, solution.sensitivity
        self.samples, self.coef = solution.samples, solution.coef
        self.importance = solution.importance
        cdef Py_ssize_t count = self.y_loadings.shape[1], m = self.y_loadings.shape[2]
        self.operator, self.workspace, self.m, self.n_components = operator, workspace, m, count
        self.length, self.stores_weights = operator.length, solution.coef is not None
        self.F = allocate_vectors(workspace, m, operator.length)
        self.Z = allocate_vectors(workspace, m, operator.product_length)
        self.T = allocate_vectors(workspace, count + 1, operator.basis_length)
        self.V = allocate_vectors(workspace, count + 1, operator.length)
        self.u = self.next_u = self.F
        self.z = self.next_z = self.Z
        if m > 1:
            self.u = self.next_u = allocate_vectors(workspace, 2, operator.length)
            self.z = self.next_z = allocate_vectors(workspace, 2, operator.product_length)
            self.next_u.data = get_vector(self.u, 0, 1)
            self.next_z.data = get_vector(self.z, 0, 1)
        self.cross, self.c = allocate_vectors(workspace, m, m), allocate_vectors(workspace, 1, m)
        self.triangle = allocate_vectors(workspace, count if self.stores_weights else 1, count + 1)
        self.q = allocate_vectors(workspace, 2, count)  # q, and u . z.
        self.rotation_norms = allocate_vectors(workspace, 1, count)
        self.dual_norms = allocate_vectors(workspace, 1, count)
        if self.stores_weights:
            self.weights = allocate_vectors(workspace, count + 1, operator.n_features)
        self.scratch = workspace.allocate_doubles(max(count + 1, m) * LANES)
        self.eigenproblem = workspace.allocate_doubles(m * (m + 1))
        return 0

    cdef void load_block(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t i, n_problems = self.residuals.shape[0]
        cdef StridedMatrix rows = StridedMatrix(NULL, n_problems, self.length,
                                                self.m * self.length, 1)
        self.first, self.n_groups = first, count_groups(n_problems - first)
        self.n_lanes = min(n_problems - first, self.n_groups * LANES)
        self.operator.load_block(first, get_block(self.T, 0, self.n_groups),
                                 get_block(self.V, 0, self.n_groups))
        for i in range(self.m):
            rows.data = &self.residuals[0, i, 0]
            interleave_rows(rows, first, get_block(self.F, i, self.n_groups))
        for i in range(self.n_groups * LANES):
            self.states[i].is_active = i < self.n_lanes

    cdef void compute_cross_products(self) noexcept nogil:
        """Compute the lower triangle of F'Z, and its trace."""
        cdef Py_ssize_t g, i, lane
        cdef double *row
        for g in range(self.n_groups):
            for lane in range(LANES):
                self.states[g * LANES + lane].trace = 0
            for i in range(self.m):
                row = get_vector(self.cross, g, i)
                lanes.dot(get_basis(self.F, g, i + 1), get_vector(self.Z, g, i), self.length, row)
                for lane in range(LANES):
                    self.states[g * LANES + lane].trace += fabs(row[i * LANES + lane])

    cdef int refresh_products(self, Py_ssize_t n_extracted) except -1 nogil:
        """Remove the extracted components from F again, and compute Z = B F."""
        cdef Py_ssize_t g, i
        cdef double *residual
        for i in range(self.m):
            for g in range(self.n_groups):
                residual = get_vector(self.F, g, i)
                lanes.dot(get_basis(self.T, g, n_extracted + 1), residual, self.length,
                          self.scratch)
                lanes.combine(residual, -1, self.scratch, get_basis(self.V, g, n_extracted + 1),
                              self.length, residual)
            self.operator.apply_kernel(get_block(self.F, i, self.n_groups),
                                       get_block(self.Z, i, self.n_groups))
        self.compute_cross_products()
        for i in range(self.n_groups * LANES):
            self.states[i].trace_at_refresh = self.states[i].trace
            if n_extracted == 0:
                self.states[i].initial_trace = self.states[i].trace
        return 0

    cdef bint needs_refresh(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_lanes):
            if (self.states[i].is_active
                    and self.states[i].trace < REFRESH_RATIO * self.states[i].trace_at_refresh):
                return True
        return False

    cdef bint update_activity(self, Py_ssize_t a) noexcept nogil:
        """Deactivate the problems that have no component a. Return whether any remains."""
        cdef bint is_any_active = False
        cdef Lane *state
        cdef Py_ssize_t i
        for i in range(self.n_lanes):
            state = &self.states[i]
            if a >= self.limits[self.first + i] or (
                    state.trace <= CONVERGENCE_RATIO * state.initial_trace < INFINITY):
                state.is_active = False
            is_any_active |= state.is_active
        return is_any_active

    cdef void solve_eigenproblems(self, Py_ssize_t g) noexcept nogil:
        """Set c. It is 0 for an inactive problem, and where F'Z is not finite."""
        cdef Py_ssize_t lane, i, j, m = self.m
        cdef double *matrix = self.eigenproblem
        cdef double *vector = matrix + m * m
        cdef bint is_solved
        for lane in range(LANES):
            is_solved, vector[0] = self.states[g * LANES + lane].is_active, 1
            if is_solved and m > 1:
                for i in range(m):
                    for j in range(i + 1):
                        matrix[i * m + j] = (get_vector(self.cross, g, i)[j * LANES + lane]
                                             / self.states[g * LANES + lane].trace)
                    matrix[i * m + i] = fabs(matrix[i * m + i])
                is_solved = compute_dominant_eigenvector(m, matrix, vector, &self.workspace.arena)
            for i in range(m):
                get_vector(self.c, g, 0)[i * LANES + lane] = vector[i] if is_solved else 0

    cdef inline double *get_coefficients(self, Py_ssize_t g, Py_ssize_t a) noexcept nogil:
        return get_vector(self.triangle, g, a if self.stores_weights else 0)

    cdef void compute_direction(self, Py_ssize_t g, Py_ssize_t a) noexcept nogil:
        """Compute c, u, z and the unnormalized t."""
        cdef double *c = get_vector(self.c, g, 0)
        cdef double *z = get_vector(self.z, g, 0)
        cdef double *t = get_vector(self.T, g, a + 1)
        cdef double *coefficients = self.get_coefficients(g, a)
        self.solve_eigenproblems(g)
        if self.m > 1:
            lanes.combine(NULL, 1, c, get_basis(self.F, g, self.m), self.length,
                          get_vector(self.u, g, 0))
            lanes.combine(NULL, 1, c, get_basis(self.Z, g, self.m), self.count_product_lines(), z)
        if self.stores_weights:
            memcpy(get_vector(self.weights, g, a), z + self.operator.feature_offset * LANES,
                   self.weights.length * LANES * sizeof(double))
        # With one target, only the previous component has a coefficient above rounding. Removing
        # it first leaves the others little to cancel, so that a second pass is rarely needed.
        lanes.dot(wrap_vector(get_vector(self.V, g, a)), z, self.length, coefficients + a * LANES)
        lanes.combine(z, -1, coefficients + a * LANES, wrap_vector(get_vector(self.T, g, a)),
                      self.length, t)
        lanes.dot(get_basis(self.V, g, a), t, self.length, coefficients)
        lanes.combine(t, -1, coefficients, get_basis(self.T, g, a), self.length, t)

    cdef inline Py_ssize_t count_product_lines(self) noexcept nogil:
        return self.Z.length if self.stores_weights else self.length

    cdef void orthogonalize_again(self, Py_ssize_t g, Py_ssize_t a, double *squares) noexcept nogil:
        """Set `squares` to t . v, after a second Gram-Schmidt pass if any lane needs one."""
        cdef double *t = get_vector(self.T, g, a + 1)
        cdef double *v = get_vector(self.V, g, a + 1)
        cdef double *coefficients = self.get_coefficients(g, a)
        cdef double[LANES] removed
        cdef bint has_cancellation = False
        cdef Py_ssize_t i
        lanes.dot(wrap_vector(t), v, self.length, squares)
        lanes.dot(wrap_vector(coefficients), coefficients, a, removed)
        for i in range(LANES):
            removed[i] += PREVIOUS_COMPONENT_WEIGHT * coefficients[a * LANES + i] ** 2
            has_cancellation |= (self.states[g * LANES + i].is_active
                                 and removed[i] > MAX_CANCELLATION * squares[i])
        if not has_cancellation:
            return
        lanes.dot(get_basis(self.V, g, a + 1), t, self.length, self.scratch)
        lanes.combine(t, -1, self.scratch, get_basis(self.T, g, a + 1), self.T.length, t)
        lanes.combine(v, -1, self.scratch, get_basis(self.V, g, a + 1), self.length, v)
        for i in range((a + 1) * LANES):
            coefficients[i] += self.scratch[i]
        lanes.dot(wrap_vector(t), v, self.length, squares)

    cdef void propagate_norm(self, Py_ssize_t g, Py_ssize_t a, double *norms, const double *source,
                             const double *factors, Py_ssize_t column) noexcept nogil:
        """Estimate the squared norm of a vector that follows the recurrence of t from `source`."""
        cdef const double *coefficients = self.get_coefficients(g, a) + LANES
        cdef double[LANES] inherited
        cdef double norm
        cdef Py_ssize_t lane, problem
        lanes.multiply_elements(coefficients, coefficients, a, self.scratch)
        lanes.dot(wrap_vector(self.scratch), norms, a, inherited)
        for lane in range(LANES):
            norm = (fabs(source[lane]) + inherited[lane]) * factors[lane] * factors[lane]
            norms[a * LANES + lane], problem = norm, self.first + g * LANES + lane
            if self.states[g * LANES + lane].is_active and (
                    norm > self.sensitivity[problem, column] or not norm < INFINITY):
                self.sensitivity[problem, column] = norm if norm < INFINITY else INFINITY

    cdef void normalize_component(self, Py_ssize_t g, Py_ssize_t a) noexcept nogil:
        """Scale t and v to t . v = 1, or to 0 for an inactive problem."""
        cdef double *t = get_vector(self.T, g, a + 1)
        cdef double *v = get_vector(self.V, g, a + 1)
        cdef double *u = get_vector(self.u, g, 0)
        cdef double *factors = self.get_coefficients(g, a) + (a + 1) * LANES
        cdef double *weight_squares = get_vector(self.q, g, 1) + a * LANES
        cdef double[LANES] squares
        cdef Lane *state
        cdef Py_ssize_t lane
        self.orthogonalize_again(g, a, squares)
        for lane in range(LANES):
            state = &self.states[g * LANES + lane]
            if state.is_active and not 0 < squares[lane] < INFINITY:
                self.sensitivity[self.first + g * LANES + lane, ROTATION_NORM] = INFINITY
                state.is_active = False
            factors[lane] = 1 / sqrt(squares[lane]) if state.is_active else 0
        lanes.combine(NULL, 1, factors, wrap_vector(t), self.T.length, t)
        lanes.combine(NULL, 1, factors, wrap_vector(v), self.length, v)
        if self.m > 1:
            lanes.dot(wrap_vector(u), get_vector(self.z, g, 0), self.length, weight_squares)
        else:
            memcpy(weight_squares, get_vector(self.cross, g, 0), sizeof(squares))
        lanes.dot(wrap_vector(u), u, self.length, squares)
        for lane in range(LANES):
            self.states[g * LANES + lane].u_squares = squares[lane]
        self.propagate_norm(g, a, get_vector(self.rotation_norms, g, 0), weight_squares, factors,
                            ROTATION_NORM)
        self.propagate_norm(g, a, get_vector(self.dual_norms, g, 0), squares, factors, DUAL_NORM)

    cdef void replace_combination(self, VectorArray rows, VectorArray pair, Py_ssize_t g,
                                  Py_ssize_t length) noexcept nogil:
        """Change the combination c of `rows` from the first vector of `pair` to the second."""
        cdef double[2 * LANES] factors
        cdef Py_ssize_t i, lane
        for i in range(self.m if self.m > 1 else 0):
            for lane in range(LANES):
                factors[LANES + lane] = get_vector(self.c, g, 0)[i * LANES + lane]
                factors[lane] = -factors[LANES + lane]
            lanes.combine(get_vector(rows, g, i), 1, factors, get_basis(pair, g, 2), length,
                          get_vector(rows, g, i))

    cdef void deflate_residuals(self, Py_ssize_t g, Py_ssize_t a) noexcept nogil:
        cdef double *u = get_vector(self.u, g, 0)
        cdef double *q = get_vector(self.q, g, 0) + a * LANES
        cdef double *v = get_vector(self.V, g, a + 1)
        cdef double[LANES] v_squares
        cdef Py_ssize_t lane, i, problem
        cdef Lane *state
        lanes.dot(wrap_vector(get_vector(self.T, g, a + 1)), u, self.length, q)
        lanes.dot(wrap_vector(v), v, self.length, v_squares)
        lanes.combine(u, -1, q, wrap_vector(v), self.length, get_vector(self.next_u, g, 0))
        self.replace_combination(self.F, self.u, g, self.length)
        for lane in range(min(self.n_lanes - g * LANES, <Py_ssize_t>LANES)):
            problem, state = self.first + g * LANES + lane, &self.states[g * LANES + lane]
            if q[lane] ** 2 * v_squares[lane] < MIN_RELATIVE_STEP ** 2 * state.u_squares:
                state.is_active = False
            self.sensitivity[problem, MIN_LOADING] = min(self.sensitivity[problem, MIN_LOADING],
                                                         q[lane])
            for i in range(self.m):
                self.y_loadings[problem, a, i] = (q[lane]
                                                  * get_vector(self.c, g, 0)[i * LANES + lane])

    cdef int update_products(self, Py_ssize_t n_extracted) except -1 nogil:
        """Restore Z = B F after a deflation."""
        cdef Py_ssize_t g
        # With one target a refresh takes no extra product, so it replaces the update.
        if self.m == 1 and self.needs_refresh():
            return self.refresh_products(n_extracted)
        self.operator.apply_kernel(get_block(self.next_u, 0, self.n_groups),
                                   get_block(self.next_z, 0, self.n_groups))
        for g in range(self.n_groups):
            self.replace_combination(self.Z, self.z, g, self.count_product_lines())
        self.compute_cross_products()
        if self.m > 1 and self.needs_refresh():
            self.refresh_products(n_extracted)
        return 0

    cdef Py_ssize_t extract_components(self) except -1 nogil:
        """Return the largest number of components that a problem of the block has."""
        cdef Py_ssize_t a, g
        self.refresh_products(0)
        for a in range(self.n_components):
            if a > 0:
                self.update_products(a)
            if not self.update_activity(a):
                return a
            for g in range(self.n_groups):
                self.compute_direction(g, a)
            self.operator.apply_metric(get_block(self.T, a + 1, self.n_groups),
                                       get_block(self.V, a + 1, self.n_groups))
            for g in range(self.n_groups):
                self.normalize_component(g, a)
                self.deflate_residuals(g, a)
            if not is_inside_task():
                check_signals_periodically(&self.work, 4. * self.length * (self.Z.length + a))
        return self.n_components

    cdef void write_samples(self, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t g, a, problem, i
        cdef const double *lane
        for g in range(self.n_groups):
            for a in range(count):
                lane = get_vector(self.T, g, a + 1)
                for problem in range(self.first + g * LANES,
                                     self.first + min((g + 1) * LANES, self.n_lanes)):
                    for i in range(self.output_indices.shape[1]):
                        self.samples[problem, a, i] = lane[self.output_indices[problem, i] * LANES]
                    lane += 1

    cdef void write_combination(self, Py_ssize_t g, Py_ssize_t count, double *out,
                                Py_ssize_t out_stride) noexcept nogil:
        """Write the combination `scratch` of the weight vectors to one row for each problem."""
        cdef double *total = get_vector(self.weights, g, self.n_components)
        cdef Py_ssize_t lane, j
        lanes.combine(NULL, 1, self.scratch, get_basis(self.weights, g, count), self.weights.length,
                      total)
        for lane in range(min(self.n_lanes - g * LANES, <Py_ssize_t>LANES)):
            for j in range(self.weights.length):
                out[lane * out_stride + j] = total[j * LANES + lane]

    cdef void write_model(self, Py_ssize_t g, Py_ssize_t count) noexcept nogil:
        """Write the coefficients, by back substitution, and the importances. Squares `weights`."""
        cdef Py_ssize_t i, a, j, lane, first = self.first + g * LANES, p = self.weights.length
        cdef Py_ssize_t n_lanes = min(self.n_lanes - g * LANES, <Py_ssize_t>LANES)
        cdef double *factors = self.scratch
        cdef double *row
        for i in range(self.m):
            memset(factors, 0, count * LANES * sizeof(double))
            for a in reversed(range(count)):
                row = self.get_coefficients(g, a) + LANES
                for lane in range(n_lanes):
                    factors[a * LANES + lane] += self.y_loadings[first + lane, a, i]
                    factors[a * LANES + lane] *= row[a * LANES + lane]
                    for j in range(a):
                        factors[j * LANES + lane] -= (row[j * LANES + lane]
                                                      * factors[a * LANES + lane])
            self.write_combination(g, count, &self.coef[first, i, 0], self.m * p)
        for a in range(count):
            # q^2 / (u . z) = (u . z) / (t . v), which has no cancellation in its divisor.
            row = self.get_coefficients(g, a) + (a + 1) * LANES
            for lane in range(LANES):
                factors[a * LANES + lane] = (fabs(get_vector(self.q, g, 1)[a * LANES + lane])
                                             * row[lane] * row[lane])
            row = get_vector(self.weights, g, a)
            lanes.multiply_elements(row, row, p, row)
        self.write_combination(g, count, &self.importance[first, 0], p)

    cdef int solve_block(self, Py_ssize_t block) except -1 nogil:
        self.load_block(block * MAX_GROUPS * LANES)
        cdef Py_ssize_t count = self.extract_components(), g
        self.write_samples(count)
        if self.stores_weights and count > 0:
            for g in range(self.n_groups):
                self.write_model(g, count)
        return 0


cdef void run_block_task(void *solvers, Py_ssize_t block, int thread) noexcept nogil:
    (<BlockSolver>(<PyObject **>solvers)[thread]).solve_block(block)  # It never raises in a task.


cdef int check_operator(Operator operator, const double[:, :, ::1] residuals,
                        const Py_ssize_t[:, :] indices, Py_ssize_t n_features) except -1:
    cdef Py_ssize_t problem, i
    if (operator is None or operator.n_problems != residuals.shape[0]
            or operator.length != residuals.shape[2] or operator.n_features != n_features):
        raise ValueError("Each operator must have the problems and the length of residuals.")
    for problem in range(indices.shape[0] if indices.strides[0] else 1):
        for i in range(indices.shape[1]):
            if not 0 <= indices[problem, i] < operator.basis_length:
                raise ValueError(f"output_indices must be from 0 to {operator.basis_length - 1}.")
    return 0


def solve_batch(list operators not None, const double[:, :, ::1] residuals not None,
                const Py_ssize_t[::1] limits not None,
                const Py_ssize_t[:, :] output_indices not None, Py_ssize_t n_components, *,
                bint compute_coef=False):
    """Return the Solution with up to min(n_components, limits[i]) components for problem i.

    `operators` holds one equal operator for each thread that takes whole blocks. `residuals`
    (problems, targets, length) is the initial F. A problem's result depends only on its block.
    """
    cdef Py_ssize_t n_problems = residuals.shape[0], m = residuals.shape[1], i
    cdef Py_ssize_t n_blocks = divide_rounding_up(n_problems, MAX_GROUPS * LANES)
    cdef Py_ssize_t n_threads = min(len(operators), n_blocks, <Py_ssize_t>MAX_THREADS)
    if (min(n_threads, m, n_components) < 1 or limits.shape[0] != n_problems
            or output_indices.shape[0] != n_problems or operators[0] is None):
        raise ValueError("Expected at least one operator, problem, target and component, and "
                         "limits and output_indices for each problem.")
    cdef Py_ssize_t n_features = (<Operator?>operators[0]).n_features
    cdef Solution solution = Solution()
    solution.y_loadings = np.zeros((n_problems, n_components, m))
    solution.samples = np.zeros((n_problems, n_components, output_indices.shape[1]))
    solution.sensitivity = np.zeros((n_problems, N_SENSITIVITIES))
    if compute_coef and n_features > 0:
        solution.coef = np.zeros((n_problems, m, n_features))
        solution.importance = np.zeros((n_problems, n_features))
    cdef list solvers = [BlockSolver() for _ in range(n_threads)]
    cdef (PyObject *)[MAX_THREADS] pointers
    cdef BlockSolver solver
    for i, solver in enumerate(solvers):
        check_operator(operators[i], residuals, output_indices, n_features)
        solver.residuals, solver.limits, solver.output_indices = residuals, limits, output_indices
        solver.bind(operators[i], solution)
        pointers[i] = <PyObject *>solver
    with nogil:
        if n_threads > 1:
            parallel_for(run_block_task, pointers, n_blocks, n_threads)
        else:  # Outside a task, so that the products can use threads and Ctrl-C is checked.
            for i in range(n_blocks):
                solver.solve_block(i)
    for solver in solvers:
        if solver.workspace.arena.has_failed:
            raise MemoryError(f"The eigenproblem of {m} targets exceeds the available memory.")
    return solution
