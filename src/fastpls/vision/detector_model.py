"""The face detector's model: filters that propose windows, and stages that align and score them.

A window is a row of center x, center y, side, clockwise rotation in radians, and score. Its side
is the geometric mean of the width and the height of the face's box.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from .._kernels.detector.cascade import (
    CELL_SIZE,
    CompiledEncoder,
    CompiledFilterBank,
    CompiledStage,
    Pyramid,
    suppress_overlaps,
)
from .._kernels.vision.sampling import read_gray
from .._utils.frozen import FrozenModel
from .._utils.validation import Array
from .images import MAX_PIXELS

X, Y, SIDE, ROTATION, SCORE = range(5)
FILTER_CELLS = 6
FILTER_FACE_SIDE = 20  # A filter matches faces of about this side, in pixels of its level.
SIDE_PER_WIDTH = 1.13  # The square root of a typical box's height over its width.
SMALLEST_FACE_WIDTH = 16  # In pixels. A smaller face would need an enlarged image.
_ROTATED_BOX_GROWTH = (0.45, 0.2)  # Of the width and the height, per squared sine of the rotation.
_LEVELS_PER_OCTAVE = 3
_MIN_LEVEL_SIDE = 14  # The fewest pixels whose cells, with their border, hold a filter.
# Cells with weaker gradients than this fraction of the image's mean level count as noise.
_RELATIVE_NOISE_FLOOR = 0.015
_MIN_NOISE_FLOOR = 1e-30
_PROPOSAL_MAX_IOU = 0.65
_STAGE_MAX_IOU = 0.6
_DETECTION_OVERLAP_LIMITS = (0.25, 0.6)  # The IoU, and the covered fraction of the smaller window.
# A window with this score is a face, so the later stages need not examine its duplicates.
_CONFIDENT_SCORE = 1.5
# The estimated width of a face of `min_size` pixels can be this much too small.
_MIN_WIDTH_RATIO = 0.8
# The default min_size grows with the square root of the image's longer side, so that a larger
# image reveals both more detail and relatively smaller faces.
_DEFAULT_SIZE_FACTOR = 1.25
_SMALLEST_DEFAULT_SIZE = 24


def choose_min_size(image: Array) -> float:
    """Return the default width, in pixels, of the smallest face to search for."""
    return max(_DEFAULT_SIZE_FACTOR * math.sqrt(max(image.shape[:2])), _SMALLEST_DEFAULT_SIZE)


def build_pyramid(image: Array, min_size: float, *, bgr: bool = False) -> Pyramid | None:
    """Return the pyramid for faces of at least `min_size`, or None if the image cannot hold one.

    Pixels are square roots of the luma. Level 0 has up to twice the resolution of level 1, and
    only the stages read it. The filters scan the other levels.
    """
    height, width = image.shape[:2]
    first_scale = SMALLEST_FACE_WIDTH / max(min_size, SMALLEST_FACE_WIDTH)
    if min(height, width) * first_scale < _MIN_LEVEL_SIDE:
        return None
    base_height, base_width = (round(side * min(2 * first_scale, 1)) for side in (height, width))
    if base_height * base_width > MAX_PIXELS:
        raise ValueError(
            f"min_size={min_size:g} would search over {MAX_PIXELS:,} pixels of this "
            f"{width} x {height} image. Increase min_size."
        )
    levels = [source := read_gray(image, base_width, base_height, bgr=bgr, root=True)]
    for index in count():
        scale = first_scale * 2 ** (-index / _LEVELS_PER_OCTAVE)
        if min(height, width) * scale < _MIN_LEVEL_SIDE:
            break
        if index and index % _LEVELS_PER_OCTAVE == 0:
            source = np.asfortranarray(levels[-_LEVELS_PER_OCTAVE])
        # read_gray reads rows and writes columns, so a column-major source gives contiguous rows.
        levels.append(read_gray(source.T, round(height * scale), round(width * scale)).T)
    noise_floor = _RELATIVE_NOISE_FLOOR * float(np.abs(levels[-1]).mean())
    return Pyramid(levels, image.shape, max(noise_floor, _MIN_NOISE_FLOOR))


def convert_positions_to_windows(pyramid: Pyramid, level: int, positions: Array) -> Array:
    """Return the upright windows of filters whose first cell is at each (row, column)."""
    scales = pyramid.get_scales(level)
    windows = np.zeros((len(positions), 5))
    # The cells have a border of one cell, and the first true cell is centered on pixel 1.
    windows[:, :SIDE] = (1 + CELL_SIZE * (positions[:, 1::-1] + (FILTER_CELLS - 3) / 2)) / scales
    windows[:, SIDE] = FILTER_FACE_SIDE / scales[0]
    return windows


def convert_windows_to_boxes(windows: Array) -> Array:
    """Return upright boxes (x, y, width, height) with the typical aspect ratio."""
    sizes = windows[:, SIDE, None] * [1 / SIDE_PER_WIDTH, SIDE_PER_WIDTH]
    sizes *= 1 + np.sin(windows[:, ROTATION, None]) ** 2 * _ROTATED_BOX_GROWTH
    return np.hstack([windows[:, :SIDE] - sizes / 2, sizes])


@dataclass(frozen=True, eq=False)
class FilterBank(FrozenModel):
    """Linear filters, one for each view of a face. Every matrix ends with a row of intercepts."""

    coef: Array  # (FILTER_CELLS**2 * N_CHANNELS + 1, 16)
    rotations: Array  # The in-plane rotation of each filter's view, in radians.
    threshold: float

    @cached_property
    def compiled(self) -> CompiledFilterBank:
        if self.rotations.shape != self.coef.shape[1:]:
            raise ValueError(f"Each filter needs one rotation, got shape {self.rotations.shape}.")
        return CompiledFilterBank(self.coef, FILTER_CELLS)

    def propose_windows(self, pyramid: Pyramid) -> Array:
        """Return the windows at local maxima of the best filter's response."""
        proposals = []
        for level in range(1, pyramid.n_levels):
            peaks = self.compiled.find_peaks(pyramid.compute_cells(level), self.threshold)
            windows = convert_positions_to_windows(pyramid, level, peaks)
            windows[:, ROTATION] = self.rotations[peaks[:, 2].astype(np.intp)]
            windows[:, SCORE] = peaks[:, 3]
            proposals.append(windows)
        return suppress_overlaps(np.concatenate(proposals), _PROPOSAL_MAX_IOU)


