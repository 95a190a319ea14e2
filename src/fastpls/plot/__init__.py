"""Plots of fitted PLS models, in the manner of scikit-learn's Display classes.

`from_estimator` takes an estimator, a Pipeline or a fitted search, and computes and draws. Other
keywords go to the matplotlib call that draws the data. A display keeps its data, `ax_` and
`figure_`, and `plot` draws it again. Plots need the `plot` extra.
"""

from .features import CoefficientDisplay, LoadingDisplay, SPlotDisplay, VIPDisplay
from .samples import OutlierDisplay, ScoreDisplay
from .validation import PermutationDisplay, PredictionDisplay, ValidationDisplay

__all__ = [
    "CoefficientDisplay",
    "LoadingDisplay",
    "OutlierDisplay",
    "PermutationDisplay",
    "PredictionDisplay",
    "SPlotDisplay",
    "ScoreDisplay",
    "VIPDisplay",
    "ValidationDisplay",
]
