"""What `solve_game` returns."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from ...backend import Scalar
from ...solver import Result
from . import openspiel

MAX_PRINTED_COUNT = 12  # information sets, and actions at each, in a printed result
MIN_PRINTED_PROBABILITY = 1e-9


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class GameResult(Result):
    """The outcome of `solve_game`. Its `residual` is the gap.

    Its `error_estimate` is the largest ratio of a player's regret to the spread of their payoffs
    in play. With a temperature, both measure the logit equation's error instead. In a batch,
    `status` and each number that describes a game are arrays of the batch's shape.

    Attributes:
        strategies: One for each player: an array of probabilities or, in a tree, a dict from
            information sets to dicts from actions to probabilities. `x` always has them as arrays.
        payoffs: Each player's expected payoff.
        gap: The sum of what the players could gain by their best responses.
        relative_gap: The gap over `payoff_range`.
        payoff_range: The greatest payoff less the least, for the player with the widest range.
        value: The first player's payoff in a two-player constant-sum game; otherwise None.
        value_bounds: What the first player's strategy guarantees, and the most that the second's
            concedes. The game's true value lies between them.
        finish: The direct method that made the strategies, or "" if the steps did.
        players: The players' names.
        labels: The names of each player's strategies, in a strategic game that has them.
    """

    strategies: tuple[Any, ...]
    payoffs: tuple[Scalar, ...]
    gap: Scalar
    relative_gap: Scalar
    payoff_range: Scalar
    value: Scalar = None
    value_bounds: tuple[Scalar, Scalar] | None = None
    finish: str = ""
    players: tuple[str, ...] = field(default=(), metadata={"static": True})
    labels: tuple[tuple[str, ...], ...] | None = field(default=None, metadata={"static": True})
    _legal_actions: openspiel.LegalActions | None = None

    @property
    def policy(self) -> Any:
        """All players' strategies in an OpenSpiel game, as a `pyspiel.TabularPolicy`."""
        if self._legal_actions is None:
            raise AttributeError("only the result for an OpenSpiel game has a policy")
        return openspiel.build_policy(self._legal_actions, self.behaviour())

    def behaviour(self) -> list[dict[str, dict[str, float]]]:
        """Return the strategies by name. A strategic game has one information set, named ""."""
        if self.x[0].ndim > 1:
            raise ValueError("behaviour() describes one game; for a batch, index strategies")
        labels = self.labels or [map(str, range(1, len(part) + 1)) for part in self.x]
        return [
            {"": dict(zip(names, part.tolist(), strict=True))}
            for names, part in zip(labels, self.x, strict=True)
        ]

    def summary(self) -> dict[str, Any]:
        rows: dict[str, Any] = {"strategies": self.strategies}
        if isinstance(self.gap, float):  # otherwise they may be traced, or a batch
            strategies = zip(self.players, self.behaviour(), strict=True)
            rows = {f"player {k}": _format_strategy(*pair) for k, pair in enumerate(strategies, 1)}
        if self.value is None:
            return rows | {"payoffs": self.payoffs, "gap": self.gap}
        return rows | {"value": self.value, "value_bounds": self.value_bounds, "gap": self.gap}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TreeResult(GameResult):
    """The outcome for a game tree."""

    _cfr_state: Any = None  # the regrets, for a warm start

    def behaviour(self) -> list[dict[str, dict[str, float]]]:
        return list(self.strategies)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MarkovResult(GameResult):
    """The outcome for a `MarkovGame`.

    `strategies[i]` has shape (S, Ai), and `gap` is the largest over all states. `payoffs`, `value`
    and `value_bounds` have an entry for each state, and `payoff_range` is that of the rewards.

    Attributes:
        state_values: Each player's expected discounted sum of rewards, of shape (players, S).
        state_labels: The names of an OpenSpiel game's states; otherwise None.
    """

    state_values: Any
    state_labels: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    def behaviour(self) -> list[dict[str, dict[str, float]]]:
        """Return the strategies by state and action, each named by its index."""
        return [
            {
                str(state): {str(action): p for action, p in enumerate(row)}
                for state, row in enumerate(strategy.tolist())
            }
            for strategy in self.strategies
        ]

    def summary(self) -> dict[str, Any]:
        return {"strategies": self.strategies, "state_values": self.state_values, "gap": self.gap}


def _format_strategy(player: str, strategy: dict[str, dict[str, float]]) -> str:
    """Return the support, with a line for each information set. `repr` escapes users' text."""
    lines = [repr(player)]
    for name, probabilities in islice(strategy.items(), MAX_PRINTED_COUNT):
        support = [
            (action, p) for action, p in probabilities.items() if p >= MIN_PRINTED_PROBABILITY
        ]
        text = ", ".join(f"{action!r} {p:.6g}" for action, p in support[:MAX_PRINTED_COUNT])
        if len(support) > MAX_PRINTED_COUNT:
            text += f" and {len(support) - MAX_PRINTED_COUNT:,} more"
        lines.append((f"at {name!r}: " if name else "") + text)
    if len(strategy) > MAX_PRINTED_COUNT:
        lines.append(f"and {len(strategy) - MAX_PRINTED_COUNT:,} more information sets")
    return "\n".join(lines)
