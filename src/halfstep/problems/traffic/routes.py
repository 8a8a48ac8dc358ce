"""The routes found so far, and their flows."""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from .trie import RouteLinks, concatenate_links, merge_links


class Routes(NamedTuple):
    """Sorted by pair, and within a pair by key.

    A key is the sum of the random hashes of the route's links. So the difference of two keys
    depends only on the links where the two routes differ.
    """

    pairs: Array
    keys: Array
    flows: Array
    links: RouteLinks

    def take_rows(self, rows: Array) -> "Routes":
        return Routes(
            self.pairs[rows], self.keys[rows], self.flows[rows], self.links.take_rows(rows)
        )

    def merge_routes(self, is_kept: Array, *added: "Routes") -> "Routes":
        """Return the routes selected by `is_kept`, together with `added`, sorted."""
        parts = (self, *added)
        pairs, keys, flows = map(np.concatenate, zip(*(each[:3] for each in parts), strict=True))
        rows = np.flatnonzero(np.append(is_kept, np.ones(len(pairs) - len(is_kept), bool)))
        sort_keys = pairs[rows] + keys[rows] / (keys.max(initial=0) * 1.01 + 1)
        rows = rows[np.argsort(sort_keys, kind="stable")]
        added_links = concatenate_links([each.links for each in added])
        pairs, keys, flows = pairs[rows], keys[rows], flows[rows]
        return Routes(pairs, keys, flows, merge_links(self.links, added_links, rows))


def sort_routes(*parts: Routes) -> Routes:
    """Return the routes of all parts, which need not be sorted."""
    return create_empty_routes().merge_routes(np.zeros(0, bool), *parts)


def generate_link_hashes(link_count: int) -> Array:
    return np.random.default_rng(0).integers(2**46, size=link_count)


def create_empty_routes() -> Routes:
    return Routes(np.zeros(0, int), np.zeros(0, int), np.zeros(0), concatenate_links([]))
