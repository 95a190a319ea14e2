"""The pose pipeline, from a box or a previous state to angles and a confidence, without the GIL."""

cimport cython
cimport numpy as cnp
from libc.math cimport M_PI, asin, atan2, cos, exp, fabs, isfinite, pow, sin, sqrt
from libc.string cimport memcpy, memset

from fastpls._kernels.parallel cimport check_signals_periodically

from .sampling cimport (Box, FaceState, Image, check_boxes_in_image, get_boxes, get_states,
                        make_image, release_image, transform_and_clip_box)
from .steps cimport Step, move_state

import numpy as np

from .sampling import FACE_STATE

cnp.import_array()

cdef enum:
    MAX_STEPS = 32

# Tracking first tries its last step alone. That result stands if the step changed the box by under
# this fraction of its width, each angle by under this many degrees, and the score by under this.
cdef double MAX_SETTLED_SHIFT = 0.035
cdef double MAX_SETTLED_DEGREES = 3
cdef double MAX_SETTLED_SCORE_LOSS = 0.05
# A face that moved further than this fraction of its width may be only partly realigned.
cdef double MAX_TRACKED_SHIFT = 0.1
# A given box that agrees with the aligned one is a second estimate of it, of up to this weight.
cdef double MAX_INITIAL_BOX_WEIGHT = 0.4

cdef enum Mode:
    ALIGNED
    UNALIGNED
    TRACKED


cdef double compute_relative_shift(Box box, Box previous) noexcept nogil:
    return max(fabs(box.x - previous.x), fabs(box.y - previous.y),
               fabs(box.width - previous.width)) / previous.width


cdef Box blend_boxes(Box box, Box initial, double radius, const Image *image) noexcept nogil:
    """Move `box` towards `initial`, by a fraction that falls to 0 at `radius` widths apart."""
    cdef double growth = initial.width - box.width, dx = initial.x - box.x + growth / 2
    cdef double dy = initial.y - box.y + (initial.height - box.height) / 2
    cdef double distance = max(fabs(dx), fabs(dy), fabs(growth)) / (radius * box.width)
    if not distance < 1:
        return box
    cdef double weight = MAX_INITIAL_BOX_WEIGHT * (1 - distance * distance)
    return transform_and_clip_box(box, weight * dx, weight * dy, 1 + weight * growth / box.width,
                                  image)


cdef bint is_settled(const FaceState *state, const FaceState *previous) noexcept nogil:
    cdef double shift = compute_relative_shift(state.box, previous.box)
    cdef double degrees = fabs(state.rotation - previous.rotation) * 180 / M_PI
    cdef Py_ssize_t i
    for i in range(3):
        degrees = max(degrees, fabs(state.angles[i] - previous.angles[i]))
    return (shift < MAX_SETTLED_SHIFT and degrees < MAX_SETTLED_DEGREES
            and previous.score - state.score < MAX_SETTLED_SCORE_LOSS)


@cython.final
cdef class StepSequence:
    """Steps that run in order.

    After the first `n_box_steps`, the box moves back towards the initial box, if that lies within
    `initial_box_radius` widths.
    """

    cdef tuple steps
    cdef void *step_pointers[MAX_STEPS]  # For access without the GIL.
    cdef Py_ssize_t n_steps, n_box_steps, n_angles
    cdef double n_operations, initial_box_radius

    def __cinit__(self, tuple steps not None, Py_ssize_t n_box_steps=0,
                  double initial_box_radius=0):
        cdef Step step
        if not 0 <= initial_box_radius <= 1:
            raise ValueError(f"initial_box_radius must be from 0 to 1, got {initial_box_radius}.")
        self.steps, self.n_box_steps = steps, n_box_steps
        self.initial_box_radius = initial_box_radius
        for step in steps:
            if step is None or self.n_steps == MAX_STEPS:
                raise ValueError(f"A pose model may have at most {MAX_STEPS} stages.")
            self.step_pointers[self.n_steps] = <void *>step
            self.n_steps += 1
            self.n_angles = max(self.n_angles, step.n_angles)
            self.n_operations += step.n_operations

    cdef int update_state(self, Image *image, FaceState *state) except -1 nogil:
        cdef Py_ssize_t i
        cdef Box initial_box = state.box
        state.previous_box = state.box
        for i in range(self.n_steps):
            if i == self.n_box_steps and self.initial_box_radius > 0:
                state.box = blend_boxes(state.box, initial_box, self.initial_box_radius, image)
            (<Step>self.step_pointers[i]).update_state(image, state)
        return 0


