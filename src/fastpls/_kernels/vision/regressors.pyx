"""Regressors from a window's features to a stage's outputs, equivariant to a horizontal flip.

A flip permutes the features and changes the sign of some outputs.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport fabsf, isfinite
from libc.stdint cimport int8_t, int16_t
from libc.string cimport memcpy, memset

from fastpls._kernels.arrays cimport Workspace, make_row_major_view
from fastpls._kernels.dispatch cimport apply_rbf, small_gemm
from fastpls._kernels.maps cimport MAP_OK, MAP_OUT_OF_MEMORY, CompiledMap, MapOutput, MapStatus

from .image_kernels cimport FP_PANEL_WIDTH, fp_image_kernels
from .sampling cimport allocate_floats, allocate_scratch, get_image_kernels

import numpy as np

cnp.import_array()

cdef enum:
    MAX_INT8_INPUTS = 8192  # See quantize_inputs in image_kernels.c.
    MAX_LAYERS = 8
    MAX_LAYER_OUTPUTS = 1 << 20

cdef const fp_image_kernels *kernels = get_image_kernels()


cdef int raise_not_finite() except -1 with gil:
    raise ValueError("The pose model holds values that are not finite.")


cdef int check_features(const float[:, ::1] features, Py_ssize_t n_inputs) except -1:
    if features.shape[1] != n_inputs or features.shape[0] == 0:
        raise ValueError(f"features must have 1 or more rows of {n_inputs} values.")
    return 0


cdef class Regressor:
    """Maps rows of `n_inputs` floats to rows of `n_outputs`, and to a residual if it has one."""

    cdef int predict_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                          double *residuals, Arena *arena) except -1 nogil:
        """`residuals` may be NULL, and must be unless `has_residual`.

        The caller restores the arena's cursor.
        """
        with gil:
            raise NotImplementedError

    def predict(self, const float[:, ::1] features not None):
        """Return the outputs, and the residuals or None."""
        check_features(features, self.n_inputs)
        cdef cnp.ndarray out = np.empty((features.shape[0], self.n_outputs), np.float32)
        cdef cnp.ndarray residuals = np.empty(features.shape[0])
        cdef Workspace workspace = Workspace()
        with nogil:
            self.predict_rows(&features[0, 0], features.shape[0], <float *>out.data,
                              <double *>residuals.data if self.has_residual else NULL,
                              &workspace.arena)
        return out, residuals if self.has_residual else None


@cython.final
cdef class MapRegressor(Regressor):
    """Any float32 PLS map. Given a flip, it averages each row's result with the flipped row's."""

    cdef CompiledMap map
    cdef bint averages_flip
    cdef const Py_ssize_t[::1] flip_order
    cdef const float[::1] flip_signs

    def __cinit__(self, CompiledMap map not None, flip_order, flip_signs):
        self.map, self.n_inputs, self.n_outputs = map, map.n_inputs, map.n_outputs
        self.has_residual, self.averages_flip = map.n_basis >= 0, flip_signs is not None
        if not map.is_float32 or self.n_outputs < 1:
            raise ValueError("A stage's map must be float32 and have at least one output.")
        if self.averages_flip:
            self.flip_order = check_permutation(flip_order, self.n_inputs)
            self.flip_signs = np.array(flip_signs, np.float32)
            if self.flip_signs.shape[0] != self.n_outputs:
                raise ValueError(f"flip_signs must have {self.n_outputs} values.")

    cdef int apply_map(self, const float *features, Py_ssize_t n_rows, float *out,
                       double *residuals, Arena *arena) except -1 nogil:
        cdef MapStatus status = self.map.map_samples(
            make_row_major_view(features, n_rows, self.n_inputs, self.n_inputs),
            MapOutput(out, NULL, residuals), arena)
        if status == MAP_OUT_OF_MEMORY:
            with gil:
                raise MemoryError("Could not allocate the scratch memory of a pose stage.")
        return 0 if status == MAP_OK else raise_not_finite()

    cdef int predict_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                          double *residuals, Arena *arena) except -1 nogil:
        if not self.averages_flip:
            return self.apply_map(features, n_rows, out, residuals, arena)
        cdef Py_ssize_t i, j, p = self.n_inputs, k = self.n_outputs
        cdef double *both_residuals = <double *>allocate_scratch(arena, 2 * n_rows, sizeof(double))
        cdef float *both_features = allocate_floats(arena, 2 * n_rows * p)
        cdef float *both_outputs = allocate_floats(arena, 2 * n_rows * k)
        memcpy(both_features, features, n_rows * p * sizeof(float))
        for i in range(n_rows):
            for j in range(p):
                both_features[(n_rows + i) * p + j] = features[i * p + self.flip_order[j]]
        self.apply_map(both_features, 2 * n_rows, both_outputs,
                       NULL if residuals == NULL else both_residuals, arena)
        for i in range(n_rows):
            for j in range(k):
                out[i * k + j] = (both_outputs[i * k + j]
                                  + self.flip_signs[j] * both_outputs[(n_rows + i) * k + j]) / 2
            if residuals != NULL:
                residuals[i] = (both_residuals[i] + both_residuals[n_rows + i]) / 2
        return 0


cdef check_permutation(order, Py_ssize_t length):
    order = np.ascontiguousarray(order, np.intp)
    if not np.array_equal(np.sort(order), np.arange(length)):
        raise ValueError(f"flip_order must be a permutation of the {length} features.")
    return order


@cython.final
cdef class Int8Matrix:
    """A matrix of int8 values with one float scale for each row, packed for `multiply_int8`."""

    cdef readonly Py_ssize_t n_rows, n_columns
    cdef Py_ssize_t n_padded_rows, n_padded_columns
    cdef const int8_t[::1] panels
    cdef const float[::1] row_scales

    def __cinit__(self, const int8_t[:, :] values not None, const float[::1] row_scales not None):
        self.n_rows, self.n_columns, self.row_scales = values.shape[0], values.shape[1], row_scales
        if not (0 < self.n_rows == row_scales.shape[0] and 0 < self.n_columns <= MAX_INT8_INPUTS):
            raise ValueError(f"An int8 matrix needs 1 to {MAX_INT8_INPUTS} columns, 1 or more "
                             "rows, and one scale for each row.")
        self.n_padded_rows = (self.n_rows + FP_PANEL_WIDTH - 1) & -FP_PANEL_WIDTH
        self.n_padded_columns = (self.n_columns + 7) & -8
        padded = np.zeros((self.n_padded_rows, self.n_padded_columns), np.int8)
        padded[:self.n_rows, :self.n_columns] = values
        self.panels = padded.reshape(-1, FP_PANEL_WIDTH, self.n_padded_columns // 2, 2).swapaxes(
            1, 2).ravel()

    cdef void multiply(self, float *x, float *out) noexcept nogil:
        """Write the product with `x`. Both vectors have the padded lengths."""
        cdef int16_t[MAX_INT8_INPUTS] scratch
        cdef const float *row_scales = &self.row_scales[0]
        cdef Py_ssize_t i
        memset(x + self.n_columns, 0, (self.n_padded_columns - self.n_columns) * sizeof(float))
        kernels.multiply_int8(&self.panels[0], self.n_padded_rows // FP_PANEL_WIDTH, x,
                              self.n_padded_columns, out, scratch)
        for i in range(self.n_rows):
            out[i] *= row_scales[i]


@cython.final
cdef class ParityBlock:
    """The compiled form of a ParityMap, which documents the parameters."""

    cdef Int8Matrix projection, landmarks
    cdef const float[::1] projection_intercept, intercept
    cdef const float[:, ::1] coef
    cdef Py_ssize_t n_outputs

    def __cinit__(self, Int8Matrix projection not None, const float[::1] projection_intercept,
                  Int8Matrix landmarks not None, const float[:, ::1] coef,
                  const float[::1] intercept, Py_ssize_t n_outputs):
        self.projection, self.projection_intercept = projection, projection_intercept
        self.landmarks, self.coef, self.intercept = landmarks, coef, intercept
        self.n_outputs = n_outputs
        if (projection_intercept is None or coef is None or intercept is None
                or not projection.n_rows == projection_intercept.shape[0] == landmarks.n_columns
                or not 0 <= n_outputs <= coef.shape[0] == intercept.shape[0]
                or coef.shape[1] != landmarks.n_rows):
            raise ValueError("The shapes of a symmetric map's arrays do not match.")

    cdef double compute_dots(self, float *folded, float *scores, float *dots) noexcept nogil:
        """Write the scores' dot products with the landmarks, and return their squared norm."""
        cdef double squared_norm = 0
        cdef Py_ssize_t i
        self.projection.multiply(folded, scores)
        for i in range(self.projection.n_rows):
            scores[i] += self.projection_intercept[i]
            squared_norm += scores[i] * scores[i]
        self.landmarks.multiply(scores, dots)
        return squared_norm

    cdef double compute_outputs(self, const float *kernel_row, float *values) noexcept nogil:
        """Write the outputs, and return the part of k(x, x) that this block's subspace explains."""
        cdef Py_ssize_t i, n_rows = self.coef.shape[0], n_landmarks = self.coef.shape[1]
        cdef double explained = 0
        if n_rows:
            small_gemm(1, n_rows, n_landmarks, kernel_row, n_landmarks, &self.coef[0, 0],
                       n_landmarks, values, n_rows)
        for i in range(n_rows):
            values[i] += self.intercept[i]
        for i in range(self.n_outputs, n_rows):
            explained += values[i] * values[i] if i < n_rows - 1 else values[i]
        return explained


