"""End a run that makes no progress, if its constraints provably have no common point."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from ..status import Reason
from .newton_polish import NewtonPolishState
from .restarts import Decision, View, has_budget


class InfeasibilityState(NamedTuple):
    next_iteration: float  # infinite once the constraints are known to be feasible
    start_residual: float


@dataclass(frozen=True)
class InfeasibilityDetection(Strategy[Problem, InfeasibilityState]):
    can_recover = True

    # is_infeasible(x, max_calls=, max_time=) returns None if it cannot decide within the limits.
    is_infeasible: Callable[..., bool | None]
    first_iteration: int = 200
    # The test costs about as much as polishing, which is likelier to help and so goes first.
    delay_before_polishing: int = 20
    min_remaining_ratio: int = 100  # of the predicted iterations to those so far
    min_call_budget: int = 3000

    def init_state(self, problem: Problem, start: Start) -> InfeasibilityState:
        return InfeasibilityState(self.first_iteration, start.point.residual_estimate)

    def is_due(self, checkpoint: View, state: InfeasibilityState) -> bool:
        iterations, estimate = checkpoint.iterations, checkpoint.candidate.residual_estimate
        if checkpoint.is_final:
            is_nearly_solved = checkpoint.state.reason == Reason.ROUNDING_ERROR and (
                estimate < math.sqrt(checkpoint.problem.backend.eps) * state.start_residual
            )
            is_due = iterations and state.next_iteration < math.inf and not is_nearly_solved
        elif iterations < state.next_iteration:
            return False
        else:
            polish = checkpoint.get_strategy_state(NewtonPolishState)
            has_polished = polish is None or polish.failed_estimate < math.inf
            is_due = (
                has_polished or iterations >= self.delay_before_polishing * state.next_iteration
            )
            is_due &= checkpoint.remaining_iterations > self.min_remaining_ratio * iterations
        return bool(is_due and has_budget(checkpoint))

    def propose_update(
        self, checkpoint: View, state: InfeasibilityState
    ) -> tuple[Decision, InfeasibilityState]:
        counter = checkpoint.problem.counter
        is_infeasible = self.is_infeasible(
            checkpoint.candidate.x,
            max_calls=max(self.min_call_budget, 2 * round(counter.calls)),
            max_time=max(0.0, counter.remaining_seconds),
        )
        next_iteration = 8 * checkpoint.iterations if is_infeasible is None else math.inf
        action = Action.TERMINATE if is_infeasible else Action.CONTINUE
        return Update(action, Reason.INFEASIBLE), state._replace(next_iteration=next_iteration)
