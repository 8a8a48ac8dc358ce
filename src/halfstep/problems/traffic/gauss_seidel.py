"""Gauss-Seidel sweeps, which give the rounds of a large problem a better start.

Thousands of variables share each busy link, so simultaneous steps must be short. A sweep updates
the link costs after each variable, and can take a full Newton step in it. That needs a compiled
loop, and costs that depend only on each link's own flow.
"""

import time

import numpy as np

from ...backend import Array
from .costs import SECANT_STEP
from .differences import CompactDifferences
from .restricted import RestrictedProblem

MAX_SWEEP_COUNT = 20  # by then the default method's acceleration converges faster
CALLS_PER_SWEEP = 2  # the link costs and their slopes


def run_sweeps(
    problem: RestrictedProblem, target_gap: float, reserved_call_count: int, deadline: float
) -> tuple[Array, Array]:
    """Return a point and its operator value; the problem's start, unless the gap is smaller."""
    costs = problem.costs
    differences = problem.differences
    start = (problem.x0, problem.initial_value)
    if not isinstance(differences, CompactDifferences) or costs.network.cost is not None:
        return start
    from .kernels.differences import sweep_rows

    flows, sweep_count = problem.scale * problem.x0, 0
    basic_flows = np.maximum(problem.block_demand - np.bincount(problem.blocks, flows), 0.0)
    while (
        sweep_count < MAX_SWEEP_COUNT
        and costs.counter.has_call_budget(CALLS_PER_SWEEP + 1 + reserved_call_count)
        and time.perf_counter() < deadline
    ):
        link_flows = problem.compute_link_flows(flows / problem.scale)
        link_costs, steps = costs(link_flows), SECANT_STEP * (link_flows + problem.flow_scales)
        slopes = costs.estimate_slopes(link_flows, link_costs, steps)
        sweep_count += 1
        arguments = problem.blocks, costs.shape[1], slopes, link_costs, flows, basic_flows
        if not sweep_rows(*differences[:2], *arguments) > target_gap:
            break
    if not sweep_count:
        return start
    x = problem.domain.prox(flows / problem.scale)
    result = x, problem.evaluate_operator(x)
    return result if problem.compute_gap(*result) < problem.compute_gap(*start) else start
