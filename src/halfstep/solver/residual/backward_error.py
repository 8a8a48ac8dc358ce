"""The normwise and the componentwise test of the residual. docs/success.md defines them."""

import math
from typing import NamedTuple

import numpy as np

from ...backend import Array, Scalar, to_numpy
from ...operators.packed import PackedOperator
from ..problem import Problem
from .measurement import Measurement
from .scales import (
    ROUNDING_FACTOR,
    LocalScales,
    get_initial_step,
    measure_scales,
    pool_over_blocks,
    refine_scales,
)
from .tolerance import Accuracy, get_default_tol
from .underflow import detect_underflow

# Beyond this multiple of the threshold, no refinement of the scales can make a point pass.
MAX_NEAR_RATIO = 1e5
INHERITED_ROUNDING_FACTOR = 100  # times eps: the accuracy of an iterative projection
ROUNDING_LEVEL_FACTOR = 30
SMALL_X_FRACTION = 0.01  # of the start's size: the x at which a constraint's terms are taken


class ResidualTest(NamedTuple):
    residual: Scalar
    threshold: Scalar = math.nan
    scale: Scalar = math.nan
    rounding_error: Scalar = 0.0  # the residual that rounding alone can cause
    entry_excess: Scalar = math.inf  # the largest ratio of an entry's residual to its threshold
    worst_index: Scalar = 0
    goal: Scalar = math.nan  # the residual that would also leave a margin in each entry
    has_underflowed: Scalar = False
    is_random: Scalar = False  # whether V gave two values at the point
    difference_error: Scalar = 0.0  # of V, if it comes from finite differences
    is_reusable: Scalar = False  # whether the scales are complete, and V neither flat nor random
    is_linear: Scalar = True  # whether each row of V is nearly linear across some step
    value_norm: Scalar = 0.0  # of V among the entries that have a residual

    @property
    def passes_normwise(self) -> Scalar:
        is_below = (self.residual <= self.threshold) & (self.threshold < math.inf)
        return is_below & (self.is_random ^ True)

    @property
    def passes(self) -> Scalar:
        return self.passes_normwise & (self.entry_excess <= 1)

    @property
    def rounding_level(self) -> Scalar:
        """The residual below which steps make no reliable progress."""
        return ROUNDING_LEVEL_FACTOR * self.rounding_error

    def has_drifted(self, problem: Problem, accuracy: Accuracy) -> Scalar:
        """Return whether x is so large that rounding would hide a singular V's inconsistency."""
        tol = problem.backend.maximum(accuracy.tolerance.tol, get_default_tol(problem))
        return (self.rounding_level > tol * (self.scale + self.value_norm)) & (self.scale > 0)


class TestedPoint(NamedTuple):
    measurement: Measurement
    test: ResidualTest
    scales: LocalScales
    noise: Array  # V's error beyond rounding, in each entry


def estimate_difference_errors(problem: Problem, measurement: Measurement) -> Array:
    """Return the error of each entry of V if it comes from finite differences, or else 0."""
    if problem.backend.is_compiled or problem.source.layout.backend.name != "NumPy":
        return 0.0
    operator, point = problem.source.operator, measurement.point
    if not isinstance(operator, PackedOperator):
        return 0.0
    if (errors := operator.estimate_difference_error(point.x, *problem.source.args)) is None:
        return 0.0
    if problem.bounds:  # an entry that its bound holds firmly may be known less well
        errors[(measurement.entries == 0) & (abs(point.operator_value) > errors)] = 0
    return errors


