# The SIMD kernels of this package. method_kernels.h says what each computes.

from fastpls._kernels.dispatch cimport get_simd_level


cdef extern from "method_kernels.h" nogil:
    ctypedef struct MethodKernels "fp_method_kernels":
        double (*regress_row)(Py_ssize_t, const double *, const double *) noexcept nogil
        void (*accumulate_regression)(Py_ssize_t, const double *, double, double, double *,
                                      double *) noexcept nogil
        void (*accumulate_moments)(Py_ssize_t, const double *, const double *, double,
                                   double *) noexcept nogil
        void (*multiply_symmetric)(Py_ssize_t, const double *, Py_ssize_t, const double *,
                                   double *) noexcept nogil
        void (*standardize_moments)(Py_ssize_t, const double *, const double *,
                                    double *) noexcept nogil

    const MethodKernels *fp_get_method_kernels(int level)


cdef inline const MethodKernels *get_kernels() noexcept nogil:
    return fp_get_method_kernels(get_simd_level())
