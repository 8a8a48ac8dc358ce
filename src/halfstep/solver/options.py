"""The options that every kind of solve takes."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import checks
from ..backend import Scalar
from ..backend.nodes import PyTreeNode
from .counter import CallCounter
from .result import Progress, Result, Scales
from .status import Reason

DEFAULT_MAX_ITERATIONS = 100_000
_EAGER_ONLY = {"eager_only": True}


@dataclass(frozen=True)
class Options(PyTreeNode):
    """Validated options. `solve` documents them, and `build_options` makes them."""

    tol: Scalar = None
    atol: Scalar = 0.0
    x_scale: Scalar = None
    max_iterations: Scalar = DEFAULT_MAX_ITERATIONS
    max_calls: Scalar = math.inf
    scales: Scales | None = None  # of the warm start
    warm_start: Result | None = field(default=None, metadata=_EAGER_ONLY)
    has_limit: Scalar = False  # set by the user; traced, so that a limit needs no new compilation
    starts_with_newton: bool = field(default=False, metadata={"static": True})  # method="newton"
    deadline: float = field(default=math.inf, metadata=_EAGER_ONLY)  # on `time.perf_counter`
    callback: Callable[[Progress], Any] | None = field(default=None, metadata=_EAGER_ONLY)
    # Why the set-up was interrupted, if it was. The driver then ends at the start.
    setup_reason: Reason = field(default=Reason.RUNNING, metadata=_EAGER_ONLY)
    progress: bool = field(default=False, metadata=_EAGER_ONLY)
    verbose: bool = field(default=False, metadata=_EAGER_ONLY)
    # Set by the eager driver. A strategy passes it the point and the residual after each step of
    # its own, and must stop if it returns True.
    report_step: Callable[[Any, float], bool] | None = field(default=None, metadata=_EAGER_ONLY)

    def create_counter(self) -> CallCounter:
        return CallCounter(self.max_calls, self.deadline)

    def list_eager_options(self) -> list[str]:
        """Return the names of the given options that need Python to run during the solve."""
        given = {
            "max_time": self.deadline < math.inf,
            "callback": self.callback,
            "progress": self.progress,
            "verbose": self.verbose,
        }
        return [name for name, value in given.items() if value]


def build_options(
    *,
    tol: float | None = None,
    atol: float = 0.0,
    x_scale: float | None = None,
    max_iterations: int | None = None,
    max_calls: int | None = None,
    max_time: float | None = None,
    warm_start: Result | None = None,
    callback: Callable[[Progress], Any] | None = None,
    progress: bool = False,
    verbose: bool = False,
) -> Options:
    """Validate the options, and start the clock for `max_time`."""
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be callable, got {callback!r}")
    if warm_start is not None and not isinstance(warm_start, Result):
        kind = type(warm_start).__name__
        raise TypeError(f"warm_start must be a Result, got {kind}; pass a point as x0")
    scales = None if warm_start is None else warm_start.scales
    if x_scale is not None:
        x_scale = checks.require_positive("x_scale", x_scale)
    elif scales is not None:
        x_scale = scales.x_scale
    iteration_limit = _parse_limit(checks.require_integer, "max_iterations", max_iterations, 0)
    call_limit = _parse_limit(checks.require_integer, "max_calls", max_calls, 1)
    time_limit = _parse_limit(checks.require_non_negative, "max_time", max_time)
    has_limit = min(iteration_limit, call_limit, time_limit) < math.inf
    return Options(
        tol=None if tol is None else checks.require_fraction("tol", tol),
        atol=checks.require_non_negative("atol", atol),
        x_scale=x_scale,
        max_iterations=iteration_limit if has_limit else DEFAULT_MAX_ITERATIONS,
        max_calls=call_limit,
        scales=scales,
        warm_start=warm_start,
        has_limit=has_limit,
        deadline=time.perf_counter() + time_limit,
        callback=callback,
        progress=progress,
        verbose=verbose,
    )


def _parse_limit(check: Callable[..., float], name: str, value: Any, *minimum: int) -> float:
    return math.inf if value is None or value == math.inf else check(name, value, *minimum)
