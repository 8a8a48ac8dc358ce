"""The termination criterion of a traffic solve. Each test also searches for shorter routes."""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

from ...backend import Array
from ...solver.loop import NO_TARGET, Point
from ...solver.options import Options
from ...solver.protocols import Checkpoint, SolverState, Start, TerminationCriterion
from ...solver.stall import RateWindow
from ...solver.status import Reason
from ...solver.termination import Certificate
from .accuracy import Evaluation, evaluate_accuracy
from .assignment import AssignmentProblem
from .restricted import RestrictedProblem
from .routes import Routes

INITIAL_STEP_SIZE = 0.5  # a restricted problem's scaling makes its Lipschitz constant about 1


class WardropState(NamedTuple):
    best: Evaluation  # that of least unresolved gap
    latest: Evaluation
    history: tuple[tuple[int, int, float], ...]  # iterations, calls and gap at each search
    rate: RateWindow  # of the unresolved gap, across restarts

    def count_steps_since_search(self, iterations: int) -> int:
        return iterations - self.history[-1][0]


# The state is None until the start has been evaluated.
type TrafficCheckpoint = Checkpoint[AssignmentProblem, WardropState | None]


def get_wardrop_state(checkpoint: TrafficCheckpoint) -> WardropState:
    if checkpoint.state.criterion_state is None:
        raise KeyboardInterrupt  # only Ctrl-C ends a solve before it has any flows to return
    return checkpoint.state.criterion_state


def get_restricted_problem(checkpoint: TrafficCheckpoint) -> RestrictedProblem:
    return cast(RestrictedProblem, checkpoint.state.run.subproblem)


def build_start_point(x: Array, operator_value: Array) -> Point:
    return Point(x, x, INITIAL_STEP_SIZE, math.inf, operator_value)


@dataclass(frozen=True)
class WardropCriterion(TerminationCriterion[AssignmentProblem, WardropState | None]):
    """Points are those of the current restricted problem; the state holds the route flows."""

    def init_state(self, problem: AssignmentProblem, options: Options) -> tuple[Point, None]:
        return build_start_point(None, None), None

    def evaluate_start(
        self, checkpoint: TrafficCheckpoint, state: WardropState | None
    ) -> tuple[Start, WardropState]:
        routes = checkpoint.problem.build_initial_routes()
        return Start(checkpoint.candidate), _evaluate_routes(checkpoint, routes, None)

    def is_due(self, checkpoint: TrafficCheckpoint, state: WardropState | None) -> bool:
        return False  # `ColumnGeneration` calls `evaluate_point` at the end of each round

    def evaluate_point(
        self, checkpoint: TrafficCheckpoint, point: Point, state: WardropState | None
    ) -> tuple[Certificate, WardropState]:
        state = get_wardrop_state(checkpoint)
        if state.count_steps_since_search(checkpoint.iterations):
            demand = checkpoint.problem.pairs.demand
            routes = get_restricted_problem(checkpoint).build_routes(point.x, demand)
            state = _evaluate_routes(checkpoint, routes, state)
        best = state.best
        gap, reason = best.assignment.gap, Reason.RUNNING
        if best.is_final:
            reason = Reason.CONVERGED if gap <= best.threshold else Reason.ROUNDING_ERROR
        is_satisfied = reason == Reason.CONVERGED
        return Certificate(
            point, gap, best.threshold, best.error_estimate, is_satisfied, reason
        ), state

    def get_target_residual(
        self, checkpoint: TrafficCheckpoint, state: WardropState | None
    ) -> float:
        return NO_TARGET

    def export_point(self, checkpoint: TrafficCheckpoint) -> Array:
        flows = get_wardrop_state(checkpoint).best.assignment.flows
        return checkpoint.problem.costs.sum_classes(flows).copy()

    def get_reserved_call_count(self, options: Options) -> int:
        return 2  # the costs for a search, and their slopes for the next restricted problem

    def estimate_residual(
        self, problem: AssignmentProblem, state: SolverState[AssignmentProblem, WardropState | None]
    ) -> float:
        return state.criterion_state.best.assignment.gap if state.criterion_state else math.nan

    def get_progress_measure(
        self, checkpoint: TrafficCheckpoint, state: WardropState | None
    ) -> float:
        return state.best.unresolved_gap if state else math.inf


def _evaluate_routes(
    checkpoint: TrafficCheckpoint, routes: Routes, state: WardropState | None
) -> WardropState:
    problem, options, iterations = checkpoint.problem, checkpoint.options, checkpoint.iterations
    latest = evaluate_accuracy(problem, problem.evaluate_routes(routes), options.tol, options.atol)
    best, _, history, rate = state or (latest, latest, (), RateWindow())
    best = latest if latest.unresolved_gap < best.unresolved_gap or latest.is_final else best
    row = iterations, problem.counter.calls, latest.assignment.gap
    rate = rate.record(problem.backend, iterations, latest.unresolved_gap)
    return WardropState(best, latest, (*history, row), rate)
