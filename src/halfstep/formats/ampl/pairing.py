"""Pair a model's equations with the variables that no complementarity condition names.

The pairing and the signs do not change the solutions. They are chosen so that the Jacobian is as
nearly monotone as they can make it, which the solver's steps rely on.
"""

from typing import Any

import numpy as np

from ...backend import Array

# Relative to the largest entry of a row. An exact weighted matching would take quadratic time.
MATCHING_THRESHOLDS = 0.999, 0.7, 0.3, 0.1, 1e-2, 1e-4, 1e-8, 0


def pair_equations(jacobian: Any, pair_count: int, x: Array) -> tuple[Array, Array]:
    """Return a row and a sign for each column of the Jacobian at x, a square CSR array.

    The first `pair_count` rows keep their columns and signs.
    """
    jacobian, size = jacobian.copy(), jacobian.shape[0]
    jacobian.data = np.nan_to_num(jacobian.data, nan=1, posinf=1, neginf=-1)
    is_paired = np.arange(size) < pair_count
    rows, signs = np.where(is_paired, np.arange(size), -1), np.ones(size)
    for uses_diagonal in (True, False):
        open_columns, columns = np.flatnonzero(rows < 0), np.flatnonzero(rows >= 0)
        open_rows = np.setdiff1d(np.arange(size), rows)
        if uses_diagonal:  # an equation should rise with its own variable
            sizes = abs(x) + (x == 0)  # make the choice independent of the variables' units
            scores = jacobian[open_rows][:, open_columns] * sizes[open_columns]
        else:  # or be the negated transpose of its column, as a constraint is of its multiplier's
            transposed = jacobian[rows[columns]][:, open_columns] * signs[columns, None]
            scores = -(jacobian[open_rows][:, columns] @ transposed)
        matched_rows, matched_columns, values = _match_entries(scores)
        rows[open_columns[matched_columns]] = open_rows[matched_rows]
        signs[open_columns[matched_columns]] = np.where(values < 0, -1, 1)
    rows[rows < 0] = np.setdiff1d(np.arange(size), rows)
    return rows, signs


def _match_entries(scores: Any) -> tuple[Array, Array, Array]:
    """Return the most entries that share no row or column, preferring each row's largest."""
    from scipy import sparse
    from scipy.sparse.csgraph import maximum_bipartite_matching, structural_rank

    scores = sparse.csr_array(scores)
    scores.eliminate_zeros()
    if not scores.nnz:
        return np.empty(0, int), np.empty(0, int), np.empty(0)
    rank, magnitudes = structural_rank(scores), abs(scores)
    row_maxima = np.repeat(magnitudes.max(axis=1).toarray(), np.diff(scores.indptr))
    for threshold in MATCHING_THRESHOLDS:
        candidates = magnitudes.copy()
        candidates.data[candidates.data / row_maxima < threshold] = 0
        candidates.eliminate_zeros()
        columns = maximum_bipartite_matching(candidates, perm_type="column")
        if len(rows := np.flatnonzero(columns >= 0)) == rank:
            break
    return rows, columns[rows], scores[rows, columns[rows]]
