"""Synthetic occluders: masks, sunglasses, hands and other objects in front of a face.

Outlines are in face sides from the center of an image that is CANVAS_SIDES face sides wide.
"""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..._utils.validation import Array
from ..face_shape import EYE_CENTER, project_points
from .backgrounds import CANVAS_SIDES

TEXTURE_SIZE = 256  # In pixels: larger than any augmented image.
_N_NOISE_TEXTURES = 32
# If every mask and lens followed the pose, a model would read the pose from the drawn shape alone.
_UNPOSED_PROBABILITY = 0.7
_ROTATION_STD = 0.22  # In radians, of an occluder that does not follow the pose.
_HEAD_SHIFT = 0.2  # Of the head's center from the face's, in face sides per sine of the yaw.
_PHASES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_UNIT_CIRCLE = np.column_stack([np.cos(_PHASES), np.sin(_PHASES)])
# The half of a face mask that lies at positive x, in the coordinates of MEAN_FACE_POINTS.
_MASK_POINTS = np.array(
    [[0, 0, -0.16], [0, 0.1, -0.22], [0.05, 0.5, -0.03], [0.3, 0.38, 0.15], [0.36, 0, 0.15]]
)


class Occlusion(Enum):
    """What hides part of an augmented face."""

    NONE = auto()
    FACE_MASK = auto()
    LOWER_FACE = auto()  # A scarf, a cup or a sheet of paper: it does not follow the pose.
    SUNGLASSES = auto()
    EYE_BAND = auto()  # A visor, the brim of a hat or an anonymizing bar.
    HAND = auto()  # Or any object of that size, anywhere on the face.


def sample_occlusion(weights: Mapping[Occlusion, float], rng: np.random.Generator) -> Occlusion:
    """Return a key of `weights`, with a probability in proportion to its value."""
    edges = np.cumsum(list(weights.values()))
    return list(weights)[edges.searchsorted(rng.random() * edges[-1])]


class Occluder:
    """Draws occluders of a flat shade, of noise, or of one of `textures`.

    Each texture is a uint8 array of TEXTURE_SIZE x TEXTURE_SIZE pixels.
    """

    def __init__(self, textures: Sequence[Array]) -> None:
        rng, self._textures = np.random.default_rng(0), textures
        noise = rng.uniform(-1, 1, (_N_NOISE_TEXTURES, TEXTURE_SIZE, TEXTURE_SIZE))
        amplitudes = np.linspace(4, 160, _N_NOISE_TEXTURES).clip(max=127)[:, None, None]
        self._noise_textures = (128 + amplitudes * noise).astype(np.uint8)

    def _sample_fill(self, size: int, shade: float, rng: np.random.Generator) -> Image.Image:
        fill, kind = Image.new("L", (size, size), int(shade)), rng.random()
        if kind < 0.5:
            return fill
        textures = self._noise_textures if kind < 0.75 else self._textures
        top, left = rng.integers(TEXTURE_SIZE - size, size=2)
        texture = textures[rng.integers(len(textures))][top : top + size, left : left + size]
        return Image.blend(fill, Image.fromarray(texture), min(1.8 * rng.random(), 1))

    def occlude_face(
        self, pixels: Array, occlusion: Occlusion, angles: Array, rng: np.random.Generator
    ) -> Array:
        """Return a square uint8 image with an occluder before its face, whose pose is `angles`."""
        if occlusion is Occlusion.NONE:
            return pixels
        # The image shares the memory of its array, which `paste` would overwrite.
        size, image = len(pixels), Image.fromarray(pixels.copy())
        mask = Image.new("L", image.size)
        opacity = 255 if rng.random() < 0.9 else int(rng.integers(150, 255))
        for outline in _sample_outlines(occlusion, angles, rng):
            corners = (outline / CANVAS_SIDES + 0.5) * size - 0.5
            ImageDraw.Draw(mask).polygon(corners.round().ravel().tolist(), opacity)
        if rng.random() < 0.25:
            mask = mask.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1)))
        shade = _sample_shade(pixels, occlusion, rng)
        image.paste(self._sample_fill(size, shade, rng), mask=mask)
        return np.asarray(image)


