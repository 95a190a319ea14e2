"""Writes pose results as CSV or JSON, one record at a time."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .._io.atomic import open_atomic
from ..vision.labels import ANGLE_NAMES
from ..vision.result import PoseResult

type Record = dict[str, Any]

_BOX_COLUMNS = ("x", "y", "width", "height")
_VIDEO_COLUMNS = ("frame", "time", "track_id", "lost")
_UNQUOTED_NAME = re.compile(r"[\w./-]+")


def get_column_names(n_angles: int, *, has_video: bool) -> list[str]:
    """Return the output columns for a model that estimates `n_angles` angles."""
    video_columns = _VIDEO_COLUMNS if has_video else ()
    return ["file", *video_columns, *_BOX_COLUMNS, *ANGLE_NAMES[:n_angles], "confidence"]


def create_records(result: PoseResult, **common_fields: Any) -> Iterator[Record]:
    """Yield one record for each face, or a record of `common_fields` alone if there is none."""
    if not len(result):
        yield common_fields
    for index in range(len(result)):
        values = [*result.boxes[index].tolist(), *result.angles[index].tolist()]
        fields = zip((*_BOX_COLUMNS, *ANGLE_NAMES), values, strict=False)
        yield {
            **common_fields,
            **{name: round(value, 2) + 0 for name, value in fields},  # Adding 0 turns -0.0 to 0.0.
            "confidence": round(float(result.confidence[index]), 4),
            "track_id": None if result.track_ids is None else int(result.track_ids[index]),
        }


def _format_csv_file_name(name: str) -> str:
    """Return a cell that a spreadsheet keeps as text, whichever separator it assumes."""
    if name[0] in "=+-@" or name[0].isspace():  # It would be a formula. This is the same file.
        name = f"./{name}"
    # The csv module would quote only for its own separator.
    return name if _UNQUOTED_NAME.fullmatch(name) else '"' + name.replace('"', '""') + '"'


def _format_csv(records: Iterable[Record], columns: list[str]) -> Iterator[str]:
    yield ",".join(columns) + "\n"
    for record in records:
        cells = {**record, "file": _format_csv_file_name(record["file"])}
        values = (cells.get(name) for name in columns)
        yield ",".join("" if value is None else str(value) for value in values) + "\n"


def _format_json(records: Iterable[Record], columns: list[str]) -> Iterator[str]:
    yield "["
    for index, record in enumerate(records):
        separator = ",\n" if index else "\n"
        yield separator + json.dumps({name: record.get(name) for name in columns})
    yield "\n]\n"


FORMATTERS: dict[str, Callable[[Iterable[Record], list[str]], Iterator[str]]] = {
    "csv": _format_csv,
    "json": _format_json,
}


def write_records(
    records: Iterable[Record], columns: list[str], output_format: str, path: Path | None
) -> None:
    """Write records to `path` atomically, or to standard output as they are produced."""
    with nullcontext(sys.stdout.buffer) if path is None else open_atomic(path) as file:
        for text in FORMATTERS[output_format](records, columns):
            file.write(text.encode("utf-8", "surrogateescape"))
            if path is None:
                file.flush()
