"""PLS regression and large-margin PLS classification on samples and their mirror images."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...._kernels.detector.cascade import N_CHANNELS
from ...._utils.linalg import multiply
from ...._utils.validation import Array
from ....pls.linear import PLSRegression

CELL_QUANTUM = 1 / 200  # Cell values are at most about 1.3, so they fit in uint8 at this step.
_N_ORIENTATIONS = 12
_BLOCK_ROWS = 128
_STEP_SIZES = np.linspace(0.1, 1.2, 12)
# Each iteration fits a sample of the margin's violators of about this size.
_MAX_POSITIVES, _MAX_NEGATIVES = 8_000, 16_000
_SAMPLING_OFFSET = 0.1  # Added to each violation, which bounds the importance weights.
_N_SCALING_ITERATIONS = 5
_FIRST_ITERATION_COMPONENTS = 15  # That iteration only has to find the violators.


def quantize_features(values: Array, quantum: float) -> Array:
    """Return non-negative values as uint8 multiples of `quantum`."""
    return np.minimum(values * np.float32(1 / quantum) + 0.5, 255).astype(np.uint8)


def compute_cell_mirror_order(n_cells: int) -> Array:
    """Return the permutation of flattened n_cells x n_cells cells that mirrors their image."""
    channels = np.arange(N_CHANNELS)
    channels[:_N_ORIENTATIONS] = (
        _N_ORIENTATIONS // 2 - channels[:_N_ORIENTATIONS]
    ) % _N_ORIENTATIONS
    indices = np.arange(n_cells * n_cells * N_CHANNELS).reshape(n_cells, n_cells, N_CHANNELS)
    return indices[:, ::-1, channels].ravel()


def iterate_blocks(n_rows: int) -> Iterator[slice]:
    """Yield slices of rows whose float32 features fit in the cache."""
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS))


@dataclass(frozen=True)
class MirroredFeatures:
    """2 n samples: the n rows of `values`, then the mirror image of each, which is not stored."""

    values: Array  # uint8, in multiples of `quantum`.
    quantum: float
    mirror_order: Array  # The permutation of the features that mirrors a sample.

    def mirror_coef(self, coef: Array) -> Array:
        """Return the coefficients that compute `coef`'s outputs for the mirror image."""
        return np.concatenate([coef[self.mirror_order], coef[-1:]])

    def predict(self, coef: Array) -> Array:
        """Return the outputs of all 2 n samples. The last row of `coef` is the intercept."""
        both = np.hstack([coef, self.mirror_coef(coef)])
        weights = (both[:-1] * self.quantum).astype(np.float32)
        blocks = iterate_blocks(len(self.values))
        outputs = np.vstack([multiply(self.values[b].astype(np.float32), weights) for b in blocks])
        return np.vstack(np.hsplit(outputs + both[-1], 2))

    def fit_pls(
        self, indices: Array, targets: Array, n_components: int, weights: Array | None = None
    ) -> Array:
        """Return the coefficients of a PLS regression of `targets` on the samples at `indices`."""
        n_stored, n_features = self.values.shape
        X = np.empty((len(indices), n_features), np.float32)
        for block in iterate_blocks(len(indices)):
            rows, is_mirrored = self.values[indices[block] % n_stored], indices[block] >= n_stored
            rows[is_mirrored] = rows[is_mirrored].take(self.mirror_order, axis=1)
            X[block] = rows
        model = PLSRegression(n_components, scale=False, store_scores=False)
        model.fit(X, targets.astype(np.float32), sample_weight=weights)
        return np.vstack([model.coef_.T / self.quantum, model.intercept_])


def _compute_inclusion_probabilities(violations: Array, expected_count: int) -> Array:
    """Return probabilities proportional to the violations, up to 1, that sum to about the count."""
    sizes = np.where(violations > 0, violations + _SAMPLING_OFFSET, 0)
    if np.count_nonzero(sizes) <= expected_count:
        return np.sign(sizes)
    for _ in range(_N_SCALING_ITERATIONS):
        sizes *= expected_count / np.minimum(sizes, 1).sum()
    return np.minimum(sizes, 1)


def _sample_violators(
    violations: Array, labels: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the indices of an importance sample of the violators, and their probabilities."""
    probabilities = _compute_inclusion_probabilities(violations * (labels > 0), _MAX_POSITIVES)
    probabilities += _compute_inclusion_probabilities(violations * (labels < 0), _MAX_NEGATIVES)
    chosen = np.flatnonzero(rng.random(len(labels)) < probabilities)
    return chosen, probabilities[chosen]


def fit_margin_classifiers(
    features: MirroredFeatures,
    labels: Array,
    weights: Array,
    rng: np.random.Generator,
    *,
    n_components: int,
    n_iterations: int,
) -> Array:
    """Return linear classifiers, one for each column of `weights`, and then their mirror images.

    Each minimizes the squared hinge loss sum(weights max(0, 1 - labels f)^2) by Newton's method.
    A Newton step is a least-squares fit to the samples that violate the margin. PLS solves it, and
    `n_components` regularizes it. `labels` are -1 or 1, and have 2 n rows, as `weights` has.
    """
    coef = np.zeros((features.values.shape[1] + 1, weights.shape[1]))
    margins = np.zeros(weights.shape)
    for iteration in range(n_iterations):
        count = n_components if iteration else min(n_components, _FIRST_ITERATION_COMPONENTS)
        direction = np.zeros_like(coef)
        for view, view_weights in enumerate(weights.T):
            violations = (1 - margins[:, view]) * (view_weights > 0)
            chosen, probabilities = _sample_violators(violations, labels, rng)
            # With too few violators of a class, the classes are separated and the fit is complete.
            if min(np.sum(labels[chosen] > 0), np.sum(labels[chosen] < 0)) > count:
                importance = view_weights[chosen] / probabilities
                solution = features.fit_pls(chosen, labels[chosen, None], count, importance)
                direction[:, view] = solution[:, 0] - coef[:, view]
        changes = labels[:, None] * features.predict(direction)
        losses = [
            (weights * np.maximum(1 - margins - step * changes, 0) ** 2).sum(axis=0)
            for step in _STEP_SIZES
        ]
        steps = _STEP_SIZES[np.argmin(losses, axis=0)]
        coef += steps * direction
        margins += steps * changes
    return np.hstack([coef, features.mirror_coef(coef)])


def fit_mirrored_regression(
    features: MirroredFeatures, indices: Array, targets: Array, signs: Array, n_components: int
) -> Array:
    """Return a PLS regression whose outputs are multiplied by `signs` for a mirror image.

    `indices` select stored samples, of which every second one is mirrored for the fit.
    """
    is_mirrored = np.arange(len(indices)) % 2 == 1
    stds = targets.std(axis=0)
    oriented_targets = np.where(is_mirrored[:, None], targets * signs, targets) / stds
    oriented_indices = indices + is_mirrored * len(features.values)
    coef = features.fit_pls(oriented_indices, oriented_targets, n_components) * stds
    return (coef + features.mirror_coef(coef) * signs) / 2
