"""Steps on the actions that are close to best responses, in float32 and on their own scale."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from ....backend import NUMPY_BACKEND, Array
from ....linalg.cost_model import estimate_game_step_seconds
from ....solver.loop import Point
from ....solver.protocols import Action, Start, Strategy, Update
from ..criterion import (
    GameCheckpoint,
    GapState,
    estimate_gap,
)
from ..problem import Evaluation, Profile
from .payoffs import MixedPrecisionMatrix, PayoffMatrix, extract_block
from .problem import MatrixProblem
from .simplices import INITIAL_STEP_SIZE, SimplexSaddleProblem, StackedGame

type Indices = tuple[Array, ...]  # sorted rows and sorted columns

INITIAL_MARGIN = 5.0  # an action is in the working set if its regret is at most this many gaps


@dataclass(frozen=True)
class WorkingSet(StackedGame):
    indices: Indices
    step_seconds: float
    reference_gap: float = math.inf  # at the point where the float32 products are exact
    primal_weight: float = 1.0  # of earlier runs, included in `functions.weights`
    start_iteration: int = 0
    start_seconds: float = 0.0

    def to_subproblem(self, point: Point) -> Point:
        x, values = (
            restrict_profile(pair, self.indices) for pair in (point.x, point.operator_value)
        )
        x = tuple(strategy / strategy.sum() for strategy in x)
        return super().to_subproblem(point._replace(x=x, operator_value=values))

    def to_problem(self, problem: MatrixProblem, point: Point) -> Point:
        point = super().to_problem(problem, point)
        return point._replace(x=expand_profile(point.x, self.indices, problem.matrix.shape))

    def estimate_total_seconds(self, iterations: int) -> float:
        return self.start_seconds + (iterations - self.start_iteration) * self.step_seconds


class WorkingSetState(NamedTuple):
    margin: float = INITIAL_MARGIN


@dataclass(frozen=True)
class WorkingSetRestart(Strategy[MatrixProblem, WorkingSetState]):
    """After a test, restarts from the tested profile if another working set is better."""

    max_gap_ratio: float = 1.25  # of the exact gap to the estimate; beyond it an action is missing
    min_speedup: float = 1.25  # of a step, that justifies gathering a smaller block
    max_reduction: float = 1e3  # of the gap from the reference point, which float32 can resolve
    max_range_ratio: float = 1e3  # of the game to the block; beyond it the block is rescaled
    max_scale_change: float = 10.0  # across which a restart keeps the step size and the weights

    def init_state(self, problem: MatrixProblem, start: Start) -> WorkingSetState:
        return WorkingSetState()

    def is_due(self, checkpoint: GameCheckpoint[MatrixProblem], state: WorkingSetState) -> bool:
        return bool(checkpoint.state.criterion_state.test_iteration == checkpoint.iterations)

    def propose_update(
        self, checkpoint: GameCheckpoint[MatrixProblem], state: WorkingSetState
    ) -> tuple[Update[MatrixProblem, GapState], WorkingSetState]:
        problem, current = checkpoint.problem, cast(WorkingSet, checkpoint.state.run.subproblem)
        best, latest = checkpoint.state.criterion_state[:2]
        if not checkpoint.iterations:
            return self._restart(checkpoint, latest, current.indices), state
        if latest.finish:  # a failed polish says nothing about the steps
            return Update(), state
        indices = select_actions(problem, latest, state.margin)
        estimate = estimate_gap(checkpoint)
        if latest.gap > self.max_gap_ratio * estimate:
            # The current actions stay too, unless their regrets are beyond float32's resolution.
            resolved = select_actions(problem, latest, self.max_reduction * state.margin)
            indices = merge_indices(indices, tuple(map(np.intersect1d, current.indices, resolved)))
            return self._restart(checkpoint, latest, indices), WorkingSetState(2 * state.margin)
        seconds = estimate_game_step_seconds(
            tuple(map(len, indices)), problem.matrix.seconds_per_entry
        )
        is_faster = self.min_speedup * seconds < current.step_seconds and latest.gap <= best.gap
        if is_faster or self.max_reduction * latest.gap < current.reference_gap:
            return self._restart(checkpoint, latest, indices), state
        return Update(), state

    def _has_small_range(self, block: Any) -> bool:
        """The first row settles most cases without a pass over the block."""
        return all(
            self.max_range_ratio * (part.max() - part.min()) < 1 for part in (block[:1], block)
        )

    def _restart(
        self, checkpoint: GameCheckpoint[MatrixProblem], start: Evaluation, indices: Indices
    ) -> Update[MatrixProblem, GapState]:
        matrix, run = checkpoint.problem.matrix, checkpoint.state.run
        current = cast(WorkingSet, run.subproblem)
        block = extract_block(matrix.float32_matrix, *indices)
        weights = restrict_profile(matrix.weights, indices)
        scale = matrix.payoff_range
        if block.shape != matrix.shape and self._has_small_range(block):
            submatrix = PayoffMatrix(extract_block(matrix.matrix, *indices))
            block = submatrix.float32_matrix
            weights = submatrix.weights
            scale = submatrix.payoff_range

        action, step_size, primal_weight = Action.RESTART, INITIAL_STEP_SIZE, 1.0
        if not 1 / self.max_scale_change < scale / current.functions.scale < self.max_scale_change:
            action = Action.RESTART_RESCALED
        elif run.state.inner is not None:
            step_size = min(checkpoint.step_size, INITIAL_STEP_SIZE / NUMPY_BACKEND.eps**0.5)
            primal_weight = current.primal_weight * run.state.inner.primal_weight
        x, y = (strategy / strategy.sum() for strategy in restrict_profile(start.profile, indices))
        products = MixedPrecisionMatrix(
            block, scale, (x, y), restrict_profile(start.action_values, indices)
        )
        weights = weights[0] / primal_weight, weights[1] * primal_weight
        subproblem = WorkingSet(
            SimplexSaddleProblem(products, weights, scale),
            indices,
            estimate_game_step_seconds(block.shape, matrix.seconds_per_entry),
            start.gap,
            primal_weight,
            checkpoint.iterations,
            current.estimate_total_seconds(checkpoint.iterations),
        )
        return Update(action, point=start.to_point(), step_size=step_size, subproblem=subproblem)


def build_full_set(matrix: PayoffMatrix) -> WorkingSet:
    """Return all actions, with exact products."""
    # A stored matrix takes its first step after a restart, so its weights can wait until then.
    weights = matrix.weights if matrix.is_matrix_free else tuple(map(np.ones, matrix.shape))
    functions = SimplexSaddleProblem(matrix, (weights[0], weights[1]), matrix.payoff_range)
    seconds = estimate_game_step_seconds(matrix.shape, matrix.seconds_per_entry)
    return WorkingSet(functions, tuple(map(np.arange, matrix.shape)), seconds)


def select_actions(problem: MatrixProblem, evaluation: Evaluation, margin: float) -> Indices:
    """Return the supports, and the actions whose regret is at most `margin` gaps."""
    if problem.is_solved_exactly:
        return tuple(map(np.arange, problem.matrix.shape))
    return tuple(
        np.flatnonzero((strategy > 0) | (values >= values.max() - margin * evaluation.gap))
        for strategy, values in zip(evaluation.profile, evaluation.action_values, strict=True)
    )


def merge_indices(first: Indices, second: Indices) -> Indices:
    return tuple(map(np.union1d, first, second))


def restrict_profile(profile: Profile, indices: Indices) -> Profile:
    return profile[0][indices[0]], profile[1][indices[1]]


def expand_profile(profile: Profile, indices: Indices, shape: tuple[int, ...]) -> Profile:
    x, y = map(np.zeros, shape)
    x[indices[0]], y[indices[1]] = profile
    return x, y