@dataclass(frozen=True, eq=False)
class PatchEncoder(FrozenModel):
    """A kernel feature map of a window's n_cells x n_cells HOG cells.

    Each patch of patch_size x patch_size cells is projected to PLS scores, which are normalized
    and compared with the landmarks. The responses are pooled over square regions.
    """

    n_cells: int
    patch_size: int
    projection: Array  # (patch_size**2 * N_CHANNELS + 1, n_components)
    landmarks: Array  # (n_components + 1, n_landmarks)
    pool_size: int
    pool_stride: int

    @cached_property
    def compiled(self) -> CompiledEncoder:
        matrices, pooling = (self.projection, self.landmarks), (self.pool_size, self.pool_stride)
        return CompiledEncoder(self.n_cells, self.patch_size, *matrices, *pooling)


@dataclass(frozen=True, eq=False)
class DetectorStage(FrozenModel):
    """Corrects each window and adds to its score. Only scores over `threshold` continue."""

    extent: float  # The side of the described square, in window sides.
    encoder: PatchEncoder
    coef: Array  # (n_features + 1, 4 + n_views): corrections of the window, then scores.
    threshold: float

    @cached_property
    def compiled(self) -> CompiledStage:
        return CompiledStage(self.encoder.compiled, self.coef, self.extent)

    def refine_windows(self, pyramid: Pyramid, windows: Array) -> Array:
        """Return the corrected windows that pass this stage, by decreasing score."""
        refined = self.compiled.refine_windows(pyramid, windows)
        return suppress_overlaps(refined[refined[:, SCORE] > self.threshold], _STAGE_MAX_IOU)


@dataclass(frozen=True, eq=False)
class FaceDetector(FrozenModel):
    """A filter bank and its cascade. A final score over `threshold` is a face."""

    filters: FilterBank
    stages: tuple[DetectorStage, ...]
    threshold: float

    def _validate_fitted_state(self) -> None:
        if not math.isfinite(self.threshold):
            raise ValueError(f"threshold must be finite, got {self.threshold}.")
        # Compiling validates the shapes.
        _ = self.filters.compiled, [stage.compiled for stage in self.stages]

    def score_faces(
        self, image: Array, min_size: float, *, bgr: bool = False
    ) -> tuple[Array, Array]:
        """Return the boxes and scores of all candidates in a checked image, best first.

        Boxes are clipped to the image. Those with a score over `threshold` are the detections.
        """
        pyramid = build_pyramid(image, min_size, bgr=bgr)
        if pyramid is None:
            return np.empty((0, 4)), np.empty(0)
        windows = self.filters.propose_windows(pyramid)
        for stage in self.stages:
            if len(windows) and windows[0, SCORE] >= _CONFIDENT_SCORE:
                windows = suppress_overlaps(
                    windows, *_DETECTION_OVERLAP_LIMITS, min_score=_CONFIDENT_SCORE
                )
            if len(windows):
                windows = stage.refine_windows(pyramid, windows)
        windows = suppress_overlaps(windows, *_DETECTION_OVERLAP_LIMITS)
        boxes, centers = convert_windows_to_boxes(windows), windows[:, :SIDE]
        image_size = image.shape[1::-1]
        is_valid = ((centers > 0) & (centers < image_size)).all(axis=1)
        is_valid &= boxes[:, 2] >= _MIN_WIDTH_RATIO * min_size
        corners = np.maximum(boxes[:, :2], 0)
        sizes = np.minimum(boxes[:, :2] + boxes[:, 2:], image_size) - corners
        return np.hstack([corners, sizes])[is_valid], windows[is_valid, SCORE]
