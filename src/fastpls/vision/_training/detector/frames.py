"""Training images: mosaics of augmented faces, and scenes that provide the negative samples.

The detector scans both kinds as it scans any image, so every stage is trained on the windows that
the earlier stages really produce.
"""

import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...._kernels.detector.cascade import Pyramid
from ...._utils.validation import Array
from ...detector_model import SIDE, build_pyramid, convert_windows_to_boxes
from ...images import read_image
from ..augment import FaceAugmenter
from ..backgrounds import CANVAS_SIDES
from ..occlusion import Occlusion, sample_occlusion
from ..photographs import (
    BOX_COLUMNS,
    DETECTOR_BOX_RISE,
    DETECTOR_BOX_SHIFT,
    parse_columns,
    read_rows,
)
from .scenes import Scene, compute_iou

YAW = 4  # A face is a window's first four columns, then its yaw in degrees or NaN.

_MOSAIC_MIN_SIZE = 32
_MOSAIC_ROWS, _MOSAIC_COLUMNS = 6, 8
_TILE_SIZE = 96
_TILE_FACE_SIDES = (30, 50)  # From below the smallest searched size to above the second level's.
_TILE_CENTER_JITTER = 4  # In pixels: half of a cell of the first scanned level.
_ROTATION_STDS = (0.2, 0.2, 0.2, 0.45)  # In radians. One is chosen for each face.
_SCENE_ROTATION_STD = 0.17  # Smaller, because a scene's face has a rotation of its own.
_MAX_ROTATION = 1.0
# A profile that looks down appears rotated, and FairFace has few of those.
_LOWERED_PROFILE_PROBABILITY = 0.35
_LOWERED_PROFILE_ROTATIONS = (0.25, 0.95)
_LOW_RESOLUTION_PROBABILITY = 0.25
_LOW_RESOLUTION_FACE_SIDES = (15, 30)
_MAX_OVERSAMPLING = 1.3  # Of a canvas, relative to its tile. More would cause aliasing.
_JPEG_QUALITIES = (65, 95)
_OCCLUSION_WEIGHTS = {
    Occlusion.NONE: 0.7,
    Occlusion.FACE_MASK: 0.09,
    Occlusion.LOWER_FACE: 0.09,
    Occlusion.SUNGLASSES: 0.04,
    Occlusion.HAND: 0.08,
}
_PROFILE_YAW = 45  # In degrees.
_FAIRFACE_YAW_GAIN = 1.12  # The mesh labels understate the yaw.
_BOX_DROP_PER_PITCH = 0.15  # In sides, per sine of the pitch. It was fitted on Pointing'04.
_POINTING_YAW_GAIN = 0.9  # The subjects rotated their eyes as well as their heads.
_MIN_SCENE_FACE_WIDTH = 13
_UPRIGHT_MIN_SIZE, _ROTATED_MIN_SIZE = 20, 26
_SCENE_ANGLES = (8, 30)  # In degrees.
# A window is a negative sample only below these overlaps with certain and with possible faces.
_MAX_CERTAIN_IOU, _MAX_POSSIBLE_IOU = 0.28, 0.05


@dataclass(frozen=True)
class Frame:
    """An image that is scanned for faces of `min_size` pixels and more."""

    image: Array
    min_size: float
    faces: Array
    max_ious: Array | None = None  # For each face of a scene. None for a mosaic.

    def build_pyramid(self) -> Pyramid:
        pyramid = build_pyramid(self.image, self.min_size)
        if pyramid is None:
            raise ValueError(f"A training image of shape {self.image.shape} is too small.")
        return pyramid

    def compute_overlaps(self, windows: Array) -> Array:
        """Return the IoU of each window with each face."""
        return compute_iou(convert_windows_to_boxes(windows), convert_windows_to_boxes(self.faces))

    def is_background(self, windows: Array) -> Array:
        """Return whether each window of a scene can be a negative sample."""
        return (self.compute_overlaps(windows) < self.max_ious).all(axis=1)


class Canvas(NamedTuple):
    """A square image, CANVAS_SIDES face sides wide, with one upright face."""

    pixels: Array
    yaw: float
    offset: tuple[float, float] = (0, 0)  # Of the face's window from the center, in face sides.


def convert_boxes_to_faces(boxes: Array) -> Array:
    """Return upright faces of unknown yaw."""
    faces = np.zeros((len(boxes), YAW + 1))
    faces[:, :SIDE] = boxes[:, :2] + boxes[:, 2:] / 2
    faces[:, SIDE], faces[:, YAW] = np.sqrt(boxes[:, 2:].prod(axis=1)), np.nan
    return faces


