"""Column statistics, and the scaling that every linear solver works in."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from .._kernels import centered
from .._utils.linalg import EPSILON
from .._utils.validation import Array, Matrix, raise_invalid_values


class WeightSummary(NamedTuple):
    """The total weight of some samples, and how many of them have a nonzero weight."""

    weight_sum: float
    n_nonzero_weights: int

    @classmethod
    def from_data(cls, n_samples: int, sample_weight: Array | None) -> Self:
        if sample_weight is None:
            return cls(n_samples, n_samples)
        return cls(float(sample_weight.sum()), int(np.count_nonzero(sample_weight)))

    @property
    def dof(self) -> float:
        """The divisor of a variance. Weights count samples, unless their mean is below 1."""
        return self.weight_sum * (1 - 1 / max(self.weight_sum, self.n_nonzero_weights, 2))


def compute_column_moments(
    X: Matrix, sample_weight: Array | None, weight_sum: float, n_threads: int = 1
) -> tuple[Array, Array]:
    """Return each column's mean and sum of squared deviations, for dense or CSR X."""
    if not isinstance(X, np.ndarray):
        return _compute_sparse_moments(X, sample_weight, weight_sum)
    origin = np.ascontiguousarray(X[0 if sample_weight is None else sample_weight.argmax()])
    return centered.compute_column_moments(X, origin, sample_weight, weight_sum, n_threads)


def _compute_sparse_moments(
    X: Matrix, sample_weight: Array | None, weight_sum: float
) -> tuple[Array, Array]:
    def sum_by_column(values: Any) -> Array:
        return np.bincount(X.indices, values, X.shape[1]).astype(np.float64)

    n_samples = WeightSummary.from_data(X.shape[0], sample_weight).n_nonzero_weights
    weights = (
        np.ones(X.nnz) if sample_weight is None else np.repeat(sample_weight, np.diff(X.indptr))
    )
    with np.errstate(over="ignore", invalid="ignore"):
        is_full = sum_by_column(weights > 0) == n_samples
        mean = sum_by_column(weights * X.data) / weight_sum
        # A second pass makes the mean of a constant column exact.
        mean += is_full * sum_by_column(weights * (X.data - mean[X.indices])) / weight_sum
        weight_of_zeros = np.where(is_full, 0, np.maximum(weight_sum - sum_by_column(weights), 0))
        squares = sum_by_column(weights * (X.data - mean[X.indices]) ** 2)
        return mean, squares + weight_of_zeros * mean**2


class ColumnScaler:
    """The factors that bring the centered columns of X or Y to unit size.

    Attributes
    ----------
    inverse_scale : ndarray
        Multiplies the centered columns. It is 0 for a constant column.
    common_scale : float
        Without `scale`, the power of two that all columns share. A model divides it out again.
    sum_squares : ndarray
        Of the scaled columns.
    total_squares : float
        The sum of `sum_squares`, or NaN if the data is not finite or is out of range.
    """

    __slots__ = ("common_scale", "inverse_scale", "mean", "scale", "sum_squares", "total_squares")

    def __init__(
        self, mean: Array, sum_squares: Array, weights: WeightSummary, eps: float, *, scale: bool
    ) -> None:
        self.mean, self.scale = mean, scale
        self.inverse_scale, self.sum_squares, self.common_scale, self.total_squares = (
            centered.compute_column_scaling(mean, sum_squares, weights.dof, eps, scale=scale)
        )

    @classmethod
    def from_features(
        cls,
        X: Matrix,
        sample_weight: Array | None,
        weights: WeightSummary,
        *,
        scale: bool,
        n_threads: int = 1,
    ) -> Self:
        """Return the scaler of dense or CSR X. Variation below X's precision counts as none."""
        moments = compute_column_moments(X, sample_weight, weights.weight_sum, n_threads)
        scaler = cls(*moments, weights, EPSILON[X.dtype.itemsize], scale=scale)
        return raise_invalid_values("X", X) if math.isnan(scaler.total_squares) else scaler

    @classmethod
    def from_targets(
        cls, Y: Array, sample_weight: Array | None, weights: WeightSummary, *, scale: bool
    ) -> Self:
        """Return the scaler of Y, which is centered in float64."""
        moments = compute_column_moments(Y, sample_weight, weights.weight_sum)
        scaler = cls(*moments, weights, EPSILON[8], scale=scale)
        return raise_invalid_values("y", Y) if math.isnan(scaler.total_squares) else scaler

    def standardize(self, values: Array, sample_weight: Array | None = None) -> Array:
        """Return the centered and scaled columns as float64 rows, times sqrt(sample_weight)."""
        rows = np.subtract(values.T, self.mean[:, None], order="C")
        rows *= self.inverse_scale[:, None]
        if sample_weight is not None:
            rows *= np.sqrt(sample_weight)
        return rows

    def estimate_noise_floor(self, weights: WeightSummary, eps: float) -> tuple[Array, bool]:
        """Return each column's rounding level, and whether centering can follow a product."""
        return centered.estimate_noise_floor(
            self.mean,
            self.inverse_scale,
            self.sum_squares,
            weights.n_nonzero_weights,
            weights.weight_sum,
            eps,
        )
