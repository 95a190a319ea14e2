"""Trackers of one face and of many faces."""

import math
from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from .._utils.validation import Array, check_integer, check_real
from ._tracks import DEFAULT_FRAME_INTERVAL, Observation, Track, create_observations
from .detect import detect_faces
from .images import check_boxes, check_image, run_detector
from .pose import Detector, PoseEstimator
from .result import PoseResult

DEFAULT_THRESHOLD = 0.5
_EMPTY = np.empty(0)
_TIME_TOLERANCE = 1e-6  # Seconds, for the rounding of timestamps.


class _BaseTracker:
    """A set of tracks, and the steps that associate them with the faces of a frame."""

    def __init__(
        self,
        estimator: PoseEstimator | None,
        detector: Detector | None,
        *,
        smoothing: float,
        threshold: float,
    ) -> None:
        if detector is not None and not callable(detector):
            raise ValueError(f"detector must be a function or None, got {detector!r}.")
        self.estimator = PoseEstimator.pretrained() if estimator is None else estimator
        self.detector = detector
        self.smoothing = check_real("smoothing", smoothing, 0, 1, inclusive=True)
        self.threshold = check_real("threshold", threshold, 0, 1, inclusive=True)
        self._tracks: list[Track] = []  # In order of their ids.
        self._next_track_id = 0
        self._time = -math.inf
        self._frame_shape: tuple[int, ...] = ()

    def _begin_frame(self, pixels: Array, timestamp: float | None, timeout: float) -> None:
        """Advance the clock, and delete the tracks that timed out or left the frame."""
        if timestamp is None:
            time = self._time + DEFAULT_FRAME_INTERVAL if self._frame_shape else 0.0
        elif (time := check_real("timestamp", timestamp, -math.inf)) < self._time:
            raise ValueError(f"timestamp must not decrease, got {time} after {self._time}.")
        height, width = shape = pixels.shape[:2]
        previous_tracks = self._tracks if shape == self._frame_shape else []
        self._time, self._frame_shape, self._tracks = time, shape, []
        for track in previous_tracks:
            if time - track.last_time > timeout + _TIME_TOLERANCE:
                continue
            if not track.is_visible:
                shift_x, shift_y = track.predict_shift(time)
                if not (0 < track.last.x + shift_x < width and 0 < track.last.y + shift_y < height):
                    continue
            track.was_visible, track.is_visible = track.is_visible, False
            self._tracks.append(track)

    def _observe_boxes(self, pixels: Array, boxes: Array, *, bgr: bool) -> list[Observation]:
        """Return the faces in `boxes` that reach the threshold, the most confident first."""
        result = self.estimator.estimate(pixels, boxes, bgr=bgr)
        result = result[result.confidence >= self.threshold]
        observations = create_observations(result, pixels, bgr=bgr)
        return sorted(observations, key=attrgetter("confidence"), reverse=True)

    def _follow_tracks(self, pixels: Array, *, bgr: bool) -> None:
        """Continue each track with the face at its predicted position, if that matches."""
        if not self._tracks:
            return
        boxes = np.array([track.predict_box(self._time) for track in self._tracks])
        states = np.array([track.last.state for track in self._tracks])
        # `track` reads only the boxes and the states.
        previous = PoseResult(_EMPTY, boxes, _EMPTY, _EMPTY, states=states)
        result = self.estimator.track(pixels, previous, bgr=bgr)
        observations = create_observations(result, pixels, bgr=bgr)
        pairs = zip(self._tracks, observations, strict=True)
        self._assign_pairs([pair for pair in pairs if pair[1].confidence >= self.threshold])

    def _is_tracked(self, observation: Observation) -> bool:
        for track in self._tracks:
            if track.is_visible and observation.is_duplicate(track.last):
                return True
        return False

    def _assign_pairs(self, pairs: list[tuple[Track, Observation]]) -> None:
        """Accept pairs in order of cost, using each track and each face at most once."""
        time = self._time
        matches = [(track.compute_match_cost(face, time), track, face) for track, face in pairs]
        matches.sort(key=itemgetter(0))
        for cost, track, face in matches:
            if cost < math.inf and not track.is_visible and not self._is_tracked(face):
                track.add_observation(face, time, self.smoothing)

    def _match_tracks(self, observations: Sequence[Observation]) -> None:
        """Continue the tracks that have no face in this frame yet."""
        tracks = [track for track in self._tracks if not track.is_visible]
        self._assign_pairs([(track, face) for track in tracks for face in observations])

    def _may_be_occluded_track(self, observation: Observation) -> bool:
        """Return whether the face can be a lost one that an adjacent face partly covers."""
        nearby = [track for track in self._tracks if track.is_near(observation, self._time)]
        return any(not track.is_visible for track in nearby) and any(
            track.is_visible and track.was_visible for track in nearby
        )

    def _start_tracks(self, observations: Sequence[Observation]) -> None:
        """Give a new id to each face that no track has."""
        for observation in observations:
            if not self._is_tracked(observation) and not self._may_be_occluded_track(observation):
                self._tracks.append(Track(self._next_track_id, observation, self._time))
                self._next_track_id += 1

    def _build_result(self) -> PoseResult:
        tracks = [track for track in self._tracks if track.is_visible]
        faces = [track.last for track in tracks]
        if not tracks:
            angles = np.empty((0, self.estimator.n_angles_))
            return PoseResult(angles, np.empty((0, 4)), np.empty(0), np.empty(0), np.empty(0, int))
        return PoseResult(
            np.array([track.smoothed_angles for track in tracks]),
            np.array([face.box for face in faces]),
            np.array([face.confidence for face in faces]),
            np.array([face.residual for face in faces]),
            np.array([track.track_id for track in tracks]),
        )


