"""Open a text file, and report errors with their file name and line number."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

MAX_CHARACTERS = 250_000_000  # of a file that is held in memory as one string
ENCODING_REMEDY = 'save the file as UTF-8 (in a spreadsheet, as "CSV UTF-8")'


class LineError(Exception):
    """An error at a line of a file, or in the whole file if `line` is 0."""

    def __init__(self, line: int, cause: str) -> None:
        self.line, self.cause = line, cause


@contextmanager
def locate_line_errors(path: str | Path) -> Iterator[None]:
    """Convert a `LineError` to a ValueError with the file name."""
    try:
        yield
    except LineError as error:
        location = f"{path}, line {error.line}" if error.line else path
        raise ValueError(f"{location}: {error.cause}") from None


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    """Yield the UTF-8 text of a file, which is gzipped if its name ends in .gz."""
    with locate_line_errors(path):
        try:
            try:
                with _open_file(path, "strict") as file:
                    yield file
            except UnicodeDecodeError as error:
                cause = f"byte {error.object[error.start]:#x} is not UTF-8 text; {ENCODING_REMEDY}"
                raise LineError(_find_undecodable_line(path), cause) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise LineError(0, f"truncated or corrupt gzip file ({error})") from None


def read_text(file: TextIO) -> str:
    text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise LineError(1, f"the file is over the limit of {MAX_CHARACTERS:,} characters")
    if "\0" in text[:1000]:  # valid UTF-8, but it occurs only in UTF-16 and in binary files
        raise LineError(1, f"this is not UTF-8 text; {ENCODING_REMEDY}")
    return text


def get_suffix(path: str | Path) -> str:
    """Return the suffix that names the format, in lower case and without any .gz."""
    return Path(str(path).lower().removesuffix(".gz")).suffix


def _open_file(path: str | Path, errors: str) -> TextIO:
    opener = gzip.open if str(path).lower().endswith(".gz") else open
    return opener(path, "rt", encoding="utf-8-sig", errors=errors)


def _find_undecodable_line(path: str | Path) -> int:
    """Return the first line that is not UTF-8, or 0 for a pipe, which cannot be read twice."""
    if not Path(path).is_file():
        return 0
    with _open_file(path, "surrogateescape") as file:
        return next((k for k, line in enumerate(file, 1) if re.search("[\udc80-\udcff]", line)), 0)
