"""The tangent residual: the norm of a short vector in V(x) + N(x)."""

import math
from typing import NamedTuple

from ...backend import Array, Scalar
from ..loop import Point
from ..problem import Problem


class Measurement(NamedTuple):
    point: Point  # with its operator value
    residual: Scalar  # NaN if V(x) is not finite
    entries: Array  # the vector whose norm is the residual, up to the signs of its entries


def measure_residual(problem: Problem, point: Point) -> Measurement:
    """Evaluate V at the point, unless its value is known, and return the residual there."""
    backend = problem.backend
    if point.operator_value is None:
        point = point._replace(operator_value=problem.evaluate(point.x))
    x, prox_input, step_size, _, value = point
    entries, value_norm = value, problem.norm(value)
    if not problem.bounds:
        # The prox is exact only to rounding, which a short step magnifies.
        entries = (
            abs(value + (prox_input - x) / step_size) + abs(prox_input) * backend.eps / step_size
        )
        if problem.is_set:  # zero is a normal vector too
            entries = backend.select(problem.norm(entries) < value_norm, entries, value)
    if problem.functions.residual:
        entries = problem.functions.residual(x, value, entries)
    residual = backend.select(value_norm < math.inf, problem.norm(entries), math.nan)
    return Measurement(point, residual, entries)
