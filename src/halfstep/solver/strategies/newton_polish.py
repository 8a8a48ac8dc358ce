"""Decide when to take Newton steps in place of first-order ones, and from which point.

Costs are estimated from sizes and not from a clock, so a solve takes the same path on every run.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..algorithms.anderson_peg import AndersonPEG
from ..drivers import MAX_CHUNKED_SIZE
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from .polish_attempt import run_attempt
from .polish_cost import FIRST_ITERATION, PolishCost
from .restarts import (
    UNACCELERATED_STEP_COUNT,
    Decision,
    View,
    get_latest_point,
    has_budget,
    propose_restart,
)


class NewtonPolishState(NamedTuple):
    factorization_iteration: float = 0  # the earliest for the next attempt by factorizations
    krylov_iteration: float = 0  # and by Krylov solves
    is_factorization_urgent: bool = False  # Krylov solves have cost as much already
    failed_estimate: float = math.inf  # the best estimate after the latest failed attempt
    is_monotone: bool = True  # as far as the latest attempt's Jacobians show
    cold_restart_iteration: int = 0  # the latest that has been acted on
    has_started: bool = False  # whether there has been an attempt
    start_residual: float = 0.0  # at x0; zero once an attempt has started there
    is_pending: bool = False  # whether the run has just been ended for an attempt


@dataclass(frozen=True)
class NewtonPolish(Strategy[Problem, NewtonPolishState]):
    """Its points are only proposals: the criterion tests them like any other."""

    label = "Newton's method"

    # The steps so far must have cost this fraction of a polish, which bounds the waste.
    cost_fraction: float = 0.5
    # Less for a small function: its calls may cost far more than estimated, and a polish saves
    # them. It still waits for this many steps, after which the predicted rate is more reliable.
    function_cost_fraction: float = 0.15
    min_function_iterations: int = 32
    # The rate predicts too few steps on a sparse matrix, whose slow modes show late.
    sparse_cost_fraction: float = 0.05
    min_start_reduction: float = 0.1  # of the residual; with less, x0 may be the better start
    backoff_factor: int = 4  # of the iteration count, until the next attempt
    min_krylov_remaining_iterations: int = 100
    # Products by differences cost a call each, as the steps do, so they gain only in a long run.
    first_difference_iteration: int = 200
    max_cost_error: float = 3.0  # by which the predicted seconds of a factorization may be too long

    def init_state(self, problem: Problem, start: Start) -> NewtonPolishState:
        return NewtonPolishState(start_residual=start.point.residual_estimate)

    def is_due(self, checkpoint: View, state: NewtonPolishState) -> bool:
        cost = checkpoint.get_strategy_state(PolishCost) or PolishCost()
        if cost.newton and not cost.is_krylov_cheaper and self._is_too_long(checkpoint, cost):
            return False
        if cost.starts_immediately and not state.has_started:
            return bool(has_budget(checkpoint))
        if checkpoint.iterations < FIRST_ITERATION or not cost.newton:
            return False
        algorithm, iterations = checkpoint.state.run.algorithm, checkpoint.iterations
        remaining = checkpoint.remaining_iterations * algorithm.calls_per_step
        is_due = self._is_cold_start(checkpoint, state)
        is_due |= self._may_factorize(checkpoint, cost, state) and remaining > cost.step_count
        # Krylov methods do no better than PDHG on a bilinear problem.
        if cost.is_krylov_cheaper and isinstance(algorithm, AndersonPEG):
            is_long = remaining > self.min_krylov_remaining_iterations
            if not (checkpoint.problem.source.affine or checkpoint.problem.source.jacobian):
                is_long &= min(iterations, remaining / 4) >= self.first_difference_iteration
            is_due |= is_long and iterations >= state.krylov_iteration
        return bool((is_due or state.is_pending) and has_budget(checkpoint))

    def propose_update(
        self, checkpoint: View, state: NewtonPolishState
    ) -> tuple[Decision, NewtonPolishState]:
        problem, iterations = checkpoint.problem, checkpoint.iterations
        cost = checkpoint.get_strategy_state(PolishCost) or PolishCost()
        estimate = checkpoint.candidate.residual_estimate
        if self._is_cold_start(checkpoint, state):
            state = state._replace(
                cold_restart_iteration=iterations,
                factorization_iteration=iterations + UNACCELERATED_STEP_COUNT,
            )
            if not cost.step_count <= 10 * max(iterations, 100):
                return Update(), state
            update, _ = run_attempt(checkpoint, checkpoint.candidate, cost, True)
            next_iteration = max(self.backoff_factor * iterations, state.factorization_iteration)
            state = state._replace(factorization_iteration=next_iteration)
            return update._replace(action=Action.CONTINUE, point=None), state
        # After a failure from about the best point, a nonlinear V is polished from the latest one.
        is_new = problem.source.affine or estimate < 0.9 * state.failed_estimate
        start = checkpoint.candidate if is_new else get_latest_point(checkpoint)
        if is_from_x0 := self._prefers_x0(checkpoint, cost, state):
            start = problem.project(checkpoint.state.criterion_state.start_x)
        elif problem.size > MAX_CHUNKED_SIZE and checkpoint.state.run.is_initialized:
            # End the run first, which releases the algorithm's memory.
            update = propose_restart(checkpoint, Action.RESTART, start, needs_checkpoint=True)
            return update, state._replace(is_pending=True)

        may_factorize = self._may_factorize(checkpoint, cost, state) or not cost.is_krylov_cheaper
        update, generator = run_attempt(checkpoint, start, cost, may_factorize)
        next_iteration = self.backoff_factor * max(iterations, FIRST_ITERATION)
        next_iteration += update.iteration_count
        is_exhausted = generator.remaining_matvec_count < 0
        return update, NewtonPolishState(
            next_iteration if may_factorize else state.factorization_iteration,
            math.inf if is_exhausted else max(state.krylov_iteration, next_iteration),
            is_exhausted or state.is_factorization_urgent,
            state.failed_estimate if update.action == Action.RESTART else estimate,
            generator.is_monotone,
            state.cold_restart_iteration,
            has_started=True,
            start_residual=0.0 if is_from_x0 or not iterations else state.start_residual,
        )

    def _prefers_x0(self, checkpoint: View, cost: PolishCost, state: NewtonPolishState) -> bool:
        """On a sparse model that is not monotone, slow steps often lead away from the solution."""
        if checkpoint.problem.source.affine or not (cost.newton and cost.newton.is_sparse):
            return False
        if not (checkpoint.iterations and state.start_residual):
            return False
        limit = self.min_start_reduction * state.start_residual
        has_failed = state.failed_estimate < math.inf
        return bool(has_failed or checkpoint.candidate.residual_estimate > limit)

    def _is_cold_start(self, checkpoint: View, state: NewtonPolishState) -> bool:
        iteration = checkpoint.state.stall.cold_restart_iteration
        return bool(checkpoint.iterations == iteration > state.cold_restart_iteration)

    def _is_too_long(self, checkpoint: View, cost: PolishCost) -> bool:
        """A factorization cannot be interrupted, so it must not be begun just before `max_time`."""
        seconds = cost.newton.factorization_seconds if cost.newton else 0.0
        return seconds > self.max_cost_error * checkpoint.problem.counter.remaining_seconds

    def _may_factorize(self, checkpoint: View, cost: PolishCost, state: NewtonPolishState) -> bool:
        first_iteration = self.cost_fraction * cost.step_count
        if cost.newton and cost.newton.is_sparse and not cost.is_krylov_cheaper:
            first_iteration = self.sparse_cost_fraction * cost.step_count
        elif cost.newton and cost.is_small_dense and cost.newton.jacobian_call_count:
            first_iteration = self.function_cost_fraction * cost.step_count
            first_iteration = max(first_iteration, self.min_function_iterations)
        is_amortized = checkpoint.iterations >= first_iteration
        is_amortized |= state.is_factorization_urgent or state.factorization_iteration > 0
        is_amortized &= not self._is_too_long(checkpoint, cost)
        return bool(is_amortized and checkpoint.iterations >= state.factorization_iteration)
