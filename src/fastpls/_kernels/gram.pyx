"""Gram matrices: construction in tiles, storage of one triangle, and products with vectors."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memset

from fastpls._kernels.arrays cimport (count_features, create_array, divide_rounding_up,
                                      get_checked_pointer, get_dimension, get_tile_stride,
                                      is_float32, make_matrix_view, slice_features, slice_samples)
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm, syrk
from fastpls._kernels.dispatch cimport (MatrixView, accumulate, accumulate_symmetric_products,
                                        copy_centered, dot, multiply_elements)
from fastpls._kernels.kernel_functions cimport (KernelParameters, evaluate_kernel_row,
                                                read_kernel_parameters)
from fastpls._kernels.parallel cimport MAX_THREADS, parallel_for

import numpy as np

cnp.import_array()

cdef enum:
    # A tile is PANEL_ROWS square. It stays in the L2 cache with both its operands, which are
    # centered up to TILE_DEPTH features at a time.
    PANEL_ROWS = 192
    TILE_DEPTH = 256
    MAX_VECTORS_PER_PASS = 16
    PRODUCT_BLOCK_ROWS = 16  # These rows stay in the cache for all vectors of a pass.

cdef double MIN_VECTOR_NORM = 1e-300


def count_triangle_values(Py_ssize_t size):
    """Return an upper bound on the number of values that SymmetricMatrix(size, ...) allocates."""
    return int(size) * (size + PANEL_ROWS + 64) // 2


@cython.final
cdef class SymmetricMatrix:
    """An uninitialized matrix of this size and dtype, or the leading block of `square`."""

    def __cinit__(self, Py_ssize_t size, dtype, Py_ssize_t n_threads, cnp.ndarray square=None):
        cdef Py_ssize_t i
        cdef cnp.ndarray panel
        self.is_float32 = is_float32(np.empty(0, dtype))
        self.itemsize = sizeof(float) if self.is_float32 else sizeof(double)
        self.size, self.square, self.workspace = size, square, Workspace()
        self.n_panels = divide_rounding_up(size, PANEL_ROWS)
        self.n_threads = max(min(n_threads, <Py_ssize_t>MAX_THREADS), 1)
        if size < 1 or (square is not None and get_dimension(square, 0) < size):
            raise ValueError(f"size must be from 1 to the size of square, got {size}.")
        if square is None:
            self.panels = allocate_panels(size, self.itemsize)
        else:
            get_checked_pointer(square, self.itemsize, square.shape[0], square.shape[0])
            self.panels = [square[i * PANEL_ROWS:min((i + 1) * PANEL_ROWS, size)]
                           for i in range(self.n_panels)]
        self.panel_data = <char **>self.workspace.allocate(self.n_panels, sizeof(char *))
        self.panel_strides = <Py_ssize_t *>self.workspace.allocate(self.n_panels,
                                                                   sizeof(Py_ssize_t))
        for i in range(self.n_panels):
            panel = self.panels[i]
            self.panel_data[i], self.panel_strides[i] = panel.data, panel.shape[1]
        self.vector_stride = get_tile_stride(size, self.itemsize)

    def iterate_panels(self):
        """Return (start, panel) pairs: views of rows from `start`, up to the last's diagonal."""
        cdef Py_ssize_t i
        return [(i * PANEL_ROWS, self.panels[i][:, :min((i + 1) * PANEL_ROWS, self.size)])
                for i in range(self.n_panels)]

    def get_diagonal(self):
        """Return the diagonal in float64."""
        cdef cnp.ndarray diagonal = create_array(sizeof(double), self.size)
        cdef Py_ssize_t i
        for i in range(self.size):
            (<double *>diagonal.data)[i] = self.get_diagonal_entry(i)
        return diagonal

    cdef double get_diagonal_entry(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t index = i % PANEL_ROWS * self.panel_strides[i // PANEL_ROWS] + i
        if self.is_float32:
            return (<float *>self.panel_data[i // PANEL_ROWS])[index]
        return (<double *>self.panel_data[i // PANEL_ROWS])[index]

    cdef int multiply(self, Py_ssize_t k, const double *rows, const double *factors,
                      double *out) except -1 nogil:
        cdef Py_ssize_t count = min(k + k % 2, <Py_ssize_t>MAX_VECTORS_PER_PASS)
        if count > self.buffer_rows:
            self.inputs = <char *>self.workspace.allocate(count * self.vector_stride, self.itemsize)
            self.outputs = <char *>self.workspace.allocate(
                self.n_threads * count * self.vector_stride, self.itemsize)
            self.buffer_rows = count
        while k > 0:
            self.n_vectors = count = min(k, <Py_ssize_t>MAX_VECTORS_PER_PASS)
            if self.is_float32:
                multiply_vectors(self, rows, factors, out, <float *>self.inputs)
            else:
                multiply_vectors(self, rows, factors, out, <double *>self.inputs)
            k, rows, out = k - count, rows + count * self.size, out + count * self.size
        return 0


cdef list allocate_panels(Py_ssize_t size, Py_ssize_t itemsize):
    """Return the panels as views of one allocation, with rows aligned to cache lines."""
    cdef Py_ssize_t i, height, stride, n_values = 0
    cdef list shapes = [], panels = []
    for i in range(divide_rounding_up(size, PANEL_ROWS)):
        height = min(<Py_ssize_t>PANEL_ROWS, size - i * PANEL_ROWS)
        stride = get_tile_stride(i * PANEL_ROWS + height, itemsize)
        shapes.append((height, stride))
        n_values += height * stride
    cdef cnp.ndarray memory = create_array(itemsize, n_values + get_tile_stride(1, itemsize))
    cdef Py_ssize_t offset = -<size_t>memory.data // itemsize % get_tile_stride(1, itemsize)
    for height, stride in shapes:
        panels.append(memory[offset:offset + height * stride].reshape(height, stride))
        offset += height * stride
    return panels


cdef int multiply_vectors(SymmetricMatrix K, const double *rows, const double *factors, double *out,
                          floating *inputs) except -1 nogil:
    """Multiply K.n_vectors rows. They are normalized, so that float32 cannot overflow."""
    cdef Py_ssize_t i, chunk, n = K.size, k = K.n_vectors, stride = K.vector_stride
    cdef double[MAX_VECTORS_PER_PASS] norms
    for i in range(k):
        norms[i] = max(sqrt(dot(n, rows + i * n, rows + i * n)), MIN_VECTOR_NORM)
        multiply_elements(n, 1 / norms[i], rows + i * n, factors, inputs + i * stride)
    memset(inputs + k * stride, 0, k % 2 * stride * sizeof(floating))
    K.is_reversed = not K.is_reversed  # Start with the rows that are still in the cache.
    parallel_for(run_product_task, <void *>K, K.n_threads, K.n_threads)
    memset(out, 0, k * n * sizeof(double))
    for i in range(k):
        for chunk in range(K.n_threads):
            accumulate(n, <const floating *>K.outputs + (chunk * K.buffer_rows + i) * stride,
                       out + i * n)
        multiply_elements(n, norms[i], out + i * n, factors, out + i * n)
    return 0


cdef Py_ssize_t get_chunk_start(SymmetricMatrix K, Py_ssize_t chunk) noexcept nogil:
    """Return the first row of one of n_threads ranges of rows with equal areas."""
    if chunk == K.n_threads:
        return K.size
    return <Py_ssize_t>(K.size * sqrt(<double>chunk / K.n_threads)) & -PRODUCT_BLOCK_ROWS


cdef void multiply_chunk(SymmetricMatrix K, Py_ssize_t chunk,
                         const floating *inputs) noexcept nogil:
    cdef Py_ssize_t first = get_chunk_start(K, chunk), stop = get_chunk_start(K, chunk + 1)
    cdef Py_ssize_t block, start, n_blocks = divide_rounding_up(stop - first, PRODUCT_BLOCK_ROWS)
    cdef Py_ssize_t pair, stride, n_pairs = divide_rounding_up(K.n_vectors, 2)
    cdef floating *outputs = <floating *>K.outputs + chunk * K.buffer_rows * K.vector_stride
    cdef const floating *rows
    memset(outputs, 0, 2 * n_pairs * K.vector_stride * sizeof(floating))
    for block in range(n_blocks):
        start = first + (n_blocks - 1 - block if K.is_reversed else block) * PRODUCT_BLOCK_ROWS
        stride = K.panel_strides[start // PANEL_ROWS]
        rows = <const floating *>K.panel_data[start // PANEL_ROWS] + start % PANEL_ROWS * stride
        for pair in range(n_pairs):
            accumulate_symmetric_products(
                rows, stride, start, min(start + PRODUCT_BLOCK_ROWS, stop),
                inputs + 2 * pair * K.vector_stride, outputs + 2 * pair * K.vector_stride,
                K.vector_stride)


cdef void run_product_task(void *context, Py_ssize_t chunk, int thread) noexcept nogil:
    cdef char *inputs = (<SymmetricMatrix>context).inputs
    if (<SymmetricMatrix>context).is_float32:
        multiply_chunk(<SymmetricMatrix>context, chunk, <const float *>inputs)
    else:
        multiply_chunk(<SymmetricMatrix>context, chunk, <const double *>inputs)


@cython.final
cdef class GramBuilder:
    cdef SymmetricMatrix K
    cdef MatrixView x
    cdef KernelParameters kernel
    cdef char *norms
    cdef char *buffers
    cdef Py_ssize_t depth, stride
    cdef bint is_norm_phase


cdef Py_ssize_t load_block(GramBuilder job, Py_ssize_t panel, Py_ssize_t feature,
                           floating *block) noexcept nogil:
    """Copy a panel's centered samples, from `feature` on. Return the number of features copied."""
    cdef MatrixView part = slice_features(slice_samples(job.x, panel * PANEL_ROWS, PANEL_ROWS),
                                          feature, job.depth)
    copy_centered(&part, NULL, part.is_column_major, block, job.stride)
    return count_features(&part)


cdef void compute_panel_norms(GramBuilder job, Py_ssize_t panel, floating *block) noexcept nogil:
    cdef Py_ssize_t i, depth, feature = 0, start = panel * PANEL_ROWS
    cdef floating *norms = <floating *>job.norms + start
    while feature < count_features(&job.x):
        depth = load_block(job, panel, feature, block)
        for i in range(min(<Py_ssize_t>PANEL_ROWS, job.K.size - start)):
            norms[i] += dot(depth, block + i * job.stride, block + i * job.stride)
        feature += depth


cdef void compute_tile(GramBuilder job, Py_ssize_t row_panel, Py_ssize_t column_panel,
                       floating *rows) noexcept nogil:
    cdef Py_ssize_t row = row_panel * PANEL_ROWS, column = column_panel * PANEL_ROWS
    cdef Py_ssize_t height = min(<Py_ssize_t>PANEL_ROWS, job.K.size - row)
    cdef Py_ssize_t i, depth, feature = 0, stride = job.K.panel_strides[row_panel]
    cdef floating *columns = rows + PANEL_ROWS * job.stride
    cdef floating *tile = <floating *>job.K.panel_data[row_panel] + column
    cdef const floating *norms = <const floating *>job.norms
    while feature < count_features(&job.x):
        depth = load_block(job, row_panel, feature, rows)
        if row == column:
            syrk(NoTrans, height, depth, rows, job.stride, feature > 0, tile, stride)
        else:
            load_block(job, column_panel, feature, columns)
            serial_gemm(NoTrans, Trans, height, PANEL_ROWS, depth, 1, rows, job.stride, columns,
                        job.stride, feature > 0, tile, stride)
        feature += depth
    for i in range(height):
        if row == column:
            tile[i] = norms[row + i]  # The distance of a sample to itself is then exactly 0.
        evaluate_kernel_row(&job.kernel, i + 1 if row == column else PANEL_ROWS, tile,
                            norms + column, norms[row + i], tile)
        tile += stride


cdef void run_gram_step(GramBuilder job, Py_ssize_t task, int thread,
                        floating *buffers) noexcept nogil:
    cdef floating *blocks = buffers + thread * 2 * PANEL_ROWS * job.stride
    cdef Py_ssize_t row_panel = <Py_ssize_t>((sqrt(8. * task + 1) - 1) / 2)
    if job.is_norm_phase:
        compute_panel_norms(job, task, blocks)
    else:
        compute_tile(job, row_panel, task - row_panel * (row_panel + 1) // 2, blocks)


cdef void run_gram_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef char *buffers = (<GramBuilder>context).buffers
    if (<GramBuilder>context).x.is_float32:
        run_gram_step(<GramBuilder>context, task, thread, <float *>buffers)
    else:
        run_gram_step(<GramBuilder>context, task, thread, <double *>buffers)


def fill_gram(SymmetricMatrix K not None, kernel, cnp.ndarray X not None,
              cnp.ndarray center not None, Py_ssize_t n_threads):
    """Write the kernel matrix of X - center to K, and return the squared norms of those rows."""
    cdef GramBuilder job = GramBuilder()
    cdef Workspace workspace = Workspace()
    job.K, job.x, job.kernel = K, make_matrix_view(X, center), read_kernel_parameters(kernel)
    if X.shape[0] != K.size or job.x.itemsize != K.itemsize:
        raise ValueError(f"X has {X.shape[0]} rows of {X.dtype}, but K has size {K.size} and "
                         f"itemsize {K.itemsize}.")
    if K.square is not None and not cnp.PyArray_ISWRITEABLE(K.square):
        raise ValueError("K must be writable.")
    cdef cnp.ndarray norms = np.zeros(K.size, X.dtype)
    n_threads = max(min(n_threads, <Py_ssize_t>MAX_THREADS), 1)
    job.depth = divide_rounding_up(X.shape[1], divide_rounding_up(X.shape[1], TILE_DEPTH))
    job.depth = min(divide_rounding_up(job.depth, 16) * 16, X.shape[1])  # Whole SIMD vectors.
    job.stride, job.norms = get_tile_stride(job.depth, K.itemsize), norms.data
    job.buffers = <char *>workspace.allocate(n_threads * 2 * PANEL_ROWS * job.stride, K.itemsize)
    with nogil:
        job.is_norm_phase = True
        parallel_for(run_gram_task, <void *>job, K.n_panels, n_threads)
        job.is_norm_phase = False
        parallel_for(run_gram_task, <void *>job, K.n_panels * (K.n_panels + 1) // 2, n_threads)
    return norms


cdef void evaluate_kernel_rows(const KernelParameters *kernel, Py_ssize_t n_rows, Py_ssize_t n,
                               floating *values, const floating *row_norms,
                               const floating *norms) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n_rows):
        evaluate_kernel_row(kernel, n, values + i * n, norms, row_norms[i], values + i * n)


def convert_to_kernel_values(kernel, cnp.ndarray dots not None, cnp.ndarray row_norms not None,
                             cnp.ndarray column_norms not None):
    """Overwrite a matrix of dot products with kernel values, given both sides' squared norms."""
    cdef KernelParameters parameters = read_kernel_parameters(kernel)
    cdef size_t itemsize = cnp.PyArray_ITEMSIZE(dots)
    cdef Py_ssize_t n_rows = get_dimension(dots, 0), n = get_dimension(dots, 1)
    cdef void *values = get_checked_pointer(dots, itemsize, n_rows, n)
    cdef void *rows = get_checked_pointer(row_norms, itemsize, n_rows)
    cdef void *columns = get_checked_pointer(column_norms, itemsize, n)
    with nogil:
        if itemsize == sizeof(float):
            evaluate_kernel_rows(&parameters, n_rows, n, <float *>values, <const float *>rows,
                                 <const float *>columns)
        else:
            evaluate_kernel_rows(&parameters, n_rows, n, <double *>values, <const double *>rows,
                                 <const double *>columns)
