"""Pack a user's arrays, tuples, dicts and registered pytrees into one flat vector, and back."""

import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, as_real_array, get_namespace
from .base import Backend
from .dispatch import get_backend
from .labels import Labels, attach_labels, get_labels, require_labels
from .registered import (
    RegisteredContainer,
    flatten_node,
    has_unknowns,
    is_equinox_module,
    is_registered_node,
)

type Tree = Any

MAX_DEPTH = 32


@dataclass(frozen=True, eq=False)
class Layout:
    """One array, or a container of `blocks`, laid out in a vector of the backend's dtype."""

    backend: Backend
    shape: tuple[int, ...]  # (size,) for a container
    dtype: Any
    container: Any = None
    keys: tuple[Any, ...] | None = None
    blocks: tuple["Layout", ...] = ()
    labels: Labels = ()  # of a pandas object

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def spans(self) -> list[slice]:
        ends = accumulate((block.size for block in self.blocks), initial=0)
        return [slice(*span) for span in pairwise(ends)]

    @cached_property
    def is_flat(self) -> bool:
        """Whether the user's point is the packed vector itself."""
        return not self.blocks and len(self.shape) == 1 and self.dtype == self.backend.dtype

    @cached_property
    def eps(self) -> float:
        """The largest machine epsilon among the blocks."""
        if self.blocks:
            return max(block.eps for block in self.blocks)
        return float(self.backend.xp.finfo(self.dtype).eps)

    def unpack(self, vector: Array) -> Tree:
        """Return the user's structure, as views of `vector` where possible."""
        if self.is_flat:
            return vector
        if not self.blocks:
            array = vector if len(self.shape) == 1 else vector.reshape(self.shape)
            return array if array.dtype == self.dtype else self.backend.xp.astype(array, self.dtype)
        parts = [b.unpack(vector[span]) for b, span in zip(self.blocks, self.spans, strict=True)]
        return self._build_container(parts)

    def unpack_with_labels(self, vector: Array) -> Tree:
        """Return the user's structure, with pandas objects where this layout has labels."""
        if not self.blocks:
            array = self.unpack(vector)
            return attach_labels(array, self.labels) if self.backend.xp is np else array
        pairs = zip(self.blocks, self.spans, strict=True)
        return self._build_container([b.unpack_with_labels(vector[span]) for b, span in pairs])

    def adopt_labels(self, candidates: Iterable[Labels]) -> "Layout":
        """Give one array without labels the first that fit, so that the others must match them."""
        if not (self.blocks or self.labels):
            for labels in candidates:
                if labels and tuple(map(len, labels)) == self.shape:
                    return replace(self, labels=labels)
        return self

    def _build_container(self, parts: list[Tree]) -> Tree:
        if self.keys is not None:
            return self.container(zip(self.keys, parts, strict=True))
        return getattr(self.container, "_make", self.container)(parts)

    def pack(self, name: str, tree: Tree) -> Array:
        """Return a structure that matches this layout as a vector, which may share its memory."""
        if self.blocks:
            return self.backend.xp.concat(
                [
                    block.pack(f"{name}[{key!r}]", part)
                    for block, (key, part) in zip(
                        self.blocks, self.match_blocks(name, tree), strict=True
                    )
                ]
            )
        if type(tree) is np.ndarray and tree.dtype is self.backend.dtype and self.backend.xp is np:
            if tree.shape == self.shape:  # the usual case, at every operator call
                return tree.ravel()
        elif tree is None or isinstance(tree, Mapping):
            raise TypeError(f"{name} must be an array of shape {self.shape}, got {tree!r:.80}")
        if self.labels:  # no reordering: x has no labels, so pandas combined it by position
            require_labels(name, get_labels(tree), self.labels, "x")
        array = as_real_array(name, tree, allow_bool=False)
        if array.shape != self.shape and not math.prod(array.shape) == self.size == 1:
            raise ValueError(f"{name} has shape {tuple(array.shape)}, but x has shape {self.shape}")
        array = self.backend.asarray(array)
        return array if array.ndim == 1 else array.reshape(-1)

    def match_blocks(self, name: str, tree: Tree) -> list[tuple[Any, Any]]:
        """Return the (key, part) pairs of a container that has one part for each block."""
        if isinstance(self.container, RegisteredContainer):
            tree = self.container.select_unknowns(name, tree)
        if self.keys is not None:
            if not isinstance(tree, Mapping) or set(tree) != set(self.keys):
                description = list(tree) if isinstance(tree, Mapping) else type(tree).__name__
                raise ValueError(
                    f"{name} must be a dict with keys {list(self.keys)}, got {description}"
                )
            return [(key, tree[key]) for key in self.keys]
        is_sequence = isinstance(tree, tuple | list) or getattr(tree, "ndim", 0) > 0
        if not is_sequence or len(tree) != len(self.blocks):
            description = str(len(tree)) if is_sequence else type(tree).__name__
            raise ValueError(
                f"{name} must have {len(self.blocks)} blocks, as x has; got {description}"
            )
        return list(enumerate(tree))


