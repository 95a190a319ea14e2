"""Trains the filters and then each stage, and chooses their thresholds on validation scenes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...._kernels.detector.cascade import Pyramid
from ...._utils.validation import Array
from ...detector_model import SCORE, DetectorStage, FaceDetector, FilterBank, choose_min_size
from ..augment import FaceAugmenter
from ..photographs import is_test_scene, load_surroundings
from . import frames as frame_builders
from .filters import train_filters
from .frames import YAW, Frame
from .margin import CELL_QUANTUM, quantize_features
from .recipe import DEFAULT_RECIPE, DetectorRecipe, StageRecipe
from .scenes import Scene, load_scenes, measure_detection_curve
from .stages import StageSamples, compute_corrections, select_face_windows, train_stage

type Step = FilterBank | DetectorStage

# In training, at least this many windows of a validation scene pass each step, so that the later
# stages have enough negative samples.
_MIN_TRAINING_SURVIVORS = 30
# A background window is sampled with the probability of this number over its expected rank among
# the windows of a validation scene.
_ALWAYS_SAMPLED_RANK = 9
_MIN_CANDIDATE_IOU = 0.25  # A mosaic's window with less overlap cannot reach a face.


def is_validation_scene(name: str) -> bool:
    """Return whether the scene file `name` is held out to choose thresholds."""
    return name.startswith("openimages-") and Path(name).stem[-1] in "5678"


def _apply_step(step: Step, pyramid: Pyramid, windows: Array) -> Array:
    if isinstance(step, FilterBank):
        return step.propose_windows(pyramid)
    return step.refine_windows(pyramid, windows)


class _Candidates:
    """Frames, and the windows that the steps so far have left in each."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames, self.windows = frames, [np.empty((0, SCORE + 1))] * len(frames)

    def advance(self, index: int, step: Step) -> tuple[Pyramid, Array]:
        """Apply `step` to one frame, and return its pyramid and its new windows."""
        pyramid = self.frames[index].build_pyramid()
        self.windows[index] = _apply_step(step, pyramid, self.windows[index])
        return pyramid, self.windows[index]

    def rank_scores(self, step: Step) -> Array:
        """Apply `step` to all frames, and return all scores in decreasing order."""
        scores = [self.advance(index, step)[1][:, SCORE] for index in range(len(self.frames))]
        return np.sort(np.concatenate(scores))[::-1]

    def find_threshold(self, ranked_scores: Array, n_survivors: int) -> float:
        """Return the score that `n_survivors` windows of an average frame exceed."""
        return float(ranked_scores[min(n_survivors * len(self.frames), len(ranked_scores) - 1)])


def _collect_samples(
    training: _Candidates,
    step: Step,
    score_ranks: Array,
    recipe: StageRecipe,
    rng: np.random.Generator,
) -> StageSamples:
    """Apply `step` to the training frames, and describe the windows that train the next stage.

    `score_ranks` has a row of increasing scores, and a row of their expected ranks in a scene.
    """
    face_cells, background_cells, corrections, yaws = (list[Array]() for _ in range(4))
    for index, frame in enumerate(training.frames):
        pyramid, windows = training.advance(index, step)
        if is_mosaic := frame.max_ious is None:
            windows = windows[frame.compute_overlaps(windows).max(axis=1) > _MIN_CANDIDATE_IOU]
            training.windows[index] = windows
            windows, faces = select_face_windows(frame, windows, rng)
            corrections.append(compute_corrections(windows, faces))
            yaws.append(faces[:, YAW])
        else:
            ranks = np.interp(windows[:, SCORE], *score_ranks)
            is_sampled = rng.random(len(windows)) * ranks < _ALWAYS_SAMPLED_RANK
            windows = windows[is_sampled & frame.is_background(windows)]
        cells = pyramid.describe_windows(windows, recipe.extent, recipe.n_cells)
        (face_cells if is_mosaic else background_cells).append(
            quantize_features(cells, CELL_QUANTUM)
        )
    return StageSamples(*map(np.concatenate, (face_cells + background_cells, corrections, yaws)))


def train_cascade(
    mosaics: Sequence[Frame],
    scenes: Sequence[Frame],
    validation_scenes: Sequence[Scene],
    recipe: DetectorRecipe,
    rng: np.random.Generator,
) -> FaceDetector:
    """Return a detector trained on the faces of `mosaics` and the background of `scenes`."""
    training = _Candidates([*mosaics, *scenes])
    validation = _Candidates(
        [
            Frame(s.image, choose_min_size(s.image), np.empty((0, YAW + 1)))
            for s in validation_scenes
        ]
    )
    step: Step = train_filters(mosaics, scenes, recipe.filter_score_weight, rng)
    n_survivors, steps = recipe.n_proposals, []
    for stage_recipe in (*recipe.stages, None):
        scores = validation.rank_scores(step)
        steps.append(replace(step, threshold=validation.find_threshold(scores, n_survivors)))
        if stage_recipe is None:
            break
        threshold = validation.find_threshold(scores, max(n_survivors, _MIN_TRAINING_SURVIVORS))
        validation.windows = [rows[rows[:, SCORE] > threshold] for rows in validation.windows]
        score_ranks = np.stack([scores, np.arange(len(scores)) / len(validation_scenes)])[:, ::-1]
        lenient_step = replace(step, threshold=threshold)
        samples = _collect_samples(training, lenient_step, score_ranks, stage_recipe, rng)
        step, n_survivors = train_stage(samples, stage_recipe, rng), stage_recipe.n_survivors
        del samples
    detector = FaceDetector(steps[0], tuple(steps[1:]), 0.0)  # type: ignore[arg-type]
    curve = measure_detection_curve(detector, validation_scenes)
    return replace(detector, threshold=curve.find_threshold(recipe.false_positive_rate))


def build_training_frames(
    data_directory: Path, n_fairface_samples: int, rng: np.random.Generator
) -> tuple[list[Frame], list[Frame], list[Scene]]:
    """Return the mosaics, the frames of the training scenes, and the validation scenes."""
    scene_directory = data_directory / "scenes"
    usable = load_scenes(scene_directory, lambda name: not is_test_scene(name))
    scenes = [scene for scene in usable if not is_validation_scene(scene.name)]
    validation_scenes = [scene for scene in usable if is_validation_scene(scene.name)]
    excluded = {scene.name for scene in validation_scenes}
    augmenter = FaceAugmenter(load_surroundings(scene_directory, exclude=excluded))
    sources = (
        frame_builders.generate_scene_canvases(scenes, augmenter, rng),
        frame_builders.generate_pointing_canvases(data_directory, augmenter, rng),
        frame_builders.generate_fairface_canvases(
            data_directory / "fairface", n_fairface_samples, augmenter, rng
        ),
    )
    mosaics = [frame for source in sources for frame in frame_builders.build_mosaics(source, rng)]
    return mosaics, frame_builders.build_scene_frames(scenes, rng), validation_scenes


def train_detector(data_directory: Path, *, random_state: int = 0) -> FaceDetector:
    """Train the packaged detector. No scene of the test split is read.

    `data_directory` holds fairface/, pointing04/, pointing04-detector-boxes.csv and scenes/.
    """
    rng = np.random.default_rng(random_state)
    frames = build_training_frames(data_directory, DEFAULT_RECIPE.n_fairface_samples, rng)
    return train_cascade(*frames, DEFAULT_RECIPE, rng)
