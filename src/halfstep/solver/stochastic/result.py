"""The result of the stochastic default."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backend import Tree, is_traced
from ..result import Result
from ..status import Status
from .base import Trend

_TREND_MESSAGES = {
    Trend.NOISE_LIMITED: (
        "x is limited by noise, which is the usual ending: four times the calls halve its error. "
        "Set atol or tol to stop at a given accuracy."
    ),
    Trend.MOVING: (
        "x is still moving, so its error may exceed what noise alone causes, and standard_error is "
        "NaN."
    ),
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class NoisyResult(Result):
    """The outcome of a stochastic solve with no step size. `residual` is `estimate + margin`.

    Attributes:
        estimate: The residual at x, with the mean of fresh samples in place of V(x).
        margin: The true residual is within this of the estimate, with 95% confidence.
        noise: The root mean square distance of one sample from V(x).
        samples: The number of fresh samples.
        standard_error: The standard error of each entry of x, in x's structure. NaN where it
            cannot be trusted, as while x is still moving.
    """

    estimate: float
    margin: float
    noise: float
    samples: int
    standard_error: Tree
    _trend: Any = None

    def summary(self) -> dict[str, Any]:
        rows = {"standard_error": self.standard_error, "estimate": self.estimate}
        return super().summary() | rows | {"margin": self.margin}


def _get_message(result: NoisyResult) -> str:
    """Add what limits x to the message of a run that a limit has ended."""
    message: str = vars(Result)["message"].fget(result)
    if is_traced(result.status):
        return message
    status, trends = np.asarray(result.status), np.asarray(result._trend)
    is_at_limit = (status >= Status.MAX_ITERATIONS) & (status <= Status.MAX_TIME)
    for trend, text in _TREND_MESSAGES.items():
        if (count := np.sum(is_at_limit & (trends == trend))) and text not in message:
            message += f" In {count} of {status.size}, {text}" if status.ndim else f" {text}"
    return message


NoisyResult.message = vars(Result)["message"].getter(_get_message)
