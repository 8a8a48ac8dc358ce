"""The payoffs and the exact gaps of a batch of matrix games. The batch is the last axis.

In that layout NumPy's inner loops run along the batch, which for small games is many times faster
than a loop over a few actions.
"""

import math
from typing import NamedTuple

import numpy as np

from ....backend import Array, get_namespace
from ..problem import Profile


class BatchPayoffs(NamedTuple):
    matrices: Array  # (m, n, batch), less `offsets`; zero for an invalid game
    offsets: Array
    ranges: Array  # 0 if all payoffs are equal
    is_valid: Array  # whether the payoffs are finite


class BatchGaps(NamedTuple):
    values: Array  # less the offsets
    row_regrets: Array
    column_regrets: Array


def move_batch_last(array: Array, axis_count: int) -> Array:
    """Flatten all but the last `axis_count` axes into one, and make that the last."""
    xp = get_namespace(array)
    array = xp.moveaxis(array.reshape(-1, *array.shape[array.ndim - axis_count :]), 0, -1)
    return array.reshape(-1).reshape(array.shape)  # which makes it contiguous


def restore_batch(array: Array, batch_shape: tuple[int, ...]) -> Array:
    """Invert `move_batch_last`."""
    xp = get_namespace(array)
    array = xp.moveaxis(array, -1, 0).reshape((*batch_shape, *array.shape[:-1]))
    return array.copy() if xp is np else array


def multiply_rows(M: Array, y: Array) -> Array:
    """Return M @ y for each game. M is (m, n, batch), and y is (..., n, batch)."""
    if get_namespace(M) is np:
        return np.einsum("ijb,...jb->...ib", M, y)
    return (M * y[..., None, :, :]).sum(-2)  # PyTorch's einsum would transpose the batch twice


def multiply_columns(M: Array, x: Array) -> Array:
    """Return x @ M for each game."""
    return multiply_rows(M.swapaxes(0, 1), x)


def build_batch_payoffs(A: Array) -> BatchPayoffs:
    xp = get_namespace(A)
    row_minima, column_maxima = xp.min(A, axis=1), xp.max(A, axis=0)
    with np.errstate(all="ignore"):
        ranges = xp.max(column_maxima, axis=0) - xp.min(row_minima, axis=0)
    # The value lies between the pure strategies' guarantees, so this never exceeds it in size.
    offsets = xp.minimum(xp.clip(xp.max(row_minima, axis=0), min=0), xp.min(column_maxima, axis=0))
    is_valid = ranges < math.inf
    offsets, ranges = xp.where(is_valid, offsets, 0), xp.where(is_valid, ranges, 0)
    return BatchPayoffs(xp.where(is_valid, A - offsets, 0), offsets, ranges, is_valid)


def compute_batch_gaps(matrices: Array, profile: Profile) -> BatchGaps:
    xp, (x, y) = get_namespace(matrices), (strategy / strategy.sum(0) for strategy in profile)
    row_values, column_values = multiply_rows(matrices, y), multiply_columns(matrices, x)
    values = (x * row_values).sum(0)
    regrets = xp.max(row_values, axis=0) - values, values - xp.min(column_values, axis=0)
    return BatchGaps(values, *(xp.clip(regret, min=0) for regret in regrets))
