"""Detect the structure [[P, A'], [-A, Q]] of a saddle-point matrix, in any order of its rows."""

from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from .matrices import get_row_indices
from .probes import build_periodic_probe

SYMMETRY_RTOL = 1e-10  # of a product; a larger asymmetry is not rounding error
MEAN_LIMIT_FRACTION = 1e-5  # of the mean tolerance: what a row whose terms cancel is allowed


class BlockStructure(NamedTuple):
    signs: Array  # +1 in the first block and -1 in the second; all +1 without two blocks
    is_symmetric: bool  # whether diag(signs) @ M is
    components: Array = None  # with two blocks: a label for each independent group of indices

    @property
    def has_two_blocks(self) -> bool:
        return bool(self.signs.min() < 0)


def find_block_structure(M: Any) -> BlockStructure:
    """Split the indices so that M[i, j] and M[j, i] differ in sign exactly across the blocks."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = M.shape[0]
    signs = np.ones(size)
    if is_symmetric(M):
        return BlockStructure(signs, True)
    M = sparse.csr_array(M)
    products = M.multiply(M.T).tocsr()
    # Vertex i stands for signs[i] = +1 and vertex size + i for -1. Edges are implications.
    is_skew, ends = products.data < 0, products.indices
    neighbors = np.concatenate([ends + size * is_skew, ends + size * ~is_skew])
    row_starts = np.concatenate([products.indptr[:-1], products.indptr + products.nnz])
    graph = sparse.csr_array((np.ones(len(neighbors)), neighbors, row_starts), (2 * size,) * 2)
    positive, negative = connected_components(graph, directed=False)[1].reshape(2, size)
    if (positive == negative).any():
        return BlockStructure(signs, False)
    signs[positive > negative] = -1
    return BlockStructure(signs, is_symmetric(M, signs), np.minimum(positive, negative))


def is_symmetric(M: Any, signs: Array = 1.0) -> bool:
    """Return whether diag(signs) @ M is symmetric in each row, by products with a probe vector."""
    probe = build_periodic_probe(M.shape[0])
    product, transposed_product = signs * (M @ probe), (signs * probe) @ M
    limits = SYMMETRY_RTOL * abs(product)
    errors = abs(product - transposed_product)
    return bool((errors <= limits + MEAN_LIMIT_FRACTION * limits.mean()).all())


def extract_upper_triangle(M: Any, signs: Array) -> Any:
    """Return the upper triangle of the symmetric diag(signs) @ M, for a CSR matrix M.

    It is in CSC format, and each column ends with its diagonal entry, even if that is zero.
    """
    from scipy import sparse

    size, rows = M.shape[0], get_row_indices(M)
    kept = np.flatnonzero(M.indices < rows)  # a row of the lower triangle is a column of the upper
    rows = rows[kept]
    column_starts = np.zeros(size + 1, np.int64)
    np.cumsum(np.bincount(rows, minlength=size) + 1, out=column_starts[1:])
    positions, diagonal_positions = np.arange(len(kept)) + rows, column_starts[1:] - 1
    indices, values = np.empty(column_starts[-1], np.int64), np.empty(column_starts[-1])
    indices[positions], values[positions] = M.indices[kept], signs[rows] * M.data[kept]
    indices[diagonal_positions], values[diagonal_positions] = np.arange(size), signs * M.diagonal()
    return sparse.csc_matrix((values, indices, column_starts), shape=M.shape)
