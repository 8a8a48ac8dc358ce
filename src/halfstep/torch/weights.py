"""Temporarily replace a model's weights with the base or the averaged weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .domain import Block
from .tensors import get_local_tensor, is_distributed

States = Mapping[Tensor, dict[str, Any]]


def load_base_weights(states: States, blocks: list[Block]) -> None:
    for p, state in states.items():
        if "lag" in state:
            get_local_tensor(p).add_(
                get_local_tensor(state["base_lag" if "base_lag" in state else "lag"])
            )
    for block in blocks:
        state = states.get(block.params[0], {})
        # Rounding can make the base infeasible. Only OptimisticGradient's is so by design.
        if "lag" in state and "base_lag" not in state:
            block.project_in_place()


def load_averaged_weights(states: States, blocks: list[Block]) -> None:
    for p, state in states.items():
        if state.get("average_mass"):
            get_local_tensor(p).copy_(get_local_tensor(state["average"]))
    for block in blocks:
        if states.get(block.params[0], {}).get("average_mass"):
            block.project_in_place()


@contextmanager
def restore_on_exit(params: list[Tensor], model: torch.nn.Module | None) -> Iterator[None]:
    """Restore the parameters and the model's buffers by copying, since arithmetic would round."""
    if model is None and any(map(is_distributed, params)):
        raise ValueError("under FSDP2, pass the model, so that its gathered weights are refreshed")
    _drop_cached_weights(model)
    tensors = params if model is None else [*params, *model.buffers()]
    originals = [get_local_tensor(tensor).detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        _drop_cached_weights(model)
        with torch.no_grad():
            for tensor, original in zip(tensors, originals, strict=True):
                get_local_tensor(tensor).copy_(original)


def _drop_cached_weights(model: torch.nn.Module | None) -> None:
    """Autocast and FSDP2 each cache copies of the weights, which would become stale."""
    torch.clear_autocast_cache()
    for module in () if model is None else model.modules():
        if reshard := getattr(module, "reshard", None):
            reshard()
