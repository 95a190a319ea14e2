"""SSMR."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin

from .._kernels.maps import CompiledMap
from .._utils.frozen import FrozenModel
from .._utils.validation import (
    Array,
    as_strided_float_array,
    check_bool,
    check_integer,
    check_real,
    raise_invalid_values,
)
from ..pls._base import FittedEstimator
from ..pls._inputs import check_features
from ..pls._kernel_functions import Kernel
from ..pls._models import KernelModel
from ..pls._outputs import TargetFormat
from ..pls._scaling import ColumnScaler, WeightSummary
from ..pls._scoring import CheckedRegressorMixin
from ..pls._solvers.kernel import center_points_and_resolve_gamma
from ..pls._solvers.nystroem import fit_kernel_or_nystroem
from .embedding import Projection, SSMRParams, fit_projection

_MAX_EXACT_SAMPLES = 3000
_N_LANDMARKS = 1000


@dataclass(frozen=True, eq=False)
class ManifoldModel(FrozenModel):
    """A sparse projection, and kernel PLS from there to the targets."""

    projection: Projection
    regressor: KernelModel

    @property
    def n_features(self) -> int:
        return len(self.projection.mean)

    @cached_property
    def _maps(self) -> dict[Any, CompiledMap]:
        return {
            t: self.projection.build_map(t).compiled for t in (self.regressor.dtype, np.dtype("f8"))
        }

    def compute_embedding(self, X: Array) -> Array:
        dtype = np.result_type(X, self.regressor.dtype)
        return (
            self._maps[dtype](as_strided_float_array(X, dtype)) or raise_invalid_values("X", X)
        )[0]

    def validate(self) -> None:
        self.regressor.apply(self.compute_embedding(self.projection.mean[None]), residual=True)


def _merge_duplicates(
    X: Array, Y: Array, sample_weight: Array | None
) -> tuple[Array, Array, Array]:
    """Merge duplicate samples into weights and sort, so that neither affects the graph."""
    sample_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    keys = np.einsum("ij,j->i", X, np.random.default_rng(0).normal(size=X.shape[1]))
    order = np.lexsort((keys, *Y.T))
    order = order[sample_weight[order] > 0]
    X, Y = X[order], Y[order]
    differs = (X[1:] != X[:-1]).any(axis=1) | (Y[1:] != Y[:-1]).any(axis=1)
    first = np.flatnonzero(np.append(True, differs))
    if len(first) < 2:
        raise ValueError("Fitting needs at least 2 different samples, got 1 sample.")
    if len(first) < len(X):
        X, Y = X[first], Y[first]
    return X, Y.astype(np.float64), np.add.reduceat(sample_weight[order], first)


class SSMR(MultiOutputMixin, CheckedRegressorMixin, FittedEstimator):
    """Supervised sparse manifold regression (Wang et al.), for targets that share a unit.

    Parameters
    ----------
    n_components : int, default=16
        The dimensions of the embedding; at most one fewer than the distinct samples.
    n_neighbors : int, default=15
        The neighbors of each sample in the graph.
    alpha : float or "auto", default="auto"
        The L1 penalty, on standardized features. "auto" is the correlation that a noise feature
        reaches by chance with this many samples. 0 gives a dense least-squares projection.
    biased : bool, default=True
        Whether the targets bias the graph. False is the unsupervised comparison.
    max_iter : int, default=2
        Iterations of the alternation between the embedding and the projection.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        `transform` is (X - mean_) @ components_.T.
    mean_ : ndarray of shape (n_features,)
    alpha_ : float
        The penalty in use.
    objective_ : ndarray of shape (n_iter_,)
        The objective after each iteration.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import SSMR
    >>> rng = np.random.default_rng(0)
    >>> angle = rng.uniform(-90, 90, 500)
    >>> X = np.column_stack([np.sin(angle / 60), np.cos(angle / 60), rng.normal(size=(500, 20))])
    >>> model = SSMR().fit(X[:400], angle[:400])
    >>> model.score(X[400:], angle[400:]) > 0.99
    True
    """

    def __init__(
        self,
        n_components: int = 16,
        *,
        n_neighbors: int = 15,
        alpha: float | str = "auto",
        biased: bool = True,
        max_iter: int = 2,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.alpha = alpha
        self.biased = biased
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the projection, and kernel PLS from the embedding to y.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples[, n_targets])
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight is equivalent to that many copies of the sample.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastpls import SSMR
        >>> X, y = [[0, 1], [1, 3], [2, 2], [3, 5]], [0, 10, 20, 30]
        >>> SSMR(2).fit(X, y).components_.shape
        (2, 2)
        """
        params = SSMRParams(
            check_integer("n_components", self.n_components),
            check_integer("n_neighbors", self.n_neighbors),
            None
            if self.alpha == "auto"
            else check_real("alpha, unless it is 'auto',", self.alpha, inclusive=True),
            check_bool("biased", self.biased),
            check_integer("max_iter", self.max_iter),
        )
        with self._rollback_on_error():
            X, Y, sample_weight = self._validate_fit_data(X, y, sample_weight)
            weights = WeightSummary.from_data(len(Y), sample_weight)
            ColumnScaler.from_features(X, sample_weight, weights, scale=False)
            ColumnScaler.from_targets(Y, sample_weight, weights, scale=False)
            X, Y, sample_weight = _merge_duplicates(X, Y, sample_weight)
            projection = fit_projection(X, Y, sample_weight, params)
            embedded = (projection.build_map(X.dtype).compiled(X) or raise_invalid_values("X", X))[
                0
            ]
            gamma = (
                center_points_and_resolve_gamma(embedded, sample_weight, Kernel(), "scale")[0].gamma
                / 2
            )
            regressor = fit_kernel_or_nystroem(
                embedded,
                Y,
                sample_weight,
                int(np.clip(len(Y) // 20, 4, 40)),
                gamma=gamma,
                max_exact_samples=_MAX_EXACT_SAMPLES,
                n_landmarks=_N_LANDMARKS,
            )
            self._model = ManifoldModel(projection, regressor)
        self.n_iter_ = len(projection.objective)
        return self

    @property
    def components_(self) -> Array:
        """The sparse projection, (n_components, n_features)."""
        return self._get_fitted_model().projection.components.astype(self._model.regressor.dtype)

    @property
    def mean_(self) -> Array:
        """The degree-weighted mean of the training samples, (n_features,)."""
        return self._get_fitted_model().projection.mean.astype(self._model.regressor.dtype)

    @property
    def alpha_(self) -> float:
        """The L1 penalty in use."""
        return self._get_fitted_model().projection.alpha

    @property
    def objective_(self) -> Array:
        """The objective after each iteration, (n_iter_,)."""
        return self._get_fitted_model().projection.objective

    @property
    def _n_features_out(self) -> int:
        return len(self._get_fitted_model().projection.components)

    def _compute_embedding(self, X: Any) -> Array:
        return self._get_fitted_model().compute_embedding(check_features(self, X, reset=False))

    def transform(self, X: Any) -> Any:
        """Project X to the embedding.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)

        Examples
        --------
        >>> from fastpls import SSMR
        >>> X, y = [[0, 1], [1, 3], [2, 2], [3, 5]], [0, 10, 20, 30]
        >>> SSMR(2).fit(X, y).transform(X).shape
        (4, 2)
        """
        return self._compute_embedding(X)

    def predict(self, X: Any) -> Array:
        """Predict the targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples[, n_targets])

        Examples
        --------
        >>> from fastpls import SSMR
        >>> X, y = [[0, 1], [1, 3], [2, 2], [3, 5]], [0, 10, 20, 30]
        >>> SSMR(2).fit(X, y).predict(X).shape
        (4,)
        """
        regressor, embedding = self._get_fitted_model().regressor, self._compute_embedding(X)
        return TargetFormat(self._y_is_1d, self._y_is_float32).predict(regressor, embedding)
