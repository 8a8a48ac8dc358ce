"""Reject tables that hold something other than one player's payoff matrix."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from ...backend import Array
from ..table import Row
from ..text import LineError

TWO_PLAYER_HINT = (
    "A table holds only the row player's payoffs: for both, use Game(A, B) or a .nfg file"
)
MAX_SUMMARY_COUNT = 8  # of the last labels that are tested, which keeps the time linear
SUMMARY_RTOL = 1e-2  # a summary may be rounded,
AVERAGE_TOLERANCE = 0.05  # and an average by this fraction of the payoffs' range
_INTEGER = r"(?:0|[-+\u2212]?[1-9]\d{0,3})"
_PAIR = re.compile(rf"[(\[]?{_INTEGER} ?[,;/ ] ?{_INTEGER}[)\]]?")
_FRACTION = re.compile(r"0,[1-9]\d*|[-+\u2212]?(\d+)/(?!(?:[01]|\1)$)\d+")  # but not 3/3 or 4/1
_LONG_FORM_HEADER = re.compile(r"(?i)(row[^\n]*\ncol|i\nj\n|((?!payoff)[^\n]*\n){2}payoffs?\b)")
_SUMMARIES: dict[str, tuple[str, Callable[..., Array]]] = {
    "totals": ("totals?|sums?", np.sum),
    "minima": ("min|minimum|minima|maximin|worst", np.min),
    "maxima": ("max|maximum|maxima|minimax|best", np.max),
    "averages": ("averages?|avg|means?", np.mean),
}
_SUMMARY_LABEL = re.compile(rf"(?i)\b({'|'.join(pattern for pattern, _ in _SUMMARIES.values())})\b")


def reject_blocks(positions: Sequence[int], lines: Sequence[int], kind: str) -> None:
    """Reject empty rows or columns that divide the table into blocks of equal size."""
    gaps = np.diff(positions)  # a table may be double-spaced throughout
    starts = np.flatnonzero(gaps > min(gaps, default=0)) + 1
    sizes = np.diff([0, *starts, len(positions)])
    if len(sizes) > 1 and sizes.min() == sizes.max() > 1:
        cause = f"an empty {kind} separates two tables of one size; remove it if they are one"
        raise LineError(lines[starts[0]], f"{cause}. {TWO_PLAYER_HINT}")


def reject_repeated_labels(labels: list[str], lines: list[int], kind: str) -> None:
    half = (len(labels) + 1) // 2  # a second header may stand between the halves
    first, second = labels[: len(labels) // 2], labels[half:]
    if len(set(first)) == len(first) > 1 and first == second:
        cause = f"the {kind} labels repeat, as in two tables"
        raise LineError(lines[half], f"{cause}. {TWO_PLAYER_HINT}")


def reject_long_form(header: list[str], rows: list[Row]) -> None:
    """Reject a list of strategy profiles, known by its header or by its first columns."""
    profile_count, is_long_form = 1, False
    for width in range(1, len(rows[0].cells)):
        strategy_count = len({row.cells[width - 1] for row in rows})
        profile_count *= strategy_count
        if strategy_count == 1 or profile_count >= len(rows):
            profiles = {tuple(row.cells[:width]) for row in rows}
            is_product = profile_count == len(rows) == len(profiles)
            is_long_form = width > 1 and strategy_count > 1 and is_product
            break
    if is_long_form or (len(header) > 2 and _LONG_FORM_HEADER.match("\n".join(header[:3]))):
        raise LineError(
            rows[0].line,
            "the first columns seem to list strategies, with one combination on each line; pivot "
            "the table to a matrix, or set row_labels (--row-labels, --no-row-labels) if it is one",
        )


def reject_payoff_pairs(rows: list[Row]) -> None:
    """Reject cells that all read as two integers, and not clearly as decimals or fractions."""
    if all(_PAIR.fullmatch(cell) for row in rows for cell in row.cells) and not all(
        _FRACTION.fullmatch(cell) for row in rows for cell in row.cells
    ):
        cause = f"a cell like {rows[0].cells[0]!r:.40} may be two players' payoffs"
        raise LineError(rows[0].line, f"{cause}. {TWO_PLAYER_HINT}; write decimals with a point")


def reject_summaries(
    labels: list[str], cross_labels: list[str], vectors: Array, lines: list[int], kind: str
) -> None:
    for k, summary_name in _find_summaries(labels, cross_labels, vectors):
        cause = f"the {kind} {labels[k]!r:.40} holds {summary_name}, not payoffs"
        raise LineError(lines[k], f"{cause}; remove it, or rename it if it is a strategy")


def _find_summaries(
    labels: list[str], cross_labels: list[str], vectors: Array
) -> Iterator[tuple[int, str]]:
    """Yield the index and kind of each vector whose label and values both summarize the others."""
    is_strategy, is_cross_strategy = (
        np.array([not _SUMMARY_LABEL.search(label) for label in axis_labels])
        for axis_labels in (labels, cross_labels)
    )
    if is_cross_strategy.any():  # where two summaries cross, any value is valid
        vectors = vectors[:, is_cross_strategy]
    for k in np.flatnonzero(~is_strategy)[-MAX_SUMMARY_COUNT:].tolist():
        for (summary_name, (pattern, summary)), others in product(
            _SUMMARIES.items(), (vectors[is_strategy], vectors[:k])
        ):
            if len(others) > 1 and re.search(rf"(?i)\b({pattern})\b", labels[k]):
                with np.errstate(all="ignore"):
                    rounding = AVERAGE_TOLERANCE * np.ptp(others) * (summary_name == "averages")
                    is_summary = np.allclose(summary(others, 0), vectors[k], SUMMARY_RTOL, rounding)
                if is_summary:
                    yield k, summary_name
