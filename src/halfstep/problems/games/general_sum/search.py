"""General-sum and many-player games, which are not monotone and so need a search."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....backend import NUMPY_BACKEND, Array, Backend
from ....solver.algorithms.continuation import PathFollowing
from ....solver.controller import Controller
from ....solver.drivers import run_eager
from ....solver.options import Options
from ....solver.protocols import Start, Strategy, Update
from ....solver.stall import StallDetector
from ..criterion import GameCheckpoint, GapState
from ..outcome import build_game_result
from ..pivoting import propose_pivoted_profile
from ..polishing import ProfileTester
from ..problem import Finish, Profile
from ..result import GameResult
from ..search import DirectSearch, PathSearch, SearchCriterion
from .barrier import BarrierPath
from .problem import MAX_ACTION_COUNT, GeneralSumProblem, build_general_sum_problem

MAX_NEWTON_STEPS = 8  # on a support; with the right one, convergence is quadratic
MIN_STEP_NORM = 1e-9  # after such a Newton step, the error is at rounding level
RANK_TOLERANCE = 1e-12  # of singular values; a degenerate game has a singular system
_TOO_LARGE = (
    f"Found no pure equilibrium, and the search takes at most {MAX_ACTION_COUNT} strategies."
)


@dataclass(frozen=True)
class PureSearch(DirectSearch[GeneralSumProblem]):
    """Tries Newton's method from the user's start, and then the pure profiles."""

    label = "Search for a pure equilibrium"

    def is_too_large(self, problem: GeneralSumProblem) -> bool:
        return sum(problem.game.shape) > MAX_ACTION_COUNT

    def test_profiles(self, tester: ProfileTester[GeneralSumProblem], has_path: bool) -> bool:
        start = tester.problem.start
        has_start = has_path and any(map(np.ptp, start))
        if has_start and _polish_on_support(tester, np.concatenate(start)):
            return True
        if profile := tester.problem.game.find_pure_equilibrium(start):
            tester.test_profile(profile, Finish.NONE)
        return tester.is_latest_solved


class PivotingState(NamedTuple):
    next_path: int = 0
    next_iteration: int = 0


@dataclass(frozen=True)
class LemkeHowsonSearch(Strategy[GeneralSumProblem, PivotingState]):
    """Follows a two-player game's pivoting paths, in rounds between the barrier path's steps.

    The barrier path solves the games whose pivoting paths are all long, or lost to rounding.
    """

    label = "Lemke-Howson pivoting"

    pivots_per_action: int = 50  # in a round; a random game takes one or two
    max_work: float = 3e7  # pivots times actions in a round, which cannot be interrupted
    round_interval: int = 20  # in steps of the barrier path

    def init_state(self, problem: GeneralSumProblem, start: Start) -> PivotingState:
        return PivotingState()

    def is_due(self, checkpoint: GameCheckpoint[GeneralSumProblem], state: PivotingState) -> bool:
        # A callback is a request for steps.
        first_iteration = self.round_interval if checkpoint.options.callback else 0
        return bool(checkpoint.iterations >= max(state.next_iteration, first_iteration))

    def propose_update(
        self, checkpoint: GameCheckpoint[GeneralSumProblem], state: PivotingState
    ) -> tuple[Update[GeneralSumProblem, GapState], PivotingState]:
        tester, game = ProfileTester(checkpoint), checkpoint.problem.game
        if tester.is_done:
            return Update(), state
        action_count = sum(game.shape)
        max_pivots = min(self.pivots_per_action * action_count, self.max_work / action_count)
        A, B = game.tensors
        solution, iteration_count = propose_pivoted_profile(
            tester, A, B, max_pivots, state.next_path
        )
        if solution.is_solved and not tester.is_done:  # a big-M payoff costs the pivots digits
            _polish_on_support(tester, np.concatenate(solution[:2]))
        if tester.state.is_satisfied:
            return tester.build_update(True)._replace(iteration_count=iteration_count), state
        state = PivotingState(int(solution.next_paths), checkpoint.iterations + self.round_interval)
        return tester.build_update(False), state


@dataclass(frozen=True)
class BarrierSearch(PathSearch[GeneralSumProblem]):
    start_weight: float = 1e-3  # added to the start, so that the first center is positive

    def build_path(self, problem: GeneralSumProblem, path_index: int) -> BarrierPath:
        """The first path's center is near the start, and the others' are near uniform."""
        game, weights = problem.game, np.concatenate(problem.start)
        weights = (
            np.ones(len(weights)) if path_index else weights + self.start_weight / len(weights)
        )
        noise = problem.rng.lognormal(0, self.center_deviation, len(weights))
        return BarrierPath(
            game, game.normalize_profile(weights * noise), float(game.action_scales.max())
        )

    def polish_candidate(self, tester: ProfileTester[GeneralSumProblem]) -> bool:
        return _polish_on_support(tester, np.concatenate(tester.checkpoint.candidate.x))


def solve_general_sum(
    payoffs: list[Any], start: Profile, options: Options, output_backend: Backend, rng: Any
) -> GameResult:
    problem = build_general_sum_problem(payoffs, start, options, output_backend, rng)
    controller: Controller[GeneralSumProblem, GapState] = Controller(
        PathFollowing(NUMPY_BACKEND),
        SearchCriterion(),
        (PureSearch(), *[LemkeHowsonSearch()] * (len(payoffs) == 2), BarrierSearch()),
        StallDetector(max_stalled_iterations=None),
    )
    path = BarrierPath(problem.game, np.concatenate(start), problem.payoff_range)
    return build_game_result(problem, run_eager(controller, problem, path, options), _TOO_LARGE)


def _polish_on_support(tester: ProfileTester[GeneralSumProblem], x: Array) -> bool:
    """Solve the indifference equations on the estimated support. Return whether that succeeds."""
    game, step_norm = tester.problem.game, math.inf
    support: Array = None
    for _ in range(MAX_NEWTON_STEPS):
        if tester.is_done or not np.isfinite(x).all():
            return False
        tester.problem.counter.add_calls()
        action_values, jacobian = game.linearize_action_values(x)
        regrets = game.compute_action_regrets(action_values)
        if support is None:
            is_modal = x == np.maximum.reduceat(x, game.starts)[game.owner_indices]
            support = (x > regrets) | is_modal
        members, size = game.membership_matrix[support], support.sum()
        rows, system = jacobian[support], np.zeros((size + len(game.shape),) * 2)
        system[:size, :size] = rows[:, support]
        system[:size, size:] = members
        system[size:, :size] = members.T
        residuals = np.concatenate(
            [regrets[support] + rows @ (x * ~support), 1 - x[support] @ members]
        )
        step = np.linalg.lstsq(system, residuals, rcond=RANK_TOLERANCE)[0][:size]
        x = x * support
        x[support] += step
        x = game.normalize_profile(np.maximum(x, 0))
        previous_norm, step_norm = step_norm, abs(step).max()
        if not MIN_STEP_NORM < step_norm < previous_norm:
            break
    tester.test_profile(game.split_profile(x), Finish.SUPPORT_NEWTON)
    return tester.is_latest_solved
