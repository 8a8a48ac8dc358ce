"""The serialized format of an optimizer. Every later release must be able to load it.

Format 1 is the inner optimizer's `state_dict()`, with these additions.
Each group: `halfstep_format`, `halfstep_method`, `halfstep_inner` (a class name) and `average`.
They are in the groups because distributed checkpoints store only groups and state.
Each parameter: `lag` (anchor minus weights); `base_lag` (base minus weights) where the base is not
the anchor; `average` and `average_mass` (the sum of the points' weights) if averaging is on.

Format 2 has the same keys. Its moments on a simplex are those of centered gradients, and a
scheduler cannot enable momentum. A group loaded from format 1 keeps that format and its rules.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .tensors import get_accumulation_dtype

FORMAT_VERSION = 2


def is_format_1(group: dict[str, Any]) -> bool:
    return bool(group["halfstep_format"] == 1)


def build_metadata(method: str, inner: torch.optim.Optimizer) -> dict[str, Any]:
    return {
        "halfstep_format": FORMAT_VERSION,
        "halfstep_method": method,
        "halfstep_inner": type(inner).__name__,
    }


def require_compatible_state(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """Reject a `state_dict` that this optimizer would load and then misinterpret."""
    # PyTorch itself reports groups that differ in number.
    for own_group, group in zip(optimizer.param_groups, state_dict["param_groups"], strict=False):
        if "halfstep_format" not in group:
            raise ValueError("state_dict was not saved by a halfstep optimizer")
        if group["halfstep_format"] > FORMAT_VERSION:
            raise ValueError(
                f"state_dict has format {group['halfstep_format']}, but this release reads up to "
                f"format {FORMAT_VERSION}; upgrade halfstep"
            )
        for name in ("method", "inner"):
            actual, expected = group[f"halfstep_{name}"], own_group[f"halfstep_{name}"]
            if actual != expected:
                raise ValueError(
                    f"state_dict was saved with {name} {actual}, but this optimizer has {expected}"
                )
    for p, state in _pair_params_with_states(optimizer, state_dict):
        for name in ("lag", "average"):
            if name in state and state[name].shape != p.shape:
                raise ValueError(
                    f"state_dict is for a parameter of shape {tuple(state[name].shape)}, where "
                    f"this optimizer has one of shape {tuple(p.shape)}"
                )


def copy_loaded_tensors(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """Replace the loaded tensors with copies that have their parameters' memory layout.

    PyTorch's `load_state_dict` aliases the source tensors, and rounds an average to the dtype of
    a 16-bit parameter. Its fused kernels misread a buffer whose strides are not the parameter's.
    """
    for p, saved_state in _pair_params_with_states(optimizer, state_dict):
        state = optimizer.state.get(p, {})
        for name, value in state.items():
            if name == "average":
                state[name] = torch.empty_like(p, dtype=get_accumulation_dtype(p.dtype)).copy_(
                    saved_state[name]
                )
            elif name == "average_mass":
                state[name] = saved_state[name].to(
                    p.device, get_accumulation_dtype(p.dtype), copy=True
                )
            elif isinstance(value, Tensor):
                is_elementwise = name != "step" and value.shape == p.shape
                state[name] = torch.empty_like(p).copy_(value) if is_elementwise else value.clone()


def _pair_params_with_states(
    optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]
) -> Iterator[tuple[Tensor, dict[str, Any]]]:
    # PyTorch itself reports groups that differ in number or length.
    for group, saved_group in zip(optimizer.param_groups, state_dict["param_groups"], strict=False):
        for p, key in zip(group["params"], saved_group["params"], strict=False):
            yield p, state_dict["state"].get(key, {})
