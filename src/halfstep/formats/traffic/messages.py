"""Errors and notes about a network, with the file and the line that they refer to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...problems.traffic import Network
from ...problems.traffic.validation import EntryError
from ..text import LineError, locate_line_errors


@contextmanager
def locate_entry_errors(**sources: tuple[str | Path, Sequence[int]]) -> Iterator[None]:
    """`sources` gives the path and the line numbers for each kind of entry: `link` and `trip`."""
    try:
        yield
    except EntryError as error:
        path, lines = sources[error.kind]
        with locate_line_errors(path):
            raise LineError(lines[error.index], str(error)) from None


def locate_notes(path: str | Path, notes: Sequence[str]) -> list[str]:
    return [f"{Path(path).name}: {note}" for note in notes]


def require_toll_factor(path: str | Path, network: Network, toll_factor: float | None) -> None:
    has_class_factors = all(each.toll_factor is not None for each in network.classes)
    if toll_factor is None and not has_class_factors and network.toll.any():
        raise ValueError(
            f"{path}: the links have tolls; give toll_factor (--toll-factor), the time that one "
            "unit of toll is worth, or 0 to ignore them"
        )
