"""The homotopy of a logarithmic barrier on a tree's sequence form.

Add weight * sum(center * log(plan)) to each player's payoff, as `general_sum/barrier.py` does in a
strategic game. A point is the logarithms of all plans, and that of the weight. This path has no
beliefs, whose jumps bend the logit path of a large tree, and it resolves big-M payoffs.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from ....backend import Array
from ....linalg.matrices import MAX_DENSIFIED_SIZE
from ....solver.algorithms.continuation import Linearization
from ....solver.loop import Point
from ..problem import Profile
from ..search import BarrierHomotopy
from .agent_form import estimate_payoff_scales
from .problem import TreeProblem
from .treeplex import Treeplex


@dataclass(frozen=True)
class SequenceBarrierPath(BarrierHomotopy):
    """Its estimate is the sum of the regrets, each over its player's scale."""

    problem: TreeProblem
    center: Array  # positive, for every sequence of every player

    min_weight = 1e-18

    @property
    def residual_ratio(self) -> float:
        return float(self.payoff_scales.max())

    @cached_property
    def payoff_scales(self) -> Array:
        return estimate_payoff_scales(self.problem.leaf_payoffs)

    @cached_property
    def offsets(self) -> Array:
        """The index of each player's first sequence, and then the number of all sequences."""
        return np.cumsum([0, *(player.size for player in self.problem.players)])

    @cached_property
    def initial_weight(self) -> float:
        ranges = np.ptp(self.problem.leaf_payoffs, axis=1) / self.payoff_scales
        return len(ranges) * max(float(ranges.max()), 1.0)

    def get_start_point(self) -> Array:
        """The barrier alone plays each action in proportion to the center's sum from it onward."""
        players, parts = self.problem.players, np.split(self.center, self.offsets[1:-1])
        profile = map(
            Treeplex.compute_behavior, players, map(Treeplex.sum_subtrees, players, parts)
        )
        return np.log(
            np.hstack([*map(Treeplex.compute_plan, players, profile), self.initial_weight])
        )

    def get_profile(self, point: Array) -> Profile:
        parts = np.split(np.exp(point[:-1]), self.offsets[1:-1])
        return tuple(map(Treeplex.compute_behavior, self.problem.players, parts))

    def linearize(self, point: Array) -> Linearization:
        """The auxiliary unknowns are the values of the information sets.

        Each sequence's equation is multiplied by its probability over the weight.
        """
        problem, profile, weight = self.problem, self.get_profile(point), np.exp(point[-1])
        plans = tuple(map(Treeplex.compute_plan, problem.players, profile))
        regrets = [
            player.compute_shortfalls(problem.compute_sequence_values(plans, k))
            / self.payoff_scales[k]
            for k, player in enumerate(problem.players)
        ]
        x, regret_vector = np.concatenate(plans), np.concatenate(regrets)
        jacobian = self._build_jacobian(profile, plans, weight)
        residuals = np.zeros(jacobian.shape[0])
        residuals[: len(x)] = x * regret_vector / weight - self.center
        candidate = Point(profile, None, 0.0, float(x @ regret_vector))
        return Linearization(np.append(np.log(x), point[-1]), residuals, jacobian, candidate)

    def _build_jacobian(self, profile: Profile, plans: Profile, weight: float) -> Any:
        from scipy.sparse import coo_array

        problem, offsets, size = self.problem, self.offsets, len(self.center)
        sequences = np.arange(size)
        blocks = [
            (self.center, sequences, sequences),
            (-self.center, sequences, np.full(size, size)),
        ]
        reach = problem.compute_leaf_probabilities(plans)
        for p, q in permutations(range(len(plans)), 2):
            entries = reach * problem.leaf_payoffs[p] / (-weight * self.payoff_scales[p])
            blocks.append((entries, *(problem.leaf_sequences[k] + offsets[k] for k in (p, q))))
        # Each set's constraint on the plan, over the probability of the sequence before it.
        row_count = size
        for player, behavior, offset in zip(problem.players, profile, offsets, strict=False):
            set_count = len(player.parents)
            entries = np.append(behavior, np.full(set_count - 1, -1.0))
            rows = row_count + np.append(player.owner_indices, np.arange(1, set_count))
            columns = offset + np.append(np.arange(player.size), player.parents[1:])
            blocks += [(entries, rows, columns), (entries, columns, rows + 1)]
            row_count += set_count
        entries, rows, columns = map(np.concatenate, zip(*blocks, strict=True))
        jacobian = coo_array((entries, (rows, columns)), (row_count, row_count + 1))
        return jacobian.toarray() if row_count <= MAX_DENSIFIED_SIZE else jacobian.tocsr()

    def to_subproblem(self, point: Point) -> Point:
        return Point(point.x, None, 0.0, point.residual_estimate / self.residual_ratio)
