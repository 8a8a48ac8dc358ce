"""The iteration loop. It is pure: Python for NumPy and PyTorch, and compiled for JAX."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from ..backend import Array, Backend, Scalar
from ..backend.nodes import StaticNode

NO_TARGET = -math.inf  # a target residual that no estimate reaches


class ProblemFunctions(NamedTuple):
    """A variational inequality over one flat vector."""

    operator: Callable[..., Array]
    prox: Callable[[Array, Scalar], Array]
    residual: Callable[[Array, Array, Array], Array] | None


class Point(NamedTuple):
    """A point of the domain, with a normal vector: (prox_input - x) / step_size."""

    x: Array  # prox(prox_input, step_size)
    prox_input: Array
    step_size: Scalar
    residual_estimate: Scalar  # schedules the termination test, and never decides it
    operator_value: Array = None  # V(x), if it is known


class AlgorithmState[S](NamedTuple):
    iterations: Scalar
    calls: Scalar  # made by the steps alone
    best: Point
    step_norm: Scalar  # of the latest step
    non_finite_count: Scalar  # operator values that the algorithm has backed off from
    inner: S


class Chunk(NamedTuple):
    """The stopping conditions of one run of the loop."""

    end_iteration: Scalar
    target_residual: Scalar  # the loop stops when the best estimate is at most this
    divergence_threshold: Scalar  # the loop stops when step_norm is not below this
    stride: Scalar = 1  # a compiled fixed-step method is monitored once in this many steps
    # A number, a function of t, or a table whose last entry belongs to `end_iteration`.
    step_sizes: Any = None


@dataclass(frozen=True)
class Algorithm[F, S](StaticNode, ABC):
    """An iteration on the functions `F`, with the inner state `S`.

    Instances are hashable, because they select the compiled program.
    """

    label: ClassVar[str] = ""  # its name in the log; by default the words of the class name

    backend: Backend

    # Whether a restart from the best point loses only a few steps.
    is_restartable: ClassVar[bool] = False

    @property
    def calls_per_step(self) -> int:
        """The most operator calls that one iteration makes."""
        return 1

    @property
    def stride(self) -> int:
        """The iteration count that a chunk's end should be a multiple of."""
        return 1

    @abstractmethod
    def init_state(self, functions: F, start: Point, step_size: Scalar) -> AlgorithmState[S]: ...

    @abstractmethod
    def take_step(
        self, functions: F, state: AlgorithmState[S], chunk: Chunk
    ) -> AlgorithmState[S]: ...

    def get_candidate(self, functions: F, state: AlgorithmState[S]) -> Point:
        """Return the point that the solve would return now."""
        return state.best

    def get_residual_estimate(self, state: AlgorithmState[S]) -> Scalar:
        """Return the estimate to show in the history and to callbacks."""
        return state.best.residual_estimate

    def get_step_size(self, state: AlgorithmState[S]) -> Scalar:
        return state.best.step_size

    def get_next_checkpoint(self, iteration: int) -> int:
        """Return the checkpoint that follows one at `iteration` in an eager solve."""
        if self.backend.has_array_scalars:  # a checkpoint on the host costs many steps
            first = 8 if self.backend.chunk_length else 1
            return max(first, iteration * (8 if iteration < 64 else 2))
        return max(1, 2 * iteration if iteration < 32 else iteration * 5 // 4)


def init_algorithm[F, S](
    algorithm: Algorithm[F, S], functions: F, start: Point, step_size: Scalar
) -> AlgorithmState[S]:
    """`init_state` as a plain function, which `Backend.run_compiled` can cache."""
    return algorithm.init_state(functions, start, step_size)


def compute_candidate[F, S](
    algorithm: Algorithm[F, S], functions: F, state: AlgorithmState[S]
) -> Point:
    """`get_candidate` as a plain function, which `Backend.run_compiled` can cache."""
    return algorithm.get_candidate(functions, state)


def advance[F, S](
    algorithm: Algorithm[F, S], functions: F, state: AlgorithmState[S], chunk: Chunk
) -> AlgorithmState[S]:
    """Take steps until one of the chunk's stopping conditions holds."""
    end_iteration, target_residual, divergence_threshold = chunk[:3]
    if algorithm.backend.chunk_length:
        return _advance_without_tests(algorithm, functions, state, chunk)

    def is_running(state: AlgorithmState[S]) -> Scalar:
        return (
            (state.iterations < end_iteration)
            & (state.best.residual_estimate > target_residual)
            & (state.step_norm < divergence_threshold)
        )

    return algorithm.backend.while_loop(
        is_running, lambda state: algorithm.take_step(functions, state, chunk), state
    )


def _advance_without_tests[F, S](
    algorithm: Algorithm[F, S], functions: F, state: AlgorithmState[S], chunk: Chunk
) -> AlgorithmState[S]:
    """Take all steps of the chunk, with no scalar read. A failed step's norm is kept to its end."""
    while state.iterations < chunk.end_iteration:
        previous_norm, state = state.step_norm, algorithm.take_step(functions, state, chunk)
        is_intact = previous_norm < chunk.divergence_threshold
        step_norm = algorithm.backend.select(is_intact, state.step_norm, previous_norm)
        state = state._replace(step_norm=step_norm)
    return state
