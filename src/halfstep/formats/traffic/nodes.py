"""Node tables and TNTP's node files: coordinates, zones and centroids."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...problems.traffic import Network
from ..table import Row, is_numeric, parse_table
from ..text import LineError, open_text, read_text
from .columns import BOOLEANS, INTEGER, MISSING_VALUES, Columns, find_column_name, parse_heading

NODE_ALIASES = {
    "node": "nodeid | id name n",
    "x": "xcoord | lon lng long longitude",
    "y": "ycoord | lat latitude",
    "zone_id": "| zone taz",
    "is_centroid": "centroid nothrough",
    "node_type": "",
}
_CENTROID = re.compile(r"(?!no[nt]).*centroid", re.IGNORECASE)


class NodeTable(NamedTuple):
    path: str | Path
    coordinates: dict[Any, tuple[float, float]] | None
    zones: dict[int | str, list[Any]]  # the centroids of each zone, or else all its nodes
    centroids: set[Any]
    notes: list[str]


def read_nodes(path: str | Path, has_integer_nodes: bool, is_tntp: bool) -> NodeTable:
    with open_text(path) as file:
        text = read_text(file)
        columns = _parse_tntp_nodes(text) if is_tntp else Columns(parse_table(text), NODE_ALIASES)
        has_coordinates = "x" in columns or "y" in columns
        is_zone_table = not has_coordinates and ("zone_id" in columns or "is_centroid" in columns)
        columns.check_header(["node"] if is_zone_table else ["node", "x", "y"])
        names = columns.parse_nodes("node", has_integer_nodes)
        coordinates = _parse_coordinates(columns, names) if has_coordinates else None
        centroids = _parse_centroids(columns, names)
        zones = _parse_zones(columns, names, centroids) if "zone_id" in columns else {}
    return NodeTable(path, coordinates, zones, centroids, columns.get_notes())


def add_coordinates(network: Network, nodes: NodeTable) -> Network:
    try:
        return network.replace(coordinates=nodes.coordinates)
    except ValueError as error:
        raise ValueError(f"{nodes.path}: {error}") from None


def parse_zone(cell: str) -> int | str:
    """Return a zone's label, so that 7 and 7.0 are equal. Zones need not be named as nodes are."""
    return int(match[1]) if (match := INTEGER.fullmatch(cell)) else cell


def _parse_tntp_nodes(text: str) -> Columns:
    """Split on any white space, and supply the header if there is none."""
    text = re.sub(r"[(\[][^()\[\]\n]*[)\]]|[~\";]", " ", text)  # units, comment marks, terminators
    lines = []
    for line in text.split("\n"):
        fields = [field for field in (field.strip(",") for field in line.split()) if field]
        lines.append(fields if len(fields) > 2 else ",".join(fields).split(","))
    start = next((k for k, fields in enumerate(lines) if is_numeric(fields[0])), 0)
    header_index = next((k for k in reversed(range(start)) if _is_header(lines[k])), None)
    rows = "\n".join(
        "\t".join(fields) if k >= start or k == header_index else ""
        for k, fields in enumerate(lines)
    )
    table = parse_table(rows)
    if header_index is not None:
        return Columns(table, NODE_ALIASES)
    first_line, cells = table.rows[0]
    names = ["node", "x", "y", *(f"field {k}" for k in range(4, len(cells) + 1))]
    return Columns(table, NODE_ALIASES, Row(first_line, names[: len(cells)]))


def _is_header(fields: list[str]) -> bool:
    matches = (find_column_name(parse_heading(field).key, NODE_ALIASES) for field in fields)
    return {"x", "y"} <= {match[0] for match in matches if match}


def _parse_coordinates(columns: Columns, names: list[Any]) -> dict[Any, tuple[float, float]]:
    points = zip(*(columns.parse_numbers(name).tolist() for name in "xy"), strict=True)
    coordinates: dict[Any, Any] = {}
    for line, name, point in zip(columns.lines, names, points, strict=True):
        if coordinates.setdefault(name, point) != point:
            raise LineError(line, f"node {name!r:.40} is given twice, with different coordinates")
    return coordinates


def _parse_centroids(columns: Columns, names: list[Any]) -> set[Any]:
    is_centroid = np.zeros(len(names), int)
    if "is_centroid" in columns:
        is_centroid = columns.parse_choices("is_centroid", BOOLEANS | {"": 0}, "true or false")
    elif "node_type" in columns:
        is_centroid = np.array([bool(_CENTROID.match(c)) for c in columns.get_cells("node_type")])
    return {names[k] for k in np.flatnonzero(is_centroid)}


def _parse_zones(
    columns: Columns, names: list[Any], centroids: set[Any]
) -> dict[int | str, list[Any]]:
    zones: dict[int | str, set[Any]] = {}
    for name, cell in zip(names, columns.get_cells("zone_id"), strict=True):
        if cell not in MISSING_VALUES:
            zones.setdefault(parse_zone(cell), set()).add(name)
    return {zone: sorted(nodes & centroids or nodes) for zone, nodes in zones.items()}
