"""State that the PLS solvers share. components.pxd documents the classes."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, sqrt
from libc.string cimport memcpy

from fastpls._kernels.arrays cimport create_array, get_checked_pointer, get_dimension
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm
from fastpls._kernels.dispatch cimport add_combination, dot, small_gemm, sum_scaled_squares
from fastpls._kernels.linalg cimport compute_dominant_eigenvector, get_leading_sign, scale_vector

cnp.import_array()

# E is recomputed when its trace has fallen by this factor, before old rounding errors matter.
cdef double MAX_TRACE_DECAY = 16


cdef DominantEigenSolver create_eigen_solver(Py_ssize_t n_targets, Py_ssize_t length,
                                             const double *left, const double *right):
    cdef DominantEigenSolver solver = DominantEigenSolver()
    solver.n_targets, solver.length, solver.left, solver.right = n_targets, length, left, right
    solver.workspace = Workspace()
    solver.product = solver.workspace.allocate_doubles(n_targets * n_targets)
    solver.change = solver.workspace.allocate_doubles(n_targets)
    solver.c = solver.workspace.allocate_doubles(n_targets)
    solver.c[0] = 1
    return solver


@cython.final
cdef class DominantEigenSolver:
    cdef double compute_trace(self) noexcept nogil:
        cdef double trace = 0
        cdef Py_ssize_t i, m = self.n_targets
        if m == 1:  # E is not tracked, because c is always 1.
            return dot(self.length, self.left, self.right)
        for i in range(m):
            trace += self.product[i * m + i]
        return trace

    cdef void recompute(self) noexcept nogil:
        cdef Py_ssize_t i, j, m = self.n_targets
        if m == 1:
            return
        serial_gemm(NoTrans, Trans, m, m, self.length, 1, self.left, self.length, self.right,
                    self.length, 0, self.product, m)
        for i in range(m):
            for j in range(i):
                self.product[j * m + i] = self.product[i * m + j]
        self.trace_at_recompute = self.compute_trace()

    cdef void update(self, const double *new_right) noexcept nogil:
        cdef Py_ssize_t i, m = self.n_targets
        if m == 1:
            return
        # E += d c' + c d', with d chosen so that E c becomes left new_right.
        small_gemm(1, m, self.length, new_right, self.length, self.left, self.length, self.change,
                   m)
        add_combination(m, m, -1, self.c, self.product, m, self.change)
        cdef double half = dot(m, self.change, self.c) / 2
        add_combination(1, m, -1, &half, self.c, m, self.change)
        for i in range(m):
            add_combination(1, m, 1, self.change + i, self.c, m, self.product + i * m)
            add_combination(1, m, 1, self.c + i, self.change, m, self.product + i * m)
        if not self.compute_trace() > self.trace_at_recompute / MAX_TRACE_DECAY:
            self.recompute()

    cdef int solve(self) except -1 nogil:
        if self.n_targets == 1 or compute_dominant_eigenvector(self.n_targets, self.product, self.c,
                                                               &self.workspace.arena):
            return True
        if self.workspace.arena.has_failed:
            with gil:
                raise MemoryError(f"Could not allocate an eigenproblem of size {self.n_targets}.")
        return False


@cython.final
cdef class ComponentBuffers:
    def __cinit__(self, Py_ssize_t capacity, Py_ssize_t n_targets,
                  cnp.ndarray noise_floor not None):
        cdef Py_ssize_t j, p = len(noise_floor)
        cdef const double *noise = <double *>get_checked_pointer(noise_floor, sizeof(double), p)
        if min(capacity, n_targets, p) < 1:
            raise ValueError(f"Expected at least one component, target and feature, got "
                             f"{capacity}, {n_targets} and {p}.")
        # One allocation for W, R and P reaches the size for huge pages sooner.
        cdef cnp.ndarray vectors = create_array(sizeof(double), 3 * capacity, p)
        cdef cnp.ndarray y_loadings = create_array(sizeof(double), capacity, n_targets)
        cdef cnp.ndarray squares = create_array(sizeof(double), capacity)
        self.capacity, self.n_features, self.n_targets = capacity, p, n_targets
        self.arrays, self.workspace = (vectors, y_loadings, squares), Workspace()
        self.W = <double *>vectors.data
        self.R, self.P = self.W + capacity * p, self.W + 2 * capacity * p
        self.Q, self.score_squares = <double *>y_loadings.data, <double *>squares.data
        self.signs = self.workspace.allocate_doubles(capacity)
        self.coefficients = self.workspace.allocate_doubles(2 * capacity)
        self.sqrt_noise_floor = self.workspace.allocate_doubles(p)
        for j in range(p):
            self.sqrt_noise_floor[j] = sqrt(noise[j])

    cdef void compute_rotation(self, const double *w) noexcept nogil:
        cdef Py_ssize_t a = self.count, p = self.n_features
        small_gemm(1, a, p, w, p, self.P, p, self.coefficients, a)
        memcpy(self.R + a * p, w, p * sizeof(double))
        add_combination(a, p, -1, self.coefficients, self.R, p, self.R + a * p)

    cdef bint exceeds_noise_floor(self, double squares) noexcept nogil:
        cdef Py_ssize_t p = self.n_features, row = self.count * p
        return (sum_scaled_squares(p, self.W + row, self.sqrt_noise_floor)
                + sum_scaled_squares(p, self.R + row, self.sqrt_noise_floor) < squares < INFINITY)

    cdef tuple finish(self):
        cdef Py_ssize_t a, p = self.n_features, k = self.count, capacity = self.capacity
        for a in range(k):
            self.signs[a] = get_leading_sign(p, self.W + a * p)
            if self.signs[a] < 0:
                scale_vector(p, -1, self.W + a * p)
                scale_vector(p, -1, self.R + a * p)
                scale_vector(p, -1, self.P + a * p)
                scale_vector(self.n_targets, -1, self.Q + a * self.n_targets)
        vectors, y_loadings, squares = self.arrays
        return (vectors[:k], vectors[capacity:capacity + k],
                vectors[2 * capacity:2 * capacity + k], y_loadings[:k], squares[:k])


def compute_explained_ratios(cnp.ndarray loadings not None, cnp.ndarray score_squares not None,
                             double total_squares):
    """Return |t|^2 |loading|^2 / total_squares for each component. A total of 0 counts as 1."""
    cdef Py_ssize_t a, k = get_dimension(loadings, 0), n = get_dimension(loadings, 1)
    cdef const double *rows = <double *>get_checked_pointer(loadings, sizeof(double), k, n)
    cdef const double *squares = <double *>get_checked_pointer(score_squares, sizeof(double), k)
    cdef cnp.ndarray ratios = create_array(sizeof(double), k)
    for a in range(k):
        (<double *>ratios.data)[a] = (dot(n, rows + a * n, rows + a * n)
                                      * (squares[a] / (total_squares or 1)))
    return ratios
