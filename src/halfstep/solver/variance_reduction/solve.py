"""The default method for a finite sum: epochs while they are faster, and then full passes."""

import math
import sys
from dataclasses import replace
from typing import Any

import numpy as np

from ...operators import FiniteSum
from ..building import move_steps_to_numpy
from ..default import (
    InfeasibilityTest,
    build_default_controller,
    build_default_result,
    build_scaled_problem,
)
from ..drivers import run_eager
from ..loop import ProblemFunctions
from ..options import Options
from ..problem import Problem
from ..residual import CHECK_CALL_COUNT
from ..result import Result
from .algorithm import MAX_EPOCH_PASS_COUNT, FiniteSumSubproblem, VarianceReducedEG
from .full_passes import FullPassSwitch
from .settings import SETTINGS


def should_sample_terms(problem: Problem) -> bool:
    """Return whether epochs can run, and are likely to need fewer calls than full passes."""
    operator = problem.source.operator
    if problem.backend.is_compiled or not isinstance(operator, FiniteSum):
        return False
    if problem.counter.max_calls <= 2 * (MAX_EPOCH_PASS_COUNT + CHECK_CALL_COUNT):
        return False
    if problem.size >= SETTINGS.small_dimension:
        return operator.count >= SETTINGS.min_term_count
    return operator.count >= SETTINGS.min_terms_per_unknown * problem.size


def solve_finite_sum(
    problem: Problem, options: Options, is_infeasible: InfeasibilityTest
) -> Result:
    problem = move_steps_to_numpy(problem)
    source, scaled_problem = problem.source, build_scaled_problem(problem, options)
    default = build_default_controller(problem, scaled_problem, is_infeasible)
    controller = replace(
        default,
        algorithm=VarianceReducedEG(problem.backend, source.operator.count, _draw_seed(source.rng)),
        strategies=(FullPassSwitch(default.algorithm, scaled_problem), *default.strategies),
    )
    outcome = run_eager(controller, problem, FiniteSumSubproblem(bind_terms(problem)), options)
    # The history stores integers, so only the total keeps its fraction of a pass.
    history = [(iteration, math.ceil(calls), value) for iteration, calls, value in outcome.history]
    result = build_default_result(problem, options, outcome._replace(history=history))
    return replace(result, calls=problem.counter.calls)


def bind_terms(problem: Problem) -> ProblemFunctions:
    """Return term(x, index) and the prox, on the problem's step backend."""
    source = problem.source
    term = source.operator.bind(source.layout, source.args)
    if source.step_backend.is_compiled:
        _, (traced,) = source.step_backend.trace_functions((term, source.packed_x0, 0))
        term = traced.detach_constants()
    elif convert := source.layout.backend.get_numpy_converter(problem.size):
        term = convert(term)
    return ProblemFunctions(term, source.step_functions.prox, None)


def _draw_seed(rng: Any) -> int:
    """Return a seed for NumPy, from a seed or from any library's generator."""
    if hasattr(rng, "sharding"):  # a JAX key
        rng = np.asarray(sys.modules["jax"].random.key_data(rng))
    elif hasattr(rng, "initial_seed"):  # a PyTorch generator
        rng = int(sys.modules["torch"].randint(2**31, (), generator=rng, device=rng.device))
    try:
        return int(np.random.default_rng(rng).integers(2**63))
    except (TypeError, ValueError):
        raise TypeError(f"rng must be a seed or a generator, got {rng!r}") from None
