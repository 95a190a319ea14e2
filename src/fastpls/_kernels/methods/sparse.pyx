"""Sparse PLS without deflating X: soft-thresholded weights, and one pass over X for each component.

S = Y'X is the cross-product of the deflated matrices. W, R, P, Q and T are as in components.pxd.
"""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport copysign, fabs, sqrt
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport Workspace, create_array, get_checked_pointer, get_dimension
from fastpls._kernels.components cimport ComponentBuffers, DominantEigenSolver, create_eigen_solver
from fastpls._kernels.dispatch cimport (MatrixView, add_combination, dot, multiply_elements,
                                        small_gemm)
from fastpls._kernels.linalg cimport combine_rows, compute_norm, normalize_vector, scale_vector
from fastpls._kernels.methods.selection cimport find_candidates, find_kth_largest
from fastpls._kernels.operators cimport DataOperator, DenseOperator
from fastpls._kernels.parallel cimport check_signals_periodically

cnp.import_array()

cdef double TIE_TOLERANCE = 1e-13  # Relative. Duplicate features differ by less than this.
cdef double ROUNDING_EPSILONS = 4


cdef void soft_threshold(Py_ssize_t p, Py_ssize_t n_kept, double *w, Py_ssize_t *indices,
                         double *scratch) noexcept nogil:
    """Shrink w by its largest discarded magnitude. `indices` holds p values, and `scratch` 3 p.

    Entries that tie with the smallest kept one are kept too, so the result is never all zero.
    """
    cdef Py_ssize_t j, n_above = 0
    cdef double *magnitudes = scratch + 2 * p
    if n_kept >= p:
        return
    for j in range(p):
        magnitudes[j] = fabs(w[j])
    cdef Py_ssize_t count = find_candidates(p, magnitudes, n_kept + 1, indices, scratch)
    cdef double threshold = find_kth_largest(count, indices, magnitudes, n_kept + 1, scratch)
    cdef double tied = threshold * (1 + TIE_TOLERANCE)
    for j in range(count):
        n_above += magnitudes[indices[j]] > tied
    if n_above < n_kept:
        tied, threshold = threshold * (1 - TIE_TOLERANCE), 0
        for j in range(p):
            threshold = max(threshold, magnitudes[j] if magnitudes[j] < tied else 0)
    for j in range(p):
        w[j] = copysign(max(magnitudes[j] - threshold, 0), w[j])


cdef void add_centered_column(Py_ssize_t n, double factor, const floating *column, double center,
                              double *t) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        t[i] += factor * (column[i] - center)


