"""The settings of the packaged detector."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StageRecipe:
    """The sizes of one stage. `PatchEncoder` and `DetectorStage` define most of the fields."""

    extent: float
    n_cells: int
    patch_size: int
    n_components: int
    n_landmarks: int
    pool_size: int
    pool_stride: int
    score_weight: float  # Of the stage's score, in the sum over all stages.
    n_survivors: int  # The mean number of windows that pass, in a validation scene.


@dataclass(frozen=True)
class DetectorRecipe:
    """The sizes of a detector and of its training set."""

    stages: tuple[StageRecipe, ...]
    n_fairface_samples: int
    filter_score_weight: float
    n_proposals: int  # The mean number in a validation scene.
    false_positive_rate: float  # Per validation scene. It determines the final threshold.


# Two cheap stages align and reject. The others differ in extent and resolution, so that their
# errors are partly independent: the face, the head and shoulders, the inner face, and the head.
DEFAULT_RECIPE = DetectorRecipe(
    stages=(
        StageRecipe(1.25, 8, 4, 32, 128, 3, 1, score_weight=0.3, n_survivors=40),
        StageRecipe(1.35, 10, 4, 48, 256, 3, 2, score_weight=0.7, n_survivors=15),
        StageRecipe(1.2, 12, 5, 64, 512, 4, 2, score_weight=1.0, n_survivors=9),
        StageRecipe(2.0, 12, 4, 48, 256, 3, 2, score_weight=0.8, n_survivors=7),
        StageRecipe(1.05, 14, 4, 64, 384, 5, 2, score_weight=1.0, n_survivors=6),
        StageRecipe(1.55, 14, 5, 64, 384, 4, 2, score_weight=1.0, n_survivors=6),
    ),
    n_fairface_samples=22_000,
    filter_score_weight=0.15,
    n_proposals=150,
    false_positive_rate=0.1,
)
