"""A dense Jacobian from finite differences with common random numbers.

Each draw is evaluated at x and at one neighbor for each entry. Odd and even draws use different
difference steps, so the gap between their estimates shows noise, rounding and truncation alike.
"""

import math
from typing import NamedTuple

from ....backend import Array, Backend, Scalar
from ..arrays import build_identity, build_rows, compute_squared_norm, replace_non_finite, to_scalar
from ..functions import StochasticFunctions
from ..settings import DrawOffset

SECOND_STEP_RATIO = 0.6  # the difference step of odd draws over that of even ones
MIN_DISPLACEMENT = 1e-3  # relative to the largest; the domain has no width in shorter directions


class DifferenceTable(NamedTuple):
    """Rows for even draws, then for odd ones. The first row of each half belongs to x itself."""

    points: Array
    value_sums: Array


class Linearization(NamedTuple):
    matrix: Array  # on the domain's affine hull; `norm` times the identity across it
    error: Array  # half the difference of the two estimates, which is distributed as the error
    norm: Scalar  # 0 if the estimate is not finite
    min_singular_value: Scalar
    relative_error: Scalar  # in the Frobenius norm
    sample_variance: Scalar  # of one draw's Jacobian, likewise
    draw_count: Scalar


def compute_relative_step(backend: Backend) -> float:
    """Return a step that favors truncation error, since rounding error has no structure."""
    return float(4 * backend.eps ** (1 / 3))


def create_table(
    backend: Backend, functions: StochasticFunctions, x: Array, difference_step: Scalar
) -> DifferenceTable:
    """Perturb each entry in the direction in which the projection shortens the step less."""
    size = x.shape[0]
    directions = backend.xp.concat([backend.zeros(1, size), build_identity(backend, size)])

    def compute_point(index: Scalar) -> Array:
        ratio = backend.select(index > size, SECOND_STEP_RATIO, 1.0)
        step = ratio * difference_step * directions[index % (size + 1)]
        forward, backward = (functions.prox(y, backend.tiny) for y in (x + step, x - step))
        is_shortened = backend.norm(forward - x) < 0.99 * backend.norm(backward - x)
        return backend.select(is_shortened, backward, forward)

    shape = 2 * size + 2, size
    return DifferenceTable(build_rows(backend, compute_point, shape), backend.zeros(*shape))


def add_value(
    backend: Backend,
    functions: StochasticFunctions,
    table: DifferenceTable,
    index: Scalar,
    iteration: Scalar,
) -> DifferenceTable:
    """Make the estimate's call number `index`, which is the run's `iteration`."""
    row_count = table.points.shape[0]
    row, draw_index = index % row_count, DrawOffset.JACOBIAN + iteration - index % (row_count // 2)
    value_sum = table.value_sums[row] + functions.operator(table.points[row], draw_index)
    return DifferenceTable(table.points, backend.set_row(table.value_sums, row, value_sum))


def compute_linearization(
    backend: Backend, table: DifferenceTable, draw_count: Scalar
) -> Linearization:
    """Fit the Jacobian to the table. `draw_count` is even, or 1 for no estimate of the error."""
    xp, size = backend.xp, table.points.shape[1]
    estimates = []
    for rows in slice(size + 1, None), slice(size + 1):
        points, value_sums = table.points[rows], table.value_sums[rows]
        displacements = replace_non_finite(backend, points[1:] - points[0])
        inverse = xp.linalg.pinv(displacements, rtol=MIN_DISPLACEMENT)
        estimates.append((inverse @ (value_sums[1:] - value_sums[0])).T / ((draw_count + 1) // 2))
    projector = inverse @ displacements
    even, odd = estimates[1], backend.select(draw_count > 1, *estimates)
    squared_error = compute_squared_norm(backend, (even - odd) / 2)
    is_finite = compute_squared_norm(backend, even + odd) < math.inf
    even, odd = (
        projector @ backend.select(is_finite, J, backend.zeros(size, size)) for J in (even, odd)
    )
    matrix, error = (even + odd) / 2, (even - odd) / 2
    norm = to_scalar(backend, xp.linalg.svdvals(matrix)[0])
    matrix = matrix + norm * (build_identity(backend, size) - projector)
    # The halves are independent, so their product estimates the squared norm without bias.
    signal = backend.maximum(backend.dot(even.reshape(-1), odd.reshape(-1)), 0.0)
    return Linearization(
        matrix,
        error,
        norm,
        to_scalar(backend, xp.linalg.svdvals(matrix)[-1]),
        backend.safe_divide(compute_squared_norm(backend, error), signal) ** 0.5,
        draw_count * squared_error,
        draw_count,
    )
