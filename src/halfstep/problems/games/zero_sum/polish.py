"""Polishing of matrix games by the interior-point method."""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from ....backend import Array, Scalar, to_numpy
from ....linalg.cost_model import estimate_interior_point_seconds
from ....solver.protocols import Action, Start, Strategy, Update
from ....solver.status import Reason
from ..criterion import (
    EXACT_TOL,
    GameCheckpoint,
    GapState,
    PolishState,
    get_local_range,
    get_tolerances,
    predict_final_gap,
)
from ..polishing import Polish, ProfileTester
from ..problem import Evaluation, Finish, Profile
from .interior_point import (
    MAX_ENTRIES,
    MAX_STEPS,
    Iterate,
    has_converged,
    init_iterate,
    iterate_matrix_game,
    solve_on_support,
    take_matrix_step,
)
from .problem import MAX_EXACT_ENTRIES, MatrixProblem
from .working_set import (
    INITIAL_MARGIN,
    Indices,
    WorkingSet,
    WorkingSetState,
    expand_profile,
    merge_indices,
    restrict_profile,
    select_actions,
)

SUPPORT_TOL = 1e-9  # the relative gap at which an iterate shows the supports
MIN_PLATEAU_ITERATIONS = 200  # shorter plateaus are common in well-scaled games
MAX_GAP_EXCESS = 3  # of the game's gap to the block's; beyond it, further steps gain nothing
MIN_INTERIOR_TOL = 1e-11  # a smaller `tol` needs the linear solve on the support


@dataclass(frozen=True)
class InteriorPointPolish(Polish[MatrixProblem]):
    """Solves the game on a working set, and widens that while other actions are better."""

    label = "Interior-point method"

    max_growth: float = 4.0  # of the estimated time, as the working set widens

    def estimate_seconds(self, checkpoint: GameCheckpoint[MatrixProblem]) -> float:
        if checkpoint.state.criterion_state.test_iteration < checkpoint.iterations:
            return math.inf
        return self._estimate_block_seconds(checkpoint, self._select_block(checkpoint))

    def estimate_step_seconds(
        self, checkpoint: GameCheckpoint[MatrixProblem]
    ) -> tuple[float, float]:
        current = cast(WorkingSet, checkpoint.state.run.subproblem)
        return current.step_seconds, current.estimate_total_seconds(checkpoint.iterations)

    def run_method(self, tester: ProfileTester[MatrixProblem]) -> None:
        checkpoint, problem = tester.checkpoint, tester.problem
        indices = self._select_block(checkpoint)
        max_seconds = self.max_growth * self._estimate_block_seconds(checkpoint, indices)
        while (
            not tester.is_done and self._estimate_block_seconds(checkpoint, indices) < max_seconds
        ):
            block = problem.matrix.get_dense_block(*indices)
            problem.counter.add_calls(problem.matrix.is_matrix_free * min(block.shape))
            _solve_block(tester, block, indices)
            selected = select_actions(problem, tester.state.latest, _get_margin(checkpoint))
            previous, indices = indices, merge_indices(indices, selected)
            if sum(map(len, indices)) == sum(map(len, previous)):
                break

    def _select_block(self, checkpoint: GameCheckpoint[MatrixProblem]) -> Indices:
        # A block that lacks an action must be solved again, so it takes a wider margin.
        latest = checkpoint.state.criterion_state.latest
        return select_actions(checkpoint.problem, latest, 2 * _get_margin(checkpoint))

    def _estimate_block_seconds(
        self, checkpoint: GameCheckpoint[MatrixProblem], indices: Indices
    ) -> float:
        problem, (row_count, column_count) = checkpoint.problem, map(len, indices)
        call_count = problem.matrix.is_matrix_free * min(row_count, column_count)
        if row_count * column_count > MAX_ENTRIES or not problem.counter.has_call_budget(
            call_count + 2
        ):
            return math.inf
        product_seconds = call_count * self.estimate_step_seconds(checkpoint)[0] / 2
        return float(estimate_interior_point_seconds(row_count, column_count) + product_seconds)


@dataclass(frozen=True)
class DevicePolish(Strategy[MatrixProblem, PolishState]):
    """Where the steps on an accelerator plateau, solves a copy of the game on the CPU."""

    can_recover = True

    def init_state(self, problem: MatrixProblem, start: Start) -> PolishState:
        return PolishState()

    def is_due(self, checkpoint: GameCheckpoint[MatrixProblem], state: PolishState) -> bool:
        return bool(_has_plateaued(checkpoint) and not state.attempt_count)

    def propose_update(
        self, checkpoint: GameCheckpoint[MatrixProblem], state: PolishState
    ) -> tuple[Update[MatrixProblem, GapState], PolishState]:
        tester, matrix = ProfileTester(checkpoint), checkpoint.problem.matrix
        _solve_block(tester, to_numpy(matrix).astype(float), tuple(map(np.arange, matrix.shape)))
        return tester.build_update(tester.state.is_satisfied), PolishState(1)


class _TracedLoopState(NamedTuple):
    iterate: Iterate
    best: Evaluation
    step_count: Scalar = 0
    is_converged: Scalar = False