class MultiFaceTracker(_BaseTracker):
    """Follows every face through the frames of a video, with one id for each person.

    A track continues only with a face that matches its predicted position and its appearance.
    Any other face gets a new id, and ids are never reused. A tracker is not thread-safe.

    Parameters
    ----------
    estimator : PoseEstimator or None, default=None
        None is the pretrained model.
    detector : callable or None, default=detect_faces
        A function from an RGB frame to boxes. With None, tracks start only from the `boxes` that
        are passed to `update`.
    smoothing : float, default=0.6
        From 0 to 1: the weight of the past in the angles of a still head, at 25 frames per
        second. It fades to 0 in a fast rotation.
    threshold : float, default=0.5
        The confidence under which a face counts as not visible.
    timeout : float, default=1.0
        The seconds for which a face that is not visible keeps its id.
    detection_interval : float or None, default=0.2
        The seconds between calls of the detector. It is also called when a face is lost, and
        while no face is visible. With None it is called only while no face is visible.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage.data import astronaut
    >>> from fastpls import MultiFaceTracker
    >>> frame, tracker = astronaut()[:256, 100:350], MultiFaceTracker()
    >>> tracker.update(np.hstack([frame, frame[:, ::-1]])).track_ids
    array([0, 1])
    """

    def __init__(
        self,
        estimator: PoseEstimator | None = None,
        detector: Detector | None = detect_faces,
        *,
        smoothing: float = 0.6,
        threshold: float = DEFAULT_THRESHOLD,
        timeout: float = 1.0,
        detection_interval: float | None = 0.2,
    ) -> None:
        super().__init__(estimator, detector, smoothing=smoothing, threshold=threshold)
        self.timeout = check_real("timeout", timeout)
        if detection_interval is not None:
            check_real("detection_interval", detection_interval, inclusive=True)
        self.detection_interval = detection_interval
        self._detection_time = -math.inf

    def _is_detection_due(self) -> bool:
        if not any(track.is_visible for track in self._tracks):
            return True
        if self.detection_interval is None:
            return False
        # A face that was just lost may have jumped, or been replaced by another person.
        return (
            self._time - self._detection_time + _TIME_TOLERANCE >= self.detection_interval
            or any(track.was_visible and not track.is_visible for track in self._tracks)
        )

    def _find_faces(self, pixels: Array, *, bgr: bool) -> list[Observation]:
        """Continue the tracks, then return the detector's faces if it is due."""
        self._follow_tracks(pixels, bgr=bgr)
        if self.detector is None or not self._is_detection_due():
            return []
        self._detection_time = self._time
        return self._observe_boxes(pixels, run_detector(self.detector, pixels, bgr=bgr), bgr=bgr)

    def update(
        self, frame: Any, boxes: Any = None, timestamp: float | None = None, *, bgr: bool = False
    ) -> PoseResult:
        """Estimate the faces of the next frame.

        Parameters
        ----------
        frame : array-like or Pillow image
            The frame. A change of its size ends all tracks.
        boxes : array-like of shape (n, 4 or more) or None, default=None
            All faces of this frame, as (x, y, width, height), from your own detector. With None,
            the tracker follows its tracks and calls its detector when that is due.
        timestamp : float or None, default=None
            The frame's time in seconds, which must not decrease. None is 1/25 s after the last.
        bgr : bool, default=False
            Whether the channels of `frame` are in OpenCV's order.

        Returns
        -------
        PoseResult
            One row for each visible face, in increasing order of `track_ids`.

        Examples
        --------
        >>> from skimage.data import astronaut
        >>> from fastpls import MultiFaceTracker
        >>> tracker = MultiFaceTracker(detector=None)
        >>> tracker.update(astronaut(), [(178, 74, 92, 100)], timestamp=0.0).track_ids
        array([0])
        >>> tracker.update(astronaut(), timestamp=0.04).track_ids
        array([0])
        """
        pixels = check_image(frame)
        given = None if boxes is None else self._observe_boxes(pixels, check_boxes(boxes), bgr=bgr)
        self._begin_frame(pixels, timestamp, self.timeout)
        if given is not None:
            self._detection_time = self._time
        if faces := self._find_faces(pixels, bgr=bgr) if given is None else given:
            self._match_tracks(faces)
            self._start_tracks(faces)
        return self._build_result()


