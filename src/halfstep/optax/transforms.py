"""The state and the `init` and `update` functions that all the optimizers share.

The parameters hold the leading state. The state stores `lag`, the anchor minus the parameters,
rather than the anchor, which preserves external edits to the parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ..backend import Array, Tree, is_traced
from ..methods import training
from . import format_1, scaling
from .domain import Block, build_blocks, center_gradients, project_tree
from .trees import (
    broadcast_prefix,
    find_states,
    get_accumulation_dtype,
    is_leaf,
    map_unmasked,
    mask_like,
    unflatten_like,
)

# Format 2 has the fields of format 1. It differs in the update on sets that couple entries.
FORMAT_VERSION = 2


class SingleCallState(NamedTuple):
    """The checkpointed state, which every later release must accept. All leaves are arrays."""

    format: Array
    inner: Any
    lag: Tree  # the anchor minus the parameters
    base_lag: Tree  # the base minus the parameters; None where the base is the anchor
    average: Tree  # None unless averaging is on
    average_mass: Array  # the sum of the averaged points' weights


class SingleCall(optax.GradientTransformationExtraArgs):  # type: ignore[misc]
    """A transformation that also returns the base and the averaged parameters."""

    base_weights: Callable[[Any, Tree], Tree]
    averaged_weights: Callable[[Any, Tree], Tree]


def build_single_call(
    update_rule: training.UpdateRule, inner: Any, maximize: Any, domain: Any, average: Any
) -> SingleCall:
    if not isinstance(inner, optax.GradientTransformation):
        raise TypeError(f"inner must be a transformation such as optax.sgd(0.1), got {inner!r:.80}")
    if isinstance(average, jax.Array) and not is_traced(average):  # from inject_hyperparams
        average = float(average)
    decay = average if is_traced(average) else training.get_average_decay(average)
    method = _Method(update_rule, optax.with_extra_args_support(inner), maximize, domain, decay)
    transformation = SingleCall(method.init, method.update)
    transformation.base_weights = method.compute_base_weights
    transformation.averaged_weights = method.compute_averaged_weights
    return transformation


@dataclass(frozen=True, eq=False)
class _Method:
    """An update rule with its options. It hashes by identity, so it can be a static argument."""

    update_rule: training.UpdateRule
    inner: Any
    maximize: Any
    domain: Any
    average_decay: Any  # None unless averaging is on

    @property
    def has_separate_base(self) -> bool:
        return self.update_rule is training.take_optimistic_step and self.domain is not None

    def init(self, params: Tree) -> SingleCallState:
        self._compute_signs(params)  # validates `maximize`
        inner_state = self.inner.init(params)
        if find_states(inner_state, "MultiSteps"):
            raise ValueError("put optax.MultiSteps around this transformation, not inside it")
        is_valid = scaling.validate_scaling(self.inner, build_blocks(self.domain, params), params)

        def build_zeros(get_dtype: Callable[[Array], Any] = jnp.result_type) -> Tree:
            return jax.tree.map(lambda p: jnp.zeros_like(p, get_dtype(p)), params)

        lag = build_zeros()
        if is_traced(is_valid):  # a traced condition cannot raise
            lag = jax.tree.map(lambda zeros: jnp.where(is_valid, zeros, jnp.nan), lag)
        return SingleCallState(
            format=jnp.int32(FORMAT_VERSION),
            inner=inner_state,
            lag=lag,
            base_lag=build_zeros() if self.has_separate_base else None,
            average=None if self.average_decay is None else build_zeros(get_accumulation_dtype),
            average_mass=jnp.zeros((), float),
        )

    def update(
        self, grads: Tree, state: SingleCallState, params: Tree = None, **extra_args: Any
    ) -> tuple[Tree, SingleCallState]:
        if params is None:
            raise ValueError("update needs the parameters: update(grads, state, params)")
        params = mask_like(params, state.lag)
        if self.average_decay is not None:
            mass = self.average_decay * state.average_mass + 1
            average = jax.tree.map(
                lambda a, p: (a + (p - a) / mass).astype(a.dtype), state.average, params
            )
            state = state._replace(average=average, average_mass=mass)
        grads = jax.tree.map(jnp.multiply, grads, self._compute_signs(params))
        blocks = build_blocks(self.domain, params)

        def take_step(version: int) -> tuple[Tree, SingleCallState]:
            return self._take_step(grads, state, params, blocks, version, extra_args)

        if not any(block.couples_entries for block in blocks):
            return take_step(FORMAT_VERSION)
        if not is_traced(state.format):
            return take_step(int(state.format))
        result: tuple[Tree, SingleCallState] = jax.lax.cond(
            state.format == 1, lambda: take_step(1), lambda: take_step(FORMAT_VERSION)
        )
        return result

    def compute_base_weights(self, state: Any, params: Tree) -> Tree:
        state = _find_single_call_state(state)

        def compute_base(own_params: Tree) -> Tree:
            if self.has_separate_base:
                return _add_trees(own_params, state.base_lag)
            return project_tree(self.domain, _add_trees(own_params, state.lag), own_params)

        return map_unmasked(compute_base, params, state.lag)

    def compute_averaged_weights(self, state: Any, params: Tree) -> Tree:
        if self.average_decay is None:
            raise ValueError(
                "averaging is disabled (average=None); pass average='uniform' or 0.999"
            )
        state = _find_single_call_state(state)

        def compute_average(own_params: Tree) -> Tree:
            average = jax.tree.map(
                lambda a, p: jnp.where(state.average_mass > 0, a, p), state.average, own_params
            )
            return project_tree(self.domain, average, own_params)

        return map_unmasked(compute_average, params, state.lag)

    def _compute_signs(self, params: Tree) -> Tree:
        is_function = callable(self.maximize) and is_leaf(self.maximize)  # a module is callable too
        mask = self.maximize(params) if is_function else self.maximize
        if not all(isinstance(leaf, bool) for leaf in jax.tree.leaves(mask)):
            raise TypeError(
                "maximize must hold True or False, as in {'generator': False, 'critic': True}; "
                f"got {mask!r:.80}"
            )
        flags = broadcast_prefix("maximize", mask, params)
        return jax.tree.unflatten(jax.tree.structure(params), [-1 if flag else 1 for flag in flags])

    def _take_step(
        self,
        grads: Tree,
        state: SingleCallState,
        params: Tree,
        blocks: list[Block],
        version: int,
        extra_args: dict[str, Any],
    ) -> tuple[Tree, SingleCallState]:
        # Centering shifts the base of optimistic gradient, which under plain SGD is the paper's.
        is_textbook_base = self.has_separate_base and not any(
            map(jnp.ndim, jax.tree.leaves(state.inner))
        )
        if version > 1 and not is_textbook_base:
            grads = center_gradients(blocks, grads)
        anchor_tree = _add_trees(params, state.lag)
        update_tree, inner_state = self.inner.update(grads, state.inner, anchor_tree, **extra_args)
        if version > 1 and any(block.couples_entries for block in blocks):
            response = scaling.measure_response(
                self.inner, inner_state, grads, anchor_tree, extra_args
            )

        param_leaves = jax.tree.leaves(params)
        anchors, inner_updates, lags = map(jax.tree.leaves, (anchor_tree, update_tree, state.lag))
        # Without a domain all rules reduce to this, which avoids cancellation for large parameters.
        updates = [
            lag + 2 * inner_update for lag, inner_update in zip(lags, inner_updates, strict=True)
        ]
        lags = [-inner_update for inner_update in inner_updates]
        base_lags = list(lags)
        for block in blocks:
            if not block.couples_entries:
                inner_update = block.pack_leaves(inner_updates)
            elif version == 1:
                inner_update = format_1.equalize_update(block, update_tree, inner_state)
            else:
                inner_update = scaling.equalize_update(block, update_tree, grads, response)
            iterates = self.update_rule(
                block.project, block.pack_leaves(anchors), inner_update.ravel()
            )
            block.write_vector(updates, iterates.leading - block.pack_leaves(param_leaves))
            block.write_vector(lags, iterates.anchor - iterates.leading)
            block.write_vector(base_lags, iterates.base - iterates.leading)
        base_lag = unflatten_like(base_lags, params) if self.has_separate_base else None
        state = state._replace(
            inner=inner_state, lag=unflatten_like(lags, params), base_lag=base_lag
        )
        return unflatten_like(updates, params), state


def _find_single_call_state(state: Any) -> SingleCallState:
    states: list[SingleCallState] = find_states(state, SingleCallState.__name__)
    if len(states) != 1:
        raise TypeError(
            f"state must hold one SingleCallState, but holds {len(states)}; "
            "under optax.partition, pass state.inner_states[label]"
        )
    return states[0]


def _add_trees(a: Tree, b: Tree) -> Tree:
    return jax.tree.map(jnp.add, a, b)
