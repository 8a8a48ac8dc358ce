"""Lemke's method and the Lemke-Howson method, on the pivots of `basis.py`."""

import numpy as np

from ...backend import Array
from .basis import (
    SOLVED,
    Basis,
    add_scaled_vector,
    allocate_basis,
    compute_direction,
    exchange_variables,
    extract_solution,
    follow_path,
    reset_basis,
)

GAP_TOLERANCE = 1e-11  # of a player's regret over their range; beyond it, another path is tried
# Times Luby's sequence, the pivot limit of each path. In a random game a few labels have paths
# this short, and the typical path is longer by orders of magnitude.
BASE_PIVOT_LIMIT = 12


def run_lemke(columns: Array, q: Array, max_pivots: int, z: Array) -> tuple[int, int]:
    """Solve 0 <= z, q - columns[:-1].T @ z >= 0 with complementarity, where columns[-1] is -1.

    Return the status and the pivot count. `z` is written if the status is SOLVED.
    """
    size, row = len(q), 0
    basis = allocate_basis(columns, q)
    reset_basis(basis)
    for i in range(size):
        if q[i] <= q[row]:  # the last of equal entries keeps the rows lexicographically positive
            row = i
    status, pivot_count = SOLVED, 0
    if q[row] < 0:
        compute_direction(basis, 2 * size)
        exchange_variables(basis, 2 * size, row)
        status, pivot_count = follow_path(basis, size + row, size, max_pivots - 1)
        pivot_count += 1
    if status == SOLVED:
        extract_solution(basis, z)
    return status, pivot_count


def run_lemke_howson(
    A: Array,
    B: Array,
    is_zero_sum: bool,
    first_path: int,
    max_pivots: int,
    is_basic: Array,
    profiles: Array,
    counts: Array,
) -> None:
    """Solve each game (A[k], B[k]), or (A[k], -A[k]) if `is_zero_sum`.

    `is_basic[k]` receives the final basis, and `profiles[k]` both strategies or NaN. `counts[k]`
    receives the number of pivots and the index of the next path.
    """
    row_count, size = A.shape[1], A.shape[1] + A.shape[2]
    basis, scales = allocate_basis(np.zeros((size, size)), np.ones(size)), np.empty(size)
    for k in range(len(A)):
        load_payoffs(basis, A[k].T, 1.0, row_count, 0, scales)
        load_payoffs(basis, B[k], -1.0 if is_zero_sum else 1.0, 0, row_count, scales)
        is_solved, pivot_count, path = False, 0, first_path
        while not is_solved and pivot_count < max_pivots:
            # The paths of a zero-sum game have similar lengths, so restarts would gain nothing.
            label, path = path % size, path + 1
            pivot_limit = BASE_PIVOT_LIMIT * (size if is_zero_sum else 1) * (path & -path)
            reset_basis(basis)
            status, count = follow_path(basis, size + label, label, min(pivot_limit, max_pivots))
            is_solved = status == SOLVED and extract_profile(basis, row_count, scales, profiles[k])
            pivot_count += max(count, 1)
        for i in range(size):
            is_basic[k, i] = is_solved and basis.rows[size + i] >= 0
        if not is_solved:
            profiles[k, :] = np.nan
        counts[k, 0], counts[k, 1] = pivot_count, path


def load_payoffs(
    basis: Basis, payoffs: Array, sign: float, first_column: int, first_row: int, scales: Array
) -> None:
    """Map a player's payoffs against each action j of the opponent, `payoffs[j]`, onto [1, 2].

    That changes no best response if z_j is the action's probability times `scales[j]`.
    """
    max_range = 0.0
    for j in range(len(payoffs)):
        column, low, high = basis.columns[first_column + j, first_row:], np.inf, -np.inf
        for i in range(payoffs.shape[1]):
            column[i] = sign * payoffs[j, i]
            low, high = min(low, column[i]), max(high, column[i])
        scales[first_column + j], max_range = high - low, max(max_range, high - low)
        factor = 1 / (high - low) if high > low else 1.0
        for i in range(payoffs.shape[1]):
            column[i] = 1 + (column[i] - low) * factor
    for j in range(first_column, first_column + len(payoffs)):
        scales[j] = scales[j] / max_range if scales[j] > 0 else 1.0


def extract_profile(basis: Basis, row_count: int, scales: Array, profile: Array) -> bool:
    """Write both strategies of a complementary basis. Return whether they are an equilibrium."""
    size, slacks = len(profile), basis.direction
    extract_solution(basis, profile)
    slacks[:] = 1.0
    for j in range(size):
        if profile[j] > 0:
            add_scaled_vector(slacks, -profile[j], basis.columns[j])
    for first, last in ((0, row_count), (row_count, size)):
        total = 0.0
        for i in range(first, last):
            if not (abs(slacks[i]) if profile[i] > 0 else -slacks[i]) <= GAP_TOLERANCE:
                return False
            profile[i] /= scales[i]
            total += profile[i]
        if not 0 < total < np.inf:
            return False
        for i in range(first, last):
            profile[i] /= total
    return True
