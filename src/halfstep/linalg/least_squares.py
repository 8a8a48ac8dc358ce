"""Solve a square system that may be singular, to the accuracy of its matrix."""

import math
from typing import Any

import numpy as np

from ..backend import Array, Backend, Scalar
from .factorization import factorize_matrix
from .gmres import LinearMap
from .matrices import add_diagonal, is_sparse
from .probes import build_nonzero_probe

MAX_SVD_SIZE = 1024  # above it, an SVD takes far longer than the solve that it would certify
MIN_ACCURACY = 5e-15  # a matrix that was computed in float64 is singular only to about this
NULL_FACTOR = 3  # times the accuracy: the singular values that count as zero
# Zero singular values are trusted only if the next are this much larger. Otherwise they may be
# the end of a continuous spectrum, as a fine grid has.
MIN_GAP = 100
# A spectrum that decays geometrically, as a Hilbert matrix's does, has such ratios throughout. So
# a moderate gap must also exceed the ratio before it by this factor.
GAP_CONTRAST, SUFFICIENT_GAP = 30, 1e4
# Without an SVD, these passes of a filter remove the null space. If there is none, a solution
# keeps this fraction of its norm.
FILTER_PASS_COUNT, MIN_FILTERED_FRACTION = 6, 0.3


def solve_least_squares(
    backend: Backend,
    A: Any,
    columns: Array,
    accuracy: Scalar,
    solve_regular: LinearMap | None = None,
) -> tuple[Array, Scalar, Scalar]:
    """Return A^+ columns, an estimate of the norm of A's inverse, and whether A is singular.

    A has a norm of at most about 1, and `accuracy` is the relative error of its entries.
    `solve_regular` replaces the factorization of A, for one column at a time. The solutions are
    then NaN unless A is regular.
    """
    xp, size = backend.xp, A.shape[0]
    columns = xp.concat([columns, build_nonzero_probe(size, 1, backend)[:, None]], axis=1)
    accuracy = backend.maximum(accuracy, MIN_ACCURACY)
    shift = 10 * accuracy if is_sparse(A) or size > MAX_SVD_SIZE else 0.0

    def factorize_shifted(shift: Scalar) -> LinearMap:
        diagonal = backend.zeros(size) + shift
        if xp is np:
            return factorize_matrix(add_diagonal(A, diagonal))
        return backend.factorize_matrix(A, diagonal)

    if backend.is_compiled:
        solutions = backend.solve_linear(A, columns)
    elif solve_regular:
        solutions = np.stack([solve_regular(column) for column in columns.T], axis=1)
    else:
        solve = factorize_shifted(shift)
        solutions = solve(columns)
    inverse_norm = backend.safe_norm(solutions[:, -1])
    is_regular = inverse_norm * accuracy < 1 / (NULL_FACTOR * MIN_GAP)
    if solve_regular:
        return solutions[:, :-1] * (1 if is_regular else math.nan), inverse_norm, False

    def truncate_svd() -> tuple[Array, Scalar]:
        U, values, Vt = xp.linalg.svd(xp.where(xp.isfinite(A), A, 0))
        limit = NULL_FACTOR * accuracy * values[0] + backend.tiny
        # The null space starts below the first gap that ends under the limit.
        floor = xp.minimum(limit / 10, 10 * backend.eps * values[0]) + backend.tiny
        ratios = values[:-1] / xp.maximum(values[1:], floor)
        previous_ratios = xp.concat([xp.ones_like(ratios[:1]), ratios[:-1]])
        min_gaps = xp.clip(GAP_CONTRAST * previous_ratios, MIN_GAP, SUFFICIENT_GAP)
        is_gap = (values[1:] <= limit) & (ratios > min_gaps)
        starts_null_space = xp.concat([values[:1] <= backend.tiny, is_gap])
        is_null = values <= xp.where(starts_null_space, values, -1).max()
        inverses = xp.where(is_null, 0, 1 / xp.maximum(values, backend.eps * limit))
        return Vt.T @ (inverses[:, None] * (U.T @ columns)), is_null.any()

    def filter_null_space() -> tuple[Array, Scalar]:
        # Each pass multiplies a mode by value / (value + shift), which removes the null space.
        filtered = solutions
        for _ in range(FILTER_PASS_COUNT):
            filtered = solve(A @ filtered)
        filtered_norm = backend.safe_norm(filtered[:, -1])
        is_preserved = filtered_norm > MIN_FILTERED_FRACTION * inverse_norm
        if is_preserved and inverse_norm * shift < 10 / MIN_GAP:
            return solutions, False  # every singular value is well above the shift
        if filtered_norm * shift < 10 / MIN_GAP:
            return filtered, True
        # The small singular values have no gap above them, so they are not a null space.
        return factorize_shifted(backend.eps)(columns), False

    is_large = not backend.is_compiled and shift > 0
    truncate = filter_null_space if is_large else truncate_svd
    solutions, is_singular = backend.run_if(is_regular ^ True, truncate, (solutions, False))
    return (
        solutions[:, :-1],
        backend.select(inverse_norm < math.inf, inverse_norm, math.inf),
        is_singular,
    )
