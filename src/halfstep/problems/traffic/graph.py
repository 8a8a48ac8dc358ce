"""Shortest paths in a directed graph that may have parallel links and links of zero cost."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...backend import Array
from .ragged import RaggedArray, compute_offsets, concatenate_rows, replace_values
from .trie import RouteLinks, RouteTrie


class PredecessorCycleError(ValueError):
    """The predecessors contain a cycle. Those of `Graph.compute_trees` never do."""


class ShortestPathTrees(NamedTuple):
    """A row for each source, and a column for each node."""

    distances: Array
    predecessor_arcs: Array  # the last arc of the shortest path; -1 where there is none


class Graph:
    """The given `links` of a network, stored as arcs sorted by tail."""

    def __init__(
        self, node_count: int, tails: Array, heads: Array, links: Array, is_compiled: bool
    ) -> None:
        order = np.lexsort((heads, tails))
        self.node_count, self.is_compiled = node_count, is_compiled
        self.tails, self.heads, self.links = (
            array[order].astype(np.int32) for array in (tails, heads, links)
        )
        out_degrees = np.bincount(tails, minlength=node_count)
        self.offsets = compute_offsets(out_degrees)
        # With in-degree 1 a node's first distance is final; with out-degree 0 it affects no other.
        self.needs_heap = (np.bincount(heads, minlength=node_count) > 1) & (out_degrees > 0)

    def compute_trees(self, link_costs: Array, sources: Array) -> ShortestPathTrees:
        """Return the shortest paths from each source, for costs that are not negative."""
        costs = link_costs[self.links]
        if not self.is_compiled:
            return self._compute_trees_with_scipy(costs, sources)
        from .kernels import paths

        shape, capacity = (len(sources), self.node_count), len(costs) + 2
        trees = ShortestPathTrees(np.full(shape, np.inf), np.full(shape, -1, np.int32))
        buffers = np.empty(capacity), np.empty(capacity, np.int32), np.empty(capacity, np.int32)
        paths.compute_trees(
            self.offsets, self.heads, costs, self.needs_heap, sources, *trees, *buffers
        )
        return trees

    def trace_paths(self, trees: ShortestPathTrees, rows: Array, targets: Array) -> RouteLinks:
        """Return the links, in the order of travel, that lead to targets[i] in tree rows[i]."""
        if self.is_compiled:
            from .kernels import paths

            arcs = trees.predecessor_arcs
            parents, links = np.empty((2, arcs.size + 1), np.uint32)
            parents[0] = links[0] = 0
            ends = np.empty(len(rows), np.uint32)
            buffers = np.zeros(arcs.shape, np.uint32), np.empty(self.node_count, np.uint32)
            count = paths.trace_paths(
                arcs, self.tails, self.links, rows, targets, parents, links, ends, *buffers
            )
            if not count:
                raise PredecessorCycleError
            return RouteTrie(parents[:count].copy(), links[:count].copy(), ends)
        if not len(rows):
            return concatenate_rows([])
        # Each state is a flat index into the trees, and a source leads to itself.
        arcs = trees.predecessor_arcs
        states = np.arange(arcs.size).reshape(arcs.shape)
        previous = np.where(arcs < 0, states, states[:, :1] + self.tails[arcs]).ravel()
        hops, arcs = [states[rows, targets]], arcs.ravel()
        while arcs[hops[-1]].max() >= 0:
            for _ in range(4):  # a test costs more than a hop
                hops.append(previous[hops[-1]])
        arcs = arcs[np.array(hops[::-1]).T]
        is_used = arcs >= 0
        return RaggedArray(compute_offsets(is_used.sum(1)), self.links[arcs[is_used]])

    @cached_property
    def _adjacency(self) -> tuple[Array, Array, Array]:
        """A key for each arc's two ends, the first arc of each key, and a matrix of those arcs."""
        from scipy.sparse import csr_array

        keys = self.tails.astype(np.int64) * self.node_count + self.heads
        arcs = np.flatnonzero(np.diff(keys, prepend=-1))
        offsets = np.searchsorted(self.tails[arcs], np.arange(self.node_count + 1)).astype(np.int32)
        shape = self.node_count, self.node_count
        return keys, arcs, csr_array((np.ones(len(arcs)), self.heads[arcs], offsets), shape)

    def _compute_trees_with_scipy(self, costs: Array, sources: Array) -> ShortestPathTrees:
        from scipy.sparse import csgraph

        keys, arcs, pattern = self._adjacency
        if len(arcs) < len(keys):  # an adjacency matrix stores only the cheapest of parallel links
            arcs = np.lexsort((costs, keys))[arcs]
        distances, predecessors = csgraph.dijkstra(
            replace_values(pattern, costs[arcs]), indices=sources, return_predecessors=True
        )
        heads, predecessor_arcs = self.heads[arcs], np.full(distances.shape, -1)
        rows, columns = np.divmod(
            np.flatnonzero(predecessors[:, heads] == self.tails[arcs]), len(arcs)
        )
        predecessor_arcs[rows, heads[columns]] = arcs[columns]
        return ShortestPathTrees(distances, predecessor_arcs)
