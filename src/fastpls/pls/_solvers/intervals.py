"""Cross-validation of PLS on the selected intervals of features plus each candidate interval.

All candidates of a step share most of their products, and later steps reuse them. Tall data shares
blocks of X'X, and wide data shares the XX' of each interval. Both square the condition number, so
components under about 1e-14 of the total variance are not extracted.
"""

from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np

from ..._kernels.methods import intervals as kernels
from ..._utils import parallel
from ..._utils.cost_model import VECTOR_NS_PER_VALUE, estimate_product_ns
from ..._utils.linalg import EPSILON, multiply
from ..._utils.validation import Array
from .._scaling import ColumnScaler, WeightSummary
from .._splitting import Folds

# Above this size the folds are processed in groups, and their products are not kept between steps.
MAX_CACHE_BYTES = 2**29
# XX' is used if it is smaller than the X'X of this many intervals, which is a typical selection.
_TYPICAL_SELECTION_SIZE = 3
_ROUNDING_EPSILONS = 8  # The rounding of a sum of products, relative to the sum of their squares.
_MIN_VARIANCE_RATIO = (
    1e-13  # Below this fraction of the second moment, a fold's column is constant.
)


class Dataset(NamedTuple):
    """The centered float64 data of all folds."""

    X: Array
    Y: Array
    sample_weight: Array
    storage_noise: Array  # (features,) The variance from rounding X to its dtype.
    is_varying: Array  # (features,)
    scale: bool


class FoldGroup(NamedTuple):
    """The weights and the training statistics of some folds."""

    samples: Array  # (samples, features)
    train_weights: Array  # (folds, samples), each row summing to 1
    train_totals: Array  # (folds,) The sums before that normalization.
    test_weights: Array  # (folds, samples)
    means: Array  # (folds, features)
    gains: Array  # (folds, features): inverse deviations, or one factor for all; 0 if constant
    residuals: Array  # (folds, samples, targets): standardized Y
    y_gains: Array  # (folds, targets)
    noise: Array  # (folds, intervals): the standardized variance that is rounding error


class Step(NamedTuple):
    """One round of forward selection."""

    bounds: Array  # (intervals + 1,)
    candidates: Array
    noise: Array  # (folds, candidates)
    max_components: int


class Segments(NamedTuple):
    """For each fold, the samples that it tests or does not train on with their whole weight."""

    samples: Array  # (rows, features)
    offsets: Array  # (folds + 1,), and one more for a segment of all samples if that is needed
    excluded_weights: Array  # (rows,)
    test_weights: Array  # (rows,)
    residuals: Array  # (rows, targets)
    cross_products: Array  # (folds, targets, features): Y'X of the standardized training samples
    blocks: Array  # (folds, features, max_width): training second moments within each interval


def _compute_fold_scaling(
    values: Array, train_weights: Array, is_varying: Array, *, scale: bool
) -> tuple[Array, Array, Array]:
    """Return the training means, gains and second moments, each (folds, columns)."""
    means, moments = multiply(train_weights, values), multiply(train_weights, values * values)
    variances = moments - means * means
    is_varying = is_varying & (variances > _MIN_VARIANCE_RATIO * moments)
    if not scale:
        variances = np.full_like(variances, variances.max(where=is_varying, initial=0))
    return means, is_varying / np.sqrt(np.where(is_varying, variances, 1)), moments


def _describe_folds(data: Dataset, folds: Folds, indices: range, bounds: Array) -> FoldGroup:
    n_samples = len(data.X)
    train_weights, test_weights = (
        np.array([np.bincount(get_rows(i), minlength=n_samples) for i in indices])
        * data.sample_weight
        for get_rows in (folds.get_train_rows, folds.get_test_rows)
    )
    totals = train_weights.sum(axis=1)
    train_weights /= totals[:, None]
    means, gains, moments = _compute_fold_scaling(
        data.X, train_weights, data.is_varying, scale=data.scale
    )
    y_means, y_gains, _ = _compute_fold_scaling(
        data.Y, train_weights, np.array(True), scale=data.scale
    )
    # A target that is constant in training still has test errors, which need a unit.
    y_gains = np.where(y_gains, y_gains, 1 / (np.abs(data.Y).max() or 1))
    residuals = np.multiply(data.Y - y_means[:, None], y_gains[:, None], order="C")
    noise = (_ROUNDING_EPSILONS * EPSILON[8] * moments + data.storage_noise) * gains * gains
    noise = np.add.reduceat(noise, bounds[:-1], axis=1)
    return FoldGroup(
        data.X, train_weights, totals, test_weights, means, gains, residuals, y_gains, noise
    )


