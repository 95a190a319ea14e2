"""Plots with one value for each feature."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._utils.validation import Array, as_float64_array, check_integer
from ._base import (
    MARKER_AREA,
    REFERENCE_LINE_STYLE,
    Display,
    annotate_points,
    escape_text,
    merge_style,
)
from ._estimator import UnwrappedEstimator, check_components, select_target


def _unwrap_linear_model(estimator: Any) -> UnwrappedEstimator:
    return UnwrappedEstimator(estimator, "x_loadings_", "a linear model")


def _break_at_gaps(positions: Array, values: Array) -> tuple[Array, Array]:
    """Insert NaN where `positions` skip a range, so that no line crosses removed features."""
    if positions.dtype.kind not in "iuf" or len(positions) < 3:
        return positions, values
    steps = np.abs(np.diff(positions.astype(float)))
    adjacent_steps = np.maximum(np.append(steps[1:], 0), np.append(0, steps[:-1]))
    gaps = np.flatnonzero(steps > 5 * adjacent_steps) + 1
    return np.insert(positions, gaps, positions[gaps]), np.insert(values, gaps, np.nan)


@dataclass(eq=False)
class CoefficientDisplay(Display):
    """A linear model's coefficients for one target, and its VIP on a second axis, `vip_ax_`.

    Attributes
    ----------
    positions, coefficients, vip : ndarray of shape (n_features,)
    """

    positions: Array
    coefficients: Array
    vip: Array

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        positions: Any = None,
        target: int = 0,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the coefficients and the VIP of a linear model.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted linear regressor or classifier.
        positions : array-like of shape (n_features,), optional
            The x coordinates, such as wavelengths. The default is the feature index.
        target : int, default=0
            The index of the target.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.plot`.

        Returns
        -------
        CoefficientDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(3).fit(X, y)
        >>> plot.CoefficientDisplay.from_estimator(model).coefficients.shape
        (10,)
        """
        unwrapped = _unwrap_linear_model(estimator)
        coefficients = select_target("coef_", unwrapped.model.coef_.T, target)
        display = cls(unwrapped.get_positions(positions), coefficients, unwrapped.model.vip_)
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        (line,) = ax.plot(*_break_at_gaps(self.positions, self.coefficients), **kwargs)
        ax.set_xlabel("feature")
        ax.set_ylabel("coefficient", color=line.get_color())
        self.vip_ax_ = ax.twinx()
        self.vip_ax_.plot(*_break_at_gaps(self.positions, self.vip), color="C1", linewidth=1)
        self.vip_ax_.axhline(1, **REFERENCE_LINE_STYLE | {"color": "C1"})
        self.vip_ax_.set_ylabel("VIP", color="C1")


