"""The controller and both drivers, on a toy kind of problem: x = 0 by halving x."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

from halfstep import Status
from halfstep.backend import Backend
from halfstep.solver.controller import Controller
from halfstep.solver.drivers import run_eager, run_traced
from halfstep.solver.loop import Algorithm, AlgorithmState, Point
from halfstep.solver.options import build_options
from halfstep.solver.protocols import (
    Action,
    BaseProblem,
    Start,
    Strategy,
    Subproblem,
    TerminationCriterion,
    Update,
)
from halfstep.solver.stall import StallDetector
from halfstep.solver.status import Reason
from halfstep.solver.termination import Certificate

THRESHOLD = 2.0**-100


@dataclass(frozen=True)
class ToyProblem(BaseProblem):
    x0: Any


@dataclass(frozen=True)
class Contraction(Subproblem):
    factor: Any

    def get_functions(self, problem, algorithm):
        return self.factor


def build_point(backend, x):
    return Point(x, x, 1.0, backend.safe_norm(x))


@dataclass(frozen=True)
class Multiply(Algorithm):
    def init_state(self, functions, start, step_size):
        return AlgorithmState(0, 0, start, 0.0, 0, ())

    def take_step(self, functions, state, chunk):
        best = build_point(self.backend, functions * state.best.x)
        step_norm = best.residual_estimate
        return AlgorithmState(state.iterations + 1, state.calls + 1, best, step_norm, 0, ())


@dataclass(frozen=True)
class NormCriterion(TerminationCriterion):
    def init_state(self, problem, options):
        return build_point(problem.backend, problem.x0), ()

    def evaluate_start(self, checkpoint, state):
        return Start(checkpoint.candidate, 1.0, 1e10), state

    def is_due(self, checkpoint, state):
        return checkpoint.candidate.residual_estimate <= THRESHOLD

    def evaluate_point(self, checkpoint, point, state):
        backend = checkpoint.problem.backend
        checkpoint.problem.counter.add_calls()
        residual = backend.safe_norm(point.x)
        reason = backend.select(residual <= THRESHOLD, Reason.CONVERGED, Reason.RUNNING)
        return Certificate(point, residual, THRESHOLD, 0.0, residual <= THRESHOLD, reason), state

    def get_target_residual(self, checkpoint, state):
        return THRESHOLD

    def export_point(self, checkpoint):
        return checkpoint.candidate.x


@dataclass(frozen=True)
class RestartWithHalving(Strategy):
    """Restarts a run that is about to fail, once, on a subproblem that converges."""

    can_recover = True

    def init_state(self, problem, start):
        return False

    def is_due(self, checkpoint, state):
        return checkpoint.is_final & (state ^ True)

    def propose_update(self, checkpoint, state):
        point = build_point(checkpoint.problem.backend, checkpoint.problem.x0)
        return Update(Action.RESTART_COLD, point=point, subproblem=Contraction(0.5)), True


@pytest.fixture(params=["eager", "traced"])
def solve(request):
    backend, run = Backend(np, np.dtype("float32")), run_eager
    if request.param == "traced":
        jax = pytest.importorskip("jax")
        from halfstep.backend.jax_arrays import TracedBackend

        backend, run = TracedBackend(jax.numpy, np.dtype("float32")), run_traced

    def solve(factor, strategies=(), **arguments):
        options = build_options(**arguments)
        problem = ToyProblem(backend, options.create_counter(), np.ones(1, "float32"))
        controller = Controller(Multiply(backend), NormCriterion(), strategies, StallDetector(200))
        outcome = run(controller, problem, Contraction(factor), options)
        return outcome.build_result(outcome.state.certificate.point.x)

    return solve


def test_chunk_ends_at_target_residual(solve):
    result = solve(0.5)
    assert (result.status, result.iterations, result.calls) == (Status.CONVERGED, 100, 101)
    assert result.history.iterations[0] == 0
    assert result.history.residual[-1] == result.residual == THRESHOLD


@pytest.mark.parametrize(
    ("factor", "options", "status"),
    [
        (0.5, {"max_iterations": 10}, Status.MAX_ITERATIONS),
        (0.5, {"max_calls": 11}, Status.MAX_CALLS),
        (2.0, {}, Status.DIVERGED),
        (math.nan, {}, Status.NON_FINITE),
        (1.0, {}, Status.STALLED),
        (1.0, {"max_iterations": 1000}, Status.MAX_ITERATIONS),
    ],
)
def test_failure_has_status_and_final_certificate(solve, factor, options, status):
    result = solve(factor, **options)
    assert result.status == status
    assert result.calls == result.iterations + 1 <= options.get("max_calls", math.inf)
    np.testing.assert_equal(float(result.residual), float(result.x[0]))


@pytest.mark.parametrize("factor", [2.0, 1.0])
def test_strategy_recovers_from_failure(solve, factor):
    assert solve(factor, (RestartWithHalving(),)).status == Status.CONVERGED


def test_strategy_does_not_override_limit(solve):
    result = solve(1.0, (RestartWithHalving(),), max_iterations=10)
    assert result.status == Status.MAX_ITERATIONS


@pytest.mark.parametrize("solve", ["eager"], indirect=True)
def test_verbose_logs_checkpoints_and_decisions(solve, caplog):
    solve(2.0, (RestartWithHalving(),))
    assert not caplog.records
    result = solve(2.0, (RestartWithHalving(),), verbose=True)
    assert {(record.name, record.levelno) for record in caplog.records} == {
        ("halfstep", logging.INFO)
    }
    assert "Restart with halving: restart with new state" in caplog.text
    assert "Termination test passed" in caplog.text
    rows = [line.split() for line in caplog.messages if line.split()[0].isdigit()]
    assert {int(row[0]) for row in rows} == set(result.history.iterations)
