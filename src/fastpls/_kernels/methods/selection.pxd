# Order statistics in linear expected time.

from libc.math cimport INFINITY
from libc.stdint cimport uint64_t
from libc.string cimport memcpy


cdef enum:
    MIN_VALUES_PER_GROUP = 8  # With fewer, a preliminary bound discards too little to pay.


cdef inline double find_lower_bound(Py_ssize_t n, const double *values, Py_ssize_t k,
                                    double *maxima) noexcept nogil:
    """Return a lower bound of the k-th largest value: the least maximum of k disjoint groups."""
    cdef Py_ssize_t i, group
    if n < MIN_VALUES_PER_GROUP * k:
        return -INFINITY
    memcpy(maxima, values, k * sizeof(double))
    for group in range(1, n // k):
        for i in range(k):
            maxima[i] = max(maxima[i], values[group * k + i])
    cdef double bound = maxima[0]
    for i in range(k):
        bound = min(bound, maxima[i])
    return bound


cdef inline Py_ssize_t find_candidates(Py_ssize_t n, const double *values, Py_ssize_t k,
                                       Py_ssize_t *indices, double *scratch) noexcept nogil:
    """Write the ascending indices of a subset that contains the k largest values. Return its size.

    `indices` holds n values, and `scratch` k.
    """
    cdef Py_ssize_t i, count = 0
    cdef double bound = find_lower_bound(n, values, k, scratch)
    for i in range(n):
        indices[count] = i
        count += not values[i] < bound
    return count


cdef inline double find_kth_largest(Py_ssize_t count, const Py_ssize_t *indices,
                                    const double *values, Py_ssize_t k,
                                    double *scratch) noexcept nogil:
    """Return the k-th largest of values[indices], for 1 <= k <= count. `scratch` holds 2 count."""
    cdef double *larger = scratch
    cdef double *smaller = scratch + count
    cdef Py_ssize_t i, n_larger, n_smaller
    for i in range(count):
        larger[i] = values[indices[i]]
    cdef uint64_t state = count
    cdef double pivot, value
    while True:  # Quickselect, with a branch-free three-way partition and pseudo-random pivots.
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        pivot = larger[<Py_ssize_t>(state >> 33) % count]
        n_larger = n_smaller = 0
        for i in range(count):
            value = larger[i]
            larger[n_larger] = value
            smaller[n_smaller] = value
            n_larger += value > pivot
            n_smaller += value < pivot
        if k <= n_larger:
            count = n_larger
        elif k <= count - n_smaller:
            return pivot
        else:
            k -= count - n_smaller
            count, larger, smaller = n_smaller, smaller, larger
