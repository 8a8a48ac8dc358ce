"""The interface of the stochastic algorithms, and the base of those that wrap another.

The default is a stack: dual scaling, entropy steps, diagonal scaling, Newton steps, and PEG
innermost. Each layer counts its own iterations, and passes to the next those that it does not take.
"""

from abc import abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from ...backend import Array, Scalar
from ..loop import Algorithm, AlgorithmState, Chunk, Point
from .functions import StochasticFunctions


class Trend(IntEnum):
    """What limits the accuracy of x."""

    NOISE_LIMITED = 0
    MOVING = 1
    DIVERGING = 2


@dataclass(frozen=True)
class StochasticAlgorithm[S](Algorithm[StochasticFunctions, S]):
    """An iteration is one draw. The state `S` has a `start_size`, the default x_scale."""

    label = "stochastic past extra-gradient"

    @abstractmethod
    def get_trend(self, state: AlgorithmState[S]) -> Scalar: ...

    @abstractmethod
    def compute_standard_error(
        self, functions: StochasticFunctions, state: AlgorithmState[S]
    ) -> Array:
        """Return the standard error of each entry of the candidate, if that is noise-limited."""

    @abstractmethod
    def inherit_start(
        self, state: AlgorithmState[S], previous: AlgorithmState[S], ratio: Array
    ) -> AlgorithmState[S]:
        """Keep the point to return to across a restart that multiplies the variables by `ratio`."""

    def is_preconditioned(self, state: AlgorithmState[S]) -> Scalar:
        """Return whether the steps are invariant to the scaling of the variables."""
        return False

    def get_dual_factors(self, state: AlgorithmState[S]) -> Array:
        """Return the scaling in which the residual is measured, or None."""
        return None


class LayerState[T](NamedTuple):
    wrapped: AlgorithmState[Any]
    start_size: Scalar
    own: T


type Layered[T] = AlgorithmState[LayerState[T]]


@dataclass(frozen=True)
class Layer[T](StochasticAlgorithm[LayerState[T]]):
    """An algorithm that delegates to `wrapped` whatever it does not override."""

    wrapped: StochasticAlgorithm[Any]

    @property
    def calls_per_step(self) -> int:
        return self.wrapped.calls_per_step

    def get_candidate(self, functions: StochasticFunctions, state: Layered[T]) -> Point:
        return self.wrapped.get_candidate(functions, state.inner.wrapped)

    def get_step_size(self, state: Layered[T]) -> Scalar:
        return self.wrapped.get_step_size(state.inner.wrapped)

    def get_trend(self, state: Layered[T]) -> Scalar:
        return self.wrapped.get_trend(state.inner.wrapped)

    def compute_standard_error(self, functions: StochasticFunctions, state: Layered[T]) -> Array:
        return self.wrapped.compute_standard_error(functions, state.inner.wrapped)

    def is_preconditioned(self, state: Layered[T]) -> Scalar:
        return self.wrapped.is_preconditioned(state.inner.wrapped)

    def inherit_start(self, state: Layered[T], previous: Layered[T], ratio: Array) -> Layered[T]:
        wrapped = self.wrapped.inherit_start(state.inner.wrapped, previous.inner.wrapped, ratio)
        return state._replace(inner=state.inner._replace(wrapped=wrapped))

    def advance_wrapped(
        self, functions: StochasticFunctions, state: Layered[T], chunk: Chunk, end_iteration: Scalar
    ) -> Layered[T]:
        """Step the wrapped algorithm, at most to this layer's `end_iteration`."""
        old = state.inner.wrapped
        count = self.backend.minimum(chunk.end_iteration, end_iteration) - state.iterations
        chunk = Chunk(old.iterations + count, *chunk[1:])
        new = self.wrapped.take_step(functions, old, chunk)
        return AlgorithmState(
            state.iterations + new.iterations - old.iterations,
            state.calls + new.calls - old.calls,
            *new[2:5],
            LayerState(new, *state.inner[1:]),
        )

    def restart_wrapped(
        self, functions: StochasticFunctions, state: Layered[T], x: Array, ratio: Array
    ) -> Layered[T]:
        """Start anew at x, in variables that are `ratio` times the former ones."""
        start = Point(x, x, self.backend.tiny, float("inf"))
        new = self.wrapped.init_state(functions, start, 0.0)
        new = self.wrapped.inherit_start(new, state.inner.wrapped, ratio)
        return state._replace(
            calls=state.calls + new.calls, inner=state.inner._replace(wrapped=new)
        )


def wrap_state[T](wrapped: AlgorithmState[Any], own: T) -> Layered[T]:
    return AlgorithmState(*wrapped[:5], LayerState(wrapped, wrapped.inner.start_size, own))


def update_layer[T](
    state: Layered[T], own: T, iteration_count: Scalar = 0, call_count: Scalar = 0
) -> Layered[T]:
    """Return the state with the layer's own part replaced, and its own work counted."""
    inner = LayerState(state.inner.wrapped, state.inner.start_size, own)
    return AlgorithmState(
        state.iterations + iteration_count, state.calls + call_count, *state[2:5], inner
    )
