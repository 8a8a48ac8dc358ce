"""Estimate a few dense rows of a sparse Jacobian from a few products, instead of one per column.

Let J0 be the Jacobian with any estimate of these rows, and E their columns of the identity. By
Woodbury's formula, the Newton step for a residual r and the determinant depend on the rows only
through their products with J0^-1 [E, r]. A least-change secant update makes those exact.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import build_probe_vector, factorize_matrix

RANK_RTOL = 1e-10  # below it, a direction lies in the span of the others


def replace_rows(matrix: Any, rows: Array, values: Array) -> Any:
    """Return a sparse matrix whose `rows` are those of the dense array `values`."""
    from scipy import sparse

    size, count = matrix.shape[0], len(rows)
    selection = sparse.csr_array((np.ones(count), (rows, np.arange(count))), shape=(size, count))
    is_kept = sparse.diags_array(1.0 - selection.sum(axis=1))
    return (is_kept @ matrix + selection @ sparse.csr_array(values)).tocsr()


def fit_dense_rows(
    matrix: Any,
    rows: Array,
    residual: Array,
    is_free: Array,
    steps: Array,
    multiply: Callable[[Array], Array],
) -> Array | None:
    """Return the rows, corrected for Newton steps in the free entries, or None if J0 is singular.

    `multiply` is the product with the Jacobian, for a vector between zero and `steps`.
    """
    values, free = matrix[rows].toarray(), np.flatnonzero(is_free)
    if not len(free):
        return values
    system = matrix[free][:, free] * steps[free]
    row_norms = abs(system).sum(axis=1)
    if not row_norms.all():
        return None
    # The probe vector stands for the rounding errors, which an error estimate also solves for.
    right_sides = [residual[free], row_norms * build_probe_vector(len(free))]
    right_sides += [1.0 * (free == row) for row in rows if is_free[row]]
    solve = factorize_matrix((system * (1 / row_norms[:, None])).tocsr())
    solutions = np.stack([solve(b / row_norms) for b in right_sides if b.any()], axis=1)
    if not np.isfinite(solutions).all():
        return None
    basis, singular_values, _ = np.linalg.svd(solutions / abs(solutions).max(axis=0), False)
    for vector in basis.T[singular_values > RANK_RTOL * singular_values[0]]:
        fractions = np.zeros(len(steps))
        fractions[free] = vector / abs(vector).max()
        # Two one-sided differences, because a bound may forbid a step in the other direction.
        forward, backward = (steps * np.maximum(sign * fractions, 0) for sign in (1, -1))
        error = (multiply(forward) - multiply(backward))[rows] - values @ (steps * fractions)
        values[:, free] += np.outer(error, fractions[free] / steps[free]) / (fractions @ fractions)
    return values
