"""Tensors inside the transforms of `torch.func`. PyTorch is never imported.

There every tensor is a wrapper without storage, and `requires_grad_` is forbidden. This module
holds all uses of PyTorch's private interface to those wrappers.
"""

import sys
from collections.abc import Callable
from typing import Any


def is_transform_active() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch._C._are_functorch_transforms_active())


def is_nested_in_forward_mode() -> bool:
    """Whether `jvp` or `jacfwd` is differentiating another derivative, as in `hessian`."""
    interpreters = sys.modules["torch"]._C._functorch.get_interpreter_stack() or ()
    names = [interpreter.key().name for interpreter in interpreters]
    return "Jvp" in [name for name in names if name != "Vmap"][:-1]


def is_wrapped(value: Any) -> bool:
    """Whether a value is a tensor that a transform tracks, or tracked until it returned."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(value))


def reject_batched_tensor(value: Any) -> None:
    if _find_batched_wrapper(value) is not None:
        raise TypeError(
            "a solve cannot run under torch.vmap, because its control flow depends on values. "
            "Stack the problems into one, with an x0 of shape (batch, n) and sets with axis=1, "
            "or use a Python loop or jax.vmap"
        )


def read_wrapped_tensor(tensor: Any) -> Any:
    """Return the values of a tensor as a NumPy array, while a transform is active."""
    torch = sys.modules["torch"]
    reject_batched_tensor(tensor)
    with torch._C._DisableFuncTorch():
        return torch.func.debug_unwrap(tensor).detach().cpu().to_dense().numpy()


def map_over_batch(function: Callable[[Any], Any], tensor: Any) -> Any:
    """Return function(tensor). A batch of `jacrev` or `jacfwd` is mapped in a Python loop."""
    if (batched := _find_batched_wrapper(tensor)) is None:
        return function(tensor)
    torch = sys.modules["torch"]
    functorch = torch._C._functorch
    level, axis = functorch.maybe_get_level(batched), functorch.maybe_get_bdim(batched)
    members = functorch.get_unwrapped(batched).unbind(axis)
    results = torch.stack([map_over_batch(function, member) for member in members])
    # The results are constants, so the wrappers of the transforms above the batch are dropped.
    while functorch.is_gradtrackingtensor(results):
        results = functorch.get_unwrapped(results)
    return functorch._add_batch_dim(results, 0, level)


def _find_batched_wrapper(value: Any) -> Any:
    while is_wrapped(value):
        functorch = sys.modules["torch"]._C._functorch
        if functorch.is_batchedtensor(value):
            return value
        value = functorch.get_unwrapped(value)
    return None
