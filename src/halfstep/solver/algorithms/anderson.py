"""Anderson acceleration of a fixed-point map T, by Gram-Schmidt instead of a linear solve.

Each evaluation gives a pair [residual, image] = [u - T(u), T(u)]. The memory holds differences of
pairs whose residual halves are orthonormal, and `combination` is the affine combination of pairs
with the smallest residual. Its image half is the next trial. On an affine map, until the memory is
full, this is GMRES.
"""

import math
from typing import NamedTuple

from ...backend import Array, Backend, Scalar

# A residual this many times larger than predicted means that the pairs no longer describe T,
# because the active set changed or the operator is nonlinear. The memory is then cleared.
MAX_RESIDUAL_GROWTH = 4.0
# On a rotation every second pair gains nothing, and the unchanged combination would repeat it.
# Below this relative gain, the next trial is a plain fixed-point step.
MIN_RELATIVE_GAIN = 0.05
MIN_MEMORY_SIZE, MAX_MEMORY_SIZE = 5, 128
MAX_FULL_MEMORY_SIZE = 256  # unknowns; a memory that spans them all solves an affine map exactly


class AndersonState(NamedTuple):
    differences: Array  # one in each row
    difference_count: Scalar  # since the memory was last cleared
    combination: Array
    predicted_norm: Scalar  # of the residual whose image is the trial; 0 before the first pair
    is_plain_step: Scalar  # whether that image is the latest pair's own
    slope_sum: Scalar = 0.0  # over the differences, of the residual's change per length of step

    def clear(self) -> "AndersonState":
        return AndersonState(self.differences, 0, self.combination, 0.0, False)


def choose_memory_size(size: int, operator_cost: int | None, allows_full: bool = False) -> int:
    """Return a memory size that is cheap beside a call, which reads `operator_cost` entries.

    `allows_full` suits a backend whose steps read only the rows in use.
    """
    if allows_full and operator_cost is None and size <= MAX_FULL_MEMORY_SIZE:
        return size + 1
    entry_count = 2**18 if operator_cost is None else max(2**15, operator_cost // 32)
    return min(size + 1, max(MIN_MEMORY_SIZE, min(MAX_MEMORY_SIZE, entry_count // size)))


def init_state(backend: Backend, size: int, memory_size: int) -> AndersonState:
    differences = backend.zeros(memory_size, 2 * size)
    return AndersonState(differences, 0, backend.zeros(2 * size), 0.0, False)


def add_pair(
    backend: Backend, state: AndersonState, residual: Array, image: Array, residual_norm: Scalar
) -> tuple[AndersonState, Array]:
    """Return the next state and the next trial."""
    differences, count, combination, predicted_norm, was_plain_step, slope_sum = state
    size, select, norm = len(residual), backend.select, backend.norm
    pair = backend.xp.concat((residual, image))
    difference = pair - combination
    change = difference[:size]
    slope_sum = slope_sum + backend.safe_divide(norm(change), predicted_norm)
    stored, overlaps = backend.compute_overlaps(differences, count, change)
    difference -= overlaps @ stored
    difference_norm = norm(difference[:size])
    is_usable = residual_norm < MAX_RESIDUAL_GROWTH * predicted_norm
    is_usable &= difference_norm > math.sqrt(backend.eps) * residual_norm

    difference *= select(is_usable, backend.safe_divide(1.0, difference_norm), 0.0)
    if backend.has_array_scalars:  # all rows enter the products, so none may hold NaN
        difference = backend.xp.where(is_usable, difference, 0)
    differences = backend.set_row(differences, count % len(differences), difference)
    gain = backend.dot(difference[:size], combination[:size])
    difference *= -gain
    difference += combination
    combination, count, slope_sum = select(
        is_usable, (difference, count + 1, slope_sum), (pair, 0, 0.0)
    )
    combined_norm = norm(combination[:size])
    is_plain_step = select(was_plain_step, False, abs(gain) < MIN_RELATIVE_GAIN * combined_norm)
    predicted_norm, trial = select(
        is_plain_step, (residual_norm, image), (combined_norm, combination[size:])
    )
    state = AndersonState(
        differences, count, combination, predicted_norm, is_plain_step & is_usable, slope_sum
    )
    return state, trial
