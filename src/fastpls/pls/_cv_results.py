"""The choice among cross-validated candidates, and the statistics of the chosen one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._utils.validation import Array
from ._models import LatentModel
from ._scaling import WeightSummary

# Errors that differ by less than this fraction are tied, so that rounding cannot select.
_TIE_TOLERANCE = 1e-12


class Selection(NamedTuple):
    """Indices of the chosen candidate and component count, and of the count of least error."""

    candidate: Array
    component: Array
    best_component: Array


def compute_target_factors(Y: Array, sample_weight: Array | None, *, scale: bool) -> Array:
    """Return each target's factor in the selection criterion: 1 / variance if `scale`, or 1."""
    if not scale or Y.shape[1] == 1:
        return np.ones(Y.shape[1])
    weights = np.ones(len(Y)) if sample_weight is None else sample_weight / sample_weight.max()
    deviations = np.subtract(Y, Y[weights.argmax()], dtype=np.float64)
    deviations -= np.einsum("i,ij->j", weights, deviations) / weights.sum()
    squares = np.einsum("i,ij,ij->j", weights, deviations, deviations)
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)


def select_models(errors: Array, fold_weights: Array, rule: str) -> Selection:
    """Choose a model in each of several cross-validations, by the pooled error.

    `errors` (runs, folds, candidates, components) are weighted sums of squares. `fold_weights`
    (runs, folds) are the test weights; 0 marks a fold that a run does not have.
    """
    runs = np.arange(len(errors))
    pooled = errors.sum(axis=1) / fold_weights.sum(axis=1)[:, None, None]
    flat = pooled.reshape(len(runs), -1)
    threshold = flat.min(axis=1) + _TIE_TOLERANCE * flat.max(axis=1)
    candidate, best = np.divmod((flat <= threshold[:, None]).argmax(axis=1), errors.shape[3])
    if rule == "min":
        return Selection(candidate, best, best)
    is_fold = fold_weights > 0
    n_folds = is_fold.sum(axis=1)
    fold_errors = errors[runs, :, candidate, best] / np.where(is_fold, fold_weights, 1)
    deviations = (fold_errors - (fold_errors.sum(axis=1) / n_folds)[:, None]) * is_fold
    largest = np.abs(deviations).max(axis=1)  # Squares of squared errors could overflow.
    relative = deviations / np.where(largest > 0, largest, 1)[:, None]
    margin = largest * np.sqrt((relative**2).sum(axis=1) / (n_folds * np.maximum(n_folds - 1, 1)))
    curves = pooled[runs, candidate]
    is_close = curves <= (curves[runs, best] + margin)[:, None]
    return Selection(candidate, is_close.argmax(axis=1), best)


def compute_q2(press: Array, total_squares: Array) -> Array:
    """Return 1 - press / total_squares. A constant target gives 1 if press is 0, otherwise 0."""
    is_constant = total_squares == 0
    return np.where(is_constant, press == 0, 1 - press / np.where(is_constant, 1, total_squares))


def compute_error_statistics(targets: Array, errors: Array, weights: Array) -> dict[str, Array]:
    """Return each target's statistics from the errors (prediction - target) of held-out rows.

    `weights` add up to the number of distinct rows.
    """
    n_rows = weights.sum()
    deviations = targets - targets[weights.argmax()]
    deviations -= np.einsum("i,ij->j", weights, deviations) / n_rows
    total_squares = np.einsum("i,ij,ij->j", weights, deviations, deviations)
    press = np.einsum("i,ij,ij->j", weights, errors, errors)
    return {
        "rmsecv": np.sqrt(press / n_rows),
        "q2": compute_q2(press, total_squares),
        "bias": np.einsum("i,ij->j", weights, errors) / n_rows,
        "deviation": np.sqrt(total_squares / max(n_rows - 1, 1)),
    }


def compute_training_statistics(
    model: LatentModel, Y: Array, sample_weight: Array | None
) -> dict[str, Array]:
    """Return each target's R² and RMSE on the training rows. Orthogonal scores need no X."""
    summary = WeightSummary.from_data(len(Y), sample_weight)
    weights = np.ones(len(Y)) if sample_weight is None else sample_weight
    deviations = Y - model.y_mean
    total_squares = np.einsum("i,ij,ij->j", weights, deviations, deviations)
    loadings = model.y_loadings * model.y_scale * np.sqrt(model.score_variance)[:, None]
    squares = np.maximum(total_squares - summary.dof * (loadings**2).sum(axis=0), 0)
    return {
        "r2": compute_q2(squares, total_squares),
        "rmsec": np.sqrt(squares / summary.weight_sum),
    }


def compute_conformal_bound(errors: Array, weights: Array, confidence: float) -> Array:
    """Return, for each target, the absolute error that a new row stays within.

    This is the conformal quantile of the held-out absolute `errors` (rows, targets): the new row
    is one more error, of weight 1 and unknown rank.
    """
    total = weights.sum()
    required = confidence * (total + 1) * (1 - 1e-12)
    if required > total:
        minimum = np.ceil(confidence / (1 - confidence) * (1 - 1e-12))
        raise ValueError(
            f"confidence={confidence} needs at least {minimum:.0f} distinct held-out samples, "
            f"got {total:.0f}. Use a lower confidence."
        )
    order = np.argsort(errors, axis=0)
    ranks = np.minimum((np.cumsum(weights[order], axis=0) < required).sum(axis=0), len(errors) - 1)
    return np.take_along_axis(errors, np.take_along_axis(order, ranks[None], 0), 0)[0]


def _format_cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class SummaryTable(dict[str, Sequence[Any] | Array]):
    """A dict of equally long columns that prints as a table. `pandas.DataFrame` accepts it."""

    def __repr__(self) -> str:
        columns = [[name, *map(_format_cell, values)] for name, values in self.items()]
        aligned = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in columns]
        return "\n".join("  ".join(row) for row in zip(*aligned, strict=True))
