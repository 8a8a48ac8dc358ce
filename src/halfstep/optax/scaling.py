"""Measure and undo an inner transformation's elementwise scaling, on sets that couple entries.

The scaling is the derivative of the update with respect to the gradient at a zero gradient, where
second moments are stationary. It therefore needs no knowledge of the inner state or of `eps`.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..backend import Array, Tree, is_traced
from ..methods import training
from .domain import Block
from .trees import get_accumulation_dtype

# The probe at `init` applies constant gradients of these magnitudes, which span the usual `eps`.
PROBE_MAGNITUDES = (1.0, 1e-2, 1e-4)
# Enough for the transients of momentum to decay within the first half.
PROBE_STEP_COUNT = 300
# Parameters relative to gradients: nonzero to expose trust ratios, small to hide weight decay.
PROBE_PARAMETER_RATIO = 1e-4
# A larger leaf is probed with at most PROBE_AXIS_LENGTH entries along each axis, to bound the cost.
PROBE_LEAF_SIZE, PROBE_AXIS_LENGTH = 4096, 8
# The largest accepted sine of the angle between update and gradient. RMSprop with momentum has
# about 1e-3 when the gradient is near sqrt(eps).
MAX_DIRECTION_ERROR = 5e-3


class Response(NamedTuple):
    """The inner transformation's behavior at a zero gradient."""

    gains: tuple[Tree, Tree]  # d update / d gradient, at the next step and at the one after it
    offset: Tree  # the update, which is due to momentum or weight decay


def measure_response(
    inner: Any, state: Any, grads: Tree, params: Tree, extra_args: Any
) -> Response:
    zeros, ones = (jax.tree.map(fill, grads) for fill in (jnp.zeros_like, jnp.ones_like))
    zero_params = jax.tree.map(jnp.zeros_like, params)  # weight decay would shift the gradient

    def compute_gain(state: Any) -> tuple[Tree, Any]:
        _, gain, next_state = jax.jvp(
            lambda g: inner.update(g, state, zero_params, **extra_args),
            (zeros,),
            (ones,),
            has_aux=True,
        )
        return gain, next_state

    first_gain, next_state = compute_gain(state)
    offset, _ = inner.update(zeros, state, params, **extra_args)
    return Response((first_gain, compute_gain(next_state)[0]), offset)


def equalize_update(block: Block, updates: Tree, grads: Tree, response: Response) -> Array:
    """Return the block's part of `updates` with one scale for each slice."""
    axis, trees = block.axis, (*response.gains, response.offset, updates, grads)
    first_gain, second_gain, offset, update, gradient = map(block.pack_slices, trees)
    # Second moments decay at each step, so extrapolate log(gain) back to the current step.
    divisor = jnp.abs(second_gain / first_gain / first_gain)
    # The gain is not finite for an entry that has had no gradient, and is zero for a frozen one.
    divisor = jnp.where(jnp.isfinite(divisor), divisor, 0)
    max_divisor = divisor.max(axis, keepdims=True)
    divisor = jnp.where(max_divisor > 0, divisor / max_divisor, 1)
    update = training.equalize_update(jnp, update, divisor, axis)
    # Without momentum or weight decay the correct direction is known, whatever the scaling.
    has_offset = jnp.any(offset != 0, axis, keepdims=True)
    return jnp.where(has_offset, update, _project_onto_gradient(axis, update, gradient))


def _project_onto_gradient(axis: int | None, update: Array, gradient: Array) -> Array:
    direction = jnp.where(update != 0, gradient, 0)  # frozen entries stay frozen
    magnitude = jnp.abs(direction).max(axis, keepdims=True)
    direction = direction / jnp.where(magnitude > 0, magnitude, 1)
    # The squared norm is now zero or at least 1.
    squared_norm = jnp.maximum((direction * direction).sum(axis, keepdims=True), 1)
    return direction * ((update * direction).sum(axis, keepdims=True) / squared_norm)


