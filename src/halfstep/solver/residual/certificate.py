"""Apply the three tests to a point, and correct it while its estimated error is too large."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ...backend import Array, Scalar
from ..loop import Point
from ..problem import Problem
from .backward_error import (
    ResidualTest,
    TestedPoint,
    apply_residual_tests,
    compare_residual,
    estimate_difference_errors,
)
from .estimates import ErrorEstimate, ErrorState
from .forward_error import estimate_error
from .kinks import reject_kinks
from .measurement import Measurement, measure_residual
from .scales import PROBE_CALL_COUNT
from .tolerance import Accuracy

CHECK_CALL_COUNT = 1 + PROBE_CALL_COUNT  # of the first two tests
MAX_KEPT_SIZE = 2**16
MAX_CORRECTION_COUNT = 12
MAX_STALLED_CORRECTIONS = 2  # that neither shorten the step nor reduce the residual by half


class Evaluation(NamedTuple):
    point: Point
    test: ResidualTest
    error: ErrorEstimate  # its value is NaN if it was not estimated
    is_satisfied: Scalar = False


class CertificateRequest(NamedTuple):
    accuracy: Accuracy
    start_x: Array
    scaling_factors: Array
    is_start: Scalar
    start_may_have_kink: Array  # for each row; None if that is unknown
    needs_estimate: Callable[[ResidualTest], Scalar]  # whether the third test is worth its cost
    may_correct: bool
    uses_autodiff: bool


class _Search(NamedTuple):
    best: Evaluation
    state: ErrorState
    next_point: Point
    count: Scalar = 0
    stalled_count: Scalar = 0
    correction_size: Scalar = math.inf
    residual: Scalar = math.inf


def certify_point(
    problem: Problem, point: Point, request: CertificateRequest, state: ErrorState
) -> tuple[Evaluation, ErrorState]:
    """Return the evaluation of the point, or of a corrected one that is better."""
    backend, counter, accuracy = problem.backend, problem.counter, request.accuracy
    if not (backend.is_compiled or counter.has_call_budget(point.operator_value is None)):
        return Evaluation(point, ResidualTest(math.nan), ErrorEstimate(math.nan)), state
    point, residual, _ = measurement = measure_residual(problem, point)
    point = standardize_point(problem, point)
    unknown = Evaluation(point, ResidualTest(residual), ErrorEstimate(math.nan))
    if not (
        backend.is_compiled or (residual < math.inf and counter.has_call_budget(PROBE_CALL_COUNT))
    ):
        is_satisfied = measurement.residual <= accuracy.atol > 0
        return Evaluation(
            point, ResidualTest(residual, accuracy.atol), unknown.error, is_satisfied
        ), state

    def is_running(search: _Search) -> Scalar:
        is_allowed = request.may_correct & (search.count <= MAX_CORRECTION_COUNT)
        is_allowed &= (search.correction_size > 0) & (
            search.stalled_count < MAX_STALLED_CORRECTIONS
        )
        return (search.count == 0) | (is_allowed & counter.has_budget(2 * CHECK_CALL_COUNT))

    def evaluate_next_point(search: _Search) -> _Search:
        is_original = search.count == 0
        is_start = request.is_start & is_original
        tested, reusable = _test_point(problem, search, request)
        test, point = tested.test, standardize_point(problem, tested.measurement.point)
        is_exempt = (accuracy.atol > 0) & (test.residual <= accuracy.atol)  # the user asks no more
        is_needed = backend.select(
            is_original, request.needs_estimate(test), test.residual < math.inf
        )

        if backend.is_compiled and request.uses_autodiff:  # its Jacobian counts as a call
            is_needed &= counter.has_call_budget(1)

        def estimate() -> tuple[ErrorEstimate, ErrorState]:
            error, state = estimate_error(
                problem,
                tested,
                accuracy,
                reusable,
                request.scaling_factors,
                uses_autodiff=request.uses_autodiff,
                is_start=is_start,
            )
            corrected = error.corrected or point
            if backend.is_compiled:
                corrected = standardize_point(problem, corrected._replace(operator_value=point.x))
            return error._replace(corrected=corrected), state

        default = ErrorEstimate(math.nan, corrected=point), reusable
        error, state = counter.run_if(backend, is_needed & (is_exempt ^ True), estimate, default)
        is_accurate = test.passes & (error.value <= accuracy.tolerance.entry_tol)
        rows = request.start_may_have_kink
        rows = rows if rows is not None and is_start else True
        test = reject_kinks(problem, tested, accuracy, is_accurate, rows)
        is_accurate &= test.passes
        is_satisfied = is_accurate | (is_exempt & test.passes_normwise)
        evaluation = Evaluation(point, test, error._replace(corrected=None), is_satisfied)
        best = search.best
        is_better = is_original | (test.passes & ((best.error.value < error.value) ^ True))
        is_better |= is_satisfied & (best.is_satisfied ^ True)
        is_better |= (best.test.passes ^ True) & (
            test.passes | (test.residual < 0.5 * best.test.residual)
        )
        # A point's estimate assumes that its correction leads to a solution. This one did not.
        is_refuted = (test.passes ^ True) | (error.value > accuracy.tolerance.entry_tol)
        is_better |= best.is_satisfied & is_refuted & (test.residual < math.inf)
        has_gained = error.correction_size < 0.5 * search.correction_size
        has_gained |= test.residual < 0.5 * search.residual
        return _Search(
            backend.select(is_better, evaluation, best),
            state,
            error.corrected or point,
            search.count + 1,
            search.stalled_count + backend.select(has_gained, 0, 1),
            error.correction_size,
            test.residual,
        )

    search = counter.while_loop(
        backend, is_running, evaluate_next_point, _Search(unknown, state, point)
    )
    return search.best, search.state


def _test_point(
    problem: Problem, search: _Search, request: CertificateRequest
) -> tuple[TestedPoint, ErrorState]:
    backend, accuracy = problem.backend, request.accuracy
    point, state = search.next_point, search.state
    if backend.is_compiled:
        value = problem.counter.run_if(
            backend, search.count > 0, lambda: problem.evaluate(point.x), point.operator_value
        )
        point = point._replace(operator_value=value)
    measurement = measure_residual(problem, point)
    noise = estimate_difference_errors(problem, measurement)
    if state.tested and _has_same_scales(problem, state.tested, measurement):
        scales = state.tested.scales
        test = compare_residual(problem, measurement, accuracy, scales, noise)
        return TestedPoint(measurement, test, scales, noise), state
    repeats_call = (search.count == 0) & (request.is_start ^ True)
    test, scales = apply_residual_tests(
        problem, measurement, accuracy, request.start_x, noise, repeats_call
    )
    tested = TestedPoint(measurement, test, scales, noise)
    # Keeping the scales of a large problem would cost more memory than their calls are worth.
    is_kept = not backend.is_compiled and problem.size <= MAX_KEPT_SIZE and test.is_reusable
    return tested, state._replace(tested=tested if is_kept and not request.is_start else None)


def _has_same_scales(problem: Problem, earlier: TestedPoint, measurement: Measurement) -> bool:
    """Scales hold on the same face, within their step, if the residual fell as J predicted."""
    x, distance = measurement.point.x, abs(measurement.point.x - earlier.measurement.point.x)
    step, row_sizes = float(earlier.scales.steps.min()), earlier.scales.row_sizes
    is_same_face = ((measurement.entries == 0) == (earlier.measurement.entries == 0)) | (x != 0)
    is_near = (distance <= 0.1 * abs(x)).all() and problem.norm(distance) <= step * problem.norm(x)
    change = measurement.point.operator_value - earlier.measurement.point.operator_value
    has_same_values = abs(change) <= step * row_sizes
    limits = 0.1 * abs(earlier.measurement.entries) + 1e-3 * step * earlier.scales.transverse
    has_fallen = abs(measurement.entries) <= limits
    return bool(is_near and (is_same_face & has_same_values & has_fallen).all())


def standardize_point(problem: Problem, point: Point) -> Point:
    """A traced loop needs the same shapes at every point: give each entry a step size."""
    if not problem.backend.is_compiled:
        return point
    return point._replace(step_size=point.step_size * problem.backend.xp.ones_like(point.x))
