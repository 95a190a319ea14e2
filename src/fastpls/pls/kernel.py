"""KernelPLS."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags, check_random_state

from .._utils.validation import Array, Matrix, as_float64_array, check_choice, check_integer
from . import _dask
from ._base import LatentRegressor
from ._control_limits import ControlCalibration
from ._folds import ModelSettings
from ._inputs import as_supported_matrix, check_sample_weight, is_dask
from ._kernel_functions import Kernel
from ._models import KernelModel, LatentModel
from ._monitoring import ControlLimitEstimator
from ._sketch import is_large_sample
from ._solvers.kernel import fit_kernel
from ._solvers.linear import fit_linear, solve_nipals
from ._solvers.nystroem import NystroemBasis, fit_nystroem, sample_landmark_indices


def build_kernel(estimator: Any) -> Kernel:
    """Return the kernel of an estimator's parameters, with a placeholder for gamma."""
    name = check_choice(
        "kernel", estimator.kernel, ("rbf", "linear", "polynomial", "poly", "precomputed")
    )
    return Kernel("polynomial" if name == "poly" else name, 1.0, estimator.degree, estimator.coef0)


def draw_seed(random_state: Any) -> int:
    """Return an integer seed drawn from a scikit-learn `random_state`."""
    return int(check_random_state(random_state).randint(2**31))


