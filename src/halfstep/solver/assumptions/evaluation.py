"""Run a test of a result eagerly or traced, and reject the result if the test fails."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import (
    Array,
    Backend,
    Layout,
    Scalar,
    detach_array,
    get_namespace,
    is_traced,
    to_numpy,
)
from ..result import Result
from ..status import Status


def may_be_success(result: Result) -> bool:
    return is_traced(result.status) or bool(result.success)


def select_backend(result: Result, layout: Layout) -> Backend:
    """Return the backend for a test's own arithmetic: NumPy, unless the result is traced."""
    backend = layout.backend
    if is_traced(result.status):
        from ...backend.jax_arrays import build_traced_backend

        return build_traced_backend(backend.zeros(), result.status)
    return Backend(np, np.dtype(f"float{backend.xp.finfo(backend.dtype).bits}"))


def import_array(backend: Backend, array: Any) -> Array:
    """Return a constant array of `backend`, from any library."""
    array = detach_array(array)
    return backend.asarray(array if backend.is_compiled else to_numpy(array))


def adapt_function(
    backend: Backend, layout: Layout, function: Callable[..., Any]
) -> Callable[..., Array]:
    """Convert a function of the layout's packed vector to one of `backend`'s arrays."""
    return lambda x, *args: import_array(backend, function(layout.backend.asarray(x), *args))


def reject_result_if(result: Result, is_violated: Scalar, describe: Callable[[], str]) -> Result:
    """Raise ValueError. A traced solve cannot, so it fails as for other invalid traced input."""
    if not is_traced(result.status):
        if is_violated:
            raise ValueError(describe())
        return result
    xp = get_namespace(result.status)
    is_rejected = result.success & is_violated
    return replace(
        result,
        status=xp.where(is_rejected, int(Status.NON_FINITE), result.status),
        residual=xp.where(is_rejected, math.nan, result.residual),
    )
