"""Polishing: a direct method takes over from the steps when it is likely to be faster."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import cast

from ...solver.protocols import Action, Start, Strategy, Update
from ...solver.status import Reason
from ...solver.termination import Certificate
from .criterion import (
    EXACT_POLISH_ITERATION,
    EXACT_TOL,
    FIRST_POLISH_ITERATION,
    GameCheckpoint,
    GapCriterion,
    GapState,
    PolishState,
    estimate_gap,
    get_goal,
    get_tolerances,
    is_goal_exact,
    predict_final_gap,
)
from .problem import Finish, GameProblem, Profile


class ProfileTester[P: GameProblem]:
    """Tests the profiles that a strategy makes during one checkpoint, and keeps the best."""

    def __init__(self, checkpoint: GameCheckpoint[P]) -> None:
        self.checkpoint, self.problem = checkpoint, checkpoint.problem
        self.criterion = cast(GapCriterion[P], checkpoint.criterion)
        self.state = checkpoint.state.criterion_state
        self.certificate: Certificate | None = None
        self.goal = get_goal(checkpoint)

    @property
    def is_done(self) -> bool:
        """Whether the goal is met, or the limits allow no further test."""
        is_converged = self.certificate and self.certificate.reason == Reason.CONVERGED
        call_count = 1 + self.criterion.reserved_call_count
        return bool(is_converged or not self.problem.counter.has_budget(call_count))

    @property
    def is_latest_solved(self) -> bool:
        """Whether the latest profile that has been tested here is a success."""
        tolerances = get_tolerances(self.checkpoint)
        return bool(self.certificate and tolerances.is_met(self.problem, self.state.latest))

    def test_profile(self, profile: Profile, finish: Finish) -> None:
        if not self.is_done:
            self.certificate, self.state = self.criterion.evaluate_profile(
                self.checkpoint, profile, finish, self.state
            )

    def build_update(self, is_finished: bool) -> Update[P, GapState]:
        if self.certificate is None:
            return Update()
        action = Action.TERMINATE if is_finished else Action.CONTINUE
        return Update(action, Reason.CONVERGED, evaluation=(self.certificate, self.state))


def predict_remaining_steps[P: GameProblem](checkpoint: GameCheckpoint[P]) -> float:
    """The gap falls about as the square of the iteration count."""
    best = checkpoint.state.criterion_state.best
    gap = min(best.gap, estimate_gap(checkpoint))
    goal = max(predict_final_gap(checkpoint.problem, get_goal(checkpoint), best), EXACT_TOL * gap)
    return float(checkpoint.iterations * ((gap / goal) ** 0.5 - 1)) if goal else 0.0


@dataclass(frozen=True)
class Polish[P: GameProblem](Strategy[P, PolishState]):
    """Times are estimated from counts, so that results do not vary with the machine's load."""

    can_recover = True

    min_step_fraction: float = 0.3  # of the direct method's time, spent on steps before it runs
    backoff_factor: float = 3.0  # of the time spent, for which steps follow a failed attempt

    @abstractmethod
    def estimate_seconds(self, checkpoint: GameCheckpoint[P]) -> float:
        """Estimate the time of the direct method; infinity if it cannot run now."""

    @abstractmethod
    def estimate_step_seconds(self, checkpoint: GameCheckpoint[P]) -> tuple[float, float]:
        """Estimate the time of the next step, and that of all steps so far."""

    @abstractmethod
    def run_method(self, tester: ProfileTester[P]) -> None: ...

    def init_state(self, problem: P, start: Start) -> PolishState:
        return PolishState()

    def is_due(self, checkpoint: GameCheckpoint[P], state: PolishState) -> bool:
        if checkpoint.is_final:
            return not state.attempt_count and checkpoint.state.reason != Reason.NON_FINITE
        iterations = checkpoint.iterations
        if is_goal_exact(checkpoint):
            return bool(iterations >= EXACT_POLISH_ITERATION)
        if iterations < FIRST_POLISH_ITERATION:
            return False
        step_seconds, total_seconds = self.estimate_step_seconds(checkpoint)
        seconds, spent = self.estimate_seconds(checkpoint), total_seconds - state.start_seconds
        step_count = predict_remaining_steps(checkpoint)
        return bool(
            self.min_step_fraction * seconds < spent and seconds < step_count * step_seconds + spent
        )

    def propose_update(
        self, checkpoint: GameCheckpoint[P], state: PolishState
    ) -> tuple[Update[P, GapState], PolishState]:
        tester, total_seconds = ProfileTester(checkpoint), self.estimate_step_seconds(checkpoint)[1]
        if not tester.is_done:
            self.run_method(tester)
        delay = self.backoff_factor * (total_seconds - state.start_seconds)
        update = tester.build_update(tester.state.is_satisfied)
        return update, PolishState(state.attempt_count + 1, total_seconds + delay)
