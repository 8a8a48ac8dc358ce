"""Read a text `.nl` file, as David Gay's "Writing .nl Files" specifies it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ..text import LineError, open_text, read_text
from .expressions import build_graph, parse_expressions, require_defined
from .graph import ExpressionGraph
from .header import HEADER_LINE_COUNT, Header, parse_header
from .lines import Lines, split_lines

# The numbers on the first line of each kind of segment.
SEGMENT_FIELD_COUNTS = {
    "C": 1,
    "O": 2,
    "V": 3,
    "J": 2,
    "S": 2,
    "x": 1,
    "d": 1,
    "k": 1,
    "r": 0,
    "b": 0,
}
# The kinds of line in the r and b segments, and the numbers on each.
RANGE, UPPER, LOWER, FREE, EQUAL, COMPLEMENTARITY = range(6)
BOUND_FIELD_COUNTS = np.array([3, 2, 2, 1, 2, 3])
HAS_LOWER, HAS_UPPER = 1, 2  # the bits of `NlModel.bound_flags`


class NlModel(NamedTuple):
    """Constraint i is on its body, graph.evaluate(x)[i] + (linear_part @ x)[i]."""

    options: list[str]
    graph: ExpressionGraph
    linear_part: Any
    row_lower: Array
    row_upper: Array
    paired_variables: Array  # that each constraint is complementary to, or -1
    bound_flags: Array  # which of that variable's bounds are in the condition
    lower: Array
    upper: Array
    x0: Array  # NaN where the file has no initial value
    row_names: list[str]
    column_names: list[str]


def read_nl(path: Path) -> NlModel:
    """Read the model, with names from the `.row` and `.col` files beside it, if they exist."""
    with path.open("rb") as raw_file:
        if raw_file.read(1) == b"b":
            raise ValueError(
                f"{path}: binary .nl files are not supported. Write a text file: in AMPL, with "
                "'write gSTUB;'"
            )
    with open_text(path) as file:
        *header_lines, body = (text := read_text(file)).split("\n", HEADER_LINE_COUNT)
        header = parse_header(header_lines or [body], body.count("\n"))
        if text.rpartition("\n")[2].strip():
            raise LineError(text.count("\n") + 1, "the line has no end; the file may be truncated")
        parser = _SegmentParser(split_lines(body, HEADER_LINE_COUNT + 1), header)
        graph, rows, bounds = parser.parse_graph(), parser.parse_ranges(), parser.parse_bounds()
        linear_part, x0 = parser.parse_linear_part(), parser.parse_start()
    row_count = header.constraint_count + header.objective_count
    row_names = _read_names(path.with_suffix(".row"), row_count, "constraint")
    row_names = row_names[: header.constraint_count]
    column_names = _read_names(path.with_suffix(".col"), header.variable_count, "variable")
    return NlModel(header.options, graph, linear_part, *rows, *bounds, x0, row_names, column_names)


def _read_names(path: Path, count: int, kind: str) -> list[str]:
    if not path.is_file():
        return [f"{kind} {index}" for index in range(count)]
    with open_text(path) as file:
        names = read_text(file).strip().split("\n")
        if len(names) != count:
            cause = f"the file has {len(names)} names, but the model has {count} {kind}s"
            raise LineError(0, f"{cause}; delete it if it is from another model")
    return names


class _SegmentParser:
    """A segment is a line with one of the letters above, and the lines up to the next such line."""

    def __init__(self, lines: Lines, header: Header) -> None:
        self.lines, self.header, indices = lines, header, np.arange(len(lines.keys))
        is_head = lines.has_key("".join(SEGMENT_FIELD_COUNTS))
        is_known = is_head | ((lines.has_key("onslv") | (lines.keys == 0)) & (indices > 0))
        lines.require(indices, is_known, "the line starts no supported segment or expression")
        self.heads = np.flatnonzero(is_head)
        self.lengths = np.diff(self.heads, append=len(indices)) - 1
        self.line_segments = np.cumsum(is_head) - 1
        self.offsets = indices - self.heads[self.line_segments]
        for key, field in {"S": 1, "d": 0, "k": 0}.items():  # a solve needs none of these
            self._select_data(key, field)
        self._require_constant_objectives()

    def parse_graph(self) -> ExpressionGraph:
        lines, header = self.lines, self.header
        size, row_count = header.variable_count, header.constraint_count
        column_count = size + header.defined_variable_count
        constraints, definitions = self._select_segments("C"), self._select_segments("V")
        functions = np.full(len(self.heads), -1)
        functions[constraints] = self._parse_indices(constraints, "C", 0, row_count)
        functions[definitions] = self._parse_indices(definitions, "V", size, column_count)
        functions[definitions] += row_count - size
        segments = np.flatnonzero(functions >= 0)
        definition_lines = self.heads[segments[np.argsort(functions[segments])]]
        term_counts = np.zeros(len(self.heads), np.intp)
        term_counts[definitions] = lines.get_integers(
            self.heads[definitions], 1, "the count of linear terms", len(lines.keys)
        )
        has_expression = (self.lengths > term_counts)[segments]
        lines.require(self.heads[segments], has_expression, "the segment lacks its expression")

        functions, term_counts = functions[self.line_segments], term_counts[self.line_segments]
        indices = np.flatnonzero((functions >= 0) & (self.offsets > term_counts))
        nodes = parse_expressions(lines, header, indices, functions[indices], definition_lines)
        indices = np.flatnonzero((self.offsets > 0) & (self.offsets <= term_counts))
        columns, coefficients = self._parse_pairs(indices, column_count, "a coefficient")
        require_defined(lines, header, indices, columns, functions[indices], definition_lines)
        return build_graph(nodes, header, functions[indices], columns, coefficients)

    def parse_linear_part(self) -> Any:
        from scipy import sparse

        header, indices = self.header, self._select_data("J", 1)
        if len(indices) != header.jacobian_entry_count:
            raise LineError(
                8,
                f"the header declares {header.jacobian_entry_count} Jacobian entries, but the J "
                f"segments have {len(indices)}; the file may be truncated",
            )
        heads = self.heads[self.line_segments[indices]]
        rows = self.lines.get_integers(heads, 0, "the index of J", header.constraint_count)
        columns, values = self._parse_pairs(indices, header.variable_count, "a coefficient")
        shape = header.constraint_count, header.variable_count
        matrix = sparse.csr_array((values, (rows, columns)), shape)
        matrix.eliminate_zeros()
        return matrix

    def parse_start(self) -> Array:
        x0 = np.full(self.header.variable_count, np.nan)
        columns, values = self._parse_pairs(self._select_data("x", 0), len(x0), "an initial value")
        x0[columns] = values
        return x0

    def parse_bounds(self) -> tuple[Array, Array]:
        return self._parse_intervals("b", self.header.variable_count, EQUAL)[:2]

    def parse_ranges(self) -> tuple[Array, Array, Array, Array]:
        """Return the fields of `NlModel` from `row_lower` to `bound_flags`."""
        count, size = self.header.constraint_count, self.header.variable_count
        lower, upper, indices, kinds = self._parse_intervals("r", count, COMPLEMENTARITY)
        variables, flags, is_paired = np.full(count, -1), 0 * kinds, kinds == COMPLEMENTARITY
        indices = indices[is_paired]
        flags[is_paired] = self.lines.get_integers(indices, 1, "the kind of complementarity", 4)
        variables[is_paired] = self.lines.get_integers(indices, 2, "a variable", size + 1, 1) - 1
        return lower, upper, variables, flags

    def _require_constant_objectives(self) -> None:
        segments, expected_count = self._select_segments("O"), self.header.objective_count
        if len(segments) != expected_count:
            raise LineError(
                0, f"the file has {len(segments)} O segments, expected {expected_count}"
            )
        heads, cause = self.heads[segments], "the objective is not a constant"
        self.lines.require(heads, self.lengths[segments] == 1, cause)
        self.lines.require(heads, self.lines.has_key("nsl")[heads + 1], cause)

    def _parse_intervals(self, key: str, count: int, max_kind: int) -> tuple[Array, ...]:
        """Return the lower and upper bounds, the indices of their lines, and their kinds."""
        lines, segments = self.lines, self._select_segments(key)
        if len(segments) != 1:
            raise LineError(0, f"the file has {len(segments)} {key} segments, expected 1")
        indices = self._select_lines(key, segments, np.array([count]))
        kinds = lines.get_integers(indices, 0, "the kind of bound", max_kind + 1)
        lines.require_counts(indices, BOUND_FIELD_COUNTS[kinds], "the line of bounds")
        starts = lines.starts[indices]
        first = lines.values[starts + (kinds != FREE)]
        last = lines.values[starts + lines.counts[indices] - 1]
        lower = np.where(np.isin(kinds, [RANGE, LOWER, EQUAL]), first, -np.inf)
        upper = np.where(np.isin(kinds, [RANGE, UPPER, EQUAL]), last, np.inf)
        is_valid = (lower <= upper) & (lower < np.inf) & (upper > -np.inf)
        k = np.argmin(is_valid)
        lines.require(indices, is_valid, f"the interval from {lower[k]} to {upper[k]} is empty")
        return lower, upper, indices, kinds

    def _parse_indices(self, segments: Array, key: str, start: int, stop: int) -> Array:
        """Return the segments' indices, which must be range(start, stop) in any order."""
        indices = self.lines.get_integers(
            self.heads[segments], 0, f"the index of {key}", stop, start
        )
        counts = np.bincount(indices - start, minlength=stop - start)
        if (counts != 1).any():
            k = np.argmax(counts != 1)
            raise LineError(0, f"the segment {key}{start + k} occurs {counts[k]} times, expected 1")
        return indices

    def _parse_pairs(self, indices: Array, column_count: int, subject: str) -> tuple[Array, Array]:
        lines = self.lines
        lines.require(indices, lines.keys[indices] == 0, "expected an index and a number")
        lines.require_counts(indices, 2, "the line")
        columns = lines.get_integers(indices, 0, "a variable's index", column_count)
        return columns, lines.get_finite(indices, 1, subject)

    def _select_segments(self, key: str) -> Array:
        segments = np.flatnonzero(self.lines.keys[self.heads] == ord(key))
        self.lines.require_counts(
            self.heads[segments], SEGMENT_FIELD_COUNTS[key], f"the {key} line"
        )
        return segments

    def _select_data(self, key: str, length_field: int) -> Array:
        """Return the data lines of the segments that state their length in this field."""
        segments = self._select_segments(key)
        lengths = self.lines.values[self.lines.starts[self.heads[segments]] + length_field]
        return self._select_lines(key, segments, lengths)

    def _select_lines(self, key: str, segments: Array, lengths: Array) -> Array:
        lines, is_valid = self.lines, self.lengths[segments] == lengths
        if not is_valid.all():
            k = np.argmin(is_valid)
            cause = (
                f"the {key} segment has {self.lengths[segments[k]]} lines, expected {lengths[k]:g}"
            )
            lines.require(self.heads[segments], is_valid, cause)
        is_member = (lines.keys[self.heads] == ord(key))[self.line_segments]
        indices = np.flatnonzero(is_member & (self.offsets > 0))
        lines.require(indices, lines.keys[indices] == 0, f"expected numbers in the {key} segment")
        return indices
