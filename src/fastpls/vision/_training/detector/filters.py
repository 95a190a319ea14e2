"""Training of the linear filters that propose windows."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...._kernels.detector.cascade import CELL_SIZE, N_CHANNELS, CompiledFilterBank
from ...._utils.validation import Array
from ...detector_model import (
    FILTER_CELLS,
    FILTER_FACE_SIDE,
    ROTATION,
    SIDE,
    FilterBank,
    convert_positions_to_windows,
)
from .frames import YAW, Frame
from .margin import (
    CELL_QUANTUM,
    MirroredFeatures,
    compute_cell_mirror_order,
    fit_margin_classifiers,
    fit_mirrored_regression,
    quantize_features,
)

_ROTATION_STEP = 0.42  # In radians.
_ROTATION_TOLERANCE = 0.56  # In steps.
# Each view is (lowest yaw, highest yaw, rotation in steps). Mirroring gives eight more.
_VIEWS = np.array(
    [
        (-5, 22, 0),
        (-22, 22, 1),
        (20, 52, -1),
        (20, 52, 0),
        (20, np.inf, 1),
        (45, np.inf, -1.8),
        (50, np.inf, -1),
        (50, np.inf, 0),
    ]
)
# The total weight of a view's faces, where a negative sample has the weight 1.
_UPRIGHT_VIEW_WEIGHT, _ROTATED_VIEW_WEIGHT = 6000, 3000
_SCENE_FACE_WEIGHT = 2
_N_COMPONENTS = 16
_N_ITERATIONS = 3
_N_MINING_ROUNDS = 2
_FRAMES_PER_ROUND = 300
_NEGATIVES_PER_FRAME = 130
_MINING_THRESHOLD = -1  # The negative margin.
_YAW_COMPONENTS = 20
_YAW_GAIN = 1.2  # Compensates the shrinkage of a regression.
_N_FEATURES = FILTER_CELLS * FILTER_CELLS * N_CHANNELS


def _extract_patches(cells: Array, positions: Array) -> Array:
    """Return the quantized cells under a filter at each (row, column)."""
    patches = sliding_window_view(cells, (FILTER_CELLS, FILTER_CELLS, N_CHANNELS))
    rows, columns = positions.astype(np.intp).T
    return quantize_features(patches[rows, columns].reshape(-1, _N_FEATURES), CELL_QUANTUM)


def _extract_face_patches(mosaic: Frame) -> Array:
    """Return the patch at the level and position that are nearest to each face."""
    pyramid, faces = mosaic.build_pyramid(), mosaic.faces
    scales = np.array([pyramid.get_scales(level) for level in range(pyramid.n_levels)])
    levels = 1 + np.abs(np.log(faces[:, SIDE, None] * scales[1:, 0] / FILTER_FACE_SIDE)).argmin(1)
    patches = np.empty((len(faces), _N_FEATURES), np.uint8)
    for level in np.unique(levels):
        origin = convert_positions_to_windows(pyramid, level, np.zeros((1, 2)))[:, :SIDE]
        positions = np.rint((faces[levels == level, :SIDE] - origin) * scales[level] / CELL_SIZE)
        patches[levels == level] = _extract_patches(
            pyramid.compute_cells(level), positions[:, ::-1]
        )
    return patches


def _mine_negatives(
    scene: Frame, filters: CompiledFilterBank, threshold: float, rng: np.random.Generator
) -> Array:
    """Return a random sample of the background patches that are peaks over `threshold`."""
    pyramid, patches = scene.build_pyramid(), []
    for level in range(1, pyramid.n_levels):
        cells = pyramid.compute_cells(level)
        positions = filters.find_peaks(cells, threshold)[:, :2]
        is_background = scene.is_background(convert_positions_to_windows(pyramid, level, positions))
        patches.append(_extract_patches(cells, positions[is_background]))
    candidates = np.concatenate(patches)
    return candidates[rng.permutation(len(candidates))[:_NEGATIVES_PER_FRAME]]


def impute_yaws(features: MirroredFeatures, yaws: Array) -> Array:
    """Return the yaws of the leading samples, with a regression's estimate in place of NaN."""
    known = np.flatnonzero(~np.isnan(yaws))
    coef = fit_mirrored_regression(
        features, known, yaws[known, None], np.array([-1]), _YAW_COMPONENTS
    )
    return np.where(np.isnan(yaws), _YAW_GAIN * features.predict(coef)[: len(yaws), 0], yaws)


def _compute_view_weights(faces: Array, yaws: Array) -> Array:
    """Return the weight of each face, and of its mirror image, in each view: (2, n, n_views)."""
    signs = np.array([1, -1])[:, None, None]
    steps = signs * faces[:, ROTATION, None] / _ROTATION_STEP
    lowest, highest, view_steps = _VIEWS.T
    signed_yaws = signs * yaws[:, None]
    is_member = (lowest < signed_yaws) & (signed_yaws < highest)
    is_member &= np.abs(steps - view_steps) < _ROTATION_TOLERANCE
    weights = is_member * np.where(np.isnan(faces[:, YAW, None]), _SCENE_FACE_WEIGHT, 1)
    totals = np.where(view_steps, _ROTATED_VIEW_WEIGHT, _UPRIGHT_VIEW_WEIGHT)
    return weights * totals / weights.sum(axis=(0, 1))


def train_filters(
    mosaics: Sequence[Frame], scenes: Sequence[Frame], score_weight: float, rng: np.random.Generator
) -> FilterBank:
    """Return filters whose margin is `score_weight`, fitted with rounds of hard negative mining."""
    faces = np.concatenate([mosaic.faces for mosaic in mosaics])
    patches = np.concatenate([_extract_face_patches(mosaic) for mosaic in mosaics])
    mirror_order = compute_cell_mirror_order(FILTER_CELLS)
    yaws = impute_yaws(MirroredFeatures(patches, CELL_QUANTUM, mirror_order), faces[:, YAW])
    face_weights = _compute_view_weights(faces, yaws)
    coef = rng.normal(size=(_N_FEATURES + 1, 2 * len(_VIEWS)))  # Its peaks are random patches.
    for threshold in [-np.inf] + [_MINING_THRESHOLD] * _N_MINING_ROUNDS:
        filters = CompiledFilterBank(coef, FILTER_CELLS)
        chosen = rng.permutation(len(scenes))[:_FRAMES_PER_ROUND]
        negatives = [_mine_negatives(scenes[index], filters, threshold, rng) for index in chosen]
        patches = np.concatenate([patches, *negatives])
        weights = np.ones((2, len(patches), len(_VIEWS)))
        weights[:, : len(faces)] = face_weights
        coef = fit_margin_classifiers(
            MirroredFeatures(patches, CELL_QUANTUM, mirror_order),
            np.tile(np.where(np.arange(len(patches)) < len(faces), 1, -1), 2),
            weights.reshape(-1, len(_VIEWS)),
            rng,
            n_components=_N_COMPONENTS,
            n_iterations=_N_ITERATIONS,
        )
    rotations = _ROTATION_STEP * np.concatenate([_VIEWS[:, 2], -_VIEWS[:, 2]])
    return FilterBank((score_weight * coef).astype(np.float16), rotations, -np.inf)
