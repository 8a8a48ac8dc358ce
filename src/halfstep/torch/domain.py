"""The library's sets, applied to the tensors of a parameter group."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..backend import build_layout
from ..methods.training import (
    center_gradient,
    equalize_update,
    has_fixed_sum,
    is_per_array,
    require_set,
)
from ..sets import Box, Geometry, Product, Proximal, resolve_domain
from .tensors import get_local_tensor, get_max_batch_numel, get_sharded_axes, to_accumulation_dtype

# The optimizers whose elementwise scaling `_compute_divisor` can recover.
ADAPTIVE_OPTIMIZERS = (torch.optim.Adam, torch.optim.AdamW, torch.optim.RMSprop)


class Block:
    """Tensors that one set constrains together, viewed as one vector of their local entries."""

    def __init__(self, params: list[Tensor], domain: Proximal) -> None:
        self.params, self.domain = params, domain
        self.axis: int | None = getattr(domain, "axis", None)
        self.size = sum(get_local_tensor(p).numel() for p in params)  # 0 for an empty shard
        self.has_fixed_sum = has_fixed_sum(domain)
        # Keyed by device and dtype, because the model may still be moved or cast.
        self._geometry_cache: dict[Any, Geometry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.params, self.domain)  # a Geometry holds unpicklable closures

    @property
    def geometry(self) -> Geometry:
        key = self.params[0].device, self.params[0].dtype
        if key not in self._geometry_cache:
            parts = tuple(to_accumulation_dtype(get_local_tensor(p).detach()) for p in self.params)
            layout, _ = build_layout("params", parts if len(parts) > 1 else parts[0])
            self._geometry_cache[key] = self.domain.bind(layout)
        return self._geometry_cache[key]

    def project(self, vector: Tensor) -> Tensor:
        projection: Tensor = self.geometry.prox(vector, 1.0)
        return projection

    def project_in_place(self) -> None:
        self.write_vector(self.params, self.project(self.pack_tensors(self.params)))

    def pack_tensors(self, tensors: list[Tensor]) -> Tensor:
        """Concatenate `tensors`, one per parameter, into a vector. The result may be a view."""
        parts = [to_accumulation_dtype(get_local_tensor(tensor).flatten()) for tensor in tensors]
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def write_vector(self, tensors: list[Tensor], vector: Tensor) -> None:
        local_tensors = list(map(get_local_tensor, tensors))
        sizes = [tensor.numel() for tensor in local_tensors]
        parts = torch.split(vector, sizes) if len(tensors) > 1 else (vector,)
        for tensor, part in zip(local_tensors, parts, strict=True):
            tensor.copy_(part if tensor.ndim == 1 else part.view(tensor.shape))

    def compute_update(
        self, anchor: Tensor, inner: torch.optim.Optimizer, group: dict[str, Any]
    ) -> Tensor:
        """Return the update that `inner` applied to `anchor`, ready for projection."""
        update = self.pack_tensors(self.params) - anchor
        if self.geometry.bounds is not None or not isinstance(inner, ADAPTIVE_OPTIMIZERS):
            return update
        shape = (-1,) if self.axis is None else get_local_tensor(self.params[0]).shape
        divisor = self.pack_tensors(
            [_compute_divisor(inner.state[p], group["eps"]) for p in self.params]
        )
        equalized_update: Tensor = equalize_update(
            torch, update.view(shape), divisor.view(shape), self.axis
        )
        return equalized_update.view(-1)


def center_gradients(blocks: list[Block]) -> list[tuple[Tensor, Tensor]]:
    """Replace `.grad` by a centered copy on each simplex. Return the pairs (p, original)."""
    originals = []
    for block in blocks:
        if block.has_fixed_sum and (gradient := (p := block.params[0]).grad) is not None:
            originals.append((p, gradient))
            p.grad = center_gradient(torch, gradient, block.axis)
    return originals


class TensorList(list[Tensor]):
    """Several tensors that add and subtract as one vector."""

    def __add__(self, other: Any) -> "TensorList":  # type: ignore[override]
        return TensorList(torch._foreach_add(self, other))

    def __sub__(self, other: Any) -> "TensorList":
        return TensorList(torch._foreach_sub(self, other))


class BoxBlock:
    """Blocks that share the same scalar bounds, processed together by foreach kernels."""

    def __init__(self, params: list[Tensor], box: Box, rows: slice | None = None) -> None:
        self.params, self.rows, self.lower, self.upper = params, rows, box.lower, box.upper

    def project(self, vector: TensorList) -> TensorList:
        projection = TensorList(torch._foreach_clamp_min(vector, self.lower))
        torch._foreach_clamp_max_(projection, self.upper)
        return projection

    def pack_tensors(self, tensors: list[Tensor]) -> TensorList:
        if self.rows:
            return TensorList([get_local_tensor(tensors[0])[self.rows]])
        return TensorList(map(get_local_tensor, tensors))

    def write_vector(self, tensors: list[Tensor], vector: TensorList) -> None:
        torch._foreach_copy_(self.pack_tensors(tensors), vector)

    def compute_update(self, anchor: TensorList, inner: Any, group: dict[str, Any]) -> TensorList:
        return self.pack_tensors(self.params) - anchor


def merge_box_blocks(blocks: list[Block]) -> Sequence[Any]:
    """Regroup blocks with the same scalar bounds into batches. Return other blocks unchanged."""
    box = blocks[0].domain if blocks else None
    if not (
        isinstance(box, Box) and _has_scalar_arguments(box) and all(b.domain is box for b in blocks)
    ):
        return blocks
    params = [p for block in blocks for p in block.params]
    first_tensor = get_local_tensor(params[0])
    max_numel = get_max_batch_numel(first_tensor)
    if len(params) > 1 or first_tensor.numel() <= max_numel:
        return [BoxBlock(params, box)]
    row_count = max(1, len(first_tensor) * max_numel // first_tensor.numel())
    offsets = range(0, len(first_tensor), row_count)
    return [BoxBlock(params, box, slice(offset, offset + row_count)) for offset in offsets]


def build_blocks(params: list[Tensor], domain: Any, inner: torch.optim.Optimizer) -> list[Block]:
    """Partition a group into blocks. Reject a `domain` that would give incorrect solutions."""
    blocks = [] if domain is None else _partition_params(params, resolve_domain(domain))
    for block in blocks:
        _require_local_projection(block)
        if not block.size:
            continue
        require_set(block.domain, block.geometry)
        has_known_scaling = isinstance(inner, (torch.optim.SGD, *ADAPTIVE_OPTIMIZERS))
        if block.geometry.bounds is None and not has_known_scaling:
            raise ValueError(
                f"domain={block.domain!r:.80} needs SGD, Adam, AdamW or RMSprop as inner: if "
                f"{type(inner).__name__} scales elementwise, only a Box preserves solutions"
            )
    return blocks


def _partition_params(params: list[Tensor], domain: Proximal) -> list[Block]:
    sets = domain.sets if isinstance(domain, Product) else ()
    if not isinstance(sets, Mapping) and len(sets) == len(params):
        return [Block([p], factor) for p, factor in zip(params, sets, strict=True)]
    if is_per_array(domain):
        return [Block([p], domain) for p in params]
    return [Block(params, domain)]


def _require_local_projection(block: Block) -> None:
    """Reject a set whose projection needs entries from another process's shard."""
    for p in block.params:
        if not (sharded_axes := get_sharded_axes(p)):
            continue
        is_axis_local = block.axis is not None and block.axis % p.ndim not in sharded_axes
        is_shard_local = is_axis_local or isinstance(block.domain, Box)
        if not (_has_scalar_arguments(block.domain) and is_shard_local):
            raise ValueError(
                f"domain={block.domain!r:.80} would be split across the shards of a parameter of "
                f"shape {tuple(p.shape)}. Leave that parameter unsharded (ignored_params), or use "
                "a Box or a set along an unsharded axis, with scalar arguments"
            )


def _has_scalar_arguments(domain: Proximal) -> bool:
    return all(isinstance(value, float | int | None) for value in vars(domain).values())


def _compute_divisor(state: dict[str, Tensor], eps: float) -> Tensor:
    """Return the elementwise divisor of Adam or RMSprop, up to a common factor."""
    key = next(key for key in ("max_exp_avg_sq", "exp_avg_sq", "square_avg") if key in state)
    second_moment = to_accumulation_dtype(get_local_tensor(state[key]))
    if "grad_avg" in state:  # centered RMSprop
        second_moment = (second_moment - get_local_tensor(state["grad_avg"]) ** 2).clamp_min(0)
    return second_moment.sqrt() + eps
