"""Training of a patch encoder: a PLS projection of HOG patches, and landmarks among the scores."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array

from ...._kernels.detector.cascade import N_CHANNELS
from ...._utils.linalg import multiply, multiply_transposed
from ...._utils.validation import Array
from ....pls.linear import PLSRegression
from ...detector_model import PatchEncoder
from .margin import (
    CELL_QUANTUM,
    MirroredFeatures,
    compute_cell_mirror_order,
    iterate_blocks,
    quantize_features,
)
from .recipe import StageRecipe

_N_FACE_PATCHES, _N_BACKGROUND_PATCHES = 28_000, 12_000
# The projection's targets are indicators of a face patch's zone and yaw class, or of background.
_ZONES_PER_SIDE = 5
_YAW_CLASS_EDGES = (-25, 25)  # In degrees.
_BACKGROUND_TARGET = 0.3
_WHITENING_POWER = 0.8  # Each score is divided by this power of its standard deviation.
_TYPICAL_SCORE_NORM = 3.3  # Normalization maps scores of this norm close to the unit sphere.
_KERNEL_OFFSET = 0.1  # The kernel is max(0, cosine - offset) squared.
_N_KMEANS_ITERATIONS = 6


def _sample_patches(
    cells: Array, indices: Array, patch_size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return a random patch of each indexed window, and its (row, column) zone."""
    patches = sliding_window_view(cells, (patch_size, patch_size, N_CHANNELS), (1, 2, 3))
    n_positions = patches.shape[1]
    positions = rng.integers(n_positions, size=(2, len(indices)))
    zones = ((positions + 0.5) * min(_ZONES_PER_SIDE, n_positions) / n_positions).astype(int)
    values = patches[indices, *positions].reshape(len(indices), -1)
    return values * np.float32(CELL_QUANTUM), zones


def _build_targets(zones: Array, yaws: Array, n_patches: int) -> Array:
    """Return the indicators of `n_patches` patches, faces first, then of their mirror images."""
    n_zones, n_classes = zones.max() + 1, len(_YAW_CLASS_EDGES) + 1
    faces = np.zeros((n_patches, n_zones, n_zones, n_classes), np.float32)
    faces[np.arange(len(yaws)), *zones[:, : len(yaws)], np.digitize(yaws, _YAW_CLASS_EDGES)] = 1
    both = np.concatenate([faces, faces[:, :, ::-1, ::-1]]).reshape(2 * n_patches, -1)
    return np.column_stack([both, _BACKGROUND_TARGET * (1 - both.sum(axis=1))])


def _fit_projection(patches: Array, targets: Array, recipe: StageRecipe) -> tuple[Array, Array]:
    """Return the projection with its intercept row, and the sign of each score under mirroring."""
    order = compute_cell_mirror_order(recipe.patch_size)
    X = np.concatenate([patches, patches.take(order, axis=1)])
    model = PLSRegression(recipe.n_components, scale=False).fit(X, targets)
    # The data are symmetric, so each component is even or odd up to rounding.
    rotations = model.x_rotations_
    signs = np.sign((rotations * rotations[order]).sum(axis=0))
    rotations = (rotations + signs * rotations[order]) / 2
    stds = model.x_scores_.std(axis=0)
    gains = stds**-_WHITENING_POWER
    rotations *= gains * _TYPICAL_SCORE_NORM / np.linalg.norm(gains * stds)
    return np.vstack([rotations, -X.mean(axis=0, dtype=float) @ rotations]), signs


def _find_landmarks(scores: Array, signs: Array, n_pairs: int, rng: np.random.Generator) -> Array:
    """Return unit vectors from spherical k-means, followed by their mirror images."""
    landmarks, columns = scores[rng.permutation(len(scores))[:n_pairs]], np.arange(len(scores))
    for _ in range(_N_KMEANS_ITERATIONS):
        nearest = multiply_transposed(scores, np.vstack([landmarks, landmarks * signs])).argmax(1)
        shape = (2 * n_pairs, len(scores))
        sums = csr_array((np.ones(len(scores), np.float32), (nearest, columns)), shape) @ scores
        landmarks = landmarks + sums[:n_pairs] + sums[n_pairs:] * signs
        landmarks /= np.linalg.norm(landmarks, axis=1, keepdims=True)
    return np.vstack([landmarks, landmarks * signs])


def train_encoder(
    cells: Array, yaws: Array, recipe: StageRecipe, rng: np.random.Generator
) -> PatchEncoder:
    """Return an encoder for quantized cells. The first len(yaws) windows are the faces."""
    faces = rng.choice(np.flatnonzero(~np.isnan(yaws)), _N_FACE_PATCHES)
    indices = np.concatenate([faces, rng.integers(len(yaws), len(cells), _N_BACKGROUND_PATCHES)])
    patches, zones = _sample_patches(cells, indices, recipe.patch_size, rng)
    targets = _build_targets(zones, yaws[faces], len(patches))
    projection, signs = _fit_projection(patches, targets, recipe)
    projection = projection.astype(np.float32)
    scores = multiply(patches, projection[:-1]) + projection[-1]
    scores /= np.sqrt(1 + (scores**2).sum(axis=1, keepdims=True))
    landmarks = _find_landmarks(scores, signs, recipe.n_landmarks // 2, rng)
    return PatchEncoder(
        recipe.n_cells,
        recipe.patch_size,
        projection.astype(np.float16),
        np.vstack([landmarks.T, np.full(len(landmarks), -_KERNEL_OFFSET)]).astype(np.float16),
        recipe.pool_size,
        recipe.pool_stride,
    )


def encode_cells(encoder: PatchEncoder, cells: Array) -> MirroredFeatures:
    """Return the features of quantized cells, and of their mirror images."""
    compiled, rows = encoder.compiled, cells.reshape(len(cells), -1)
    quantum = encoder.pool_size / 255  # Each of the pool_size**2 responses is less than 1.
    values = np.empty((len(cells), compiled.n_features), np.uint8)
    for block in iterate_blocks(len(cells)):
        features = compiled.encode(rows[block] * np.float32(CELL_QUANTUM))
        values[block] = quantize_features(features, quantum)
    # Mirroring reverses the columns of regions, and exchanges the two halves of the landmarks.
    indices = np.arange(compiled.n_features).reshape(compiled.n_regions, compiled.n_regions, 2, -1)
    return MirroredFeatures(values, quantum, indices[:, ::-1, ::-1].ravel())
