"""OPLSRegression."""

from typing import Any, Self

from .._utils.validation import Array, check_bool, check_integer
from ._folds import ModelSettings
from ._linear_base import LinearRegressor
from ._solvers.linear import solve_linear
from ._solvers.orthogonal import OPLSModel, compute_target_rank, rotate_to_opls


class OPLSRegression(LinearRegressor):
    """Orthogonal PLS: PLS whose components are either predictive or uncorrelated with y.

    It predicts exactly as `PLSRegression` with `n_components_` components does, and is easier to
    interpret. The predictive components come first in `transform` and in every attribute of
    `PLSRegression`. There is one for each linearly independent target.

    Parameters
    ----------
    n_orthogonal_components : int, default=1
        The number of components whose scores are uncorrelated with every target. At the rank of X
        the fit stops and warns.
    scale : bool, default=True
        Whether to scale the features and targets to unit variance. They are always centered.
    store_scores : bool, default=True
        Whether to keep the scores of the training samples.

    Attributes
    ----------
    n_predictive_components_, n_orthogonal_components_ : int
        The numbers of extracted components. `n_components_` is their sum.
    predictive_scores_, orthogonal_scores_ : ndarray
        The columns of `x_scores_`. Predictive scores increase with the target.
    predictive_loadings_, orthogonal_loadings_ : ndarray
        The columns of `x_loadings_`.
    predictive_weights_, orthogonal_weights_ : ndarray
        The columns of `x_weights_`.
    x_explained_variance_ratio_, y_explained_variance_ratio_ : ndarray of shape (n_components_,)
        R2X and R2Y of each component. R2Y is 0 for an orthogonal one.
    vip_, orthogonal_vip_ : ndarray of shape (n_features,)
        Variable importance in the predictive and in the orthogonal components, from the loadings,
        as the R package ropls defines it.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import OPLSRegression
    >>> rng = np.random.default_rng(0)
    >>> y, drift = rng.normal(size=(2, 50))
    >>> X = np.outer(y, [1, 1, 0, 0]) + np.outer(drift, [3, 1, 2, 2])
    >>> model = OPLSRegression(n_orthogonal_components=1).fit(X, y)
    >>> model.y_explained_variance_ratio_.round(3)
    array([1., 0.])
    >>> model.orthogonal_scores_.shape
    (50, 1)
    """

    _model: OPLSModel

    def __init__(
        self, n_orthogonal_components: int = 1, *, scale: bool = True, store_scores: bool = True
    ) -> None:
        self.n_orthogonal_components = n_orthogonal_components
        self.scale = scale
        self.store_scores = store_scores

    def _count_components(self, Y: Array, sample_weight: Array | None) -> int:
        """Return the `n_components` of the PLS model that has the same predictions."""
        count = check_integer("n_orthogonal_components", self.n_orthogonal_components, 0)
        return compute_target_rank(Y, sample_weight) + count

    def _get_model_settings(self) -> ModelSettings:
        # Predictions, T² and Q are invariant under the rotation from PLS to OPLS.
        return ModelSettings(max(self.n_components_, 1), bool(self.scale))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight counts as that many copies of its sample.

        Returns
        -------
        self : OPLSRegression

        Examples
        --------
        >>> from fastpls import OPLSRegression
        >>> X, y = [[0, 1], [1, 0], [2, 2], [3, 1]], [0, 1, 2, 3]
        >>> OPLSRegression().fit(X, y).predict([[4, 0]]).round(6)
        array([4.])
        """
        with self._rollback_on_error():
            data = self._validate_fit_data(X, y, sample_weight)
            n_components = self._count_components(*data[1:])
            result = solve_linear(*data, n_components, scale=check_bool("scale", self.scale))
            model, scores, _ = rotate_to_opls(result, n_components - self.n_orthogonal_components)
            self._set_fitted_model(model, n_components, training=data, scores=scores)
        return self

    def _validate_fitted_state(self) -> None:
        if not isinstance(self._get_fitted_model(), OPLSModel):
            raise ValueError(f"Expected an OPLSModel, got {type(self._model).__name__}.")
        super()._validate_fitted_state()

    @property
    def n_components(self) -> int:
        """`n_components_`, under the name that tools for scikit-learn's class read."""
        return self._get_fitted_model().n_components

    @property
    def n_predictive_components_(self) -> int:
        """The rank of the centered targets, or of X if that is lower."""
        return self._get_fitted_model().n_predictive

    @property
    def n_orthogonal_components_(self) -> int:
        """The number of orthogonal components that were extracted."""
        return self.n_components - self.n_predictive_components_

    @property
    def predictive_scores_(self) -> Array:
        """The training scores, shape (n_samples, n_predictive_components_)."""
        return self.x_scores_[:, : self.n_predictive_components_]

    @property
    def orthogonal_scores_(self) -> Array:
        """The training scores, shape (n_samples, n_orthogonal_components_)."""
        return self.x_scores_[:, self.n_predictive_components_ :]

    @property
    def predictive_loadings_(self) -> Array:
        """Shape (n_features, n_predictive_components_)."""
        return self.x_loadings_[:, : self.n_predictive_components_]

    @property
    def orthogonal_loadings_(self) -> Array:
        """Shape (n_features, n_orthogonal_components_)."""
        return self.x_loadings_[:, self.n_predictive_components_ :]

    @property
    def predictive_weights_(self) -> Array:
        """Unit-norm weights, shape (n_features, n_predictive_components_)."""
        return self.x_weights_[:, : self.n_predictive_components_]

    @property
    def orthogonal_weights_(self) -> Array:
        """Unit-norm weights, shape (n_features, n_orthogonal_components_)."""
        return self.x_weights_[:, self.n_predictive_components_ :]

    @property
    def orthogonal_vip_(self) -> Array:
        """Variable importance in the orthogonal components, shape (n_features,)."""
        model = self._get_fitted_model()
        return model.compute_orthogonal_vip().astype(model.dtype)
