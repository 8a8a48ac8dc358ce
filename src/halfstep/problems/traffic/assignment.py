"""Route flows, and their gap with respect to the shortest paths at their costs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...backend import Array, Backend
from ...solver.counter import CallCounter
from ...solver.protocols import BaseProblem
from .costs import LinkCosts
from .network import Network
from .pairs import Pairs, build_pairs
from .routes import Routes, create_empty_routes, generate_link_hashes, sort_routes
from .search import RouteSearch
from .trie import RouteLinks
from .validation import find_first_invalid

COST_ROUNDING = 4e-15  # route costs within this relative distance differ only by rounding
# Of a route's cost to the cheapest link's. Up to it, rounding is below 1e-8 of any link's cost.
MAX_COST_RATIO = 1e6


class Assignment(NamedTuple):
    routes: Routes
    flows: Array
    link_costs: Array
    route_excess: Array  # each route's cost minus its pair's shortest-path cost
    new_routes: Routes  # the shortest routes that are not in `routes`
    savings: Array  # of each new route, relative to its pair's cheapest known route
    distances: Array  # each pair's shortest-path cost
    gap: float
    total_cost: float

    @property
    def min_link_cost(self) -> float:
        """The smallest positive link cost, or infinity."""
        return float(self.link_costs.min(where=self.link_costs > 0, initial=np.inf))

    def replace_routes(self, routes: Routes) -> "Assignment":
        """Return the same flows with other unused routes, and without the search's results."""
        return self._replace(
            routes=routes,
            new_routes=create_empty_routes(),
            route_excess=None,
            savings=None,
            distances=None,
        )

    def compute_pair_excess(self, demand: Array) -> Array:
        """Return each pair's mean excess cost per vehicle."""
        shares = self.routes.flows / demand[self.routes.pairs]
        return np.bincount(self.routes.pairs, shares * self.route_excess, len(demand))


