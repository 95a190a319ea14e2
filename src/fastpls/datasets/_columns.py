"""The file and box columns that label files and box files share."""

from pathlib import Path

import numpy as np

from .._io.csv import CsvTable
from .._utils.validation import Array

_BOX_HEADERS = {
    "x": ("x",),
    "y": ("y",),
    "width": ("width", "w"),
    "height": ("height", "h"),
    "left": ("left", "xmin"),
    "top": ("top", "ymin"),
    "right": ("right", "xmax"),
    "bottom": ("bottom", "ymax"),
    **{name: (name,) for name in ("x0", "y0", "x1", "y1", "x2", "y2")},
}
COMMON_ALIASES = {
    "file": ("file", "filename", "path", "filepath", "image", "imagepath"),
    **{
        name: tuple(prefix + header for header in headers for prefix in ("", "box", "bbox"))
        for name, headers in _BOX_HEADERS.items()
    },
}
# In order of precedence. Beside x and y, the columns x1, y1, ... are landmarks. Beside two
# corners, width and height can be the size of the image, as in Pascal VOC exports.
BOX_LAYOUTS = (
    ("x", "y", "width", "height"),
    ("left", "top", "right", "bottom"),
    ("left", "top", "width", "height"),
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("x1", "y1", "width", "height"),
)


def parse_paths(table: CsvTable) -> list[Path]:
    """Return the file column, accepting Windows separators."""
    return [Path(name.replace("\\", "/")) for name in table.get_string_column("file")]


def parse_boxes(table: CsvTable) -> Array:
    """Return rows of (x, y, width, height), which are NaN where the file has no box."""
    missing_by_layout = {
        layout: [name for name in layout if name not in table.columns] for layout in BOX_LAYOUTS
    }
    layout = min(BOX_LAYOUTS, key=lambda layout: len(missing_by_layout[layout]))
    if missing := missing_by_layout[layout]:
        # Alone, width and height are the size of the image.
        if table.columns.keys() & _BOX_HEADERS.keys() <= {"width", "height"}:
            return np.full((len(table), 4), np.nan)
        raise ValueError(
            f"{table.path} has only some of the box columns {', '.join(layout)}. "
            f"Missing: {', '.join(missing)}."
        )
    boxes = table.parse_float_columns(layout, allow_thousands=True, allow_empty_rows=True)
    requirement = "width and height must be positive"
    if layout[2] != "width":
        boxes[:, 2:] -= boxes[:, :2]
        requirement = "{2} and {3} must be greater than {0} and {1}".format(*layout)
    for row_index in np.flatnonzero(boxes[:, 2:].min(axis=1) <= 0):
        raise table.create_error(row_index, requirement)
    if 0 < np.nan_to_num(boxes[:, 2:]).max(initial=0) <= 1:
        raise ValueError(f"{table.path} has no box larger than 1. Boxes must be in pixels.")
    return boxes
