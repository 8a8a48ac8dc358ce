"""Logit equilibria of Markov games, and of strategic games, which have one state."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....backend import Array, to_numpy
from ....sets.entropy import compute_log_weights
from ....solver.algorithms.continuation import Linearization
from ....solver.loop import Point
from ....solver.options import Options
from ....solver.termination import Certificate
from ..markov.game import MarkovGame
from ..markov.homotopy import PathJacobian, linearize_stages
from ..markov.paths import MarkovLogitPath
from ..markov.problem import MarkovProblem
from ..markov.solve import build_markov_problem, build_markov_result
from ..problem import Profile, compute_softmax
from ..result import GameResult, MarkovResult
from .paths import follow_logit_path
from .residual import compare_with_responses


@dataclass(frozen=True)
class MarkovLogitProblem(MarkovProblem):
    temperature: float
    log_reference: Profile

    def get_first_target(self) -> float:
        """The estimate is in logits, not in payoffs."""
        return float(self.tolerances.atol + self.tolerances.gap_tol)

    def certify_point(self, point: Point) -> Certificate:
        """Each state is tested as a strategic game, at the profile's own state values."""
        profile = self.round_profile(point.x)
        stages = linearize_stages(self.model, tuple(x / x.sum(1, keepdims=True) for x in profile))
        logits = stages.advantages / self.temperature + np.hstack(self.log_reference)
        responses = np.vstack(
            [compute_softmax(part.T) for part in self.model.split_actions(logits)]
        )
        sizes = stages.payoff_sizes.T / self.temperature
        test = compare_with_responses(
            np.hstack(profile).T, responses, sizes, self.tolerances, self.output_backend
        )
        return test.build_certificate(point._replace(operator_value=stages.values), self.backend)


@dataclass(frozen=True)
class TemperaturePath(MarkovLogitPath):
    """It ends at lambda = 1, because `payoff_scales` is the temperature.

    Its estimate is then the largest error of a logit.
    """

    @property
    def final_parameter(self) -> float:
        return 0.0

    def linearize(self, point: Array) -> Linearization:
        profile, parameter = self.compute_profile(point), point[-1]
        logits, stages = self.center_logits(point, profile), linearize_stages(self.model, profile)
        precisions = np.broadcast_to(np.exp(parameter) / self.action_scales, logits.shape)
        terms = precisions * stages.advantages
        residuals, estimate = logits - terms, 1 + abs(parameter)
        if parameter == self.final_parameter:
            estimate = abs(residuals[np.hstack(profile) > 0]).max()
        candidate = Point(profile, None, 0.0, float(estimate), stages.values)
        jacobian = PathJacobian(stages, np.eye(logits.shape[1]), precisions, terms)
        return Linearization(np.append(logits, parameter), residuals.ravel(), jacobian, candidate)


def solve_markov_logit(
    game: MarkovGame, temperature: float, reference: Profile, start: Any, options: Options
) -> MarkovResult:
    weights = [to_numpy(part).astype(float) for part in reference]
    if game.legal_actions:
        weights = [part * mask for part, mask in zip(weights, game.legal_actions, strict=True)]
        if not all(part.any(1).all() for part in weights):
            raise ValueError(
                "reference must have a positive weight on a legal action in each state"
            )
    log_reference = tuple(compute_log_weights(np, part) for part in weights)
    fields = vars(build_markov_problem(game, start, options))
    problem = MarkovLogitProblem(**fields, temperature=temperature, log_reference=log_reference)
    path = TemperaturePath(problem.model, log_reference, np.full(len(weights), temperature))
    outcome = follow_logit_path(problem, path, options, any(part is not None for part in start))
    return build_markov_result(game, problem, outcome, None)


def solve_strategic_logit(
    payoffs: list[Array], temperature: float, reference: Profile, start: Any, options: Options
) -> GameResult:
    game = MarkovGame([tensor[None] for tensor in payoffs], np.ones((1, *payoffs[0].shape, 1)), 0.0)
    if callback := options.callback:
        options = replace(
            options, callback=lambda state: callback(state._replace(x=_get_only_state(state.x)))
        )
    result = solve_markov_logit(
        game, temperature, tuple(w[None] for w in reference), start, options
    )
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(GameResult)}
    strategies, values = _get_only_state(result.x), tuple(float(v[0]) for v in result.payoffs)
    fields |= {"x": strategies, "strategies": strategies, "payoffs": values}
    if result.value_bounds:
        fields |= {
            "value": values[0],
            "value_bounds": tuple(float(b[0]) for b in result.value_bounds),
        }
    return GameResult(**fields)


def _get_only_state(profile: Profile) -> Profile:
    return tuple(strategy[0] for strategy in profile)
