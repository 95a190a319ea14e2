"""Fitted models applied to batches of samples: outputs and residuals (equations 24 and 31)."""

cimport cython
cimport numpy as cnp
from cython cimport floating
from libc.math cimport INFINITY, fabs, isfinite

from fastpls._kernels.arrays cimport (CACHE_LINE_BYTES, ArenaBlock, allocate_from_arena,
                                      count_samples, create_array,
                                      divide_rounding_up, free_arena, get_checked_pointer,
                                      get_dimension, get_tile_stride, is_float32,
                                      make_arena, make_matrix_view, make_row_major_view,
                                      round_up_to_cache_line, slice_samples)
from fastpls._kernels.blas cimport NoTrans, Trans, serial_gemm
from fastpls._kernels.dispatch cimport (copy_centered, dot, fused_gemv, sum_scaled_squares,
                                        tile_gemm)
from fastpls._kernels.kernel_functions cimport (PRECOMPUTED, RBF, KernelParameters,
                                                evaluate_dot_kernel, evaluate_kernel_row,
                                                read_kernel_parameters)
from fastpls._kernels.parallel cimport MAX_THREADS, parallel_for

import numpy as np

cnp.import_array()

cdef enum:
    MIN_OPERATIONS_WITHOUT_GIL = 20000  # A shorter call costs less than releasing the GIL.
    # Up to this many outputs, reading a row twice is cheaper than a centered copy of it.
    MAX_UNCOPIED_OUTPUTS = 2
    MIN_UNCOPIED_FEATURES = 32
    UNCOPIED_COLUMN_LENGTH = 2048  # Long enough for the hardware to prefetch each column.
    # A block has about this many input values, and enough samples to amortize packing `coef`.
    BLOCK_VALUES = 32768
    MIN_THIN_BLOCK_SIZE = 16
    MIN_BLOCK_SIZE = 64
    MAX_BLOCK_SIZE = 256
    MAX_THIN_OUTPUTS = 6
    # Up to this size, a transposed copy of `coef` stays in the L2 cache and needs no packing.
    MAX_TILE_BYTES = 400000
    TILE_GEMM_ROW_MULTIPLE = 8
    MIN_TASKS_PER_THREAD = 16
    MAX_BLOCKS_PER_TASK = 16  # Consecutive blocks on one thread can be prefetched.
    MAX_KERNEL_BLOCK_SIZE = 256
    MAX_KERNEL_BLOCK_VALUES = 4000000

# |z|^2 - |basis z|^2 loses the digits that cancel. Below this fraction of |z|^2, the remainder is
# formed explicitly, which keeps the relative error under about 1e-4 and 1e-11.
cdef double MIN_FLOAT32_RESIDUAL_FRACTION = 1e-2
cdef double MIN_FLOAT64_RESIDUAL_FRACTION = 1e-4


cdef MapOutput advance_output(MapOutput output, Py_ssize_t n_samples,
                              Py_ssize_t n_outputs) noexcept nogil:
    if output.float32_values != NULL:
        output.float32_values += n_samples * n_outputs
    else:
        output.float64_values += n_samples * n_outputs
    if output.residuals != NULL:
        output.residuals += n_samples
    return output


cdef bint write_outputs(CompiledMap map, const floating *values, Py_ssize_t n_samples,
                        Py_ssize_t stride, MapOutput output) noexcept nogil:
    """Write values + intercept, which is added in float64. Return whether all are finite."""
    cdef Py_ssize_t i, j, k = map.n_outputs
    cdef const double *intercept = <const double *>map.intercept.data
    cdef bint is_finite = True
    for i in range(n_samples):
        if output.float32_values != NULL:
            for j in range(k):
                output.float32_values[i * k + j] = values[i * stride + j] + intercept[j]
                is_finite &= fabs(output.float32_values[i * k + j]) < INFINITY
        else:
            for j in range(k):
                output.float64_values[i * k + j] = values[i * stride + j] + intercept[j]
                is_finite &= fabs(output.float64_values[i * k + j]) < INFINITY
    return is_finite


ctypedef struct MapCall:
    void *map
    MatrixView x
    MapOutput output
    Py_ssize_t task_size
    Arena[MAX_THREADS] arenas
    MapStatus[MAX_THREADS] statuses


