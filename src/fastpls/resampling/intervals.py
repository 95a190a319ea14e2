"""Bootstrap and jackknife intervals for the coefficients and the VIP of a linear model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit
from sklearn.pipeline import Pipeline

from .._utils.memory import fits_in_memory
from .._utils.parallel import open_thread_pool
from .._utils.validation import Array, check_integer, check_real
from ..pls._classifier_base import BasePLSClassifier
from ..pls._folds import Dataset, fit_resamples
from ..pls._splitting import Folds, build_folds
from ..pls.opls import OPLSRegression
from ._experiment import Experiment, create_generator, get_final_step, track_progress

MAX_RESAMPLES = 10_000_000
# Bootstrap weights are drawn in chunks of about this many values, which bounds their memory.
_MAX_CHUNK_VALUES = 2**22
_MIN_CHUNK_SIZE = 24
_SORTED_BLOCK_VALUES, _MIN_SORTED_COLUMNS = 2**16, 8
_SORT_NS_PER_VALUE = 8


@dataclass(frozen=True, eq=False)
class IntervalResult:
    """The result of `run_bootstrap` or `run_jackknife`.

    The coefficients are those of the regression, in the units of X and y. For a classifier they
    predict its class indicators, and for a Pipeline they apply to the input of its last step.

    Attributes
    ----------
    coef : ndarray of shape (n_targets, n_features)
        The coefficients of the fit to all samples.
    coef_std, coef_lower, coef_upper : ndarray of shape (n_targets, n_features)
        Their standard errors and confidence limits.
    coef_pvalue : ndarray of shape (n_targets, n_features)
        The two-sided p-value of each coefficient being 0, without a multiple-testing correction.
    vip, vip_std, vip_lower, vip_upper : ndarray of shape (n_features,)
        The same for the variable importance in projection.
    coef_samples : ndarray of shape (n_resamples, n_targets, n_features)
    vip_samples : ndarray of shape (n_resamples, n_features)
        The values of each resample.
    confidence : float
        The confidence level of the limits.

    Examples
    --------
    >>> from fastpls import PLSRegression
    >>> from fastpls.resampling import run_jackknife
    >>> from sklearn.datasets import load_diabetes
    >>> result = run_jackknife(PLSRegression(), *load_diabetes(return_X_y=True))
    >>> result.coef_lower.shape, result.vip_samples.shape
    ((1, 10), (442, 10))
    """

    coef: Array
    coef_std: Array
    coef_lower: Array
    coef_upper: Array
    coef_pvalue: Array
    vip: Array
    vip_std: Array
    vip_lower: Array
    vip_upper: Array
    coef_samples: Array
    vip_samples: Array
    confidence: float


def _get_feature_names(fitted: Any) -> list[str] | None:
    """Return the names of the features that a Pipeline's last step receives, if it has them."""
    if not isinstance(fitted, Pipeline) or len(fitted) == 1:
        return None
    try:
        return list(fitted[:-1].get_feature_names_out())
    except AttributeError:  # A step does not name its outputs.
        return None


def _get_estimates(fitted: Any) -> Array:
    """Return the coefficients and, as the last row, the VIP."""
    regressor = get_final_step(fitted)
    regressor = regressor.regressor_ if isinstance(regressor, BasePLSClassifier) else regressor
    if not (hasattr(regressor, "coef_") and hasattr(regressor, "vip_")):
        raise ValueError(
            f"estimator must be a linear PLS model with coef_ and vip_, got {regressor!r}."
        )
    return np.vstack([regressor.coef_, regressor.vip_], dtype=np.float64)


