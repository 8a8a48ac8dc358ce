"""Products of sets, one for each block of a point."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import pos
from typing import Any, NamedTuple, Self

import numpy as np

from ..backend import Array, Layout, Scalar
from .base import Geometry, Mirror, Proximal
from .box import Box
from .custom import Projection, UserProx


class Product(Proximal):
    """The Cartesian product of sets, with one set for each block of x.

    None leaves a block free. On a single array the blocks are the slices along its first axis.
    Blocks of one size and one kind of set are projected together, in one array operation.

    Args:
        *sets: A set for each item, if x is a tuple or a list.
        **named: A set for each key, if x is a dict.

    Examples:
        >>> import halfstep as hs
        >>> domain = hs.Product(price=hs.NonNegative(), mix=hs.Simplex())
        >>> domain.prox({"price": [-2], "mix": [1, 1]})
        {'price': array([0.]), 'mix': array([0.5, 0.5])}
    """

    def __init__(self, *sets: Any, **named: Any) -> None:
        if bool(sets) == bool(named):
            raise ValueError(
                "Product requires either positional or keyword sets, "
                f"got {len(sets)} positional and {len(named)} keyword"
            )
        parts = named or (sets[0] if len(sets) == 1 and isinstance(sets[0], Mapping) else sets)
        self.sets = map_parts(lambda part: as_proximal("a block's set", part), parts)

    @property
    def has_user_prox(self) -> bool:  # type: ignore[override]
        parts = self.sets.values() if isinstance(self.sets, Mapping) else self.sets
        return any(part.has_user_prox for part in parts)

    def as_differentiable(self) -> Self:
        product = super().as_differentiable()
        product.sets = map_parts(lambda part: part.as_differentiable(), self.sets)
        return product

    def bind(self, layout: Layout) -> Geometry:
        groups = _group_blocks(self.sets, as_container(layout))
        backend, xp = layout.backend, layout.backend.xp
        order = np.concatenate([group.indices for group in groups])
        is_ordered = bool((np.diff(order) == 1).all())
        inverse_permutation = (
            None if is_ordered else xp.asarray(np.argsort(order), device=backend.device)
        )
        indexers = [_build_indexer(group.indices, layout) for group in groups]
        parts = [(group.geometry, indexer) for group, indexer in zip(groups, indexers, strict=True)]

        def concatenate_groups(pieces: list[Array]) -> Array:
            joined = xp.concat(pieces) if len(pieces) > 1 else pieces[0]
            return joined if inverse_permutation is None else joined[inverse_permutation]

        def prox(x: Array, step: Scalar) -> Array:
            if not getattr(step, "ndim", 0):
                return concatenate_groups([part.prox(x[indexer], step) for part, indexer in parts])
            steps = [step[indexer] if part.blocks else step[indexer][0] for part, indexer in parts]
            return concatenate_groups(
                [part.prox(x[indexer], s) for (part, indexer), s in zip(parts, steps, strict=True)]
            )

        def get_block_indices() -> Array:
            block_indices, block_count = np.empty(layout.size, int), 0
            for geometry, indices in groups:
                block_indices[indices] = block_count + geometry.get_block_indices(len(indices))
                block_count = block_indices[indices].max() + 1
            return block_indices

        def compute_residual(x: Array, operator_value: Array, fallback: Array) -> Array:
            return concatenate_groups(
                [
                    part.residual(x[indexer], operator_value[indexer], fallback[indexer])
                    if part.residual
                    else fallback[indexer]
                    for part, indexer in parts
                ]
            )

        boxes = [(g.geometry.bounds, len(g.indices)) for g in groups if g.geometry.bounds]
        bounds = None
        if len(boxes) == len(groups):
            lower, upper = (
                concatenate_groups([xp.broadcast_to(box[side], (size,)) for box, size in boxes])
                for side in (0, 1)
            )
            bounds = lower, upper

        def combine_blockwise(functions: Sequence[Callable[..., Array]]) -> Callable[..., Array]:
            pairs = list(zip(functions, indexers, strict=True))
            return lambda x, *step: concatenate_groups(
                [function(x[indexer], *step) for function, indexer in pairs]
            )

        mirror = None
        if any(part.mirror for part, _ in parts):
            mirrors = [part.mirror or Mirror(pos, part.prox, pos) for part, _ in parts]
            mirror = Mirror(*map(combine_blockwise, zip(*mirrors, strict=True)))
        is_set = all(part.is_set for part, _ in parts)
        return Geometry(prox, compute_residual, bounds, is_set, get_block_indices, mirror)


def as_proximal(name: str, value: Any, *, is_set: bool = True) -> Proximal:
    """Convert any supported specification of a set or a penalty to a `Proximal`."""
    if isinstance(value, Proximal):
        return value
    if value is None:
        return Box()
    if isinstance(value, type):
        raise TypeError(f"{name} is the class {value.__name__}; write {value.__name__}()")
    if hasattr(value, "prox"):
        # It may be a penalty even where a set is expected, so `is_set` is False.
        return UserProx(value.prox, is_set=False)
    if (
        hasattr(value, "lb")
        and hasattr(value, "ub")
        and not hasattr(value, "A") | hasattr(value, "fun")
    ):
        return Box(value.lb, value.ub)  # scipy.optimize.Bounds
    if isinstance(value, Mapping):
        return Product(value)
    if isinstance(value, tuple | list) and value:
        if is_set and any(isinstance(part, int | float) for part in value):
            raise TypeError(f"{name} must be a set such as Box(0, 1), got {value!r:.80}")
        return Product(*value)
    if callable(value) and is_set:
        return Projection(value)
    expected = (
        "a set such as Box(0, 1), a projection function" if is_set else "a term such as L1(0.1)"
    )
    raise TypeError(
        f"{name} must be {expected}, or an object with prox(x, step); got {value!r:.80}"
    )


def map_parts(function: Callable[[Any], Any], parts: Any) -> Any:
    if isinstance(parts, Mapping):
        return {key: function(part) for key, part in parts.items()}
    return tuple(map(function, parts))


class _Group(NamedTuple):
    geometry: Geometry
    indices: Array  # into the packed vector


def as_container(layout: Layout) -> Layout:
    """Return the layout as a container. The blocks of one array are its first axis's slices."""
    if layout.blocks:
        return layout
    if not layout.shape:
        raise ValueError("Product requires x to have blocks, but x is a scalar")
    row = replace(layout, shape=layout.shape[1:])
    return replace(layout, shape=(layout.size,), container=tuple, blocks=(row,) * layout.shape[0])


def _group_blocks(sets: Any, layout: Layout) -> list[_Group]:
    members: dict[Hashable, list[tuple[Proximal, Layout, int]]] = {}
    for (key, part), block, span in zip(
        layout.match_blocks("the Product", sets), layout.blocks, layout.spans, strict=True
    ):
        stack_key = None if block.blocks else part.get_stack_key()
        members.setdefault((stack_key, block.size) if stack_key else (key,), []).append(
            (part, block, span.start)
        )
    groups = []
    for group in members.values():
        part, block, _ = group[0]
        indices = np.add.outer([start for *_, start in group], np.arange(block.size))
        if block.size == 0:
            continue
        if len(group) > 1:
            part = part.stack_sets([member for member, *_ in group])
            block = replace(block, shape=indices.shape)
        groups.append(_Group(part.bind(block), indices.ravel()))
    return groups


def _build_indexer(indices: Array, layout: Layout) -> Any:
    """Return an indexer for increasing `indices`: a slice if possible, which avoids a copy."""
    if indices[-1] - indices[0] == len(indices) - 1:
        return slice(int(indices[0]), int(indices[-1]) + 1)
    return layout.backend.xp.asarray(indices, device=layout.backend.device)
