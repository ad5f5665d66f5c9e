"""Numeric tables in delimited text files, as instruments and spreadsheets write them."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from cskeras.types import Array, PathLike

SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 64 << 20
DELIMITERS = "\t;, "
SAMPLE_ROW_COUNT = 200  # from the end of the file, so that the preamble has no effect
NUMBER = re.compile(r"[-+]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.I)
MISSING = re.compile(r"|[-+]?nan|n/?a|#(n/a|div/0!|num!|value!)", re.I)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")

type Row = tuple[int, list[str]]  # the line number and the cells
type CellType = Literal["number", "missing", "timestamp", "malformed", "text"]


@dataclass(frozen=True)
class Table:
    """The numeric columns of a text file.

    Attributes:
        columns: The values of each, by its index in the file. A missing value is NaN.
        names: The header cells above each; none if the file has no header.
    """

    columns: dict[int, Array]
    names: dict[int, list[str]]

    def to_array(self) -> Array:
        """Return all numeric columns as (rows, columns)."""
        return np.column_stack(list(self.columns.values()))

    def select_signal(self, column: str | None, allow_several: bool = False) -> Array:
        """Return the column that has this name or index, or else all but the time columns.

        Several columns are a matrix if the file has no header, or if `allow_several` is set.

        Raises:
            ValueError: If `column` identifies no column, or several could be the signal.
        """
        has_header = any(self.names.values())
        if column is not None:
            key = column.strip().casefold()
            matches = [i for i in self.columns if key == str(i)] or [
                i for i in self.columns if key in map(str.casefold, self.names[i])
            ]
            if len(matches) != 1:
                raise ValueError(
                    f"--column must identify one of its numeric columns, "
                    f"{self._describe(list(self.columns))}; got {column!r}"
                )
            return self.columns[matches[0]]
        signals = [i for i, values in self.columns.items() if not _is_time(values)]
        if has_header and not allow_several:
            signals = [i for i in signals if len(np.unique(self.columns[i])) > 1] or signals
        if not signals:
            raise ValueError(
                f"it has only increasing columns, like a time or an index: "
                f"{self._describe(list(self.columns))}. If one is the signal, give --column"
            )
        if len(signals) == 1:
            return self.columns[signals[0]]
        if has_header and not allow_several:
            raise ValueError(
                f"several columns could be the signal: {self._describe(signals)}. Select one "
                "with --column, or all with --stack-axis 1"
            )
        return np.column_stack([self.columns[index] for index in signals])

    def _describe(self, indices: list[int]) -> str:
        labels = [" ".join([str(i), *map(repr, self.names[i][-2:])]) for i in indices[:10]]
        return ", ".join(labels) + ", ..." * (len(indices) > 10)


def read_table(path: PathLike) -> Table:
    """Parse a table whose delimiter is a tab, semicolon, comma or space.

    Lines above the first row of numbers are the title and the header. Empty lines and columns of
    text are ignored. The decimal separator is a point or a comma.

    Raises:
        ValueError: If there is no table, or a row or a number in it is malformed or ambiguous.
    """
    if (size := Path(path).stat().st_size) > MAX_BYTES:
        raise ValueError(f"expected at most {MAX_BYTES:,} bytes of text; got {size:,}")
    lines = Path(path).read_text("utf-8-sig", "replace").replace("−", "-").split("\n")
    sample = [line for line in lines if line.strip()][-SAMPLE_ROW_COUNT:]
    delimiter = min(DELIMITERS, key=lambda candidate: _score_delimiter(sample, candidate))
    preamble, rows, indices, width = _find_data(_split_lines(lines, delimiter))
    has_one_name = bool(preamble) and len(preamble[-1][1]) == 1
    if delimiter == "," and has_one_name and _is_decimal_comma_column(rows):
        delimiter = ";"
        preamble, rows, indices, width = _find_data(_split_lines(lines, delimiter))

    for number, cells in rows:
        if len(cells) <= indices[-1] or any(cells[width:]):
            raise ValueError(f"line {number}: expected {width} field(s); got {len(cells)}")
    if delimiter == " ":  # a title's words look like column names, so only the adjacent line counts
        preamble = [row for row in preamble if row[0] + 1 == rows[0][0]]
    header = [cells[1:] if cells[0] in ("#", "%") else cells for _, cells in preamble]
    header = [cells for cells in header if indices[-1] < len(cells) <= width]
    return Table(
        {index: _parse_column(rows, index, delimiter) for index in indices},
        {i: [cells[i].lstrip("#% ") for cells in header if cells[i]] for i in indices},
    )


def _split_lines(lines: list[str], delimiter: str) -> list[Row]:
    rows = []
    for number, line in enumerate(lines, 1):
        # One reader for each line, so that a stray quote in a title doesn't span the table.
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(cells := [cell.strip() for cell in cells]) or line == '""':  # pandas' NaN
            rows.append((number, cells))
    return rows


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[int, int]:
    """Return a key that is lowest for the delimiter that puts the most digits in numbers."""
    rows = _split_lines(lines, delimiter)
    numbers = [cell for _, cells in rows for cell in cells if NUMBER.fullmatch(cell)]
    if delimiter == ",":  # it also splits "0,5;1,5", but leaves a cell with the real delimiter
        numbers *= not any(re.search(r"\d[;\t]", line) for line in lines[-1:])
    return -sum(map(str.isdigit, "".join(numbers))), -len(numbers)


def _classify_cell(cell: str) -> CellType:
    if NUMBER.fullmatch(cell):
        return "number"
    if MISSING.fullmatch(cell):
        return "missing"
    if re.match(r"\d+([-/:.])\d+\1\d", cell):
        return "timestamp"
    return "malformed" if re.fullmatch(r"\W*\d[\W\d]*", cell) else "text"


def _find_data(rows: list[Row]) -> tuple[list[Row], list[Row], list[int], int]:
    """Return the preamble, the data rows, the indices of the numeric columns, and the width."""
    types = [list(map(_classify_cell, cells)) for _, cells in rows]
    candidates = [row for row in types if "number" in row][-SAMPLE_ROW_COUNT:]
    if not candidates:
        raise ValueError("it has no row of numbers; expected a table in ASCII or UTF-8 text")
    width = Counter(map(len, reversed(candidates))).most_common(1)[0][0]
    expected = {}
    for index in range(width):
        counts = Counter(row[index] for row in candidates if index < len(row))
        del counts["missing"]
        if counts:  # a column with a few malformed numbers must fail, instead of being ignored
            is_numeric = 4 * (counts["number"] + counts["malformed"]) >= counts.total()
            expected[index] = "number" if is_numeric else counts.most_common(1)[0][0]
    indices = [index for index, cell_type in expected.items() if cell_type == "number"]
    if not indices:
        raise ValueError("it has no column of numbers")

    def is_data(row: list[CellType]) -> bool:
        return len(row) > indices[-1] and all(
            cell_type in ("missing", expected.get(index, cell_type))
            for index, cell_type in enumerate(row)
        )

    pandas_header = ["", *map(str, range(width - 1))]
    starts = (i for i, row in enumerate(types) if is_data(row) and rows[i][1] != pandas_header)
    start = next(starts, 0)
    # A row with a number, directly above the data, is a malformed row and not a header.
    while start and rows[start - 1][1] != pandas_header and rows[start - 1][1][0][:1] not in "#%":
        is_adjacent = rows[start - 1][0] + 1 == rows[start][0]
        if not (is_adjacent and {"number", "malformed"} & set(types[start - 1])):
            break
        start -= 1
    return rows[:start], rows[start:], indices, width


def _is_decimal_comma_column(rows: list[Row]) -> bool:
    """Return whether rows such as "12,5" are numbers, as opposed to an index and a value."""
    if not all(NUMBER.fullmatch(",".join(cells)) for _, cells in rows):
        return False
    return not _is_time(np.array([cells[0] or 0 for _, cells in rows], float))


def _parse_column(rows: list[Row], index: int, delimiter: str) -> Array:
    cells = {number: row[index] for number, row in rows if not MISSING.fullmatch(row[index])}
    for number, cell in cells.items():
        if not NUMBER.fullmatch(cell):
            raise ValueError(
                f"line {number}: expected a number such as -1234.5, with no thousands separator, "
                f"or NaN; got {cell[:40]!r}"
            )
    commas, points = ({n: cell for n, cell in cells.items() if mark in cell} for mark in ",.")
    separated = commas or (points if delimiter != "," else {})
    # A fixed format gives every number a decimal separator, and a free one varies the digit count.
    is_grouped = len(separated) < len(cells) and all(map(THOUSANDS.fullmatch, separated.values()))
    if separated and (is_grouped or (commas and points)):
        number, cell = next(iter(separated.items()))
        raise ValueError(
            f"line {number}: {cell!r} is ambiguous; save the file with one decimal separator and "
            "no thousands separator"
        )
    return np.array([float(cells.get(number, "nan").replace(",", ".")) for number, _ in rows])


def _is_time(values: Array) -> bool:
    """Return whether a column increases like a time or an index, whose values may repeat."""
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    return len(values) > 3 and bool((steps >= 0).all() and (steps > 0).mean() >= 0.5)
