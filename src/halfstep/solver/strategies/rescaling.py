"""Rescale the variables of a slow run, so that the rows of V's Jacobian have similar norms."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...backend import NUMPY_BACKEND, Array, Scalar, to_numpy
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from ..residual import CHECK_CALL_COUNT, measure_residual
from ..subproblems import ScaledProblem
from . import equilibration
from .equilibration import MAX_PASS_COUNT, PROBE_COUNT, ProbeSite
from .restarts import (
    Decision,
    View,
    get_latest_point,
    get_scaling_factors,
    has_budget,
    propose_restart,
)


class RescalingState(NamedTuple):
    displacement: Array  # from the start, at the latest attempt
    iteration: Scalar = 0  # of the latest attempt
    rescaling_count: Scalar = 0


@dataclass(frozen=True)
class Rescaling(Strategy[Problem, RescalingState]):
    first_iteration: int = 32  # earlier steps show too little of the rate
    min_remaining_iterations: int = 20 * PROBE_COUNT  # so that the probes are a small cost
    max_rescaling_count: int = 16  # finite, so that the method's guarantee holds
    # The growth of the iteration count between attempts. Two blocks need rebalancing more often.
    interval_factor: float = 4.0
    two_block_interval_factor: float = 1.9

    def init_state(self, problem: Problem, start: Start) -> RescalingState:
        return RescalingState(0 * problem.x0 if problem.backend.is_compiled else 0.0)

    def is_due(self, checkpoint: View, state: RescalingState) -> Scalar:
        iterations, solver_state = checkpoint.iterations, checkpoint.state
        is_two_block = checkpoint.problem.split_index > 0
        factor = self.two_block_interval_factor if is_two_block else self.interval_factor
        is_due = (iterations >= self.first_iteration) & (iterations >= factor * state.iteration)
        cold_restart = solver_state.stall.cold_restart_iteration
        is_due |= (state.iteration <= cold_restart) & (cold_restart > 0)
        is_due &= checkpoint.remaining_iterations > self.min_remaining_iterations
        is_due &= state.rescaling_count < self.max_rescaling_count
        is_scalable = isinstance(solver_state.run.subproblem, ScaledProblem)
        return is_due & is_scalable & has_budget(checkpoint, 1 + PROBE_COUNT)

    def propose_update(
        self, checkpoint: View, state: RescalingState
    ) -> tuple[Decision, RescalingState]:
        problem, factors = checkpoint.problem, get_scaling_factors(checkpoint)
        point = measure_residual(problem, checkpoint.candidate).point
        displacement = get_latest_point(checkpoint).x - checkpoint.state.criterion_state.start_x
        arrays = point.x, point.operator_value, displacement, factors
        backend, functions = problem.backend, problem.functions._replace(operator=problem.evaluate)
        if not (backend.is_compiled or backend.is_accelerator):
            backend, functions = NUMPY_BACKEND, problem.get_float64_functions()
            arrays = tuple(to_numpy(array).astype(float, copy=False) for array in arrays)
        site, factors = ProbeSite(backend, functions, *arrays[:3]), arrays[3]

        guess = backend.xp.ones_like(factors)
        if problem.split_index:
            # The latest displacement alone is erratic, and the total may be mostly drift.
            latest, total = (
                equilibration.compute_primal_weights(backend, part / factors, problem.split_index)
                for part in (site.displacement - state.displacement, site.displacement)
            )
            guess = latest**0.6 * total**0.4
        affordable_count = (problem.counter.remaining_calls - 2 * CHECK_CALL_COUNT) / PROBE_COUNT
        pass_count = backend.minimum(affordable_count, 1.0 * MAX_PASS_COUNT) // 1
        changes, step_size = equilibration.equilibrate_rows(
            problem, site, factors, guess, pass_count
        )
        factors = problem.backend.asarray(factors * changes)
        is_changed = (step_size > 0) & (step_size < math.inf) & (changes != 1).any()
        is_changed &= problem.norm(factors * point.operator_value) < math.inf
        displacement = site.displacement if problem.split_index else state.displacement
        state = RescalingState(
            displacement, checkpoint.iterations, state.rescaling_count + is_changed
        )
        if not backend.is_compiled:
            if not is_changed:
                return Update(), state
            step_size = float(step_size)
        action = backend.select(is_changed, Action.RESTART_RESCALED, Action.CONTINUE)
        return propose_restart(
            checkpoint, action, point, factors=factors, step_size=step_size
        ), state
