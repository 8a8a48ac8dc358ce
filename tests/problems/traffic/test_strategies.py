"""The criterion and each strategy alone, on checkpoints built by hand."""

import gc
import logging
import weakref
from dataclasses import replace

import numpy as np
import pytest
from generators.traffic_instances import compute_bpr_costs, generate_grid_network
from numpy.testing import assert_allclose

import halfstep as hs
from halfstep.problems.traffic.assignment import build_assignment_problem
from halfstep.problems.traffic.criterion import WardropCriterion, build_start_point
from halfstep.problems.traffic.restricted import EmptySubproblem
from halfstep.problems.traffic.strategies import (
    ROUND_LENGTH,
    ColumnGeneration,
    ColumnGenerationState,
    NewtonStep,
    NewtonStepState,
    build_controller,
)
from halfstep.solver.options import build_options
from halfstep.solver.protocols import Action
from halfstep.solver.status import Reason

# The costs are 1 + a and 2 + 2 b, and the equilibrium is (7/3, 2/3).
PARALLEL_LINKS = hs.Network(
    [1, 1], [2, 2], {(1, 2): 3}, free_flow_time=[1, 2], capacity=1, b=1, power=1
)
GRID = generate_grid_network(5, 12, load=0.7)


def build_checkpoint(network=PARALLEL_LINKS, iterations=0, second_flow=0.0, **options):
    """Return the start, or a later checkpoint of the first round with the given nonbasic flow."""
    options = build_options(**options)
    problem = build_assignment_problem(network, options.create_counter(), marginal=False)
    controller = replace(build_controller(problem.backend), strategies=(ColumnGeneration(),))
    state = controller.init_state(problem, EmptySubproblem(), options)
    state = controller.evaluate_start(problem, state, options)
    if iterations:
        state = controller.process_checkpoint(problem, state, options)
        x = second_flow / state.run.subproblem.scale
        point = build_start_point(x, state.run.subproblem.evaluate_operator(x))
        counts = state.run.state._replace(iterations=iterations, best=point)
        state = state._replace(run=state.run._replace(state=counts))
    return controller.build_checkpoint(problem, state, options)


def test_criterion_reports_gap_of_start_without_another_call():
    checkpoint = build_checkpoint()
    certificate, _ = WardropCriterion().evaluate_point(
        checkpoint, checkpoint.candidate, checkpoint.state.criterion_state
    )
    assert (certificate.residual, certificate.error_estimate) == (6, 0.5)
    assert certificate.reason == Reason.RUNNING
    assert checkpoint.problem.counter.calls == 2


@pytest.mark.parametrize(("second_flow", "expected"), [(0.1, False), (0.66, True)])
def test_column_generation_is_due_when_known_routes_are_balanced(second_flow, expected):
    checkpoint = build_checkpoint(iterations=5, second_flow=second_flow)
    assert ColumnGeneration().is_due(checkpoint, ColumnGenerationState()) == expected


def test_criterion_keeps_best_assignment():
    checkpoint = build_checkpoint(iterations=5, second_flow=3.0)
    certificate, state = WardropCriterion().evaluate_point(
        checkpoint, checkpoint.candidate, checkpoint.state.criterion_state
    )
    assert certificate.residual == 6
    assert state.latest.assignment.gap == pytest.approx(21)


def test_column_generation_adds_shortest_route_after_search():
    checkpoint, strategy = build_checkpoint(), ColumnGeneration()
    assert strategy.is_due(checkpoint, ColumnGenerationState())
    update, state = strategy.propose_update(checkpoint, ColumnGenerationState())
    routes = update.subproblem.routes
    assert update.action == Action.RESTART
    assert update.evaluation[1].best.assignment.routes is routes
    assert dict(zip(routes.links.entries, routes.flows, strict=True)) == {0: 3, 1: 0}
    assert state == ColumnGenerationState(1.0, 6.0)


