"""PEG with growing batches and tail averaging. Every decision is traceable, so it all compiles.

The mean of the iterates is statistically optimal at any stable step size, if V is affine over their
stationary distribution. Larger batches concentrate that distribution, as decreasing step sizes do,
and unlike those also on a bilinear game. The recursive estimator concentrates it further.
"""

import math
from dataclasses import dataclass

from ...backend import Array, Scalar
from ..loop import AlgorithmState, Chunk, Point
from .accuracy import compute_batch_means_error, has_cumulative_estimator, is_stationary
from .arrays import evaluate_draws
from .averaging import WeightedMean, create_history, merge_means
from .base import StochasticAlgorithm, Trend
from .batching import finish_block, update_step_size
from .estimator import RecursiveEstimator, add_batch, transport_estimate
from .functions import StochasticFunctions
from .growth import (
    has_grown,
    is_contracting,
    is_diverging,
    is_surely_expanding,
    return_to_best_point,
)
from .lipschitz import (
    CALLS_PER_PROBE,
    JacobianEstimate,
    compute_stable_step_size,
    merge_estimates,
    normalize_vector,
    probe_jacobian,
)
from .outliers import defer_excess, release_deferred_sum
from .settings import AVERAGING, BATCH, STEP_SIZE, DrawOffset
from .state import Batch, BestPoint, IterateState, State, StepParameters, StochasticState


