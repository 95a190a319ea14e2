"""The fitted attributes of linear estimators, with scikit-learn's names and shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import pinv
from sklearn import cross_decomposition
from sklearn.utils import check_array

from .._utils.validation import Array, Matrix, check_bool, reject_masked_values
from ._base import LatentRegressor, make_read_only
from ._diagnostics import compute_y_scores
from ._inputs import FLOAT_DTYPES, check_targets
from ._models import LatentModel, LinearModel


def _get_x_deviations(model: LinearModel) -> Array:
    return 1 / np.where(model.x_inverse_scale, model.x_inverse_scale, 1)


def _reconstruct(name: str, scores: Any, loadings: Array, mean: Array, dtype: Any) -> Array:
    reject_masked_values(name, scores)
    scores = check_array(scores, input_name=name, dtype=FLOAT_DTYPES)
    if scores.shape[1] != len(loadings):
        raise ValueError(
            f"{name} has {scores.shape[1]} columns of scores, but n_components_={len(loadings)}."
        )
    return (scores @ loadings + mean).astype(np.result_type(scores, dtype))


class LinearAttributesMixin:
    """Weights, loadings and VIP. A kernel model raises AttributeError for them."""

    _get_fitted_model: Callable[[], Any]

    def _get_linear_model(self) -> LinearModel:
        model = self._get_fitted_model()
        if not isinstance(model, LinearModel):
            raise AttributeError("Coefficients, loadings and VIP need kernel='linear'.")
        return model

    def _get_component_columns(self, name: str) -> Array:
        model = self._get_linear_model()
        return make_read_only(getattr(model, name).T, model.dtype)

    @property
    def vip_(self) -> Array:
        """Variable importance in projection, shape (n_features,). Its squares average 1."""
        model = self._get_linear_model()
        return model.compute_vip().astype(model.dtype)

    @property
    def x_weights_(self) -> Array:
        """The unit-norm weights W, shape (n_features, n_components_)."""
        return self._get_component_columns("weights")

    @property
    def x_loadings_(self) -> Array:
        """The loadings P of X, shape (n_features, n_components_)."""
        return self._get_component_columns("loadings")

    @property
    def x_rotations_(self) -> Array:
        """The projection from centered and scaled X to scores, (n_features, n_components_)."""
        return self._get_component_columns("rotations")

    @property
    def y_loadings_(self) -> Array:
        """The loadings Q of the targets, shape (n_targets, n_components_)."""
        return self._get_component_columns("y_loadings")

    def _reconstruct_features(self, scores: Any) -> Array:
        model = self._get_linear_model()
        loadings = model.loadings * _get_x_deviations(model)
        return _reconstruct("X", scores, loadings, model.x_mean, model.dtype)


class LinearRegressor(LinearAttributesMixin, LatentRegressor):
    """A linear regressor with the interface of scikit-learn's PLSRegression."""

    store_scores: bool = True

    def _set_fitted_model(
        self,
        model: LatentModel,
        n_requested_components: int | None = None,
        *,
        training: tuple[Matrix, Array, Array | None] | None = None,
        scores: Array | None = None,
        groups: Any = None,
    ) -> None:
        if not check_bool("store_scores", self.store_scores):
            scores = None
        elif scores is None and training is not None:
            scores = model.apply(training[0], "scores")[0]
        super()._set_fitted_model(
            model, n_requested_components, training=training, scores=scores, groups=groups
        )
        if scores is not None and training and self._training and self._training.Y is None:
            self._get_training_scores(training[1])  # Y is too large to retain for later.

    def _get_training_scores(self, Y: Any = None) -> tuple[Array, Array]:
        model, record = self._get_linear_model(), self._training
        if record is None or record.scores is None:
            raise AttributeError(
                "x_scores_ and y_scores_ exist only after an in-memory fit with "
                "store_scores=True, and are not saved. Use transform."
            )
        if record.public_scores is None:
            Y = record.Y if Y is None else Y
            y_scores = compute_y_scores(model, record.scores, Y)
            record.scores = record.scores.astype(model.dtype, copy=False)
            record.public_scores = record.scores, y_scores.astype(model.dtype, copy=False)
        return record.public_scores

    def _compute_affine_map(self) -> tuple[Array, Array]:
        model = self._get_linear_model()
        coef, intercept = model.compute_affine_map("targets", np.zeros(model.n_features))
        dtype = model.dtype if self._y_is_float32 else np.float64
        return make_read_only(coef, dtype), make_read_only(intercept, dtype)

    @property
    def coef_(self) -> Array:
        """Read-only coefficients in the original units, shape (n_targets, n_features)."""
        return self._compute_affine_map()[0]

    @property
    def intercept_(self) -> Array:
        """Read-only, shape (n_targets,), such that `predict(X)` is `X @ coef_.T + intercept_`."""
        return self._compute_affine_map()[1]

    @property
    def x_scores_(self) -> Array:
        """The scores T of the training samples, shape (n_samples, n_components_)."""
        return self._get_training_scores()[0]

    @property
    def y_scores_(self) -> Array:
        """The scores U of the training targets, shape (n_samples, n_components_)."""
        return self._get_training_scores()[1]

    @property
    def y_weights_(self) -> Array:
        """The weights of the targets. In regression mode they equal `y_loadings_`."""
        return self.y_loadings_

    @property
    def y_rotations_(self) -> Array:
        """The projection from centered and scaled y to scores, (n_targets, n_components_)."""
        Q = self._get_linear_model().y_loadings
        return make_read_only(Q.T @ pinv(Q @ Q.T) if len(Q) else Q.T, self._model.dtype)

    # scikit-learn has no public names for its centering and scaling, so scripts read these.
    @property
    def _x_mean(self) -> Array:
        return make_read_only(self._get_linear_model().x_mean)

    @property
    def _x_std(self) -> Array:
        return make_read_only(_get_x_deviations(self._get_linear_model()))

    @property
    def _y_mean(self) -> Array:
        return make_read_only(self._get_linear_model().y_mean)

    @property
    def _y_std(self) -> Array:
        return make_read_only(self._get_linear_model().y_scale)

    def predict(self, X: Any, copy: bool = True) -> Any:
        """Predict the targets.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.
        copy : bool, default=True
            Accepted as in scikit-learn. X is never modified.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            Predictions, with as many dimensions as the training y.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> PLSRegression(1).fit([[0], [1], [2]], [1, 3, 5]).predict([[3]]).round(6)
        array([7.])
        """
        return self._predict(X)

    def transform(self, X: Any, y: Any = None, copy: bool = True) -> Any:
        """Project X, and optionally y, onto the components.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Targets.
        copy : bool, default=True
            Accepted as in scikit-learn. X and y are never modified.

        Returns
        -------
        ndarray of shape (n_samples, n_components_), or a tuple of two
            The scores of X, and those of y if it is given.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> PLSRegression(1).fit([[0], [1], [2]], [1, 3, 5]).transform([[3]]).round(6)
        array([[2.]])
        """
        scores = self._transform_features(X)
        if y is None:
            return scores
        model, Y = self._model, check_array(check_targets(y, len(scores))[0], input_name="y")
        if Y.shape[1] != len(model.y_mean):
            raise ValueError(f"y has {Y.shape[1]} targets, but the model has {len(model.y_mean)}.")
        return scores, ((Y - model.y_mean) / model.y_scale @ self.y_rotations_).astype(scores.dtype)

    def inverse_transform(self, X: Any, y: Any = None) -> Any:
        """Reconstruct samples, and optionally targets, from their scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components_)
            Scores of X.
        y : array-like of shape (n_samples, n_components_), default=None
            Scores of y.

        Returns
        -------
        ndarray of shape (n_samples, n_features), or a tuple with one of (n_samples, n_targets)
            The reconstruction of X in its original units, and that of y if it is given.

        Examples
        --------
        >>> from fastpls import PLSRegression
        >>> PLSRegression(1).fit([[0], [1], [2]], [1, 3, 5]).inverse_transform([[2]]).round(6)
        array([[3.]])
        """
        X, model = self._reconstruct_features(X), self._model
        if y is None:
            return X
        dtype = model.dtype if self._y_is_float32 else np.float64
        return X, _reconstruct("y", y, model.y_loadings * model.y_scale, model.y_mean, dtype)


# Libraries such as chemotools test isinstance. A virtual subclass inherits no implementation.
cross_decomposition.PLSRegression.register(LinearRegressor)
