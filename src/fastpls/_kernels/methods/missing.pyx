"""Passes of NIPALS over a row-major float64 matrix X whose missing entries are NaN."""

cimport numpy as cnp

from fastpls._kernels.arrays cimport (create_array, get_checked_pointer, get_dimension,
                                      get_optional_vector)
from fastpls._kernels.dispatch cimport add_combination
from fastpls._kernels.methods.method_kernels cimport MethodKernels, get_kernels
from fastpls._kernels.parallel cimport parallel_for

cnp.import_array()

cdef const MethodKernels *kernels = get_kernels()

cdef enum:
    # Each task has its own column sums, so the result does not depend on the thread count.
    MAX_TASKS = 16
    MIN_ROWS_PER_TASK = 32
    MIN_VALUES_PER_TASK = 65536


ctypedef struct Pass:
    Py_ssize_t n, p, n_tasks
    double *X
    const double *sample_weight
    const double *center
    const double *deflated_scores
    const double *deflated_loadings
    const double *weights
    double *scores
    double *sums


cdef void run_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef Pass *job = <Pass *>context
    cdef Py_ssize_t i, p = job.p
    cdef double *row
    cdef double weight
    for i in range(job.n * task // job.n_tasks, job.n * (task + 1) // job.n_tasks):
        row, weight = job.X + i * p, 1 if job.sample_weight == NULL else job.sample_weight[i]
        if job.center != NULL:
            kernels.accumulate_moments(p, row, job.center, weight, job.sums + task * 4 * p)
            continue
        if job.deflated_scores != NULL:
            add_combination(1, p, -1, job.deflated_scores + i, job.deflated_loadings, p, row)
        if job.weights != NULL:
            job.scores[i] = kernels.regress_row(p, row, job.weights)
        kernels.accumulate_regression(p, row, weight, job.scores[i], job.sums + task * 2 * p,
                                      job.sums + (task * 2 + 1) * p)


cdef Pass make_pass(cnp.ndarray X, cnp.ndarray sample_weight) except *:
    cdef Py_ssize_t n = get_dimension(X, 0), p = get_dimension(X, 1)
    cdef Py_ssize_t n_tasks = min(n // MIN_ROWS_PER_TASK, n * p // MIN_VALUES_PER_TASK)
    if not cnp.PyArray_ISWRITEABLE(X):
        raise ValueError("X must be writable.")
    return Pass(n, p, min(max(n_tasks, 1), <Py_ssize_t>MAX_TASKS),
                <double *>get_checked_pointer(X, sizeof(double), n, p),
                get_optional_vector(sample_weight, n), NULL, NULL, NULL, NULL, NULL, NULL)


cdef cnp.ndarray run_pass(Pass *job, Py_ssize_t n_sums, Py_ssize_t n_threads):
    cdef cnp.npy_intp[3] shape = [job.n_tasks, n_sums, job.p]
    cdef cnp.ndarray sums = cnp.PyArray_ZEROS(3, shape, cnp.NPY_DOUBLE, 0)
    job.sums = <double *>sums.data
    with nogil:
        parallel_for(run_task, job, job.n_tasks, n_threads)
    return sums[0] if job.n_tasks == 1 else sums.sum(axis=0)


def sum_observed_moments(cnp.ndarray X not None, cnp.ndarray sample_weight,
                         cnp.ndarray center not None, Py_ssize_t n_threads):
    """Return the rows (count, weight, sum, sum of squares) of each column of X - center."""
    cdef Pass job = make_pass(X, sample_weight)
    job.center = get_optional_vector(center, job.p)
    return run_pass(&job, 4, n_threads)


def regress_columns(cnp.ndarray X not None, cnp.ndarray sample_weight, cnp.ndarray u not None,
                    tuple deflation, Py_ssize_t n_threads):
    """Return the rows (numerator, denominator) of the slope of each column on u.

    With deflation = (t, p), t p' is first subtracted from X in place.
    """
    cdef Pass job = make_pass(X, sample_weight)
    job.scores = <double *>get_optional_vector(u, job.n)
    if deflation is not None:
        job.deflated_scores = <double *>get_checked_pointer(deflation[0], sizeof(double), job.n)
        job.deflated_loadings = <double *>get_checked_pointer(deflation[1], sizeof(double), job.p)
    return run_pass(&job, 2, n_threads)


def regress_rows(cnp.ndarray X not None, cnp.ndarray sample_weight, cnp.ndarray w not None,
                 Py_ssize_t n_threads):
    """Return the slope t of each row on w, and `regress_columns` for t, from one pass."""
    cdef Pass job = make_pass(X, sample_weight)
    cdef cnp.ndarray scores = create_array(sizeof(double), job.n)
    job.weights, job.scores = get_optional_vector(w, job.p), <double *>scores.data
    return scores, run_pass(&job, 2, n_threads)


def project_rows(cnp.ndarray X not None, cnp.ndarray weights not None,
                 cnp.ndarray loadings not None):
    """Return the scores (n, k) for k rows of weights and loadings. X becomes the residuals."""
    cdef Pass job = make_pass(X, None)
    cdef Py_ssize_t i, a, p = job.p, k = get_dimension(weights, 0)
    cdef const double *W = <double *>get_checked_pointer(weights, sizeof(double), k, p)
    cdef const double *P = <double *>get_checked_pointer(loadings, sizeof(double), k, p)
    cdef cnp.ndarray scores = create_array(sizeof(double), job.n, k)
    cdef double *T = <double *>scores.data
    with nogil:
        for i in range(job.n):
            for a in range(k):
                T[i * k + a] = kernels.regress_row(p, job.X + i * p, W + a * p)
                add_combination(1, p, -1, T + i * k + a, P + a * p, p, job.X + i * p)
    return scores
