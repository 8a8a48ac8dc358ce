"""Utilities for pytrees of parameters and of optimizer states."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from ..backend import Array, Tree


def find_states(state: Any, *prefixes: str) -> list[Any]:
    """Return the states, at any nesting depth, whose class name starts with one of `prefixes`."""

    def is_match(node: Any) -> bool:
        return type(node).__name__.startswith(prefixes)

    return list(filter(is_match, jax.tree.leaves(state, is_leaf=is_match)))


def build_index_tree(tree: Tree) -> Tree:
    """Return `tree` with each leaf replaced by its index."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, range(len(leaves)))


def pair_children(name: str, prefix: Tree, tree: Tree) -> list[tuple[Any, Tree]]:
    """Pair the children of the root of `prefix`, the option `name`, with those of `tree`.

    A dict matches any container with named children, such as a Flax state or an Equinox module.
    """
    if isinstance(prefix, dict) and (children := _get_named_children(tree)):
        required = [key for key, child in children.items() if jax.tree.leaves(child)]
        if not set(required) <= prefix.keys() <= children.keys():
            raise ValueError(
                f"{name} must be a prefix of the parameters' tree, with a value for each of the "
                f"keys {required!r:.200}; got {list(prefix)!r:.200}"
            )
        return [(prefix[key], children[key]) for key in prefix]
    pairs: list[tuple[Any, Tree]] = []
    try:
        jax.tree.map(
            lambda *pair: pairs.append(pair), prefix, tree, is_leaf=lambda node: node is not prefix
        )
    except ValueError as error:
        raise ValueError(f"{name} must be a prefix of the parameters' tree: {error}") from None
    return pairs


def _get_named_children(tree: Tree) -> dict[Any, Tree]:
    """Return the children of the root by their dict key or attribute name."""
    children = {}
    for path, child in jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is not tree):
        match path:
            case (jax.tree_util.DictKey(key=key) | jax.tree_util.GetAttrKey(name=key),):
                children[key] = child
            case _:
                return {}
    return children


def broadcast_prefix(name: str, prefix: Tree, tree: Tree) -> list[Any]:
    """Return the value of `prefix` at each leaf of `tree`, in which subtrees may be masked."""
    values: dict[int, Any] = {}

    def assign_values(prefix: Tree, index_tree: Tree) -> None:
        indices = jax.tree.leaves(index_tree)
        if is_leaf(prefix) or not indices:
            values.update(dict.fromkeys(indices, prefix))
        elif prefix is None:
            raise ValueError(f"{name} must be a prefix of the parameters' tree, but holds None")
        else:
            for pair in pair_children(name, prefix, index_tree):
                assign_values(*pair)

    assign_values(prefix, build_index_tree(tree))
    return [values[index] for index in range(len(values))]


def mask_like(params: Tree, template: Tree) -> Tree:
    """Return `params` without the subtrees that are masked in `template`."""
    return _select_nodes(template, template, params)


def map_unmasked(function: Callable[[Tree], Tree], params: Tree, template: Tree) -> Tree:
    """Apply `function` to `params` masked like `template`, and keep the masked parameters."""
    return _select_nodes(template, params, function(mask_like(params, template)))


def _select_nodes(template: Tree, if_masked: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(
        lambda node, a, b: a if _is_masked(node) else b,
        template,
        if_masked,
        otherwise,
        is_leaf=_is_masked,
    )


def _is_masked(node: Any) -> bool:
    """Return whether `optax.masked` or `equinox.filter` has removed the subtree at `node`."""
    return node is None or isinstance(node, optax.MaskedNode)


def unflatten_like(leaves: list[Array], params: Tree) -> Tree:
    """Return the leaves in the structure and the dtypes of `params`."""
    tree = jax.tree.unflatten(jax.tree.structure(params), leaves)
    return jax.tree.map(lambda leaf, p: jnp.asarray(leaf, jnp.result_type(p)), tree, params)


def get_accumulation_dtype(leaf: Array) -> Any:
    """Return the dtype for projections and averages: at least float32, as 16 bits lose accuracy."""
    return jnp.promote_types(jnp.result_type(leaf), jnp.float32)


def is_leaf(node: Any) -> bool:
    return bool(jax.tree_util.all_leaves([node]))
