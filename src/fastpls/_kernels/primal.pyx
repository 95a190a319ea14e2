"""Linear PLS without deflating X: one product with X'X for each component.

W, R, P and Q hold the weights, rotations, loadings and y loadings in rows, T the scores, and S is
the deflated Y'X. Steps refer to the NIPALS iteration of the paper's section 2.1.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabs, sqrt
from libc.string cimport memcpy

from fastpls._kernels.arrays cimport Workspace, create_array, get_checked_pointer, get_dimension
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm
from fastpls._kernels.components cimport ComponentBuffers, DominantEigenSolver, create_eigen_solver
from fastpls._kernels.dispatch cimport add_combination, dot, multiply_elements
from fastpls._kernels.linalg cimport combine_rows, orthogonalize, replace_combination, scale_vector
from fastpls._kernels.operators cimport DataOperator, DenseOperator, Operator
from fastpls._kernels.parallel cimport check_signals_periodically

cnp.import_array()

cdef double MIN_WEIGHT_NORM = 1e-140
# Fractions of X's total variance along a component. Below the first, Y'X is far smaller than its
# terms. Above the second, divided by n_features, the direction is well-conditioned.
cdef double LOW_VARIANCE_FRACTION = 1e-6
cdef double WELL_CONDITIONED_FRACTION = 0.01
# S X' is recomputed when S has shrunk by this factor, because it keeps its old rounding errors.
cdef double MAX_LOOK_AHEAD_DECAY = 32


@cython.final
cdef class AccuracyPolicy:
    """Decides when S must be recomputed from the data.

    Updating S keeps the rounding errors of its first, largest state. They may change the
    coefficients by as much as the rounding of X itself does, times tolerance_factor along
    well-conditioned directions. Rounding errors are in units of eps.
    """

    cdef double eps, tolerance_factor, row_squares, total_variance, n_features
    cdef double y_squares, min_y_squares, rounding_at_recompute
    cdef double variance, coef_squares, error_tolerance
    cdef bint is_enabled

    def __cinit__(self, Operator operator not None, double eps, *, double y_squares,
                  double row_squares=0, double tolerance_factor=1):
        """y_squares is Y's sum of squares, and row_squares the mean squared norm of a row of X."""
        self.eps, self.tolerance_factor, self.row_squares = eps, tolerance_factor, row_squares
        self.total_variance, self.n_features = row_squares * operator.n_samples, operator.n_features
        self.y_squares, self.min_y_squares = y_squares, 16 * eps * eps * y_squares

    cdef double estimate_rounding(self, double cross_squares) noexcept nogil:
        """Return the rounding error of a new S: from its sums, and from its terms."""
        return 4 * sqrt(fabs(cross_squares)) + sqrt(self.row_squares * max(self.y_squares, 0))

    cdef bint is_low_variance(self) noexcept nogil:
        return self.variance < LOW_VARIANCE_FRACTION * self.total_variance

    cdef bint is_well_conditioned(self) noexcept nogil:
        return self.variance * self.n_features > WELL_CONDITIONED_FRACTION * self.total_variance

    cdef bint requires_recompute(self, double cross_squares) noexcept nogil:
        return self.is_enabled and (
            self.is_low_variance() or self.rounding_at_recompute
            > 2 * self.estimate_rounding(cross_squares) + self.error_tolerance)

    cdef void record_recompute(self, double cross_squares, double y_squares) noexcept nogil:
        self.y_squares = y_squares
        self.rounding_at_recompute = self.estimate_rounding(cross_squares)
        self.is_enabled = y_squares > self.min_y_squares  # Otherwise Y is fitted to its rounding.

    cdef void record_component(self, double weight_norm, double score_squares,
                               double rotation_squares) noexcept nogil:
        cdef double explained = weight_norm * weight_norm / score_squares
        self.y_squares -= explained
        # An error e in S moves the coefficients by e / variance.
        self.variance = score_squares / rotation_squares
        self.coef_squares += explained / self.variance
        self.error_tolerance = sqrt(self.coef_squares) * (
            4 * self.variance + sqrt(self.row_squares * self.variance))
        if self.is_well_conditioned():
            self.error_tolerance *= self.tolerance_factor