def apply_residual_tests(
    problem: Problem,
    measurement: Measurement,
    accuracy: Accuracy,
    start_x: Array,
    noise: Array,
    repeats_call: Scalar,
) -> tuple[ResidualTest, LocalScales]:
    """Probe V near a measured point, and apply the two tests. `noise` is as in `measure_scales`."""
    backend, counter, (x, *_, value) = problem.backend, problem.counter, measurement.point
    scales = measure_scales(
        problem, measurement, accuracy, get_initial_step(problem, accuracy), noise
    )
    size = accuracy.tolerance.tol * problem.norm(scales.row_sizes + abs(value))
    is_near = measurement.residual <= MAX_NEAR_RATIO * size
    # Noise would pass for a steep slope, and the best of many noisy values for a small residual.
    # It also makes rows seem nonlinear, and shorter steps would magnify it.
    repeats_call |= problem.to_scalar(scales.is_nonlinear.any(), bool)
    change = counter.run_if(
        backend,
        is_near & repeats_call & counter.has_call_budget(1),
        lambda: problem.norm(problem.evaluate(x) - value),
        0.0,
    )
    noise_limit = backend.maximum(size, 100 * problem.eps * problem.norm(scales.row_sizes))
    is_noisy = change > noise_limit
    # Noise that is small relative to the residual does not yet prevent progress.
    is_random = is_noisy & (change > 0.1 * measurement.residual)
    scales = refine_scales(
        problem, measurement, accuracy, scales, noise, is_near & (is_noisy ^ True)
    )
    test = compare_residual(problem, measurement, accuracy, scales, noise)

    vanishes = (test.threshold < backend.tiny) & (problem.norm(value) < backend.tiny)
    # A nonlinear row without a residual has no size, but its change shows that it is not flat.
    is_flat = abs(value) + scales.row_sizes + abs(scales.value_change) < backend.tiny
    is_flat |= vanishes
    is_suspect = is_flat & test.passes_normwise
    has_underflowed, is_undecided = detect_underflow(problem, start_x, x, is_suspect)
    # Where V is zero, a penalty's own gradient still leaves a residual.
    has_underflowed |= vanishes & (measurement.residual > test.threshold) & problem.is_set
    flat_index = problem.to_scalar(backend.xp.argmax(1 * is_flat), int)
    residual, threshold, worst_index = backend.select(
        has_underflowed | is_undecided,
        (backend.maximum(test.residual, backend.tiny), 0.0, flat_index),
        (test.residual, test.threshold, test.worst_index),
    )
    return test._replace(
        residual=residual,
        threshold=threshold,
        worst_index=worst_index,
        has_underflowed=has_underflowed,
        is_random=is_random,
        is_reusable=is_near & ((is_flat.any() | has_underflowed | is_noisy) ^ True),
    ), scales


class _RowSizes(NamedTuple):
    value: Array  # |V|, in the rows that have a residual
    own: Array  # w
    pooled: Array  # the mean w of the linear rows that the projection couples to this one
    is_linear: Array
    is_pending: Array  # the row is nonlinear, and its step can still be shortened
    relative_rounding: Scalar  # the allowance for the rounding of a row's terms
    value_rounding: Array  # the allowance for that of V's value and of the normal vector


def compare_residual(
    problem: Problem,
    measurement: Measurement,
    accuracy: Accuracy,
    scales: LocalScales,
    noise: Array,
) -> ResidualTest:
    """Apply the two tests, with scales that were measured at or very near the point."""
    backend, norm, (point, residual, entries) = problem.backend, problem.norm, measurement
    xp, is_free = backend.xp, entries != 0
    rows = _compute_row_sizes(problem, measurement, accuracy, scales, noise)
    sizes = xp.maximum(rows.own, rows.pooled)
    rounding = rows.relative_rounding * sizes + rows.value_rounding

    scale = _compute_scale(problem, point.x, accuracy, scales)
    # Rounding error as large as the scale itself means that x has drifted too far to be tested.
    floor = backend.minimum(
        norm(xp.where(is_free, rounding, 0)), 0.2 * scale + norm(rows.value_rounding)
    )
    threshold = accuracy.atol + backend.maximum(accuracy.tolerance.tol * scale, floor)

    limits = _compute_entry_limits(problem, point.x, accuracy, scales, rows, rounding)
    if not backend.is_compiled and residual <= threshold and (abs(entries) > limits).any():
        limits = limits + _compute_bound_slack(problem, measurement, accuracy)
    # A larger guard against 0 / 0 would excuse rows that are not yet tested for underflow.
    ratios = abs(entries) / (limits + noise + backend.eps * backend.tiny)
    # An entry's margin is a hundredth of its limit, on average.
    margin = backend.maximum(0.01, 10 * accuracy.tolerance.entry_tol) * math.sqrt(problem.size)
    ratio_norm = norm(xp.where(abs(entries) > rounding + noise, ratios, 0))
    goal = backend.select(
        ratio_norm > 0, backend.safe_divide(margin * residual, ratio_norm), math.inf
    )
    difference_error = 0.0 if isinstance(noise, float) else norm(noise)
    return ResidualTest(
        residual + difference_error,
        threshold,
        scale,
        problem.eps * norm(xp.where(is_free & rows.is_linear, sizes, 0)) + difference_error,
        problem.to_scalar(ratios.max()),
        problem.to_scalar(xp.argmax(ratios), int),
        backend.minimum(goal + accuracy.atol + difference_error, threshold),
        difference_error=difference_error,
        is_linear=problem.to_scalar(rows.is_linear.all(), bool),
        value_norm=norm(rows.value),
    )


