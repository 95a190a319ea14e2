"""The Pointing'04 head pose database."""

import os
import re
from pathlib import Path

import numpy as np

from ..vision.images import ImageFiles
from .faces import Faces

# The groups are the person, the series and image number, the pitch and the yaw.
_IMAGE_NAME = re.compile(r"person(?:ne)?(\d\d)(\d{3})([+-]\d+)([+-]\d+)\.jpe?g", re.IGNORECASE)


def _read_box(path: Path) -> tuple[float, ...]:
    try:
        x, y, width, height = map(float, path.read_bytes().split()[-4:])
        if not (np.isfinite(x + y + width + height) and min(width, height) > 0):
            raise ValueError
    except ValueError:
        raise ValueError(f"{path} must end with the face's center x, y, width, height.") from None
    return x - width / 2, y - height / 2, width, height


def load_pointing04(folder: str | os.PathLike[str]) -> Faces:
    """Load Pointing'04 (Gourier, Hall and Crowley).

    Duplicates in a `Front` directory and files with other names are skipped.

    Parameters
    ----------
    folder : str or path-like
        The directory that contains the images and their text files, at any depth.

    Returns
    -------
    Faces
        The faces in file name order, with yaw, pitch and subjects.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pathlib.Path(directory, "person08123-30+45.jpg").touch()
    ...     _ = pathlib.Path(directory, "person08123-30+45.txt").write_text("Face 100 90 40 60")
    ...     faces = load_pointing04(directory)
    >>> faces.angles.tolist(), faces.boxes.tolist()
    ([[45.0, -30.0]], [[80.0, 60.0, 40.0, 60.0]])
    """
    directory = Path(folder)
    if not directory.is_dir():
        raise FileNotFoundError(f"There is no directory {directory}.")
    image_paths: dict[tuple[int, ...], Path] = {}
    text_paths = {}  # By lowercase name, because copies differ in case.
    for path in sorted(directory.rglob("*")):
        match = _IMAGE_NAME.fullmatch(path.name)
        if match and "front" not in map(str.lower, path.relative_to(directory).parts):
            image_paths.setdefault(tuple(map(int, match.groups())), path)
        elif path.suffix.lower() == ".txt":
            text_paths[str(path).lower()] = path
    if not image_paths:
        raise ValueError(f"{directory} has no Pointing'04 images, named like person01100-90+0.jpg.")
    keys = sorted(image_paths)
    box_paths = [image_paths[key].with_suffix(".txt") for key in keys]
    boxes = np.array([_read_box(text_paths.get(str(path).lower(), path)) for path in box_paths])
    subjects, _, pitch, yaw = np.transpose(keys)
    angles = np.column_stack([yaw, pitch]).astype(float)
    return Faces(ImageFiles(image_paths[key] for key in keys), boxes, angles, subjects)
