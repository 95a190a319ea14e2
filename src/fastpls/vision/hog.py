"""Descriptors of a face window: PyramidHOG and PoseIndexedHOG."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._kernels.vision.descriptors import CellHistograms, HogExtractor, PoseIndexedExtractor
from .._utils.frozen import FrozenModel
from .._utils.validation import Array, check_bool, check_choice, check_integer, check_real
from .images import check_boxes, check_image

MAX_CELLS = 32
MAX_SIZE = 512
MAX_BINS = 64
MAX_LEVELS = 8
MAX_SCALES = 8
# The side of the cells that PoseIndexedHOG interpolates between, in grid points.
_DENSE_CELL_SIZE = 3
_PATCH_CELLS, _PATCH_STRIDE = 4, 2  # Of the patches that `list_patches` takes from a PyramidHOG.


def _get_flipped_cell_order(side: int, n_bins: int, *, signed: bool) -> Array:
    """Return the feature order that flips (side, side, n_bins) histograms left to right."""
    flipped_bins = ((n_bins // 2 if signed else 0) - np.arange(n_bins)) % n_bins
    return (
        np.arange(side * side * n_bins).reshape(side, side, n_bins)[:, ::-1, flipped_bins].ravel()
    )


@dataclass(frozen=True)
class PyramidHOG(FrozenModel):
    """Pyramid histograms of oriented gradients. The defaults give the PLS paper's 640 values.

    Features are ordered by scale, level, cell row, cell column and orientation.

    Parameters
    ----------
    cells : tuple of int
        The number of cells along a side at each level. Each must divide the largest.
    bins : int
        The number of orientations, the first along +x. A gradient votes for its two nearest.
    signed : bool
        Whether orientations cover 360 degrees, in which case `bins` is even, or 180.
    size : int
        Windows are resampled to about this many points a side.
    smooth : bool
        Whether votes are interpolated between neighboring cells.
    root : bool
        Whether to take the square root of intensity first.
    norm : {"sum", "local"}
        "sum" scales the vector to sum 1. "local" divides each cell by its neighborhood, takes
        square roots and scales to length 1. A flat window gives zeros.
    scales : tuple of float
        One view of the box is described at each of these relative sizes.
    square : bool
        Whether to use the square with the box's center and area.
    shared : bool
        If true, the sampling grid is fixed to the image, and nearby windows of similar size share
        its gradients. If false, each window has its own grid, which moves exactly with it.

    Examples
    --------
    >>> from fastpls import PyramidHOG
    >>> PyramidHOG(cells=(2, 4), bins=9).n_features
    180
    """

    cells: tuple[int, ...] = (4, 8)
    bins: int = 8
    signed: bool = False
    size: int = 64
    smooth: bool = False
    root: bool = False
    norm: str = "sum"
    scales: tuple[float, ...] = (1.0,)
    square: bool = False
    shared: bool = True

    def __post_init__(self) -> None:
        for name in ("signed", "smooth", "root", "square", "shared"):
            check_bool(name, getattr(self, name))
        check_choice("norm", self.norm, ("sum", "local"))
        max_cells = min(check_integer("size", self.size, 4, MAX_SIZE), MAX_CELLS)
        cells = tuple(check_integer("cells", count, 1, max_cells) for count in np.ravel(self.cells))
        scales = tuple(check_real("scales", scale, 0.05, 8) for scale in np.ravel(self.scales))
        if not 0 < len(cells) <= MAX_LEVELS or any(max(cells) % count for count in cells):
            raise ValueError(
                f"cells must be 1 to {MAX_LEVELS} counts that divide the largest, got {cells}."
            )
        if not 0 < len(scales) <= MAX_SCALES:
            raise ValueError(f"scales must hold 1 to {MAX_SCALES} sizes, got {scales}.")
        if check_integer("bins", self.bins, 4 if self.signed else 2, MAX_BINS) % 2 and self.signed:
            raise ValueError(f"bins must be even when signed=True, got {self.bins}.")
        object.__setattr__(self, "cells", cells)
        object.__setattr__(self, "scales", scales)

    @cached_property
    def compiled(self) -> HogExtractor:
        histograms = CellHistograms(
            self.size,
            max(self.cells),
            self.bins,
            signed=self.signed,
            smooth=self.smooth,
            root=self.root,
        )
        return HogExtractor(
            histograms,
            self.cells,
            self.scales,
            local_norm=self.norm == "local",
            square=self.square,
            shared=self.shared,
        )

    @property
    def n_features(self) -> int:
        """The length of a window's feature vector."""
        return self.compiled.n_features

    def describe(self, image: Any, boxes: Any, *, bgr: bool = False, check: bool = True) -> Array:
        """Compute the features of boxes in one image.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            Gray, RGB or RGBA pixels. The edge pixels repeat beyond the image.
        boxes : array-like of shape (4,) or (n_boxes, 4)
            Rows of (x, y, width, height), in pixels.
        bgr : bool
            Whether the channels are in OpenCV's order.
        check : bool
            Whether to reject a box that is empty or lies outside the image.

        Returns
        -------
        ndarray of shape (n_boxes, n_features), float32

        Examples
        --------
        >>> import numpy as np
        >>> from fastpls import PyramidHOG
        >>> PyramidHOG().describe(np.eye(100), (10, 10, 64, 64)).shape
        (1, 640)
        """
        pixels, rows = check_image(image), check_boxes(boxes)
        return self.compiled.describe_boxes(pixels, rows, bgr=bgr, check=check)

    def mirror_order(self) -> Array:
        """Compute the permutation of the features that a left-right flip of the window causes.

        Returns
        -------
        ndarray of shape (n_features,)
            `features[:, order]` describes the flipped windows.

        Examples
        --------
        >>> from fastpls import PyramidHOG
        >>> PyramidHOG(cells=(1,), bins=4).mirror_order()
        array([0, 3, 2, 1])
        """
        blocks: list[Array] = []
        for side in self.cells * len(self.scales):
            start = sum(map(len, blocks))
            blocks.append(start + _get_flipped_cell_order(side, self.bins, signed=self.signed))
        return np.concatenate(blocks)