def test_column_generation_lengthens_round_without_progress():
    strategy, state = ColumnGeneration(), ColumnGenerationState(1.0, 6.0)
    assert not strategy.is_due(build_checkpoint(iterations=ROUND_LENGTH - 1), state)
    checkpoint = build_checkpoint(iterations=ROUND_LENGTH)
    assert strategy.is_due(checkpoint, state)
    update, state = strategy.propose_update(checkpoint, state)
    assert update.evaluation[0].residual == pytest.approx(6)
    assert state.length_factor == strategy.length_growth
    assert not strategy.is_due(checkpoint, state)


def test_column_generation_does_not_restart_at_equilibrium():
    checkpoint = build_checkpoint(iterations=ROUND_LENGTH, second_flow=2 / 3)
    update, _ = ColumnGeneration().propose_update(checkpoint, ColumnGenerationState())
    assert update.action == Action.CONTINUE
    assert update.evaluation[0].reason == Reason.CONVERGED


def test_column_generation_omits_much_more_expensive_pairs():
    network = hs.Network(
        [1, 1, 3, 3],
        [2, 2, 4, 4],
        {(1, 2): 3, (3, 4): 3},
        cost=lambda v: np.array([1 + v[0], 2, 1e20 + 1e9 * v[2], 1e20]),
    )
    update, _ = ColumnGeneration().propose_update(
        build_checkpoint(network), ColumnGenerationState()
    )
    assert sorted(update.subproblem.differences.links) == [0, 1]


def test_newton_step_solves_regularized_linear_problem():
    checkpoint, strategy = build_checkpoint(iterations=ROUND_LENGTH), NewtonStep()
    assert strategy.is_due(checkpoint, NewtonStepState())
    update, state = strategy.propose_update(checkpoint, NewtonStepState())
    flows = checkpoint.state.run.subproblem.compute_link_flows(update.point.x)
    assert update.action == Action.RESTART
    # The cost difference 3 b - 2 and the proximal term 2 b * gap / demand**2 sum to zero.
    assert_allclose(flows, [3 - 6 / 13, 6 / 13], rtol=0.01)
    assert not strategy.is_due(checkpoint, state)


def test_newton_step_is_not_due_early_in_round():
    checkpoint = build_checkpoint(iterations=NewtonStep().min_interval - 1)
    assert not NewtonStep().is_due(checkpoint, NewtonStepState())


def test_newton_step_respects_call_budget():
    checkpoint = build_checkpoint(iterations=ROUND_LENGTH, max_calls=12)
    calls = checkpoint.problem.counter.calls
    update, state = NewtonStep().propose_update(checkpoint, NewtonStepState())
    assert (update.action, checkpoint.problem.counter.calls) == (Action.CONTINUE, calls)
    assert not NewtonStep().is_due(checkpoint, state)


def test_verbose_logs_searches_and_restarts(caplog):
    with caplog.at_level(logging.INFO, "halfstep"):
        expected = hs.solve_traffic(GRID)
        assert not caplog.records
        result = hs.solve_traffic(GRID, verbose=True)
    assert result.calls == expected.calls
    assert caplog.text.count("passed (residual") == len(result.history)
    assert caplog.text.count("Shortest-path search: restart") == len(result.history) - 1


@pytest.mark.parametrize("interrupted_calls", [{1}, {2}, {20}, {20, 21}])
def test_keyboard_interrupt_returns_best_flows_if_any(interrupted_calls):
    calls = []

    def cost(flows):
        calls.append(None)
        if len(calls) in interrupted_calls:
            raise KeyboardInterrupt
        return compute_bpr_costs(GRID, flows)

    if min(interrupted_calls) <= 2:
        with pytest.raises(KeyboardInterrupt):
            hs.solve_traffic(GRID.replace(cost=cost))
    else:
        result = hs.solve_traffic(GRID.replace(cost=cost))
        assert result.status is hs.Status.INTERRUPTED
        assert result.residual == result.gap == result.history.residual.min()


def test_finished_solve_has_no_reference_cycle():
    network = GRID.replace()
    reference = weakref.ref(network)
    gc.disable()
    try:
        hs.solve_traffic(network)
        del network
        assert reference() is None
    finally:
        gc.enable()
