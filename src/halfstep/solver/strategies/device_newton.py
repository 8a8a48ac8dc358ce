"""Polishing on an accelerator: Newton's method on the normal map of a box, with no host copy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...linalg import cost_model
from ...methods.adaptive import TARGET_RATIO
from ..newton import device
from ..newton.normal_map import NormalMapOptions, solve_normal_map
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from ..residual import CHECK_CALL_COUNT, get_tolerance, measure_residual
from ..subproblems import ScaledProblem
from .restarts import Decision, View, get_scaling_factors, has_budget, propose_restart


class DeviceNewtonState(NamedTuple):
    factorization_step_count: float  # first-order steps that cost as much as one attempt
    next_iteration: float = 0
    has_failed: bool = False  # until then, the CPU's polishing waits


@dataclass(frozen=True)
class DeviceNewton(Strategy[Problem, DeviceNewtonState]):
    """It factorizes once the steps have cost half as much, and uses Krylov solves before that."""

    label = "Newton's method"

    first_iteration: int = 64  # earlier steps show too little of the rate
    factorization_count: int = 12  # in a typical attempt
    min_krylov_remaining_iterations: int = 300
    backoff_factor: int = 4  # of the iteration count, until the next attempt
    max_step_count: int = 100
    max_stalled_factorizations: int = 15
    max_stalled_krylov_solves: int = 8
    acceptance_factor: float = 0.5  # the reduction of the residual that restarts the steps

    def init_state(self, problem: Problem, start: Start) -> DeviceNewtonState:
        if not device.can_factorize_on_device(problem):
            return DeviceNewtonState(math.inf)
        seconds = self.factorization_count * cost_model.estimate_device_lu_seconds(problem.size)
        return DeviceNewtonState(seconds / device.estimate_device_step_seconds(problem))

    def is_due(self, checkpoint: View, state: DeviceNewtonState) -> bool:
        iterations, cost = checkpoint.iterations, state.factorization_step_count
        is_long = checkpoint.remaining_iterations > min(cost, self.min_krylov_remaining_iterations)
        is_due = is_long and iterations >= self.first_iteration
        is_due |= checkpoint.options.starts_with_newton and not iterations
        return bool(is_due and iterations >= state.next_iteration and has_budget(checkpoint, 8))

    def propose_update(
        self, checkpoint: View, state: DeviceNewtonState
    ) -> tuple[Decision, DeviceNewtonState]:
        problem, iterations = checkpoint.problem, checkpoint.iterations
        factors, cost = get_scaling_factors(checkpoint), state.factorization_step_count
        is_direct = iterations >= cost / 2 or (not iterations and cost < math.inf)
        point, _, entries = measure_residual(problem, checkpoint.candidate)
        residual, scaled = problem.norm(factors * entries), ScaledProblem(factors)
        tol, aim = get_tolerance(problem, checkpoint.options)
        start_size = checkpoint.state.criterion_state.start_size
        options = NormalMapOptions(
            is_smoothed=True,
            max_step_count=self.max_step_count,
            max_stalled_steps=(
                self.max_stalled_factorizations if is_direct else self.max_stalled_krylov_solves
            ),
            tol=aim * tol,
            min_x_norm=tol * start_size / float(factors.max()) + problem.backend.tiny,
            has_budget=lambda: has_budget(checkpoint, 4 * CHECK_CALL_COUNT),
        )
        step_size = checkpoint.step_size / TARGET_RATIO
        max_matvec_count = 0 if is_direct else self.backoff_factor * iterations + 100
        linearize = device.build_box_linearizer(problem, factors, step_size, max_matvec_count)
        start = scaled.to_subproblem(point)._replace(residual_estimate=residual)
        best = solve_normal_map(problem.backend, linearize, start, step_size, options).best

        has_gained = best.residual_estimate < self.acceptance_factor * residual
        next_iteration = max(1, self.backoff_factor * iterations)
        state = DeviceNewtonState(
            cost,
            next_iteration if is_direct else min(next_iteration, cost / 2),
            state.has_failed or not has_gained,
        )
        if not has_gained:
            return Update(), state
        point = scaled.to_problem(problem, best)
        return propose_restart(checkpoint, Action.RESTART, point, needs_checkpoint=True), state
