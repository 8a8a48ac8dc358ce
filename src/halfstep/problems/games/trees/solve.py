"""`solve_game` for a tree: select its solver, and name the strategies."""

from dataclasses import replace
from typing import Any

from ....backend import NUMPY_BACKEND
from ....solver.options import Options
from ..game import find_constant_sum
from ..result import GameResult, TreeResult
from . import constant_sum, general_sum
from .tree import GameTree


def require_perfect_recall(tree: GameTree) -> None:
    if tree.recall_violation:
        player, name = tree.recall_violation
        raise ValueError(
            f"the game has imperfect recall: at information set {name!r:.60}, {player!r:.60} has "
            f"forgotten their own earlier moves or knowledge; a tree must have perfect recall"
        )


def find_tree_total(tree: GameTree) -> float | None:
    """Return the sum of two players' payoffs if it is constant, or else None."""
    if len(tree.players) != 2:
        return None
    return find_constant_sum(tree.payoffs[:, 0], tree.payoffs[:, 1], NUMPY_BACKEND.eps)


def solve_tree(tree: GameTree, start: Any, options: Options, rng: Any) -> TreeResult:
    require_perfect_recall(tree)
    total, cfr_state = find_tree_total(tree), None
    if total is None:
        result = general_sum.solve_general_sum_tree(tree, start, options, rng)
    else:
        result, cfr_state = constant_sum.solve_constant_sum_tree(tree, start, options, total)
    return build_tree_result(tree, result, cfr_state)


def build_tree_result(tree: GameTree, result: GameResult, cfr_state: Any) -> TreeResult:
    strategies = []
    for information_sets, behavior in zip(tree.information_sets, result.x, strict=True):
        values = iter(behavior.tolist())
        strategies.append(
            {s.name: dict(zip(s.actions, values, strict=False)) for s in information_sets}
        )
    result = replace(result, strategies=tuple(strategies), players=tree.players)
    return TreeResult(**vars(result), _cfr_state=cfr_state)
