"""Recipes: the settings from which a pose model's stages are trained."""

from dataclasses import dataclass, field, replace
from typing import Any

from .._utils.validation import Array
from .hog import Descriptor, PyramidHOG
from .model import AlignmentParams
from .windows import cross, grid


@dataclass(frozen=True, eq=False)
class StageRecipe:
    """How one stage is trained.

    Attributes
    ----------
    descriptor : PyramidHOG or PoseIndexedHOG
    n_components : int
        Of the regressor.
    gamma : float or None
        Of the RBF kernel. None selects linear PLS.
    relative_gamma : bool
        Whether `gamma` is in units of KernelPLS's "scale".
    n_projection_components : int
        Of the projection before the regressor; 0 for none.
    ssmr : dict or None
        If given, the projection is SSMR with these parameters. Otherwise it is PLS.
    n_landmarks : int or None
        None selects the exact kernel.
    target_sample_count : int
        Each image gives as many windows as bring the total nearest to this count.
    shift_std, log_scale_std : float
        The standard deviations of a perturbed window's shift, in box sides, and log scale.
    log_scale_bias : float
        The mean log scale, in standard deviations.
    rotation_std, angle_std : float
        The standard deviations of its in-plane rotation and of its pose angles, in degrees.
    cascade_fraction : float
        The fraction of windows that come from the earlier stages. The others are perturbed labels.
    symmetric : bool
        Whether to fit a SymmetricKernelMap, if the labels allow flips. It needs `gamma`,
        `n_projection_components` and `n_landmarks`.
    n_epochs : int
        The passes over the samples in which a symmetric stage optimizes its landmarks.
    layer_sizes : tuple of int
        The pairs of filters in each RectifierLayer before a symmetric stage's projection. The first
        layer filters patches of the descriptor, and the others, at least one, are dense. They need
        `n_epochs`, and some hundred thousand samples.
    """

    descriptor: Descriptor
    n_components: int
    gamma: float | None = None
    relative_gamma: bool = True
    n_projection_components: int = 0
    ssmr: dict[str, Any] | None = None
    n_landmarks: int | None = None
    target_sample_count: int = 0
    shift_std: float = 0
    log_scale_std: float = 0
    log_scale_bias: float = 0
    rotation_std: float = 0
    angle_std: float = 0
    cascade_fraction: float = 0
    symmetric: bool = False
    n_epochs: int = 0
    layer_sizes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Recipe:
    """How a pose model is trained. PoseModel documents the attributes that it shares.

    Attributes
    ----------
    horizontal_flip : bool
        Whether to learn from mirror images too, if the labels allow it.
    max_label_components : int
        Of the label distribution; 0 regresses the angles themselves.
    decoding_exponent : float
        See LabelDistributionEncoder.
    alignment : AlignmentParams
        Training sets `box_aspect` and `rotated` from the labels.
    discrete_decoding_exponent : float or None
        Replaces `decoding_exponent` if every label is a pose of the distribution's grid. A higher
        one draws estimates towards those poses, which suits test poses on the same grid.
    """

    pose_regressor: StageRecipe
    box_regressors: tuple[StageRecipe, ...] = ()
    windows: Array = field(default_factory=grid)
    n_averaged_windows: int = 1
    horizontal_flip: bool = False
    max_label_components: int = 0
    decoding_exponent: float = 16
    refiners: tuple[StageRecipe, ...] = ()
    alignment: AlignmentParams = field(default_factory=AlignmentParams)
    discrete_decoding_exponent: float | None = None

    @property
    def stages(self) -> tuple[StageRecipe, ...]:
        """All stages, in the order in which they run."""
        return (*self.box_regressors, self.pose_regressor, *self.refiners)


def make_local_hog(cells: int, bins: int, size: int, *scales: float) -> PyramidHOG:
    """Return a one-level descriptor with signed orientations and local normalization."""
    options = {"signed": True, "smooth": True, "root": True, "square": True, "shared": False}
    return PyramidHOG((cells,), bins, size=size, norm="local", scales=scales, **options)


_BOX_REGRESSORS = tuple(
    StageRecipe(
        make_local_hog(8, 8, 32, scale),
        n_components=60,
        gamma=0.8,
        n_projection_components=64,
        n_landmarks=384,
        target_sample_count=30_000,
        shift_std=shift_std,
        log_scale_std=log_scale_std,
        log_scale_bias=log_scale_bias,
        rotation_std=rotation_std,
        cascade_fraction=0.3,
        symmetric=True,
    )
    for scale, shift_std, log_scale_std, log_scale_bias, rotation_std in [
        (1.8, 0.25, 0.32, 0.5, 16),
        (1.5, 0.18, 0.25, 0.5, 12),
        (1.6, 0.11, 0.16, 0.3, 8),
        (1.6, 0.05, 0.09, 0.2, 5),
    ]
)
_POSE_REGRESSOR = StageRecipe(
    make_local_hog(8, 12, 36, 0.9, 1.6),
    n_components=200,
    gamma=0.5,
    shift_std=0.04,
    log_scale_std=0.05,
    rotation_std=3,
    cascade_fraction=0.3,
)
_FAST = Recipe(
    replace(
        _POSE_REGRESSOR,
        n_projection_components=128,
        n_landmarks=768,
        target_sample_count=24_000,
        cascade_fraction=0.6,
        symmetric=True,
    ),
    _BOX_REGRESSORS,
    windows=cross(0),
    n_averaged_windows=2,
    horizontal_flip=True,
    max_label_components=40,
    alignment=AlignmentParams(initial_box_radius=0.25),
)

RECIPES = {
    "fast": _FAST,
    "accurate": replace(
        _FAST,
        pose_regressor=replace(
            _POSE_REGRESSOR,
            descriptor=make_local_hog(8, 12, 48, 0.85, 1.2, 2),
            n_components=300,
            target_sample_count=4500,
        ),
        max_label_components=64,
        decoding_exponent=20,
        discrete_decoding_exponent=50,
    ),
    "ssmr": replace(
        _FAST,
        pose_regressor=replace(
            _POSE_REGRESSOR,
            n_components=150,
            n_projection_components=20,
            ssmr={"alpha": 0.009},
            n_landmarks=768,
            target_sample_count=4500,
        ),
    ),
    "paper": Recipe(StageRecipe(PyramidHOG(), 40, 200.0, relative_gamma=False)),
    "paper-linear": Recipe(StageRecipe(PyramidHOG(), 25)),
}
