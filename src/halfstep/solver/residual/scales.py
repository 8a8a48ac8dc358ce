"""The size of V's terms near a point, |J||x|, from finite differences inside the domain."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar, get_namespace
from ...backend.segments import compute_block_means
from ...linalg import build_nonzero_probe
from ..problem import Problem
from .measurement import Measurement
from .tolerance import Accuracy

PROBE_CALL_COUNT = 3
MAX_NONLINEARITY = 0.03  # of a row's change, at which V counts as linear across a step
STEP_REDUCTION = 0.01
ROUNDING_FACTOR = 4  # times eps: a bound on the relative rounding error of a sum of terms


class LocalScales(NamedTuple):
    """Changes are divided by the relative step, so that they approximate products with J."""

    radial: Array  # |J x|
    transverse: Array  # |J (p s)|, for the probe vector p and the entries' sizes s
    steps: Array  # for each row, a relative step across which it is nearly linear
    is_nonlinear: Array  # the rows for which no such step has been found yet
    # The latest transverse difference, which also validates a Jacobian.
    displacement: Array
    value_change: Array

    @property
    def row_sizes(self) -> Array:
        return self.radial + self.transverse


def get_initial_step(problem: Problem, accuracy: Accuracy) -> Scalar:
    """The relative step is the tolerance of an entry, as far as rounding and linearity allow."""
    backend = problem.backend
    step = backend.maximum(accuracy.tolerance.entry_tol, problem.eps ** (1 / 3))
    return backend.minimum(step, 0.1)


def measure_scales(
    problem: Problem, measurement: Measurement, accuracy: Accuracy, step: Scalar, noise: Array
) -> LocalScales:
    """Make three calls at a relative distance `step`. `noise` is V's error beyond rounding."""
    xp, (x, *_, value), entries = problem.backend.xp, measurement.point, measurement.entries
    direction = build_difference_direction(problem, measurement, accuracy, noise)
    nearby = problem.project(x + step * direction).x
    midpoint = x + (nearby - x) / 2  # in the domain, which is convex
    points = nearby, midpoint, problem.project(x - step / 2 * x).x
    full, half, radial = (problem.evaluate(point) - value for point in points)

    error = 2 * problem.eps * abs(value) + 2 * noise
    changes = [abs(change) - error for change in (radial, full)]
    radial, transverse = (xp.where((c > 0) & (c < math.inf), c, 0) for c in changes)
    curvature = abs(full - 2 * half) - 4 * error - 4 * problem.eps * (radial + transverse) / step
    is_linear = curvature <= MAX_NONLINEARITY * (transverse + xp.minimum(radial, 10 * transverse))
    # More curvature is harmless where the residual is far below the change.
    is_linear |= (curvature <= 0.2 * (transverse + radial)) & (abs(entries) <= 0.1 * transverse)
    is_nonlinear, radial, transverse = ~is_linear, 2 * radial / step, transverse / step
    # A row without a residual needs no scale, and must not contribute a wrong one.
    is_ignored = is_nonlinear & (abs(entries) + noise == 0)
    radial, transverse = (xp.where(is_ignored, 0, change) for change in (radial, transverse))
    steps = problem.broadcast(step)
    return LocalScales(radial, transverse, steps, is_nonlinear & (entries != 0), nearby - x, full)


def refine_scales(
    problem: Problem,
    measurement: Measurement,
    accuracy: Accuracy,
    scales: LocalScales,
    noise: Array,
    is_needed: Scalar,
) -> LocalScales:
    """Shorten the step until each row has been nearly linear across it, or x no longer moves."""
    backend, min_step = problem.backend, ROUNDING_FACTOR * problem.backend.eps

    def is_running(scales: LocalScales) -> Scalar:
        can_shorten = (scales.is_nonlinear & (scales.steps > min_step)).any()
        return is_needed & can_shorten & problem.counter.has_call_budget(PROBE_CALL_COUNT)

    def shorten_step(scales: LocalScales) -> LocalScales:
        step = backend.maximum(STEP_REDUCTION * problem.to_scalar(scales.steps.min()), min_step)
        new = measure_scales(problem, measurement, accuracy, step, noise)
        pairs = zip(new[:3], scales[:3], strict=True)
        radial, transverse, steps = (backend.xp.where(scales.is_nonlinear, *pair) for pair in pairs)
        return LocalScales(
            radial, transverse, steps, new.is_nonlinear & scales.is_nonlinear, *new[4:]
        )

    return problem.counter.while_loop(backend, is_running, shorten_step, scales)


def build_unit_probe(problem: Problem) -> Array:
    """Return the vector p, whose entries have magnitudes of about 1."""
    return build_nonzero_probe(problem.size, 0, problem.backend) / 1.5


def pool_over_blocks(problem: Problem, values: Array) -> Array:
    """Entries that a projection couples inherit each other's errors."""
    if problem.block_indices is None:
        return values
    return get_namespace(values).maximum(values, compute_block_means(values, problem.block_indices))


def build_difference_direction(
    problem: Problem, measurement: Measurement, accuracy: Accuracy, noise: Array
) -> Array:
    """Return p s. An entry that counts as zero gets a size whose step is the zero threshold."""
    backend, (x, *_, value), entries = problem.backend, measurement.point, measurement.entries
    xp, sizes, step = backend.xp, abs(x), get_initial_step(problem, accuracy)
    zero_size, root_size = accuracy.get_zero_size(problem), math.sqrt(problem.size)
    zero_threshold = accuracy.tolerance.tol * zero_size
    # If all of x counts as zero, it is measured against the start's size.
    is_origin = problem.norm(x) <= zero_threshold
    largest = problem.to_scalar(sizes[: problem.size - problem.dual_size].max())
    threshold = backend.maximum(zero_threshold, 100 * problem.eps * largest)
    floor = backend.maximum(threshold / step, step * zero_size)
    sizes = xp.where(
        sizes <= threshold, backend.select(is_origin, zero_size / root_size, floor), sizes
    )
    if accuracy.x_scale is not None:
        sizes = xp.where(sizes < accuracy.x_scale / root_size, accuracy.x_scale / root_size, sizes)
    direction = sizes * build_unit_probe(problem)
    if not problem.bounds:
        return direction
    target, (lower, upper) = x + step * direction, problem.bounds
    direction = xp.where((target < lower) | (target > upper), -direction, direction)
    is_held = (entries == 0) & (abs(value) > noise)  # by a bound
    return xp.where(is_held, 0, direction)
