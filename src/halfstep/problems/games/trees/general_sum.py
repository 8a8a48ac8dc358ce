"""Game trees that are general-sum, or do not have two players."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ....backend import NUMPY_BACKEND, Array
from ....solver.algorithms.continuation import PathFollowing
from ....solver.controller import Controller
from ....solver.drivers import run_eager
from ....solver.options import Options
from ....solver.stall import StallDetector
from ..criterion import GapState
from ..game import get_payoff_bounds
from ..outcome import build_game_result
from ..polishing import ProfileTester
from ..problem import Evaluation, Finish
from ..result import GameResult
from ..search import MIN_CALL_BUDGET, DirectSearch, PathSearch, SearchCriterion, SearchPath
from .agent_form import AgentForm
from .barrier import SequenceBarrierPath
from .logit import LogitPath, polish_on_support
from .problem import TreeProblem, index_tree
from .responses import is_same_profile, play_best_responses, respond_at_unreached_sets
from .tree import GameTree
from .treeplex import Treeplex

# Of all players together. A step factorizes a sparse matrix of that order, which may fill in.
MAX_ACTION_COUNT = 20_000
MAX_LOGIT_ACTION_COUNT = 1000  # beyond it, the logit path takes hundreds of steps
MAX_PAIR_COUNT = 30_000_000  # in the agent form, of a leaf and an action; each takes 100 bytes
_TOO_LARGE = (
    "Repeated best responses found no equilibrium, and the path search takes at most "
    f"{MAX_ACTION_COUNT:,} actions."
)


@dataclass(frozen=True)
class GeneralSumTreeProblem(TreeProblem):
    offsets: Array  # subtracted from each player's payoffs
    rng: np.random.Generator
    payoff_scale: float | None = None  # of the agent form; by default each player has their own

    @property
    def is_solved_exactly(self) -> bool:
        return True

    @property
    def action_count(self) -> int:
        return sum(player.size - 1 for player in self.players)

    @cached_property
    def pair_count(self) -> int:
        pairs = zip(self.players, self.leaf_sequences, strict=True)
        return sum(int(player.depths[sequences].sum()) for player, sequences in pairs)

    @property
    def uses_agent_form(self) -> bool:
        return self.action_count <= MAX_LOGIT_ACTION_COUNT and self.pair_count <= MAX_PAIR_COUNT

    @cached_property
    def agents(self) -> AgentForm:
        return AgentForm(self, self.payoff_scale)

    def compute_payoffs(self, evaluation: Evaluation) -> tuple[float, ...]:
        return tuple((self.offsets + evaluation.values).tolist())


@dataclass(frozen=True)
class ResponseSearch(DirectSearch[GeneralSumTreeProblem]):
    """Polishes the user's start. Where a path would be costly, it iterates best responses.

    Those converge with one player, with common payoffs, and with perfect information.
    """

    label = "Iterated best responses"

    max_round_count: int = 100

    def is_too_large(self, problem: GeneralSumTreeProblem) -> bool:
        return problem.action_count > MAX_ACTION_COUNT

    def test_profiles(self, tester: ProfileTester[GeneralSumTreeProblem], has_path: bool) -> bool:
        problem, profile = tester.problem, tester.problem.start
        uniform = tuple(1 / player.sum_by_set(np.ones(player.size)) for player in problem.players)
        if problem.uses_agent_form and has_path:
            if not is_same_profile(profile, uniform) and _polish_candidate(tester):
                return True
            if len(profile) > 1:
                return False
        masks = [np.ones(len(behavior), bool) for behavior in profile]
        for _ in range(self.max_round_count):
            if tester.is_done or not problem.counter.has_budget(MIN_CALL_BUDGET):
                break
            problem.counter.add_calls()
            previous, profile = profile, play_best_responses(problem, profile, masks)
            if is_same_profile(previous, profile):
                tester.test_profile(profile, Finish.BEST_RESPONSES)
                break
        return tester.is_latest_solved


@dataclass(frozen=True)
class TreePathSearch(PathSearch[GeneralSumTreeProblem]):
    """Follows the logit path of a small tree, and then barrier paths from random centers."""

    first_polish_estimate: float = 2e-2  # the polish corrects a support that is nearly right
    start_weight: float = 1e-3  # added to the start's probabilities, for the logit path's prior
    max_test_estimate: float = 1e-10  # below it, a path's own point is tested
    zero_probability: float = 1e-9  # below it, such a point's probabilities are first tried as 0

    def build_path(self, problem: GeneralSumTreeProblem, path_index: int) -> SearchPath:
        if problem.uses_agent_form and not path_index:
            return LogitPath(
                problem, np.log(problem.join_profile(problem.start) + self.start_weight)
            )
        size = problem.action_count + len(problem.players)
        return SequenceBarrierPath(problem, problem.rng.lognormal(0, self.center_deviation, size))

    def polish_candidate(self, tester: ProfileTester[GeneralSumTreeProblem]) -> bool:
        problem, candidate = tester.problem, tester.checkpoint.candidate
        if problem.uses_agent_form and _polish_candidate(tester):
            return True
        if candidate.residual_estimate < self.max_test_estimate:
            plans = map(Treeplex.compute_plan, problem.players, candidate.x)
            weights = (plan * (plan > self.zero_probability) for plan in plans)
            tester.test_profile(
                tuple(map(Treeplex.compute_behavior, problem.players, weights)), Finish.NONE
            )
            if not tester.is_latest_solved:
                tester.test_profile(candidate.x, Finish.NONE)
        return tester.is_latest_solved


def build_general_sum_tree_problem(
    tree: GameTree, start: Any, options: Options, rng: Any
) -> GeneralSumTreeProblem:
    bounds = np.array([get_payoff_bounds(payoffs) for payoffs in tree.payoffs.T])
    offsets, (profile, players, sequences) = np.clip(0.0, *bounds.T), index_tree(tree, start)
    return GeneralSumTreeProblem(
        backend=NUMPY_BACKEND,
        counter=options.create_counter(),
        output_backend=NUMPY_BACKEND,
        start=profile,
        payoff_range=float(np.diff(bounds).max()) or 1.0,
        offset=0.0,
        total=None,
        tree=tree,
        players=players,
        leaf_sequences=sequences,
        leaf_payoffs=np.ascontiguousarray((tree.payoffs - offsets).T),
        offsets=offsets,
        rng=np.random.default_rng(rng),
    )


def solve_general_sum_tree(tree: GameTree, start: Any, options: Options, rng: Any) -> GameResult:
    problem, search = build_general_sum_tree_problem(tree, start, options, rng), TreePathSearch()
    # Uniform play may have a small gap only because it makes some information sets unlikely.
    tests_start = any(part is not None for part in start) or not problem.action_count
    controller: Controller[GeneralSumTreeProblem, GapState] = Controller(
        # Longer steps would leave too few points at which to polish.
        PathFollowing(NUMPY_BACKEND, max_step_length=4.0, bifurcation_step_length=0.01),
        SearchCriterion(tests_start=tests_start),
        (ResponseSearch(), search),
        StallDetector(max_stalled_iterations=None),
    )
    outcome = run_eager(controller, problem, search.build_path(problem, 0), options)
    result = build_game_result(problem, outcome, _TOO_LARGE)
    best = outcome.state.criterion_state.best
    if best.finish != Finish.NONE:  # the direct methods respond at every information set
        return result
    return replace(result, x=problem.export_profile(respond_at_unreached_sets(problem, best)))


def _polish_candidate(tester: ProfileTester[GeneralSumTreeProblem]) -> bool:
    problem, candidate = tester.problem, tester.checkpoint.candidate
    logits = candidate.prox_input
    if logits is None:  # a barrier path's probabilities are positive
        logits = np.log(problem.join_profile(candidate.x))
    if (x := polish_on_support(problem.agents, logits, problem.counter)) is not None:
        tester.test_profile(problem.split_profile(x), Finish.SUPPORT_NEWTON)
    return tester.is_latest_solved
