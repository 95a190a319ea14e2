"""Products with a centered, scaled and weighted X: dense, sparse, or stored as X'X."""

cimport cython
cimport numpy as cnp
from libc.string cimport memset

from fastpls._kernels.arrays cimport (Arena, allocate_from_arena, free_arena, get_checked_pointer,
                                      get_optional_vector, make_arena)
from fastpls._kernels.dispatch cimport add_combination, dot, multiply_elements
from fastpls._kernels.gram cimport SymmetricMatrix

import numpy as np

cnp.import_array()


cdef class Operator:
    cdef double apply(self, const double *r, double *t, double *v) except? -1 nogil:
        with gil:
            raise NotImplementedError


@cython.final
cdef class ScatterOperator(Operator):
    """Multiplies by a stored X'X: the leading block of the lower triangle of `scatter`."""

    cdef SymmetricMatrix matrix

    def __cinit__(self, cnp.ndarray scatter not None, cnp.ndarray inverse_scale not None,
                  Py_ssize_t n_threads=1):
        self.n_features, self.owners = len(inverse_scale), inverse_scale
        self.inverse_scale = get_optional_vector(inverse_scale, self.n_features)
        self.matrix = SymmetricMatrix(self.n_features, np.float64, n_threads, scatter)

    cdef double apply(self, const double *r, double *t, double *v) except? -1 nogil:
        self.matrix.multiply(1, r, self.inverse_scale, v)
        return dot(self.n_features, r, <const double *>v)


cdef int initialize_data_operator(DataOperator operator, shape, cnp.ndarray unsubtracted_mean,
                                  cnp.ndarray inverse_scale, cnp.ndarray sample_weight) except -1:
    operator.n_samples, operator.n_features = shape
    cdef Py_ssize_t p = operator.n_features
    operator.workspace, operator.owners = Workspace(), (inverse_scale, sample_weight)
    operator.inverse_scale = <double *>get_checked_pointer(inverse_scale, sizeof(double), p)
    operator.sample_weight = get_optional_vector(sample_weight, operator.n_samples)
    operator.mean_correction = operator.workspace.allocate_doubles(p)
    multiply_elements(p, 1, <double *>get_checked_pointer(unsubtracted_mean, sizeof(double), p),
                      operator.inverse_scale, operator.mean_correction)
    return 0


