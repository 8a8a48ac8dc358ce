"""Derivatives of functions of one flat vector, by the vector's own library."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from .arrays import JACOBIAN_BATCH_SIZE, Array, Scalar, to_numpy
from .torch_transforms import is_transform_active


def compute_gradient(
    function: Callable[[Array], Scalar], x: Array, *, tracks_captured: bool = False
) -> Array:
    """Return the gradient at a PyTorch or JAX vector, from one backward pass.

    The result has autograd history if x requires grad, or if `tracks_captured` is true and
    `function` captures a tensor that requires grad.
    """
    if not is_torch_array(x):
        return sys.modules["jax"].grad(function)(x)
    return _run_torch_backward(function, x, None, tracks_captured)


def compute_block_gradients(
    function: Callable[[Array], Array],
    x: Array,
    output_indices: Array,
    *,
    tracks_captured: bool = False,
) -> Array:
    """Return the derivative of function(x)[output_indices[k]] in each x[k], from one call."""
    output_count = int(output_indices.max()) + 1
    if is_torch_array(x):
        with warnings.catch_warnings(action="ignore"):  # on slow batching rules
            rows = _run_torch_backward(
                function, x, x.new_ones(output_count).diag(), tracks_captured
            )
    else:
        rows = sys.modules["jax"].jacrev(function)(x)
    return rows[output_indices, np.arange(len(output_indices))]


def compute_torch_vjp(
    function: Callable[[Array], Array], x: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Return function(x) with its autograd history, and its vector-Jacobian product."""
    torch = sys.modules["torch"]
    if _needs_functional_autodiff():
        value, pull_back = torch.func.vjp(function, x)
        return value, lambda w: pull_back(w)[0]
    x = x if x.requires_grad else x.detach().requires_grad_()
    with torch.enable_grad():
        value = function(x)

    def apply_vjp(w: Array) -> Array:
        if not value.requires_grad:
            return torch.zeros_like(w)
        return _pull_back(value, x, w, materialize_grads=True)

    return value, apply_vjp


def _pull_back(output: Array, source: Array, cotangent: Array, **options: bool) -> Array:
    """Return `torch.autograd.grad` for this cotangent, and retain the graph.

    A hook supplies the cotangent, because `grad_outputs` imports SymPy, which takes longer than
    most solves.
    """
    torch = sys.modules["torch"]
    with torch.enable_grad():
        alias = output.view_as(output)
        alias.register_hook(lambda _: cotangent)
        total = alias.sum()
    return torch.autograd.grad(total, source, retain_graph=True, **options)[0]


def _needs_functional_autodiff() -> bool:
    """In these modes only `torch.func` can record a graph."""
    return is_transform_active() or bool(sys.modules["torch"].is_inference_mode_enabled())


def _run_torch_backward(
    function: Callable[[Array], Array], x: Array, cotangents: Any, tracks_captured: bool
) -> Array:
    torch = sys.modules["torch"]

    def evaluate_with_history(x: Array) -> Array:
        if not getattr(value := function(x), "requires_grad", False):
            raise ValueError(
                "the value has no autograd history: compute it from its arguments with PyTorch "
                "operations, or pass NumPy arrays to use finite differences"
            )
        return value

    if _needs_functional_autodiff():
        with torch.enable_grad():
            value, apply_vjp = compute_torch_vjp(evaluate_with_history, x)
        if cotangents is None:
            return apply_vjp(torch.ones_like(value))
        return torch.vmap(apply_vjp)(cotangents)
    tracks_captured = tracks_captured and torch.is_grad_enabled()
    with torch.enable_grad():
        leaf = x if x.requires_grad else x.detach().requires_grad_()
        value = evaluate_with_history(leaf)
        from .torch_arrays import depends_on_other_leaves

        create_graph = x.requires_grad or (
            tracks_captured and depends_on_other_leaves(value, [leaf])
        )
        # Tensors that the function closes over may have a graph, which every call traverses.
        (gradient,) = torch.autograd.grad(
            value,
            leaf,
            cotangents,
            retain_graph=True,
            create_graph=create_graph,
            is_grads_batched=cotangents is not None,
            materialize_grads=True,
        )
    return gradient


