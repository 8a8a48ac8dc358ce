"""Rows of indices of unequal lengths, such as routes made of links."""

from collections.abc import Iterator, Sequence
from copy import copy
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from ...backend import Array


class RaggedArray(NamedTuple):
    """Row r is entries[offsets[r] : offsets[r + 1]], and is never empty."""

    offsets: Array  # int64
    entries: Array  # int32

    def iterate_rows(self) -> Iterator[Array]:
        return (self.entries[start:stop] for start, stop in pairwise(self.offsets))

    def sum_rows(self, values: Array) -> Array:
        """Return the sum of values[row] for each row."""
        return np.add.reduceat(values[self.entries], self.offsets[:-1])

    def scatter_add(self, weights: Array, size: int) -> Array:
        """Return for each index below `size` the total weight of the rows that contain it."""
        entry_weights = weights.repeat(np.diff(self.offsets))
        return np.bincount(self.entries, entry_weights, size).astype(float, copy=False)

    def take_rows(self, rows: Array) -> "RaggedArray":
        source_offsets = self.offsets[rows]
        lengths = self.offsets[rows + 1] - source_offsets
        offsets = compute_offsets(lengths)
        indices = (source_offsets - offsets[:-1]).repeat(lengths) + np.arange(offsets[-1])
        return RaggedArray(offsets, self.entries[indices])

    def map_entries(self, mapping: Array) -> "RaggedArray":
        return self._replace(entries=mapping.astype(np.int32)[self.entries])

    def to_ragged(self) -> "RaggedArray":
        return self


def compute_offsets(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def build_ragged_array(rows: Sequence[Sequence[int]]) -> RaggedArray:
    lengths = np.array([len(row) for row in rows], np.int64)
    return RaggedArray(compute_offsets(lengths), np.fromiter(chain(*rows), np.int32))


def concatenate_rows(parts: Sequence[RaggedArray]) -> RaggedArray:
    if not parts:
        return RaggedArray(np.zeros(1, np.int64), np.zeros(0, np.int32))
    lengths = np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts])
    entries = np.concatenate([part.entries for part in parts])
    return RaggedArray(compute_offsets(lengths), entries)


def replace_values(matrix: Array, values: Array) -> Array:
    """Return a sparse matrix with the same pattern, without SciPy's slow validation."""
    matrix = copy(matrix)
    matrix.data = values
    return matrix