def build_layout(
    name: str, tree: Tree, convert_backend: Callable[[Backend], Backend] | None = None
) -> tuple[Layout, Array]:
    """Return the layout of a point, on its arrays' backend or a variant, and the point packed."""
    arrays: list[Array] = []
    structure = _collect_arrays(name, tree, 0, arrays)
    base_backend = get_backend(name, arrays)
    backend = convert_backend(base_backend) if convert_backend else base_backend
    layout = _build_node_layout(structure, arrays, backend, {})
    if layout.size == 0:
        raise ValueError(f"{name} is empty")
    vectors = [base_backend.asarray(array).reshape(-1) for array in arrays]
    return layout, vectors[0] if len(vectors) == 1 else backend.xp.concat(vectors)


class _Leaf(NamedTuple):
    array_index: int
    labels: Labels


class _Branch(NamedTuple):
    container: Any
    keys: tuple[Any, ...] | None
    children: list[Any]


def _collect_arrays(
    name: str, node: Tree, depth: int, arrays: list[Array], includes_scalars: bool | None = None
) -> _Leaf | _Branch:
    """Append the leaves to `arrays`. `includes_scalars` is None outside a registered container."""
    if depth > MAX_DEPTH:
        raise ValueError(f"{name} is nested more than {MAX_DEPTH} levels deep")
    if (includes_scalars is not None or is_registered_node(node)) and (flat := flatten_node(node)):
        includes_scalars = includes_scalars is not False and not is_equinox_module(node)
        parts, structure = flat
        constants = {
            k: part for k, part in parts.items() if not has_unknowns(part, includes_scalars)
        }
        if not (keys := tuple(key for key in parts if key not in constants)):
            raise ValueError(f"{name} holds a {type(node).__name__} without floating-point arrays")
        children = [
            _collect_arrays(name, parts[k], depth + 1, arrays, includes_scalars) for k in keys
        ]
        return _Branch(RegisteredContainer(structure, tuple(parts), constants), keys, children)
    if isinstance(node, Mapping | tuple | list) and len(node) == 0:
        raise ValueError(f"{name} is empty, or holds an empty container")
    if isinstance(node, Mapping):
        children = [_collect_arrays(name, part, depth + 1, arrays) for part in node.values()]
        return _Branch(OrderedDict if type(node) is OrderedDict else dict, tuple(node), children)
    if isinstance(node, tuple | list) and not _is_array_literal(node):
        children = [_collect_arrays(name, part, depth + 1, arrays) for part in node]
        return _Branch(type(node), None, children)
    arrays.append(as_real_array(name, node))
    return _Leaf(len(arrays) - 1, get_labels(node))


def _build_node_layout(
    node: Any, arrays: list[Array], backend: Backend, leaf_layouts: dict[Any, Layout]
) -> Layout:
    """Convert a result of `_collect_arrays`. Equal leaves share one Layout in `leaf_layouts`."""
    if isinstance(node, _Leaf):
        array = arrays[node.array_index]
        key = type(array), tuple(array.shape), array.dtype, id(node.labels) if node.labels else 0
        if key not in leaf_layouts:
            xp = get_namespace(array)
            keeps_dtype = xp is backend.xp and array.dtype in (xp.float32, xp.float64)
            dtype = array.dtype if keeps_dtype else backend.dtype
            leaf_layouts[key] = Layout(backend, key[1], dtype, labels=node.labels)
        return leaf_layouts[key]
    container, keys, children = node
    blocks = tuple(_build_node_layout(child, arrays, backend, leaf_layouts) for child in children)
    size = sum(block.size for block in blocks)
    return Layout(backend, (size,), backend.dtype, container, keys, blocks)


def _is_array_literal(node: Any) -> bool:
    """Whether a list or tuple is a literal of one array, like [1, 2], (1, 2) and [[1], [2]]."""
    if hasattr(node, "_fields"):
        return False
    if isinstance(node, list):
        for _ in range(MAX_DEPTH):
            if not (node and isinstance(node[0], list | tuple)):
                break
            node = node[0]
    return not any(
        isinstance(part, Mapping | tuple | list)
        or (hasattr(part, "shape") and not isinstance(part, np.generic))
        or is_registered_node(part)
        for part in node
    )
