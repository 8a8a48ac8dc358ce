"""Split the body of an `.nl` file into arrays: each line is an optional letter, and numbers."""

import re
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ..text import LineError

MAX_QUOTED_LENGTH = 40


class Lines(NamedTuple):
    """The lines that are not blank. Methods take an array of their indices."""

    line_numbers: Array  # in the file
    keys: Array  # the code of the leading letter, or 0
    starts: Array  # of each line's numbers in `values`
    counts: Array  # of its numbers
    values: Array

    def has_key(self, letters: str) -> Array:
        return np.isin(self.keys, list(letters.encode()))

    def require(self, indices: Array, is_valid: Array, cause: str) -> None:
        """Raise a `LineError` at the first of the lines that is not valid."""
        if not np.all(is_valid):
            raise LineError(int(self.line_numbers[indices[np.argmin(is_valid)]]), cause)

    def require_counts(self, indices: Array, counts: Array | int, subject: str) -> None:
        is_valid = self.counts[indices] == counts
        if not is_valid.all():
            k = np.argmin(is_valid)
            expected, count = np.broadcast_to(counts, is_valid.shape)[k], self.counts[indices[k]]
            self.require(indices, is_valid, f"{subject} has {count} numbers, expected {expected}")

    def get_finite(self, indices: Array, field: int, subject: str) -> Array:
        values = self.values[self.starts[indices] + field]
        self.require(indices, np.isfinite(values), f"{subject} must be finite")
        return values

    def get_integers(
        self, indices: Array, field: int, subject: str, stop: int, start: int = 0
    ) -> Array:
        """Return a field of the lines, which must be an integer in range(start, stop)."""
        self.require(indices, self.counts[indices] > field, f"{subject} is missing")
        values = self.values[self.starts[indices] + field]
        is_valid = (start <= values) & (values < stop) & (values == np.floor(values))
        if not is_valid.all():
            value = values[np.argmin(is_valid)]
            cause = f"{subject} must be an integer from {start} to {stop - 1}, got {value:g}"
            self.require(indices, is_valid, cause)
        return values.astype(np.intp)


def split_lines(text: str, first_line_number: int) -> Lines:
    # Comments and the names of suffixes are the only text.
    text = re.sub(r"#.*", "", text)
    text = re.sub(r"(\nS[0-9]+[ \t]+[0-9]+)[ \t].*", r"\1", "\n" + text)
    codes = np.frombuffer(text.encode(), np.uint8).copy()
    is_blank = np.isin(codes, list(b" \t\n\r\v\f"))
    token_starts = np.flatnonzero(is_blank[:-1] & ~is_blank[1:]) + 1
    token_lines = np.searchsorted(np.flatnonzero(codes == ord("\n")), token_starts)
    is_first = np.diff(token_lines, prepend=0) > 0
    line_starts = token_starts[is_first]
    lower_case = codes[line_starts] | 0x20
    has_key = (ord("a") <= lower_case) & (lower_case <= ord("z"))
    keys = np.where(has_key, codes[line_starts], 0)
    codes[line_starts[has_key]] = ord(" ")
    is_bare_key = has_key & np.append(is_blank, True)[line_starts + 1]
    counts = np.diff(np.flatnonzero(is_first), append=len(is_first)) - is_bare_key
    line_numbers = token_lines[is_first] + (first_line_number - 1)
    values = _parse_numbers(codes.tobytes().split(), np.repeat(line_numbers, counts))
    return Lines(line_numbers, keys, np.cumsum(counts) - counts, counts, values)


def _parse_numbers(tokens: list[bytes], line_numbers: Array) -> Array:
    try:
        values = np.fromiter(map(float, tokens), float, len(tokens))
    except ValueError:
        values = np.array([_parse_number(token) for token in tokens])
    if np.isnan(values).any():
        k = np.argmax(np.isnan(values))
        token = tokens[k][:MAX_QUOTED_LENGTH].decode(errors="replace")
        raise LineError(int(line_numbers[k]), f"expected a number, got {token!r}")
    return values


def _parse_number(token: bytes) -> float:
    try:
        return float(token)
    except ValueError:
        return np.nan
