"""Kernel PLS in the span of a few landmark samples (the Nystroem method).

It is linear PLS on kernel features, so it streams through sufficient statistics.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf, dsygst

from ..._kernels.linalg import compute_leading_signs
from ..._utils.memory import allocate_square_matrix
from ..._utils.parallel import SERIAL_POOL
from ..._utils.validation import Array, Matrix
from .._kernel_functions import Kernel
from .._models import KernelModel
from .._statistics import SufficientStatistics, compute_sufficient_statistics
from .covariance import fit_from_statistics
from .kernel import center_points_and_resolve_gamma, fit_kernel

# Landmarks that the others span to within this fraction would only magnify rounding errors.
_MIN_RELATIVE_PIVOT = {4: 1e-4, 8: 1e-8}  # By itemsize.
_BLOCK_VALUES = 2_000_000
_MIN_BLOCK_ROWS = 4096


def sample_landmark_indices(
    n_samples: int, sample_weight: Array | None, n_landmarks: int, seed: int
) -> Array:
    """Return the sorted indices of up to `n_landmarks` random samples of nonzero weight."""
    population = n_samples if sample_weight is None else np.flatnonzero(sample_weight)
    n_available = n_samples if sample_weight is None else np.count_nonzero(sample_weight)
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(population, min(n_landmarks, n_available), replace=False))


@dataclass(frozen=True)
class NystroemBasis:
    """Points whose kernel matrix has the Cholesky factor L. Features are L^-1 k(points, x)."""

    kernel: Kernel
    center: Array
    points: Matrix
    cholesky_factor: Array

    @classmethod
    def from_data(
        cls, X: Matrix, sample_weight: Array | None, kernel: Kernel, gamma: float | str
    ) -> Self:
        """Return the basis of the landmark samples X."""
        allocate_square_matrix(X.shape[0], np.float64, "Lower n_landmarks.", copies=8)
        kernel, center, points = center_points_and_resolve_gamma(
            X.astype(np.float64, copy=False), sample_weight, kernel, gamma
        )
        # Round now, so that the model is fitted on the points that it will store.
        center, points = (array.astype(X.dtype).astype(np.float64) for array in (center, points))
        gram = kernel.compute_pairwise(points, np.zeros_like(center), points)[0]
        if not np.isfinite(gram).all():
            raise ValueError("The kernel overflows. Lower gamma or degree, or rescale X.")
        min_pivot = _MIN_RELATIVE_PIVOT[X.dtype.itemsize] * gram.diagonal().max()
        factor, pivots, rank, _ = dpstrf(gram.T, tol=min_pivot, lower=True, overwrite_a=True)
        if rank == 0:
            return cls(kernel, center, points[:1], np.ones((1, 1)))
        return cls(kernel, center, points[pivots[:rank] - 1], np.tril(factor[:rank, :rank]))

    def compute_statistics(
        self, X: Matrix, Y: Array, sample_weight: Array | None
    ) -> SufficientStatistics:
        """Return the statistics of [k(x, points), Y, sqrt(k(x, x))]; the last gives a variance."""

        def compute_block(rows: slice) -> SufficientStatistics:
            features, diagonal = self.kernel.compute_pairwise(X[rows], self.center, self.points)
            targets = np.column_stack([Y[rows], np.sqrt(np.abs(diagonal, dtype=np.float64))])
            block_weight = None if sample_weight is None else sample_weight[rows]
            return compute_sufficient_statistics(features, targets, block_weight)

        block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES / len(self.cholesky_factor))
        blocks = SERIAL_POOL.map_slices(compute_block, len(Y), block_rows)
        return reduce(SufficientStatistics.merge_inplace, blocks)

    def _solve_rows(self, rows: Array, trans: str) -> Array:
        """Return the solution x of L x = row (trans="N") or L'x = row ("T"), for each row."""
        if not rows.size:
            return rows
        factor = self.cholesky_factor
        return solve_triangular(factor, rows.T, trans, lower=True, check_finite=False).T

    def _whiten(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of [features, Y], from those of `compute_statistics`."""
        p = statistics.n_features
        scatter, mean = statistics.scatter[:-1, :-1].copy(), statistics.mean[:-1].copy()
        scatter[:p, :p] = dsygst(scatter[:p, :p], self.cholesky_factor, lower=True)[0]
        scatter[p:, :p] = self._solve_rows(scatter[p:, :p], "N")
        mean[:p] = self._solve_rows(mean[:p], "N")
        return SufficientStatistics(*statistics.weight_summary, p, mean, scatter)

    def fit(
        self, statistics: SufficientStatistics, n_components: int, *, is_float32: bool
    ) -> KernelModel:
        """Return the model, from the result of `compute_statistics`."""
        whitened = self._whiten(statistics)
        linear = fit_from_statistics(whitened, n_components, scale=False, itemsize=8)
        # The signs of the weights depend on the order of the pivots, which rounding can change.
        signs = compute_leading_signs(np.ascontiguousarray(linear.y_loadings))[:, None]
        mean, rotations = linear.x_mean, signs * linear.rotations
        mean_squares = statistics.mean[-1] ** 2 - mean @ mean
        total_squares = statistics.sum_squares[-1] + statistics.weight_sum * mean_squares
        spanned_fraction = whitened.sum_squares[: len(mean)].sum() / (total_squares or 1)
        return KernelModel(
            is_float32=is_float32,
            y_mean=linear.y_mean,
            y_scale=linear.y_scale,
            y_loadings=signs * linear.y_loadings,
            score_variance=linear.score_variance,
            x_explained_variance_ratio=linear.x_explained_variance_ratio * spanned_fraction,
            y_explained_variance_ratio=linear.y_explained_variance_ratio,
            kernel=self.kernel,
            center=self.center,
            support_points=self.points.astype(np.float32 if is_float32 else np.float64),
            dual_coef=self._solve_rows(rotations, "T"),
            dual_intercept=-rotations @ mean,
            residual_coef=self._solve_rows(np.vstack([linear.basis, 2 * mean]), "T"),
            residual_intercept=np.append(-linear.basis @ mean, -mean @ mean),
        )


def fit_nystroem(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    kernel: Kernel,
    *,
    gamma: float | str,
    n_landmarks: int,
    seed: int = 0,
) -> KernelModel:
    """Fit kernel PLS on `n_landmarks` random samples of dense or CSR X."""
    indices = sample_landmark_indices(len(Y), sample_weight, n_landmarks, seed)
    landmark_weight = None if sample_weight is None else sample_weight[indices]
    basis = NystroemBasis.from_data(X[indices], landmark_weight, kernel, gamma)
    statistics = basis.compute_statistics(X, Y, sample_weight)
    return basis.fit(statistics, n_components, is_float32=X.dtype == np.float32)


def fit_kernel_or_nystroem(
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    n_components: int,
    *,
    gamma: float,
    max_exact_samples: int,
    n_landmarks: int,
) -> KernelModel:
    """Fit RBF kernel PLS: exactly up to `max_exact_samples` samples, otherwise on landmarks."""
    problem = (X, Y, sample_weight, n_components, Kernel())
    if len(Y) <= max_exact_samples:
        return fit_kernel(*problem, gamma=gamma)
    return fit_nystroem(*problem, gamma=gamma, n_landmarks=n_landmarks)
