"""Utilities for sharded tensors, 16-bit dtypes and torch.compile."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

# A step makes five passes over the weights. On a CPU, a batch of this many elements stays in cache
# between them, which nearly halves the time. On other devices batches only bound temporary memory.
CPU_BATCH_NUMEL, DEVICE_BATCH_NUMEL = 2**19, 2**25


def run_eagerly[F: Callable[..., Any]](function: F) -> F:
    """Run without gradients and outside torch.compile, which would recompile for each new lr."""
    return cast(F, torch.compiler.disable(torch.no_grad()(function)))  # type: ignore[no-untyped-call]


def get_max_batch_numel(tensor: Tensor) -> int:
    return CPU_BATCH_NUMEL if tensor.is_cpu else DEVICE_BATCH_NUMEL


def is_distributed(tensor: Tensor) -> bool:
    """Whether this is a DTensor, as the parameters are under FSDP2."""
    return hasattr(tensor, "placements")


def get_local_tensor(tensor: Tensor) -> Tensor:
    """Return the shard that this process holds, as a view."""
    return getattr(tensor, "_local_tensor", tensor)


def is_dense(tensor: Tensor) -> bool:
    """Whether the entries fill one memory range, in any order, as fused kernels require."""
    local_tensor = get_local_tensor(tensor)
    return torch.empty_like(local_tensor, device="meta").stride() == local_tensor.stride()


def match_memory_layout(p: Tensor, state: dict[str, Any]) -> bool:
    """Give the gradient and the buffers the strides of `p`. Return False if that is impossible.

    A fused kernel pairs entries by memory offset, and `model.to(memory_format=...)` changes the
    strides of the parameters only.
    """
    strides, gradient = p.stride(), p.grad
    if gradient is not None and gradient.stride() != strides and not gradient.is_sparse:
        if not is_dense(p):
            return False
        p.grad = torch.empty_like(p).copy_(gradient)
    if len(strides) > 1:
        for name, value in state.items():
            if name == "step" or not isinstance(value, Tensor):
                continue
            if value.stride() == strides:
                break  # the buffers are converted together, so the others match too
            if value.shape == p.shape:
                state[name] = torch.empty_like(p, dtype=value.dtype).copy_(value)
    return True


def get_sharded_axes(tensor: Tensor) -> set[int]:
    """Return the axes along which the tensor is sharded across processes."""
    if not is_distributed(tensor):
        return set()
    placements = zip(tensor.placements, tensor.device_mesh.shape, strict=True)  # type: ignore[attr-defined]
    return {
        placement.dim
        for placement, rank_count in placements
        if rank_count > 1 and hasattr(placement, "dim")
    }


def get_accumulation_dtype(dtype: torch.dtype) -> torch.dtype:
    """Return the dtype for projections and averages: at least float32, as 16 bits lose accuracy."""
    return torch.promote_types(dtype, torch.float32)


def to_accumulation_dtype(tensor: Tensor) -> Tensor:
    return tensor.to(get_accumulation_dtype(tensor.dtype)) if tensor.itemsize < 4 else tensor
