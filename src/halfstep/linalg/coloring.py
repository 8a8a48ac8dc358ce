"""Column colouring of a sparsity pattern, after Curtis, Powell and Reid.

Columns of one colour share no row, so one product with the matrix gives all their entries.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from .matrices import get_row_indices

MAX_DENSE_ROW_COUNT = 32  # each is a full row of the factors, and a right-hand side to solve for
MIN_DENSE_ROW_LENGTH = 100  # shorter rows cost fewer colours than their separate treatment does
DENSE_ROW_GAIN = 4  # the least reduction of the products for which dense rows are left out
PRODUCTS_PER_DENSE_ROW = 2


class Coloring(NamedTuple):
    pattern: Any  # a Boolean CSR array in canonical form
    colors: Array  # of the columns
    dense_rows: Array  # indices of the rows that the colours do not determine

    @property
    def color_count(self) -> int:
        return int(self.colors.max(initial=0)) + 1

    @property
    def product_count(self) -> int:
        """The products that determine the whole matrix."""
        return self.color_count + PRODUCTS_PER_DENSE_ROW * len(self.dense_rows)

    def get_entry_rows(self) -> Array:
        """Return the row index of each stored entry."""
        return get_row_indices(self.pattern)

    def iterate_colors(self) -> Iterator[tuple[Array, Array]]:
        """Yield each colour's mask of columns, and the indices of its stored entries."""
        entry_colors = self.colors[self.pattern.indices]
        order = np.argsort(entry_colors, kind="stable")
        starts = np.searchsorted(entry_colors[order], np.arange(self.color_count + 1))
        for color, (start, stop) in enumerate(pairwise(starts)):
            yield self.colors == color, order[start:stop]

    def build_matrix(self, entries: Array) -> Any:
        """Return the CSR array with these stored entries. It shares no memory with the pattern."""
        pattern = self.pattern
        return type(pattern)((entries, pattern.indices, pattern.indptr), pattern.shape, copy=True)


def color_pattern(pattern: Any, separates_dense_rows: bool = True) -> Coloring:
    """Colour the nonzero entries of a SciPy sparse array greedily, in the order of the columns."""
    from scipy import sparse

    pattern = sparse.csr_array(pattern != 0)
    pattern.sum_duplicates()
    lengths = np.diff(pattern.indptr)
    dense_rows = _select_dense_rows(lengths) if separates_dense_rows else np.empty(0, int)
    by_column = pattern[np.delete(np.arange(len(lengths)), dense_rows)].tocsc()
    # Bit c of a row's mask is set once one of its columns has the colour c.
    row_masks, colors, row_indices = [0] * len(lengths), [], by_column.indices.tolist()
    for start, stop in pairwise(by_column.indptr.tolist()):
        rows, used_bits = row_indices[start:stop], 0
        for row in rows:
            used_bits |= row_masks[row]
        free_bit = ~used_bits & (used_bits + 1)
        for row in rows:
            row_masks[row] |= free_bit
        colors.append(free_bit.bit_length() - 1)
    return Coloring(pattern, np.array(colors, int), dense_rows)


def _select_dense_rows(lengths: Array) -> Array:
    """A row needs a colour for each entry. Return the longest rows, if the rest need far fewer."""
    longest = np.argsort(-lengths, kind="stable")[: MAX_DENSE_ROW_COUNT + 1]
    product_counts = lengths[longest] + PRODUCTS_PER_DENSE_ROW * np.arange(len(longest))
    count = int(np.argmin(product_counts))
    is_worthwhile = product_counts[0] >= max(
        MIN_DENSE_ROW_LENGTH, DENSE_ROW_GAIN * product_counts[count]
    )
    return np.sort(longest[: count if is_worthwhile else 0])
