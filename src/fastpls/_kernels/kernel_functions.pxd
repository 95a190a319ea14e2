# Kernel functions, evaluated from dot products and squared norms.

from cython cimport floating

from fastpls._kernels.dispatch cimport apply_rbf


cdef enum KernelKind:
    LINEAR, RBF, POLYNOMIAL, PRECOMPUTED

ctypedef struct KernelParameters:
    KernelKind kind
    int degree
    double gamma, coef0


cdef inline KernelParameters read_kernel_parameters(kernel) except *:
    """Convert a pls._kernel_functions.Kernel, which has validated its fields."""
    cdef int kind = ("linear", "rbf", "polynomial", "precomputed").index(kernel.name)
    return KernelParameters(<KernelKind>kind, kernel.degree, kernel.gamma, kernel.coef0)


cdef inline double evaluate_dot_kernel(const KernelParameters *kernel,
                                       double product) noexcept nogil:
    """Return the linear or polynomial kernel of a dot product."""
    cdef double base = kernel.gamma * product + kernel.coef0, value = base
    cdef int _
    if kernel.kind != POLYNOMIAL:
        return product
    for _ in range(kernel.degree - 1):
        value *= base
    return value


cdef inline void evaluate_kernel_row(const KernelParameters *kernel, Py_ssize_t n,
                                     const floating *dots, const floating *norms, double row_norm,
                                     floating *out) noexcept nogil:
    """Convert one sample's dot products with n points to kernel values. `out` may be `dots`."""
    cdef Py_ssize_t j
    if kernel.kind == RBF:
        apply_rbf(n, dots, norms, row_norm, kernel.gamma, out)
    elif kernel.kind == POLYNOMIAL or out != dots:
        for j in range(n):
            out[j] = evaluate_dot_kernel(kernel, dots[j])
