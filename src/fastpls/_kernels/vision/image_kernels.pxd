from libc.stdint cimport int8_t, int16_t


cdef extern from "image_kernels.h" nogil:
    enum: FP_PANEL_WIDTH, FP_RESAMPLE_SCRATCH_ROWS

    ctypedef enum fp_vote_mode:
        FP_VOTE_UNSIGNED, FP_VOTE_FORWARD, FP_VOTE_BOTH

    ctypedef struct fp_filter:
        Py_ssize_t n_outputs, n_taps
        int *first
        float *weights

    ctypedef struct fp_pixels:
        const char *data
        Py_ssize_t row_bytes, width, n_channels
        bint is_float
        float luma[3]

    ctypedef struct fp_cells:
        float origin, size
        int count, smooth

    ctypedef struct fp_similarity:
        float x, y, cosine, sine

    ctypedef struct fp_image_kernels:
        float (*resample)(const fp_pixels *, const fp_filter *, const fp_filter *, int, float *,
                          Py_ssize_t, float *) noexcept nogil
        float (*warp)(const float *, Py_ssize_t, Py_ssize_t, const fp_similarity *, Py_ssize_t,
                      float *, Py_ssize_t) noexcept nogil
        void (*bin_orientations)(const float *, Py_ssize_t, Py_ssize_t, const float *, fp_vote_mode,
                                 float *, Py_ssize_t) noexcept nogil
        void (*pool_cells)(const float *, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t,
                           const fp_cells *, int, float *) noexcept nogil
        void (*multiply_int8)(const int8_t *, Py_ssize_t, const float *, Py_ssize_t, float *,
                              int16_t *) noexcept nogil

    const fp_image_kernels *fp_get_image_kernels(int level)
