"""From the end of a game's solve to its `GameResult`."""

from typing import Any

import numpy as np

from ...backend import Scalar
from ...solver.drivers import Outcome
from ...solver.status import Reason
from .criterion import GapState, get_local_range, get_relative_regrets
from .problem import PAYOFF_ROUNDING_FACTOR, Evaluation, Finish, GameProblem, is_float64
from .result import GameResult

MAX_FLOAT64_MARGIN = 1e4  # times the local range; rounding at it is still far below `tol`
_FINISH_NAMES = {
    Finish.NONE: "",
    Finish.INTERIOR_POINT: "an interior-point method",
    Finish.SUPPORT_SOLVE: "a linear solve on the support",
    Finish.SUPPORT_NEWTON: "Newton's method on the support",
    Finish.HIGHS: "HiGHS",
    Finish.BEST_RESPONSES: "repeated best responses",
    Finish.PIVOTING: "complementary pivoting",
}
GAP_MESSAGES = {
    Reason.ROUNDING_ERROR: (
        "Rounding error keeps the gap from falling further. Raise tol, or use float64."
    ),
    Reason.NO_PROGRESS: "The gap stopped falling.",
    Reason.NON_FINITE: "A product with the payoffs gave NaN or infinity.",
}


def build_game_result[P: GameProblem](
    problem: P, outcome: Outcome[P, GapState], stall_message: str | None = None
) -> GameResult:
    best, reason = outcome.state.criterion_state.best, outcome.state.reason
    strategies, payoffs = problem.export_profile(best.profile), problem.compute_payoffs(best)
    finish, message, suffix = "", None, ""
    if not problem.backend.is_compiled:
        finish = _FINISH_NAMES[best.finish]
        message = stall_message if reason == Reason.NO_PROGRESS else None
        message = message or GAP_MESSAGES.get(reason)
        suffix = f" Finished by {finish}." if finish else ""
        suffix += _describe_regret_failure(problem, outcome)
    result = outcome.build_result(strategies, message=message, message_suffix=suffix)

    details: dict[str, Any] = {}
    if problem.total is not None:
        value, (row_regret, column_regret) = payoffs[0], best.regrets
        rounding = _estimate_value_rounding(problem, best)
        bounds = value - column_regret - rounding, value + row_regret + rounding
        details = {"value": value, "value_bounds": bounds}
    return GameResult(
        **vars(result),
        strategies=strategies,
        payoffs=payoffs,
        gap=result.residual,
        relative_gap=result.residual / problem.payoff_range,
        payoff_range=problem.payoff_range,
        finish=finish,
        **details,
    )


def _estimate_value_rounding(problem: GameProblem, evaluation: Evaluation) -> Scalar:
    """Return the margin of `value_bounds`: rounding at `payoff_range`, unless that is big-M."""
    backend, local_range = problem.backend, get_local_range(problem, evaluation)
    max_range = local_range * (MAX_FLOAT64_MARGIN if is_float64(backend) else 1)
    size = abs(problem.offset) + backend.minimum(problem.payoff_range, max_range)
    return PAYOFF_ROUNDING_FACTOR * backend.eps * size


def _describe_regret_failure[P: GameProblem](problem: P, outcome: Outcome[P, GapState]) -> str:
    certificate, best = outcome.state.certificate, outcome.state.criterion_state.best
    if certificate.is_satisfied or not best.has_spreads:
        return ""
    if not certificate.residual <= certificate.threshold:
        return ""
    player = int(np.argmax(get_relative_regrets(problem, best)))
    text = (
        f" The gap meets tol, but the regret of player {player + 1}, {best.regrets[player]:.3g}, "
        f"exceeds sqrt(tol) times {best.spreads[player]:.3g}, the spread of their payoffs in play."
    )
    if outcome.state.reason == Reason.NO_PROGRESS:
        text += f" Reduce the extreme payoffs: payoff_range is {problem.payoff_range:.3g}."
    return text
