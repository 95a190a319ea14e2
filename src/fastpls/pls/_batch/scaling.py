"""Centering and scaling of many problems at once, each from its own training rows alone."""

from typing import NamedTuple

import numpy as np

from ..._kernels.batch.scaling import center_rows, convert_to_gains
from ..._utils.validation import Array
from .problems import Problems

FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# A variance that is a difference of sums loses a digit for each factor of 10 that they cancel.
MIN_REMAINING_FRACTION = 1e-5
_MAX_GATHERED_VALUES = 2**18


class WeightTotals(NamedTuple):
    """For each fit: the sum of relative weights, the variance divisor and the component limit."""

    weight_sums: Array
    dof: Array
    limits: Array

    @classmethod
    def from_sums(cls, problems: Problems, weight_sums: Array, row_counts: Array) -> WeightTotals:
        """Compute `dof` as WeightSummary does, in units of relative weight."""
        counts = np.maximum(weight_sums * problems.dataset.max_weight, np.maximum(row_counts, 2))
        limits = np.minimum(row_counts - 1, problems.n_components)
        return cls(weight_sums, weight_sums * (1 - 1 / counts), limits)

    @classmethod
    def from_weights(cls, problems: Problems, weights: Array) -> WeightTotals:
        return cls.from_sums(problems, weights.sum(axis=1), (weights > 0).sum(axis=1))


class Targets(NamedTuple):
    """Each fit's target means and standardizing divisors (fits, targets), and its covectors F."""

    mean: Array
    deviation: Array
    covectors: Array


def standardize_targets(mean: Array, variance: Array, covectors: Array, *, scale: bool) -> Targets:
    """Divide `covectors` in place by each target's deviation, or by the largest if not `scale`."""
    deviation = np.sqrt(variance)
    deviation *= deviation > FLOAT64_EPSILON * np.abs(mean)
    if not scale:
        deviation = (deviation > 0) * deviation.max(axis=1, keepdims=True)
    covectors *= np.where(deviation > 0, 1 / deviation, 0)[:, :, None]
    return Targets(mean, deviation, covectors)


def compute_weighted_targets(
    problems: Problems, indices: Array, weights: Array, totals: WeightTotals
) -> Targets:
    """Return the targets with the covectors weights * standardized Y, (fits, targets, samples)."""
    positions = problems.get_permutations(indices)
    covectors, mean, squares = center_rows(
        problems.target_rows, positions, weights, totals.weight_sums, len(indices)
    )
    variance = squares / totals.dof[:, None]
    return standardize_targets(mean, variance, covectors, scale=problems.settings.scale)


def _recompute_gains(problems: Problems, indices: Array, dof: Array, gains: Array) -> None:
    """Overwrite the negative entries of `gains` (fits, features), from two passes over X."""
    dataset, n_samples = problems.dataset, len(problems.Y)
    fits, columns = np.nonzero(gains < 0)
    step = max(_MAX_GATHERED_VALUES // n_samples, 1)
    for start in range(0, len(fits), step):
        pairs = fits[start : start + step], columns[start : start + step]
        weights = problems.get_weights(indices[pairs[0]])
        # The gathered columns are one row of values, of which each pair reads its own range.
        values = dataset.get_columns(pairs[1]).reshape(1, -1)
        positions = np.arange(values.size).reshape(-1, n_samples)
        _, means, squares = center_rows(
            values, positions, weights, weights.sum(axis=1), len(positions)
        )
        variance = squares[:, 0] / dof[pairs[0]]
        rounding = dataset.epsilon * (dataset.center[pairs[1]] + means[:, 0])
        gains[pairs] = np.where(variance > rounding**2, 1 / variance, 0)


def compute_gains(
    problems: Problems,
    indices: Array,
    moments: tuple[Array, Array],
    totals: WeightTotals,
    largest_terms: Array,
) -> Array:
    """Return the inverse variances (fits, features), which are 0 for constant columns.

    `moments` are the weighted sums of the dataset's centered X and of its squares. The second is
    overwritten. `largest_terms` bounds the numbers that were added or subtracted to obtain it.
    """
    dataset, (sums, gains) = problems.dataset, moments
    n_inaccurate = convert_to_gains(
        gains,
        sums,
        np.column_stack([totals.weight_sums, totals.dof]),
        dataset.center,
        largest_terms,
        epsilon=dataset.epsilon,
        min_fraction=MIN_REMAINING_FRACTION,
    )
    if n_inaccurate:
        _recompute_gains(problems, indices, totals.dof, gains)
    return gains


def compute_weighted_gains(
    problems: Problems, indices: Array, weights: Array, totals: WeightTotals, n_threads: int
) -> Array:
    """Return the column gains for each row of `weights`, or one row if X is not scaled."""
    if not problems.settings.scale:
        return problems.dataset.unscaled_gains[None]
    moments = problems.dataset.compute_moments(weights, n_threads)
    return compute_gains(problems, indices, moments, totals, moments[1])
