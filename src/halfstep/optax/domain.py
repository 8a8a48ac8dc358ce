"""The library's sets, applied to a tree of parameters."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from ..backend import Array, Tree, build_layout
from ..methods import training
from ..sets import Geometry, Product, Proximal, resolve_domain
from .trees import build_index_tree, get_accumulation_dtype, is_leaf, pair_children, unflatten_like


class Block:
    """The leaves that one set constrains together, viewed as one vector."""

    def __init__(self, leaf_set: Proximal, leaf_indices: list[int], leaves: list[Array]) -> None:
        parts = tuple(
            jnp.asarray(leaves[i], get_accumulation_dtype(leaves[i])) for i in leaf_indices
        )
        self.layout, _ = build_layout("params", parts if len(parts) > 1 else parts[0])
        self.leaf_indices, self.axis = leaf_indices, getattr(leaf_set, "axis", None)
        self.geometry: Geometry = leaf_set.bind(self.layout)
        self.couples_entries = self.geometry.bounds is None
        self.has_fixed_sum = training.has_fixed_sum(leaf_set)
        training.require_set(leaf_set, self.geometry)

    def project(self, vector: Array) -> Array:
        return self.geometry.prox(vector, 1.0)

    def pack_leaves(self, leaves: Any) -> Array:
        parts = [jnp.ravel(leaves[i]) for i in self.leaf_indices]
        return jnp.concatenate(parts, dtype=self.layout.backend.dtype)

    def write_vector(self, leaves: list[Array], vector: Array) -> None:
        parts = jax.tree.leaves(self.layout.unpack(vector))
        for i, part in zip(self.leaf_indices, parts, strict=True):
            leaves[i] = part

    def pack_slices(self, tree: Tree) -> Array:
        """Return the block's entries of `tree` in a shape to which `axis` refers."""
        leaves = jax.tree.leaves(tree)
        shape = (-1,) if self.axis is None else jnp.shape(leaves[self.leaf_indices[0]])
        return self.pack_leaves(leaves).reshape(shape)


def center_gradients(blocks: list[Block], grads: Tree) -> Tree:
    leaves = jax.tree.leaves(grads)
    for block in blocks:
        if block.has_fixed_sum:
            gradient = training.center_gradient(jnp, block.pack_slices(grads), block.axis)
            block.write_vector(leaves, gradient.ravel())
    return unflatten_like(leaves, grads)


def build_blocks(domain: Any, params: Tree) -> list[Block]:
    leaves, indexed_sets = jax.tree.leaves(params), _iterate_sets(domain, build_index_tree(params))
    return [Block(leaf_set, leaf_indices, leaves) for leaf_set, leaf_indices in indexed_sets]


def _iterate_sets(domain: Any, index_tree: Tree) -> Iterator[tuple[Proximal, list[int]]]:
    """Yield each set with the indices of its leaves. `index_tree` holds an index at each leaf."""
    leaf_indices, tree = jax.tree.flatten(index_tree)
    if domain is None or not leaf_indices:
        return
    sets = domain.sets if isinstance(domain, Product) else domain
    if not (is_leaf(sets) or is_leaf(index_tree)):
        for child, part in pair_children("domain", sets, index_tree):
            yield from _iterate_sets(child, part)
    elif training.is_per_array(leaf_set := resolve_domain(domain)):
        yield from ((leaf_set, [index]) for index in leaf_indices)
    elif callable(domain):  # a projection function receives the parameters' tree structure

        def project(x: Tree) -> Tree:
            projection = domain(jax.tree.unflatten(tree, jax.tree.leaves(x)))
            return unflatten_like(jax.tree.leaves(projection), x)

        yield resolve_domain(project), leaf_indices
    else:
        yield leaf_set, leaf_indices


def project_tree(domain: Any, point: Tree, params: Tree) -> Tree:
    leaves = jax.tree.leaves(point)
    for block in build_blocks(domain, params):
        block.write_vector(leaves, block.project(block.pack_leaves(leaves)))
    return unflatten_like(leaves, params)
