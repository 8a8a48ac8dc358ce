"""The default method for an exact operator: its algorithm, criterion and strategies."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..backend import to_numpy
from ..backend.segments import compute_block_means
from .building import move_steps_to_numpy
from .controller import Controller
from .curvature import add_curvature_message, build_curvature_strategies
from .drivers import Outcome, run_solver
from .newton.device import is_box_on_device
from .options import Options
from .problem import Problem
from .protocols import Strategy
from .residual import ResidualCriterion, ResidualState, has_traced_jacobian
from .residual.reporting import build_residual_result
from .result import Result
from .strategies.bilinearity import BilinearitySwitch
from .strategies.cold_restart import ColdRestart
from .strategies.compilation import MAX_DEFERRED_SIZE, DeferredCompilation
from .strategies.device_newton import DeviceNewton
from .strategies.differences import DifferenceRefinement
from .strategies.infeasibility import InfeasibilityDetection
from .strategies.newton_polish import NewtonPolish
from .strategies.pivoting import LemkePivoting
from .strategies.polish_cost import PolishCostEstimation
from .strategies.relaxation import InteriorRelaxation
from .strategies.rescaling import Rescaling
from .strategies.restarts import build_default_algorithm
from .strategies.traced_newton import TracedNewton
from .subproblems import ScaledProblem

type InfeasibilityTest = Callable[..., bool | None]


def solve_with_default(
    problem: Problem, options: Options, is_infeasible: InfeasibilityTest
) -> Result:
    problem = move_steps_to_numpy(problem)
    subproblem = build_scaled_problem(problem, options)
    controller = build_default_controller(problem, subproblem, is_infeasible)
    if problem.backend.is_compiled and options.scales and options.scales.units is not None:
        # A step size in an earlier solve's scaling means nothing without that scaling.
        options = replace(options, scales=options.scales._replace(step_size=None, units=None))
    footprint = 4 * problem.size * (controller.algorithm.memory_size + min(problem.size, 1024))  # type: ignore[attr-defined]
    outcome = run_solver(controller, problem, subproblem, options, footprint)
    result = build_default_result(problem, options, outcome)
    return add_curvature_message(result, problem, outcome.state)


def build_default_controller(
    problem: Problem, subproblem: ScaledProblem, is_infeasible: InfeasibilityTest
) -> Controller[Problem, ResidualState]:
    """Only the strategies differ under `jax.jit`, where those that need Python are left out."""
    strategies: list[Strategy[Problem, Any]] = []
    backend, uses_autodiff = problem.source.step_backend, has_traced_jacobian(problem)
    if is_box_on_device(problem):
        strategies.append(DeviceNewton())
    if not problem.backend.is_compiled:
        strategies += [
            LemkePivoting(),
            DifferenceRefinement(),
            InfeasibilityDetection(is_infeasible),
            ColdRestart(subproblem),
            InteriorRelaxation(partial(build_default_controller, is_infeasible=_assume_feasible)),
            PolishCostEstimation(),
            BilinearitySwitch(),
            NewtonPolish(),
        ]
    elif uses_autodiff:
        strategies.append(TracedNewton())
    if problem.is_separable:
        # A traced solve has too few checkpoints to predict its rate, so each of them rescales.
        traced = Rescaling(min_remaining_iterations=-1, interval_factor=1.9)
        strategies.append(traced if problem.backend.is_compiled else Rescaling())
    if backend is not problem.backend and problem.size <= MAX_DEFERRED_SIZE:
        backend = problem.backend
        strategies.append(DeferredCompilation())
    strategies += build_curvature_strategies(problem, can_restart=True)
    algorithm = build_default_algorithm(problem, backend)
    return Controller(algorithm, ResidualCriterion(uses_autodiff), tuple(strategies))


def _assume_feasible(x: Any, **limits: Any) -> bool:
    """The infeasibility test of a relaxation, whose original problem has its own."""
    return False


def build_scaled_problem(problem: Problem, options: Options) -> ScaledProblem:
    """Return the first run's subproblem, in the scaling of the warm start if that fits."""
    if problem.backend.is_compiled:
        return ScaledProblem(problem.backend.xp.ones_like(problem.x0))
    inexact = problem.source.oracle.build_incremental_evaluator()

    def evaluate_inexactly(x: Any) -> Any:
        problem.counter.add_calls()
        return inexact and inexact(x)

    subproblem = ScaledProblem(inexact_operator=evaluate_inexactly if inexact else None)
    factors = options.scales.units if options.scales else None
    if factors is None or factors.shape != (problem.size,):
        return subproblem
    factors, blocks = to_numpy(factors), problem.block_indices
    # An earlier solve's domain may have had other blocks.
    if blocks is not None and not np.array_equal(compute_block_means(factors, blocks), factors):
        return subproblem
    factors = problem.backend.asarray(factors)
    return subproblem.with_factors(problem, factors, factors)


def build_default_result(
    problem: Problem, options: Options, outcome: Outcome[Problem, ResidualState]
) -> Result:
    """Record the step size and the scaling, which a warm start carries over."""
    run = outcome.state.run
    step_size, factors = run.get_step_size(), getattr(run.subproblem, "factors", None)
    if problem.backend.is_compiled:
        step_size, factors = step_size * factors.min() ** 2, None  # type: ignore[union-attr]
    else:
        previous = options.scales.step_size if options.scales else None
        step_size = float(step_size) if run.state.iterations else previous
        factors = None if factors is None else to_numpy(factors)
    return build_residual_result(problem, options, outcome, "best", step_size, factors)
