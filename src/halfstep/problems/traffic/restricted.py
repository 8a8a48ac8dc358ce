"""The equilibrium over the known routes alone, as a small, well-scaled variational inequality.

- A pair with one route has no variable, and is omitted.
- Pairs whose routes differ in the same links have the same alternatives. They form one block, and
  share its split. On real networks this merges most pairs, and removes much ill-conditioning.
- A block's basic alternative, that of largest flow, carries the remaining demand. The nonbasic ones
  are stored as differences from it, which are sparse and free of cancellation.
- Each variable is scaled by the slopes of its links, and by the other variables on those links.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...backend import Array
from ...sets.weighted_simplices import WeightedSimplices
from ...solver.loop import ProblemFunctions
from ...solver.protocols import Subproblem
from .assignment import Assignment, AssignmentProblem
from .costs import LinkCosts
from .differences import Differences, subtract_routes
from .ragged import compute_offsets
from .routes import Routes

MIN_BASIC_SHARE = 1e-14  # a smaller remainder of a block's demand is rounding error
# Floors on the slopes, relative to the difference and to the sum of two routes' costs. Where costs
# are constant, the first limits a step to 1,000 times the block's demand.
DIFFERENCE_FLOOR, COST_FLOOR = 1e-3, 1e-9


class Grouping(NamedTuple):
    """The pairs that have several routes, as blocks, and their routes, as alternatives."""

    routes: Array  # the indices of those routes
    route_alternatives: Array  # the alternative of each of `routes`
    representatives: Array  # one route for each alternative
    alternative_blocks: Array  # the block of each alternative


@dataclass(frozen=True)
class EmptySubproblem(Subproblem[AssignmentProblem]):
    """The subproblem before the first search. It has no variables, and no step is taken on it."""

    def get_functions(self, problem: AssignmentProblem, algorithm: object) -> None:
        return None


@dataclass(frozen=True)
class RestrictedProblem(Subproblem[AssignmentProblem]):
    """The variables x are the flows of the nonbasic alternatives, divided by `scale`."""

    routes: Routes
    costs: LinkCosts
    grouping: Grouping
    basic: Array  # the alternative of each block
    nonbasic: Array  # the alternative of each variable
    domain: WeightedSimplices
    differences: Differences  # each nonbasic alternative minus the basic one of its block
    base_flows: Array  # the link flows at x = 0
    flow_scales: Array  # for the difference steps of each link
    x0: Array
    initial_value: Array

    @property
    def blocks(self) -> Array:
        return self.domain.blocks

    @property
    def scale(self) -> Array:
        return self.domain.weights

    @property
    def block_demand(self) -> Array:
        return self.domain.totals

    def get_functions(self, problem: AssignmentProblem, algorithm: object) -> ProblemFunctions:
        return ProblemFunctions(self.evaluate_operator, self.domain.prox, None)

    def compute_link_flows(self, x: Array) -> Array:
        flows = self.differences.multiply_transposed(self.scale * x)
        flows += self.base_flows
        # Rounding can give a negative flow, whose fractional power is NaN.
        return np.maximum(flows, 0.0, out=flows)

    def evaluate_operator(self, x: Array) -> Array:
        return self.scale * self.differences.multiply(self.costs(self.compute_link_flows(x)))

    def compute_gap(self, x: Array, operator_value: Array) -> float:
        """Return the gap with respect to each block's cheapest known alternative."""
        min_costs = np.zeros(len(self.block_demand))
        np.minimum.at(min_costs, self.blocks, operator_value / self.scale)
        return float(x @ operator_value - self.block_demand @ min_costs)

    def build_routes(self, x: Array, pair_demand: Array) -> Routes:
        """Return the routes with the flows that x represents."""
        rows, alternatives, _, blocks = self.grouping
        shares = np.empty(len(blocks))
        shares[self.nonbasic] = self.scale * x / self.block_demand[self.blocks]
        remainders = 1 - np.bincount(self.blocks, shares[self.nonbasic])
        shares[self.basic] = np.where(remainders > MIN_BASIC_SHARE, remainders, 0.0)
        shares /= np.bincount(blocks, shares)[blocks]
        flows = self.routes.flows.copy()
        flows[rows] = shares[alternatives] * pair_demand[self.routes.pairs[rows]]
        return self.routes._replace(flows=flows)


