"""Games in extensive form, stored as each leaf's chance probability, sequences and payoffs."""

from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array
from ..game import make_unique_names


class InformationSet(NamedTuple):
    """A player's actions are numbered from 1; 0 is the empty sequence."""

    name: str
    actions: tuple[str, ...]
    first_action: int
    parent_action: int  # the player's own last action on the path from the root


@dataclass(frozen=True, repr=False, eq=False)
class GameTree:
    """A game in extensive form, from `read_game`.

    Attributes:
        information_sets: For each player, the information sets in the order of their first nodes.
        reach_probability: For each leaf, the product of the chance probabilities on its path.
        sequences: For each leaf and player, the player's last action on its path.
        payoffs: For each leaf and player, the sum of the payoffs on its path.
        recall_violation: A player and an information set with imperfect recall, or None.
    """

    title: str
    players: tuple[str, ...]
    information_sets: tuple[tuple[InformationSet, ...], ...]
    reach_probability: Array
    sequences: Array
    payoffs: Array
    recall_violation: tuple[str, str] | None

    def __repr__(self) -> str:
        leaf_count = len(self.reach_probability)
        return f"GameTree({self.title!r}, {len(self.players)} players, {leaf_count:,} leaves)"


_PathState = tuple[float, tuple[int, ...], Sequence[float]]  # reach probability, sequences, payoffs


class TreeBuilder:
    """Takes the nodes in depth-first order, each before its children. It never recurses.

    The tree is complete when `pending_nodes` is empty.
    """

    def __init__(self, players: Sequence[str]) -> None:
        self.players = make_unique_names(players, "Player ")
        self.information_sets: list[dict[Hashable, InformationSet]] = [{} for _ in players]
        self.sequence_counts = [1] * len(players)
        self.recall_violation: tuple[int, Hashable] | None = None
        self.leaves: tuple[Any, ...] = array("d"), array("q"), array("d")
        self.zero_payoffs = (0.0,) * len(players)
        # A stack, with the next node last.
        self.pending_nodes: list[_PathState] = [(1.0, (0,) * len(players), self.zero_payoffs)]

    def add_payoffs(self, payoffs: Sequence[float]) -> None:
        """Add payoffs to the next node, and so to every leaf below it."""
        reach_probability, sequences, path_payoffs = self.pending_nodes[-1]
        path_payoffs = (
            payoffs if path_payoffs is self.zero_payoffs else tuple(map(add, path_payoffs, payoffs))
        )
        self.pending_nodes[-1] = reach_probability, sequences, path_payoffs

    def add_chance_node(self, probabilities: Sequence[float]) -> None:
        reach_probability, sequences, path_payoffs = self.pending_nodes.pop()
        self.pending_nodes += [
            (reach_probability * p, sequences, path_payoffs) for p in reversed(probabilities)
        ]

    def add_decision_node(
        self, player: int, key: Hashable, name: str, actions: Sequence[str]
    ) -> None:
        """`name` and `actions` are used only at the first node with this player and key."""
        reach_probability, sequences, path_payoffs = self.pending_nodes.pop()
        information_set = self.information_sets[player].get(key)
        if information_set is None:
            information_set = InformationSet(
                name, make_unique_names(actions), self.sequence_counts[player], sequences[player]
            )
            self.information_sets[player][key] = information_set
            self.sequence_counts[player] += len(actions)
        elif information_set.parent_action != sequences[player]:
            self.recall_violation = self.recall_violation or (player, key)
        child_sequences = list(sequences)
        first_action = information_set.first_action
        for action in reversed(range(first_action, first_action + len(information_set.actions))):
            child_sequences[player] = action
            self.pending_nodes.append((reach_probability, tuple(child_sequences), path_payoffs))

    def add_leaf(self) -> None:
        reach_probability, sequences, path_payoffs = self.pending_nodes.pop()
        self.leaves[0].append(reach_probability)
        self.leaves[1].extend(sequences)
        self.leaves[2].extend(path_payoffs)

    def build_tree(self, title: str) -> GameTree:
        named = list(map(_assign_unique_names, self.information_sets))
        recall_violation = self.recall_violation and (
            self.players[self.recall_violation[0]],
            named[self.recall_violation[0]][self.recall_violation[1]].name,
        )
        reach_probability, sequences, payoffs = map(np.array, self.leaves)
        information_sets = tuple(tuple(player_sets.values()) for player_sets in named)
        shape = (len(reach_probability), -1)
        sequences, payoffs = sequences.reshape(shape), payoffs.reshape(shape)
        return GameTree(
            title,
            self.players,
            information_sets,
            reach_probability,
            sequences,
            payoffs,
            recall_violation,
        )


def _assign_unique_names(
    information_sets: dict[Any, InformationSet],
) -> dict[Hashable, InformationSet]:
    """Labels need not be distinct, but keys are."""
    distinct = make_unique_names(
        [information_set.name for information_set in information_sets.values()],
        numbers=list(information_sets),
    )
    return {
        key: InformationSet(name, *information_set[1:])
        for (key, information_set), name in zip(information_sets.items(), distinct, strict=True)
    }
