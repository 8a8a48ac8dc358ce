"""From a tested point to its Newton correction, and from that to an error estimate."""

import math

import numpy as np

from ...backend import NUMPY_BACKEND, Array, Backend, detach_array, get_namespace
from ...linalg.multigrid import Multigrid, find_hierarchy
from ..newton.device import can_factorize_on_device, compute_device_jacobian
from ..problem import Problem
from .backward_error import ResidualTest, TestedPoint
from .estimates import ErrorEstimate, ErrorState, estimate_value_errors, find_worst_entry
from .jacobians import (
    FLOAT64_EPS,
    MAX_MISMATCH,
    Jacobian,
    compute_eager_jacobian,
    compute_mismatch,
    compute_traced_jacobian,
)
from .newton_correction import (
    Correction,
    Linearization,
    compute_correction,
    crosses_bound,
)
from .tolerance import Accuracy

CORRECTION_MARGIN = 0.001  # of an entry's tolerance; a larger correction is worth its call


def estimate_by_newton(
    problem: Problem, tested: TestedPoint, accuracy: Accuracy, state: ErrorState, sizes: Array
) -> tuple[ErrorEstimate, ErrorState]:
    """`sizes` are the entries' magnitudes, none of them zero."""
    if can_factorize_on_device(problem) and (
        result := _estimate_on_device(problem, tested, accuracy, state, sizes)
    ):
        return result
    site, scales = _linearize(problem, tested, accuracy, sizes, NUMPY_BACKEND), tested.scales
    x, value = site.x, site.operator_value
    if problem.backend.is_compiled:
        jacobian = compute_traced_jacobian(problem, x, value, scales, site.sizes)
    else:
        reused = state.jacobian if _is_reusable(state.jacobian, site) else None
        found = reused or compute_eager_jacobian(
            problem, x, value, scales, site.sizes, site.is_free
        )
        if found is None:
            return ErrorEstimate(math.nan), state
        jacobian, cached = found, state.cost.levels if state.cost else ()
        if cached and not reused and (levels := find_hierarchy(jacobian.matrix, cached)):
            jacobian = jacobian._replace(solver=Multigrid(levels))
        site = _add_observed_noise(NUMPY_BACKEND, site, jacobian, state)
        state = state._replace(jacobian=jacobian, previous=(x, value))
    correction = compute_correction(problem, site, jacobian)
    return _summarize_correction(problem, x, correction, accuracy, tested.test), state


def _estimate_on_device(
    problem: Problem, tested: TestedPoint, accuracy: Accuracy, state: ErrorState, sizes: Array
) -> tuple[ErrorEstimate, ErrorState] | None:
    """Return None where the CPU is needed: for differences, or a correction with its bounds."""
    backend, is_exact = problem.backend, problem.source.affine is not None
    if not (problem.bounds and problem.counter.has_budget(1)):
        return None
    J = compute_device_jacobian(problem, tested.measurement.point.x)
    if J is None or not (
        is_exact or compute_mismatch(J, tested.scales, backend.xp) <= MAX_MISMATCH
    ):
        return None
    with backend.use_float64() as precise:
        if precise.xp is np or not precise.xp.isfinite(J).all():
            return None
        jacobian = Jacobian(precise.asarray(J), 0.0 if is_exact else problem.eps)
        site = _linearize(problem, tested, accuracy, sizes, precise)
        site = _add_observed_noise(precise, site, jacobian, state)
        correction = compute_correction(problem, site, jacobian)
        if correction.is_singular and site.is_far_out:
            return None
        if crosses_bound(site.x, correction.step, correction.noise, *problem.bounds):
            return None
        estimate = _summarize_correction(problem, site.x, correction, accuracy, tested.test)
    return estimate, state._replace(previous=(site.x, site.operator_value))


def _add_observed_noise(
    precise: Backend, site: Linearization, jacobian: Jacobian, state: ErrorState
) -> Linearization:
    """Across a short enough step, what J does not explain is V's actual rounding error."""
    if not state.previous:
        return site
    previous_x, previous_value = map(precise.asarray, state.previous)
    if not (abs(site.x - previous_x) <= site.eps**0.5 * site.sizes).all():
        return site
    unexplained = site.operator_value - previous_value - jacobian.matrix @ (site.x - previous_x)
    return site._replace(value_noise=precise.xp.maximum(site.value_noise, abs(unexplained) / 2))


