"""Demand as a list of pairs, as a labeled matrix, or as an OMX file."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...problems.traffic.validation import format_count
from ..table import Table, is_numeric
from ..text import LineError, get_suffix, locate_line_errors
from .columns import (
    Columns,
    build_empty_cell_error,
    find_column_name,
    parse_heading,
    parse_node,
    read_table,
)
from .nodes import parse_zone
from .omx import read_omx

DEMAND_ALIASES = {
    "origin": "o orig from ozoneid ozone originzone fromzone fromzoneid "
    "onodeid onode originnode fromnode fromnodeid",
    "destination": "d dest to dzoneid dzone destinationzone tozone tozoneid "
    "dnodeid dnode destinationnode tonode tonodeid",
    "demand": "trips flow volume",
    "class": "vehicleclass vehicletype vehtype vehicle userclass | agenttype",
    "pce": "pcu pcus pcefactor pcufactor carequivalent carequivalents passengercarequivalent "
    "passengercarequivalents passengercarunit passengercarunits",
    "toll_factor": "",
    "distance_factor": "",
    "value_of_time": "vot",
}
# The headings of columns that distinguish demands which do not share the network.
_SEPARATE_DEMANDS = r"^(time|demand|travel)?(period|hour|year|scenario|mode|timeofday)$"
_EMPTY_CELLS = frozenset(["", "-", "\u2013", "\u2014"])  # of a matrix: blank, or a dash
_TOTAL_LABEL = re.compile(r"(grand )?totals?|sum|all", re.IGNORECASE)
MAX_TOTAL_ERROR = 0.2  # relative; beyond it, such a row may hold the trips of a zone
_REQUIRED = ("origin", "destination", "demand")
_CLASS_PARAMETERS = ("pce", "toll_factor", "distance_factor")


class LabelKind(Enum):
    """What the labels of origins and destinations refer to."""

    NODE = auto()
    ZONE = auto()
    UNSTATED = auto()


class DemandTable(NamedTuple):
    """trips[i] go from labels[origins[i]] to labels[destinations[i]], as stated on lines[i]."""

    labels: list[str]
    label_kind: LabelKind
    origins: Array
    destinations: Array
    trips: Array
    lines: Array
    classes: dict[str, tuple[dict[str, float], list[int]]]  # each one's parameters and entries
    notes: list[str]


def read_demand(path: str | Path, matrix: str | None, lookup: str | None) -> DemandTable:
    with locate_line_errors(path):
        if get_suffix(path) == ".omx":
            values, zones, notes = read_omx(path, matrix, lookup)
            return _build_from_matrix(values, zones, zones, [0] * len(zones), notes)
        reject_omx_options(path, matrix, lookup)
        table = read_table(path)
        return _parse_matrix(table) if _is_matrix(table) else _parse_pairs(table)


def reject_omx_options(path: str | Path, matrix: str | None, lookup: str | None) -> None:
    if matrix is not None or lookup is not None:
        raise ValueError(f"{path}: matrix and lookup apply only to demand in an .omx file")


def resolve_nodes(
    demand: DemandTable, has_integer_nodes: bool, zones: Mapping[int | str, list[Any]]
) -> tuple[Array, Array]:
    """Return each entry's origin and destination node. Without `zones`, labels are nodes."""
    entry_count = len(demand.trips)
    # For each label, the first entry that names it, preferably one with trips.
    order = np.argsort(demand.trips == 0, kind="stable")
    first_ranks = np.full(len(demand.labels), entry_count)
    for indices in demand.origins, demand.destinations:
        np.minimum.at(first_ranks, indices[order], np.arange(entry_count))
    nodes: list[int | str] = []
    for label, rank in zip(demand.labels, first_ranks.tolist(), strict=True):
        if rank == entry_count:  # an empty row and column of a matrix, which no entry indexes
            nodes.append(0 if has_integer_nodes else "")
            continue
        line, members = int(demand.lines[order[rank]]), zones.get(parse_zone(label), [])
        if zones and demand.label_kind is LabelKind.ZONE:
            if len(members) == 1 or not demand.trips[order[rank]]:
                nodes.append((members or next(iter(zones.values())))[0])
                continue
            cause = f"zone {label!r:.40} has {len(members)} nodes in the node table"
            raise LineError(line, f"{cause}; give it one, or mark one with is_centroid")
        nodes.append(parse_node(line, label, has_integer_nodes, "as an origin or destination"))
        if demand.label_kind is LabelKind.UNSTATED and members and nodes[-1] not in members:
            cause = f"{label!r:.40} may be a node, or the zone of node {members[0]!r:.40}"
            remedy = "name the columns o_node_id and d_node_id, or o_zone_id and d_zone_id"
            raise LineError(line, f"{cause}; {remedy}")
    names = np.array(nodes)
    return names[demand.origins], names[demand.destinations]


