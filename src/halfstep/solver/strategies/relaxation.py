"""Solve without a set that is inactive, such as a large ball.

A set couples its entries, so they share a scaling factor and have a dense block in Newton's
system. But at a point of its interior its normal cone is zero, so a solution without it that lies
in its interior is a solution with it, and has the same certificate.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...backend import Array, build_layout, to_numpy
from ...linalg import build_nonzero_probe
from ...sets import Box
from ..controller import Controller
from ..drivers import run_eager
from ..loop import Point, ProblemFunctions
from ..options import Options
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from ..residual import ResidualCriterion, ResidualState
from ..result import Scales
from ..status import Reason
from ..subproblems import ScaledProblem
from .newton_polish import NewtonPolishState
from .restarts import Decision, View, has_budget, propose_restart

INTERIOR_MARGIN = 1e-3  # relative to each entry: beyond the probes of the termination test
UNBOUNDED_PROBE = 1e30  # a bound beyond it is infinite


@dataclass(frozen=True)
class InteriorRelaxation(Strategy[Problem, float]):
    """Its state is the earliest iteration of the next attempt."""

    build_controller: Callable[[Problem, ScaledProblem], Controller[Problem, ResidualState]]
    first_iteration: int = 32  # earlier steps show too little of the rate
    min_remaining_iterations: int = 100  # a shorter run gains nothing from rescaling
    backoff_factor: int = 8  # of the iteration count, until the next attempt
    # Of an attempt's iterations to the run's. It bounds the waste where the set is active.
    max_iteration_ratio: int = 200

    def init_state(self, problem: Problem, start: Start) -> float:
        is_eligible = problem.is_set and not problem.bounds and problem.backend.xp is np
        return self.first_iteration if is_eligible and _find_coupled(problem).any() else math.inf

    def is_due(self, checkpoint: View, state: float) -> bool:
        is_slow = checkpoint.remaining_iterations > self.min_remaining_iterations
        if not (checkpoint.iterations >= state and is_slow and has_budget(checkpoint)):
            return False
        return _is_interior(checkpoint.problem, checkpoint.candidate.x)

    def propose_update(self, checkpoint: View, state: float) -> tuple[Decision, float]:
        problem, options, iterations = checkpoint.problem, checkpoint.options, checkpoint.iterations
        relaxed, subproblem = _relax_problem(problem, checkpoint.candidate.x), ScaledProblem()
        controller = self.build_controller(relaxed, subproblem)
        strategies = _ExitDetection(problem), *controller.strategies
        criterion_state, report_step = checkpoint.state.criterion_state, options.report_step
        criterion = _RelaxedCriterion(original_start=criterion_state.start_x)
        controller = replace(controller, criterion=criterion, strategies=strategies)

        def report_progress(progress: Any) -> bool:
            assert report_step
            return report_step(problem.project(progress.x), progress.residual)

        relaxed_options = replace(
            options,
            max_iterations=min(
                options.max_iterations - iterations, self.max_iteration_ratio * iterations
            ),
            scales=Scales(None, criterion_state.start_size, options.x_scale),
            callback=report_progress if options.callback or options.progress else None,
            progress=False,
            verbose=False,
        )
        outcome = run_eager(controller, relaxed, subproblem, relaxed_options).state
        certificate, count = outcome.certificate, outcome.run.state.iterations
        point = problem.project(certificate.point.x)
        next_iteration = self.backoff_factor * (iterations + count)
        is_final = outcome.reason in (Reason.CONVERGED, Reason.INTERRUPTED)
        if is_final and _is_interior(problem, certificate.point.x):
            evaluation = certificate._replace(point=point, reason=outcome.reason), criterion_state
            return Update(evaluation=evaluation, iteration_count=count), next_iteration
        if outcome.reason == Reason.INTERRUPTED:
            return Update(Action.TERMINATE, outcome.reason, iteration_count=count), next_iteration
        if problem.counter.has_call_budget(1):
            update = propose_restart(checkpoint, Action.RESTART, point, iteration_count=count)
            assert update.point
            best_estimate = checkpoint.state.run.state.best.residual_estimate
            if update.point.residual_estimate < best_estimate / 2:
                return update, next_iteration
        return Update(iteration_count=count), next_iteration


@dataclass(frozen=True)
class _RelaxedCriterion(ResidualCriterion):
    original_start: Array = None  # V may have underflowed before the relaxed run begins

    def init_state(self, problem: Problem, options: Options) -> tuple[Point, ResidualState]:
        start, state = super().init_state(problem, options)
        return start, state._replace(start_x=self.original_start)

    def export_point(self, checkpoint: View) -> Array:
        """The callback receives the packed point, and projects it on the original set."""
        return checkpoint.candidate.x


@dataclass(frozen=True)
class _ExitDetection(Strategy[Problem, None]):
    """Ends the relaxed run once its best point has left the original set.

    It also ends a run that stays slow after Newton's method: the relaxed problem may have no
    solution, and its iterates then take any number of steps to reach the boundary.
    """

    can_recover = True

    original: Problem

    def init_state(self, problem: Problem, start: Start) -> None:
        return None

    def is_due(self, checkpoint: View, state: None) -> bool:
        polish = checkpoint.get_strategy_state(NewtonPolishState)
        has_failed = polish and polish.factorization_iteration and checkpoint.is_slow
        return bool(has_failed) or not _is_interior(self.original, checkpoint.candidate.x)

    def propose_update(self, checkpoint: View, state: None) -> tuple[Decision, None]:
        return Update(Action.TERMINATE, Reason.NO_PROGRESS), state


def _find_coupled(problem: Problem) -> Array:
    return np.bincount(problem.block_indices)[problem.block_indices] > 1


def _is_interior(problem: Problem, x: Array) -> bool:
    """Return whether the projection leaves the coupled entries of points around x unchanged."""
    is_coupled = _find_coupled(problem)
    # An entry that is zero moves too, or a face of the set would pass for its interior.
    sizes = np.where(x == 0, INTERIOR_MARGIN * abs(x[is_coupled]).max() or 1e-30, abs(x))
    step = problem.backend.asarray(INTERIOR_MARGIN * sizes * build_nonzero_probe(len(x)))
    return all((problem.project(z).x == z)[is_coupled].all() for z in (x, x + step, x - step))


def _relax_problem(problem: Problem, x: Array) -> Problem:
    """Return the problem from x, on the box of the entries that are blocks by themselves."""
    is_coupled, original, bounds = _find_coupled(problem), problem.functions, []
    for sign in -1, 1:
        probe = problem.backend.asarray(np.where(is_coupled, x, sign * UNBOUNDED_PROBE))
        bound = problem.project(probe).x
        bounds.append(np.where(is_coupled | (bound == probe), sign * np.inf, bound).astype(x.dtype))
    geometry, tiny = Box(*bounds).bind(build_layout("x0", x)[0]), problem.backend.tiny

    def evaluate_in_domain(z: Array) -> Array:
        return original.operator(original.prox(z, tiny))

    # A user's function is called only in the domain. A stored matrix is defined everywhere.
    affine, jacobian = problem.source.affine, problem.source.jacobian
    operator = original.operator if affine and affine.cost else evaluate_in_domain
    functions = ProblemFunctions(operator, geometry.prox, geometry.residual)

    def evaluate_jacobian(z: Any, *args: Any) -> Any:
        assert jacobian
        inside = problem.project(problem.backend.asarray(to_numpy(layout.pack("x", z)))).x
        return jacobian(problem.source.export_point(inside), *args)

    layout = problem.source.layout
    source = replace(
        problem.source,
        geometry=geometry,
        jacobian=jacobian and evaluate_jacobian,
        step_backend=problem.backend,
        step_functions=functions,
        players=None,  # the original problem's second-order test follows
    )
    fields: dict[str, Any] = {
        "bounds": geometry.bounds,
        "block_indices": None,
        "is_separable": True,
    }
    return replace(problem, source=source, functions=functions, x0=x, **fields)
