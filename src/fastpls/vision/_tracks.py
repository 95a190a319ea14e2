"""The state of one tracked face, and the test of whether an observation shows the same person.

Identity is decided by position and appearance. The appearance distance of two faces is one minus
the correlation of their HOG descriptors. It is under 0.1 for consecutive frames of one face, about
0.2 after a turn of 15 degrees, about 0.4 for two people with the same pose and background, and
about 0.8 for unrelated faces. A doubtful match is rejected: a second id for one person is a
smaller error than one id for two people.

The arithmetic is on Python floats, because NumPy's overhead would exceed the pose estimate's time.
"""

import math
from collections import deque

import numpy as np

from .._utils.validation import Array
from .recipes import make_local_hog
from .result import PoseResult

DEFAULT_FRAME_INTERVAL = 1 / 25  # Seconds. It is also the time step that `smoothing` refers to.

_WINDOW_SCALE = 1.3  # The descriptor's window includes the outline of the head.
_APPEARANCE_HOG = make_local_hog(8, 8, 32, _WINDOW_SCALE)
_ONES = np.ones(_APPEARANCE_HOG.n_features, np.float32)
# The limit of the appearance distance to the last observation is a base, plus multiples of the
# track's usual distance between frames (its noise) and of the rotation in degrees.
_BASE_DISTANCE, _DISTANCE_PER_NOISE, _DISTANCE_PER_DEGREE = 0.18, 2.0, 0.03
_POSE_ERROR_DEGREES = 7.0  # Two people with one pose differ by about this, so it is no rotation.
_MAX_DISTANCE = 0.45
_INITIAL_NOISE, _MAX_NOISE, _NOISE_UPDATE_WEIGHT = 0.04, 0.1, 0.3
# A track stores keyframes: one after each such rotation or interval, for at most this long.
_KEYFRAME_DEGREES, _KEYFRAME_INTERVAL_SECONDS, _KEYFRAME_LIFETIME_SECONDS = 10.0, 0.5, 4.0
# A dissolve or a slow occlusion changes the person in small steps, so the distance to an old
# keyframe is limited too. Beyond some rotation, two views of one face are uncorrelated.
_BASE_DRIFT, _DRIFT_PER_DEGREE, _MAX_DRIFT_DEGREES = 0.45, 0.01, 25.0
_DRIFT_PER_ROLL_DEGREE = 0.01  # In addition, because the descriptor's window stays upright.
# Offsets of box centers are in units of the face's side.
_MAX_OFFSET, _MAX_OFFSET_PER_SECOND = 1.0, 1.0
_COST_PER_OFFSET = 0.3  # In units of appearance distance.
_DUPLICATE_OFFSET = 0.4
_OCCLUSION_OFFSET = 1.3  # Within this, one head covers a part of the other's window.
_MAX_SIZE_RATIO = 1.7
_VELOCITY_UPDATE_WEIGHT = 0.3
_UNSMOOTHED_DEGREES = 25.0  # The rotation between frames at which smoothing has faded to zero.


class Observation:
    """One face in one frame: a row of a PoseResult, with its HOG descriptor."""

    def __init__(
        self, result: PoseResult, index: int, descriptor: Array, frame_shape: tuple[int, ...]
    ) -> None:
        self.box: list[float] = result.boxes[index].tolist()
        self.angles: list[float] = result.angles[index].tolist()
        self.confidence: float = result.confidence.item(index)
        self.residual: float = result.residual.item(index)
        assert result.states is not None
        self.state: Array = result.states[index]
        left, top, width, height = self.box
        self.x, self.y, self.side = left + width / 2, top + height / 2, math.sqrt(width * height)
        self.frame_shape = frame_shape
        self.descriptor = descriptor
        self.descriptor_mean = float(descriptor.dot(_ONES)) / len(descriptor)
        self.descriptor_norm = math.sqrt(max(self._compute_covariance(self), 0)) or 1

    def _compute_covariance(self, other: Observation) -> float:
        mean_product = len(self.descriptor) * self.descriptor_mean * other.descriptor_mean
        return float(self.descriptor.dot(other.descriptor)) - mean_product

    def compute_outside_fraction(self) -> float:
        """Return the fraction of the descriptor's window that lies outside the frame."""
        radius, (height, width) = _WINDOW_SCALE * self.side / 2, self.frame_shape[:2]
        inside_width = min(self.x + radius, width) - max(self.x - radius, 0)
        inside_height = min(self.y + radius, height) - max(self.y - radius, 0)
        return 1 - max(inside_width, 0) * max(inside_height, 0) / (2 * radius) ** 2

    def has_similar_size(self, other: Observation) -> bool:
        return max(self.side, other.side) <= _MAX_SIZE_RATIO * min(self.side, other.side)

    def is_duplicate(self, other: Observation) -> bool:
        """Return whether two observations of one frame are of the same face."""
        distance = math.hypot(self.x - other.x, self.y - other.y)
        return distance < _DUPLICATE_OFFSET * max(self.side, other.side) and (
            self.has_similar_size(other)
        )

    def compute_distance(self, other: Observation) -> float:
        """Return the appearance distance."""
        return 1 - self._compute_covariance(other) / (self.descriptor_norm * other.descriptor_norm)


def create_observations(result: PoseResult, pixels: Array, *, bgr: bool) -> list[Observation]:
    """Return one observation for each row of a result."""
    descriptors = _APPEARANCE_HOG.describe(pixels, result.boxes, bgr=bgr, check=False)
    return [
        Observation(result, index, descriptors[index], pixels.shape)
        for index in range(len(descriptors))
    ]


