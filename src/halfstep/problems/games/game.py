"""Games in strategic form."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import Array, align_labels, as_real_array, get_labels
from ...backend.labels import is_default_index
from ...linalg import is_matrix_free, is_sparse

SUM_ROUNDING_FACTOR = 16  # times eps and the payoffs: the deviation allowed in a constant sum
MAX_TYPICAL_RATIO = 100  # of a payoff that is not big-M, to the median magnitude


class Game:
    """A game in strategic form, in which every player maximizes.

    pandas tables are aligned to the first, whose labels are the default.

    Args:
        *payoffs: An array for each player, with an axis for each player. In `Game(A, B, ...)`,
            `B[i, j, ...]` is the second player's payoff when the first plays i, the second j, and
            so on. `Game(A)` is the zero-sum game `Game(A, -A)`. Matrices may be sparse.
        players: The players' names.
        labels: For each player, the names of their strategies.
        title: The name of the game.

    Examples:
        In the prisoner's dilemma, both players defect.

        >>> import halfstep as hs
        >>> game = hs.Game([[3, 0], [5, 1]], [[3, 5], [0, 1]], labels=[["cooperate", "defect"]] * 2)
        >>> [strategy.round(6).tolist() for strategy in hs.solve_game(game).strategies]
        [[0.0, 1.0], [0.0, 1.0]]
    """

    def __init__(
        self,
        *payoffs: Any,
        players: Sequence[str] | None = None,
        labels: Sequence[Sequence[str]] | None = None,
        title: str = "",
    ) -> None:
        if not payoffs:
            raise TypeError("Game needs one array of payoffs for each player")
        axes = next(filter(None, map(get_labels, payoffs)), ())
        self.given_payoffs = tuple(
            _as_payoff_array(align_labels(f"payoffs[{k}]", array, axes, "the first table"))
            for k, array in enumerate(payoffs)
        )
        if labels is None and not all(map(is_default_index, axes)):
            labels = [list(map(str, axis)) for axis in axes]
        self.shape: tuple[int, ...] = tuple(self.given_payoffs[0].shape)
        player_count = len(self.shape)
        if any(tuple(array.shape) != self.shape for array in self.given_payoffs):
            shapes = ", ".join(str(tuple(array.shape)) for array in self.given_payoffs)
            raise ValueError(f"the players' payoffs must have one shape, got {shapes}")
        if player_count != len(payoffs) and (player_count, len(payoffs)) != (2, 1):
            raise ValueError(
                f"payoffs must be one matrix, or Game(A, B, ...) with one array and one axis for "
                f"each player; got {len(payoffs)} of shape {self.shape}"
            )
        if 0 in self.shape:
            raise ValueError(f"every player needs a strategy, but payoffs have shape {self.shape}")
        if len(payoffs) > 1 and any(map(is_matrix_free, self.given_payoffs)):
            raise TypeError("a LinearOperator can only be the one matrix of a zero-sum game")
        self.title = title
        self.players = make_unique_names(
            [""] * player_count if players is None else players, "Player "
        )
        self.labels = None if labels is None else tuple(map(make_unique_names, labels))
        if len(self.players) != player_count:
            raise ValueError(f"players must have {player_count} names, got {players!r:.80}")
        if self.labels is not None and tuple(map(len, self.labels)) != self.shape:
            counts = tuple(map(len, self.labels))
            raise ValueError(f"labels must have the lengths {self.shape}, got {counts}")

    @property
    def payoffs(self) -> tuple[Any, ...]:
        """One array for each player."""
        first = self.given_payoffs[0]
        return (
            self.given_payoffs
            if len(self.given_payoffs) == len(self.shape)
            else (first, -1.0 * first)
        )

    def __repr__(self) -> str:
        return f"Game({self.title!r}, {' by '.join(map(str, self.shape))} strategies)"


def make_unique_names(
    labels: Sequence[str], prefix: str = "", numbers: Sequence[int] | None = None
) -> tuple[str, ...]:
    """Return distinct names: an empty label becomes its number, and a repeated one gains it."""
    numbers = numbers or range(1, len(labels) + 1)
    candidates = [str(label) or f"{prefix}{k}" for label, k in zip(labels, numbers, strict=True)]
    if len(set(candidates)) < len(candidates):
        counts = Counter(candidates)
        numbered = [f"{name} #{k}" for name, k in zip(candidates, numbers, strict=True)]
        candidates = [a if counts[a] == 1 else b for a, b in zip(candidates, numbered, strict=True)]
        return tuple(candidates if len(set(candidates)) == len(candidates) else numbered)
    return tuple(candidates)


def get_payoff_bounds(payoffs: Array) -> tuple[float, float]:
    """Return the minimum and the maximum payoff."""
    low, high = float(payoffs.min()), float(payoffs.max())
    if not high - low < math.inf:
        raise ValueError("payoffs contain NaN or infinity, or are too large to subtract")
    return low, high


def find_constant_sum(first: Array, second: Array, eps: float) -> float | None:
    """Return the sum of two players' payoffs if it is constant up to rounding, or else None."""
    (low, high), (min_total, max_total) = map(get_payoff_bounds, (first, first + second))
    if min_total == max_total:
        return min_total
    if max_total - min_total > eps**0.5 * (high - low):
        return None
    if is_sparse(first) and is_sparse(second):
        rows, columns = (abs(first) + abs(second)).nonzero()
        has_zero = len(rows) < math.prod(first.shape)
        first, second = (np.append(A[rows, columns], [0.0] * has_zero) for A in (first, second))
    first, second = (A.toarray() if is_sparse(A) else A for A in (first, second))
    totals, sizes = first + second, np.maximum(abs(first), abs(second))
    total = float(totals.flat[sizes.argmin()])
    # Each entry has its own rounding error, so that a big-M payoff hides no other entry's total.
    # An entry near zero may be the difference of typical payoffs, which are never big-M ones.
    typical_size = min(MAX_TYPICAL_RATIO * np.median(sizes[sizes > 0]), sizes.max(), eps**-0.25)
    rounding = SUM_ROUNDING_FACTOR * eps * np.maximum(sizes, typical_size)
    return total if (abs(totals - total) <= rounding).all() else None


def _as_payoff_array(value: Any) -> Any:
    if not any(hasattr(value, name) for name in ("tocsr", "matvec", "nse")):
        return as_real_array("payoffs", value)
    if np.dtype(value.dtype).kind == "c":
        raise TypeError(f"payoffs must hold real numbers, got dtype {value.dtype}")
    return value
