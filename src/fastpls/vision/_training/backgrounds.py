"""Negative samples: windows that hold no upright face, from which the confidence is learned."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ..._kernels.vision.sampling import read_gray
from ..._utils.validation import Array

CANVAS_SIDES = 2.5  # The side of a negative or augmented image, in box sides.
_NEGATIVE_SIZE = 128
_N_SYNTHETIC_IMAGES = 150
_UPSIDE_DOWN_FRACTION = 0.3
_MIN_BACKGROUND_SIDE = 8


def get_center_box(image: Array) -> Array:
    """Return the box of a negative or augmented image, which is square."""
    side = len(image) / CANVAS_SIDES
    return np.array([(len(image) - side) / 2] * 2 + [side] * 2)


def generate_value_noise(rng: np.random.Generator, n_cells: int, size: int) -> Array:
    """Return a (size, size) field of about unit variance, interpolated from `n_cells` a side."""
    coarse = Image.fromarray(rng.standard_normal((n_cells, n_cells), np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))


def generate_dead_leaves_image(rng: np.random.Generator, size: int) -> Array:
    """Return textured, overlapping shapes of all sizes, which have a photograph's statistics."""
    canvas = Image.new("L", (size, size), int(rng.integers(256)))
    draw, rectangle_fraction = ImageDraw.Draw(canvas), rng.random()
    for _ in range(int(np.exp(rng.uniform(0, 5.5)))):
        center, shade = rng.uniform(0, size, 2), int(rng.integers(256))
        radii = size * np.exp(rng.uniform(-4, -0.7) + rng.normal(0, 0.5, 2))
        if rng.random() < rectangle_fraction:
            draw.rectangle((*(center - radii), *(center + radii)), shade)
        elif rng.random() < 0.5:
            draw.ellipse((*(center - radii), *(center + radii)), shade)
        else:
            draw.polygon((center + radii * rng.normal(size=(3, 2))).ravel().tolist(), shade)
    shapes = np.asarray(canvas.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.6) ** 2)))
    slope = rng.uniform(-0.7, 0.3)
    texture = sum(
        generate_value_noise(rng, n_cells, size) * (n_cells / 16) ** slope
        for n_cells in (4, 12, 32, 80, size)
    )
    return np.clip(shapes + np.exp(rng.uniform(-1, 3.3)) * texture, 0, 255).astype(np.uint8)


@cache
def _get_synthetic_images() -> list[Array]:
    rng = np.random.default_rng(0)
    return [generate_dead_leaves_image(rng, _NEGATIVE_SIZE) for _ in range(_N_SYNTHETIC_IMAGES)]


def _crop_random_square(image: Array, rng: np.random.Generator) -> Array:
    side = round(min(image.shape[:2]) * rng.uniform(0.5, 1))
    top, left = rng.integers(np.array(image.shape[:2]) - side + 1)
    return image[top : top + side, left : left + side]


def sample_synthetic_negatives(count: int, rng: np.random.Generator) -> list[Array]:
    """Return `count` crops of synthetic images."""
    images = _get_synthetic_images()
    return [_crop_random_square(images[index % len(images)], rng) for index in range(count)]


def crop_negative(image: Array, box: Array, rng: np.random.Generator, *, bgr: bool) -> Array:
    """Return a gray square from beside the face in `box`, or the face upside down."""
    corners = np.array([box[:2], box[:2] + box[2:]]).clip(0).astype(int)
    (left, top), (right, bottom) = corners
    strips = [image[:, :left], image[:, right:], image[:top], image[bottom:]]
    strips = [strip for strip in strips if min(strip.shape[:2]) >= _MIN_BACKGROUND_SIDE]
    if strips and rng.random() > _UPSIDE_DOWN_FRACTION:
        region = _crop_random_square(strips[rng.integers(len(strips))], rng)
    else:
        margin = np.sqrt(box[2:].prod()) * (CANVAS_SIDES - 1) / 2
        (left, top), (right, bottom) = (
            np.add(corners, [[-margin], [margin + 1]]).clip(0).astype(int)
        )
        region = image[top:bottom, left:right][::-1]
    return np.ascontiguousarray(read_gray(region, _NEGATIVE_SIZE, _NEGATIVE_SIZE, bgr=bgr))
