"""The results of min-max problems and Nash games."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...backend import Array, Scalar, Tree
from ...solver import Result
from ...solver.stochastic import NoisyResult


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PlayersResult(Result):
    """Attributes, besides those of `Result`:

    gains: With `deviation_radius`, a lower bound on what each player gains by moving alone.
    """

    gains: list[float] | None = None
    convex: bool = field(default=False, metadata={"static": True})

    @property
    def kind(self) -> Any:
        """What is known of the point: "equilibrium", "stationary" or "unsolved".

        For a batch from `jax.vmap`, it is a NumPy array of these strings.
        """
        kinds = np.where(self.success, "equilibrium" if self.convex else "stationary", "unsolved")
        return kinds if kinds.ndim else str(kinds)

    def _get_equilibrium_rows(self) -> dict[str, Any]:
        """Return the rows of the `repr` that say what kind of point this is."""
        rows: dict[str, Any] = {"multipliers": self.multipliers} if self.multipliers else {}
        rows |= {"kind": self.kind} if isinstance(self.success, bool) else {}
        return rows if self.gains is None else rows | {"gains": self.gains}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MinMaxResult(PlayersResult):
    """`x` is the minimizer's point, `y` the maximizer's, and `value` the loss there."""

    y: Tree
    value: Scalar

    def summary(self) -> dict[str, Any]:
        return {"x": self.x, "y": self.y, "value": self.value} | self._get_equilibrium_rows()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NashResult(PlayersResult):
    """`x[i]` is player i's strategy, and `costs[i]` their cost at x.

    `player_multipliers[i]` has an array for each of player i's own constraints.
    """

    costs: Array
    player_multipliers: list[list[Array]] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        rows = {"player_multipliers": self.player_multipliers} if self.player_multipliers else {}
        return {"x": self.x, "costs": self.costs} | rows | self._get_equilibrium_rows()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NoisyMinMaxResult(MinMaxResult, NoisyResult):
    """`standard_error` belongs to `x`, and `standard_error_y` to `y`. `value` is a sample mean."""

    standard_error_y: Tree

    def summary(self) -> dict[str, Any]:
        errors = {"standard_error": self.standard_error, "standard_error_y": self.standard_error_y}
        return super().summary() | errors


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NoisyNashResult(NashResult, NoisyResult):
    """`costs` is a sample mean."""

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"standard_error": self.standard_error}


def build_minmax_result(result: Result, **added_fields: Any) -> MinMaxResult:
    """Split a result on the pair (x, y) into the two players' fields."""
    fields = vars(result) | added_fields
    fields["x"], fields["y"] = result.x
    if not isinstance(result, NoisyResult):
        return MinMaxResult(**fields)
    fields["standard_error"], fields["standard_error_y"] = result.standard_error
    return NoisyMinMaxResult(**fields)
