"""Reject a stationary point that has negative curvature, and leave it if the method may."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...backend import Array, Backend, Scalar
from ...linalg import build_nonzero_probe
from ...operators.gradient import Players
from ..problem import Problem
from ..protocols import Action, SolverState, Start, Strategy, Update
from ..residual import CHECK_CALL_COUNT
from ..result import Result
from ..status import Reason
from ..strategies.restarts import Decision, View, propose_restart
from ..termination import select_reason
from .descent import run_descent
from .normal_map import NormalMap, Sample
from .search import NegativeCurvature, find_negative_curvature
from .settings import SETTINGS
from .stationary_point import build_stationary_point


class CurvatureState(NamedTuple):
    start_size: Scalar  # the largest entry of the start, without the multipliers
    x: Array  # the latest rejected point
    rejection_count: Scalar = 0
    return_count: Scalar = 0  # of rejections at the same point as the one before
    curvature: Scalar = 0.0
    player_index: Scalar = 0


@dataclass(frozen=True)
class CurvatureTest(Strategy[Problem, CurvatureState]):
    label = "Second-order test"
    can_reject = True
    can_restart = False

    players: Players

    def init_state(self, problem: Problem, start: Start) -> CurvatureState:
        x = start.point.x
        return CurvatureState(abs(x[: problem.size - problem.dual_size]).max(), x)

    def is_due(self, checkpoint: View, state: CurvatureState) -> Scalar:
        reason = checkpoint.state.reason  # rounding error ends a solve at a stationary point too
        return (reason == Reason.CONVERGED) | (reason == Reason.ROUNDING_ERROR)

    def propose_update(
        self, checkpoint: View, state: CurvatureState
    ) -> tuple[Decision, CurvatureState]:
        backend, counter = checkpoint.problem.backend, checkpoint.problem.counter
        normal_map, point = build_stationary_point(checkpoint, state.start_size)
        max_distance = checkpoint.state.divergence_threshold if self.can_restart else 0.0
        direction = find_negative_curvature(normal_map, point, self.players, max_distance)
        is_rejected = direction.curvature < 0
        state = backend.select(
            is_rejected, _record_rejection(backend, state, point.sample.x, direction), state
        )
        conditions = {
            Reason.NEGATIVE_CURVATURE: is_rejected,
            Reason.RUNNING: counter.has_budget(1),  # otherwise the search may be incomplete
            Reason.MAX_TIME: counter.has_call_budget(1),
        }
        reason = select_reason(backend, Reason.MAX_CALLS, conditions)
        action = backend.select(reason == Reason.RUNNING, Action.CONTINUE, Action.TERMINATE)
        update: Decision = Update(action, reason)
        if self.can_restart and (backend.is_compiled or is_rejected):
            escape = _propose_escape(checkpoint, normal_map, point.sample, direction, state)
            is_escaping = escape.action == Action.RESTART_COLD
            update = escape._replace(
                action=backend.select(is_escaping, escape.action, action), reason=reason
            )
        return update, state


@dataclass(frozen=True)
class NegativeCurvatureEscape(CurvatureTest):
    can_restart = True


def build_curvature_strategies(problem: Problem, can_restart: bool) -> tuple[CurvatureTest, ...]:
    if (players := problem.source.players) is None:
        return ()
    return (NegativeCurvatureEscape(players) if can_restart else CurvatureTest(players),)


def add_curvature_message(
    result: Result, problem: Problem, solver_state: SolverState[Problem, Any]
) -> Result:
    """Add the curvature to the message of an eager solve that has failed after a rejection."""
    states = [s for s in solver_state.strategy_states if isinstance(s, CurvatureState)]
    players = problem.source.players
    if problem.backend.is_compiled or result.success or not (players and states):
        return result
    if not states[0].rejection_count:
        return result
    curvature, index = float(states[0].curvature), int(states[0].player_index)
    subject = "the objective" if len(players.starts) == 1 else f"the cost of player {index}"
    if players.is_minmax:
        subject = "-loss in y" if index else "loss in x, after y has responded,"
    is_final = solver_state.reason == Reason.NEGATIVE_CURVATURE
    location = "At x" if is_final else "At a stationary point that the solve has left"
    text = f" {location}, {subject} has curvature {curvature:.3g} in a feasible direction."
    return replace(result, message=result.message + text)


def _record_rejection(
    backend: Backend, state: CurvatureState, x: Array, direction: NegativeCurvature
) -> CurvatureState:
    has_returned = backend.norm(x - state.x) < SETTINGS.return_radius * backend.norm(
        direction.change
    )
    return_count = state.return_count + (has_returned & (state.rejection_count > 0))
    return state._replace(
        x=x,
        rejection_count=state.rejection_count + 1,
        return_count=return_count,
        curvature=direction.curvature,
        player_index=direction.player_index,
    )


def _propose_escape(
    checkpoint: View,
    normal_map: NormalMap,
    base: Sample,
    direction: NegativeCurvature,
    state: CurvatureState,
) -> Decision:
    """Descend from the end of the line search, unless that has found the objective unbounded."""
    problem, max_norm = checkpoint.problem, checkpoint.state.divergence_threshold
    backend, counter = problem.backend, problem.counter
    available_step_count = backend.minimum(
        checkpoint.options.max_iterations - checkpoint.iterations,
        counter.remaining_calls - 2 * CHECK_CALL_COUNT,
    )
    doubling_count = state.return_count + state.rejection_count // SETTINGS.escapes_per_doubling
    can_escape = (direction.curvature < 0) & (doubling_count <= SETTINGS.max_doubling_count)
    can_escape &= (available_step_count > 0) & (checkpoint.is_final ^ True)
    can_escape &= problem.norm(direction.change) < max_norm

    probe = backend.asarray(build_nonzero_probe(problem.size, 1)) * normal_map.difference_steps
    perturbation = SETTINGS.perturbation * normal_map.measure_length(direction.change) * probe
    change = backend.select(can_escape, direction.change + perturbation, 0 * probe)
    start = normal_map.evaluate(base.prox_input + change, base)
    length = backend.minimum(
        SETTINGS.first_descent_length * 2**doubling_count, available_step_count
    )
    point, step_size, step_count = run_descent(
        normal_map, start, backend.select(can_escape, length, 0), max_norm
    )
    can_escape &= counter.has_budget(1)
    action = backend.select(can_escape, Action.RESTART_COLD, Action.TERMINATE)
    return propose_restart(
        checkpoint, action, point, step_size=step_size, iteration_count=step_count
    )
