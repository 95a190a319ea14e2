"""The compiled core: NIPALS, kernel deflation and the dual solver.

It also exports the Gram construction and the maps that compute residuals. Steps refer to the
iteration of the paper's sections 2.1 and 2.2.
"""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs, pow, sqrt
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport (Workspace, get_checked_pointer, get_dimension,
                                      get_epsilon, is_float32)
from fastpls._kernels.blas cimport NoTrans, Trans, gemm, gemv, ger, symm, syr2
from fastpls._kernels.components cimport ComponentBuffers, DominantEigenSolver, create_eigen_solver
from fastpls._kernels.dispatch cimport (accumulate, add_combination, dot, multiply_elements,
                                        small_gemm)
from fastpls._kernels.gram cimport SymmetricMatrix
from fastpls._kernels.linalg cimport (combine_rows, compute_norm, normalize_vector, orthogonalize,
                                      replace_combination, scale_vector)
from fastpls._kernels.parallel cimport check_signals_periodically

import numpy as np

from fastpls._kernels.arrays import has_supported_layout
from fastpls._kernels.dispatch import simd_level, simd_levels
from fastpls._kernels.gram import fill_gram
from fastpls._kernels.maps import CompiledAffineMap, CompiledKernelMap

__all__ = [
    "CompiledAffineMap", "CompiledKernelMap", "fill_gram", "has_supported_layout", "simd_level",
    "simd_levels", "solve_dual", "solve_kernel_nipals", "solve_linear_nipals",
]

cnp.import_array()

cdef double MIN_NORM = 1e-140
# Y'K is recomputed when the trace of Y'KY has fallen to this fraction.
cdef double MIN_TRACE_FRACTION = 1e-5
cdef double KERNEL_NIPALS_TOLERANCE = 1e-6

cdef enum:
    KERNEL_NIPALS_MAX_ITER = 500
    TRANSPOSE_BLOCK_SIZE = 16


