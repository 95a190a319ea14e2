"""Classification metrics of cross-validated outputs, for every number of components."""

from typing import NamedTuple

import numpy as np

from .._utils.validation import Array
from ._folds import HeldOutResult
from ._logistic import LogitMap, compute_log_softmax, fit_logit_maps
from ._models import LatentModel

_MAX_AUXILIARY_CLASSES = 8  # With more, the outputs have enough dimensions to lose little.
_MAX_CALIBRATION_BLOCKS = 5
# With this many samples for each parameter, a calibration that has seen a sample lowers its log
# loss by about 0.01, and is not cross-fitted.
_MIN_SAMPLES_PER_PARAMETER = 100
_MAX_BATCH_SIZE = 2**15  # Logits in one batch of calibrations.


def calibrate_components(
    model: LatentModel, result: HeldOutResult, labels: Array, counts: Array
) -> LogitMap:
    """Return the logit map of `model`, from the held-out outputs in `result`.

    The outputs are a projection of the scores, which loses information if the classes differ in
    covariance. So the contribution of the later half of the components is a further input.
    Unlike scores, it means the same in every fold.
    """
    n_components, n_outputs = model.y_loadings.shape
    n_classes, n_leading = max(n_outputs, 2), n_components // 2
    outputs = result.predict(max(n_components, 1))
    if n_components <= n_classes - 1 or n_classes > _MAX_AUXILIARY_CLASSES:
        return fit_logit_maps(outputs[None], labels, counts[None], n_classes)[0]
    inputs = np.hstack([outputs, outputs - result.predict(n_leading)])
    logit_map = fit_logit_maps(inputs[None], labels, counts[None], n_classes)[0]
    coef, auxiliary_coef = np.hsplit(logit_map.coef, 2)
    score_coef = auxiliary_coef @ (model.y_loadings * model.y_scale).T
    score_coef[:, :n_leading] = 0
    return LogitMap(coef.copy(), logit_map.intercept, score_coef=score_coef)


class ClassificationPaths(NamedTuple):
    """Pooled held-out metrics, each of shape (max_components,), and their standard errors."""

    values: dict[str, Array]
    standard_errors: dict[str, Array]


class HeldOutClassification:
    """Calibrates the outputs in `result` without each sample's own label, and scores them.

    `labels` and `counts` are the class index and the weight of each of `result.rows`.
    """

    def __init__(self, result: HeldOutResult, labels: Array, counts: Array, n_classes: int) -> None:
        self._result, self._labels, self._counts = result, labels, counts
        self._n_classes = n_classes
        self._logit_maps: list[LogitMap] = []  # By component count, then by block.
        _, first, inverse = np.unique(result.rows, return_index=True, return_inverse=True)
        blocks = result.folds.fold_index[first][inverse] % _MAX_CALIBRATION_BLOCKS
        if counts.sum() >= _MIN_SAMPLES_PER_PARAMETER * n_classes * (n_classes - 1):
            blocks = np.zeros_like(blocks)
        self._test_masks = blocks == np.unique(blocks)[:, None]
        self._weights = counts * (~self._test_masks | (len(self._test_masks) == 1))

    def _calibrate(self, component_counts: range) -> None:
        """Fit the logit maps of the next counts, starting from those of the previous count."""
        outputs = np.array([self._result.predict(count) for count in component_counts])
        n_blocks, weights = len(self._weights), np.tile(self._weights, (len(outputs), 1))
        initial = self._logit_maps[-n_blocks:] * len(outputs) or None
        self._logit_maps += fit_logit_maps(
            outputs.repeat(n_blocks, axis=0), self._labels, weights, self._n_classes, initial
        )

    def compute_log_probabilities(self, n_components: int) -> Array:
        """Return (len(result.rows), n_classes), for a count that `compute_paths` evaluated."""
        outputs, n_blocks = self._result.predict(n_components), len(self._test_masks)
        logits = np.empty((len(outputs), self._n_classes))
        logit_maps = self._logit_maps[(n_components - 1) * n_blocks : n_components * n_blocks]
        for logit_map, mask in zip(logit_maps, self._test_masks, strict=True):
            logits[mask] = logit_map.compute_logits(outputs[mask])
        return compute_log_softmax(logits, axis=1)

    def compute_paths(self, max_components: int, attainable_count: int) -> ClassificationPaths:
        """Return the metrics. They are constant beyond `attainable_count` components."""
        labels, counts = self._labels, self._counts
        n_evaluated = min(max_components, attainable_count)
        step = max(_MAX_BATCH_SIZE // (self._weights.size * self._n_classes), 1)
        balanced_counts = counts / np.bincount(labels, counts)[labels]
        moments = []
        for start in range(0, n_evaluated, step):
            component_counts = range(1, n_evaluated + 1)[start : start + step]
            self._calibrate(component_counts)
            log_probabilities = np.array(
                list(map(self.compute_log_probabilities, component_counts))
            )
            is_correct = log_probabilities.argmax(axis=2) == labels
            metrics = (
                (-log_probabilities[:, np.arange(len(labels)), labels], counts),
                (is_correct, counts),
                (is_correct, balanced_counts),
            )
            moments.append([self._average(*metric) for metric in metrics])
        padding = ((0, 0), (0, 0), (0, max_components - n_evaluated))
        means, errors = np.pad(np.concatenate(moments, axis=2), padding, "edge").swapaxes(0, 1)
        names = ("log_loss", "accuracy", "balanced_accuracy")
        return ClassificationPaths(
            dict(zip(names, means, strict=True)), dict(zip(names, errors, strict=True))
        )

    def _average(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Return the weighted mean of each row of `values`, and its standard error."""
        fractions = weights / weights.sum()
        means = values @ fractions
        return means, np.sqrt((values - means[:, None]) ** 2 @ (fractions**2 / self._counts))