def _sample_shade(pixels: Array, occlusion: Occlusion, rng: np.random.Generator) -> float:
    """Return a gray level. Clipping makes pure black and pure white common."""
    if occlusion in (Occlusion.SUNGLASSES, Occlusion.EYE_BAND) and rng.random() < 0.65:
        shade = rng.uniform(-10, 40)
    elif rng.random() < 0.2:  # Similar to the skin.
        shade = float(pixels[len(pixels) // 2, len(pixels) // 2]) * rng.uniform(0.7, 1.3)
    else:
        shade = rng.uniform(-30, 285)
    return min(max(shade, 0), 255)


def _rotate_points(points: Array, angle: float) -> Array:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _sample_band(top: float, bottom: float, yaw: float, rng: np.random.Generator) -> Array:
    """Return a rotated rectangle or an ellipse across the head, between two heights."""
    half_width = rng.uniform(0.33, 0.55) if rng.random() < 0.75 else rng.uniform(0.55, 1.2)
    center = np.array(
        [_HEAD_SHIFT * np.sin(np.radians(yaw)) + rng.normal(0, 0.05), (top + bottom) / 2]
    )
    shape = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) if rng.random() < 0.8 else _UNIT_CIRCLE
    outline = center + shape * [half_width, (bottom - top) / 2]
    return _rotate_points(outline, rng.normal(0, _ROTATION_STD))


def _sample_lower_face_outlines(angles: Array, rng: np.random.Generator) -> list[Array]:
    bottom = rng.uniform(0.4, 0.6) if rng.random() < 0.6 else rng.uniform(0.6, 1.2)
    return [_sample_band(rng.uniform(-0.17, 0.14), bottom, angles[0], rng)]


def _sample_eye_band_outlines(angles: Array, rng: np.random.Generator) -> list[Array]:
    top = rng.uniform(-0.42, -0.22) if rng.random() < 0.8 else rng.uniform(-0.9, -0.42)
    return [_sample_band(top, rng.uniform(-0.16, 0.02), angles[0], rng)]


def _sample_mask_outlines(angles: Array, rng: np.random.Generator) -> list[Array]:
    from scipy.spatial import ConvexHull

    points = np.vstack([_MASK_POINTS, _MASK_POINTS * [-1, 1, 1]])
    points[:: len(_MASK_POINTS), 1] = rng.uniform(-0.14, 0.02)
    outline = project_points(points + rng.normal(0, 0.03, points.shape), angles)
    return [outline[ConvexHull(outline).vertices]]


def _sample_lens_outlines(angles: Array, rng: np.random.Generator) -> list[Array]:
    lens = np.pad(_UNIT_CIRCLE * rng.uniform([0.13, 0.08], [0.2, 0.15]), ((0, 0), (0, 1)))
    center = EYE_CENTER + rng.normal([0.01, 0.01, -0.1], 0.02)
    points = project_points(np.vstack([lens + center, lens + center * [-1, 1, 1]]), angles)
    return np.split(points, 2)


def _sample_hand_outlines(angles: Array, rng: np.random.Generator) -> list[Array]:
    center, radii = rng.normal([0, 0.1], 0.3), rng.uniform([0.1, 0.2], [0.3, 0.55])
    outline = _UNIT_CIRCLE * radii * rng.uniform(0.85, 1.15, (len(_UNIT_CIRCLE), 1))
    return [_rotate_points(outline, rng.uniform(0, np.pi)) + center]


_OUTLINE_SAMPLERS = {
    Occlusion.FACE_MASK: _sample_mask_outlines,
    Occlusion.LOWER_FACE: _sample_lower_face_outlines,
    Occlusion.SUNGLASSES: _sample_lens_outlines,
    Occlusion.EYE_BAND: _sample_eye_band_outlines,
    Occlusion.HAND: _sample_hand_outlines,
}


def _sample_outlines(occlusion: Occlusion, angles: Array, rng: np.random.Generator) -> list[Array]:
    is_worn = occlusion in (Occlusion.FACE_MASK, Occlusion.SUNGLASSES)
    if not is_worn or rng.random() > _UNPOSED_PROBABILITY:
        return _OUTLINE_SAMPLERS[occlusion](angles, rng)
    shift = rng.normal([_HEAD_SHIFT * np.sin(np.radians(angles[0])), 0], 0.045)
    scale, rotation = rng.uniform([0.9, 0.9], [1.3, 1.1]), rng.normal(0, _ROTATION_STD)
    outlines = _OUTLINE_SAMPLERS[occlusion](np.zeros(3), rng)
    return [_rotate_points(scale * outline + shift, rotation) for outline in outlines]
