"""The epochs and `FullPassSwitch`, each alone."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import halfstep as hs
from halfstep.solver.building import ProblemStatement, build_problem
from halfstep.solver.controller import Controller
from halfstep.solver.options import build_options
from halfstep.solver.protocols import Action
from halfstep.solver.residual import ResidualCriterion
from halfstep.solver.status import Reason
from halfstep.solver.strategies.restarts import build_default_algorithm
from halfstep.solver.subproblems import ScaledProblem
from halfstep.solver.variance_reduction.algorithm import FiniteSumSubproblem, VarianceReducedEG
from halfstep.solver.variance_reduction.full_passes import FullPassSwitch, is_rate_slow
from halfstep.solver.variance_reduction.solve import bind_terms

TERM_COUNT = 800
EPOCH_LENGTH = 200  # 5 sqrt(TERM_COUNT * 2)
SLOPES = np.linspace(0.5, 1.5, TERM_COUNT)


def evaluate_term(x, i):
    return SLOPES[i] * x - 1


def start_epochs(term=evaluate_term):
    """Return a controller with the switch as its only strategy, and its initialized state."""
    options = build_options()
    statement = ProblemStatement(hs.FiniteSum(term, TERM_COUNT), np.zeros(2))
    problem = build_problem(statement, options.create_counter())
    switch = FullPassSwitch(build_default_algorithm(problem, problem.backend), ScaledProblem())
    algorithm = VarianceReducedEG(problem.backend, TERM_COUNT, seed=0)
    controller = Controller(algorithm, ResidualCriterion(), (switch,))
    state = controller.init_state(problem, FiniteSumSubproblem(bind_terms(problem)), options)
    state = controller.evaluate_start(problem, state, options)
    state = state._replace(run=controller.initialize_run(problem, state.run))
    return controller, problem, state, options


def test_epoch_is_pure_and_counts_fraction_of_pass():
    controller, problem, state, _ = start_epochs()
    first, second = (controller.advance(problem, state, 1, 1).run.state for _ in range(2))
    assert_array_equal(first.best.x, second.best.x)
    assert first.calls == 1 + Fraction(2 * EPOCH_LENGTH, TERM_COUNT)
    assert first.best.residual_estimate == pytest.approx(np.linalg.norm(first.best.x - 1))
    assert first.best.residual_estimate < 0.25 * state.run.state.best.residual_estimate


def test_non_finite_epoch_keeps_snapshot_and_grows_length():
    controller, problem, state, _ = start_epochs(lambda x, i: np.where(x > 0.5, np.nan, x - 1))
    with np.errstate(all="ignore"):
        inner = controller.advance(problem, state, 1, 1).run.state.inner
    assert inner.snapshot is state.run.state.best
    assert inner.epoch_length == 4 * EPOCH_LENGTH


@pytest.mark.parametrize(
    ("residuals", "size", "expected"),
    [
        ((), 2, False),
        ((1, 1), 2, False),
        ((1, 1, 1), 2, True),
        ((1, 0.1, 0.01), 2, False),
        ((1, 0.5, 0.25), 2, True),
        ((1, 0.5, 0.25), 100, False),
        ((1, 1, 0), 2, False),
    ],
)
def test_rate_is_compared_with_default_at_that_size(residuals, size, expected):
    assert is_rate_slow(residuals, size) == expected


@pytest.mark.parametrize("cause", ["slow rate", "failure"])
def test_switch_restarts_default_once_without_calls(cause):
    controller, problem, state, options = start_epochs()
    (switch,), state = controller.strategies, controller.advance(problem, state, 1, 1)
    checkpoint = controller.build_checkpoint(problem, state, options)
    assert not switch.is_due(checkpoint, None)
    assert switch.suspends_later_strategies(checkpoint)

    if cause == "failure":
        state = state._replace(reason=Reason.NO_PROGRESS)
    else:
        inner = state.run.state.inner._replace(recent_residuals=(1, 1, 1))
        state = state._replace(run=state.run._replace(state=state.run.state._replace(inner=inner)))
    checkpoint, calls = controller.build_checkpoint(problem, state, options), problem.counter.calls
    assert switch.is_due(checkpoint, None)
    update, _ = switch.propose_update(checkpoint, None)
    assert (update.action, update.algorithm) == (Action.RESTART, switch.algorithm)
    assert_array_equal(update.point.x, state.run.state.best.x)
    assert problem.counter.calls == calls

    state = controller.process_checkpoint(problem, state, options)
    checkpoint = controller.build_checkpoint(problem, state, options)
    assert state.reason == Reason.RUNNING
    assert not switch.is_due(checkpoint, None)
    assert not switch.suspends_later_strategies(checkpoint)
