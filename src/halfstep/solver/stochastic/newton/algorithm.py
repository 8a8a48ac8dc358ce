"""Damped Newton steps on the mean of all samples, where the Jacobian is affordable and regular.

The wrapped PEG takes the first steps, and resumes whenever the linear model fails. Every phase can
stop after any draw, so limits and callbacks do not change the path.
"""

import math
from dataclasses import dataclass
from typing import Any

from ....backend import Array, Scalar
from ...loop import Chunk, Point
from ..arrays import repeat_step, to_scalar
from ..base import Layer, Trend, update_layer, wrap_state
from ..functions import StochasticFunctions
from ..settings import NEVER, NEWTON, DrawOffset
from .control import NewtonPolicy
from .estimate import add_group, add_pairs, compute_sandwich_error, create_empty_mean
from .jacobian import add_value, compute_linearization, compute_relative_step, create_table
from .model import ModelSolution, correct_solution, is_well_conditioned
from .state import Calibration, NewtonState, Phase, State, create_state


@dataclass(frozen=True)
class StochasticNewton(Layer[NewtonState]):
    """An iteration is one sample, one draw at both ends of a step, or one call for the Jacobian."""

    def init_state(self, functions: StochasticFunctions, start: Point, step_size: Scalar) -> State:
        own = create_state(self.backend, start.x.shape[0])
        return wrap_state(self.wrapped.init_state(functions, start, step_size), own)

    def take_step(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        phase, run_if = state.inner.own.schedule.phase, self.backend.run_if
        is_sampling = (phase == Phase.BATCH) | (phase == Phase.TRIAL)
        new = run_if(
            phase == Phase.WRAPPED, lambda: self._run_wrapped(functions, state, chunk), state
        )
        new = run_if(is_sampling, lambda: self._draw_samples(functions, state, chunk), new)
        new = run_if(
            phase == Phase.JACOBIAN, lambda: self._estimate_jacobian(functions, state, chunk), new
        )
        return run_if(
            phase == Phase.MODEL,
            lambda: update_layer(
                state, self._get_policy(functions, state).plan_step(state.inner.own)
            ),
            new,
        )

    def get_candidate(self, functions: StochasticFunctions, state: State) -> Point:
        solution, estimate = self._get_solution(functions, state), state.best.residual_estimate
        return self.backend.cond(
            self.is_preconditioned(state),
            lambda: Point(*solution[:3], estimate),
            lambda: self.wrapped.get_candidate(functions, state.inner.wrapped),
        )

    def get_trend(self, state: State) -> Scalar:
        select, own = self.backend.select, state.inner.own
        trend = select(own.control.is_converged, Trend.NOISE_LIMITED, Trend.MOVING)
        # Along a null direction PEG moves too slowly for its blocks to show it, and never settles.
        linearization, wrapped_trend = own.linearization, super().get_trend(state)
        is_accurate = linearization.relative_error <= NEWTON.max_jacobian_error
        is_regular = is_well_conditioned(self.backend, own.trial, linearization.norm)
        is_singular = select(is_regular, False, is_accurate & (linearization.norm > 0))
        is_drifting = is_singular & (wrapped_trend == Trend.NOISE_LIMITED)
        wrapped_trend = select(is_drifting, Trend.MOVING, wrapped_trend)
        return select(own.control.is_active, trend, wrapped_trend)

    def compute_standard_error(self, functions: StochasticFunctions, state: State) -> Array:
        solution, mean = self._get_solution(functions, state), state.inner.own.mean
        is_biased = state.inner.own.control.is_jacobian_biased(self.backend)
        factor = self.backend.select(is_biased, math.nan, 1.0)
        return self.backend.cond(
            self.is_preconditioned(state),
            lambda: factor * compute_sandwich_error(self.backend, functions, mean, solution),
            lambda: self.wrapped.compute_standard_error(functions, state.inner.wrapped),
        )

    def is_preconditioned(self, state: State) -> Scalar:
        return state.inner.own.control.is_active

    def inherit_start(self, state: State, previous: State, ratio: Array) -> State:
        """Rescaling does not make a noisy Jacobian cheaper, so a final refusal stays in force."""
        own, old = state.inner.own, previous.inner.own.schedule
        schedule = self.backend.select(old.end_iteration >= NEVER, old, own.schedule)
        return update_layer(
            super().inherit_start(state, previous, ratio), own._replace(schedule=schedule)
        )

    def _get_policy(self, functions: StochasticFunctions, state: State) -> NewtonPolicy:
        size = state.inner.own.current.x.shape[0]
        return NewtonPolicy(self.backend, functions, state.iterations, size)

    def _get_solution(self, functions: StochasticFunctions, state: State) -> ModelSolution:
        """Include the samples since the last step, if that step showed the model to be accurate."""
        own = state.inner.own
        is_accurate = (
            own.control.contraction <= NEWTON.good_contraction + own.control.jacobian_error
        )
        residual = own.mean.operator_value + own.current.normal
        residual = self.backend.select(is_accurate, residual, self.backend.zeros(len(residual)))
        return correct_solution(functions, own.current, residual)

    def _run_wrapped(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        backend, own = self.backend, state.inner.own
        state = self.advance_wrapped(functions, state, chunk, own.schedule.end_iteration)

        def consider_attempt() -> State:
            policy, wrapped = self._get_policy(functions, state), state.inner.wrapped
            point = self.wrapped.get_candidate(functions, wrapped)
            started = own._replace(
                current=ModelSolution(*point[:3], *own.current[3:]),
                mean=create_empty_mean(backend, policy.size),
            )
            is_moving = self.wrapped.get_trend(wrapped) == Trend.MOVING
            delay = backend.minimum(state.iterations, NEVER // 2) // 2
            new = backend.select(
                policy.is_attempt_due(own.schedule, is_moving),
                policy.start_batch(started, 0.0),
                policy.start_phase(own, Phase.WRAPPED, delay),
            )
            return update_layer(state, new)

        return backend.run_if(
            state.iterations >= own.schedule.end_iteration, consider_attempt, state
        )

    def _draw_samples(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        """Sample at the current point, and in a trial replay each draw at the trial point."""
        backend, own, schedule = self.backend, state.inner.own, state.inner.own.schedule
        is_trial, group_size = schedule.phase == Phase.TRIAL, NEWTON.group_size
        end_iteration = backend.minimum(chunk.end_iteration, schedule.end_iteration)

        def draw_sample(iteration: Scalar, rows: tuple[Array, Array]) -> tuple[Array, Array]:
            row = (iteration - schedule.start_iteration) % group_size

            def record_value(samples: Array, x: Array) -> Array:
                value = functions.operator(x, DrawOffset.NEWTON + iteration)
                return backend.set_row(samples, row, value)

            return record_value(rows[0], own.current.x), backend.run_if(
                is_trial, lambda: record_value(rows[1], own.trial.x), rows[1]
            )

        def draw_group(carry: tuple[Scalar, tuple[Any, ...]]) -> tuple[Scalar, tuple[Any, ...]]:
            first, (mean, sums, *rows) = carry
            group_end = first + group_size - (first - schedule.start_iteration) % group_size
            last = backend.minimum(group_end, end_iteration)
            old, new = repeat_step(backend, draw_sample, first, last, tuple(rows))
            is_complete = last == group_end
            sums = backend.run_if(
                is_complete & is_trial,
                lambda: add_pairs(backend, sums, old, new, own.trial.sensitivity),
                sums,
            )
            mean = backend.run_if(is_complete, lambda: add_group(backend, mean, old), mean)
            return last, (mean, sums, old, new)

        iterations, (mean, sums, samples, trial_samples) = backend.while_loop(
            lambda carry: carry[0] < end_iteration,
            draw_group,
            (state.iterations, (own.mean, own.pair_sums, own.samples, own.trial_samples)),
        )
        own = own._replace(mean=mean, pair_sums=sums, samples=samples, trial_samples=trial_samples)
        count = iterations - state.iterations
        state = update_layer(state, own, count, backend.select(is_trial, 2 * count, count))
        is_complete = iterations >= schedule.end_iteration
        return backend.run_if(is_complete, lambda: self._finish_sampling(functions, state), state)

    def _finish_sampling(self, functions: StochasticFunctions, state: State) -> State:
        backend, own, policy = self.backend, state.inner.own, self._get_policy(functions, state)
        new = backend.select(
            own.schedule.needs_jacobian,
            policy.start_phase(own, Phase.JACOBIAN, (policy.size + 1) * own.schedule.draw_count),
            policy.start_phase(own, Phase.MODEL, 0),
        )
        new = backend.run_if(
            own.schedule.phase == Phase.TRIAL, lambda: policy.finish_trial(own), new
        )
        variance = to_scalar(backend, own.mean.covariance.diagonal().sum())
        # The wrapped algorithm backs off from non-finite samples, so they end the attempt.
        new = backend.select(variance < math.inf, new, policy.resume_wrapped(own))
        estimate = backend.norm(own.mean.operator_value + own.current.normal)
        estimate = estimate + (variance / own.mean.sample_count) ** 0.5 + backend.tiny
        estimate = backend.select(estimate < math.inf, estimate, state.best.residual_estimate)
        return update_layer(state, new)._replace(
            best=state.best._replace(residual_estimate=estimate)
        )

    def _estimate_jacobian(
        self, functions: StochasticFunctions, state: State, chunk: Chunk
    ) -> State:
        backend, own, schedule = self.backend, state.inner.own, state.inner.own.schedule
        table = backend.run_if(
            state.iterations == schedule.start_iteration,
            lambda: create_table(
                backend, functions, own.current.x, self._get_difference_step(state)
            ),
            own.table,
        )
        last = backend.minimum(chunk.end_iteration, schedule.end_iteration)
        table = repeat_step(
            backend,
            lambda t, table: add_value(backend, functions, table, t - schedule.start_iteration, t),
            state.iterations,
            last,
            table,
        )
        count = last - state.iterations
        own = own._replace(
            table=table, schedule=schedule._replace(jacobian_calls=schedule.jacobian_calls + count)
        )
        state = update_layer(state, own, count, count)

        def finish_jacobian() -> State:
            new = own._replace(
                schedule=own.schedule._replace(needs_jacobian=False, jacobian_iteration=last),
                control=own.control._replace(is_jacobian_current=True, calibration=Calibration()),
                linearization=compute_linearization(backend, table, schedule.draw_count),
            )
            policy = self._get_policy(functions, state)
            return update_layer(state, policy.start_phase(new, Phase.MODEL, 0))

        return backend.run_if(last >= schedule.end_iteration, finish_jacobian, state)

    def _get_difference_step(self, state: State) -> Scalar:
        """Scale by x, or near the origin by a PEG step, so that differences exceed the rounding."""
        backend, own = self.backend, state.inner.own
        relative_step, x = compute_relative_step(backend), own.current.x
        noise = to_scalar(backend, own.mean.covariance.diagonal().sum()) ** 0.5
        value_norm = noise + relative_step * backend.norm(own.mean.operator_value)
        length = backend.maximum(backend.norm(x), self.get_step_size(state) * value_norm)
        return relative_step * backend.select(length > 0, length, 1.0) / x.shape[0] ** 0.5
