"""Bounds on each entry."""

import math
from typing import Any

import numpy as np

from ..backend import (
    Array,
    Layout,
    Scalar,
    align_labels,
    get_backend,
    get_labels,
    is_traced,
    to_numpy,
)
from .base import (
    Geometry,
    Proximal,
    build_entrywise_blocks,
    convert_entry_parameter,
    validate_parameter,
)

# What modeling systems and QP files write for infinity. Other large bounds may be meant as given.
INFINITE_BOUNDS = 1e20, 1e30


def replace_infinite_bounds(bounds: Any, infinity: float) -> Any:
    """Return `bounds` with `infinity`, which has their sign, in place of `INFINITE_BOUNDS`."""
    if is_traced(bounds):
        return bounds
    values = math.copysign(1, infinity) * to_numpy(bounds)
    if not ((values >= 0.5 * INFINITE_BOUNDS[0]) & (values < math.inf)).any():
        return bounds
    is_infinite = np.isclose(values[..., None], INFINITE_BOUNDS, rtol=1e-7).any(axis=-1)
    if isinstance(bounds, float):
        return infinity if is_infinite else bounds
    offsets = np.where(is_infinite, infinity, 0)
    # A sum keeps the library, the labels and the derivatives of `bounds`.
    return bounds + (
        offsets if get_labels(bounds) else get_backend("bounds", [bounds]).asarray(offsets)
    )


class Box(Proximal):
    """The set lower <= x <= upper.

    Args:
        lower: A number, or a value for each entry of x. None, -inf, -1e20 or -1e30 means none.
        upper: A number, or a value for each entry of x. None, inf, 1e20 or 1e30 means none.

    Examples:
        >>> import halfstep as hs
        >>> hs.Box(0, [1, 2, 3]).prox([-1, 1.5, 5])
        array([0. , 1.5, 3. ])
    """

    commutes_with_shrinkage = True
    stackable_parameters = ("lower", "upper")

    def __init__(self, lower: Any = None, upper: Any = None) -> None:
        self.lower = validate_parameter(
            "lower", -math.inf if lower is None else lower, require_finite=False
        )
        upper = align_labels("upper", upper, get_labels(lower), "lower")
        self.upper = validate_parameter(
            "upper", math.inf if upper is None else upper, require_finite=False
        )
        self.lower = replace_infinite_bounds(self.lower, -math.inf)
        self.upper = replace_infinite_bounds(self.upper, math.inf)
        if not (is_traced(self.lower) or is_traced(self.upper)):
            _require_nonempty(to_numpy(self.lower), to_numpy(self.upper))

    def bind(self, layout: Layout) -> Geometry:
        xp = layout.backend.xp
        lower = convert_entry_parameter("lower", self.lower, layout)
        upper = convert_entry_parameter("upper", self.upper, layout)
        if is_traced(self.lower) or is_traced(self.upper):  # NaN makes an empty box fail the solve
            lower, upper = (xp.where(lower <= upper, bound, math.nan) for bound in (lower, upper))
        has_lower = not (isinstance(self.lower, float) and self.lower == -math.inf)
        has_upper = not (isinstance(self.upper, float) and self.upper == math.inf)
        maximum, minimum = self.get_extremum_functions(xp)

        def project(x: Array, step: Scalar) -> Array:
            x = maximum(x, lower) if has_lower else x
            return minimum(x, upper) if has_upper else x

        def compute_residual(x: Array, operator_value: Array, fallback: Array) -> Array:
            is_active = ((x <= lower) & (operator_value > 0)) | (
                (x >= upper) & (operator_value < 0)
            )
            return xp.where(is_active, 0, operator_value)

        return Geometry(
            project, compute_residual, (lower, upper), blocks=build_entrywise_blocks(layout)
        )


class NonNegative(Box):
    """The orthant x >= 0.

    Examples:
        >>> import halfstep as hs
        >>> hs.NonNegative().prox([-1, 2])
        array([0., 2.])
    """

    def __init__(self) -> None:
        self.lower, self.upper = 0.0, math.inf

    def __repr__(self) -> str:
        return "NonNegative()"


def _require_nonempty(lower: Array, upper: Array) -> None:
    try:
        lower, upper = np.broadcast_arrays(lower, upper)
    except ValueError:
        raise ValueError(
            f"lower has shape {lower.shape} and upper has shape {upper.shape}; they must broadcast"
        ) from None
    is_empty = (lower > upper) | (lower == math.inf) | (upper == -math.inf)
    if is_empty.any():
        index = tuple(np.argwhere(is_empty)[0].tolist())
        location = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(
            f"the box is empty{location}: no number lies between the lower bound {lower[index]} "
            f"and the upper bound {upper[index]}"
        )