class _GramEvaluator:
    """Evaluates candidates from the XX' of each interval."""

    def __init__(self, data: Dataset, group: FoldGroup, bounds: Array) -> None:
        self.group = group
        gains = group.gains[:1] if (group.gains == group.gains[0]).all() else group.gains
        work_ns = estimate_product_ns(len(gains) * len(data.X), len(data.X), data.X.shape[1], 8)
        self._blocks = kernels.compute_gram_blocks(
            data.X, group.means[: len(gains)], gains, bounds, parallel.choose_thread_count(work_ns)
        )

    def compute_errors(self, step: Step, selected: list[int]) -> Array:
        selected_grams = self._blocks[:, selected].sum(axis=1)
        work_ns = (
            step.noise.size * step.max_components * selected_grams[0].size * VECTOR_NS_PER_VALUE
        )
        return kernels.compute_errors_from_grams(
            self.group, step, self._blocks, selected_grams, parallel.choose_thread_count(work_ns)
        )


class _CovarianceEvaluator:
    """Evaluates candidates from blocks of X'X: those of all samples, minus those of a segment."""

    def __init__(self, data: Dataset, group: FoldGroup, bounds: Array) -> None:
        self.group, self._strips = group, list[Array]()
        n_samples, n_folds = len(data.X), len(group.gains)
        excluded = data.sample_weight - group.train_weights * group.train_totals[:, None]
        excluded[np.abs(excluded) < _ROUNDING_EPSILONS * EPSILON[8] * data.sample_weight] = 0
        fold, rows = np.nonzero((excluded != 0) | (group.test_weights != 0))
        offsets, weights = np.searchsorted(fold, np.arange(n_folds + 1)), excluded[fold, rows]
        test_weights, residuals = group.test_weights[fold, rows], group.residuals[fold, rows]
        is_partition = len(rows) == np.count_nonzero(data.sample_weight)
        if not (is_partition and np.array_equal(excluded.sum(axis=0), data.sample_weight)):
            rows, weights = (
                np.append(rows, range(n_samples)),
                np.append(weights, data.sample_weight),
            )
            offsets, test_weights = (
                np.append(offsets, len(rows)),
                np.pad(test_weights, (0, n_samples)),
            )
            residuals = np.pad(residuals, ((0, n_samples), (0, 0)))
        samples = data.X[rows]
        n_threads = parallel.choose_thread_count(
            estimate_product_ns(len(samples), samples.shape[1], bounds[1], 8)
        )
        blocks = kernels.compute_scatter_blocks(samples, weights, offsets, bounds, n_threads)
        weighted = (group.residuals * group.train_weights[:, :, None]).transpose(0, 2, 1)
        cross = multiply(weighted.reshape(-1, n_samples), data.X).reshape(*weighted.shape[:2], -1)
        cross *= group.gains[:, None]
        self._segments = Segments(
            samples, offsets, weights, test_weights, residuals, cross, self._downdate(blocks)
        )

    def _downdate(self, products: Array) -> Array:
        """Convert the products of each segment to the training second moments, in place."""
        n_folds = len(self.group.gains)
        total = products[n_folds] if len(products) > n_folds else products.sum(axis=0)
        moments = np.subtract(total, products[:n_folds], out=products[:n_folds])
        moments *= 1 / self.group.train_totals[:, None, None]
        return moments

    def _compute_strip(self, start: int, stop: int) -> Array:
        samples, offsets, weights = self._segments[:3]
        weighted = samples[:, start:stop] * weights[:, None]
        products = np.empty((len(offsets) - 1, stop - start, samples.shape[1]))
        for index, rows in enumerate(starmap(slice, pairwise(offsets))):
            products[index] = multiply(weighted[rows].T, samples[rows])
        return self._downdate(products)

    def compute_errors(self, step: Step, selected: list[int]) -> Array:
        for interval in selected[len(self._strips) :]:
            self._strips.append(self._compute_strip(*step.bounds[interval : interval + 2]))
        features = get_interval_features(step.bounds, selected)
        size, test_count = len(features) + step.bounds[1], self._segments.offsets[1]
        n_values = step.noise.size * step.max_components * size * (size + test_count)
        return kernels.compute_errors_from_covariances(
            self.group,
            step,
            self._segments,
            self._strips,
            features,
            parallel.choose_thread_count(n_values * VECTOR_NS_PER_VALUE),
        )


