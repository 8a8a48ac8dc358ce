"""Transfer the routes of a previous result to a changed network or demand."""

import numpy as np

from ...backend import Array
from .assignment import AssignmentProblem
from .network import Network
from .pairs import Pairs
from .result import TrafficResult
from .routes import Routes, sort_routes
from .validation import find_indices


def transfer_routes(previous: TrafficResult, problem: AssignmentProblem) -> Routes:
    """Return the previous routes that still exist, with flows scaled to the new demand."""
    old, new, pairs = previous.network, problem.costs.network, problem.pairs
    node_map, node_count = find_indices(new.nodes, old.nodes), len(new.nodes)
    names = [each.name for each in new.classes]
    class_map = np.array([names.index(c.name) if c.name in names else -1 for c in old.classes])
    classes, origins, destinations, demand = previous._pairs
    mapped = Pairs(class_map[classes], node_map[origins], node_map[destinations], demand)
    matches = find_indices(pairs.encode_keys(node_count), mapped.encode_keys(node_count))
    pair_map = np.where(np.min(mapped[:3], axis=0) >= 0, matches, -1)

    link_map = _match_links(old, new)
    class_link_map = (class_map[:, None] * len(new.tails) + link_map).ravel()
    is_banned = np.array([new.mask("banned", each.banned) for each in new.classes])
    is_removed = ((link_map < 0) | is_banned[class_map][:, link_map]).ravel()
    is_closed = np.isin(np.arange(node_count), find_indices(new.nodes, new.no_through))
    has_closed_tail = np.tile(is_closed[find_indices(new.nodes, old.tails)], len(class_map))

    # A route is valid if none of its links is removed, and it leaves no closed node but its origin.
    routes = previous._routes
    violations = routes.links.sum_rows(2 * is_removed + has_closed_tail)
    violations -= is_closed[mapped.origins][routes.pairs]
    rows = np.flatnonzero((violations == 0) & (pair_map[routes.pairs] >= 0))
    route_pairs, flows = pair_map[routes.pairs[rows]], routes.flows[rows]
    # Unused nodes of a trie may have removed links, which must get a valid index too.
    links = routes.links.take_rows(rows).map_entries(np.maximum(class_link_map, 0))
    flows = flows / np.bincount(route_pairs, flows)[route_pairs] * pairs.demand[route_pairs]
    return sort_routes(problem.create_routes(route_pairs, links)._replace(flows=flows))


def _match_links(old: Network, new: Network) -> Array:
    """Return each old link's new index, or -1. Parallel links are matched in order."""
    indices: dict[tuple[object, object], list[int]] = {}
    for index, ends in enumerate(zip(new.tails.tolist(), new.heads.tolist(), strict=True)):
        indices.setdefault(ends, []).append(index)
    unmatched = {ends: iter(parallel) for ends, parallel in indices.items()}
    old_ends = zip(old.tails.tolist(), old.heads.tolist(), strict=True)
    return np.array([next(unmatched[ends], -1) if ends in unmatched else -1 for ends in old_ends])
