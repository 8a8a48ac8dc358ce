"""Solve a small LCP by Lemke's method, which needs no monotonicity."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ...backend import to_numpy
from ...linalg import is_sparse
from ...linalg.pivoting import solve_dense_lcp
from ..problem import Problem
from ..protocols import Start, Strategy, Update
from ..residual import measure_residual
from .restarts import Decision, View, has_budget


class Attempt(IntEnum):
    """The next attempt."""

    NONE = 0
    AT_START = 1
    AFTER_STEPS = 2


@dataclass(frozen=True)
class LemkePivoting(Strategy[Problem, Attempt]):
    """Its point is only a proposal: unless the criterion accepts it, the run goes on unchanged.

    It runs before the first step if the user has given no start, and again with a higher pivot
    limit if the steps fail. Each pivot of a solution counts as an iteration.
    """

    can_recover = True
    can_restart = False

    max_start_size: int = 150  # beyond it, the gain on a monotone problem does not repay Numba
    start_pivots_per_row: int = 10  # a monotone problem takes about one
    max_size: int = 1000
    first_iteration: int = 1000  # of the second attempt, unless the run is about to fail
    max_work: float = 1e9  # pivots times entries of the second attempt, which cannot be interrupted
    max_pivots: int = 100_000

    def init_state(self, problem: Problem, start: Start) -> Attempt:
        affine, bounds = problem.source.affine, problem.bounds
        if not (affine and bounds and affine.cost and problem.size <= self.max_size):
            return Attempt.NONE
        if bounds[0].any() or not (bounds[1] == np.inf).all():
            return Attempt.NONE
        is_small = problem.size <= self.max_start_size
        return Attempt.AT_START if is_small and not start.point.x.any() else Attempt.AFTER_STEPS

    def is_due(self, checkpoint: View, state: Attempt) -> bool:
        is_late = checkpoint.is_final or checkpoint.iterations >= self.first_iteration
        return bool(state and (is_late or state == Attempt.AT_START) and has_budget(checkpoint))

    def propose_update(self, checkpoint: View, state: Attempt) -> tuple[Decision, Attempt]:
        problem, options = checkpoint.problem, checkpoint.options
        if state == Attempt.AFTER_STEPS:
            max_pivots = min(self.max_pivots, self.max_work / problem.size**2)
            return self._test_solution(checkpoint, max_pivots), Attempt.NONE
        if options.callback or options.starts_with_newton:  # the user has asked for steps
            return Update(), Attempt.AFTER_STEPS
        max_pivots = self.start_pivots_per_row * problem.size
        return self._test_solution(checkpoint, max_pivots), Attempt.AFTER_STEPS

    def _test_solution(self, checkpoint: View, max_pivots: float) -> Decision:
        problem, state = checkpoint.problem, checkpoint.state
        assert problem.source.affine
        M, q = problem.source.affine.get_host_matrix(), to_numpy(problem.q).astype(float)
        iteration_count = checkpoint.options.max_iterations - checkpoint.iterations
        max_pivots = min(max_pivots, iteration_count, problem.counter.remaining_calls)
        x, pivot_count = solve_dense_lcp(M.toarray() if is_sparse(M) else M, q, int(max_pivots))
        if x is None:
            return Update()
        point, residual, _ = measure_residual(problem, problem.project(problem.backend.asarray(x)))
        # The criterion must not take the point for the user's start.
        counts = state.run.state._replace(iterations=checkpoint.iterations + pivot_count)
        view = checkpoint._replace(state=state._replace(run=state.run._replace(state=counts)))
        point = point._replace(residual_estimate=residual)
        evaluation = checkpoint.criterion.evaluate_point(view, point, state.criterion_state)
        if not evaluation[0].is_satisfied:
            return Update()
        return Update(evaluation=evaluation, iteration_count=pivot_count)
