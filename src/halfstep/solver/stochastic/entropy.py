"""Entropy steps for games on simplices whose samples draw actions from x.

Such a sample is a step function of x. It has no Jacobian to set a Euclidean step by, and its noise
vanishes at the vertices. Optimistic dual averaging with long steps stays near them, and the mean of
its iterates has a small gap.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...backend import Array, Scalar
from ...backend.segments import compute_block_means
from ..loop import Chunk, Point
from .arrays import build_probe_cosines, evaluate_draws
from .base import Layer, Layered, Trend, update_layer, wrap_state
from .functions import StochasticFunctions
from .settings import ENTROPY, DrawOffset


class SampleShape(NamedTuple):
    """Sums over single draws, each evaluated at the ends and the midpoint of a segment."""

    probe_count: Scalar = 0
    first_differences: Scalar = 0.0  # squared, as are the second
    second_differences: Scalar = 0.0
    has_decreased: Scalar = False  # whether some draw was not monotone
    max_norm: Scalar = 0.0  # of a sample
    squared_norms: Scalar = 0.0  # of the samples, less their mean on each simplex


class DualAverage(NamedTuple):
    logits: Array  # of the start
    center: Array  # of the domain
    value_sum: Array
    last_value: Array
    mean: Array  # of the iterates
    sample_count: Scalar = 0
    variance_sum: Scalar = 0.0  # of the samples' entries around their simplex's mean
    step_factor: Scalar = ENTROPY.bounded_step_factor


class EntropyState(NamedTuple):
    is_probing: Scalar
    is_active: Scalar
    shape: SampleShape
    average: DualAverage


type State = Layered[EntropyState]


@dataclass(frozen=True)
class EntropySteps(Layer[EntropyState]):
    """Its first iterations are probes, which decide between it and the wrapped algorithm."""

    def init_state(self, functions: StochasticFunctions, start: Point, step_size: Scalar) -> State:
        assert functions.softmax is not None
        backend, zero = self.backend, 0 * start.x
        # A shift of the logits moves every block that is not a simplex.
        shift = functions.softmax(zero + 1e3) - functions.softmax(zero - 1e3)
        logits = backend.xp.log(abs(start.x) + backend.eps)
        average = DualAverage(logits, functions.softmax(zero), zero, zero, start.x)
        own = EntropyState(backend.norm(shift) == 0, False, SampleShape(), average)
        return wrap_state(self.wrapped.init_state(functions, start, step_size), own)

    def take_step(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        backend, own = self.backend, state.inner.own
        new = backend.run_if(
            backend.select(own.is_probing | own.is_active, False, True),
            lambda: self.advance_wrapped(functions, state, chunk, chunk.end_iteration),
            state,
        )
        new = backend.run_if(own.is_probing, lambda: self._add_probe(functions, state), new)
        return backend.run_if(own.is_active, lambda: self._take_steps(functions, state, chunk), new)

    def get_candidate(self, functions: StochasticFunctions, state: State) -> Point:
        own, tiny = state.inner.own, self.backend.tiny
        mean = own.average.mean
        point = Point(functions.prox(mean, tiny), mean, tiny, state.best.residual_estimate)
        return self.backend.select(own.is_active, point, super().get_candidate(functions, state))

    def get_trend(self, state: State) -> Scalar:
        """The iterates cycle around the solution, so their mean never becomes stationary."""
        return self.backend.select(
            state.inner.own.is_active, Trend.MOVING, super().get_trend(state)
        )

    def _add_probe(self, functions: StochasticFunctions, state: State) -> State:
        assert functions.softmax is not None
        backend, own, shape = self.backend, state.inner.own, state.inner.own.shape
        cosines = build_probe_cosines(backend, own.average.mean.shape[0], shape.probe_count)
        logits = ENTROPY.probe_logit * cosines
        a, b = functions.softmax(logits), functions.softmax(-logits)
        draw_index = DrawOffset.ENTROPY + shape.probe_count
        left, middle, right = evaluate_draws(
            backend, functions.operator, *((x, draw_index) for x in (a, (a + b) / 2, b))
        )
        first, second = backend.norm(right - left), backend.norm(right + left - 2 * middle)
        min_product = -ENTROPY.min_cosine * first * backend.norm(b - a)
        shape = SampleShape(
            shape.probe_count + 1,
            shape.first_differences + first * first,
            shape.second_differences + second * second,
            shape.has_decreased | (backend.dot(right - left, b - a) < min_product),
            backend.maximum(shape.max_norm, backend.norm(middle)),
            shape.squared_norms + backend.norm(_center_value(functions, middle)) ** 2,
        )
        max_second_differences = ENTROPY.max_smooth_ratio * shape.first_differences
        is_ready = shape.probe_count >= ENTROPY.min_probe_count
        is_smooth = shape.second_differences < max_second_differences
        is_jumping = (shape.second_differences > max_second_differences) & (
            first > backend.eps**0.5 * shape.max_norm  # and not by rounding
        )
        is_active = is_ready & is_jumping & shape.has_decreased
        is_decided = is_active | (is_ready & is_smooth)
        is_probing = backend.select(is_decided, False, shape.probe_count < ENTROPY.max_probe_count)
        return update_layer(state, EntropyState(is_probing, is_active, shape, own.average), 1, 3)

    def _take_steps(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        backend, own = self.backend, state.inner.own

        def take_step(carry: tuple[Scalar, DualAverage]) -> tuple[Scalar, DualAverage]:
            return carry[0] + 1, self._add_sample(functions, carry[1], carry[0] + 1, own.shape)

        iterations, average = backend.while_loop(
            lambda carry: (carry[0] < chunk.end_iteration) & (carry[1].variance_sum < math.inf),
            take_step,
            (state.iterations, own.average),
        )
        count = iterations - state.iterations
        state = update_layer(state, own._replace(average=average), count, count)
        # By the regret bound, the residual of the mean is of the order of this.
        estimate = average.variance_sum**0.5 / backend.maximum(average.sample_count, 1)
        return state._replace(
            best=state.best._replace(residual_estimate=estimate + backend.tiny),
            step_norm=backend.select(average.variance_sum < math.inf, 0.0, math.nan),
        )

    def _add_sample(
        self,
        functions: StochasticFunctions,
        old: DualAverage,
        draw_index: Scalar,
        shape: SampleShape,
    ) -> DualAverage:
        assert functions.softmax is not None
        backend, size = self.backend, old.mean.shape[0]
        center = old.center
        step_size = old.step_factor * backend.safe_divide(math.log(size), old.variance_sum) ** 0.5
        step_size = backend.select(old.variance_sum > 0, step_size, 0.0)
        x = functions.softmax(old.logits - step_size * (old.value_sum + old.last_value))
        x = x + backend.eps * (center - x)  # a sample may divide by a weight
        value = functions.operator(x, draw_index)
        centered = _center_value(functions, value)
        variance = backend.dot(centered, centered) / size
        count = old.sample_count + 1
        new = old._replace(
            value_sum=old.value_sum + centered,
            last_value=centered,
            mean=old.mean + (x - old.mean) / count,
            sample_count=count,
            variance_sum=old.variance_sum + variance,
        )
        # Importance weights need the usual short steps. Near a vertex they make most samples
        # smaller than at the center, and a few far larger.
        center_variance = shape.squared_norms / backend.maximum(shape.probe_count, 1) / size
        restarted = new._replace(
            value_sum=0 * x,
            last_value=0 * x,
            mean=center,
            sample_count=0,
            variance_sum=center_variance,
            step_factor=ENTROPY.unbounded_step_factor,
        )
        is_large = backend.norm(value) > ENTROPY.spike_factor * shape.max_norm
        is_small = (count >= ENTROPY.max_probe_count) & (
            new.variance_sum < ENTROPY.min_variance_ratio * count * center_variance
        )
        is_switched = (is_large | is_small) & (old.step_factor > ENTROPY.unbounded_step_factor)
        return backend.select(is_switched & (variance < math.inf), restarted, new)


def _center_value(functions: StochasticFunctions, value: Array) -> Array:
    """Subtract each simplex's mean, which changes no step."""
    return value - compute_block_means(value, functions.block_indices)
