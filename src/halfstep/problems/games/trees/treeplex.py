"""One player's strategies in a tree with perfect recall, and the passes over them.

A vector has an entry for each of the player's actions, after one for the empty sequence. A
behavior strategy holds each action's probability at its information set. Its realization plan
holds their products along each sequence, and payoffs are bilinear in the two players' plans.
"""

import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from ....backend import Array
from .tree import InformationSet

MIN_WEIGHT = 1e-120  # replaces a zero weight, which avoids a test for zero totals


def update_average(average: Array, latest: Array, weight: float) -> Array:
    result = latest - average
    result *= weight
    result += average
    return result


class Level(NamedTuple):
    """The information sets that follow a given number of the player's own actions."""

    actions: slice
    parent_actions: Array  # the action before each action
    starts: Array  # of the sets, within the level
    parents: Array  # the action before each set


class Treeplex:
    """Actions are ordered by depth, so that a pass takes a few array operations a level."""

    def __init__(self, information_sets: Sequence[InformationSet]) -> None:
        self.information_sets = information_sets
        # The empty sequence counts as a first set, with one action.
        counts = [1, *[len(information_set.actions) for information_set in information_sets]]
        parents = [0, *[information_set.parent_action for information_set in information_sets]]
        self.size = sum(counts)
        owners, set_depths = np.repeat(np.arange(len(counts)), counts), [0]
        for parent_set in owners[parents[1:]].tolist():
            set_depths.append(set_depths[parent_set] + 1)
        depths, set_order = np.array(set_depths), np.argsort(set_depths, kind="stable")
        self.order = np.argsort(depths[owners], kind="stable")  # the tree's number for each entry
        self.entry_indices = np.argsort(self.order, kind="stable")  # the inverse permutation
        self.depths = depths[owners[self.order]]  # the number of own actions up to each entry
        self.starts = np.cumulative_sum(np.array(counts)[set_order], include_initial=True)
        self.parents = self.entry_indices[parents][set_order]
        self.owner_indices = np.repeat(np.arange(len(self.parents)), np.diff(self.starts))
        self.parent_actions = self.parents[self.owner_indices]
        self.levels = []
        for a, b in pairwise(np.cumsum(np.bincount(depths)).tolist()):
            actions = slice(int(self.starts[a]), int(self.starts[b]))
            starts = self.starts[a:b] - actions.start
            self.levels.append(
                Level(actions, self.parent_actions[actions], starts, self.parents[a:b])
            )
        self.kernels: Any = None

    def with_kernels(self) -> "Treeplex":
        """Return a copy whose traversals are compiled by Numba."""
        from . import kernels

        compiled = copy.copy(self)
        compiled.kernels = kernels
        return compiled

    def compute_behavior(self, weights: Array) -> Array:
        """Normalize the positive parts at each information set; where none is, play uniformly."""
        weights = np.maximum(weights, MIN_WEIGHT)
        weights /= self.sum_by_set(weights)
        return weights

    def sum_by_set(self, values: Array) -> Array:
        """Return, for each action, the sum over its information set."""
        return np.bincount(self.owner_indices, values).take(self.owner_indices)

    def compute_plan(self, behavior: Array) -> Array:
        plan = behavior.copy()
        if self.kernels:
            return self.kernels.compute_plan(self.parent_actions, plan)
        for actions, parent_actions, _, _ in self.levels[1:]:
            plan[actions] *= plan.take(parent_actions)
        return plan

    def compute_regrets(self, sequence_values: Array, behavior: Array) -> Array:
        """Return each action's counterfactual regret under `behavior`."""
        values = sequence_values.copy()
        for actions, parent_actions, _, _ in self.levels[:0:-1]:
            np.add.at(values, parent_actions, values[actions] * behavior[actions])
        values -= self.sum_by_set(values * behavior)
        return values

    def update_regrets(
        self,
        sequence_values: Array,
        regrets: Array,
        behavior: Array,
        weights: tuple[float, float, float],
    ) -> tuple[Array, Array]:
        """Add the latest regrets to the total, and return that and the behavior that matches it.

        `weights` holds the discounts of positive and negative totals, and the prediction's weight.
        """
        if self.kernels:
            arrays = self.starts, self.parents, sequence_values.copy(), regrets, behavior
            return cast(
                tuple[Array, Array], self.kernels.update_regrets(*arrays, weights, MIN_WEIGHT)
            )
        latest = self.compute_regrets(sequence_values, behavior)
        regrets = regrets + latest
        discounted = np.maximum(regrets, 0.0)
        discounted *= weights[0]
        if weights[1]:
            discounted += np.minimum(regrets, 0.0) * weights[1]
        latest *= weights[2]
        latest += discounted
        return discounted, self.compute_behavior(latest)

    def compute_best_response_value(self, sequence_values: Array) -> float:
        """Return the maximum of `sequence_values @ plan` over all plans."""
        if self.kernels:
            values = sequence_values.copy()
            return float(
                self.kernels.compute_best_response_value(self.starts, self.parents, values)
            )
        return float(self._propagate_maxima(sequence_values)[0])

    def compute_best_response_plan(self, sequence_values: Array) -> Array:
        is_best = self.compute_shortfalls(sequence_values) == 0
        return self.compute_plan(is_best / self.sum_by_set(is_best))

    def compute_shortfalls(self, sequence_values: Array) -> Array:
        """Return each action's loss against the best at its set, if best responses follow both."""
        values = self._propagate_maxima(sequence_values)
        return np.maximum.reduceat(values, self.starts[:-1])[self.owner_indices] - values

    def sum_subtrees(self, values: Array) -> Array:
        """Return each action's value plus those of all the player's actions after it."""
        values = values.copy()
        for actions, parent_actions, _, _ in reversed(self.levels):
            np.add.at(values, parent_actions, values[actions].copy())
        return values

    def _propagate_maxima(self, sequence_values: Array) -> Array:
        """Return each action's value if best responses follow it."""
        values = sequence_values.copy()
        for actions, _, starts, parents in reversed(self.levels):
            np.add.at(values, parents, np.maximum.reduceat(values[actions], starts))
        return values

    def build_constraint_matrix(self) -> Any:
        """Return the sparse E for which the plans are the x >= 0 with E x = (1, 0, 0, ...)."""
        from scipy.sparse import csr_array

        set_count = len(self.parents)
        signs = np.repeat([1.0, -1.0], [self.size, set_count - 1])
        indices = np.r_[self.owner_indices, 1:set_count], np.r_[: self.size, self.parents[1:]]
        return csr_array((signs, indices), (set_count, self.size))
