"""The search for the shortest route of every origin-destination pair."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...backend import Array
from .graph import Graph, PredecessorCycleError, ShortestPathTrees
from .hierarchy import Hierarchy, build_hierarchy
from .network import Network
from .pairs import Pairs
from .trie import RouteLinks, concatenate_links
from .validation import find_indices

# Origins times links. Below this, loading Numba takes ten times as long as the whole solve.
MIN_COMPILED_WORK = 100_000
# Of a class. From this many, Dijkstra's method takes half as long as building a hierarchy.
MIN_HIERARCHY_ORIGINS = 200
BATCH_SIZE = 2**19  # distances that one thread stores at a time
SCALING_BITS = 50  # of a distance in each pass of cost scaling; sums of 53 bits are exact


class SearchResult(NamedTuple):
    distances: Array  # of every pair
    pairs: Array  # those whose distance is below their bound
    links: RouteLinks  # the shortest routes of `pairs`


class ShortestPathTree(NamedTuple):
    tails: Array  # of each link
    heads: Array
    reduced_costs: Array  # distance[tail] + cost - distance[head]
    predecessor_links: Array  # the last link of the shortest path to each node


class Batch(NamedTuple):
    graph: Graph
    sources: Array
    pairs: slice
    rows: Array  # the index of each pair's origin in `sources`


def find_entry_nodes(network: Network) -> Array:
    """Return the graph's node at which the links into each node end.

    For a `no_through` node that is an additional copy, which has no outgoing link.
    """
    closed = np.unique(find_indices(network.nodes, network.no_through))
    entry_nodes = np.arange(len(network.nodes))
    entry_nodes[closed] = len(entry_nodes) + np.arange(len(closed))
    return entry_nodes


def find_link_ends(network: Network) -> tuple[Array, Array]:
    tails, heads = (find_indices(network.nodes, ends) for ends in (network.tails, network.heads))
    return tails, find_entry_nodes(network)[heads]


def build_graph(network: Network, class_index: int, is_compiled: bool) -> Graph:
    """Return the graph of the links that a vehicle class may use."""
    tails, heads = find_link_ends(network)
    allowed = np.flatnonzero(~network.mask("banned", network.classes[class_index].banned))
    node_count, links = find_entry_nodes(network).max() + 1, class_index * len(tails) + allowed
    return Graph(int(node_count), tails[allowed], heads[allowed], links, is_compiled)


class RouteSearch:
    def __init__(self, network: Network, pairs: Pairs) -> None:
        self.tails, self.heads = np.tile(find_link_ends(network), len(network.classes))
        self.targets = find_entry_nodes(network)[pairs.destinations]

        starts_tree = np.diff(pairs.classes * len(network.nodes) + pairs.origins, prepend=-1) > 0
        work, self.thread_count = starts_tree.sum() * len(network.tails), 1
        if is_compiled := work >= MIN_COMPILED_WORK:
            from .kernels import THREAD_COUNT

            self.thread_count = min(THREAD_COUNT, 2 * work // MIN_COMPILED_WORK)
        self.batches: list[Batch] = []
        self.hierarchies: dict[Graph, Hierarchy] = {}
        for class_index in range(len(network.classes)):
            graph = build_graph(network, class_index, is_compiled)
            first_pairs = np.flatnonzero(starts_tree & (pairs.classes == class_index))
            needs_hierarchy = is_compiled and len(first_pairs) >= MIN_HIERARCHY_ORIGINS
            if needs_hierarchy and (hierarchy := build_hierarchy(graph)):
                self.hierarchies[graph] = hierarchy
            per_thread = len(first_pairs) * graph.node_count // (self.thread_count * BATCH_SIZE) + 1
            parts = np.array_split(first_pairs, self.thread_count * per_thread)
            starts = [part[0] for part in parts if len(part)]
            for start, stop in pairwise([*starts, np.searchsorted(pairs.classes, class_index + 1)]):
                span = slice(start, stop)
                sources = pairs.origins[span][starts_tree[span]]
                self.batches.append(Batch(graph, sources, span, starts_tree[span].cumsum() - 1))

    def find_routes(self, costs: Array, bounds: Array) -> SearchResult:
        """Return every pair's distance, and its shortest route if that is below its bound."""
        metrics = {
            graph: hierarchy.build_metric(costs[graph.links])
            for graph, hierarchy in self.hierarchies.items()
        }

        def search_batch(batch: Batch) -> SearchResult:
            if hierarchy := self.hierarchies.get(batch.graph):
                trees = hierarchy.compute_trees(metrics[batch.graph], batch.sources)
                with contextlib.suppress(PredecessorCycleError):
                    return trace_routes(batch, trees)
            return trace_routes(batch, batch.graph.compute_trees(costs, batch.sources))

        def trace_routes(batch: Batch, trees: ShortestPathTrees) -> SearchResult:
            targets = self.targets[batch.pairs]
            distances = trees.distances[batch.rows, targets]
            improved = np.flatnonzero(distances < bounds[batch.pairs])
            links = batch.graph.trace_paths(trees, batch.rows[improved], targets[improved])
            return SearchResult(distances, batch.pairs.start + improved, links)

        if self.thread_count > 1:
            with ThreadPoolExecutor(self.thread_count) as pool:
                parts = list(pool.map(search_batch, self.batches))
        else:
            parts = list(map(search_batch, self.batches))
        return SearchResult(
            np.concatenate([np.zeros(0), *(part.distances for part in parts)]),
            np.concatenate([np.zeros(0, int), *(part.pairs for part in parts)]),
            concatenate_links([part.links for part in parts]),
        )

    def compute_tree(self, costs: Array, pair: int) -> ShortestPathTree:
        """Return the shortest paths from the origin of `pair`."""
        graph, origin = self._get_origin(pair)
        (distances,), (arcs,) = graph.compute_trees(costs, origin)
        reduced_costs = distances[self.tails] + costs - distances[self.heads]
        return ShortestPathTree(self.tails, self.heads, reduced_costs, graph.links[arcs])

    def find_routes_by_scaling(
        self, costs: Array, pairs: Array, distance_bound: float, target_bound: float
    ) -> tuple[Array, RouteLinks]:
        """Return reduced link costs, and the shortest routes of `pairs`, which share an origin.

        This is Gabow's cost scaling. Distances for costs rounded down to a power of two are exact.
        Subtracting them as potentials shifts all routes of a pair equally, and keeps costs
        non-negative. It repeats until the pairs' distances, at most `distance_bound` at first, are
        below `target_bound`, so that no large cost absorbs the small ones in a sum.
        """
        graph, origin = self._get_origin(pairs[0])
        while distance_bound > target_bound:
            max_potential = math.ldexp(1.0, math.frexp(distance_bound)[1])
            quantum = max_potential / 2**SCALING_BITS
            (distances,), _ = graph.compute_trees(costs - np.fmod(costs, quantum), origin)
            potentials = np.minimum(distances, max_potential)
            costs = (potentials[self.tails] - potentials[self.heads]) + costs
            distance_bound = graph.node_count * quantum
        trees = graph.compute_trees(costs, origin)
        return costs, graph.trace_paths(trees, np.zeros(len(pairs), int), self.targets[pairs])

    def _get_origin(self, pair: int) -> tuple[Graph, Array]:
        batch = next(batch for batch in self.batches if pair < batch.pairs.stop)
        return batch.graph, batch.sources[batch.rows[[pair - batch.pairs.start]]]
