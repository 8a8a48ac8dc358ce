"""Resilient propagation (Riedmiller and Braun 1993): steps against the signs of V.

Where V fades with the distance from the solution, as a firm's marginal profit does at high prices,
the residual falls in the wrong direction, and the entries of V differ by many orders of magnitude.
Only their signs still lead to the solution. Each entry therefore has its own step, which grows
while its sign persists and shrinks when it changes.
"""

import math
from dataclasses import dataclass

from ..loop import Point
from ..residual import measure_residual
from .restarts import View, has_budget


@dataclass(frozen=True)
class SignDescent:
    initial_step: float = 0.05  # relative to the entry's size, as is `final_step`
    final_step: float = 1e-3  # from this distance, Newton steps and acceleration converge
    growth_factor: float = 1.2
    shrink_factor: float = 0.5
    max_step_count: int = 100  # enough to cover three orders of magnitude, and to shrink again

    def find_sign_change(self, checkpoint: View, start: Point) -> Point | None:
        """Return a point near which each entry of V changes sign or meets a bound, or None."""
        problem, point, xp = checkpoint.problem, start, checkpoint.problem.backend.xp
        if not problem.is_set:  # a penalty moves the solution away from the sign change
            return None
        lower, upper = problem.bounds or (-math.inf, math.inf)
        min_size = checkpoint.state.criterion_state.start_size / math.sqrt(problem.size)
        steps, signs = self.initial_step * (abs(start.x) + min_size), xp.sign(start.operator_value)
        # An entry that becomes zero later may have underflowed, so it still needs a sign change.
        was_zero, has_changed = signs == 0, xp.zeros_like(signs, dtype=xp.bool)
        for _ in range(self.max_step_count):
            if not has_budget(checkpoint):
                break
            trial, residual, _ = measure_residual(problem, problem.project(point.x - steps * signs))
            if not residual < math.inf:
                steps = self.shrink_factor * steps
                continue
            point, previous_signs, signs = trial, signs, xp.sign(trial.operator_value)
            agreement = signs * previous_signs
            is_blocked = ((point.x <= lower) & (signs > 0)) | ((point.x >= upper) & (signs < 0))
            steps = xp.where((agreement > 0) & ~is_blocked, self.growth_factor * steps, steps)
            steps = xp.where(agreement < 0, self.shrink_factor * steps, steps)
            has_changed |= agreement < 0
            is_bracketed = has_changed & (steps <= self.final_step * (abs(point.x) + min_size))
            if (is_bracketed | is_blocked | (was_zero & (signs == 0))).all():
                return point
            signs = xp.where(agreement < 0, 0, signs)  # an entry that overshot pauses for a step
        return None
