import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastpls._io.csv import CsvTable

ALIASES = {"name": ("name",), "value": ("value",)}


def parse_values(path, text):
    path.write_text(f"name;value\n{text}")
    table = CsvTable(path, ALIASES, [("name", "value")])
    return table.parse_float_columns(["value"], allow_thousands=True)[:, 0].tolist()


@given(
    rows=st.lists(st.tuples(st.text('ab,;|"é', min_size=1), st.integers(-(10**6), 10**6))),
    separator=st.sampled_from(",;\t|"),
    decimal_mark=st.sampled_from(".,"),
)
def test_round_trip_with_any_separator(tmp_path, rows, separator, decimal_mark):
    with open(tmp_path / "a.csv", "w", encoding="utf-8", newline="") as file:
        cells = [
            (f"{value / 100:.2f}".replace(".", decimal_mark), "", name) for name, value in rows
        ]
        csv.writer(file, delimiter=separator).writerows([("Value", "other", "NAME"), *cells])
    table = CsvTable(tmp_path / "a.csv", ALIASES, [("name", "value")])
    assert table.get_string_column("name") == [name for name, _ in rows]
    values = table.parse_float_columns(["value"], allow_thousands=True)
    assert values[:, 0].tolist() == [value / 100 for _, value in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a;1.234", [1.234]),
        ("a;1,234\nb;12,5", [1.234, 12.5]),
        ("a;1,234.5\nb;1.234,5", [1234.5, 1234.5]),
        ("# comment\na;12 px\nname;value\nb;1e2", [12, 100]),
    ],
)
def test_unambiguous_numbers(tmp_path, text, expected):
    assert parse_values(tmp_path / "a.csv", text) == expected


@pytest.mark.parametrize("text", ["a;1,234", "a;1.234\nb;12,5"])
def test_ambiguous_number_is_rejected_with_its_line(tmp_path, text):
    with pytest.raises(ValueError, match=r"line 2: value is '1.234', which is ambiguous"):
        parse_values(tmp_path / "a.csv", text)
