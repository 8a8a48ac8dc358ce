"""Counterfactual regret minimization, for two-player constant-sum trees.

Each player in turn adds the latest regrets to their discounted total, and plays in proportion to
its positive part. Predictive CFR+ (Farina, Kroer and Sandholm 2021) also adds a prediction of the
next regrets: the optimistic step, with no step size. Discounted CFR (Brown and Sandholm 2019) has
no prediction, and keeps a part of the negative regrets.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....solver.loop import Algorithm, AlgorithmState, Chunk, Point
from .treeplex import MIN_WEIGHT, Treeplex, update_average

GAP_CHECK_INTERVAL = 8  # iterations; two best responses cost about as much as a step
# While their gap is this many times the averages', the latest plans are checked less often.
MAX_LATEST_GAP_RATIO, LATEST_CHECK_INTERVAL = 4, 32


class PlayerState(NamedTuple):
    regrets: Array
    behavior: Array
    plan: Array
    average: Array  # of the plans that the opponent has responded to
    sequence_values: Array  # against the opponent's average plan


class CFRState(NamedTuple):
    player_states: tuple[PlayerState, ...]
    step_count: float  # the number of steps in the averages
    is_latest_close: bool = True  # whether the latest plans' gap was near that of the averages


class SequenceForm(NamedTuple):
    players: tuple[Treeplex, ...]
    matrices: tuple[Any, Any]  # CSR; times the opponent's plan, each gives its player's values
    initial_state: CFRState | None = None  # if the run continues an earlier one

    def compute_sequence_values(self, player: int, opponent_plan: Array) -> Array:
        if not (kernels := self.players[player].kernels):
            return self.matrices[player] @ opponent_plan
        rows = self.matrices[1 - player]  # the negative transpose
        arrays = rows.indptr, rows.indices, rows.data, opponent_plan
        return kernels.subtract_rows(*arrays, MIN_WEIGHT**0.5, np.zeros(rows.shape[1]))


@dataclass(frozen=True)
class PredictiveCFRPlus(Algorithm[SequenceForm, CFRState]):
    label = "counterfactual regret minimization"

    discount_exponent: float = 2.0  # positive totals are multiplied by t**e / (t**e + 1)
    negative_discount: float = 0.0
    prediction_weight: float = 0.25  # 1 is slower on poker, and 0 on Goofspiel and Battleship
    averaging_exponent: float = 3.0  # the t-th plan has a weight of about t**e

    def init_state(
        self, functions: SequenceForm, start: Point, step_size: float
    ) -> AlgorithmState[CFRState]:
        inner = functions.initial_state or init_cfr_state(functions, start)
        return AlgorithmState(0, 0, start, 0.0, 0, inner)

    def get_next_checkpoint(self, iteration: int) -> int:
        """The gap estimate changes only at multiples of GAP_CHECK_INTERVAL."""
        return GAP_CHECK_INTERVAL * math.ceil(
            super().get_next_checkpoint(iteration) / GAP_CHECK_INTERVAL
        )

    def take_step(
        self, functions: SequenceForm, state: AlgorithmState[CFRState], chunk: Chunk
    ) -> AlgorithmState[CFRState]:
        players, (first, second) = functions.players, state.inner.player_states
        step_count, exponent = state.inner.step_count + 1, self.averaging_exponent
        power = step_count**self.discount_exponent
        averaging_weight = (exponent + 1) / (step_count + exponent)
        weights = power / (power + 1), self.negative_discount, self.prediction_weight
        previous_plan, first_values = second.plan, functions.compute_sequence_values(0, second.plan)
        first = _update_regrets(players[0], first, first_values, weights)
        second_values = functions.compute_sequence_values(1, first.plan)
        second = _update_regrets(players[1], second, second_values, weights)
        first = _update_average(players[0], first, first.plan, first_values, averaging_weight)
        second = _update_average(players[1], second, previous_plan, second_values, averaging_weight)

        best, iteration = state.best, state.iterations + 1
        is_latest_close = state.inner.is_latest_close
        if iteration < GAP_CHECK_INTERVAL or iteration % GAP_CHECK_INTERVAL == 0:
            candidates = [
                ((first.average, second.average), (first.sequence_values, second.sequence_values)),
                ((first.plan, previous_plan), (first_values, second_values)),
            ]
            is_due = iteration < GAP_CHECK_INTERVAL or iteration % LATEST_CHECK_INTERVAL == 0
            gaps = []
            for plans, values in candidates[: 2 if is_due or is_latest_close else 1]:
                gap = max(0.0, sum(map(Treeplex.compute_best_response_value, players, values)))
                gaps.append(gap)
                best = Point(plans, plans, 0.0, gap) if gap < best.residual_estimate else best
            is_latest_close = len(gaps) > 1 and gaps[1] < MAX_LATEST_GAP_RATIO * gaps[0]
        inner = CFRState((first, second), step_count, is_latest_close)
        return AlgorithmState(iteration, state.calls + 1, best, 0.0, 0, inner)


@dataclass(frozen=True)
class DiscountedCFR(PredictiveCFRPlus):
    """With the parameters that its authors recommend."""

    discount_exponent: float = 1.5
    negative_discount: float = 0.5
    prediction_weight: float = 0.0
    averaging_exponent: float = 2.0


def init_cfr_state(form: SequenceForm, start: Point) -> CFRState:
    """`start.x` holds the two plans, and `start.operator_value` their sequence values."""
    player_states = tuple(
        PlayerState(np.zeros(player.size), player.compute_behavior(plan), plan, plan, values)
        for player, plan, values in zip(form.players, start.x, start.operator_value, strict=True)
    )
    return CFRState(player_states, 0)


def _update_regrets(
    player: Treeplex, state: PlayerState, values: Array, weights: tuple[float, float, float]
) -> PlayerState:
    regrets, behavior = player.update_regrets(values, state.regrets, state.behavior, weights)
    return PlayerState(regrets, behavior, player.compute_plan(behavior), *state[3:])


def _update_average(
    player: Treeplex, state: PlayerState, plan: Array, values: Array, weight: float
) -> PlayerState:
    update = player.kernels.update_average if player.kernels else update_average
    return PlayerState(
        *state[:3],
        update(state.average, plan, weight),
        update(state.sequence_values, values, weight),
    )
