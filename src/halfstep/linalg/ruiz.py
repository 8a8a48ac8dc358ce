"""Diagonal scalings of a matrix, chiefly Ruiz's: the rows of D M D have similar norms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import NUMPY_BACKEND, Array, Backend, Scalar
from ..backend.segments import compute_block_means
from .matrices import add_diagonal, is_sparse, scale_sparse_matrix

MAX_PASS_COUNT = 10  # each pass about halves the logarithm of the imbalance
MIN_COLUMN_SUM = 0.1  # beside row sums of 1; a column with less is scaled up to it
MAX_CG_STEP_COUNT = 50  # what remains of the logarithms varies slowly, and does little harm
MAX_SPAN = 1e12  # of the magnitudes in one vector of data
MAX_IMBALANCE = 2  # the factor by which an equilibrated row norm may differ from 1


def _are_near_one(norms: Array) -> Scalar:
    return ((norms < MAX_IMBALANCE) & ((norms > 1 / MAX_IMBALANCE) | (norms == 0))).all()


def run_ruiz_iteration(
    compute_row_norms: Callable[[Array], Array],
    size: int,
    max_pass_count: int = MAX_PASS_COUNT,
    is_equilibrated: Callable[[Array], Scalar] = _are_near_one,
    backend: Backend = NUMPY_BACKEND,
) -> Array:
    """Return the weights w that equilibrate D M D, where D = diag(sqrt(w)).

    `compute_row_norms(w)` returns the row norms of D M D, exact or estimated. The last pass is
    the first whose norms satisfy `is_equilibrated`. A zero row is scaled as the largest row is.
    """

    def run_pass(state: tuple[Scalar, Array, Scalar]) -> tuple[Scalar, Array, Scalar]:
        count, weights, _ = state
        norms = compute_row_norms(weights)
        largest = backend.select(norms.max() > 0, norms.max(), 1.0)
        return (
            count + 1,
            weights / backend.xp.where(norms > 0, norms, largest),
            is_equilibrated(norms),
        )

    return backend.while_loop(
        lambda state: (state[0] < max_pass_count) & (state[2] ^ True),
        run_pass,
        (0, backend.zeros(size) + 1, False),
    )[1]


def compute_ruiz_scaling(
    M: Any, block_indices: Array | None, backend: Backend = NUMPY_BACKEND
) -> Array:
    """Return the diagonal of D, constant within each block, for an explicit dense or sparse M.

    For each index of D M D, the larger of the row norm and the column norm is near 1. Without
    `block_indices`, each index is a block.
    """
    xp, size, initial = backend.xp, M.shape[0], 1.0

    def pool_values(values: Array) -> Array:
        return values if block_indices is None else compute_block_means(values, block_indices)

    if backend.is_compiled:  # one pass in the maximum norm keeps the squares in float32's range
        largest = xp.maximum(abs(M).max(axis=0), abs(M).max(axis=1))
        largest = pool_values(largest)
        initial = 1 / xp.sqrt(xp.where(largest > 0, largest, 1))
        M = M * initial * initial[:, None]
    squares = M.power(2) if is_sparse(M) else M * M
    transposed = squares.T

    def compute_row_norms(weights: Array) -> Array:
        squared_norms = weights * xp.maximum(squares @ weights, transposed @ weights)
        return xp.sqrt(pool_values(squared_norms))

    return initial * xp.sqrt(run_ruiz_iteration(compute_row_norms, size, backend=backend))


def compute_geometric_scaling(rows: Array, columns: Array, entries: Array, size: int) -> Array:
    """Return the diagonal of the D that minimizes the squared logarithms of the entries of D M D.

    This is Curtis and Reid's scaling. Unlike Ruiz's, it undoes any change of the unknowns' units.
    M's entries are sorted by row.
    """
    from scipy import sparse
    from scipy.sparse.linalg import cg

    rows, columns, entries = (array[entries != 0] for array in (rows, columns, entries))
    row_starts = np.searchsorted(rows, np.arange(size + 1))
    pattern = sparse.csr_array((np.ones(len(rows)), columns, row_starts), (size, size))

    def sum_by_end(values: Array) -> Array:
        return np.bincount(rows, values, size) + np.bincount(columns, values, size)

    normal_matrix = add_diagonal(pattern + pattern.T, sum_by_end(pattern.data))
    jacobi = sparse.diags_array(1 / np.maximum(normal_matrix.diagonal(), 1))
    rhs = -sum_by_end(np.log(abs(entries)))
    return np.exp(cg(normal_matrix, rhs, rtol=1e-3, maxiter=MAX_CG_STEP_COUNT, M=jacobi)[0])


def compute_typical_size(values: Array) -> float:
    """Return the median magnitude of the finite nonzero values, or 0 if there are none.

    Data may have rounded zeros, or huge numbers that stand for infinity. If the magnitudes span
    more than `MAX_SPAN`, the end that is nearer 1 counts.
    """
    magnitudes = np.sort(abs(values[(values != 0) & np.isfinite(values)]))
    if not len(magnitudes):
        return np.float64(0)
    start, end = np.searchsorted(magnitudes, [magnitudes[-1] / MAX_SPAN, magnitudes[0] * MAX_SPAN])
    smaller, larger = magnitudes[(end - 1) // 2], magnitudes[(start + len(magnitudes) - 1) // 2]
    typical: float = smaller if smaller * larger > 1 else larger
    return typical


def equilibrate_matrix(
    backend: Backend, M: Any, symmetric: Array, terms: Any = None
) -> tuple[Any, Array, Array]:
    """Return R M C, whose absolute row sums are 1, and the diagonals of R and C.

    C is the symmetric scaling given, except in the columns that it leaves negligible. More passes
    would drift without limit on a structurally singular M. If M is a sum that may cancel, `terms`
    holds the sizes of its terms, and stands in for M in the row sums.
    """
    xp, magnitudes = backend.xp, abs(M) if terms is None else terms

    def get_row_factors(column_factors: Array) -> Array:
        sums = magnitudes @ column_factors
        return xp.where(sums > backend.tiny, 1 / sums, symmetric)

    sums = (get_row_factors(symmetric) @ magnitudes) * symmetric
    is_negligible = (sums > backend.tiny) & (sums < MIN_COLUMN_SUM)
    column_factors = symmetric / xp.where(is_negligible, sums / MIN_COLUMN_SUM, 1)
    row_factors = get_row_factors(column_factors)
    if is_sparse(M):
        scaled = scale_sparse_matrix(M, row_factors, column_factors)
    else:
        scaled = M * column_factors * row_factors[:, None]
    return scaled, row_factors, column_factors