@cython.final
cdef class SymmetricRegressor(Regressor):
    """The compiled form of a SymmetricKernelMap, which documents the parameters."""

    cdef ParityBlock even, odd
    cdef const int[::1] left_indices, right_indices
    cdef const Py_ssize_t[::1] output_order  # The even outputs' indices, then the odd ones'.
    cdef const float[::1] landmark_norms
    cdef Py_ssize_t buffer_floats

    def __cinit__(self, ParityBlock even not None, ParityBlock odd not None,
                  const float[::1] landmark_norms not None, flip_order, flip_signs):
        self.even, self.odd, self.landmark_norms = even, odd, landmark_norms
        self.n_inputs, self.n_outputs = len(flip_order), len(flip_signs)
        flip_order = check_permutation(flip_order, self.n_inputs)
        left_indices = np.flatnonzero(np.arange(self.n_inputs) <= flip_order)
        self.left_indices = left_indices.astype(np.intc)
        self.right_indices = flip_order[left_indices].astype(np.intc)
        self.output_order = np.argsort(np.less(flip_signs, 0), stable=True)
        self.has_residual = even.coef.shape[0] > even.n_outputs
        if not (len(left_indices) == even.projection.n_columns == odd.projection.n_columns
                and landmark_norms.shape[0] == even.landmarks.n_rows == odd.landmarks.n_rows
                and 0 < self.n_outputs == even.n_outputs + odd.n_outputs):
            raise ValueError("The even and odd blocks of a symmetric map do not match.")
        self.buffer_floats = FP_PANEL_WIDTH + max(
            self.n_inputs, even.projection.n_rows, odd.projection.n_rows, landmark_norms.shape[0],
            even.coef.shape[0], odd.coef.shape[0]) & -16

    cdef double predict_row(self, const float *features, float *out,
                            float *buffers) noexcept nogil:
        """Write the outputs and return the residual. `buffers` holds 3 x buffer_floats."""
        cdef float *even_values = buffers
        cdef float *odd_values = buffers + self.buffer_floats
        cdef float *scratch = buffers + 2 * self.buffer_floats
        cdef const float *norms = &self.landmark_norms[0]
        cdef const int *left = &self.left_indices[0]
        cdef const int *right = &self.right_indices[0]
        cdef Py_ssize_t i, n_landmarks = self.landmark_norms.shape[0]
        for i in range(self.left_indices.shape[0]):
            even_values[i] = features[left[i]] + features[right[i]]
            odd_values[i] = features[left[i]] - features[right[i]]
        cdef double squared_norm = (self.even.compute_dots(even_values, scratch, even_values)
                                    + self.odd.compute_dots(odd_values, scratch, odd_values))
        # The sum is the dot product with a landmark, and the difference with its mirror image.
        replace_by_sum_and_difference(even_values, odd_values, n_landmarks)
        apply_rbf(n_landmarks, even_values, norms, squared_norm, 1, even_values)
        apply_rbf(n_landmarks, odd_values, norms, squared_norm, 1, odd_values)
        replace_by_sum_and_difference(even_values, odd_values, n_landmarks)
        cdef double residual = 1 - self.even.compute_outputs(even_values, scratch)
        for i in range(self.even.n_outputs):
            out[self.output_order[i]] = scratch[i]
        residual -= self.odd.compute_outputs(odd_values, scratch)
        for i in range(self.odd.n_outputs):
            out[self.output_order[self.even.n_outputs + i]] = scratch[i]
        return residual

    cdef int predict_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                          double *residuals, Arena *arena) except -1 nogil:
        cdef float *buffers = allocate_floats(arena, 3 * self.buffer_floats)
        cdef double residual, total = 0
        cdef Py_ssize_t i
        for i in range(n_rows):
            residual = self.predict_row(features + i * self.n_inputs, out + i * self.n_outputs,
                                        buffers)
            total += residual
            if residuals != NULL:
                residuals[i] = max(residual, 0)
        for i in range(n_rows * self.n_outputs):
            total += out[i]
        return 0 if isfinite(total) else raise_not_finite()


