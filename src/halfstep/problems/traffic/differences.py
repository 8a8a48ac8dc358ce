"""The differences of pairs of routes, as a matrix with a row for each and a column for each link.

An entry is 1 where only the first route uses the link, and -1 where only the second does.
"""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from .ragged import replace_values
from .trie import RouteLinks, RouteTrie

INITIAL_ROW_CAPACITY = 32  # links; a regional network's differences have 35 to 120 on average
CAPACITY_GROWTH = 1.25  # small, because unused capacity counts towards the peak memory


class SparseDifferences(NamedTuple):
    """SciPy's form, for small problems."""

    matrix: Array
    transpose: Array  # stored, because creating it takes longer than a product

    @property
    def links(self) -> Array:
        """The column of each nonzero entry."""
        return self.matrix.indices

    def multiply(self, link_values: Array) -> Array:
        return self.matrix @ link_values

    def multiply_transposed(self, weights: Array) -> Array:
        return self.transpose @ weights

    def to_absolute(self) -> "SparseDifferences":
        values = abs(self.matrix.data)
        return SparseDifferences(*(replace_values(matrix, values) for matrix in self))

    def to_csr(self) -> Array:
        return self.matrix.copy()


class CompactDifferences(NamedTuple):
    """Only the column indices, in 2 bytes each where they fit, against 12 in SciPy's form.

    Row r has the value 1 at links[offsets[2r] : offsets[2r + 1]], and `sign` from there up to
    offsets[2r + 2].
    """

    offsets: Array
    links: Array
    sign: float
    link_count: int

    def multiply(self, link_values: Array) -> Array:
        from .kernels import differences

        product = np.empty(len(self.offsets) // 2)
        differences.multiply(*self[:3], link_values, product)
        return product

    def multiply_transposed(self, weights: Array) -> Array:
        from .kernels import differences

        product = np.zeros(self.link_count)
        differences.multiply_transposed(*self[:3], weights, product)
        return product

    def to_absolute(self) -> "CompactDifferences":
        return self._replace(sign=1.0)

    def to_csr(self) -> Array:
        return _build_csr(self.offsets, self.links, self.sign, self.link_count)


type Differences = SparseDifferences | CompactDifferences


def subtract_routes(
    routes: RouteLinks, minuends: Array, subtrahends: Array, link_count: int
) -> Differences:
    """Return the matrix whose row i is route minuends[i] minus route subtrahends[i]."""
    if isinstance(routes, RouteTrie):
        return _subtract_trie_rows(routes, minuends, subtrahends, link_count)
    interleaved = routes.take_rows(np.column_stack([minuends, subtrahends]).ravel())
    matrix = _build_csr(*interleaved, -1.0, link_count)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return SparseDifferences(matrix, matrix.T)


def _subtract_trie_rows(
    trie: RouteTrie, minuends: Array, subtrahends: Array, link_count: int
) -> CompactDifferences:
    from .kernels import differences

    row, row_count, ends = 0, len(minuends), (trie.ends[minuends], trie.ends[subtrahends])
    offsets = np.zeros(2 * row_count + 1, np.int64)
    links = np.empty(
        INITIAL_ROW_CAPACITY * row_count, np.uint16 if link_count <= 2**16 else np.uint32
    )
    buffers = np.empty((2, link_count), np.uint32), np.zeros(link_count, np.int8)
    while True:
        row = differences.subtract_rows(*trie[:2], *ends, row, offsets, links, *buffers)
        # Resizing is in place, so that no second copy exists. No view of `links` exists either.
        if row == row_count:
            links.resize(offsets[-1], refcheck=False)
            return CompactDifferences(offsets, links, -1.0, link_count)
        links.resize(int(CAPACITY_GROWTH * len(links)) + link_count, refcheck=False)


def _build_csr(offsets: Array, links: Array, sign: float, link_count: int) -> Array:
    """Return SciPy's form of the layout of `CompactDifferences`."""
    from scipy.sparse import csr_array

    row_count, dtype = len(offsets) // 2, np.int32 if offsets[-1] < 2**31 else np.int64
    values = np.full((row_count, 2), [1.0, sign]).repeat(offsets[1:] - offsets[:-1])
    return csr_array((values, links, offsets[::2].astype(dtype)), (row_count, link_count))