@cython.final
cdef class DualComponents:
    """Unit scores T, dual coefficients D (K D = T after centering) and y loadings Q, in rows.

    K stands for F K F, where F is the diagonal matrix of sqrt_weight. Row 0 of T is sqrt_weight at
    unit length: deflating by it centers the kernel.
    """

    cdef SymmetricMatrix K
    cdef Py_ssize_t n, m, count, capacity
    cdef const double *sqrt_weight
    cdef double *T
    cdef double *D
    cdef double *Q
    cdef double *score_norms  # |t| for a unit weight vector in feature space.
    cdef double *latent_gram  # The lower triangle of T K T'.
    cdef double *mean_product  # K times row 0 of T.
    cdef double *coefficients
    cdef double *inputs
    cdef double *products
    cdef double noise_floor
    cdef tuple arrays
    cdef Workspace workspace

    def __cinit__(self, SymmetricMatrix K not None, cnp.ndarray sqrt_weight not None, Py_ssize_t m,
                  Py_ssize_t capacity):
        cdef Py_ssize_t i, n = K.size
        cdef double trace = 0
        if min(m, capacity) < 1:
            raise ValueError(f"Expected at least one target and component, got {m} and {capacity}.")
        self.K, self.n, self.m, self.capacity, self.workspace = K, n, m, capacity, Workspace()
        self.sqrt_weight = <double *>get_checked_pointer(sqrt_weight, sizeof(double), n)
        self.arrays = (np.empty((capacity + 1, n)), np.empty((capacity, n)),
                       np.empty((capacity, m)), np.empty(capacity),
                       np.zeros((capacity + 1, capacity + 1)), np.empty(n))
        self.T, self.D, self.Q = self.get_data(0), self.get_data(1), self.get_data(2)
        self.score_norms, self.latent_gram = self.get_data(3), self.get_data(4)
        self.mean_product = self.get_data(5)
        self.coefficients = self.workspace.allocate_doubles(2 * (capacity + 1))
        self.inputs = self.workspace.allocate_doubles((m + 1) * n)
        self.products = self.workspace.allocate_doubles((m + 1) * n)
        multiply_elements(n, 1 / compute_norm(n, self.sqrt_weight), self.sqrt_weight, NULL, self.T)
        for i in range(n):
            trace += self.sqrt_weight[i] * self.sqrt_weight[i] * fabs(K.get_diagonal_entry(i))
        # The rounding error of K u is about eps sqrt(n) K_ii |u|. Its fraction of a score enters
        # the predictions squared, so scores are kept down to eps^(-1/4) times that level.
        self.noise_floor = pow(get_epsilon(K.itemsize), 0.75) * trace / sqrt(n)

    cdef double *get_data(self, int index):
        return <double *>(<cnp.ndarray>self.arrays[index]).data

    cdef void deflate(self, double *u) noexcept nogil:
        """Step 5, as it acts on a column of Y."""
        orthogonalize(self.count + 1, self.n, self.T, u, self.coefficients)

    cdef int multiply(self, Py_ssize_t k, const double *rows, double *out) except -1 nogil:
        """out = rows K, for k <= m. The same pass gives the newest row of T K T'."""
        cdef Py_ssize_t n = self.n, a = self.count
        memcpy(self.inputs, self.T + a * n, n * sizeof(double))
        memcpy(self.inputs + n, rows, k * n * sizeof(double))
        self.K.multiply(k + 1, self.inputs, self.sqrt_weight, self.products)
        memcpy(out, self.products + n, k * n * sizeof(double))
        small_gemm(1, a + 1, n, self.products, n, self.T, n,
                   self.latent_gram + a * (self.capacity + 1), a + 1)
        if a == 0:
            memcpy(self.mean_product, self.products, n * sizeof(double))
        return 0

    cdef bint add(self, const double *u, const double *product, const double *c) noexcept nogil:
        """Add the component t = (deflated K) u, given product = K u, unless it is only noise."""
        cdef Py_ssize_t a = self.count, n = self.n
        cdef double *t = self.T + (a + 1) * n
        cdef double *d = self.D + a * n
        memcpy(t, product, n * sizeof(double))
        cdef double norm = orthogonalize(a + 1, n, self.T, t, self.coefficients)
        if not self.noise_floor * compute_norm(n, u) + MIN_NORM < norm < INFINITY:
            return False
        scale_vector(n, 1 / norm, t)
        cdef double overlap = dot(n, <const double *>t, u)
        if not overlap > 0:
            return False
        memcpy(d, u, n * sizeof(double))  # Row a of (U (T'KU)^-1)', equation 11.
        add_combination(a, n, -1, self.coefficients + 1, self.D, n, d)
        scale_vector(n, 1 / norm, d)
        multiply_elements(self.m, overlap, c, NULL, self.Q + a * self.m)
        self.score_norms[a], self.count = sqrt(norm / overlap), a + 1
        return True

    cdef tuple finish(self):
        T, D, Q, score_norms, latent_gram, mean_product = self.arrays
        cdef Py_ssize_t k = self.count
        return T[:k + 1], D[:k], Q[:k], score_norms[:k], latent_gram[:k + 1, :k + 1], mean_product


def solve_dual(SymmetricMatrix K not None, cnp.ndarray sqrt_weight not None, cnp.ndarray Y not None,
               Py_ssize_t max_components):
    """Fit kernel PLS by one product with K for each component. K is not modified.

    Y (n_targets, n_samples) is centered and multiplied by sqrt_weight, and is overwritten. Returns
    (T, D, Q, score_norms, latent_gram, mean_product); see DualComponents.
    """
    cdef Py_ssize_t a, i, m = get_dimension(Y, 0), n = K.size
    cdef DualComponents components = DualComponents(K, sqrt_weight, m, max_components)
    cdef Workspace workspace = components.workspace
    cdef double *y = <double *>get_checked_pointer(Y, sizeof(double), m, n)
    cdef double *Z = workspace.allocate_doubles(m * n)  # Y K
    cdef double *u = workspace.allocate_doubles(n)
    cdef double *z = workspace.allocate_doubles(n)
    cdef double *next_u = workspace.allocate_doubles(n)
    cdef double *next_z = workspace.allocate_doubles(n)
    cdef DominantEigenSolver eigen_solver = create_eigen_solver(m, n, y, Z)
    cdef double min_trace = 0, min_norm = 0, work = 0, norm
    with nogil:
        for a in range(max_components):
            if a == 0 or (m > 1 and eigen_solver.compute_trace() < min_trace):
                for i in range(m):
                    components.deflate(y + i * n)
                components.multiply(m, y, Z)
                eigen_solver.recompute()
                min_trace = MIN_TRACE_FRACTION * eigen_solver.trace_at_recompute
            if not eigen_solver.solve():  # Steps 1 to 4.
                break
            combine_rows(m, n, y, eigen_solver.c, u)
            combine_rows(m, n, Z, eigen_solver.c, z)
            norm = compute_norm(n, u)
            if norm <= min_norm or not components.add(u, z, eigen_solver.c):
                break
            min_norm = 8 * get_epsilon(K.itemsize) * norm
            memcpy(next_u, u, n * sizeof(double))
            components.deflate(next_u)
            components.multiply(1, next_u, next_z)
            replace_combination(m, n, y, eigen_solver.c, u, next_u)
            replace_combination(m, n, Z, eigen_solver.c, z, next_z)
            eigen_solver.update(next_z)
            check_signals_periodically(&work, <double>n * n + 2. * m * m * m)
    return components.finish()