def _measure_direction_error(inner: Any, blocks: list[Block], params: Tree) -> Array:
    """Return the sine of the angle between a constant gradient and its equalized update.

    Fixed points are solutions only if it is zero. The result is traced only if `inner` is.
    """
    leaves, tree = jax.tree.flatten(params)
    rng, extra_args = np.random.default_rng(0), {"value": 1.0}  # reduce_on_plateau needs a value
    shapes = [
        np.shape(p)
        if np.size(p) <= PROBE_LEAF_SIZE
        else tuple(min(length, PROBE_AXIS_LENGTH) for length in p.shape)
        for p in leaves
    ]
    dtypes = list(map(get_accumulation_dtype, leaves))
    # Consecutive leaves differ in magnitude, which exposes a scaling by leaf.
    patterns = [rng.uniform(0.2, 1, shape) / (1 + i % 3) for i, shape in enumerate(shapes)]

    def run_probe(magnitude: Array) -> list[tuple[Array, Array]]:
        """Return each block's equalized update and gradient at each step."""
        grads = jax.tree.unflatten(
            tree, [(magnitude * x).astype(dtype) for x, dtype in zip(patterns, dtypes, strict=True)]
        )
        point = jax.tree.map(lambda g: PROBE_PARAMETER_RATIO * g, grads)

        def take_step(state: Any, _: None) -> tuple[Any, list[tuple[Array, Array]]]:
            updates, state = inner.update(grads, state, point, **extra_args)
            response = measure_response(inner, state, grads, point, extra_args)
            return state, [
                (equalize_update(block, updates, grads, response), block.pack_slices(grads))
                for block in blocks
            ]

        # The first update may promote the dtypes of the state, which a scan does not allow.
        _, state = inner.update(grads, inner.init(point), point, **extra_args)
        return jax.lax.scan(take_step, state, length=PROBE_STEP_COUNT)[1]

    def compute_error(axis: int | None, update: Array, gradient: Array) -> Array:
        update = update / jnp.abs(update).max()  # NaN while the learning rate is zero
        error = update - _project_onto_gradient(axis, update, gradient)
        return jnp.sqrt((error * error).sum() / (update * update).sum())

    def compute_block_errors(magnitude: Array) -> Array:
        # The difference of the updates for opposite gradients is free of injected noise.
        histories = jax.vmap(run_probe)(jnp.stack([magnitude, -magnitude]))
        errors = [
            jax.vmap(partial(compute_error, block.axis))(updates[0] - updates[1], gradients[0])
            for block, (updates, gradients) in zip(blocks, histories, strict=True)
        ]
        return jnp.nanmedian(jnp.stack(errors), axis=1)

    def run_probes() -> Array:
        return jnp.nan_to_num(jax.lax.map(compute_block_errors, jnp.array(PROBE_MAGNITUDES))).max()

    # Trace first, then evaluate immediately, even if `init` is itself being traced.
    program = jax.make_jaxpr(run_probes)()
    evaluate = jax.jit(lambda constants: jax.core.eval_jaxpr(program.jaxpr, constants)[0])
    if any(map(is_traced, program.consts)):
        return evaluate(program.consts)
    return evaluate.lower(program.consts).compile()(program.consts)


def validate_scaling(inner: Any, blocks: list[Block], params: Tree) -> Any:
    """Reject an `inner` that would change the solution, or return that test's traced result."""
    if not (coupling_blocks := [block for block in blocks if block.couples_entries]):
        return True
    error = _measure_direction_error(inner, coupling_blocks, params)
    if is_traced(error):
        return error <= MAX_DIRECTION_ERROR
    if float(error) > MAX_DIRECTION_ERROR:
        raise ValueError(
            "inner would change the solution on a domain other than a Box: with its elementwise "
            f"scaling removed, its update deviates from a constant gradient by {float(error):.1%}. "
            "Use sgd, adam or rmsprop, or disable its momentum"
        )
    return True
