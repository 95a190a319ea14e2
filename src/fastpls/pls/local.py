"""LocalPLSRegression."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from .._utils.validation import Array, check_bool, check_integer, check_real
from ._base import ModelHolder
from ._inputs import check_features
from ._scoring import CheckedRegressorMixin
from ._solvers.linear import fit_linear
from ._solvers.local import MAX_DISTANCE_DECAY, LocalModel

_DEFAULT_COMPONENT_COUNT = 20


class LocalPLSRegression(MultiOutputMixin, CheckedRegressorMixin, ModelHolder):
    """Locally weighted PLS: one fit for each query, on its nearest training samples.

    Distances are Mahalanobis distances between the scores of one PLS model of all samples. The
    prediction is the mean of those with `min_components` to `n_components` components, which is
    more accurate than any single count.

    Parameters
    ----------
    n_components : int, optional
        The number of components of each local fit. The default is 20, or the rank of X if that is
        lower. An explicit count above the rank gives a warning.
    n_neighbors : int, default=200
        The number of distinct training samples in each fit, or all if there are fewer.
    min_components : int, default=5
        The smallest component count in the mean. From `n_components` on, nothing is averaged.
    n_distance_components : int, default=20
        The number of global scores in the distance, or all if there are fewer.
    distance_decay : float, default=4.0
        The weights are Gaussian in the distance, and fall from 1 at the nearest neighbor to
        `exp(-distance_decay)` at the farthest. 0 gives equal weights; the maximum is 100.
    scale : bool, default=True
        Whether to scale the features and targets to unit variance over all training samples.
        Each local fit centers them again, and does not rescale them.

    Attributes
    ----------
    n_components_ : int
        The number of components of each local fit.
    n_neighbors_ : int
        The number of samples in each local fit.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import LocalPLSRegression, PLSRegression
    >>> X = np.random.default_rng(0).uniform(-2, 2, size=(1000, 2))
    >>> y = X[:, 0] + X[:, 1] + np.sin(3 * X[:, 0])
    >>> local = LocalPLSRegression(n_neighbors=20).fit(X[:900], y[:900])
    >>> local.score(X[900:], y[900:]) > 0.99
    True
    >>> PLSRegression().fit(X[:900], y[:900]).score(X[900:], y[900:]) < 0.9
    True
    """

    _model: LocalModel

    def __init__(
        self,
        n_components: int | None = None,
        n_neighbors: int = 200,
        *,
        min_components: int = 5,
        n_distance_components: int = 20,
        distance_decay: float = 4.0,
        scale: bool = True,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.min_components = min_components
        self.n_distance_components = n_distance_components
        self.distance_decay = distance_decay
        self.scale = scale

    def _check_parameters(self) -> dict[str, Any]:
        count = _DEFAULT_COMPONENT_COUNT if self.n_components is None else self.n_components
        return {
            "n_components": check_integer("n_components", count),
            "n_neighbors": check_integer("n_neighbors", self.n_neighbors, 2),
            "min_components": check_integer("min_components", self.min_components),
            "n_dimensions": check_integer("n_distance_components", self.n_distance_components),
            "distance_decay": check_real(
                "distance_decay", self.distance_decay, 0, MAX_DISTANCE_DECAY, inclusive=True
            ),
        }

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Store a standardized copy of the samples, and fit the model that defines the distance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples. Identical rows count as one neighbor, with their total weight.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies the distance weights. A sample of weight 0 is not stored.

        Returns
        -------
        self : LocalPLSRegression

        Examples
        --------
        >>> from fastpls import LocalPLSRegression
        >>> LocalPLSRegression().fit([[0], [1], [1], [2]], [0, 1, 1, 4]).n_neighbors_
        3
        """
        settings, scale = self._check_parameters(), check_bool("scale", self.scale)
        with self._rollback_on_error():
            data = self._validate_fit_data(X, y, sample_weight)
            count = max(settings["n_components"], settings["n_dimensions"])
            global_model = fit_linear(*data, count, scale=scale)
            if global_model.n_components < (self.n_components or 0):
                self._warn_about_rank(global_model.n_components, settings["n_components"])
            self._model = LocalModel.from_global_model(global_model, data, **settings)
        return self

    @property
    def n_components_(self) -> int:
        """The number of components of each local fit."""
        return self._get_fitted_model().n_components

    @property
    def n_neighbors_(self) -> int:
        """The number of samples in each local fit."""
        return self._get_fitted_model().n_neighbors

    def _apply_model(self, method: Callable[[LocalModel, Array], Array], X: Any) -> Array:
        model, X = self._get_fitted_model(), check_features(self, X, reset=False)
        predictions = method(model, X)
        if self._y_is_float32 and model.samples.dtype == X.dtype == np.float32:
            predictions = predictions.astype(np.float32)
        return predictions[..., 0] if self._y_is_1d else predictions

    def predict(self, X: Any) -> Array:
        """Predict the targets, with one weighted fit for each row of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            With as many dimensions as the training y.

        Examples
        --------
        >>> from fastpls import LocalPLSRegression
        >>> model = LocalPLSRegression(n_neighbors=2).fit([[0], [1], [2], [3]], [0, 1, 4, 9])
        >>> model.predict([[0.5], [2.5]]).round(6)
        array([0.5, 6.5])
        """
        return self._apply_model(LocalModel.predict, X)

    def predict_path(self, X: Any) -> Array:
        """Predict the targets with each number of local components, without averaging.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The queries.

        Returns
        -------
        ndarray of shape (n_components_, n_samples) or (n_components_, n_samples, n_targets)
            `predict` is the mean of the entries from index `min_components - 1` on.

        Examples
        --------
        >>> from fastpls import LocalPLSRegression
        >>> model = LocalPLSRegression().fit([[0, 1], [1, 0], [2, 2], [3, 1]], [0, 1, 2, 3])
        >>> model.predict_path([[4, 0]]).shape
        (2, 1)
        """
        return self._apply_model(LocalModel.predict_path, X)
