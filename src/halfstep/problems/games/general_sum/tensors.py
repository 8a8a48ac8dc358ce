"""The payoffs of a general-sum game, and their contractions with mixed strategies."""

import math
from functools import cached_property, reduce
from itertools import accumulate, pairwise

import numpy as np

from ....backend import Array
from ..game import get_payoff_bounds
from ..problem import Profile

MAX_SCALE_RATIO = 100  # of a player's scale to the typical advantage of their best response
MIN_RELATIVE_SCALE = 1e-150  # of a player's scale to their range, so that no weight overflows


class PayoffTensors:
    """The payoffs of a strategic game. A profile is one vector over all players' actions."""

    def __init__(self, payoffs: list[Array]) -> None:
        self.shape = payoffs[0].shape
        self.owner_indices = np.repeat(np.arange(len(payoffs)), self.shape)
        self.slices = [slice(*pair) for pair in pairwise(accumulate(self.shape, initial=0))]
        self.starts = np.array([actions.start for actions in self.slices])
        # A payoff that depends on the others' actions alone changes no regret.
        minima = [tensor.min(axis, keepdims=True) for axis, tensor in enumerate(payoffs)]
        self.maxima = [tensor.max(axis, keepdims=True) for axis, tensor in enumerate(payoffs)]
        bounds = list(zip(minima, self.maxima, strict=True))
        self.payoff_range = (
            max(high - low for low, high in map(get_payoff_bounds, map(np.array, bounds))) or 1.0
        )
        self.offsets = [np.minimum(np.maximum(low, 0), high) for low, high in bounds]
        self.payoffs = payoffs
        self.tensors = [
            np.subtract(*pair, dtype=float, order="C")
            for pair in zip(payoffs, self.offsets, strict=True)
        ]

    @cached_property
    def membership_matrix(self) -> Array:
        return np.eye(len(self.shape))[self.owner_indices]

    @cached_property
    def player_scales(self) -> tuple[Array, Array]:
        """Each player's unit of the barrier weight, and the range of their payoffs."""
        ranges = np.array([tensor.max() - tensor.min() or 1.0 for tensor in self.tensors])
        scales = MAX_SCALE_RATIO * np.array(
            [_estimate_advantage(*pair) for pair in enumerate(self.tensors)]
        )
        return np.clip(scales, MIN_RELATIVE_SCALE * ranges, ranges), ranges

    @cached_property
    def action_scales(self) -> Array:
        return self.player_scales[0][self.owner_indices]

    @cached_property
    def scaled_tensors(self) -> list[Array]:
        """Each player's payoffs over their scale, with their own axis last."""
        pairs = enumerate(zip(self.tensors, self.player_scales[0], strict=True))
        return [np.divide(np.moveaxis(t, p, -1), scale, order="C") for p, (t, scale) in pairs]

    def find_pure_equilibrium(self, start: Profile) -> Profile:
        """Return the pure equilibrium that `start` plays most, or () if there is none."""
        is_equilibrium = reduce(np.logical_and, map(np.equal, self.payoffs, self.maxima))
        if not is_equilibrium.any():
            return ()
        actions = np.nonzero(is_equilibrium)
        k = np.argmax(sum(strategy[a] for strategy, a in zip(start, actions, strict=True)))
        return tuple(np.eye(1, len(s), a[k])[0] for s, a in zip(start, actions, strict=True))

    def split_profile(self, x: Array) -> Profile:
        return tuple(x[actions] for actions in self.slices)

    def sum_by_player(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)

    def normalize_profile(self, weights: Array) -> Array:
        return weights / self.sum_by_player(weights)[self.owner_indices]

    def compute_action_values(self, x: Array) -> Array:
        """Return each action's expected payoff against the other players' mixed strategies."""
        return np.concatenate([self.contract_tensor(t, x, p) for p, t in enumerate(self.tensors)])

    def linearize_action_values(self, x: Array) -> tuple[Array, Array]:
        """Return the action values and their Jacobian, both over `action_scales`."""
        jacobian, slices = np.zeros((len(x), len(x))), self.slices
        strategies = self.split_profile(x)
        for p, tensor in enumerate(self.scaled_tensors):
            # The others' axes are contracted from the front, which the later blocks share.
            others = [q for q in range(len(slices)) if q != p]
            for k, q in enumerate(others):
                block = tensor
                for later in others[:k:-1]:
                    block = strategies[later] @ block.reshape(-1, self.shape[later], self.shape[p])
                jacobian[slices[p], slices[q]] = block.reshape(-1, self.shape[p]).T
                if q != others[-1]:
                    tensor = strategies[q] @ tensor.reshape(self.shape[q], -1)
        # The action values are linear in each other player's mixed strategy.
        return jacobian @ x / (len(self.shape) - 1), jacobian

    def compute_action_regrets(self, action_values: Array) -> Array:
        """Return each action's shortfall from the value of its player's best response."""
        return np.maximum.reduceat(action_values, self.starts)[self.owner_indices] - action_values

    def contract_tensor(self, tensor: Array, x: Array, *free_axes: int) -> Array:
        """Return the mean of `tensor` under the strategies of the players not in `free_axes`."""
        shape, trailing_size = tensor.shape, 1
        for axis in reversed(range(len(shape))):
            if axis in free_axes:
                trailing_size *= shape[axis]
            elif trailing_size == 1:
                tensor = tensor.reshape(-1, shape[axis]) @ x[self.slices[axis]]
            else:
                tensor = x[self.slices[axis]] @ tensor.reshape(-1, shape[axis], trailing_size)
        return tensor.reshape([shape[axis] for axis in free_axes])


def _estimate_advantage(axis: int, tensor: Array) -> float:
    """Return the median lead of a best response over the next payoff, which ignores big-M ones."""
    best = tensor.max(axis, keepdims=True)
    leads = best - tensor.max(axis, keepdims=True, where=tensor < best, initial=-math.inf)
    leads = leads[leads < math.inf]
    middle = (len(leads) - 1) // 2
    return float(np.partition(leads, middle)[middle]) if len(leads) else math.inf