class _Resampler:
    """Collects the coefficients and VIP of many weightings of the samples."""

    def __init__(self, experiment: Experiment, n_resamples: int) -> None:
        self._experiment, fitted = experiment, experiment.fit_clone()
        self.estimates, self._names = _get_estimates(fitted), _get_feature_names(fitted)
        # OPLS has the coefficients of PLS, but another VIP.
        self._batch = None if type(fitted) is OPLSRegression else experiment.prepare_batch(fitted)
        self._dataset = self._batch and Dataset(self._batch[0], None)
        n_bytes = n_resamples * self.estimates.nbytes
        if not fits_in_memory(2 * n_bytes):
            raise MemoryError(
                f"The estimates of {n_resamples} resamples take {n_bytes / 1e9:.1f} GB, and the "
                "intervals need twice that, which exceeds the available memory. Use fewer."
            )
        self.samples = np.empty((n_resamples, *self.estimates.shape))

    def _refit(self, rows: Array) -> Array:
        fitted = self._experiment.fit_clone(rows)
        estimates, names = _get_estimates(fitted), _get_feature_names(fitted)
        if names != self._names and names and self._names:  # An unselected feature has 0.
            columns = dict(zip(names, estimates.T, strict=True))
            zeros = np.zeros(len(estimates))
            estimates = np.column_stack([columns.get(name, zeros) for name in self._names])
        if estimates.shape != self.estimates.shape:
            raise ValueError(
                f"A resample has coefficients of shape {estimates[:-1].shape}, but all samples "
                f"give {self.estimates[:-1].shape}. Each must have the same classes and features."
            )
        return estimates

    def fit(self, weightings: Folds | Array, first: int) -> Iterator[int]:
        """Fill `samples` from row `first`. Yield the number of fits as they finish."""
        samples = self.samples[first:]
        if self._batch and self._dataset:
            fits = fit_resamples(self._dataset, self._experiment.Y, weightings, self._batch[1])
            for indices, coef, vip in fits:
                samples[indices, :-1], samples[indices, -1] = coef, vip
                yield len(indices)
            return
        all_rows: Iterable[Array] = (
            (train for train, _ in weightings)
            if isinstance(weightings, Folds)
            else (np.repeat(np.arange(len(counts)), counts) for counts in weightings)
        )
        for index, rows in enumerate(all_rows):
            samples[index] = self._refit(rows)
            yield 1

    def build_result(
        self, std: Array, limits: tuple[Array, Array], pvalue: Array, confidence: float
    ) -> IntervalResult:
        """Split arrays shaped like `estimates` into their coefficient and VIP parts."""
        columns = self.estimates, std, *limits
        coef_fields = [values[:-1] for values in (*columns, pvalue)]
        vip_fields = [np.maximum(values[-1], 0) for values in columns]
        fields = [*coef_fields, *vip_fields, self.samples[:, :-1], self.samples[:, -1], confidence]
        return IntervalResult(*fields)


def _draw_counts(experiment: Experiment, rng: np.random.Generator, n_resamples: int) -> Array:
    """Return how often each resample draws each row: whole groups, and within each class."""
    labels, groups, n_samples = experiment.labels, experiment.groups, len(experiment.Y)
    units = np.arange(n_samples) if groups is None else groups
    strata = np.zeros(units.max() + 1, np.intp)
    if labels is not None:
        strata[units] = labels
        if (strata[units] != labels).any():  # A group has several classes.
            strata[:] = 0
    sizes, order = np.bincount(strata), np.argsort(strata, kind="stable")
    if sizes.max() < 2:
        raise ValueError("The bootstrap needs at least 2 samples or groups of one class, got 1.")
    if len(sizes) == 1:
        draws = rng.integers(len(strata), size=(n_resamples, len(strata)))
    else:
        starts = np.cumsum(sizes) - sizes
        draws = order[starts[strata] + rng.integers(sizes[strata], size=(n_resamples, len(strata)))]
    draws += len(strata) * np.arange(n_resamples)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
    counts = counts if groups is None else counts[:, units]
    for index in np.flatnonzero((counts > 0).sum(axis=1) < 2):  # A fit needs two distinct rows.
        counts[index] = _draw_counts(experiment, rng, 1)[0]
    return counts


def _summarize_columns(samples: Array, confidence: float) -> Array:
    """Return the rows std, lower, upper and pvalue for the columns of (resamples, columns)."""
    ordered, count = np.array(samples.T, order="C"), len(samples)
    ordered.sort()  # Several times faster than np.quantile, which gives the same limits.
    position = (count - 1) * (1 - confidence) / 2
    index, fraction = int(position), position % 1
    lower = ordered[:, index] * (1 - fraction) + ordered[:, index + 1] * fraction
    upper = ordered[:, -1 - index] * (1 - fraction) + ordered[:, -2 - index] * fraction
    # The first entry of a sorted row that is at least 0, and the first that exceeds it.
    n_negative = np.where(ordered[:, -1] < 0, count, (ordered >= 0).argmax(axis=1))
    n_nonpositive = np.where(ordered[:, -1] <= 0, count, (ordered > 0).argmax(axis=1))
    n_opposite = np.minimum(n_nonpositive, count - n_negative)
    ordered -= ordered.mean(axis=1, keepdims=True)
    std = np.sqrt(np.einsum("ij,ij->i", ordered, ordered) / (count - 1))
    return np.array([std, lower, upper, np.minimum(2 * (n_opposite + 1) / (count + 1), 1)])


