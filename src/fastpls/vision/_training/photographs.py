"""The pretrained model's training set: augmented FairFace faces, and negatives from scenes.

No photograph that evaluates a model is read: neither the detector's test split, nor any scene
that has a pose label.
"""

import csv
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ..._utils.validation import Array
from ..images import read_image
from .augment import FaceAugmenter, Surroundings
from .backgrounds import CANVAS_SIDES, get_center_box
from .occlusion import Occlusion, sample_occlusion

BOX_COLUMNS = ("x", "y", "width", "height")
_MAX_FLIP_DISAGREEMENT = 10  # In degrees, between the labels of an image and its mirror image.
_MIN_HEAD_WIDTH = 14  # In pixels.
_BACKGROUNDS_PER_SCENE = 40
_BACKGROUND_SIDE_RANGE = (24, 150)  # In pixels.
# Each augmented face is used as it is, and again behind occluders, which cost far less than another
# composite.
_OCCLUDED_COPIES = 4
_OCCLUSION_WEIGHTS = {
    Occlusion.FACE_MASK: 0.13,
    Occlusion.LOWER_FACE: 0.53,
    Occlusion.SUNGLASSES: 0.11,
    Occlusion.EYE_BAND: 0.09,
    Occlusion.HAND: 0.14,
}
# A detector's box is centered on the head, and the face box on the face: this many sides lower,
# and shifted towards the nose by this many sides times the sine of the yaw.
DETECTOR_BOX_RISE = 0.07
DETECTOR_BOX_SHIFT = 0.22


@dataclass(frozen=True)
class TrainingSet:
    """Square gray images, with one face each in `images` and none in `negatives`."""

    images: list[Array]
    boxes: Array
    angles: Array
    detector_boxes: Array  # Where a detector would typically place each box.
    negatives: list[Array]


def read_rows(path: Path) -> list[dict[str, str]]:
    """Read a CSV file with a header."""
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def parse_columns(rows: list[dict[str, str]], names: tuple[str, ...]) -> Array:
    """Return the named columns as floats (n_rows, n_names)."""
    return np.array([[row[name] for name in names] for row in rows], float).reshape(-1, len(names))


def is_test_scene(name: str) -> bool:
    """Return whether the scene file `name` is in the detector's test split."""
    return name.startswith("openimages-") and Path(name).stem[-1] in "01234"


def _sample_background_squares(size: Array, face_boxes: Array, rng: np.random.Generator) -> Array:
    """Return rows of (center x, center y, side) whose surroundings overlap no face box."""
    sides = np.exp(rng.uniform(*np.log(_BACKGROUND_SIDE_RANGE), (_BACKGROUNDS_PER_SCENE, 1)))
    margins = sides * CANVAS_SIDES / 2
    centers = margins + rng.random((len(sides), 2)) * (size - 2 * margins)
    distances = np.abs(centers[:, None] - face_boxes[:, :2] - face_boxes[:, 2:] / 2)
    overlaps = (distances < margins[:, None] + face_boxes[:, 2:] / 2).all(axis=2).any(axis=1)
    return np.hstack([centers, sides])[~overlaps & (2 * margins <= size).all(axis=1)]


def load_surroundings(scene_directory: Path, exclude: Iterable[str] = ()) -> Surroundings:
    """Read the scenes that no evaluation uses, and locate their heads and backgrounds.

    `exclude` holds the names of further files to omit.
    """
    omitted = {*exclude, *(row["file"] for row in read_rows(scene_directory / "poses.csv"))}
    faces = defaultdict(list)
    for row in read_rows(scene_directory / "faces.csv"):
        faces[row["file"]].append(row)
    names = sorted(path.name for path in scene_directory.glob("*.jpg"))
    names = [name for name in names if name not in omitted and not is_test_scene(name)]
    images = [Image.fromarray(read_image(scene_directory / name, grey=True)) for name in names]
    rng, heads, backgrounds = np.random.default_rng(0), [], []
    for index, (name, image) in enumerate(zip(names, images, strict=True)):
        boxes = parse_columns(faces[name], BOX_COLUMNS)
        squares = _sample_background_squares(np.array(image.size), boxes, rng)
        backgrounds += [(index, *square) for square in squares]
        for (x, y, width, height), row in zip(boxes, faces[name], strict=True):
            if row["certain"] == "1" and width >= _MIN_HEAD_WIDTH:
                side = np.sqrt(width * height)
                heads.append(
                    (index, x + width / 2, y + height / 2 + DETECTOR_BOX_RISE * side, side)
                )
    return Surroundings(images, np.array(heads), np.array(backgrounds))


def _count_copies(angles: Array, n_images: int, rng: np.random.Generator) -> Array:
    """Return how often to use each face. Profiles and raised heads are rare, so they count more."""
    weights = 1 + 0.8 * (np.abs(angles[:, 0]) > 52) + 0.8 * (angles[:, 1] > 15)
    edges = np.floor(np.cumsum(weights) * (n_images / weights.sum()) + rng.random())
    return np.diff(edges, prepend=0).astype(int)


def build_training_set(data_directory: Path, n_images: int, n_negatives: int) -> TrainingSet:
    """Return about `n_images` augmented faces from `data_directory`'s fairface/ and scenes/."""
    face_directory, rng = data_directory / "fairface", np.random.default_rng(0)
    rows = read_rows(face_directory / "train.csv")
    rows = [row for row in rows if float(row["flip_disagreement"]) <= _MAX_FLIP_DISAGREEMENT]
    source_boxes = parse_columns(rows, BOX_COLUMNS)
    source_angles = parse_columns(rows, ("yaw", "pitch", "roll"))
    augmenter = FaceAugmenter(load_surroundings(data_directory / "scenes"))
    counts = _count_copies(source_angles, n_images // (1 + _OCCLUDED_COPIES), rng)
    images: list[Array] = []
    for index in np.flatnonzero(counts):
        crop = read_image(face_directory / rows[index]["file"], grey=True)
        box, pose = source_boxes[index], source_angles[index]
        for _ in range(counts[index]):
            image = augmenter.augment_face(crop, box, pose, rng)
            images.append(image)
            for _ in range(_OCCLUDED_COPIES):
                occlusion = sample_occlusion(_OCCLUSION_WEIGHTS, rng)
                images.append(augmenter.occluder.occlude_face(image, occlusion, pose, rng))
    boxes = np.array([get_center_box(image) for image in images])
    angles = np.repeat(source_angles, (1 + _OCCLUDED_COPIES) * counts, axis=0)
    detector_boxes = boxes.copy()
    detector_boxes[:, 0] += boxes[:, 2] * DETECTOR_BOX_SHIFT * np.sin(np.radians(angles[:, 0]))
    detector_boxes[:, 1] -= boxes[:, 2] * DETECTOR_BOX_RISE
    negatives = [augmenter.make_negative(rng) for _ in range(n_negatives)]
    return TrainingSet(images, boxes, angles, detector_boxes, negatives)