def _is_matrix(table: Table) -> bool:
    """Whether the header holds zones: it names at most one column of a list of pairs."""
    (_, header), *rows = table.rows
    matches = (find_column_name(parse_heading(cell).key, DEMAND_ALIASES) for cell in header[:20])
    row_labels = {parse_zone(row.cells[0]) for row in rows}
    has_common_labels = not row_labels.isdisjoint(map(parse_zone, header[1:]))
    if {match[0] for match in matches if match} >= set(_REQUIRED) or len(header) < 2:
        return False
    if not header[-1]:  # a header without its top left cell, as R writes it
        return row_labels == set(map(parse_zone, header[:-1]))
    return not is_numeric(header[0]) and (has_common_labels or not header[0])


def _parse_matrix(table: Table) -> DemandTable:
    (header_line, header), *rows = table.rows
    origins, lines = [row.cells[0] for row in rows], [row.line for row in rows]
    destinations = header[1:] if header[-1] else header[:-1]
    # Some tools put the name of the columns in the corner, and that of the rows below it.
    corner = header[0] if header[-1] else ""
    if _find_axis_name(corner) == "destination" and _find_axis_name(origins[0]) != "origin":
        cause = f"the corner {corner!r:.40} may mean that the rows are destinations"
        raise LineError(header_line, f"{cause}; put origins in the rows, and 'origin' there")
    for labels, label_lines in (origins, lines), (destinations, [header_line] * len(destinations)):
        seen: set[int | str] = set()
        for label, line in zip(labels, label_lines, strict=True):
            if not label or parse_zone(label) in seen:
                raise LineError(line, f"each zone needs one row and column, got {label!r:.40}")
            seen.add(parse_zone(label))
    cells = [["0" if cell in _EMPTY_CELLS else cell for cell in row.cells[1:]] for row in rows]
    values = np.array(
        [
            table.parse_numbers([line] * len(row), row)
            for line, row in zip(lines, cells, strict=True)
        ]
    )
    notes = ["rows are origins, and columns are destinations"]
    if empty_count := sum(row.cells.count(cell) for row in rows for cell in _EMPTY_CELLS):
        notes.append(f"assumed 0 trips for {format_count(empty_count, 'empty cell')}")
    has_total_row, has_total_column = (
        bool(_TOTAL_LABEL.fullmatch(labels[-1])) for labels in (origins, destinations)
    )
    row_count, column_count = len(origins) - has_total_row, len(destinations) - has_total_column
    trips = values[:row_count, :column_count]
    if has_total_row:
        _verify_totals(trips.T, values[-1, :column_count], lines[-1], origins[-1])
        notes.append(f"skipped the row {origins[-1]!r} of totals")
    if has_total_column:
        _verify_totals(trips, values[:row_count, -1], header_line, destinations[-1])
        notes.append(f"skipped the column {destinations[-1]!r} of totals")
    return _build_from_matrix(trips, origins[:row_count], destinations[:column_count], lines, notes)


def _verify_totals(rows: Array, totals: Array, line: int, label: str) -> None:
    """A spreadsheet may show each cell rounded to a whole trip, and add up the exact values."""
    sums = rows.sum(axis=1)
    tolerances = np.minimum((rows.shape[1] + 1) / 2, MAX_TOTAL_ERROR * totals)
    if (is_wrong := abs(sums - totals) > tolerances).any():
        index = is_wrong.argmax()
        cause = f"{label!r} has {totals[index]:g} where the trips add up to {sums[index]:g}"
        raise LineError(line, f"{cause}; correct or remove these totals")


