"""SparsePLSRegression."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._utils.validation import Array, Matrix, check_bool, check_integer, check_real
from ._base import make_read_only
from ._linear_base import LinearRegressor
from ._models import FitResult, LinearModel
from ._solvers.sparse import solve_sparse

_DEFAULT_FEATURE_DIVISOR = 10  # By default, each component keeps a tenth of the features.


class SparsePLSRegression(LinearRegressor):
    """PLS in which each weight vector has a given number of non-zero entries.

    The weights are soft-thresholded, as in the regression mode of `spls` in the R package mixOmics.
    They are not orthogonal, but the scores are. It has every attribute of `PLSRegression`.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. At the rank of X the fit stops and warns.
    n_nonzero_features : int or sequence of int, optional
        The number of features that each component keeps: one count for all, or `n_components`
        counts. Features that tie with the last kept one, such as its duplicates, are kept too. A
        count of `n_features` or more gives PLS. The default is a tenth of the features, rounded up.
    scale : bool, default=True
        Whether to scale the features and targets to unit variance. They are always centered.
    max_iter : int, default=10000
        The limit on the iterations for one weight. They do not read X, and one target needs one.
    tol : float, default=1e-10
        The iteration stops when no entry of the unit target weight changes by more than this.
    store_scores : bool, default=True
        Whether to keep the scores of the training samples.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the features that any component keeps. `coef_` is 0 for all others.
    n_iter_ : int
        The largest number of iterations that a component took.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import SparsePLSRegression
    >>> X = np.random.default_rng(0).normal(size=(200, 500))
    >>> y = X[:, 3] + X[:, 40] - X[:, 41]
    >>> model = SparsePLSRegression(1, n_nonzero_features=3).fit(X, y)
    >>> np.flatnonzero(model.support_)
    array([ 3, 40, 41])
    """

    def __init__(
        self,
        n_components: int = 2,
        n_nonzero_features: Any = None,
        *,
        scale: bool = True,
        max_iter: int = 10_000,
        tol: float = 1e-10,
        store_scores: bool = True,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero_features = n_nonzero_features
        self.scale = scale
        self.max_iter = max_iter
        self.tol = tol
        self.store_scores = store_scores

    def _get_nonzero_counts(self, n_features: int) -> list[int]:
        """Return the count of each component that `n_features` features can have."""
        n_components = check_integer("n_components", self.n_components)
        counts = self.n_nonzero_features
        if counts is None:
            counts = -(-n_features // _DEFAULT_FEATURE_DIVISOR)
        if type(counts) is int or np.ndim(counts) == 0:
            count = min(check_integer("n_nonzero_features", counts), n_features)
            return [count] * min(n_components, n_features)
        if len(counts) != n_components:
            raise ValueError(
                f"n_nonzero_features has {len(counts)} counts, but n_components={n_components}. "
                "Pass one count for each component, or one integer for all."
            )
        return [min(check_integer("n_nonzero_features", count), n_features) for count in counts]

    def _solve(self, X: Matrix, Y: Array, sample_weight: Array | None) -> FitResult[LinearModel]:
        return solve_sparse(
            X,
            Y,
            sample_weight,
            self._get_nonzero_counts(X.shape[1]),
            scale=check_bool("scale", self.scale),
            max_iter=check_integer("max_iter", self.max_iter, maximum=10**9),
            tol=check_real("tol", self.tol, inclusive=True),
        )

    def _fit_model(self, X: Matrix, Y: Array, sample_weight: Array | None) -> LinearModel:
        return self._solve(X, Y, sample_weight).model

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
        self : SparsePLSRegression

        Examples
        --------
        >>> from fastpls import SparsePLSRegression
        >>> X, y = [[0, 1], [1, 0], [2, 2], [3, 1]], [0, 2, 4, 6]
        >>> SparsePLSRegression(1, n_nonzero_features=1).fit(X, y).coef_.round(6) + 0
        array([[2., 0.]])
        """
        with self._rollback_on_error():
            data = self._validate_fit_data(X, y, sample_weight)
            model, scores, iteration_counts = self._solve(*data)
            n_iter = max(iteration_counts or [0])
            if n_iter > self.max_iter:
                message = (
                    f"A sparse weight did not converge in max_iter={self.max_iter} iterations."
                )
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
            self._set_fitted_model(model, self.n_components, training=data, scores=scores)
        self.n_iter_ = min(n_iter, int(self.max_iter))
        return self

    @property
    def support_(self) -> Array:
        """The mask of the features that any component keeps, shape (n_features,)."""
        return make_read_only(self._get_fitted_model().weights.any(axis=0))
