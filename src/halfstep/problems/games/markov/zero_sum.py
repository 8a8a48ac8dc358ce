"""A safeguarded Newton iteration on Shapley's equation v = T(v), for zero-sum Markov games.

T(v) holds the values of the stage games. Newton's method on it (Pollatschek and Avi-Itzhak) can
cycle. So it is applied to the proximal equation T(v) - v = (v - anchor) / h, which is Shapley's
equation at the lower discount gamma h / (1 + h). Its solution is nearer the game's values than the
anchor is, and becomes the next anchor. The step size h grows while Newton's method converges, and
shrinks when it does not; for a small h it always does.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ....solver.loop import Algorithm, AlgorithmState, Chunk, Point
from ....solver.protocols import Subproblem
from ..problem import PAYOFF_ROUNDING_FACTOR, Profile
from ..zero_sum.stage_games import solve_zero_sum_stages
from .decision_process import EPS, solve_discounted_system
from .model import MarkovModel
from .problem import MarkovProblem


class ShapleyFunctions(NamedTuple):
    model: MarkovModel
    first_values: Array


@dataclass(frozen=True)
class ShapleyEquation(Subproblem[MarkovProblem]):
    first_values: Array

    def get_functions(self, problem: MarkovProblem, algorithm: Algorithm[Any, Any]) -> Any:
        return ShapleyFunctions(problem.model, self.first_values)


class Backup(NamedTuple):
    values: Array
    profile: Profile  # the stage games' equilibria
    residuals: Array  # T(v) - v, and zero where that is rounding error
    residual_norm: float


class NewtonState(NamedTuple):
    values: Array  # the next point to evaluate
    step_size: float
    inner_tolerance: float
    anchor: Backup | None = None
    inner_step_count: int = 0  # since the anchor was set
    stalled_anchor_count: int = 0  # since the best point improved


type State = AlgorithmState[NewtonState]


@dataclass(frozen=True)
class ProximalNewton(Algorithm[ShapleyFunctions, NewtonState]):
    label = "proximal Newton method"

    initial_step_size: float = 4.0
    max_step_size: float = 1e15  # at which the proximal term is rounding error
    step_growth: float = 3.0  # after one Newton step; its k-th root after k of them
    fast_reduction: float = 10.0  # of the residual; any reduction beyond it also multiplies h
    step_reduction: float = 4.0
    max_inner_step_count: int = 5
    # The proximal equation's residual over the anchor's, at which it counts as solved. It halves
    # after so many anchors without progress; below (1 - discount) / 2 convergence is certain.
    initial_inner_tolerance: float = 0.5
    max_stalled_anchor_count: int = 20
    max_linear_tolerance: float = 0.05  # relative, of a Newton system

    def init_state(self, functions: ShapleyFunctions, start: Point, step_size: float) -> State:
        inner = NewtonState(
            functions.first_values, self.initial_step_size, self.initial_inner_tolerance
        )
        return AlgorithmState(0, 0, start, 0.0, 0, inner)

    def take_step(self, functions: ShapleyFunctions, state: State, chunk: Chunk) -> State:
        model, best = functions.model, state.best
        backup = _compute_backup(model, state.inner.values)
        estimate = 2 * backup.residual_norm / (1 - model.discount)  # a bound on the gap
        inner, origin = self._update_anchor(state.inner, backup)
        values = self._take_newton_step(model, inner, origin) if estimate else backup.values
        inner = inner._replace(values=values, inner_step_count=inner.inner_step_count + 1)
        if estimate < best.residual_estimate:
            best = Point(backup.profile, None, 0.0, estimate, np.stack([values, -values]))
            inner = inner._replace(stalled_anchor_count=0)
        return AlgorithmState(state.iterations + 1, state.calls + 1, best, 0.0, 0, inner)

    def get_step_size(self, state: State) -> float:
        return state.inner.step_size

    def get_next_checkpoint(self, iteration: int) -> int:
        return iteration + max(8, iteration // 4)

    def _take_newton_step(self, model: MarkovModel, state: NewtonState, origin: Backup) -> Array:
        factor = state.step_size / (1 + state.step_size)
        residuals = factor * _get_inner_residuals(state, origin)
        rtol = min(self.max_linear_tolerance, state.inner_tolerance / 4, 1 / state.step_size)
        matrix = model.discount_transitions(origin.profile, factor)
        return origin.values + solve_discounted_system(
            matrix, residuals, rtol * abs(residuals).max()
        )

    def _update_anchor(self, state: NewtonState, backup: Backup) -> tuple[NewtonState, Backup]:
        """Return the state and the point from which to take the next Newton step."""
        if (anchor := state.anchor) is None:
            return state._replace(anchor=backup), backup
        inner_norm = abs(_get_inner_residuals(state, backup)).max()
        if inner_norm > state.inner_tolerance * anchor.residual_norm:
            if state.inner_step_count < self.max_inner_step_count:
                return state, backup
            step_size = max(state.step_size / self.step_reduction, EPS)
            return state._replace(step_size=step_size, inner_step_count=0), anchor
        reduction = self.backend.safe_divide(anchor.residual_norm, backup.residual_norm)
        growth = self.step_growth ** (1 / state.inner_step_count)
        step_size = state.step_size * growth * max(1, reduction / self.fast_reduction)
        is_stalled = state.stalled_anchor_count >= self.max_stalled_anchor_count
        state = NewtonState(
            backup.values,
            min(step_size, self.max_step_size),
            state.inner_tolerance / (2 if is_stalled else 1),
            anchor=backup,
            stalled_anchor_count=0 if is_stalled else state.stalled_anchor_count + 1,
        )
        return state, backup


def _get_inner_residuals(state: NewtonState, backup: Backup) -> Array:
    assert state.anchor
    return backup.residuals - (backup.values - state.anchor.values) / state.step_size


def _compute_backup(model: MarkovModel, values: Array) -> Backup:
    stages = solve_zero_sum_stages(model.compute_stage_payoffs(0, values))
    residuals = stages.values - values
    residuals[abs(residuals) <= PAYOFF_ROUNDING_FACTOR * EPS * stages.payoff_sizes] = 0
    return Backup(values, stages.profile, residuals, float(abs(residuals).max()))
