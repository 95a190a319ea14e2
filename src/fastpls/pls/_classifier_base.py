"""What PLSClassifier and PLSClassifierCV share: label encoding, logits and probabilities."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from .._utils.validation import Array, Matrix, check_bool
from ._base import make_read_only
from ._inputs import check_features, check_labels, check_sample_weight
from ._logistic import LogitMap, compute_log_softmax
from ._models import LatentModel
from ._scoring import CheckedClassifierMixin
from ._splitting import Folds, encode_groups
from ._wrapper import RegressorWrapper, encode_labels
from .kernel import KernelPLS, build_kernel
from .linear import PLSRegression


class LabeledData(NamedTuple):
    """The validated arguments of a classifier's `fit`."""

    X: Matrix
    Y: Array  # The indicators of `encode_labels`.
    sample_weight: Array | None
    labels: Array  # Class indices.

    def compute_sample_counts(self, folds: Folds) -> Array:
        """Return the weight of each held-out value: a sample counts once over repeated folds."""
        tested = folds.test_indices
        counts = 1 / np.bincount(tested)[tested]
        if self.sample_weight is None:
            return counts
        mean_weight = self.sample_weight.sum() / np.count_nonzero(self.sample_weight)
        return counts * self.sample_weight[tested] / min(mean_weight, 1)


class BasePLSClassifier(CheckedClassifierMixin, RegressorWrapper):
    """PLS regression on class indicators, followed by a calibrated multinomial logistic map."""

    kernel: str
    scale: bool
    gamma: float | str
    degree: int
    coef0: float
    classes_: Array
    _logit_map: LogitMap

    def _validate_labeled_data(self, X: Any, y: Any, sample_weight: Any) -> LabeledData:
        X = check_features(self, X, reset=True)
        self.classes_, labels = check_labels(y, X.shape[0])
        sample_weight = check_sample_weight(sample_weight, len(labels))
        if np.ptp(labels if sample_weight is None else labels[sample_weight > 0]) == 0:
            raise ValueError(
                f"{type(self).__name__} needs two or more classes in y, got only one class."
            )
        return LabeledData(X, encode_labels(labels, len(self.classes_)), sample_weight, labels)

    def _build_pls_regressor(self, n_components: int, *, is_automatic: bool) -> Any:
        """Return the regressor of the kernel parameters. An automatic count may exceed the rank."""
        kernel = build_kernel(self)
        if kernel.name == "precomputed":
            raise ValueError(f"{type(self).__name__} needs the samples, not kernel='precomputed'.")
        regressor: Any = PLSRegression(n_components, scale=check_bool("scale", self.scale))
        if kernel.name != "linear":
            options: Any = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
            regressor = KernelPLS(n_components, kernel=self.kernel, **options)
        regressor._is_component_count_automatic = is_automatic
        return regressor

    def _fit_regressor(self, regressor: Any, data: LabeledData, groups: Any) -> None:
        options = {} if data.sample_weight is None else {"sample_weight": data.sample_weight}
        if groups is not None and has_fit_parameter(regressor, "groups"):
            options["groups"] = groups
        self.regressor_ = regressor.fit(data.X, data.Y, **options)
        if groups is not None and getattr(regressor, "_training", None) is not None:
            regressor._training.groups = encode_groups(groups, len(data.Y))  # For control limits.

    def _validate_fitted_state(self) -> None:
        super()._validate_fitted_state()
        outputs = self.regressor_.predict(np.zeros((1, self.n_features_in_)))
        self._logit_map.validate(len(self.classes_), outputs.size)
        if self._logit_map.score_coef is not None:
            self._logit_map.compose(self._get_fitted_model()).validate()

    def _compute_logits(self, X: Any) -> tuple[Array, Any]:
        """Return the logits (n_samples, n_classes) in float64, and the dtype of the results."""
        regressor = self._get_regressor()
        X = check_features(self, X, reset=False)
        if isinstance(model := getattr(regressor, "_model", None), LatentModel):
            logits = self._logit_map.compose(model).apply(X, "targets")[0]
            return logits, X.dtype if model.is_float32 else np.float64
        outputs = regressor.predict(X).reshape(X.shape[0], -1)
        return self._logit_map.compute_logits(outputs), X.dtype

    def _compute_decision_map(self) -> tuple[Array, Array]:
        model: Any = self._logit_map.compose(self._get_linear_model())
        coef, intercept = model.compute_affine_map("targets", np.zeros(model.n_features))
        if len(self.classes_) == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        return make_read_only(coef, model.dtype), make_read_only(intercept, model.dtype)

    @property
    def coef_(self) -> Array:
        """Coefficients of `decision_function`: (n_classes, n_features), or one row for two."""
        return self._compute_decision_map()[0]

    @property
    def intercept_(self) -> Array:
        """Intercepts of `decision_function`: shape (n_classes,), or (1,) for two classes."""
        return self._compute_decision_map()[1]

    @property
    def x_scores_(self) -> Array:
        """A linear model's scores of the training samples, shape (n_samples, n_components_)."""
        return self._get_regressor().x_scores_

    def decision_function(self, X: Any) -> Array:
        """Compute the calibrated logits.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes), or (n_samples,) for two classes
            Logits. For two classes, the log odds of `classes_[1]`.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> model = PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
        >>> model.decision_function([[1], [8]]) > 0
        array([False,  True])
        """
        logits, dtype = self._compute_logits(X)
        decisions = logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits
        return decisions.astype(dtype, copy=False)

    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of each class's probability.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> model = PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
        >>> model.predict_log_proba([[4.5]]).round(1)
        array([[-0.7, -0.7]])
        """
        logits, dtype = self._compute_logits(X)
        logits *= self._logit_map.inverse_temperature
        return compute_log_softmax(logits, axis=1).astype(dtype, copy=False)

    def predict_proba(self, X: Any) -> Array:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> model = PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
        >>> model.predict_proba([[4.5]]).round(1)
        array([[0.5, 0.5]])
        """
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        """Predict the most probable class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            Class labels.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[6]])
        array(['b'], dtype='<U1')
        """
        class_indices = self._compute_logits(X)[0].argmax(axis=1)
        return self.classes_[class_indices]
