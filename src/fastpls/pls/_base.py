"""Base classes of the PLS estimators."""

import warnings
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import Any

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    TransformerMixin,
)
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from .._utils.validation import Array, Matrix, check_bool, check_real
from . import _dask
from ._control_limits import ControlCalibration, compute_control_limits
from ._diagnostics import ControlLimits
from ._folds import ModelSettings
from ._held_out import compute_held_out_statistics
from ._inputs import check_features, check_fit_data, is_dask
from ._models import LatentModel
from ._monitoring import ControlLimitEstimator, describe_samples
from ._outputs import (
    TARGET_FORMATS,
    TargetFormat,
    cast_statistic,
    query_hotelling_t2,
    query_q_residuals,
    query_residuals,
    query_scores,
)
from ._scoring import CheckedRegressorMixin
from ._training import TrainingRecord


def make_read_only(values: Array, dtype: Any = None) -> Array:
    """Return a copy for a fitted attribute. Writing to it raises, as it would have no effect."""
    values = np.array(values, dtype)
    values.flags.writeable = False
    return values


class _Rollback:
    """A context that restores an estimator's attributes if an exception leaves it."""

    def __init__(self, estimator: Any) -> None:
        self._estimator, self._attributes = estimator, estimator.__dict__.copy()

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: type | None, error: Any, traceback: TracebackType | None) -> None:
        if cls is not None:
            self._estimator.__dict__ = self._attributes


class ModelHolder(BaseEstimator):
    """An estimator whose fit produces one immutable model."""

    _model: Any
    _y_is_1d = False
    _y_is_float32 = True  # If a model file does not say, predictions have the precision of X.

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def _make_not_fitted_error(self) -> NotFittedError:
        return NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def _get_fitted_model(self) -> Any:
        try:
            return self._model
        except AttributeError:
            raise self._make_not_fitted_error() from None

    def _validate_fitted_state(self) -> None:
        """Raise unless the fitted attributes are complete and consistent."""
        model = self._get_fitted_model()
        if model.n_features != self.n_features_in_:
            raise ValueError(
                f"The model has {model.n_features} features, but "
                f"n_features_in_={self.n_features_in_}."
            )
        model.validate()

    def _warn_about_rank(self, n_components: int, n_requested_components: int) -> None:
        warnings.warn(
            f"Only {n_components} of the {n_requested_components} components could be extracted: "
            f"X has no further rank, or the y residual is constant at iteration {n_components}. "
            "See n_components_.",
            stacklevel=4,
        )

    def _rollback_on_error(self) -> _Rollback:
        """Return a context that leaves the estimator unchanged if a fit fails or is interrupted."""
        return _Rollback(self)

    def _validate_fit_data(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Matrix, Array, Array | None]:
        return check_fit_data(self, X, y, sample_weight)


class FittedEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ModelHolder):
    """A `ModelHolder` that transforms X into numbered components."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class LatentEstimator(FittedEstimator):
    """Scores, residuals and control limits of a PLS model.

    For cross-validation, a subclass defines `_get_model_settings` if the batched solver can fit
    its model, and otherwise `_fit_model(X, Y, sample_weight)`, which returns a refitted model.
    """

    _training: TrainingRecord | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = getattr(self, "solver", None) != "nipals"
        return tags

    def _get_model_settings(self) -> ModelSettings | None:
        """Return the settings with which the batched solver reproduces the fitted model."""
        return None

    def _set_fitted_model(
        self,
        model: LatentModel,
        n_requested_components: int | None = None,
        *,
        training: tuple[Matrix, Array, Array | None] | None = None,
        scores: Array | None = None,
        groups: Any = None,
    ) -> None:
        """Store the result of a fit. `training` is the validated (X, Y, sample_weight)."""
        state, record = self.__dict__, None
        is_incomplete = model.n_components < (n_requested_components or 0)
        if is_incomplete and not state.get("_is_component_count_automatic"):
            self._warn_about_rank(model.n_components, n_requested_components or 0)
        if training is not None:
            parameters = {name: state[name] for name in state if name[0] != "_" != name[-1]}
            record = TrainingRecord(
                model, training, parameters=parameters, scores=scores, groups=groups
            )
        state.pop("_calibration", None)
        self._model, self.n_components_, self._training = model, model.n_components, record

    def _validate_fitted_state(self) -> None:
        super()._validate_fitted_state()
        check_bool("y_is_1d", self._y_is_1d)
        check_bool("y_is_float32", self._y_is_float32)
        if (calibration := self.__dict__.get("_calibration")) is not None:
            calibration.validate()

    def _get_limit_estimator(self) -> ControlLimitEstimator:
        # The parameters may have been set to other values since the fit.
        as_fitted = object.__new__(type(self))
        as_fitted.__dict__ = self.__dict__ | (self._training.parameters if self._training else {})
        return ControlLimitEstimator(
            self._get_fitted_model(),
            self._training,
            self.__dict__.get("_calibration"),
            partial(compute_held_out_statistics, as_fitted),
        )

    @property
    def _calibration(self) -> ControlCalibration | None:
        """What `save` stores. Loading and streaming put it in `__dict__` under this name."""
        try:
            return self._get_limit_estimator().get_calibration()
        except MemoryError:  # Kernel folds take more memory than the fit, and must not stop a save.
            return (
                None if self._training is None else ControlCalibration(self._training.get_sketch())
            )

    def _check_dask_features(self, X: Matrix, *, reset: bool) -> Matrix:
        X = _dask.rechunk_by_rows(X)
        check_features(self, np.zeros((1, X.shape[1])), reset=reset)
        return X

    def _map_rows(self, function: Callable[[LatentModel, Matrix], Array], X: Any) -> Any:
        """Return `function(model, X)` for validated X: lazily if X is a Dask array."""
        model = self._get_fitted_model()
        if type(X) is not np.ndarray and is_dask(X):
            return _dask.map_rows(
                partial(function, model), self._check_dask_features(X, reset=False)
            )
        return function(model, check_features(self, X, reset=False))

    def _transform_features(self, X: Any) -> Any:
        return self._map_rows(query_scores, X)

    @property
    def _n_features_out(self) -> int:
        return self._get_fitted_model().n_components

    @property
    def x_explained_variance_ratio_(self) -> Array:
        """Each component's fraction of the variance of X (in feature space, for a kernel)."""
        return make_read_only(self._get_fitted_model().x_explained_variance_ratio)

    @property
    def y_explained_variance_ratio_(self) -> Array:
        """Each component's fraction of the variance of the targets, shape (n_components_,)."""
        return make_read_only(self._get_fitted_model().y_explained_variance_ratio)

    def transform(self, X: Any) -> Any:
        """Project X onto the components.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The scores.

        Examples
        --------
        >>> from fastpls import KernelPLS
        >>> KernelPLS(1).fit([[0.0], [1.0], [2.0]], [0, 1, 2]).transform([[0.5], [1.5]]).shape
        (2, 1)
        """
        return self._transform_features(X)

    def residual(self, X: Any) -> Any:
        """Compute the squared orthogonal distance of each sample to the latent subspace.

        For a linear model this is at most `compute_q_residuals`, the statistic that
        `control_limits` applies to.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples,)
            Squared distances, in scaled units if the model scales X.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> model = PLSRegression(1, scale=False).fit([[0, 0], [1, 0], [2, 0]], [0, 1, 2])
        >>> model.residual([[5, 3]]).round(6)
        array([9.])
        """
        return self._map_rows(query_residuals, X)

    def compute_q_residuals(self, X: Any) -> Any:
        """Compute Q, the squared error of each sample's reconstruction from its scores.

        For a linear model Q is ‖x − t Pᵀ‖², as in the R packages pls and mdatools. For a kernel
        model it is `residual`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples,)
            Q, in scaled units if the model scales X.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> model = PLSRegression(1, scale=False).fit([[0, 0], [1, 0], [2, 0]], [0, 1, 2])
        >>> model.compute_q_residuals([[5, 0], [5, 3]]).round(6)
        array([0., 9.])
        """
        return self._map_rows(query_q_residuals, X)

    def hotelling_t2(self, X: Any) -> Any:
        """Compute Hotelling's T², the squared Mahalanobis norm of each sample's scores.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples,)
            T².

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> PLSRegression(1).fit([[0], [1], [2]], [0, 1, 2]).hotelling_t2([[1], [4]]).round(6)
        array([0., 9.])
        """
        return self._map_rows(query_hotelling_t2, X)

    def control_limits(
        self, X: Any = None, confidence: float = 0.95, *, assume_new: bool = False
    ) -> ControlLimits:
        """Compute the upper limits of `hotelling_t2` and `compute_q_residuals`.

        The limits are quantiles of held-out statistics. Training samples are cross-validated on
        the first call, or by `save`, so that `fit` does not pay for it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), default=None
            Reference samples. None is the training set. Training samples in X are identified,
            and their statistics under the fitted model are never used in place of held-out ones.
        confidence : float, default=0.95
            The probability that a new sample like the reference stays under each limit.
        assume_new : bool, default=False
            Whether to skip the search for training samples in X.

        Returns
        -------
        ControlLimits
            A named tuple of the floats `t2` and `q`.

        Raises
        ------
        ValueError
            If the reference is the training set and it cannot be cross-validated, as after
            `partial_fit`. The message says what to pass.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = PLSRegression(3).fit(X[:300], y[:300])
        >>> limits = model.control_limits(confidence=0.95)
        >>> print(0.01 < (model.hotelling_t2(X[300:]) > limits.t2).mean() < 0.1)
        True
        """
        confidence = check_real("confidence", confidence, 0, 1)
        estimator = self._get_limit_estimator()
        if X is None:
            return estimator.get_calibration_limits(confidence)
        describe = partial(describe_samples, column_step=estimator.get_column_step())
        description = np.asarray(self._map_rows(describe, X))
        if check_bool("assume_new", assume_new):
            return compute_control_limits(description[:, :2].T, None, confidence)
        get_matrix = partial(check_features, self, X, reset=False)
        return estimator.compute_reference_limits(description, get_matrix, confidence)


