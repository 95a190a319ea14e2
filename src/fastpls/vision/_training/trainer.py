"""Trains a pose model from labeled images, one stage after another."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._kernels.vision.steps import Step
from ..._utils.validation import Array
from ...pls._solvers.linear import fit_linear
from ..coding import ANGLE_FLIP_SIGNS, LabelDistributionEncoder, fit_label_encoder
from ..images import Progress, map_images
from ..model import ConfidenceParams, PoseModel, RegressionStage
from ..recipes import Recipe, StageRecipe
from ..symmetric import RectifierLayer, SymmetricKernelMap
from .backgrounds import crop_negative, get_center_box, sample_synthetic_negatives
from .regressors import fit_stage
from .samples import CascadeSet, StageSamples, dequantize_features
from .states import (
    BOX_FLIP_SIGNS,
    compute_corrections,
    compute_scores,
    make_states,
    make_true_states,
    perturb_states,
)

_MAX_WINDOWS_PER_IMAGE = 60
_FACE_SAMPLES_PER_NEGATIVE = 6  # Half of the negatives are cropped, and half are synthetic.
_MIN_NEGATIVES = 50
# A linear model on this many images tests whether the labels follow flips and rotations.
_MAX_PROBE_IMAGES = 3000
_MIN_PROBE_IMAGES = 20
_PROBE_COMPONENTS = 10
_PROBE_ROTATION = 0.2  # In radians.
_MIN_ROTATION_SLOPE = 0.25
# Targets are clipped to this many times their mean magnitude, so that the samples on which an
# earlier stage failed do not dominate the squared error.
_MAX_RELATIVE_CORRECTION = 4
_MAX_CONFIDENCE_SAMPLES = 2000
# The logit of a typical face's confidence, as the residual's part and the score's part.
_LOGITS_WITH_SCORE = (0.75, 5.25)
_LOGITS_WITHOUT_SCORE = (4.0, 0.0)
_NEGATIVE_SCORE_QUANTILE = 0.8  # The scores of negative samples have a long upper tail.
_MIN_RESIDUAL_RATIO = 1.5
_MIN_SCORE_GAP = 0.1
_MIN_CONTRAST = 0.004
# Normalization makes a smooth gradient unlike any training sample, so that a refiner's score tends
# to its mean there. 99% of everyday faces have twice this contrast.
_MIN_REFINER_CONTRAST = 0.025


class Trainer:
    """One training run.

    Parameters
    ----------
    recipe, images, boxes, angles, bgr, progress
        As for `PoseEstimator.fit`, already validated.
    negatives : list of square gray images, or None
        Images with no face at `get_center_box`. None takes them from `images` and synthesizes more.
    initial_boxes : ndarray of shape (n_images, 4) or None
        The boxes about which the cascade's first windows are drawn. None uses `boxes`.
    """

    def __init__(
        self,
        recipe: Recipe,
        images: Sequence[Any],
        boxes: Array,
        angles: Array,
        *,
        bgr: bool = False,
        progress: Progress = None,
        negatives: list[Array] | None = None,
        initial_boxes: Array | None = None,
    ) -> None:
        self.recipe, self.angles, self.rng = recipe, angles, np.random.default_rng(0)
        probe_indices, probe_features, crops = self._inspect_images(
            images, boxes, bgr=bgr, progress=progress, crop_negatives=negatives is None
        )
        self.flips, self.rotated = self._check_label_symmetries(probe_indices, probe_features)
        self.true_states = make_true_states(boxes, angles, rotated=self.rotated)
        self.n_angles = 2 if self.rotated else angles.shape[1]
        self.alignment = replace(recipe.alignment, rotated=self.rotated, retry_offsets=())
        if recipe.box_regressors:
            aspect = float(np.median(boxes[:, 2] / boxes[:, 3]).clip(0.01, 100))
            self.alignment = replace(recipe.alignment, rotated=self.rotated, box_aspect=aspect)
        self.steps: list[Step] = []
        self.latest_layers: tuple[RectifierLayer, ...] = ()

        initial_states = make_states(boxes if initial_boxes is None else initial_boxes)
        n_copies = max(
            max(math.ceil(stage.cascade_fraction * self._count_windows(stage, len(boxes))), 1)
            for stage in recipe.stages
        )
        states = self._perturb(initial_states, recipe.stages[0], n_copies)
        self.faces = CascadeSet(images, states, bgr, progress)
        if negatives is None:
            n_synthetic = self._count_negatives(len(boxes))
            negatives = crops + sample_synthetic_negatives(n_synthetic, self.rng)
        negative_states = make_states(np.array([get_center_box(image) for image in negatives]))
        n_copies = max(round(2 * self._count_negatives(len(boxes)) / len(negatives)), 1)
        states = self._perturb(negative_states, recipe.stages[0], n_copies)
        self.negatives = CascadeSet(negatives, states)

    @staticmethod
    def _count_windows(stage: StageRecipe, n_images: int) -> int:
        return int(np.clip(round(stage.target_sample_count / n_images), 1, _MAX_WINDOWS_PER_IMAGE))

    def _count_negatives(self, n_images: int) -> int:
        """Return the number of negative samples of each of the two kinds."""
        n_samples = n_images * self._count_windows(self.recipe.stages[-1], n_images)
        return max(n_samples // (2 * _FACE_SAMPLES_PER_NEGATIVE), _MIN_NEGATIVES)

    def _perturb(self, states: Array, stage: StageRecipe, n_copies: int) -> Array:
        return perturb_states(states, stage, n_copies, self.rng, rotated=self.rotated)

    def _inspect_images(
        self,
        images: Sequence[Any],
        boxes: Array,
        *,
        bgr: bool,
        progress: Progress,
        crop_negatives: bool,
    ) -> tuple[Array, Array, list[Array]]:
        """Validate every box, describe a subset of them, and crop negative samples.

        The subset's features are (n_probed, 1, n_features) or, with three angles, also include
        the window rotated by -_PROBE_ROTATION and +_PROBE_ROTATION.
        """
        extractor, n_images = self.recipe.pose_regressor.descriptor.compiled, len(boxes)
        ranks = self.rng.permutation(n_images)
        n_crops = self._count_negatives(n_images) if crop_negatives else 0

        def inspect_image(index: int, pixels: Array) -> tuple[Array | None, Array | None, bool]:
            features = extractor.describe_boxes(pixels, boxes[[index]], bgr=bgr, check=True)
            has_gradient, crop = bool(features.any()), None
            if ranks[index] < n_crops:
                crop = crop_negative(pixels, boxes[index], np.random.default_rng(index), bgr=bgr)
            if ranks[index] >= _MAX_PROBE_IMAGES:
                return None, crop, has_gradient
            if self.angles.shape[1] == 3:
                states = make_states(boxes[[index, index]])
                states["rotation"] = -_PROBE_ROTATION, _PROBE_ROTATION
                rotated = extractor.describe_states(pixels, states, bgr=bgr, rotated=True)
                features = np.vstack([features, rotated])
            return features, crop, has_gradient

        features, crops, has_gradient = zip(
            *map_images(inspect_image, images, progress), strict=True
        )
        if not any(has_gradient):
            raise ValueError(
                f"All {n_images} boxes are flat: they have zero image gradient, so every HOG "
                "feature is 0. Check images and boxes."
            )
        indices = np.flatnonzero(ranks < _MAX_PROBE_IMAGES)
        return (
            indices,
            np.array([features[index] for index in indices]),
            [crop for crop in crops if crop is not None],
        )

    def _check_label_symmetries(self, indices: Array, features: Array) -> tuple[bool, bool]:
        """Return whether the labels follow a horizontal flip, and an in-plane rotation."""
        if not self.recipe.horizontal_flip or len(indices) < _MIN_PROBE_IMAGES:
            return self.recipe.horizontal_flip, False
        angles, upright = self.angles[indices], np.ascontiguousarray(features[:, 0])
        probe = fit_linear(upright, angles, None, _PROBE_COMPONENTS, scale=False)
        predicted = probe.apply(upright[:, self.recipe.pose_regressor.descriptor.mirror_order()])[0]
        expected = angles * ANGLE_FLIP_SIGNS[: angles.shape[1]]
        error, opposite_error = (np.abs(predicted - s * expected).mean(axis=0) for s in (1, -1))
        if (error > 2 * opposite_error).any():
            warnings.warn(
                "Training without mirror images: these angles do not act like yaw, pitch and "
                "roll, with 0 for a frontal face and with both sides covered.",
                stacklevel=4,
            )
            return False, False
        if angles.shape[1] < 3 or not any(s.rotation_std for s in self.recipe.box_regressors):
            return True, False
        in_plane = make_true_states(np.ones((len(angles), 4)), angles, rotated=True)["rotation"]
        probe = fit_linear(upright, in_plane[:, None].copy(), None, _PROBE_COMPONENTS, scale=False)
        first, second = (probe.apply(np.ascontiguousarray(features[:, j]))[0] for j in (1, 2))
        return True, bool(np.mean(first - second) / (2 * _PROBE_ROTATION) > _MIN_ROTATION_SLOPE)

    def _describe_samples(self, stage: StageRecipe) -> tuple[Array, Array, Array]:
        """Return the features, and the corrections and true angles of the face samples.

        The refiners, or else the pose regressor, give the score of the confidence, so their
        features continue with the negative samples'.
        """
        n_images = len(self.true_states)
        n_windows = self._count_windows(stage, n_images)
        windows = self._perturb(self.true_states, stage, n_windows)
        position = (np.arange(n_windows) + self.rng.random((n_images, 1))) / n_windows
        has_score = len(self.steps) >= len(self.recipe.stages) - max(len(self.recipe.refiners), 1)
        n_samples = windows.size + (self.negatives.states.size if has_score else 0)
        dtype = np.uint8 if stage.layer_sizes and self.flips else np.float32
        features = np.empty((n_samples, stage.descriptor.n_features), dtype)
        passes = [(self.faces, windows, position < stage.cascade_fraction, slice(windows.size))]
        if has_score:
            states = self.negatives.states.copy()
            passes += [
                (self.negatives, states, np.ones(states.shape, bool), slice(windows.size, None))
            ]
        for cascade_set, states, from_cascade, rows in passes:
            cascade_set.describe_windows(
                self.steps,
                stage.descriptor,
                states,
                from_cascade,
                rotated=self.rotated,
                out=features[rows],
            )
        true_states = np.repeat(self.true_states, n_windows)
        corrections = compute_corrections(windows.ravel(), true_states, self.n_angles)
        return features, corrections, true_states["angles"][:, : self.n_angles]

    def _build_samples(
        self,
        features: Array,
        targets: Array,
        flip_signs: Array,
        angles: Array,
        corrections: Array,
        *,
        common_scale: bool = False,
    ) -> StageSamples:
        """Give the negative samples, which follow the faces, zero targets and no angles.

        With `common_scale` the targets share a unit, so they are not standardized separately.
        """
        padding = ((0, len(features) - len(targets)), (0, 0))
        targets = np.pad(targets, padding)
        variance = targets.var(axis=0)
        if common_scale:
            variance[:] = variance.mean()
        return StageSamples(
            features,
            targets,
            np.sqrt(np.where(variance > 1e-12, variance, 1)),
            flip_signs if self.flips else None,
            np.pad(angles, padding, constant_values=np.nan),
            corrections,
        )

    def _fit_stage(
        self, recipe: StageRecipe, samples: StageSamples, *, residual: bool
    ) -> RegressionStage:
        """Fit a stage. Its layers start from those of the previous stage, if their shapes match."""
        stage = fit_stage(recipe, samples, residual=residual, initial_layers=self.latest_layers)
        if isinstance(stage.regressor, SymmetricKernelMap):
            self.latest_layers = stage.regressor.layers
        return stage

    def _fit_box_regressor(self, recipe: StageRecipe) -> RegressionStage:
        features, corrections, angles = self._describe_samples(recipe)
        targets = _clip_outliers(corrections[:, :4])
        samples = self._build_samples(features, targets, BOX_FLIP_SIGNS, angles, targets)
        stage = self._fit_stage(recipe, samples, residual=False)
        self.steps.append(self.alignment.compile_update(stage))
        return stage

    def _fit_pose_regressor(self) -> tuple[RegressionStage, LabelDistributionEncoder | None]:
        recipe = self.recipe
        features, corrections, angles = self._describe_samples(recipe.pose_regressor)
        encoder, n_faces = None, len(angles)
        if recipe.max_label_components:
            encoder = fit_label_encoder(
                self.true_states["angles"][:, : self.n_angles],
                recipe.max_label_components,
                recipe.decoding_exponent,
                horizontal_flip=self.flips,
            )
            if recipe.discrete_decoding_exponent and encoder.is_on_grid(angles):
                encoder = replace(encoder, decoding_exponent=recipe.discrete_decoding_exponent)
            targets = np.column_stack([encoder.encode(angles), np.ones(n_faces)])
            flip_signs = np.append(encoder.compute_flip_signs(), np.ones(1))
        else:
            targets, flip_signs = angles, ANGLE_FLIP_SIGNS[: self.n_angles]
        rows = features if encoder else features[:n_faces]
        # The pose regressor does not predict the corrections, so its projection ignores them.
        samples = self._build_samples(
            rows, targets, flip_signs, angles, corrections[:, :0], common_scale=True
        )
        stage = self._fit_stage(recipe.pose_regressor, samples, residual=True)
        self.steps.append(
            self.alignment.compile_search(stage, encoder, recipe.windows, recipe.n_averaged_windows)
        )
        if not recipe.refiners:
            self._fit_confidence(stage, features, n_faces, has_score=encoder is not None)
        return stage, encoder

    def _fit_refiner(self, recipe: StageRecipe) -> RegressionStage:
        features, corrections, angles = self._describe_samples(recipe)
        clipped = _clip_outliers(corrections)
        targets = np.column_stack([clipped, compute_scores(corrections)])
        flip_signs = np.concatenate([BOX_FLIP_SIGNS, ANGLE_FLIP_SIGNS[: self.n_angles], [1]])
        samples = self._build_samples(features, targets, flip_signs, angles, clipped)
        is_last = len(self.steps) == len(self.recipe.stages) - 1
        stage = self._fit_stage(recipe, samples, residual=is_last)
        self.steps.append(self.alignment.compile_update(stage))
        if is_last:
            self._fit_confidence(stage, features, len(angles), has_score=True)
        return stage

    def _fit_confidence(
        self, stage: RegressionStage, features: Array, n_faces: int, *, has_score: bool
    ) -> None:
        """Give the typical face and the typical negative sample opposite logits."""
        cues = []
        for rows in (features[:n_faces], features[n_faces:]):
            subset = np.ascontiguousarray(rows[:: len(rows) // _MAX_CONFIDENCE_SAMPLES + 1])
            outputs, residuals = stage.compiled_regressor.predict(dequantize_features(subset))
            cues.append((residuals, outputs[:, -1]))
        face, negative = np.median(cues[0], axis=1), np.median(cues[1], axis=1)
        logits = np.array(_LOGITS_WITH_SCORE if has_score else _LOGITS_WITHOUT_SCORE)
        if has_score and negative[0] < _MIN_RESIDUAL_RATIO * face[0]:
            logits = np.array([0, logits.sum()])  # The residual does not separate the classes.
        negative[0] = max(negative[0], _MIN_RESIDUAL_RATIO * face[0], 1e-12)
        negative[1] = min(
            np.quantile(cues[1][1], _NEGATIVE_SCORE_QUANTILE), face[1] - _MIN_SCORE_GAP
        )
        coef = 2 * logits / (face - negative)
        intercept = -coef @ (face + negative) / 2
        min_contrast = _MIN_REFINER_CONTRAST if self.recipe.refiners else _MIN_CONTRAST
        self.confidence_params = ConfidenceParams(
            float(intercept), float(coef[0]), float(coef[1]), min_contrast
        )

    def fit(self) -> PoseModel:
        """Train every stage on the windows that the earlier ones produce."""
        box_regressors = tuple(map(self._fit_box_regressor, self.recipe.box_regressors))
        pose_regressor, label_encoder = self._fit_pose_regressor()
        refiners = tuple(map(self._fit_refiner, self.recipe.refiners))
        return PoseModel(
            box_regressors=box_regressors,
            pose_regressor=pose_regressor,
            refiners=refiners,
            windows=self.recipe.windows,
            n_averaged_windows=self.recipe.n_averaged_windows,
            label_encoder=label_encoder,
            alignment=self.alignment,
            confidence_params=self.confidence_params,
            training_poses=np.unique(self.angles, axis=0),
        )


def _clip_outliers(corrections: Array) -> Array:
    limit = _MAX_RELATIVE_CORRECTION * np.abs(corrections).mean(axis=0)
    return corrections.clip(-limit, limit)
