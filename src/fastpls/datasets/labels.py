"""CSV files of pose labels."""

import os
import re
import unicodedata
from pathlib import Path

import numpy as np

from .._io.csv import CsvTable, normalize_text
from .._utils.validation import Array
from ..vision.images import ImageFiles
from ..vision.labels import check_angle_units
from ._columns import COMMON_ALIASES, parse_boxes, parse_paths
from .faces import Faces
from .pointing04 import load_pointing04

_ANGLE_ALIASES = {"yaw": ("yaw", "pan"), "pitch": ("pitch", "tilt"), "roll": ("roll",)}
_RADIAN_ALIASES = {
    f"{name} in radians": tuple(header + unit for header in headers for unit in ("rad", "radians"))
    for name, headers in _ANGLE_ALIASES.items()
}
_COLUMN_ALIASES = {
    **COMMON_ALIASES,
    **_ANGLE_ALIASES,
    **_RADIAN_ALIASES,
    "person": ("person", "subject", "personid", "subjectid"),
}


def _parse_angles(table: CsvTable) -> Array:
    for name, radian_name in zip(_ANGLE_ALIASES, _RADIAN_ALIASES, strict=True):
        if radian_name in table.columns and name not in table.columns:
            raise ValueError(f"{table.path} has {radian_name}. Angles must be degrees.")
    names = ["yaw", *(name for name in ("pitch", "roll") if table.has_values(name))]
    if names == ["yaw", "roll"]:
        raise ValueError(f"{table.path} has roll but no pitch. Add a pitch column, if only of 0.")
    angles = table.parse_float_columns(names, allow_thousands=False)
    for row_index in np.flatnonzero(np.abs(angles).max(axis=1) > 180):
        raise table.create_error(row_index, "angles must be degrees from -180 to 180")
    try:
        check_angle_units(angles)
    except ValueError as error:
        raise ValueError(f"{table.path}: {error}") from None
    return angles


def _find_image(directory: Path, name: Path) -> Path:
    """Return the path in the Unicode form that exists: macOS decomposes accented names."""
    spellings = (str(name), *(unicodedata.normalize(form, str(name)) for form in ("NFC", "NFD")))
    return next(filter(os.path.isfile, map(directory.joinpath, spellings)), directory / name)


def _normalize_subject(name: str) -> str:
    """Map "Ann" and "ann ", or 07 and 7.0, to one name, so that no split separates them."""
    name = " ".join(normalize_text(name).split()).rstrip(".")
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", name)


def load_labels(csv: str | os.PathLike[str]) -> Faces:
    """Load a CSV file of pose labels.

    Parameters
    ----------
    csv : str or path-like
        A file with the columns `file` and `yaw`, and optionally `pitch`, `roll`, `person` and a
        box: `x, y, width, height` or `x1, y1, x2, y2`. Angles are degrees, and files are
        relative to the CSV's directory.

    Returns
    -------
    Faces
        One face for each row. A missing box is NaN; see `Faces.detect_missing_boxes`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pathlib.Path(directory, "a.png").touch()
    ...     path = pathlib.Path(directory, "labels.csv")
    ...     _ = path.write_text("file,x1,y1,x2,y2,yaw\\na.png,10,20,50,70,-30")
    ...     faces = load_labels(path)
    >>> faces.boxes.tolist(), faces.angles.tolist()
    ([[10.0, 20.0, 40.0, 50.0]], [[-30.0]])
    """
    table = CsvTable(Path(csv), _COLUMN_ALIASES, [("file", "yaw"), ("file", "yaw in radians")])
    if not len(table):
        raise ValueError(f"{csv} has no rows under its header.")
    angles, boxes = _parse_angles(table), parse_boxes(table)
    paths = [_find_image(table.path.parent, name) for name in parse_paths(table)]
    first_rows: dict[Path, int] = {}
    for row_index, path in enumerate(paths):
        if not os.path.isfile(path):
            raise table.create_error(row_index, f"there is no image {str(path)!r}")
        first_row = first_rows.setdefault(path, row_index)
        rows = [first_row, row_index]
        if first_row != row_index and np.isnan(boxes[rows]).any() and np.ptp(angles[rows], 0).any():
            raise table.create_error(
                row_index, f"{path.name} has several faces, so each needs a box"
            )
    subjects = None
    if table.has_values("person"):
        subjects = np.array([_normalize_subject(n) for n in table.get_string_column("person")])
    return Faces(ImageFiles(paths), boxes, angles, subjects)


def load_faces(path: str | os.PathLike[str]) -> Faces:
    """Load a Pointing'04 directory or a CSV file of labels.

    Parameters
    ----------
    path : str or path-like
        A directory for `load_pointing04`, or a file for `load_labels`.

    Returns
    -------
    Faces
        The labeled faces.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     pathlib.Path(directory, "a.png").touch()
    ...     _ = pathlib.Path(directory, "labels.csv").write_text("file,yaw\\na.png,15")
    ...     len(load_faces(f"{directory}/labels.csv"))
    1
    """
    return load_pointing04(path) if Path(path).is_dir() else load_labels(path)