@cython.final
cdef class CompiledLayer:
    """The compiled form of a RectifierLayer, which documents the parameters."""

    cdef const int[:, :, ::1] input_indices
    cdef Int8Matrix even, odd
    cdef const float[::1] intercept
    cdef Py_ssize_t min_inputs, n_outputs, buffer_floats

    def __cinit__(self, const int[:, :, ::1] input_indices not None, Int8Matrix even not None,
                  Int8Matrix odd not None, const float[::1] intercept not None):
        self.input_indices, self.intercept = input_indices, intercept
        self.even, self.odd = even, odd
        self.n_outputs = input_indices.shape[0] * 2 * even.n_rows
        if not (0 < self.n_outputs <= MAX_LAYER_OUTPUTS and input_indices.shape[1] == 2
                and input_indices.shape[2] == even.n_columns == odd.n_columns
                and intercept.shape[0] == even.n_rows == odd.n_rows
                and np.min(input_indices) >= 0):
            raise ValueError("The shapes or the input_indices of a layer do not match.")
        self.min_inputs = int(np.max(input_indices)) + 1
        self.buffer_floats = max(even.n_padded_rows, even.n_padded_columns)

    cdef void apply(self, const float *inputs, float *out, float *buffers) noexcept nogil:
        """Write the outputs of one row. `buffers` holds 2 x buffer_floats."""
        cdef Py_ssize_t patch, i, n_pairs = self.even.n_columns, n_filters = self.even.n_rows
        cdef float *even_values = buffers
        cdef float *odd_values = buffers + self.buffer_floats
        cdef const float *intercept = &self.intercept[0]
        cdef const int *indices
        cdef float left, right
        for patch in range(self.input_indices.shape[0]):
            indices = &self.input_indices[patch, 0, 0]
            for i in range(n_pairs):
                left, right = inputs[indices[i]], inputs[indices[n_pairs + i]]
                even_values[i], odd_values[i] = left + right, left - right
            self.even.multiply(even_values, even_values)
            self.odd.multiply(odd_values, odd_values)
            for i in range(n_filters):
                left = even_values[i] + intercept[i] + odd_values[i]
                right = even_values[i] + intercept[i] - odd_values[i]
                # max(x, 0) without a branch, which also keeps a NaN.
                out[i], out[n_filters + i] = (left + fabsf(left)) / 2, (right + fabsf(right)) / 2
            out += 2 * n_filters


