"""Face states for training: true ones from labels, perturbed ones, and the targets between them.

A state is a record of dtype FACE_STATE; see FaceState in _kernels/vision/sampling.pxd.
"""

import numpy as np

from ..._kernels.vision.sampling import FACE_STATE
from ..._utils.validation import Array
from ..recipes import StageRecipe
from ..result import convert_angles_to_rotation
from ..windows import transform_boxes

BOX_FLIP_SIGNS = np.array([-1.0, 1.0, 1.0, -1.0])  # Of dx, dy, log scale and rotation.
_MAX_DEVIATIONS = 2.5
# Each sample's deviations are multiplied by a factor in this range, so that small errors are
# well covered too.
_DEVIATION_FACTOR_RANGE = (0.4, 1.35)
# The error of dx, dy, log scale, rotation and each angle at which the score is 0.5.
_HALF_SCORE_ERRORS = np.array([0.25, 0.25, 0.35, *np.radians([20] * 4)])


def make_states(boxes: Array) -> Array:
    """Return upright, frontal states for boxes (..., 4)."""
    states = np.zeros(boxes.shape[:-1], FACE_STATE)
    states["box"] = states["previous_box"] = boxes
    return states


def make_true_states(boxes: Array, angles: Array, *, rotated: bool) -> Array:
    """Return the labeled states.

    With `rotated`, a pose is split into Rz(rotation) Rx(-pitch) Ry(yaw). The line from chin to
    forehead is then vertical in the window, and a profile is no singularity.
    """
    states = make_states(boxes)
    if rotated:
        rotation = convert_angles_to_rotation(angles)
        in_plane, tilt, yaw = rotation.as_euler("ZXY", suppress_warnings=True).T
        states["rotation"], angles = in_plane, np.degrees(np.column_stack([yaw, -tilt]))
    states["angles"][:, : angles.shape[1]] = angles
    return states


def perturb_states(
    states: Array, recipe: StageRecipe, n_copies: int, rng: np.random.Generator, *, rotated: bool
) -> Array:
    """Return (n_states, n_copies) random perturbations, with the recipe's deviations."""
    shape = (len(states), n_copies)
    noise = rng.normal(size=(*shape, 7)).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
    noise *= rng.uniform(*_DEVIATION_FACTOR_RANGE, (*shape, 1))
    perturbed = np.repeat(states[:, None], n_copies, axis=1)
    boxes = perturbed["box"]
    scale = np.exp(recipe.log_scale_std * (noise[..., 2:3] + recipe.log_scale_bias))
    widths_per_side = np.sqrt(boxes[..., 3:] / boxes[..., 2:3])
    shift = recipe.shift_std * noise[..., :2] * scale * widths_per_side
    perturbed["box"] = transform_boxes(boxes, np.concatenate([shift, scale], axis=-1))
    perturbed["previous_box"] = perturbed["box"]
    if rotated:
        perturbed["rotation"] += np.radians(recipe.rotation_std) * noise[..., 3]
    perturbed["angles"] += recipe.angle_std * noise[..., 4:]
    return perturbed


def compute_corrections(states: Array, true_states: Array, n_angles: int) -> Array:
    """Return the outputs (n_states, 4 + n_angles) with which an UpdateStep would be exact."""
    boxes, true_boxes = states["box"], true_states["box"]
    side, true_side = np.sqrt(boxes[:, 2:].prod(axis=1)), np.sqrt(true_boxes[:, 2:].prod(axis=1))
    dx, dy = (true_boxes[:, :2] - boxes[:, :2] + (true_boxes[:, 2:] - boxes[:, 2:]) / 2).T / side
    cosine, sine = np.cos(states["rotation"]), np.sin(states["rotation"])
    return np.column_stack(
        [
            cosine * dx + sine * dy,
            cosine * dy - sine * dx,
            np.log(true_side / side),
            true_states["rotation"] - states["rotation"],
            np.radians(true_states["angles"] - states["angles"])[:, :n_angles],
        ]
    )


def compute_scores(corrections: Array) -> Array:
    """Return the target of the confidence: 1 for an exact state, and near 0 for a failure."""
    relative_errors = corrections / _HALF_SCORE_ERRORS[: corrections.shape[1]]
    return 0.5 ** (relative_errors**2).sum(axis=1)
