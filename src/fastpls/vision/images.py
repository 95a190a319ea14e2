"""Reads image files, and validates images and boxes."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from .._utils import parallel
from .._utils.validation import Array, as_float64_array
from .pixels import MAX_PIXELS

# Called with the number of items that were completed since the last call.
type Progress = Callable[[int], Any] | None

MAX_BOXES = 1_000_000
MAX_IMAGE_SIDE = 65_536
# The compiled kernels read these types in place, with any strides.
_KERNEL_DTYPES = frozenset(np.dtype(name) for name in ("uint8", "uint16", "float32", "float64"))
_ESTIMATED_IMAGE_NS = 1e5
_IMAGES_PER_TASK = 32


def read_image(path: str | os.PathLike[str], *, grey: bool = False) -> Array:
    """Read an image file as a viewer displays it.

    The EXIF orientation is applied, palettes and color spaces are converted, and alpha is
    dropped. HEIC and all formats of Pillow are supported.

    Parameters
    ----------
    path : str or path-like
        The image file.
    grey : bool, default=False
        Whether to convert a color image to its luma.

    Returns
    -------
    ndarray of shape (height, width, 3) or (height, width)
        RGB pixels, or 2-D for a gray image. The dtype is uint8, unless the file has more than
        8 bits a sample.

    Raises
    ------
    ValueError
        If the file is truncated, corrupt, not an image, or has over 150 million pixels.

    Examples
    --------
    >>> from importlib.resources import files
    >>> from fastpls import read_image
    >>> read_image(files("skimage.data") / "astronaut.png").shape
    (512, 512, 3)
    """
    from .decoding import decode_image, open_image

    with open_image(path) as image:
        if grey and image.format == "JPEG":
            image.draft("L", None)  # Skips the chroma planes.
        return decode_image(image, grey=grey)


class ImageFiles(Sequence[Array]):
    """A sequence that reads each image file when it is indexed, so any number fits in memory.

    Parameters
    ----------
    paths : iterable of Path
        The image files.
    grey : bool, default=False
        Passed to `read_image`.

    Examples
    --------
    >>> from importlib.resources import files
    >>> ImageFiles([files("skimage.data") / "astronaut.png"], grey=True)[0].shape
    (512, 512)
    """

    def __init__(self, paths: Iterable[Path], *, grey: bool = False) -> None:
        self.paths = list(paths)
        self.grey = grey

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> Array: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int]) -> ImageFiles: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (int, np.integer)):
            return read_image(self.paths[index], grey=self.grey)
        return ImageFiles([self.paths[i] for i in np.arange(len(self))[index]], grey=self.grey)


def _convert_to_array(image: Any) -> Array:
    from PIL import Image

    from .decoding import decode_image, translate_decoder_errors

    if not isinstance(image, Image.Image):
        return np.asarray(image)
    with translate_decoder_errors(getattr(image, "filename", None) or f"of mode {image.mode}"):
        return decode_image(image)


def check_image(image: Any) -> Array:
    """Return an array or a Pillow image as an array that the kernels read, if possible a view."""
    array = image if type(image) is np.ndarray else _convert_to_array(image)
    shape, has_kernel_dtype = array.shape, array.dtype in _KERNEL_DTYPES
    if not has_kernel_dtype and array.dtype.kind not in "biuf":
        raise ValueError(
            "An image must be an array of numbers or a Pillow image, got "
            f"{type(image).__name__} of {array.dtype}. To load a file, use read_image."
        )
    has_image_axes = len(shape) == 2 or (len(shape) == 3 and 1 <= shape[2] <= 4)
    if not (has_image_axes and 0 < shape[0] <= MAX_IMAGE_SIDE and 0 < shape[1] <= MAX_IMAGE_SIDE):
        raise ValueError(
            "An image must have shape (height, width) or (height, width, 1 to 4 channels), with "
            f"sides of 1 to {MAX_IMAGE_SIDE}, got {shape}."
        )
    if has_kernel_dtype and array.flags.aligned:
        return array
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(f"An image of {array.dtype} may have at most {MAX_PIXELS:,} pixels.")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def check_boxes(boxes: Any) -> Array:
    """Return one box, rows of boxes or None as a contiguous (n, 4) array.

    Columns after x, y, width and height, such as OpenCV's landmarks and score, are dropped. None
    is OpenCV's result for no faces. The kernels validate each box against its image.
    """
    if boxes is None:
        return np.empty((0, 4))
    is_sequence = isinstance(boxes, (list, tuple)) or getattr(boxes, "ndim", 0) > 0
    if is_sequence and len(boxes) > MAX_BOXES:
        raise ValueError(f"At most {MAX_BOXES:,} boxes fit in one call, got {len(boxes):,}.")
    array = as_float64_array("boxes", boxes)
    shape = array.shape
    if shape == (0,):
        return np.empty((0, 4))
    # A vector of 8 or 12 values is more likely flattened boxes than one box with extra columns.
    if len(shape) == 1 and (shape[0] == 4 or shape[0] % 4):
        array = array[None]
    if array.ndim != 2 or array.shape[1] < 4:
        raise ValueError(f"boxes must be rows of (x, y, width, height), got shape {shape}.")
    return array if array.shape[1] == 4 and array.flags.aligned else array[:, :4].copy()


def run_detector(detector: Callable[[Array], Any], pixels: Array, *, bgr: bool = False) -> Array:
    """Return the (n, 4) boxes that `detector` finds in a validated image.

    A detector always receives RGB channel order.
    """
    if bgr and pixels.ndim == 3 and pixels.shape[2] >= 3:
        pixels = np.take(pixels, [2, 1, 0, 3][: pixels.shape[2]], axis=2)
    return check_boxes(detector(pixels))


def map_images[T](
    function: Callable[[int, Array], T], images: Sequence[Any], progress: Progress = None
) -> list[T]:
    """Return `function(index, image)` for each image, in parallel. An error names its image."""

    def process_slice(indices: slice) -> list[T]:
        results = []
        for index in range(indices.start, indices.stop):
            try:
                results.append(function(index, check_image(images[index])))
            except ValueError as error:
                name = images.paths[index] if isinstance(images, ImageFiles) else index
                raise ValueError(f"Image {name}: {error}") from None
        return results

    results: list[T] = []
    if not len(images):
        return results
    with parallel.open_thread_pool(len(images) * _ESTIMATED_IMAGE_NS) as pool:
        for slice_results in pool.map_slices(process_slice, len(images), _IMAGES_PER_TASK):
            results += slice_results
            if progress is not None:
                progress(len(slice_results))
    return results


def convert_to_rgb8(pixels: Array, *, bgr: bool = False) -> Array:
    """Return a validated image as contiguous uint8 RGB.

    Other dtypes are scaled so that the largest value is white, and zero or the most negative
    value is black.
    """
    channels = np.atleast_3d(pixels)
    if channels.shape[2] < 3:
        rgb = channels[..., :1].repeat(3, axis=2)
    else:
        rgb = channels[..., 2::-1] if bgr else channels[..., :3]
    if rgb.dtype != np.uint8:
        black, white = min(float(rgb.min()), 0), float(rgb.max())
        if not np.isfinite(white - black):
            raise ValueError("The image contains NaN or infinity.")
        rgb = ((rgb - black) / (white - black or 1) * 255).round().astype(np.uint8)
    return np.ascontiguousarray(rgb)
