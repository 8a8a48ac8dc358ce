"""Switch from the epochs to the default method on full passes, if they are slow or fail."""

import math
from dataclasses import dataclass
from typing import Any

from ..loop import Algorithm
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Subproblem
from ..strategies.restarts import Decision, View, propose_restart
from .algorithm import MAX_EPOCH_PASS_COUNT, SnapshotState, VarianceReducedEG
from .settings import SETTINGS


@dataclass(frozen=True)
class FullPassSwitch(Strategy[Problem, None]):
    """It precedes the default's strategies, and suspends them until it has acted."""

    label = "Switch to the full sum"
    can_recover = True

    algorithm: Algorithm[Any, Any]
    subproblem: Subproblem[Problem]

    def init_state(self, problem: Problem, start: Start) -> None:
        return None

    def suspends_later_strategies(self, checkpoint: View) -> bool:
        return isinstance(checkpoint.state.run.algorithm, VarianceReducedEG)

    def is_due(self, checkpoint: View, state: None) -> bool:
        inner = checkpoint.state.run.state.inner
        return isinstance(inner, SnapshotState) and (
            checkpoint.is_final or is_rate_slow(inner.recent_residuals, checkpoint.problem.size)
        )

    def propose_update(self, checkpoint: View, state: None) -> tuple[Decision, None]:
        fields: dict[str, Any] = {"algorithm": self.algorithm, "subproblem": self.subproblem}
        return propose_restart(checkpoint, Action.RESTART, checkpoint.candidate, **fields), None


def is_rate_slow(residuals: tuple[float, ...], size: int) -> bool:
    """Return whether the default likely needs fewer passes than full-length epochs at this rate."""
    epoch_count = len(residuals) - 1
    if epoch_count < 2 or not residuals[-1] > 0:  # the rate of one epoch is too noisy
        return False
    rate = math.log(residuals[0] / residuals[-1]) / (MAX_EPOCH_PASS_COUNT * epoch_count)
    default_pass_count = min(2 * size + SETTINGS.base_pass_count, SETTINGS.max_pass_count)
    return not rate * default_pass_count > math.log(SETTINGS.target_reduction)
