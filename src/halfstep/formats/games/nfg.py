"""Gambit's strategic games, in the payoff version and the outcome version."""

import math

import numpy as np

from ...problems.games import Game
from .tokens import TokenStream


def read_nfg(tokens: TokenStream) -> Game:
    title, players = tokens.read_header("1")
    shape, labels = _read_strategies(tokens)
    if len(shape) != len(players):
        raise tokens.build_error(
            f"there are {len(players)} players, but strategies for {len(shape)}"
        )
    profile_count = math.prod(shape)
    tokens.read_optional_label()
    if tokens.skip_token("{"):
        outcomes = [[0.0] * len(players)]  # outcome 0 is the null outcome
        while not tokens.skip_token("}"):
            tokens.read_keyword("{")
            tokens.read_optional_label()
            outcomes.append(tokens.read_payoffs(len(players)))
        _require_tokens(tokens, profile_count, "outcome numbers")
        outcome_indices = [
            tokens.read_integer("an outcome", 0, len(outcomes) - 1) for _ in range(profile_count)
        ]
        table = np.array(outcomes)[outcome_indices]
        tokens.expect_end(f"{profile_count:,} outcome numbers")
    else:
        count = profile_count * len(players)
        _require_tokens(tokens, count, "payoffs")
        table = tokens.read_numbers(count, "a payoff").reshape(profile_count, -1)
        tokens.expect_end(f"{count:,} payoffs (decimals take a point, not a comma)")
    # The first player's strategy changes fastest.
    payoffs = (np.ascontiguousarray(column.reshape(shape, order="F")) for column in table.T)
    return Game(*payoffs, players=players, labels=labels, title=title)


def _read_strategies(tokens: TokenStream) -> tuple[list[int], list[list[str]] | None]:
    """Return how many strategies each player has, and their names if the file gives them."""
    tokens.read_keyword("{")
    if tokens.peek_character() == "{":
        labels = []
        while not tokens.skip_token("}"):
            labels.append(tokens.read_labels("a strategy's name"))
        return list(map(len, labels)), labels
    shape = []
    while not tokens.skip_token("}"):
        shape.append(tokens.read_integer("} or a count of strategies", 1))
    return shape, None


def _require_tokens(tokens: TokenStream, count: int, description: str) -> None:
    """Reject a size that the file cannot fill, before anything is allocated for it."""
    if count > tokens.remaining_count:
        stated = f"{count:,}" if count < 10**18 else "over 10^18"
        raise tokens.build_error(
            f"the strategies require {stated} {description}, but {tokens.remaining_count:,} follow"
        )
