"""PLSRegressionCV and KernelPLSCV: selection of components and gamma by cross-validation."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .._utils.validation import (
    Array,
    Matrix,
    as_float64_array,
    check_bool,
    check_choice,
    check_integer,
    check_real,
)
from ._base import LatentRegressor, make_read_only
from ._cv_results import (
    SummaryTable,
    compute_conformal_bound,
    compute_error_statistics,
    compute_target_factors,
    compute_training_statistics,
    select_models,
)
from ._folds import Dataset, HeldOutResult, ModelSettings, cross_validate_dataset, refit_dataset
from ._linear_base import LinearRegressor
from ._solvers.kernel import center_points_and_resolve_gamma
from ._splitting import Folds, SplitterRoutingMixin, build_folds
from .kernel import build_kernel

MAX_COMPONENTS = 10_000
_DEFAULT_GAMMA_FACTORS = (1 / 16, 1 / 4, 1 / 2, 1, 4)
# More components cannot help if the last one lowered the error by less than this fraction, or
# if the model leaves less than this fraction of the variance of X.
_MIN_ERROR_REDUCTION = 1e-6
_MIN_UNEXPLAINED_VARIANCE = 1e-12


def warn_if_minimum_at_limit(best_count: int, max_components: int, attainable_count: int) -> None:
    """Warn if the error is least at `max_components` although more components are possible."""
    if best_count == max_components < attainable_count:
        warnings.warn(
            f"The cross-validation error is lowest at max_components={max_components}, so more "
            "components may predict better. Increase max_components.",
            stacklevel=4,
        )


def _get_target_names(y: Any, n_targets: int) -> list[str]:
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns]
    if isinstance(name := getattr(y, "name", None), str) and hasattr(y, "index"):
        return [name]
    return ["y"] if n_targets == 1 else [f"y{index}" for index in range(n_targets)]


class BasePLSCV(SplitterRoutingMixin, LatentRegressor):
    """The selection among candidate models, and what their held-out errors give."""

    selection: str
    max_components: int
    # A model from a version 1 file has none of these.
    _cv_predictions: Array | None = None
    _rmse_path: Array | None = None
    _cv_statistics: dict[str, Array] | None = None
    _target_names: list[str] | None = None

    def _list_candidates(self, X: Matrix, sample_weight: Array | None) -> list[ModelSettings]:
        """Validate the parameters, and return the settings to cross-validate."""
        raise NotImplementedError

    def _store_paths(self, mse: Array, rmse: Array, candidates: list[ModelSettings]) -> None:
        """Store `mse` (candidates, components, folds) and `rmse` (candidates, components, m)."""
        raise NotImplementedError

    def _store_held_out_results(self, result: HeldOutResult, n_components: int) -> None:
        rows, dataset, Y = result.rows, result.problems.dataset, result.problems.Y
        predictions, counts = result.predict(n_components), np.bincount(rows, minlength=len(Y))
        # Each distinct row counts once, however large the weights and however often it is tested.
        n_distinct_rows = np.count_nonzero(counts)
        weights = dataset.relative_weights[rows]
        targets = Y[rows].astype(np.float64, copy=False)
        errors = predictions - targets
        self._cv_statistics = compute_error_statistics(
            targets, errors, weights * (n_distinct_rows / weights.sum())
        ) | compute_training_statistics(self._model, Y, dataset.sample_weight)
        weights /= counts[rows]
        self._cv_sample_weight = weights * (n_distinct_rows / weights.sum())
        self._cv_absolute_errors = np.abs(errors)
        self._cv_predictions = np.zeros(Y.shape)
        np.add.at(self._cv_predictions, rows, predictions)
        self._cv_predictions /= np.where(counts, counts, np.nan)[:, None]

    def _count_attainable_components(self, folds: Folds, curve: Array) -> int:
        """Return a bound on the useful components, given the pooled error of each count."""
        model = self._model
        explained = model.x_explained_variance_ratio.sum()
        has_converged = len(curve) > 1 and curve[-1] > (1 - _MIN_ERROR_REDUCTION) * curve[-2]
        if has_converged or 1 - explained < _MIN_UNEXPLAINED_VARIANCE:
            return len(curve)
        kernel = getattr(model, "kernel", None)
        max_rank = model.n_features if kernel is None or kernel.name == "linear" else np.inf
        return int(min(folds.train_sizes.max() - 1, max_rank))

    def _select_and_refit(
        self, data: tuple[Matrix, Array, Array | None], folds: Folds, groups: Any
    ) -> tuple[int, int]:
        """Fit. Return the component count of least error, and the attainable count."""
        X, Y, sample_weight = data
        dataset, candidates = Dataset(X, sample_weight), self._list_candidates(X, sample_weight)
        results = [cross_validate_dataset(dataset, Y, folds, settings) for settings in candidates]
        errors = np.array([result.compute_squared_errors() for result in results])
        test_weights = dataset.relative_weights[folds.test_indices] * dataset.max_weight
        fold_weights = np.add.reduceat(test_weights, folds.test_offsets[:-1])
        factors = compute_target_factors(Y, sample_weight, scale=candidates[0].scale)
        criterion = np.einsum("cfam,m->fca", errors, factors)
        choice = select_models(criterion[None], fold_weights[None], self.selection)
        candidate, count = int(choice.candidate[0]), int(choice.component[0]) + 1
        chosen = candidates[candidate]._replace(n_components=count)
        dataset.release_arrays()
        self._set_fitted_model(refit_dataset(dataset, Y, chosen), training=data, groups=groups)
        self._store_held_out_results(results[candidate], count)
        mse = errors.sum(axis=3).transpose(0, 2, 1) / (fold_weights * Y.shape[1])
        self._store_paths(mse, np.sqrt(errors.sum(axis=1) / fold_weights.sum()), candidates)
        curve = criterion[:, candidate].sum(axis=0)
        return int(choice.best_component[0]) + 1, self._count_attainable_components(folds, curve)

    def _fit(self, X: Any, y: Any, sample_weight: Any, split_params: dict[str, Any]) -> None:
        limit = check_integer("max_components", self.max_components, maximum=MAX_COMPONENTS)
        check_choice("selection", self.selection, ("min", "one-se"))
        with self._rollback_on_error():
            X, Y, sample_weight = data = self._validate_fit_data(X, y, sample_weight)
            split_targets = Y[:, 0] if self._y_is_1d else Y
            folds = build_folds(self.cv, X, split_targets, sample_weight, **split_params)
            best_count, attainable_count = self._select_and_refit(
                data, folds, split_params["groups"]
            )
            self._target_names = _get_target_names(y, Y.shape[1])
            warn_if_minimum_at_limit(best_count, limit, attainable_count)

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Cross-validate every candidate, then fit the selected one to all samples.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Weights of the fits and of the errors. A weight of 0 drops the sample.
        groups : array-like of shape (n_samples,), default=None
            Samples of one group, such as one batch, are held out together.
        **params : dict
            Metadata for the splitter, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self
            The fitted estimator. It is unchanged if the fit raises.

        Examples
        --------
        >>> from fastpls import PLSRegressionCV
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> PLSRegressionCV(10).fit(X, y, groups=range(442)).mse_path_.shape
        (10, 5)
        """
        self._fit(X, y, sample_weight, self._route_split_params(groups, params))
        return self

    def _validate_fitted_state(self) -> None:
        super()._validate_fitted_state()
        errors, n_targets = self._cv_absolute_errors, len(self._model.y_mean)
        if errors.shape != (len(self._cv_sample_weight), n_targets) or not errors.size:
            raise ValueError("The held-out errors do not match their weights or the targets.")
        if self._cv_statistics is not None:
            repr(self.summarize())

    def _require_result[T](self, name: str, value: T | None) -> T:
        self._get_fitted_model()
        if value is None:
            raise AttributeError(
                f"{name} is not available, because this model comes from a version 1 file, which "
                "does not store it. Fit the model again."
            )
        return value

    def _format_targets(self, name: str, values: Array | None) -> Array:
        """Return read-only `values`, without the axis of targets if y was one-dimensional."""
        values = self._require_result(name, values)
        return make_read_only(values[..., 0] if self._y_is_1d else values)

    @property
    def cv_predictions_(self) -> Array:
        """Held-out predictions, shaped like y: the mean of repeats, or NaN if never held out."""
        return self._format_targets("cv_predictions_", self._cv_predictions)

    @property
    def rmse_path_(self) -> Array:
        """RMSECV of each candidate and target, pooled over all held-out samples."""
        return self._format_targets("rmse_path_", self._rmse_path)

    @property
    def q2_(self) -> float | Array:
        """1 - PRESS / (total sum of squares) of the selected model, for each target."""
        q2 = self._format_targets("q2_", self._require_result("q2_", self._cv_statistics)["q2"])
        return float(q2) if self._y_is_1d else q2

    def summarize(self) -> SummaryTable:
        """Return the selected model's figures of merit, with one row for each target.

        Returns
        -------
        dict
            Columns by name. It prints as a table, and `pandas.DataFrame` accepts it.

            - target, n_components
            - r2, rmsec: R² and the root mean squared error on the training samples
            - q2, rmsecv: the same for the held-out predictions
            - bias: the mean of the held-out prediction minus the target
            - rpd: the target's standard deviation divided by rmsecv

        Examples
        --------
        >>> from fastpls import PLSRegressionCV
        >>> from sklearn.datasets import load_diabetes
        >>> table = PLSRegressionCV().fit(*load_diabetes(return_X_y=True)).summarize()
        >>> list(table)
        ['target', 'n_components', 'r2', 'rmsec', 'q2', 'rmsecv', 'bias', 'rpd']
        >>> table["rpd"].round(1)
        array([1.4])
        """
        statistics = self._require_result("summarize()", self._cv_statistics)
        names = self._require_result("summarize()", self._target_names)
        with np.errstate(divide="ignore", invalid="ignore"):
            rpd = statistics["deviation"] / statistics["rmsecv"]
        return SummaryTable(
            target=list(names),
            n_components=np.full(len(names), self.n_components_),
            **{name: statistics[name].copy() for name in ("r2", "rmsec", "q2", "rmsecv", "bias")},
            rpd=rpd,
        )

    def predict_interval(self, X: Any, confidence: float = 0.9) -> tuple[Array, Array]:
        """Predict conformal intervals from the held-out errors. All have the same width.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples like the training samples.
        confidence : float, default=0.9
            The probability that an interval contains the target. It needs at least
            confidence / (1 - confidence) distinct held-out samples.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_targets)

        Examples
        --------
        >>> from fastpls import PLSRegressionCV
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> lower, upper = PLSRegressionCV().fit(X[:300], y[:300]).predict_interval(X[300:], 0.9)
        >>> print(0.85 < ((lower < y[300:]) & (y[300:] < upper)).mean() < 0.95)
        True
        """
        predictions = self.predict(X)
        confidence = check_real("confidence", confidence, 0, 1)
        bound = compute_conformal_bound(
            self._cv_absolute_errors, self._cv_sample_weight, confidence
        ).astype(predictions.dtype)
        return predictions - bound, predictions + bound


