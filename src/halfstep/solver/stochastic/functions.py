"""The problem as the stochastic algorithms see it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, Backend, Scalar
from ..loop import Algorithm
from ..options import DEFAULT_MAX_ITERATIONS, Options
from ..problem import Problem
from ..strategies.compilation import MAX_DEFERRED_SIZE
from ..subproblems import UnscaledProblem

# Compiling the steps takes as long as 100,000 calls in NumPy, but later solves reuse the code.
MAX_UNCOMPILED_CALL_COUNT = 10_000


class StochasticFunctions(NamedTuple):
    operator: Callable[..., Array]  # of x and a draw index
    prox: Callable[[Array, Scalar], Array]
    # The prox of a separable penalty, for a step size in each entry. None for a set.
    metric_prox: Callable[[Array, Array], Array] | None
    block_indices: Array  # of the entries that the prox couples; None on a box
    softmax: Callable[[Array], Array] | None  # maps logits to the domain, if that has a simplex
    call_budget: Scalar  # the expected length of the run, which bounds the preconditioner's cost


@dataclass(frozen=True)
class StochasticProblem(UnscaledProblem):
    softmax: Any
    call_budget: Scalar

    def get_functions(self, problem: Problem, algorithm: Algorithm[Any, Any]) -> Any:
        operator, prox, _ = problem.get_step_functions(algorithm.backend)
        has_metric = problem.is_separable and not problem.is_set
        metric_prox: Any = problem.get_metric_prox(algorithm.backend) if has_metric else None
        return StochasticFunctions(
            operator, prox, metric_prox, problem.block_indices, self.softmax, self.call_budget
        )


def build_stochastic_problem(problem: Problem, options: Options) -> StochasticProblem:
    call_budget = min(options.max_calls, options.max_iterations)
    call_budget = call_budget if call_budget < math.inf else DEFAULT_MAX_ITERATIONS
    source, softmax = problem.source, None
    if (mirror := source.geometry.mirror) and problem.is_set and not problem.dual_size:

        def compute_softmax(logits: Array) -> Array:
            return mirror.primal(mirror.prox(logits, 1.0))

        softmax = compute_softmax
        if source.step_backend.is_compiled:
            _, (traced,) = source.step_backend.trace_functions((softmax, source.packed_x0))
            traced = traced.detach_constants()
            is_compiled = select_step_backend(problem, call_budget).is_compiled
            softmax = traced if is_compiled else traced.run_on_host
    return StochasticProblem(softmax, float(call_budget))


def select_step_backend(problem: Problem, call_budget: Scalar) -> Backend:
    """A short run on a small JAX problem takes its steps in NumPy, around the compiled operator."""
    is_short = call_budget <= MAX_UNCOMPILED_CALL_COUNT and problem.size <= MAX_DEFERRED_SIZE
    return problem.backend if is_short and problem.backend.xp is np else problem.source.step_backend