@cython.final
cdef class LayerSequence:
    """Layers that run in order, on rows of `n_inputs` floats."""

    cdef tuple layers
    cdef void *layer_pointers[MAX_LAYERS]  # For access without the GIL.
    cdef Py_ssize_t n_layers, n_inputs, n_outputs, buffer_floats

    def __cinit__(self, tuple layers not None, Py_ssize_t n_inputs):
        cdef CompiledLayer layer
        if not 1 <= len(layers) <= MAX_LAYERS:
            raise ValueError(f"A stage may have 1 to {MAX_LAYERS} layers, got {len(layers)}.")
        self.layers, self.n_inputs, self.n_outputs = layers, n_inputs, n_inputs
        for layer in layers:
            if layer is None or layer.min_inputs > self.n_outputs:
                raise ValueError(f"A layer's input_indices do not match {self.n_outputs} inputs.")
            self.layer_pointers[self.n_layers] = <void *>layer
            self.n_layers += 1
            self.n_outputs = layer.n_outputs
            self.buffer_floats = max(self.buffer_floats, layer.buffer_floats, layer.n_outputs)

    cdef int transform_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                            Arena *arena) except -1 nogil:
        cdef Py_ssize_t row, i, size = self.buffer_floats
        # Two buffers for a layer's own use, then two that hold the outputs in turn.
        cdef float *buffers = allocate_floats(arena, 4 * size)
        cdef const float *inputs
        cdef float *outputs
        for row in range(n_rows):
            inputs = features + row * self.n_inputs
            for i in range(self.n_layers):
                outputs = buffers + (2 + i % 2) * size
                (<CompiledLayer>self.layer_pointers[i]).apply(inputs, outputs, buffers)
                inputs = outputs
            memcpy(out + row * self.n_outputs, inputs, self.n_outputs * sizeof(float))
        return 0

    def transform(self, const float[:, ::1] features not None):
        """Return the last layer's outputs."""
        check_features(features, self.n_inputs)
        cdef cnp.ndarray out = np.empty((features.shape[0], self.n_outputs), np.float32)
        cdef Workspace workspace = Workspace()
        with nogil:
            self.transform_rows(&features[0, 0], features.shape[0], <float *>out.data,
                                &workspace.arena)
        return out


@cython.final
cdef class LayeredRegressor(Regressor):
    """A regressor on the outputs of layers."""

    cdef LayerSequence layers
    cdef Regressor regressor

    def __cinit__(self, LayerSequence layers not None, Regressor regressor not None):
        if layers.n_outputs != regressor.n_inputs:
            raise ValueError(f"The last layer's {layers.n_outputs} outputs do not match the "
                             f"regressor's {regressor.n_inputs} inputs.")
        self.layers, self.regressor, self.has_residual = layers, regressor, regressor.has_residual
        self.n_inputs, self.n_outputs = layers.n_inputs, regressor.n_outputs

    cdef int predict_rows(self, const float *features, Py_ssize_t n_rows, float *out,
                          double *residuals, Arena *arena) except -1 nogil:
        cdef float *activations = allocate_floats(arena, n_rows * self.layers.n_outputs)
        self.layers.transform_rows(features, n_rows, activations, arena)
        return self.regressor.predict_rows(activations, n_rows, out, residuals, arena)


cdef inline void replace_by_sum_and_difference(float *first, float *second,
                                               Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        first[i], second[i] = first[i] + second[i], first[i] - second[i]
