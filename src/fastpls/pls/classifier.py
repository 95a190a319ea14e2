"""PLSClassifier and PLSClassifierCV."""

import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils import Tags, get_tags

from .._utils.validation import Array, check_choice, check_integer
from ._classifier_base import BasePLSClassifier, LabeledData
from ._classifier_selection import ClassificationPaths, HeldOutClassification, calibrate_components
from ._cv_results import SummaryTable
from ._folds import HeldOutResult, ModelSettings, cross_validate
from ._held_out import cross_validate_regressor
from ._logistic import LogitMap, fit_logit_maps
from ._solvers.kernel import center_points_and_resolve_gamma
from ._splitting import MIN_TRAINING_ROWS, SplitterRoutingMixin, build_folds, make_default_folds
from ._wrapper import has_latent_model
from .kernel import build_kernel
from .selection import MAX_COMPONENTS, warn_if_minimum_at_limit

# Separating k classes takes k - 1 directions, and a first component only approximates each.
_DEFAULT_COMPONENTS_PER_DIRECTION = 2
_TIE_TOLERANCE = 1e-9  # Rounding must not select a higher component count.


class PLSClassifier(BasePLSClassifier):
    """PLS discriminant analysis (PLS-DA), with calibrated probabilities.

    A regressor is fitted to class indicators. A multinomial logistic regression, fitted to its
    five-fold held-out outputs, converts the outputs to probabilities.

    Parameters
    ----------
    n_components : int or None, default=None
        The number of components. None is 2 (n_classes - 1), twice the minimum that can separate
        all classes, or the rank of X if that is lower.
    kernel : {"linear", "rbf", "polynomial", "poly"}, default="linear"
        As in `KernelPLS`.
    scale : bool, default=True
        Whether the linear model scales the features to unit variance. Other kernels never do.
    gamma : float or "scale", default="scale"
        As in `KernelPLS`.
    degree : int, default=3
        As in `KernelPLS`.
    coef0 : float, default=1.0
        As in `KernelPLS`.
    regressor : fastpls regressor or None, default=None
        The regressor to clone and fit, such as `OPLSRegression()` for OPLS-DA. An integer
        `n_components` replaces its parameter of that name, if it has one. The other parameters
        must keep their defaults.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    regressor_ : estimator
        The regressor, fitted to one indicator for each class, or to that of `classes_[1]` for two.
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
        For a linear model, `decision_function(X)` is `X @ coef_.T + intercept_`.
    intercept_ : ndarray of shape (n_classes,) or (1,)
        See `coef_`.
    vip_, x_weights_, x_loadings_, x_rotations_, y_loadings_, x_scores_ : ndarray
        Those of `regressor_`, for a linear model.
    x_explained_variance_ratio_, y_explained_variance_ratio_ : ndarray of shape (n_components_,)
        The fraction of the variance of X, and of the indicators, that each component explains.
    n_components_ : int
        The number of components extracted.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names of X, if they are all strings.

    See Also
    --------
    PLSClassifierCV : Selects `n_components` by cross-validation.

    Examples
    --------
    >>> from fastpls import PLSClassifier
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> model = PLSClassifier().fit(X[::2], y[::2])
    >>> model.n_components_, model.score(X[1::2], y[1::2]) > 0.9
    (18, True)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str = "linear",
        scale: bool = True,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
        regressor: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.scale = scale
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.regressor = regressor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.regressor, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.regressor).input_tags
        if not has_latent_model(self):
            tags.transformer_tags = None
        return tags

    def _build_regressor(self, n_classes: int) -> Any:
        """Return the unfitted regressor."""
        if self.regressor is None:
            if self.n_components is not None:
                return self._build_pls_regressor(self.n_components, is_automatic=False)
            n_components = _DEFAULT_COMPONENTS_PER_DIRECTION * (n_classes - 1)
            return self._build_pls_regressor(n_components, is_automatic=True)
        if not (hasattr(self.regressor, "_validate_fitted_state") and is_regressor(self.regressor)):
            raise ValueError(f"regressor must be a fastpls regressor, got {self.regressor!r}.")
        if get_tags(self.regressor).input_tags.pairwise:
            raise ValueError("PLSClassifier needs the samples, not kernel='precomputed'.")
        for name, parameter in inspect.signature(PLSClassifier).parameters.items():
            if (
                name not in ("regressor", "n_components")
                and getattr(self, name) != parameter.default
            ):
                raise ValueError(
                    f"{name}={getattr(self, name)!r} has no effect when regressor is given. "
                    "Set it on the regressor."
                )
        regressor = clone(self.regressor)
        if self.n_components is not None and "n_components" in regressor.get_params():
            regressor.set_params(n_components=self.n_components)
        return regressor

    def _calibrate(self, data: LabeledData, groups: Any) -> LogitMap:
        X, Y, sample_weight, labels = data
        is_used = np.ones(len(Y), bool) if sample_weight is None else sample_weight > 0
        if np.count_nonzero(is_used) > MIN_TRAINING_ROWS:
            folds = make_default_folds(X, Y, sample_weight, labels=labels, groups=groups)
            labels, counts = labels[folds.test_indices], data.compute_sample_counts(folds)
            if self.regressor is None:
                result = cross_validate(*data[:3], folds, self.regressor_._get_model_settings())
                return calibrate_components(self._get_fitted_model(), result, labels, counts)
            outputs = cross_validate_regressor(self.regressor_, data[:3], folds).predictions
        else:  # No sample can be held out, and the fit reproduces both.
            outputs, labels, counts = Y[is_used], labels[is_used], np.ones(MIN_TRAINING_ROWS)
        return fit_logit_maps(outputs[None], labels, counts[None], len(self.classes_))[0]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit the regressor, and calibrate its held-out outputs.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels. NaN and None are errors.
        sample_weight : float or array-like of shape (n_samples,), default=None
            An integer weight is equivalent to that many copies of the sample.
        groups : array-like of shape (n_samples,), default=None
            Samples of one group, such as one subject, are held out together.

        Returns
        -------
        self
            The fitted estimator. It is unchanged if the fit raises.

        Examples
        --------
        >>> from fastpls import PLSClassifier
        >>> PLSClassifier().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).classes_
        array(['a', 'b'], dtype='<U1')
        """
        with self._rollback_on_error():
            data = self._validate_labeled_data(X, y, sample_weight)
            self._fit_regressor(self._build_regressor(len(self.classes_)), data, groups)
            self._logit_map = self._calibrate(data, groups)
        return self