@cython.final
cdef class LookAhead:
    """One pass for each component of a column-major X, instead of two.

    It tracks Z = S X'. The scores then follow from Z, and one pass gives both the loadings and the
    next Z.
    """

    cdef DenseOperator operator
    cdef Py_ssize_t n_targets
    cdef double *Z
    cdef double *scaled_cross
    cdef double *old_combination
    cdef double *new_combination
    cdef double norm_at_recompute
    cdef bint is_stale
    cdef Workspace workspace

    def __cinit__(self, DenseOperator operator not None, Py_ssize_t n_targets):
        if not operator.matrix.view.is_column_major:
            raise ValueError("look_ahead needs a column-major X.")
        self.operator, self.n_targets, self.is_stale = operator, n_targets, True
        self.workspace = Workspace()
        self.Z = self.workspace.allocate_doubles(n_targets * operator.n_samples)
        self.scaled_cross = self.workspace.allocate_doubles(n_targets * operator.n_features)
        self.old_combination = self.workspace.allocate_doubles(operator.n_samples)
        self.new_combination = self.workspace.allocate_doubles(operator.n_samples)

    cdef int refresh(self, const double *S, double norm, double previous_norm) except -1 nogil:
        """Recompute Z if it is stale, or if the weight's norm has dropped steeply."""
        cdef Py_ssize_t i, m = self.n_targets, p = self.operator.n_features
        cdef double reference = previous_norm if m == 1 else self.norm_at_recompute
        if not self.is_stale and norm >= reference / MAX_LOOK_AHEAD_DECAY:
            return 0
        for i in range(m):  # The division keeps float32 in range.
            multiply_elements(p, 1 / norm, S + i * p, self.operator.inverse_scale,
                              self.scaled_cross + i * p)
        self.operator.matrix.multiply(m, self.scaled_cross, self.Z, over_samples=False,
                                      compensated=False)
        scale_vector(m * self.operator.n_samples, norm, self.Z)
        self.is_stale, self.norm_at_recompute = False, norm
        return 0

    cdef double compute_scores(self, ComponentBuffers components, const double *c, const double *s,
                               double norm, double *T) noexcept nogil:
        """Set the new rows of R and T from s = c'S, and return t't."""
        cdef Py_ssize_t a = components.count, n = self.operator.n_samples
        cdef Py_ssize_t p = self.operator.n_features
        cdef double *t = T + a * n
        components.compute_rotation(s)
        scale_vector(p, 1 / norm, components.R + a * p)
        combine_rows(self.n_targets, n, self.Z, c, self.old_combination)
        multiply_elements(n, 1 / norm, self.old_combination, NULL, t)
        add_combination(a, n, -1 / norm, components.coefficients, T, n, t)
        return self.operator.shift_scores(
            t, dot(p, <const double *>self.operator.mean_correction, s) / norm)

    cdef int compute_loadings(self, ComponentBuffers components, const double *c, const double *t,
                              double norm, double squares) except -1 nogil:
        """Set the new row of P to X't, and deflate Z."""
        cdef Py_ssize_t n = self.operator.n_samples, row = components.count * components.n_features
        self.operator.apply_ahead(t, squares, components.W + row, components.P + row,
                                  self.new_combination)
        scale_vector(n, norm, self.new_combination)
        replace_combination(self.n_targets, n, self.Z, c, self.old_combination,
                            self.new_combination)
        return 0


