"""Draws pose results on an image."""

from typing import Any

import numpy as np
import scipy.spatial.transform  # noqa: F401  (importing it in a call would add warning filters)
from PIL import Image, ImageDraw

from .._utils.validation import Array
from .images import check_image, convert_to_rgb8
from .labels import ANGLE_NAMES
from .result import PoseResult

# The color of each axis, and its direction in head coordinates.
_AXES = {"#ff4040": (1, 0, 0), "#30e060": (0, -1, 0), "#30a0ff": (0, 0, -1)}
_AXIS_LENGTH = 0.75  # As a fraction of the box's side.
_CONFIDENT_COLOR, _UNCONFIDENT_COLOR = "#ffe030", "#b0b0b0"
_CONFIDENCE_THRESHOLD = 0.5
_MIN_FONT_SIZE, _MAX_FONT_SIZE = 10, 200
_LINE_HEIGHT = 1.2  # As a multiple of the font size.


def _draw_label(
    canvas: Image.Image, lines: list[str], position: tuple[float, float], size: int, color: str
) -> None:
    """Draw text whose top center is at `position`, moved if necessary to stay in the image."""
    draw = ImageDraw.Draw(canvas)
    top = min(position[1], canvas.height - (len(lines) * _LINE_HEIGHT + 0.2) * size)
    for index, line in enumerate(lines):
        width = draw.textlength(line, font_size=size)
        left = max(min(position[0] - width / 2, canvas.width - width), 0)
        corner = left, top + index * _LINE_HEIGHT * size
        draw.text(corner, line, color, font_size=size, stroke_width=1 + size // 16, stroke_fill=0)


def _draw_face(canvas: Image.Image, face: PoseResult) -> None:
    draw = ImageDraw.Draw(canvas)
    x, y, width, height = face.boxes[0]
    side = min(np.sqrt(width * height), max(canvas.size))
    line_width = max(1, round(side / 45))
    color = _CONFIDENT_COLOR if face.confidence[0] >= _CONFIDENCE_THRESHOLD else _UNCONFIDENT_COLOR
    draw.rectangle((x, y, x + width, y + height), outline=color, width=line_width)

    center, rotation = np.array([x + width / 2, y + height / 2]), face.rotation.as_matrix()[0]
    for axis_color, axis in _AXES.items():
        tip = center + _AXIS_LENGTH * side * (rotation @ axis)[:2]
        draw.line((*center, *tip), axis_color, line_width + 1)

    named_angles = zip(ANGLE_NAMES, face.angles[0], strict=False)
    lines = [f"{name} {round(angle):+d}°" for name, angle in named_angles]
    if face.track_ids is not None:
        lines.insert(0, f"id {face.track_ids[0]}")
    font_size = int(np.clip(side / 6, _MIN_FONT_SIZE, _MAX_FONT_SIZE))
    _draw_label(canvas, lines, (center[0], y + height + line_width), font_size, color)


def draw_pose(image: Any, result: PoseResult, *, bgr: bool = False) -> Array:
    """Draw the box, the angles, the head's axes and the track id of each face.

    The red axis points to the person's left, the green one up, and the blue one along the nose.
    A box is yellow, or gray if its confidence is under 0.5.

    Parameters
    ----------
    image : array-like or Pillow image
        The image that `result` was estimated from. It is not modified.
    result : PoseResult
        The faces to draw.
    bgr : bool, default=False
        Whether the channels of `image` are in OpenCV's order.

    Returns
    -------
    ndarray of shape (height, width, 3)
        An annotated uint8 RGB copy.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> from fastpls import PoseEstimator, draw_pose
    >>> result = PoseEstimator.pretrained().estimate(astronaut(), (160, 50, 120, 130))
    >>> draw_pose(astronaut(), result).shape
    (512, 512, 3)
    """
    canvas = Image.fromarray(convert_to_rgb8(check_image(image), bgr=bgr))
    for index in range(len(result)):
        _draw_face(canvas, result[index])
    return np.array(canvas)