class PoseTracker(_BaseTracker):
    """Follows one face through the frames of a video.

    If another person takes its position, the face is reported as lost. A face that the detector
    finds afterwards has a new value in `track_ids`. A tracker is not thread-safe.

    Parameters
    ----------
    estimator : PoseEstimator or None, default=None
        None is the pretrained model.
    detector : callable or None, default=None
        A function from an RGB frame to boxes. It is called only while no face is followed.
    smoothing : float, default=0.6
        From 0 to 1: the weight of the past in the angles of a still head. It fades to 0 in a
        fast rotation.
    threshold : float, default=0.3
        The confidence under which the face counts as lost.
    patience : int, default=5
        The number of further frames in which a lost face is searched for near its last position,
        before the detector is called.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage.data import astronaut
    >>> from fastpls import PoseTracker, detect_faces
    >>> tracker = PoseTracker(detector=detect_faces)
    >>> tracker.update(astronaut()).angles.shape
    (1, 3)
    >>> tracker.update(np.zeros_like(astronaut())) is None
    True
    """

    def __init__(
        self,
        estimator: PoseEstimator | None = None,
        detector: Detector | None = None,
        *,
        smoothing: float = 0.6,
        threshold: float = 0.3,
        patience: int = 5,
    ) -> None:
        super().__init__(estimator, detector, smoothing=smoothing, threshold=threshold)
        self.patience = check_integer("patience", patience, 0)

    @property
    def lost(self) -> bool:
        """Whether the face was not visible in the last frame."""
        return not (self._tracks and self._tracks[0].is_visible)

    def _restart_track(self, pixels: Array, boxes: Array, *, bgr: bool) -> None:
        """Follow the most confident face in `boxes`, with the same id if it is the same person."""
        faces = self._observe_boxes(pixels, boxes, bgr=bgr)[:1]
        self._match_tracks(faces)
        if self.lost:
            self._tracks = []
            self._start_tracks(faces)
        else:
            self._tracks[0].smoothed_angles = faces[0].angles

    def update(self, frame: Any, box: Any = None, *, bgr: bool = False) -> PoseResult | None:
        """Estimate the face in the next frame.

        Parameters
        ----------
        frame : array-like or Pillow image
            The frame. A change of its size ends the track.
        box : array-like of shape (4,) or (n, 4), or None, default=None
            (x, y, width, height) of the face at which to start, or to start again. Of several
            boxes, the most confident is followed.
        bgr : bool, default=False
            Whether the channels of `frame` are in OpenCV's order.

        Returns
        -------
        PoseResult or None
            A result of one row, or None if the face is lost.

        Examples
        --------
        >>> from skimage.data import astronaut
        >>> from fastpls import PoseTracker
        >>> PoseTracker().update(astronaut(), (178, 74, 92, 100)).track_ids
        array([0])
        """
        pixels = check_image(frame)
        self._begin_frame(pixels, None, (self.patience + 1) * DEFAULT_FRAME_INTERVAL)
        if box is not None:
            self._restart_track(pixels, check_boxes(box), bgr=bgr)
        elif self._tracks:
            self._follow_tracks(pixels, bgr=bgr)
        elif self.detector is not None:
            self._restart_track(pixels, run_detector(self.detector, pixels, bgr=bgr), bgr=bgr)
        return None if self.lost else self._build_result()
