"""Containers in the pytree registry of JAX or PyTorch, such as Equinox and Flax modules."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dtypes import get_dtype_names

_REGISTRY_MODULES = "jax.tree_util", "torch.utils._pytree"
_PLAIN_MODULES = "builtins", "collections", "numpy"


def is_registered_node(node: Any) -> bool:
    """Whether it is a registered container, other than a tuple, a list or a standard dict."""
    if isinstance(node, tuple | list) or type(node).__module__ in _PLAIN_MODULES:
        return False
    return flatten_node(node) is not None


def flatten_node(node: Any) -> tuple[dict[Any, Any], Any] | None:
    """Return the direct children by key, and the structure that rebuilds them. None for a leaf."""
    if node is None or hasattr(type(node), "__array_namespace__"):
        return None
    for registry in filter(None, map(sys.modules.get, _REGISTRY_MODULES)):
        # PyTorch's `tree_flatten` leaves a reference cycle, which would keep an array alive.
        if hasattr(registry, "tree_is_leaf") and registry.tree_is_leaf(node):
            continue
        children, structure = registry.tree_flatten(node, lambda child: child is not node)
        if len(children) == 1 and children[0] is node:
            continue
        try:
            pairs, _ = registry.tree_flatten_with_path(node, lambda child: child is not node)
        except ValueError:  # PyTorch's registry has no keys for this type
            return dict(enumerate(children)), structure
        return {_get_key(entry): child for (entry,), child in pairs}, structure
    return None


@dataclass(frozen=True)
class RegisteredContainer:
    """Rebuilds a node from its unknowns. Its other children, such as functions, are constants."""

    structure: Any
    keys: tuple[Any, ...]
    constants: dict[Any, Any]

    def __call__(self, pairs: Any) -> Any:
        children = self.constants | dict(pairs)
        return self.structure.unflatten([children[key] for key in self.keys])

    def select_unknowns(self, name: str, node: Any) -> Any:
        """Return a similar node's children by key, without those that are constants here."""
        flattened = flatten_node(node)
        if not (flattened or isinstance(node, Mapping)):
            return node
        children = flattened[0] if flattened else node
        for key in self.constants.keys() & children.keys():
            if has_unknowns(children[key], includes_scalars=False):
                raise ValueError(
                    f"{name}[{key!r}] holds floats, but x[{key!r}] = {self.constants[key]!r:.80} "
                    "is a constant; make it a floating-point array to solve for it"
                )
        return {key: child for key, child in children.items() if key not in self.constants}


def has_unknowns(node: Any, includes_scalars: bool) -> bool:
    """Whether any leaf is a floating-point array, or with `includes_scalars` a Python float."""
    if flattened := flatten_node(node):
        return any(has_unknowns(child, includes_scalars) for child in flattened[0].values())
    if isinstance(node, float) and not isinstance(node, np.generic):
        return includes_scalars
    if not (hasattr(node, "dtype") and hasattr(node, "shape")):
        return False
    return get_dtype_names(node).pop().startswith(("float", "bfloat", "complex"))


def is_equinox_module(node: Any) -> bool:
    """By that library's convention, a Python float is a hyperparameter."""
    equinox = sys.modules.get("equinox")
    return equinox is not None and isinstance(node, equinox.Module)


def _get_key(entry: Any) -> Any:
    names = [name for name in ("name", "key", "idx") if hasattr(entry, name)]
    return getattr(entry, names[0]) if names else entry