class KernelPLS(LatentRegressor):
    """Kernel partial least squares regression. X and y are centered, but not scaled.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. If the kernel's rank is lower, the fit stops there and warns.
    kernel : {"rbf", "linear", "polynomial", "poly", "precomputed"}, default="rbf"
        exp(-gamma ‖x − z‖²), x·z, or (gamma x·z + coef0)^degree. With "precomputed", X holds the
        kernel values against the training samples.
    gamma : float or "scale", default="scale"
        The kernel coefficient. "scale" is 1 / (the sum of the features' variances).
    degree : int, default=3
        The degree of the polynomial kernel.
    coef0 : float, default=1.0
        The constant term of the polynomial kernel.
    solver : {"auto", "nipals"}, default="auto"
        "nipals" is the textbook iteration, which deflates the Gram matrix. "auto" gives the same
        model with one matrix-vector product for each component.
    n_landmarks : int or None, default=None
        If set, use the Nyström approximation with this many random samples. Time is then linear
        in the number of samples, and a Dask array X is read block by block.
    random_state : int, RandomState or None, default=0
        Selects the landmarks.

    Attributes
    ----------
    gamma_ : float or None
        The gamma in use, or None if the kernel has none.
    n_components_ : int
        The number of components extracted.
    x_explained_variance_ratio_, y_explained_variance_ratio_ : ndarray of shape (n_components_,)
        The fraction of the variance that each component explains; for X, in feature space.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of X, if they are all strings.

    References
    ----------
    R. Rosipal and L. J. Trejo, "Kernel partial least squares regression in reproducing kernel
    Hilbert space", Journal of Machine Learning Research 2, 2001.

    Examples
    --------
    >>> import numpy as np
    >>> from fastpls import KernelPLS
    >>> X = np.linspace(-3, 3, 50)[:, None]
    >>> KernelPLS(5).fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        solver: str = "auto",
        n_landmarks: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse &= not tags.input_tags.pairwise
        return tags

    def _check_parameters(self) -> Kernel:
        check_integer("n_components", self.n_components)
        check_choice("solver", self.solver, ("auto", "nipals"))
        kernel = build_kernel(self)
        if self.n_landmarks is not None:
            check_integer("n_landmarks", self.n_landmarks)
            if self.solver == "nipals" or kernel.name == "precomputed":
                raise ValueError("n_landmarks needs solver='auto' and no precomputed kernel.")
        return kernel

    def _get_model_settings(self) -> ModelSettings:
        kernel = getattr(self._model, "kernel", None)
        return ModelSettings(max(self.n_components_, 1), False, kernel, self.n_landmarks)

    def _solve(self, data: tuple[Matrix, Array, Array | None], kernel: Kernel) -> LatentModel:
        problem, use_nipals = (*data, int(self.n_components)), self.solver == "nipals"
        if self.n_landmarks is not None:
            seed = draw_seed(self.random_state)
            return fit_nystroem(
                *problem, kernel, gamma=self.gamma, n_landmarks=self.n_landmarks, seed=seed
            )
        if kernel.name != "linear":
            return fit_kernel(*problem, kernel, gamma=self.gamma, nipals=use_nipals)
        # Linear PLS gives the same model without a Gram matrix.
        if use_nipals:
            return solve_nipals(*problem, scale=False).model
        return fit_linear(*problem, scale=False)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Training samples, or their Gram matrix if `kernel="precomputed"`.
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
        >>> from fastpls import KernelPLS
        >>> KernelPLS(1).fit([[-1.0], [1.0]], [0, 1]).gamma_
        1.0
        """
        kernel = self._check_parameters()
        with self._rollback_on_error():
            if self.n_landmarks is not None and is_dask(X):
                self._fit_dask((X, y, sample_weight), kernel, self.n_landmarks)
                return self
            data = self._validate_fit_data(X, y, sample_weight)
            training = None if kernel.name == "precomputed" else data
            self._set_fitted_model(self._solve(data, kernel), self.n_components, training=training)
        return self

    def _fit_dask(self, data: tuple[Matrix, Any, Any], kernel: Kernel, n_landmarks: int) -> None:
        X = self._check_dask_features(data[0], reset=True)
        y, self._y_is_1d = _dask.check_lazy_targets(data[1], len(X))
        self._y_is_float32 = y.dtype == np.float32
        sample_weight, seed = check_sample_weight(data[2], len(X)), draw_seed(self.random_state)
        indices = sample_landmark_indices(len(X), sample_weight, n_landmarks, seed)
        landmarks = as_supported_matrix(X[indices].compute())
        weights = None if sample_weight is None else sample_weight[indices]
        basis = NystroemBasis.from_data(landmarks, weights, kernel, self.gamma)
        statistics, sketch = _dask.compute_dask_statistics(
            (X, y, sample_weight),
            basis.compute_statistics,
            n_features=len(indices),
            hashes_rows=not is_large_sample(len(X), len(indices), self.n_components),
        )
        model = basis.fit(statistics, self.n_components, is_float32=landmarks.dtype == np.float32)
        self._set_fitted_model(model, self.n_components)
        self.__dict__["_calibration"] = ControlCalibration(sketch)

    @property
    def gamma_(self) -> float | None:
        """The gamma in use, or None if the kernel has none."""
        kernel = getattr(self._get_fitted_model(), "kernel", None)
        return kernel.gamma if kernel and kernel.name in ("rbf", "polynomial") else None

    def _is_precomputed(self) -> bool:
        model = self._get_fitted_model()
        return isinstance(model, KernelModel) and model.support_points is None

    def _get_limit_estimator(self) -> ControlLimitEstimator:
        if self._is_precomputed():
            raise ValueError(
                "control_limits needs the samples, not kernel='precomputed'. Take quantiles of "
                "hotelling_t2 and compute_q_residuals on new samples."
            )
        return super()._get_limit_estimator()

    @property
    def _calibration(self) -> ControlCalibration | None:
        return None if self._is_precomputed() else super()._calibration

    def _add_kernel_diagonal(self, residuals: Array, diagonal: Any) -> Array:
        if not self._is_precomputed():
            return residuals
        diagonal = as_float64_array("diagonal", np.nan if diagonal is None else diagonal)
        if diagonal.shape not in ((), residuals.shape) or not np.isfinite(diagonal).all():
            raise ValueError(
                "The residual of a precomputed kernel needs diagonal=, a finite k(x, x) for each "
                "row of X."
            )
        return np.maximum(residuals + diagonal, 0).astype(residuals.dtype)

    def residual(self, X: Any, diagonal: Any = None) -> Any:
        """Compute the squared distance in feature space of each sample to the latent subspace.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.
        diagonal : float or array-like of shape (n_samples,), default=None
            k(x, x) for each sample. Required if `kernel="precomputed"`, otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            Squared distances.

        Examples
        --------
        >>> from fastpls import KernelPLS
        >>> model = KernelPLS(1, kernel="precomputed").fit([[1, 0], [0, 1]], [0, 1])
        >>> model.residual([[1, 0], [0, 0]], diagonal=1).round(6)
        array([0. , 1.5])
        """
        return self._add_kernel_diagonal(super().residual(X), diagonal)

    def compute_q_residuals(self, X: Any, diagonal: Any = None) -> Any:
        """Compute Q, the statistic that `control_limits` applies to.

        It is `residual`, except that `kernel="linear"` without landmarks gives the Q of
        `PLSRegression`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask array of shape (n_samples, n_features)
            Samples. A Dask array gives a lazy result.
        diagonal : float or array-like of shape (n_samples,), default=None
            k(x, x) for each sample. Required if `kernel="precomputed"`, otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            Q.

        Examples
        --------
        >>> from fastpls import KernelPLS
        >>> model = KernelPLS(1, gamma=100).fit([[0], [1]], [0, 1])
        >>> model.compute_q_residuals([[0], [5]]).round(6)
        array([0. , 1.5])
        """
        return self._add_kernel_diagonal(super().compute_q_residuals(X), diagonal)

    def predict_with_residual(self, X: Any, diagonal: Any = None) -> tuple[Array, Array]:
        """Compute `predict` and `residual` from one evaluation of the kernel.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.
        diagonal : float or array-like of shape (n_samples,), default=None
            k(x, x) for each sample. Required if `kernel="precomputed"`, otherwise ignored.

        Returns
        -------
        predictions : ndarray of shape (n_samples,) or (n_samples, n_targets)
        residuals : ndarray of shape (n_samples,)

        Examples
        --------
        >>> from fastpls import KernelPLS
        >>> model = KernelPLS(1, gamma=100).fit([[0], [1]], [0, 1])
        >>> [values.round(6) for values in model.predict_with_residual([[5]])]
        [array([0.5]), array([1.5])]
        """
        predictions, residuals = super().predict_with_residual(X)
        return predictions, self._add_kernel_diagonal(residuals, diagonal)
