"""CSV files of face boxes."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np

from .._io.csv import CsvTable
from .._utils.validation import Array
from ._columns import BOX_LAYOUTS, COMMON_ALIASES, parse_boxes, parse_paths

_COLUMN_ALIASES = {
    **COMMON_ALIASES,
    "file": (*COMMON_ALIASES["file"], "video", "videopath"),
    "frame": tuple(f"frame{end}" for end in ("", "id", "idx", "index", "no", "num", "number")),
}


def _split_normalized_path(path: Path) -> tuple[str, ...]:
    return Path(unicodedata.normalize("NFC", os.path.normpath(path))).parts


def _parse_frames(table: CsvTable) -> Array:
    """Return the frame index of each row, which is 0 where the file has none."""
    if "frame" not in table.columns:
        return np.zeros(len(table), int)
    frames = table.parse_float_columns(["frame"], allow_thousands=True, allow_empty_rows=True)
    frames = np.nan_to_num(frames[:, 0])
    for row_index in np.flatnonzero((frames < 0) | (frames % 1 != 0)):
        raise table.create_error(row_index, "frame must be an integer of at least 0")
    return frames.astype(int)


class BoxTable:
    """A CSV file of face boxes, with any number of rows for each image or video.

    A name in the `file` column is relative to the CSV's directory. Failing that, the longest
    name that ends an image's path matches it.

    Parameters
    ----------
    csv : str or path-like
        A file with the columns `file` and either `x, y, width, height` or `x1, y1, x2, y2`. For
        video, a `frame` column gives each box's frame, from 0, and `file` is then optional. A
        row with an empty box means that there is no face.

    Attributes
    ----------
    has_file_column : bool
        If false, all rows apply to any file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "boxes.csv")
    ...     _ = path.write_text("file,frame,x,y,w,h\\na.png,,1,2,30,40\\nclip.mp4,7,5,6,30,40")
    ...     table = BoxTable(path)
    >>> table.boxes_for("photos/a.png").tolist()
    [[1.0, 2.0, 30.0, 40.0]]
    >>> table.get_boxes_by_frame("clip.mp4")
    {7: array([[ 5.,  6., 30., 40.]])}
    """

    def __init__(self, csv: str | os.PathLike[str]) -> None:
        required = [(key, *layout) for key in ("file", "frame") for layout in BOX_LAYOUTS]
        table = CsvTable(Path(csv), _COLUMN_ALIASES, required)
        self.has_file_column = "file" in table.columns
        self._boxes, self._frames = parse_boxes(table), _parse_frames(table)
        rows_by_name = defaultdict(list)
        for row_index, path in enumerate(parse_paths(table) if self.has_file_column else ()):
            rows_by_name[path].append(row_index)
        self._rows_by_suffix: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._rows_by_absolute_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        directory = table.path.absolute().parent
        for path, rows in rows_by_name.items():
            self._rows_by_suffix[_split_normalized_path(path)] += rows
            self._rows_by_absolute_path[_split_normalized_path(directory / path)] += rows

    def _find_rows(self, path: str | os.PathLike[str]) -> list[int]:
        if not self.has_file_column:
            return list(range(len(self._boxes)))
        parts = _split_normalized_path(Path(path).absolute())
        matches = (self._rows_by_suffix.get(parts[start:]) for start in range(len(parts)))
        return sorted(self._rows_by_absolute_path.get(parts) or next(filter(None, matches), []))

    def _get_boxes(self, rows: list[int]) -> Array:
        boxes = self._boxes[rows]
        return boxes[~np.isnan(boxes[:, 0])]

    def __contains__(self, path: str | os.PathLike[str]) -> bool:
        return bool(self._find_rows(path))

    def boxes_for(self, path: str | os.PathLike[str]) -> Array:
        """Return the boxes of an image.

        Parameters
        ----------
        path : str or path-like
            The image file.

        Returns
        -------
        ndarray of shape (n, 4)
            Rows of (x, y, width, height).

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "boxes.csv")
        ...     _ = path.write_text("file,x1,y1,x2,y2\\na.png,10,20,40,60")
        ...     BoxTable(path).boxes_for("a.png")
        array([[10., 20., 30., 40.]])
        """
        return self._get_boxes(self._find_rows(path))

    def get_boxes_by_frame(self, path: str | os.PathLike[str]) -> dict[int, Array]:
        """Return the boxes of a video, grouped by frame.

        Parameters
        ----------
        path : str or path-like
            The video file.

        Returns
        -------
        dict of int to ndarray of shape (n, 4)
            The boxes of each frame that has rows. Rows without a frame belong to frame 0.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "boxes.csv")
        ...     _ = path.write_text("frame,x,y,w,h\\n7,10,20,30,40")
        ...     BoxTable(path).get_boxes_by_frame("clip.mp4")
        {7: array([[10., 20., 30., 40.]])}
        """
        rows_by_frame = defaultdict(list)
        for row_index in self._find_rows(path):
            rows_by_frame[int(self._frames[row_index])].append(row_index)
        return {frame: self._get_boxes(rows) for frame, rows in rows_by_frame.items()}