cdef void convert_to_double(Py_ssize_t n, const floating *values, double *out) noexcept nogil:
    memset(out, 0, n * sizeof(double))
    accumulate(n, values, out)


cdef void deflate_kernel(Py_ssize_t n, floating *K, const floating *t, floating *v) noexcept nogil:
    """Equation 10 as one rank-2 update: K <- K - t v' - v t', with v = K t - (t'K t / 2) t."""
    symm(n, 1, K, n, t, v)
    cdef floating half = dot(n, t, v) / 2
    add_combination(1, n, -1, &half, t, n, v)
    syr2(n, -1, t, v, K, n)


cdef void mirror_triangle(Py_ssize_t n, floating *K, Py_ssize_t row_stride,
                          Py_ssize_t column_stride) noexcept nogil:
    """Copy the entries (i, j) with i > j to (j, i), in a matrix with these strides."""
    cdef Py_ssize_t i, j, start = 0, stop
    while start < n:
        stop = min(start + TRANSPOSE_BLOCK_SIZE, n)
        for j in range(stop):
            for i in range(max(start, j + 1), stop):
                K[j * row_stride + i * column_stride] = K[i * row_stride + j * column_stride]
        start = stop


cdef enum MatrixOperation:
    # The steps that read or write A, whose dtype is float32 or float64.
    MULTIPLY_TARGETS  # Z = Y A
    COMPUTE_SCORES  # t = K u, or w = X'u / |X'u| and t = X w
    DEFLATE  # Step 5 by t. For X, Z receives t'X.
    BACK_UP_KERNEL  # Save K in its unused upper triangle, and weight the lower one.
    RESTORE_KERNEL


