"""Sets of windows to search: rows of (dx, dy, scale), with shifts in units of the box's width."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from .._kernels.vision import sampling
from .._utils.validation import Array, as_float64_array

MAX_WINDOWS = 10_000


def cross(steps: int = 10, step: float = 0.05) -> Array:
    """Build the box itself and its shifts to the left, right, top and bottom.

    Parameters
    ----------
    steps : int
        The number of shifts in each direction. The defaults give the paper's 41 windows.
    step : float
        The distance between them, in box widths.

    Returns
    -------
    ndarray of shape (4 * steps + 1, 3)

    Examples
    --------
    >>> from fastpls.vision.windows import cross
    >>> cross(1, 0.5)[:3].tolist()
    [[0.0, 0.0, 1.0], [-0.5, 0.0, 1.0], [0.5, 0.0, 1.0]]
    """
    directions = np.array([[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0]])
    shifts = step * np.arange(1, steps + 1)[:, None, None] * directions
    return np.vstack([np.zeros(3), *shifts]) + np.array([0, 0, 1])


def grid(steps: int = 3, step: float = 0.1, scales: Sequence[float] = (0.8, 1, 1.2)) -> Array:
    """Build every combination of a shift in x, a shift in y and a scale.

    Parameters
    ----------
    steps : int
        The number of shifts in each direction.
    step : float
        The distance between them, in box widths.
    scales : sequence of float

    Returns
    -------
    ndarray of shape ((2 * steps + 1) ** 2 * len(scales), 3)

    Examples
    --------
    >>> from fastpls.vision.windows import grid
    >>> grid().shape
    (147, 3)
    """
    shifts = step * np.arange(-steps, steps + 1)
    return np.array([(dx, dy, scale) for scale, dx, dy in product(scales, shifts, shifts)])


def check_windows(windows: Any) -> Array:
    """Return a validated float64 copy of `windows`."""
    array = as_float64_array("windows", windows)
    if array.ndim != 2 or array.shape[1] != 3 or not 0 < len(array) <= MAX_WINDOWS:
        raise ValueError(
            f"windows must be 1 to {MAX_WINDOWS:,} rows of (dx, dy, scale), got {array.shape}."
        )
    if not ((np.abs(array) <= 10).all() and (array[:, 2] >= 0.1).all()):
        raise ValueError("windows must have shifts from -10 to 10 and scales from 0.1 to 10.")
    return array.copy()


def transform_boxes(boxes: Array, offsets: Array) -> Array:
    """Shift boxes, and scale them about their centers.

    Parameters
    ----------
    boxes : ndarray of shape (..., 4)
        Rows of (x, y, width, height).
    offsets : ndarray of shape (..., 3)
        Rows of (dx, dy, scale), with shifts in box widths. They broadcast against `boxes`.

    Returns
    -------
    ndarray of shape (..., 4)

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls.vision.windows import transform_boxes
    >>> transform_boxes(np.array([10, 10, 20, 40]), np.array([0.5, 0, 2])).tolist()
    [10.0, -10.0, 40.0, 80.0]
    """
    shape = np.broadcast_shapes(boxes.shape[:-1], offsets.shape[:-1])
    box_rows, offset_rows = (
        np.ascontiguousarray(np.broadcast_to(array, (*shape, width)), np.float64).reshape(-1, width)
        for array, width in ((boxes, 4), (offsets, 3))
    )
    return sampling.transform_boxes(box_rows, offset_rows).reshape(*shape, 4)
