"""A multi-view face detector that needs no download."""

from functools import cache
from importlib.resources import as_file, files
from typing import Any

import numpy as np

from .._io.persistence import load
from .._utils.validation import Array, check_bool, check_real
from .detector_model import FaceDetector, choose_min_size
from .images import check_image

DETECTOR_FILE_NAME = "detector.fastpls"


@cache
def load_pretrained_detector() -> FaceDetector:
    """Return the detector that the package includes."""
    with as_file(files(__package__) / DETECTOR_FILE_NAME) as path:
        return load(path)


def detect_faces(image: Any, *, min_size: float | None = None, bgr: bool = False) -> Array:
    """Find the faces in an image, from frontal to profile and rotated by up to about 40 degrees.

    The function is thread-safe. It runs on the calling thread, and its kernels release the GIL.

    Parameters
    ----------
    image : array-like or PIL.Image.Image
        Pixels of shape (height, width) or (height, width, 1 to 4 channels), of any numeric type.
    min_size : float, optional
        The width in pixels of the smallest face to search for. Values under 16 act as 16. The
        time is proportional to the image's area divided by the square of `min_size`. The default
        is 1.25 times the square root of the longer side, and at least 24: 32 pixels for
        640 x 480, 55 for 1920 x 1080, and 79 for 4000 x 3000.
    bgr : bool, default=False
        Whether the channels are in OpenCV's order.

    Returns
    -------
    ndarray of shape (n_faces, 4)
        Boxes (x, y, width, height) in pixels, largest first. Each spans the forehead to the chin,
        and is clipped to the image. A box can be up to 20% narrower than `min_size`.

    Raises
    ------
    ValueError
        If `image` is not an image or has non-finite pixels, if `min_size` is not positive, or if
        the search would cover more than 150 million pixels.

    Examples
    --------
    >>> from skimage.data import astronaut
    >>> from fastpls import detect_faces
    >>> detect_faces(astronaut()).shape
    (1, 4)
    >>> detect_faces(astronaut(), min_size=200).shape
    (0, 4)
    """
    pixels = check_image(image)
    min_size = choose_min_size(pixels) if min_size is None else check_real("min_size", min_size)
    bgr = check_bool("bgr", bgr)
    detector = load_pretrained_detector()
    boxes, scores = detector.score_faces(pixels, min_size, bgr=bgr)
    boxes = boxes[scores > detector.threshold]
    return boxes[np.argsort(-boxes[:, 2] * boxes[:, 3], kind="stable")]