def _linearize(
    problem: Problem, tested: TestedPoint, accuracy: Accuracy, sizes: Array, precise: Backend
) -> Linearization:
    """An eager solve converts the arrays to the float64 backend `precise`."""
    (point, _, entries), test, _, noise = tested
    backend, eps = problem.backend, problem.eps
    arrays = [point.x, point.operator_value, entries, sizes, noise]
    arrays += problem.bounds or (-math.inf, math.inf)
    if not backend.is_compiled:
        arrays = list(map(precise.asarray, arrays))
    x, value, entries, sizes, noise, lower, upper = arrays
    affine = None if backend.is_compiled or eps == FLOAT64_EPS else problem.source.affine
    matrix = affine and (
        affine.get_host_matrix() if precise.xp is np else precise.asarray(detach_array(affine.M))
    )
    if matrix is not None:
        # The stored matrix is exact data, so float64 shows the true error.
        value, eps = matrix @ x + precise.asarray(problem.q), FLOAT64_EPS
        entries = precise.xp.where(
            ((x <= lower) & (value > 0)) | ((x >= upper) & (value < 0)), 0, value
        )
    is_free = x == x
    if problem.bounds:
        errors = estimate_value_errors(problem, tested, eps)
        is_weak = abs(value) <= (errors if backend.is_compiled else precise.asarray(errors))
        is_free = ((entries != 0) | is_weak) & (lower < upper)
    is_far_out = test.rounding_error > problem.eps**0.75 * test.scale
    zero = accuracy.get_rounded_zero(problem, x)
    return Linearization(x, value, entries, sizes, is_free, noise, eps, is_far_out, zero)


def _is_reusable(jacobian: Jacobian | None, site: Linearization) -> bool:
    if jacobian is None or jacobian.x is None:
        return jacobian is not None
    has_columns = jacobian.steps is None or not (site.is_free & (jacobian.steps == 0)).any()
    return bool(has_columns and (abs(site.x - jacobian.x) <= jacobian.radius * site.sizes).all())


def _summarize_correction(
    problem: Problem, x: Array, correction: Correction, accuracy: Accuracy, test: ResidualTest
) -> ErrorEstimate:
    backend, tolerance, xp = problem.backend, accuracy.tolerance, get_namespace(x)
    steps, noise = abs(correction.step), correction.noise
    # An entry that its correction moves well beyond rounding is not a rounded zero.
    zero_noise = xp.where(steps > 10 * noise, 0, noise)
    sizes = accuracy.get_entry_sizes(problem, x, correction.typical_sizes, zero_noise)
    value, index = find_worst_entry(problem, (steps + noise) / sizes)
    has_drifted = test.has_drifted(problem, accuracy)
    is_unbounded = correction.is_unresolved | (correction.is_singular & has_drifted)
    value = backend.select(is_unbounded, math.inf, value)

    # An entry is corrected to its own size, unless it cannot be told from zero.
    is_vanishing = (abs(x) <= 3 * steps) & ((steps <= 1.5 * abs(x) + 10 * noise) | (x == 0))
    is_zero = (abs(x) <= tolerance.tol * accuracy.get_zero_size(problem)) & is_vanishing
    own_sizes = xp.where(is_zero, math.inf, abs(x) if accuracy.x_scale is None else sizes)
    limits = CORRECTION_MARGIN * tolerance.entry_tol * own_sizes + noise + backend.eps * abs(x)
    is_worthwhile = (steps > limits).any() | correction.is_unresolved | (test.passes ^ True)
    is_worthwhile |= correction.is_singular & (value > tolerance.entry_tol)
    size = backend.select(
        is_worthwhile, problem.to_scalar((steps / sizes).max()) + backend.tiny, 0.0
    )
    # An entry that may yet be corrected to zero will be measured as one.
    limit = xp.where(abs(x) <= 3 * steps, 0, x)
    limit_sizes = accuracy.get_entry_sizes(problem, limit, correction.typical_sizes, noise)
    rounding_part = find_worst_entry(problem, noise / xp.maximum(sizes, limit_sizes))[0]
    return ErrorEstimate(value, index, rounding_part, size, correction.point)