class Track:
    """The history of one person's face."""

    def __init__(self, track_id: int, observation: Observation, time: float) -> None:
        self.track_id = track_id
        self.last, self.last_time = observation, time
        self.keyframes = deque([(time, observation)])
        self.velocity = (0.0, 0.0)  # Pixels per second.
        self.noise = _INITIAL_NOISE
        self.smoothed_angles = observation.angles
        self.is_visible = True  # In the current frame.
        self.was_visible = False  # In the previous frame.

    def predict_shift(self, time: float) -> tuple[float, float]:
        """Return the displacement since the last observation, at constant velocity."""
        elapsed = time - self.last_time
        return self.velocity[0] * elapsed, self.velocity[1] * elapsed

    def predict_box(self, time: float) -> tuple[float, float, float, float]:
        left, top, width, height = self.last.box
        shift_x, shift_y = self.predict_shift(time)
        return left + shift_x, top + shift_y, width, height

    def is_near(self, observation: Observation, time: float) -> bool:
        """Return whether the predicted position is close enough for an occlusion."""
        shift_x, shift_y = self.predict_shift(time)
        dx, dy = observation.x - self.last.x - shift_x, observation.y - self.last.y - shift_y
        return math.hypot(dx, dy) < _OCCLUSION_OFFSET * max(self.last.side, observation.side)

    def compute_match_cost(self, observation: Observation, time: float) -> float:
        """Return the cost of continuing with `observation`: infinity if it is another person."""
        last, (shift_x, shift_y) = self.last, self.predict_shift(time)
        dx, dy = observation.x - last.x, observation.y - last.y
        offset = math.hypot(dx - shift_x, dy - shift_y) / last.side
        max_offset = _MAX_OFFSET + _MAX_OFFSET_PER_SECOND * (time - self.last_time)
        # The face may also have stopped where it was last seen.
        if offset > max_offset and math.hypot(dx, dy) > max_offset * last.side:
            return math.inf
        if not last.has_similar_size(observation):
            return math.inf
        return self._compare_appearance(observation) + _COST_PER_OFFSET * offset

    def _has_drifted(self, observation: Observation) -> bool:
        """Return whether the face differs too much from the oldest keyframe of similar pose."""
        for _, keyframe in self.keyframes:
            degrees = math.dist(observation.angles, keyframe.angles)
            if degrees <= _MAX_DRIFT_DEGREES:
                roll = math.dist(observation.angles[2:], keyframe.angles[2:])
                limit = _BASE_DRIFT + _DRIFT_PER_DEGREE * degrees + _DRIFT_PER_ROLL_DEGREE * roll
                excess = observation.compute_distance(keyframe) - limit
                # Entering or leaving the frame changes that fraction of the descriptor.
                return excess > 0 and excess > abs(
                    observation.compute_outside_fraction() - keyframe.compute_outside_fraction()
                )
        return False

    def _compare_appearance(self, observation: Observation) -> float:
        """Return the appearance distance, or infinity if it exceeds a limit."""
        if self._has_drifted(observation):
            return math.inf
        limit = _BASE_DISTANCE + _DISTANCE_PER_NOISE * self.noise
        if self.was_visible:  # After a gap, another pose is no evidence of a turn.
            degrees = math.dist(observation.angles, self.last.angles)
            limit += _DISTANCE_PER_DEGREE * max(degrees - _POSE_ERROR_DEGREES, 0)
        limit = min(limit, _MAX_DISTANCE)
        distance = observation.compute_distance(self.last)
        if distance > limit:  # The last observation may have been blurred or partly occluded.
            distance = min(observation.compute_distance(face) for _, face in self.keyframes)
        return distance if distance <= limit else math.inf

    def _update_keyframes(self, observation: Observation, time: float) -> None:
        newest_time, newest = self.keyframes[-1]
        if (
            time - newest_time > _KEYFRAME_INTERVAL_SECONDS
            or math.dist(observation.angles, newest.angles) > _KEYFRAME_DEGREES
        ):
            self.keyframes.append((time, observation))
            while time - self.keyframes[0][0] > _KEYFRAME_LIFETIME_SECONDS:
                self.keyframes.popleft()

    def add_observation(self, observation: Observation, time: float, smoothing: float) -> None:
        last, elapsed = self.last, time - self.last_time
        if elapsed > 0:
            velocity_x, velocity_y = self.velocity
            weight = _VELOCITY_UPDATE_WEIGHT
            self.velocity = (
                velocity_x + weight * ((observation.x - last.x) / elapsed - velocity_x),
                velocity_y + weight * ((observation.y - last.y) / elapsed - velocity_y),
            )
        angles = observation.angles
        if self.was_visible:
            distance = min(observation.compute_distance(last), _MAX_NOISE)
            self.noise += _NOISE_UPDATE_WEIGHT * (distance - self.noise)
            fade = max(1 - math.dist(angles, self.smoothed_angles) / _UNSMOOTHED_DEGREES, 0)
            weight = smoothing and fade * smoothing ** (elapsed / DEFAULT_FRAME_INTERVAL)
            pairs = zip(angles, self.smoothed_angles, strict=True)
            angles = [new + weight * (old - new) for new, old in pairs]
        self._update_keyframes(observation, time)
        self.last, self.last_time, self.smoothed_angles = observation, time, angles
        self.is_visible = True
