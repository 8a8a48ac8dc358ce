"""A game's strategies as a table."""

from collections.abc import Iterator
from pathlib import Path

from ...problems.games import GameResult
from ..table import write_table


def write_strategies(path: Path, result: GameResult) -> None:
    def generate_rows() -> Iterator[tuple[object, ...]]:
        yield "player", "information_set", "action", "probability"
        for player, strategy in zip(result.players, result.behaviour(), strict=True):
            for name, probabilities in strategy.items():
                yield from ((player, name, action, p) for action, p in probabilities.items())

    write_table(path, generate_rows())