def _make_rotation(angle: float) -> Array:
    """Return the matrix that rotates image coordinates clockwise by `angle` radians."""
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _warp_image(pixels: Array, matrix: Array, size: tuple[int, int]) -> Image.Image:
    """Return the image transformed by `matrix` about its center, with (width, height) `size`."""
    inverse = np.linalg.inv(matrix)
    offset = (pixels.shape[::-1] - inverse @ size) / 2
    affine = np.column_stack([inverse, offset]).ravel().tolist()
    return Image.fromarray(pixels).transform(
        size, Image.Transform.AFFINE, affine, Image.Resampling.BICUBIC, fillcolor=int(pixels.mean())
    )


def _compress_image(image: Image.Image, rng: np.random.Generator) -> Array:
    """Return the pixels with JPEG artifacts, so that their absence does not reveal a face."""
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(rng.integers(*_JPEG_QUALITIES)))
    return np.asarray(Image.open(file))


def _crop_canvas(image: Array, face: Array, size: int) -> Image.Image:
    """Return the face's surroundings as size x size pixels. Edge pixels repeat, as in detection."""
    start, extent = face[:SIDE] - CANVAS_SIDES * face[SIDE] / 2, CANVAS_SIDES * face[SIDE]
    columns, rows = np.floor(start).astype(int)[:, None] + np.arange(int(extent) + 2)
    region = image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    box = tuple(np.concatenate([start % 1, start % 1 + extent]).tolist())
    return Image.fromarray(region).resize((size, size), Image.Resampling.BICUBIC, box)


def _augment_real_face(
    image: Array, face: Array, augmenter: FaceAugmenter, rng: np.random.Generator
) -> Canvas:
    size = round(CANVAS_SIDES * _MAX_OVERSAMPLING * rng.uniform(*_TILE_FACE_SIDES))
    return Canvas(augmenter.degrade(_crop_canvas(image, face, size), rng), face[YAW])


def generate_scene_canvases(
    scenes: Sequence[Scene], augmenter: FaceAugmenter, rng: np.random.Generator
) -> Iterator[Canvas]:
    """Yield 4 to 24 copies of each certain face: more for a face with more pixels."""
    for scene in scenes:
        boxes = scene.boxes[scene.is_certain & (scene.boxes[:, 2] >= _MIN_SCENE_FACE_WIDTH)]
        counts = np.interp(boxes[:, 2], [_MIN_SCENE_FACE_WIDTH, 32], [4, 24]).astype(int)
        for face in np.repeat(convert_boxes_to_faces(boxes), counts, axis=0):
            yield _augment_real_face(scene.image, face, augmenter, rng)


def generate_pointing_canvases(
    data_directory: Path, augmenter: FaceAugmenter, rng: np.random.Generator
) -> Iterator[Canvas]:
    """Yield each Pointing'04 face once, in its detector box, and each full profile twice."""
    rows = read_rows(data_directory / "pointing04-detector-boxes.csv")
    faces = convert_boxes_to_faces(parse_columns(rows, BOX_COLUMNS))
    for row, face in zip(rows, faces, strict=True):
        pitch, yaw = map(int, re.findall(r"[+-]\d+", row["file"]))
        if abs(pitch) < 90:
            image = read_image(data_directory / "pointing04" / row["file"], grey=True)
            face[YAW] = _POINTING_YAW_GAIN * yaw
            for _ in range(1 + (abs(yaw) >= 75)):
                yield _augment_real_face(image, face, augmenter, rng)


def generate_fairface_canvases(
    directory: Path, count: int, augmenter: FaceAugmenter, rng: np.random.Generator
) -> Iterator[Canvas]:
    """Yield `count` FairFace faces in real surroundings. Profiles are rare, so they repeat."""
    rows = read_rows(directory / "train.csv")
    boxes, angles = parse_columns(rows, BOX_COLUMNS), parse_columns(rows, ("yaw", "pitch", "roll"))
    indices = np.repeat(np.arange(len(rows)), 1 + 2 * (np.abs(angles[:, 0]) > _PROFILE_YAW))
    for index in rng.permutation(indices)[:count]:
        crop = read_image(directory / rows[index]["file"], grey=True)
        yaw_sine, pitch_sine, _ = np.sin(np.radians(angles[index]))
        occlusion = sample_occlusion(_OCCLUSION_WEIGHTS, rng)
        yield Canvas(
            augmenter.augment_face(crop, boxes[index], angles[index], rng, occlusion),
            _FAIRFACE_YAW_GAIN * angles[index, 0],
            (DETECTOR_BOX_SHIFT * yaw_sine, _BOX_DROP_PER_PITCH * pitch_sine - DETECTOR_BOX_RISE),
        )


