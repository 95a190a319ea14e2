"""Cross-validated pose errors, for a random split and a subject-independent split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.pipeline import make_pipeline

from .._utils.validation import Array, check_choice, check_integer
from ..datasets import Faces
from ..vision.hog import PyramidHOG
from ..vision.images import ImageFiles, Progress, map_images
from ..vision.pose import PoseEstimator
from ..vision.recipes import RECIPES, Recipe
from ..vision.windows import cross, transform_boxes

# The values of Row.condition.
LABELED = "labelled boxes"
SNAPPED = "labelled boxes, snapped"
SHIFTED = "shifted by 20%"
BAGS = "41-window bags"
PERTURBED = "rough boxes"
DETECTED = "detector's boxes"

_MAX_CACHE_BYTES = 2**30
_MAX_CLASS_COUNT = 40  # An angle with more distinct labels is continuous, and has no accuracy.
_N_PCR_COMPONENTS = 25
_SHIFT_FRACTION = 0.2
_PERTURBATION_BOUNDS = ([-0.3, -0.3, 0.8], [0.3, 0.3, 1.2])  # Of (dx, dy, scale).
# Pairs of a condition and the predicted angles of the test samples.
type _Predictions = Iterator[tuple[str, Array]]


def _create_ssmr_variant(**ssmr_params: Any) -> Recipe:
    recipe = RECIPES["ssmr"]
    stage = recipe.pose_regressor
    return replace(
        recipe, pose_regressor=replace(stage, ssmr={**(stage.ssmr or {}), **ssmr_params})
    )


_RECIPES = {
    **RECIPES,
    "ssmr-unbiased": _create_ssmr_variant(biased=False),
    "ssmr-no-l1": _create_ssmr_variant(alpha=0),
}
# Regressors on the paper's features, as functions of the number of training samples.
_BASELINES: dict[str, Callable[[int], Any]] = {
    "pcr": lambda n_samples: make_pipeline(
        PCA(min(_N_PCR_COMPONENTS, n_samples), random_state=0), LinearRegression()
    ),
    "least-squares": lambda n_samples: LinearRegression(),
}
METHODS = (*_RECIPES, *_BASELINES)


@dataclass
class Row:
    """The held-out predictions of one method under one test condition.

    Attributes
    ----------
    method : str
        One of `METHODS`.
    condition : str
        The boxes that the method was tested on.
    predictions : dict of str to ndarray of shape (n_faces, n_angles)
        The predicted angles for each split. They are NaN where a face has no box.

    Examples
    --------
    >>> Row("paper", "labelled boxes").predictions
    {}
    """

    method: str
    condition: str
    predictions: dict[str, Array] = field(default_factory=dict)


class Experiment:
    """Cross-validates pose methods on labeled faces.

    Parameters
    ----------
    faces : Faces
        The labeled faces. Each needs a box.
    folds : int, default=5
        The number of folds of each split.
    detected : ndarray of shape (n_faces, 4) or None, default=None
        Additional test boxes, such as a detector's, with NaN for a face that has none.

    Attributes
    ----------
    splits : dict of str to list of (train_indices, test_indices)
        "random" is a shuffled KFold with seed 0, so each test person is also in training.
        "unseen" is a GroupKFold by person, and exists if at least two people are known.

    Examples
    --------
    >>> import numpy as np
    >>> from importlib.resources import files
    >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 8)
    >>> shifts = np.linspace(-20, 20, 8)[:, None]
    >>> faces = Faces(images, [178, 74, 92, 100] + shifts * [1, 0, 0, 0], shifts, None)
    >>> experiment = Experiment(faces, folds=2)
    >>> (row,) = experiment.run("pcr")
    >>> errors, accuracy = experiment.compute_errors(row.predictions["random"])
    >>> row.condition, errors.shape
    ('labelled boxes', (1,))
    """

    def __init__(self, faces: Faces, folds: int = 5, detected: Array | None = None) -> None:
        self.faces, self.detected = faces, detected
        if len(faces) < 2 * check_integer("folds", folds, 2):
            raise ValueError(f"{folds} folds need at least {2 * folds} faces, got {len(faces)}.")
        if np.isnan(faces.boxes).any():
            raise ValueError("Some faces have no box. Call faces.detect_missing_boxes first.")
        splitter = KFold(folds, shuffle=True, random_state=0)
        self.splits = {"random": list(splitter.split(faces.boxes))}
        subject_count = 0 if faces.subjects is None else len(np.unique(faces.subjects))
        if subject_count > 1:
            splitter = GroupKFold(min(folds, subject_count))
            self.splits["unseen"] = list(splitter.split(faces.boxes, groups=faces.subjects))
        self._files = ImageFiles(faces.images.paths, grey=True)
        self._cached_images: list[Array] | None = None
        self._image_sizes = np.zeros((len(faces), 2))  # Width and height.

    def read_images(self, progress: Progress = None) -> None:
        """Validate every image and box, and cache the images if they fit in 1 GB.

        Parameters
        ----------
        progress : callable or None, default=None
            Called with the number of images that were read since the last call.

        Examples
        --------
        >>> from importlib.resources import files
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 4)
        >>> yaw = np.array([[0.0], [15], [30], [45]])
        >>> experiment = Experiment(Faces(images, yaw + [150, 50, 90, 90], yaw, None), folds=2)
        >>> counts = []
        >>> experiment.read_images(counts.append)
        >>> sum(counts)
        4
        """
        byte_count, hog = 0, PyramidHOG()

        def validate_image(index: int, image: Array) -> Any:
            nonlocal byte_count
            hog.describe(image, self.faces.boxes[index])
            byte_count += image.nbytes
            self._image_sizes[index] = image.shape[1::-1]
            return image if byte_count <= _MAX_CACHE_BYTES else None

        images = map_images(validate_image, self._files, progress)
        self._cached_images = images if all(image is not None for image in images) else None

    def get_images(self, indices: Array) -> Sequence[Array]:
        """Return the gray images of some faces.

        Parameters
        ----------
        indices : ndarray of int
            The faces.

        Returns
        -------
        sequence of ndarray
            The cached images, or a sequence that reads their files.

        Examples
        --------
        >>> from importlib.resources import files
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 4)
        >>> yaw = np.array([[0.0], [15], [30], [45]])
        >>> experiment = Experiment(Faces(images, yaw + [150, 50, 90, 90], yaw, None), folds=2)
        >>> experiment.get_images(np.array([3]))[0].shape
        (512, 512)
        """
        if self._cached_images is None:
            return self._files[indices]
        return [self._cached_images[index] for index in indices]

    def compute_features(
        self, hog: PyramidHOG, indices: Array | None = None, windows: Array | None = None
    ) -> Array:
        """Compute the HOG features of windows around the labeled boxes.

        Parameters
        ----------
        hog : PyramidHOG
            The descriptor.
        indices : ndarray of int or None, default=None
            The faces. None is all of them.
        windows : ndarray of shape (n_windows, 3) or None, default=None
            Rows of (dx, dy, scale). None is the labeled box alone.

        Returns
        -------
        ndarray of shape (n_faces, n_windows, n_features)
            The float32 features.

        Examples
        --------
        >>> from importlib.resources import files
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 4)
        >>> yaw = np.array([[0.0], [15], [30], [45]])
        >>> experiment = Experiment(Faces(images, yaw + [150, 50, 90, 90], yaw, None), folds=2)
        >>> experiment.compute_features(PyramidHOG(), windows=cross()).shape
        (4, 41, 640)
        """
        indices = np.arange(len(self.faces)) if indices is None else indices
        windows = cross(0) if windows is None else windows
        boxes = transform_boxes(self.faces.boxes[indices, None], windows)

        def describe_image(index: int, image: Array) -> Array:
            return hog.describe(image, boxes[index], check=False)

        return np.array(map_images(describe_image, self.get_images(indices)))

    @cached_property
    def paper_features(self) -> Array:
        """The paper's 640 features of each labeled box."""
        return self.compute_features(PyramidHOG())[:, 0].astype(np.float64)

    def _perturb_boxes(self, offsets: Array) -> Array:
        """Return the transformed boxes, clipped so that they still overlap their images."""
        boxes = transform_boxes(self.faces.boxes, offsets)
        sizes = np.maximum(boxes[:, 2:], 2)
        return np.hstack([boxes[:, :2].clip(1 - sizes, self._image_sizes - 1), sizes])

    def _predict_paper_conditions(self, model: PoseEstimator, test: Array) -> _Predictions:
        images, boxes = self.get_images(test), self.faces.boxes
        yield LABELED, model.predict(images, boxes[test], align=False)
        shifts = cross(1, _SHIFT_FRACTION)[1 + np.arange(len(boxes)) % 4]
        yield SHIFTED, model.predict(images, self._perturb_boxes(shifts)[test], align=False)
        model.windows = cross()
        yield BAGS, model.predict(images, boxes[test])

    def _predict_aligned_conditions(self, model: PoseEstimator, test: Array) -> _Predictions:
        images, boxes = self.get_images(test), self.faces.boxes
        angles = model.predict(images, boxes[test])
        yield LABELED, angles
        yield SNAPPED, model.snap_angles(angles)
        offsets = np.random.default_rng(0).uniform(*_PERTURBATION_BOUNDS, (len(boxes), 3))
        yield PERTURBED, model.predict(images, self._perturb_boxes(offsets)[test])
        if self.detected is not None:
            has_box, angles = np.isfinite(self.detected[test, 0]), np.full_like(angles, np.nan)
            indices = test[has_box]
            angles[has_box] = model.predict(self.get_images(indices), self.detected[indices])
            yield DETECTED, angles

    def _predict_fold(self, method: str, train: Array, test: Array) -> _Predictions:
        boxes, angles = self.faces.boxes[train], self.faces.angles[train]
        if method in _BASELINES:
            baseline = _BASELINES[method](len(train)).fit(self.paper_features[train], angles)
            yield LABELED, baseline.predict(self.paper_features[test])
            return
        model = PoseEstimator(_RECIPES[method]).fit(self.get_images(train), boxes, angles)
        if method.startswith("paper"):
            yield from self._predict_paper_conditions(model, test)
        else:
            yield from self._predict_aligned_conditions(model, test)

    def run(self, method: str, progress: Progress = None) -> list[Row]:
        """Cross-validate a method on every split.

        Parameters
        ----------
        method : str
            One of `METHODS`.
        progress : callable or None, default=None
            Called with 1 after each fold.

        Returns
        -------
        list of Row
            The held-out predictions under each test condition.

        Examples
        --------
        >>> from importlib.resources import files
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 4)
        >>> yaw = np.array([[0.0], [15], [30], [45]])
        >>> experiment = Experiment(Faces(images, yaw + [150, 50, 90, 90], yaw, None), folds=2)
        >>> [row.condition for row in experiment.run("paper-linear")]
        ['labelled boxes', 'shifted by 20%', '41-window bags']
        """
        check_choice("method", method, METHODS)
        if not self._image_sizes.all():
            self.read_images()
        rows: dict[str, Row] = {}
        for split, folds in self.splits.items():
            for train, test in folds:
                for condition, angles in self._predict_fold(method, train, test):
                    predictions = rows.setdefault(condition, Row(method, condition)).predictions
                    predictions.setdefault(split, np.empty(self.faces.angles.shape))[test] = angles
                if progress is not None:
                    progress(1)
        return list(rows.values())

    def compute_errors(self, predictions: Array) -> tuple[Array, Array | None]:
        """Compare predictions with the labels.

        Parameters
        ----------
        predictions : ndarray of shape (n_faces, n_angles)
            Predicted angles. Rows of NaN are skipped.

        Returns
        -------
        mean_absolute_error : ndarray of shape (n_angles,)
            In degrees.
        accuracy : ndarray of shape (n_angles,) or None
            The fraction of predictions whose nearest label is the true one, if the labels lie
            on a grid.

        Examples
        --------
        >>> from importlib.resources import files
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"] * 4)
        >>> yaw = np.array([[0.0], [15], [30], [45]])
        >>> experiment = Experiment(Faces(images, yaw + [150, 50, 90, 90], yaw, None), folds=2)
        >>> experiment.compute_errors(yaw + 2)
        (array([2.]), array([1.]))
        """
        has_prediction = np.isfinite(predictions[:, 0])
        predictions = predictions[has_prediction]
        errors = np.abs(predictions - self.faces.angles[has_prediction])
        grids = [np.unique(labels) for labels in self.faces.angles.T]
        if max(map(len, grids)) > _MAX_CLASS_COUNT:
            return errors.mean(axis=0), None
        nearest_distances = [
            np.abs(column[:, None] - grid).min(axis=1)
            for column, grid in zip(predictions.T, grids, strict=True)
        ]
        return errors.mean(axis=0), (errors <= np.transpose(nearest_distances)).mean(axis=0)
