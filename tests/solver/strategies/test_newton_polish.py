import math

import numpy as np
import pytest

import halfstep as hs
from halfstep.solver.status import Reason
from halfstep.solver.strategies.newton_polish import NewtonPolish
from halfstep.solver.strategies.polish_cost import FIRST_ITERATION, PolishCostEstimation

SIZE = 100
K = 2 * np.eye(SIZE) - np.eye(SIZE, k=1) - np.eye(SIZE, k=-1)
SOLUTION = np.maximum(np.sin(np.linspace(0, 5, SIZE)), 0)
Q = (SOLUTION == 0) * 1e-3 - K @ SOLUTION
OPERATORS = {"affine": hs.Affine(K, Q), "function": lambda x: K @ x + Q}
START = np.ones(SIZE), hs.NonNegative()


def test_cost_is_estimated_once_and_includes_jacobian_calls(build_checkpoint):
    strategy, costs = PolishCostEstimation(), {}
    for name, operator in OPERATORS.items():
        checkpoint, state = build_checkpoint(
            [strategy], operator, *START, iterations=FIRST_ITERATION
        )
        assert strategy.is_due(checkpoint, state)
        calls = checkpoint.problem.counter.calls
        _, costs[name] = strategy.propose_update(checkpoint, state)
        assert not strategy.is_due(checkpoint, costs[name])
        assert checkpoint.problem.counter.calls == calls
    assert 0 < costs["affine"].step_count < math.inf
    assert costs["function"].step_count >= 2 * SIZE


@pytest.mark.parametrize("name", OPERATORS)
def test_polished_point_is_certified(name, build_checkpoint):
    estimation, strategy = PolishCostEstimation(), NewtonPolish()
    checkpoint, state = build_checkpoint(
        [estimation, strategy], OPERATORS[name], *START, iterations=FIRST_ITERATION
    )
    _, cost = estimation.propose_update(checkpoint, checkpoint.state.strategy_states[0])
    checkpoint = checkpoint._replace(state=checkpoint.state._replace(strategy_states=(cost, state)))
    assert not strategy.is_due(checkpoint._replace(remaining_iterations=1), state)
    update, state = strategy.propose_update(checkpoint, state)
    certificate, _ = update.evaluation
    assert certificate.reason == Reason.CONVERGED
    np.testing.assert_allclose(certificate.point.x, SOLUTION, atol=1e-6)
    assert (
        state.factorization_iteration - update.iteration_count
        == strategy.backoff_factor * FIRST_ITERATION
    )


def test_solves_problem_that_steps_alone_do_not(solve_with):
    arguments = OPERATORS["affine"], *START
    strategies = PolishCostEstimation(), NewtonPolish()
    assert solve_with(strategies, *arguments, max_iterations=100).success
    assert not solve_with([], *arguments, max_iterations=100).success