def _summarize_bootstrap(samples: Array, confidence: float) -> Array:
    """Return `_summarize_columns` of `samples`, from blocks of columns that stay in the cache."""
    flat = samples.reshape(len(samples), -1)
    with open_thread_pool(_SORT_NS_PER_VALUE * flat.size) as pool:
        parts = pool.map_slices(
            lambda columns: _summarize_columns(flat[:, columns], confidence),
            flat.shape[1],
            max(_SORTED_BLOCK_VALUES // len(flat), _MIN_SORTED_COLUMNS),
        )
        return np.hstack(list(parts)).reshape(-1, *samples.shape[1:])


def run_bootstrap(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    n_resamples: int = 1000,
    confidence: float = 0.95,
    groups: Any = None,
    random_state: Any = 0,
    progress: bool = False,
) -> IntervalResult:
    """Compute percentile bootstrap intervals for the coefficients and the VIP.

    A classifier's samples are drawn within each class. `PLSRegression`, the CV estimators and
    their classifiers are fitted in batches, with the component count of the fit to all samples.
    Any other estimator is refitted for each resample.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A linear PLS regressor or classifier, or a Pipeline that ends in one. It is cloned.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Samples.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Targets or class labels.
    n_resamples : int, default=1000
        The number of bootstrap samples.
    confidence : float, default=0.95
        The confidence level of each interval.
    groups : array-like of shape (n_samples,), default=None
        If given, whole groups are drawn, as replicates require.
    random_state : int, Generator, RandomState or None, default=0
        Seeds the draws.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    IntervalResult
        The estimates, their standard errors and limits, and the values of each resample.

    Examples
    --------
    >>> from fastpls import PLSRegression
    >>> from fastpls.resampling import run_bootstrap
    >>> from sklearn.datasets import load_diabetes
    >>> result = run_bootstrap(PLSRegression(), *load_diabetes(return_X_y=True))
    >>> (result.vip_lower > 1.2).nonzero()[0]
    array([2, 8])
    """
    n_resamples = check_integer("n_resamples", n_resamples, 2, MAX_RESAMPLES)
    confidence, rng = check_real("confidence", confidence, 0, 1), create_generator(random_state)
    experiment = Experiment.from_arguments(estimator, X, y, groups, keeps_selection=True)
    resampler = _Resampler(experiment, n_resamples)
    chunk_size = max(_MAX_CHUNK_VALUES // len(experiment.Y), _MIN_CHUNK_SIZE)
    with track_progress(n_resamples, "fit", progress) as advance:
        for first in range(0, n_resamples, chunk_size):
            counts = _draw_counts(experiment, rng, min(chunk_size, n_resamples - first))
            for n_fits in resampler.fit(counts, first):
                advance(n_fits)
    std, lower, upper, pvalue = _summarize_bootstrap(resampler.samples, confidence)
    return resampler.build_result(std, (lower, upper), pvalue, confidence)


def run_jackknife(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    confidence: float = 0.95,
    groups: Any = None,
    progress: bool = False,
) -> IntervalResult:
    """Compute jackknife intervals and t-tests for the coefficients and the VIP.

    With g folds, the variance is (g - 1) / g times the sum of squared deviations of the folds'
    estimates from their mean, and t has g - 1 degrees of freedom, as in `jack.test` of R's pls.

    Parameters
    ----------
    estimator : estimator or Pipeline
        As in `run_bootstrap`.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Samples.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        Targets or class labels.
    cv : int, splitter, iterable of (train, test), or None, default=None
        Folds that leave out each sample exactly once. None leaves out one sample, or one group, at
        a time.
    confidence : float, default=0.95
        The confidence level of each interval.
    groups : array-like of shape (n_samples,), default=None
        Samples of one group are left out together.
    progress : bool, default=False
        Whether to show a progress bar.

    Returns
    -------
    IntervalResult
        The estimates, their standard errors and limits, and the values of each fold.

    Examples
    --------
    >>> from fastpls import PLSRegression
    >>> from fastpls.resampling import run_jackknife
    >>> from sklearn.datasets import load_diabetes
    >>> result = run_jackknife(PLSRegression(), *load_diabetes(return_X_y=True))
    >>> print(result.coef_pvalue[0, 2] < 0.001 < result.coef_pvalue[0, 0])
    True
    """
    confidence = check_real("confidence", confidence, 0, 1)
    experiment = Experiment.from_arguments(estimator, X, y, groups, keeps_selection=True)
    labels, groups, n_samples = experiment.labels, experiment.groups, len(experiment.Y)
    if cv is None:
        units = np.arange(n_samples) if groups is None else groups
        folds = Folds.from_assignment(np.ones(n_samples, bool), units)
    else:
        targets = experiment.y if labels is None else labels
        folds = build_folds(cv, experiment.X, targets, labels=labels, groups=groups)
    if not folds.is_partition:
        raise ValueError(
            "The jackknife needs folds that leave out each sample exactly once, and that train on "
            "at least 2 samples: all the others. Check cv and groups."
        )
    resampler = _Resampler(experiment, len(folds))
    with track_progress(len(folds), "fit", progress) as advance:
        for n_fits in resampler.fit(folds, 0):
            advance(n_fits)
    estimates, dof = resampler.estimates, len(folds) - 1
    std = resampler.samples.std(axis=0) * np.sqrt(dof)
    margin = stdtrit(dof, (1 + confidence) / 2) * std
    t_values = np.divide(np.abs(estimates), std, out=np.where(estimates, np.inf, 0), where=std > 0)
    limits = estimates - margin, estimates + margin
    return resampler.build_result(std, limits, 2 * stdtr(dof, -t_values), confidence)
