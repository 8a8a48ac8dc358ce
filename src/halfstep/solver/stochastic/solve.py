"""The entry points of the stochastic default, for `solve` and `iterate`."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np

from ...backend import Array, Scalar
from ..controller import Controller
from ..drivers import run_solver
from ..loop import NO_TARGET, Chunk, advance
from ..options import Options, build_options
from ..problem import Problem
from ..result import Scales
from ..stall import StallDetector
from ..status import Reason
from .algorithm import StochasticPEG
from .base import StochasticAlgorithm, Trend
from .criterion import (
    ResidualEstimate,
    SequentialTestState,
    StatisticalCriterion,
    count_reserved_calls,
)
from .diagonal_scaling import DiagonalScaling
from .dual_scaling import DualScaling
from .entropy import EntropySteps
from .functions import StochasticProblem, build_stochastic_problem, select_step_backend
from .newton import StochasticNewton
from .result import NoisyResult
from .settings import NEWTON


def build_algorithm(problem: Problem, subproblem: StochasticProblem) -> StochasticAlgorithm[Any]:
    """Stack the layers that can apply to the problem."""
    backend, size = select_step_backend(problem, subproblem.call_budget), problem.size
    algorithm: StochasticAlgorithm[Any] = StochasticPEG(backend)
    if size <= min(NEWTON.max_size, subproblem.call_budget / NEWTON.min_jacobian_count - 1):
        algorithm = StochasticNewton(backend, algorithm)
    if problem.is_separable and size > 1:
        algorithm = DiagonalScaling(backend, algorithm)
    if subproblem.softmax:
        algorithm = EntropySteps(backend, algorithm)
    return DualScaling(backend, algorithm, problem.dual_size) if problem.dual_size else algorithm


def build_stochastic_controller(
    problem: Problem, subproblem: StochasticProblem, options: Options
) -> Controller[Problem, SequentialTestState]:
    """The residual estimates are noisy, so a run is never declared stalled."""
    criterion = StatisticalCriterion(count_reserved_calls(options.max_calls))
    algorithm = build_algorithm(problem, subproblem)
    return Controller(algorithm, criterion, stall_detector=StallDetector(None))


def solve_stochastic(problem: Problem, options: Options) -> NoisyResult:
    backend, subproblem = problem.backend, build_stochastic_problem(problem, options)
    controller = build_stochastic_controller(problem, subproblem, options)
    min_calls = 2 * controller.algorithm.calls_per_step  # a traced solve always initializes
    if backend.is_compiled and options.max_calls < min_calls:
        raise ValueError(
            f"max_calls must be at least {min_calls} under jax.jit or jax.vmap, "
            f"got {options.max_calls}"
        )
    outcome = run_solver(controller, problem, subproblem, options)

    certificate, state = outcome.state.certificate, outcome.state.criterion_state
    # After a second Ctrl-C the certificate is empty, and `latest` belongs to an earlier point.
    is_measured = certificate.residual == certificate.residual
    latest = backend.select(is_measured, state.latest, ResidualEstimate())
    reason = outcome.state.reason
    is_at_limit = (reason >= Reason.MAX_ITERATIONS) & (reason <= Reason.MAX_TIME)
    reason = backend.select(is_at_limit & (state.trend == Trend.DIVERGING), Reason.DIVERGED, reason)
    has_failed = (reason == Reason.DIVERGED) | (reason == Reason.NON_FINITE)
    errors = state.standard_error * backend.select(has_failed, math.nan, 1.0)
    result = outcome._replace(state=outcome.state._replace(reason=reason)).build_result(
        problem.source.export_point(certificate.point.x),
        "average",
        scales=Scales(None, state.start_size, options.x_scale),
    )
    return NoisyResult(
        **vars(result),
        **dict(zip(latest._fields[:4], latest, strict=False)),
        standard_error=problem.source.export_point(errors),
        _trend=state.trend,
    )


def generate_stochastic_iterates(problem: Problem) -> Iterator[tuple[Array, Array]]:
    """Yield the candidate after each draw, and the latest point that was evaluated."""
    subproblem = build_stochastic_problem(problem, build_options())
    start = problem.project(problem.x0)
    algorithm, leading = build_algorithm(problem, subproblem), start.x
    functions = subproblem.get_functions(problem, algorithm)

    def record_point(x: Array, draw_index: Scalar) -> Array:
        nonlocal leading
        leading = x
        return problem.functions.operator(x, draw_index)

    functions = functions._replace(operator=record_point)
    state = algorithm.init_state(functions, start, math.nan)
    for t in count(1):
        with np.errstate(all="ignore"):
            state = advance(algorithm, functions, state, Chunk(t, NO_TARGET, math.inf))
            candidate = algorithm.get_candidate(functions, state)
        yield candidate.x, leading
