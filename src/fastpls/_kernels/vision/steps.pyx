"""The steps of the pose pipeline. Each describes a face's window and updates its state."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, cos, exp, fabs, powf, sin, sqrt
from libc.string cimport memset

from fastpls._kernels.arrays cimport Arena, ArenaBlock
from fastpls._kernels.dispatch cimport small_gemm
from fastpls._kernels.parallel cimport check_signals_periodically

from .descriptors cimport Descriptor
from .regressors cimport Regressor
from .sampling cimport (Box, allocate_floats, allocate_scratch, get_states, make_image,
                        release_image, transform_and_clip_box)

import numpy as np

cnp.import_array()

cdef enum:
    MAX_BATCH_SIZE = 256  # Windows whose features exist at one time.
    N_BOX_OUTPUTS = 4  # dx, dy, log scale, rotation
    MAX_UPDATE_OUTPUTS = 8  # Then up to 3 angles, and a score.

cdef double OPERATIONS_PER_FEATURE = 100  # For the interval between signal checks.


# One row for each window. `residuals` may be NULL.
cdef struct StageResults:
    float *outputs
    float *contrast
    double *residuals


@cython.final
cdef class CompiledStage:
    """A descriptor and a regressor. With `rotated`, windows follow the state's rotation."""

    cdef Descriptor descriptor
    cdef readonly Regressor regressor
    cdef bint rotated

    def __cinit__(self, Descriptor descriptor not None, Regressor regressor not None, *,
                  bint rotated):
        if regressor.n_inputs != descriptor.n_features:
            raise ValueError(f"The descriptor has {descriptor.n_features} features, but the "
                             f"regressor has {regressor.n_inputs} inputs.")
        self.descriptor, self.regressor, self.rotated = descriptor, regressor, rotated

    cdef int evaluate_windows(self, Image *image, const FaceState *states, Py_ssize_t n_states,
                              StageResults results) except -1 nogil:
        cdef Py_ssize_t start = 0, count, n_features = self.descriptor.n_features
        cdef ArenaBlock *cursor = image.arena.cursor
        cdef float *features
        cdef double work = 0
        while start < n_states:
            count = min(MAX_BATCH_SIZE, n_states - start)
            features = allocate_floats(&image.arena, count * n_features)
            self.descriptor.describe_faces(image, states + start, count, self.rotated, features,
                                           results.contrast + start)
            self.regressor.predict_rows(
                features, count, results.outputs + start * self.regressor.n_outputs,
                NULL if results.residuals == NULL else results.residuals + start, &image.arena)
            image.arena.cursor = cursor
            check_signals_periodically(&work, OPERATIONS_PER_FEATURE * count * n_features)
            start += count
        return 0


cdef void move_state(FaceState *state, const double *offsets, const Image *image) noexcept nogil:
    """Apply (dx, dy, scale, rotation), with the shift in pixels along the window's own axes."""
    cdef double cosine = cos(state.rotation), sine = sin(state.rotation)
    state.box = transform_and_clip_box(state.box, cosine * offsets[0] - sine * offsets[1],
                                       sine * offsets[0] + cosine * offsets[1], offsets[2], image)
    state.rotation += offsets[3]


cdef class Step:
    """One step of the pipeline."""

    cdef int update_state(self, Image *image, FaceState *state) except -1 nogil:
        with gil:
            raise NotImplementedError

    def update_states(self, cnp.ndarray pixels, cnp.ndarray states, *, bint bgr):
        """Apply the step to each state, in place."""
        cdef Image image = make_image(pixels, bgr)
        cdef FaceState *rows = get_states(states)
        cdef Py_ssize_t i, n_states = states.shape[0]
        try:
            with nogil:
                for i in range(n_states):
                    self.update_state(&image, rows + i)
        finally:
            release_image(&image)


