"""The ten lines at the top of an `.nl` file."""

import re
from typing import NamedTuple

from ..text import LineError

HEADER_LINE_COUNT = 10
MIN_FIELD_COUNTS = 1, 3, 2, 2, 2, 2, 2, 2, 2, 5


class Header(NamedTuple):
    options: list[str]  # which the `.sol` file repeats
    variable_count: int
    constraint_count: int
    objective_count: int  # all are constant
    defined_variable_count: int
    jacobian_entry_count: int


def parse_header(lines: list[str], body_line_count: int) -> Header:
    """Reject the kinds of problem that are not complementarity problems."""
    if not lines[0].startswith("g"):
        raise LineError(1, f"a text .nl file starts with 'g', got {lines[0][:20]!r}")
    if len(lines) < HEADER_LINE_COUNT:
        raise LineError(len(lines), "the file ends inside its header")
    options, *tokens = (line.partition("#")[0].split() for line in [lines[0][1:], *lines[1:]])
    sizes, _, network, _, functions, discrete, entries, _, defined = (
        _parse_counts(fields, number) for number, fields in enumerate(tokens, 2)
    )
    if sizes[2] and entries[1]:  # an objective without gradient entries is constant
        raise LineError(
            2,
            "the model has an objective. halfstep solves complementarity problems and square "
            "systems: remove the objective, and state its optimality conditions",
        )
    unsupported = [
        (2, sum(sizes[5:]), "logical constraints"),
        (4, sum(network), "network constraints"),
        (6, functions[1], "external functions"),
        (7, sum(discrete), "integer or binary variables"),
    ]
    for line_number, count, kind in unsupported:
        if count:
            raise LineError(line_number, f"{kind} are not supported, and the model has {count}")
    if not (sizes[0] and sizes[1]):
        raise LineError(2, f"the model has {sizes[0]} variables and {sizes[1]} constraints")
    if (item_count := sizes[0] + sizes[1] + sum(defined)) > body_line_count:
        raise LineError(
            2,
            f"the header declares {item_count} variables and constraints, but only "
            f"{body_line_count} lines follow it; the file may be truncated",
        )
    return Header(_parse_options(options), sizes[0], sizes[1], sizes[2], sum(defined), entries[0])


def _parse_counts(fields: list[str], line_number: int) -> list[int]:
    minimum = MIN_FIELD_COUNTS[line_number - 1]
    if len(fields) < minimum or not all(re.fullmatch("[0-9]{1,15}", field) for field in fields):
        text = " ".join(fields)[:40]
        raise LineError(line_number, f"expected at least {minimum} counts, got {text!r}")
    return list(map(int, fields))


def _parse_options(fields: list[str]) -> list[str]:
    """Return the options, followed by a tolerance if the second one is 3."""
    (count,) = _parse_counts(fields[:1], 1)
    field_count = count + (count >= 2 and fields[2:3] == ["3"])
    options = fields[1 : 1 + field_count]
    if len(options) < field_count or not all(re.fullmatch("[-+.0-9eE]+", f) for f in options):
        raise LineError(1, f"expected {field_count} numeric options, got {options!r:.60}")
    return options