cdef double compute_sum(Py_ssize_t n, const double *x) noexcept nogil:
    """Return the pairwise sum of x."""
    cdef double total = 0
    cdef Py_ssize_t i
    if n > 16:
        return compute_sum(n // 2, x) + compute_sum(n - n // 2, x + n // 2)
    for i in range(n):
        total += x[i]
    return total


cdef class DataOperator(Operator):
    cdef int multiply_unscaled(self, Py_ssize_t k, const double *B, double *out,
                               bint compensated) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int multiply_samples(self, Py_ssize_t k, const double *B, double *out,
                              bint compensated) except -1 nogil:
        cdef Py_ssize_t i, n = self.n_samples, p = self.n_features
        cdef Arena arena = make_arena()
        cdef double *weighted
        cdef double total
        try:
            if self.sample_weight != NULL:
                weighted = <double *>allocate_from_arena(&arena, k * n, sizeof(double))
                if arena.has_failed:
                    with gil:
                        raise MemoryError(f"Could not allocate {k} weighted vectors.")
                for i in range(k):
                    multiply_elements(n, 1, B + i * n, self.sample_weight, weighted + i * n)
                B = weighted
            self.multiply_unscaled(k, B, out, compensated)
            for i in range(k):
                total = compute_sum(n, B + i * n)
                multiply_elements(p, 1, out + i * p, self.inverse_scale, out + i * p)
                add_combination(1, p, -1, &total, self.mean_correction, p, out + i * p)
        finally:
            free_arena(&arena)
        return 0

    cdef double shift_scores(self, double *t, double shift) noexcept nogil:
        cdef Py_ssize_t i, n = self.n_samples
        cdef double total = 0
        for i in range(n):
            t[i] -= shift
        if self.sample_weight == NULL:
            return dot(n, t, t)
        for i in range(n):
            total += self.sample_weight[i] * t[i] * t[i]
        return total


@cython.final
cdef class DenseOperator(DataOperator):
    """Reads X in place, and centers it in registers.

    With is_near_origin the means are too small to cause cancellation, so they are subtracted from
    the products instead. Otherwise only their rounding to X's dtype is.
    """

    def __cinit__(self, cnp.ndarray X not None, cnp.ndarray mean not None,
                  cnp.ndarray inverse_scale not None, cnp.ndarray sample_weight, *,
                  bint is_near_origin, Py_ssize_t n_threads):
        cdef Py_ssize_t i
        center = None if is_near_origin else mean.astype(X.dtype)
        self.matrix = CenteredMatrix(X, center, n_threads)
        initialize_data_operator(self, (X.shape[0], X.shape[1]),
                                 mean if is_near_origin else mean - center, inverse_scale,
                                 sample_weight)
        self.line_gain = self.workspace.allocate_doubles(self.matrix.view.n_lines)
        self.line_bias = self.workspace.allocate_doubles(self.matrix.view.n_lines)
        for i in range(0 if self.matrix.view.is_column_major else self.n_samples):
            self.line_gain[i] = 1 if self.sample_weight == NULL else self.sample_weight[i]

    cdef int multiply_unscaled(self, Py_ssize_t k, const double *B, double *out,
                               bint compensated) except -1 nogil:
        return self.matrix.multiply(k, B, out, over_samples=True, compensated=compensated)

    cdef double apply(self, const double *r, double *t, double *v) except? -1 nogil:
        cdef Py_ssize_t p = self.n_features
        cdef double shift = dot(p, <const double *>self.mean_correction, r), squares
        if self.matrix.view.is_column_major:
            multiply_elements(p, 1, r, self.inverse_scale, self.line_bias)
            self.matrix.run_pass(NULL, self.line_bias, NULL, t)
            squares = self.shift_scores(t, shift)
            self.matrix.load_vector(t, self.sample_weight)
            self.matrix.run_pass(NULL, NULL, v, NULL)
        else:
            self.matrix.load_vector(r, self.inverse_scale)
            multiply_elements(self.n_samples, -shift, self.line_gain, NULL, self.line_bias)
            self.matrix.run_pass(self.line_gain, self.line_bias, t, v)
            squares = self.shift_scores(t, shift)
        multiply_elements(p, 1, v, self.inverse_scale, v)
        return squares

    cdef int apply_ahead(self, const double *t, double squares, const double *weight, double *v,
                         double *z) except -1 nogil:
        cdef Py_ssize_t p = self.n_features
        self.matrix.load_vector(t, self.sample_weight)
        multiply_elements(p, -1 / squares, self.inverse_scale, self.inverse_scale, self.line_gain)
        multiply_elements(p, 1, weight, self.inverse_scale, self.line_bias)
        self.matrix.run_pass(self.line_gain, self.line_bias, v, z)
        multiply_elements(p, 1, v, self.inverse_scale, v)
        return 0


@cython.final
cdef class SparseOperator(DataOperator):
    """Centers the products of a CSR matrix, so that the matrix stays sparse."""

    cdef const double[::1] data
    cdef const int[::1] indices
    cdef const Py_ssize_t[::1] indptr
    cdef double *scaled

    def __cinit__(self, X, cnp.ndarray mean not None, cnp.ndarray inverse_scale not None,
                  cnp.ndarray sample_weight):
        initialize_data_operator(self, X.shape, mean, inverse_scale, sample_weight)
        self.data = data = np.require(X.data, np.float64, ["C", "A"])
        self.indices = indices = np.require(X.indices, np.intc, ["C", "A"])
        self.indptr = indptr = np.require(X.indptr, np.intp, ["C", "A"])
        if (len(indptr) != self.n_samples + 1 or np.diff(indptr, prepend=0).min() < 0
                or indptr[self.n_samples] > min(len(data), len(indices))
                or not 0 <= indices.min(initial=0) <= indices.max(initial=0) < self.n_features):
            raise ValueError("X is not a valid CSR matrix: indptr or indices is out of range.")
        self.scaled = self.workspace.allocate_doubles(self.n_features)

    cdef inline void add_row(self, Py_ssize_t i, double factor, double *out) noexcept nogil:
        cdef Py_ssize_t entry
        for entry in range(self.indptr[i], self.indptr[i + 1]):
            out[self.indices[entry]] += factor * self.data[entry]

    cdef int multiply_unscaled(self, Py_ssize_t k, const double *B, double *out,
                               bint compensated) except -1 nogil:
        cdef Py_ssize_t i, row
        memset(out, 0, k * self.n_features * sizeof(double))
        for row in range(k):
            for i in range(self.n_samples):
                self.add_row(i, B[row * self.n_samples + i], out + row * self.n_features)
        return 0

    cdef double apply(self, const double *r, double *t, double *v) except? -1 nogil:
        cdef Py_ssize_t i, entry, p = self.n_features
        cdef double shift = dot(p, <const double *>self.mean_correction, r)
        cdef double score, weighted, total = 0, squares = 0
        multiply_elements(p, 1, r, self.inverse_scale, self.scaled)
        memset(v, 0, p * sizeof(double))
        for i in range(self.n_samples):
            score = 0
            for entry in range(self.indptr[i], self.indptr[i + 1]):
                score += self.data[entry] * self.scaled[self.indices[entry]]
            t[i] = score - shift
            weighted = t[i] if self.sample_weight == NULL else t[i] * self.sample_weight[i]
            self.add_row(i, weighted, v)
            total += weighted
            squares += weighted * t[i]
        multiply_elements(p, 1, v, self.inverse_scale, v)
        add_combination(1, p, -1, &total, self.mean_correction, p, v)
        return squares
