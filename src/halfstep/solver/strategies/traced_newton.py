"""Polishing under `jax.jit`: Newton's method on the normal map, with Jacobians from autodiff."""

from dataclasses import dataclass
from typing import NamedTuple

from ...backend import Scalar
from ...methods.adaptive import TARGET_RATIO
from ..drivers import TRACED_FIRST_CHECKPOINT
from ..newton.normal_map import (
    LOCAL_STEP_THRESHOLD,
    NormalMapOptions,
    build_traced_linearizer,
    solve_normal_map,
)
from ..problem import Problem
from ..protocols import Action, Start, Strategy
from ..residual import CHECK_CALL_COUNT, get_tolerance
from .restarts import Decision, View, get_scaling_factors, propose_restart


class TracedNewtonState(NamedTuple):
    next_iteration: Scalar
    attempt_count: Scalar = 0  # of those that started far from a solution
    is_local: Scalar = False  # whether the latest attempt gained, and came close to a solution


@dataclass(frozen=True)
class TracedNewton(Strategy[Problem, TracedNewtonState]):
    max_tiny_size: int = 16  # up to it, Newton's method goes before the first step
    max_opening_steps: int = 30
    max_later_steps: int = 400

    def init_state(self, problem: Problem, start: Start) -> TracedNewtonState:
        # A step costs a factorization, so wait until the algorithm's steps have cost as much.
        first_iteration = max(TRACED_FIRST_CHECKPOINT, problem.size**2 // 200)
        return TracedNewtonState(0 if problem.size <= self.max_tiny_size else first_iteration)

    def is_due(self, checkpoint: View, state: TracedNewtonState) -> Scalar:
        is_due = (checkpoint.iterations >= state.next_iteration) | state.is_local
        return is_due & (self._get_step_limit(checkpoint) >= self.max_opening_steps // 2)

    def propose_update(
        self, checkpoint: View, state: TracedNewtonState
    ) -> tuple[Decision, TracedNewtonState]:
        problem, run, iterations = checkpoint.problem, checkpoint.state.run, checkpoint.iterations
        backend, factors, bounds = problem.backend, get_scaling_factors(checkpoint), problem.bounds
        tol, aim = get_tolerance(problem, checkpoint.options)
        is_opening = iterations == 0
        is_global = ~(is_opening | state.is_local)
        options = NormalMapOptions(
            is_smoothed=is_global & (state.attempt_count % 2 == 0) & bool(bounds),
            max_step_count=self._get_step_limit(checkpoint),
            # Without smoothing, the steps cross the kinks of the prox one by one.
            max_stalled_steps=backend.select(is_global, 30 if bounds else 120, 5),
            tol=aim * tol,
            min_x_norm=tol * checkpoint.state.criterion_state.start_size / factors.max(),
        )
        functions, best = run.subproblem.get_functions(problem, run.algorithm), run.state.best
        step_size = checkpoint.step_size / TARGET_RATIO
        bounds = bounds and (bounds[0] / factors, bounds[1] / factors)
        linearize = build_traced_linearizer(backend, functions, step_size, bounds)
        newton = solve_normal_map(backend, linearize, best, step_size, options)
        problem.counter.add_calls(newton.step_count)

        # A small residual alone may lie where V vanishes, or at a local minimum of its norm, so
        # the algorithm has its own attempt before it is moved there.
        has_gained = newton.best.residual_estimate < 0.5 * best.residual_estimate
        is_local = newton.error_estimate < LOCAL_STEP_THRESHOLD
        action = backend.select(
            has_gained & (is_local | ~is_opening), Action.RESTART, Action.CONTINUE
        )
        point = run.subproblem.to_problem(problem, newton.best)
        update = propose_restart(
            checkpoint, action, point, needs_checkpoint=True, iteration_count=newton.step_count
        )
        next_iteration = backend.maximum(2 * iterations, TRACED_FIRST_CHECKPOINT)
        return update, TracedNewtonState(
            next_iteration, state.attempt_count + is_global, has_gained & is_local
        )

    def _get_step_limit(self, checkpoint: View) -> Scalar:
        backend, iterations = checkpoint.problem.backend, checkpoint.iterations
        call_count = checkpoint.problem.counter.remaining_calls - CHECK_CALL_COUNT
        available = backend.minimum(call_count, checkpoint.options.max_iterations - iterations)
        limit = backend.select(iterations == 0, self.max_opening_steps, self.max_later_steps)
        return backend.minimum(limit, available // 2)
