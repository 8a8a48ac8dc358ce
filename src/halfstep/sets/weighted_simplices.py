"""A product of weighted simplices of unequal lengths, for internal use."""

import numpy as np

from ..backend import Array, Scalar


class WeightedSimplices:
    """The NumPy vectors x >= 0 whose sum of weights * x over block b is at most totals[b].

    `blocks` gives each entry's block. A block is a simplex without one of its coordinates, and
    positive weights result from a diagonal change of variables.
    """

    def __init__(self, blocks: Array, weights: Array, totals: Array) -> None:
        self.blocks, self.weights, self.totals = blocks, weights, totals
        self.upper_bounds = totals[blocks] / weights
        # Most blocks have one entry, and clipping projects those.
        self.coupled = np.flatnonzero(np.bincount(blocks)[blocks] > 1)
        self.coupled_blocks, self.coupled_weights = blocks[self.coupled], weights[self.coupled]

    def prox(self, point: Array, step: Scalar = 1.0) -> Array:
        x = np.maximum(point, 0.0)
        block_sums = np.bincount(
            self.coupled_blocks, self.coupled_weights * x[self.coupled], len(self.totals)
        )
        violating = self.coupled[(block_sums > self.totals)[self.coupled_blocks]]
        if len(violating):
            x[violating] = self._project_onto_equality(
                x[violating], self.blocks[violating], self.weights[violating]
            )
        return np.minimum(x, self.upper_bounds, out=x)

    def _project_onto_equality(self, x: Array, blocks: Array, weights: Array) -> Array:
        """Michelot's method: shift the positive entries to meet the total, clip, and repeat."""
        block_count, is_positive = len(self.totals), x > 0
        while True:
            active_weights = weights * is_positive
            excess = (np.bincount(blocks, active_weights * x, block_count) - self.totals)[blocks]
            x = x - active_weights * (
                excess / np.bincount(blocks, active_weights * weights, block_count)[blocks]
            )
            if not x.min() < 0:
                return x
            x = np.maximum(x, 0.0)
            is_positive = x > 0
