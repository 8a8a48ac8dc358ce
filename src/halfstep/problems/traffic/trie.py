"""Routes stored as a prefix tree (trie), for large problems. Its operations load Numba.

The routes from one origin share most of their links. On a regional network a trie has about a tenth
as many nodes as its routes have links, and the sums over all routes take one pass over the nodes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backend import Array
from .ragged import RaggedArray, compute_offsets, concatenate_rows

MIN_TRIE_SIZE = 150_000  # links in all routes; below this NumPy is fast enough not to load Numba


class RouteTrie(NamedTuple):
    """Row r is the links of the nodes on the path from the root to the node ends[r].

    Node 0 is the root, and has no link. Every other node comes after its parent. The arrays are
    uint32. The methods are those of `RaggedArray`.
    """

    parents: Array
    links: Array
    ends: Array

    def sum_rows(self, values: Array) -> Array:
        from .kernels import trie

        prefix_sums = np.zeros(len(self.parents), values.dtype)
        trie.sum_prefixes(self.parents, self.links, values, prefix_sums)
        return prefix_sums[self.ends]

    def scatter_add(self, weights: Array, size: int) -> Array:
        from .kernels import trie

        totals = np.zeros(size)
        trie.scatter_add(*self, weights, np.zeros(len(self.parents)), totals)
        return totals

    def take_rows(self, rows: Array) -> "RouteTrie":
        """Return a trie that shares the nodes of this one."""
        return self._replace(ends=self.ends[rows])

    def map_entries(self, mapping: Array) -> "RouteTrie":
        return self._replace(links=mapping.astype(np.uint32)[self.links])

    def to_ragged(self) -> RaggedArray:
        from .kernels import trie

        lengths = np.empty(len(self.ends), np.int64)
        trie.count_links(self.parents, self.ends, lengths)
        offsets = compute_offsets(lengths)
        rows = RaggedArray(offsets, np.empty(offsets[-1], np.int32))
        trie.expand_rows(*self, *rows)
        return rows


type RouteLinks = RaggedArray | RouteTrie


def as_trie(rows: RouteLinks) -> RouteTrie:
    """Return a trie, in which the rows of a `RaggedArray` do not share nodes yet."""
    if isinstance(rows, RouteTrie):
        return rows
    parents = np.r_[0, : len(rows.entries)]
    parents[rows.offsets[:-1] + 1] = 0
    arrays = parents, np.r_[0, rows.entries], rows.offsets[1:]
    return RouteTrie(*(array.astype(np.uint32) for array in arrays))


def merge_links(first: RouteLinks, second: RouteLinks, rows: Array) -> RouteLinks:
    """Return the given rows of the concatenation. A trie has no unused node or repeated prefix."""
    if _are_small((first, second)):
        return concatenate_rows((first.to_ragged(), second.to_ragged())).take_rows(rows)
    from .kernels import trie

    first, second = as_trie(first), as_trie(second)
    ends = np.concatenate([first.ends, second.ends + len(first.parents)])[rows]
    max_size = len(first.parents) + len(second.parents)  # only touched pages take memory
    link_count = 1 + max(first.links.max(), second.links.max())
    parents, links, previous_nodes, node_map = (np.zeros(max_size, np.uint32) for _ in range(4))
    latest_nodes, stack = np.zeros((2, link_count), np.uint32)
    buffers = latest_nodes, previous_nodes, node_map, stack
    size = trie.merge_rows(*first[:2], *second[:2], ends, parents, links, *buffers)
    for array in (parents, links):
        array.resize(size, refcheck=False)  # in place; no view of it exists
    return RouteTrie(parents, links, ends)


def concatenate_links(parts: Sequence[RouteLinks]) -> RouteLinks:
    """Return the rows of all parts, as a trie if one is a trie or if they have many links."""
    if len(parts) == 1:
        return parts[0]
    if _are_small(parts):
        return concatenate_rows([part.to_ragged() for part in parts])
    tries = list(map(as_trie, parts))
    node_count = 1 + sum(len(part.parents) - 1 for part in tries)
    parents, links = np.zeros(node_count, np.uint32), np.zeros(node_count, np.uint32)
    ends, shift = [], 0
    for part in tries:
        nodes = slice(shift + 1, shift + len(part.parents))
        np.add(part.parents[1:], shift, out=parents[nodes])
        parents[nodes][part.parents[1:] == 0] = 0
        links[nodes] = part.links[1:]
        ends.append(part.ends + shift)
        shift = nodes.stop - 1
    return RouteTrie(parents, links, np.concatenate(ends))


def _are_small(parts: Sequence[RouteLinks]) -> bool:
    sizes = (len(part.entries) if isinstance(part, RaggedArray) else np.inf for part in parts)
    return sum(sizes) < MIN_TRIE_SIZE
