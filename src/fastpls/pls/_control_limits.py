"""Upper control limits of T² and Q, from statistics of samples that the model was not fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, stdtrit

from .._utils.frozen import FrozenModel
from .._utils.validation import Array
from ._diagnostics import ControlLimits
from ._sketch import SampleSketch

MIN_REFERENCE_SAMPLES = 3
# A calibration tabulates its limits here. Other confidences are interpolated on the logit scale.
_TABULATED_CONFIDENCES = np.union1d(
    expit(np.concatenate([np.arange(-6, 8, 0.25), np.arange(8, 37, 2)])),
    [0.8, 0.9, 0.95, 0.975, 0.98, 0.99, 0.995, 0.9973, 0.999],
)


def _compute_gamma_prediction_limits(values: Array, weights: Array, confidences: Array) -> Array:
    """Return prediction limits for a gamma variable, whose cube root is close to normal."""
    roots, n = np.cbrt(values), len(values)
    mean = np.average(roots, weights=weights)
    variance = np.average((roots - mean) ** 2, weights=weights) * (n + 1) / (n - 1)
    return (mean + stdtrit(n - 1, confidences) * np.sqrt(variance)) ** 3


def compute_upper_limits(values: Array, sample_weight: Array | None, confidences: Array) -> Array:
    """Return the limits that a new value stays under with the probabilities `confidences`.

    A new value is under the i-th smallest of n with probability i / (n + 1), whatever their
    distribution. Above n / (n + 1), the maximum is extrapolated with the tail of a gamma fit.
    """
    n, order = len(values), np.argsort(values)
    values = values[order].astype(np.float64)
    weights = np.ones(n) if sample_weight is None else sample_weight[order] / sample_weight.mean()
    probabilities = (np.cumsum(weights) - (weights - 1) / 2) / (n + 1)
    limits = np.interp(confidences, probabilities, values)
    if values[-1] > 0:
        tail = np.maximum(np.append(confidences, 0), probabilities[-1])
        gamma_limits = _compute_gamma_prediction_limits(values / values[-1], weights, tail)
        limits *= gamma_limits[:-1] / gamma_limits[-1]
    return limits


def compute_control_limits(
    statistics: Array, sample_weight: Array | None, confidence: float
) -> ControlLimits:
    """Return the limits for `statistics`, whose two rows are T² and Q."""
    if statistics.shape[1] < MIN_REFERENCE_SAMPLES:
        raise ValueError(
            f"Control limits need at least {MIN_REFERENCE_SAMPLES} reference samples in X, "
            f"got {statistics.shape[1]}."
        )
    t2, q = (compute_upper_limits(row, sample_weight, np.array([confidence])) for row in statistics)
    return ControlLimits(float(t2[0]), float(q[0]))


@dataclass(frozen=True, eq=False)
class ControlCalibration(FrozenModel):
    """What a model file stores for `control_limits`: row hashes and a table of limits."""

    sketch: SampleSketch
    limit_table: Array | None = None  # Its three rows are the confidence, T² and Q.

    @classmethod
    def from_statistics(
        cls, sketch: SampleSketch, statistics: Array, sample_weight: Array | None
    ) -> ControlCalibration:
        limits = [
            compute_upper_limits(row, sample_weight, _TABULATED_CONFIDENCES) for row in statistics
        ]
        return cls(sketch, np.vstack([_TABULATED_CONFIDENCES, *limits]))

    def interpolate_limits(self, confidence: float) -> ControlLimits | None:
        if self.limit_table is None:
            return None
        confidences, *limits = self.limit_table
        t2, q = (float(np.interp(logit(confidence), logit(confidences), row)) for row in limits)
        return ControlLimits(t2, q)

    def validate(self) -> None:
        """Raise if a stored field has an invalid type or shape."""
        self.sketch.validate()
        self.interpolate_limits(0.5)