@cython.final
cdef class UpdateStep(Step):
    """Adds a stage's outputs, each limited to `max_update`, to the state.

    They are a shift in box sides, the logarithm of a scale, and optionally a rotation in radians.
    A refiner's continue with pose angles in radians, and a score.
    """

    cdef CompiledStage stage
    cdef double max_update
    cdef bint is_refiner

    def __cinit__(self, CompiledStage stage not None, double max_update):
        cdef Py_ssize_t n_outputs = stage.regressor.n_outputs
        self.stage, self.max_update, self.is_refiner = stage, max_update, n_outputs > N_BOX_OUTPUTS
        self.n_angles = max(n_outputs - N_BOX_OUTPUTS - 1, 0)
        self.n_operations = OPERATIONS_PER_FEATURE * stage.descriptor.n_features
        if not (3 <= n_outputs <= MAX_UPDATE_OUTPUTS and 0 <= max_update <= 10):
            raise ValueError(f"An update needs 3 to {MAX_UPDATE_OUTPUTS} outputs and max_update "
                             f"from 0 to 10, got {n_outputs} and {max_update}.")

    cdef int update_state(self, Image *image, FaceState *state) except -1 nogil:
        cdef float[MAX_UPDATE_OUTPUTS] outputs
        cdef float contrast
        cdef Py_ssize_t i
        cdef double side = sqrt(state.box.width * state.box.height)
        cdef StageResults results = StageResults(&outputs[0], &contrast, NULL)
        if self.stage.regressor.has_residual:
            results.residuals = &state.residual
        memset(outputs, 0, sizeof(outputs))
        self.stage.evaluate_windows(image, state, 1, results)
        if self.is_refiner:
            state.score, state.contrast = outputs[N_BOX_OUTPUTS + self.n_angles], contrast
        state.previous_box = state.box
        if contrast == 0:
            return 0
        for i in range(N_BOX_OUTPUTS + self.n_angles):
            outputs[i] = min(max(outputs[i], -self.max_update), self.max_update)
        cdef double[4] offsets = [outputs[0] * side, outputs[1] * side, exp(outputs[2]), outputs[3]]
        move_state(state, offsets, image)
        for i in range(self.n_angles):
            state.angles[i] += outputs[N_BOX_OUTPUTS + i] * 180 / M_PI
        return 0


@cython.final
cdef class LabelDecoder:
    """The compiled form of a LabelDistributionEncoder, which documents the parameters."""

    cdef const float[:, ::1] grid_poses, basis
    cdef double exponent, cutoff

    def __cinit__(self, const float[:, ::1] grid_poses not None, const float[:, ::1] basis not None,
                  *, double exponent, double cutoff):
        if not (0 < grid_poses.shape[0] == basis.shape[0] and basis.shape[1] > 0):
            raise ValueError("grid_poses and basis must have the same number of rows, at least 1.")
        self.grid_poses, self.basis = grid_poses, basis
        self.exponent, self.cutoff = exponent, cutoff

    cdef int decode(self, const float *coefficients, double *angles, Arena *arena) except -1 nogil:
        """Write the mean grid pose, weighted by a high power of the label distribution."""
        cdef Py_ssize_t i, j, n_poses = self.basis.shape[0], n_angles = self.grid_poses.shape[1]
        cdef float *distribution = allocate_floats(arena, n_poses)
        cdef float peak = -INFINITY, weight, inverse_peak
        cdef double total = 0
        small_gemm(1, n_poses, self.basis.shape[1], coefficients, self.basis.shape[1],
                   &self.basis[0, 0], self.basis.shape[1], distribution, n_poses)
        for i in range(n_poses):
            peak = max(peak, distribution[i])
        memset(angles, 0, n_angles * sizeof(double))
        inverse_peak = 1 / peak if 1e-30 < peak < INFINITY else 0
        for i in range(n_poses):
            if distribution[i] * inverse_peak > self.cutoff:
                weight = powf(distribution[i] * inverse_peak, self.exponent)
                total += weight
                for j in range(n_angles):
                    angles[j] += weight * self.grid_poses[i, j]
        for j in range(n_angles if total > 0 else 0):
            angles[j] /= total
        return 0


