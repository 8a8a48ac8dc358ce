"""Register the library's dataclasses as JAX pytrees, without importing JAX."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

_registered_classes: set[type] = set()


def register_dataclass(cls: type, convert: Callable[[Any], Any]) -> None:
    """Make a dataclass a pytree if JAX is loaded.

    Strings and fields with `metadata={"static": True}` are part of the structure, and the other
    fields, passed through `convert`, are its children.
    """
    if cls in _registered_classes or "jax" not in sys.modules:
        return
    _registered_classes.add(cls)
    tree_util = sys.modules["jax"].tree_util

    def flatten(node: Any) -> tuple[list[Any], Any]:
        children: dict[str, Any] = {}
        static: dict[str, Any] = {}
        for field in dataclasses.fields(node):
            value = convert(vars(node)[field.name])
            is_static = isinstance(value, str) or field.metadata.get("static")
            (static if is_static else children)[field.name] = value
        keyed_children = [(tree_util.GetAttrKey(name), value) for name, value in children.items()]
        return keyed_children, (tuple(children), tuple(static.items()))

    def unflatten(structure: Any, children: Any) -> Any:
        names, static = structure
        node: Any = object.__new__(cls)
        vars(node).update(static, **dict(zip(names, children, strict=True)))
        return node

    tree_util.register_pytree_with_keys(cls, flatten, unflatten)
