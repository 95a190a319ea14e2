"""PoseEstimator."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._io.persistence import load
from .._kernels.vision.pipeline import PosePipeline
from .._utils.validation import Array, as_float64_array, check_choice
from .images import Progress, check_boxes, check_image, map_images, run_detector
from .labels import check_angle_units
from .model import PoseModel
from .recipes import RECIPES, Recipe
from .result import PoseResult
from .windows import check_windows

PRETRAINED_PATH = Path(__file__).with_name("pretrained.fastpls")
type Detector = Callable[[Array], Any]


class PoseEstimator:
    """Head pose from an image and an approximate face box. A fitted one is thread-safe.

    Parameters
    ----------
    recipe : {"fast", "accurate", "ssmr", "paper", "paper-linear"} or Recipe
        How `fit` trains the model.
    windows : array-like of shape (n_windows, 3) or None
        The candidates among which the least residual chooses, as (dx, dy, scale), in place of the
        recipe's. See `fastpls.vision.windows`. They can be changed after fitting.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> from fastpls import PoseEstimator
    >>> result = PoseEstimator.pretrained().estimate(astronaut(), (160, 50, 120, 130))
    >>> result.angles.shape
    (1, 3)
    """

    _pipeline_cache: tuple[PoseModel, Any, PosePipeline] | None = None

    def __init__(self, recipe: str | Recipe = "fast", *, windows: Any = None) -> None:
        self.recipe = recipe
        self.windows = windows
        self._model: PoseModel | None = None
        self._get_recipe()

    def __repr__(self) -> str:
        return f"PoseEstimator(recipe={self.recipe!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pipeline_cache"}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the constructor's parameters.

        Parameters
        ----------
        deep : bool
            Ignored; scikit-learn's `clone` passes it.

        Returns
        -------
        dict

        Examples
        --------
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator().get_params()
        {'recipe': 'fast', 'windows': None}
        """
        return {"recipe": self.recipe, "windows": self.windows}

    def set_params(self, **params: Any) -> Self:
        """Set the constructor's parameters.

        Parameters
        ----------
        **params
            `recipe` or `windows`.

        Returns
        -------
        self

        Examples
        --------
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator().set_params(recipe="paper")
        PoseEstimator(recipe='paper')
        """
        for name, value in params.items():
            setattr(self, check_choice("A parameter", name, self.get_params()), value)
        return self

    @classmethod
    def pretrained(cls) -> PoseEstimator:
        """Load the model in the package, which gives yaw, pitch and roll.

        It was trained on FairFace; see CREDITS.md beside this module. Its boxes are squares whose
        side is the distance from forehead to chin.

        Returns
        -------
        PoseEstimator
            Its `recipe` is the Recipe that it was trained with.

        Examples
        --------
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator.pretrained().n_angles_
        3
        """
        return load(PRETRAINED_PATH)

    def _get_recipe(self) -> Recipe:
        if isinstance(self.recipe, Recipe):
            return self.recipe
        return RECIPES[check_choice("recipe", self.recipe, RECIPES)]

    def _get_fitted_model(self) -> PoseModel:
        if self._model is None:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError("Call fit first, or use PoseEstimator.pretrained().")
        return self._model

    @property
    def n_angles_(self) -> int:
        """The number of angles that the fitted model gives: 1, 2 or 3."""
        return self._get_fitted_model().training_poses.shape[1]

    def _get_compiled_pipeline(self) -> PosePipeline:
        cache, model, windows = self._pipeline_cache, self._get_fitted_model(), self.windows
        if cache is None or cache[0] is not model or cache[1] is not windows:
            pipeline = model.compile(check_windows(model.windows if windows is None else windows))
            cache = self._pipeline_cache = (model, windows, pipeline)
        return cache[2]

    def _validate_fitted_state(self) -> None:
        """Raise unless this is a complete, fitted model."""
        self._pipeline_cache = None
        result = self.estimate(np.eye(8), (0, 0, 8, 8))
        if not np.isfinite([*self.snap_angles(result.angles)[0], *result.confidence]).all():
            raise ValueError("The pose model holds values that are not finite.")

    def count_training_passes(self) -> int:
        """Count how many times `fit` reads each image.

        Returns
        -------
        int
            The counts that `fit` passes to `progress` sum to this times the number of images.

        Examples
        --------
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator("paper").count_training_passes()
        2
        """
        return 1 + len(self._get_recipe().stages)

    def fit(
        self, images: Any, boxes: Any, angles: Any, *, bgr: bool = False, progress: Progress = None
    ) -> Self:
        """Train on one labeled face in each image.

        Parameters
        ----------
        images : sequence of n_images arrays
            Gray, RGB or RGBA pixels.
        boxes : array-like of shape (n_images, 4)
            Rows of (x, y, width, height), in pixels.
        angles : array-like of shape (n_images,) or (n_images, n_angles)
            Yaw[, pitch[, roll]] in degrees.
        bgr : bool
            Whether the channels are in OpenCV's order.
        progress : callable or None
            Called with each further count of images read; see `count_training_passes`.

        Returns
        -------
        self

        Examples
        --------
        >>> import numpy as np
        >>> from fastpls import PoseEstimator
        >>> images = np.random.default_rng(0).random((8, 64, 64))
        >>> yaw = np.linspace(-60, 60, 8)
        >>> PoseEstimator("paper-linear").fit(images, [(8, 8, 48, 48)] * 8, yaw).n_angles_
        1
        """
        from ._training.trainer import Trainer

        images, boxes = _check_images_and_boxes(images, boxes)
        angles = _check_training_angles(angles, len(boxes))
        if self.windows is not None:
            check_windows(self.windows)
        trainer = Trainer(self._get_recipe(), images, boxes, angles, bgr=bgr, progress=progress)
        self._model = trainer.fit()
        return self

    def estimate(
        self,
        image: Any,
        boxes: Any | Detector,
        align: bool = True,
        snap: bool = False,
        *,
        bgr: bool = False,
    ) -> PoseResult:
        """Estimate the pose of every face in one image.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            Gray, RGB or RGBA pixels, of any numeric type and range.
        boxes : array-like of shape (4,) or (n_faces, 4 or more), None, or callable
            Rows that start with (x, y, width, height), in pixels; None for no faces; or a
            detector, which is called with the image in RGB order and returns either.
        align : bool
            If false, the search for the face is skipped and each box is returned as it is. It
            must then be like the training boxes.
        snap : bool
            Whether to apply `snap_angles`.
        bgr : bool
            Whether the channels are in OpenCV's order.

        Returns
        -------
        PoseResult

        Examples
        --------
        >>> from skimage.data import astronaut
        >>> from fastpls import PoseEstimator
        >>> result = PoseEstimator.pretrained().estimate(astronaut(), (160, 50, 120, 130))
        >>> result.confidence > 0.5
        array([ True])
        """
        pixels = check_image(image)
        rows = run_detector(boxes, pixels, bgr=bgr) if callable(boxes) else check_boxes(boxes)
        pipeline = self._get_compiled_pipeline()
        result = _build_result(pipeline.estimate(pixels, rows, bgr=bgr, align=align))
        if snap:
            result.angles = self.snap_angles(result.angles)
        return result

    def track(self, image: Any, previous: PoseResult, *, bgr: bool = False) -> PoseResult:
        """Update the estimates of an earlier video frame, at a fraction of `estimate`'s cost.

        Only the last stages run. A face that jumped, or whose confidence is low, gets a full
        estimate too.

        Parameters
        ----------
        image : array-like of shape (height, width) or (height, width, n_channels)
            The new frame.
        previous : PoseResult
            A result of this estimator. Its `boxes` may be moved by the expected motion.
        bgr : bool
            Whether the channels are in OpenCV's order.

        Returns
        -------
        PoseResult
            One row for each row of `previous`.

        Examples
        --------
        >>> import numpy as np
        >>> from skimage.data import astronaut
        >>> from fastpls import PoseEstimator
        >>> model, frame = PoseEstimator.pretrained(), astronaut()
        >>> first = model.estimate(frame, (160, 50, 120, 130))
        >>> second = model.track(np.roll(frame, 6, axis=1), first)
        >>> bool(4 < second.boxes[0, 0] - first.boxes[0, 0] < 8)
        True
        """
        if previous.states is None:
            return self.estimate(image, previous.boxes, bgr=bgr)
        pixels, boxes = check_image(image), check_boxes(previous.boxes)
        pipeline = self._get_compiled_pipeline()
        return _build_result(pipeline.track(pixels, boxes, previous.states, bgr=bgr))

    def predict(
        self,
        images: Any,
        boxes: Any,
        align: bool = True,
        snap: bool = False,
        *,
        bgr: bool = False,
        progress: Progress = None,
    ) -> Array:
        """Estimate the angles of one face in each image, on several threads.

        Parameters
        ----------
        images : sequence of n_images arrays
        boxes : array-like of shape (n_images, 4)
        align, snap, bgr : bool
            As for `estimate`.
        progress : callable or None
            Called with each further count of images done.

        Returns
        -------
        ndarray of shape (n_images, n_angles)

        Examples
        --------
        >>> from skimage.data import astronaut
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator.pretrained().predict([astronaut()] * 2, [(160, 50, 120, 130)] * 2).shape
        (2, 3)
        """
        pipeline = self._get_compiled_pipeline()
        images, boxes = _check_images_and_boxes(images, boxes)

        def estimate_angles(index: int, pixels: Array) -> Array:
            return pipeline.estimate(pixels, boxes[index : index + 1], bgr=bgr, align=align)[0]

        angles = np.reshape(map_images(estimate_angles, images, progress), (-1, self.n_angles_))
        return self.snap_angles(angles) if snap else angles

    def snap_angles(self, angles: Any) -> Array:
        """Replace each pose by the nearest training pose, by the sum of absolute differences.

        The pretrained model's poses are the multiples of 15 degrees in its range.

        Parameters
        ----------
        angles : array-like of shape (n_faces, n_angles)

        Returns
        -------
        ndarray of shape (n_faces, n_angles)

        Examples
        --------
        >>> from fastpls import PoseEstimator
        >>> PoseEstimator.pretrained().snap_angles([[41, -3, 12]]).tolist()
        [[45.0, 0.0, 15.0]]
        """
        angles = as_float64_array("angles", angles)
        if angles.ndim != 2 or angles.shape[1] != self.n_angles_:
            raise ValueError(f"angles must be rows of {self.n_angles_}, got shape {angles.shape}.")
        if not np.isfinite(angles).all():
            raise ValueError("angles contains NaN or infinity.")
        return self._get_fitted_model().snap_to_training_poses(angles)


