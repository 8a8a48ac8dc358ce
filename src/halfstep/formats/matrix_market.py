"""Matrix Market files.

SciPy's reader takes "1,5" for 1 and skips surplus fields, either of which would change a problem
silently. This one gives the numbers as written, or an error with the line.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from ..backend import Array
from .text import LineError, open_text

# A solve stores tens of vectors, so these limits keep it within a few gigabytes.
MAX_ROWS = 5_000_000
MAX_NUMBERS = 75_000_000  # one for each entry of a dense matrix, three for each of a sparse one
MAX_TITLE_LINES = 100  # above the banner
MAX_SIZE_DIGITS = 18  # so that a size fits in 64 bits
BLOCK_SIZE = 2**20  # characters parsed at a time, and the longest line
# Separators and quotes that spreadsheets add, typographic minus signs, and Fortran's exponents.
_NORMALIZATION = str.maketrans(',;"\xa0\u2212Dd', "    -ee")
_SYMMETRY_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_VALUE_COUNTS = {
    "real": 1,
    "double": 1,
    "integer": 1,
    "unsigned-integer": 1,
    "complex": 2,
    "pattern": 0,
}


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, int]
    entry_count: int
    index_count: int  # on each line: 0 for an array, 2 for coordinates
    value_count: int  # on each line: 0 for a pattern, 1 for a real value, 2 for a complex one
    symmetry_sign: int  # the sign with which one triangle repeats in the other, or 0
    line: int  # of the sizes

    @property
    def field_count(self) -> int:
        return self.index_count + self.value_count


def read_matrix(path: str | Path) -> Any:
    """Return the matrix in a file, gzipped or not: a NumPy array, or CSR for coordinates."""
    with open_text(path) as file:
        header = _read_header(file)
        table = _read_entries(file, header)
        if header.index_count:
            return _build_sparse(table, header)
        return _build_dense(table[:, 0], header)


def write_vector(path: Path, vector: Array) -> None:
    banner = f"%%MatrixMarket matrix array real general\n{len(vector)} 1"
    np.savetxt(path, vector, "%.17g", header=banner, comments="")


def _read_header(file: TextIO) -> _Header:
    lines = enumerate(iter(lambda: file.readline(BLOCK_SIZE), ""), 1)
    for line_number, line in lines:  # a title may stand above the banner
        tokens = line.lower().replace("%", " ").translate(str.maketrans(',;"', "   ")).split()
        if tokens[:2] == ["matrixmarket", "matrix"] or line_number > MAX_TITLE_LINES:
            break
    else:
        line_number, tokens = 1, []
    if tokens[:2] != ["matrixmarket", "matrix"]:
        raise LineError(
            1, "no '%%MatrixMarket matrix' banner; is this Matrix Market text in UTF-8?"
        )
    if len(tokens) != 5:
        raise LineError(
            line_number, "the banner must end in three words, as 'coordinate real general'"
        )
    allowed_tokens = (
        ("array", "coordinate"),
        tuple(_VALUE_COUNTS),
        tuple(_SYMMETRY_SIGNS),
    )
    for token, choices in zip(tokens[2:], allowed_tokens, strict=True):
        if token not in choices or (token == "pattern" and tokens[2] == "array"):
            raise LineError(line_number, f"expected one of {', '.join(choices)}; got {token!r:.40}")
    is_sparse = tokens[2] == "coordinate"
    symmetry_sign = _SYMMETRY_SIGNS[tokens[4]]

    for line_number, line in lines:  # noqa: B007
        if sizes := _split_fields(line):
            break
    else:
        raise LineError(line_number, "the file ends before the matrix's size")
    expected = "rows, columns and entries" if is_sparse else "rows and columns"
    if len(sizes) != 2 + is_sparse or not all(
        s.isdecimal() and len(s) <= MAX_SIZE_DIGITS for s in sizes
    ):
        raise LineError(
            line_number, f"expected the numbers of {expected}, got {line.strip()!r:.60}"
        )
    rows, columns, *declared_count = map(int, sizes)
    if max(rows, columns) > MAX_ROWS:
        raise LineError(
            line_number, f"{rows} by {columns} exceeds the limit of {MAX_ROWS:,} per dimension"
        )
    if symmetry_sign and rows != columns:
        raise LineError(
            line_number, f"a {tokens[4]} matrix must be square, got {rows} by {columns}"
        )
    implied_count = rows * (rows + symmetry_sign) // 2 if symmetry_sign else rows * columns
    entry_count = declared_count[0] if is_sparse else implied_count
    size, limit = (entry_count, MAX_NUMBERS // 3) if is_sparse else (rows * columns, MAX_NUMBERS)
    if size > limit:
        raise LineError(line_number, f"{size:,} entries exceed the limit of {limit:,}")
    value_count = _VALUE_COUNTS[tokens[3]]
    return _Header(
        (rows, columns), entry_count, 2 * is_sparse, value_count, symmetry_sign, line_number
    )


def _split_fields(line: str) -> list[str]:
    return line.partition("%")[0].translate(_NORMALIZATION).split()


def _read_entries(file: TextIO, header: _Header) -> Array:
    blocks, line, parsed_count = [np.empty((0, header.field_count))], header.line, 0
    while text := file.read(BLOCK_SIZE) + file.readline(BLOCK_SIZE):
        lines = text.translate(_NORMALIZATION).split("\n")
        try:
            blocks.append(_parse_lines(lines, header, parsed_count))
        except ValueError:
            # Find the first invalid line by bisection.
            valid_count, invalid_count = 0, len(lines)
            while invalid_count - valid_count > 1:
                middle = (valid_count + invalid_count) // 2
                valid_count, invalid_count = (
                    (valid_count, middle)
                    if _get_parse_error(lines[:middle], header, parsed_count)
                    else (middle, invalid_count)
                )
            invalid_line = text.split("\n")[valid_count].strip()
            error = _get_parse_error(lines[:invalid_count], header, parsed_count)
            cause = f"{error}; got {invalid_line!r:.60}"
            raise LineError(line + invalid_count, cause) from None
        parsed_count, line = parsed_count + len(blocks[-1]), line + len(lines) - 1
    if parsed_count < header.entry_count:
        raise LineError(
            header.line, f"expected {header.entry_count} entries, but the file has {parsed_count}"
        )
    return np.concatenate(blocks)


def _parse_lines(lines: list[str], header: _Header, parsed_count: int) -> Array:
    index_names = ["a row", "a column"][: header.index_count]
    value_names = ([], ["one number"], ["a real part", "an imaginary part"])[header.value_count]
    expected = " and ".join(index_names + value_names)
    format_error = ValueError(f"expected {expected}, with a point for decimals")
    try:
        with warnings.catch_warnings(action="ignore"):  # about a block of blank lines
            table = np.loadtxt(lines, comments="%", ndmin=2)
    except ValueError:
        raise format_error from None
    if not table.size:
        return np.empty((0, header.field_count))
    if table.shape[1] != header.field_count:
        raise format_error
    if not np.isfinite(table).all():
        raise ValueError("numbers must be finite")
    if parsed_count + len(table) > header.entry_count:
        raise ValueError(f"line {header.line} allows only {header.entry_count} entries")
    if header.value_count == 2 and table[:, -1].any():
        raise ValueError("numbers must be real, but the imaginary part is not 0")
    if header.index_count:
        indices = table[:, :2]
        if ((indices < 1) | (indices > header.shape) | (indices != np.floor(indices))).any():
            raise ValueError(f"row and column must be integers from 1 to {header.shape}")
    return table


def _get_parse_error(lines: list[str], header: _Header, parsed_count: int) -> str | None:
    try:
        _parse_lines(lines, header, parsed_count)
    except ValueError as error:
        return str(error)
    return None


def _build_dense(values: Array, header: _Header) -> Array:
    if not header.symmetry_sign:
        return values.reshape(header.shape, order="F")
    matrix = np.zeros(header.shape)
    columns, rows = np.triu_indices(len(matrix), header.symmetry_sign < 0)
    matrix[columns, rows] = header.symmetry_sign * values
    matrix[rows, columns] = values
    return matrix


def _build_sparse(table: Array, header: _Header) -> Any:
    from scipy import sparse

    rows, columns = (table[:, :2] - 1).astype(np.int32).T
    values = table[:, 2] if header.value_count else np.ones(len(table))
    if header.symmetry_sign:
        if header.symmetry_sign < 0 and values[rows == columns].any():
            raise LineError(header.line, "a skew-symmetric matrix must have a zero diagonal")
        _reject_both_triangles(rows, columns, header)
        is_off_diagonal = rows != columns
        rows, columns = np.r_[rows, columns[is_off_diagonal]], np.r_[columns, rows[is_off_diagonal]]
        values = np.r_[values, header.symmetry_sign * values[is_off_diagonal]]
    return sparse.csr_array((values, (rows, columns)), header.shape)  # repeated entries add up


def _reject_both_triangles(rows: Array, columns: Array, header: _Header) -> None:
    """Reject an entry that is listed with its transpose, which the symmetry would double."""
    is_lower, is_upper = rows > columns, rows < columns
    if is_lower.any() and is_upper.any():
        keys = np.maximum(rows, columns) * np.int64(header.shape[0]) + np.minimum(rows, columns)
        if np.isin(keys[is_lower], keys[is_upper]).any():
            cause = "an entry is given twice; list one triangle, or declare the matrix general"
            raise LineError(header.line, cause)
