"""The search for an equilibrium of a game that is not monotone: follow paths, and polish."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

from ...backend import Array
from ...solver.algorithms.continuation import Homotopy, PathFollowing
from ...solver.protocols import Action, Start, Strategy, Update
from ...solver.status import Reason
from .criterion import GameCheckpoint, GapCriterion, GapState
from .polishing import ProfileTester
from .problem import Finish, GameProblem, Profile

INITIAL_STEP_LENGTH = 0.5
MIN_CALL_BUDGET = 3  # for a step of a direct method, the test of its result and the final test
POLISH_REDUCTION = 30.0  # of the residual estimate, between attempts on one path


class SearchPath(Homotopy[Any]):
    """A path that tends to an equilibrium."""

    @abstractmethod
    def get_profile(self, point: Array) -> Profile: ...

    @abstractmethod
    def is_in_range(self, parameter: float) -> bool:
        """Whether the path has neither turned back to its start nor reached rounding level."""


class BarrierHomotopy(SearchPath):
    """Its parameter is the logarithm of a barrier's weight, which falls to zero."""

    min_weight: ClassVar[float]  # at which the path has reached rounding level
    max_weight_ratio: ClassVar[float] = (
        50.0  # to the initial weight; beyond it the path turned back
    )

    @property
    @abstractmethod
    def initial_weight(self) -> float:
        """The weight from which the game is strongly monotone."""

    @property
    def direction(self) -> float:
        return -1.0

    def is_in_range(self, parameter: float) -> bool:
        max_weight = self.max_weight_ratio * self.initial_weight
        return math.log(self.min_weight) < parameter < math.log(max_weight)


class SearchState(NamedTuple):
    path_count: int = 0
    end_iteration: int = 0  # of the current path
    polish_estimate: float = math.inf  # at which Newton's method on the support is next tried


@dataclass(frozen=True)
class SearchCriterion[P: GameProblem](GapCriterion[P]):
    """Tests the start and the end alone; in between, `PathSearch` proposes the profiles."""

    is_monotone: bool = False
    tests_start: bool = True

    def is_due(self, checkpoint: GameCheckpoint[P], state: GapState) -> bool:
        return self.tests_start and not checkpoint.iterations and state.test_iteration == 0

    def get_target_residual(self, checkpoint: GameCheckpoint[P], state: GapState) -> float:
        search = checkpoint.get_strategy_state(SearchState) or SearchState()
        estimate, target = checkpoint.candidate.residual_estimate, search.polish_estimate
        target = estimate / POLISH_REDUCTION if estimate <= target else target
        return float(target * checkpoint.state.run.subproblem.residual_ratio)


@dataclass(frozen=True)
class DirectSearch[P: GameProblem](Strategy[P, bool]):
    """Tries cheap guesses before any path. Its state is `has_run`."""

    @abstractmethod
    def is_too_large(self, problem: P) -> bool:
        """Whether no path can be followed, so that the solve ends here."""

    @abstractmethod
    def test_profiles(self, tester: ProfileTester[P], has_path: bool) -> bool:
        """Return whether a guess is a success."""

    def init_state(self, problem: P, start: Start) -> bool:
        return False

    def is_due(self, checkpoint: GameCheckpoint[P], state: bool) -> bool:
        return not state

    def propose_update(
        self, checkpoint: GameCheckpoint[P], state: bool
    ) -> tuple[Update[P, GapState], bool]:
        tester, is_too_large = ProfileTester(checkpoint), self.is_too_large(checkpoint.problem)
        is_solved = self.test_profiles(tester, not is_too_large)
        update = tester.build_update(is_solved)
        if is_too_large and not is_solved:
            counter = checkpoint.problem.counter
            limit = Reason.MAX_CALLS if counter.remaining_seconds > 0 else Reason.MAX_TIME
            reason = Reason.NO_PROGRESS if counter.has_budget(MIN_CALL_BUDGET) else limit
            update = update._replace(action=Action.TERMINATE, reason=reason)
        return update, True


@dataclass(frozen=True)
class PathSearch[P: GameProblem](Strategy[P, SearchState]):
    """Polishes a path's best point on its support, and restarts a path that is over."""

    first_polish_estimate: float = 1e-3
    center_deviation: float = 0.5  # in logarithms; a random center makes a barrier path regular
    base_step_count: int = 200  # times Luby's sequence; a few paths are far longer than most

    @abstractmethod
    def build_path(self, problem: P, path_index: int) -> SearchPath: ...

    @abstractmethod
    def polish_candidate(self, tester: ProfileTester[P]) -> bool:
        """Test the result of Newton's method on the support. Return whether it is a success."""

    def init_state(self, problem: P, start: Start) -> SearchState:
        return SearchState()

    def is_due(self, checkpoint: GameCheckpoint[P], state: SearchState) -> bool:
        estimate = checkpoint.candidate.residual_estimate
        return estimate <= state.polish_estimate or self._is_path_over(checkpoint, state)

    def propose_update(
        self, checkpoint: GameCheckpoint[P], state: SearchState
    ) -> tuple[Update[P, GapState], SearchState]:
        tester = ProfileTester(checkpoint)
        if not state.path_count:
            return self._start_path(tester, state)
        if self.polish_candidate(tester):
            return tester.build_update(True), state
        if not self._is_path_over(checkpoint, state):
            estimate = checkpoint.candidate.residual_estimate / POLISH_REDUCTION
            return tester.build_update(False), state._replace(polish_estimate=estimate or -1.0)
        # Beside a big-M payoff, a probability that looks like zero may be essential.
        run = checkpoint.state.run
        profile = cast(SearchPath, run.subproblem).get_profile(run.state.inner.base_point)
        tester.test_profile(profile, Finish.NONE)
        if tester.state.is_satisfied:
            return tester.build_update(True), state
        return self._start_path(tester, state)

    def _is_path_over(self, checkpoint: GameCheckpoint[P], state: SearchState) -> bool:
        run = checkpoint.state.run
        return run.state.inner is not None and (
            checkpoint.iterations >= state.end_iteration
            or cast(PathFollowing, run.algorithm).is_stuck(run.state.inner)
            or not cast(SearchPath, run.subproblem).is_in_range(run.state.inner.base_point[-1])
        )

    def _start_path(
        self, tester: ProfileTester[P], state: SearchState
    ) -> tuple[Update[P, GapState], SearchState]:
        checkpoint, count = tester.checkpoint, state.path_count + 1
        update = tester.build_update(False)._replace(
            action=Action.RESTART,
            point=checkpoint.candidate._replace(residual_estimate=math.inf),
            step_size=INITIAL_STEP_LENGTH,
            subproblem=self.build_path(tester.problem, state.path_count),
            needs_checkpoint=True,
        )
        end_iteration = checkpoint.iterations + self.base_step_count * (count & -count)
        return update, SearchState(count, end_iteration, self.first_polish_estimate)
