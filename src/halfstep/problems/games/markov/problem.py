"""The gap of a Markov game, from each player's best-response Markov decision process.

Success needs gap <= threshold, for the largest sum of the players' gains in any state. Each gain
must also be at most atol + sqrt(tol) times that player's payoffs in play from that state, so that
a reward that play avoids loosens nothing.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....backend import Array
from ....solver.loop import Point
from ....solver.termination import Certificate
from ..problem import Profile
from ..scheduled import CertifiableProblem
from .decision_process import EPS, ProcessSolution, solve_decision_process
from .model import (
    MarkovModel,
    average_payoffs,
)

GAP_ROUNDING_FACTOR = 64  # times eps, the payoffs in play and the horizon: what rounding leaves
VALUE_ACCURACY = 1e-3  # of the tolerances, to which the decision processes are solved


class MarkovEvaluation(NamedTuple):
    """Arrays of shape (players, S), for the model's rewards."""

    values: Array
    gains: Array  # of a best response
    error_bound: float  # of the sum of the gains, from the Bellman residuals
    payoff_sizes: Array  # the mean magnitude of the stage payoffs in play

    @property
    def gap(self) -> float:
        return float(self.gains.sum(0).max() + self.error_bound)


@dataclass(frozen=True)
class MarkovProblem(CertifiableProblem):
    """A point's `operator_value` is an estimate of the values; a certificate's, the evaluation."""

    model: MarkovModel
    legal_actions: tuple[Array, ...] | None

    @property
    def payoff_range(self) -> float:
        return float(self.model.reward_ranges.max())

    def get_first_target(self) -> float:
        """A big-M reward loosens the threshold, but not the accuracy that the solve aims at."""
        atol, tol, _ = self.tolerances
        return float(atol + tol * self.model.reward_scales.max())

    def certify_point(self, point: Point) -> Certificate:
        (atol, tol, regret_tol), horizon = self.tolerances, 1 / (1 - self.model.discount)
        profile = self.round_profile(point.x)
        evaluation = self.evaluate_profile(profile, point.operator_value)
        rounding = GAP_ROUNDING_FACTOR * EPS * evaluation.payoff_sizes.max() * horizon
        allowance = tol * self.payoff_range
        threshold = float(atol + np.clip(rounding, allowance, allowance * horizon))
        sizes = np.maximum(evaluation.payoff_sizes, self.model.min_rewards[:, None])
        is_satisfied = evaluation.gap <= threshold
        is_satisfied &= bool((evaluation.gains <= atol + regret_tol * sizes).all())
        error_estimate = float((evaluation.gains / sizes).max())
        point = point._replace(x=profile, operator_value=evaluation)
        return Certificate(point, evaluation.gap, threshold, error_estimate, is_satisfied)

    def evaluate_profile(self, profile: Profile, guess: Array | None) -> MarkovEvaluation:
        model, horizon = self.model, 1 / (1 - self.model.discount)
        profile = tuple(strategy / strategy.sum(1, keepdims=True) for strategy in profile)
        atol, gap_tol, regret_tol = self.tolerances
        values = np.zeros(model.rewards.shape[:2]) if guess is None else guess.copy()
        gains, sizes, error_bound = np.empty_like(values), np.empty_like(values), 0.0
        for player, min_reward in enumerate(model.min_rewards):
            tolerance = atol + min(gap_tol * model.reward_scales.max(), regret_tol * min_reward)
            accuracy = VALUE_ACCURACY * tolerance / horizon
            payoffs = model.compute_stage_payoffs(player, values[player])
            start = ProcessSolution(values[player], math.nan, payoffs)
            own = solve_decision_process(model, profile, player, start, accuracy, False)
            best = solve_decision_process(model, profile, player, own, accuracy, True)
            values[player] = own.values
            sizes[player] = average_payoffs(abs(own.stage_payoffs), profile)
            if model.is_zero_sum and not player:
                values[1] = -own.values
            gains[player] = np.maximum(best.values - own.values, 0)
            error_bound += (own.residual + best.residual) * horizon
        return MarkovEvaluation(values, gains, error_bound, sizes)

    def round_profile(self, profile: Profile) -> Profile:
        if self.legal_actions:
            profile = tuple(map(_merge_illegal_actions, profile, self.legal_actions))
        return super().round_profile(profile)

    def export_profile(self, profile: Profile) -> Profile:
        return tuple(map(self.output_backend.asarray, self.round_profile(profile)))


def _merge_illegal_actions(strategy: Array, is_legal: Array) -> Array:
    """Move the probability of each illegal action to the legal one that it repeats."""
    merged = strategy * is_legal
    merged[np.arange(len(merged)), is_legal.argmax(1)] += strategy.sum(1, where=~is_legal)
    return merged