def _sample_rotation(yaw: float, rng: np.random.Generator) -> float:
    """Return a clockwise angle in radians, for a face whose yaw is in degrees or NaN."""
    if abs(yaw) > _PROFILE_YAW and rng.random() < _LOWERED_PROFILE_PROBABILITY:
        return math.copysign(rng.uniform(*_LOWERED_PROFILE_ROTATIONS), -yaw)
    std = _SCENE_ROTATION_STD if math.isnan(yaw) else rng.choice(_ROTATION_STDS)
    return min(max(rng.normal(0, std), -_MAX_ROTATION), _MAX_ROTATION)


def _make_tile(canvas: Canvas, rng: np.random.Generator) -> tuple[Image.Image, Array]:
    """Return the canvas at a random size and rotation, and its face relative to the tile."""
    side = math.exp(rng.uniform(*np.log(_TILE_FACE_SIDES)))
    angle, resolution = _sample_rotation(canvas.yaw, rng), _MAX_OVERSAMPLING * side
    if rng.random() < _LOW_RESOLUTION_PROBABILITY:
        resolution = rng.uniform(*_LOW_RESOLUTION_FACE_SIDES)
    pixels, rotation = canvas.pixels, _make_rotation(angle)
    if len(pixels) > (largest_size := round(CANVAS_SIDES * resolution)):
        pixels = np.asarray(Image.fromarray(pixels).resize((largest_size, largest_size)))
    size = _TILE_SIZE + 2 * _TILE_CENTER_JITTER
    tile = _warp_image(pixels, rotation * CANVAS_SIDES * side / len(pixels), (size, size))
    left, top = rng.integers(2 * _TILE_CENTER_JITTER, size=2).tolist()
    center = size / 2 + side * rotation @ canvas.offset - (left, top)
    face = np.array([*center, side, angle, canvas.yaw])
    return tile.crop((left, top, left + _TILE_SIZE, top + _TILE_SIZE)), face


def build_mosaics(canvases: Iterable[Canvas], rng: np.random.Generator) -> list[Frame]:
    """Return frames that hold the canvases as a grid of tiles."""
    frames = []
    for group in batched(canvases, _MOSAIC_ROWS * _MOSAIC_COLUMNS, strict=False):
        mosaic, faces = (
            Image.new("L", (_MOSAIC_COLUMNS * _TILE_SIZE, _MOSAIC_ROWS * _TILE_SIZE)),
            [],
        )
        for index, canvas in enumerate(group):
            tile, face = _make_tile(canvas, rng)
            top, left = (_TILE_SIZE * part for part in divmod(index, _MOSAIC_COLUMNS))
            mosaic.paste(tile, (left, top))
            face[:SIDE] += left, top
            faces.append(face)
        frames.append(Frame(_compress_image(mosaic, rng), _MOSAIC_MIN_SIZE, np.array(faces)))
    return frames


def build_scene_frames(scenes: Sequence[Scene], rng: np.random.Generator) -> list[Frame]:
    """Return each scene upright and rotated. A scene with people is rotated both ways."""
    frames = []
    for scene in scenes:
        faces, size = convert_boxes_to_faces(scene.boxes), scene.image.shape[::-1]
        max_ious = np.where(scene.is_certain, _MAX_CERTAIN_IOU, _MAX_POSSIBLE_IOU)
        frames.append(Frame(scene.image, _UPRIGHT_MIN_SIZE, faces, max_ious))
        for sign in rng.permutation([-1, 1])[: 2 if len(faces) else 1]:
            rotation = _make_rotation(sign * math.radians(rng.uniform(*_SCENE_ANGLES)))
            rotated_faces, center = faces.copy(), np.divide(size, 2)
            rotated_faces[:, :SIDE] = (faces[:, :SIDE] - center) @ rotation.T + center
            image = _compress_image(_warp_image(scene.image, rotation, size), rng)
            frames.append(Frame(image, _ROTATED_MIN_SIZE, rotated_faces, max_ious))
    return frames
