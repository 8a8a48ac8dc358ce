"""Predict the cost of a sparse factorization from the pattern, at a fraction of that cost."""

from typing import Any, NamedTuple

import numpy as np

from . import cost_model
from .matrices import add_diagonal
from .probes import build_periodic_probe

MIN_DENSE_ROW_LENGTH = 50  # shorter rows cannot widen a band much
DENSE_ROW_FACTOR = 5  # times the median length: the rows that are eliminated last
MAX_REGULAR_VARIATION = 0.15  # the standard deviation of the degrees over their mean
MAX_UNANALYZED_SIZE = 400  # up to it, the analysis costs as much as a factorization
MAX_ROUND_COUNT = 12
MIN_ELIMINATED_FRACTION = 0.05  # of the remaining unknowns; a smaller round ends the analysis
MAX_PATTERN_GROWTH = 4  # of the stored entries, beyond which the analysis is itself expensive
MIN_COST_RATIO = 8  # of the best estimate so far to a round, below which it is accurate enough


class FactorizationCost(NamedTuple):
    fill_count: float  # entries that the factorization adds
    seconds: float


def estimate_sparse_lu_cost(matrix: Any) -> FactorizationCost:
    """Return the cost of a simple elimination order. Minimum degree usually does better.

    Each round eliminates an independent set of low degree, and the rest is ordered as a band.
    """
    from scipy import sparse

    size = matrix.shape[0]
    if size <= MAX_UNANALYZED_SIZE:
        return FactorizationCost(
            size**2 / 2, cost_model.estimate_sparse_lu_seconds(size, size**3 / 30)
        )
    magnitudes = abs(sparse.csr_array(matrix))
    pattern = add_diagonal(magnitudes + magnitudes.T, np.ones(size)).astype(bool)
    initial_entry_count, best = pattern.nnz, FactorizationCost(np.inf, np.inf)
    degrees = np.diff(pattern.indptr)
    # On a grid all degrees are alike, and eliminating the lowest first gains little.
    is_irregular = degrees.std() > MAX_REGULAR_VARIATION * degrees.mean()
    fill_count = operation_count = 0.0
    for _ in range(MAX_ROUND_COUNT):
        lengths = _estimate_column_lengths(pattern)
        seconds = cost_model.estimate_sparse_lu_seconds(size, operation_count + lengths @ lengths)
        if seconds < best.seconds:
            best = FactorizationCost(fill_count + float(lengths.sum()), float(seconds))
        if best.seconds < MIN_COST_RATIO * cost_model.estimate_elimination_seconds(pattern.nnz):
            break
        if not is_irregular:
            break
        is_eliminated = _select_independent_set(pattern)
        degrees = np.diff(pattern.indptr)[is_eliminated] - 1.0
        if not MIN_ELIMINATED_FRACTION < is_eliminated.mean() < 1:
            break
        if degrees @ degrees + pattern.nnz > 4 * MAX_PATTERN_GROWTH * initial_entry_count:
            # Treat the Schur complement as dense, without forming it.
            remaining = float(len(is_eliminated) - len(degrees))
            operation_count += degrees @ degrees + remaining**3 / 3
            seconds = cost_model.estimate_sparse_lu_seconds(size, operation_count)
            dense = FactorizationCost(fill_count + degrees.sum() + remaining**2 / 2, seconds)
            return min(best, dense, key=lambda cost: cost.seconds)
        fill_count += degrees.sum()
        operation_count += degrees @ degrees
        rows = pattern[~is_eliminated]
        coupling = rows[:, is_eliminated]
        pattern = rows[:, ~is_eliminated] + coupling @ coupling.T
        if pattern.nnz > MAX_PATTERN_GROWTH * initial_entry_count:
            break
    return best


def _select_independent_set(pattern: Any) -> Any:
    """Return the unknowns whose degree is below that of all their neighbors. Ties are broken."""
    degrees = np.diff(pattern.indptr)
    keys = degrees + build_periodic_probe(len(degrees)) / 3
    return keys <= np.minimum.reduceat(keys[pattern.indices], pattern.indptr[:-1])


def _estimate_column_lengths(pattern: Any) -> Any:
    """Fill-in stays inside the envelope of the reverse Cuthill-McKee ordering."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    # Dense rows are eliminated last, where each adds one row of fill-in.
    size, degrees = pattern.shape[0], np.diff(pattern.indptr)
    typical_degree = min(float(np.median(degrees)), size**0.5)
    is_short = degrees < max(MIN_DENSE_ROW_LENGTH, DENSE_ROW_FACTOR * typical_degree)
    dense_lengths = np.arange(size - is_short.sum(), dtype=float)
    if len(dense_lengths) == size:
        return dense_lengths
    pattern = pattern[is_short][:, is_short] if len(dense_lengths) else pattern
    rank = np.empty(pattern.shape[0], int)
    rank[reverse_cuthill_mckee(pattern, symmetric_mode=True)] = np.arange(len(rank))
    first_rank = np.minimum.reduceat(rank[pattern.indices], pattern.indptr[:-1])
    # The length of a column is the number of rows whose envelope covers it.
    lengths = np.cumsum(np.bincount(first_rank, minlength=len(rank)) - 1.0)
    return np.concatenate([lengths + len(dense_lengths), dense_lengths])
