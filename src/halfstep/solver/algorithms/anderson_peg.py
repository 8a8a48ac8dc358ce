"""The default algorithm: adaptive PEG, alternating with phases of Anderson acceleration.

Every step evaluates V once, at x = prox(u). An acceleration phase works on the normal map
u -> x - step_size * V(x), which is fast but need not converge. PEG therefore moves to that phase's
best point only if it reduces the best residual so far by a fixed factor, and otherwise continues
from where it was, for twice as many steps.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ...backend import Array, Scalar
from ...methods import adaptive
from ..loop import Algorithm, AlgorithmState, Chunk, Point, ProblemFunctions
from . import anderson


@dataclass(frozen=True)
class AndersonPEGSettings:
    min_phase_length: int = 2  # PEG steps; two are enough to adapt the step size
    step_size_ratio: float = 3.5  # of Anderson's step to PEG's: about 1.5 / Lipschitz constant
    # An acceleration phase ends after this many steps without a reduction by `progress_factor`,
    # or when its residual has grown by `max_residual_growth`.
    max_stalled_iterations: int = 20
    progress_factor: float = 0.99
    max_residual_growth: float = 1e6
    acceptance_factor: float = 0.9  # below 1, so that endless restarts imply convergence
    min_averaged_length: int = 10  # a shorter PEG phase does not complete a rotation
    # An acceleration phase adapts its step size so that the normal map has this mean slope.
    target_slope: float = 1.25
    # A change of the step size clears the memory. So it waits until the memory is inconsistent,
    # except once at this many differences, if the slope is off by more than `max_step_change`.
    calibration_difference_count: int = 4
    max_step_change: float = 2.0  # as a factor; the calibration may apply its square
    first_checkpoint: int = 4  # after the start; each earlier one would cost three small steps


class PEGPhase(NamedTuple):
    peg: adaptive.AdaptiveState
    length: Scalar
    remaining_steps: Scalar  # 0 during an acceleration phase
    initial_base: Array
    mean_image: Array  # of the normal map, weighted by step size
    step_size_sum: Scalar


class AccelerationPhase(NamedTuple):
    memory: anderson.AndersonState
    initial_best_residual: Scalar
    reference_residual: Scalar  # the estimate at the latest progress
    stalled_iteration_count: Scalar
    step_count: Scalar


class AndersonPEGState(NamedTuple):
    prox_input: Array  # of the next point to evaluate
    step_size: Scalar
    peg_phase: PEGPhase
    acceleration_phase: AccelerationPhase


type State = AlgorithmState[AndersonPEGState]


@dataclass(frozen=True)
class AndersonPEG(Algorithm[ProblemFunctions, AndersonPEGState]):
    label = "past extra-gradient with Anderson acceleration"

    memory_size: int
    first_phase_length: int = 0  # if more than the minimum, acceleration starts this late
    settings: AndersonPEGSettings = AndersonPEGSettings()

    is_restartable = True

    def init_state(self, functions: ProblemFunctions, start: Point, step_size: Scalar) -> State:
        """`start` must come with its operator value."""
        memory = anderson.init_state(self.backend, start.x.shape[0], self.memory_size)
        peg = adaptive.AdaptiveState(start.x, start.x, start.operator_value, step_size)
        length = max(self.first_phase_length, self.settings.min_phase_length)
        inner = _start_peg_phase(peg, length, AccelerationPhase(memory, math.inf, math.inf, 0, 0))
        return AlgorithmState(0, 0, start, 0.0, 0, inner)

    def take_step(self, functions: ProblemFunctions, state: State, chunk: Chunk) -> State:
        backend, inner = self.backend, state.inner
        prox_input, step_size = inner.prox_input, inner.step_size
        x = functions.prox(prox_input, step_size)
        operator_value = functions.operator(x)
        residual = prox_input - x
        residual += step_size * operator_value  # step_size * (V(x) + a normal vector)
        residual_norm = backend.norm(residual)
        point = Point(x, prox_input, step_size, residual_norm / step_size, operator_value)
        is_best = point.residual_estimate < state.best.residual_estimate
        best = backend.select(is_best, point, state.best)
        inner, step_norm = backend.cond(
            inner.peg_phase.remaining_steps > 0,
            lambda: self._take_peg_step(functions, inner, point, best),
            lambda: (self._accelerate(inner, point, residual, best), 0.0),
        )
        non_finite_count = state.non_finite_count + backend.select(residual_norm < math.inf, 0, 1)
        return AlgorithmState(
            state.iterations + 1, state.calls + 1, best, step_norm, non_finite_count, inner
        )

    def get_step_size(self, state: State) -> Scalar:
        return state.inner.peg_phase.peg.step_size

    def get_next_checkpoint(self, iteration: int) -> int:
        next_checkpoint = super().get_next_checkpoint(iteration)
        if self.backend.has_array_scalars:
            return next_checkpoint
        return max(next_checkpoint, self.settings.first_checkpoint)

    def _take_peg_step(
        self, functions: ProblemFunctions, inner: AndersonPEGState, point: Point, best: Point
    ) -> tuple[AndersonPEGState, Scalar]:
        backend, settings, previous = self.backend, self.settings, inner.peg_phase
        peg, is_accepted = adaptive.update_state(
            backend, functions.prox, previous.peg, point.x, point.operator_value
        )
        _, length, remaining_steps, initial_base, mean_image, step_size_sum = previous
        image = point.x - (settings.step_size_ratio * point.step_size) * point.operator_value
        step_size_sum = step_size_sum + point.step_size
        mean_image = mean_image + (image - mean_image) * (point.step_size / step_size_sum)
        phase = backend.select(
            is_accepted,
            PEGPhase(peg, length, remaining_steps - 1, initial_base, mean_image, step_size_sum),
            PEGPhase(peg, *previous[1:]),
        )

        def continue_phase() -> AndersonPEGState:
            prox_input = adaptive.extrapolate_base(peg)
            return AndersonPEGState(prox_input, peg.step_size, phase, inner.acceleration_phase)

        def start_acceleration() -> AndersonPEGState:
            # On a rotation the average is far nearer the solution than the last iterate. Its
            # residual needs no call: the base state's steps add up to the mean of V + N.
            mean_residual = backend.norm(initial_base - peg.base) / phase.step_size_sum
            step_size = settings.step_size_ratio * peg.step_size
            prox_input = backend.select(
                (mean_residual < point.residual_estimate) & (length > settings.min_averaged_length),
                mean_image,
                point.x - step_size * point.operator_value,
            )
            memory = inner.acceleration_phase.memory.clear()
            acceleration = AccelerationPhase(memory, best.residual_estimate, math.inf, 0, 0)
            return AndersonPEGState(prox_input, step_size, phase, acceleration)

        step_norm = backend.select(is_accepted, point.step_size * point.residual_estimate, 0.0)
        is_continuing = phase.remaining_steps > 0
        return backend.cond(is_continuing, continue_phase, start_acceleration), step_norm

    def _accelerate(
        self, inner: AndersonPEGState, point: Point, residual: Array, best: Point
    ) -> AndersonPEGState:
        backend, settings, estimate = self.backend, self.settings, point.residual_estimate
        _, _, peg_phase, phase = inner
        reference, stalled_count = backend.select(
            estimate < settings.progress_factor * phase.reference_residual,
            (estimate, 0),
            (phase.reference_residual, phase.stalled_iteration_count + 1),
        )

        def continue_phase() -> AndersonPEGState:
            memory, step_size, pair = self._adapt_step_size(phase.memory, point, residual)
            memory, trial = anderson.add_pair(backend, memory, *pair, step_size * estimate)
            acceleration = AccelerationPhase(
                memory, phase.initial_best_residual, reference, stalled_count, phase.step_count + 1
            )
            return AndersonPEGState(trial, step_size, peg_phase, acceleration)

        def resume_peg() -> AndersonPEGState:
            peg, length = peg_phase[:2]
            restarted = adaptive.AdaptiveState(best.x, best.x, best.operator_value, peg.step_size)
            peg, length = backend.select(
                best.residual_estimate < settings.acceptance_factor * phase.initial_best_residual,
                (restarted, backend.maximum(settings.min_phase_length, length // 2)),
                (peg, backend.maximum(2 * length, phase.step_count)),
            )
            return _start_peg_phase(peg, length, phase)

        is_continuing = estimate < settings.max_residual_growth * reference
        is_continuing &= stalled_count <= settings.max_stalled_iterations
        return backend.cond(is_continuing, continue_phase, resume_peg)

    def _adapt_step_size(
        self, memory: anderson.AndersonState, point: Point, residual: Array
    ) -> tuple[anderson.AndersonState, Scalar, tuple[Array, Array]]:
        """Return the memory, the step size, and the normal map's residual and image for it."""
        backend, settings, count = self.backend, self.settings, memory.difference_count
        residual_norm, limit = point.step_size * point.residual_estimate, settings.max_step_change
        is_inconsistent = residual_norm >= anderson.MAX_RESIDUAL_GROWTH * memory.predicted_norm
        is_calibrating = count == settings.calibration_difference_count
        if not (backend.has_array_scalars or is_inconsistent or is_calibrating):
            return memory, point.step_size, (residual, point.prox_input - residual)
        factor = backend.safe_divide(settings.target_slope * count, memory.slope_sum)
        is_miscalibrated = is_calibrating & ((factor > limit) | (factor < 1 / limit))
        is_changed = is_miscalibrated | (is_inconsistent & (count > 0))
        limit = backend.select(is_inconsistent, limit, limit**2)
        factor = backend.minimum(backend.maximum(factor, 1 / limit), limit)
        # With a predicted norm of 0, the next pair clears the memory.
        factor, predicted_norm = backend.select(
            is_changed, (factor, 0.0), (1.0, memory.predicted_norm)
        )
        step_size = factor * point.step_size
        pair = factor * residual, point.x - step_size * point.operator_value
        return memory._replace(predicted_norm=predicted_norm), step_size, pair


def _start_peg_phase(
    peg: adaptive.AdaptiveState, length: Scalar, acceleration: AccelerationPhase
) -> AndersonPEGState:
    phase = PEGPhase(peg, length, length, peg.base, peg.base, 0.0)
    return AndersonPEGState(adaptive.extrapolate_base(peg), peg.step_size, phase, acceleration)


def get_leading_point(state: State) -> Point:
    """Return PEG's latest leading state, which need not be the best point."""
    peg = state.inner.peg_phase.peg
    return Point(peg.leading, peg.leading, peg.step_size, math.inf, peg.operator_value)
