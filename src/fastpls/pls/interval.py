"""IntervalPLSSelector."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags

from .._utils.frozen import FrozenModel
from .._utils.validation import Array, check_bool, check_integer, check_real
from ._base import ModelHolder, make_read_only
from ._solvers.intervals import IntervalValidator, get_interval_features
from ._splitting import SplitterRoutingMixin, build_folds
from .selection import warn_if_minimum_at_limit

# Errors are equal if they differ by this fraction of the smallest, plus its square times the
# variance of y. Then the first interval and the fewest components win, whatever the rounding.
_TIE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class IntervalSelection(FrozenModel):
    """The result of a forward selection."""

    bounds: Array  # (intervals + 1,)
    selected: Array  # (steps,)
    interval_rmse: Array  # (intervals, targets)
    rmse_path: Array  # (steps, targets)
    n_components: int

    @property
    def n_features(self) -> int:
        return int(self.bounds[-1])

    def validate(self) -> None:
        """Raise an error if the arrays are inconsistent."""
        bounds, selected = self.bounds, self.selected
        if not (
            bounds.dtype.kind == selected.dtype.kind == "i"
            and bounds.ndim == selected.ndim == 1
            and bounds[0] == 0
            and np.diff(bounds).min() > 0
            and 0 <= selected.min() <= selected.max() < len(bounds) - 1
            and self.rmse_path.shape[:-1] == selected.shape
            and self.interval_rmse.shape == (len(bounds) - 1, self.rmse_path.shape[1])
        ):
            raise ValueError("The bounds, the selected intervals and their errors do not match.")


def _find_first_minimum(errors: Array, total_error: float) -> Array:
    """Return the first index along the last axis whose error ties with the smallest."""
    limit = errors.min(axis=-1, keepdims=True) * (1 + _TIE_TOLERANCE)
    return np.argmax(errors <= limit + _TIE_TOLERANCE**2 * total_error, axis=-1)


class IntervalPLSSelector(SplitterRoutingMixin, SelectorMixin, ModelHolder):
    """Forward selection of intervals of adjacent features, by the cross-validated error of PLS.

    Each step adds the interval that gives the lowest error together with the selected ones, at
    the best number of components.

    Parameters
    ----------
    n_intervals : int, default=20
        The number of intervals, at most one for each feature. Their widths differ by at most 1.
    n_intervals_to_select : int, optional
        The number of steps. By default, the selection stops as `tol` says.
    max_components : int, default=20
        Every component count up to this is evaluated. The fit warns if the last one is best.
    tol : float, default=0.01
        Without `n_intervals_to_select`, an interval is added only if it lowers the root mean
        squared error by more than this fraction.
    cv : int, splitter, iterable of (train, test), or None, default=None
        As in `PLSRegressionCV`.
    scale : bool, default=True
        Whether each fold scales the features and targets to unit variance. The errors of several
        targets are then also relative to their variances.

    Attributes
    ----------
    intervals_ : ndarray of shape (n_intervals, 2)
        The first feature of each interval, and the one after its last.
    selected_intervals_ : ndarray of shape (n_steps,)
        Indices into `intervals_`, in the order of selection.
    support_ : ndarray of shape (n_features,)
        The mask of the selected features.
    interval_rmse_ : ndarray of shape (n_intervals,) or (n_intervals, n_targets)
        The cross-validated error of each interval alone.
    rmse_path_ : ndarray of shape (n_steps,) or (n_steps, n_targets)
        The cross-validated error after each step. The selection minimizes it, so it is lower than
        the error on new data.
    n_components_ : int
        The best number of components for the selected features.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import IntervalPLSSelector
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 40))
    >>> y = 2 * X[:, 12] + X[:, 31] + 0.1 * rng.normal(size=200)
    >>> selector = IntervalPLSSelector(n_intervals=8, n_intervals_to_select=2).fit(X, y)
    >>> selector.intervals_[selector.selected_intervals_]
    array([[10, 15],
           [30, 35]])
    >>> selector.transform(X).shape
    (200, 10)
    """

    _model: IntervalSelection

    def __init__(
        self,
        n_intervals: int = 20,
        *,
        n_intervals_to_select: int | None = None,
        max_components: int = 20,
        tol: float = 0.01,
        cv: Any = None,
        scale: bool = True,
    ) -> None:
        self.n_intervals = n_intervals
        self.n_intervals_to_select = n_intervals_to_select
        self.max_components = max_components
        self.tol = tol
        self.cv = cv
        self.scale = scale

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        check_integer("n_intervals", self.n_intervals)
        if self.n_intervals_to_select is not None:
            check_integer("n_intervals_to_select", self.n_intervals_to_select, 1, self.n_intervals)
        check_integer("max_components", self.max_components)
        check_real("tol", self.tol, 0, 1, inclusive=True)
        check_bool("scale", self.scale)

    def _is_improvement(self, error: float, previous_error: float, total_error: float) -> bool:
        required_error = (1 - self.tol) ** 2 * previous_error
        return bool(_find_first_minimum(np.array([required_error, error]), total_error))

    def _select_intervals(self, validator: IntervalValidator, max_rank: int) -> IntervalSelection:
        bounds, target_weights = validator.bounds, validator.target_weights
        total_error = float(validator.target_variances @ target_weights)
        candidates, selected, error_path = np.arange(len(bounds) - 1), list[int](), list[Array]()
        previous_error, max_width = np.inf, int(bounds[1])
        for step in range(min(self.n_intervals_to_select or len(candidates), len(candidates))):
            limit = min(self.max_components, max_rank, (step + 1) * max_width)
            errors = validator.compute_mean_squared_errors(selected, candidates, limit)
            criteria = np.einsum("cam,m->ca", errors, target_weights)
            count_indices = _find_first_minimum(criteria, total_error)
            at_best_counts = np.arange(len(candidates)), count_indices
            errors, criteria = errors[at_best_counts], criteria[at_best_counts]
            best = int(_find_first_minimum(criteria, total_error))
            if step == 0:
                interval_errors = errors
            elif self.n_intervals_to_select is None and not self._is_improvement(
                criteria[best], previous_error, total_error
            ):
                break
            selected.append(int(candidates[best]))
            error_path.append(errors[best])
            previous_error, n_components = criteria[best], int(count_indices[best]) + 1
            candidates = np.delete(candidates, best)
        n_features = len(get_interval_features(bounds, selected))
        warn_if_minimum_at_limit(n_components, self.max_components, min(max_rank, n_features))
        return IntervalSelection(
            bounds, np.array(selected), np.sqrt(interval_errors), np.sqrt(error_path), n_components
        )

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Select the intervals.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples, with their features in order of wavelength, time or position.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            The weights of the fits and of the errors.
        groups : array-like of shape (n_samples,), optional
            Samples of one group stay in one fold.
        **params : dict
            Metadata for the splitter, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self : IntervalPLSSelector

        Examples
        --------
        >>> import numpy as np
        >>> from fastpls import IntervalPLSSelector
        >>> X = np.random.default_rng(0).normal(size=(30, 4))
        >>> IntervalPLSSelector(n_intervals=2).fit(X, X[:, 3]).get_support()
        array([False, False,  True,  True])
        """
        self._check_parameters()
        split_params = self._route_split_params(groups, params)
        with self._rollback_on_error():
            X, Y, sample_weight = data = self._validate_fit_data(X, y, sample_weight)
            targets = Y[:, 0] if self._y_is_1d else Y
            folds = build_folds(self.cv, X, targets, sample_weight, **split_params)
            count = min(self.n_intervals, X.shape[1])
            width, n_wider = divmod(X.shape[1], count)
            bounds = np.arange(count + 1) * width + np.minimum(np.arange(count + 1), n_wider)
            validator = IntervalValidator(data, folds, bounds, scale=bool(self.scale))
            self._model = self._select_intervals(validator, int(folds.train_sizes.max()) - 1)
        return self

    def _get_support_mask(self) -> Array:
        model = self._get_fitted_model()
        is_selected = np.isin(np.arange(len(model.bounds) - 1), model.selected)
        return np.repeat(is_selected, np.diff(model.bounds))

    def _format_errors(self, errors: Array) -> Array:
        return make_read_only(errors[:, 0] if self._y_is_1d else errors)

    @property
    def support_(self) -> Array:
        """The mask of the selected features, shape (n_features,)."""
        return make_read_only(self._get_support_mask())

    @property
    def intervals_(self) -> Array:
        """The start and stop of each interval, shape (n_intervals, 2)."""
        bounds = self._get_fitted_model().bounds
        return make_read_only(np.column_stack([bounds[:-1], bounds[1:]]))

    @property
    def selected_intervals_(self) -> Array:
        """The indices of the selected intervals, in the order of selection."""
        return make_read_only(self._get_fitted_model().selected)

    @property
    def interval_rmse_(self) -> Array:
        """The cross-validated error of each interval alone."""
        return self._format_errors(self._get_fitted_model().interval_rmse)

    @property
    def rmse_path_(self) -> Array:
        """The cross-validated error after each step."""
        return self._format_errors(self._get_fitted_model().rmse_path)

    @property
    def n_components_(self) -> int:
        """The best number of components for the selected features."""
        return self._get_fitted_model().n_components
