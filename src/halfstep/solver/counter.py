"""The call counter of a solve, with the limits on calls and time."""

import math
import time
from collections.abc import Callable

from ..backend import Backend, Scalar


class CallCounter:
    """Counts operator calls. It is the only mutable object that a solve's parts share.

    Under `jax.jit` the count is a traced value, so loops and branches that call the operator go
    through `while_loop` and `run_if`, which carry it in their state.
    """

    def __init__(self, max_calls: Scalar = math.inf, deadline: float = math.inf) -> None:
        self.calls: Scalar = 0
        self.max_calls, self.deadline = max_calls, deadline

    @property
    def remaining_calls(self) -> Scalar:
        return self.max_calls - self.calls

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - time.perf_counter() if self.deadline < math.inf else math.inf

    def add_calls(self, count: Scalar = 1) -> None:
        self.calls = self.calls + count

    def has_call_budget(self, count: Scalar) -> Scalar:
        return self.calls + count <= self.max_calls

    def has_budget(self, call_count: Scalar) -> Scalar:
        """Return whether `call_count` more calls are allowed and the deadline has not passed."""
        return self.has_call_budget(call_count) & (self.remaining_seconds > 0)

    def while_loop[T](
        self, backend: Backend, is_running: Callable[[T], Scalar], body: Callable[[T], T], state: T
    ) -> T:
        if not backend.is_compiled:
            return backend.while_loop(is_running, body, state)

        def test_condition(carry: tuple[Scalar, T]) -> Scalar:
            self.calls = carry[0]
            return is_running(carry[1])

        def run_body(carry: tuple[Scalar, T]) -> tuple[Scalar, T]:
            self.calls = carry[0]
            state = body(carry[1])
            return self.calls, state

        self.calls, state = backend.while_loop(test_condition, run_body, (self.calls, state))
        return state

    def run_if[T](
        self, backend: Backend, condition: Scalar, function: Callable[[], T], default: T
    ) -> T:
        if not backend.is_compiled or isinstance(condition, bool):
            return function() if condition else default
        initial_calls = self.calls

        def run_branch() -> tuple[Scalar, T]:
            self.calls = initial_calls
            value = function()
            return self.calls, value

        self.calls, value = backend.run_if(condition, run_branch, (initial_calls, default))
        return value
