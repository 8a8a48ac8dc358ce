"""Numba compilation of kernels. Import this module lazily: it loads Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # a read-only install, with no writable cache directory
        return numba.njit(function, nogil=True)
