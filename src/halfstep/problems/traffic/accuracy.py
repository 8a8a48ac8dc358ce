"""The tests that an assignment must pass: `tol` on the gap, and sqrt(tol) on each pair."""

import math
from typing import NamedTuple

import numpy as np

from ...backend import Array
from .assignment import COST_ROUNDING, Assignment, AssignmentProblem
from .routes import Routes
from .trie import RouteTrie

DEFAULT_TOL = 1e-8
MIN_RELATIVE_GAP = 2 * COST_ROUNDING  # a smaller one is rounding error
# Pairs whose total cost exceeds every violating pair's by this factor keep their flows in the next
# round. Otherwise their gap, or its rounding error, would determine the steps.
MAX_ACTIVE_COST_RATIO = 1e3


class PairExcess(NamedTuple):
    pair: int
    excess: float  # the mean over its vehicles
    distance: float


class Evaluation(NamedTuple):
    """An assignment with the outcome of its tests, and the pairs to work on next."""

    assignment: Assignment
    threshold: float  # atol + tol * total cost
    error_estimate: float  # the largest excess of a pair, relative to its cost
    worst_pair: PairExcess | None  # None without pairs
    meets_gap_test: bool  # within the threshold, or at rounding level
    violating_pairs: Array  # empty unless the gap test is met
    unresolved_gap: float  # the gap; once its test is met, the part due to violating pairs
    target_gap: float  # about the unresolved gap at which the failed test is met
    is_active: Array  # for each pair
    active_gap: float

    @property
    def is_final(self) -> bool:
        return self.meets_gap_test and not len(self.violating_pairs)


def evaluate_accuracy(
    problem: AssignmentProblem, assignment: Assignment, tol: float | None, atol: float
) -> Evaluation:
    tol, demand = DEFAULT_TOL if tol is None else tol, problem.pairs.demand
    threshold = atol + tol * assignment.total_cost
    target_gap = max(threshold, MIN_RELATIVE_GAP * assignment.total_cost)
    if assignment.gap <= target_gap:
        assignment = problem.refine_excess(assignment)
    excess = assignment.compute_pair_excess(demand)
    costs = assignment.distances + excess
    errors = np.divide(excess, costs, out=np.zeros(len(costs)), where=excess > 0)

    def get_pair_excess(pair: np.intp) -> PairExcess:
        return PairExcess(int(pair), excess[pair], assignment.distances[pair])

    gap, is_active = assignment.gap, np.ones(len(demand), bool)
    evaluation = Evaluation(
        assignment=assignment,
        threshold=threshold,
        error_estimate=float(errors.max(initial=0.0)),
        worst_pair=get_pair_excess(errors.argmax()) if len(errors) else None,
        meets_gap_test=gap <= target_gap,
        violating_pairs=np.zeros(0, int),
        unresolved_gap=gap,
        target_gap=target_gap,
        is_active=is_active,
        active_gap=gap,
    )
    if not evaluation.meets_gap_test:
        return evaluation

    # No reference cost is below the cheapest link's, so most pairs pass without computing theirs.
    pair_tol, min_cost = math.sqrt(max(tol, MIN_RELATIVE_GAP)), assignment.min_link_cost
    if (is_undecided := excess > pair_tol * min_cost).any():
        capped_costs = _cap_shared_links(assignment, demand, is_undecided)
        costs = np.where(is_undecided, np.clip(capped_costs, min_cost, costs), costs)
    pair_gaps, pair_thresholds = demand * excess, atol + pair_tol * demand * costs
    violating = np.flatnonzero(excess > atol / demand + pair_tol * costs)  # cannot underflow
    if not len(violating):
        return evaluation._replace(unresolved_gap=0.0)
    is_active = pair_thresholds <= MAX_ACTIVE_COST_RATIO * pair_thresholds[violating].max()
    return evaluation._replace(
        worst_pair=get_pair_excess(violating[(excess / costs)[violating].argmax()]),
        violating_pairs=violating,
        unresolved_gap=float(pair_gaps[violating].sum()),
        target_gap=float(pair_thresholds[violating].min()),
        is_active=is_active,
        active_gap=float(pair_gaps[is_active].sum()),
    )


def _cap_shared_links(assignment: Assignment, demand: Array, is_selected: Array) -> Array:
    """Return each selected pair's cost, where no shared link counts more than all unshared ones.

    A link is shared if the pair's shortest route and all its used routes contain it. Its cost
    cannot influence the choice between them, but a large one would hide any excess.
    """
    routes, new_routes, pair_count = assignment.routes, assignment.new_routes, len(is_selected)
    shares = routes.flows / demand[routes.pairs]
    is_kept = is_selected[routes.pairs] & ((shares > 0) | (assignment.route_excess == 0))
    routes = routes._replace(flows=shares).take_rows(np.flatnonzero(is_kept))
    new_routes = new_routes.take_rows(np.flatnonzero(is_selected[new_routes.pairs]))
    routes = routes.merge_routes(np.ones(len(routes.pairs), bool), new_routes)

    if isinstance(routes.links, RouteTrie):
        return _cap_links_in_trie(routes, assignment.link_costs, pair_count)
    offsets, links = routes.links
    lengths = np.diff(offsets)
    pairs = routes.pairs.repeat(lengths)
    keys = pairs * len(assignment.link_costs) + links
    _, inverse, use_counts = np.unique(keys, return_inverse=True, return_counts=True)
    is_shared = use_counts[inverse] == np.bincount(routes.pairs, minlength=pair_count)[pairs]
    weights, costs = routes.flows.repeat(lengths), assignment.link_costs[links]
    unshared_costs = np.bincount(pairs, weights * costs * ~is_shared, pair_count)
    costs = np.where(is_shared, np.minimum(costs, unshared_costs[pairs]), costs)
    return np.bincount(pairs, weights * costs, pair_count)


def _cap_links_in_trie(routes: Routes, link_costs: Array, pair_count: int) -> Array:
    """The compiled form of `_cap_shared_links`, which needs no memory for each link of a route."""
    from .kernels import trie

    pairs, starts = np.unique(routes.pairs, return_index=True)
    offsets, use_counts = np.append(starts, len(routes.pairs)), np.zeros(len(link_costs), np.int32)
    costs = np.empty(len(pairs))
    trie.cap_shared_links(*routes.links, offsets, routes.flows, link_costs, use_counts, costs)
    return np.bincount(pairs, costs, pair_count)
