"""Wardrop equilibrium, the system optimum, and the ratio of their costs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...solver import Progress
from ...solver.drivers import Outcome, run_eager
from ...solver.options import build_options
from ...solver.result import HISTORY
from ...solver.status import Reason, get_message
from .accuracy import Evaluation
from .assignment import AssignmentProblem, build_assignment_problem
from .costs import LinkCosts, verify_marginal_costs
from .criterion import WardropState
from .network import Network
from .restricted import EmptySubproblem
from .result import TrafficResult, compute_pce_flows
from .strategies import build_controller
from .warm_start import transfer_routes

MESSAGES = {
    Reason.ROUNDING_ERROR: "The gap is down to rounding error. Raise tol.",
    Reason.NO_PROGRESS: (
        "The gap stopped falling. Check that the costs are continuous, that they grow with the "
        "flows (are monotone), and that they are computed in float64."
    ),
}


def solve_traffic(
    network: Network,
    *,
    system_optimum: bool = False,
    tol: float | None = None,
    atol: float = 0.0,
    max_iterations: int | None = None,
    max_calls: int | None = None,
    max_time: float | None = None,
    warm_start: TrafficResult | None = None,
    callback: Callable[[Progress], Any] | None = None,
    progress: bool = False,
    verbose: bool = False,
) -> TrafficResult:
    """Find the flows at which no driver has a cheaper route: Wardrop's user equilibrium.

    Success means that gap <= atol + tol * total cost, with the gap from shortest paths at the
    returned flows, and that each origin-destination pair's part of the gap is at most
    atol + sqrt(tol) * its own cost.

    Args:
        network: The links and the demand.
        system_optimum: Find the flows of least total cost instead. Tolls are transfers and not
            costs, so that result is for the network without them.
        tol: The tolerance on the relative gap, by default 1e-8.
        atol: An absolute tolerance on the gap.
        max_iterations: A limit on iterations, as for `solve`.
        max_calls: A limit on evaluations of all link costs.
        max_time: A limit in seconds.
        warm_start: An earlier result, also of another network or demand. Its routes are kept
            where they still exist.
        callback: A function of a `Progress`, which returns True to stop the solve.
        progress: Show a progress bar on a terminal.
        verbose: Log the iterations.

    Returns:
        The link flows and costs, the routes in use, and the gap.

    Examples:
        Two parallel roads cost 1 + flow and 2 + flow.

        >>> import halfstep as hs
        >>> roads = hs.Network(
        ...     [1, 1], [2, 2], {(1, 2): 5}, free_flow_time=[1, 2], capacity=[1, 2], b=1, power=1
        ... )
        >>> result = hs.solve_traffic(roads)
        >>> result.link_flows.round(6), result.link_costs.round(6)
        (array([3., 2.]), array([4., 4.]))
    """
    if not isinstance(network, Network):
        raise TypeError(f"network must be a Network, as from read_tntp; got {network!r:.60}")
    if not isinstance(warm_start, TrafficResult | None):
        raise TypeError(f"warm_start must be a TrafficResult, got {type(warm_start).__name__}")
    options = build_options(
        tol=tol,
        atol=atol,
        max_iterations=max_iterations,
        max_calls=max_calls,
        max_time=max_time,
        callback=callback,
        progress=progress,
        verbose=verbose,
    )
    if options.max_calls < 2:
        raise ValueError(
            f"max_calls must be at least 2, to find and evaluate routes; got {max_calls}"
        )
    if system_optimum and network.toll.any():
        network = network.replace(toll=0)
    problem = build_assignment_problem(network, options.create_counter(), marginal=system_optimum)
    if warm_start is not None:
        problem = replace(problem, warm_routes=transfer_routes(warm_start, problem))
    outcome = run_eager(build_controller(problem.backend), problem, EmptySubproblem(), options)
    return _build_result(problem, outcome, system_optimum)


class Anarchy(NamedTuple):
    ratio: float  # of the two total costs without tolls; NaN unless both solves succeeded
    equilibrium: TrafficResult
    optimum: TrafficResult


def price_of_anarchy(network: Network, **options: Any) -> Anarchy:
    """Compare the total cost of the user equilibrium with that of the system optimum.

    Args:
        network: The links and the demand.
        **options: Options of `solve_traffic`, which apply to each of the two solves.

    Returns:
        A named tuple of `ratio`, `equilibrium` and `optimum`. The ratio is that of the two
            results' total costs without tolls, and NaN unless both solves succeeded.

    Examples:
        In Pigou's example, one road costs 1 and the other costs its flow.

        >>> import halfstep as hs
        >>> roads = hs.Network(
        ...     [1, 1], [2, 2], {(1, 2): 1},
        ...     cost=lambda flows: flows * [0, 1] + [1, 0],
        ...     marginal_cost=lambda flows: flows * [0, 2] + [1, 0],
        ... )
        >>> round(hs.price_of_anarchy(roads).ratio, 3)
        1.333
    """
    optimum = solve_traffic(network, system_optimum=True, **options)
    equilibrium = solve_traffic(network, **options)
    untolled_costs = LinkCosts(optimum.network, marginal=False)
    pce_flows = compute_pce_flows(equilibrium)
    total_cost = float(pce_flows @ untolled_costs(pce_flows))
    ratio = total_cost / optimum.total_cost if optimum.total_cost else 1.0
    return Anarchy(
        ratio if equilibrium.success and optimum.success else math.nan, equilibrium, optimum
    )


def _describe_outcome(problem: AssignmentProblem, best: Evaluation, reason: Reason) -> str:
    message = MESSAGES.get(reason) or get_message(reason)
    if reason == Reason.CONVERGED or best.worst_pair is None:
        return message
    network, pairs, (pair, excess, distance) = problem.costs.network, problem.pairs, best.worst_pair
    return (
        f"{message} The worst pair is that {pairs.describe_ends(network, pair)}"
        f"{pairs.describe_class(network, pair)}: its mean cost is {excess:.3g} above its "
        f"shortest route's {distance:.3g}."
    )


def _build_result(
    problem: AssignmentProblem,
    outcome: Outcome[AssignmentProblem, WardropState | None],
    system_optimum: bool,
) -> TrafficResult:
    if (state := outcome.state.criterion_state) is None:
        raise KeyboardInterrupt  # before there were any flows to return
    costs, best = problem.costs, state.best.assignment
    network, link_flows = costs.network, costs.sum_classes(best.flows).copy()
    flows, link_costs = best.flows.reshape(costs.shape), best.link_costs.reshape(costs.shape)
    total, objective, tolls = best.total_cost, None, None
    if system_optimum:
        driver_costs = LinkCosts(network, marginal=False)(best.flows).reshape(costs.shape)
        if network.cost is not None:
            verify_marginal_costs(network, best.flows, driver_costs.ravel(), best.link_costs)
            tolls = link_costs - driver_costs
            tolls = tolls if network.has_classes else tolls[0]
        else:
            tolls = network.power * network.compute_delays(link_flows)
        link_costs = driver_costs
        total = objective = float((flows * driver_costs).sum())
    elif network.cost is None:
        integrals = link_flows * network.compute_delays(link_flows) / (network.power + 1)
        objective = float((flows * costs.fixed_costs).sum() + integrals.sum())
    message = _describe_outcome(problem, state.best, Reason(outcome.state.reason))
    result = replace(
        outcome.build_result(link_flows, message=message),
        history=np.array(list(state.history), HISTORY).view(np.recarray),
        # A second Ctrl-C leaves no certificate, but the best flows have been evaluated.
        residual=best.gap,
        threshold=state.best.threshold,
        error_estimate=state.best.error_estimate,
    )
    return TrafficResult(
        **vars(result),
        link_flows=link_flows,
        link_costs=link_costs if network.has_classes else link_costs[0],
        class_flows=flows / costs.pce if network.has_classes else None,
        total_cost=total,
        gap=best.gap,
        relative_gap=best.gap / best.total_cost if best.gap else 0.0,
        objective=objective,
        tolls=tolls,
        _network=network,
        _pairs=problem.pairs,
        _routes=best.routes.take_rows(np.flatnonzero(best.routes.flows)),
    )
