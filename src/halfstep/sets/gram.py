"""Solve the normal equations of a projection, without forming a dense matrix of many rows."""

from typing import Any

import numpy as np

from ..linalg import LinearMap, is_sparse
from ..linalg.sparse_solvers import StaticPivotLU

MIN_DAMPING = 1e-13  # keeps the Gram matrix of dependent rows nonsingular; the rows have norm 1
MAX_SMALL_ROW_COUNT = 500  # up to it, even a dense Gram matrix is cheap
MAX_SPARSE_DENSITY = 0.1  # of a Gram matrix that is factorized as a sparse one
DENSE_COLUMN_FACTOR = 3  # times the square root of the row count: a column that would fill B B'
MIN_TALL_RATIO = 3  # of rows to columns, from which an SVD costs less than the Gram matrix


def factorize_gram_matrix(B: Any, damping: float = MIN_DAMPING) -> LinearMap:
    """Return the solver of (B B' + damping) u = v, for a dense or sparse B."""
    from scipy import sparse
    from scipy.linalg import lapack

    row_count, column_count = B.shape
    if row_count > MAX_SMALL_ROW_COUNT:
        if is_sparse(B):
            is_dense = np.diff(B.tocsc().indptr) > DENSE_COLUMN_FACTOR * row_count**0.5
            if 0 < is_dense.sum() < row_count / MIN_TALL_RATIO:
                return _factorize_with_border(B[:, ~is_dense], B[:, is_dense], damping)
        elif row_count > MIN_TALL_RATIO * column_count:
            return _factorize_by_svd(B, damping)
    gram = B @ B.T
    if is_sparse(gram):
        if gram.nnz < MAX_SPARSE_DENSITY * row_count**2:
            return StaticPivotLU().factorize_matrix(gram + damping * sparse.eye_array(row_count))
        gram = gram.toarray()
    gram.flat[:: row_count + 1] += damping
    factor, pivots, _ = lapack.dgetrf(gram)
    return lambda rhs: lapack.dgetrs(factor, pivots, rhs)[0]


def _factorize_with_border(S: Any, D: Any, damping: float) -> LinearMap:
    """Keep B's dense columns D as a border of the Gram matrix of its other columns S."""
    from scipy import sparse

    row_count, zeros = S.shape[0], np.zeros(D.shape[1])
    gram = S @ S.T + damping * sparse.eye_array(row_count)
    bordered = sparse.block_array([[gram, D], [-D.T, sparse.eye_array(len(zeros))]])
    solve = StaticPivotLU().factorize_matrix(bordered)
    return lambda rhs: solve(np.r_[rhs, zeros])[:row_count]


def _factorize_by_svd(B: Any, damping: float) -> LinearMap:
    U, singular_values, _ = np.linalg.svd(B, full_matrices=False)

    def solve(rhs: Any) -> Any:
        coordinates = rhs @ U
        remainder = rhs - U @ coordinates
        remainder -= U @ (remainder @ U)  # the division would amplify its rounding error along U
        return U @ (coordinates / (singular_values**2 + damping)) + remainder / damping

    return solve