@cython.final
cdef class SparseSolver:
    """Extracts the components of `operator` and standardized Y', which is overwritten.

    `x_squares` is the mean over the samples of the weighted squared norm of a sample, and `eps` is
    the precision of X.
    """

    cdef DataOperator operator
    cdef const MatrixView *columns  # The view of a column-major dense X, or NULL.
    cdef DominantEigenSolver eigen_solver
    cdef Workspace workspace
    cdef cnp.ndarray residual_array
    cdef Py_ssize_t n, p, m, max_iter
    cdef double tol, eps, x_squares, min_y_squares, norm_at_recompute, work
    cdef double *Y
    cdef double *S
    cdef double *directions
    cdef double *scratch
    cdef Py_ssize_t *indices

    def __cinit__(self, DataOperator operator not None, cnp.ndarray Y not None, *, double x_squares,
                  double eps, Py_ssize_t max_iter, double tol):
        self.operator, self.residual_array, self.workspace = operator, Y, Workspace()
        self.n, self.p, self.m = operator.n_samples, operator.n_features, get_dimension(Y, 0)
        if self.m == 0 or max_iter < 1 or not cnp.PyArray_ISWRITEABLE(Y):
            raise ValueError("Y must be writable and not empty, and max_iter must be positive.")
        self.Y = <double *>get_checked_pointer(Y, sizeof(double), self.m, self.n)
        self.x_squares, self.eps, self.max_iter, self.tol = x_squares, eps, max_iter, tol
        self.S = self.workspace.allocate_doubles(self.m * self.p)
        self.directions = self.workspace.allocate_doubles(2 * self.m)
        self.scratch = self.workspace.allocate_doubles(max(3 * self.p, self.n))
        self.indices = <Py_ssize_t *>self.workspace.allocate(self.p, sizeof(Py_ssize_t))
        self.eigen_solver = create_eigen_solver(self.m, self.p, self.S, self.S)
        if isinstance(operator, DenseOperator):
            if (<DenseOperator>operator).matrix.view.is_column_major:
                self.columns = &(<DenseOperator>operator).matrix.view

    cdef double *apply_weights(self, const double *values) noexcept nogil:
        multiply_elements(self.n, 1, values, self.operator.sample_weight, self.scratch)
        return self.scratch

    cdef double compute_y_squares(self) noexcept nogil:
        cdef Py_ssize_t i
        cdef double total = 0
        for i in range(self.m):
            total += dot(self.n, self.Y + i * self.n, self.apply_weights(self.Y + i * self.n))
        return total

    cdef int refresh_cross_product(self, bint is_first) except -1 nogil:
        """Recompute S before the rounding of its updates matters. Return False if it is noise."""
        cdef Py_ssize_t size = self.m * self.p
        cdef double y_squares, rounding = ROUNDING_EPSILONS * self.eps
        cdef double min_norm = sqrt(sqrt(self.eps)) * self.norm_at_recompute  # 3/4 of the digits.
        if not is_first and compute_norm(size, self.S) > min_norm:
            return True
        y_squares = self.compute_y_squares()
        if is_first:
            self.min_y_squares = rounding * rounding * y_squares
        self.operator.multiply_samples(self.m, self.Y, self.S, False)
        self.norm_at_recompute = compute_norm(size, self.S)
        return (y_squares > self.min_y_squares
                and self.norm_at_recompute > rounding * sqrt(self.x_squares) * sqrt(y_squares))

    cdef Py_ssize_t find_weight(self, Py_ssize_t n_kept, double *w) except -1 nogil:
        """Alternate w = threshold(S'c) and c = S w. Return the iteration count, or max_iter + 1."""
        cdef Py_ssize_t i, iteration, m = self.m, p = self.p
        cdef double *c = self.directions
        cdef double *next_c = self.directions + m
        cdef double change
        memcpy(c, self.eigen_solver.c, m * sizeof(double))
        for iteration in range(1, self.max_iter + 1):
            combine_rows(m, p, self.S, c, w)
            soft_threshold(p, n_kept, w, self.indices, self.scratch)
            normalize_vector(p, w)
            if m == 1 or n_kept >= p:
                return iteration
            small_gemm(1, m, p, w, p, self.S, p, next_c, m)
            normalize_vector(m, next_c)
            change = 0
            for i in range(m):
                change = max(change, fabs(next_c[i] - c[i]))
            if change <= self.tol:
                return iteration
            c, next_c = next_c, c
            check_signals_periodically(&self.work, (m + 20.) * p)
        return self.max_iter + 1

    cdef double compute_scores(self, const double *r, double *t, double *v) except? -1 nogil:
        """As Operator.apply. A column-major X is read once, plus the columns that r selects."""
        cdef const MatrixView *view = self.columns
        cdef Py_ssize_t j, n = self.n
        cdef double factor, squares
        if view == NULL:
            return self.operator.apply(r, t, v)
        memset(t, 0, n * sizeof(double))
        for j in range(self.p):
            factor = r[j] * self.operator.inverse_scale[j]
            if factor and view.is_float32:
                add_centered_column(n, factor, <const float *>view.data + j * view.stride,
                                    (<float *>view.center)[j] if view.center else 0, t)
            elif factor:
                add_centered_column(n, factor, <const double *>view.data + j * view.stride,
                                    (<double *>view.center)[j] if view.center else 0, t)
        squares = self.operator.shift_scores(
            t, dot(self.p, r, <const double *>self.operator.mean_correction))
        self.operator.multiply_samples(1, t, v, False)
        return squares

    cdef int extract_component(self, ComponentBuffers buffers, double *t) except -1 nogil:
        """Complete the component whose weight is set, and deflate. Return False if it is noise."""
        cdef Py_ssize_t i, a = buffers.count, n = self.n, p = self.p, m = self.m
        cdef double *v = buffers.P + a * p
        cdef double *q = buffers.Q + a * m
        buffers.compute_rotation(buffers.W + a * p)
        cdef double squares = self.compute_scores(buffers.R + a * p, t, v)
        if not buffers.exceeds_noise_floor(squares):
            return False
        small_gemm(1, m, n, self.apply_weights(t), n, self.Y, n, q, m)
        scale_vector(m, 1 / squares, q)
        for i in range(m):
            add_combination(1, n, -1, q + i, t, n, self.Y + i * n)
            add_combination(1, p, -1, q + i, v, p, self.S + i * p)
        scale_vector(p, 1 / squares, v)
        buffers.score_squares[a], buffers.count = squares, a + 1
        return True

    def solve(self, list nonzero_counts not None, cnp.ndarray noise_floor not None):
        """Return (W, R, P, Q, t't), the scores (components, samples) and the iteration counts."""
        cdef ComponentBuffers buffers = ComponentBuffers(len(nonzero_counts), self.m, noise_floor)
        cdef cnp.ndarray scores = create_array(sizeof(double), buffers.capacity, self.n)
        cdef double *T = <double *>scores.data
        cdef Py_ssize_t a, n_kept, n_iter
        cdef list iteration_counts = []
        if buffers.n_features != self.p or min(nonzero_counts) < 1:
            raise ValueError(f"Expected {self.p} noise floors and positive nonzero_counts.")
        for a in range(buffers.capacity):
            n_kept = nonzero_counts[a]
            with nogil:
                if not self.refresh_cross_product(a == 0):
                    break
                self.eigen_solver.recompute()
                if not self.eigen_solver.solve():
                    break
                n_iter = self.find_weight(n_kept, buffers.W + a * self.p)
                if not self.extract_component(buffers, T + a * self.n):
                    break
                check_signals_periodically(&self.work, <double>self.n * self.p)
            iteration_counts.append(n_iter)
        components = buffers.finish()
        for a in range(buffers.count):
            scale_vector(self.n, buffers.signs[a], T + a * self.n)
        return components, scores[:buffers.count], iteration_counts
