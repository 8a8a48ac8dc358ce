"""The scales that one operator call near the start reveals."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ...linalg import build_probe_vector
from ...methods.adaptive import TARGET_RATIO
from ..loop import Point
from ..problem import Problem


class StartScales(NamedTuple):
    lipschitz_estimate: Scalar
    step_length: Scalar  # of a projected step of size 1 / lipschitz_estimate; infinite if unknown
    step_size: Scalar
    start_size: Scalar  # the default x_scale
    may_have_kink: Array  # the rows that changed by less than their value, in the step against V


def estimate_start_scales(problem: Problem, start: Point, min_start_size: Scalar) -> StartScales:
    backend, norm, x, value = problem.backend, problem.norm, start.x, start.operator_value
    x_norm, value_norm, tiny = norm(x), norm(value), backend.tiny
    size, difference_step = backend.select(x_norm > 0, x_norm, 1.0), problem.eps ** (1 / 3)

    def perturb(direction: Array) -> Array:
        return problem.project(x + difference_step * direction).x

    def perturb_along_descent() -> Array:
        descent = problem.project(x - size * (value / (value_norm + tiny))).x - x
        return perturb(size * (descent / (norm(descent) + tiny)))

    # Against V in each entry, so that a bound does not block the probe unless it blocks V too.
    magnitudes = abs(build_probe_vector(problem.size, 0, backend))
    direction = backend.xp.where(value > 0, -magnitudes, magnitudes)
    nearby = perturb(direction * (size / math.sqrt(problem.size)))
    is_blocked = norm(nearby - x) < 1e-3 * difference_step * size  # by a curved boundary
    nearby = backend.cond(is_blocked, perturb_along_descent, lambda: nearby)
    change = abs(problem.evaluate(nearby) - value) - 2 * problem.eps * abs(value)
    may_have_kink = change < abs(value)
    change = backend.xp.where((change > 0) & (change < math.inf), change / difference_step, 0)
    slope = norm(change) / backend.maximum(norm(nearby - x) / difference_step, 1e-3 * size)
    step_length, step_size = backend.cond(
        (slope > tiny * backend.maximum(1.0, value_norm)) & (slope < math.inf),
        lambda: (norm(x - problem.project(x - value / slope, 1 / slope).x), TARGET_RATIO / slope),
        lambda: (math.inf, choose_cautious_step_size(problem, start)),
    )
    lower_bound = backend.maximum(norm(problem.project(0 * x).x), min_start_size)
    start_size = backend.maximum(backend.minimum(1.0, x_norm + step_length), lower_bound)
    return StartScales(slope, step_length, step_size, start_size, may_have_kink)


def choose_cautious_step_size(problem: Problem, start: Point) -> Scalar:
    """Return a step size that moves x by a thousandth of its norm, for an unknown slope."""
    backend = problem.backend
    x_norm, value_norm = (
        backend.select(norm > 0, norm, 1.0)
        for norm in map(problem.norm, (start.x, start.operator_value))
    )
    step_size = 1e-3 * x_norm / value_norm
    return backend.minimum(backend.maximum(step_size, backend.tiny), 1 / backend.tiny)
