"""Deterministic vectors that stand in for random ones.

Vectors from a seeded generator could repeat the rows of test data that has the same seed.
"""

import functools
import math
from typing import Any

import numpy as np

from ..backend import Array, Backend, get_namespace

MAX_CACHED_SIZE = 2**16  # so that the cache holds at most 4 MB
PROBE_PERIOD = 4999  # a prime, which the side of a grid seldom divides


def build_probe_vector(size: int, variant: int = 0, backend: Backend | None = None) -> Array:
    """Return sqrt(2) cos(sqrt(1 + variant) k^2) for k = 1, ..., size; by default in float64 NumPy.

    The phases are equidistributed, so the entries have mean 0 and variance 1, and different
    variants are uncorrelated.
    """

    if backend is None or backend.is_compiled or not backend.is_accelerator:
        is_cached = size <= MAX_CACHED_SIZE
        entries = (
            _get_entries(size, variant).copy() if is_cached else _compute_entries(size, variant)
        )
        return entries if backend is None else backend.asarray(entries)
    with backend.use_float64() as precise:  # the phases need it
        entries = _compute_entries(size, variant, precise.xp, precise.dtype, precise.device)
        return backend.asarray(entries)


def _compute_entries(
    size: int, variant: int, xp: Any = np, dtype: Any = float, device: Any = None
) -> Array:
    indices = xp.arange(1, size + 1, dtype=dtype, device=device)
    return math.sqrt(2) * xp.cos(math.sqrt(1 + variant) * indices**2)


# The cosine of a large phase is slow, and a solve needs the same few vectors many times.
_get_entries = functools.lru_cache(maxsize=8)(_compute_entries)


def build_periodic_probe(size: int) -> Array:
    """Return a short probe vector, repeated. It is much faster to compute at a large size."""
    return np.resize(build_probe_vector(min(size, PROBE_PERIOD)), size)


def build_nonzero_probe(size: int, variant: int = 0, backend: Backend | None = None) -> Array:
    """Return the signs of `build_probe_vector`, with irregular magnitudes between 1 and 2."""
    is_on_device = backend is not None and backend.is_accelerator and not backend.is_compiled
    probe_vector = build_probe_vector(size, variant, backend if is_on_device else None)
    probe_vector = get_namespace(probe_vector).sign(probe_vector) + probe_vector / math.sqrt(2)
    return probe_vector if backend is None else backend.asarray(probe_vector)