@cython.final
cdef class Nipals:
    """Steps 1 to 5 on a matrix A, which is X (so that K = A A') or K itself, in place."""

    cdef char *A
    cdef char *sample_buffer
    cdef char *feature_buffer
    cdef bint is_kernel, is_float32
    cdef Py_ssize_t n, p, m, max_iter
    cdef double tol, y_scale, score_norm  # Y is kept at unit norm, in units of y_scale.
    cdef const double *sqrt_weight
    cdef double *Y
    cdef double *Z
    cdef double *u
    cdef double *t
    cdef double *w
    cdef double *c
    cdef double *previous_t
    cdef double *diagonal
    cdef DominantEigenSolver eigen_solver
    cdef Workspace workspace

    def __cinit__(self, cnp.ndarray A not None, cnp.ndarray Y not None, *, bint is_kernel,
                  Py_ssize_t max_iter, double tol):
        cdef Py_ssize_t m = get_dimension(Y, 0), n = get_dimension(Y, 1)
        cdef Py_ssize_t p = n if is_kernel else get_dimension(A, 1)
        cdef size_t itemsize = cnp.PyArray_ITEMSIZE(A)
        if not cnp.PyArray_ISWRITEABLE(A) or min(m, n, p, max_iter) < 1:
            raise ValueError("Expected a writable, non-empty matrix and max_iter >= 1.")
        self.m, self.n, self.p, self.max_iter, self.tol = m, n, p, max_iter, tol
        self.is_kernel, self.is_float32, self.y_scale = is_kernel, is_float32(A), 1
        self.A = <char *>get_checked_pointer(A, itemsize, n, p)
        self.Y = <double *>get_checked_pointer(Y, sizeof(double), m, n)
        self.workspace = Workspace()
        self.sample_buffer = <char *>self.workspace.allocate(m * n, itemsize)
        self.feature_buffer = <char *>self.workspace.allocate(m * p, itemsize)
        self.Z, self.w = self.workspace.allocate_doubles(m * p), self.workspace.allocate_doubles(p)
        self.u, self.t = self.workspace.allocate_doubles(n), self.workspace.allocate_doubles(n)
        self.c = self.workspace.allocate_doubles(m)
        self.previous_t = self.workspace.allocate_doubles(n)
        self.diagonal = self.workspace.allocate_doubles(n)
        self.eigen_solver = create_eigen_solver(m, p, self.Y if is_kernel else self.Z, self.Z)

    cdef void operate(self, MatrixOperation operation) noexcept nogil:
        if self.is_float32:
            operate_on_matrix(self, operation, <float *>self.A)
        else:
            operate_on_matrix(self, operation, <double *>self.A)

    cdef int initialize(self) except -1 nogil:
        """Step 1. Return False if Y is exhausted.

        A random u can need thousands of iterations when two targets are about equally strong. The
        dominant eigenvector of Y'KY leads to the same fixed point at once.
        """
        self.y_scale *= normalize_vector(self.m * self.n, self.Y)
        if not self.y_scale > MIN_NORM:
            return False
        if self.m > 1:
            self.operate(MULTIPLY_TARGETS)
            self.eigen_solver.recompute()
        if not self.eigen_solver.solve():
            return False
        combine_rows(self.m, self.n, self.Y, self.eigen_solver.c, self.u)
        return normalize_vector(self.n, self.u) > 0

    cdef Py_ssize_t iterate(self) except -1 nogil:
        """Steps 2 to 4. Set unit t and score_norm, and return the number of iterations."""
        cdef Py_ssize_t i, n_iter = 0, n = self.n
        cdef double change, work = 0
        while True:
            n_iter += 1
            check_signals_periodically(&work, 2. * n * self.p + 100)
            self.operate(COMPUTE_SCORES)
            self.score_norm = normalize_vector(n, self.t)
            change = 0 if n_iter > 1 or self.m == 1 else INFINITY
            for i in range(n if n_iter > 1 else 0):
                change += (self.t[i] - self.previous_t[i]) * (self.t[i] - self.previous_t[i])
            if not change > self.tol or n_iter == self.max_iter:
                return n_iter
            memcpy(self.previous_t, self.t, n * sizeof(double))
            gemv(NoTrans, self.m, n, 1, self.Y, n, self.t, 0, self.c)
            combine_rows(self.m, n, self.Y, self.c, self.u)
            normalize_vector(n, self.u)

    cdef void deflate(self) noexcept nogil:
        """Step 5. Sets c = Y t."""
        self.operate(DEFLATE)
        gemv(NoTrans, self.m, self.n, 1, self.Y, self.n, self.t, 0, self.c)
        ger(self.m, self.n, -1, self.c, self.t, self.Y, self.n)


cdef void operate_on_matrix(Nipals state, MatrixOperation operation, floating *A) noexcept nogil:
    cdef Py_ssize_t i, j, m = state.m, n = state.n, p = state.p
    cdef floating *x = <floating *>state.sample_buffer
    cdef floating *y = <floating *>state.feature_buffer
    if operation == MULTIPLY_TARGETS:
        multiply_elements(m * n, 1, state.Y, NULL, x)
        if state.is_kernel:
            symm(n, m, A, n, x, y)
        else:
            gemm(NoTrans, NoTrans, m, p, n, 1, x, n, A, p, 0, y, p)
        convert_to_double(m * p, y, state.Z)
    elif operation == COMPUTE_SCORES:
        multiply_elements(n, 1, state.u, NULL, x)
        if state.is_kernel:
            symm(n, 1, A, n, x, y)
            convert_to_double(n, y, state.t)
        else:
            gemv(Trans, n, p, 1, A, p, x, 0, y)
            convert_to_double(p, y, state.w)
            normalize_vector(p, state.w)
            multiply_elements(p, 1, state.w, NULL, y)
            gemv(NoTrans, n, p, 1, A, p, y, 0, x)
            convert_to_double(n, x, state.t)
    elif operation == DEFLATE:
        multiply_elements(n, 1, state.t, NULL, x)
        if state.is_kernel:
            deflate_kernel(n, A, x, y)
        else:
            gemv(Trans, n, p, 1, A, p, x, 0, y)
            ger(n, p, -1, x, y, A, p)
            convert_to_double(p, y, state.Z)
    elif operation == BACK_UP_KERNEL:
        mirror_triangle(n, A, n, 1)
        for i in range(n):
            state.diagonal[i] = A[i * n + i]
            for j in range(i + 1):
                A[i * n + j] = A[i * n + j] * state.sqrt_weight[i] * state.sqrt_weight[j]
    else:
        mirror_triangle(n, A, 1, n)
        for i in range(n):
            A[i * n + i] = state.diagonal[i]


