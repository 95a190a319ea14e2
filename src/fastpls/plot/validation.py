"""Plots of a model's predictive performance."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._utils.validation import Array
from ._base import (
    MARKER_AREA,
    REFERENCE_LINE_STYLE,
    Display,
    merge_style,
)
from ._estimator import UnwrappedEstimator, select_target


@dataclass(eq=False)
class ValidationDisplay(Display):
    """Cross-validated error by the number of components, with a band of one standard error.

    Attributes
    ----------
    errors : ndarray of shape (n_curves, max_components)
        A regressor's RMSECV, pooled over samples and targets, with one curve for each gamma, or a
        classifier's log loss.
    mse_standard_errors : ndarray of shape (n_curves, max_components) or None
        For a regressor, the standard error of the mean squared error over the folds.
    n_components : int
        The selected number of components.
    gammas : ndarray of shape (n_curves,) or None
    """

    errors: Array
    mse_standard_errors: Array | None
    n_components: int
    gammas: Array | None = None

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        """Plot the cross-validation curve of a fitted estimator.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted PLSRegressionCV, KernelPLSCV or PLSClassifierCV.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.plot`.

        Returns
        -------
        ValidationDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegressionCV, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegressionCV(10).fit(X, y)
        >>> plot.ValidationDisplay.from_estimator(model).ax_.get_ylabel()
        'RMSECV'
        """
        model = UnwrappedEstimator(estimator, "max_components", "a cross-validated estimator").model
        if hasattr(model, "log_loss_path_"):
            return cls(model.log_loss_path_[None], None, model.n_components_).plot(ax, **kwargs)
        fold_mse = model.mse_path_.reshape(-1, *model.mse_path_.shape[-2:])
        mse = fold_mse.mean(axis=2)
        if hasattr(model, "rmse_path_"):  # Version 1 files store only each fold's error.
            mse = (model.rmse_path_**2).reshape(*mse.shape, -1).mean(axis=2)
        standard_error = fold_mse.std(axis=2) / np.sqrt(max(fold_mse.shape[2] - 1, 1))
        gammas = getattr(model, "gammas_", None)
        return cls(np.sqrt(mse), standard_error, model.n_components_, gammas).plot(ax, **kwargs)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        counts = np.arange(self.errors.shape[1]) + 1
        for index, errors in enumerate(self.errors):
            label = None if self.gammas is None else f"gamma {self.gammas[index]:.3g}"
            (line,) = ax.plot(counts, errors, **merge_style(kwargs, marker=".", label=label))
            if self.mse_standard_errors is not None:
                margin = self.mse_standard_errors[index]
                band = np.sqrt([(errors**2 - margin).clip(0), errors**2 + margin])
                ax.fill_between(counts, *band, color=line.get_color(), alpha=0.2, linewidth=0)
        label = f"selected: {self.n_components}"
        ax.axvline(self.n_components, label=label, **REFERENCE_LINE_STYLE)
        ylabel = "cross-validated log loss" if self.mse_standard_errors is None else "RMSECV"
        ax.set(xlabel="number of components", ylabel=ylabel)
        ax.locator_params(axis="x", integer=True)
        ax.legend()


@dataclass(eq=False)
class PredictionDisplay(Display):
    """Predicted against measured values of one target, with R², RMSE and bias.

    Attributes
    ----------
    measured, predicted : ndarray of shape (n_samples,)
    """

    measured: Array
    predicted: Array

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, target: int = 0, ax: Any = None, **kwargs: Any
    ) -> Self:
        """Plot the predictions for X against y.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted regressor.
        X : array-like of shape (n_samples, n_features)
            The samples, before any preprocessing step.
        y : array-like of shape (n_samples[, n_targets])
            The measured values.
        target : int, default=0
            The index of the target.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        PredictionDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(3).fit(X, y)
        >>> round(plot.PredictionDisplay.from_estimator(model, X, y).r2, 2)
        0.51
        """
        return cls.from_predictions(y, estimator.predict(X), target=target, ax=ax, **kwargs)

    @classmethod
    def from_predictions(
        cls, y_true: Any, y_pred: Any, *, target: int = 0, ax: Any = None, **kwargs: Any
    ) -> Self:
        """Plot given predictions, such as `cv_predictions_`, against y.

        Parameters
        ----------
        y_true, y_pred : array-like of shape (n_samples[, n_targets])
            The measured and predicted values. Samples with NaN in either are left out.
        target : int, default=0
            The index of the target.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        PredictionDisplay

        Examples
        --------
        >>> from fastpls import plot
        >>> plot.PredictionDisplay.from_predictions([1, 2, 3], [1.5, 2.5, 3.5]).bias
        0.5
        """
        measured = select_target("y_true", y_true, target)
        predicted = select_target("y_pred", y_pred, target)
        if len(measured) != len(predicted):
            raise ValueError(
                f"y has {len(measured)} samples, but there are {len(predicted)} predictions."
            )
        is_valid = ~np.isnan(measured + predicted)
        if not is_valid.any():
            raise ValueError("No sample has both a measured and a predicted value.")
        return cls(measured[is_valid], predicted[is_valid]).plot(ax, **kwargs)

    @property
    def rmse(self) -> float:
        """The root mean squared error."""
        return float(np.sqrt(np.mean((self.predicted - self.measured) ** 2)))

    @property
    def bias(self) -> float:
        """The mean of predicted minus measured."""
        return float(np.mean(self.predicted - self.measured))

    @property
    def r2(self) -> float:
        """The coefficient of determination, or NaN if the measured values are constant."""
        return float(1 - self.rmse**2 / (self.measured.var() or np.nan))

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        statistics = f"R² = {self.r2:.3f}\nRMSE = {self.rmse:.3g}\nbias = {self.bias:.2g}"
        # The figures are a legend entry, so that several sample sets can share the axes.
        label = f"{kwargs['label']}\n{statistics}" if "label" in kwargs else statistics
        style = merge_style(kwargs, s=MARKER_AREA) | {"label": label}
        ax.scatter(self.measured, self.predicted, **style)
        ax.axline((self.measured.mean(),) * 2, slope=1, **REFERENCE_LINE_STYLE)
        ax.set(xlabel="measured", ylabel="predicted")
        ax.set_aspect("equal", adjustable="datalim")
        ax.legend(loc="upper left", fontsize="small")


@dataclass(eq=False)
class PermutationDisplay(Display):
    """Each permutation's Q² against its correlation with the original y.

    Attributes
    ----------
    score : float
        The Q² with the original y.
    permutation_scores, correlations : ndarray of shape (n_permutations,)
    pvalue : float
    """

    score: float
    permutation_scores: Array
    correlations: Array
    pvalue: float

    @classmethod
    def from_result(cls, result: Any, *, ax: Any = None, **kwargs: Any) -> Self:
        """Plot the result of a permutation test.

        Parameters
        ----------
        result : PermutationTestResult
            From `fastpls.resampling.run_permutation_test`.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        PermutationDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(3).fit(X, y)
        >>> from fastpls.resampling import run_permutation_test
        >>> result = run_permutation_test(model, X, y, n_permutations=99)
        >>> plot.PermutationDisplay.from_result(result).pvalue
        0.01
        """
        correlations = np.abs(result.permutation_correlations)
        display = cls(result.score, result.permutation_scores, correlations, float(result.pvalue))
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        label = f"{len(self.permutation_scores):,} permutations"
        style = merge_style(kwargs, s=MARKER_AREA, alpha=0.4, label=label)
        ax.scatter(self.correlations, self.permutation_scores, **style)
        label = f"original y: Q² = {self.score:.3f}, p = {self.pvalue:.2g}"
        ax.scatter(1, self.score, color="C3", marker="D", label=label)
        ax.axhline(self.score, **REFERENCE_LINE_STYLE)
        ax.set(xlabel="absolute correlation with the original y", ylabel="Q²")
        ax.legend(loc="lower right")
