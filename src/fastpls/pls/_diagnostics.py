"""Statistics of samples and features under a fitted model."""

from typing import NamedTuple

import numpy as np

from .._utils.validation import Array
from ._models import LatentModel, LinearModel


class ControlLimits(NamedTuple):
    """Upper control limits. A sample that exceeds one is an outlier.

    Attributes
    ----------
    t2 : float
        The limit of `hotelling_t2`.
    q : float
        The limit of `compute_q_residuals`.
    """

    t2: float
    q: float


def compute_hotelling_t2(model: LatentModel, scores: Array) -> Array:
    """Return the squared Mahalanobis norm of each row of `scores`, in float64."""
    standardized = scores / np.sqrt(model.score_variance)
    return np.einsum("ij,ij->i", standardized, standardized)


def compute_y_scores(model: LinearModel, x_scores: Array, Y: Array) -> Array:
    """Return the NIPALS scores u = Y_k q / q'q, where Y_k is deflated by the earlier components."""
    Q = model.y_loadings
    gram = Q @ Q.T
    projections = (Y - model.y_mean) / model.y_scale @ Q.T - x_scores @ np.triu(gram, 1)
    return projections / np.where(gram.diagonal(), gram.diagonal(), 1)
