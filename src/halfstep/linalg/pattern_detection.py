"""Detect a square matrix's sparsity pattern from its products, by hierarchical group testing.

Each level splits the blocks of columns, colours the blocks by the rows that they may touch, and
tests one colour for each product. A banded matrix takes O(bandwidth log n) products.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array
from .coloring import color_pattern
from .matrices import MAX_SPARSE_DENSITY

SPLIT_FACTOR = 4  # as few products in all as bisection takes, in half the levels
SAMPLED_COLUMN_FRACTIONS = 0.13, 0.47, 0.83  # of the size: the columns that estimate the density
MAX_ENTRY_COUNT = 20_000_000  # of candidates; colouring more takes too much time and memory

type RowFinder = Callable[[Array], Array]  # from a mask of columns to that of the rows they touch


def is_probably_dense(find_rows: RowFinder, size: int) -> bool:
    """Return whether each of a few sampled columns is dense."""
    return all(
        find_rows(np.arange(size) == int(fraction * size)).mean() > MAX_SPARSE_DENSITY
        for fraction in SAMPLED_COLUMN_FRACTIONS
    )


def detect_pattern(find_rows: RowFinder, row_mask: Array, max_product_count: float) -> Any:
    """Return the pattern of the rows in `row_mask`, or None if that takes too many products.

    The result is a Boolean CSR array. A few dense rows may have more entries than the matrix.
    """
    from scipy import sparse

    size, width = len(row_mask), 1
    while width < size:
        width *= SPLIT_FACTOR
    pattern = sparse.csr_array(row_mask[:, None])  # a column for each block of `width` columns
    while width > 1:
        if pattern.nnz * SPLIT_FACTOR > MAX_ENTRY_COUNT:
            return None
        width //= SPLIT_FACTOR
        block_indices = np.arange(size) // width
        children = sparse.kron(pattern, np.ones((1, SPLIT_FACTOR), bool), format="csr")
        coloring = color_pattern(children[:, : block_indices[-1] + 1])
        max_product_count -= coloring.color_count
        if max_product_count < 0:
            return None
        rows = coloring.get_entry_rows()
        is_entry = np.isin(rows, coloring.dense_rows)
        for is_tested, entries in coloring.iterate_colors():
            is_entry[entries] |= find_rows(is_tested[block_indices])[rows[entries]]
        pattern = coloring.build_matrix(is_entry)
        pattern.eliminate_zeros()
    return pattern
