"""Variance-reduced extra-gradient as an `Algorithm`. An iteration is one epoch."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ...backend import Scalar
from ..loop import Algorithm, AlgorithmState, Chunk, Point, ProblemFunctions
from ..problem import Problem
from ..residual import measure_residual
from ..subproblems import UnscaledProblem
from .epoch import run_epoch
from .settings import SETTINGS

MAX_EPOCH_PASS_COUNT = 3  # two for the steps, and one for V at the next snapshot


class FiniteSumFunctions(NamedTuple):
    problem: Problem  # evaluates the mean of the terms
    terms: ProblemFunctions  # on the problem's step backend; the operator takes a term's index


@dataclass(frozen=True)
class FiniteSumSubproblem(UnscaledProblem):
    terms: ProblemFunctions = field(metadata={"eager_only": True})

    def get_functions(self, problem: Problem, algorithm: Algorithm[Any, Any]) -> FiniteSumFunctions:
        return FiniteSumFunctions(problem, self.terms)


class SnapshotState(NamedTuple):
    snapshot: Point  # with its operator value
    epoch_length: int
    term_step_size: float
    mean_step_size: float  # for the mean of the terms, as estimated at the start
    # The best residual before the latest full-length epochs, and after each of them.
    recent_residuals: tuple[float, ...] = ()


type State = AlgorithmState[SnapshotState]


@dataclass(frozen=True)
class VarianceReducedEG(Algorithm[FiniteSumFunctions, SnapshotState]):
    """It runs in Python around the epochs, which may be compiled. A call is one full pass."""

    label = "variance-reduced extra-gradient"

    term_count: int
    seed: int

    @property
    def calls_per_step(self) -> int:
        return MAX_EPOCH_PASS_COUNT

    def init_state(self, functions: FiniteSumFunctions, start: Point, step_size: Scalar) -> State:
        """`start` must come with its operator value and its residual."""
        length = SETTINGS.epoch_length_factor * math.sqrt(self.term_count * functions.problem.size)
        length = min(self.term_count, round(length))
        inner = SnapshotState(start, length, step_size / math.sqrt(length), step_size)
        return AlgorithmState(0, 0, start, 0.0, 0, inner)

    def take_step(self, functions: FiniteSumFunctions, state: State, chunk: Chunk) -> State:
        inner, previous = state.inner, state.best.residual_estimate
        point, step_size = self._compute_snapshot(functions, inner, state.iterations)
        residual, length = point.residual_estimate, inner.epoch_length
        best = point if residual < previous else state.best
        if residual < SETTINGS.max_residual_ratio * previous:
            inner = inner._replace(snapshot=point, term_step_size=step_size)
        if length == self.term_count:
            earlier = inner.recent_residuals[-SETTINGS.rate_window :] or (previous,)
            inner = inner._replace(recent_residuals=(*earlier, best.residual_estimate))
        elif not residual < SETTINGS.slow_residual_ratio * previous:
            factor = 2 if residual < SETTINGS.stalled_residual_ratio * previous else 4
            inner = inner._replace(epoch_length=min(self.term_count, factor * length))
        calls = state.calls + 1 + Fraction(2 * length, self.term_count)
        return AlgorithmState(state.iterations + 1, calls, best, 0.0, 0, inner)

    def get_step_size(self, state: State) -> Scalar:
        """The criterion and a warm start need the step size for the mean, not for one term."""
        return state.inner.mean_step_size

    def get_next_checkpoint(self, iteration: int) -> int:
        return iteration + 1

    def _compute_snapshot(
        self, functions: FiniteSumFunctions, inner: SnapshotState, epoch_index: int
    ) -> tuple[Point, float]:
        """Return the point after one epoch, with its exact residual, and the last step size."""
        problem, backend = functions.problem, functions.problem.source.step_backend
        rng = np.random.default_rng([self.seed, epoch_index])
        indices = rng.choice(self.term_count, inner.epoch_length, replace=False)
        point, step_size = backend.run_compiled(
            run_epoch,
            backend,
            functions.terms,
            inner.snapshot,
            indices if backend.is_compiled else indices.tolist(),
            inner.term_step_size,
        )
        measurement = measure_residual(problem, UnscaledProblem().to_problem(problem, point))
        return measurement.point._replace(residual_estimate=measurement.residual), float(step_size)
