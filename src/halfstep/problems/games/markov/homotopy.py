"""The linear algebra of a Markov game's homotopies, for any number of players.

Each has an equation for each action in each state. It involves the state's own logits, and the
action's advantage at the profile's state values. A point holds every state's logits less
log(reference), and then log(lambda). At lambda = 0 the strategies are the reference.
"""

import math
from abc import ABC
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....linalg import factorize_matrix, is_sparse, solve_linear_system
from ....linalg.bordered import solve_bordered_system
from ....linalg.matrices import get_row_indices
from ....solver.algorithms.continuation import Homotopy
from ..problem import Profile, compute_softmax
from .decision_process import subtract_from_identity
from .model import (
    MarkovModel,
    average_payoffs,
    compute_joint_weights,
    replace_strategy,
)

INITIAL_LOGIT_RANGE = 0.02  # of the first point, which Newton's method then reaches from zero


class StageLinearization(NamedTuple):
    """N is the number of all players' actions. Action values are less their player's mean."""

    profile: Profile
    values: Array  # (players, S)
    advantages: Array  # (S, N): the action values
    payoff_sizes: Array  # (S, N): the magnitudes of their terms
    advantage_slopes: Array  # (S, N, N): in the state's own logits, at fixed values
    value_slopes: Array  # (S, players, N): likewise, of the expected stage payoffs
    value_matrix: Any  # the identity less the discounted transitions under the profile


class PathJacobian(NamedTuple):
    """The derivatives of the equations f(logits) - precisions * advantages = 0."""

    stages: StageLinearization
    logit_slopes: Array  # (S, N, N), or broadcast to it: in the logits, at fixed advantages
    precisions: Array  # (S, N)
    parameter_slopes: Array  # (S, N): of precisions * advantages, in log(lambda)


def linearize_stages(model: MarkovModel, profile: Profile) -> StageLinearization:
    (state_count, *action_counts), players = model.shape, range(len(profile))
    slices, size = model.action_slices, sum(action_counts)
    transitions = model.discount_transitions(profile)
    matrix = subtract_from_identity(transitions)
    rewards = np.stack([average_payoffs(r, profile) for r in model.rewards])
    solve = factorize_matrix(matrix) if is_sparse(matrix) else partial(solve_linear_system, matrix)
    values = solve(rewards.T).T
    # Iterative refinement. Differences of values keep the digits that a discount near 1 cancels.
    residuals = rewards - (1 - model.discount) * values + _sum_differences(transitions, values)
    values += solve(residuals.T).T
    advantages, sizes = np.empty((2, state_count, size))
    slopes = np.zeros((state_count, size, size))
    value_slopes = np.empty((state_count, len(players), size))
    payoffs = [model.compute_stage_payoffs(player, values[player]) for player in players]
    for player, own in enumerate(slices):
        for other, x in enumerate(profile):
            action_values = average_payoffs(payoffs[player], profile, other)
            action_values = action_values - np.vecdot(action_values, x)[:, None]
            value_slopes[:, player, slices[other]] = action_values * x
            if other == player:
                advantages[:, own] = action_values
        sizes[:, own] = average_payoffs(abs(payoffs[player]), profile, player)
    for first, second in combinations(players, 2):
        for player, other in ((first, second), (second, first)):
            block = average_payoffs(payoffs[player], profile, first, second)
            block = block if player == first else block.mT
            block = block - np.vecmat(profile[player], block)[:, None]
            block = block - np.matvec(block, profile[other])[..., None]
            slopes[:, slices[player], slices[other]] = block * profile[other][:, None]
    return StageLinearization(profile, values, advantages, sizes, slopes, value_slopes, matrix)


def _sum_differences(matrix: Any, values: Array) -> Array:
    """Return the sum over j of matrix[i, j] * (v[j] - v[i]), for each row v of `values`."""
    if not is_sparse(matrix):
        return np.vecdot(matrix, values[:, None] - values[..., None])
    rows = get_row_indices(matrix)
    terms = matrix.data * (values[:, matrix.indices] - values[:, rows])
    return np.array([np.bincount(rows, part, matrix.shape[0]) for part in terms])


