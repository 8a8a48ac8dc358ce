"""A NumPy function as an operation of any array library, with its first derivative."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array, requires_gradient, to_numpy
from .base import Backend

Function = Callable[[Array], Array]
Derivative = Callable[[Array, Array], Array]  # (x, v) -> J(x) v, for a symmetric J


def wrap_numpy_function(backend: Backend, function: Function, derivative: Derivative) -> Function:
    """Both functions work on float64 vectors. JAX reuses compiled code while they stay equal."""
    if backend.name == "JAX":
        return _wrap_for_jax(function, derivative)

    def call_numpy(f: Callable[..., Array], *vectors: Array) -> Array:
        return backend.asarray(f(*(to_numpy(v).astype(float, copy=False) for v in vectors)))

    if backend.xp is np:
        return functools.partial(call_numpy, function)
    from .torch_arrays import CustomGradient

    evaluate, compute_vjp = (functools.partial(call_numpy, f) for f in (function, derivative))
    return lambda x: (
        CustomGradient.apply(x, evaluate, compute_vjp) if requires_gradient(x) else evaluate(x)
    )


def _wrap_for_jax(function: Function, derivative: Derivative) -> Function:
    import jax

    def call_numpy(f: Callable[..., Array], *vectors: Array) -> Array:
        # Pass raw bits: the callback's thread would round float64 unless x64 is enabled globally.
        bits = [jax.lax.bitcast_convert_type(vector, np.uint32) for vector in vectors]
        dtype, result_type = vectors[0].dtype, jax.typeof(bits[0])
        result = jax.pure_callback(
            _BitcastCallback(f, dtype), result_type, *bits, vmap_method="sequential"
        )
        return jax.lax.bitcast_convert_type(result, dtype)

    @jax.custom_jvp
    def apply_function(x: Array) -> Array:
        return call_numpy(function, x)

    @apply_function.defjvp
    def compute_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        (x,), (v,) = primals, tangents
        constant_x = jax.lax.stop_gradient(x)
        # A linear solve is the only linear operation whose transpose JAX lets the caller declare.
        output_tangent = jax.lax.custom_linear_solve(
            lambda u: u, v, lambda _, u: call_numpy(derivative, constant_x, u), symmetric=True
        )
        # Wrap again: a reference to `apply_function` from its own rule would be a cycle.
        return _wrap_for_jax(function, derivative)(x), output_tangent

    return apply_function


@dataclass(frozen=True)
class _BitcastCallback:
    function: Callable[..., Array]
    dtype: Any

    def __call__(self, *bits: Array) -> Array:
        vectors = (np.asarray(array).view(self.dtype).ravel().astype(float) for array in bits)
        return self.function(*vectors).astype(self.dtype).view(np.uint32).reshape(bits[0].shape)
