"""Scaling of the dual variables that gives each constraint the Lipschitz constant of V.

Without it a large V dominates the constraints, in the steps and in the residual. The dual variables
lie in a cone, so the scaling leaves the domain unchanged.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, Scalar
from ...linalg import build_probe_vector
from ..loop import Chunk, Point
from ..subproblems import ScaledOperator
from .arrays import evaluate_draws, repeat_step
from .base import Layer, Layered, Trend, update_layer, wrap_state
from .functions import StochasticFunctions
from .settings import DUAL_SCALING, NEVER, DrawOffset

CALLS_PER_SCALING = 2 * DUAL_SCALING.probe_count


class DualScalingState(NamedTuple):
    factors: Array
    next_iteration: Scalar = DUAL_SCALING.first_iteration  # of the next estimate


type State = Layered[DualScalingState]


def scale_operator(functions: StochasticFunctions, factors: Array) -> StochasticFunctions:
    """Return the problem in z = x / factors."""
    operator: Any = ScaledOperator(functions.operator, factors)
    return functions if factors is None else functions._replace(operator=operator)


@dataclass(frozen=True)
class DualScaling(Layer[DualScalingState]):
    dual_size: int

    @property
    def calls_per_step(self) -> int:
        return 2 * self.wrapped.calls_per_step + CALLS_PER_SCALING

    def init_state(self, functions: StochasticFunctions, start: Point, step_size: Scalar) -> State:
        factors = self._estimate_scaling_factors(functions, start.x, 0)
        start = start._replace(x=start.x / factors, prox_input=start.x / factors)
        wrapped = self.wrapped.init_state(scale_operator(functions, factors), start, step_size)
        own = DualScalingState(factors)
        return update_layer(wrap_state(wrapped, own), own, 0, CALLS_PER_SCALING)

    def take_step(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        """Re-estimate the factors at intervals, as nonlinear Jacobians change with x."""
        factors, next_iteration = state.inner.own
        new = self.advance_wrapped(scale_operator(functions, factors), state, chunk, next_iteration)
        is_due = new.iterations >= next_iteration
        return self.backend.run_if(is_due, lambda: self._update_scaling(functions, new), new)

    def get_candidate(self, functions: StochasticFunctions, state: State) -> Point:
        """Return the point in the user's variables, with the step size of the scaled ones."""
        factors = state.inner.own.factors
        point = super().get_candidate(scale_operator(functions, factors), state)
        return point._replace(x=factors * point.x, prox_input=factors * point.prox_input)

    def compute_standard_error(self, functions: StochasticFunctions, state: State) -> Array:
        return state.inner.own.factors * super().compute_standard_error(functions, state)

    def get_dual_factors(self, state: State) -> Array:
        return state.inner.own.factors

    def _update_scaling(self, functions: StochasticFunctions, state: State) -> State:
        backend = self.backend
        old = state.inner.own.factors
        x = self.get_candidate(functions, state).x
        factors = self._estimate_scaling_factors(functions, x, state.calls)
        # The factors are frozen once the iterates are stationary, as a restart discards samples.
        is_frozen = (self.get_trend(state) == Trend.NOISE_LIMITED) | (
            state.iterations > DUAL_SCALING.last_iteration
        )
        next_iteration = 3 * state.iterations // 2
        unchanged = DualScalingState(old, backend.select(is_frozen, NEVER, next_iteration))
        state = update_layer(state, unchanged, 0, CALLS_PER_SCALING)

        def restart_scaled() -> State:
            rescaled = update_layer(state, DualScalingState(factors, next_iteration))
            return self.restart_wrapped(
                scale_operator(functions, factors), rescaled, x / factors, old / factors
            )

        log_ratio = abs(backend.xp.log(factors / old)).max()
        return backend.run_if(
            log_ratio > math.log(DUAL_SCALING.restart_ratio), restart_scaled, state
        )

    def _estimate_scaling_factors(
        self, functions: StochasticFunctions, x: Array, calls: Scalar
    ) -> Array:
        backend, xp, probe_count = self.backend, self.backend.xp, DUAL_SCALING.probe_count
        n = x.shape[0] - self.dual_size
        probe_vectors = [build_probe_vector(n, k) / math.sqrt(n) for k in range(probe_count)]
        directions = backend.asarray(np.pad(probe_vectors, ((0, 0), (0, self.dual_size))))
        x_norm = backend.norm(x[:n])
        difference_step = backend.eps**0.25 * backend.select(x_norm > 0, x_norm, 1.0)

        def add_probe(k: Scalar, sums: tuple[Array, Scalar, Array]) -> tuple[Array, Scalar, Array]:
            squares, weight, _ = sums
            neighbor = functions.prox(x + difference_step * directions[k], backend.tiny)
            draw_index = DrawOffset.DUAL_SCALING + calls + k
            draws = (x, draw_index), (neighbor, draw_index)
            value, neighbor_value = evaluate_draws(backend, functions.operator, *draws)
            derivative = (neighbor_value - value) / difference_step
            weight = weight + (backend.norm(neighbor - x) / difference_step) ** 2
            return squares + derivative * derivative, weight, value

        squares, weight, value = repeat_step(backend, add_probe, 0, probe_count, (0 * x, 0.0, x))
        squares = squares / backend.maximum(weight, 0.01)
        lipschitz, value_norm = backend.norm(xp.sqrt(squares[:n])), backend.norm(value[:n])
        fallback = value_norm / backend.maximum(x_norm, 1.0)
        lipschitz = backend.select(lipschitz > 0, lipschitz, fallback)
        distance = x_norm + backend.safe_divide(value_norm, lipschitz)
        activation_distance = DUAL_SCALING.activation_distance_factor * distance
        gradient_norms = xp.maximum(
            xp.sqrt(n * squares[n:]), abs(value[n:]) / (activation_distance + backend.tiny)
        )
        factors = lipschitz / gradient_norms
        is_valid = (factors > 0) & (factors < math.inf)
        return xp.concat([1 + 0 * x[:n], xp.where(is_valid, factors, 1.0)])
