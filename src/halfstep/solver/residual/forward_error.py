"""The third test: an estimate of each entry's error, by the cheapest means that applies."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ..newton.costs import estimate_device_newton_cost, estimate_newton_cost
from ..newton.device import can_factorize_on_device
from ..problem import Problem
from .backward_error import TestedPoint
from .estimates import ErrorEstimate, ErrorState, estimate_value_errors, find_worst_entry
from .jacobians import CURVATURE_CALL_COUNT
from .krylov_bound import STRICT_CALL_COUNT, KrylovBound, estimate_krylov_bound
from .newton_correction import MAX_NOISE_RATIO
from .newton_estimate import estimate_by_newton
from .tolerance import Accuracy

MAX_START_CALLS = 10  # of a solve that starts at its solution, if J is well conditioned
# A point that fails the residual tests is still corrected if it is within this factor of the
# threshold, or if the run has made this many calls for each that the correction costs.
MAX_CORRECTED_RATIO, AMORTIZATION_FACTOR = 300, 20
PROBE_SHARE = 0.3  # of the run's calls: what the Krylov bound typically takes
SET_PROBE_SHARE = 0.05  # of a Newton correction's cost: what the bound may take off a box
MOVEMENT_REDUCTION = 100  # of the residual, over which the movement of x stands for its error
ASSUMED_CONDITION_NUMBER = 1e7  # where nothing can measure it
MAX_BOUND_OVERESTIMATE = 100  # by the Krylov bound, for an entry much smaller than the others


class _ErrorContext(NamedTuple):
    problem: Problem
    tested: TestedPoint
    accuracy: Accuracy
    factors: Array  # the algorithm's scaling
    sizes: Array  # that the entries' errors are relative to


def estimate_error(
    problem: Problem,
    tested: TestedPoint,
    accuracy: Accuracy,
    state: ErrorState,
    factors: Array,
    *,
    uses_autodiff: bool,
    is_start: Scalar,
) -> tuple[ErrorEstimate, ErrorState]:
    """`factors` are the algorithm's scaling. `uses_autodiff` selects a traced solve's means."""
    x = tested.measurement.point.x
    mean_size = problem.norm(x / factors) / math.sqrt(problem.size)
    # Off a box, the bound cannot tell which entries the set holds at exactly zero.
    noise = 0.0 if problem.bounds else problem.backend.tiny
    sizes = accuracy.get_entry_sizes(problem, x, mean_size * factors, noise)
    context = _ErrorContext(problem, tested, accuracy, factors, sizes)
    if not problem.backend.is_compiled:
        estimate, state = _estimate_eagerly(context, state, is_start)
        if state.jacobian and state.jacobian.solver and math.isnan(estimate.value):
            # Multigrid has failed, as it does on a singular matrix.
            cost = estimate_newton_cost(problem, x, detects_pattern=False, may_use_multigrid=False)
            return _estimate_eagerly(context, state._replace(cost=cost, jacobian=None), is_start)
        return estimate, state
    if uses_autodiff:
        return estimate_by_newton(problem, tested, accuracy, state, sizes)
    call_count = problem.backend.select(tested.test.passes, _get_long_call_count(problem), 0)
    return _estimate_by_movement(context, state, _compute_bound(context, call_count))


def _estimate_eagerly(
    context: _ErrorContext, state: ErrorState, is_start: bool
) -> tuple[ErrorEstimate, ErrorState]:
    problem, tested, accuracy, factors, sizes = context
    x, test, calls = tested.measurement.point.x, tested.test, problem.counter.calls
    cost = state.cost
    if can_factorize_on_device(problem):
        cost = estimate_device_newton_cost(problem)
    elif cost is None or cost.pattern is not problem.source.sparsity.pattern:
        cost = estimate_newton_cost(problem, x, detects_pattern=False)
    state, entry_tol = state._replace(cost=cost), accuracy.tolerance.entry_tol
    jacobian_call_count = cost.jacobian_call_count
    if problem.bounds and jacobian_call_count >= problem.size:  # differences of the free entries
        jacobian_call_count = int(_find_free_entries(tested).sum())
    newton_call_count = jacobian_call_count + cost.factorization_step_count
    if not test.passes:  # only a correction is of use
        is_near = test.residual <= MAX_CORRECTED_RATIO * test.threshold
        if newton_call_count * (1 if is_near else AMORTIZATION_FACTOR) > calls:
            return ErrorEstimate(math.nan), state
        return estimate_by_newton(problem, tested, accuracy, state, sizes)

    if is_start and cost.jacobian_call_count > MAX_START_CALLS - calls - CURVATURE_CALL_COUNT:
        bound = _compute_bound(context, MAX_START_CALLS - calls, is_start=True)
        if bound.has_converged and (estimate := _apply_bound(context, bound)).value <= entry_tol:
            return estimate, state
    is_expensive = newton_call_count > max(STRICT_CALL_COUNT, PROBE_SHARE * calls)
    # Where Newton steps beat first-order ones, a factorization also beats Krylov iterations.
    is_expensive &= not (cost.is_known_useful and (cost.is_sparse or not cost.jacobian_call_count))
    if state.jacobian is None and is_expensive:
        if not (state.bound and _is_near(context, *state.bound[1:])):
            call_count = min(newton_call_count, max(2 * STRICT_CALL_COUNT, calls)) / 2
            if not problem.bounds:  # the prox's derivative and the fitted columns are dense
                call_count = max(call_count, SET_PROBE_SHARE * newton_call_count)
            if newton_call_count == math.inf:
                call_count = _get_long_call_count(problem)
            state = state._replace(bound=(_compute_bound(context, call_count), x, factors))
        assert state.bound
        bound = state.bound[0]
        estimate = _apply_bound(context, bound)
        # Reducing the residual a hundredfold is cheaper than a Jacobian, if rounding allows it.
        reduction = problem.backend.safe_divide(estimate.value, entry_tol)
        is_reachable = test.residual > 10 * reduction * test.rounding_error
        is_cheaper = reduction < 100
        is_cheaper |= not problem.bounds and calls < PROBE_SHARE * newton_call_count < math.inf
        if bound.has_converged and (reduction <= 1 or (is_cheaper and is_reachable)):
            return estimate, state
        if newton_call_count == math.inf:
            return _estimate_by_movement(context, state, bound)
    return estimate_by_newton(problem, tested, accuracy, state, sizes)


def _get_long_call_count(problem: Problem) -> Scalar:
    """Return the calls for the Krylov bound when no factorization can follow it."""
    return problem.backend.maximum(10 * STRICT_CALL_COUNT, 2 * problem.counter.calls)


def _find_free_entries(tested: TestedPoint) -> Array:
    point, _, entries = tested.measurement
    return (entries != 0) | (point.operator_value == 0)


def _is_near(context: _ErrorContext, x: Array, factors: Array) -> bool:
    distance = abs(context.tested.measurement.point.x - x) / context.sizes
    return bool((factors == context.factors).all() and distance.max() < 0.1)


def _compute_bound(
    context: _ErrorContext, call_count: Scalar, is_start: bool = False
) -> KrylovBound:
    problem, (measurement, _, scales, _), _, factors, sizes = context
    call_count = problem.backend.minimum(call_count, problem.counter.remaining_calls - 1)
    return estimate_krylov_bound(problem, measurement, scales, factors, sizes, call_count, is_start)


def _apply_bound(context: _ErrorContext, bound: KrylovBound) -> ErrorEstimate:
    problem, ((point, _, entries), _, scales, noise), _, factors, sizes = context
    xp, is_free = problem.backend.xp, _find_free_entries(context.tested)
    floor = xp.where(is_free, 0.1 * problem.eps * scales.row_sizes + noise, 0)
    largest = problem.to_scalar((factors * (abs(entries) + floor)).max())
    if problem.bounds:  # the error of the free entries may release others from their bounds
        value_errors = estimate_value_errors(problem, context.tested, problem.eps)
        is_weak = abs(point.operator_value) <= value_errors
        is_free = is_free | (is_weak & (problem.bounds[0] < problem.bounds[1]))
    errors = xp.where(is_free, bound.inverse_norm * largest * factors / sizes, 0)
    return ErrorEstimate(*find_worst_entry(problem, errors))


def _estimate_by_movement(
    context: _ErrorContext, state: ErrorState, bound: KrylovBound
) -> tuple[ErrorEstimate, ErrorState]:
    """Return the bound if it suffices, or else how far x moved while the residual fell."""
    problem, test, bounded = context.problem, context.tested.test, _apply_bound(context, bound)
    backend, x = problem.backend, context.tested.measurement.point.x
    entry_tol, rounding_level = context.accuracy.tolerance.entry_tol, test.rounding_level
    fall = backend.safe_divide(test.residual, state.reference_residual)
    movement, index = find_worst_entry(problem, abs(x - state.reference_x) / context.sizes)
    # The start is a reference only once rounding prevents any further fall.
    is_valid = state.is_reference_tested & (fall <= 1 / MOVEMENT_REDUCTION)
    is_valid |= (test.residual <= rounding_level) & (fall <= 0.1)
    value = backend.maximum(10 * fall * movement, bounded.value / MAX_BOUND_OVERESTIMATE)
    value = backend.select(is_valid, value, MOVEMENT_REDUCTION * entry_tol)
    moved = ErrorEstimate(
        backend.minimum(value, _estimate_at_rounding_level(context, bound)), index
    )
    is_bounded = (bound.has_converged & (bounded.value <= entry_tol)) | (test.residual == 0)
    is_replaced = test.passes & (test.residual > MOVEMENT_REDUCTION * rounding_level)
    is_replaced &= is_valid | (state.is_reference_tested ^ True)
    x, residual, is_tested = backend.select(is_replaced, (x, test.residual, True), state[:3])
    state = state._replace(
        reference_x=x, reference_residual=residual, is_reference_tested=is_tested
    )
    return backend.select(is_bounded, bounded, moved), state


def _estimate_at_rounding_level(context: _ErrorContext, bound: KrylovBound) -> Scalar:
    """Return the error of a point whose residual can fall no further, and infinity for others.

    A null space defeats the bound, and a start at a solution leaves no movement to measure. What
    remains is how much of J x, or of the scale if J is singular, is lost in rounding.
    """
    problem, (_, test, scales, _) = context.problem, context.tested
    backend, rounding_error = problem.backend, test.rounding_error
    is_singular = bound.is_singular & (test.has_drifted(problem, context.accuracy) ^ True)
    size = backend.select(
        is_singular, test.scale, problem.norm(scales.radial) / ASSUMED_CONDITION_NUMBER
    )
    is_at_rounding = (test.residual <= MAX_NOISE_RATIO * rounding_error) & (size > 0)
    return backend.select(is_at_rounding, backend.safe_divide(rounding_error, size), math.inf)
