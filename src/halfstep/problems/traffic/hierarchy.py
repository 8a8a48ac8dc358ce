"""Shortest paths from many sources at once, by a customizable contraction hierarchy.

This is sparse Gaussian elimination with (min, +) in place of (+, *). The elimination order and its
fill-in, the shortcuts, depend only on the graph. For new costs, one pass computes the shortcuts'
costs. Then one ascending and one descending sweep solve for a batch of sources (PHAST), in vector
instructions and without a heap. Road networks have little fill-in, because they are nearly planar.
"""

import heapq
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ...backend import Array
from .graph import Graph, ShortestPathTrees
from .ragged import build_ragged_array

# Edges for each arc. Road networks have 2 to 4, and Dijkstra's method is as fast at about 30.
MAX_FILL_RATIO = 12
MAX_DEGREE = 400  # at elimination, whose time is quadratic in it; road networks stay near 100


class Metric(NamedTuple):
    """What a hierarchy needs for one set of costs."""

    shortcut_costs: Array  # a row for the edges' ascending direction, and one for the descending
    last_arcs: Array  # of the paths that the shortcuts stand for
    arc_costs: Array
    cycle_nodes: Array  # they include all nodes on cycles of zero cost
    cycle_arcs: Array  # the arcs that end at those nodes


class Hierarchy(NamedTuple):
    order: Array  # the nodes, in the order of their elimination
    offsets: Array  # the edges from order[i] to later nodes are offsets[i] : offsets[i + 1]
    neighbors: Array  # the later node of each edge
    ranks: Array  # the index of each node in `order`
    tails: Array  # of each arc
    heads: Array
    arcs: Array  # those that are not loops
    arc_slots: Array  # their flat indices in `Metric.shortcut_costs`

    def build_metric(self, arc_costs: Array) -> Metric:
        from .kernels import hierarchy

        shape = 2, len(self.neighbors)
        costs, last_arcs = np.full(shape, np.inf), np.full(shape, -1, np.int32)
        np.minimum.at(costs.ravel(), self.arc_slots, arc_costs[self.arcs])
        is_cheapest = arc_costs[self.arcs] == costs.ravel()[self.arc_slots]  # of parallel arcs
        last_arcs.ravel()[self.arc_slots[is_cheapest]] = self.arcs[is_cheapest]
        hierarchy.compute_shortcuts(self.offsets, self.neighbors, costs, last_arcs, self.ranks)
        distances = costs.copy()
        hierarchy.compute_edge_distances(self.offsets, self.neighbors, distances, self.ranks)
        costs[distances < costs] = np.inf  # about half of the edges are on no shortest path

        tails, heads = self.tails[arc_costs == 0], self.heads[arc_costs == 0]
        nodes = np.unique(heads[np.isin(heads, tails) & np.isin(tails, heads)])
        return Metric(
            costs, last_arcs, arc_costs, nodes, np.flatnonzero(np.isin(self.heads, nodes))
        )

    def compute_trees(self, metric: Metric, sources: Array) -> ShortestPathTrees:
        """Return the shortest paths from each source.

        Distances are summed in another order than along the path. Where the positive cost of a
        cycle is lost to rounding, the predecessors may form that cycle.
        """
        from .kernels import hierarchy

        shape, roots = (len(self.order), len(sources)), (sources, np.arange(len(sources)))
        distances, predecessor_arcs = np.full(shape, np.inf), np.full(shape, -1, np.int32)
        is_reached = np.zeros(len(self.order), bool)
        distances[roots], is_reached[sources] = 0.0, True
        hierarchy.sweep_nodes(*self[:3], *metric[:2], is_reached, distances, predecessor_arcs)
        # A path around a cycle of zero cost ties with the shortest, so those nodes are redone.
        distances[metric.cycle_nodes] = np.inf
        distances[roots] = 0.0
        hierarchy.relax_arcs(
            metric.cycle_arcs, self.tails, self.heads, metric.arc_costs, distances, predecessor_arcs
        )
        return ShortestPathTrees(distances.T, np.ascontiguousarray(predecessor_arcs.T))


def build_hierarchy(graph: Graph) -> Hierarchy | None:
    """Return the graph's hierarchy, or None if it would have too much fill-in."""
    arcs, node_count = np.flatnonzero(graph.tails != graph.heads), graph.node_count
    tails, heads = graph.tails[arcs], graph.heads[arcs]
    if (cliques := _eliminate_nodes(node_count, tails, heads)) is None:
        return None
    order = np.array(_find_postorder(cliques), np.uint32)
    ranks = np.argsort(order)
    offsets, neighbors = build_ragged_array([[*cliques[node]] for node in order.tolist()])
    edge_keys = np.arange(node_count).repeat(np.diff(offsets)) * node_count + ranks[neighbors]
    edge_keys.sort()
    lower, upper = np.sort([ranks[tails], ranks[heads]], axis=0)
    slots = np.searchsorted(edge_keys, lower * node_count + upper)
    slots += len(edge_keys) * (ranks[tails] > ranks[heads])
    neighbors = order[edge_keys % node_count]
    return Hierarchy(order, offsets, neighbors, ranks, graph.tails, graph.heads, arcs, slots)


def _eliminate_nodes(node_count: int, tails: Array, heads: Array) -> dict[int, set[int]] | None:
    """Return each node's neighbors at its elimination, in a minimum-degree order."""
    adjacency: list[set[int]] = [set() for _ in range(node_count)]
    for tail, head in zip(tails.tolist(), heads.tolist(), strict=True):
        adjacency[tail].add(head)
        adjacency[head].add(tail)
    heap = sorted((len(neighbors), node) for node, neighbors in enumerate(adjacency))
    cliques: dict[int, set[int]] = {}
    edge_count = 0
    while heap:
        degree, node = heapq.heappop(heap)
        if node in cliques or degree != len(adjacency[node]):
            continue  # a stale entry
        edge_count += degree
        if degree > MAX_DEGREE or edge_count > MAX_FILL_RATIO * len(tails):
            return None
        clique = cliques[node] = adjacency[node]
        for neighbor in clique:
            adjacency[neighbor] |= clique
            adjacency[neighbor] -= {node, neighbor}
            heapq.heappush(heap, (len(adjacency[neighbor]), neighbor))
    return cliques


def _find_postorder(cliques: dict[int, set[int]]) -> list[int]:
    """Return a postorder of the elimination tree: it has the same fill-in, and better locality."""
    ranks = {node: rank for rank, node in enumerate(cliques)}
    children = defaultdict(list)
    for node, clique in cliques.items():
        children[min(clique, key=ranks.__getitem__, default=None)].append(node)
    preorder, stack = [], children[None]
    while stack:
        preorder.append(stack.pop())
        stack += children[preorder[-1]]
    return preorder[::-1]
