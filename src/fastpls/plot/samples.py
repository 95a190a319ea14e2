"""Plots with one point for each sample."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import fdtri

from .._utils.validation import Array, check_real
from ..pls._diagnostics import ControlLimits
from ._base import (
    MARKER_AREA,
    REFERENCE_LINE_STYLE,
    Display,
    annotate_points,
    escape_text,
    merge_style,
)
from ._estimator import UnwrappedEstimator, check_components

_MAX_NUMERIC_CLASSES = 10
_MAX_OUTLIER_LABELS = 30


def compute_confidence_ellipse(points: Array, confidence: float) -> Array:
    """Return the outline, (n_vertices, 2), that contains a new normal point with `confidence`."""
    n = len(points)
    t2_limit = 2 * (n * n - 1) / (n * (n - 2)) * fdtri(2, n - 2, confidence)
    variances, axes = np.linalg.eigh(np.cov(points.T))
    angles = np.linspace(0, 2 * np.pi, 200)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return points.mean(axis=0) + circle * np.sqrt(t2_limit * variances.clip(0)) @ axes.T


@dataclass(eq=False)
class ScoreDisplay(Display):
    """The scores of two components, colored by class or value, with confidence ellipses.

    Attributes
    ----------
    scores : ndarray of shape (n_samples, 2)
    labels : list of str
        The axis labels.
    y : ndarray of shape (n_samples,) or None
    confidence : float or None
    """

    scores: Array
    labels: list[str]
    y: Array | None = None
    confidence: float | None = 0.95

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        components: Any = (0, 1),
        confidence: float | None = 0.95,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the scores of X.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted model with `transform`.
        X : array-like of shape (n_samples, n_features)
            The samples, before any preprocessing step.
        y : array-like of shape (n_samples,), optional
            Class labels, or numbers for a color scale if there are over 10 distinct ones.
        components : pair of int, default=(0, 1)
            The indices of the components, from 0.
        confidence : float or None, default=0.95
            The level of the ellipses: one for each class, or else Hotelling's for all samples.
            None draws none.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        ScoreDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> from fastpls import PLSClassifier, plot
        >>> X, y = load_wine(return_X_y=True, as_frame=True)
        >>> model = PLSClassifier(2).fit(X, y)
        >>> plot.ScoreDisplay.from_estimator(model, X, y).scores.shape
        (178, 2)
        """
        unwrapped = UnwrappedEstimator(estimator, "transform", "a model with scores")
        scores = np.asarray(unwrapped.model.transform(unwrapped.preprocess(X)))
        if np.size(components) != 2 or scores.shape[1] < 2:
            raise ValueError(
                f"A score plot needs two components. The model has {scores.shape[1]}, and "
                f"components is {components!r}."
            )
        indices = check_components(components, scores.shape[1])
        if confidence is not None:
            check_real("confidence", confidence, 0, 1)
        if y is not None:
            if len(y) != len(scores):
                raise ValueError(f"X has {len(scores)} samples, but y has {len(y)}.")
            y = np.asarray(y).reshape(len(scores), -1)[:, 0]
        labels = [unwrapped.label_component(index) for index in indices]
        return cls(scores[:, indices], labels, y, confidence).plot(ax, **kwargs)

    def _draw_ellipse(self, ax: Any, points: Array, color: Any) -> None:
        if self.confidence is not None and len(points) > 3:
            outline = compute_confidence_ellipse(points, self.confidence)
            ax.plot(*outline.T, color=color, linewidth=1)

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        style = merge_style(kwargs, s=MARKER_AREA)
        ax.axhline(0, **REFERENCE_LINE_STYLE)
        ax.axvline(0, **REFERENCE_LINE_STYLE)
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1])
        if self.y is None:
            ax.scatter(*self.scores.T, **style)
        elif self.y.dtype.kind in "iuf" and len(np.unique(self.y)) > _MAX_NUMERIC_CLASSES:
            ax.figure.colorbar(
                ax.scatter(*self.scores.T, **merge_style(style, c=self.y)), label="y"
            )
        else:
            classes = np.unique(self.y)
            groups = [self.scores[self.y == label] for label in classes]
            handles = [ax.scatter(*points.T, **style) for points in groups]
            for points, handle in zip(groups, handles, strict=True):
                colors = [*handle.get_facecolor(), *handle.get_edgecolor()]
                self._draw_ellipse(ax, points, colors[0])
            ax.legend(handles, map(escape_text, classes))
            return
        self._draw_ellipse(ax, self.scores, REFERENCE_LINE_STYLE["color"])


@dataclass(eq=False)
class OutlierDisplay(Display):
    """Hotelling's T² against the Q residual, with their control limits.

    Attributes
    ----------
    t2, q : ndarray of shape (n_samples,)
    limits : ControlLimits
    """

    t2: Array
    q: Array
    limits: ControlLimits

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        reference: Any = None,
        confidence: float = 0.95,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the T² and Q of X against the calibration's control limits.

        Parameters
        ----------
        estimator : estimator, Pipeline or search
            A fitted PLS model.
        X : array-like of shape (n_samples, n_features)
            The samples, before any preprocessing step.
        reference : array-like, optional
            Passed to `control_limits`. The default is the calibration's limits, never X's.
        confidence : float, default=0.95
            The fraction of normal samples that stay under each limit.
        ax : matplotlib Axes, optional
            The default is a new figure.
        **kwargs
            Keywords for `Axes.scatter`.

        Returns
        -------
        OutlierDisplay

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from fastpls import PLSRegression, plot
        >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
        >>> model = PLSRegression(3).fit(X, y)
        >>> plot.OutlierDisplay.from_estimator(model, X[:3] + 1).outliers
        array([0, 1, 2])
        """
        unwrapped = UnwrappedEstimator(estimator, "control_limits", "a PLS model")
        model, X = unwrapped.model, unwrapped.preprocess(X)
        reference = None if reference is None else unwrapped.preprocess(reference)
        limits = model.control_limits(reference, confidence)
        t2, q = np.asarray(model.hotelling_t2(X)), np.asarray(model.compute_q_residuals(X))
        return cls(t2, q, limits).plot(ax, **kwargs)

    @property
    def outliers(self) -> Array:
        """The indices of the samples above either limit."""
        return np.flatnonzero((self.t2 > self.limits.t2) | (self.q > self.limits.q))

    def _draw(self, ax: Any, kwargs: dict[str, Any]) -> None:
        points, outliers = np.column_stack([self.t2, self.q]), self.outliers
        ax.scatter(*points.T, **merge_style(kwargs, s=MARKER_AREA))
        ax.scatter(*points[outliers].T, s=3 * MARKER_AREA, facecolor="none", edgecolor="C3")
        ax.axvline(self.limits.t2, **REFERENCE_LINE_STYLE)
        ax.axhline(self.limits.q, **REFERENCE_LINE_STYLE)
        ax.set(xlabel="Hotelling's T²", ylabel="Q residual")
        if len(outliers) <= _MAX_OUTLIER_LABELS:
            annotate_points(ax, points, {index: index for index in outliers})
