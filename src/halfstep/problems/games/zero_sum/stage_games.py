"""Exact equilibria of a batch of small zero-sum matrix games."""

from typing import NamedTuple

import numpy as np

from ....backend import Array
from ....linalg.pivoting import solve_stage_games
from ..problem import Profile

# Pivoting is accurate to a fraction of the payoffs' range, which a big-M payoff can dominate. A
# game whose gap exceeds this fraction of its payoffs in play is solved again with clipped payoffs.
MAX_RELATIVE_GAP = 1e-13
CLIPPING_FACTOR = 1e3  # times the distance between the pure strategies' guarantees


class StageEquilibria(NamedTuple):
    profile: Profile  # arrays of shape (batch, actions)
    values: Array
    payoff_sizes: Array  # the mean magnitude of the payoffs in play


def solve_zero_sum_stages(payoffs: Array) -> StageEquilibria:
    """Solve games of shape (batch, m, n) with finite payoffs. The caller must test the result."""
    # With the batch as the last axis, NumPy's reductions are several times faster.
    transposed = np.ascontiguousarray(np.moveaxis(payoffs, 0, -1))
    row_minima, column_maxima = transposed.min(1), transposed.max(0)
    lower, upper = row_minima.max(0), column_maxima.min(0)
    x, y = encode_best_actions(row_minima.T), encode_best_actions(-column_maxima.T)
    values, sizes, indices = lower.copy(), abs(lower), np.flatnonzero(lower < upper)
    gaps = upper - lower
    for is_clipped in (False, True):
        if not len(indices):
            break
        games = selected = payoffs[indices]
        if is_clipped:
            low, high = lower[indices, None, None], upper[indices, None, None]
            margin = CLIPPING_FACTOR * (high - low)
            games = np.clip(games, low - margin, high + margin)
            if np.array_equal(games, selected):
                break
        new_x, new_y, *_ = solve_stage_games(games)
        row_values, column_values = np.matvec(selected, new_y), np.vecmat(new_x, selected)
        new_gaps = row_values.max(1) - column_values.min(1)
        is_better = new_gaps < gaps[indices]
        new_sizes = np.vecdot(new_x, np.matvec(abs(selected), new_y))
        updates = new_x, new_y, np.vecdot(new_x, row_values), new_sizes, new_gaps
        for array, update in zip((x, y, values, sizes, gaps), updates, strict=True):
            array[indices[is_better]] = update[is_better]
        indices = indices[gaps[indices] > MAX_RELATIVE_GAP * sizes[indices]]
    return StageEquilibria((x, y), values, sizes)


def encode_best_actions(scores: Array) -> Array:
    """Return the pure strategy with the greatest score in each row."""
    strategies = np.zeros(scores.shape)
    strategies[np.arange(len(scores)), scores.argmax(1)] = 1
    return strategies
