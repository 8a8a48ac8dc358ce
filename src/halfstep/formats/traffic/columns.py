"""The columns of a table, by the names that planning tools give them."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ..table import Row, Table, is_numeric, parse_table
from ..text import LineError, open_text, read_text
from .units import UNIT_NAMES

MAX_NAME_LENGTH = 200  # NumPy stores every node name at the length of the longest
INTEGER = re.compile(r"([-+]?\d{1,18})(?:[.,]00?)?")
_EXPONENT_FORM = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
MISSING_VALUES = frozenset(["", "NaN", "nan", "NA", "NULL", "null"])
DIRECTION_SUFFIXES = "", "_ab", "_ba"
_NODE_COLUMNS = frozenset(["from", "to", "origin", "destination"])  # a node may be named NA
BOOLEANS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n"], 0),
}
_CAMEL_CASE_DIRECTION = re.compile(r"^(AB|BA)(?=[A-Z][a-z])|(?<=[a-z])(AB|BA)$")
MIN_NAME_SIMILARITY = 0.8  # from which an unknown heading counts as a misspelled name


class Heading(NamedTuple):
    key: str  # in lower case, without punctuation, direction or unit
    direction: str  # "_ab", "_ba" or ""
    unit: str


def parse_heading(cell: str) -> Heading:
    name, unit, *_ = [*re.split(r"[()\[\]]", cell), ""]
    name = _CAMEL_CASE_DIRECTION.sub(r" \g<0> ", name.strip())
    words, direction = re.findall(r"[^\W_]+", name.lower()), ""
    if len(words) > 1 and words[-1] in UNIT_NAMES and not unit:
        unit = words.pop()
    for index in (0, -1):
        if len(words) > 1 and words[index] in ("ab", "ba"):
            direction = "_" + words.pop(index)
    return Heading("".join(words), direction, unit.strip().lower())


def find_column_name(key: str, aliases: Mapping[str, str]) -> tuple[str, int] | None:
    """Return the name for a heading's key, and its rank: 0, or more for a fallback alias."""
    for name, text in aliases.items():
        primary, _, fallback = (part.split() for part in text.partition("|"))
        if key in (name.replace("_", ""), *primary):
            return name, 0
        if key in fallback:
            return name, 1 + fallback.index(key)
    return None


def read_table(path: str | Path) -> Table:
    with open_text(path) as file:
        return parse_table(read_text(file))