def _compute_row_sizes(
    problem: Problem,
    measurement: Measurement,
    accuracy: Accuracy,
    scales: LocalScales,
    noise: Array,
) -> _RowSizes:
    backend, point, tol = problem.backend, measurement.point, accuracy.tolerance.tol
    xp, rounding_bound = backend.xp, ROUNDING_FACTOR * backend.eps
    value = xp.where(measurement.entries != 0, abs(point.operator_value), 0)
    # Across the shortest steps, rounding would excuse any curvature.
    is_long = scales.steps > 2 * rounding_bound
    is_linear, own = ~scales.is_nonlinear & is_long, scales.row_sizes + value
    relative_rounding = backend.minimum(tol, ROUNDING_FACTOR * problem.eps)
    value_rounding = 2 * relative_rounding * value
    if not problem.bounds:  # the normal vector is known only as well as the prox's input
        prox_error = 2 * rounding_bound * abs(point.prox_input) / point.step_size
        prox_error = pool_over_blocks(problem, prox_error + 8 * noise)
        is_resolved = prox_error <= tol * pool_over_blocks(problem, value)
        value_rounding = value_rounding + xp.where(is_resolved, prox_error, 0)
    pooled = pool_over_blocks(problem, xp.where(is_linear, own, 0))
    is_pending = scales.is_nonlinear & is_long
    return _RowSizes(value, own, pooled, is_linear, is_pending, relative_rounding, value_rounding)


def _compute_scale(problem: Problem, x: Array, accuracy: Accuracy, scales: LocalScales) -> Scalar:
    """Return the scale of the normwise test.

    The transverse change grows if x drifts along a direction in which V is constant, as it does on
    a problem with no solution. So it counts only as much as at the start's size.
    """
    backend, x_norm = problem.backend, problem.norm(x)
    reference = accuracy.start_size if accuracy.x_scale is None else accuracy.x_scale
    share = backend.select(x_norm > reference, backend.safe_divide(reference, x_norm), 1.0)
    return backend.maximum(problem.norm(scales.radial), share * problem.norm(scales.transverse))


def _compute_entry_limits(
    problem: Problem,
    x: Array,
    accuracy: Accuracy,
    scales: LocalScales,
    rows: _RowSizes,
    rounding: Array,
) -> Array:
    """Return the thresholds of the componentwise test."""
    backend, xp = problem.backend, problem.backend.xp
    limits = xp.where(rows.is_pending, 0, scales.steps) * rows.own
    if not problem.bounds:  # a row without terms of its own inherits error through the projection
        tol = accuracy.tolerance.tol
        inherited = backend.maximum(tol**1.5, INHERITED_ROUNDING_FACTOR * problem.eps)
        limits = limits + xp.where(rows.is_linear & (rows.own > 0), 0, inherited * rows.pooled)
    if problem.dual_size:
        limits = xp.minimum(limits, _get_violation_limits(problem, x, accuracy, limits))
        # A row whose own terms are all zero inherits the rounding error of the others.
        is_dual = backend.asarray(np.arange(problem.size) >= problem.size - problem.dual_size)
        limits = limits + is_dual * (is_dual * rounding).max()
    return limits + rows.relative_rounding * rows.own + rows.value_rounding


def _compute_bound_slack(problem: Problem, measurement: Measurement, accuracy: Accuracy) -> Array:
    """Return how far rounding in the entries on their bounds can change an `Affine`'s rows."""
    affine, (x, *_, value) = problem.source.affine, measurement.point
    if not (problem.bounds and affine) or (matrix := affine.get_host_matrix()) is None:
        return 0.0
    is_held = to_numpy((measurement.entries == 0) & (value != 0))
    return problem.backend.asarray(abs(matrix) @ (is_held * accuracy.get_rounded_zero(problem, x)))


def _get_violation_limits(problem: Problem, x: Array, accuracy: Accuracy, limits: Array) -> Array:
    """A constraint's violation is relative to its bound, or to its terms at a small x."""
    backend, primal_size = problem.backend, problem.size - problem.dual_size
    small_size = SMALL_X_FRACTION * accuracy.get_zero_size(problem)
    small_size = small_size if accuracy.x_scale is None else accuracy.x_scale
    largest = problem.to_scalar(abs(x[:primal_size]).max())
    fraction = backend.select(largest > small_size, backend.safe_divide(small_size, largest), 1.0)
    bound_limits = accuracy.tolerance.entry_tol * abs(problem.constraint_bounds)
    dual_limits = backend.xp.maximum(bound_limits, fraction * limits[primal_size:])
    return backend.xp.concat([limits[:primal_size], dual_limits])