def solve_linear_nipals(cnp.ndarray X not None, cnp.ndarray Y not None,
                        cnp.ndarray noise_floor not None, Py_ssize_t max_components, *,
                        Py_ssize_t max_iter, double tol):
    """Return (W, R, P, Q, t't) and the iterations of each component.

    X and Y (n_targets, n_samples) are centered, scaled and weighted. Both are overwritten.
    """
    cdef Nipals state = Nipals(X, Y, is_kernel=False, max_iter=max_iter, tol=tol)
    cdef ComponentBuffers components = ComponentBuffers(max_components, state.m, noise_floor)
    cdef Py_ssize_t *n_iter = <Py_ssize_t *>state.workspace.allocate(max_components,
                                                                     sizeof(Py_ssize_t))
    cdef Py_ssize_t a, p = state.p, m = state.m
    cdef double norm, work = 0
    if components.n_features != p:
        raise ValueError(f"len(noise_floor)={components.n_features}, but X has {p} features.")
    with nogil:
        for a in range(max_components):
            if not state.initialize():
                break
            n_iter[a], norm = state.iterate(), state.score_norm
            memcpy(components.W + a * p, state.w, p * sizeof(double))
            components.compute_rotation(state.w)
            if not components.exceeds_noise_floor(norm * norm):
                break
            state.deflate()
            multiply_elements(p, 1 / norm, state.Z, NULL, components.P + a * p)
            multiply_elements(m, state.y_scale / norm, state.c, NULL, components.Q + a * m)
            components.score_squares[a], components.count = norm * norm, a + 1
            check_signals_periodically(&work, 8. * state.n * p)
    return components.finish(), [n_iter[a] for a in range(components.count)]


def solve_kernel_nipals(SymmetricMatrix K not None, cnp.ndarray sqrt_weight not None,
                        cnp.ndarray Y not None, Py_ssize_t max_components):
    """As solve_dual, by deflating K, which must have square storage. K is restored at the end."""
    cdef Nipals state = Nipals(K.square, Y, is_kernel=True, max_iter=KERNEL_NIPALS_MAX_ITER,
                               tol=KERNEL_NIPALS_TOLERANCE)
    cdef DualComponents components = DualComponents(K, sqrt_weight, state.m, max_components)
    cdef Py_ssize_t a, n = state.n, m = state.m, n_found = 0
    if K.size != n:
        raise ValueError(f"K has size {K.size}, but Y has {n} samples.")
    cdef double *U = state.workspace.allocate_doubles(max_components * n)
    cdef double *C = state.workspace.allocate_doubles(max_components * m)
    cdef double norm, work = 0
    with nogil:
        state.sqrt_weight = components.sqrt_weight
        state.operate(BACK_UP_KERNEL)
        memcpy(state.t, components.T, n * sizeof(double))
        state.deflate()
        while n_found < max_components and state.initialize():
            state.iterate()
            if not state.score_norm > components.noise_floor:
                break
            state.deflate()
            norm = normalize_vector(m, state.c)
            if not norm > 0:
                break
            # Scale u to Y c for unit c, as DualComponents expects.
            multiply_elements(n, norm * state.y_scale / dot(n, state.t, state.u), state.u, NULL,
                              U + n_found * n)
            memcpy(C + n_found * m, state.c, m * sizeof(double))
            n_found += 1
            check_signals_periodically(&work, 4. * n * n)
        state.operate(RESTORE_KERNEL)
        for a in range(n_found):
            components.deflate(U + a * n)
            components.multiply(1, U + a * n, state.t)
            if not components.add(U + a * n, state.t, C + a * m):
                break
            check_signals_periodically(&work, <double>n * n)
        components.multiply(0, U, state.t)
    return components.finish()