cdef inline Py_ssize_t get_block_size(CompiledMap map, MatrixView x,
                                      MapOutput output) noexcept nogil:
    if x.is_column_major and output.residuals == NULL and map.column_major_block_size:
        return map.column_major_block_size
    return map.block_size


cdef void run_map_task(void *context, Py_ssize_t task, int thread) noexcept nogil:
    cdef MapCall *call = <MapCall *>context
    cdef Py_ssize_t start = task * call.task_size
    cdef MapStatus status = (<CompiledMap>call.map).map_samples(
        slice_samples(call.x, start, call.task_size),
        advance_output(call.output, start, (<CompiledMap>call.map).n_outputs), &call.arenas[thread])
    if status != MAP_OK:
        call.statuses[thread] = status


cdef int run_map(CompiledMap map, MatrixView x, MapOutput output, int n_threads) except -1 nogil:
    """Map the blocks in parallel, and return a MapStatus."""
    cdef MapCall call
    cdef int thread, status = MAP_OK
    cdef Py_ssize_t n_samples = count_samples(&x), blocks_per_task = 1
    cdef Py_ssize_t block_size = get_block_size(map, x, output)
    if map.n_inputs * block_size <= 2 * BLOCK_VALUES:
        blocks_per_task += min(n_samples // (MIN_TASKS_PER_THREAD * n_threads * block_size),
                               MAX_BLOCKS_PER_TASK - 1)
    call.map, call.x, call.output = <void *>map, x, output
    call.task_size = blocks_per_task * block_size
    for thread in range(n_threads):
        call.arenas[thread], call.statuses[thread] = make_arena(), MAP_OK
    try:
        parallel_for(run_map_task, &call, divide_rounding_up(n_samples, call.task_size), n_threads)
    finally:
        for thread in range(n_threads):
            status = max(status, <int>call.statuses[thread])
            free_arena(&call.arenas[thread])
    return status


