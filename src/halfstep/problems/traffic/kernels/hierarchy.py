"""The kernels of `Hierarchy`."""

import numpy as np
from numpy import uint64 as index

from ....backend import Array
from ....backend.compiled import compile_kernel


@compile_kernel
def compute_shortcuts(
    offsets: Array, neighbors: Array, costs: Array, last_arcs: Array, ranks: Array
) -> None:
    """For each two edges of a node, relax the edge between their ends by the path through it."""
    for rank in range(len(ranks)):
        for first in range(offsets[rank], offsets[rank + 1]):
            edge = offsets[ranks[neighbors[first]]]
            for second in range(first + 1, offsets[rank + 1]):
                while neighbors[edge] != neighbors[second]:  # both lists are sorted by rank
                    edge += 1
                ascending = costs[1, first] + costs[0, second]
                if ascending < costs[0, edge]:
                    costs[0, edge], last_arcs[0, edge] = ascending, last_arcs[0, second]
                descending = costs[1, second] + costs[0, first]
                if descending < costs[1, edge]:
                    costs[1, edge], last_arcs[1, edge] = descending, last_arcs[0, first]


@compile_kernel
def compute_edge_distances(offsets: Array, neighbors: Array, costs: Array, ranks: Array) -> None:
    """Relax each edge of a node by the paths through its other edges, from the last node down."""
    for rank in range(len(ranks) - 1, -1, -1):
        for first in range(offsets[rank], offsets[rank + 1]):
            edge = offsets[ranks[neighbors[first]]]
            for second in range(first + 1, offsets[rank + 1]):
                while neighbors[edge] != neighbors[second]:
                    edge += 1
                for side in range(2):
                    costs[side, second] = min(
                        costs[side, second], costs[side, first] + costs[side, edge]
                    )
                    costs[side, first] = min(
                        costs[side, first], costs[side, second] + costs[1 - side, edge]
                    )


@compile_kernel
def sweep_nodes(
    order: Array,
    offsets: Array,
    neighbors: Array,
    costs: Array,
    last_arcs: Array,
    is_reached: Array,
    distances: Array,
    predecessor_arcs: Array,
) -> None:
    """Relax the ascending edges that the sources reach, and then all descending edges."""
    node_count, source_count = distances.shape
    for step in range(2 * node_count):
        direction = step // node_count
        rank = 2 * node_count - 1 - step if direction else step
        node = order[rank]
        if not (direction or is_reached[node]):
            continue
        for edge in range(offsets[rank], offsets[rank + 1]):
            cost, arc = costs[direction, index(edge)], last_arcs[direction, index(edge)]
            if cost == np.inf:
                continue
            neighbor = neighbors[index(edge)]
            tail, head = (neighbor, node) if direction else (node, neighbor)
            is_reached[head] = True
            for source in range(source_count):
                old, new = distances[head, source], distances[tail, source] + cost
                old_arc = predecessor_arcs[head, source]
                predecessor_arcs[head, source] = arc if new < old else old_arc
                distances[head, source] = new if new < old else old


@compile_kernel
def relax_arcs(
    arcs: Array, tails: Array, heads: Array, costs: Array, distances: Array, predecessor_arcs: Array
) -> None:
    """The method of Bellman and Ford, on `arcs` alone."""
    has_changed = True
    while has_changed:
        has_changed = False
        for arc in arcs:
            tail, head = index(tails[arc]), index(heads[arc])
            for source in range(distances.shape[1]):
                distance = distances[tail, source] + costs[arc]
                if distance < distances[head, source]:
                    distances[head, source], predecessor_arcs[head, source] = distance, arc
                    has_changed = True
