"""Checks of the dtypes that a user's function returns."""

import functools
from collections.abc import Mapping
from typing import Any

HALF_PRECISION_PREFIXES = "float16", "bfloat16", "float8"


def get_dtype_names(tree: Any) -> set[str]:
    """Return the names of the dtypes in a structure of arrays, such as "float32" and "bool"."""
    if hasattr(tree, "dtype"):
        return {_get_name(tree.dtype)}
    if isinstance(tree, Mapping | tuple | list):
        parts = tree.values() if isinstance(tree, Mapping) else tree
        return set().union(*map(get_dtype_names, parts))
    return {type(tree).__name__}


def reject_half_precision(name: str, tree: Any) -> None:
    """Raise for values whose rounding error exceeds the accuracy that a solve certifies."""
    for dtype in get_dtype_names(tree):
        if dtype.startswith(HALF_PRECISION_PREFIXES):
            raise TypeError(f"{name} has dtype {dtype}; compute it in float32 or float64")


@functools.cache  # NumPy takes microseconds to format a dtype
def _get_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
