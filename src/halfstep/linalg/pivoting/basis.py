"""Complementary pivoting on the system w + C z = b, with a lexicographic ratio test.

These are plain Python functions, which `compiled.py` also compiles. Both forms do the same
arithmetic in the same order, so their results are identical.

With n equations, variable i < n is the slack w_i, variable n + i is z_i, and variable 2 n is
Lemke's artificial variable. The basis inverse has a unit column for each basic slack, and only
the other k columns are stored. So a pivot takes O(k n) operations, and a restart O(n).
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array

# The tolerances are relative, and assume rows and columns of comparable size.
PIVOT_TOLERANCE = 1e-11  # of a column's largest entry; smaller entries may be rounding error
TIE_TOLERANCE = 1e-13  # of the largest basic value; rows this close to the minimum ratio are tied
LEXICOGRAPHIC_TOLERANCE = 1e-9  # of two ratios that count as equal in breaking a tie

SOLVED, RAY_TERMINATION, PIVOT_LIMIT = range(3)


class Basis(NamedTuple):
    columns: Array  # row j is the column of z_j in C; row n is that of the artificial variable
    right_hand_side: Array
    inverse: Array  # row i is column i of the basis inverse; it is valid while w_i is not basic
    values: Array  # of the basic variables
    variables: Array  # the basic variable of each row
    rows: Array  # the row of each variable, or -1 if it is not basic
    direction: Array  # the basis inverse times the entering column
    tied_rows: Array  # workspace of the ratio test


def allocate_basis(columns: Array, right_hand_side: Array) -> Basis:
    size = len(right_hand_side)
    return Basis(
        columns,
        right_hand_side,
        np.empty((size, size)),
        np.empty(size),
        np.empty(size, np.int64),
        np.empty(2 * size + 1, np.int64),
        np.empty(size),
        np.empty(size, np.int64),
    )


def reset_basis(basis: Basis) -> None:
    """Make every slack basic."""
    basis.rows[:] = -1
    for i in range(len(basis.values)):
        basis.values[i], basis.variables[i], basis.rows[i] = basis.right_hand_side[i], i, i


def add_scaled_vector(target: Array, factor: float, source: Array) -> None:
    target += factor * source


def apply_inverse(basis: Basis, vector: Array) -> None:
    """Set `basis.direction` to the basis inverse times `vector`."""
    direction, rows, inverse = basis.direction, basis.rows, basis.inverse
    direction[:] = 0.0
    for i in range(len(direction)):
        if rows[i] >= 0:
            direction[rows[i]] += vector[i]
        elif vector[i] != 0:
            add_scaled_vector(direction, vector[i], inverse[i])


def compute_direction(basis: Basis, entering: int) -> None:
    size = len(basis.values)
    if entering >= size:
        apply_inverse(basis, basis.columns[entering - size])
    else:
        basis.direction[:] = 0.0
        add_scaled_vector(basis.direction, 1.0, basis.inverse[entering])


def exchange_variables(basis: Basis, entering: int, row: int) -> int:
    """Pivot on `basis.direction[row]`, and return the leaving variable."""
    direction, rows, inverse = basis.direction, basis.rows, basis.inverse
    size, leaving = len(direction), basis.variables[row]
    if leaving < size:
        inverse[leaving, :] = 0.0
        inverse[leaving, row] = 1.0
    rows[leaving], rows[entering], basis.variables[row] = -1, row, entering
    for i in range(size + 1):
        if i == size or (rows[i] < 0 and inverse[i, row] != 0):
            vector = basis.values if i == size else inverse[i]
            factor = vector[row] / direction[row]
            add_scaled_vector(vector, -factor, direction)
            vector[row] = factor
    return int(leaving)


def select_leaving_row(basis: Basis, final_label: int) -> int:
    """Return the row of the lexicographically least ratio, or -1 if no row bounds the step.

    A tied row that ends the path takes precedence.
    """
    direction, values, tied_rows = basis.direction, basis.values, basis.tied_rows
    size, max_entry, max_value = len(values), 0.0, 0.0
    for row in range(size):
        max_entry, max_value = max(max_entry, abs(direction[row])), max(max_value, values[row])
    min_pivot, tolerance = PIVOT_TOLERANCE * max_entry, TIE_TOLERANCE * max_value
    max_ratio, tie_count = np.inf, 0
    for row in range(size):  # the first comparison is rarely true, so its branch is predictable
        value = max(values[row], 0.0) + tolerance
        if value < max_ratio * direction[row] and direction[row] > min_pivot:
            max_ratio = value / direction[row]
    for row in range(size):
        if values[row] <= max_ratio * direction[row] and direction[row] > min_pivot:
            if get_label(basis.variables[row], size) == final_label:
                return row
            tied_rows[tie_count] = row
            tie_count += 1
    best_row = tied_rows[0] if tie_count else -1
    for k in range(1, tie_count):
        if is_lexicographically_less(basis, tied_rows[k], best_row):
            best_row = tied_rows[k]
    return int(best_row)


def is_lexicographically_less(basis: Basis, row: int, other_row: int) -> bool:
    """Compare two rows of the basis inverse, each divided by its entry of the direction."""
    pivot, other_pivot = basis.direction[row], basis.direction[other_row]
    for i in range(len(basis.values)):
        if basis.rows[i] < 0:
            entry, other_entry = basis.inverse[i, row], basis.inverse[i, other_row]
            difference = entry * other_pivot - other_entry * pivot
            magnitude = (1 + abs(entry)) * other_pivot + (1 + abs(other_entry)) * pivot
            if abs(difference) > LEXICOGRAPHIC_TOLERANCE * magnitude:
                return bool(difference < 0)
        elif basis.rows[i] == row or basis.rows[i] == other_row:
            return bool(basis.rows[i] == other_row)
    return False


def get_label(variable: int, size: int) -> int:
    """Return i for w_i and z_i, and `size` for the artificial variable."""
    return variable if variable < size else variable - size


def follow_path(basis: Basis, entering: int, final_label: int, max_pivots: int) -> tuple[int, int]:
    """Enter the complement of each leaving variable, until one with `final_label` leaves.

    Return the status and the pivot count.
    """
    size = len(basis.values)
    for pivot_count in range(max_pivots):
        compute_direction(basis, entering)
        row = select_leaving_row(basis, final_label)
        if row < 0:
            return RAY_TERMINATION, pivot_count
        leaving = exchange_variables(basis, entering, row)
        if get_label(leaving, size) == final_label:
            return SOLVED, pivot_count + 1
        entering = leaving + size if leaving < size else leaving - size
    return PIVOT_LIMIT, max_pivots


def extract_solution(basis: Basis, z: Array) -> None:
    """Write z of a complementary basis, after one step of iterative refinement."""
    size = len(basis.values)
    z[:] = 0.0
    add_scaled_vector(z, 1.0, basis.right_hand_side)  # z is the workspace of the residual
    for row in range(size):
        if basis.variables[row] < size:
            z[basis.variables[row]] -= basis.values[row]
        else:
            add_scaled_vector(z, -basis.values[row], basis.columns[basis.variables[row] - size])
    apply_inverse(basis, z)
    for j in range(size):
        row = basis.rows[size + j]
        z[j] = max(basis.values[row] + basis.direction[row], 0.0) if row >= 0 else 0.0
