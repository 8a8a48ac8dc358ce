"""The scaling rule of format 1, under which a state of that format resumes unchanged.

It reads the second moments from optax's state classes and assumes the default `eps`.
"""

from typing import Any

import jax
import jax.numpy as jnp

from ..backend import Array, Tree
from ..methods import training
from .domain import Block
from .trees import find_states

ADAPTIVE_STATE_PREFIXES = ("ScaleByAdam", "ScaleByAmsgrad", "ScaleByRms", "ScaleByRStdDev")
ADAM_EPS = 1e-8


def equalize_update(block: Block, updates: Tree, inner_state: Any) -> Array:
    update = block.pack_slices(updates)
    paths = [path for path, _ in jax.tree.leaves_with_path(updates)]
    second_moments = _get_second_moments(inner_state)
    if not any(paths[i] in second_moments for i in block.leaf_indices):
        return update
    divisor = jnp.sqrt(block.pack_leaves([second_moments.get(path, 1.0) for path in paths]))
    divisor = (divisor + ADAM_EPS).reshape(update.shape)
    return training.equalize_update(jnp, update, divisor, block.axis)


def _get_second_moments(inner_state: Any) -> dict[Any, Array]:
    """Return the second-moment estimates of Adam or RMSprop, keyed by the parameter's path."""
    second_moments: dict[Any, Array] = {}
    for state in find_states(inner_state, *ADAPTIVE_STATE_PREFIXES):
        moments = getattr(state, "nu_max", state.nu)
        if type(state).__name__.startswith("ScaleByRStdDev"):
            moments = jax.tree.map(lambda nu, mu: abs(nu - mu**2), state.nu, state.mu)
        second_moments.update(jax.tree.leaves_with_path(moments))
    return second_moments
