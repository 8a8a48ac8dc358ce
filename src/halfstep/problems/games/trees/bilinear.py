"""A two-player constant-sum tree as a bilinear problem, in sequence form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ....backend import NUMPY_BACKEND, Array
from ....linalg import cost_model
from ....solver.loop import Algorithm, Point
from ....solver.options import Options
from ....solver.protocols import Subproblem
from ..criterion import (
    GameCheckpoint,
)
from ..game import get_payoff_bounds
from ..problem import Evaluation, Profile
from .cfr import SequenceForm
from .problem import TreeProblem, index_tree
from .tree import GameTree
from .treeplex import Treeplex

MAX_EXACT_LEAVES = 1000  # up to which a tree is solved to rounding


@dataclass(frozen=True)
class BilinearTreeProblem(TreeProblem):
    matrix: Any  # the first player's sequence-form payoffs
    transposed_matrix: Any

    @property
    def is_solved_exactly(self) -> bool:
        return len(self.tree.payoffs) <= MAX_EXACT_LEAVES

    def compute_sequence_values(self, plans: Sequence[Array], player: int) -> Array:
        return -(self.transposed_matrix @ plans[0]) if player else self.matrix @ plans[1]

    def evaluate_profile(self, profile: Profile) -> Evaluation:
        x, y = map(Treeplex.compute_plan, self.players, profile)
        values = tuple(self.compute_sequence_values((x, y), k) for k in (0, 1))
        best_values = map(Treeplex.compute_best_response_value, self.players, values)
        return self.build_zero_sum_evaluation(profile, values, x @ values[0], *best_values)


@dataclass(frozen=True)
class NormalizedTree(Subproblem[BilinearTreeProblem]):
    """The sequence form, with plans as points and a payoff range of 1."""

    form: SequenceForm
    payoff_range: float

    @property
    def residual_ratio(self) -> float:
        return self.payoff_range

    @property
    def sequence_count(self) -> int:
        return sum(player.size for player in self.form.players)

    def get_functions(
        self, problem: BilinearTreeProblem, algorithm: Algorithm[Any, Any]
    ) -> SequenceForm:
        return self.form

    def to_subproblem(self, point: Point) -> Point:
        plans = tuple(map(Treeplex.compute_plan, self.form.players, point.x))
        values = tuple(part / self.payoff_range for part in point.operator_value or ())
        return Point(plans, plans, 0.0, point.residual_estimate / self.payoff_range, values)

    def to_problem(self, problem: BilinearTreeProblem, point: Point) -> Point:
        profile = tuple(map(Treeplex.compute_behavior, self.form.players, point.x))
        return Point(profile, None, 0.0, point.residual_estimate)

    def estimate_traversal_seconds(self) -> float:
        """Estimate the time in each step that compiling the traversals would save."""
        if self.form.players[0].kernels:
            return 0.0
        level_count = sum(len(player.levels) for player in self.form.players)
        return cost_model.estimate_traversal_seconds(self.sequence_count, level_count)


def build_tree_problem(
    tree: GameTree, start: Any, options: Options, total: float = 0.0
) -> tuple[BilinearTreeProblem, NormalizedTree]:
    from scipy.sparse import csr_array

    profile, players, sequences = index_tree(tree, start)
    low, high = get_payoff_bounds(tree.payoffs[:, 0])
    offset, payoff_range = min(max(0.0, low), high), high - low or 1.0
    payoffs = tree.payoffs[:, 0] - offset
    entries = tree.reach_probability * payoffs
    matrix = csr_array((entries, np.array(sequences, np.int32)), (players[0].size, players[1].size))
    problem = BilinearTreeProblem(
        NUMPY_BACKEND,
        options.create_counter(),
        NUMPY_BACKEND,
        profile,
        payoff_range,
        offset,
        total,
        tree,
        players,
        sequences,
        np.array([payoffs, -payoffs]),
        matrix,
        matrix.T.tocsr(),
    )
    matrices = matrix / payoff_range, problem.transposed_matrix / -payoff_range
    return problem, NormalizedTree(SequenceForm(players, matrices), payoff_range)


def get_normalized_tree(checkpoint: GameCheckpoint[BilinearTreeProblem]) -> NormalizedTree:
    return cast(NormalizedTree, checkpoint.state.run.subproblem)
