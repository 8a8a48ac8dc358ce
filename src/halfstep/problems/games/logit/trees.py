"""Agent logit equilibria of game trees, in which each information set responds on its own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....backend import NUMPY_BACKEND, Array
from ....solver.algorithms.continuation import Linearization
from ....solver.loop import Point
from ....solver.options import Options
from ....solver.termination import Certificate
from ..criterion import build_tolerances
from ..problem import Profile
from ..result import GameResult, TreeResult
from ..scheduled import CertifiableProblem
from ..trees.general_sum import (
    MAX_ACTION_COUNT,
    MAX_PAIR_COUNT,
    GeneralSumTreeProblem,
    build_general_sum_tree_problem,
)
from ..trees.logit import LogitPath
from ..trees.problem import parse_action_weights
from ..trees.solve import build_tree_result, find_tree_total, require_perfect_recall
from ..trees.tree import GameTree
from .paths import follow_logit_path
from .residual import compare_with_responses

UNDERFLOW_LOGIT = -750.0  # its exponential is 0


@dataclass(frozen=True)
class TreeLogitProblem(CertifiableProblem):
    """A point's `prox_input` holds its logarithms, which define beliefs where it underflows."""

    nash: GeneralSumTreeProblem
    precision: float  # the payoffs' range over the temperature
    log_reference: Array

    def certify_point(self, point: Point) -> Certificate:
        agents, logits = self.nash.agents, point.prox_input
        values = agents.compute_values(logits)
        responses = agents.normalize_logits(self.log_reference + self.precision * values.advantages)
        sizes = self.precision * abs(agents.pair_payoffs).max(initial=0)
        columns = values.probabilities[:, None], np.exp(responses)[:, None]
        test = compare_with_responses(*columns, sizes, self.tolerances, self.output_backend)
        return test.build_certificate(point, self.backend)

    def export_profile(self, profile: Profile) -> Profile:
        return self.nash.export_profile(profile)


@dataclass(frozen=True)
class FiniteLogitPath(LogitPath):
    """It ends at the problem's temperature. Its estimate is then the largest error of a logit."""

    precision: float

    @property
    def residual_ratio(self) -> float:
        return 1.0

    @property
    def final_parameter(self) -> float:
        return self.precision

    def linearize(self, point: Array) -> Linearization:
        local = super().linearize(point)
        errors = abs(local.residuals[local.candidate.x > 0]).max(initial=0)
        estimate = float(
            errors if point[-1] == self.final_parameter else 2 - point[-1] / self.final_parameter
        )
        return local._replace(candidate=local.candidate._replace(residual_estimate=estimate))


def solve_tree_logit(
    tree: GameTree, temperature: float, reference: Any, start: Any, options: Options
) -> TreeResult:
    require_perfect_recall(tree)
    nash = build_general_sum_tree_problem(tree, start, options, 0)
    if nash.action_count > MAX_ACTION_COUNT or nash.pair_count > MAX_PAIR_COUNT:
        raise ValueError(f"the tree is too large for a temperature: {nash.action_count:,} actions")
    nash = replace(nash, payoff_scale=nash.payoff_range)
    precision = nash.payoff_range / temperature
    log_reference = _parse_log_reference(nash, reference, precision)
    problem = TreeLogitProblem(
        NUMPY_BACKEND,
        nash.counter,
        NUMPY_BACKEND,
        build_tolerances(options, NUMPY_BACKEND),
        nash.start,
        nash,
        precision,
        log_reference,
    )
    path = FiniteLogitPath(nash, log_reference, precision)
    outcome = follow_logit_path(problem, path, options, True)
    evaluation = nash.evaluate_profile(outcome.state.certificate.point.x)
    strategies = nash.export_profile(evaluation.profile)
    result = GameResult(
        **vars(outcome.build_result(strategies)),
        strategies=strategies,
        payoffs=nash.compute_payoffs(evaluation),
        gap=evaluation.gap,
        relative_gap=evaluation.gap / nash.payoff_range,
        payoff_range=nash.payoff_range,
    )
    if find_tree_total(tree) is not None:
        value, (first_regret, second_regret) = result.payoffs[0], evaluation.regrets
        bounds = value - second_regret, value + first_regret
        result = replace(result, value=value, value_bounds=bounds)
    return build_tree_result(tree, result, None)


def _parse_log_reference(nash: GeneralSumTreeProblem, reference: Any, precision: float) -> Array:
    """An excluded action's logit is finite, so that the beliefs after it are defined.

    No advantage exceeds `precision`, so that action's probability is still exactly 0.
    """
    profile = []
    for k, (player, given) in enumerate(zip(nash.players, reference, strict=True)):
        weights = parse_action_weights(f"reference[{k}]", player, given)
        totals = player.sum_by_set(weights)
        for information_set in player.information_sets:
            if not totals[player.entry_indices[information_set.first_action]]:
                raise ValueError(
                    f"reference[{k}] is all zero at information set {information_set.name!r:.60}"
                )
        profile.append(weights / totals)
    with np.errstate(divide="ignore"):
        logits = np.log(nash.join_profile(tuple(profile)))
    return np.maximum(logits, UNDERFLOW_LOGIT - precision)
