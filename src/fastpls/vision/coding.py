"""Label distributions: a pose is encoded as a wide Gaussian over a grid of poses.

Regressing the distribution and then locating its mode keeps competing poses apart, where
regressing the angles would average them. The grid depends only on the range of the labels, and
decoded angles are continuous.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from .._kernels.vision.steps import LabelDecoder
from .._utils.frozen import FrozenModel
from .._utils.validation import Array

ANGLE_FLIP_SIGNS = np.array([-1.0, 1.0, -1.0])  # The effect of a flip on yaw, pitch and roll.
_SIGMAS_PER_RANGE = 6  # Along the widest angle; at least half as many along the others.
_GRID_STEPS_PER_SIGMA = 2
# A grid pose further than this many sigmas from every label could only attract errors.
_MAX_LABEL_DISTANCE = 0.75
_MAX_BASIS_SAMPLES = 4000
_ENCODING_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class LabelDistributionEncoder(FrozenModel):
    """Represents a label distribution by its coefficients in a few principal components.

    Attributes
    ----------
    grid_poses : ndarray of shape (n_poses, n_angles)
    sigmas : ndarray of shape (n_angles,)
        The Gaussian's standard deviations, in degrees.
    basis : ndarray of shape (n_poses, n_components)
        Orthonormal columns.
    decoding_exponent : float
        The decoded pose is the mean grid pose, weighted by this power of the distribution.
    decoding_cutoff : float
        Grid poses under this fraction of the distribution's maximum have no weight.
    """

    grid_poses: Array
    sigmas: Array
    basis: Array
    decoding_exponent: float
    decoding_cutoff: float = 0.5

    @cached_property
    def compiled(self) -> LabelDecoder:
        return LabelDecoder(
            self.grid_poses,
            self.basis,
            exponent=self.decoding_exponent,
            cutoff=self.decoding_cutoff,
        )

    def encode(self, angles: Array) -> Array:
        """Return the coefficients (n_samples, n_components) of each row's distribution."""
        blocks = np.array_split(angles, len(angles) // _ENCODING_BLOCK_ROWS + 1)
        distributions = (_compute_distributions(b, self.grid_poses, self.sigmas) for b in blocks)
        return np.vstack([block @ self.basis for block in distributions])

    def is_on_grid(self, angles: Array) -> bool:
        """Return whether every row of `angles` is one of the grid's poses."""
        grid_poses = set(map(tuple, self.grid_poses.astype(np.float64).round(2)))
        return grid_poses.issuperset(map(tuple, angles.round(2)))

    def compute_flip_signs(self) -> Array:
        """Return the effect of a flip on each coefficient, if the labels were symmetric."""
        flipped_basis = self.basis[_find_flipped_poses(self.grid_poses)]
        return np.sign(np.einsum("ij,ij->j", self.basis, flipped_basis))


def _compute_distributions(angles: Array, grid_poses: Array, sigmas: Array) -> Array:
    """Return unnormalized Gaussians (n_samples, n_poses)."""
    exponent = np.zeros((len(angles), len(grid_poses)), np.float32)
    for j, sigma in enumerate(sigmas):
        exponent -= 0.5 * ((angles[:, j, None].astype(np.float32) - grid_poses[:, j]) / sigma) ** 2
    return np.exp(exponent)


def _find_flipped_poses(grid_poses: Array) -> Array:
    """Return the index of each pose's mirror image in a symmetric grid."""
    flipped = grid_poses * ANGLE_FLIP_SIGNS[: grid_poses.shape[1]]
    indices = np.empty(len(grid_poses), np.intp)
    indices[np.lexsort(grid_poses.T)] = np.lexsort(flipped.T)
    return indices


def _build_pose_grid(angles: Array) -> tuple[Array, Array]:
    """Return a regular grid over the range of `angles`, and the sigma of each angle."""
    centers, spans = (angles.max(axis=0) + angles.min(axis=0)) / 2, np.ptp(angles, axis=0)
    sigmas = np.minimum(spans.max(), 2 * spans) / _SIGMAS_PER_RANGE
    sigmas = np.maximum(sigmas, 1e-3).astype(np.float32)
    step_counts = np.ceil(_GRID_STEPS_PER_SIGMA * spans / sigmas - 1e-3).astype(int)
    axes = [
        center + (np.arange(count + 1) - count / 2) * (span / max(count, 1))
        for center, span, count in zip(centers, spans, step_counts, strict=True)
    ]
    return np.array(list(product(*axes)), np.float32), sigmas


def fit_label_encoder(
    angles: Array, max_components: int, decoding_exponent: float, *, horizontal_flip: bool
) -> LabelDistributionEncoder:
    """Return the encoder for these labels and, with `horizontal_flip`, for their mirror images."""

    def add_flips(rows: Array) -> Array:
        signs = ANGLE_FLIP_SIGNS[: rows.shape[1]]
        return np.vstack([rows, rows * signs]) if horizontal_flip else rows

    grid_poses, sigmas = _build_pose_grid(add_flips(angles))
    sample = angles[np.random.default_rng(0).permutation(len(angles))[:_MAX_BASIS_SAMPLES]]
    distributions = _compute_distributions(add_flips(sample), grid_poses, sigmas)
    is_near = distributions.max(axis=0) > np.exp(-0.5 * _MAX_LABEL_DISTANCE**2)
    if horizontal_flip:
        is_near |= is_near[_find_flipped_poses(grid_poses)]
    grid_poses, distributions = grid_poses[is_near], distributions[:, is_near].astype(np.float64)
    scatter = distributions.T @ distributions
    if horizontal_flip:
        flipped = _find_flipped_poses(grid_poses)
        scatter = (scatter + scatter[np.ix_(flipped, flipped)]) / 2
        # Splitting equal eigenvalues makes every component either even or odd.
        scatter += 1e-4 * scatter[flipped]
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    n_components = min(max_components, np.count_nonzero(eigenvalues > 1e-5 * eigenvalues[-1]))
    basis = np.ascontiguousarray(eigenvectors[:, ::-1][:, :n_components], np.float32)
    return LabelDistributionEncoder(grid_poses, sigmas, basis, decoding_exponent)
