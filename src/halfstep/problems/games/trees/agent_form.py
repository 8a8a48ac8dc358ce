"""The agent form of a tree, in which each information set is a player.

An action's value is its player's expected payoff given that the action is played. It is computed
from log-probabilities, so it is defined however unlikely the information set is.
"""

from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....linalg import is_sparse
from .problem import TreeProblem

MAX_DENSE_ENTRIES = 40_000  # actions times leaves; beyond it, SciPy's sparse products are faster
MAX_DENSE_ACTION_COUNT = 300  # up to which a dense LU is faster than SuperLU
ZERO_LOGIT = -45.0
MAX_SCALE_RATIO = 10  # of a player's scale to the median deviation of their payoffs
MIN_RELATIVE_SCALE = 1e-150  # of a player's scale to their range, so that no product overflows


class AgentValues(NamedTuple):
    probabilities: Array
    advantages: Array  # each action's value less its set's mean, over its player's scale
    regrets: Array  # the best advantage in each action's set, less its own
    pair_derivatives: Array  # of an action's value, in the log-probability of a leaf below it


class AgentForm:
    """Vectors have an entry for each action of each player. A pair is an action and a leaf."""

    def __init__(self, problem: TreeProblem, payoff_scale: float | None = None) -> None:
        """`payoff_scale` replaces each player's own unit of values."""
        players, chance = problem.players, problem.tree.reach_probability
        self.player_starts = np.cumsum([0, *(player.size - 1 for player in players)])
        self.size = int(self.player_starts[-1])
        offsets = self.player_starts[:-1] - 1  # a `Treeplex` begins with the empty sequence
        self.starts = np.concatenate(
            [p.starts[1:-1] + k for p, k in zip(players, offsets, strict=True)]
        )
        self.owner_indices = np.repeat(
            np.arange(len(self.starts)), np.diff(self.starts, append=self.size)
        )

        actions, leaves = _list_pairs(problem, offsets)
        self.incidence = self._select_storage(np.ones(len(leaves)), actions, leaves, len(chance))
        # A leaf that chance never reaches counts only for actions that have no other leaves.
        is_possible = chance[leaves] > 0
        is_kept = is_possible | (np.bincount(actions, is_possible, self.size) == 0)[actions]
        self.actions, self.leaves = actions[is_kept], leaves[is_kept]
        self.pair_starts = np.searchsorted(self.actions, np.arange(self.size + 1))
        self.log_chance = np.log(chance + (chance == 0))
        pair_players = np.searchsorted(self.player_starts, self.actions, "right") - 1
        payoffs = problem.leaf_payoffs / (
            payoff_scale or estimate_payoff_scales(problem.leaf_payoffs)[:, None]
        )
        # A probability below exp(zero_logit) changes no value, even beside a big-M payoff.
        self.zero_logit = ZERO_LOGIT - np.log1p(abs(payoffs).max())
        self.pair_payoffs = payoffs[pair_players, self.leaves]

    def normalize_logits(self, logits: Array) -> Array:
        """Return the log-probabilities that are proportional to exp(logits) in each set."""
        logits = logits - np.maximum.reduceat(logits, self.starts)[self.owner_indices]
        return logits - np.log(self.sum_by_set(np.exp(logits)))

    def sum_by_set(self, values: Any) -> Any:
        """Return, for each action, the sum of the entries or rows of its information set."""
        if is_sparse(values):
            from scipy.sparse import csr_array

            entries = np.ones(self.size), np.arange(self.size), np.append(self.starts, self.size)
            return (csr_array(entries) @ values.tocsr())[self.owner_indices]
        return np.add.reduceat(values, self.starts)[self.owner_indices]

    def compute_values(self, log_probabilities: Array) -> AgentValues:
        actions, starts = self.actions, self.pair_starts[:-1]
        log_weights = (self.log_chance + log_probabilities @ self.incidence).take(self.leaves)
        weights = np.exp(log_weights - np.maximum.reduceat(log_weights, starts).take(actions))
        weights /= np.add.reduceat(weights, starts).take(actions)
        values = np.add.reduceat(weights * self.pair_payoffs, starts)
        probabilities = np.exp(log_probabilities)
        regrets = np.maximum.reduceat(values, self.starts)[self.owner_indices] - values
        advantages = self.sum_by_set(probabilities * regrets) - regrets
        derivatives = weights * (self.pair_payoffs - values.take(actions))
        return AgentValues(probabilities, advantages, regrets, derivatives)

    def differentiate_advantages(self, values: AgentValues) -> Any:
        """Return the Jacobian in the log-probabilities, with each mean's weights held fixed."""
        derivatives = values.pair_derivatives, self.actions, self.leaves, len(self.log_chance)
        jacobian = self._select_storage(*derivatives) @ self.incidence.T
        if is_sparse(jacobian) and self.size <= MAX_DENSE_ACTION_COUNT:
            jacobian = jacobian.toarray()
        return jacobian - self.sum_by_set(values.probabilities[:, None] * jacobian)

    def _select_storage(
        self, entries: Array, actions: Array, leaves: Array, leaf_count: int
    ) -> Any:
        """Return the matrix with a row for each action and a column for each leaf."""
        shape = self.size, leaf_count
        if self.size * leaf_count <= MAX_DENSE_ENTRIES and self.size <= MAX_DENSE_ACTION_COUNT:
            matrix = np.zeros(shape)
            matrix[actions, leaves] = entries
            return matrix
        from scipy.sparse import csr_array

        return csr_array(
            (entries, leaves, np.searchsorted(actions, np.arange(self.size + 1))), shape
        )


def _list_pairs(problem: TreeProblem, offsets: Array) -> tuple[Array, Array]:
    """Return the sorted actions, each once for every leaf below it, and those leaves."""
    action_parts, leaf_parts = [offsets[:0]], [offsets[:0]]
    for player, actions, offset in zip(
        problem.players, problem.leaf_sequences, offsets, strict=True
    ):
        leaves = np.arange(len(actions))
        for _ in player.levels:
            leaves, actions = leaves[actions > 0], actions[actions > 0]
            action_parts.append(actions + offset)
            leaf_parts.append(leaves)
            actions = player.parent_actions[actions]
    actions, leaves = np.concatenate(action_parts), np.concatenate(leaf_parts)
    order = np.argsort(actions, kind="stable")
    return actions[order], leaves[order]


def estimate_payoff_scales(payoffs: Array) -> Array:
    """Return the range of each row, or less if a few big-M payoffs make up that range."""
    scales = []
    for row in np.sort(payoffs):
        deviations, payoff_range = abs(row - row[len(row) // 2]), row[-1] - row[0]
        deviations = np.sort(deviations[deviations > 0])
        scale = MAX_SCALE_RATIO * deviations[(len(deviations) - 1) // 2] if payoff_range else 0.0
        scales.append(min(max(scale, MIN_RELATIVE_SCALE * payoff_range), payoff_range) or 1.0)
    return np.array(scales)
