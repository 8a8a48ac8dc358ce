"""What the termination criterion needs from any kind of game."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, NamedTuple

import numpy as np

from ...backend import Array, Backend, Scalar, get_namespace
from ...solver.loop import Point
from ...solver.protocols import BaseProblem

type Profile = tuple[Array, ...]  # a strategy for each player

# Times eps and the magnitudes of its terms: the rounding error of an expected payoff.
PAYOFF_ROUNDING_FACTOR = 8


class Finish(IntEnum):
    """The direct method that made a profile."""

    NONE = 0
    INTERIOR_POINT = 1
    SUPPORT_SOLVE = 2
    SUPPORT_NEWTON = 3
    HIGHS = 4
    BEST_RESPONSES = 5
    PIVOTING = 6


class Evaluation(NamedTuple):
    """A profile and its exact regrets, in the payoffs' own units, less `GameProblem.offset`."""

    profile: Profile
    action_values: Profile  # for each player, against the others' strategies
    values: tuple[Scalar, ...]
    regrets: tuple[Scalar, ...]
    spreads: tuple[Scalar, ...]  # NaN until they are measured
    finish: Scalar = Finish.NONE

    @property
    def gap(self) -> Scalar:
        return sum(self.regrets)

    @property
    def has_spreads(self) -> Scalar:
        return self.spreads[0] == self.spreads[0]

    def to_point(self) -> Point:
        return Point(self.profile, None, 0.0, self.gap, self.action_values)


@dataclass(frozen=True)
class GameProblem(BaseProblem):
    # Range over spread in a typical game of this kind. Up to its first polish, a badly scaled game
    # aims at the accuracy that a typical one would get.
    typical_range_ratio: ClassVar[float] = 10.0

    output_backend: Backend = field(metadata={"static": True})
    start: Profile
    payoff_range: Scalar  # 1 if all payoffs are equal
    # Subtracted from the payoffs. It is never the midpoint of a range that a big-M payoff
    # dominates, which would round away all the others.
    offset: Scalar
    total: Scalar  # of the two players' payoffs, or None if that is not constant

    @property
    def is_solved_exactly(self) -> bool:
        """Whether the solve aims at rounding level whatever `tol` is, because that costs little."""
        return False

    @property
    def spread_call_count(self) -> int:
        return 0

    @abstractmethod
    def evaluate_profile(self, profile: Profile) -> Evaluation:
        """Compute the best responses in the whole game, which counts as one call."""

    @abstractmethod
    def compute_spreads(self, evaluation: Evaluation) -> tuple[Scalar, ...]:
        """Return `compute_spread` for each player."""

    def round_profile(self, profile: Profile) -> Profile:
        """Return the profile with the values that `export_profile` gives the user."""
        return round_profile(profile, self.backend, self.output_backend)

    def export_profile(self, profile: Profile) -> Profile:
        backend = self.output_backend
        return tuple(backend.copy(backend.asarray(strategy)) for strategy in profile)

    def compute_payoffs(self, evaluation: Evaluation) -> tuple[Scalar, ...]:
        value = self.offset + evaluation.values[0]
        return value, self.total - value

    def to_scalar(self, value: Scalar) -> Scalar:
        return value if self.backend.is_compiled else float(value)

    def build_zero_sum_evaluation(
        self, profile: Profile, action_values: Profile, value: Scalar, *best_values: Scalar
    ) -> Evaluation:
        """`best_values` holds the value of each player's best response."""
        value, first, second = map(self.to_scalar, (value, *best_values))
        regrets = tuple(self.backend.maximum(gain, 0.0) for gain in (first - value, second + value))
        return Evaluation(profile, action_values, (value, -value), regrets, (math.nan,) * 2)


def is_float64(backend: Backend) -> bool:
    return bool(backend.eps < np.finfo(np.float32).eps / 2)


def compute_softmax(logits: Array, axis: int = 0) -> Array:
    xp = get_namespace(logits)
    weights = xp.exp(logits - xp.max(logits, axis=axis, keepdims=True))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def round_profile(profile: Profile, backend: Backend, output_backend: Backend) -> Profile:
    if output_backend.eps <= backend.eps:
        return profile
    return tuple(strategy.astype(np.float32).astype(float) for strategy in profile)


def compute_spread(
    backend: Backend, value: Scalar, compute_mean: Callable[[Callable[[Array], Array]], Array]
) -> Array:
    """Return the mean absolute deviation of a player's payoff from `value`.

    `compute_mean(f)` is the mean of f(payoff) when the player mixes their strategy and a best
    response equally; it may be a vector over players. So the spread never exceeds the range of
    those payoffs, and a big-M payoff counts only in proportion to its probability.

    Where most outcomes pay 0, as in a sparse game, that mean says little about the payoffs' size.
    The spread is then at least the geometric mean of the other outcomes' absolute payoffs.
    """
    xp = backend.xp
    deviation = compute_mean(lambda payoffs: abs(payoffs - value))
    deviation = xp.where(deviation < math.inf, abs(deviation), 0.0)
    density = compute_mean(lambda payoffs: xp.asarray(payoffs != 0, dtype=payoffs.dtype))
    is_sparse = (density > 0) & (density < 0.5)
    if not backend.is_compiled and not is_sparse.any():
        return deviation
    logarithm = compute_mean(lambda payoffs: xp.log(abs(payoffs) + (payoffs == 0)))
    return xp.where(is_sparse, xp.maximum(deviation, xp.exp(logarithm / density)), deviation)
