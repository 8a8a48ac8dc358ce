"""Payoff matrices in NumPy's .npy format."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from ...backend import Array


def read_npy(path: str | Path) -> Array:
    """Return the matrix in native byte order, as float32 if it is stored so, or else float64."""
    try:  # mapping checks the header against the file's size, and never unpickles
        stored = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(
            f"{path}: not a complete, uncompressed .npy file of numbers ({error})"
        ) from None
    if stored.ndim != 2:
        raise ValueError(f"{path}: expected a matrix, got an array of shape {stored.shape}")
    if stored.dtype.kind not in "biuf":
        raise ValueError(f"{path}: payoffs must hold real numbers, got dtype {stored.dtype}")
    with np.errstate(over="ignore"):  # the solver rejects infinite payoffs
        return np.array(stored, np.float32 if stored.dtype.type is np.float32 else np.float64)
