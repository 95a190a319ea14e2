"""Finds the input files of the commands, and validates and writes their output files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from .._io.atomic import check_writable, open_atomic
from .._utils.validation import Array
from ..vision.decoding import open_image
from ..vision.video import has_video_content
from .console import print_message

# fmt: off
_ANIMATION_SUFFIXES = {".gif", ".png", ".apng", ".webp", ".avif", ".avifs"}
_IMAGE_SUFFIXES = _ANIMATION_SUFFIXES | {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".ppm", ".pgm", ".jp2", ".heic",
    ".heif", ".hif",
}
_VIDEO_SUFFIXES = {
    ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".asf", ".mts",
    ".m2ts", ".ts", ".flv", ".3gp", ".3g2", ".ogv", ".vob", ".mxf", ".dv", ".y4m", ".mjpeg",
    ".mjpg", ".h264", ".h265", ".hevc",
}
# These are skipped in a directory. Any other file that cannot be read is reported.
_SIDECAR_SUFFIXES = {
    "", ".txt", ".csv", ".tsv", ".json", ".xml", ".xmp", ".aae", ".md", ".db", ".ini", ".srt",
    ".fastpls",
}
# fmt: on
MEDIA_SUFFIXES = _IMAGE_SUFFIXES | _VIDEO_SUFFIXES
IMAGE_ANNOTATION_SUFFIX, VIDEO_ANNOTATION_SUFFIX = ".pose.png", ".pose.mp4"


def is_video(path: Path) -> bool:
    """Return whether a file is a video or an animated image, as opposed to a still image."""
    suffix = path.suffix.lower()
    if suffix in _VIDEO_SUFFIXES:
        return True
    # Probing would consume a pipe.
    if suffix in _IMAGE_SUFFIXES - _ANIMATION_SUFFIXES or not path.is_file():
        return False
    try:
        with open_image(path) as image:
            has_timeline = image.format in ("GIF", "PNG", "WEBP", "AVIF")
            return has_timeline and getattr(image, "is_animated", False)
    except ValueError, OSError:  # It is reported when the file is read.
        return suffix not in _IMAGE_SUFFIXES and has_video_content(path)


def _get_annotated_name(path: Path) -> str | None:
    """Return the name of the input whose annotation `--draw` would write to `path`, or None."""
    for suffix in (IMAGE_ANNOTATION_SUFFIX, VIDEO_ANNOTATION_SUFFIX):
        if path.name.endswith(suffix):
            return path.name.removesuffix(suffix)
    return None


def _list_directory(directory: Path) -> list[Path]:
    paths: list[Path] = []
    errors: list[OSError] = []
    for parent, child_names, file_names in directory.walk(on_error=errors.append):
        child_names[:] = [name for name in child_names if not name.startswith(".")]
        paths += [parent / name for name in file_names if not name.startswith(".")]
    # A directory that cannot be listed is kept as an input, so that it is reported as a failure.
    media_paths = [Path(error.filename) for error in errors]
    skipped_paths: list[Path] = []
    for path in sorted(paths):
        # An annotation has two media suffixes, as in a.jpg.pose.png.
        is_annotation = Path(_get_annotated_name(path) or "").suffix.lower() in MEDIA_SUFFIXES
        is_skipped = is_annotation or path.suffix.lower() in _SIDECAR_SUFFIXES or path.is_dir()
        (skipped_paths if is_skipped else media_paths).append(path)
    if skipped_paths:
        print_message(
            f"{directory}: skipped {len(skipped_paths):,} files that are not media or are output "
            f"of --draw, such as {skipped_paths[0].name}."
        )
    if not media_paths:
        raise ValueError(f"There are no images or videos in {directory}.")
    return media_paths


def find_media_files(inputs: Sequence[Path]) -> list[Path]:
    """Expand directories recursively, without duplicates and without the output of `--draw`."""
    groups = (_list_directory(path) if path.is_dir() else [path] for path in inputs)
    paths = dict.fromkeys(path for group in groups for path in group)
    names = {path.name for path in paths}  # A shell pattern also matches earlier annotations.
    return [path for path in paths if _get_annotated_name(path) not in names]


def check_output(path: Path, inputs: Iterable[Path | None] = ()) -> None:
    """Raise an error before any work is done if `path` is not writable or is also an input."""
    check_writable(path)
    if path.is_file() and any(file and file.exists() and path.samefile(file) for file in inputs):
        raise ValueError(f"The output {path} is also an input. Specify another file.")


def check_default_output(path: Path) -> Path:
    """Return `path`, an output that the user did not specify, unless it exists."""
    if os.path.lexists(path):
        raise FileExistsError(
            f"{path} already exists. Pass '-o {path}' to replace it, or another path to keep it."
        )
    return path


def write_image(pixels: Array, path: Path) -> None:
    """Write an image atomically, in the format of the path's suffix."""
    image_format = Image.registered_extensions().get(path.suffix.lower())
    if image_format not in Image.SAVE:
        raise ValueError(f"{path} needs the suffix of an image format, such as .png.")
    with open_atomic(path) as file:
        Image.fromarray(pixels).save(file, image_format, compress_level=3)
