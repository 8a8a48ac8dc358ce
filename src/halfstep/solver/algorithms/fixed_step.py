"""Run a named method or a user's own unchanged, and monitor its iterates."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backend import Array, Backend, Scalar
from ...methods import METHODS, Bregman, Method, Operator, get_traits
from ...methods.mirror import zero_negligible_weights
from ..loop import Algorithm, AlgorithmState, Chunk, Point, ProblemFunctions

POINTS = ("best", "last", "average", "base_average")
# Residuals oscillate as they fall, so the last iterate is returned unless it is this much worse.
MAX_LAST_TO_BEST_RATIO = 2
COMPILED_STRIDE = 64  # monitoring costs more than a small compiled step, so most steps skip it


class FixedStepState(NamedTuple):
    method_state: Any
    last: Point  # the latest finite iterate
    step_size: Scalar
    average: Array
    weight_sum: Scalar


type State = AlgorithmState[FixedStepState]


@dataclass(frozen=True)
class FixedStepAlgorithm(Algorithm[ProblemFunctions, FixedStepState]):
    label = "as given by the options method and step_size"

    method: Method
    is_stochastic: bool
    point: str

    @property
    def is_averaged(self) -> bool:
        return self.point.endswith("average")

    @property
    def calls_per_step(self) -> int:
        return getattr(self.method, "calls", 1)

    @property
    def stride(self) -> int:
        return COMPILED_STRIDE if self.backend.is_compiled else 1

    def init_state(self, functions: ProblemFunctions, start: Point, step_size: Scalar) -> State:
        operator, calls = self._count_calls(functions, 0)
        method_state = self.method.init(operator, functions.prox, start.x, step_size)
        average = self.backend.promote_precision(start.x) if self.is_averaged else None
        start = start._replace(operator_value=None)
        inner = FixedStepState(method_state, start, step_size, average, 0.0)
        return AlgorithmState(0, calls[0], start, 0.0, 0, inner)

    def take_step(self, functions: ProblemFunctions, state: State, chunk: Chunk) -> State:
        backend, carry = self.backend, (state.iterations, state.calls, state.inner)
        if backend.is_compiled:
            monitored = (state.iterations // chunk.stride + 1) * chunk.stride
            end = backend.minimum(monitored, chunk.end_iteration) - 1
            carry = backend.while_loop(
                lambda carry: carry[0] < end,
                lambda carry: self._take_method_step(functions, chunk, *carry),
                carry,
            )
        projections = []

        def record_prox(prox_input: Array, step_size: Scalar) -> Array:
            projections.append((functions.prox(prox_input, step_size), prox_input, step_size))
            return projections[-1][0]

        recording = ProblemFunctions(functions.operator, record_prox, None)
        iterations, calls, inner = self._take_method_step(recording, chunk, *carry)
        old, new = carry[2].method_state, inner.method_state
        if not projections:
            is_entropic = isinstance(self.method, Bregman)
            base = zero_negligible_weights(backend, new.base) if is_entropic else new.base
            record_prox(base, backend.tiny)
        step_norm = backend.norm(new.base - new.leading) + backend.norm(new.leading - old.base)
        step_size = projections[0][2] if get_traits(self.method).is_adaptive else inner.step_size
        estimate = step_norm / step_size
        # The last projection is the feasible state: OG's leading one, and the others' base.
        point = Point(*projections[-1], estimate)
        last = backend.select(estimate < math.inf, point, inner.last)
        best = backend.select(estimate < 0.9999 * state.best.residual_estimate, point, state.best)
        inner = FixedStepState(new, last, step_size, *inner[3:])
        # Growth like x**3 can go from a large step straight to overflow.
        limit = chunk.divergence_threshold
        has_overflowed = (state.step_norm > limit**0.25) & ((step_norm < math.inf) ^ True)
        step_norm = backend.select(has_overflowed, limit, step_norm)
        return AlgorithmState(iterations, calls, best, step_norm, 0, inner)

    def get_candidate(self, functions: ProblemFunctions, state: State) -> Point:
        backend, last = self.backend, state.inner.last
        if self.is_averaged:
            average = backend.asarray(state.inner.average)
            return Point(functions.prox(average, backend.tiny), average, backend.tiny, math.inf)
        return backend.select(self._returns_last(state), last, state.best)

    def get_point_name(self, state: State) -> str:
        if self.point != "best":
            return self.point
        return "last" if state.inner is None or self._returns_last(state) else "best"

    def get_residual_estimate(self, state: State) -> Scalar:
        return state.inner.last.residual_estimate

    def get_step_size(self, state: State) -> Scalar:
        return state.inner.step_size

    def _returns_last(self, state: State) -> Scalar:
        limit = MAX_LAST_TO_BEST_RATIO * state.best.residual_estimate
        return self.point == "last" or state.inner.last.residual_estimate <= limit

    def _take_method_step(
        self,
        functions: ProblemFunctions,
        chunk: Chunk,
        iterations: Scalar,
        calls: Scalar,
        inner: FixedStepState,
    ) -> tuple[Scalar, Scalar, FixedStepState]:
        step_size = _get_scheduled_step_size(chunk, iterations + 1)
        operator, count = self._count_calls(functions, calls)
        state = self.method.step(operator, functions.prox, inner.method_state, step_size)
        average, weight_sum = inner.average, inner.weight_sum
        if self.is_averaged:
            term, weight = (
                (state.leading, step_size) if self.point == "average" else (state.base, 1)
            )
            weight_sum = weight_sum + weight
            mean = average + (weight / weight_sum) * (term - average)
            average = self.backend.xp.where(self.backend.xp.isfinite(mean), mean, average)
        inner = FixedStepState(state, inner.last, step_size, average, weight_sum)
        return iterations + 1, count[0], inner

    def _count_calls(
        self, functions: ProblemFunctions, calls: Scalar
    ) -> tuple[Operator, list[Scalar]]:
        """Return the operator and its call count, which is also the index of each sample."""
        count = [calls]

        def operator(x: Array) -> Array:
            count[0] = count[0] + 1
            return functions.operator(x, count[0]) if self.is_stochastic else functions.operator(x)

        return operator, count


def _get_scheduled_step_size(chunk: Chunk, iteration: Scalar) -> Scalar:
    step_sizes = chunk.step_sizes
    if callable(step_sizes):
        return step_sizes(iteration)
    if isinstance(step_sizes, list) or getattr(step_sizes, "ndim", 0) > 0:
        return step_sizes[len(step_sizes) - 1 - (chunk.end_iteration - iteration)]
    return step_sizes


def build_fixed_step_algorithm(
    backend: Backend, method: Method, is_stochastic: bool, point: str | None
) -> FixedStepAlgorithm:
    traits = get_traits(method)
    point = point or (traits.stochastic_point if is_stochastic else traits.exact_point)
    if point not in POINTS:
        raise ValueError(f"point must be one of {', '.join(map(repr, POINTS))}; got {point!r}")
    if is_stochastic and point == "best":
        raise ValueError("point='best' needs an exact operator: noise would select the point")
    if type(method) not in map(type, METHODS.values()):
        method = _UncachedMethod(method)
    return FixedStepAlgorithm(backend, method, is_stochastic, point)


class _UncachedMethod:
    """A user's method, unequal to any other, because compiled code would miss changes to it."""

    def __init__(self, method: Method) -> None:
        self.init, self.step = method.init, method.step
        self.calls, self.traits = getattr(method, "calls", 1), get_traits(method)
