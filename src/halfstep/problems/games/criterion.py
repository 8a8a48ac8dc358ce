"""The termination criterion of every game: the gap, and each player's regret.

Success needs gap <= atol + tol * payoff_range, and regret <= atol + sqrt(tol) * spread for each
player. The second test keeps a payoff that play avoids from loosening the first.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from ...backend import Backend, Scalar, Tree
from ...solver.loop import Point
from ...solver.options import Options
from ...solver.protocols import Checkpoint, Start, TerminationCriterion
from ...solver.status import Reason
from ...solver.termination import Certificate, select_reason
from .problem import PAYOFF_ROUNDING_FACTOR, Evaluation, Finish, GameProblem, Profile, is_float64
from .zero_sum.simplices import INITIAL_STEP_SIZE

FLOAT64_TOL, FLOAT32_TOL = 1e-8, 1e-4  # the defaults
IMPROVEMENT_RATIO = 0.9  # a gap must fall to this fraction to count as progress
EXACT_TOL = 1e-14  # a relative gap that is all rounding error
ROUNDING_FACTOR = 100  # times eps: the relative gap below which rounding may stop all progress
MAX_RANGE_RATIO = 100  # of the range to the spread, in a well-scaled game
FIRST_POLISH_ITERATION = 16  # an easy game needs no more steps
EXACT_POLISH_ITERATION = 8  # in a small game, whose polish makes no use of the steps


class GapState(NamedTuple):
    best: Evaluation
    latest: Evaluation
    test_iteration: Scalar = -1  # of the latest test
    improvement_iteration: Scalar = 0  # of the latest test that showed progress
    is_satisfied: Scalar = False  # whether `best` is a success


class PolishState(NamedTuple):
    attempt_count: Scalar = 0
    start_seconds: Scalar = 0.0  # estimated step time, from which it counts towards a polish


class Tolerances(NamedTuple):
    atol: Scalar
    gap_tol: Scalar
    regret_tol: Scalar

    def get_threshold(self, problem: GameProblem) -> Scalar:
        return self.atol + self.gap_tol * problem.payoff_range

    def is_met(self, problem: GameProblem, evaluation: Evaluation) -> Scalar:
        gap = get_gap_bound(problem, evaluation)
        is_met = (gap <= self.get_threshold(problem)) & (gap < math.inf)
        if problem.backend.is_compiled or is_met:
            regrets = get_significant_regrets(problem, evaluation)
            for regret, spread in zip(regrets, evaluation.spreads, strict=True):
                is_met &= regret <= self.atol + self.regret_tol * spread
        return is_met


type GameCheckpoint[P: GameProblem] = Checkpoint[P, GapState]


def get_tolerances[P: GameProblem](checkpoint: GameCheckpoint[P]) -> Tolerances:
    """Return the tolerances of success."""
    return build_tolerances(checkpoint.options, checkpoint.problem.output_backend)


def build_tolerances(options: Options, output_backend: Backend) -> Tolerances:
    tol = options.tol
    if tol is None:
        tol = FLOAT64_TOL if is_float64(output_backend) else FLOAT32_TOL
    return Tolerances(options.atol, tol, tol**0.5)


def get_goal[P: GameProblem](checkpoint: GameCheckpoint[P]) -> Tolerances:
    """Return the tolerances at which to stop, which are tighter until the first polish."""
    tolerances = get_tolerances(checkpoint)
    if not _is_before_polish(checkpoint):
        return tolerances
    atol, tol, regret_tol = tolerances
    if checkpoint.problem.is_solved_exactly:
        atol, tol = 0.0, min(tol, EXACT_TOL)
    return Tolerances(atol, tol, min(regret_tol, checkpoint.problem.typical_range_ratio * tol))


def is_goal_exact[P: GameProblem](checkpoint: GameCheckpoint[P]) -> bool:
    return checkpoint.problem.is_solved_exactly and _is_before_polish(checkpoint)


def predict_final_gap(problem: GameProblem, goal: Tolerances, evaluation: Evaluation) -> Scalar:
    """Predict the gap at which `goal` is met, if all regrets fall in proportion."""
    backend, final_gap = problem.backend, goal.get_threshold(problem)
    if backend.is_compiled or evaluation.has_spreads:
        for regret, spread in zip(evaluation.regrets, evaluation.spreads, strict=True):
            max_regret = goal.atol + goal.regret_tol * spread
            gap = evaluation.gap * backend.safe_divide(max_regret, regret)
            final_gap = backend.select((regret > max_regret) & (gap < final_gap), gap, final_gap)
    return final_gap


def estimate_gap[P: GameProblem](checkpoint: GameCheckpoint[P]) -> Scalar:
    return checkpoint.criterion.estimate_residual(checkpoint.problem, checkpoint.state)


def get_local_range(problem: GameProblem, evaluation: Evaluation) -> Scalar:
    """Return `payoff_range`, or less if the payoffs in play are far smaller."""
    backend, payoff_range = problem.backend, problem.payoff_range
    size = MAX_RANGE_RATIO * (sum(evaluation.spreads) + abs(evaluation.values[0]))
    return backend.select(size < payoff_range, size, payoff_range)


def get_gap_bound(problem: GameProblem, evaluation: Evaluation) -> Scalar:
    """Return the gap, plus its rounding error if that is of float32."""
    backend = problem.backend
    if is_float64(backend):
        return evaluation.gap
    underflow = backend.tiny * backend.eps * sum(map(len, evaluation.profile))
    return evaluation.gap + 2 * backend.eps * get_local_range(problem, evaluation) + underflow


def get_significant_regrets(problem: GameProblem, evaluation: Evaluation) -> list[Scalar]:
    """Return the regrets, less the rounding error of each player's expected payoff."""
    backend = problem.backend
    return [
        backend.maximum(
            regret - backend.eps * (PAYOFF_ROUNDING_FACTOR * abs(value) + abs(problem.offset)), 0.0
        )
        for regret, value in zip(evaluation.regrets, evaluation.values, strict=True)
    ]


