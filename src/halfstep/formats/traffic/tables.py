"""Assemble a network from tables of links, demand and nodes, and write its flows as a table."""

from pathlib import Path
from typing import Any

from ...problems.traffic import Network, TrafficResult, VehicleClass
from ..atomic import replace_atomically
from ..table import write_table
from ..text import get_suffix, locate_line_errors
from .demand import LabelKind, read_demand, resolve_nodes
from .links import LinkTable
from .messages import locate_entry_errors, locate_notes, require_toll_factor
from .nodes import add_coordinates, read_nodes


def read_network(
    links: str | Path,
    demand: str | Path,
    nodes: str | Path | None = None,
    *,
    toll_factor: float | None = None,
    distance_factor: float = 0.0,
    matrix: str | None = None,
    lookup: str | None = None,
) -> Network:
    """Read a road network from CSV tables: those of GMNS or AequilibraE, or plain ones.

    Args:
        links: A table with the columns from, to, free_flow_time and capacity, and optionally
            b (0.15), power (4), length and toll.
        demand: A table with the columns origin, destination and demand, and optionally class
            and pce. A labeled matrix or an OMX file also works.
        nodes: A table with the columns node, x and y, and optionally zone_id and is_centroid.
        toll_factor: The time that one unit of toll is worth. It is required if any link has
            a toll, and 0 ignores the tolls.
        distance_factor: The time that one unit of length is worth.
        matrix: The name of the demand matrix, in an OMX file that has several.
        lookup: The name of the zone numbers, in an OMX file that has several.

    Returns:
        The network. Its `notes` list the unused columns and the assumed defaults.

    Examples:
        >>> from pathlib import Path
        >>> import halfstep as hs
        >>> _ = Path("links.csv").write_text("from,to,free_flow_time,capacity\\nA,B,10,500\\n")
        >>> _ = Path("demand.csv").write_text("origin,destination,demand\\nA,B,300\\n")
        >>> hs.read_network("links.csv", "demand.csv")
        Network(2 nodes, 1 link, 300 trips)
    """
    with locate_line_errors(links):
        link_table = LinkTable(Path(links))
    demand_table = read_demand(demand, matrix, lookup)
    has_zones = demand_table.label_kind is LabelKind.ZONE
    has_integer_nodes = link_table.has_integer_nodes
    default_nodes = Path(links).with_name("node.csv")
    if nodes is None and link_table.is_gmns and has_zones and default_nodes.is_file():
        nodes = default_nodes  # GMNS defines the zones there
    node_table = None
    if nodes is not None:
        node_table = read_nodes(nodes, has_integer_nodes, get_suffix(nodes) == ".tntp")
    zones = node_table.zones if node_table else {}
    with locate_line_errors(links):
        tails, heads, columns, lines, is_banned = link_table.build_links(
            [*demand_table.classes] or [""]
        )
    with locate_line_errors(demand):
        pairs = resolve_nodes(demand_table, has_integer_nodes, zones)

    notes = locate_notes(links, link_table.columns.get_notes())
    notes += locate_notes(demand, demand_table.notes)
    if has_zones:
        note = f"zones are those of {nodes}" if zones else "assumed that zone k is node k"
        notes += locate_notes(demand, [note])
    options: dict[str, Any] = {"distance_factor": distance_factor, **columns}
    if node_table:
        linked_nodes = {*tails.tolist(), *heads.tolist()}
        # If every node is a centroid, as in Sioux Falls, routes have to pass through them.
        if (centroids := node_table.centroids & linked_nodes) and centroids != linked_nodes:
            options["no_through"] = sorted(centroids)
            notes += locate_notes(node_table.path, ["routes do not pass through centroids"])
        notes += locate_notes(node_table.path, node_table.notes)
    with locate_entry_errors(link=(links, lines), trip=(demand, demand_table.lines)):
        options["toll_factor"] = 0.0 if toll_factor is None else toll_factor
        network = Network(tails, heads, (*pairs, demand_table.trips), notes=notes, **options)
    classes = [
        VehicleClass(
            name,
            tuple(column[rows] for column in network.demand),
            banned=is_banned[name] if is_banned[name].any() else (),
            **parameters,
        )
        for name, (parameters, rows) in demand_table.classes.items()
    ]
    network = network.replace(demand=classes) if classes else network
    require_toll_factor(links, network, toll_factor)
    return add_coordinates(network, node_table) if node_table else network


def write_flows(path: str | Path, result: TrafficResult) -> None:
    """Write a CSV table with a row for each link: from, to, flow and cost.

    There are also columns for each vehicle class, and for the tolls of a system optimum.

    Args:
        path: The output file, which is replaced atomically.
        result: A result of `solve_traffic`.

    Returns:
        None.

    Examples:
        >>> from pathlib import Path
        >>> import halfstep as hs
        >>> network = hs.Network([1], [2], {(1, 2): 100}, free_flow_time=10, capacity=100)
        >>> hs.write_flows("flows.csv", hs.solve_traffic(network))
        >>> Path("flows.csv").read_text().splitlines()
        ['from,to,flow,cost', '1,2,100.0,11.5']
    """
    columns = result.link_columns()
    with replace_atomically(Path(path)) as temporary_path:
        write_table(
            temporary_path, [columns, *zip(*(c.tolist() for c in columns.values()), strict=True)]
        )