class Columns:
    """A table's columns by name. It records which are read and which defaults are assumed.

    `aliases` maps each name to other headings, separated by spaces. Those after a bar are
    fallbacks, which apply only without a better one. A column without any value counts as absent.
    """

    def __init__(self, table: Table, aliases: Mapping[str, str], header: Row | None = None) -> None:
        self.table, self.aliases = table, aliases
        self.header, self.rows = (header, table.rows) if header else (table.rows[0], table.rows[1:])
        self.lines = [row.line for row in self.rows]
        if not self.rows:
            raise LineError(self.header.line, "the table has no rows below its header")
        self.headings = {
            index: heading
            for index, heading in enumerate(map(parse_heading, self.header.cells))
            if self._has_values(index, heading)
        }
        self.indices = self._map_columns()
        self.assumptions: list[str] = []
        self._read_indices: set[int] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.indices

    def has_column(self, name: str) -> bool:
        """Return whether `name` has a column, for both directions or for one."""
        return any(name + suffix in self for suffix in DIRECTION_SUFFIXES)

    def get_cells(self, name: str) -> list[str]:
        self._read_indices.add(self.indices[name])
        return self.get_cells_at(self.indices[name])

    def get_cells_at(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def get_heading(self, name: str) -> Heading:
        return self.headings[self.indices[name]] if name in self else Heading("", "", "")

    def get_notes(self) -> list[str]:
        """Return the assumptions, and the columns that have not been read."""
        unused = [self.header.cells[k] for k in self.headings if k not in self._read_indices]
        return self.assumptions + describe_unused_columns(unused)

    def find_unknown_columns(self, pattern: str) -> list[int]:
        """Return the indices of the columns without a name whose key contains `pattern`."""
        return [
            index
            for index, (key, *_) in self.headings.items()
            if re.search(pattern, key) and not find_column_name(key, self.aliases)
        ]

    def has_primary_column(self, name: str) -> bool:
        """Return whether `name` has a column, in any direction, that is not a fallback."""
        return any(
            find_column_name(h.key, self.aliases) == (name, 0) for h in self.headings.values()
        )

    def check_header(self, required: Sequence[str], hint: str = "") -> None:
        """Require these names, and reject the columns that would be ignored by mistake."""
        line, cells = self.header
        if missing := [name for name in required if name not in self]:
            cause = f"the header lacks {', '.join(missing)}, or the column is empty{hint}"
            raise LineError(line, f"{cause}; got {', '.join(cells)!r:.100}")
        last_line, (last_label, *_) = self.rows[-1]
        if 0 not in self.indices.values() and last_label.lower() in ("total", "totals", "sum"):
            raise LineError(last_line, f"the row {last_label!r} holds totals; remove it")
        absent = [name for name in self.aliases if not self.has_column(name)]
        for index in self.find_unknown_columns(""):
            key = self.headings[index].key[:40]
            if index and not cells[index]:  # the first may be an index that pandas wrote
                for row in (row for row in self.rows if is_numeric(row.cells[index])):
                    cause = "a number has no header above it; is a comma a decimal mark?"
                    raise LineError(row.line, cause)
            for name in difflib.get_close_matches(key, absent, 1, MIN_NAME_SIMILARITY):
                raise self.build_rename_error(index, name)

    def build_rename_error(self, index: int, meaning: str) -> LineError:
        line, cells = self.header
        return LineError(line, f"is the column {cells[index]!r:.40} meant as {meaning}? Rename it")

    def parse_numbers(self, name: str, allow_missing: bool = False) -> Array:
        """Return a column's numbers, with NaN for missing values if those are allowed."""
        cells = self.get_cells(name)
        is_missing = np.array([cell in MISSING_VALUES for cell in cells])
        if allow_missing:
            cells = ["0" if cell in MISSING_VALUES else cell for cell in cells]
        elif "" in cells:
            raise build_empty_cell_error(self.lines[cells.index("")], name)
        return np.where(is_missing, np.nan, self.table.parse_numbers(self.lines, cells))

    def parse_choices(self, name: str, choices: Mapping[str, int], expected: str) -> Array:
        cells = self.get_cells(name)
        for line, cell in zip(self.lines, cells, strict=True):
            if cell.lower() not in choices:
                heading = self.header.cells[self.indices[name]]
                cause = f"expected {expected} under {heading!r:.40}, got {cell!r:.40}"
                raise LineError(line, f"{cause}; rename the column if it has another meaning")
        return np.array([choices[cell.lower()] for cell in cells])

    def parse_nodes(self, name: str, has_integer_nodes: bool) -> list[int | str]:
        return [
            parse_node(line, cell, has_integer_nodes, f"under {name}")
            for line, cell in zip(self.lines, self.get_cells(name), strict=True)
        ]

    def _has_values(self, index: int, heading: Heading) -> bool:
        name, _ = find_column_name(heading.key, self.aliases) or ("", 0)
        missing = {""} if name in _NODE_COLUMNS else MISSING_VALUES
        return any(row.cells[index] not in missing for row in self.rows)

    def _map_columns(self) -> dict[str, int]:
        best: dict[str, tuple[int, int]] = {}  # the rank and the index for each name
        for index, (key, direction, _) in self.headings.items():
            if match := find_column_name(key, self.aliases):
                name, rank = match[0] + direction, match[1]
                other_rank, other = best.setdefault(name, (rank, index))
                if rank == other_rank and self.get_cells_at(other) != self.get_cells_at(index):
                    both = " and ".join(f"{self.header.cells[k]!r:.40}" for k in (other, index))
                    cause = f"the columns {both} both mean {name}; rename one"
                    raise LineError(self.header.line, cause)
                best[name] = min(best[name], (rank, index))
        return {name: index for name, (_, index) in best.items()}


def parse_node(line: int, cell: str, has_integer_nodes: bool, location: str) -> int | str:
    if has_integer_nodes and (match := INTEGER.fullmatch(cell)):
        return int(match[1])
    if _EXPONENT_FORM.fullmatch(cell):  # a spreadsheet writes long numbers so, and drops digits
        raise LineError(line, f"write the node {cell!r:.40} {location} with all its digits")
    if not has_integer_nodes and 0 < len(cell) <= MAX_NAME_LENGTH:
        return unicodedata.normalize("NFC", cell)  # an accented letter has two encodings
    expected = "number" if has_integer_nodes else f"name, up to {MAX_NAME_LENGTH} characters,"
    raise LineError(line, f"expected a node's {expected} {location}, got {cell!r:.40}")


def build_empty_cell_error(line: int, name: str) -> LineError:
    hint = ", with 0 for none" if name == "toll" else ""
    return LineError(line, f"the cell under {name} is empty; fill it in{hint}")


def describe_unused_columns(headings: Sequence[str]) -> list[str]:
    return [f"unused columns: {', '.join(f'{h!r:.40}' for h in headings)}"] if headings else []
