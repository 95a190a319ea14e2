"""Centering and scaling of many problems, each in one pass over its own row.

An argument with one row, instead of one for each problem, is shared by all problems.
"""

from libc.math cimport sqrt

from fastpls._kernels.arrays cimport Workspace
from fastpls._kernels.dispatch cimport dot

import numpy as np


cdef inline Py_ssize_t select_row(Py_ssize_t n_rows, Py_ssize_t problem) noexcept nogil:
    return problem if n_rows > 1 else 0


cdef int check_shape(str name, Py_ssize_t n_rows, Py_ssize_t n_columns, Py_ssize_t n_problems,
                     Py_ssize_t expected_columns) except -1:
    if n_rows not in (1, n_problems) or n_columns != expected_columns or n_columns < 1:
        raise ValueError(f"{name} has shape ({n_rows}, {n_columns}), expected 1 or {n_problems} "
                         f"rows of {expected_columns} values.")
    return 0


def center_rows(const double[:, ::1] values not None, const Py_ssize_t[:, ::1] positions not None,
                const double[:, ::1] weights not None, const double[::1] weight_sums not None,
                Py_ssize_t n_problems):
    """Center values[k, positions[i]] under weights[i], for each problem i and row k of `values`.

    Returns the weighted deviations (problems, rows, samples), the means and the weighted sums of
    squared deviations. Values that are constant where the weight is not 0 give exactly 0.
    """
    cdef Py_ssize_t m = values.shape[0], n = weights.shape[1], problem, k, i, row, origin_index
    cdef size_t n_values = values.shape[1]
    check_shape("positions", positions.shape[0], positions.shape[1], n_problems, n)
    check_shape("weights", weights.shape[0], n, n_problems, n)
    check_shape("weight_sums", 1, weight_sums.shape[0], 1, weights.shape[0])
    outputs = np.empty((n_problems, m, n)), np.empty((n_problems, m)), np.empty((n_problems, m))
    cdef double[:, :, ::1] weighted = outputs[0]
    cdef double[:, ::1] means = outputs[1], squares = outputs[2]
    cdef Workspace workspace = Workspace()
    cdef double *deviations = workspace.allocate_doubles(n)
    cdef const Py_ssize_t *order
    cdef double origin, shift
    with nogil:
        for problem in range(n_problems):
            row = select_row(weights.shape[0], problem)
            order = &positions[select_row(positions.shape[0], problem), 0]
            if row == problem:  # Otherwise the weights are those of the previous problem.
                origin_index = 0
                for i in range(n):
                    if weights[row, i] > weights[row, origin_index]:
                        origin_index = i
            for k in range(m):
                for i in range(n):
                    if <size_t>order[i] >= n_values:
                        raise ValueError("positions must index the columns of values.")
                    deviations[i] = values[k, order[i]]
                origin = deviations[origin_index]
                for i in range(n):
                    deviations[i] -= origin
                shift = dot(n, deviations, <double *>&weights[row, 0]) / weight_sums[row]
                for i in range(n):
                    deviations[i] -= shift
                    weighted[problem, k, i] = deviations[i] * weights[row, i]
                means[problem, k] = origin + shift
                squares[problem, k] = dot(n, deviations, &weighted[problem, k, 0])
    return outputs


def convert_to_gains(double[:, ::1] squares not None, const double[:, ::1] sums not None,
                     const double[:, ::1] totals not None, const double[::1] center not None,
                     const double[:, ::1] largest_terms not None, *, double epsilon,
                     double min_fraction):
    """Overwrite the weighted `squares` (problems, features) of X - center with inverse variances.

    `sums` are the weighted sums of X - center, and each row of `totals` holds a problem's weight
    sum and variance divisor. A column whose deviation is at most `epsilon` times its mean gets 0.
    One whose centered squares are under `min_fraction` of `largest_terms` gets -1, and the number
    of those is returned. `largest_terms` may be `squares`.
    """
    cdef Py_ssize_t n_problems = squares.shape[0], p = squares.shape[1], n_inaccurate = 0
    cdef Py_ssize_t problem, j, row
    cdef double inverse_sum, dof, shift, centered, gain, rounding
    check_shape("largest_terms", largest_terms.shape[0], largest_terms.shape[1], n_problems, p)
    check_shape("sums", sums.shape[0], sums.shape[1], n_problems, p)
    check_shape("totals", totals.shape[0], totals.shape[1], n_problems, 2)
    check_shape("center", 1, center.shape[0], 1, p)
    cdef const double *row_sums
    cdef const double *terms
    with nogil:
        for problem in range(n_problems):
            row = select_row(totals.shape[0], problem)
            inverse_sum, dof = 1 / totals[row, 0], totals[row, 1]
            row_sums = &sums[select_row(sums.shape[0], problem), 0]
            terms = &largest_terms[select_row(largest_terms.shape[0], problem), 0]
            for j in range(p):
                shift = row_sums[j] * inverse_sum
                centered = squares[problem, j] - shift * row_sums[j]
                rounding = epsilon * (center[j] + shift)
                gain = dof / centered if centered > dof * rounding * rounding else 0
                n_inaccurate += centered < min_fraction * terms[j]
                squares[problem, j] = -1 if centered < min_fraction * terms[j] else gain
    return n_inaccurate


def convert_to_vip(double[:, ::1] importance not None, const double[:, ::1] gains not None):
    """Overwrite the solver's `importance` (problems, features) with the VIP."""
    cdef Py_ssize_t n_problems = importance.shape[0], p = importance.shape[1], problem, j
    cdef const double *row_gains
    cdef double *row
    cdef double total
    check_shape("gains", gains.shape[0], gains.shape[1], n_problems, p)
    with nogil:
        for problem in range(n_problems):
            row, row_gains = &importance[problem, 0], &gains[select_row(gains.shape[0], problem), 0]
            for j in range(p):
                row[j] = sqrt(row[j] / (row_gains[j] if row_gains[j] > 0 else 1))
            total = dot(p, row, row)
            total = sqrt(p / total) if total > 0 else 0
            for j in range(p):
                row[j] *= total