@dataclass(frozen=True)
class StochasticPEG(StochasticAlgorithm[StochasticState]):
    """An iteration is one new draw, evaluated at up to two points, and at most one probe."""

    @property
    def calls_per_step(self) -> int:
        return 2 + CALLS_PER_PROBE

    def init_state(self, functions: StochasticFunctions, start: Point, step_size: Scalar) -> State:
        backend, select, x = self.backend, self.backend.select, start.x
        value = functions.operator(x, DrawOffset.PROBE)
        value_norm, x_norm = backend.norm(value), backend.norm(x)
        x_scale, direction = select(x_norm > 0, x_norm, 1e-3), -normalize_vector(backend, value)
        # V may be constant near x, so the first difference extends halfway to the origin.
        midpoint = functions.prox(x / 2 + 0.01 * x_scale * direction, backend.tiny)
        probe, _ = probe_jacobian(
            backend, functions, x, midpoint, direction, 0.0, DrawOffset.PROBE + 1
        )
        jacobian = merge_estimates(backend, JacobianEstimate(0.0, 0.0, 0.0, direction), probe)
        is_informative = jacobian.squared_lipschitz > 0
        jacobian = select(is_informative, probe._replace(relative_variance=1.0), jacobian)
        fallback_step = backend.maximum(x_scale, 1.0) / select(value_norm > 0, value_norm, 1.0)
        stable_step = compute_stable_step_size(backend, jacobian, 1, 1.0)
        max_step_size = select(
            is_informative, backend.minimum(2 * stable_step, 1e8 * fallback_step), fallback_step
        )
        block_length = float(BATCH.min_block_step_count)
        parameters = update_step_size(
            backend, StepParameters(1.0, block_length, max_step_size, jacobian, value_norm)
        )

        empty_mean, zero, calls = WeightedMean(x, backend.tiny, 0.0), 0 * x, 1 + CALLS_PER_PROBE
        step_norm, estimate = select(value_norm < math.inf, (0.0, value_norm), (math.nan, math.inf))
        batch, estimator = Batch(zero, 0, zero), RecursiveEstimator(value, 0.0)
        iterate = IterateState(
            0, calls, step_norm, x, x, x, x, batch, estimator, empty_mean, 0.0, zero
        )
        distance = backend.safe_divide(value_norm, jacobian.squared_lipschitz**0.5)
        start_size = backend.minimum(1.0, x_norm + distance)
        history = create_history(backend, x)
        is_attracting = is_contracting(jacobian)
        best = BestPoint(
            empty_mean, empty_mean, value_norm, jacobian, parameters.step_size, is_attracting
        )
        inner = StochasticState(iterate, parameters, x, history, empty_mean, start_size, best)
        start = start._replace(residual_estimate=estimate + backend.tiny, operator_value=None)
        return AlgorithmState(0, calls, start, step_norm, 0, inner)

    def take_step(self, functions: StochasticFunctions, state: State, chunk: Chunk) -> State:
        """Take steps with constant parameters, until a probe is due or the block is full."""
        backend, parameters = self.backend, state.inner.parameters
        batch_size, block_length = parameters.batch_size // 1, parameters.block_length
        max_norm = STEP_SIZE.spike_factor * parameters.reference_norm
        next_probe_iteration = parameters.probe_iteration + parameters.probe_interval

        def should_continue(carry: tuple[IterateState, Scalar]) -> Scalar:
            iterate, is_accepted = carry
            return (
                is_accepted
                & (iterate.iterations < chunk.end_iteration)
                & (iterate.block.weight < block_length)
                & (iterate.step_norm < chunk.divergence_threshold)
            )

        def process_batch(carry: tuple[IterateState, Scalar]) -> tuple[IterateState, Scalar]:
            iterate = self._fill_batch(functions, carry[0], parameters, chunk.end_iteration)
            value_sum, sample_count, _ = iterate.batch
            is_accepted = (
                (backend.norm(value_sum) / sample_count <= max_norm)
                & (sample_count >= batch_size)
                & (iterate.iterations < next_probe_iteration)
            )
            return backend.cond(
                is_accepted,
                lambda: self._apply_batch(functions, iterate, parameters),
                lambda: iterate,
            ), is_accepted

        iterate, _ = backend.while_loop(should_continue, process_batch, (state.inner.iterate, True))
        advanced = _replace_iterate(state, iterate, parameters, state.non_finite_count)
        is_probe_due = iterate.batch.sample_count >= batch_size  # a full batch was not accepted
        probed = backend.run_if(
            is_probe_due, lambda: self._run_probe(functions, advanced), advanced
        )
        is_block_full = probed.inner.iterate.block.weight >= block_length
        return backend.run_if(is_block_full, lambda: finish_block(backend, probed), probed)

    def get_candidate(self, functions: StochasticFunctions, state: State) -> Point:
        """Return the tail average of the iterates."""
        inner = state.inner
        tail, block = inner.tail_mean, inner.iterate.block
        # A cumulative estimator carries the older samples, so the window is one block long.
        remainder = self.backend.maximum(inner.parameters.block_length - block.weight, 1.0)
        weight = self.backend.select(has_cumulative_estimator(inner), remainder, tail.weight)
        prox_input, step_size, _ = merge_means(self.backend, tail._replace(weight=weight), block)
        x = functions.prox(prox_input, step_size)
        return Point(x, prox_input, step_size, state.best.residual_estimate)

    def get_step_size(self, state: State) -> Scalar:
        return state.inner.parameters.step_size

    def get_trend(self, state: State) -> Scalar:
        backend, inner = self.backend, state.inner
        trend = backend.select(is_stationary(backend, inner), Trend.NOISE_LIMITED, Trend.MOVING)
        return backend.select(is_diverging(backend, inner), Trend.DIVERGING, trend)

    def compute_standard_error(self, functions: StochasticFunctions, state: State) -> Array:
        return compute_batch_means_error(self.backend, functions, state.inner)

    def inherit_start(self, state: State, previous: State, ratio: Array) -> State:
        """The point of a restart may already lie outside the basin of the first start."""
        old, new = previous.inner.best, state.inner.best
        start = old.start._replace(prox_input=ratio * old.start.prox_input)
        inherited = new._replace(mean=start, start=start, is_attracting=True)
        best = self.backend.select(old.is_attracting, inherited, new)
        return state._replace(inner=state.inner._replace(best=best))

    def _fill_batch(
        self,
        functions: StochasticFunctions,
        iterate: IterateState,
        parameters: StepParameters,
        end_iteration: Scalar,
    ) -> IterateState:
        """Draw samples until the batch is full or `end_iteration` is reached."""
        backend, operator, old_count = self.backend, functions.operator, iterate.batch.sample_count
        max_count = backend.minimum(
            parameters.batch_size // 1, old_count + end_iteration - iterate.iterations
        )
        first_draw = iterate.iterations - old_count + 1

        def draw_difference() -> Batch:
            draws = (iterate.previous_leading, first_draw), (iterate.leading, first_draw)
            previous_value, value = evaluate_draws(backend, operator, *draws)
            return Batch(value, 1, value - previous_value)

        def add_sample(carry: tuple[Array, Scalar]) -> tuple[Array, Scalar]:
            return carry[0] + operator(iterate.leading, first_draw + carry[1]), carry[1] + 1

        needs_difference = parameters.is_recursive & (old_count == 0)
        batch = backend.cond(needs_difference, draw_difference, lambda: iterate.batch)
        value_sum, sample_count = backend.while_loop(
            lambda carry: carry[1] < max_count, add_sample, batch[:2]
        )
        return iterate._replace(
            iterations=iterate.iterations + sample_count - old_count,
            calls=iterate.calls + sample_count + batch.sample_count - 2 * old_count,
            batch=Batch(value_sum, sample_count, batch.difference),
        )

    def _apply_batch(
        self, functions: StochasticFunctions, iterate: IterateState, parameters: StepParameters
    ) -> IterateState:
        """Take one PEG step with the full batch."""
        backend, step_size, weight = self.backend, parameters.step_size, parameters.anchor_weight
        value_sum, sample_count, difference = iterate.batch
        displacement = iterate.leading - iterate.previous_leading
        relative_variance = backend.safe_divide(
            parameters.jacobian.variance * backend.dot(displacement, displacement),
            parameters.sample_variance,
        )
        relative_variance = backend.select(parameters.is_recursive, relative_variance, math.inf)
        estimator = transport_estimate(backend, iterate.estimator, difference, relative_variance)
        value_sum, deferred_sum = backend.cond(
            parameters.has_outliers,
            lambda: release_deferred_sum(backend, iterate, parameters),
            lambda: (value_sum, iterate.deferred_sum),
        )
        estimator = add_batch(backend, estimator, value_sum / sample_count, sample_count)

        scaled_value = step_size * estimator.operator_value
        # The anchor term damps rotations, which PEG alone damps slowly. It sums to almost zero
        # over the steps, so it does not bias the mean.
        anchored = iterate.base + weight * (iterate.anchor - iterate.base)
        base = functions.prox(anchored - scaled_value, step_size)
        factor, zero = AVERAGING.face_step_factor, 0 * base
        term = WeightedMean(
            iterate.leading - factor * scaled_value, factor * step_size, sample_count
        )
        return IterateState(
            iterate.iterations,
            iterate.calls,
            backend.norm(base - iterate.base),
            base,
            functions.prox(base - scaled_value, step_size),
            iterate.leading,
            iterate.anchor + weight * (iterate.leading - iterate.anchor),
            Batch(zero, 0, zero),
            estimator,
            merge_means(backend, iterate.block, term),
            iterate.variance_sum + sample_count * estimator.sample_variance,
            deferred_sum,
        )

    def _run_probe(self, functions: StochasticFunctions, state: State) -> State:
        """Update the step size. If the last step was unstable, discard the batch and backtrack."""
        backend, select = self.backend, self.backend.select
        iterate, old = state.inner.iterate, state.inner.parameters
        value_norm = backend.norm(iterate.batch.value_sum) / iterate.batch.sample_count
        probe, typical_norm = probe_jacobian(
            backend,
            functions,
            iterate.anchor,
            iterate.leading,
            old.jacobian.direction,
            old.step_size * old.reference_norm,
            DrawOffset.PROBE + iterate.calls,
        )
        iterate = iterate._replace(calls=iterate.calls + CALLS_PER_PROBE)
        # If new draws at the same point are not large, the batch holds an outlier.
        max_norm = STEP_SIZE.spike_factor * backend.maximum(old.reference_norm, typical_norm)
        is_outlier = (value_norm > max_norm) & (value_norm < math.inf) & (max_norm > 0)
        clipped_norm = STEP_SIZE.clip_fraction * max_norm
        iterate, value_norm = backend.run_if(
            is_outlier,
            lambda: (defer_excess(iterate, clipped_norm / value_norm), clipped_norm),
            (iterate, value_norm),
        )
        old = old._replace(has_outliers=old.has_outliers | is_outlier)

        jacobian = merge_estimates(backend, old.jacobian, probe)
        new = update_step_size(backend, old._replace(jacobian=jacobian))
        factor = STEP_SIZE.agreement_factor
        is_close = (new.step_size < factor * old.step_size) & (
            old.step_size < factor * new.step_size
        )
        interval = select(is_close, 2.0, 0.5) * old.probe_interval + 1
        max_interval = BATCH.min_block_step_count * old.min_batch_size + iterate.iterations / 10
        decayed_norm = STEP_SIZE.reference_norm_decay * old.reference_norm
        new = new._replace(
            reference_norm=backend.maximum(decayed_norm, value_norm),
            probe_iteration=iterate.iterations,
            probe_interval=backend.minimum(interval, max_interval),
            is_recursive=old.is_recursive,  # the pending batch was drawn with this setting
        )

        x, zero, is_finite = iterate.anchor, 0 * iterate.anchor, value_norm < math.inf
        reduced_step = old.step_size / STEP_SIZE.backtracking_factor
        is_stable = (
            (new.step_size > reduced_step) & (probe.squared_lipschitz < math.inf) & is_finite
        )
        is_accepted = (value_norm <= STEP_SIZE.spike_factor * old.reference_norm) | is_stable

        reduced_step = backend.maximum(reduced_step, backend.tiny)
        non_finite_count = state.non_finite_count + select(is_finite, 0, 1)
        step_norm = select(non_finite_count < STEP_SIZE.max_non_finite_count, 0.0, math.nan)
        backtracked = (
            iterate._replace(step_norm=step_norm, base=x, leading=x, batch=Batch(zero, 0, zero)),
            old._replace(step_size=reduced_step, max_step_size=reduced_step, probe_interval=0.0),
        )
        iterate, parameters = select(is_accepted, (iterate, new), backtracked)
        has_overshot = select(is_accepted, False, is_surely_expanding(probe))
        # That probe's draws agreed, so the recursive estimator can start right after a return.
        agreed = parameters.jacobian._replace(relative_variance=probe.relative_variance)
        parameters = parameters._replace(jacobian=select(has_overshot, agreed, parameters.jacobian))
        state = _replace_iterate(state, iterate, parameters, non_finite_count)
        return self._check_growth(functions, state, value_norm, has_overshot)

    def _check_growth(
        self, functions: StochasticFunctions, state: State, value_norm: Scalar, has_overshot: Scalar
    ) -> State:
        """`has_overshot` says that a rejected step ended where V is not monotone."""
        backend, inner = self.backend, state.inner

        def restart_at_best() -> StochasticState:
            new = return_to_best_point(backend, inner, functions.prox)
            return new._replace(parameters=update_step_size(backend, new.parameters))

        is_growing = has_grown(inner, value_norm) & (value_norm < math.inf)
        should_return = (is_growing | has_overshot) & inner.best.is_attracting
        inner = backend.run_if(should_return, restart_at_best, inner)
        # Steps shrink as V grows, so V can overflow long before a step reaches the driver's limit.
        is_lost = is_growing & (value_norm * backend.eps**1.5 > inner.best.value_norm)
        is_lost = backend.select(state.inner.best.is_attracting, False, is_lost)
        max_float = float(backend.xp.finfo(backend.dtype).max)
        step_norm = backend.select(is_lost, max_float, inner.iterate.step_norm)
        return state._replace(step_norm=step_norm, inner=inner)


def _replace_iterate(
    state: State, iterate: IterateState, parameters: StepParameters, non_finite_count: Scalar
) -> State:
    inner = StochasticState(iterate, parameters, *state.inner[2:])
    return AlgorithmState(
        iterate.iterations, iterate.calls, state.best, iterate.step_norm, non_finite_count, inner
    )
