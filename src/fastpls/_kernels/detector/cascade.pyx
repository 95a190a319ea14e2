"""The face detector's compiled steps. docs/detector.md describes the method.

A window is a row of float64: center x, center y, side, clockwise rotation in radians, and score.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, cos, exp, fabs, sin
from libc.string cimport memcpy

from fastpls._kernels.arrays cimport Workspace, get_checked_pointer, get_dimension
from fastpls._kernels.detector.detector_kernels cimport (
    FD_CELL_SIZE, FD_INPUT_SCALE, FD_MAX_INPUT, FD_MAX_WINDOW_SIDE, FD_N_CHANNELS, FD_PANEL_WIDTH,
    fd_coordinate, fd_get_kernels, fd_image, fd_kernels, fd_patches, fd_pooling)
from fastpls._kernels.dispatch cimport get_simd_level

import numpy as np

cnp.import_array()

CELL_SIZE = FD_CELL_SIZE
N_CHANNELS = FD_N_CHANNELS

cdef enum:
    WINDOW_COLUMNS = 5
    MAX_CELLS = (FD_MAX_WINDOW_SIDE - 2) // FD_CELL_SIZE + 1
    # A stage's first outputs correct x, y, the log side and the rotation. The others score views.
    N_CORRECTIONS = 4
    # Windows that share one pass over a stage's coefficients: a multiple of the kernels' tiles.
    BATCH_SIZE = 24

# A window suppresses only those whose center is within this many of its sides, vertically.
cdef double SUPPRESSION_REACH = 1.5

cdef const fd_kernels *kernels = fd_get_kernels(get_simd_level())


cdef struct Window:
    double x, y, side, rotation, score


cdef struct Level:
    fd_image image  # The transpose of the level, if is_transposed.
    bint is_transposed
    double x_scale, y_scale  # Level pixels per image pixel.


cdef inline float *allocate_floats(Workspace workspace, Py_ssize_t count) except NULL:
    return <float *>workspace.allocate(count, sizeof(float))


cdef Window *get_windows(cnp.ndarray windows) except NULL:
    return <Window *>get_checked_pointer(windows, sizeof(double), len(windows), WINDOW_COLUMNS)


cdef fd_patches make_row_patches(Workspace workspace, const float *data, Py_ssize_t n_rows,
                                 Py_ssize_t n_columns) except *:
    """Return the rows of a C-contiguous matrix as patches."""
    cdef Py_ssize_t *offsets = <Py_ssize_t *>workspace.allocate(n_rows, sizeof(Py_ssize_t))
    cdef Py_ssize_t i
    for i in range(n_rows):
        offsets[i] = i * n_columns
    return fd_patches(data, offsets, n_rows, 1, n_columns, 0)


cdef cnp.ndarray quantize_matrix(cnp.ndarray matrix):
    """Return the rows of a panel of `correlate_quantized`, for all columns."""
    weights, n_inputs = matrix[:len(matrix) - 1].astype(float), len(matrix) - 1
    # No int32 sum can overflow, even if every weight is rounded up.
    max_total = 2. ** 31 / (<double>FD_MAX_INPUT * <double>FD_INPUT_SCALE) - n_inputs
    if n_inputs % 2 or max_total < n_inputs:
        raise ValueError(f"A detector matrix with {n_inputs} inputs cannot be quantized.")
    magnitudes = np.abs(weights)
    units = np.maximum(magnitudes.sum(axis=0) / max_total, magnitudes.max(axis=0) / 32767)
    units = np.exp2(np.ceil(np.log2(np.maximum(units, 1e-30))))
    values = np.rint(weights / units).astype(np.int16)
    pairs = np.ascontiguousarray(values.reshape(n_inputs // 2, 2, -1).swapaxes(1, 2))
    floats = np.array([matrix[n_inputs], units / <double>FD_INPUT_SCALE], np.float32)
    return np.vstack([pairs.view(np.int32)[..., 0], floats.view(np.int32)])


@cython.final
cdef class AffineMap:
    """A matrix whose last row is the intercept, packed for `apply` or for `apply_quantized`."""

    cdef Workspace memory
    cdef float *panels
    cdef Py_ssize_t n_inputs, n_outputs, width

    def __cinit__(self, cnp.ndarray matrix not None, *, bint quantized):
        self.n_inputs, self.n_outputs = get_dimension(matrix, 0) - 1, get_dimension(matrix, 1)
        if self.n_inputs < 1 or self.n_outputs < 1 or not np.isfinite(matrix).all():
            raise ValueError("A detector matrix must be finite, with at least 2 rows and 1 column.")
        self.width = (self.n_outputs + FD_PANEL_WIDTH - 1) // FD_PANEL_WIDTH * FD_PANEL_WIDTH
        padded = np.pad(matrix.astype(np.float32), ((0, 0), (0, self.width - self.n_outputs)))
        if quantized:
            padded = quantize_matrix(padded)
        cdef cnp.ndarray packed = (
            padded.reshape(len(padded), -1, FD_PANEL_WIDTH).transpose(1, 0, 2).flatten())
        self.memory = Workspace()
        self.panels = allocate_floats(self.memory, len(packed))
        memcpy(self.panels, packed.data, len(packed) * sizeof(float))

    cdef inline void apply(self, const fd_patches *patches, float *out) noexcept nogil:
        kernels.correlate(patches, self.panels, self.width, out)

    cdef inline void apply_quantized(self, const fd_patches *patches, Py_ssize_t n_values,
                                     float *out, float *scratch) noexcept nogil:
        kernels.correlate_quantized(patches, n_values, self.panels, self.width, out, scratch)


@cython.final
cdef class Pyramid:
    """Gray float32 levels of an image of `shape`, from fine to coarse, and their HOG cells.

    Each level has contiguous rows, except that the first may have contiguous columns.
    `noise_floor` is the gradient magnitude under which cells are no longer normalized.
    """

    cdef Workspace memory
    cdef tuple arrays
    cdef Level *levels
    cdef readonly Py_ssize_t n_levels
    cdef float noise_floor

    def __cinit__(self, arrays, shape, float noise_floor):
        self.arrays, self.noise_floor, self.memory = tuple(arrays), noise_floor, Workspace()
        self.n_levels = len(self.arrays)
        if not self.n_levels:
            raise ValueError("A pyramid needs at least one level.")
        self.levels = <Level *>self.memory.allocate(self.n_levels, sizeof(Level))
        cdef Py_ssize_t index
        for index in range(self.n_levels):
            self.levels[index] = make_level(self.arrays[index], shape[0], shape[1])

    cdef const Level *get_level(self, Py_ssize_t index) except NULL:
        if not 0 <= index < self.n_levels:
            raise ValueError(f"level must be from 0 to {self.n_levels - 1}, got {index}.")
        return self.levels + index

    def get_scales(self, Py_ssize_t level):
        """Return the level's pixels per image pixel, along x and y."""
        return self.get_level(level).x_scale, self.get_level(level).y_scale

    def compute_cells(self, Py_ssize_t level):
        """Return the level's cells (rows, columns, N_CHANNELS), with a border of zero cells."""
        cdef const fd_image *image = &self.get_level(level).image
        if self.levels[level].is_transposed or min(image.height, image.width) < FD_CELL_SIZE + 2:
            raise ValueError(f"Level {level} is column-major, or too small for 2 x 2 cells.")
        cdef Py_ssize_t rows = (image.height - 2) // FD_CELL_SIZE + 1
        cdef Py_ssize_t columns = (image.width - 2) // FD_CELL_SIZE + 1
        cdef Py_ssize_t stride = (columns + 2) * FD_N_CHANNELS
        cdef cnp.ndarray cells = np.zeros((rows + 2, columns + 2, FD_N_CHANNELS), np.float32)
        cdef Workspace workspace = Workspace()
        cdef float *scratch = allocate_floats(workspace, (rows + 1) * columns)
        with nogil:
            kernels.compute_cells(image, rows, columns, self.noise_floor,
                                  <float *>cells.data + stride + FD_N_CHANNELS, stride, scratch)
        return cells

    cdef void describe_window(self, const Window *window, double extent, Py_ssize_t n_cells,
                              float *out) noexcept nogil:
        """Write the cells of a window whose outer cell centers are `extent` sides apart."""
        cdef float pixels[FD_MAX_WINDOW_SIDE * FD_MAX_WINDOW_SIDE]
        cdef float scratch[(MAX_CELLS + 1) * MAX_CELLS]
        cdef Py_ssize_t side = FD_CELL_SIZE * (n_cells - 1) + 2
        cdef double step = extent * window.side / (side - 2), radius = (side - 1) / 2.
        cdef const Level *level = self.levels
        while level + 1 < self.levels + self.n_levels and step * level[1].x_scale >= 1:
            level += 1
        cdef double cosine = step * cos(window.rotation), sine = step * sin(window.rotation)
        cdef fd_coordinate x = make_coordinate(window.x, cosine, -sine, level.x_scale, radius)
        cdef fd_coordinate y = make_coordinate(window.y, sine, cosine, level.y_scale, radius)
        if level.is_transposed:
            x, y = y, x
        kernels.sample_window(&level.image, x, y, side, pixels)
        cdef fd_image image = fd_image(&pixels[0], side, side, side)
        kernels.compute_cells(&image, n_cells, n_cells, self.noise_floor, out,
                              n_cells * FD_N_CHANNELS, scratch)

    def describe_windows(self, cnp.ndarray windows not None, double extent, Py_ssize_t n_cells):
        """Return the cells (n_windows, n_cells, n_cells, N_CHANNELS) of rotated windows."""
        check_cell_count(n_cells)
        cdef const Window *rows = get_windows(windows)
        cdef Py_ssize_t i, count = len(windows), size = n_cells * n_cells * FD_N_CHANNELS
        cdef cnp.ndarray cells = np.empty((count, n_cells, n_cells, FD_N_CHANNELS), np.float32)
        with nogil:
            for i in range(count):
                self.describe_window(rows + i, extent, n_cells, <float *>cells.data + i * size)
        return cells