def get_interval_features(bounds: Array, intervals: list[int]) -> Array:
    """Return the indices of the features of these intervals, in their order."""
    ranges = [np.arange(bounds[i], bounds[i + 1]) for i in intervals]
    return np.concatenate([np.empty(0, np.intp), *ranges])


class IntervalValidator:
    """Computes the cross-validated errors for the steps of one forward selection."""

    def __init__(
        self, data: tuple[Array, Array, Array | None], folds: Folds, bounds: Array, *, scale: bool
    ) -> None:
        X, Y, sample_weight = data
        summary = WeightSummary.from_data(len(X), sample_weight)
        x_scaler = ColumnScaler.from_features(X, sample_weight, summary, scale=True)
        y_scaler = ColumnScaler.from_targets(Y, sample_weight, summary, scale=True)
        self.target_variances = (
            np.where(y_scaler.inverse_scale, y_scaler.inverse_scale, np.inf) ** -2
        )
        # The weight of each target's squared error in the criterion of the selection.
        self.target_weights = y_scaler.inverse_scale**2 if scale else np.ones(Y.shape[1])
        self._data = Dataset(
            X=np.subtract(X, x_scaler.mean, order="C"),
            Y=np.subtract(Y, y_scaler.mean, order="C") * (y_scaler.inverse_scale > 0),
            sample_weight=np.ones(len(X)) if sample_weight is None else sample_weight,
            storage_noise=(EPSILON[X.itemsize] * x_scaler.mean) ** 2 / min(X.shape),
            is_varying=x_scaler.inverse_scale > 0,
            scale=scale,
        )
        self._folds, self.bounds, self._max_width = folds, bounds, int(np.diff(bounds).max())
        self._uses_grams = len(X) < _TYPICAL_SELECTION_SIZE * self._max_width
        self._cached: _GramEvaluator | _CovarianceEvaluator | None = None

    def _estimate_fold_bytes(self, n_selected: int) -> int:
        (n, p), m = self._data.X.shape, self._data.Y.shape[1]
        if self._uses_grams:
            n_values = (len(self.bounds) + n_selected) * n * n
        else:
            n_excluded = n - self._folds.train_sizes.min() + self._folds.test_sizes.max()
            n_values = ((n_selected + 1) * self._max_width + min(n_excluded, n) + m) * p
        return 8 * int(n_values + 4 * (p + n * m))

    def _iterate_evaluators(
        self, n_selected: int
    ) -> Iterator[_GramEvaluator | _CovarianceEvaluator]:
        indices = range(len(self._folds))
        group_size = max(MAX_CACHE_BYTES // self._estimate_fold_bytes(n_selected), 1)
        cls = _GramEvaluator if self._uses_grams else _CovarianceEvaluator

        def build_evaluator(members: range) -> _GramEvaluator | _CovarianceEvaluator:
            group = _describe_folds(self._data, self._folds, members, self.bounds)
            return cls(self._data, group, self.bounds)

        if group_size >= len(indices):
            self._cached = self._cached or build_evaluator(indices)
            yield self._cached
        else:
            self._cached = None
            for start in indices[::group_size]:
                yield build_evaluator(indices[start : start + group_size])

    def compute_mean_squared_errors(
        self, selected: list[int], candidates: Array, max_components: int
    ) -> Array:
        """Return the pooled errors (candidates, max_components, targets).

        `selected` must extend the list of the previous call.
        """
        squared_errors, test_weight = np.zeros(()), 0.0
        for evaluator in self._iterate_evaluators(len(selected)):
            group = evaluator.group
            noise = group.noise[:, selected].sum(axis=1, keepdims=True) + group.noise[:, candidates]
            step = Step(self.bounds, candidates, np.ascontiguousarray(noise), max_components)
            errors = evaluator.compute_errors(step, selected)
            squared_errors = squared_errors + np.einsum("fcam,fm->cam", errors, group.y_gains**-2)
            test_weight += group.test_weights.sum()
        return squared_errors / test_weight
