"""What the derivatives of all zero-sum matrix games share, in PyTorch and JAX."""

import sys
from collections.abc import Callable
from dataclasses import replace

from array_api_compat import is_torch_array

from ...backend import Array, detach_array, get_namespace
from ...backend.modes import use_solver_modes
from ...solver.implicit.batch import attach_batch_derivative
from .problem import Profile
from .result import GameResult


def attach_value_derivative(
    compute_value: Callable[[Array, Array, Array], Array],
    A: Array,
    profile: Profile,
    success: Array,
) -> Array:
    """Return zeros with the derivatives of the Nash equilibrium's `compute_value(A, x, y)`.

    By the envelope theorem, the first derivative is that at fixed strategies, so it is finite where
    theirs is not. The higher ones, which only JAX has, come from those of `profile`.
    """
    if is_torch_array(A):
        return attach_success(compute_value(A, *map(detach_array, profile)), success)
    compute_value = use_solver_modes()(compute_value)  # JAX calls the rule after the solve
    value_function = sys.modules["jax"].custom_jvp(compute_value)
    value_function.defjvp(
        lambda primals, tangents: (
            value_function(*primals),
            compute_value(tangents[0], *primals[1:]),
        )
    )
    return attach_success(value_function(A, *profile), success)


def attach_success(values: Array, success: Array) -> Array:
    """Return zeros with the derivatives of `values`, which are NaN without `success`."""
    zeros = get_namespace(values).zeros_like(detach_array(values))[None]
    return attach_batch_derivative(zeros, lambda _: values[None], lambda _, b: b, success)[0]


def mask_non_finite(array: Array) -> Array:
    """Replace NaN and infinity by 0, so that they do not reach the gradient of a shared input."""
    xp = get_namespace(array)
    return xp.where(xp.isfinite(array), array, 0)


def replace_solution(result: GameResult, strategies: Profile, value_change: Array) -> GameResult:
    """Return `result` with differentiable strategies, and `value_change` added to its value."""
    value = result.value + value_change
    return replace(
        result, x=strategies, strategies=strategies, value=value, payoffs=(value, -value)
    )
