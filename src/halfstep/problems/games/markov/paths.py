"""The logit path and the barrier path of a Markov game. Both tend to an equilibrium.

In each, a player's weight is their payoff scale over lambda. The barrier path is far shorter
beside big-M rewards. The logit path is the more regular near a discount of 1, where the barrier's
small probabilities change the values by much.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ....backend import Array
from ....solver.algorithms.continuation import Linearization
from ....solver.loop import Point
from .decision_process import EPS
from .homotopy import MarkovHomotopy, PathJacobian, StageLinearization, linearize_stages

MIN_RELATIVE_WEIGHT = 8 * EPS  # below it, the rounding errors of the advantages dominate


@dataclass(frozen=True)
class EquilibriumPath(MarkovHomotopy):
    """The path of f(logits) = factors * advantages / weights.

    The weights also hold `min_relative_weight` times the payoffs in play, and twice that regret
    counts as zero. So a state or a player with huge values does not stop the path for the others.
    """

    min_relative_weight: float = MIN_RELATIVE_WEIGHT

    @abstractmethod
    def linearize_regularizer(self, logits: Array, x: Array) -> tuple[Array, Array, Array]:
        """Return f, its Jacobian in each state, and `factors`, at the probabilities x."""

    def linearize(self, point: Array) -> Linearization:
        """The estimate bounds the gap, apart from the regrets that count as zero."""
        model, profile = self.model, self.compute_profile(point)
        logits, stages = self.center_logits(point, profile), linearize_stages(model, profile)
        regularizer, logit_slopes, factors = self.linearize_regularizer(logits, np.hstack(profile))
        path_weights = self.action_scales / np.exp(point[-1])
        min_weights = self.min_relative_weight * self.measure_payoffs(stages)
        weights = path_weights + min_weights
        precisions = factors / weights
        terms = precisions * stages.advantages
        jacobian = PathJacobian(stages, logit_slopes, precisions, terms * (path_weights / weights))
        parts = model.split_actions(stages.advantages - 2 * min_weights)
        regret = np.max(sum(part.max(1, initial=0) for part in parts))
        candidate = Point(profile, None, 0.0, float(regret) / (1 - model.discount), stages.values)
        residuals = (regularizer - terms).ravel()
        return Linearization(np.append(logits, point[-1]), residuals, jacobian, candidate)

    def measure_payoffs(self, stages: StageLinearization) -> Array:
        """Return the mean magnitude of the payoffs in play, for the player of each action."""
        sizes = (np.hstack(stages.profile) * stages.payoff_sizes) @ self.model.same_player_mask
        return np.maximum(sizes, self.model.min_rewards[self.model.owner_indices])


@dataclass(frozen=True)
class MarkovLogitPath(EquilibriumPath):
    """On it, logits = advantages / weights."""

    def get_scales(self, point: Array) -> Array:
        return np.append(1 + abs(point[:-1]), 1.0)

    def linearize_regularizer(self, logits: Array, x: Array) -> tuple[Array, Array, Array]:
        return logits, np.eye(x.shape[1]), 1.0


@dataclass(frozen=True)
class MarkovBarrierPath(EquilibriumPath):
    """Each stage payoff gains weight * sum(reference * log(x)), as in `general_sum/barrier.py`.

    On the path, x - reference = x * advantages / weights.
    """

    def linearize_regularizer(self, logits: Array, x: Array) -> tuple[Array, Array, Array]:
        """The Jacobian is that of the equations over x, with the logits' mean held fixed."""
        reference = np.hstack(self.reference)
        coupling = self.model.same_player_mask * x[:, None] * (x - reference)[..., None]
        return x - reference, np.eye(x.shape[1]) * reference[:, None] + coupling + coupling.mT, x