cdef Level make_level(cnp.ndarray array, double image_height, double image_width) except *:
    cdef Py_ssize_t height = get_dimension(array, 0), width = get_dimension(array, 1)
    cdef bint is_transposed = array.strides[1] != sizeof(float)
    cdef Py_ssize_t stride = array.strides[<int>is_transposed] // <Py_ssize_t>sizeof(float)
    cdef fd_image image = fd_image(<float *>array.data, width if is_transposed else height,
                                   height if is_transposed else width, stride)
    if not (cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT and cnp.PyArray_ISBEHAVED_RO(array)
            and array.strides[1 - is_transposed] == sizeof(float)
            and 2 <= min(height, width) <= max(height, width) < 1 << 24
            and 0 < stride < (1 << 30) // image.height):
        raise ValueError("A level must be float32 with contiguous rows or columns, and have from "
                         f"2 x 2 to 2**30 pixels, got {array.dtype} of {height} x {width}.")
    return Level(image, is_transposed, width / image_width, height / image_height)


cdef inline fd_coordinate make_coordinate(double center, double column_step, double row_step,
                                          double scale, double radius) noexcept nogil:
    return fd_coordinate(scale * (center - radius * (column_step + row_step)) - 0.5,
                         scale * column_step, scale * row_step)


cdef int check_cell_count(Py_ssize_t n_cells) except -1:
    if not 2 <= n_cells <= MAX_CELLS:
        raise ValueError(f"n_cells must be from 2 to {MAX_CELLS}, got {n_cells}.")
    return 0


@cython.final
cdef class CompiledFilterBank:
    """16 linear filters on size x size cells, as a matrix with one column for each."""

    cdef AffineMap filters
    cdef Py_ssize_t size

    def __cinit__(self, matrix, Py_ssize_t size):
        check_cell_count(size)
        self.filters, self.size = AffineMap(matrix, quantized=True), size
        expected = (size * size * FD_N_CHANNELS + 1, FD_PANEL_WIDTH)
        if matrix.shape != expected:
            raise ValueError(f"The filters must have shape {expected}, got {matrix.shape}.")

    def find_peaks(self, cnp.ndarray cells not None, float threshold):
        """Return (row, column, filter index, response) of each local maximum over `threshold`."""
        cdef Py_ssize_t height = len(cells), size = self.size
        cdef cnp.ndarray matrix = cells.reshape(height, -1)
        cdef Py_ssize_t width = matrix.shape[1] // FD_N_CHANNELS, stride = width * FD_N_CHANNELS
        cdef const float *data = <float *>get_checked_pointer(matrix, sizeof(float), height, stride)
        if min(height, width) < size:
            return np.empty((0, 4))
        cdef Py_ssize_t i, j, count, rows = height - size + 1, columns = width - size + 1
        cdef Workspace workspace = Workspace()
        cdef float *responses = allocate_floats(workspace, rows * columns * FD_PANEL_WIDTH)
        cdef float *maxima = allocate_floats(workspace, rows * columns)
        cdef float *scratch = allocate_floats(workspace, height * stride // 2)
        # No two adjacent positions are both peaks.
        cdef cnp.ndarray peaks = np.empty(((rows * columns + 1) // 2, 4))
        cdef Py_ssize_t *offsets = <Py_ssize_t *>workspace.allocate(rows * columns,
                                                                    sizeof(Py_ssize_t))
        cdef fd_patches patches = fd_patches(data, offsets, rows * columns, size,
                                             size * FD_N_CHANNELS, stride)
        with nogil:
            for i in range(rows):
                for j in range(columns):
                    offsets[i * columns + j] = i * stride + j * FD_N_CHANNELS
            self.filters.apply_quantized(&patches, height * stride, responses, scratch)
            kernels.compute_row_maxima(responses, rows * columns, maxima)
            count = collect_peaks(responses, maxima, rows, columns, threshold, <double *>peaks.data)
        return peaks[:count]


cdef Py_ssize_t collect_peaks(const float *responses, const float *maxima, Py_ssize_t rows,
                              Py_ssize_t columns, float threshold, double *out) noexcept nogil:
    cdef Py_ssize_t i, j, best, count = 0
    cdef const float *value
    for i in range(rows):
        for j in range(columns):
            value = maxima + i * columns + j
            if (value[0] > threshold
                    and (j == 0 or value[0] > value[-1]) and (i == 0 or value[0] > value[-columns])
                    and (j == columns - 1 or value[0] >= value[1])
                    and (i == rows - 1 or value[0] >= value[columns])):
                best = 0
                while (best < FD_PANEL_WIDTH - 1
                       and responses[(i * columns + j) * FD_PANEL_WIDTH + best] < value[0]):
                    best += 1
                out[0], out[1], out[2], out[3] = i, j, best, value[0]
                out += 4
                count += 1
    return count


cdef struct EncoderBuffers:
    fd_patches patches, score_rows
    float *scores
    float *responses
    float *scratch


@cython.final
cdef class CompiledEncoder:
    """Maps each patch of a window's cells to kernel responses, and pools them over regions."""

    cdef AffineMap projection, landmarks
    cdef Py_ssize_t n_cells, patch_size
    cdef fd_pooling pooling
    cdef readonly Py_ssize_t n_regions, n_features

    def __cinit__(self, Py_ssize_t n_cells, Py_ssize_t patch_size, projection, landmarks,
                  Py_ssize_t pool_size, Py_ssize_t pool_stride):
        check_cell_count(n_cells)
        cdef Py_ssize_t side = n_cells - patch_size + 1
        self.projection = AffineMap(projection, quantized=True)
        self.landmarks = AffineMap(landmarks, quantized=True)
        if not (1 <= patch_size <= n_cells and 1 <= pool_size <= side and 1 <= pool_stride <= side
                and self.projection.n_inputs == patch_size * patch_size * FD_N_CHANNELS
                and self.projection.n_outputs == self.projection.width == self.landmarks.n_inputs
                and self.landmarks.n_outputs == self.landmarks.width):
            raise ValueError(
                f"n_cells={n_cells}, patch_size={patch_size}, pool_size={pool_size} and "
                f"pool_stride={pool_stride} do not fit a projection of shape {projection.shape} "
                f"and landmarks of shape {landmarks.shape}.")
        self.n_cells, self.patch_size = n_cells, patch_size
        self.pooling = fd_pooling(side, pool_size, pool_stride)
        self.n_regions = (side - pool_size) // pool_stride + 1
        self.n_features = self.n_regions * self.n_regions * self.landmarks.width

    cdef EncoderBuffers allocate_buffers(self, Workspace workspace) except *:
        cdef Py_ssize_t i, side = self.pooling.side, count = side * side
        cdef Py_ssize_t *offsets = <Py_ssize_t *>workspace.allocate(count, sizeof(Py_ssize_t))
        for i in range(count):
            offsets[i] = (i // side * self.n_cells + i % side) * FD_N_CHANNELS
        cdef float *scores = allocate_floats(workspace, count * self.projection.width)
        return EncoderBuffers(
            fd_patches(NULL, offsets, count, self.patch_size, self.patch_size * FD_N_CHANNELS,
                       self.n_cells * FD_N_CHANNELS),
            make_row_patches(workspace, scores, count, self.projection.width),
            scores, allocate_floats(workspace, count * self.landmarks.width),
            allocate_floats(workspace, max(self.n_cells * self.n_cells * FD_N_CHANNELS,
                                           count * self.projection.width) // 2))

    cdef void encode_window(self, const float *cells, EncoderBuffers *buffers,
                            float *out) noexcept nogil:
        buffers.patches.data = cells
        self.projection.apply_quantized(&buffers.patches,
                                        self.n_cells * self.n_cells * FD_N_CHANNELS,
                                        buffers.scores, buffers.scratch)
        kernels.normalize_rows(buffers.scores, buffers.patches.count, self.projection.width)
        self.landmarks.apply_quantized(&buffers.score_rows,
                                       buffers.patches.count * self.projection.width,
                                       buffers.responses, buffers.scratch)
        kernels.pool_responses(buffers.responses, self.pooling, self.landmarks.width, out)

    def encode(self, cnp.ndarray cells not None):
        """Return the features (n_windows, n_features) of flattened cells (n_windows, -1)."""
        cdef Py_ssize_t i, count = len(cells), size = self.n_cells * self.n_cells * FD_N_CHANNELS
        cdef const float *data = <float *>get_checked_pointer(cells, sizeof(float), count, size)
        cdef cnp.ndarray features = np.empty((count, self.n_features), np.float32)
        cdef Workspace workspace = Workspace()
        cdef EncoderBuffers buffers = self.allocate_buffers(workspace)
        with nogil:
            for i in range(count):
                self.encode_window(data + i * size, &buffers,
                                   <float *>features.data + i * self.n_features)
        return features


@cython.final
cdef class CompiledStage:
    """An encoder, and a linear map from its features to 4 corrections and the views' scores."""

    cdef CompiledEncoder encoder
    cdef AffineMap regressor
    cdef double extent

    def __cinit__(self, CompiledEncoder encoder not None, coef, double extent):
        self.encoder, self.extent = encoder, extent
        self.regressor = AffineMap(coef, quantized=False)
        if (self.regressor.n_inputs != encoder.n_features
                or self.regressor.n_outputs <= N_CORRECTIONS):
            raise ValueError(f"coef must have {encoder.n_features + 1} rows and more than "
                             f"{N_CORRECTIONS} columns, got shape {coef.shape}.")

    def refine_windows(self, Pyramid pyramid not None, cnp.ndarray windows not None):
        """Return the corrected windows, with the best view's score added to each one's score."""
        cdef cnp.ndarray refined = windows.copy()
        cdef Window *rows = get_windows(refined)
        cdef CompiledEncoder encoder = self.encoder
        cdef Py_ssize_t i, first = 0, count = len(refined), n_cells = encoder.n_cells
        cdef Workspace workspace = Workspace()
        cdef EncoderBuffers buffers = encoder.allocate_buffers(workspace)
        cdef float *cells = allocate_floats(workspace, n_cells * n_cells * FD_N_CHANNELS)
        cdef float *features = allocate_floats(workspace, BATCH_SIZE * encoder.n_features)
        cdef float *outputs = allocate_floats(workspace, BATCH_SIZE * self.regressor.width)
        cdef fd_patches batch = make_row_patches(workspace, features, BATCH_SIZE,
                                                 encoder.n_features)
        with nogil:
            while first < count:
                batch.count = min(<Py_ssize_t>BATCH_SIZE, count - first)
                for i in range(batch.count):
                    pyramid.describe_window(rows + first + i, self.extent, n_cells, cells)
                    encoder.encode_window(cells, &buffers, features + i * encoder.n_features)
                self.regressor.apply(&batch, outputs)
                for i in range(batch.count):
                    update_window(rows + first + i, outputs + i * self.regressor.width,
                                  self.regressor.n_outputs)
                first += batch.count
        return refined


cdef void update_window(Window *window, const float *outputs, Py_ssize_t n_outputs) noexcept nogil:
    cdef double cosine = cos(window.rotation), sine = sin(window.rotation), best = -INFINITY
    cdef Py_ssize_t view
    window.x += window.side * (cosine * outputs[0] - sine * outputs[1])
    window.y += window.side * (sine * outputs[0] + cosine * outputs[1])
    window.side *= exp(outputs[2])
    window.rotation += outputs[3]
    for view in range(N_CORRECTIONS, n_outputs):
        best = max(best, outputs[view])
    window.score += best


cdef inline bint is_overlapping(const Window *a, const Window *b, double max_iou,
                                double max_coverage) noexcept nogil:
    """Return whether the upright squares exceed either limit. Coverage is of the smaller one."""
    cdef double smaller = min(a.side, b.side), contact = (a.side + b.side) / 2
    cdef double area = (min(max(contact - fabs(a.x - b.x), 0), smaller)
                        * min(max(contact - fabs(a.y - b.y), 0), smaller))
    return (area > max_iou * (a.side * a.side + b.side * b.side - area)
            or area > max_coverage * smaller * smaller)


def suppress_overlaps(cnp.ndarray windows not None, double max_iou, double max_coverage=INFINITY,
                      *, double min_score=-INFINITY):
    """Return the windows that greedy non-maximum suppression keeps, by decreasing score.

    A window with a score under `min_score` suppresses no other.
    """
    # In vertical order, the windows that one can overlap are its neighbors.
    get_windows(windows)  # Validates the shape.
    cdef cnp.ndarray by_y = windows[windows[:, 1].argsort(kind="stable")]
    cdef const Window *rows = get_windows(by_y)
    cdef cnp.ndarray by_score = (-by_y[:, 4]).argsort(kind="stable")
    cdef const Py_ssize_t *order = <Py_ssize_t *>by_score.data
    cdef Py_ssize_t rank, i, j, direction, count = len(by_y)
    cdef cnp.ndarray mask = np.ones(count, np.bool_)
    cdef char *is_kept = mask.data
    with nogil:
        for rank in range(count):
            i = order[rank]
            if not is_kept[i] or rows[i].score < min_score:
                continue
            for direction in range(-1, 2, 2):
                j = i + direction
                while (0 <= j < count
                       and fabs(rows[j].y - rows[i].y) <= SUPPRESSION_REACH * rows[i].side):
                    if (is_kept[j] and rows[j].score <= rows[i].score
                            and is_overlapping(rows + i, rows + j, max_iou, max_coverage)):
                        is_kept[j] = False
                    j += direction
    return by_y[by_score[mask[by_score]]]