class PLSClassifierCV(SplitterRoutingMixin, BasePLSClassifier):
    """`PLSClassifier` with the number of components selected by cross-validation.

    The reported probabilities are held out from both the regression and the calibration.

    Parameters
    ----------
    max_components : int, default=20
        Every count up to this is evaluated, from one fit for each fold.
    cv : int, splitter, iterable of (train, test), or None, default=None
        None gives five stratified folds that keep replicates and `groups` together. An integer
        has its scikit-learn meaning: StratifiedKFold, or GroupKFold with `groups`.
    scoring : {"neg_log_loss", "accuracy", "balanced_accuracy"}, default="neg_log_loss"
        The criterion of the selection.
    selection : {"min", "one-se"}, default="min"
        The count with the least error, or the lowest count within one standard error of it.
    kernel : {"linear", "rbf", "polynomial", "poly"}, default="linear"
        As in `KernelPLS`.
    scale : bool, default=True
        Whether the linear model scales the features, by each training fold's deviations.
    gamma : float or "scale", default="scale"
        As in `KernelPLS`. "scale" is computed from all of X.
    degree : int, default=3
        As in `KernelPLS`.
    coef0 : float, default=1.0
        As in `KernelPLS`.

    Attributes
    ----------
    n_components_ : int
        The selected number of components.
    log_loss_path_, accuracy_path_, balanced_accuracy_path_ : ndarray of shape (max_components,)
        Held-out metrics for each count, pooled over the folds.
    q2_ : float
        1 - PRESS / (total sum of squares) of the class indicators, at the selected count.
    cv_probabilities_ : ndarray of shape (n_samples, n_classes)
        Held-out probabilities, averaged over repeated folds. NaN for a sample in no test fold.
    cv_predictions_ : ndarray of shape (n_samples,)
        The most probable held-out class. It is masked for a sample in no test fold.
    confusion_matrix_ : ndarray of shape (n_classes, n_classes)
        Held-out sample counts, by true class (rows) and predicted class (columns).
    classes_, regressor_, coef_, intercept_, vip_, x_weights_, x_loadings_, x_scores_ : object
        As in `PLSClassifier`, like its other attributes.

    Examples
    --------
    >>> from fastpls import PLSClassifierCV
    >>> from sklearn.datasets import load_wine
    >>> model = PLSClassifierCV().fit(*load_wine(return_X_y=True))
    >>> print(model.accuracy_path_[model.n_components_ - 1] > 0.95)
    True
    """

    def __init__(
        self,
        max_components: int = 20,
        *,
        cv: Any = None,
        scoring: str = "neg_log_loss",
        selection: str = "min",
        kernel: str = "linear",
        scale: bool = True,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 1.0,
    ) -> None:
        self.max_components = max_components
        self.cv = cv
        self.scoring = scoring
        self.selection = selection
        self.kernel = kernel
        self.scale = scale
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0

    def _build_regressor(self, n_classes: int) -> Any:
        """Return the unfitted regressor with the maximum number of components."""
        count = check_integer("max_components", self.max_components, maximum=MAX_COMPONENTS)
        return self._build_pls_regressor(count, is_automatic=True)

    def _resolve_model_settings(self, data: LabeledData, n_components: int) -> ModelSettings:
        kernel = build_kernel(self)
        if kernel.name == "linear":
            return ModelSettings(n_components, bool(self.scale))
        kernel = center_points_and_resolve_gamma(data.X, data.sample_weight, kernel, self.gamma)[0]
        return ModelSettings(n_components, False, kernel)

    def _select_count(self, paths: ClassificationPaths, attainable_count: int) -> int:
        name = self.scoring.removeprefix("neg_")
        errors = paths.values[name] if name == "log_loss" else 1 - paths.values[name]
        best = int(np.argmax(errors <= errors.min() + _TIE_TOLERANCE))
        within_margin = errors <= errors[best] + paths.standard_errors[name][best]
        warn_if_minimum_at_limit(best + 1, self.max_components, attainable_count)
        return (int(within_margin.argmax()) if self.selection == "one-se" else best) + 1

    def _store_results(
        self, data: LabeledData, result: HeldOutResult, probabilities: Array, n_components: int
    ) -> None:
        rows, n_classes = result.rows, len(self.classes_)
        counts, targets = data.compute_sample_counts(result.folds), data.Y[rows]
        sums = np.zeros((len(data.Y), n_classes))
        np.add.at(sums, rows, probabilities)
        totals = sums.sum(axis=1, keepdims=True)
        self.cv_probabilities_ = sums / np.where(totals, totals, np.nan)
        self.confusion_matrix_ = np.zeros((n_classes, n_classes))
        np.add.at(self.confusion_matrix_, (data.labels[rows], probabilities.argmax(axis=1)), counts)
        press = (counts @ (targets - result.predict(n_components)) ** 2).sum()
        total = (counts @ (targets - counts @ targets / counts.sum()) ** 2).sum()
        self.q2_ = float(1 - press / total) if total else np.nan

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
    ) -> Self:
        """Cross-validate every number of components, then fit the selected one to all samples.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training samples.
        y : array-like of shape (n_samples,)
            Class labels. NaN and None are errors.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Weights of the fits and of the metrics.
        groups : array-like of shape (n_samples,), default=None
            Samples of one group, such as one subject, are held out together.
        **params : dict
            Metadata for the splitter, if scikit-learn's metadata routing is enabled.

        Returns
        -------
        self
            The fitted estimator. It is unchanged if the fit raises.

        Examples
        --------
        >>> from fastpls import PLSClassifierCV
        >>> PLSClassifierCV().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).n_components_
        1
        """
        check_choice("scoring", self.scoring, ("neg_log_loss", "accuracy", "balanced_accuracy"))
        check_choice("selection", self.selection, ("min", "one-se"))
        split_params = self._route_split_params(groups, params)
        with self._rollback_on_error():
            data = self._validate_labeled_data(X, y, sample_weight)
            X, _, sample_weight, labels = data
            n_classes = len(self.classes_)
            regressor = self._build_regressor(n_classes)
            folds = build_folds(self.cv, X, labels, sample_weight, labels=labels, **split_params)
            attainable_count = int(folds.train_sizes.max()) - 1
            if self.kernel == "linear":
                attainable_count = min(attainable_count, X.shape[1])
            settings = self._resolve_model_settings(
                data, min(self.max_components, attainable_count)
            )
            result = cross_validate(*data[:3], folds, settings)
            labels, counts = labels[result.rows], data.compute_sample_counts(folds)
            held_out = HeldOutClassification(result, labels, counts, n_classes)
            paths = held_out.compute_paths(self.max_components, attainable_count)
            regressor.n_components = count = self._select_count(paths, attainable_count)
            self._fit_regressor(regressor, data, groups)
            outputs = result.predict(count)
            self._logit_map = fit_logit_maps(outputs[None], labels, counts[None], n_classes)[0]
            probabilities = np.exp(held_out.compute_log_probabilities(count))
            self._store_results(data, result, probabilities, count)
            self.log_loss_path_ = paths.values["log_loss"]
            self.accuracy_path_ = paths.values["accuracy"]
            self.balanced_accuracy_path_ = paths.values["balanced_accuracy"]
        return self

    @property
    def cv_predictions_(self) -> Array:
        """The most probable held-out class of each sample, masked if it is in no test fold."""
        self._get_regressor()
        is_untested = np.isnan(self.cv_probabilities_[:, 0])
        predictions = self.classes_[self.cv_probabilities_.argmax(axis=1)]
        return np.ma.masked_array(predictions, is_untested) if is_untested.any() else predictions

    def summarize(self) -> SummaryTable:
        """Return the selected model's held-out metrics, with one row for each class.

        Returns
        -------
        dict
            Columns by name: class, n_components, support (the number of samples), sensitivity,
            specificity and precision. It prints as a table, and `pandas.DataFrame` accepts it.

        Examples
        --------
        >>> from fastpls import PLSClassifierCV
        >>> model = PLSClassifierCV().fit([[0], [1], [2], [7], [8], [9]], list("aaabbb"))
        >>> model.summarize()["sensitivity"]
        array([1., 1.])
        """
        n_components, confusion = self.n_components_, self.confusion_matrix_
        correct, support, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
        with np.errstate(invalid="ignore"):  # A ratio of no samples is NaN.
            return SummaryTable(
                {"class": self.classes_.tolist()},
                n_components=np.full(len(confusion), n_components),
                support=support,
                sensitivity=correct / support,
                specificity=1 - (predicted - correct) / (support.sum() - support),
                precision=correct / predicted,
            )
