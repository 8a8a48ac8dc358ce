"""Reductions over blocks of entries."""

import numpy as np
from array_api_compat import is_torch_array

from .arrays import Array, get_namespace


def compute_block_means(values: Array, block_indices: Array) -> Array:
    """Return, for each entry, the mean of the values that share its block index."""
    return _compute_block_sums(values, block_indices) / _compute_block_sums(
        get_namespace(values).ones_like(values), block_indices
    )


def _compute_block_sums(values: Array, block_indices: Array) -> Array:
    if isinstance(values, np.ndarray):
        return np.bincount(block_indices, values).astype(values.dtype)[block_indices]
    xp = get_namespace(values)
    if is_torch_array(values):
        block_indices = xp.asarray(block_indices, device=values.device)
        return xp.zeros_like(values).index_add(0, block_indices, values)[block_indices]
    return xp.zeros_like(values).at[block_indices].add(values)[block_indices]
