"""Solve a batch of small linear systems on a CPU, with the batch as the vectorized axis.

LAPACK is called once for each member, which at eight unknowns takes several times as long.
"""

import jax
import jax.numpy as jnp

from .arrays import Array
from .batching import prevent_fusion

MAX_ELIMINATION_SIZE = 16


@jax.custom_batching.custom_vmap
def solve_small_system(augmented: Array) -> Array:
    """Return X with A X = B, given [A, B]. It is not finite if A is singular."""
    return _eliminate(augmented[..., None])[..., 0]


@solve_small_system.def_vmap
def _solve_batch(batch_size: int, is_batched: list[bool], augmented: Array) -> tuple[Array, bool]:
    return jnp.moveaxis(_eliminate(jnp.moveaxis(augmented, 0, -1)), -1, 0), True


def _eliminate(augmented: Array) -> Array:
    """Gaussian elimination with partial pivoting, on the axes (row, column, member)."""
    size = len(augmented)
    row_indices = jnp.arange(size)[:, None, None]

    def eliminate_column(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The pivot row moves to the unit triangular matrix `upper`, and leaves zeros.
        rows, upper = state
        magnitudes = abs(rows[:, k])
        # Unrolled comparisons vectorize over the members, which XLA's reductions do not. The
        # barriers keep XLA from repeating them for each entry.
        largest, pivot_index = magnitudes[0], 0
        for index in range(1, size):
            pivot_index = jnp.where(magnitudes[index] > largest, index, pivot_index)  # type: ignore[assignment]
            largest = jnp.maximum(largest, magnitudes[index])
        pivot_index, pivot_row = prevent_fusion(pivot_index), rows[0]
        for index in range(1, size):
            pivot_row = jnp.where(pivot_index == index, rows[index], pivot_row)
        pivot_row = prevent_fusion(pivot_row)
        pivot_row = pivot_row / pivot_row[k]
        rows = jnp.where(row_indices == pivot_index, 0, rows - rows[:, k, None] * pivot_row)
        return rows, jax.lax.dynamic_update_index_in_dim(upper, pivot_row, k, 0)

    def substitute_column(count: Array, solution: Array) -> Array:
        k = size - 1 - count
        return jnp.where(row_indices < k, solution - upper[:, k, None] * solution[k], solution)

    _, upper = jax.lax.fori_loop(0, size, eliminate_column, (augmented, augmented))
    return jax.lax.fori_loop(0, size - 1, substitute_column, upper[:, size:])
