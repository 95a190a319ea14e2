"""Photographs with labeled face boxes, and the detector's accuracy on them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...._utils.validation import Array
from ...detector_model import FaceDetector, choose_min_size
from ...images import read_image
from ..photographs import BOX_COLUMNS, parse_columns, read_rows

MIN_COUNTED_WIDTH = 32  # In pixels.
MATCH_IOU = 0.5


@dataclass(frozen=True)
class Scene:
    """A gray photograph and its faces. A face that is not certain may be no face."""

    name: str
    image: Array
    boxes: Array
    is_certain: Array


def load_scenes(directory: Path, is_selected: Callable[[str], bool]) -> list[Scene]:
    """Read the photographs whose file name `is_selected` accepts, with their rows of faces.csv."""
    rows = defaultdict(list)
    for row in read_rows(directory / "faces.csv"):
        rows[row["file"]].append(row)
    return [
        Scene(
            path.name,
            read_image(path, grey=True),
            parse_columns(rows[path.name], BOX_COLUMNS),
            parse_columns(rows[path.name], ("certain",))[:, 0] == 1,
        )
        for path in sorted(directory.glob("*.jpg"))
        if is_selected(path.name)
    ]


def compute_iou(boxes: Array, others: Array) -> Array:
    """Return the intersection over union of each pair of boxes, as (len(boxes), len(others))."""
    starts = np.maximum(boxes[:, None, :2], others[:, :2])
    stops = np.minimum((boxes[:, :2] + boxes[:, 2:])[:, None], others[:, :2] + others[:, 2:])
    areas = (stops - starts).clip(0).prod(axis=2)
    return areas / (boxes[:, 2:].prod(axis=1)[:, None] + others[:, 2:].prod(axis=1) - areas)


def match_detections(scene: Scene, boxes: Array, scores: Array) -> tuple[Array, Array]:
    """Return the score of each counted face, or -inf if it is missed, and of each false positive.

    A face is counted if it is certain and at least MIN_COUNTED_WIDTH wide. In order of decreasing
    score, each box takes the unmatched face with which it has the highest IoU, if that is at least
    MATCH_IOU. A box that takes no face is a false positive.
    """
    overlaps = compute_iou(boxes, scene.boxes)
    face_scores, false_scores = np.full(len(scene.boxes), -np.inf), []
    for index in np.argsort(-scores, kind="stable"):
        if overlaps[index].max(initial=0) >= MATCH_IOU:
            face = overlaps[index].argmax()
            face_scores[face], overlaps[:, face] = scores[index], 0
        else:
            false_scores.append(scores[index])
    is_counted = scene.is_certain & (scene.boxes[:, 2] >= MIN_COUNTED_WIDTH)
    return face_scores[is_counted], np.array(false_scores)


@dataclass(frozen=True)
class DetectionCurve:
    """Recall against false positives per image, as a function of the score threshold."""

    face_scores: Array
    false_scores: Array  # In decreasing order.
    n_images: int

    def compute_recall(self, threshold: float) -> float:
        return float(np.mean(self.face_scores > threshold))

    def compute_false_positive_rate(self, threshold: float) -> float:
        return int(np.sum(self.false_scores > threshold)) / self.n_images

    def find_threshold(self, false_positive_rate: float) -> float:
        """Return the lowest threshold that gives at most this many false positives per image."""
        allowed_count = int(false_positive_rate * self.n_images)
        if allowed_count >= len(self.false_scores):
            return float(np.finfo(float).min)
        return float(self.false_scores[allowed_count])


def measure_detection_curve(detector: FaceDetector, scenes: Sequence[Scene]) -> DetectionCurve:
    """Run the detector on each scene with the default `min_size`, and match its candidates."""
    matches = [
        match_detections(scene, *detector.score_faces(scene.image, choose_min_size(scene.image)))
        for scene in scenes
    ]
    face_scores, false_scores = map(np.concatenate, zip(*matches, strict=True))
    return DetectionCurve(face_scores, np.sort(false_scores)[::-1], len(scenes))
