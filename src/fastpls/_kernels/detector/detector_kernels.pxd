# Declarations of detector_kernels.h, which documents them.

cdef extern from "detector_kernels.h" nogil:
    enum:
        FD_CELL_SIZE
        FD_N_CHANNELS
        FD_PANEL_WIDTH
        FD_MAX_WINDOW_SIDE
        FD_MAX_INPUT
        FD_INPUT_SCALE

    ctypedef struct fd_image:
        const float *pixels
        Py_ssize_t height, width, stride

    ctypedef struct fd_coordinate:
        float origin, column_step, row_step

    ctypedef struct fd_patches:
        const float *data
        const Py_ssize_t *offsets
        Py_ssize_t count, n_runs, run_length, run_stride

    ctypedef struct fd_pooling:
        Py_ssize_t side, size, stride

    ctypedef struct fd_kernels:
        void (*sample_window)(const fd_image *, fd_coordinate, fd_coordinate, Py_ssize_t,
                              float *) noexcept nogil
        void (*compute_cells)(const fd_image *, Py_ssize_t, Py_ssize_t, float, float *, Py_ssize_t,
                              float *) noexcept nogil
        void (*correlate)(const fd_patches *, const float *, Py_ssize_t, float *) noexcept nogil
        void (*correlate_quantized)(const fd_patches *, Py_ssize_t, const float *, Py_ssize_t,
                                    float *, float *) noexcept nogil
        void (*compute_row_maxima)(const float *, Py_ssize_t, float *) noexcept nogil
        void (*normalize_rows)(float *, Py_ssize_t, Py_ssize_t) noexcept nogil
        void (*pool_responses)(const float *, fd_pooling, Py_ssize_t, float *) noexcept nogil

    const fd_kernels *fd_get_kernels(int level)
