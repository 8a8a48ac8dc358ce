"""Derivatives of a solution, by the implicit function theorem."""

from dataclasses import replace

from array_api_compat import is_torch_array

from ...backend import Array, Scalar
from ...methods.textbook import Operator, Prox
from ..counter import CallCounter
from ..problem import Problem
from ..result import Result


def attach_derivatives(result: Result, problem: Problem) -> Result:
    """Make result.x differentiable, if the problem depends on an array that requires a gradient."""
    is_stochastic = problem.is_stochastic
    if not (
        problem.source.has_tracers
        or (problem.source.layout.backend.has_dropped_history and not is_stochastic)
    ):
        return result
    layout, x, oracle = problem.source.bind_with_autograd(result.x)
    counter = CallCounter()

    def evaluate(x: Array) -> Array:
        counter.add_calls()
        return oracle.evaluate(x, 0) if is_stochastic else oracle.evaluate(x)

    prox = problem.source.domain.as_differentiable().bind(layout).prox
    x = make_differentiable(
        x, result.success & (not is_stochastic), evaluate, prox, problem.dual_size
    )
    added_calls = 0 if problem.source.has_tracers else counter.calls  # tracing makes no calls
    return replace(result, x=layout.unpack(x), calls=result.calls + added_calls)


def make_differentiable(
    x: Array, success: Scalar, operator: Operator, prox: Prox, dual_size: int = 0
) -> Array:
    """Return the flat solution x, now a function of whatever `operator` and `prox` depend on.

    x is a JAX array or a PyTorch tensor. Its derivatives are NaN without `success`, and where the
    solution is not isolated. The last `dual_size` entries are multipliers, which need not be.
    """
    if is_torch_array(x):
        from .torch_rule import attach_derivative
    else:
        from .jax_rule import attach_derivative
    return attach_derivative(x, success, operator, prox, dual_size)
