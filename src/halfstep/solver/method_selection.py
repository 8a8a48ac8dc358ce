"""Validate `method` and `step_size`, and return the method that they select."""

from dataclasses import replace
from typing import Any

from ..methods import METHODS, Bregman, Method, get_traits
from .problem import Problem


def is_newton(method: Any) -> bool:
    """Return whether `method` asks for the default with Newton steps from the first iteration."""
    return isinstance(method, str) and method.lower() == "newton"


def _validate_newton(problem: Problem, step_size: Any) -> None:
    if step_size is not None:
        raise ValueError("method='newton' finds its own steps; leave step_size out")
    if problem.is_stochastic:
        raise ValueError("method='newton' needs an exact operator: noise would set its Jacobian")


def select_method(problem: Problem, method: Any, step_size: Any) -> Method | None:
    """Return the method to run, or None for the default."""
    if isinstance(method, str):
        name = method.lower()
        if name == "auto" and step_size is None:
            return None
        if is_newton(method):
            _validate_newton(problem, step_size)
            return None
        if name != "auto" and name not in METHODS:
            names = ", ".join(map(repr, ["auto", "newton", *METHODS]))
            raise ValueError(f"method must be one of {names}, or a method object; got {method!r}")
        selected = METHODS.get(name, METHODS["peg"])
    elif isinstance(method, type) or not (hasattr(method, "init") and hasattr(method, "step")):
        raise TypeError(f"method must be a name or an instance with init and step, got {method!r}")
    else:
        selected = method
    traits = get_traits(selected)
    if step_size is None and not traits.is_adaptive:
        raise ValueError(f"method={method!r} needs a step_size; method='auto' finds its own")
    if step_size is not None and traits.is_adaptive:
        raise ValueError(f"method={method!r} finds its own steps; leave step_size out")
    if problem.is_stochastic and traits.stochastic_point is None:
        raise ValueError(f"method={method!r} needs an exact operator: noise would set its steps")
    if isinstance(selected, Bregman):
        if problem.source.geometry.mirror is None:
            raise ValueError(
                f"method={method!r} takes entropy steps, so the domain must be a Simplex or a "
                "Product with one, without a penalty on it; elsewhere use 'eg' or 'peg'"
            )
        return replace(selected, mirror=problem.source.geometry.mirror)
    return selected
