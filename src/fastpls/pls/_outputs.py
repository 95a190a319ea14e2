"""Row-wise queries of a model, in the dtype and shape that the estimators return."""

from itertools import product
from typing import NamedTuple

import numpy as np

from .._utils.validation import Array, Matrix, raise_invalid_values
from ._diagnostics import compute_hotelling_t2
from ._models import LatentModel


def cast_statistic(model: LatentModel, values: Array, X: Matrix) -> Array:
    """Return T² or a residual in float32 if both the model and X are, otherwise in float64."""
    dtype = np.result_type(model.dtype, X.dtype)
    if values.max() > np.finfo(dtype).max:
        raise_invalid_values("X", X)
    return values.astype(dtype, copy=False)


def query_scores(model: LatentModel, X: Matrix) -> Array:
    return model.apply(X, "scores")[0]


def query_residuals(model: LatentModel, X: Matrix) -> Array:
    return cast_statistic(model, model.apply(X, "targets", residual=True)[1], X)


def query_q_residuals(model: LatentModel, X: Matrix) -> Array:
    return cast_statistic(model, model.compute_q_residuals(X), X)


def query_hotelling_t2(model: LatentModel, X: Matrix) -> Array:
    return cast_statistic(model, compute_hotelling_t2(model, query_scores(model, X)), X)


class TargetFormat(NamedTuple):
    """The dimensions and precision of the training y, which predictions reproduce."""

    is_1d: bool
    is_float32: bool

    def convert(self, model: LatentModel, predictions: Array, X: Matrix) -> Array:
        if model.is_float32 and self.is_float32 and X.dtype == np.float32:
            predictions = predictions.astype(np.float32)
        return predictions[..., 0] if self.is_1d else predictions

    def predict(self, model: LatentModel, X: Matrix) -> Array:
        return self.convert(model, model.apply(X, "targets")[0], X)


# Built once, because a prediction for one sample takes only microseconds.
TARGET_FORMATS = {flags: TargetFormat(*flags) for flags in product((False, True), repeat=2)}