def get_relative_regrets(problem: GameProblem, evaluation: Evaluation) -> list[Scalar]:
    pairs = zip(get_significant_regrets(problem, evaluation), evaluation.spreads, strict=True)
    backend, is_measured = problem.backend, evaluation.has_spreads
    return [backend.select(is_measured, backend.safe_divide(*pair), math.nan) for pair in pairs]


@dataclass(frozen=True)
class GapCriterion[P: GameProblem](TerminationCriterion[P, GapState]):
    is_periodic: bool = False  # whether to test often, for the strategies that select actions
    test_reduction: float = 4.0  # a periodic test is due when the gap has fallen by this factor,
    test_spacing: float = 1.9  # or the iteration count has grown by this one
    reserved_call_count: int = 1
    is_monotone: bool = True  # if not, a search may go on for long without improvement
    stall_iterations: int = 50  # without improvement, beyond half of the run, that end it

    def init_state(self, problem: P, options: Options) -> tuple[Point, GapState]:
        unknown = (math.nan,) * len(problem.start)
        evaluation = Evaluation(problem.start, problem.start, unknown, unknown, unknown)
        return evaluation.to_point(), GapState(evaluation, evaluation)

    def evaluate_start(
        self, checkpoint: GameCheckpoint[P], state: GapState
    ) -> tuple[Start, GapState]:
        problem = checkpoint.problem
        problem.counter.add_calls()
        evaluation = problem.evaluate_profile(problem.round_profile(problem.start))
        reason = problem.backend.select(
            evaluation.gap < math.inf, Reason.RUNNING, Reason.NON_FINITE
        )
        start = Start(evaluation.to_point(), INITIAL_STEP_SIZE, reason=reason)
        return start, GapState(evaluation, evaluation, 0)

    def is_due(self, checkpoint: GameCheckpoint[P], state: GapState) -> Scalar:
        estimate, iterations = estimate_gap(checkpoint), checkpoint.iterations
        limit = _get_close_gap(checkpoint.problem, get_goal(checkpoint))
        if not self.is_periodic or iterations < FIRST_POLISH_ITERATION:
            return estimate <= limit
        limit = max(limit, state.latest.gap / self.test_reduction)
        return estimate <= limit or iterations >= self.test_spacing * state.test_iteration

    def get_target_residual(self, checkpoint: GameCheckpoint[P], state: GapState) -> Scalar:
        problem = checkpoint.problem
        target = predict_final_gap(problem, get_goal(checkpoint), state.best)
        # After a failed test, the next one waits for progress.
        target = problem.backend.minimum(target, IMPROVEMENT_RATIO * estimate_gap(checkpoint))
        if self.is_periodic and checkpoint.iterations >= FIRST_POLISH_ITERATION:
            return max(target, state.latest.gap / self.test_reduction)
        return target

    def evaluate_point(
        self, checkpoint: GameCheckpoint[P], point: Point, state: GapState
    ) -> tuple[Certificate, GapState]:
        problem, is_new = checkpoint.problem, checkpoint.iterations > state.test_iteration
        if problem.backend.is_compiled or is_new:
            problem.counter.add_calls(problem.backend.select(is_new, 1, 0))
            evaluation = problem.evaluate_profile(problem.round_profile(point.x))
            return self._record_evaluation(checkpoint, evaluation, state)
        return self._record_evaluation(checkpoint, state.latest, state)

    def evaluate_profile(
        self, checkpoint: GameCheckpoint[P], profile: Profile, finish: Finish, state: GapState
    ) -> tuple[Certificate, GapState]:
        """Test a profile that a direct method has made."""
        problem = checkpoint.problem
        problem.counter.add_calls()
        evaluation = problem.evaluate_profile(problem.round_profile(profile))
        if not evaluation.gap < math.inf:  # the method has broken down, not the payoffs
            evaluation, finish = state.latest, state.latest.finish
        return self._record_evaluation(checkpoint, evaluation._replace(finish=finish), state)

    def export_point(self, checkpoint: GameCheckpoint[P]) -> Tree:
        problem = checkpoint.problem
        return problem.export_profile(problem.round_profile(checkpoint.candidate.x))

    def get_reserved_call_count(self, options: Options) -> int:
        return self.reserved_call_count

    def _record_evaluation(
        self, checkpoint: GameCheckpoint[P], latest: Evaluation, state: GapState
    ) -> tuple[Certificate, GapState]:
        problem, iterations, best = checkpoint.problem, checkpoint.iterations, state.best
        backend, tolerances = problem.backend, get_tolerances(checkpoint)
        latest = _add_spreads(checkpoint, latest)
        # A profile that passes both tests is better than any that does not.
        is_satisfied = tolerances.is_met(problem, latest)
        is_better = (latest.gap <= best.gap) | (best.gap != best.gap)
        is_better = backend.select(is_satisfied == state.is_satisfied, is_better, is_satisfied)
        improvement_iteration = backend.select(
            latest.gap < IMPROVEMENT_RATIO * best.gap, iterations, state.improvement_iteration
        )
        best = backend.select(is_better, latest, best)
        best = best if backend.is_compiled else _add_spreads(checkpoint, best)
        state = GapState(
            best, latest, iterations, improvement_iteration, is_satisfied | state.is_satisfied
        )
        certificate = Certificate(
            best.to_point(),
            get_gap_bound(problem, best),
            tolerances.get_threshold(problem),
            reduce(backend.maximum, get_relative_regrets(problem, best)),
            state.is_satisfied,
            self._get_reason(checkpoint, state),
        )
        return certificate, state

    def _get_reason(self, checkpoint: GameCheckpoint[P], state: GapState) -> Scalar:
        problem, best = checkpoint.problem, state.best
        conditions = {
            Reason.CONVERGED: get_goal(checkpoint).is_met(problem, best),
            Reason.NON_FINITE: (state.latest.gap < math.inf) ^ True,
        }
        is_stalled = checkpoint.iterations > 2 * state.improvement_iteration + self.stall_iterations
        if problem.backend.is_compiled or is_stalled:
            rounding = ROUNDING_FACTOR * problem.output_backend.eps
            is_at_rounding = Tolerances(0.0, rounding, rounding**0.5).is_met(problem, best)
            is_close = best.gap <= _get_close_gap(problem, get_tolerances(checkpoint))
            conditions[Reason.ROUNDING_ERROR] = is_stalled & is_at_rounding
            conditions[Reason.NO_PROGRESS] = is_stalled & is_close & self.is_monotone
        return select_reason(problem.backend, Reason.RUNNING, conditions)