class PLSRegressionCV(BasePLSCV, LinearRegressor):
    """`PLSRegression` with the number of components selected by cross-validation.

    Parameters
    ----------
    max_components : int, default=20
        Every count up to this is evaluated, from one fit for each fold. `fit` warns if the error
        is lowest at this count.
    cv : int, splitter, iterable of (train, test), or None, default=None
        None gives five seeded folds that each span the range of y, and that keep replicates and
        `groups` together. An integer has its scikit-learn meaning: unshuffled KFold, or GroupKFold
        with `groups`.
    scale : bool, default=True
        As in `PLSRegression`. Centering and scaling come from each training fold alone. If true,
        the selection divides each target's squared error by its variance.
    selection : {"min", "one-se"}, default="min"
        The count with the least pooled error, or the lowest count within one standard error of it.

    Attributes
    ----------
    n_components_ : int
        The selected number of components.
    rmse_path_ : ndarray of shape (max_components,) or (max_components, n_targets)
        RMSECV, pooled over all held-out samples.
    mse_path_ : ndarray of shape (max_components, n_folds)
        Each fold's mean squared error in the units of y, averaged over the targets.
    q2_ : float or ndarray of shape (n_targets,)
        1 - PRESS / (total sum of squares) at the selected count.
    cv_predictions_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
        Held-out predictions at the selected count, averaged over repeated folds. NaN for a sample
        in no test fold.
    coef_, intercept_, vip_, x_weights_, x_loadings_, x_scores_ : ndarray
        As in `PLSRegression`, like its other attributes.

    Examples
    --------
    >>> from fastpls import PLSRegressionCV
    >>> from sklearn.datasets import load_diabetes
    >>> model = PLSRegressionCV(selection="one-se").fit(*load_diabetes(return_X_y=True))
    >>> model.n_components_, round(model.q2_, 1)
    (2, 0.5)
    """

    def __init__(
        self,
        max_components: int = 20,
        *,
        cv: Any = None,
        scale: bool = True,
        selection: str = "min",
    ) -> None:
        self.max_components = max_components
        self.cv = cv
        self.scale = scale
        self.selection = selection

    @property
    def n_components(self) -> int:
        """`n_components_`, under the name that tools for scikit-learn's class read."""
        return self._get_fitted_model().n_components

    def _get_model_settings(self) -> ModelSettings:
        return ModelSettings(max(self.n_components_, 1), bool(self.scale))

    def _list_candidates(self, X: Matrix, sample_weight: Array | None) -> list[ModelSettings]:
        return [ModelSettings(int(self.max_components), check_bool("scale", self.scale))]

    def _store_paths(self, mse: Array, rmse: Array, candidates: list[ModelSettings]) -> None:
        self.mse_path_, self._rmse_path = mse[0], rmse[0]


