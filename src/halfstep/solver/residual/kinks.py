"""Test that the slopes measured near a point also hold on the side where its solution lies.

Next to a kink, such as the edge of a stiff penalty, differences may see the steep side alone. The
residual then seems small, and so does the Newton correction, although V is soft where that leads.
"""

import math

from ...backend import Array, Scalar
from ..problem import Problem
from .backward_error import ResidualTest, TestedPoint
from .scales import ROUNDING_FACTOR, build_difference_direction, build_unit_probe, get_initial_step
from .tolerance import Accuracy

MAX_PROBE_COUNT = 3  # a row's terms may cancel along one direction, but hardly along three
MAX_SLOPE_RATIO = 0.1  # of the slope against V to the measured one, in a row with a kink


def reject_kinks(
    problem: Problem,
    tested: TestedPoint,
    accuracy: Accuracy,
    is_needed: Scalar,
    may_have_kink: Array,
) -> ResidualTest:
    """Move each entry by its tolerance against V. Each row must change by its residual at least.

    `may_have_kink` masks the rows for which no earlier call has shown that.
    """
    (measurement, test, scales, noise), backend = tested, problem.backend
    if not problem.bounds or problem.q is not None or not (backend.is_compiled or is_needed):
        return test
    xp, (x, *_, value), residuals = backend.xp, measurement.point, abs(measurement.entries)
    step, sizes = get_initial_step(problem, accuracy), scales.row_sizes
    min_changes = residuals - ROUNDING_FACTOR * problem.eps * sizes - 2 * noise
    min_changes = xp.minimum(min_changes, MAX_SLOPE_RATIO * step * sizes)
    is_against = scales.displacement * xp.sign(value) < 0
    is_cleared = is_against & (abs(scales.value_change) >= min_changes)
    is_suspect = (min_changes > 0) & may_have_kink & ~is_cleared
    direction = step * build_difference_direction(problem, measurement, accuracy, noise)
    direction = xp.where(residuals > 0, -xp.sign(value) * abs(direction), direction)
    weights = abs(build_unit_probe(problem))

    def is_running(state: tuple[Scalar, Array, Array]) -> Scalar:
        can_probe = (state[0] < MAX_PROBE_COUNT) & problem.counter.has_call_budget(1)
        return is_needed & can_probe & state[2].any()

    def probe_rows(state: tuple[Scalar, Array, Array]) -> tuple[Scalar, Array, Array]:
        count, direction, is_suspect = state
        point = problem.project(x + direction).x
        is_unchanged = abs(problem.evaluate(point) - value) < min_changes
        is_inside = point == x + direction  # an entry that meets its bound is near its solution
        return count + 1, weights * direction, is_suspect & is_unchanged & is_inside

    *_, is_suspect = problem.counter.while_loop(
        backend, is_running, probe_rows, (0, direction, is_suspect)
    )
    rejection = math.inf, problem.to_scalar(xp.argmax(1 * is_suspect), int)
    excess, index = backend.select(
        is_needed & problem.to_scalar(is_suspect.any(), bool),
        rejection,
        (test.entry_excess, test.worst_index),
    )
    return test._replace(entry_excess=excess, worst_index=index)
