"""The Lemke-Howson method at a checkpoint of a two-player game's solve."""

from typing import Any

from ...backend import Array
from ...linalg.pivoting import StageSolution, solve_stage_games
from .polishing import ProfileTester
from .problem import Finish


def propose_pivoted_profile(
    tester: ProfileTester[Any], A: Array, B: Array, max_pivots: float, first_path: int = 0
) -> tuple[StageSolution, int]:
    """Pivot within the user's limits, and test the profile if one is found.

    Return the solution, and the iterations that a success counts as: one for each pivot.
    """
    checkpoint = tester.checkpoint
    iteration_count = checkpoint.options.max_iterations - checkpoint.iterations
    max_pivots = int(min(max_pivots, iteration_count, tester.problem.counter.remaining_calls))
    solution = solve_stage_games(A, B, max_pivots=max_pivots, first_path=first_path)
    if solution.is_solved:
        tester.test_profile(solution[:2], Finish.PIVOTING)
    return solution, int(min(solution.pivot_counts, iteration_count))