@dataclass(frozen=True)
class AssignmentProblem(BaseProblem):
    """A network's costs and origin-destination pairs, with their shortest-path search."""

    costs: LinkCosts
    pairs: Pairs
    search: RouteSearch
    link_hashes: Array
    warm_routes: Routes  # from a warm start; they need not cover every pair

    def evaluate_routes(self, routes: Routes) -> Assignment:
        """Load the routes on the network, and compute their gap. This takes one call."""
        flows, link_costs = self._load_network(routes)
        route_costs = routes.links.sum_rows(link_costs)
        cheapest = np.full(len(self.pairs.demand), np.inf)
        np.minimum.at(cheapest, routes.pairs, route_costs)
        distances, new_routes = self._find_routes(link_costs, (1 - COST_ROUNDING) * cheapest)
        # Total cost minus shortest-path cost, summed by route to avoid cancellation.
        excess = route_costs - np.minimum(distances, cheapest)[routes.pairs]
        gap, total_cost = float((routes.flows * excess).sum()), float((flows * link_costs).sum())
        if not total_cost < np.inf:
            raise ValueError("the total cost overflows float64; use larger units of flow or time")
        savings = (cheapest - distances)[new_routes.pairs]
        return Assignment(
            routes, flows, link_costs, excess, new_routes, savings, distances, gap, total_cost
        )

    def refine_excess(self, assignment: Assignment) -> Assignment:
        """Repeat the search without rounding for pairs whose cost dwarfs that of some link."""
        routes, link_costs, pairs = assignment.routes, assignment.link_costs, self.pairs
        route_costs = routes.links.sum_rows(link_costs)
        max_cost = MAX_COST_RATIO * assignment.min_link_cost
        inexact = np.unique(routes.pairs[route_costs > max_cost])
        if not len(inexact):
            return assignment
        excess, is_retained = assignment.route_excess.copy(), np.ones(len(pairs.demand), bool)
        is_retained[inexact] = False
        rows = np.flatnonzero(is_retained[assignment.new_routes.pairs])
        new_routes, savings = [assignment.new_routes.take_rows(rows)], np.zeros(len(pairs.demand))
        savings[assignment.new_routes.pairs] = assignment.savings
        origin_keys = (pairs.classes * len(self.costs.network.nodes) + pairs.origins)[inexact]
        for group in np.split(inexact, np.flatnonzero(np.diff(origin_keys)) + 1):
            rows = np.arange(*np.searchsorted(routes.pairs, [group[0], group[-1] + 1]))
            rows = rows[~is_retained[routes.pairs[rows]]]
            reduced_costs, links = self.search.find_routes_by_scaling(
                link_costs, group, route_costs[rows].max(), max_cost
            )
            indices = np.searchsorted(group, routes.pairs[rows])
            known_costs = routes.links.take_rows(rows).sum_rows(reduced_costs)
            distances, cheapest = links.sum_rows(reduced_costs), np.full(len(group), np.inf)
            np.minimum.at(cheapest, indices, known_costs)
            excess[rows] = known_costs - np.minimum(distances, cheapest)[indices]
            savings[group] = cheapest - distances
            is_new = distances < (1 - COST_ROUNDING) * cheapest
            new_routes.append(self.create_routes(group, links).take_rows(np.flatnonzero(is_new)))
        merged = sort_routes(*new_routes)
        return assignment._replace(
            route_excess=excess,
            new_routes=merged,
            savings=savings[merged.pairs],
            gap=float((routes.flows * excess).sum()),
        )

    def build_initial_routes(self) -> Routes:
        """Assign each pair without a warm route to its shortest route (all-or-nothing)."""
        routes, bounds = self.warm_routes, np.full(len(self.pairs.demand), np.inf)
        bounds[routes.pairs] = 0.0
        if not bounds.any():
            return routes
        distances, added = self._find_routes(self._load_network(routes)[1], bounds)
        for pair in find_first_invalid(distances < np.inf):
            raise ValueError(self._describe_unreachable_pair(pair))
        added = added._replace(flows=self.pairs.demand[added.pairs])
        return routes.merge_routes(routes.flows > 0, added) if len(routes.pairs) else added

    def create_routes(self, pairs: Array, links: RouteLinks) -> Routes:
        """Return routes with zero flow."""
        return Routes(pairs, links.sum_rows(self.link_hashes), np.zeros(len(pairs)), links)

    def _load_network(self, routes: Routes) -> tuple[Array, Array]:
        flows = routes.links.scatter_add(routes.flows, self.costs.size)
        link_costs = self.costs(flows)
        for index in find_first_invalid((link_costs >= 0) & (link_costs < np.inf)):
            link = index % self.costs.shape[1]
            raise ValueError(
                f"{self.costs.network.describe_link(link)} costs {link_costs[index]:g} at a flow "
                f"of {self.costs.sum_classes(flows)[link]:g}; costs must be non-negative and "
                "finite at every flow that the demand can cause"
            )
        return flows, link_costs

    def _find_routes(self, link_costs: Array, bounds: Array) -> tuple[Array, Routes]:
        distances, pairs, links = self.search.find_routes(link_costs, bounds)
        return distances, self.create_routes(pairs, links)

    def _describe_unreachable_pair(self, pair: int) -> str:
        network = self.costs.network
        return (
            f"the demand {self.pairs.describe_ends(network, pair)} has no route"
            + self.pairs.describe_class(network, pair)
            + "; links are directed"
            + ", and no_through closes some nodes" * bool(len(network.no_through))
        )


def build_assignment_problem(
    network: Network, counter: CallCounter, *, marginal: bool
) -> AssignmentProblem:
    costs, pairs = LinkCosts(network, marginal=marginal, counter=counter), build_pairs(network)
    search, link_hashes = RouteSearch(network, pairs), generate_link_hashes(costs.size)
    backend = Backend(np, np.float64)
    return AssignmentProblem(
        backend, counter, costs, pairs, search, link_hashes, create_empty_routes()
    )
