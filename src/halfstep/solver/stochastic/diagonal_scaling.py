"""A diagonal preconditioner that equilibrates the rows of the sample Jacobians.

The wrapped algorithm runs in z = x / factors. The factors are constant within each block that the
prox couples, and are powers of two, so the projection stays exact. The operator's value makes up
for that rounding: each entry's step size is proportional to its `metric`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backend import Array, Scalar
from ...backend.segments import compute_block_means
from ..loop import Chunk, Point
from ..subproblems import ScaledProx
from .arrays import build_probe_cosines, evaluate_draws
from .base import Layer, Layered, update_layer, wrap_state
from .functions import StochasticFunctions
from .settings import DIAGONAL_SCALING, DrawOffset


class PreconditionedOperator(NamedTuple):
    operator: Callable[..., Array]
    input_factors: Array
    output_factors: Array

    def __call__(self, z: Array, draw_index: Scalar) -> Array:
        return self.output_factors * self.operator(self.input_factors * z, draw_index)


class ScalingState(NamedTuple):
    factors: Array  # of the wrapped algorithm
    metric: Array  # their squares before rounding
    trial_factors: Array  # of the estimate in progress
    x: Array  # at which that estimate is made
    squares: Array  # the sum of the squared Jacobian-vector products
    probe_count: Scalar = 0
    round_count: Scalar = 0
    next_iteration: Scalar = DIAGONAL_SCALING.first_iteration  # of the next estimate
    is_scaled: Scalar = False


type State = Layered[ScalingState]


@dataclass(frozen=True)
class DiagonalScaling(Layer[ScalingState]):
    """While it estimates the factors, an iteration is one finite difference."""

    @property
    def calls_per_step(self) -> int:
        return self.wrapped.calls_per_step + 2

    def init_state(self, functions: StochasticFunctions, start: Point, step_size: Scalar) -> State:
        ones, wrapped = 1 + 0 * start.x, self.wrapped.init_state(functions, start, step_size)
        return wrap_state(wrapped, ScalingState(ones, ones, ones, start.x, 0 * ones))

    def take_step(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        own, scaled = state.inner.own, self._scale_functions(functions, state.inner.own)
        is_due = state.iterations >= own.next_iteration
        # Newton steps need no scaling, and a restart would discard their samples.
        is_skipped = is_due & self.is_preconditioned(state)
        next_iteration = self.backend.select(
            is_skipped, self._schedule_estimate(state.iterations), own.next_iteration
        )
        state = update_layer(state, own._replace(next_iteration=next_iteration))
        is_due = state.iterations >= next_iteration
        advanced = self.backend.run_if(
            state.iterations < next_iteration,
            lambda: self.advance_wrapped(scaled, state, chunk, next_iteration),
            state,
        )
        return self.backend.run_if(is_due, lambda: self._add_probe(functions, state), advanced)

    def get_candidate(self, functions: StochasticFunctions, state: State) -> Point:
        factors, metric = state.inner.own[:2]
        point = super().get_candidate(self._scale_functions(functions, state.inner.own), state)
        x = factors * point.x
        return point._replace(x=x, prox_input=x + (point.prox_input - point.x) * (factors / metric))

    def compute_standard_error(self, functions: StochasticFunctions, state: State) -> Array:
        scaled = self._scale_functions(functions, state.inner.own)
        return state.inner.own.factors * super().compute_standard_error(scaled, state)

    def inherit_start(self, state: State, previous: State, ratio: Array) -> State:
        return super().inherit_start(state, previous, ratio * previous.inner.own.factors)

    def _scale_functions(
        self, functions: StochasticFunctions, own: ScalingState
    ) -> StochasticFunctions:
        if not (self.backend.is_compiled or own.is_scaled):
            return functions
        factors, metric_prox = own.factors, functions.metric_prox
        metric = 1.0 if metric_prox is None else own.metric
        operator: Any = PreconditionedOperator(functions.operator, factors, own.metric / factors)
        prox: Any = ScaledProx(metric_prox or functions.prox, factors, metric)
        return functions._replace(operator=operator, prox=prox)

    def _schedule_estimate(self, iterations: Scalar) -> Scalar:
        settings = DIAGONAL_SCALING
        return settings.interval_factor * self.backend.minimum(iterations, settings.last_iteration)

    def _add_probe(self, functions: StochasticFunctions, state: State) -> State:
        """Difference one draw along a vector of signs, in the scaling of `trial_factors`."""
        backend, xp, own = self.backend, self.backend.xp, state.inner.own
        is_first = (own.probe_count == 0) & (own.round_count == 0)
        x = backend.run_if(is_first, lambda: self.get_candidate(functions, state).x, own.x)
        factors, size = own.trial_factors, x.shape[0]
        direction = factors * xp.sign(build_probe_cosines(backend, size, own.probe_count))
        x_norm = backend.maximum(backend.norm(x), state.inner.start_size)
        difference_step = backend.eps**0.25 * backend.select(x_norm > 0, x_norm, 1.0)
        difference_step = difference_step / backend.norm(direction)
        neighbor = functions.prox(x + difference_step * direction, backend.tiny)
        draw_index = DrawOffset.DIAGONAL_SCALING + state.calls
        old, new = evaluate_draws(
            backend, functions.operator, (x, draw_index), (neighbor, draw_index)
        )
        product = factors * (new - old) / difference_step
        own = own._replace(
            x=x, squares=own.squares + product * product, probe_count=own.probe_count + 1
        )
        state = update_layer(state, own, 1, 2)
        is_complete = own.probe_count >= DIAGONAL_SCALING.probe_count
        return backend.run_if(is_complete, lambda: self._finish_round(functions, state), state)

    def _finish_round(self, functions: StochasticFunctions, state: State) -> State:
        """Take one step of Ruiz's iteration. After the last, restart with any new factors."""
        backend = self.backend
        xp = self.backend.xp
        select = self.backend.select
        own = state.inner.own
        settings, squares = DIAGONAL_SCALING, own.squares
        if functions.block_indices is not None:
            squares = compute_block_means(squares, functions.block_indices)
        # A row that no probe has changed keeps its step size relative to the largest row.
        squares = xp.where(squares < math.inf, squares, 0.0)
        is_known = squares > backend.eps**1.5 * squares.max()
        row_norms = xp.sqrt(xp.where(is_known, squares / squares.max(), 1.0))
        ratio = select(own.round_count == 0, settings.restart_ratio, settings.converged_ratio)
        is_unbalanced = row_norms.min() * ratio < 1
        is_changed = is_unbalanced | (own.round_count > 0)
        factors = own.trial_factors / xp.sqrt(row_norms)
        factors = xp.clip(factors / factors.min(), 1.0, backend.eps**-0.33)
        is_repeated = is_unbalanced & (own.round_count + 1 < settings.max_round_count)
        own = own._replace(squares=0 * squares, probe_count=0)
        repeated = own._replace(trial_factors=factors, round_count=own.round_count + 1)
        finished = own._replace(
            round_count=0, next_iteration=self._schedule_estimate(state.iterations)
        )

        def restart_scaled() -> State:
            rounded = 2.0 ** xp.round(xp.log2(factors))
            new = finished._replace(
                factors=rounded, metric=factors * factors, trial_factors=factors, is_scaled=True
            )
            scaled = self._scale_functions(functions, new)
            return self.restart_wrapped(
                scaled, update_layer(state, new), own.x / rounded, own.factors / rounded
            )

        unchanged = update_layer(state, select(is_repeated, repeated, finished))
        return backend.run_if(select(is_repeated, False, is_changed), restart_scaled, unchanged)
