"""Conversion and validation of the arrays that describe a network."""

from typing import Any

import numpy as np

from ...backend import Array, as_real_array, to_numpy


class EntryError(ValueError):
    """An invalid "link" or "trip" entry. A file reader maps `kind` and `index` to a line number."""

    def __init__(self, message: str, kind: str = "", index: int = 0) -> None:
        super().__init__(message)
        self.kind, self.index = kind, index


def find_first_invalid(is_valid: Array) -> list[int]:
    """Return a list with the first index at which `is_valid` is false, or an empty list."""
    return [] if is_valid.all() else [int(is_valid.argmin())]


def as_read_only_floats(name: str, value: Any) -> Array:
    """Return a float64 copy. It is read-only, so that it stays valid after validation."""
    return _set_read_only(np.array(to_numpy(as_real_array(name, value)), float))


def as_node_names(name: str, value: Any) -> Array:
    """Return a read-only vector of integers or of strings."""
    array = to_numpy(value)
    if array.dtype.kind in "OT":  # as from pandas, and NumPy's strings of variable length
        array = np.array(array.tolist())
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector of nodes, got shape {array.shape}")
    if array.dtype.kind == "U":
        # NumPy converts a NaN among strings to "nan", which is also a valid name.
        if "nan" in array and any(item != item for item in value):
            raise ValueError(f"{name} contains NaN in place of a node")
        return _set_read_only(array.copy())
    if array.dtype.kind not in "iuf" or not ((abs(array) < 2**63) & (array == array.round())).all():
        raise TypeError(f"{name} must contain integers or strings, got {value!r:.60}")
    return _set_read_only(array.astype(np.int64))


def find_indices(sorted_values: Array, queries: Array) -> Array:
    """Return the index of each query in `sorted_values`, or -1 if it is missing."""
    if not len(sorted_values) or sorted_values.dtype.kind != queries.dtype.kind:
        return np.full(len(queries), -1)
    indices = np.minimum(np.searchsorted(sorted_values, queries), len(sorted_values) - 1)
    return np.where(sorted_values[indices] == queries, indices, -1)


def format_count(count: float, noun: str) -> str:
    """Return "1 link" or "2 links", for example."""
    return f"{count:.8g} {noun}{'' if count == 1 else 's'}"


def _set_read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
