"""Reads CSV files as people and spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from .._utils.validation import Array

MAX_CSV_BYTES = 256 * 2**20
_MAX_HEADER_LINE = 50
_MAX_CELL_LENGTH = 100  # Of a header or a number. It bounds the time of the regular expressions.
_MAX_MAGNITUDE = 1e9
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED_NUMBER = re.compile(r"[+-]?\d{1,3}([., ])\d{3}(?!\1)[.,]\d+")
_UNIT = re.compile(r"[\s(\[_]*(°|deg(rees)?|px|pixels)[)\]]?$")


def normalize_text(text: str) -> str:
    """Return text without differences in Unicode form, case or surrounding whitespace."""
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").strip().casefold()


def _normalize_header(text: str) -> str:
    return re.sub(r"[\W_]", "", _UNIT.sub("", normalize_text(text[:_MAX_CELL_LENGTH])))


def _strip_unit_and_grouping(text: str) -> str:
    """Remove a unit, and a thousands separator if a decimal mark makes it unambiguous."""
    text = _UNIT.sub("", normalize_text(text[:_MAX_CELL_LENGTH]))
    grouped = _GROUPED_NUMBER.fullmatch(text)
    return text.replace(grouped[1], "") if grouped else text


def _create_reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)


def _read_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        chunks = iter(partial(file.read, 2**20), b"")  # A single read would allocate the limit.
        content = b"".join(islice(chunks, (MAX_CSV_BYTES >> 20) + 1))
    if len(content) > MAX_CSV_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_CSV_BYTES >> 20} MB for a CSV file.")
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline=None).readlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


class CsvTable:
    """The known columns of a CSV file. Other columns are ignored.

    Parameters
    ----------
    path : Path
        A UTF-8 file, separated by commas, semicolons, tabs or vertical bars.
    aliases : mapping
        For each column name, the normalized headers that denote it.
    required : sequence of sequences of str
        Alternative sets of column names. The header is the first line that contains one of them.

    Attributes
    ----------
    columns : dict
        The cells of each known column that the file has.
    line_numbers : list of int
        The line of each row in the file, from 1.
    """

    def __init__(
        self, path: Path, aliases: Mapping[str, Sequence[str]], required: Sequence[Sequence[str]]
    ) -> None:
        self.path = path
        self._names = {alias: name for name, headers in aliases.items() for alias in headers}
        lines = _read_lines(path)
        try:
            header_index, separator, header = self._find_header(lines, required)
            self.line_numbers: list[int] = []
            self.columns: dict[str, list[str]] = {name: [] for name in header if name}
            reader = _create_reader("".join(lines[header_index + 1 :]), separator)
            for row in reader:
                self._add_row(row, header, header_index + 1 + reader.line_num)
        except csv.Error as error:
            raise ValueError(f"{path} is not a readable CSV file: {error}.") from None

    def __len__(self) -> int:
        return len(self.line_numbers)

    def _get_column_name(self, cell: str) -> str | None:
        return self._names.get(_normalize_header(cell))

    def _find_header(
        self, lines: list[str], required: Sequence[Sequence[str]]
    ) -> tuple[int, str, list[str | None]]:
        closest_names, fewest_missing = required[0], list(required[0])
        for index, line in enumerate(lines[:_MAX_HEADER_LINE]):
            for separator in _SEPARATORS:
                cells: list[str] = next(_create_reader(line, separator), [])
                header = [self._get_column_name(cell) for cell in cells]
                for names in required:
                    missing = [name for name in names if name not in header]
                    if len(missing) < len(fewest_missing):
                        closest_names, fewest_missing = names, missing
                if fewest_missing:
                    continue
                for name in filter(None, header):
                    if header.count(name) > 1:
                        raise ValueError(f"{self.path} has more than one column for '{name}'.")
                return index, separator, header
        raise ValueError(
            f"{self.path} needs a header with the columns {', '.join(closest_names)}, in UTF-8. "
            f"Missing: {', '.join(fewest_missing)}."
        )

    def _add_row(self, row: list[str], header: list[str | None], line_number: int) -> None:
        cells = [cell.strip() for cell in row]
        if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
            return  # An empty row or a comment.
        cells += [""] * (len(header) - len(cells))
        known_cells = [(name, cell) for name, cell in zip(header, cells, strict=False) if name]
        if all(self._get_column_name(cell) == name for name, cell in known_cells):
            return  # A repeated header, as in concatenated files.
        self.line_numbers.append(line_number)
        if any(cells[len(header) :]):
            raise self.create_error(-1, f"it has more cells than the header's {len(header)}")
        for name, cell in known_cells:
            self.columns[name].append(cell)

    def create_error(self, row_index: SupportsIndex, cause: str) -> ValueError:
        """Return an error that names the file and the line of a row."""
        return ValueError(f"{self.path}, line {self.line_numbers[row_index]}: {cause}.")

    def has_values(self, name: str) -> bool:
        """Return whether the column exists and has a cell that is not empty."""
        return any(self.columns.get(name, ()))

    def get_string_column(self, name: str) -> list[str]:
        """Return the cells of a column, none of which may be empty."""
        if "" in self.columns[name]:
            raise self.create_error(self.columns[name].index(""), f"'{name}' is empty")
        return self.columns[name]

    def parse_float_columns(
        self, names: Sequence[str], *, allow_thousands: bool, allow_empty_rows: bool = False
    ) -> Array:
        """Return columns as an array of shape (n_rows, len(names)).

        With `allow_thousands`, values can exceed 999, so "1,234" is ambiguous. With
        `allow_empty_rows`, a row in which all these columns are empty gives NaN.
        """
        values = np.full((len(self), len(names)), np.nan)
        numbers: list[tuple[int, str, str]] = []
        for row_index, row in enumerate(zip(*(self.columns[name] for name in names), strict=True)):
            if allow_empty_rows and not any(row):
                continue
            for column_index, (name, cell) in enumerate(zip(names, row, strict=True)):
                if not cell:
                    raise self.create_error(row_index, f"'{name}' is empty")
                text = _strip_unit_and_grouping(cell)
                value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else np.inf
                if abs(value) > _MAX_MAGNITUDE:
                    cause = f"{name} is {text!r}, which is not a usable number"
                    raise self.create_error(row_index, cause)
                values[row_index, column_index] = value
                if allow_thousands and ("," in text or _AMBIGUOUS_NUMBER.fullmatch(text)):
                    numbers.append((row_index, name, text))
        self._check_ambiguous_separators(numbers)
        return values

    def _check_ambiguous_separators(self, numbers: list[tuple[int, str, str]]) -> None:
        """Accept "1,234" only if another value, such as "12,5", shows a decimal comma."""
        has_decimal_comma = any(not _AMBIGUOUS_NUMBER.fullmatch(text) for _, _, text in numbers)
        ambiguous_mark = "." if has_decimal_comma else ","
        for row_index, name, text in numbers:
            if ambiguous_mark in text and _AMBIGUOUS_NUMBER.fullmatch(text):
                raise self.create_error(
                    row_index,
                    f"{name} is {text!r}, which is ambiguous. Write numbers with a decimal point "
                    "and without thousands separators",
                )
