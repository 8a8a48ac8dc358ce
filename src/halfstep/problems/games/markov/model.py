"""Bellman operations on a Markov game, in float64 NumPy. A strategy has shape (S, actions)."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....backend import Array
from ....linalg import is_sparse
from ..criterion import MAX_RANGE_RATIO
from ..game import find_constant_sum
from ..problem import Profile
from .game import MarkovGame

MAX_DENSE_STATE_COUNT = 150  # up to it, a dense factorization is faster than any sparse method
MIN_ORDINARY_FRACTION = 0.1  # of a player's nonzero rewards: those that are not big-M


@dataclass(frozen=True)
class MarkovModel:
    rewards: Array  # (players, S, A1, ..., An), less `offsets`
    transitions: Any  # (S * A1 * ... * An, S)
    discount: float
    offsets: Array  # for each player; removing them keeps the digits in which rewards differ
    is_zero_sum: bool

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = self.rewards.shape[1:]
        return shape

    @cached_property
    def action_slices(self) -> list[slice]:
        """Each player's part of a vector over all players' actions."""
        return [slice(*pair) for pair in pairwise(accumulate(self.shape[1:], initial=0))]

    @cached_property
    def owner_indices(self) -> Array:
        """The player of each entry of such a vector."""
        return np.repeat(np.arange(len(self.rewards)), self.shape[1:])

    @cached_property
    def same_player_mask(self) -> Array:
        """The matrix that sums such a vector over each player's actions."""
        return (self.owner_indices[:, None] == self.owner_indices).astype(float)

    def split_actions(self, array: Array) -> list[Array]:
        """Split an array with a row for each state into each player's columns."""
        return [array[:, own] for own in self.action_slices]

    @cached_property
    def reward_ranges(self) -> Array:
        ranges = np.ptp(self.rewards.reshape(len(self.rewards), -1), axis=1)
        return np.where(ranges > 0, ranges, ranges.max() or 1.0)

    @cached_property
    def reward_magnitudes(self) -> list[Array]:
        """Each player's nonzero rewards, without their signs; or else their range."""
        pairs = zip(self.rewards, self.reward_ranges, strict=True)
        return [abs(r[r != 0]) if r.any() else np.array([size]) for r, size in pairs]

    @cached_property
    def min_rewards(self) -> Array:
        """Each player's least nonzero reward in magnitude, below which no payoff's size counts."""
        return np.array([sizes.min() for sizes in self.reward_magnitudes])

    @cached_property
    def reward_scales(self) -> Array:
        """Each player's range of rewards, or less if big-M rewards make up that range.

        Those may be the majority. They then differ from real rewards beside rounding errors only in
        that play avoids them, which the stage games' security levels show.
        """
        sizes = []
        for player, magnitudes in enumerate(self.reward_magnitudes):
            lower_quantile, median = np.quantile(magnitudes, [MIN_ORDINARY_FRACTION, 0.5])
            size_in_play = max(
                lower_quantile / MIN_ORDINARY_FRACTION, self._measure_security_levels(player)
            )
            sizes.append(min(median, size_in_play))
        return np.minimum(self.reward_ranges, MAX_RANGE_RATIO * np.array(sizes))

    def _measure_security_levels(self, player: int) -> float:
        """Return the largest magnitude of the player's pure maximin or minimax reward."""
        rewards = np.moveaxis(self.rewards[player], player + 1, 1)
        rewards = rewards.reshape(*rewards.shape[:2], -1)
        return float(abs(np.r_[rewards.min(2).max(1), rewards.max(1).min(1)]).max())

    def compute_stage_payoffs(self, player: int, values: Array) -> Array:
        """Return the reward plus the discounted next value, for each state and joint action."""
        payoffs = (self.transitions @ (self.discount * values)).reshape(self.shape)
        payoffs += self.rewards[player]
        return payoffs

    def discount_transitions(self, profile: Profile, factor: float = 1.0) -> Any:
        """Return the (S, S) transitions under the profile, times the discount and `factor`."""
        profile = replace_strategy(profile, 0, factor * self.discount * profile[0])
        return self.mix_transitions(profile)

    def mix_transitions(self, profile: Profile) -> Any:
        """Return the (S, S) sum of each state's rows, weighted by products of any real weights."""
        state_count, joint_count = self.shape[0], math.prod(self.shape[1:])
        if not is_sparse(self.transitions):
            weights = compute_joint_weights(profile).reshape(state_count, 1, -1)
            return (weights @ self.transitions.reshape(state_count, -1, state_count))[:, 0]
        from scipy.sparse import csr_array

        # Only joint actions in play are listed, which for pure strategies is one in each state.
        states = rows = np.arange(state_count)
        weights = np.ones(state_count)
        for strategy in profile:
            factors = strategy.take(states, axis=0)
            indices = np.flatnonzero(factors != 0)
            parents, actions = np.divmod(indices, strategy.shape[1])
            states, rows = states[parents], rows[parents] * strategy.shape[1] + actions
            weights = weights[parents] * factors.take(indices)
        starts = np.searchsorted(states, np.arange(state_count + 1))
        index_dtype = self.transitions.indices.dtype  # any other would convert `transitions`
        arrays = weights, rows.astype(index_dtype), starts.astype(index_dtype)
        matrix = csr_array(arrays, (state_count, state_count * joint_count)) @ self.transitions
        return matrix.toarray() if state_count <= MAX_DENSE_STATE_COUNT else matrix


def build_model(game: MarkovGame) -> MarkovModel:
    rewards, total = game.rewards.reshape(len(game.rewards), -1), None
    offsets = np.clip(0, rewards.min(1), rewards.max(1))
    if len(rewards) == 2:
        total = find_constant_sum(rewards[0], rewards[1], game.output_backend.eps)
    if total is not None:
        offsets[1] = total - offsets[0]
    rewards = (rewards - offsets[:, None]).reshape(game.rewards.shape)
    return MarkovModel(rewards, game.transitions, game.discount, offsets, total is not None)


def compute_joint_weights(profile: Profile) -> Array:
    """Return the (S, A1, ..., An) products of one weight for each player."""
    weights = profile[0]
    for strategy in profile[1:]:
        weights = np.einsum("s...,sa->s...a", weights, strategy)
    return weights


def replace_strategy(profile: Profile, player: int, strategy: Array) -> Profile:
    return (*profile[:player], strategy, *profile[player + 1 :])


def average_payoffs(payoffs: Array, profile: Profile, *free_players: int) -> Array:
    """Return the mean of (S, A1, ..., An) payoffs over the actions of the other players."""
    for player in reversed(range(len(profile))):
        if player not in free_players:
            axes = list(range(payoffs.ndim))
            kept_axes = axes[: player + 1] + axes[player + 2 :]
            payoffs = np.einsum(payoffs, axes, profile[player], [0, player + 1], kept_axes)
    return payoffs
