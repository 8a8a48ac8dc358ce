"""Solve a small matrix game by pivoting, before any step."""

from dataclasses import dataclass

import numpy as np

from ....solver.protocols import Start, Strategy, Update
from ....solver.status import Reason
from ..criterion import GameCheckpoint, GapState
from ..pivoting import propose_pivoted_profile
from ..polishing import ProfileTester
from ..problem import Evaluation
from .problem import MatrixProblem


@dataclass(frozen=True)
class UniqueEquilibriumPivoting(Strategy[MatrixProblem, bool]):
    """Its state is `has_run`.

    Pivoting ends at a vertex, so its result is kept only if that is the one equilibrium. Of
    several, the interior-point method returns the center, which keeps a game's symmetries.
    """

    max_action_count: int = 40  # of both players; up to it, uncompiled pivots beat the steps
    pivots_per_action: int = 10
    min_margin: float = 1e-9  # above which a probability or a relative regret is positive

    def init_state(self, problem: MatrixProblem, start: Start) -> bool:
        return problem.matrix.is_matrix_free or sum(problem.matrix.shape) > self.max_action_count

    def is_due(self, checkpoint: GameCheckpoint[MatrixProblem], state: bool) -> bool:
        return not (state or checkpoint.options.callback)  # a callback is a request for steps

    def propose_update(
        self, checkpoint: GameCheckpoint[MatrixProblem], state: bool
    ) -> tuple[Update[MatrixProblem, GapState], bool]:
        tester, matrix = ProfileTester(checkpoint), checkpoint.problem.matrix
        block = matrix.get_dense_block(*map(np.arange, matrix.shape))
        max_pivots = self.pivots_per_action * sum(block.shape)
        solution, iteration_count = propose_pivoted_profile(tester, block, None, max_pivots)
        is_exact = tester.certificate and tester.certificate.reason == Reason.CONVERGED
        if is_exact and self._is_unique(tester.state.latest, int(solution.is_basic.sum())):
            return tester.build_update(True)._replace(iteration_count=iteration_count), True
        return Update(), True

    def _is_unique(self, evaluation: Evaluation, basis_size: int) -> bool:
        """Whether each basic action is played, and each of the others is inferior."""
        x = np.concatenate(evaluation.profile)
        regrets = np.concatenate([values.max() - values for values in evaluation.action_values])
        min_regret = self.min_margin * (sum(evaluation.spreads) + abs(evaluation.values[0]))
        return bool((x > self.min_margin).sum() == (regrets <= min_regret).sum() == basis_size)