def _find_axis_name(cell: str) -> str | None:
    """Return "origin" or "destination" if the cell names that, before any slash."""
    match = find_column_name(parse_heading(re.split(r"[/\\]", cell)[0]).key, DEMAND_ALIASES)
    return match[0] if match else None


def _build_from_matrix(
    values: Array, origins: list[str], destinations: list[str], lines: list[int], notes: list[str]
) -> DemandTable:
    labels, (origin_indices, destination_indices) = _index_labels(origins, destinations)
    rows, columns = np.nonzero(values)
    pairs = origin_indices[rows], destination_indices[columns]
    trips = values[rows, columns].astype(float)
    return DemandTable(labels, LabelKind.ZONE, *pairs, trips, np.array(lines)[rows], {}, notes)


def _index_labels(*columns: Sequence[str]) -> tuple[list[str], list[Array]]:
    """Return the distinct labels, and each column as indices of those."""
    indices: dict[str, int] = {}
    coded = [
        np.array([indices.setdefault(c, len(indices)) for c in cells], int) for cells in columns
    ]
    return list(indices), coded


def _parse_pairs(table: Table) -> DemandTable:
    columns = Columns(table, DEMAND_ALIASES)
    columns.check_header(_REQUIRED, " (a matrix needs the zones in its first row and column)")
    _reject_separate_demands(columns)
    if "value_of_time" in columns and "toll_factor" not in columns:
        cause = "the units of value_of_time are unknown; add a column toll_factor"
        raise LineError(columns.header.line, f"{cause}, the time that one unit of toll is worth")
    kind = _find_label_kind(columns)
    labels, (origins, destinations) = _index_labels(*map(columns.get_cells, _REQUIRED[:2]))
    trips, classes = columns.parse_numbers("demand"), _parse_classes(columns)
    lines, notes = np.array(columns.lines), columns.get_notes()
    return DemandTable(labels, kind, origins, destinations, trips, lines, classes, notes)


def _reject_separate_demands(columns: Columns) -> None:
    classes = columns.get_cells("class") if "class" in columns else [""] * len(columns.rows)
    for index in columns.find_unknown_columns(_SEPARATE_DEMANDS):
        cells, (line, header) = columns.get_cells_at(index), columns.header
        if len(set(zip(classes, cells, strict=True))) > len(set(classes)):
            cause = f"the demand for {len(set(cells))} values of {header[index]!r:.40}"
            raise LineError(line, f"{cause} would be added up; keep one, or remove the column")


def _find_label_kind(columns: Columns) -> LabelKind:
    keys = " ".join(columns.get_heading(name).key for name in ("origin", "destination"))
    if "zone" in keys and "node" in keys:
        cause = "the origins and the destinations must both be zones or both be nodes"
        raise LineError(columns.header.line, cause)
    if "zone" in keys:
        return LabelKind.ZONE
    return LabelKind.NODE if "node" in keys else LabelKind.UNSTATED


def _parse_classes(columns: Columns) -> dict[str, tuple[dict[str, float], list[int]]]:
    values = {k: columns.parse_numbers(k).tolist() for k in _CLASS_PARAMETERS if k in columns}
    if not values and "class" not in columns:
        return {}
    if "pce" not in values:
        columns.assumptions.append("assumed pce = 1 for every class")
    names = columns.get_cells("class") if "class" in columns else ["all"] * len(columns.lines)
    classes: dict[str, tuple[dict[str, float], list[int]]] = {}
    for row, (line, name) in enumerate(zip(columns.lines, names, strict=True)):
        if not name:
            raise build_empty_cell_error(line, "class")
        if name not in classes:
            classes[name] = {k: column[row] for k, column in values.items()}, []
        parameters, rows = classes[name]
        for parameter, column in values.items():
            value = column[row]
            if value != parameters[parameter] or value < 0 or (parameter, value) == ("pce", 0):
                sign = "positive" if parameter == "pce" else "non-negative"
                cause = f"a class needs one {sign} {parameter}, got {name!r:.40} with {value:g}"
                raise LineError(line, cause)
        rows.append(row)
    return classes
