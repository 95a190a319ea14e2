# Small linear algebra in float64, on contiguous row-major arrays and on the calling thread.

from fastpls._kernels.arrays cimport Arena


cdef double compute_norm(Py_ssize_t n, const double *x) noexcept nogil

# x *= factor.
cdef void scale_vector(Py_ssize_t n, double factor, double *x) noexcept nogil

# Scale x to unit length unless it is zero, and return its previous length.
cdef double normalize_vector(Py_ssize_t n, double *x) noexcept nogil

# Make x orthogonal to the k orthonormal rows of `basis`, by Gram-Schmidt with reorthogonalization,
# and return its length. `coefficients` has room for 2 k values, and receives the k removed ones.
cdef double orthogonalize(Py_ssize_t k, Py_ssize_t n, const double *basis, double *x,
                          double *coefficients) noexcept nogil

# Return the sign of the entry of largest magnitude. Near-ties go to the first entry, so that
# rounding cannot change the sign.
cdef double get_leading_sign(Py_ssize_t n, const double *x) noexcept nogil

# out = c' rows, for rows (m, n).
cdef void combine_rows(Py_ssize_t m, Py_ssize_t n, const double *rows, const double *c,
                       double *out) noexcept nogil

# Update rows (m, n) so that c' rows, for unit c, changes from `old` to `new`. Overwrites `old`.
cdef void replace_combination(Py_ssize_t m, Py_ssize_t n, double *rows, const double *c,
                              double *old, const double *new) noexcept nogil

# Write the unit eigenvector of the largest eigenvalue of `matrix` (m, m), with a positive leading
# sign. Only the lower triangle is read. Return False if the matrix is zero or not finite, or if
# arena.has_failed.
cdef bint compute_dominant_eigenvector(Py_ssize_t m, const double *matrix, double *vector,
                                       Arena *arena) noexcept nogil
