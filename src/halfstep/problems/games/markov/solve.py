"""`solve_game` for a `MarkovGame`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ....backend import NUMPY_BACKEND, to_numpy
from ....solver.algorithms.continuation import PathFollowing
from ....solver.controller import Controller
from ....solver.drivers import Outcome, run_eager
from ....solver.options import Options
from ....solver.protocols import Subproblem
from ....solver.stall import StallDetector
from ..criterion import build_tolerances
from ..outcome import GAP_MESSAGES
from ..result import MarkovResult
from ..scheduled import ScheduledCriterion
from ..starts import parse_start_strategies
from .game import MarkovGame
from .general_sum import PathRestart
from .model import build_model
from .problem import MarkovEvaluation, MarkovProblem
from .zero_sum import ProximalNewton, ShapleyEquation

MAX_STALLED_ITERATIONS = 2000  # of Newton's method; near a discount of 1, plateaus last hundreds


def solve_markov_game(game: MarkovGame, start: Any, options: Options, rng: Any) -> MarkovResult:
    problem = build_markov_problem(game, start, options)
    has_start = any(strategy is not None for strategy in start)
    criterion = ScheduledCriterion[MarkovProblem](tests_start=has_start)
    subproblem: Subproblem[MarkovProblem]
    if problem.model.is_zero_sum:
        stall_detector = StallDetector(MAX_STALLED_ITERATIONS)
        controller = Controller(ProximalNewton(NUMPY_BACKEND), criterion, (), stall_detector)
        subproblem = ShapleyEquation(np.zeros(game.shape[0]))
        if has_start:
            subproblem = ShapleyEquation(problem.evaluate_profile(problem.start, None).values[0])
    else:
        restart, stall_detector = PathRestart(np.random.default_rng(rng)), StallDetector(None)
        controller = Controller(PathFollowing(NUMPY_BACKEND), criterion, (restart,), stall_detector)
        subproblem = restart.build_path(problem, problem.start)
    outcome = run_eager(controller, problem, subproblem, options)
    return build_markov_result(game, problem, outcome, GAP_MESSAGES.get(outcome.state.reason))


def build_markov_problem(game: MarkovGame, start: Any, options: Options) -> MarkovProblem:
    state_count, *action_counts = game.shape
    profile = parse_start_strategies(start, [(state_count, count) for count in action_counts])
    return MarkovProblem(
        NUMPY_BACKEND,
        options.create_counter(),
        game.output_backend,
        build_tolerances(options, game.output_backend),
        tuple(to_numpy(strategy).astype(float) for strategy in profile),
        build_model(game),
        game.legal_actions,
    )


def build_markov_result(
    game: MarkovGame, problem: MarkovProblem, outcome: Outcome[Any, Any], message: str | None
) -> MarkovResult:
    point = outcome.state.certificate.point
    model = problem.model
    export = problem.output_backend.asarray
    evaluation = point.operator_value
    if not isinstance(evaluation, MarkovEvaluation):  # the certificate is not that of the gap
        evaluation = problem.evaluate_profile(problem.round_profile(point.x), evaluation)
    values = evaluation.values + model.offsets[:, None] / (1 - model.discount)
    strategies, state_values = problem.export_profile(point.x), export(values)
    result = MarkovResult(
        **vars(outcome.build_result(strategies, message=message)),
        strategies=strategies,
        payoffs=tuple(state_values),
        gap=evaluation.gap,
        relative_gap=evaluation.gap / problem.payoff_range,
        payoff_range=problem.payoff_range,
        state_values=state_values,
        state_labels=game.state_labels,
    )
    if not model.is_zero_sum:
        return result
    upper_margin, lower_margin = evaluation.gains + evaluation.error_bound
    bounds = export(values[0] - lower_margin), export(values[0] + upper_margin)
    return replace(result, value=state_values[0], value_bounds=bounds)
