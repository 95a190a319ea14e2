"""PLSRegression."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from .._utils.validation import (
    Array,
    Matrix,
    check_bool,
    check_choice,
    check_integer,
    check_real,
)
from . import _dask
from ._control_limits import ControlCalibration
from ._folds import ModelSettings
from ._inputs import check_features, check_sample_weight, check_targets, is_dask
from ._linear_base import LinearRegressor
from ._models import FitResult, LinearModel
from ._sketch import SampleSketch, compute_effective_sample_count, is_large_sample
from ._solvers.covariance import fit_from_statistics
from ._solvers.linear import solve_linear, solve_nipals
from ._solvers.missing import MissingValueModel, solve_omitting_nan
from ._statistics import SufficientStatistics, compute_streaming_statistics


def _get_target_names(y: Any) -> list[str] | None:
    return [str(name) for name in y.columns] if hasattr(y, "columns") else None


class PLSRegression(LinearRegressor):
    """Partial least squares regression: a replacement for scikit-learn's class.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. If the rank of X is lower, the fit stops there and warns.
    scale : bool, default=True
        Whether to scale the columns of X and y to unit variance. They are always centered.
    solver : {"auto", "nipals"}, default="auto"
        "auto" selects the fastest accurate solver. "nipals" is the textbook iteration on a copy
        of X. Both give the same model.
    max_iter : int, default=500
        The maximum number of iterations for each component, for `solver="nipals"` and for
        missing values.
    tol : float, default=1e-6
        `solver="nipals"` stops when the squared change in the scores is below it.
    copy : bool, default=True
        Accepted as in scikit-learn. X and y are never modified.
    store_scores : bool, default=True
        Whether an in-memory `fit` stores `x_scores_` and `y_scores_`.
    nan_policy : {"raise", "omit"}, default="raise"
        With "omit", NaN in X marks a missing value, in an in-memory `fit` and in prediction.

    Attributes
    ----------
    coef_ : ndarray of shape (n_targets, n_features)
        Coefficients in the original units.
    intercept_ : ndarray of shape (n_targets,)
        `predict(X)` is `X @ coef_.T + intercept_`. scikit-learn's `intercept_` is the mean of y.
    vip_ : ndarray of shape (n_features,)
        Variable importance in projection.
    x_weights_, x_loadings_, x_rotations_ : ndarray of shape (n_features, n_components_)
        As in scikit-learn.
    y_weights_, y_loadings_, y_rotations_ : ndarray of shape (n_targets, n_components_)
        As in scikit-learn.
    x_scores_, y_scores_ : ndarray of shape (n_samples, n_components_)
        Scores of the training samples. Absent with `store_scores=False`, after streaming, and
        after `load`.
    x_explained_variance_ratio_, y_explained_variance_ratio_ : ndarray of shape (n_components_,)
        The fraction of the variance that each component explains.
    n_components_ : int
        The number of components extracted.
    n_iter_ : list of int
        The number of iterations for each component: 1 for a direct solver.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    PLSRegressionCV : Selects `n_components` by cross-validation.
    PLSTransformer : The scores alone, for an intermediate step of a Pipeline.

    Examples
    --------
    >>> from fastpls import PLSRegression
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = PLSRegression(3).fit(X, y)
    >>> print(round(model.score(X, y), 3), model.x_scores_.shape)
    0.513 (442, 3)
    """

    _statistics: SufficientStatistics | None = None
    _target_names: list[str] | None = None

    def __init__(
        self,
        n_components: int = 2,
        *,
        scale: bool = True,
        solver: str = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        copy: bool = True,
        store_scores: bool = True,
        nan_policy: str = "raise",
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.copy = copy
        self.store_scores = store_scores
        self.nan_policy = nan_policy

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.nan_policy == "omit"
        return tags

    def _check_parameters(self) -> None:
        check_integer("n_components", self.n_components)
        check_bool("scale", self.scale)
        check_choice("solver", self.solver, ("auto", "nipals"))
        check_integer("max_iter", self.max_iter, maximum=10**9)
        check_real("tol", self.tol, inclusive=True)
        check_choice("nan_policy", self.nan_policy, ("raise", "omit"))

    def _get_model_settings(self) -> ModelSettings | None:
        if self.nan_policy == "omit":
            return None
        return ModelSettings(max(self.n_components_, 1), bool(self.scale))

    def _solve_complete(self, X: Matrix, Y: Array, sample_weight: Array | None) -> FitResult:
        problem, scale = (X, Y, sample_weight, int(self.n_components)), bool(self.scale)
        if self.solver == "auto":
            return solve_linear(*problem, scale=scale)
        result = solve_nipals(*problem, scale=scale, max_iter=self.max_iter, tol=self.tol)
        if Y.shape[1] > 1 and self.max_iter in (result.n_iter or ()):
            message = f"NIPALS reached max_iter={self.max_iter}."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        return result

    def _solve(self, X: Matrix, Y: Array, sample_weight: Array | None) -> FitResult:
        if self.nan_policy == "raise":
            return self._solve_complete(X, Y, sample_weight)
        data = X, Y, sample_weight
        return solve_omitting_nan(
            partial(self._solve_complete, *data),
            *data,
            int(self.n_components),
            scale=bool(self.scale),
            max_iter=self.max_iter,
        )

    def _fit_model(self, X: Matrix, Y: Array, sample_weight: Array | None) -> LinearModel:
        return self._solve(X, Y, sample_weight).model

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Training samples. A Dask array is read once, block by block.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            An integer weight is equivalent to that many copies of the sample.

        Returns
        -------
        self
            The fitted estimator. It is unchanged if the fit raises.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> PLSRegression(1).fit([[0], [1], [2]], [1, 3, 5]).coef_.round(6)
        array([[2.]])
        """
        self._check_parameters()
        with self._rollback_on_error():
            if type(X) is not np.ndarray and is_dask(X) and self.solver == "auto":
                self._fit_dask(X, y, sample_weight)
                return self
            data = self._validate_fit_data(X, y, sample_weight)
            model, scores, n_iter = self._solve(*data)
            self._set_fitted_model(model, self.n_components, training=data, scores=scores)
        self._statistics = self._target_names = None
        self.n_iter_ = n_iter or [1] * model.n_components
        return self

    def _is_large_sample(self, sample_count: float) -> bool:
        n_features = self.n_features_in_
        return is_large_sample(sample_count, n_features, min(self.n_components, n_features))

    def _fit_statistics(
        self,
        statistics: SufficientStatistics,
        sketch: SampleSketch | None,
        dtype: Any,
        n_requested_components: int | None = None,
    ) -> None:
        """Fit from sufficient statistics, and keep them for `partial_fit`."""
        itemsize = 4 if dtype == np.float32 else 8
        model = fit_from_statistics(
            statistics, int(self.n_components), scale=bool(self.scale), itemsize=itemsize
        )
        if self.nan_policy == "omit":
            model = MissingValueModel.from_model(model)
        self._set_fitted_model(model, n_requested_components)
        self._statistics, self.n_iter_ = statistics, [1] * model.n_components
        if sketch is not None:
            self.__dict__["_calibration"] = ControlCalibration(sketch)

    def _fit_dask(self, X: Matrix, y: Any, sample_weight: Any) -> None:
        X, self._target_names = self._check_dask_features(X, reset=True), _get_target_names(y)
        y, self._y_is_1d = _dask.check_lazy_targets(y, len(X))
        self._y_is_float32 = y.dtype == np.float32
        statistics, sketch = _dask.compute_dask_statistics(
            (X, y, sample_weight),
            compute_streaming_statistics,
            n_features=X.shape[1],
            hashes_rows=not self._is_large_sample(len(X)),
        )
        self._fit_statistics(statistics, sketch, X.dtype, self.n_components)

    def _check_batch_targets(self, n_targets: int, names: list[str] | None) -> None:
        """Raise unless a batch has the targets of the earlier batches, in the same order."""
        if n_targets != (expected_count := len(self._model.y_mean)):
            raise ValueError(
                f"y has {n_targets} targets, but earlier batches had {expected_count}."
            )
        if names and self._target_names and names != self._target_names:
            raise ValueError(
                f"The columns of y are {names}, but earlier batches had {self._target_names}. "
                "The target names must match, in the same order."
            )
        self._target_names = self._target_names or names

    def _extend_sketch(self, X: Matrix, sample_weight: Array | None) -> SampleSketch | None:
        """Return the sketch of all batches. Hashing stops once they are a large sample."""
        sketch = SampleSketch(0.0, row_hashes=np.empty(0, np.uint32))
        if self._statistics is not None:
            if (calibration := self.__dict__.get("_calibration")) is None:
                return None  # The earlier batches are from a version 1 file.
            sketch = calibration.sketch
        sample_count = compute_effective_sample_count(X.shape[0], sample_weight)
        sample_count += sketch.effective_sample_count
        if self._is_large_sample(sample_count):
            return replace(sketch, effective_sample_count=sample_count, row_hashes=None)
        return sketch + SampleSketch.from_data(X, sample_weight)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a batch of samples. The model is then that of `fit` on all batches so far.

        The estimator keeps a matrix of (n_features + n_targets)² sufficient statistics. An
        in-memory `fit` keeps none, so a `partial_fit` after it starts a new model, and warns.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The batch, without missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets. The columns of a DataFrame must be those of the earlier batches.
        sample_weight : float or array-like of shape (n_samples,), default=None
            An integer weight is equivalent to that many copies of the sample.

        Returns
        -------
        self
            The updated estimator. It is unchanged if the call raises.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> model = PLSRegression(1).partial_fit([[0], [1]], [1, 3]).partial_fit([[2]], [5])
        >>> model.predict([[3]]).round(6)
        array([7.])
        """
        self._check_parameters()
        is_fitted, previous = self.__sklearn_is_fitted__(), self._statistics
        with self._rollback_on_error():
            X = check_features(self, X, reset=not is_fitted)
            Y, y_is_1d = check_targets(y, X.shape[0])
            weights = check_sample_weight(sample_weight, len(Y), allow_all_zero=bool(previous))
            if previous is not None:
                self._check_batch_targets(Y.shape[1], _get_target_names(y))
            else:
                self._y_is_1d, self._target_names = y_is_1d, _get_target_names(y)
                if is_fitted:
                    message = "partial_fit starts a new model: it cannot add to one from fit."
                    warnings.warn(message, stacklevel=2)
            self._y_is_float32 = Y.itemsize == 4 and (previous is None or self._y_is_float32)
            statistics, dtype = compute_streaming_statistics(X, Y, weights), X.dtype
            if previous is not None:
                statistics, dtype = previous + statistics, np.result_type(dtype, self._model.dtype)
            self._fit_statistics(statistics, self._extend_sketch(X, weights), dtype)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the model, and return the scores of X and of y, as scikit-learn's class does.

        For the scores of X alone, as a Pipeline needs them, use `PLSTransformer`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            As in `fit`.

        Returns
        -------
        x_scores, y_scores : ndarray of shape (n_samples, n_components_)
            The result of `transform(X, y)`.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> x_scores, y_scores = PLSRegression(1).fit_transform([[0], [1], [2]], [1, 3, 5])
        >>> x_scores.ravel().round(6)
        array([-1.,  0.,  1.])
        """
        return self.fit(X, y, sample_weight).transform(X, y)