def compute_jacobian(function: Callable[[Array], Array], x: Array) -> Array | None:
    """Return `compute_library_jacobian` in float64 NumPy."""
    J = compute_library_jacobian(function, x)
    return None if J is None else to_numpy(J).astype(np.float64)


def compute_library_jacobian(function: Callable[[Array], Array], x: Array) -> Array | None:
    """Return the Jacobian in the arrays of x, or None if the function has no derivative.

    For JAX the function must be a pytree, so that its compiled code is safe to reuse.
    """
    try:
        if is_torch_array(x):
            return _compute_torch_jacobian(function, x).detach()
        return _get_jitted_jacobian()(function, x)
    except (RuntimeError, TypeError, ValueError):
        return None


def linearize_in_library(
    function: Callable[[Array], Array], x: Array
) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """Return the products with the Jacobian at x and with its transpose, in the arrays of x.

    For JAX the function must be a pytree. The library's error is raised if there is no derivative.
    """
    if not is_torch_array(x):
        jvp, vjp = _get_jitted_products()
        return functools.partial(jvp, function, x), functools.partial(vjp, function, x)
    torch = sys.modules["torch"]
    if _needs_functional_autodiff():
        _, vjp = compute_torch_vjp(lambda x: function(x.clone()), x.detach())
        return compute_torch_vjp(vjp, torch.zeros_like(x))[1], vjp
    with torch.enable_grad():
        # The backward pass is linear in its cotangent, so its own backward pass is the forward one.
        leaf, cotangent = x.detach().requires_grad_(), torch.zeros_like(x, requires_grad=True)
        value = function(leaf.clone())
        pullback = _pull_back(value, leaf, cotangent, create_graph=True)
    return (
        functools.partial(_pull_back, pullback, cotangent),
        functools.partial(_pull_back, value, leaf),
    )


def linearize_on_host(
    function: Callable[[Array], Array], x: Array
) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
    """Return the products of `linearize_in_library`, on float64 NumPy vectors."""

    def apply_on_host(product: Callable[[Array], Array], vector: Array) -> Array:
        vector = x.new_tensor(vector) if is_torch_array(x) else vector.astype(x.dtype)
        return to_numpy(product(vector)).astype(np.float64)

    jvp, vjp = linearize_in_library(function, x)
    return functools.partial(apply_on_host, jvp), functools.partial(apply_on_host, vjp)


def _compute_torch_jacobian(function: Callable[[Array], Array], x: Array) -> Array:
    torch = sys.modules["torch"]
    _, apply_vjp = compute_torch_vjp(lambda x: function(x.clone()), x.detach())
    identity = torch.eye(len(x), dtype=x.dtype, device=x.device)
    with warnings.catch_warnings(action="ignore"):  # on slow batching rules
        return torch.vmap(apply_vjp, chunk_size=JACOBIAN_BATCH_SIZE)(identity)


@functools.cache
def _get_jitted_jacobian() -> Any:
    jax = sys.modules["jax"]

    def compute_dense_jacobian(function: Callable[[Array], Array], x: Array) -> Array:
        _, compute_jvp = jax.linearize(function, x)
        return jax.lax.map(
            compute_jvp, jax.numpy.eye(len(x), dtype=x.dtype), batch_size=JACOBIAN_BATCH_SIZE
        ).T

    return jax.jit(compute_dense_jacobian)


@functools.cache
def _get_jitted_products() -> tuple[Any, Any]:
    jax = sys.modules["jax"]
    return (
        jax.jit(lambda function, x, vector: jax.jvp(function, (x,), (vector,))[1]),
        jax.jit(lambda function, x, vector: jax.vjp(function, x)[1](vector)[0]),
    )
