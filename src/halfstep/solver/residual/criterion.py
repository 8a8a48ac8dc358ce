"""When to test a point, and what the test's outcome means for the run."""

import math
from dataclasses import dataclass

from ...backend import Scalar
from ..loop import NO_TARGET, Point
from ..options import Options
from ..problem import Problem
from ..protocols import Action, Start
from ..status import Reason
from ..termination import Certificate, select_reason
from .backward_error import ResidualTest
from .certificate import (
    CHECK_CALL_COUNT,
    CertificateRequest,
    Evaluation,
    certify_point,
    standardize_point,
)
from .estimates import ErrorState
from .measurement import measure_residual
from .point_criterion import PointCriterion
from .schedule import get_reference_size, is_first_test, learn_schedule, predict_target
from .start import estimate_start_scales
from .state import ResidualState, TestSchedule, View
from .tolerance import Accuracy, get_tolerance


@dataclass(frozen=True)
class ResidualCriterion(PointCriterion[ResidualState]):
    """Predicts the threshold, so that the test runs about once, when it will pass."""

    uses_autodiff: bool = False  # for the Jacobian of a traced solve
    is_default: bool = True  # a named method returns its own iterates, so they are not corrected
    is_averaged: bool = False  # an average has no residual estimate, so it is tested periodically
    runs_to_limit: bool = False  # the user asked for a fixed number of steps

    def get_reserved_call_count(self, options: Options) -> int:
        return CHECK_CALL_COUNT + self.uses_autodiff

    def init_state(self, problem: Problem, options: Options) -> tuple[Point, ResidualState]:
        start = self.project_start(problem)
        return start, ResidualState(start.x, ErrorState(start.x, math.inf))

    def evaluate_start(self, checkpoint: View, state: ResidualState) -> tuple[Start, ResidualState]:
        problem, options = checkpoint.problem, checkpoint.options
        backend, warm = problem.backend, options.scales
        start, residual, _ = measure_residual(problem, checkpoint.candidate)
        x_norm = problem.norm(start.x)
        is_finite = (residual < math.inf) & (x_norm < math.inf)
        start = start._replace(residual_estimate=backend.select(is_finite, residual, math.inf))
        if not (backend.is_compiled or (is_finite and problem.counter.has_call_budget(1))):
            return Start(start, reason=Reason.MAX_CALLS if is_finite else Reason.NON_FINITE), state

        slope, step_length, step_size, start_size, may_have_kink = estimate_start_scales(
            problem, start, warm.start_size if warm else 0.0
        )
        state = state._replace(
            error_state=ErrorState(start.x, residual),
            start_size=start_size,
            may_have_kink=None if backend.is_compiled else may_have_kink,
            q_norm=0.0 if problem.q is None else problem.norm(problem.q),
        )
        tol = get_tolerance(problem, options).tol
        radius = 100 * tol * get_reference_size(checkpoint, state, x_norm)
        is_near = residual <= options.atol + radius * slope
        if not problem.bounds:
            needs_step = (is_near ^ True) & ((step_length <= radius) | (slope == 0)) & (x_norm > 0)
            flat_step_size = backend.safe_divide(x_norm, problem.norm(start.operator_value))
            size = backend.select(
                needs_step, backend.select(slope > 0, step_size, flat_step_size), 0.0
            )
            state, is_near = state._replace(start_step_size=size), is_near | needs_step
        if warm and warm.step_size is not None and self.is_default:
            step_size = backend.select(warm.step_size > 0, warm.step_size, step_size)
        size = backend.maximum(x_norm, backend.select(step_length < math.inf, step_length, 0.0))
        reason = backend.select(is_finite, Reason.RUNNING, Reason.NON_FINITE)
        threshold = self.get_divergence_threshold(problem, size)
        start = standardize_point(problem, start)
        return Start(start, step_size, threshold, reason), state._replace(is_start_near=is_near)

    def is_due(self, checkpoint: View, state: ResidualState) -> Scalar:
        problem, point, iterations = checkpoint.problem, checkpoint.candidate, checkpoint.iterations
        backend, x_norm = problem.backend, problem.norm(point.x)
        if self.runs_to_limit:
            is_due: Scalar = False
        elif self.is_averaged:
            is_due = iterations >= backend.maximum(2 * state.schedule.iteration, 16)
        else:
            target = backend.maximum(predict_target(checkpoint, state, x_norm), backend.tiny)
            is_due = (point.residual_estimate <= target) | self._is_slow(checkpoint, state)
        is_due &= problem.counter.has_call_budget(2 * CHECK_CALL_COUNT)
        is_due = backend.select(is_first_test(checkpoint, state), state.is_start_near, is_due)
        return is_due | (x_norm > checkpoint.state.divergence_threshold)

    def get_target_residual(self, checkpoint: View, state: ResidualState) -> Scalar:
        if self.runs_to_limit or self.is_averaged:
            return NO_TARGET
        problem, point = checkpoint.problem, checkpoint.candidate
        backend, x_norm = problem.backend, problem.norm(point.x)
        tol, aim = get_tolerance(problem, checkpoint.options)
        # If x shrinks along with the residual, this is where it will count as zero.
        fraction = backend.safe_divide(tol * state.start_size, x_norm)
        vanishing = backend.select(fraction < 1, aim * point.residual_estimate * fraction, 0.0)
        return backend.maximum(predict_target(checkpoint, state, x_norm), vanishing)

    def evaluate_point(
        self, checkpoint: View, point: Point, state: ResidualState
    ) -> tuple[Certificate, ResidualState]:
        problem, estimate = checkpoint.problem, point.residual_estimate
        backend, is_first = problem.backend, is_first_test(checkpoint, state)
        if not problem.bounds:
            needs_step = is_first & (state.start_step_size > 0) & (checkpoint.is_final ^ True)
            point = _step_from_start(problem, point, state.start_step_size, needs_step)
        is_stalled = self._is_slow(checkpoint, state) | (estimate == 0)
        request = self._build_request(checkpoint, state, is_stalled)
        evaluation, error_state = certify_point(problem, point, request, state.error_state)
        if not backend.is_compiled and checkpoint.is_final and not evaluation.is_satisfied:
            fallback = state.fallback
            if fallback and not evaluation.test.residual <= fallback.residual_estimate:
                evaluation, error_state = certify_point(problem, fallback, request, error_state)

        point, test, error, is_satisfied = evaluation
        reason = self._get_reason(checkpoint, evaluation, request, estimate, is_stalled)
        certificate = Certificate(
            point, test.residual, test.threshold, error.value, is_satisfied, reason
        )
        is_fading = request.accuracy.tolerance.tol * test.residual > 1e-3 * test.threshold
        learned = (
            learn_schedule(checkpoint, state, evaluation, estimate),
            backend.select(is_fading & (is_stalled ^ True), state.fading_count + 1, 0),
        )
        kept = state.schedule._replace(iteration=checkpoint.iterations), state.fading_count
        is_uninformative = is_first & (error.value != error.value)
        schedule, fading_count = backend.select(is_uninformative, kept, learned)
        difference_goal = 0.03 * test.goal / math.sqrt(problem.size)
        is_inaccurate = test.difference_error > 0.3 * test.goal
        is_inaccurate |= (test.difference_error > 0) & (reason == Reason.INACCURATE)
        return certificate, state._replace(
            error_state=error_state,
            schedule=schedule,
            fading_count=fading_count,
            difference_error=test.difference_error,
            difference_goal=backend.select(
                is_inaccurate, backend.minimum(difference_goal, 0.1 * test.difference_error), 0.0
            ),
            is_random=test.is_random,
            worst_index=backend.select(test.passes, error.worst_index, test.worst_index),
        )

    def _build_request(
        self, checkpoint: View, state: ResidualState, is_stalled: Scalar
    ) -> CertificateRequest:
        problem, options = checkpoint.problem, checkpoint.options
        tolerance, is_first = get_tolerance(problem, options), is_first_test(checkpoint, state)
        is_interrupted = checkpoint.state.reason == Reason.INTERRUPTED

        def needs_estimate(test: ResidualTest) -> Scalar:
            has_margin = test.residual <= 1.8 * tolerance.aim * test.goal + 2 * test.rounding_error
            is_required = is_stalled | checkpoint.is_final | is_first | self.is_averaged
            is_stagnant = test.residual > 0.5 * state.schedule.passed_residual
            is_needed = test.passes & (has_margin | is_required | is_stagnant)
            # A correction may succeed where the steps no longer make progress.
            is_needed |= is_stalled & self.is_default & (test.is_random ^ True)
            return is_needed & (is_interrupted ^ True) & problem.counter.has_budget(0)

        factors = getattr(checkpoint.state.run.subproblem, "factors", None)
        return CertificateRequest(
            Accuracy(tolerance, options.atol, options.x_scale, state.start_size),
            state.start_x,
            problem.broadcast(1.0) if factors is None else factors,
            is_first,
            state.may_have_kink,
            needs_estimate,
            self.is_default,
            self.uses_autodiff,
        )

    def _get_reason(
        self,
        checkpoint: View,
        evaluation: Evaluation,
        request: CertificateRequest,
        estimate: Scalar,
        is_stalled: Scalar,
    ) -> Scalar:
        problem, (point, test, error, is_satisfied) = checkpoint.problem, evaluation
        entry_tol, has_zero_estimate = request.accuracy.tolerance.entry_tol, estimate == 0
        is_at_rounding = test.residual <= test.rounding_level
        # A residual that is large for V's scale means that x has drifted, not that it is solved.
        is_small = test.residual <= 0.01 * test.scale
        is_irreducible = (error.rounding_part > entry_tol) & (
            error.value < 10 * error.rounding_part
        )
        is_inaccurate = test.passes & (error.value > entry_tol)
        is_irreducible &= test.is_linear  # or else J says nothing about other points
        conditions = {
            Reason.CONVERGED: is_satisfied,
            Reason.UNDERFLOW: test.has_underflowed,
            Reason.DIVERGED: problem.norm(point.x) > checkpoint.state.divergence_threshold,
            Reason.RUNNING: request.is_start | checkpoint.is_final,
            Reason.INACCURATE: is_inaccurate & (is_irreducible | (is_stalled & is_at_rounding)),
            Reason.ROUNDING_ERROR: is_stalled & is_at_rounding & is_small,
            Reason.STEP_TOO_SHORT: has_zero_estimate & (not self.is_default),
            Reason.NO_PROGRESS: has_zero_estimate | (is_stalled & is_at_rounding),
        }
        return select_reason(problem.backend, Reason.RUNNING, conditions)

    def record_restart(
        self, checkpoint: View, action: Action, state: ResidualState
    ) -> ResidualState:
        problem, schedule = checkpoint.problem, state.schedule
        rescaled = schedule._replace(max_estimate=math.inf)
        schedule = problem.backend.select(action == Action.RESTART, schedule, rescaled)
        state = state._replace(schedule=schedule, difference_goal=0.0)
        if problem.backend.is_compiled or action == Action.RESTART:
            return state
        # The best point of the next run may be worse in the user's scaling.
        point, residual, _ = measure_residual(problem, checkpoint.candidate)
        if not (state.fallback and state.fallback.residual_estimate <= residual):
            state = state._replace(fallback=point._replace(residual_estimate=residual))
        if action == Action.RESTART_COLD:
            state = state._replace(schedule=TestSchedule(schedule.iteration), fading_count=0)
        return state

    def _is_slow(self, checkpoint: View, state: ResidualState) -> Scalar:
        is_overdue = checkpoint.iterations >= 3 * state.schedule.iteration
        return checkpoint.is_slow & is_overdue & (not self.is_averaged)


def _step_from_start(problem: Problem, start: Point, step_size: Scalar, condition: Scalar) -> Point:
    """On most sets only a step shows the normal vector, so the point after it is tested."""
    if not (problem.backend.is_compiled or condition):
        return start
    start = standardize_point(problem, measure_residual(problem, start).point)

    def take_step() -> Point:
        point = problem.project(start.x - step_size * start.operator_value, step_size)
        return standardize_point(problem, measure_residual(problem, point).point)

    return problem.counter.run_if(problem.backend, condition, take_step, start)
