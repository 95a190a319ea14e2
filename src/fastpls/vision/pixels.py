"""Operations on pixel arrays that images and video frames share."""

import numpy as np

from .._utils.validation import Array

MAX_PIXELS = 150_000_000


def orient_pixels(pixels: Array, *, transpose: bool, row_step: int, column_step: int) -> Array:
    """Return the contiguous image after an optional transposition, then flips (steps of -1)."""
    pixels = pixels.swapaxes(0, 1) if transpose else pixels
    return np.ascontiguousarray(pixels[::row_step, ::column_step])
