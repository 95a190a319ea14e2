"""Training of one cascade stage from the windows that the earlier stages produce."""

from dataclasses import dataclass

import numpy as np

from ...._utils.validation import Array
from ...detector_model import ROTATION, SCORE, SIDE, DetectorStage
from .encoder import encode_cells, train_encoder
from .filters import impute_yaws
from .frames import YAW, Frame
from .margin import (
    MirroredFeatures,
    fit_margin_classifiers,
    fit_mirrored_regression,
)
from .recipe import StageRecipe

# A window's distance from a face is the norm of its correction in these units.
_CORRECTION_UNITS = np.array([0.2, 0.2, 0.35, 0.55])
_UNKNOWN_ROTATION_GAIN = 0.55  # Scales the rotation error of a face from a scene.
_MAX_POSITIVE_DISTANCE = 1.0
_MAX_REGRESSION_DISTANCE = 1.5
_JITTER_STD = 0.22  # In those units, for a face that no window is close to.
_MIRROR_SIGNS = np.array([-1, 1, 1, -1])
_VIEW_YAWS = np.array([(-8, 35), (25, np.inf)])  # In degrees. Mirroring gives two more views.
_FACE_WEIGHT, _SCENE_FACE_WEIGHT = 0.35, 0.7  # A negative sample has the weight 1.
_CLASSIFIER_COMPONENTS = 40
_N_ITERATIONS = 4
_POSITION_COMPONENTS, _ROTATION_COMPONENTS = 50, 20


@dataclass(frozen=True)
class StageSamples:
    """Quantized cells of face windows and then of background windows, and the faces' labels."""

    cells: Array
    corrections: Array
    yaws: Array  # NaN for a face from a scene, whose true rotation is unknown too.


def compute_corrections(windows: Array, faces: Array) -> Array:
    """Return the outputs with which a stage moves `windows` onto `faces`. Shapes broadcast."""
    x, y = np.moveaxis((faces[..., :SIDE] - windows[..., :SIDE]) / windows[..., SIDE, None], -1, 0)
    cosine, sine = np.cos(windows[..., ROTATION]), np.sin(windows[..., ROTATION])
    log_scale = np.log(faces[..., SIDE] / windows[..., SIDE])
    rotation = faces[..., ROTATION] - windows[..., ROTATION]
    return np.stack([cosine * x + sine * y, cosine * y - sine * x, log_scale, rotation], axis=-1)


def _compute_distances(corrections: Array, yaws: Array) -> Array:
    scaled = corrections / _CORRECTION_UNITS
    scaled[..., ROTATION] *= np.where(np.isnan(yaws), _UNKNOWN_ROTATION_GAIN, 1)
    return np.linalg.norm(scaled, axis=-1)


def select_face_windows(
    mosaic: Frame, windows: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return training windows and their faces, given candidates in order of decreasing score.

    Each face gets its best candidate nearby, and a jittered window if that is not close.
    """
    faces = mosaic.faces
    distances = _compute_distances(compute_corrections(windows[:, None], faces), faces[:, YAW])
    is_near = distances < _MAX_REGRESSION_DISTANCE
    is_best = is_near & (np.cumsum(is_near, axis=0) == 1)
    window_indices, face_indices = np.nonzero(is_best)
    missed = faces[~(is_best & (distances < _MAX_POSITIVE_DISTANCE)).any(axis=0)]
    jitter = rng.normal(0, _JITTER_STD, (len(missed), 4)) * _CORRECTION_UNITS
    jitter[:, :ROTATION] *= missed[:, SIDE, None]
    jittered = np.column_stack([missed[:, :SCORE] + jitter, np.zeros(len(missed))])
    return np.vstack([windows[window_indices], jittered]), np.vstack([faces[face_indices], missed])


def _fit_corrections(features: MirroredFeatures, samples: StageSamples) -> Array:
    """Return the coefficients of the four corrections."""
    corrections, known = samples.corrections, np.flatnonzero(~np.isnan(samples.yaws))
    position = fit_mirrored_regression(
        features,
        np.arange(len(corrections)),
        corrections[:, :ROTATION],
        _MIRROR_SIGNS[:ROTATION],
        _POSITION_COMPONENTS,
    )
    rotation = fit_mirrored_regression(
        features,
        known,
        corrections[known, ROTATION:],
        _MIRROR_SIGNS[ROTATION:],
        _ROTATION_COMPONENTS,
    )
    return np.hstack([position, rotation])


def _fit_scores(
    features: MirroredFeatures, samples: StageSamples, rng: np.random.Generator
) -> Array:
    """Return the coefficients of each view's score."""
    n_faces, n_samples = len(samples.yaws), len(samples.cells)
    yaws = impute_yaws(features, samples.yaws)
    signed_yaws = np.stack([yaws, -yaws])[..., None]
    is_member = (_VIEW_YAWS[:, 0] < signed_yaws) & (signed_yaws < _VIEW_YAWS[:, 1])
    face_weights = np.where(np.isnan(samples.yaws), _SCENE_FACE_WEIGHT, _FACE_WEIGHT)
    face_weights *= _compute_distances(samples.corrections, samples.yaws) < _MAX_POSITIVE_DISTANCE
    weights = np.ones((2, n_samples, len(_VIEW_YAWS)))
    weights[:, :n_faces] = is_member * face_weights[:, None]
    return fit_margin_classifiers(
        features,
        np.tile(np.where(np.arange(n_samples) < n_faces, 1, -1), 2),
        weights.reshape(2 * n_samples, -1),
        rng,
        n_components=_CLASSIFIER_COMPONENTS,
        n_iterations=_N_ITERATIONS,
    )


def train_stage(
    samples: StageSamples, recipe: StageRecipe, rng: np.random.Generator
) -> DetectorStage:
    """Return a stage that passes every window."""
    encoder = train_encoder(samples.cells, samples.yaws, recipe, rng)
    features = encode_cells(encoder, samples.cells)
    scores = recipe.score_weight * _fit_scores(features, samples, rng)
    coef = np.hstack([_fit_corrections(features, samples), scores])
    return DetectorStage(recipe.extent, encoder, coef.astype(np.float16), -np.inf)
