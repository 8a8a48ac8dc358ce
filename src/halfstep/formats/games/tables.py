"""Payoff matrices from tables."""

import numpy as np

from ...problems.games import Game
from ..table import Row, Table, is_numeric, parse_plain_numbers
from ..text import LineError
from . import table_checks

_OPTIONS = {
    "row": "header (--header, --no-header)",
    "column": "row_labels (--row-labels, --no-row-labels)",
}


def build_table_game(table: Table, header: bool | None, row_labels: bool | None) -> Game:
    """Return the zero-sum game in a table. The options are those of `read_game`."""
    (line, first_row), *rest = table.rows
    first_column = [row.cells[0] for row in rest]
    if not first_row[-1] and (
        (header and row_labels) or (_are_words(first_row[:-1]) and _are_words(first_column))
    ):  # a header without its top left cell, as R writes it
        first_row = ["", *first_row[:-1]]
    lines = [row.line for row in table.rows]
    header_lines = [line] * len(first_row)
    # Blocks may repeat the labels, and are then of equal size together with them.
    if any(row.cells[1:] == first_row[1:] for row in rest):
        table_checks.reject_blocks(lines, lines, "row")
    if rest and any(
        all(row.cells[k] == row.cells[0] for row in rest) for k in range(1, len(first_row))
    ):
        table_checks.reject_blocks(table.column_indices, header_lines, "column")
    if row_labels is None and rest:
        start = int(not first_row[0])  # pandas writes its index under an empty cell
        table_checks.reject_long_form(
            first_row[start:],
            [Row(row.line, row.cells[start:]) for row in rest]
            if header or not all(map(is_numeric, first_row[2:]))
            else table.rows,
        )
    has_header, has_row_labels = _detect_labels(line, first_row, first_column, header, row_labels)
    body = table.rows[has_header:]
    if not body or len(first_row) == has_row_labels:
        raise LineError(line, "the table has labels but no payoffs")
    lines = lines[has_header:]
    table_checks.reject_blocks(lines, lines, "row")
    table_checks.reject_blocks(table.column_indices[has_row_labels:], header_lines, "column")
    rows = [row.cells[0] * has_row_labels for row in body]
    columns = [cell * has_header for cell in first_row[has_row_labels:]]
    table_checks.reject_repeated_labels(rows, lines, "row")
    table_checks.reject_repeated_labels(columns, header_lines, "column")
    payoffs = [Row(row.line, row.cells[1:]) for row in body] if has_row_labels else body
    table_checks.reject_payoff_pairs(payoffs)
    try:
        matrix = np.array([table.parse_numbers([k] * len(cells), cells) for k, cells in payoffs])
    except LineError as error:
        for kind, is_unlabeled, cells in (
            ("row", header is None and not has_header, first_row),
            ("column", row_labels is None and not has_row_labels, first_column),
        ):
            if is_unlabeled and not all(map(is_numeric, cells)):
                error.cause += f". If the first {kind} holds labels, set {_OPTIONS[kind]}"
        raise
    if has_header and not all(columns):
        raise LineError(line, f"a column has no label; give it one. {table_checks.TWO_PLAYER_HINT}")
    table_checks.reject_summaries(rows, columns, matrix, lines, "row")
    table_checks.reject_summaries(columns, rows, matrix.T, header_lines, "column")
    return Game(matrix, labels=(rows, columns) if has_header or has_row_labels else None)


def _detect_labels(
    line: int,
    first_row: list[str],
    first_column: list[str],
    header: bool | None,
    row_labels: bool | None,
) -> tuple[bool, bool]:
    """Return whether the first row, and whether the first column, holds labels.

    `first_column` starts below the top left cell. An option that is not None decides. Otherwise:

    1. Words are labels.
    2. If the top left cell is empty, both hold labels, provided that any numbers increase.
    3. Other numbers are payoffs, unless they form a sequence such as 0, 1, 2, which is ambiguous.
    """
    corner, *first_row = first_row
    has_words = any(cell and not is_numeric(cell) for cell in first_row + first_column)
    if not corner and header is not False and row_labels is not False:
        if header or row_labels or has_words or all(map(_is_increasing, (first_row, first_column))):
            return True, True
        cause = "the top left cell is empty; fill in the payoff, or for labels set"
        raise LineError(line, f"{cause} {_OPTIONS['row']}")
    is_corner_label = bool(header or row_labels) or not is_numeric(corner)
    has_header = is_corner_label and (_are_words(first_row) or not first_row)
    has_header = has_header if header is None else bool(header)
    has_row_labels = is_corner_label and _are_words(first_column or [corner] * (not has_header))
    has_row_labels = has_row_labels if row_labels is None else bool(row_labels)
    if is_corner_label and not (has_header or has_row_labels):
        cause = f"the top left cell {corner!r:.40} is not a number; to declare labels, set"
        raise LineError(line, f"{cause} {' and '.join(_OPTIONS.values())}")
    for kind, is_decided, cells, remaining_count in (
        ("row", has_header or header is not None, [corner, *first_row], len(first_column)),
        (
            "column",
            has_row_labels or row_labels is not None,
            [corner, *first_column],
            len(first_row),
        ),
    ):
        # The top left cell belongs to the other axis if that holds labels.
        cells = cells[has_row_labels if kind == "row" else has_header :]
        if not is_decided and remaining_count > 1 and _is_arithmetic_sequence(cells):
            cause = f"the first {kind} ({', '.join(cells[:3]):.40}) may hold labels or payoffs"
            raise LineError(line, f"{cause}; set {_OPTIONS[kind]}")
    return has_header, has_row_labels


def _are_words(cells: list[str]) -> bool:
    return bool(cells) and all(cell and not is_numeric(cell) for cell in cells)


def _is_increasing(cells: list[str]) -> bool:
    """Whether numbers increase. Two do so too often by chance, so they must be indices."""
    values = parse_plain_numbers(cells)
    if values is None or len(values) < 3:
        return cells in (["0", "1"], ["1", "2"])
    return bool((values[1:] > values[:-1]).all())


def _is_arithmetic_sequence(cells: list[str]) -> bool:
    """Whether the cells are non-negative integers that increase in equal steps."""
    if not (all(cell.isdecimal() and len(cell) < 19 for cell in cells) and _is_increasing(cells)):
        return False
    return bool(np.ptp(np.diff(list(map(int, cells)))) == 0)
