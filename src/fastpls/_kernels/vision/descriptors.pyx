"""Histograms of oriented gradients: on a pyramid of cells, or about the points of a posed face."""

cimport cython
cimport numpy as cnp
from libc.math cimport M_PI, ceil, cos, exp2, floor, log2, sin, sqrt, sqrtf
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport Arena, ArenaBlock
from fastpls._kernels.parallel cimport check_signals_periodically

from .image_kernels cimport (FP_VOTE_BOTH, FP_VOTE_FORWARD, FP_VOTE_UNSIGNED, fp_cells,
                             fp_image_kernels, fp_vote_mode)
from .sampling cimport (Axis, Box, RotatedGrid, allocate_floats, check_boxes_in_image,
                        floor_and_clamp, get_boxes, get_grid_stride, get_image_kernels, get_states,
                        make_image, release_image, resample_region, sample_rotated_grid)

import numpy as np

from .sampling import FACE_STATE

cnp.import_array()

cdef enum:
    MAX_GROUP_SIZE = 256  # Windows that may share one sampling grid.
    MAX_CELLS = 32
    MAX_CELL_FLOATS = 128  # 64 orientations, each with two signs.
    MAX_POINTS = 256
    STRIP_ROWS = 8  # Votes exist for this many grid rows at a time, in the L1 cache.
    VECTOR_BINS = 8  # The orientation bins in one SIMD vector.

cdef double OPERATIONS_PER_FEATURE = 20  # For the interval between signal checks.
cdef double MIN_VOTES = 1e-30  # A window with fewer is flat.
# Local normalization adds this fraction of the window's mean energy to each divisor, so that the
# noise of a flat area does not grow to the size of an edge.
cdef float MEAN_ENERGY_FRACTION = 0.25

cdef const fp_image_kernels *kernels = get_image_kernels()


cdef class Descriptor:
    """Maps the window of a face state to a vector of `n_features` floats."""

    cdef int describe_faces(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                            bint rotated, float *out, float *contrast) except -1 nogil:
        """Write the features and the contrast of up to MAX_GROUP_SIZE states.

        Contrast is the mean gradient over the mean intensity. Unless `rotated`, rotations are 0.
        """
        with gil:
            raise NotImplementedError

    def describe_states(self, cnp.ndarray pixels, cnp.ndarray states, *, bint bgr, bint rotated):
        """Return the features (n_states, n_features). The windows may leave the image."""
        cdef Image image = make_image(pixels, bgr)
        cdef const FaceState *rows = get_states(states)
        cdef Py_ssize_t start = 0, count, n_states = states.shape[0]
        cdef cnp.ndarray out = np.empty((n_states, self.n_features), np.float32)
        cdef float[MAX_GROUP_SIZE] contrast
        cdef double work = 0
        try:
            with nogil:
                while start < n_states:
                    count = min(MAX_GROUP_SIZE, n_states - start)
                    self.describe_faces(&image, rows + start, count, rotated,
                                        <float *>out.data + start * self.n_features, contrast)
                    check_signals_periodically(&work, OPERATIONS_PER_FEATURE * count
                                               * self.n_features)
                    start += count
        finally:
            release_image(&image)
        return out

    def describe_boxes(self, cnp.ndarray pixels, cnp.ndarray boxes, *, bint bgr, bint check):
        """Return the features of upright boxes. With `check`, each must overlap the image."""
        cdef Image image = make_image(pixels, bgr)
        cdef const Box *rows = get_boxes(boxes)
        if check:
            check_boxes_in_image(boxes, &image)
        cdef cnp.ndarray states = np.zeros(boxes.shape[0], FACE_STATE)
        cdef Py_ssize_t i
        for i in range(boxes.shape[0]):
            (<FaceState *>states.data)[i].box = rows[i]
        return self.describe_states(pixels, states, bgr=bgr, rotated=False)


# The cells of one window on a sampling grid, in grid steps from its first interior point.
cdef struct CellLayout:
    fp_cells x, y


