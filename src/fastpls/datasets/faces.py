"""A set of labeled faces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.validation import Array
from ..vision.images import ImageFiles, Progress, check_image, run_detector


@dataclass(frozen=True, eq=False)
class Faces:
    """Labeled faces, one for each image.

    Attributes
    ----------
    images : sequence of ndarray
        Reads each file when it is indexed. `images.paths` lists the files.
    boxes : ndarray of shape (n, 4)
        x, y, width and height, or NaN where the labels have no box.
    angles : ndarray of shape (n, 1 to 3)
        Yaw, pitch and roll in degrees.
    subjects : ndarray of shape (n,) or None
        The identifier of each person, if known.

    Examples
    --------
    >>> import numpy as np
    >>> len(Faces(ImageFiles(["a.png"]), np.array([[0, 0, 9, 9]]), np.array([[30.0]]), None))
    1
    """

    images: ImageFiles
    boxes: Array
    angles: Array
    subjects: Array | None

    def __len__(self) -> int:
        return len(self.boxes)

    def detect_missing_boxes(
        self, detector: Callable[[Array], Any], progress: Progress = None
    ) -> Faces:
        """Give each face that has no box the largest box that a detector finds in its image.

        Parameters
        ----------
        detector : callable
            A function from an image to rows of (x, y, width, height), such as `detect_faces`.
            It is called on one thread.
        progress : callable or None, default=None
            Called with 1 after each image that had no box.

        Returns
        -------
        Faces
            A copy without the images in which the detector finds no face.

        Examples
        --------
        >>> import numpy as np
        >>> from importlib.resources import files
        >>> from fastpls import detect_faces
        >>> images = ImageFiles([files("skimage.data") / "astronaut.png"])
        >>> faces = Faces(images, np.full((1, 4), np.nan), np.zeros((1, 3)), None)
        >>> np.isfinite(faces.detect_missing_boxes(detect_faces).boxes)
        array([[ True,  True,  True,  True]])
        """
        boxes = self.boxes.copy()
        # Sequential, because detectors such as OpenCV's are not thread-safe.
        for index in np.flatnonzero(np.isnan(boxes[:, 0])).tolist():
            detections = run_detector(detector, check_image(self.images[index]))
            if len(detections):
                boxes[index] = detections[detections[:, 2:].prod(axis=1).argmax()]
            if progress is not None:
                progress(1)
        has_box = ~np.isnan(boxes[:, 0])
        subjects = None if self.subjects is None else self.subjects[has_box]
        return Faces(self.images[has_box], boxes[has_box], self.angles[has_box], subjects)
