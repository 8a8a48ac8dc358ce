"""A tolerant reader of delimited tables, and a CSV writer that escapes formulas."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..backend import Array
from .text import LineError

MAX_CELLS = 25_000_000  # a cell takes about 80 bytes while it is parsed
MAX_LINES = 5_000_000  # a row takes about 400 bytes
_SEPARATORS = "\t;,|"  # commas have low priority, since they may be decimal marks
_QUOTED = re.compile(r'"[^"]*"')
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,eE/ \xa0\u202f']*|[-+]?(?i:nan|inf|infinity)")
_DECIMAL_COMMA = re.compile(r"[-+\u2212]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")
# The start of a formula, in a cell or in a part that a reader with another separator splits off.
_FORMULA_START = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=(?:"|[^\S\t\r\n])*+[-+=@])')


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """Rows of stripped cells, all equally long. The header, if there is one, is the first."""

    rows: list[Row]
    has_decimal_comma: bool
    column_indices: list[int]  # in the file, which may have empty columns between them

    def parse_number(self, line: int, cell: str) -> float:
        """Return a cell as a finite number, or raise a `LineError`."""
        if self.has_decimal_comma and "." in cell and is_numeric(cell):
            raise LineError(line, f"{cell!r:.40} has a point, but other cells have decimal commas")
        if not self.has_decimal_comma and _THOUSANDS.fullmatch(cell):
            raise LineError(
                line, f"the comma in {cell!r} may mark decimals or thousands; use a point or none"
            )
        return parse_number(line, cell.replace(",", ".") if self.has_decimal_comma else cell)

    def parse_numbers(self, lines: Sequence[int], cells: list[str]) -> Array:
        """Return the cells as finite numbers, where cells[k] is on lines[k]."""
        values = None if self.has_decimal_comma else parse_plain_numbers(cells)
        return np.array(list(map(self.parse_number, lines, cells))) if values is None else values


def parse_table(text: str) -> Table:
    """Split text into cells, and drop titles, comments, empty rows and empty columns.

    Cells are separated by tabs, semicolons, commas, bars or else spaces. Short rows are padded.
    """
    if text.count("\n") > MAX_LINES:
        raise LineError(1, f"the table is over the limit of {MAX_LINES:,} lines")
    lines = text.split("\n")
    separator = _detect_separator(lines)
    if len(text) > MAX_CELLS and _count_cells(lines, separator) > MAX_CELLS:
        raise LineError(1, f"the table is over the limit of {MAX_CELLS:,} cells")
    source = map(str.strip, lines) if separator == " " else (line + "\n" for line in lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for fields in reader:
            cells = list(map(str.strip, fields))
            if any(cells) and not _is_comment(cells):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"{error}; is a quote unclosed?") from None
    if not rows:
        raise LineError(1, "the file contains no table")
    rows, column_indices = _pad_rows(_drop_titles(rows))
    comma_cells = (c for _, cells in rows if "," in "".join(cells) for c in cells if "," in c)
    has_decimal_comma = any(
        _DECIMAL_COMMA.fullmatch(c) and not _THOUSANDS.fullmatch(c) for c in comma_cells
    )
    # Semicolons are usual where points mark thousands.
    if separator == ";" and not has_decimal_comma:
        _reject_ambiguous_points(rows)
    return Table(rows, has_decimal_comma, column_indices)


def is_numeric(cell: str) -> bool:
    """Whether a cell is meant as a number, readable or not, and so is no label."""
    return bool(_NUMERIC.fullmatch(cell))


def parse_number(line: int, text: str) -> float:
    """Return a decimal or a fraction such as -1/3 as a finite float, or raise a `LineError`."""
    numerator, slash, denominator = text.replace("\u2212", "-").partition("/")
    try:
        value = float(numerator) / float(denominator) if slash else float(numerator)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value) or "_" in text:
        description = f"{text!r:.40}" if text else "an empty cell"
        hint = "; save it as a plain number, with no %, currency, brackets or thousands marks"
        raise LineError(
            line, f"expected a finite number, got {description}" + hint * _is_formatted(text)
        )
    return value


def parse_plain_numbers(cells: list[str]) -> Array:
    """Convert many cells at once, or return None unless all are finite decimals with a point."""
    try:
        values = np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        return None
    return values if np.isfinite(values).all() and "_" not in "".join(cells) else None


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file in which no string can become a spreadsheet's formula."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(_escape_formula, row) for row in rows)


def _is_formatted(cell: str) -> bool:
    return bool(re.search(r"\d", cell) and re.search(r"[^-+\d.eE/]", cell))


def _escape_formula(cell: object) -> object:
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell


def _count_cells(lines: list[str], separator: str) -> int:
    if separator == " ":  # a run of spaces is one separator
        return sum(len(line.split(maxsplit=MAX_CELLS)) for line in lines)
    return sum(line.count(separator) + 1 for line in lines if line)


def _reject_ambiguous_points(rows: list[Row]) -> None:
    point_cells = [(line, c) for line, cells in rows for c in cells if "." in c and is_numeric(c)]
    if point_cells and all(_THOUSANDS.fullmatch(cell.replace(".", ",")) for _, cell in point_cells):
        line, cell = point_cells[0]
        raise LineError(
            line, f"the point in {cell!r} may mark decimals or thousands; add a 0, or leave it out"
        )


def _detect_separator(lines: list[str]) -> str:
    # The last lines are data, while the first may be a title with any punctuation.
    data = [line for line in lines[-200:] if line.strip() and not line.startswith("# ")]
    sample = [_QUOTED.sub("x", line).strip() for line in data[len(data) // 2 :]]
    sample = [line.replace(",\t", ",").replace(";\t", ";") for line in sample]
    for separator in _SEPARATORS:
        if 2 * sum(separator in line for line in sample) > len(sample):
            return separator
    return " "


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#") and (cells[0] == "#" or not any(map(is_numeric, cells[1:])))


def _drop_titles(rows: list[Row]) -> list[Row]:
    """Drop the lines of words at the top that are too narrow to be a header."""
    width = max(sum(map(bool, row.cells)) for row in rows[len(rows) // 2 :])
    for start, (_, cells) in enumerate(rows):
        nonempty = [cell for cell in cells if cell]
        is_narrow = len(nonempty) < width - 1 or (len(nonempty) == 1 < width and bool(cells[0]))
        # A header with a label for every two numbers is invalid, and is not a title.
        is_half_labeled = 3 < 2 * sum(map(bool, cells[1:])) == width - 1
        next_cells = rows[min(start + 1, len(rows) - 1)].cells
        if (
            not is_narrow
            or is_numeric(nonempty[0])
            or (is_half_labeled and any(map(is_numeric, next_cells)))
        ):
            return rows[start:]
    return rows


def _pad_rows(rows: list[Row]) -> tuple[list[Row], list[int]]:
    width = max(len(row.cells) for row in rows)
    if width * len(rows) > min(100 * sum(len(row.cells) for row in rows), 2 * MAX_CELLS):
        line = max(rows, key=lambda row: len(row.cells)).line
        raise LineError(line, f"this row has {width:,} cells, far more than the others")
    padded = [cells + [""] * (width - len(cells)) for _, cells in rows]
    nonempty_columns = [k for k in range(width) if any(cells[k] for cells in padded)]
    if len(nonempty_columns) < width:
        padded = [[cells[k] for k in nonempty_columns] for cells in padded]
    return [Row(row.line, cells) for row, cells in zip(rows, padded, strict=True)], nonempty_columns
