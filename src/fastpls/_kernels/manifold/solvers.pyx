"""The inner loops of SSMR: neighbor selection by biased distance, and the lasso."""

cimport cython
from cython cimport floating
from libc.math cimport copysign, fabs, sqrt
from scipy.linalg.cython_blas cimport blas_int, daxpy

import numpy as np


@cython.final
cdef class BiasedMetric:
    """Equation 1 of Wang et al., from dot products and squared norms.

    `poses` and `epsilon` are in units of MaxDist + epsilon.
    """

    cdef const double[::1] norms
    cdef const double[:, ::1] poses
    cdef double epsilon

    def __cinit__(self, const double[::1] norms not None, const double[:, ::1] poses not None,
                  double epsilon):
        if poses.shape[0] != norms.shape[0]:
            raise ValueError("norms and poses must have one row for each sample.")
        self.norms, self.poses, self.epsilon = norms, poses, epsilon

    cdef inline double get_squared_distance(self, Py_ssize_t i, Py_ssize_t j,
                                            double product) noexcept nogil:
        return max(self.norms[i] + self.norms[j] - 2 * product, 0)

    cdef inline double get_squared_pose_distance(self, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t axis
        cdef double difference, total = 0
        for axis in range(self.poses.shape[1]):
            difference = self.poses[i, axis] - self.poses[j, axis]
            total += difference * difference
        return total

    cdef inline double compute_bias(self, double squared_pose_distance) noexcept nogil:
        cdef double d = sqrt(squared_pose_distance)
        return (d + self.epsilon) / max(1 - d, self.epsilon)

    cdef inline bint exceeds(self, double squared_distance, double squared_pose_distance,
                             double threshold) noexcept nogil:
        """Return True only if the biased distance is over `threshold`, without a square root."""
        cdef double limit = threshold - squared_distance * self.epsilon
        cdef double slope = threshold + squared_distance
        return squared_pose_distance * slope * slope > limit * fabs(limit)

    def convert_products(self, double[:, ::1] products not None,
                         const Py_ssize_t[::1] rows not None):
        """Overwrite the dot products of samples `rows` and all samples with biased distances."""
        cdef Py_ssize_t i, j, n = self.norms.shape[0]
        if products.shape[0] != rows.shape[0] or products.shape[1] != n:
            raise ValueError(f"products must have shape ({rows.shape[0]}, {n}).")
        for i in range(rows.shape[0]):
            if not 0 <= rows[i] < n:
                raise ValueError(f"rows must be indices from 0 to {n - 1}, got {rows[i]}.")
            for j in range(n):
                products[i, j] = (self.get_squared_distance(rows[i], j, products[i, j])
                                  * self.compute_bias(self.get_squared_pose_distance(rows[i], j)))


@cython.final
cdef class NeighborHeaps:
    """For each sample, a max-heap of the nearest neighbors so far, keyed by biased distance."""

    cdef readonly object indices, squared_distances
    cdef BiasedMetric metric
    cdef Py_ssize_t[:, ::1] index_view
    cdef double[:, ::1] keys, distance_view
    cdef double[::1] thresholds  # The roots of the heaps, contiguous for the scan.

    def __cinit__(self, BiasedMetric metric not None, Py_ssize_t n_neighbors):
        if n_neighbors < 1:
            raise ValueError(f"n_neighbors must be at least 1, got {n_neighbors}.")
        shape = (metric.norms.shape[0], n_neighbors)
        self.metric = metric
        self.index_view = self.indices = np.zeros(shape, np.intp)
        self.distance_view = self.squared_distances = np.zeros(shape)
        self.keys, self.thresholds = np.full(shape, np.inf), np.full(shape[0], np.inf)

    cdef void push(self, Py_ssize_t i, Py_ssize_t j, double key,
                   double squared_distance) noexcept nogil:
        """Replace sample i's farthest neighbor with sample j, if j is nearer."""
        cdef Py_ssize_t parent = 0, child = 1, size = self.keys.shape[1]
        if key > self.thresholds[i]:
            return
        while child < size:
            child += child + 1 < size and self.keys[i, child + 1] > self.keys[i, child]
            if self.keys[i, child] < key:
                break
            self.keys[i, parent] = self.keys[i, child]
            self.index_view[i, parent] = self.index_view[i, child]
            self.distance_view[i, parent] = self.distance_view[i, child]
            parent, child = child, 2 * child + 1
        self.keys[i, parent], self.index_view[i, parent] = key, j
        self.distance_view[i, parent], self.thresholds[i] = squared_distance, self.keys[i, 0]

    cdef void push_row(self, const floating *products, Py_ssize_t i, Py_ssize_t column,
                       Py_ssize_t stop) noexcept nogil:
        cdef Py_ssize_t j
        cdef double squared_distance, squared_pose_distance, key
        for j in range(max(column, i + 1), stop):
            squared_distance = self.metric.get_squared_distance(i, j, products[j - column])
            squared_pose_distance = self.metric.get_squared_pose_distance(i, j)
            if not self.metric.exceeds(squared_distance, squared_pose_distance,
                                       max(self.thresholds[i], self.thresholds[j])):
                key = squared_distance * self.metric.compute_bias(squared_pose_distance)
                self.push(i, j, key, squared_distance)
                self.push(j, i, key, squared_distance)

    cdef int push_rows(self, const floating[:, ::1] products, Py_ssize_t row,
                       Py_ssize_t column) except -1:
        cdef Py_ssize_t i, stop = column + products.shape[1], n = self.thresholds.shape[0]
        if not (0 <= row <= n - products.shape[0] and 0 <= column < stop <= n):
            raise ValueError(f"The tile at ({row}, {column}) lies outside the {n} samples.")
        with nogil:
            for i in range(products.shape[0]):
                self.push_row(&products[i, 0], row + i, column, stop)
        return 0

    def push_tile(self, products not None, Py_ssize_t row, Py_ssize_t column):
        """Offer each pair above the diagonal, in a tile of X X' at (row, column), to both heaps."""
        if products.dtype == np.float32:
            self.push_rows[float](products, row, column)
        else:
            self.push_rows[double](products, row, column)


cdef double compute_duality_gap(const double[::1] cross, const double[::1] coef,
                                const double[::1] correlation, double alpha) noexcept nogil:
    """Bound the lasso's excess loss. `correlation` is cross - gram coef; the target has norm 1."""
    cdef Py_ssize_t j
    cdef double overlap = 1, excess = 0, l1_norm = 0, max_correlation = alpha, scale
    for j in range(coef.shape[0]):
        overlap -= coef[j] * cross[j]
        excess += coef[j] * correlation[j]
        l1_norm += fabs(coef[j])
        max_correlation = max(max_correlation, fabs(correlation[j]))
    scale = alpha / max_correlation
    return (overlap - excess) * (1 + scale * scale) / 2 + alpha * l1_norm - scale * overlap


def solve_lasso(const double[:, ::1] gram not None, const double[::1] cross not None,
                double[::1] coef not None, double alpha, double tolerance, Py_ssize_t max_iter):
    """Minimize w' gram w / 2 - w' cross + alpha |w|_1 by coordinate descent, in place in `coef`.

    Collinear features converge slowly in their coefficients, long after the loss has converged,
    so reaching `max_iter` is no error. scikit-learn's solver would warn, and a warning cannot be
    suppressed without changing the filters of the whole process.
    """
    cdef blas_int p = coef.shape[0], stride = 1
    if not gram.shape[0] == gram.shape[1] == cross.shape[0] == p > 0:
        raise ValueError(f"gram must be ({p}, {p}) and cross ({p},), to match coef.")
    cdef double[::1] correlation = cross - np.einsum("ij,j->i", gram, coef)
    cdef double value, step, max_step, max_coef
    cdef Py_ssize_t j
    with nogil:
        for _ in range(max_iter):
            max_step = max_coef = 0
            for j in range(p):
                if gram[j, j] == 0:
                    continue
                value = correlation[j] + gram[j, j] * coef[j]
                value = copysign(max(fabs(value) - alpha, 0), value) / gram[j, j]
                step, coef[j] = coef[j] - value, value
                if step != 0:
                    daxpy(&p, &step, <double *>&gram[j, 0], &stride, &correlation[0], &stride)
                max_step, max_coef = max(max_step, fabs(step)), max(max_coef, fabs(value))
            if (max_step <= tolerance * max_coef
                    and compute_duality_gap(cross, coef, correlation, alpha) <= tolerance):
                break
