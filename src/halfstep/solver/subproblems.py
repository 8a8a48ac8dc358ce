"""The forms of a `Problem` that algorithms iterate on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from ..backend import Array, Backend, Scalar
from .loop import Algorithm, Chunk, Point, ProblemFunctions
from .problem import Problem
from .protocols import Subproblem

STEP_TABLE_LENGTH = 4096  # of a schedule's values for one compiled chunk


class ScaledOperator(NamedTuple):
    operator: Callable[..., Array]
    factors: Array

    def __call__(self, z: Array, *sample_index: Scalar) -> Array:
        return self.factors * self.operator(self.factors * z, *sample_index)


class ScaledProx(NamedTuple):
    prox: Callable[[Array, Scalar], Array]
    factors: Array
    metric: Array  # factors ** 2, or 1 for a set, whose prox ignores the step size

    def __call__(self, z: Array, step_size: Scalar) -> Array:
        return self.prox(self.factors * z, step_size * self.metric) / self.factors


@dataclass(frozen=True)
class UnscaledProblem(Subproblem[Problem]):
    def get_functions(self, problem: Problem, algorithm: Algorithm[Any, Any]) -> Any:
        return problem.get_step_functions(algorithm.backend)

    def to_subproblem(self, point: Point) -> Point:
        """Algorithms take one step size. A shorter one keeps the same normal vector."""
        if getattr(point.step_size, "ndim", 0) == 0:
            return point
        step_size = point.step_size.min()
        step_size = step_size if hasattr(step_size, "aval") else float(step_size)
        prox_input = point.x + (point.prox_input - point.x) * (step_size / point.step_size)
        return Point(point.x, prox_input, step_size, *point[3:])

    def to_problem(self, problem: Problem, point: Point) -> Point:
        """Steps may have left arrays where an eager solve's checkpoints need Python or NumPy."""
        if problem.backend.is_compiled or isinstance(point.x, np.ndarray):
            return point
        x, prox_input, step_size, estimate, value = point
        if problem.backend.xp is np:
            x, prox_input = np.asarray(x), np.asarray(prox_input)
            value = None if value is None else np.asarray(value)
        step_size = step_size if getattr(step_size, "ndim", 0) else float(step_size)
        return Point(x, prox_input, step_size, float(estimate), value)


@dataclass(frozen=True)
class ScaledProblem(UnscaledProblem):
    """The problem in z = x / factors. Factors are powers of two, so x stays in the domain."""

    factors: Array = None  # None if all are 1
    ratio: Scalar = 1.0
    # A faster, slightly inexact operator for the steps, whose values certify nothing.
    inexact_operator: Callable[[Array], Array] | None = field(
        default=None, metadata={"eager_only": True}
    )

    @property
    def residual_ratio(self) -> Scalar:
        return self.ratio

    def with_factors(self, problem: Problem, factors: Array, residual: Array) -> Self:
        """Errors spread evenly over the scaled entries, except those with zero `residual`."""
        if factors is None:
            return replace(self, factors=None, ratio=1.0)
        backend, is_free = problem.backend, residual != 0
        is_free = is_free | ~is_free.any()
        ratio = problem.norm(is_free / factors) / problem.norm(backend.asarray(is_free))
        return replace(self, factors=factors, ratio=ratio)

    def get_factors(self, problem: Problem) -> Array:
        return problem.backend.xp.ones_like(problem.x0) if self.factors is None else self.factors

    def get_functions(self, problem: Problem, algorithm: Algorithm[Any, Any]) -> ProblemFunctions:
        backend = algorithm.backend
        operator, prox, _ = problem.get_step_functions(backend)
        operator, metric = self.inexact_operator or operator, 1.0
        if self.factors is not None:
            prox, metric = problem.get_metric_prox(backend), problem.to_metric(self.factors**2)
        elif not backend.is_compiled:
            return ProblemFunctions(operator, prox, None)
        # A compiled loop always has factors, so that rescaling needs no second compilation.
        factors = self.get_factors(problem)
        scaled: Any = ScaledOperator(operator, factors), ScaledProx(prox, factors, metric), None
        return ProblemFunctions(*scaled)

    def to_subproblem(self, point: Point) -> Point:
        if (factors := self.factors) is not None:
            x, prox_input, step_size, estimate, value = point
            value = None if value is None else factors * value
            step_size = step_size / factors**2
            point = Point(
                x / factors, prox_input / factors, step_size, estimate / self.ratio, value
            )
        return super().to_subproblem(point)

    def to_problem(self, problem: Problem, point: Point) -> Point:
        z, prox_input, step_size, estimate, value = super().to_problem(problem, point)
        value = None if self.inexact_operator else value
        if (factors := self.factors) is None:
            return Point(z, prox_input, step_size, estimate, value)
        value = None if value is None else value / factors
        step_size = step_size * factors**2
        return Point(factors * z, factors * prox_input, step_size, estimate * self.ratio, value)


@dataclass(frozen=True)
class ScheduledProblem(UnscaledProblem):
    """The problem with the user's step sizes: a number, or a function of t = 1, 2, ..."""

    step_sizes: Any

    def select_step_size(self, default: Scalar) -> Scalar:
        return self.step_sizes(1) if callable(self.step_sizes) else self.step_sizes

    def adjust_chunk(self, problem: Problem, chunk: Chunk, iteration: Scalar) -> Chunk:
        if problem.backend.is_compiled or not callable(self.step_sizes):
            return chunk._replace(step_sizes=self.step_sizes)
        # A schedule is tabulated, so that it need not be traceable.
        backend: Backend = problem.source.step_backend
        end = min(chunk.end_iteration, iteration + STEP_TABLE_LENGTH)
        table: Any = [self.step_sizes(t) for t in range(iteration + 1, end + 1)]
        if backend.is_compiled:
            table = np.pad(table, (STEP_TABLE_LENGTH - len(table), 0)).astype(backend.dtype)
        return chunk._replace(end_iteration=end, step_sizes=table)