class LatentRegressor(MultiOutputMixin, CheckedRegressorMixin, LatentEstimator):
    """Predictions of a PLS model, with as many dimensions as the training y."""

    def _get_target_format(self) -> TargetFormat:
        return TARGET_FORMATS[self._y_is_1d, self._y_is_float32]

    def _predict(self, X: Any) -> Any:
        return self._map_rows(self._get_target_format().predict, X)

    def predict(self, X: Any) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictions, with as many dimensions as the training y.

        Examples
        --------
        >>> from fastpls import KernelPLS
        >>> KernelPLS(1).fit([[0.0], [1.0], [2.0]], [0, 1, 2]).predict([[1.0]]).round(6)
        array([1.])
        """
        return self._predict(X)

    def predict_path(self, X: Any) -> Array:
        """Predict the targets with each number of components, from 1 to `n_components_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_components_, n_samples) or (n_components_, n_samples, n_targets)
            Predictions. The last entry equals `predict(X)`.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> PLSRegression(3).fit(X, y).predict_path(X[:5]).shape
        (3, 5)
        """
        model, X = self._get_fitted_model(), check_features(self, X, reset=False)
        path = model.compute_prediction_path(query_scores(model, X))
        return self._get_target_format().convert(model, path, X)

    def predict_with_residual(self, X: Any) -> tuple[Array, Array]:
        """Compute `predict` and `residual` in one pass over X.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        predictions : ndarray of shape (n_samples,) or (n_samples, n_targets)
        residuals : ndarray of shape (n_samples,)

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> model = PLSRegression(1, scale=False).fit([[0, 0], [1, 0], [2, 0]], [0, 1, 2])
        >>> [values.round(6) for values in model.predict_with_residual([[5, 3]])]
        [array([5.]), array([9.])]
        """
        model, X = self._get_fitted_model(), check_features(self, X, reset=False)
        values, residuals = model.apply(X, "targets", residual=True)
        predictions = self._get_target_format().convert(model, values, X)
        return predictions, cast_statistic(model, residuals, X)
