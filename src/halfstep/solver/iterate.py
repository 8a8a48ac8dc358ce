"""The bare steps, for a user's own loop."""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Tree
from ..methods import Method
from ..methods.schedules import build_schedule
from .building import ProblemStatement, build_problem
from .counter import CallCounter
from .loop import NO_TARGET, Chunk
from .method_selection import select_method
from .problem import Problem
from .residual.start import choose_cautious_step_size
from .stochastic import generate_stochastic_iterates
from .strategies.restarts import build_default_algorithm


class Iterate(NamedTuple):
    """The states after step t, in the structure of x0."""

    base: Tree  # X_{t+1}
    leading: Tree  # X_{t+1/2}, which is X_t for FB


def iterate(
    operator: Any,
    x0: Tree,
    *,
    args: Any = (),
    domain: Any = None,
    penalty: Any = None,
    method: str | Method = "auto",
    step_size: float | Callable[[int], float] | None = None,
    rng: Any = None,
) -> Iterator[Iterate]:
    """Yield the states of a method indefinitely, for use in your own loop.

    There is no termination test. Operator calls are spent on the steps alone, and nothing is
    compiled or cached, so the operator may change between steps. Under noise a step is one sample,
    and a few steps also estimate the operator's Lipschitz constant.

    Args:
        operator: V, as for `solve`.
        x0: The starting point, which is projected on the domain.
        args: Extra arguments for the operator.
        domain: The set X. None is the whole space.
        penalty: A convex term that is handled by its prox.
        method: A method's name or object.
        step_size: A number, or a function of t = 1, 2, ... Without `method`, it selects PEG.
        rng: A seed or generator for a `Stochastic` or `FiniteSum` operator.

    Returns:
        An infinite iterator of `Iterate`. For the default method, `leading` is the latest point
            evaluated, and `base` is the point that `solve` would return.

    Examples:
        >>> import halfstep as hs
        >>> states = hs.iterate(lambda x: x - 4, [0], method="fb", step_size=0.5)
        >>> [next(states).base.item() for _ in range(3)]
        [2.0, 3.0, 3.5]
    """
    statement = ProblemStatement(operator, x0, args, domain, penalty)
    problem = build_problem(statement, CallCounter(), rng)
    if (selected := select_method(problem, method, step_size)) is not None:
        states = _generate_method_iterates(problem, selected, build_schedule(step_size))
    elif problem.is_stochastic:
        states = generate_stochastic_iterates(problem)
    else:
        states = _generate_default_iterates(problem)
    return (Iterate(*map(problem.source.export_point, state)) for state in states)


def _generate_method_iterates(
    problem: Problem, method: Method, schedule: Callable[[int], float]
) -> Iterator[tuple[Array, Array]]:
    def operator(x: Array) -> Array:
        sample_index = (problem.counter.calls + 1,) if problem.is_stochastic else ()
        return problem.evaluate(x, *sample_index)

    prox = problem.functions.prox
    state = method.init(operator, prox, problem.project(problem.x0).x, schedule(1))
    for t in count(1):
        state = method.step(operator, prox, state, schedule(t))
        yield state.base, state.leading


def _generate_default_iterates(problem: Problem) -> Iterator[tuple[Array, Array]]:
    start, functions = problem.project(problem.x0), problem.functions
    start = start._replace(operator_value=problem.evaluate(start.x))
    yield start.x, start.x
    algorithm = build_default_algorithm(problem, problem.backend)
    state = algorithm.init_state(functions, start, choose_cautious_step_size(problem, start))
    while True:
        leading = functions.prox(state.inner.prox_input, state.inner.step_size)
        with np.errstate(all="ignore"):
            state = algorithm.take_step(functions, state, Chunk(math.inf, NO_TARGET, math.inf))
        yield state.best.x, leading
