"""Solve with a method that the user has named."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Scalar, is_traced
from ..methods import Method, get_traits
from ..methods.schedules import build_schedule
from .algorithms.fixed_step import build_fixed_step_algorithm
from .controller import Controller
from .curvature import add_curvature_message, build_curvature_strategies
from .drivers import run_solver
from .loop import NO_TARGET, Point
from .options import Options
from .problem import Problem
from .protocols import Checkpoint, Start
from .residual import PointCriterion, ResidualCriterion, get_tolerance, has_traced_jacobian
from .residual.reporting import build_residual_result
from .result import Result, Scales
from .stall import StallDetector
from .subproblems import ScheduledProblem
from .termination import Certificate

_NO_CERTIFICATE = " A stochastic operator gives no certificate, so the residual is not measured."
_SMALLER_STEP = " A smaller step_size may help."


@dataclass(frozen=True)
class NoCriterion(PointCriterion[None]):
    """Under noise a named method spends every sample on its steps, and runs to the limit."""

    def get_reserved_call_count(self, options: Options) -> int:
        return 0

    def init_state(self, problem: Problem, options: Options) -> tuple[Point, None]:
        return self.project_start(problem), None

    def evaluate_start(
        self, checkpoint: Checkpoint[Problem, None], state: None
    ) -> tuple[Start, None]:
        problem, start = checkpoint.problem, checkpoint.candidate
        threshold = self.get_divergence_threshold(problem, problem.norm(start.x))
        return Start(start, math.nan, threshold), None

    def is_due(self, checkpoint: Checkpoint[Problem, None], state: None) -> bool:
        return False

    def evaluate_point(
        self, checkpoint: Checkpoint[Problem, None], point: Point, state: None
    ) -> tuple[Certificate, None]:
        return Certificate(point), None

    def get_target_residual(self, checkpoint: Checkpoint[Problem, None], state: None) -> Scalar:
        return NO_TARGET


def solve_with_method(
    problem: Problem, options: Options, method: Method, step_size: Any, point: str | None
) -> Result:
    backend, is_traced_solve = problem.source.step_backend, problem.backend.is_compiled
    algorithm = build_fixed_step_algorithm(
        backend.get_step_backend(), method, problem.is_stochastic, point
    )
    is_exact = get_tolerance(problem, options).tol == options.atol == 0
    criterion: PointCriterion[Any] = NoCriterion()
    if not problem.is_stochastic:
        criterion = ResidualCriterion(
            has_traced_jacobian(problem),
            is_default=False,
            is_averaged=algorithm.is_averaged,
            runs_to_limit=is_exact and options.has_limit,
        )
    strategies = build_curvature_strategies(problem, can_restart=False)
    controller = Controller(algorithm, criterion, strategies, StallDetector(None))
    subproblem = ScheduledProblem(_build_step_sizes(problem, options, step_size))
    outcome = run_solver(controller, problem, subproblem, options)

    state = outcome.state
    name = algorithm.point if is_traced_solve else algorithm.get_point_name(state.run.state)
    has_failed_step = (
        not is_traced_solve and not state.run.state.step_norm < state.divergence_threshold
    )
    suffix = _SMALLER_STEP * (has_failed_step and not get_traits(method).is_adaptive)
    if problem.is_stochastic:
        x = problem.source.export_point(state.certificate.point.x)
        scales = Scales(None, 0.0, options.x_scale)
        return outcome.build_result(x, name, scales=scales, message_suffix=suffix + _NO_CERTIFICATE)
    previous_step_size = options.scales.step_size if options.scales else None
    result = build_residual_result(
        problem, options, outcome, name, previous_step_size, None, suffix
    )
    return add_curvature_message(result, problem, state)


def _build_step_sizes(problem: Problem, options: Options, step_size: Any) -> Any:
    """Return a number or a function of t, which is traced if the solve is."""
    backend = problem.backend
    if not callable(step_size):
        return step_size if is_traced(step_size) else build_schedule(step_size)(1)
    if not backend.is_compiled:
        return build_schedule(step_size)
    try:
        return backend.trace_functions((lambda t: backend.asarray(step_size(t)), 1))[1][0]
    except TypeError:  # the schedule cannot be traced, so it is tabulated
        iterations = range(1, int(min(options.max_iterations, options.max_calls)) + 2)
        table = backend.asarray(np.fromiter(map(build_schedule(step_size), iterations), float))
        return backend.trace_functions((lambda t: table[t - 1], 1))[1][0]
