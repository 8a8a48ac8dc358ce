"""Zero-sum matrix games, wherever the matrix is stored."""

import math
from dataclasses import dataclass
from typing import Any

from ....backend import Array, Scalar, replicate_array
from ....solver.algorithms.pdhg import RestartedHalpernPDHG
from ..criterion import EXACT_POLISH_ITERATION
from ..problem import Evaluation, GameProblem, Profile, compute_spread

MAX_EXACT_ENTRIES = 20_000  # up to which a game in CPU memory is solved to rounding


@dataclass(frozen=True)
class MatrixGamePDHG(RestartedHalpernPDHG):
    def get_next_checkpoint(self, iteration: int) -> int:
        """No strategy acts before the first polish, and a checkpoint costs as much as a step."""
        return max(super().get_next_checkpoint(iteration), EXACT_POLISH_ITERATION)


@dataclass(frozen=True)
class MatrixProblem(GameProblem):
    matrix: Any  # the row player's payoffs less `offset`; a dense array, or a `PayoffMatrix`

    def evaluate_profile(self, profile: Profile) -> Evaluation:
        x, y = (strategy / strategy.sum() for strategy in profile)
        row_values = replicate_array(self.matrix @ y)
        column_values = -replicate_array(x @ self.matrix)
        value, best_values = (x * row_values).sum(), (row_values.max(), column_values.max())
        return self.build_zero_sum_evaluation(
            profile, (row_values, column_values), value, *best_values
        )

    def compute_spreads(self, evaluation: Evaluation) -> tuple[Scalar, ...]:
        row_weights, column_weights = self.build_deviation_weights(evaluation)

        def compute_mean(function: Any) -> Array:
            return (replicate_array(row_weights @ function(self.matrix)) * column_weights).sum(1)

        return tuple(compute_spread(self.backend, evaluation.values[0], compute_mean))

    def build_deviation_weights(self, evaluation: Evaluation) -> tuple[Array, Array]:
        """Return x and y with two rows; in row k, player k also plays a best response."""
        xp, (x, y), mixtures = self.backend.xp, evaluation.profile, []
        for strategy, values in zip(evaluation.profile, evaluation.action_values, strict=True):
            is_best = xp.arange(len(values), device=self.backend.device) == values.argmax()
            mixtures.append((strategy + is_best) / 2)
        return xp.stack([mixtures[0], x]), xp.stack([y, mixtures[1]])


@dataclass(frozen=True)
class CPUMatrixProblem(MatrixProblem):
    @property
    def is_solved_exactly(self) -> bool:
        return math.prod(self.matrix.shape) <= MAX_EXACT_ENTRIES

    @property
    def spread_call_count(self) -> int:
        return int(self.matrix.is_matrix_free)

    def compute_spreads(self, evaluation: Evaluation) -> tuple[Scalar, ...]:
        best_responses = [int(values.argmax()) for values in evaluation.action_values]
        weights = self.build_deviation_weights(evaluation)
        compute_mean = self.matrix.build_mean_function(*weights, *best_responses)
        return tuple(compute_spread(self.backend, evaluation.values[0], compute_mean))
