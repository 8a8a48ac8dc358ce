"""Game trees with two players, a constant sum and perfect recall."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

from ....backend import NUMPY_BACKEND
from ....linalg import cost_model
from ....solver.controller import Controller
from ....solver.drivers import run_eager
from ....solver.options import Options
from ..criterion import (
    GameCheckpoint,
    GapCriterion,
    GapState,
    PolishState,
)
from ..outcome import build_game_result
from ..polishing import Polish, ProfileTester
from ..problem import Finish, Profile
from ..result import GameResult
from ..zero_sum.interior_point import has_converged
from .bilinear import BilinearTreeProblem, NormalizedTree, build_tree_problem, get_normalized_tree
from .cfr import CFRState, PredictiveCFRPlus
from .cfr_strategies import KernelCompilation, RegretRuleSelection, RegretWarmStart
from .responses import respond_at_unreached_sets
from .sequence_form import iterate_sequence_form, solve_sequence_form_lp
from .tree import GameTree
from .treeplex import Treeplex


@dataclass(frozen=True)
class LinearProgramPolish(Polish[BilinearTreeProblem]):
    """Runs HiGHS once, and then the interior-point method if the payoffs' scales defeat HiGHS."""

    label = "Linear programming"

    highs_accuracy: float = 1e-10  # the relative regret that it reaches on a well-scaled game

    def is_due(self, checkpoint: GameCheckpoint[BilinearTreeProblem], state: PolishState) -> bool:
        return not state.attempt_count and super().is_due(checkpoint, state)

    def estimate_seconds(self, checkpoint: GameCheckpoint[BilinearTreeProblem]) -> float:
        sizes = get_normalized_tree(checkpoint).sequence_count, checkpoint.problem.matrix.nnz
        return cost_model.estimate_sequence_form_lp_seconds(*sizes)

    def estimate_step_seconds(
        self, checkpoint: GameCheckpoint[BilinearTreeProblem]
    ) -> tuple[float, float]:
        subproblem, entry_count = get_normalized_tree(checkpoint), checkpoint.problem.matrix.nnz
        seconds = cost_model.estimate_cfr_step_seconds(subproblem.sequence_count, entry_count)
        seconds += subproblem.estimate_traversal_seconds()
        return seconds, checkpoint.iterations * seconds

    def run_method(self, tester: ProfileTester[BilinearTreeProblem]) -> None:
        problem, form = tester.problem, get_normalized_tree(tester.checkpoint).form

        def test_plans(plans: Profile, finish: Finish) -> None:
            tester.test_profile(tuple(map(Treeplex.compute_behavior, form.players, plans)), finish)

        if plans := solve_sequence_form_lp(form, max(problem.counter.remaining_seconds, 1e-3)):
            test_plans(plans, Finish.HIGHS)
        error = tester.certificate.error_estimate if tester.certificate else math.nan
        if tester.is_done or error <= max(tester.goal.regret_tol, self.highs_accuracy):
            return
        for iterate in iterate_sequence_form(form.players, problem.matrix):
            test_plans(iterate[:2], Finish.INTERIOR_POINT)
            if tester.is_done or has_converged(iterate, tester.state.latest.gap):
                return


def solve_constant_sum_tree(
    tree: GameTree, start: Any, options: Options, total: float
) -> tuple[GameResult, CFRState | None]:
    """Return the result, and the regrets for a warm start."""
    problem, subproblem = build_tree_problem(tree, start, options, total)
    controller: Controller[BilinearTreeProblem, GapState] = Controller(
        PredictiveCFRPlus(NUMPY_BACKEND),
        GapCriterion(),
        (RegretWarmStart(), LinearProgramPolish(), KernelCompilation(), RegretRuleSelection()),
    )
    outcome = run_eager(controller, problem, subproblem, options)
    run = outcome.state.run
    cfr_state = run.state.inner or cast(NormalizedTree, run.subproblem).form.initial_state
    profile = respond_at_unreached_sets(problem, outcome.state.criterion_state.best)
    result = build_game_result(problem, outcome)
    return replace(result, x=problem.export_profile(profile)), cfr_state