@cython.final
cdef class PosePipeline:
    """The compiled form of a PoseModel, which documents the parameters."""

    cdef StepSequence aligned_steps, unaligned_steps, tracking_steps, settled_steps
    cdef readonly Py_ssize_t n_angles
    cdef bint rotated
    cdef double box_aspect, retry_threshold, retry_exponent
    cdef double intercept, residual_coef, score_coef, min_contrast
    cdef const double[:, ::1] retry_offsets, yaw_calibration

    def __cinit__(self, *, StepSequence aligned_steps not None,
                  StepSequence unaligned_steps not None, StepSequence tracking_steps not None,
                  StepSequence settled_steps not None,
                  bint rotated, double box_aspect, tuple confidence_params,
                  const double[:, ::1] retry_offsets not None, double retry_threshold,
                  double retry_exponent, const double[:, ::1] yaw_calibration not None):
        self.aligned_steps, self.unaligned_steps = aligned_steps, unaligned_steps
        self.tracking_steps, self.rotated, self.box_aspect = tracking_steps, rotated, box_aspect
        self.settled_steps = settled_steps
        self.intercept, self.residual_coef, self.score_coef, self.min_contrast = confidence_params
        self.retry_offsets, self.retry_threshold = retry_offsets, retry_threshold
        self.retry_exponent, self.yaw_calibration = retry_exponent, yaw_calibration
        self.n_angles = 3 if rotated else aligned_steps.n_angles
        if not (retry_offsets.shape[1] == 4 and retry_offsets.shape[0] <= MAX_STEPS
                and yaw_calibration.shape[1] == 2 and np.isfinite(retry_offsets).all()
                and (box_aspect == 0 or 1e-3 < box_aspect < 1e3)):
            raise ValueError("retry_offsets, yaw_calibration or box_aspect is invalid.")

    cdef double compute_confidence(self, const FaceState *state) noexcept nogil:
        cdef double contrast_factor = max(min(state.contrast / self.min_contrast, 1), 0)
        return contrast_factor / (1 + exp(-self.intercept - self.residual_coef * state.residual
                                          - self.score_coef * state.score))

    cdef FaceState make_initial_state(self, const Image *image, Box box) noexcept nogil:
        """Return an upright state whose box has the same center and area, and `box_aspect`."""
        cdef FaceState state
        cdef double width = sqrt(box.width * box.height * self.box_aspect)
        memset(&state, 0, sizeof(state))
        state.box = box
        if self.box_aspect:
            state.box.width, state.box.height = width, width / self.box_aspect
            state.box = transform_and_clip_box(state.box, (box.width - state.box.width) / 2,
                                               (box.height - state.box.height) / 2, 1, image)
        return state

    cdef double estimate_aligned(self, Image *image, Box box, FaceState *state) except -1 nogil:
        """Write the most confident state from the box and the retries. Return its confidence."""
        cdef FaceState initial = self.make_initial_state(image, box), retry
        cdef double side = sqrt(initial.box.width * initial.box.height), retry_confidence
        cdef double[4] offsets
        cdef Py_ssize_t i
        state[0] = initial
        self.aligned_steps.update_state(image, state)
        cdef double first_confidence = self.compute_confidence(state)
        cdef double best_confidence = first_confidence
        for i in range(self.retry_offsets.shape[0]):
            if best_confidence > self.retry_threshold:
                break
            memcpy(offsets, &self.retry_offsets[i, 0], sizeof(offsets))
            offsets[0], offsets[1], retry = side * offsets[0], side * offsets[1], initial
            move_state(&retry, offsets, image)
            self.aligned_steps.update_state(image, &retry)
            retry_confidence = self.compute_confidence(&retry)
            if retry_confidence > best_confidence:
                state[0], best_confidence = retry, retry_confidence
        # The maximum of several estimates is biased upward on windows that hold no face.
        return max(first_confidence, pow(best_confidence, self.retry_exponent))

    cdef double estimate_tracked(self, Image *image, Box box, FaceState *state) except -1 nogil:
        """Continue from the state. After a jump or at low confidence, a full estimate competes."""
        cdef FaceState restarted
        if not (isfinite(box.x + box.y + box.width + box.height + state.rotation + state.angles[0]
                         + state.angles[1] + state.angles[2]) and min(box.width, box.height) > 0):
            with gil:
                raise ValueError("previous has a box or a state that is empty or not finite.")
        state.box = box = transform_and_clip_box(box, 0, 0, 1, image)
        cdef FaceState previous = state[0]
        self.settled_steps.update_state(image, state)
        if self.settled_steps.n_steps == 0 or not is_settled(state, &previous):
            self.tracking_steps.update_state(image, state)
        cdef double confidence = self.compute_confidence(state)
        if confidence > self.retry_threshold:
            if compute_relative_shift(state.box, box) < MAX_TRACKED_SHIFT:
                return confidence
            box = state.box
        cdef double restarted_confidence = self.estimate_aligned(image, box, &restarted)
        if restarted_confidence > confidence:
            state[0] = restarted
        return max(confidence, restarted_confidence)

    cdef double estimate_face(self, Image *image, Box box, Mode mode,
                              FaceState *state) except -1 nogil:
        image.patch.values = NULL  # A face's result must not depend on the previous face's patch.
        if mode == ALIGNED:
            return self.estimate_aligned(image, box, state)
        if mode == TRACKED:
            return self.estimate_tracked(image, box, state)
        state.box = box
        self.unaligned_steps.update_state(image, state)
        state.box = box
        return self.compute_confidence(state)

    cdef double calibrate_yaw(self, double yaw, double pitch) noexcept nogil:
        """Add the correction at the angle between the ear-to-ear axis and the image plane.

        The correction is 0 at the origin, linear between the knots, and constant after the last.
        """
        cdef double sine = fabs(sin(yaw * M_PI / 180) * cos(pitch * M_PI / 180))
        cdef double angle = asin(sine) * 180 / M_PI, knot = 0, correction = 0, fraction
        cdef Py_ssize_t i
        for i in range(self.yaw_calibration.shape[0]):
            fraction = min(max((angle - knot) / (self.yaw_calibration[i, 0] - knot), 0), 1)
            knot = self.yaw_calibration[i, 0]
            correction += fraction * (self.yaw_calibration[i, 1] - knot - correction)
            if angle <= knot:
                break
        return yaw + (correction if yaw > 0 else -correction)

    cdef void write_angles(self, const FaceState *state, double *out) noexcept nogil:
        """A rotated state is Rz(rotation) Rx(-pitch) Ry(yaw); results are Ry Rx Rz."""
        memcpy(out, state.angles, self.n_angles * sizeof(double))
        out[0] = self.calibrate_yaw(state.angles[0], state.angles[1])
        if not self.rotated:
            return
        cdef double yaw_cos = cos(out[0] * M_PI / 180), yaw_sin = sin(out[0] * M_PI / 180)
        cdef double pitch_cos = cos(out[1] * M_PI / 180), pitch_sin = sin(out[1] * M_PI / 180)
        cdef double cosine = cos(state.rotation), sine = sin(state.rotation)
        cdef double r02 = cosine * yaw_sin - sine * pitch_sin * yaw_cos
        cdef double r12 = sine * yaw_sin + cosine * pitch_sin * yaw_cos
        cdef double r10 = sine * yaw_cos - cosine * pitch_sin * yaw_sin
        out[0] = atan2(r02, pitch_cos * yaw_cos) * 180 / M_PI
        out[1] = asin(min(max(r12, -1), 1)) * 180 / M_PI
        out[2] = atan2(r10, cosine * pitch_cos) * 180 / M_PI

    cdef tuple estimate_faces(self, Image image, cnp.ndarray boxes, cnp.ndarray states, Mode mode):
        cdef const Box *initial_boxes = get_boxes(boxes)
        cdef FaceState *rows = get_states(states)
        cdef Py_ssize_t i, n_faces = boxes.shape[0]
        if states.shape[0] != n_faces:
            raise ValueError(f"previous has {n_faces} boxes, but {states.shape[0]} states.")
        cdef cnp.ndarray angles = np.empty((n_faces, self.n_angles))
        cdef cnp.ndarray final_boxes = np.empty((n_faces, 4))
        cdef cnp.ndarray confidence = np.empty(n_faces), residuals = np.empty(n_faces)
        cdef double work = 0
        try:
            with nogil:
                for i in range(n_faces):
                    (<double *>confidence.data)[i] = self.estimate_face(&image, initial_boxes[i],
                                                                        mode, rows + i)
                    self.write_angles(rows + i, <double *>angles.data + i * self.n_angles)
                    (<Box *>final_boxes.data)[i] = rows[i].box
                    (<double *>residuals.data)[i] = rows[i].residual
                    check_signals_periodically(&work, self.aligned_steps.n_operations)
        finally:
            release_image(&image)
        return angles, final_boxes, confidence, residuals, states

    def estimate(self, cnp.ndarray pixels, cnp.ndarray boxes, *, bint bgr, bint align):
        """Return (angles, boxes, confidence, residuals, states), with a row for each box."""
        cdef Image image = make_image(pixels, bgr)
        check_boxes_in_image(boxes, &image)
        return self.estimate_faces(image, boxes, np.zeros(boxes.shape[0], FACE_STATE),
                                   ALIGNED if align else UNALIGNED)

    def track(self, cnp.ndarray pixels, cnp.ndarray boxes, states, *, bint bgr):
        """As `estimate`, from the boxes and states of an earlier frame."""
        return self.estimate_faces(make_image(pixels, bgr), boxes, np.array(states), TRACKED)
