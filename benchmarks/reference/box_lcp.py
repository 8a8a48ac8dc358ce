"""Solve an affine problem on a box in 120-digit arithmetic.

Conversion from float to `Decimal` is exact, so the solution is that of the stored data.
"""

from decimal import Decimal, localcontext
from itertools import pairwise

import numpy as np
from scipy import sparse

# Covers a condition number of 1e12 together with rows scaled by 1e30, with 60 digits to spare.
PRECISION = 120
SIGN_TOLERANCE = Decimal("1e-60")  # relative; makes the sign tests of degenerate entries pass
BLOCK_PIVOT_COUNT = 30  # then Murty's least-index rule, which cannot cycle on a P-matrix
MAX_PIVOT_COUNT = 10_000


def solve_box_lcp(M, q, lower, upper, guess):
    """Return the solution, rounded to float64, by principal pivoting from the face of `guess`.

    The pivots of Gaussian elimination without row exchanges must be nonzero on every face that is
    visited. This holds for a P-matrix, and for a KKT matrix with the multipliers last.
    """
    M = sparse.csr_array(M)
    rows = [
        dict(zip(M.indices[start:end].tolist(), _to_decimals(M.data[start:end]), strict=True))
        for start, end in pairwise(M.indptr)
    ]
    active = {
        i: bounds[i] for bounds in (lower, upper) for i in np.flatnonzero(guess == bounds).tolist()
    }
    q = _to_decimals(q)
    with localcontext(prec=PRECISION):
        for pivot_count in range(MAX_PIVOT_COUNT):
            x = _solve_on_face(rows, q, active)
            point = np.array(x, float)
            pivots = [
                i
                for i, row in enumerate(rows)
                if not lower[i] <= point[i] <= upper[i]
                or (i in active and _is_released(row, q[i], x, point[i], lower[i], upper[i]))
            ]
            if not pivots:
                return point
            for i in pivots if pivot_count < BLOCK_PIVOT_COUNT else pivots[:1]:
                if active.pop(i, None) is None:
                    active[i] = np.clip(point[i], lower[i], upper[i])
    raise RuntimeError(f"no solution was found in MAX_PIVOT_COUNT={MAX_PIVOT_COUNT} pivots")


def _to_decimals(values):
    return list(map(Decimal, values.tolist()))


def _is_released(row, constant, x, bound, lower, upper):
    """Return whether a row's value has the wrong sign for its active bound."""
    terms = [constant, *(entry * x[j] for j, entry in row.items())]
    value, tolerance = sum(terms), SIGN_TOLERANCE * sum(map(abs, terms))
    return (value < -tolerance and bound < upper) or (value > tolerance and bound > lower)


def _solve_on_face(rows, q, active):
    """Solve the free rows by sparse Gaussian elimination, with the active entries at `active`."""
    x, factor_rows = {i: Decimal(float(bound)) for i, bound in active.items()}, {}
    for i in range(len(rows)):
        if i in active:
            continue
        row = {j: entry for j, entry in rows[i].items() if j not in active}
        constant = q[i] + sum(entry * x[j] for j, entry in rows[i].items() if j in active)
        while (k := min(row)) < i:
            multiplier, (pivot_row, pivot_constant) = row.pop(k), factor_rows[k]
            constant -= multiplier * pivot_constant
            for j, entry in pivot_row.items():
                row[j] = row.get(j, 0) - multiplier * entry
        pivot = row.pop(i)
        factor_rows[i] = {j: entry / pivot for j, entry in row.items()}, constant / pivot
    for i, (row, constant) in reversed(factor_rows.items()):
        x[i] = -constant - sum(entry * x[j] for j, entry in row.items())
    return [x[i] for i in range(len(rows))]