@cython.final
cdef class PrimalSolver:
    cdef Operator operator
    cdef AccuracyPolicy policy
    cdef ComponentBuffers components
    cdef DominantEigenSolver eigen_solver
    cdef LookAhead look_ahead
    cdef bint is_looking_ahead
    cdef Py_ssize_t n, p, m, n_deflated
    cdef double previous_norm
    cdef double *S
    cdef double *T
    cdef double *y_residual  # Y (m, n) without the first n_deflated components.
    cdef double *weighted_residual
    cdef double *correction
    cdef double *s
    cdef double *deflated_s
    cdef Workspace workspace

    def __cinit__(self, Operator operator not None, AccuracyPolicy policy not None,
                  ComponentBuffers components not None):
        self.operator, self.policy, self.components = operator, policy, components
        self.n, self.p, self.m = operator.n_samples, operator.n_features, components.n_targets
        if components.n_features != self.p:
            raise ValueError(f"len(noise_floor)={components.n_features}, but the operator has "
                             f"{self.p} features.")
        self.workspace = Workspace()
        self.S = self.workspace.allocate_doubles(self.m * self.p)
        self.s = self.workspace.allocate_doubles(self.p)
        self.deflated_s = self.workspace.allocate_doubles(self.p)
        self.correction = self.workspace.allocate_doubles(components.capacity * self.m)
        self.eigen_solver = create_eigen_solver(self.m, self.p, self.S, self.S)

    cdef int extract_components(self) except -1 nogil:
        cdef Py_ssize_t a, m = self.m
        cdef double work = 0
        for a in range(self.components.capacity):
            if a > 0 and self.policy.requires_recompute(self.eigen_solver.compute_trace()):
                self.deflate_targets()
                self.recompute_cross_product(self.policy.is_low_variance())
            if not self.extract_component():
                break
            check_signals_periodically(
                &work, (<double>(self.n or self.p) + 4 * (a + m)) * self.p + 2. * m * m * m)
        if 0 < self.n_deflated < self.components.count:
            self.deflate_targets()
        return 0

    cdef int extract_component(self) except -1 nogil:
        """Add one component. Return False if X or Y is exhausted."""
        cdef Py_ssize_t a = self.components.count, p = self.p
        cdef const double *c = self.eigen_solver.c
        cdef double *coefficients = self.components.coefficients
        cdef double *w = self.components.W + a * p
        cdef double *r = self.components.R + a * p
        cdef double *t = self.T + a * self.n
        cdef double norm, squares
        if not self.eigen_solver.solve():  # Steps 1 to 4.
            return False
        combine_rows(self.m, p, self.S, c, self.s)
        memcpy(w, self.s, p * sizeof(double))
        norm = orthogonalize(a, p, self.components.W, w, coefficients)
        if not norm > max(8 * self.policy.eps * self.previous_norm, MIN_WEIGHT_NORM):
            return False
        scale_vector(p, 1 / norm, w)
        # Looking ahead uses s without orthogonalization, so the removed part must be negligible.
        self.is_looking_ahead &= dot(a, coefficients, coefficients) < self.policy.eps * norm * norm
        if self.is_looking_ahead:
            self.look_ahead.refresh(self.S, norm, self.previous_norm)
            squares = self.look_ahead.compute_scores(self.components, c, self.s, norm, self.T)
        else:
            self.components.compute_rotation(w)
            squares = self.operator.apply(r, t, self.components.P + a * p)
        if not self.components.exceeds_noise_floor(squares):
            return False
        if self.is_looking_ahead:
            self.look_ahead.compute_loadings(self.components, c, t, norm, squares)
        self.policy.record_component(norm, squares, dot(p, r, r))
        self.is_looking_ahead &= self.policy.is_well_conditioned()
        self.deflate_cross_product(norm, squares)
        return True

    cdef void deflate_cross_product(self, double norm, double squares) noexcept nogil:
        """Complete the new component, and apply step 5 to S."""
        cdef Py_ssize_t a = self.components.count, p = self.p
        cdef const double *c = self.eigen_solver.c
        cdef double *loading = self.components.P + a * p
        cdef const double *w = self.components.W + a * p
        cdef double one = 1
        multiply_elements(self.m, norm / squares, c, NULL, self.components.Q + a * self.m)
        scale_vector(p, 1 / squares, loading)
        if self.policy.is_low_variance():  # See recompute_cross_product.
            orthogonalize(a, p, self.components.W, loading, self.components.coefficients)
        memcpy(self.deflated_s, w, p * sizeof(double))
        add_combination(1, p, -1, &one, loading, p, self.deflated_s)
        scale_vector(p, norm, self.deflated_s)
        replace_combination(self.m, p, self.S, c, self.s, self.deflated_s)
        self.eigen_solver.update(self.deflated_s)
        self.components.score_squares[a], self.components.count = squares, a + 1
        self.previous_norm = norm

    cdef const double *weigh_residual(self) except NULL nogil:
        cdef const double *sample_weight = (<DataOperator>self.operator).sample_weight
        cdef Py_ssize_t i, n = self.n
        if sample_weight == NULL:
            return self.y_residual
        if self.weighted_residual == NULL:
            self.weighted_residual = self.workspace.allocate_doubles(self.m * n)
        for i in range(self.m):
            multiply_elements(n, 1, self.y_residual + i * n, sample_weight,
                              self.weighted_residual + i * n)
        return self.weighted_residual

    cdef int deflate_targets(self) except -1 nogil:
        """Remove the new components from y_residual, and refine their rows of Q on it."""
        cdef Py_ssize_t a, j, n = self.n, m = self.m, first = self.n_deflated
        cdef Py_ssize_t k = self.components.count - first
        cdef double *T = self.T + first * n
        cdef double *Q = self.components.Q + first * m
        serial_gemm(Trans, NoTrans, m, n, k, -1, Q, m, T, n, 1, self.y_residual, n)
        cdef const double *weighted = self.weigh_residual()
        serial_gemm(NoTrans, Trans, k, m, n, 1, <const double *>T, n, weighted, n, 0,
                    self.correction, m)
        for a in range(k):
            for j in range(m):
                self.correction[a * m + j] /= self.components.score_squares[first + a]
                Q[a * m + j] += self.correction[a * m + j]
        serial_gemm(Trans, NoTrans, m, n, k, -1, self.correction, m, T, n, 1, self.y_residual, n)
        self.n_deflated = self.components.count
        return 0

    cdef int recompute_cross_product(self, bint compensated) except -1 nogil:
        (<DataOperator>self.operator).multiply_samples(self.m, self.y_residual, self.S, compensated)
        cdef Py_ssize_t i
        # S is orthogonal to the earlier weights. Where X has a far larger variance along them, the
        # rounding errors in those directions would otherwise decide the eigenvector.
        for i in range(self.m if self.m > 1 else 0):
            orthogonalize(self.components.count, self.p, self.components.W, self.S + i * self.p,
                          self.components.coefficients)
        self.eigen_solver.recompute()
        cdef const double *weighted = self.weigh_residual()
        cdef double y_squares = dot(self.m * self.n, weighted, <const double *>self.y_residual)
        self.policy.record_recompute(self.eigen_solver.compute_trace(), y_squares)
        self.previous_norm = 0
        if self.is_looking_ahead:
            self.look_ahead.is_stale = True
        return 0


