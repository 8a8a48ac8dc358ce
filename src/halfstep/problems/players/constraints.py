"""The players' own constraints in a generalized Nash problem."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from ...solver.constraints import Owner, PlayerConstraint, to_constraint_list
from .result import NashResult


def label_player_constraints(
    player_constraints: Any, spans: Sequence[slice]
) -> list[list[PlayerConstraint]]:
    """Return each player's constraints with their names and their owner."""
    if player_constraints is None:
        return []
    if not isinstance(player_constraints, list | tuple):
        raise TypeError(
            "player_constraints must be a list with a constraint, a list or None for each player; "
            f"got {player_constraints!r:.80}"
        )
    if len(player_constraints) != len(spans):
        raise ValueError(
            f"player_constraints has {len(player_constraints)} entries for {len(spans)} players"
        )
    return [
        [
            PlayerConstraint(
                f"player_constraints[{i}]" + (f"[{k}]" if constraint is not own else ""),
                constraint,
                Owner(i, span.start, span.stop),
            )
            for k, constraint in enumerate(to_constraint_list(own))
        ]
        for i, (own, span) in enumerate(zip(player_constraints, spans, strict=True))
    ]


def add_player_constraints(
    options: dict[str, Any], own_constraints: list[list[PlayerConstraint]]
) -> dict[str, Any]:
    """Return the options of `solve`, in which the players' constraints follow the shared ones."""
    if not any(own_constraints):
        return options
    shared, warm_start = to_constraint_list(options.get("constraints")), options.get("warm_start")
    if isinstance(warm_start, NashResult):
        multipliers = [*warm_start.multipliers, *chain(*warm_start.player_multipliers)]
        warm_start = replace(warm_start, multipliers=multipliers)
    return options | {"constraints": [*shared, *chain(*own_constraints)], "warm_start": warm_start}
