"""Rebuilds the models in the package: the pose model and the face detector."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from ._io.persistence import save
from .vision._training.detector import train_detector
from .vision._training.photographs import build_training_set
from .vision._training.trainer import Trainer
from .vision.detect import DETECTOR_FILE_NAME
from .vision.face_shape import MEAN_FACE_POINTS
from .vision.hog import PoseIndexedHOG
from .vision.images import Progress
from .vision.model import AlignmentParams
from .vision.pose import PRETRAINED_PATH, PoseEstimator
from .vision.recipes import Recipe, StageRecipe, make_local_hog
from .vision.windows import cross

N_STEPS = 2  # The pose model and the detector.
N_AUGMENTED_IMAGES = 300_000
_IMAGES_PER_NEGATIVE = 15

# The face mesh that labeled the training faces understates large yaws. These knots leave its
# readings up to 42 degrees as they are, and invert its median readings of known profiles.
YAW_CALIBRATION = ((42.0, 42.0), (47.6, 55.0), (54.7, 75.0), (58.5, 87.0))
# The poses to which `snap` rounds, in degrees.
_SNAP_POSES = 15.0 * np.array(list(product(range(-6, 7), range(-3, 4), range(-3, 4))))

_STAGE = StageRecipe(
    make_local_hog(10, 8, 46, 1.1),
    n_components=80,
    gamma=0.8,
    n_projection_components=64,
    n_landmarks=128,
    target_sample_count=6 * N_AUGMENTED_IMAGES,
    cascade_fraction=0.5,
    symmetric=True,
    n_epochs=1,
    layer_sizes=(32, 128),
)
# The windows are tight, because the surroundings of the training faces are not their own.
_BOX_REGRESSORS = tuple(
    replace(
        _STAGE,
        descriptor=make_local_hog(10, 8, 38, scale),
        shift_std=shift_std,
        log_scale_std=log_scale_std,
        rotation_std=rotation_std,
    )
    for scale, shift_std, log_scale_std, rotation_std in [
        (1.3, 0.17, 0.25, 22),
        (1.2, 0.12, 0.16, 15),
        (1.1, 0.07, 0.1, 11),
    ]
)
# Tracking starts at the first refiner, so its perturbations cover the motion between frames.
_COARSE_REFINER = replace(
    _STAGE,
    descriptor=PoseIndexedHOG(MEAN_FACE_POINTS, size=46),
    layer_sizes=(64, 128),
    shift_std=0.07,
    log_scale_std=0.07,
    rotation_std=9,
    angle_std=10,
)
_FINE_REFINER = replace(
    _COARSE_REFINER,
    descriptor=PoseIndexedHOG(MEAN_FACE_POINTS, size=54),
    shift_std=0.03,
    log_scale_std=0.04,
    rotation_std=4,
    angle_std=7,
)
RECIPE = Recipe(
    box_regressors=_BOX_REGRESSORS,
    pose_regressor=replace(
        _STAGE, n_landmarks=192, shift_std=0.04, log_scale_std=0.06, rotation_std=5
    ),
    refiners=(_COARSE_REFINER, _FINE_REFINER),
    windows=cross(0),
    horizontal_flip=True,
    max_label_components=24,
    alignment=AlignmentParams(
        previous_box_distance=10.0,  # The previous box is never a candidate.
        # A smaller window, then windows to either side that are rotated either way.
        retry_offsets=(
            (0.0, 0.05, 0.7, 0.0),
            (-0.2, 0.05, 0.85, -0.35),
            (0.2, 0.05, 0.85, 0.35),
            (-0.2, 0.05, 0.85, 0.5),
            (0.2, 0.05, 0.85, -0.5),
        ),
        retry_threshold=0.98,
        retry_exponent=3.0,
    ),
)


def train_pose_model(
    data_directory: str | os.PathLike[str],
    recipe: Recipe = RECIPE,
    n_images: int = N_AUGMENTED_IMAGES,
) -> PoseEstimator:
    """Train the model of `PoseEstimator.pretrained`.

    Parameters
    ----------
    data_directory : str or path-like
        Holds fairface/ and scenes/.
    recipe : Recipe
    n_images : int
        The number of augmented faces.

    Returns
    -------
    PoseEstimator

    Examples
    --------
    >>> train_pose_model("data").n_angles_  # doctest: +SKIP
    3
    """
    data = build_training_set(Path(data_directory), n_images, n_images // _IMAGES_PER_NEGATIVE)
    trainer = Trainer(
        recipe,
        data.images,
        data.boxes,
        data.angles,
        negatives=data.negatives,
        initial_boxes=data.detector_boxes,
    )
    estimator = PoseEstimator(recipe)
    estimator._model = replace(
        trainer.fit(), training_poses=_SNAP_POSES, yaw_calibration=YAW_CALIBRATION
    )
    return estimator


def pretrain(
    data_directory: str | os.PathLike[str],
    output_directory: str | os.PathLike[str],
    *,
    progress: Progress = None,
) -> list[Path]:
    """Train the pose model and the detector, and write them under their names in the package.

    Parameters
    ----------
    data_directory : str or path-like
        Holds fairface/, scenes/ and pointing04/.
    output_directory : str or path-like
    progress : callable or None
        Called with 1 after each of `N_STEPS` steps.

    Returns
    -------
    list of Path
        The files written.

    Examples
    --------
    >>> [path.name for path in pretrain("data", "models")]  # doctest: +SKIP
    ['pretrained.fastpls', 'detector.fastpls']
    """
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    trainers: dict[str, Callable[[Path], object]] = {
        PRETRAINED_PATH.name: train_pose_model,
        DETECTOR_FILE_NAME: train_detector,
    }
    paths = [Path(output_directory, name) for name in trainers]
    for path, train in zip(paths, trainers.values(), strict=True):
        save(train(Path(data_directory)), path)
        if progress is not None:
            progress(1)
    return paths
