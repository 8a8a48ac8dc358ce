"""The decisions between the phases of `StochasticNewton`. None of them calls the operator."""

import math
from dataclasses import dataclass

from ....backend import Backend, Scalar
from ..arrays import compute_squared_norm, to_integer, to_scalar
from ..functions import StochasticFunctions
from ..settings import NEVER, NEWTON
from .estimate import PairSums, compute_spread, compute_variances, transport_mean
from .model import ModelQuality, assess_model, correct_solution, solve_model
from .state import NewtonState, Phase, Schedule, StepControl

MAX_DRAW_COUNT = 10**6  # keeps the calls of a Jacobian within 32 bits


@dataclass(frozen=True)
class NewtonPolicy:
    backend: Backend
    functions: StochasticFunctions
    iteration: Scalar
    size: int

    @property
    def call_budget(self) -> Scalar:
        return self.backend.maximum(self.functions.call_budget, 1.0 * self.iteration)

    def start_phase(self, own: NewtonState, phase: Phase, length: Scalar) -> NewtonState:
        schedule = Schedule(phase, self.iteration, self.iteration + length, *own.schedule[3:])
        return own._replace(schedule=schedule)

    def start_batch(self, own: NewtonState, fraction: Scalar) -> NewtonState:
        """Noise in the samples' Jacobians needs as many samples as it needs draws to estimate."""
        maximum, count = self.backend.maximum, own.mean.sample_count
        draw_count = self.backend.minimum(own.schedule.required_draw_count, own.schedule.draw_count)
        missing_count = NEWTON.samples_per_entry * self.size - count
        length = maximum(maximum(1.0 * draw_count, fraction * count), missing_count)
        length = self._round_to_groups(maximum(length, 2.0 * NEWTON.group_size))
        return self.start_phase(own, Phase.BATCH, length)

    def is_attempt_due(self, schedule: Schedule, is_moving: Scalar) -> Scalar:
        """A later attempt discards PEG's samples, so it needs PEG to be slow."""
        fraction = (schedule.jacobian_calls + 2.0 * (self.size + 1)) / self.call_budget
        is_early = self.iteration <= NEWTON.max_attempt_fraction * self.call_budget
        is_retry_due = is_moving & is_early & (fraction <= NEWTON.update_fraction)
        return (schedule.jacobian_calls == 0) | is_retry_due

    def plan_step(self, own: NewtonState) -> NewtonState:
        """Solve the model, and start the trial of its solution if the model can be used."""
        backend, select = self.backend, self.backend.select
        schedule, control, linearization = own.schedule, own.control, own.linearization
        trial, is_regular = solve_model(
            backend,
            self.functions,
            own.current,
            own.mean.operator_value,
            linearization,
            control.damping,
        )
        quality = backend.run_if(
            is_regular & control.is_jacobian_current,
            lambda: assess_model(backend, trial, linearization),
            ModelQuality(True, control.jacobian_error),
        )
        # An inaccurate Jacobian is nearly singular, so its inverse overstates the error.
        is_inaccurate = linearization.relative_error > NEWTON.max_jacobian_error
        error = select(is_inaccurate, linearization.relative_error, quality.relative_error)
        draw_count = (
            linearization.draw_count
            * NEWTON.draw_safety_factor
            * (error / NEWTON.max_jacobian_error) ** 2
        )
        draw_count = self._round_draw_count(draw_count)
        is_new = schedule.jacobian_iteration == self.iteration
        own = own._replace(
            schedule=schedule._replace(
                required_draw_count=select(is_new, draw_count, schedule.required_draw_count)
            ),
            control=control._replace(jacobian_error=error),
            trial=trial,
            pair_sums=PairSums(backend.zeros(self.size)),
        )
        max_error = (
            select(control.is_active, 2.0, NEWTON.draw_safety_factor) * NEWTON.max_jacobian_error
        )
        is_usable = is_regular & quality.is_attracting & (error <= max_error)
        pair_count = backend.maximum(
            own.schedule.required_draw_count / NEWTON.draws_per_pair,
            NEWTON.pair_fraction * own.mean.sample_count,
        )
        started = self.start_phase(own, Phase.TRIAL, self._round_to_groups(pair_count))
        needs_draws = select(control.is_active, False, error > max_error)
        unused = select(needs_draws, self._extend_jacobian(own), self._reject_model(own))
        return select(is_usable, started, unused)

    def finish_trial(self, own: NewtonState) -> NewtonState:
        """Accept or reject the trial point, and adjust the damping and the next batch."""
        backend, select, control = self.backend, self.backend.select, own.control
        step = own.trial.x - own.current.x
        step_norm, predicted = backend.norm(step), own.linearization.matrix @ step
        contraction, is_jumping = self._measure_trial(own)
        is_accepted = contraction <= NEWTON.max_contraction + control.jacobian_error
        is_stale = select(is_accepted, True, select(control.is_jacobian_current, False, True))
        max_contraction = NEWTON.accurate_contraction + 3 * control.jacobian_error
        is_inaccurate = select(contraction <= max_contraction, False, True)
        observed = own.pair_sums.difference / backend.maximum(own.pair_sums.group_count, 1)
        error = backend.safe_divide(
            backend.dot(observed - predicted, predicted), backend.dot(predicted, predicted)
        )
        calibration = select(is_accepted, control.calibration.add_error(error), control.calibration)
        control = control._replace(calibration=calibration)
        is_inaccurate |= control.is_jacobian_biased(backend)
        schedule = self._schedule_jacobian(own, is_stale & is_inaccurate)

        gain = to_scalar(backend, backend.xp.linalg.matrix_norm(own.trial.sensitivity))
        reduced = control.damping / NEWTON.damping_factor
        reduced = select(reduced * gain > NEWTON.accurate_contraction, reduced, 0.0)
        increased = backend.maximum(
            NEWTON.damping_factor * control.damping,
            backend.safe_divide(backend.norm(predicted), step_norm),
        )
        is_good = contraction <= NEWTON.good_contraction + control.jacobian_error
        damping = select(is_good, reduced, control.damping)
        damping = select(is_accepted | (is_stale & schedule.needs_jacobian), damping, increased)

        variance = compute_variances(backend, own.mean, own.trial.sensitivity).sum()
        standard_error = to_scalar(backend, variance) ** 0.5
        max_error = (NEWTON.good_contraction + control.jacobian_error) * standard_error
        is_converged = is_accepted & (control.damping == 0) & (contraction * step_norm <= max_error)
        draw_count = own.linearization.draw_count
        trial_mean = transport_mean(backend, own.mean, own.pair_sums, predicted, draw_count)
        current, mean = select(is_accepted, (own.trial, trial_mean), (own.current, own.mean))
        is_first = select(control.is_active, False, is_accepted)
        own = own._replace(
            schedule=schedule._replace(jacobian_calls=select(is_first, 0, schedule.jacobian_calls)),
            control=control._replace(
                is_active=control.is_active | is_accepted,
                damping=damping,
                contraction=contraction,
                is_converged=is_converged,
                is_jacobian_current=select(is_accepted, False, control.is_jacobian_current),
            ),
            current=current,
            mean=mean,
        )
        fraction = select(is_converged, NEWTON.batch_fraction, NEWTON.short_batch_fraction)
        has_failed = is_jumping | (damping > NEWTON.max_damping * own.linearization.norm)
        return select(has_failed, self.resume_wrapped(own), self.start_batch(own, fraction))

    def resume_wrapped(self, own: NewtonState, can_retry: bool = True) -> NewtonState:
        """Return to PEG's state before the attempt."""
        schedule = Schedule(jacobian_calls=self.backend.maximum(own.schedule.jacobian_calls, 1))
        delay = (NEWTON.retry_factor - 1) * self.backend.minimum(self.iteration, NEVER // 4)
        own = own._replace(schedule=schedule, control=StepControl())
        return self.start_phase(own, Phase.WRAPPED, delay if can_retry else NEVER)

    def _extend_jacobian(self, own: NewtonState) -> NewtonState:
        """Add draws to an inaccurate Jacobian, if the required number is worth its cost."""
        backend, old, row_count = self.backend, own.schedule, self.size + 1
        # Minibatch noise is about as ill-conditioned as the Jacobian, and far cheaper to measure.
        max_fraction = NEWTON.fraction_per_spread * compute_spread(backend, own.mean)
        max_calls = backend.minimum(max_fraction, NEWTON.max_attempt_fraction) * self.call_budget
        # Few draws predict the required count poorly, so it is approached in stages.
        draw_count = backend.minimum(old.required_draw_count, 4 * old.draw_count)
        is_preliminary = row_count * draw_count <= NEWTON.preliminary_fraction * self.call_budget
        start_iteration = self.iteration - row_count * old.draw_count
        schedule = old._replace(
            phase=Phase.JACOBIAN,
            start_iteration=start_iteration,
            end_iteration=start_iteration + row_count * draw_count,
            draw_count=draw_count,
        )
        return backend.select(
            is_preliminary | (row_count * old.required_draw_count <= max_calls),
            own._replace(schedule=schedule),
            self.resume_wrapped(own, can_retry=False),
        )

    def _reject_model(self, own: NewtonState) -> NewtonState:
        """Damping makes a model regular and attracting, which beats discarding many samples."""
        control, norm = own.control, own.linearization.norm
        control = control._replace(
            damping=self.backend.maximum(NEWTON.damping_factor**2 * control.damping, norm / 100),
            contraction=1.0,
            is_converged=False,
            failure_count=control.failure_count + 1,
        )
        damped = own._replace(schedule=self._schedule_jacobian(own, True), control=control)
        has_samples = own.mean.sample_count > NEWTON.disposable_fraction * self.call_budget
        return self.backend.select(
            control.is_active & has_samples & (control.failure_count <= NEWTON.max_failure_count),
            self.start_batch(damped, NEWTON.short_batch_fraction),
            self.resume_wrapped(own),
        )

    def _measure_trial(self, own: NewtonState) -> tuple[Scalar, Scalar]:
        """Return the trial's contraction, less its noise, and whether a sample has a jump."""
        backend = self.backend
        sums = own.pair_sums
        trial = own.trial
        linearization = own.linearization
        step, group_count = trial.x - own.current.x, backend.maximum(sums.group_count, 1)
        model_error = sums.difference / group_count - linearization.matrix @ step
        is_finite = backend.norm(model_error) < math.inf
        model_error = backend.select(is_finite, model_error, 0 * step)
        correction = correct_solution(self.functions, trial, model_error).x - trial.x
        noise = sums.correction_variance / (group_count * group_count * NEWTON.group_size)
        error = backend.maximum(compute_squared_norm(backend, correction) - 2 * noise, 0.0) ** 0.5

        magnitude = backend.norm(own.samples[0]) + linearization.norm * backend.norm(trial.x)
        rounding, step_norm = 10 * backend.eps * magnitude, backend.norm(step)
        gain = to_scalar(backend, backend.xp.linalg.matrix_norm(trial.sensitivity))
        contraction = backend.safe_divide(error, step_norm + gain * rounding)
        slope = (NEWTON.jump_variance_factor * linearization.sample_variance) ** 0.5
        max_deviation = (slope + NEWTON.jump_fraction * linearization.norm) * step_norm + rounding
        has_jump = (sums.difference_variance / group_count) ** 0.5 > max_deviation
        contraction = backend.select(is_finite, contraction, math.inf)
        return contraction, has_jump & (contraction <= NEWTON.max_contraction)

    def _schedule_jacobian(self, own: NewtonState, is_inaccurate: Scalar) -> Schedule:
        backend, schedule = self.backend, own.schedule
        affordable_count = NEWTON.scheduled_fraction * self.iteration / (self.size + 1)
        draw_count = backend.select(
            own.linearization.relative_error < NEWTON.additive_error,
            1,
            backend.maximum(schedule.required_draw_count, self._round_draw_count(affordable_count)),
        )
        cost = (self.size + 1.0) * draw_count
        is_old = self.iteration // NEWTON.update_interval_factor >= schedule.jacobian_iteration
        is_old &= (draw_count == 1) | (draw_count >= 2 * own.linearization.draw_count)
        is_due = is_inaccurate | (is_old & (cost <= 2 * NEWTON.scheduled_fraction * self.iteration))
        is_due &= schedule.jacobian_calls + cost <= NEWTON.update_fraction * self.call_budget
        return schedule._replace(
            needs_jacobian=is_due,
            draw_count=backend.select(is_due, draw_count, schedule.draw_count),
        )

    def _round_draw_count(self, count: Scalar) -> Scalar:
        count = self.backend.select(count < MAX_DRAW_COUNT, count, 1.0 * MAX_DRAW_COUNT)
        return 2 + 2 * to_integer(self.backend, count / 2)

    def _round_to_groups(self, count: Scalar) -> Scalar:
        return NEWTON.group_size * (1 + to_integer(self.backend, (count - 1) / NEWTON.group_size))