def build_restricted_problem(
    problem: AssignmentProblem, assignment: Assignment, is_active: Array
) -> RestrictedProblem:
    """Return the problem over the assignment's routes. Inactive pairs keep their flows."""
    costs, (routes, flows, link_costs) = problem.costs, assignment[:3]
    grouping = _group_routes(routes, is_active)
    alternative_flows = np.bincount(grouping.route_alternatives, routes.flows[grouping.routes])
    block_demand = np.bincount(grouping.alternative_blocks, alternative_flows)

    order = np.lexsort((-alternative_flows, grouping.alternative_blocks))
    starts_block = np.diff(grouping.alternative_blocks, prepend=-1) > 0
    basic, nonbasic = order[starts_block], order[~starts_block]
    blocks = grouping.alternative_blocks[nonbasic]
    minuends, subtrahends = grouping.representatives[[nonbasic, basic[blocks]]]
    differences = subtract_routes(routes.links, minuends, subtrahends, costs.size)

    slopes, flow_scales = costs.estimate_local_slopes(flows, link_costs)
    scale = _bound_jacobian(costs, differences, block_demand[blocks], slopes, link_costs) ** -0.5
    return RestrictedProblem(
        routes=routes,
        costs=costs,
        grouping=grouping,
        basic=basic,
        nonbasic=nonbasic,
        domain=WeightedSimplices(blocks, scale, block_demand),
        differences=differences,
        base_flows=flows - differences.multiply_transposed(alternative_flows[nonbasic]),
        flow_scales=flow_scales,
        x0=alternative_flows[nonbasic] / scale,
        initial_value=scale * differences.multiply(link_costs),
    )


def _bound_jacobian(
    costs: LinkCosts, differences: Differences, demand: Array, slopes: Array, link_costs: Array
) -> Array:
    """Return a diagonal that bounds the Jacobian, by its weighted absolute row sums.

    The weights give blocks of large demand longer steps, and the others shorter ones.
    """
    absolute, weights = differences.to_absolute(), np.sqrt(demand)
    link_weights = costs.pool_classes(absolute.multiply_transposed(weights))
    cost_differences, cost_sums = differences.multiply(link_costs), absolute.multiply(link_costs)
    floor = DIFFERENCE_FLOOR * abs(cost_differences) + COST_FLOOR * cost_sums
    # Beside a basic alternative of zero cost a flow must become exactly zero. Steps based on the
    # slope would only approach that where the cost vanishes with the flow.
    is_dominated = (cost_differences == cost_sums) & (cost_sums > 0)
    diagonal = absolute.multiply(slopes * link_weights) / weights * ~is_dominated + floor / demand
    # A subnormal demand, as from a gravity model, makes the quotient overflow.
    return np.where(diagonal > 0, np.minimum(diagonal, np.finfo(float).max), 1.0)


def _group_routes(routes: Routes, is_active: Array) -> Grouping:
    route_counts = np.bincount(routes.pairs) * is_active
    rows = np.flatnonzero(route_counts[routes.pairs] > 1)
    route_counts = route_counts[route_counts > 1]
    pair_offsets = compute_offsets(route_counts)[:-1]
    ranks = np.arange(len(rows)) - pair_offsets.repeat(route_counts)
    key_differences = routes.keys[rows] - routes.keys[rows[pair_offsets]].repeat(route_counts)
    # A hash of each pair's differences. A collision can slow the solve, but not falsify the gap.
    multipliers = _generate_multipliers(route_counts.max())
    hashes = np.add.reduceat(key_differences * multipliers[ranks], pair_offsets)
    _, first_pairs, hash_indices = np.unique(hashes, return_index=True, return_inverse=True)
    # Blocks are in the order of their first pairs, so that their routes are read in sequence.
    is_first = np.zeros(len(hashes), bool)
    is_first[first_pairs] = True
    block_pairs = np.flatnonzero(is_first)
    pair_blocks = (is_first.cumsum() - 1)[first_pairs][hash_indices]
    block_sizes = route_counts[block_pairs]
    offsets = compute_offsets(block_sizes)
    shifts = (pair_offsets[block_pairs] - offsets[:-1]).repeat(block_sizes)
    return Grouping(
        routes=rows,
        route_alternatives=offsets[pair_blocks].repeat(route_counts) + ranks,
        representatives=rows[shifts + np.arange(offsets[-1])],
        alternative_blocks=np.arange(len(block_sizes)).repeat(block_sizes),
    )


@lru_cache
def _generate_multipliers(count: int) -> Array:
    return np.random.default_rng(1).integers(2**62, size=count) | 1