def _is_before_polish[P: GameProblem](checkpoint: GameCheckpoint[P]) -> bool:
    if checkpoint.problem.backend.is_compiled:
        return False
    polish = checkpoint.get_strategy_state(PolishState)
    return polish is None or not polish.attempt_count


def _get_close_gap(problem: GameProblem, tolerances: Tolerances) -> Scalar:
    """Return the gap below which a profile may meet `tolerances`, or be at rounding level."""
    rounding = ROUNDING_FACTOR * problem.output_backend.eps * problem.payoff_range
    return problem.backend.maximum(tolerances.get_threshold(problem), rounding)


def _add_spreads[P: GameProblem](
    checkpoint: GameCheckpoint[P], evaluation: Evaluation
) -> Evaluation:
    """Measure the spreads if they can matter."""
    problem = checkpoint.problem
    if not problem.backend.is_compiled:
        if evaluation.has_spreads or not problem.counter.has_call_budget(problem.spread_call_count):
            return evaluation
        is_close = evaluation.gap <= _get_close_gap(problem, get_tolerances(checkpoint))
        if not (is_close or (checkpoint.is_final and evaluation.gap < math.inf)):
            return evaluation
    problem.counter.add_calls(problem.spread_call_count)
    spreads = tuple(map(problem.to_scalar, problem.compute_spreads(evaluation)))
    return evaluation._replace(spreads=spreads)