@dataclass(frozen=True)
class MarkovHomotopy(Homotopy[Any], ABC):
    model: MarkovModel
    log_reference: Profile
    payoff_scales: Array  # each player's unit of payoffs, in which lambda is measured

    @cached_property
    def action_scales(self) -> Array:
        return self.payoff_scales[self.model.owner_indices]

    @cached_property
    def reference(self) -> Profile:
        return tuple(compute_softmax(part, 1) for part in self.log_reference)

    @cached_property
    def first_parameter(self) -> float:
        stages = linearize_stages(self.model, self.reference)
        # The slopes count too, because the action values may be equal at the reference alone.
        ranges = abs(stages.advantages) + abs(stages.advantage_slopes).sum(2)
        log_range = (np.log(ranges) - np.log(self.action_scales)).max(initial=0)
        return math.log(INITIAL_LOGIT_RANGE) - float(log_range)

    def get_start_point(self) -> Array:
        size = self.model.shape[0] * len(self.action_scales)
        return np.append(np.zeros(size), self.first_parameter)

    def center_logits(self, point: Array, profile: Profile) -> Array:
        """Return the point's (S, N) logits, less their means under `profile`."""
        parts = self.model.split_actions(point[:-1].reshape(self.model.shape[0], -1))
        pairs = zip(parts, profile, strict=True)
        return np.hstack([part - np.vecdot(part, x)[:, None] for part, x in pairs])

    def solve_system(
        self, jacobian: PathJacobian, border: Array, rhs: Array
    ) -> tuple[Array, float]:
        """Eliminate each state's logits, which leaves a system in the values and the parameter."""
        stages, logit_slopes, precisions, parameter_slopes = jacobian
        blocks = logit_slopes - precisions[..., None] * stages.advantage_slopes
        signs = np.linalg.slogdet(blocks)[0]
        if not (abs(signs) == 1).all():
            return rhs * math.nan, 0.0
        inverses = np.linalg.inv(blocks)
        # The logits change by inverses @ (rhs + precisions * the advantages' other changes).
        local_rhs = rhs[:-1].reshape(*precisions.shape, -1)
        columns = np.concatenate([parameter_slopes[..., None], local_rhs], axis=2)
        rows = np.concatenate(
            [stages.value_slopes, border[:-1].reshape(len(blocks), 1, -1)], axis=1
        )
        rows = rows @ inverses
        products = rows @ columns
        value_products = products[:, :-1].swapaxes(0, 1).reshape(-1, columns.shape[2])
        border_products = products[:, -1].sum(0)
        matrix, value_border = self._reduce_system(
            stages, rows * precisions[:, None], -value_products[:, :1]
        )
        solution, sign = solve_bordered_system(
            matrix,
            np.append(value_border, border[-1] + border_products[0]),
            np.vstack([value_products[:, 1:], rhs[-1] - border_products[1:]]),
        )
        changes = self._apply_value_changes(stages.profile, solution[:-1])
        logits = inverses @ (
            local_rhs + columns[..., :1] * solution[-1] + precisions[..., None] * changes
        )
        return np.vstack([logits.reshape(-1, rhs.shape[1]), solution[-1]]), sign * signs.prod()

    def _reduce_system(
        self, stages: StageLinearization, rows: Array, last_column: Array
    ) -> tuple[Any, Array]:
        """Return the Schur complement and its border. `rows` weight the advantages' changes."""
        model, profile, players = self.model, stages.profile, range(len(stages.profile))
        blocks: list[list[Any]] = [[] for _ in players]
        border = []
        for other, own in enumerate(model.action_slices):
            # A mean is subtracted from the advantages, so its transpose applies to the weights.
            weights = (
                rows[..., own] - rows[..., own].sum(2, keepdims=True) * profile[other][:, None]
            )
            *value_weights, border_weights = (
                replace_strategy(profile, other, -model.discount * row)
                for row in weights.swapaxes(0, 1)
            )
            border.append(-compute_joint_weights(border_weights).ravel() @ model.transitions)
            for player in players:
                block = model.mix_transitions(value_weights[player])
                blocks[player].append(block + stages.value_matrix if player == other else block)
        if not is_sparse(stages.value_matrix):
            return np.hstack([np.block(blocks), last_column]), np.concatenate(border)
        from scipy import sparse

        matrix = sparse.hstack([sparse.block_array(blocks), sparse.csr_array(last_column)])
        return matrix, np.concatenate(border)

    def _apply_value_changes(self, profile: Profile, changes: Array) -> Array:
        """Return the (S, N, k) changes of the advantages, for k changes of all the values."""
        model, parts = self.model, []
        for player, columns in enumerate(np.split(changes, len(profile))):
            payoffs = (
                (model.transitions @ (model.discount * c)).reshape(model.shape) for c in columns.T
            )
            values = np.stack([average_payoffs(p, profile, player) for p in payoffs], axis=2)
            parts.append(values - np.vecmat(profile[player], values)[:, None])
        return np.concatenate(parts, axis=1)

    def compute_profile(self, point: Array) -> Profile:
        logits = point[:-1].reshape(self.model.shape[0], -1) + np.hstack(self.log_reference)
        return tuple(compute_softmax(part, 1) for part in self.model.split_actions(logits))
