"""Apply `max_time` and the callback between checkpoints, wherever `poll_interrupt` is called."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..operators.interrupts import install_interrupt_handler
from .result import Progress
from .status import Reason

GRACE_SECONDS = 0.25  # after the deadline, so that a small problem still gets its final test
MAX_CALLBACK_INTERVAL = 1.0  # seconds of differences, after which the callback is called again


class SolveInterrupted(BaseException):
    """Unwinds to the driver as Ctrl-C does, past a user's handlers of `Exception`."""

    def __init__(self, reason: Reason) -> None:
        self.reason = reason


class InterruptMonitor:
    """Holds the clocks of one phase of a solve, and makes its calls of the callback."""

    def __init__(self, deadline: float, callback: Callable[[Progress], Any] | None) -> None:
        self.deadline, self.callback = deadline, callback
        self.is_stop_requested = False
        self._grace_end = self._callback_time = math.inf

    def call_back(self, progress: Progress) -> None:
        """Call the callback, which stops the solve by returning True or raising StopIteration."""
        assert self.callback
        self._callback_time = math.inf
        try:
            with install_interrupt_handler(None):  # the callback may take differences of its own
                value = self.callback(progress)
        except StopIteration:
            value = True
        if "bool" in str(getattr(value, "dtype", type(value))) and value:
            self.is_stop_requested = True

    @contextmanager
    def watch(self, get_progress: Callable[[], Progress]) -> Iterator[None]:
        def handle_poll() -> None:
            now = time.perf_counter()
            if now >= self.deadline or self.is_stop_requested:
                self._grace_end = min(self._grace_end, now + GRACE_SECONDS)
            elif self.callback:
                self._callback_time = min(self._callback_time, now + MAX_CALLBACK_INTERVAL)
                if now >= self._callback_time:
                    self.call_back(get_progress())
                    self._grace_end = now if self.is_stop_requested else math.inf
            if now >= self._grace_end:
                raise SolveInterrupted(
                    Reason.CALLBACK if self.is_stop_requested else Reason.MAX_TIME
                )

        is_needed = self.callback or self.deadline < math.inf
        with install_interrupt_handler(handle_poll if is_needed else None):
            yield