@cython.final
cdef class SearchStep(Step):
    """Estimates the pose from the candidate windows of least residual.

    PoseModel and AlignmentParams document the parameters.
    """

    cdef CompiledStage stage
    cdef LabelDecoder decoder
    cdef const double[:, ::1] windows
    cdef Py_ssize_t n_averaged_windows
    cdef double min_contrast_ratio, previous_box_distance

    def __cinit__(self, CompiledStage stage not None, LabelDecoder decoder,
                  const double[:, ::1] windows not None, *, Py_ssize_t n_averaged_windows,
                  double min_contrast_ratio, double previous_box_distance):
        self.stage, self.decoder, self.windows = stage, decoder, windows
        self.n_averaged_windows = max(n_averaged_windows, 1)
        self.min_contrast_ratio = min(min_contrast_ratio, 1)
        self.previous_box_distance = previous_box_distance
        self.n_angles = stage.regressor.n_outputs
        self.n_operations = OPERATIONS_PER_FEATURE * stage.descriptor.n_features * windows.shape[0]
        if decoder is not None:
            self.n_angles = decoder.grid_poses.shape[1]
            if decoder.basis.shape[1] != stage.regressor.n_outputs - 1:
                raise ValueError("The label encoder does not match the pose regressor's outputs.")
        if not (1 <= self.n_angles <= 3 and stage.regressor.has_residual and windows.shape[0] >= 1
                and windows.shape[1] == 3 and np.isfinite(windows).all()
                and 0 <= min_contrast_ratio and 0 <= previous_box_distance):
            raise ValueError("The pose regressor needs 1 to 3 angles, a residual, finite windows "
                             "(dx, dy, scale) and non-negative thresholds.")

    cdef Py_ssize_t list_candidates(self, const Image *image, const FaceState *state,
                                    FaceState *out) noexcept nogil:
        """Write the windows about the box, then the previous box if it is distant. Count them."""
        cdef Py_ssize_t i, n_windows = self.windows.shape[0]
        cdef Box box = state.box, previous = state.previous_box
        cdef double[4] offsets = [0, 0, 1, 0]
        for i in range(n_windows):
            offsets[0], offsets[1] = self.windows[i, 0] * box.width, self.windows[i, 1] * box.width
            offsets[2], out[i] = self.windows[i, 2], state[0]
            move_state(out + i, offsets, image)
        cdef double growth = previous.width - box.width
        cdef double dx = previous.x - box.x + growth / 2
        cdef double dy = previous.y - box.y + (previous.height - box.height) / 2
        # The previous box is moved closer by the distance at which it stops being a candidate,
        # so that the result is continuous there.
        cdef double fraction = 1 - self.previous_box_distance * box.width / max(
            fabs(dx), fabs(dy), fabs(growth), 1e-9)
        if not fraction > 0:
            return n_windows
        out[n_windows] = state[0]
        out[n_windows].box = transform_and_clip_box(box, fraction * dx, fraction * dy,
                                                    1 + fraction * growth / box.width, image)
        return n_windows + 1

    cdef void average_best_windows(self, const FaceState *candidates, Py_ssize_t n_candidates,
                                   StageResults results, FaceState *state,
                                   float *mean_outputs) noexcept nogil:
        """Average the outputs of least residual. The state takes the best window's box."""
        cdef Py_ssize_t i, best, n_used = 0, n_outputs = self.stage.regressor.n_outputs
        cdef double max_contrast = 0
        for i in range(n_candidates):
            max_contrast = max(max_contrast, results.contrast[i])
        memset(mean_outputs, 0, n_outputs * sizeof(float))
        while n_used < self.n_averaged_windows:
            best = -1
            for i in range(n_candidates):  # A nearly flat window can lie close to any subspace.
                if results.contrast[i] >= self.min_contrast_ratio * max_contrast and (
                        best < 0 or results.residuals[i] < results.residuals[best]):
                    best = i
            if best < 0:
                break
            if n_used == 0:
                state.residual, state.contrast = results.residuals[best], results.contrast[best]
                if max_contrast > 0:
                    state.box = candidates[best].box
            for i in range(n_outputs):
                mean_outputs[i] += results.outputs[best * n_outputs + i]
            results.contrast[best], n_used = -1, n_used + 1
        for i in range(n_outputs):
            mean_outputs[i] /= n_used

    cdef int update_state(self, Image *image, FaceState *state) except -1 nogil:
        cdef Py_ssize_t i, n_outputs = self.stage.regressor.n_outputs
        cdef Py_ssize_t capacity = self.windows.shape[0] + 1
        cdef Arena *arena = &image.arena
        cdef ArenaBlock *cursor = arena.cursor
        cdef FaceState *candidates = <FaceState *>allocate_scratch(arena, capacity,
                                                                   sizeof(FaceState))
        cdef StageResults results = StageResults(
            allocate_floats(arena, capacity * n_outputs), allocate_floats(arena, capacity),
            <double *>allocate_scratch(arena, capacity, sizeof(double)))
        cdef float *mean_outputs = allocate_floats(arena, n_outputs)
        cdef Py_ssize_t n_candidates = self.list_candidates(image, state, candidates)
        self.stage.evaluate_windows(image, candidates, n_candidates, results)
        self.average_best_windows(candidates, n_candidates, results, state, mean_outputs)
        state.score = mean_outputs[n_outputs - 1]
        if self.decoder is not None:
            self.decoder.decode(mean_outputs, state.angles, arena)
        else:
            for i in range(n_outputs):
                state.angles[i] = mean_outputs[i]
        arena.cursor = cursor
        return 0
