"""Training images for the pretrained model: tight face crops composited into real surroundings.

A FairFace crop ends at the forehead and the chin, but alignment starts from boxes that extend
far beyond them. Each crop is therefore blended into a photograph, usually over another person's
head, and then occluded, relit and degraded.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from ..._utils.validation import Array
from .backgrounds import CANVAS_SIDES, generate_value_noise
from .occlusion import TEXTURE_SIZE, Occluder, Occlusion

FACE_SIDE_RANGE = (26, 76)  # In pixels. The finest descriptor samples 42 points a side.
_N_NOISE_FIELDS = 256
_NOISE_FIELD_SIZE = 64
_N_TEXTURES = 256
_MAX_REFLECTED_PIXELS = 20  # A wider reflection would show a second face.
_BILINEAR = Image.Resampling.BILINEAR


@dataclass(frozen=True)
class Surroundings:
    """Gray photographs, and squares in them as rows of (image index, center x, center y, side)."""

    images: Sequence[Image.Image]
    heads: Array
    backgrounds: Array  # Squares that overlap no face.

    def sample_region(self, square: Array, size: int, angle: float, flip: float) -> Image.Image:
        """Return `CANVAS_SIDES` times the square as (size, size) pixels.

        `angle` rotates it, in radians. `flip` is -1 to mirror the region, otherwise 1.
        """
        index, center_x, center_y, side = square
        image, step = self.images[int(index)], CANVAS_SIDES * side / size
        cosine, sine = step * np.cos(angle), step * np.sin(angle)
        matrix = np.array([[flip * cosine, -sine], [flip * sine, cosine]])
        offset = np.array([center_x, center_y]) - matrix.sum(axis=1) * size / 2
        affine = np.column_stack([matrix, offset]).ravel().tolist()
        return image.transform((size, size), Image.Transform.AFFINE, affine, _BILINEAR)


class FaceAugmenter:
    """Makes augmented images. Every random choice comes from the generator passed to a method."""

    def __init__(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        rng = np.random.default_rng(0)
        self._noise_fields = [
            Image.fromarray(generate_value_noise(rng, int(n_cells), _NOISE_FIELD_SIZE))
            for n_cells in rng.integers(4, 12, _N_NOISE_FIELDS)
        ]
        self._blend_masks = [self._make_blend_mask(field, rng) for field in self._noise_fields]
        self._sensor_noise = rng.standard_normal((512, 512), np.float32)
        self.occluder = Occluder(
            [np.asarray(self._sample_background(TEXTURE_SIZE, rng)) for _ in range(_N_TEXTURES)]
        )

    @staticmethod
    def _make_blend_mask(field: Image.Image, rng: np.random.Generator) -> Image.Image:
        """Return an irregular, soft-edged mask, so that the seam does not reveal the face box."""
        axis = ((np.arange(_NOISE_FIELD_SIZE) + 0.5) / _NOISE_FIELD_SIZE - 0.5) * CANVAS_SIDES
        x, y = (np.abs(axis - rng.normal(0, 0.04)) / rng.uniform(0.55, 0.8) for _ in range(2))
        radius = np.cbrt(x**3 + y[:, None] ** 3) + 0.07 * np.asarray(field)
        alpha = np.clip(0.5 + (1 - radius) / rng.uniform(0.15, 0.5), 0, 1)
        return Image.fromarray((255 * alpha).astype(np.uint8))

    def _sample_background(self, size: int, rng: np.random.Generator) -> Image.Image:
        squares = self.surroundings.backgrounds
        square = squares[rng.integers(len(squares))]
        return self.surroundings.sample_region(square, size, rng.normal(0, 0.3), 1)

    def _sample_head(self, size: int, yaw: float, rng: np.random.Generator) -> Image.Image:
        """Return a real head, placed where the skull of a face with this yaw would be."""
        square = self.surroundings.heads[rng.integers(len(self.surroundings.heads))].copy()
        flip = 1 if rng.random() < 0.5 else -1
        square[1:3] += square[3] * rng.normal([-0.3 * flip * np.sin(np.radians(yaw)), 0], 0.07)
        square[3] *= np.exp(rng.normal(0, 0.12))
        return self.surroundings.sample_region(square, size, rng.normal(0, 0.2), flip)

    def _composite(
        self, crop: Array, box: Array, yaw: float, size: int, rng: np.random.Generator
    ) -> Image.Image:
        face = _resize_padded_crop(crop, box, size, rng)
        kind = rng.random()
        if kind < 0.05:  # A tight crop, whose edge pixels repeat.
            return face
        context = self._sample_head(size, yaw, rng) if kind < 0.7 else None
        pixels = np.asarray(context or self._sample_background(size, rng), np.float32)
        interior = pixels[size // 3 : -size // 3, size // 3 : -size // 3]
        gain = ((crop.mean() + 10) / (interior.mean() + 10)) ** rng.uniform(0.4, 1)
        context = Image.fromarray(np.minimum(gain * pixels, 255).astype(np.uint8))
        mask = self._blend_masks[rng.integers(_N_NOISE_FIELDS)].resize((size, size), _BILINEAR)
        return Image.composite(face, context, mask)

    def degrade(self, image: Image.Image, rng: np.random.Generator) -> Array:
        """Apply blur, uneven light, a tone curve, underexposure and sensor noise."""
        if rng.random() < 0.25:
            image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 1.1)))
        pixels, size = np.asarray(image, np.float32) / 255, image.width
        if rng.random() < 0.4:
            field = self._noise_fields[rng.integers(_N_NOISE_FIELDS)].resize(image.size, _BILINEAR)
            light = np.tanh(np.float32(rng.uniform(0.5, 3)) * np.asarray(field))
            pixels *= np.exp(np.float32(rng.uniform(0, 0.5)) * light)
        pixels **= np.float32(np.exp(rng.normal(0, 0.25)))
        exposure = rng.uniform(0.2, 0.6) if rng.random() < 0.08 else rng.uniform(0.85, 1.3)
        top, left = rng.integers(len(self._sensor_noise) - size, size=2)
        noise = self._sensor_noise[top : top + size, left : left + size]
        pixels = np.float32(255 * exposure) * pixels + np.float32(3 * rng.random() ** 3) * noise
        return (pixels + 0.5).clip(0, 255).astype(np.uint8)

    def augment_face(
        self,
        crop: Array,
        box: Array,
        angles: Array,
        rng: np.random.Generator,
        occlusion: Occlusion = Occlusion.NONE,
    ) -> Array:
        """Return a square uint8 image whose face box is `get_center_box(image)`."""
        size = _sample_canvas_size(rng)
        pixels = np.asarray(self._composite(crop, box, angles[0], size, rng))
        occluded = self.occluder.occlude_face(pixels, occlusion, angles, rng)
        return self.degrade(Image.fromarray(occluded), rng)

    def make_negative(self, rng: np.random.Generator) -> Array:
        """Return a square uint8 image with no face at `get_center_box(image)`."""
        return self.degrade(self._sample_background(_sample_canvas_size(rng), rng), rng)


def _resize_padded_crop(
    crop: Array, box: Array, size: int, rng: np.random.Generator
) -> Image.Image:
    """Return the canvas about `box`: the crop, a narrow reflection, then repeated edge pixels."""
    half_extent = box[2:] * CANVAS_SIDES / 2 * [np.exp(rng.uniform(-0.05, 0.05)), 1]
    center, reflected = box[:2] + box[2:] / 2, int(rng.integers(_MAX_REFLECTED_PIXELS))
    # Only the crop is filtered. Its padding is cheaper to add at the final size.
    indices = [np.pad(np.arange(length), reflected, "reflect") for length in crop.shape]
    padded = Image.fromarray(crop[indices[0]][:, indices[1]])
    step, origin = 2 * half_extent / size, center - half_extent + reflected
    first = np.ceil(-origin / step).clip(0).astype(int)
    stop = np.minimum((padded.size - origin) / step, size).astype(int)
    region = np.concatenate([origin + first * step, origin + stop * step]).clip(0, padded.size * 2)
    resized = np.asarray(padded.resize(tuple(stop - first), _BILINEAR, tuple(region)))
    columns, rows = (np.arange(size) - start for start in first)
    return Image.fromarray(resized.take(rows, 0, mode="clip").take(columns, 1, mode="clip"))


def _sample_canvas_size(rng: np.random.Generator) -> int:
    return round(CANVAS_SIDES * np.exp(rng.uniform(*np.log(FACE_SIDE_RANGE))))
