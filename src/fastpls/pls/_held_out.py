"""Cross-validation of a fitted estimator, for control limits and probability calibration."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._utils.validation import Array, Matrix
from ._diagnostics import compute_hotelling_t2
from ._folds import cross_validate
from ._inputs import as_supported_matrix
from ._splitting import Folds, make_default_folds

# A fold's model has fewer samples than the fitted one, which raises the limits of a small
# training set. More folds reduce that bias, and cost little there.
_MAX_SMALL_SAMPLE_COUNT = 200
_SMALL_SAMPLE_SPLIT_COUNT = 10
_SPLIT_COUNT = 5
# This many held-out values put the rate of a 95% limit within about half a point of 5%.
_SUFFICIENT_SAMPLE_COUNT = 2000


class HeldOutValues(NamedTuple):
    """Values for the samples `folds.test_indices`, each from the model that did not fit it."""

    predictions: Array  # (n_tested, n_targets)
    statistics: Array | None  # (2, n_tested): T² and Q


def _evaluate_fold(
    regressor: Any, training: tuple[Matrix, Array, Array | None], X: Matrix, *, diagnostics: bool
) -> HeldOutValues:
    if not hasattr(regressor, "_fit_model"):
        *data, sample_weight = training
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        predictions = clone(regressor).fit(*data, **options).predict(X)
        return HeldOutValues(predictions.reshape(X.shape[0], -1), None)
    model, statistics = regressor._fit_model(*training), None
    if diagnostics:
        t2 = compute_hotelling_t2(model, model.apply(X, "scores")[0])
        statistics = np.vstack([t2, model.compute_q_residuals(X)])
    return HeldOutValues(model.apply(X, "targets")[0], statistics)


def cross_validate_regressor(
    regressor: Any,
    data: tuple[Matrix, Array, Array | None],
    folds: Folds,
    *,
    diagnostics: bool = False,
) -> HeldOutValues:
    """Refit a fitted regressor on each fold: in one batch if it has `ModelSettings`."""
    X, Y, sample_weight = data
    settings = getattr(regressor, "_get_model_settings", lambda: None)()
    if settings is not None:
        result = cross_validate(*data, folds, settings, diagnostics=diagnostics)
        statistics = np.vstack([result.hotelling_t2, result.q_residuals]) if diagnostics else None
        return HeldOutValues(result.predict(settings.n_components), statistics)
    results = []
    for train, test in folds:
        weights = None if sample_weight is None else sample_weight[train]
        training, X_test = (as_supported_matrix(X[train]), Y[train], weights), X[test]
        results.append(
            _evaluate_fold(
                regressor, training, as_supported_matrix(X_test), diagnostics=diagnostics
            )
        )
    predictions, fold_statistics = zip(*results, strict=True)
    return HeldOutValues(
        np.vstack(predictions), np.hstack(fold_statistics) if diagnostics else None
    )


def compute_held_out_statistics(
    estimator: Any,
    X: Matrix,
    Y: Array,
    sample_weight: Array | None,
    groups: Array | None,
    *,
    all_folds: bool = False,
) -> Array:
    """Return the cross-validated T² and Q, (2, n_samples). No sample may have zero weight.

    Unless `all_folds`, folds after enough tested samples are skipped, and their samples get NaN.
    """
    n_splits = _SMALL_SAMPLE_SPLIT_COUNT if len(Y) <= _MAX_SMALL_SAMPLE_COUNT else _SPLIT_COUNT
    folds = make_default_folds(X, Y, sample_weight, groups=groups, n_splits=n_splits)
    if len(folds.test_indices) < len(Y):
        raise ValueError(f"Cannot hold out each of the {len(Y)} samples.")
    n_folds = int(np.searchsorted(folds.test_offsets, _SUFFICIENT_SAMPLE_COUNT))
    if not all_folds and n_folds < len(folds) and groups is None and sample_weight is None:
        folds = Folds.concatenate([folds.select(index) for index in range(n_folds)])
    held_out = cross_validate_regressor(estimator, (X, Y, sample_weight), folds, diagnostics=True)
    statistics = np.full((2, len(Y)), np.nan)
    statistics[:, folds.test_indices] = held_out.statistics
    return statistics
