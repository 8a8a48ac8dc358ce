"""The homotopy of a logarithmic barrier, for general-sum games.

Add weight * sum(center * log(x)) to each player's payoff. With a large weight the game has one
equilibrium, near the center. For almost every center a smooth path leads from there to an
equilibrium at weight 0, though the weight need not be monotone. On that path

    value - action_values(x) = weight * center / x,    sum(x) = 1    for each player.

A point is (log(x), log(weight)). In these coordinates the path is asymptotically a straight line,
and an action with a big-M penalty merely has a small probability.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ....backend import Array
from ....solver.algorithms.continuation import Linearization
from ....solver.loop import Point
from ..problem import Profile
from ..search import BarrierHomotopy
from .tensors import PayoffTensors


@dataclass(frozen=True)
class BarrierPath(BarrierHomotopy):
    """Its estimate is the sum of the regrets, each over its player's scale."""

    game: PayoffTensors
    center: Array
    scale: float  # of the residual estimate

    min_weight = 1e-13

    @cached_property
    def initial_weight(self) -> float:
        scales, ranges = self.game.player_scales
        return len(scales) * float((ranges / scales).max())

    @property
    def residual_ratio(self) -> float:
        return self.scale

    def get_start_point(self) -> Array:
        return np.log(np.append(self.center, self.initial_weight))

    def get_profile(self, point: Array) -> Profile:
        return self.game.split_profile(self.game.normalize_profile(np.exp(point[:-1])))

    def linearize(self, point: Array) -> Linearization:
        """The auxiliary unknowns are the players' values.

        Each action's equation is multiplied by x / weight, which makes its terms comparable
        whatever the payoffs' size.
        """
        game, center, size = self.game, self.center, len(point) - 1
        x = game.normalize_profile(np.exp(point[:-1]))
        action_values, value_jacobian = game.linearize_action_values(x)
        regrets = game.compute_action_regrets(action_values)
        row_scales, members = x / np.exp(point[-1]), game.membership_matrix * x[:, None]
        equation_count = size + len(game.shape)
        residuals = np.zeros(equation_count)
        jacobian = np.zeros((equation_count, equation_count + 1))
        np.multiply(value_jacobian * x, -row_scales[:, None], out=jacobian[:size, :size])
        # The diagonal of value_jacobian is zero.
        jacobian.ravel()[:: equation_count + 2][:size] = center
        jacobian[:size, size], jacobian[:size, size + 1 :] = -center, members
        residuals[:size], jacobian[size:, :size] = row_scales * regrets - center, members.T
        candidate = Point(x, x, 0.0, float(x @ regrets))
        return Linearization(
            np.concatenate([np.log(x), point[-1:]]), residuals, jacobian, candidate
        )

    def to_subproblem(self, point: Point) -> Point:
        estimate = point.residual_estimate / self.residual_ratio
        return Point(np.concatenate(point.x), None, 0.0, estimate)

    def to_problem(self, problem: Any, point: Point) -> Point:
        return point._replace(x=self.game.split_profile(point.x))