class KernelPLSCV(BasePLSCV):
    """`KernelPLS` with gamma and the number of components selected by cross-validation.

    Parameters
    ----------
    max_components : int, default=40
        As in `PLSRegressionCV`.
    gammas : array-like of float, or None, default=None
        None is 1/16, 1/4, 1/2, 1 and 4 times the "scale" of `KernelPLS`, from all of X.
    cv : int, splitter, iterable of (train, test), or None, default=None
        As in `PLSRegressionCV`.
    kernel : {"rbf", "polynomial", "poly", "linear"}, default="rbf"
        As in `KernelPLS`.
    degree : int, default=3
        As in `KernelPLS`.
    coef0 : float, default=1.0
        As in `KernelPLS`.
    selection : {"min", "one-se"}, default="min"
        As in `PLSRegressionCV`. "one-se" lowers the count at the gamma of least error.

    Attributes
    ----------
    gammas_ : ndarray of shape (n_gammas,)
        The values evaluated.
    gamma_ : float
        The selected gamma.
    rmse_path_ : ndarray of shape (n_gammas, max_components[, n_targets])
        RMSECV, pooled over all held-out samples.
    mse_path_ : ndarray of shape (n_gammas, max_components, n_folds)
        Each fold's mean squared error, averaged over the targets.
    n_components_, q2_, cv_predictions_ : object
        As in `PLSRegressionCV`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import KernelPLSCV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-3, 3, (200, 1))
    >>> KernelPLSCV().fit(X, np.sin(X[:, 0]) + rng.normal(0, 0.1, 200)).q2_ > 0.95
    True
    """

    def __init__(
        self,
        max_components: int = 40,
        *,
        gammas: Any = None,
        cv: Any = None,
        kernel: str = "rbf",
        degree: int = 3,
        coef0: float = 1.0,
        selection: str = "min",
    ) -> None:
        self.max_components = max_components
        self.gammas = gammas
        self.cv = cv
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.selection = selection

    def _get_model_settings(self) -> ModelSettings:
        return ModelSettings(max(self.n_components_, 1), False, self._model.kernel)

    def _list_candidates(self, X: Matrix, sample_weight: Array | None) -> list[ModelSettings]:
        kernel = build_kernel(self)
        if kernel.name == "precomputed":
            raise ValueError("KernelPLSCV needs the samples, not kernel='precomputed'.")
        if self.gammas is None:
            scale = center_points_and_resolve_gamma(X, sample_weight, kernel, "scale")[0].gamma
            gammas = scale * np.array((1,) if kernel.name == "linear" else _DEFAULT_GAMMA_FACTORS)
        else:
            gammas = as_float64_array("gammas", self.gammas).ravel()
        if not gammas.size or not (np.isfinite(gammas) & (gammas > 0)).all():
            raise ValueError(f"gammas must be positive numbers, got {self.gammas!r}.")
        count = int(self.max_components)
        return [ModelSettings(count, False, replace(kernel, gamma=g)) for g in gammas.tolist()]

    def _store_paths(self, mse: Array, rmse: Array, candidates: list[ModelSettings]) -> None:
        self.mse_path_, self._rmse_path, self.gamma_ = mse, rmse, self._model.kernel.gamma
        self.gammas_ = np.array(
            [settings.kernel.gamma for settings in candidates if settings.kernel]
        )
