"""Base classes that let the solver's frozen dataclasses pass through `jax.jit`.

A class is registered when its first instance is made after JAX has been imported.
"""

import dataclasses
import sys
from typing import Any, Self

_registered: set[type] = set()


def _needs_registration(cls: type) -> bool:
    if cls in _registered or "jax" not in sys.modules:
        return False
    _registered.add(cls)
    return True


class StaticNode:
    """A hashable object without arrays. It is part of a pytree's structure."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if _needs_registration(cls):
            sys.modules["jax"].tree_util.register_static(cls)
        return super().__new__(cls)


class PyTreeNode:
    """A dataclass whose fields are pytree children, unless their metadata says otherwise.

    A field with `static` is part of the structure. One with `eager_only` is None under `jax.jit`.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if _needs_registration(cls):
            _register_fields(cls)
        return super().__new__(cls)


def _register_fields(cls: Any) -> None:
    names: dict[str, list[str]] = {"static": [], "eager_only": [], "child": []}
    for field in dataclasses.fields(cls):
        names[next(iter(field.metadata), "child")].append(field.name)

    def flatten_node(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(node)
        return [values[name] for name in names["child"]], tuple(map(values.get, names["static"]))

    def unflatten_node(static: tuple[Any, ...], children: list[Any]) -> Any:
        node = object.__new__(cls)
        vars(node).update(zip(names["static"] + names["child"], [*static, *children], strict=True))
        vars(node).update(dict.fromkeys(names["eager_only"]))
        return node

    sys.modules["jax"].tree_util.register_pytree_node(cls, flatten_node, unflatten_node)
