"""The choice of reference statistics for `control_limits`.

T² and Q are biased on training samples, so these are identified by their hashes and replaced by
their cross-validated statistics.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .._utils.validation import Array, Matrix
from ._control_limits import ControlCalibration, compute_control_limits
from ._diagnostics import ControlLimits, compute_hotelling_t2
from ._inputs import drop_zero_weights
from ._models import LatentModel
from ._scaling import WeightSummary
from ._sketch import SampleSketch, hash_rows
from ._training import TrainingRecord, is_large_training_set

# Training data is verified on the leading components, whose scores have the least rounding error.
_N_VERIFIED_COMPONENTS = 3
_MIN_PARTIAL_SUBSET_SIZE = 500  # A subset with fewer tested samples gets the skipped folds too.
_VERIFICATION_TOLERANCE = 1e-3  # In standard deviations of the scores.
_NEW_SAMPLES_HINT = "Pass as X only samples that were not used in the fit"

# Maps (X, Y, sample_weight, groups, *, all_folds) to the held-out T² and Q, (2, n_samples).
type CrossValidator = Callable[..., Array]


def _standardize_leading_scores(model: LatentModel, scores: Array) -> Array:
    leading = slice(_N_VERIFIED_COMPONENTS)
    return scores[:, leading] / np.sqrt(model.score_variance[leading])


def _drop_untested_samples(statistics: Array) -> Array:
    return statistics[:, ~np.isnan(statistics[0])]


def _is_close(actual: Array, expected: Array | float) -> bool:
    return bool((np.abs(actual - expected) <= _VERIFICATION_TOLERANCE).all())


def _has_training_moments(scores: Array) -> bool:
    """Return whether standardized scores have mean 0 and covariance I, as training scores do."""
    covariance = np.einsum("ij,ik->jk", scores, scores) / max(len(scores) - 1, 1)
    return _is_close(scores.mean(axis=0), 0) and _is_close(covariance, np.eye(len(covariance)))


def _reproduces_model(
    model: LatentModel, scores: Array, Y: Array | None, sample_weight: Array | None
) -> bool:
    """Return whether standardized scores give the model's variances and first loadings of Y.

    These identities also hold for the scores of X with missing values, which are not orthogonal.
    """
    dof = WeightSummary.from_data(len(scores), sample_weight).dof
    weights = (np.ones(len(scores)) if sample_weight is None else sample_weight) / dof
    if not _is_close(np.einsum("i,ij,ij->j", weights, scores, scores), 1):
        return False
    if Y is None or not model.n_components:
        return True
    centered = Y - model.y_mean
    deviations = np.sqrt(np.einsum("i,ij,ij->j", weights, centered, centered))
    expected = model.y_loadings[0] * model.y_scale * np.sqrt(model.score_variance[0])
    errors = np.einsum("i,ij->j", scores[:, 0] * weights, centered) - expected
    return _is_close(errors / np.where(deviations, deviations, 1), 0)


def describe_samples(model: LatentModel, X: Matrix, column_step: int | None = None) -> Array:
    """Return the columns T², Q, row hash (0 if `column_step` is None) and leading scores."""
    scores = model.apply(X, "scores")[0]
    row_hashes = np.zeros(len(scores)) if column_step is None else hash_rows(X, column_step)
    statistics = compute_hotelling_t2(model, scores), model.compute_q_residuals(X)
    return np.column_stack([*statistics, row_hashes, _standardize_leading_scores(model, scores)])


@dataclass(frozen=True)
class ControlLimitEstimator:
    """Computes the control limits of one fitted model.

    An in-memory fit has `training`. A streamed or loaded model has `stored_calibration`, and a
    model from a version 1 file has neither.
    """

    model: LatentModel
    training: TrainingRecord | None
    stored_calibration: ControlCalibration | None
    cross_validate: CrossValidator

    def _get_sketch(self) -> SampleSketch | None:
        if self.training is not None:
            return self.training.get_sketch()
        return None if self.stored_calibration is None else self.stored_calibration.sketch

    def _is_training_matrix(self, X: Matrix, Y: Array | None) -> bool:
        """Return whether X holds the training samples with non-zero weight, in their order."""
        assert self.training is not None
        model, sample_weight = self.model, self.training.get_positive_weights()
        if X.shape[0] != self.training.n_nonzero_weights:
            return False
        scores = _standardize_leading_scores(model, model.apply(X, "scores")[0])
        return _reproduces_model(model, scores, Y, sample_weight)

    def _get_held_out_statistics(
        self, candidate: Matrix | None = None, *, all_folds: bool = False
    ) -> Array | None:
        """Return T² and Q of the training samples, from the retained X or else from `candidate`."""
        record = self.training
        if record is None or (record.held_out_statistics is not None and not all_folds):
            return None if record is None else record.held_out_statistics
        if record.Y is None and not record.is_large:
            return None
        retained, Y, groups, sample_weight = drop_zero_weights(
            record.sample_weight, record.get_matrix(), record.Y, record.groups
        )
        for X in (retained, candidate):
            # The caller may have written NaN to X, and a fold may have too few samples.
            with suppress(ValueError):
                if X is not None and self._is_training_matrix(X, Y):
                    record.get_sketch()  # Subsets stay identifiable if X is freed later.
                    record.held_out_statistics = (
                        describe_samples(self.model, X)[:, :2].T.copy()
                        if record.is_large or Y is None
                        else self.cross_validate(X, Y, sample_weight, groups, all_folds=all_folds)
                    )
                    break
        return record.held_out_statistics

    def get_calibration(self, candidate: Matrix | None = None) -> ControlCalibration | None:
        """Return the row hashes and, if they can be computed, the limits of the training set."""
        if self.training is None:
            return self.stored_calibration
        record = self.training
        if record.calibration is None:
            statistics = self._get_held_out_statistics(candidate)
            if statistics is None:
                return ControlCalibration(record.get_sketch())
            record.calibration = ControlCalibration.from_statistics(
                record.get_sketch(),
                _drop_untested_samples(statistics),
                record.get_positive_weights(),
            )
        return record.calibration

    def get_calibration_limits(
        self, confidence: float, candidate: Matrix | None = None
    ) -> ControlLimits:
        """Return the held-out limits of the training set."""
        calibration = self.get_calibration(candidate)
        limits = None if calibration is None else calibration.interpolate_limits(confidence)
        if limits is not None:
            return limits
        if self.training is not None and candidate is None:
            raise ValueError(
                "The training X is no longer available: it was modified, freed, or left out of a "
                "pickle. Pass it to control_limits as X, or pass new reference samples."
            )
        raise ValueError(
            "Control limits from the training samples would be too low, and this model cannot "
            "cross-validate them: it was streamed, stored without its limits or targets, or has "
            f"too few samples. {_NEW_SAMPLES_HINT}, or refit it in memory."
        )

    def _restore_training_order(self, X: Matrix, row_hashes: Array) -> Matrix:
        """Return the rows of X in training order, if it has every training row; otherwise X."""
        sketch = self._get_sketch()
        if sketch is None or sketch.row_hashes is None:
            return X
        if np.array_equal(sketch.row_hashes, row_hashes):
            return X
        order = np.argsort(row_hashes)
        positions = np.searchsorted(row_hashes, sketch.row_hashes, sorter=order)
        indices = order[np.minimum(positions, len(order) - 1)]
        return X[indices] if np.array_equal(row_hashes[indices], sketch.row_hashes) else X

    def _compute_subset_limits(
        self, statistics: Array, row_hashes: Array, training_hashes: Array, confidence: float
    ) -> ControlLimits:
        """Return the limits for samples that are not the complete training set."""
        is_new = ~np.isin(row_hashes, training_hashes)
        if is_new.mean() >= 0.5:
            return compute_control_limits(statistics[:, is_new], None, confidence)
        held_out = self._get_held_out_statistics()
        is_selected = np.isin(training_hashes, row_hashes)
        if held_out is not None:
            is_tested = ~np.isnan(held_out[0, is_selected])
            if is_tested.sum() < min(len(is_tested), _MIN_PARTIAL_SUBSET_SIZE):
                held_out = self._get_held_out_statistics(all_folds=True)
        if held_out is None or self.training is None:
            raise ValueError(
                f"{np.count_nonzero(~is_new)} of the {len(is_new)} samples in X are training "
                f"samples, whose limits would be too low. {_NEW_SAMPLES_HINT}, or pass the "
                "complete training set."
            )
        selected = _drop_untested_samples(held_out[:, is_selected])
        return compute_control_limits(
            np.hstack([selected, statistics[:, is_new]]), None, confidence
        )

    def get_column_step(self) -> int | None:
        """Return the `column_step` of `describe_samples`."""
        sketch = self._get_sketch()
        return None if sketch is None or sketch.row_hashes is None else sketch.column_step

    def compute_reference_limits(
        self, description: Array, get_matrix: Callable[[], Matrix], confidence: float
    ) -> ControlLimits:
        """Return the limits for the samples with this result of `describe_samples`."""
        statistics, scores = description[:, :2].T, description[:, 3:]
        row_hashes, sketch = description[:, 2].astype(np.uint32), self._get_sketch()
        sample_count = len(scores) if sketch is None else sketch.effective_sample_count
        if is_large_training_set(self.model, sample_count):
            return compute_control_limits(statistics, None, confidence)
        training_hashes = None if sketch is None else sketch.row_hashes
        # The moments also identify a copy that was rounded, as by a text file.
        if (scores.size and _has_training_moments(scores)) or (
            training_hashes is not None
            and len(row_hashes) <= 2 * len(training_hashes)
            and np.isin(training_hashes, row_hashes).all()
        ):
            candidate = self._restore_training_order(get_matrix(), row_hashes)
            return self.get_calibration_limits(confidence, candidate)
        if training_hashes is not None:
            return self._compute_subset_limits(statistics, row_hashes, training_hashes, confidence)
        if sketch is not None:
            raise ValueError(
                "The training samples cannot be identified in X, because the training X was "
                f"modified or not hashed. {_NEW_SAMPLES_HINT}, with assume_new=True."
            )
        return compute_control_limits(statistics, None, confidence)