def _build_result(arrays: tuple[Array, Array, Array, Array, Array]) -> PoseResult:
    angles, boxes, confidence, residual, states = arrays
    return PoseResult(angles, boxes, confidence, residual, states=states)


def _check_images_and_boxes(images: Any, boxes: Any) -> tuple[Sequence[Any], Array]:
    boxes = check_boxes(boxes)
    images = images if isinstance(images, (Sequence, np.ndarray)) else list(images)
    if len(images) != len(boxes):
        raise ValueError(
            f"Expected one box for each image, got {len(images)} images and {len(boxes)} boxes. "
            "For the faces of a single image, use estimate."
        )
    return images, boxes


def _check_training_angles(angles: Any, n_images: int) -> Array:
    angles = as_float64_array("angles", angles)
    angles = angles[:, None] if angles.ndim == 1 else angles
    if angles.ndim != 2 or len(angles) != n_images or not 1 <= angles.shape[1] <= 3:
        raise ValueError(f"angles must be {n_images} rows of 1 to 3, got {angles.shape}.")
    if not (np.abs(angles) <= 360).all():
        raise ValueError("angles must be degrees from -360 to 360, with no NaN or infinity.")
    if n_images < 2:
        raise ValueError(f"Fitting needs at least 2 images, got {n_images}.")
    check_angle_units(angles)
    return angles
