"""The matrix of least costs between zones."""

from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from .network import Network
from .search import BATCH_SIZE, MIN_COMPILED_WORK, build_graph, find_entry_nodes
from .validation import as_node_names, find_indices


class Skims(NamedTuple):
    """The least cost between all pairs of zones, with or without demand.

    Attributes:
        zones: The nodes that label the rows and the columns.
        costs: costs[i, j] is from zones[i] to zones[j]: 0 for the same zone, and infinite where
            there is no route. With classes, a matrix for each.
    """

    zones: Array
    costs: Array


def compute_skims(network: Network, link_costs: Array, zones: Any) -> Skims:
    zones = _select_zones(network, zones)
    nodes, entry_nodes = find_indices(network.nodes, zones), find_entry_nodes(network)
    connected = np.flatnonzero(nodes >= 0)
    is_compiled = len(zones) * link_costs.size >= MIN_COMPILED_WORK
    costs = np.full((len(network.classes), len(zones), len(zones)), np.inf)
    for class_index, matrix in enumerate(costs):
        graph = build_graph(network, class_index, is_compiled)
        batch_size = BATCH_SIZE // graph.node_count + 1
        for start in range(0, len(connected), batch_size):
            rows = connected[start : start + batch_size]
            distances = graph.compute_trees(link_costs.ravel(), nodes[rows]).distances
            matrix[np.ix_(rows, connected)] = distances[:, entry_nodes[nodes[connected]]]
    costs[:, zones[:, None] == zones] = 0.0
    return Skims(zones, costs if network.has_classes else costs[0])


def _select_zones(network: Network, zones: Any) -> Array:
    columns = [column for each in network.classes for column in each.demand[:2]]
    columns = [np.unique(column) for column in (*columns, network.no_through) if len(column)]
    default_zones = np.unique(np.concatenate(columns or [network.nodes[:0]]))
    if zones is None:
        return default_zones
    zones = as_node_names("zones", zones)
    is_unknown = (find_indices(network.nodes, zones) < 0) & (find_indices(default_zones, zones) < 0)
    for zone in zones[is_unknown].tolist():
        raise ValueError(f"zones contains node {zone!r}, which is on no link")
    return zones