@dataclass(eq=False)
class LoadingDisplay(Display):
    """The X loadings of some components, as one line each.

    Attributes
    ----------
    positions : ndarray of shape (n_features,)
    loadings : ndarray of shape (n_features, n_lines)
    labels : list of str
    """

    positions: Array
    loadings: Array
    labels: list[str]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        components: Any = None,
        positions: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the X loadings of a linear model.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted linear regressor or classifier.
        components : int or sequence of int, optional
            The indices of the components, from 0. The default is the first three.
        positions : array-like of shape (n_features,), optional
            The x coordinates, such as wavelengths. The default is the feature index.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.plot`.

        Returns
        -------
        LoadingDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(4).fit(X, y)
        >>> plot.LoadingDisplay.from_estimator(model, components=(0, 1)).loadings.shape
        (10, 2)
        """
        unwrapped = _unwrap_linear_model(estimator)
        loadings = unwrapped.model.x_loadings_
        if components is None:
            components = range(min(3, loadings.shape[1]))
        indices = check_components(components, loadings.shape[1])
        labels = [unwrapped.label_component(index) for index in indices]
        display = cls(unwrapped.get_positions(positions), loadings[:, indices], labels)
        return display.plot(ax, **kwargs)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        for values, label in zip(self.loadings.T, self.labels, strict=True):
            style = merge_style(kwargs, label=label, linewidth=1.2)
            ax.plot(*_break_at_gaps(self.positions, values), **style)
        ax.set(xlabel="feature", ylabel="loading")
        ax.legend(fontsize="small")


@dataclass(eq=False)
class VIPDisplay(Display):
    """Bars of variable importance in projection, for the most important features.

    Attributes
    ----------
    feature_names, vip : ndarray of shape (n_bars,)
        In descending order of VIP.
    """

    feature_names: Array
    vip: Array

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        max_features: int = 20,
        feature_names: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the features of highest VIP.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted linear regressor or classifier.
        max_features : int, default=20
            The maximum number of bars.
        feature_names : array-like of shape (n_features,), optional
            The default is the column names seen in fit.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.barh`.

        Returns
        -------
        VIPDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(3).fit(X, y)
        >>> plot.VIPDisplay.from_estimator(model, max_features=2).feature_names.tolist()
        ['bmi', 's5']
        """
        unwrapped = _unwrap_linear_model(estimator)
        vip = unwrapped.model.vip_
        indices = np.argsort(-vip, kind="stable")[: check_integer("max_features", max_features)]
        names = unwrapped.get_feature_names(feature_names)[indices]
        return cls(names, vip[indices]).plot(ax, **kwargs)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        rows = -np.arange(len(self.vip))
        ax.barh(rows, self.vip, **kwargs)
        ax.set_yticks(rows, [escape_text(name) for name in self.feature_names], fontsize="small")
        ax.axvline(1, **REFERENCE_LINE_STYLE | {"color": "black"})
        ax.set_xlabel("VIP")
        ax.margins(y=0.02)


@dataclass(eq=False)
class SPlotDisplay(Display):
    """The S-plot: features with a large and reliable effect lie at the two ends.

    The covariance is with X as given to the model, before the model's own scaling. With unit
    variance it would be proportional to the correlation.

    Attributes
    ----------
    covariance, correlation, feature_names : ndarray of shape (n_features,)
    max_labels : int
    """

    covariance: Array
    correlation: Array
    feature_names: Array
    max_labels: int = 10

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        component: int = 0,
        max_labels: int = 10,
        feature_names: Any = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot each feature's covariance and correlation with a component's scores.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted linear regressor or classifier, usually with OPLS.
        X : array-like of shape (n_samples, n_features)
            The samples, before any preprocessing step.
        component : int, default=0
            The index of the component. For OPLS, 0 is the predictive one.
        max_labels : int, default=10
            The maximum number of features to label, from the ends of the S.
        feature_names : array-like of shape (n_features,), optional
            The default is the column names seen in fit.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        SPlotDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import OPLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = OPLSRegression().fit(X, y)
        >>> plot.SPlotDisplay.from_estimator(model, X).correlation.shape
        (10,)
        """
        unwrapped = _unwrap_linear_model(estimator)
        X = unwrapped.preprocess(X)
        all_scores = np.asarray(unwrapped.model.transform(X))
        scores = all_scores[:, check_integer("component", component, 0, all_scores.shape[1] - 1)]
        values = as_float64_array("X", X.toarray() if hasattr(X, "toarray") else X)
        # Each feature uses the samples in which it is observed.
        features = np.ma.masked_invalid(values).anom(axis=0)
        paired_scores = np.ma.array(
            np.broadcast_to(scores[:, None], values.shape), mask=features.mask
        ).anom(axis=0)
        products = (features * paired_scores).sum(axis=0)
        covariance = products / (features.count(axis=0) - 1)
        correlation = products / np.ma.sqrt(
            (features**2).sum(axis=0) * (paired_scores**2).sum(axis=0)
        )
        names = unwrapped.get_feature_names(feature_names)
        max_labels = check_integer("max_labels", max_labels, 0)
        return cls(covariance.filled(0), correlation.filled(0), names, max_labels).plot(
            ax, **kwargs
        )

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        points = np.column_stack([self.covariance, self.correlation])
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        ax.axvline(0, **REFERENCE_LINE_STYLE)
        ax.scatter(*points.T, **merge_style(kwargs, s=MARKER_AREA))
        ax.set(xlabel="covariance with the scores", ylabel="correlation with the scores")
        extremes = np.argsort(-self.covariance * self.correlation)[: self.max_labels]
        annotate_points(ax, points, {index: self.feature_names[index] for index in extremes})
