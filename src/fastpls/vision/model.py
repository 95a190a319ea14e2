"""A fitted pose model: immutable arrays and settings, and their compiled form."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property

import numpy as np

from .._kernels.maps import CompiledChainMap
from .._kernels.vision.pipeline import PosePipeline, StepSequence
from .._kernels.vision.regressors import MapRegressor, Regressor
from .._kernels.vision.steps import CompiledStage, SearchStep, UpdateStep
from .._utils.frozen import FrozenModel
from .._utils.validation import Array
from ..pls._maps import AffineMap, Map
from .coding import LabelDistributionEncoder
from .hog import Descriptor
from .symmetric import SymmetricKernelMap
from .windows import cross

_MAX_SNAP_DISTANCES = 2**18  # The size of one block of distances in `snap_to_training_poses`.
_N_TRACKING_BOX_REGRESSORS = 2  # For a model without refiners.


@dataclass(frozen=True, eq=False)
class RegressionStage(FrozenModel):
    """A descriptor, an optional projection, and a regressor.

    `flip_signs` is the effect of a horizontal flip on each output, or None if the stage was
    trained without flips.
    """

    descriptor: Descriptor
    projection: AffineMap | None
    regressor: Map | SymmetricKernelMap
    flip_signs: Array | None

    @cached_property
    def compiled_regressor(self) -> Regressor:
        flip_order = self.descriptor.mirror_order()
        if isinstance(self.regressor, SymmetricKernelMap):
            return self.regressor.compile(flip_order, np.asarray(self.flip_signs))
        compiled_map = self.regressor.compiled
        if self.projection is not None:
            compiled_map = CompiledChainMap(self.projection.compiled, compiled_map)
        return MapRegressor(compiled_map, flip_order, self.flip_signs)

    def compile(self, *, rotated: bool) -> CompiledStage:
        return CompiledStage(self.descriptor.compiled, self.compiled_regressor, rotated=rotated)


@dataclass(frozen=True)
class AlignmentParams(FrozenModel):
    """The settings of the search for the face. The defaults are those of version 1 model files.

    Attributes
    ----------
    box_aspect : float or None
        The width over the height that the initial box is given. None keeps its shape.
    rotated : bool
        Whether windows follow the in-plane rotation. The stages then estimate that rotation and
        the yaw and pitch in the upright window, which together give all three angles.
    max_update : float
        The limit of each output of a box regressor or refiner.
    previous_box_distance : float
        The box from which the last box regressor started is also a candidate, if it lies further
        than this many widths away.
    min_contrast_ratio : float
        A candidate under this fraction of the highest contrast is never chosen.
    retry_offsets : tuple of (dx, dy, scale, rotation)
        Further initial windows, tried in turn until the confidence exceeds `retry_threshold`.
        Shifts are in box sides and rotations in radians.
    retry_threshold : float
    retry_exponent : float
        A retry's confidence is reported to this power, and never under the first estimate's.
    initial_box_radius : float
        After the box regressors, the box is averaged with the initial box if that lies within this
        many widths. The initial box's weight falls from 0.4 to 0 with its distance.
    """

    box_aspect: float | None = None
    rotated: bool = False
    max_update: float = 1.0
    previous_box_distance: float = 0.04
    min_contrast_ratio: float = 0.4
    retry_offsets: tuple[tuple[float, float, float, float], ...] = ((0.0, 0.2, 0.65, 0.0),)
    retry_threshold: float = 0.75
    retry_exponent: float = 4.0
    initial_box_radius: float = 0.0

    def compile_update(self, stage: RegressionStage) -> UpdateStep:
        """Return the step of a box regressor or a refiner."""
        return UpdateStep(stage.compile(rotated=self.rotated), self.max_update)

    def compile_search(
        self,
        stage: RegressionStage,
        label_encoder: LabelDistributionEncoder | None,
        windows: Array,
        n_averaged_windows: int,
    ) -> SearchStep:
        """Return the step of the pose regressor."""
        return SearchStep(
            stage.compile(rotated=self.rotated),
            None if label_encoder is None else label_encoder.compiled,
            windows,
            n_averaged_windows=n_averaged_windows,
            min_contrast_ratio=self.min_contrast_ratio,
            previous_box_distance=self.previous_box_distance,
        )


@dataclass(frozen=True)
class ConfidenceParams(FrozenModel):
    """The confidence is the product of two factors.

    The first is logistic(intercept + residual_coef * residual + score_coef * score), and the
    second is min(contrast / min_contrast, 1).
    """

    intercept: float
    residual_coef: float
    score_coef: float
    min_contrast: float


@dataclass(frozen=True, eq=False)
class PoseModel(FrozenModel):
    """The stages of the pose pipeline, in the order in which they run.

    Attributes
    ----------
    box_regressors : tuple of RegressionStage
        Each corrects the position, the scale and the rotation of the previous one's window.
    pose_regressor : RegressionStage
        Gives a residual and outputs for each candidate window: the angles or, with a
        `label_encoder`, the coefficients of a label distribution and a score.
    refiners : tuple of RegressionStage
        Each corrects the window and the angles, and gives a score.
    windows : ndarray of shape (n_windows, 3)
        The candidates about the aligned box, as (dx, dy, scale).
    n_averaged_windows : int
        The outputs of this many candidates of least residual are averaged.
    label_encoder : LabelDistributionEncoder or None
    alignment : AlignmentParams
    confidence_params : ConfidenceParams
        Applied to the residual, the score and the contrast of the last stage.
    training_poses : ndarray of shape (n_poses, n_angles)
    yaw_calibration : tuple of (estimated, reported)
        The knots of a piecewise linear correction of the yaw at pitch 0, in degrees.
    """

    box_regressors: tuple[RegressionStage, ...]
    pose_regressor: RegressionStage
    refiners: tuple[RegressionStage, ...]
    windows: Array
    n_averaged_windows: int
    label_encoder: LabelDistributionEncoder | None
    alignment: AlignmentParams
    confidence_params: ConfidenceParams
    training_poses: Array
    yaw_calibration: tuple[tuple[float, float], ...] = ()

    def compile(self, windows: Array) -> PosePipeline:
        """Return the pipeline that searches `windows`."""
        alignment = self.alignment
        box_steps = tuple(map(alignment.compile_update, self.box_regressors))
        refiner_steps = tuple(map(alignment.compile_update, self.refiners))
        search_step = alignment.compile_search(
            self.pose_regressor, self.label_encoder, windows, self.n_averaged_windows
        )
        single_window_step = replace(alignment, previous_box_distance=np.inf).compile_search(
            self.pose_regressor, self.label_encoder, cross(0), 1
        )
        # A given box has no rotation, so a model with rotated windows still has to find that.
        rotation_steps = box_steps[-1:] if alignment.rotated else ()
        last_steps = (*box_steps[-_N_TRACKING_BOX_REGRESSORS:], search_step)
        tracking_steps = refiner_steps or last_steps
        return PosePipeline(
            aligned_steps=StepSequence(
                (*box_steps, search_step, *refiner_steps),
                len(box_steps),
                alignment.initial_box_radius,
            ),
            unaligned_steps=StepSequence(
                (*rotation_steps, single_window_step, *refiner_steps[-1:])
            ),
            tracking_steps=StepSequence(tracking_steps),
            settled_steps=StepSequence(refiner_steps[1:][-1:]),
            rotated=alignment.rotated,
            box_aspect=alignment.box_aspect or 0,
            confidence_params=astuple(self.confidence_params),
            retry_offsets=np.array(alignment.retry_offsets, np.float64).reshape(-1, 4),
            retry_threshold=alignment.retry_threshold,
            retry_exponent=alignment.retry_exponent,
            yaw_calibration=np.array(self.yaw_calibration, np.float64).reshape(-1, 2),
        )

    def snap_to_training_poses(self, angles: Array) -> Array:
        """Return the training pose nearest to each row, by the sum of absolute differences."""
        poses = self.training_poses
        blocks = np.array_split(angles, len(angles) * len(poses) // _MAX_SNAP_DISTANCES + 1)
        nearest = [np.abs(rows[:, None] - poses).sum(axis=2).argmin(axis=1) for rows in blocks]
        return poses[np.concatenate(nearest)]