cdef class CompiledMap:
    """Maps n_inputs features to n_outputs values, and to a residual if n_basis >= 0."""

    cdef MapStatus map_block(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil:
        return MAP_NOT_FINITE

    cdef MapStatus map_samples(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil:
        cdef ArenaBlock *cursor = arena.cursor
        cdef MapStatus status = MAP_OK
        cdef Py_ssize_t start = 0, block_size = get_block_size(self, x, output)
        x.center = self.center.data
        while start < count_samples(&x) and status == MAP_OK:
            status = self.map_block(slice_samples(x, start, block_size),
                                    advance_output(output, start, self.n_outputs), arena)
            arena.cursor = cursor
            start += block_size
        return status

    def __call__(self, cnp.ndarray X not None, bint with_residual=False, *, bint as_float64=False,
                 int n_threads=1):
        """Return (outputs, residuals or None), or None if any value is not finite."""
        if self.center is None or (with_residual and self.n_basis < 0):
            raise ValueError("with_residual needs a map with a basis.")
        cdef MatrixView x = make_matrix_view(X, self.center)
        cdef size_t itemsize = sizeof(double) if as_float64 else x.itemsize
        cdef cnp.ndarray values = create_array(itemsize, X.shape[0], self.n_outputs)
        cdef cnp.ndarray residuals = None
        cdef MapOutput output = MapOutput(NULL, NULL, NULL)
        cdef int status
        if itemsize == sizeof(float):
            output.float32_values = <float *>values.data
        else:
            output.float64_values = <double *>values.data
        if with_residual:
            residuals = create_array(sizeof(double), X.shape[0])
            output.residuals = <double *>residuals.data
        if (isinstance(self, CompiledAffineMap)
                and X.shape[0] * cnp.PyArray_SIZE(self.coef) < MIN_OPERATIONS_WITHOUT_GIL):
            status = run_map(self, x, output, 1)
        else:
            with nogil:
                status = run_map(self, x, output, min(max(n_threads, 1), <int>MAX_THREADS))
        if status == MAP_OUT_OF_MEMORY:
            raise MemoryError("Could not allocate the workspace of a prediction.")
        return (values, residuals) if status == MAP_OK else None


cdef cnp.ndarray transpose_to_tile(cnp.ndarray rows, Py_ssize_t width):
    """Return rows', padded with zeros to `width` columns, and aligned to a cache line."""
    cdef Py_ssize_t size = rows.shape[1] * width, itemsize = cnp.PyArray_ITEMSIZE(rows)
    cdef cnp.ndarray memory = np.zeros(size + CACHE_LINE_BYTES // itemsize, rows.dtype)
    cdef Py_ssize_t start = -<size_t>memory.data % CACHE_LINE_BYTES // itemsize
    tile = memory[start:start + size].reshape(rows.shape[1], width)
    tile[:, :rows.shape[0]] = rows.T
    return tile


@cython.final
cdef class CompiledAffineMap(CompiledMap):
    """(x - center) coef' + intercept.

    With z = (x - center) inverse_scale, the residual is |z - (z basis') loadings|^2. Without
    `loadings`, the rows of `basis` are orthonormal and serve as loadings: that is equation 24.
    """

    cdef cnp.ndarray inverse_scale, loadings, coef_tile
    cdef bint is_orthogonal

    def __cinit__(self, cnp.ndarray center not None, cnp.ndarray coef not None,
                  cnp.ndarray intercept not None, cnp.ndarray inverse_scale=None,
                  cnp.ndarray basis=None, cnp.ndarray loadings=None):
        cdef size_t itemsize = cnp.PyArray_ITEMSIZE(coef)
        self.is_float32, self.n_basis = is_float32(coef), -1
        self.n_outputs, self.n_inputs = get_dimension(coef, 0), get_dimension(coef, 1)
        get_checked_pointer(center, itemsize, self.n_inputs)
        get_checked_pointer(coef, itemsize, self.n_outputs, self.n_inputs)
        get_checked_pointer(intercept, sizeof(double), self.n_outputs)
        self.center, self.coef, self.intercept = center, coef, intercept
        if basis is not None:
            self.n_basis, self.is_orthogonal = get_dimension(basis, 0), loadings is None
            self.inverse_scale = inverse_scale
            self.loadings = basis if loadings is None else loadings
            get_checked_pointer(inverse_scale, itemsize, self.n_inputs)
            get_checked_pointer(basis, itemsize, self.n_basis, self.n_inputs)
            get_checked_pointer(self.loadings, itemsize, self.n_basis, self.n_inputs)
            self.coef = np.vstack([coef, basis * inverse_scale])  # One product gives both.
        cdef Py_ssize_t width = round_up_to_cache_line(self.coef.shape[0], itemsize)
        cdef Py_ssize_t tile_bytes = self.n_inputs * width * itemsize
        cdef bint is_thin = self.coef.shape[0] <= MAX_THIN_OUTPUTS
        if (0 < tile_bytes <= MAX_TILE_BYTES
                and (not is_thin or self.n_inputs < MIN_UNCOPIED_FEATURES)):
            self.coef_tile = transpose_to_tile(self.coef, width)
        self.block_size = max(
            min(BLOCK_VALUES // max(self.n_inputs, 1) & -TILE_GEMM_ROW_MULTIPLE, MAX_BLOCK_SIZE),
            MIN_THIN_BLOCK_SIZE if is_thin else MIN_BLOCK_SIZE)
        if 0 < self.n_outputs <= MAX_UNCOPIED_OUTPUTS:
            self.column_major_block_size = UNCOPIED_COLUMN_LENGTH

    cdef MapStatus map_block(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil:
        if self.is_float32:
            return map_affine_block(self, <const float *>self.coef.data, x, output, arena)
        return map_affine_block(self, <const double *>self.coef.data, x, output, arena)


cdef MapStatus map_without_copy(CompiledAffineMap map, const floating *coef, MatrixView x,
                                MapOutput output, Arena *arena) noexcept nogil:
    cdef Py_ssize_t i, j, n = x.n_lines, k = map.n_outputs
    cdef double *dots = <double *>allocate_from_arena(arena, n, sizeof(double))
    cdef double *values = <double *>allocate_from_arena(arena, n * k, sizeof(double))
    if arena.has_failed:
        return MAP_OUT_OF_MEMORY
    for j in range(k):
        fused_gemv(&x, coef + j * map.n_inputs, NULL, NULL, dots, NULL, <floating *>NULL)
        for i in range(n):
            values[i * k + j] = dots[i]
    return MAP_OK if write_outputs(map, values, n, k, output) else MAP_NOT_FINITE


cdef MapStatus map_columns_without_copy(CompiledAffineMap map, const floating *coef, MatrixView x,
                                        MapOutput output, Arena *arena) noexcept nogil:
    cdef Py_ssize_t i, j, n = count_samples(&x), p = map.n_inputs, k = map.n_outputs
    cdef double *factors = <double *>allocate_from_arena(arena, p, sizeof(double))
    cdef double *sums = <double *>allocate_from_arena(arena, n, sizeof(double))
    cdef double *values = <double *>allocate_from_arena(arena, n * k, sizeof(double))
    cdef floating *scratch = <floating *>allocate_from_arena(arena, n, sizeof(floating))
    if arena.has_failed:
        return MAP_OUT_OF_MEMORY
    for j in range(k):
        for i in range(p):
            factors[i] = coef[j * p + i]
        for i in range(n):
            sums[i] = 0
        fused_gemv(&x, <floating *>NULL, NULL, factors, NULL, sums, scratch)
        for i in range(n):
            values[i * k + j] = sums[i]
    return MAP_OK if write_outputs(map, values, n, k, output) else MAP_NOT_FINITE


cdef MapStatus map_affine_block(CompiledAffineMap map, const floating *coef, MatrixView x,
                                MapOutput output, Arena *arena) noexcept nogil:
    cdef Py_ssize_t i, n = count_samples(&x), p = map.n_inputs, k = map.n_outputs
    if output.residuals != NULL:
        k += map.n_basis
    elif 0 < k <= MAX_UNCOPIED_OUTPUTS and x.is_column_major:
        return map_columns_without_copy(map, coef, x, output, arena)
    elif 0 < k <= MAX_UNCOPIED_OUTPUTS and p >= MIN_UNCOPIED_FEATURES:
        return map_without_copy(map, coef, x, output, arena)
    cdef bint keeps_columns = x.is_column_major and output.residuals == NULL and k > 0
    cdef bint uses_tile = (map.coef_tile is not None and not keeps_columns
                           and k == map.coef.shape[0] and n % TILE_GEMM_ROW_MULTIPLE == 0)
    cdef Py_ssize_t value_stride = map.coef_tile.shape[1] if uses_tile else k
    cdef Py_ssize_t stride = get_tile_stride(n if keeps_columns else p, sizeof(floating))
    cdef floating *centered = <floating *>allocate_from_arena(
        arena, (p if keeps_columns else n) * stride, sizeof(floating))
    cdef floating *values = <floating *>allocate_from_arena(arena, n * value_stride,
                                                            sizeof(floating))
    if arena.has_failed:
        return MAP_OUT_OF_MEMORY
    copy_centered(&x, NULL, x.is_column_major and not keeps_columns, centered, stride)
    if uses_tile:
        x.data += n * (1 if x.is_column_major else x.stride) * x.itemsize  # Only prefetched.
        tile_gemm(n, value_stride, p, centered, stride, <const floating *>map.coef_tile.data,
                  value_stride, values, &x)
    else:
        serial_gemm(Trans if keeps_columns else NoTrans, Trans, n, k, p, 1, centered, stride, coef,
                    p, 0, values, k)
    cdef bint is_finite = write_outputs(map, values, n, value_stride, output)
    if output.residuals != NULL:
        is_finite &= compute_affine_residuals(map, make_row_major_view(centered, n, p, stride),
                                              values, value_stride, output.residuals)
    for i in range(n if k == 0 else 0):
        is_finite &= isfinite(dot(p, centered + i * stride, centered + i * stride))
    return MAP_OK if is_finite else MAP_NOT_FINITE


cdef bint compute_affine_residuals(CompiledAffineMap map, MatrixView block, const floating *values,
                                   Py_ssize_t value_stride, double *residuals) noexcept nogil:
    """Return whether the residuals are finite. Overwrites `block`, the centered samples."""
    cdef Py_ssize_t i, j, n = block.n_lines, stride = block.stride
    cdef Py_ssize_t p = map.n_inputs, k = map.n_basis
    cdef floating *centered = <floating *>block.data
    cdef const floating *inverse_scale = <const floating *>map.inverse_scale.data
    cdef const floating *coordinates = values + map.n_outputs
    cdef double squares, min_fraction = (MIN_FLOAT32_RESIDUAL_FRACTION if map.is_float32
                                         else MIN_FLOAT64_RESIDUAL_FRACTION)
    cdef bint is_accurate = map.is_orthogonal, is_finite = True
    for i in range(n):
        if not is_accurate:
            break
        squares = sum_scaled_squares(p, centered + i * stride, inverse_scale)
        residuals[i] = squares - dot(k, coordinates + i * value_stride,
                                     coordinates + i * value_stride)
        is_accurate = residuals[i] >= min_fraction * squares and squares < INFINITY
    if is_accurate:
        return True
    for i in range(n):
        for j in range(p):
            centered[i * stride + j] *= inverse_scale[j]
    serial_gemm(NoTrans, NoTrans, n, p, k, -1, coordinates, value_stride,
                <const floating *>map.loadings.data, p, 1, centered, stride)
    for i in range(n):
        residuals[i] = dot(p, centered + i * stride, centered + i * stride)
        is_finite &= residuals[i] < INFINITY
    return is_finite


@cython.final
cdef class CompiledKernelMap(CompiledMap):
    """k(x - center, support_points) coef' + intercept. A precomputed kernel has no points.

    With n_basis >= 0, the last n_basis + 1 rows of `coef` serve the residual: the coordinates z in
    an orthonormal basis of the latent space, then m = 2 <x, mean> - |mean|^2. Equation 31 at its
    minimum is k(x, x) - m - |z|^2. A precomputed kernel omits k(x, x).
    """

    cdef KernelParameters kernel
    cdef Py_ssize_t n_points
    cdef cnp.ndarray support_points, norms

    def __cinit__(self, kernel, cnp.ndarray center not None, cnp.ndarray support_points,
                  cnp.ndarray coef not None, cnp.ndarray intercept not None, Py_ssize_t n_basis):
        cdef size_t itemsize = cnp.PyArray_ITEMSIZE(coef)
        cdef Py_ssize_t n_rows = get_dimension(coef, 0)
        self.kernel, self.is_float32 = read_kernel_parameters(kernel), is_float32(coef)
        self.n_inputs = self.n_points = get_dimension(coef, 1)
        self.n_basis, self.n_outputs = n_basis, n_rows - n_basis - 1
        if n_basis < -1 or self.n_outputs < 0 or self.n_points == 0:
            raise ValueError(f"coef has shape ({n_rows}, {self.n_points}), which is too small for "
                             f"n_basis={n_basis}.")
        if self.kernel.kind != PRECOMPUTED:
            self.n_inputs = get_dimension(support_points, 1)
            get_checked_pointer(support_points, itemsize, self.n_points, self.n_inputs)
            self.support_points = support_points
            self.norms = np.einsum("ij,ij->i", support_points, support_points)
        get_checked_pointer(center, itemsize, self.n_inputs)
        get_checked_pointer(coef, itemsize, n_rows, self.n_points)
        get_checked_pointer(intercept, sizeof(double), n_rows)
        self.center, self.coef, self.intercept = center, coef, intercept
        # Long rows need large blocks to amortize packing. Short rows gain by staying in the cache.
        self.block_size = max(min(self.n_inputs + n_rows, <Py_ssize_t>MAX_KERNEL_BLOCK_SIZE,
                                  MAX_KERNEL_BLOCK_VALUES // self.n_points) & -8, 32)

    cdef MapStatus map_block(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil:
        if self.is_float32:
            return map_kernel_block(self, <const float *>self.coef.data, x, output, arena)
        return map_kernel_block(self, <const double *>self.coef.data, x, output, arena)


cdef MapStatus map_kernel_block(CompiledKernelMap map, const floating *coef, MatrixView x,
                                MapOutput output, Arena *arena) noexcept nogil:
    cdef Py_ssize_t i, n = count_samples(&x), p = map.n_inputs, n_points = map.n_points
    cdef Py_ssize_t k = map.n_outputs + (map.n_basis + 1 if output.residuals != NULL else 0)
    cdef Py_ssize_t stride = get_tile_stride(p, sizeof(floating))
    cdef Py_ssize_t row_stride = get_tile_stride(n_points, sizeof(floating))
    cdef double *norms = <double *>allocate_from_arena(arena, n, sizeof(double))
    cdef floating *values = <floating *>allocate_from_arena(arena, n * k, sizeof(floating))
    cdef floating *centered = <floating *>allocate_from_arena(arena, n * stride, sizeof(floating))
    cdef floating *rows = centered
    if map.kernel.kind != PRECOMPUTED:
        rows = <floating *>allocate_from_arena(arena, n * row_stride, sizeof(floating))
    if arena.has_failed:
        return MAP_OUT_OF_MEMORY
    copy_centered(&x, NULL, x.is_column_major, centered, stride)
    for i in range(n):
        norms[i] = dot(p, centered + i * stride, centered + i * stride)
        if not norms[i] < (1e37 if map.is_float32 else 1e300):  # Distances would overflow.
            return MAP_NOT_FINITE
    if map.kernel.kind != PRECOMPUTED:
        serial_gemm(NoTrans, Trans, n, n_points, p, 1, centered, stride,
                    <const floating *>map.support_points.data, p, 0, rows, row_stride)
        for i in range(n):
            evaluate_kernel_row(&map.kernel, n_points, rows + i * row_stride,
                                <const floating *>map.norms.data, norms[i], rows + i * row_stride)
    serial_gemm(NoTrans, Trans, n, k, n_points, 1, rows, row_stride, coef, n_points, 0, values, k)
    for i in range(n if output.residuals != NULL else 0):
        output.residuals[i] = compute_kernel_residual(map, values + i * k, norms[i])
        if not isfinite(output.residuals[i]):
            return MAP_NOT_FINITE
        if map.kernel.kind != PRECOMPUTED:
            output.residuals[i] = max(output.residuals[i], 0)
    return MAP_OK if write_outputs(map, values, n, k, output) else MAP_NOT_FINITE


cdef double compute_kernel_residual(CompiledKernelMap map, const floating *values,
                                    double norm) noexcept nogil:
    cdef const double *intercept = <const double *>map.intercept.data
    cdef Py_ssize_t j, last = map.n_outputs + map.n_basis
    cdef double residual = 0, coordinate
    if map.kernel.kind != PRECOMPUTED:
        residual = 1 if map.kernel.kind == RBF else evaluate_dot_kernel(&map.kernel, norm)
    residual = residual - values[last] - intercept[last]
    for j in range(map.n_outputs, last):
        coordinate = values[j] + intercept[j]
        residual -= coordinate * coordinate
    return residual


@cython.final
cdef class CompiledChainMap(CompiledMap):
    """The map `second` applied to the outputs of `first`. The residual is that of `second`."""

    cdef CompiledMap first, second

    def __cinit__(self, CompiledMap first not None, CompiledMap second not None):
        if not 0 < first.n_outputs == second.n_inputs or first.is_float32 != second.is_float32:
            raise ValueError(f"first has {first.n_outputs} outputs and second has "
                             f"{second.n_inputs} inputs. They must match, with one dtype.")
        self.first, self.second, self.center = first, second, first.center
        self.is_float32, self.n_inputs = first.is_float32, first.n_inputs
        self.n_outputs, self.n_basis = second.n_outputs, second.n_basis
        self.block_size = max(first.block_size, second.block_size)

    cdef MapStatus map_block(self, MatrixView x, MapOutput output, Arena *arena) noexcept nogil:
        cdef Py_ssize_t n = count_samples(&x), k = self.first.n_outputs
        cdef void *buffer = allocate_from_arena(arena, n * k, x.itemsize)
        cdef MapOutput first_output = MapOutput(NULL, NULL, NULL)
        cdef MatrixView intermediate
        if arena.has_failed:
            return MAP_OUT_OF_MEMORY
        if self.is_float32:
            first_output.float32_values = <float *>buffer
            intermediate = make_row_major_view(first_output.float32_values, n, k, k)
        else:
            first_output.float64_values = <double *>buffer
            intermediate = make_row_major_view(first_output.float64_values, n, k, k)
        cdef MapStatus status = self.first.map_samples(x, first_output, arena)
        return self.second.map_samples(intermediate, output, arena) if status == MAP_OK else status