# A sampling grid with a border of one point for the gradients, and the memory to pool it.
cdef struct PoolingBuffers:
    ArenaBlock *cursor  # Of the arena, before these allocations.
    Py_ssize_t n_columns, n_rows, stride  # The counts exclude the border.
    float *grid
    float *votes  # (n_columns, n_vectors, STRIP_ROWS, VECTOR_BINS)
    float *strip_cells  # (n_cells, n_vectors, STRIP_ROWS, VECTOR_BINS)
    float *histograms  # (n_windows, n_cells, n_cells, n_vectors, VECTOR_BINS)


@cython.final
cdef class CellHistograms:
    """Pools the gradient orientations of a sampling grid into square arrays of cells."""

    cdef Py_ssize_t size, n_cells, n_bins, n_vectors, n_floats
    cdef fp_vote_mode vote_mode
    cdef bint smooth, root, has_bin_order
    cdef Py_ssize_t[::1] bin_offsets  # Of each bin in a cell's vectors.
    cdef float[:, ::1] directions

    def __cinit__(self, Py_ssize_t size, Py_ssize_t n_cells, Py_ssize_t n_bins, *, bint signed,
                  bint smooth, bint root):
        if not (1 <= n_cells <= min(size, MAX_CELLS) and size <= 512 and n_bins % (1 + signed) == 0
                and 2 <= n_bins >> signed <= 64):
            raise ValueError(f"Invalid HOG settings: size={size}, cells={n_cells}, bins={n_bins}.")
        self.size, self.n_cells, self.n_bins = size, n_cells, n_bins
        self.smooth, self.root, self.vote_mode = smooth, root, FP_VOTE_UNSIGNED
        if signed:
            self.vote_mode = FP_VOTE_FORWARD if n_bins <= VECTOR_BINS else FP_VOTE_BOTH

        # See bin_columns in image_kernels.c.
        n_blocks = 2 if self.vote_mode == FP_VOTE_BOTH else 1
        n_directions, bin_width = n_bins // n_blocks, (2 if signed else 1) * np.pi / n_bins
        n_vectors = (n_directions + VECTOR_BINS - 1) // VECTOR_BINS
        angle = bin_width * np.arange(VECTOR_BINS * n_vectors)
        cot = 1 / np.tan(bin_width)
        table = np.array([np.cos(angle), np.sin(angle), -cot * np.sin(angle), cot * np.cos(angle)])
        table[:, n_directions:] = 0
        self.directions = np.ascontiguousarray(
            table.reshape(4, n_vectors, -1).swapaxes(0, 1).reshape(n_vectors, -1), np.float32)
        self.n_vectors = n_vectors * n_blocks
        self.n_floats = n_cells * n_cells * self.n_vectors * VECTOR_BINS
        is_opposite, direction = np.divmod(np.arange(n_bins), n_directions)
        vector, lane = np.divmod(direction, VECTOR_BINS)
        self.bin_offsets = VECTOR_BINS * (vector * n_blocks + is_opposite) + lane
        self.has_bin_order = np.array_equal(self.bin_offsets, np.arange(n_bins))

    cdef int allocate_buffers(self, Arena *arena, PoolingBuffers *buffers, Py_ssize_t n_columns,
                              Py_ssize_t n_rows, Py_ssize_t n_windows) except -1 nogil:
        cdef Py_ssize_t i, stride = get_grid_stride(n_rows + 2)
        cdef Py_ssize_t column_floats = self.n_vectors * STRIP_ROWS * VECTOR_BINS
        buffers.cursor = arena.cursor
        buffers.n_columns, buffers.n_rows, buffers.stride = n_columns, n_rows, stride
        buffers.grid = allocate_floats(arena, (n_columns + 2) * stride)
        buffers.votes = allocate_floats(arena, n_columns * column_floats)
        buffers.strip_cells = allocate_floats(arena, self.n_cells * column_floats)
        buffers.histograms = allocate_floats(arena, n_windows * self.n_floats)
        for i in range(n_columns + 2):
            memset(buffers.grid + (i + 1) * stride - STRIP_ROWS, 0, STRIP_ROWS * sizeof(float))
        return 0

    cdef void pool_windows(self, const PoolingBuffers *buffers, const CellLayout *layouts,
                           Py_ssize_t n_windows) noexcept nogil:
        """Fill the buffers' histograms from its grid."""
        cdef Py_ssize_t[MAX_GROUP_SIZE] group_head, next_in_group
        cdef Py_ssize_t strip_floats = STRIP_ROWS * VECTOR_BINS, i, j, strip, top
        cdef Py_ssize_t column_floats = self.n_vectors * strip_floats
        cdef fp_cells y_cells
        cdef bint is_pooled
        memset(buffers.histograms, 0, n_windows * self.n_floats * sizeof(float))
        for i in range(n_windows):  # Windows over the same columns share the horizontal pooling.
            group_head[i], next_in_group[i] = i, -1
            for j in range(i):
                if (layouts[j].x.origin == layouts[i].x.origin
                        and layouts[j].x.size == layouts[i].x.size):
                    group_head[i], next_in_group[i], next_in_group[j] = j, next_in_group[j], i
                    break
        for strip in range((buffers.n_rows + STRIP_ROWS - 1) // STRIP_ROWS):
            top = STRIP_ROWS * strip
            for j in range(self.directions.shape[0]):
                kernels.bin_orientations(
                    buffers.grid + buffers.stride + top + 1, buffers.stride,
                    buffers.n_columns, &self.directions[j, 0], self.vote_mode,
                    buffers.votes + j * column_floats // self.directions.shape[0], column_floats)
            for i in range(n_windows):
                j, is_pooled = i if group_head[i] == i else -1, False
                while j >= 0:
                    y_cells = layouts[j].y
                    y_cells.origin -= top
                    if -self.n_cells * y_cells.size < y_cells.origin < STRIP_ROWS:
                        if not is_pooled:
                            kernels.pool_cells(buffers.votes, buffers.n_columns, column_floats,
                                               STRIP_ROWS * self.n_vectors, VECTOR_BINS,
                                               &layouts[i].x, False, buffers.strip_cells)
                            is_pooled = True
                        kernels.pool_cells(
                            buffers.strip_cells, min(STRIP_ROWS, buffers.n_rows - top),
                            VECTOR_BINS, self.n_cells * self.n_vectors, strip_floats, &y_cells,
                            True, buffers.histograms + j * self.n_floats)
                    j = next_in_group[j]

    cdef double pool_rotated_window(self, Image *image, const FaceState *state, double scale,
                                    const PoolingBuffers *buffers) except -1 nogil:
        """Pool the rotated square of `scale` times the box's side. Return its total intensity."""
        cdef Box box = state.box
        cdef RotatedGrid grid = RotatedGrid(
            box.x + box.width / 2, box.y + box.height / 2,
            scale * sqrt(box.width * box.height) / self.size, state.rotation, self.size + 2)
        cdef double level = sample_rotated_grid(image, grid, self.root, buffers.grid,
                                                buffers.stride)
        cdef CellLayout layout
        layout.x = layout.y = fp_cells(0, self.size / <double>self.n_cells, self.n_cells,
                                       self.smooth)
        self.pool_windows(buffers, &layout, 1)
        return level * self.size * self.size

    cdef void merge_cells(self, const float *histogram, Py_ssize_t side, float *out) noexcept nogil:
        """Sum a histogram's cells into `side` x `side` cells, with bins in orientation order."""
        cdef const Py_ssize_t *offsets = &self.bin_offsets[0]
        cdef Py_ssize_t row, column, i, j, k, vector, ratio = self.n_cells // side
        cdef Py_ssize_t cell_floats = self.n_vectors * VECTOR_BINS
        cdef const float *cell
        cdef float[MAX_CELL_FLOATS] merged
        cdef float[VECTOR_BINS] sums  # The fixed length keeps them in registers.
        if ratio == 1 and self.has_bin_order and self.n_bins == cell_floats:
            memcpy(out, histogram, self.n_floats * sizeof(float))
            return
        for row in range(side):
            for column in range(side):
                for vector in range(self.n_vectors):
                    memset(sums, 0, sizeof(sums))
                    for i in range(row * ratio, (row + 1) * ratio):
                        for j in range(column * ratio, (column + 1) * ratio):
                            cell = histogram + (i * self.n_cells + j) * cell_floats
                            for k in range(VECTOR_BINS):
                                sums[k] += cell[vector * VECTOR_BINS + k]
                    memcpy(merged + vector * VECTOR_BINS, sums, sizeof(sums))
                for k in range(self.n_bins):
                    out[k] = merged[offsets[k]]
                out += self.n_bins


# Windows on one sampling grid, and their row indices in the output.
cdef struct WindowGroup:
    Axis x, y
    Py_ssize_t count
    Box boxes[MAX_GROUP_SIZE]
    Py_ssize_t indices[MAX_GROUP_SIZE]


@cython.final
cdef class HogExtractor(Descriptor):
    """The compiled form of a PyramidHOG, which documents the parameters."""

    cdef CellHistograms histograms
    cdef Py_ssize_t n_view_features
    cdef bint local_norm, square, shared
    cdef Py_ssize_t[::1] levels
    cdef double[::1] scales

    def __cinit__(self, CellHistograms histograms not None, cells, scales, *, bint local_norm,
                  bint square, bint shared):
        if not all([level >= 1 and histograms.n_cells % level == 0 for level in cells]):
            raise ValueError(f"Each of cells={cells} must divide {histograms.n_cells}.")
        self.histograms, self.local_norm, self.square = histograms, local_norm, square
        self.levels, self.scales = np.array(cells, np.intp), np.array(scales, float)
        self.shared = shared
        self.n_view_features = sum([level * level for level in cells]) * histograms.n_bins
        self.n_features = self.n_view_features * len(scales)

    cdef int describe_faces(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                            bint rotated, float *out, float *contrast) except -1 nogil:
        cdef float[MAX_GROUP_SIZE] unused_contrast
        cdef Py_ssize_t view
        for view in range(self.scales.shape[0]):
            if rotated:
                self.describe_rotated(image, states, n_states, self.scales[view], out, contrast)
            else:
                self.describe_upright(image, states, n_states, self.scales[view], out, contrast)
            out += self.n_view_features
            contrast = unused_contrast  # The first view gives the contrast.
        return 0

    cdef int describe_rotated(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                              double scale, float *out, float *contrast) except -1 nogil:
        cdef PoolingBuffers buffers
        cdef Py_ssize_t i, size = self.histograms.size
        cdef double intensity, votes
        self.histograms.allocate_buffers(&image.arena, &buffers, size, size, 1)
        for i in range(n_states):
            intensity = self.histograms.pool_rotated_window(image, states + i, scale,
                                                            &buffers)
            votes = self.build_pyramid(buffers.histograms, out + i * self.n_features)
            contrast[i] = votes / max(intensity, 1e-300)
        image.arena.cursor = buffers.cursor
        return 0

    cdef Box get_view(self, Box box, double scale) noexcept nogil:
        cdef double width = scale * (sqrt(box.width * box.height) if self.square else box.width)
        cdef double height = width if self.square else scale * box.height
        return Box(box.x + (box.width - width) / 2, box.y + (box.height - height) / 2, width,
                   height)

    cdef inline double get_step(self, double side) noexcept nogil:
        """A shared grid's step is a quarter-octave multiple, so similar windows can share it."""
        if self.shared:
            return exp2(ceil(4 * log2(side / self.histograms.size) - 1e-9) / 4)
        return side / self.histograms.size

    cdef Axis make_axis(self, double low, double high, double step,
                        Py_ssize_t n_pixels) noexcept nogil:
        """Cover [low, high), with a border of one point for the gradient.

        A shared grid is anchored at the image's center, so that a window's features depend
        neither on the other windows nor on a flip of the image.
        """
        cdef Py_ssize_t size = self.histograms.size
        if not self.shared:
            return Axis(low - step, step, size + 2)
        low = n_pixels / 2. + floor((low - n_pixels / 2.) / step) * step
        return Axis(low - step, step, floor_and_clamp((high - low) / step, 0, 4 * size) + 3)

    cdef int describe_upright(self, Image *image, const FaceState *states,
                              Py_ssize_t n_states, double scale, float *out,
                              float *contrast) except -1 nogil:
        """Group the windows that have the same steps and lie close together, and describe them."""
        cdef Box[MAX_GROUP_SIZE] views
        cdef double[MAX_GROUP_SIZE] x_steps, y_steps
        cdef bint[MAX_GROUP_SIZE] is_done
        cdef WindowGroup group
        cdef Py_ssize_t i, j
        cdef double left, right, top, bottom, max_steps = 3 * self.histograms.size
        cdef Box box
        for i in range(n_states):
            views[i], is_done[i] = self.get_view(states[i].box, scale), False
            x_steps[i], y_steps[i] = self.get_step(views[i].width), self.get_step(views[i].height)
        for i in range(n_states):
            if is_done[i]:
                continue
            box = group.boxes[0] = views[i]
            group.indices[0], group.count = i, 1
            left, right, top, bottom = box.x, box.x + box.width, box.y, box.y + box.height
            for j in range(i + 1, n_states if self.shared else 0):
                box = views[j]
                if (not is_done[j] and x_steps[j] == x_steps[i] and y_steps[j] == y_steps[i]
                        and max(right, box.x + box.width) - min(left, box.x)
                        < max_steps * x_steps[i]
                        and max(bottom, box.y + box.height) - min(top, box.y)
                        < max_steps * y_steps[i]):
                    left, right = min(left, box.x), max(right, box.x + box.width)
                    top, bottom = min(top, box.y), max(bottom, box.y + box.height)
                    group.boxes[group.count], group.indices[group.count] = box, j
                    group.count, is_done[j] = group.count + 1, True
            group.x = self.make_axis(left, right, x_steps[i], image.width)
            group.y = self.make_axis(top, bottom, y_steps[i], image.height)
            self.describe_group(image, &group, out, contrast)
        return 0

    cdef int describe_group(self, Image *image, const WindowGroup *group, float *out,
                            float *contrast) except -1 nogil:
        cdef CellLayout[MAX_GROUP_SIZE] layouts
        cdef PoolingBuffers buffers
        cdef Axis x = group.x, y = group.y
        cdef Py_ssize_t i, n_cells = self.histograms.n_cells
        cdef double level, votes
        cdef Box box
        for i in range(group.count):
            box = group.boxes[i]
            layouts[i].x = fp_cells((box.x - x.origin) / x.step - 1,
                                    box.width / (x.step * n_cells), n_cells, self.histograms.smooth)
            layouts[i].y = fp_cells((box.y - y.origin) / y.step - 1,
                                    box.height / (y.step * n_cells), n_cells,
                                    self.histograms.smooth)
        self.histograms.allocate_buffers(&image.arena, &buffers, x.count - 2, y.count - 2,
                                         group.count)
        level = resample_region(image, x, y, self.histograms.root, buffers.grid,
                                buffers.stride)
        self.histograms.pool_windows(&buffers, layouts, group.count)
        for i in range(group.count):
            votes = self.build_pyramid(buffers.histograms + i * self.histograms.n_floats,
                                       out + group.indices[i] * self.n_features)
            contrast[group.indices[i]] = votes / max(
                level * layouts[i].x.size * layouts[i].y.size * n_cells * n_cells, 1e-300)
        image.arena.cursor = buffers.cursor
        return 0

    cdef double build_pyramid(self, const float *histogram, float *out) noexcept nogil:
        """Write the normalized pyramid of the finest cells, and return the sum of their votes."""
        cdef Py_ssize_t side, level, k, n_bins = self.histograms.n_bins
        cdef float *block = out
        cdef double votes = 0
        for level in range(self.levels.shape[0]):
            side = self.levels[level]
            self.histograms.merge_cells(histogram, side, block)
            if level == 0:
                votes = compute_sum(block, side * side * n_bins)
            if self.local_norm and votes > MIN_VOTES:
                normalize_locally(block, side, n_bins)
            block += side * side * n_bins
        if not votes > MIN_VOTES:
            memset(out, 0, self.n_view_features * sizeof(float))
            return 0
        cdef float factor = 1 / (compute_sum(out, self.n_view_features) * self.scales.shape[0])
        if self.local_norm:
            for k in range(self.n_view_features):
                out[k] = sqrtf(out[k] * factor)
        else:
            for k in range(self.n_view_features):
                out[k] *= factor
        return votes


@cython.final
cdef class PoseIndexedExtractor(Descriptor):
    """The compiled form of a PoseIndexedHOG, which documents the parameters."""

    cdef CellHistograms histograms
    cdef const double[:, ::1] points
    cdef Py_ssize_t n_patch_cells
    cdef double scale, cell_spacing

    def __cinit__(self, CellHistograms histograms not None, const double[:, ::1] points not None,
                  *, Py_ssize_t n_patch_cells, double patch_side, double scale):
        if not (1 <= points.shape[0] <= MAX_POINTS and points.shape[1] == 3
                and 1 <= n_patch_cells <= MAX_CELLS and histograms.n_cells >= 2):
            raise ValueError(f"Expected 1 to {MAX_POINTS} 3D points and 1 to {MAX_CELLS} cells.")
        self.histograms, self.points, self.n_patch_cells = histograms, points, n_patch_cells
        self.scale = scale
        self.cell_spacing = patch_side / n_patch_cells * histograms.n_cells / scale
        self.n_features = points.shape[0] * n_patch_cells * n_patch_cells * histograms.n_bins

    cdef int describe_faces(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                            bint rotated, float *out, float *contrast) except -1 nogil:
        cdef PoolingBuffers buffers
        cdef Py_ssize_t i, size = self.histograms.size
        cdef double intensity, votes
        # The points cover part of the window. This scales their votes to those of all of it.
        cdef double coverage = (self.n_features / <double>self.histograms.n_bins
                                / (self.histograms.n_cells * self.histograms.n_cells))
        self.histograms.allocate_buffers(&image.arena, &buffers, size, size, 1)
        for i in range(n_states):
            intensity = self.histograms.pool_rotated_window(image, states + i, self.scale,
                                                            &buffers)
            self.sample_patches(buffers.histograms, states[i].angles, out)
            votes = normalize_patches(out, self.points.shape[0],
                                      self.n_features // self.points.shape[0])
            contrast[i] = votes / max(coverage * intensity, 1e-300)
            out += self.n_features
        image.arena.cursor = buffers.cursor
        return 0

    cdef void sample_patches(self, const float *histogram, const double *angles,
                             float *out) noexcept nogil:
        """Interpolate the cells about each point, rotated by yaw and then by pitch."""
        cdef double yaw = angles[0] * M_PI / 180, pitch = angles[1] * M_PI / 180
        cdef double yaw_cos = cos(yaw), yaw_sin = sin(yaw)
        cdef double pitch_cos = cos(pitch), pitch_sin = sin(pitch)
        cdef double cells_per_side = self.histograms.n_cells / self.scale, x, y, depth
        cdef double corner = (self.histograms.n_cells - 1
                              - (self.n_patch_cells - 1) * self.cell_spacing) / 2
        cdef Py_ssize_t point, i, j
        for point in range(self.points.shape[0]):
            x = yaw_cos * self.points[point, 0] + yaw_sin * self.points[point, 2]
            depth = yaw_cos * self.points[point, 2] - yaw_sin * self.points[point, 0]
            y = pitch_cos * self.points[point, 1] + pitch_sin * depth
            x, y = corner + cells_per_side * x, corner + cells_per_side * y
            for i in range(self.n_patch_cells):
                for j in range(self.n_patch_cells):
                    self.interpolate_cell(histogram, x + j * self.cell_spacing,
                                          y + i * self.cell_spacing, out)
                    out += self.histograms.n_bins

    cdef inline void interpolate_cell(self, const float *histogram, double x, double y,
                                      float *out) noexcept nogil:
        cdef Py_ssize_t n_cells = self.histograms.n_cells, k
        cdef Py_ssize_t step = self.histograms.n_vectors * VECTOR_BINS, row_step = n_cells * step
        cdef Py_ssize_t column = floor_and_clamp(x, 0, n_cells - 2)
        cdef Py_ssize_t row = floor_and_clamp(y, 0, n_cells - 2)
        cdef float right = min(max(x - column, 0), 1), lower = min(max(y - row, 0), 1)
        cdef float left = 1 - right, upper = 1 - lower
        cdef const float *cell = histogram + row * row_step + column * step
        cdef const Py_ssize_t *offsets = &self.histograms.bin_offsets[0]
        cdef float[MAX_CELL_FLOATS] blended
        for k in range(step):
            blended[k] = (upper * (left * cell[k] + right * cell[k + step])
                          + lower * (left * cell[k + row_step] + right * cell[k + row_step + step]))
        if self.histograms.has_bin_order:
            for k in range(self.histograms.n_bins):
                out[k] = blended[k]
        else:
            for k in range(self.histograms.n_bins):
                out[k] = blended[offsets[k]]


cdef inline float compute_sum(const float *values, Py_ssize_t n_values) noexcept nogil:
    cdef float[4] lanes = [0, 0, 0, 0]
    cdef Py_ssize_t i, k
    for i in range(n_values // 4):
        for k in range(4):
            lanes[k] += values[4 * i + k]
    for i in range(n_values - n_values % 4, n_values):
        lanes[0] += values[i]
    return lanes[0] + lanes[1] + lanes[2] + lanes[3]


cdef void normalize_locally(float *cells, Py_ssize_t side, Py_ssize_t n_bins) noexcept nogil:
    """Divide each cell by the votes of its 3 x 3 neighborhood, with binomial weights."""
    cdef float[MAX_CELLS * MAX_CELLS] energy, blurred
    cdef float mean = 0, factor
    cdef Py_ssize_t i, j, k, last = side - 1
    for i in range(side * side):
        energy[i] = compute_sum(cells + i * n_bins, n_bins)
        mean += energy[i]
    mean /= side * side
    for i in range(side):
        for j in range(side):
            blurred[i * side + j] = (energy[i * side + max(j - 1, 0)] + 2 * energy[i * side + j]
                                     + energy[i * side + min(j + 1, last)])
    for i in range(side):
        for j in range(side):
            factor = 1 / (blurred[max(i - 1, 0) * side + j] + 2 * blurred[i * side + j]
                          + blurred[min(i + 1, last) * side + j] + 16 * MEAN_ENERGY_FRACTION * mean)
            for k in range(n_bins):
                cells[(i * side + j) * n_bins + k] *= factor


cdef double normalize_patches(float *features, Py_ssize_t n_patches,
                              Py_ssize_t patch_floats) noexcept nogil:
    """Divide each patch by its votes, take square roots, and scale to length 1. Sum the votes."""
    cdef float[MAX_POINTS] energy
    cdef float votes = 0, squared_norm = 0, factor
    cdef Py_ssize_t i, k
    for i in range(n_patches):
        energy[i] = compute_sum(features + i * patch_floats, patch_floats)
        votes += energy[i]
    if not votes > MIN_VOTES:
        memset(features, 0, n_patches * patch_floats * sizeof(float))
        return 0
    cdef float floor_energy = MEAN_ENERGY_FRACTION * votes / n_patches
    for i in range(n_patches):
        squared_norm += energy[i] / (energy[i] + floor_energy)
    for i in range(n_patches):
        factor = 1 / ((energy[i] + floor_energy) * squared_norm)
        for k in range(patch_floats):
            features[k] = sqrtf(features[k] * factor)
        features += patch_floats
    return votes
