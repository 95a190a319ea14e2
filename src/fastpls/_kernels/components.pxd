# State that the PLS solvers share.

cimport numpy as cnp

from fastpls._kernels.arrays cimport Workspace


# Tracks E = left right' (n_targets, n_targets) and its dominant eigenvector c.
#
# With left = right = Y'X, or left = Y' and right = Y'K, u = Y c is the fixed point of steps 2 to 4
# of NIPALS. Y't is then parallel to c, so a deflation changes only the combination c of the rows,
# and E is updated in O(n_targets length).
cdef class DominantEigenSolver:
    cdef Py_ssize_t n_targets, length
    cdef const double *left
    cdef const double *right
    cdef double *product
    cdef double *c
    cdef double *change
    cdef double trace_at_recompute
    cdef Workspace workspace

    cdef double compute_trace(self) noexcept nogil
    cdef void recompute(self) noexcept nogil
    # Update E after c' left and c' right were replaced. The latter is now new_right.
    cdef void update(self, const double *new_right) noexcept nogil
    # Set c. Return False if E is zero or not finite.
    cdef int solve(self) except -1 nogil

# The caller keeps `left` and `right` (n_targets, length) alive.
cdef DominantEigenSolver create_eigen_solver(Py_ssize_t n_targets, Py_ssize_t length,
                                             const double *left, const double *right)


# The rows of W, R, P (n_features) and Q (n_targets) of a linear model, and each component's t't.
cdef class ComponentBuffers:
    cdef Py_ssize_t count, capacity, n_features, n_targets
    cdef double *W
    cdef double *R
    cdef double *P
    cdef double *Q
    cdef double *score_squares
    cdef double *signs
    cdef double *coefficients  # Scratch for `orthogonalize`.
    cdef double *sqrt_noise_floor
    cdef tuple arrays
    cdef Workspace workspace

    # Set row `count` of R so that X r is the deflated X times w: W (P'W)^-1 of equation 4.
    cdef void compute_rotation(self, const double *w) noexcept nogil
    # Return whether t't of row `count` exceeds what the rounding errors of X could produce.
    cdef bint exceeds_noise_floor(self, double squares) noexcept nogil
    # Return (W, R, P, Q, t't), with the largest entry of each weight positive. Sets `signs`.
    cdef tuple finish(self)