@dataclass(frozen=True)
class PoseIndexedHOG(FrozenModel):
    """Signed orientation histograms on a patch at each point of a 3D face, in its current pose.

    Features are ordered by point, cell row, cell column and orientation. Lengths are in box sides.

    Parameters
    ----------
    points : tuple of (x, y, z)
        Relative to the box's center, for a frontal head. The set must be symmetric in x.
    cells : int
        The number of cells along a side of a patch.
    patch_side : float
    bins : int
        The even number of orientations over 360 degrees.
    size : int
        The window is resampled to this many points a side.
    scale : float
        The side of the window. A cell beyond it takes the value at the window's edge.
    """

    points: tuple[tuple[float, float, float], ...]
    cells: int = 3
    patch_side: float = 0.32
    bins: int = 8
    size: int = 62
    scale: float = 1.3

    @cached_property
    def compiled(self) -> PoseIndexedExtractor:
        n_dense_cells = self.size // _DENSE_CELL_SIZE
        return PoseIndexedExtractor(
            CellHistograms(
                self.size, n_dense_cells, self.bins, signed=True, smooth=True, root=True
            ),
            np.array(self.points, np.float64),
            n_patch_cells=self.cells,
            patch_side=check_real("patch_side", self.patch_side, 0.01, 8),
            scale=check_real("scale", self.scale, 0.05, 8),
        )

    @property
    def n_features(self) -> int:
        """The length of a window's feature vector."""
        return self.compiled.n_features

    def mirror_order(self) -> Array:
        """Return the permutation of the features that a flip of the window and pose causes."""
        patch_order = _get_flipped_cell_order(self.cells, self.bins, signed=True)
        partners = np.array([self.points.index((-x, y, z)) for x, y, z in self.points])
        return (partners[:, None] * len(patch_order) + patch_order).ravel()


type Descriptor = PyramidHOG | PoseIndexedHOG


class PatchLayout(NamedTuple):
    """Groups of features. A flip maps `indices[i]` to `indices[partners[i], flip_order]`."""

    indices: Array  # (n_patches, n_patch_features)
    flip_order: Array
    partners: Array


def list_patches(descriptor: Descriptor) -> PatchLayout:
    """Return the patch of each point, or overlapping squares of a pyramid's only level."""
    if isinstance(descriptor, PoseIndexedHOG):
        indices = np.arange(descriptor.n_features).reshape(len(descriptor.points), -1)
        flip_order = _get_flipped_cell_order(descriptor.cells, descriptor.bins, signed=True)
    else:
        side, n_views = descriptor.cells[0], len(descriptor.cells) * len(descriptor.scales)
        if n_views > 1 or side < _PATCH_CELLS or side % _PATCH_STRIDE or descriptor.norm != "local":
            raise ValueError(
                'Layers need norm="local", one scale, and one even count of cells of at least '
                f"{_PATCH_CELLS}, got {descriptor}."
            )
        grid = np.arange(descriptor.n_features).reshape(side, side, -1)
        spans = [
            slice(i, i + _PATCH_CELLS) for i in range(0, side - _PATCH_CELLS + 1, _PATCH_STRIDE)
        ]
        indices = np.array([grid[rows, columns].ravel() for rows in spans for columns in spans])
        flip_order = _get_flipped_cell_order(
            _PATCH_CELLS, descriptor.bins, signed=descriptor.signed
        )
    first_flipped_indices = descriptor.mirror_order()[indices].min(axis=1)
    return PatchLayout(indices, flip_order, indices[:, 0].searchsorted(first_flipped_indices))