@dataclass(frozen=True)
class TracedPolish(Strategy[MatrixProblem, PolishState]):
    """Where compiled steps plateau, runs the interior-point method and restarts from its result."""

    can_recover = True

    def init_state(self, problem: MatrixProblem, start: Start) -> PolishState:
        return PolishState()

    def is_due(self, checkpoint: GameCheckpoint[MatrixProblem], state: PolishState) -> Scalar:
        return _has_plateaued(checkpoint) & (state.attempt_count == 0)

    def propose_update(
        self, checkpoint: GameCheckpoint[MatrixProblem], state: PolishState
    ) -> tuple[Update[MatrixProblem, GapState], PolishState]:
        problem, backend = checkpoint.problem, checkpoint.problem.backend
        unit = problem.payoff_range**0.5
        A = problem.matrix / unit
        iteration_count = checkpoint.options.max_iterations - checkpoint.iterations
        max_steps = backend.minimum(iteration_count, problem.counter.remaining_calls - 1)

        # XLA may hoist the loop out of its branch, and a batch runs it for all members.
        max_steps = backend.minimum(max_steps, MAX_STEPS) * self.is_due(checkpoint, state)

        def is_running(loop: _TracedLoopState) -> Scalar:
            return (loop.step_count < max_steps) & ~loop.is_converged

        def take_step(loop: _TracedLoopState) -> _TracedLoopState:
            iterate = take_matrix_step(backend, A, loop.iterate)
            latest = problem.evaluate_profile(iterate[:2])
            best = backend.select(latest.gap < loop.best.gap, latest, loop.best)
            return _TracedLoopState(
                iterate, best, loop.step_count + 1, has_converged(iterate, latest.gap / unit)
            )

        uniform = (backend.zeros(size) + 1 / size for size in A.shape)
        loop = _TracedLoopState(init_iterate(A, *uniform), checkpoint.state.criterion_state.best)
        loop = backend.while_loop(is_running, take_step, loop)
        problem.counter.add_calls(loop.step_count)
        update: Update[MatrixProblem, GapState] = Update(
            Action.RESTART,
            point=loop.best.to_point(),
            needs_checkpoint=True,
            iteration_count=loop.step_count,
        )
        return update, PolishState(1)


def _has_plateaued(checkpoint: GameCheckpoint[MatrixProblem]) -> Scalar:
    """Whether the run has stalled, or the gap has not halved in its last three quarters."""
    reason, halving_iteration = checkpoint.state.reason, checkpoint.state.stall.halving.iteration
    is_flat = checkpoint.iterations > 4 * halving_iteration + MIN_PLATEAU_ITERATIONS
    return (reason == Reason.NO_PROGRESS) | ((reason == Reason.RUNNING) & is_flat)


def _get_margin(checkpoint: GameCheckpoint[MatrixProblem]) -> float:
    state = checkpoint.get_strategy_state(WorkingSetState)
    return state.margin if state else INITIAL_MARGIN


def _solve_block(tester: ProfileTester[MatrixProblem], block: Array, indices: Indices) -> None:
    """Follow the path from the latest profile, and if that breaks down, from uniform strategies.

    A small game takes the second alone, which leads to the center of its equilibria.
    """
    start = restrict_profile(tuple(map(to_numpy, tester.state.latest.profile)), indices)
    if tester.problem.is_solved_exactly or not _follow_path(tester, block, indices, start):
        _follow_path(tester, block, indices, tuple(map(np.ones, block.shape)))


def _follow_path(
    tester: ProfileTester[MatrixProblem], block: Array, indices: Indices, start: Profile
) -> bool:
    """Test the iterates that may meet the goal. Return False if the method ends short of it."""
    problem, shape = tester.problem, tuple(tester.problem.matrix.shape)

    def test_strategies(strategies: Profile, finish: Finish) -> None:
        profile = expand_profile(strategies, indices, shape)
        tester.test_profile(tuple(map(problem.backend.asarray, profile)), finish)

    needs_support = (
        block.size <= MAX_EXACT_ENTRIES
        or get_tolerances(tester.checkpoint).gap_tol < MIN_INTERIOR_TOL
    )
    best_gap, untested, previous = math.inf, None, start
    max_movement = get_tolerances(tester.checkpoint).regret_tol
    for iterate, gap in iterate_matrix_game(block, *start):
        local_range = get_local_range(problem, tester.state.best)
        if needs_support and gap <= SUPPORT_TOL * local_range:
            test_strategies(solve_on_support(block, iterate, local_range), Finish.SUPPORT_SOLVE)
        if gap < best_gap:
            best_gap, untested = gap, iterate
        # In a nearly degenerate game the strategies still move when the gap is already small.
        pairs = zip(iterate[:2], previous, strict=True)
        has_settled = max(abs(new - old).max() for new, old in pairs) <= max_movement
        is_close = gap <= predict_final_gap(problem, tester.goal, tester.state.best)
        previous = iterate[:2]
        if has_settled if is_close else block.shape != shape:
            test_strategies(iterate[:2], Finish.INTERIOR_POINT)
            untested = None
            # An action outside the block is better, or rounding to float32 dominates the gap.
            if tester.state.latest.gap > MAX_GAP_EXCESS * gap + EXACT_TOL * local_range:
                return True
        if tester.is_done:
            return True
    if untested:
        test_strategies(untested[:2], Finish.INTERIOR_POINT)
    return tester.is_done
