"""Run a batch of loops in chunks.

Under plain `jax.vmap` every member takes as many steps as the slowest, and each step streams the
state of the whole batch through memory. In chunks, a slow member delays only its own chunk, and
the state stays in cache, which on a CPU is about five times faster.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp

from .arrays import Array, Scalar, is_sharded
from .base import T
from .modes import use_jax_solver_config

MAX_CPU_CHUNK_SIZE = 128
MAX_CHUNK_ELEMENTS = 2**27  # array elements in the state of one chunk
# While a batch is traced: whether the member's result depends on the code being traced.
_IS_ACTIVE: ContextVar[Scalar] = ContextVar("is_active", default=None)

# Returns its argument, and keeps XLA from fusing the operations on its two sides.
prevent_fusion: Callable[[Any], Any] = jax.lax.optimization_barrier


def get_active_mask() -> Scalar:
    """Return None outside a batch. The mask only saves work, and never changes a result.

    Under `vmap` a loop runs until its slowest member ends. That must not be a member which has
    finished an enclosing loop, or which skips an enclosing branch.
    """
    return _IS_ACTIVE.get()


@contextmanager
def use_active_mask(is_active: Scalar) -> Iterator[None]:
    token = _IS_ACTIVE.set(is_active)
    try:
        yield
    finally:
        _IS_ACTIVE.reset(token)


def broadcast_over_batch(condition: Scalar, state: T) -> T:
    """Return `state`, with a batch axis in every leaf if the loop's `condition` has one.

    `jax.vmap` arrives at the same, but only by retracing the loop's body several times.
    """
    result: T = jax.tree.map(lambda leaf: jax.lax.select(condition, leaf, leaf), state)
    return result


def map_in_chunks(function: Callable[..., T], footprint: int) -> Callable[..., T]:
    """Return `function`, chunked under vmap. Each batch member stores about `footprint` numbers."""
    max_chunk_size = max(1, MAX_CHUNK_ELEMENTS // footprint)
    if jax.default_backend() == "cpu":
        max_chunk_size = min(max_chunk_size, MAX_CPU_CHUNK_SIZE)

    @use_jax_solver_config()
    def apply_vmap_rule(batch_size: int, is_batched: Any, *arguments: Any) -> tuple[T, Any]:
        leaves, structure = jax.tree.flatten(arguments)
        batched = {k: leaves[k] for k, flag in enumerate(jax.tree.leaves(is_batched)) if flag}

        @jax.vmap
        def run_chunk(member: dict[int, Any]) -> T:
            member_leaves = [member.get(k, shared) for k, shared in enumerate(leaves)]
            with use_active_mask(True):
                return function(*jax.tree.unflatten(structure, member_leaves))

        # A loop over chunks would gather a sharded batch.
        if batch_size <= max_chunk_size or is_sharded(leaves):
            result = run_chunk(batched)
        else:
            chunk_count = -(-batch_size // max_chunk_size)
            chunk_size = -(-batch_size // chunk_count)
            # The last chunk is padded with the first members.
            indices = jnp.arange(chunk_count * chunk_size).reshape(chunk_count, -1) % batch_size
            result = jax.lax.map(
                lambda chunk_indices: run_chunk(jax.tree.map(lambda a: a[chunk_indices], batched)),
                indices,
            )
            result = jax.tree.map(
                lambda a: a.reshape(indices.size, *a.shape[2:])[:batch_size], result
            )
        return result, jax.tree.map(lambda _: True, result)

    chunked = jax.custom_batching.custom_vmap(function)
    chunked.def_vmap(apply_vmap_rule)
    return chunked


@jax.custom_batching.custom_vmap
def is_true_for_any_member(condition: Array) -> Array:
    """Return `condition`. Under `jax.vmap`, return one value for the whole batch."""
    return condition


@is_true_for_any_member.def_vmap
def _reduce_over_batch(size: int, is_batched: Any, condition: Array) -> tuple[Array, bool]:
    return is_true_for_any_member(condition.any()), False
