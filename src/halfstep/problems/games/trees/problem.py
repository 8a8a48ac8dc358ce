"""A game tree with perfect recall as a problem: its exact regrets and their scale."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ....backend import Array
from ..problem import Evaluation, GameProblem, Profile, compute_spread
from ..starts import parse_weights
from .tree import GameTree
from .treeplex import MIN_WEIGHT, Treeplex


@dataclass(frozen=True)
class TreeProblem(GameProblem):
    """Its profiles are behavior strategies, and its action values are those of sequences."""

    typical_range_ratio = 100.0  # in poker, most outcomes pay a small part of the range

    tree: GameTree
    players: tuple[Treeplex, ...]
    leaf_sequences: tuple[Array, ...]  # for each player, the leaves' indices in a plan
    leaf_payoffs: Array  # a row for each player, less that player's offset

    def evaluate_profile(self, profile: Profile) -> Evaluation:
        plans = tuple(map(Treeplex.compute_plan, self.players, profile))
        action_values = tuple(self.compute_sequence_values(plans, k) for k in range(len(plans)))
        values = tuple(float(plan @ part) for plan, part in zip(plans, action_values, strict=True))
        best_values = map(Treeplex.compute_best_response_value, self.players, action_values)
        regrets = tuple(max(best - own, 0.0) for best, own in zip(best_values, values, strict=True))
        return Evaluation(profile, action_values, values, regrets, (math.nan,) * len(plans))

    def compute_spreads(self, evaluation: Evaluation) -> tuple[float, ...]:
        plans = tuple(map(Treeplex.compute_plan, self.players, evaluation.profile))
        responses = map(Treeplex.compute_best_response_plan, self.players, evaluation.action_values)
        weights = np.array(
            [
                (plans[k] + response).take(self.leaf_sequences[k])
                * (self.compute_opponent_reach(plans, k) / 2)
                for k, response in enumerate(responses)
            ]
        )

        def compute_mean(function: Callable[[Array], Array]) -> Array:
            return np.vecdot(weights, function(self.leaf_payoffs))

        values = np.array(evaluation.values)[:, None]
        return tuple(compute_spread(self.backend, values, compute_mean))

    def compute_opponent_reach(self, plans: Sequence[Array], player: int) -> Array:
        """Return the probability that chance and the other players play towards each leaf."""
        reach = self.tree.reach_probability
        for k, sequences in enumerate(self.leaf_sequences):
            if k != player:
                reach = reach * plans[k].take(sequences)
        return reach

    def compute_leaf_probabilities(self, plans: Sequence[Array]) -> Array:
        return self.compute_opponent_reach(plans, 0) * plans[0].take(self.leaf_sequences[0])

    def compute_sequence_values(self, plans: Sequence[Array], player: int) -> Array:
        """Return the vector whose product with the player's plan is their expected payoff."""
        terms = self.compute_opponent_reach(plans, player) * self.leaf_payoffs[player]
        return np.bincount(self.leaf_sequences[player], terms, self.players[player].size)

    def join_profile(self, profile: Profile) -> Array:
        """Return one vector over all players' actions, without their empty sequences."""
        return np.concatenate([behavior[1:] for behavior in profile])

    def split_profile(self, probabilities: Array) -> Profile:
        bounds = pairwise(accumulate((player.size - 1 for player in self.players), initial=0))
        return tuple(np.concatenate([[1.0], probabilities[a:b]]) for a, b in bounds)

    def round_profile(self, profile: Profile) -> Profile:
        return tuple(behavior * (behavior > MIN_WEIGHT**0.5) for behavior in profile)

    def export_profile(self, profile: Profile) -> Profile:
        pairs = zip(self.players, profile, strict=True)
        return tuple(behavior[player.entry_indices[1:]] for player, behavior in pairs)


def index_tree(tree: GameTree, start: Any) -> tuple[Profile, tuple[Treeplex, ...], Profile]:
    """Return the parsed start, and the `players` and `leaf_sequences` of a `TreeProblem`."""
    players = tuple(map(Treeplex, tree.information_sets))
    sequences = tuple(
        player.entry_indices[tree.sequences[:, k]] for k, player in enumerate(players)
    )
    profile = tuple(
        player.compute_behavior(parse_action_weights(f"the start of player {k}", player, given))
        for k, (player, given) in enumerate(zip(players, start, strict=True), 1)
    )
    return profile, players, sequences


def parse_action_weights(name: str, player: Treeplex, given: Any) -> Array:
    """Return a user's array or mapping in the order of `player`'s vectors. None is uniform."""
    if given is None:
        return np.ones(player.size)
    if isinstance(given, Mapping):
        try:
            given = [given[s.name][action] for s in player.information_sets for action in s.actions]
        except KeyError as error:
            raise ValueError(f"{name} lacks {error}") from None
    return np.r_[1.0, parse_weights(name, given, player.size - 1)][player.order]