def solve_primal(DataOperator operator not None, cnp.ndarray Y not None,
                 cnp.ndarray noise_floor not None, AccuracyPolicy policy not None,
                 Py_ssize_t max_components, *, bint look_ahead=False, double score_scale=1):
    """Return (W, R, P, Q, t't) and T score_scale, for up to max_components components.

    Y (n_targets, n_samples) is centered and scaled, and is overwritten.
    """
    cdef Py_ssize_t a, m = get_dimension(Y, 0), n = operator.n_samples
    cdef ComponentBuffers components = ComponentBuffers(max_components, m, noise_floor)
    cdef PrimalSolver solver = PrimalSolver(operator, policy, components)
    cdef cnp.ndarray scores = create_array(sizeof(double), max_components, n)
    solver.y_residual = <double *>get_checked_pointer(Y, sizeof(double), m, n)
    solver.T = <double *>scores.data
    if look_ahead:
        solver.look_ahead, solver.is_looking_ahead = LookAhead(operator, m), True
    with nogil:
        solver.recompute_cross_product(False)
        solver.extract_components()
    result = components.finish()
    for a in range(components.count):
        if components.signs[a] * score_scale != 1:
            scale_vector(n, components.signs[a] * score_scale, solver.T + a * n)
    return result, scores[:components.count]


def solve_from_cross_product(Operator operator not None, cnp.ndarray S not None,
                             cnp.ndarray noise_floor not None, double eps,
                             Py_ssize_t max_components):
    """Return (W, R, P, Q, t't) from S = Y'X (n_targets, n_features) and a ScatterOperator."""
    cdef Py_ssize_t m = get_dimension(S, 0), p = operator.n_features
    if operator.n_samples:
        raise ValueError("operator must not have samples. Use solve_primal.")
    cdef ComponentBuffers components = ComponentBuffers(max_components, m, noise_floor)
    cdef PrimalSolver solver = PrimalSolver(operator, AccuracyPolicy(operator, eps, y_squares=0),
                                            components)
    memcpy(solver.S, get_checked_pointer(S, sizeof(double), m, p), m * p * sizeof(double))
    with nogil:
        solver.eigen_solver.recompute()
        solver.extract_components()
    return components.finish()
