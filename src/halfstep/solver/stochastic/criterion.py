"""A sequential test of the residual on held-out samples. docs/algorithms.md gives the formulas.

The samples are independent of the point, so their mean is unbiased. Both drivers run this code.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array, Scalar
from ...linalg import build_probe_vector
from ..loop import NO_TARGET, AlgorithmState, Point
from ..options import Options
from ..problem import Problem
from ..protocols import Checkpoint, Start
from ..residual import PointCriterion, get_tolerance, measure_residual
from ..status import Reason
from ..termination import Certificate
from .base import StochasticAlgorithm, Trend
from .dual_scaling import scale_operator
from .functions import StochasticFunctions
from .sampling import count_calls, sample_operator
from .settings import CRITERION, DrawOffset


class ResidualEstimate(NamedTuple):
    """The first four fields are those of `NoisyResult`."""

    estimate: Scalar = math.nan
    margin: Scalar = math.nan
    noise: Scalar = math.nan
    samples: Scalar = 0
    threshold: Scalar = math.nan
    asymptotic_threshold: Scalar = math.nan  # `threshold` without the scale's standard errors
    has_variance: Scalar = True  # in the samples or in their derivatives

    @property
    def residual(self) -> Scalar:
        return self.estimate + self.margin


class SequentialTestState(NamedTuple):
    latest: ResidualEstimate = ResidualEstimate()
    has_passed: Scalar = False  # whether `latest` was a test, not a screening, and succeeded
    calls: Scalar = 0  # numbers the draws, so that none is used twice
    test_count: Scalar = 0  # each test spends a part of the significance level
    next_iteration: Scalar = CRITERION.first_check_iteration
    start_size: Scalar = 0.0  # the default x_scale
    standard_error: Array = None  # this and `trend` are set at the final checkpoint
    trend: Scalar = Trend.MOVING


class Stage(NamedTuple):
    """The next batch of samples at a checkpoint. A screening only plans the stage after it."""

    sample_count: Scalar  # 0 if there is no further stage
    is_test: Scalar


type View = Checkpoint[Problem, SequentialTestState]


@dataclass(frozen=True)
class StatisticalCriterion(PointCriterion[SequentialTestState]):
    """Bounds the residual of a stochastic run, with confidence over all its tests."""

    reserved_call_count: int  # for the final estimate

    def get_reserved_call_count(self, options: Options) -> int:
        return self.reserved_call_count

    def init_state(self, problem: Problem, options: Options) -> tuple[Point, SequentialTestState]:
        start_size = options.scales.start_size if options.scales else 0.0
        state = SequentialTestState(start_size=start_size, standard_error=problem.x0 * math.nan)
        return self.project_start(problem), state

    def evaluate_start(
        self, checkpoint: View, state: SequentialTestState
    ) -> tuple[Start, SequentialTestState]:
        problem, start = checkpoint.problem, checkpoint.candidate
        is_traced = checkpoint.state.run.algorithm.backend.is_compiled  # and therefore pure
        if not is_traced and problem.counter.has_call_budget(2):
            _require_repeatable_draws(problem, start)
        threshold = self.get_divergence_threshold(problem, problem.norm(start.x))
        return Start(start, math.nan, threshold), state

    def is_due(self, checkpoint: View, state: SequentialTestState) -> Scalar:
        return checkpoint.iterations >= state.next_iteration

    def get_target_residual(self, checkpoint: View, state: SequentialTestState) -> Scalar:
        return NO_TARGET

    def evaluate_point(
        self, checkpoint: View, point: Point, state: SequentialTestState
    ) -> tuple[Certificate, SequentialTestState]:
        """Screen with few samples, and add more while a test can succeed. At the end, test once."""
        problem, reason, is_final = checkpoint.problem, checkpoint.state.reason, checkpoint.is_final
        backend, counter, iterations = problem.backend, problem.counter, checkpoint.iterations
        inner = checkpoint.state.run.state.inner
        if inner is None:
            return Certificate(point), state
        size = inner.start_size if backend.is_compiled else float(inner.start_size)
        size = backend.maximum(state.start_size, size)
        state = state._replace(latest=ResidualEstimate(), has_passed=False, start_size=size)
        reserved_call_count = backend.select(is_final, 0, self.reserved_call_count)

        final_count = backend.maximum(
            CRITERION.min_sample_count, iterations // CRITERION.iterations_per_sample
        )
        # Without a limit the remaining calls are infinite, and have no floor quotient.
        budget = backend.minimum(
            counter.remaining_calls - reserved_call_count, 4 * CRITERION.min_early_sample_count
        )
        early_count = backend.minimum(CRITERION.min_early_sample_count, (iterations + budget) // 4)
        min_count = backend.maximum(early_count, final_count)

        def is_running(carry: tuple[SequentialTestState, Stage]) -> Scalar:
            count = carry[1].sample_count
            return (count > 0) & counter.has_call_budget(count_calls(count) + reserved_call_count)

        def run_stage(
            carry: tuple[SequentialTestState, Stage],
        ) -> tuple[SequentialTestState, Stage]:
            state, (count, is_test) = carry
            latest = _estimate_residual(checkpoint, point, state, count)
            is_satisfied = (latest.residual <= latest.threshold) & (latest.threshold < math.inf)
            is_satisfied &= _can_certify(latest, iterations)
            state = state._replace(
                latest=latest,
                has_passed=is_test & is_satisfied,
                calls=state.calls + count_calls(count),
                test_count=state.test_count + is_test,
            )
            return _plan_next_stage(checkpoint, state, is_test, min_count)

        is_valid = (iterations > 0) & (reason != Reason.DIVERGED) & (reason != Reason.NON_FINITE)
        count = backend.select(is_final, final_count, CRITERION.min_sample_count // 2)
        first_stage = Stage(backend.select(is_valid, count, 0), is_final)
        state, _ = counter.while_loop(backend, is_running, run_stage, (state, first_stage))
        latest, has_passed = state.latest, state.has_passed
        state = backend.run_if(
            is_final | has_passed, lambda: _record_accuracy(checkpoint, state), state
        )
        reason = backend.select(has_passed, Reason.CONVERGED, Reason.RUNNING)
        certificate = Certificate(
            point, latest.residual, latest.threshold, math.nan, has_passed, reason
        )
        return certificate, state


def count_reserved_calls(max_calls: float) -> int:
    """Return the calls to reserve for the final estimate: none if `max_calls` is very small."""
    if not 8 * CRITERION.min_sample_count <= max_calls < math.inf:
        return 0
    sample_count = max(CRITERION.min_sample_count, max_calls // CRITERION.iterations_per_sample)
    return int(count_calls(sample_count))


def compute_margin(noise: Scalar, sample_count: Scalar, test_number: Scalar) -> Scalar:
    """Bound the error of a mean by Chebyshev's inequality.

    The error probabilities for `test_number` = 1, 2, ... sum to the significance level.
    """
    error_probability = CRITERION.significance_level * 6 / (math.pi * test_number) ** 2
    return noise / (sample_count * error_probability) ** 0.5


def _require_repeatable_draws(problem: Problem, point: Point) -> None:
    first, second = (problem.evaluate(point.x, DrawOffset.PROBE) for _ in range(2))
    if problem.norm(first - second) > CRITERION.repeat_tolerance * problem.norm(first):
        raise ValueError(
            "sample returned different values for the same x and the same state of rng. It must "
            "draw only from the rng argument; if it cannot, pass a step_size or method='adapeg'"
        )


def _can_certify(latest: ResidualEstimate, iterations: Scalar) -> Scalar:
    """Equal samples bound nothing: a rare outcome may be missing from all of them."""
    return latest.has_variance | (iterations >= CRITERION.zero_variance_iteration)


def _assess_accuracy(
    algorithm: StochasticAlgorithm[Any], functions: StochasticFunctions, state: AlgorithmState[Any]
) -> tuple[Array, Scalar]:
    trend, errors = algorithm.get_trend(state), algorithm.compute_standard_error(functions, state)
    return errors * algorithm.backend.select(trend == Trend.NOISE_LIMITED, 1.0, math.nan), trend


def _record_accuracy(checkpoint: View, state: SequentialTestState) -> SequentialTestState:
    problem, run = checkpoint.problem, checkpoint.state.run
    functions = run.subproblem.get_functions(problem, run.algorithm)
    assess_accuracy: Any = _assess_accuracy
    errors, trend = run.algorithm.backend.run_compiled(
        assess_accuracy, run.algorithm, functions, run.state
    )
    return state._replace(
        standard_error=problem.backend.asarray(errors), trend=problem.to_scalar(trend, int)
    )


def _plan_next_stage(
    checkpoint: View, state: SequentialTestState, was_test: Scalar, min_count: Scalar
) -> tuple[SequentialTestState, Stage]:
    """Predict the sample count at which a test passes, and schedule by its cost."""
    backend, iterations, latest = checkpoint.problem.backend, checkpoint.iterations, state.latest
    lower_bound = backend.maximum(0.0, latest.estimate - 2 * latest.noise / latest.samples**0.5)
    # A screening is too small to show that there is no variance.
    can_pass = _can_certify(latest, iterations) | (latest.samples < min_count)
    slack = backend.select(can_pass, latest.asymptotic_threshold - lower_bound, -1.0)
    ratio = backend.safe_divide(compute_margin(latest.noise, 1, state.test_count + 1), slack)
    required = backend.maximum(CRITERION.sample_safety_factor * ratio * ratio, min_count)
    is_affordable = (slack >= 0) & (required <= CRITERION.max_test_cost_ratio * iterations)
    is_near = (slack >= 0) & (required <= CRITERION.frequent_check_cost_ratio * iterations)
    interval = backend.select(is_near, iterations // 4, 3 * iterations)
    target: Scalar = backend.select(was_test, 0.0, backend.select(is_affordable, required, 0.0))
    target = target.astype(int) if backend.is_compiled else int(target)
    max_count = CRITERION.sample_growth_factor * latest.samples
    stage = Stage(backend.minimum(target, max_count), target <= max_count)
    return state._replace(next_iteration=iterations + interval), stage


def _estimate_residual(
    checkpoint: View, point: Point, state: SequentialTestState, sample_count: Scalar
) -> ResidualEstimate:
    """Sample V at the point, in the variables that the algorithm has scaled."""
    problem, options, run = checkpoint.problem, checkpoint.options, checkpoint.state.run
    backend, step_backend, n = problem.backend, run.algorithm.backend, problem.size
    assert isinstance(run.algorithm, StochasticAlgorithm)
    factors = run.algorithm.get_dual_factors(run.state)
    functions = scale_operator(run.subproblem.get_functions(problem, run.algorithm), factors)
    if factors is not None:
        factors = backend.asarray(factors)
        point = point._replace(x=point.x / factors, prox_input=point.prox_input / factors)
    tol, x_scale = get_tolerance(problem, options).tol, options.x_scale
    if x_scale is None:
        x_norm, size = problem.norm(point.x), state.start_size
        x_scale = backend.select(x_norm <= tol * size, size, backend.minimum(x_norm, size))

    # Multipliers diverge if the constraints are infeasible, so they do not enter the scale.
    radial_direction = -point.x * backend.asarray(np.arange(n) < n - problem.dual_size)
    directions = radial_direction, x_scale * backend.asarray(build_probe_vector(n) / math.sqrt(n))
    arguments = functions, point.x, directions, DrawOffset.CRITERION + state.calls, sample_count
    statistics = step_backend.run_compiled(sample_operator, step_backend, *arguments)
    if step_backend.is_compiled:  # an eager operator counts its own calls
        problem.counter.add_calls(count_calls(sample_count))
    value = backend.asarray(statistics.operator_value)
    radial, probed = map(backend.asarray, statistics.derivatives)
    scalars = statistics.noise, *statistics.standard_errors
    noise, *standard_errors = scalars if backend.is_compiled else map(float, scalars)
    measurement = measure_residual(problem, point._replace(operator_value=value))

    # Components at an active bound are excluded: there V may grow with a diverging x.
    norms = problem.norm(radial * (measurement.entries != 0)), problem.norm(probed)
    min_scale, scale = 0.0, 0.0
    for norm, standard_error in zip(norms, standard_errors, strict=True):
        lower_bound, is_finite = norm - 2 * standard_error, norm < math.inf
        min_scale = backend.select(is_finite & (lower_bound > min_scale), lower_bound, min_scale)
        scale = backend.select(is_finite & (norm > scale), norm, scale)
    # Samples that are all zero may have underflowed, so they never meet a threshold of 0.
    margin = compute_margin(noise, sample_count, state.test_count + 1) + backend.tiny
    thresholds = options.atol + tol * min_scale, options.atol + tol * scale
    has_variance = noise + sum(standard_errors) > 0
    return ResidualEstimate(
        measurement.residual, margin, noise, sample_count, *thresholds, has_variance
    )
