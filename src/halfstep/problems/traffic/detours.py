"""Additional new routes for the pairs that use many routes.

A search finds one route for each pair, but a pair that congests a grid needs hundreds. So its
routes also get single detours, each of which bypasses one link of positive reduced cost.
"""

from collections.abc import Iterator

import numpy as np

from ...backend import Array
from .assignment import Assignment, AssignmentProblem
from .ragged import RaggedArray, build_ragged_array
from .routes import Routes
from .search import ShortestPathTree

MIN_ROUTE_COUNT = 6  # a pair with fewer routes in use is served well by the search alone
MAX_PAIR_COUNT = 16  # in one round, because each pair costs a search and a Python loop
MIN_REDUCED_COST = 0.1  # of a bypassed link, as a fraction of the shortest route's saving
MIN_GAP_FRACTION = 0.8  # of the gap due to missing routes; below it, more routes would not help


def generate_detours(
    problem: AssignmentProblem, assignment: Assignment, is_active: Array, gap: float
) -> Iterator[Routes]:
    """Yield new routes for the few active pairs, if any, that account for much of their `gap`."""
    routes, new_routes = assignment.routes, assignment.new_routes
    pair_savings = (
        problem.pairs.demand[new_routes.pairs] * assignment.savings * is_active[new_routes.pairs]
    )
    if pair_savings.sum() < MIN_GAP_FRACTION * gap:
        return
    candidates = np.flatnonzero(pair_savings > gap / (4 * MAX_PAIR_COUNT))
    for row in candidates[np.argsort(-pair_savings[candidates])[:MAX_PAIR_COUNT]]:
        pair = new_routes.pairs[row]
        known = np.arange(*np.searchsorted(routes.pairs, [pair, pair + 1]))
        used = known[np.argsort(-routes.flows[known])[: np.count_nonzero(routes.flows[known])]]
        if len(used) >= MIN_ROUTE_COUNT:
            tree = problem.search.compute_tree(assignment.link_costs, pair)
            threshold = MIN_REDUCED_COST * assignment.savings[row]
            links = build_ragged_array(
                [*_splice_detours(routes.links.take_rows(used).to_ragged(), tree, threshold)]
            )
            detours = problem.create_routes(np.full(len(links.offsets) - 1, pair), links)
            is_known = np.isin(detours.keys, np.append(routes.keys[known], new_routes.keys[row]))
            yield detours.take_rows(np.flatnonzero(~is_known))


def _splice_detours(
    routes: RaggedArray, tree: ShortestPathTree, threshold: float
) -> Iterator[list[int]]:
    """Yield a route for each link whose reduced cost exceeds `threshold`.

    It is the first route that contains the link, rerouted along the tree to the link's head.
    """
    indices = np.flatnonzero(tree.reduced_costs[routes.entries] > threshold)
    indices = indices[np.unique(routes.entries[indices], return_index=True)[1]]
    rows = np.searchsorted(routes.offsets, indices, "right") - 1
    for index, row in zip(indices, rows, strict=True):
        route = routes.entries[routes.offsets[row] : routes.offsets[row + 1]].tolist()
        nodes = [*tree.tails[route].tolist(), tree.heads[route[-1]]]
        merge_index = index - routes.offsets[row] + 1
        detour = [tree.predecessor_links[nodes[merge_index]]]
        while (node := int(tree.tails[detour[0]])) not in nodes:
            detour.insert(0, tree.predecessor_links[node])
        if (branch_index := nodes.index(node)) < merge_index:  # otherwise it would have a cycle
            yield route[:branch_index] + detour + route[merge_index:]
