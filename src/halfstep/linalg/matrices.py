"""Operations on a square matrix: a NumPy array, a SciPy sparse array or a `LinearOperator`."""

from typing import Any

import numpy as np

from ..backend import Array

# Up to this size, or above this density, sparse indexing costs more than the zeros that it skips.
MAX_DENSIFIED_SIZE = 150
MAX_SPARSE_DENSITY = 0.2
MAX_EIGENVALUE_TEST_SIZE = 60  # above it, the eigenvalues cost far more than a Newton step
INDEFINITENESS_THRESHOLD = -0.05  # beyond the error of a finite-difference Jacobian with unit rows


def is_sparse(M: Any) -> bool:
    return hasattr(M, "tocsr")


def is_matrix_free(M: Any) -> bool:
    """Whether M is known only by its products, as SciPy's `LinearOperator` is."""
    return hasattr(M, "matvec")


def has_finite_entries(M: Any) -> bool:
    """Whether all stored entries are finite. A matrix-free M stores none."""
    return is_matrix_free(M) or bool(np.isfinite(M.data if is_sparse(M) else M).all())


def has_zero_diagonal(M: Any) -> bool:
    """Whether M is a stored matrix with a zero on its diagonal, as a saddle-point matrix is."""
    return M is not None and not is_matrix_free(M) and not M.diagonal().all()


def select_storage(M: Any) -> Any:
    """Return a sparse M as a dense array if it is small or nearly full, and any other M as is."""
    size = M.shape[0]
    if is_sparse(M) and (size <= MAX_DENSIFIED_SIZE or M.nnz > MAX_SPARSE_DENSITY * size**2):
        return M.toarray()
    return M


def scale_symmetrically(M: Any, scaling_factors: Array) -> Any:
    """Return D M D for D = diag(scaling_factors), which is monotone if M is."""
    if not is_sparse(M):
        return M * scaling_factors * scaling_factors[:, None]
    return scale_sparse_matrix(M, scaling_factors, scaling_factors)


def scale_sparse_matrix(M: Any, row_factors: Array, column_factors: Array) -> Any:
    M = M.tocsr(copy=True)
    M.data *= np.repeat(row_factors, np.diff(M.indptr)) * column_factors[M.indices]
    return M


def get_row_indices(M: Any) -> Array:
    """Return the row of each stored entry of a CSR matrix, or its column in a CSC matrix."""
    return np.repeat(np.arange(M.shape[0]), np.diff(M.indptr))


def extract_block(M: Any, indices: Array) -> Any:
    """Return the submatrix with these rows and columns, which are sorted and distinct."""
    if len(indices) == M.shape[0]:
        return M
    if not is_sparse(M):
        return M[np.ix_(indices, indices)]
    from scipy import sparse

    # SciPy's indexing validates and converts so much that it takes several times as long.
    M, new_indices = M.tocsr(), np.full(M.shape[0], -1, np.int32)
    new_indices[indices] = np.arange(len(indices))
    columns = new_indices[M.indices]
    kept = np.flatnonzero((columns >= 0) & np.repeat(new_indices >= 0, np.diff(M.indptr)))
    row_starts = np.append(np.searchsorted(kept, M.indptr[indices]), len(kept))
    arrays = M.data[kept], columns[kept], row_starts.astype(M.indptr.dtype)
    return sparse.csr_array(arrays, shape=(len(indices),) * 2)


def add_diagonal(M: Any, diagonal: Array) -> Any:
    """Return M + diag(diagonal), in M's representation."""
    if is_matrix_free(M):
        from scipy.sparse.linalg import LinearOperator

        return LinearOperator(M.shape, lambda x: M @ x + diagonal * x, dtype=float)
    if is_sparse(M):
        from scipy import sparse

        indices = np.arange(len(diagonal) + 1, dtype=np.int32)
        return M.tocsr() + sparse.csr_array((diagonal, indices[:-1], indices), shape=M.shape)
    M = np.array(M)
    M.flat[:: len(M) + 1] += diagonal
    return M


def is_indefinite(M: Any, scaling_factors: Array) -> bool:
    """Whether M + M' has a clearly negative eigenvalue. False unless M is small and dense.

    `scaling_factors` must scale the rows of M to a norm near 1.
    """
    if not isinstance(M, np.ndarray) or len(M) > MAX_EIGENVALUE_TEST_SIZE:
        return False
    symmetric = scale_symmetrically(M + M.T, scaling_factors)
    if not has_finite_entries(symmetric):
        return False
    return bool(np.linalg.eigvalsh(symmetric)[0] < INDEFINITENESS_THRESHOLD)
