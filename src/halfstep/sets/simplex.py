"""Simplices. Their projections subtract one threshold from every entry and clip."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, Layout, Scalar, detach_array, is_traced, to_numpy
from .base import Geometry, Mirror, Proximal, RowView, RowwiseProximal, validate_parameter

MAX_UNREFINED_LENGTH = 32  # a longer simplex needs a second pass to make its sum accurate


class Simplex(RowwiseProximal):
    """The set x >= 0, sum(x) = total.

    Args:
        total: A non-negative number or, with `axis`, one for each slice.
        axis: If given, each slice of x along this axis lies in its own simplex.

    Examples:
        >>> import halfstep as hs
        >>> hs.Simplex().prox([1, 0.5, -1])
        array([0.75, 0.25, 0.  ])
    """

    is_nonnegative = True
    stackable_parameters = ("total",)

    def __init__(self, total: Any = 1, *, axis: int | None = None) -> None:
        self.total = validate_parameter("total", total, minimum=0)
        self.axis = axis

    def bind_rows(self, rows: RowView) -> Callable[[Array, Scalar], Array]:
        _require_one_array(rows)
        total = rows.convert_slice_parameter("total", self.total)
        project = build_simplex_projection(self, rows, total)
        return lambda x, step: project(x)

    def bind(self, layout: Layout) -> Geometry:
        rows = RowView(layout, self.axis)
        xp = rows.xp

        def compute_residual(x: Array, operator_value: Array, fallback: Array) -> Array:
            support, operator_value = rows.split_rows(x) > 0, rows.split_rows(operator_value)
            # Any common shift gives a vector of operator_value + N(x), so each pass is a valid
            # bound. The first also removes a large offset; the others center the included entries.
            is_included = support
            for _ in range(3):
                included_count = xp.sum(
                    xp.astype(is_included, operator_value.dtype), axis=-1, keepdims=True
                )
                operator_value = (
                    operator_value
                    - xp.where(is_included, operator_value, 0).sum(-1)[..., None] / included_count
                )
                is_included = support | (operator_value < 0)
            return rows.join_rows(xp.where(is_included & (included_count > 0), operator_value, 0))

        return (
            super()
            .bind(layout)
            ._replace(residual=compute_residual, mirror=self._build_entropy_mirror(rows))
        )

    def _build_entropy_mirror(self, rows: RowView) -> Mirror:
        xp, total = rows.xp, rows.convert_slice_parameter("total", self.total)

        def normalize_logits(logits: Array, step: Scalar) -> Array:
            logits = rows.split_rows(logits)
            logits = logits - xp.max(logits, axis=-1, keepdims=True)
            return rows.join_rows(logits - xp.log(xp.exp(logits).sum(-1)[..., None]))

        return Mirror(
            lambda x: xp.log(x + rows.backend.tiny),  # so that a weight of zero can still grow
            normalize_logits,
            lambda logits: rows.join_rows(total * xp.exp(rows.split_rows(logits))),
        )


class CappedSimplex(RowwiseProximal):
    """The set 0 <= x <= cap, sum(x) = total.

    Args:
        total: A non-negative number or, with `axis`, one for each slice.
        cap: A non-negative number, or a value for each entry of x.
        axis: If given, each slice of x along this axis lies in its own set.

    Examples:
        >>> import halfstep as hs
        >>> hs.CappedSimplex(total=2, cap=1).prox([5, 1, 0.5])
        array([1.  , 0.75, 0.25])
    """

    is_nonnegative = True
    stackable_parameters = ("total", "cap")

    def __init__(self, total: Any = 1, cap: Any = 1, *, axis: int | None = None) -> None:
        self.total = validate_parameter("total", total, minimum=0)
        self.cap = validate_parameter("cap", cap, minimum=0)
        self.axis = axis

    def bind_rows(self, rows: RowView) -> Callable[[Array, Scalar], Array]:
        _require_one_array(rows)
        self._require_nonempty(rows)
        xp, total = rows.xp, rows.convert_slice_parameter("total", self.total)
        # A cap above the total never binds, and would only lose precision.
        given_cap = rows.convert_entry_parameter("cap", self.cap)
        cap = xp.minimum(given_cap, total)
        if is_traced(cap):  # tracing cannot raise on an empty set, so NaN fails the solve
            capacity = (cap * xp.ones(rows.length, cap.dtype)).sum(-1, keepdims=True)
            cap = xp.where(capacity * (1 + 8 * rows.backend.eps) < total, np.nan, cap)
        zero = rows.backend.zeros()
        slope_changes = rows.backend.asarray(np.repeat([1.0, -1.0], rows.length))

        def compute_threshold(x: Array) -> Array:
            # As the threshold decreases, an entry becomes positive at x and saturates at x - cap.
            breakpoints = xp.concat([x, x - cap], axis=-1)
            order = xp.argsort(-breakpoints, axis=-1, stable=True)
            breakpoints = xp.take_along_axis(breakpoints, order, axis=-1)
            slopes = slope_changes[order].cumsum(-1)[..., :-1]
            sums = (slopes * (breakpoints[..., :-1] - breakpoints[..., 1:])).cumsum(-1)
            segment_index = (sums[..., :-1] < total).sum(-1)[..., None]
            breakpoint_value, slope, clipped_sum = (
                xp.take_along_axis(array, segment_index, axis=-1)
                for array in (breakpoints[..., 1:], slopes, sums)
            )
            return breakpoint_value + (clipped_sum - total) / (slope + (slope == 0))

        def subtract_threshold(x: Array) -> Array:
            x = x - compute_threshold(x)
            # The unsaturated entries are now small, so a second pass recovers the lost digits.
            x = xp.minimum(xp.maximum(x, -cap - total), cap + total)
            return x - compute_threshold(x)

        def project(x: Array, step: Scalar) -> Array:
            shifted = subtract_threshold(x)
            projected = xp.minimum(xp.maximum(shifted, zero), cap)
            if not self._is_differentiated:
                return projected
            is_capped = (projected >= given_cap) & (shifted > 0)
            is_free = (projected > 0) & ~is_capped
            on_face = _project_onto_face(rows, x, total, given_cap, is_free, is_capped)
            return detach_array(projected) + (on_face - detach_array(on_face))

        return project

    def _require_nonempty(self, rows: RowView) -> None:
        cap = rows.convert_entry_parameter("cap", self.cap)
        total = rows.convert_slice_parameter("total", self.total)
        if is_traced(cap) or is_traced(total):
            return
        cap, total = to_numpy(cap), to_numpy(total)
        capacity = cap.sum(-1, keepdims=True) if cap.ndim else cap * rows.length
        capacity, total = np.broadcast_arrays(capacity, total)
        is_infeasible = capacity * (1 + 8 * rows.backend.eps) < total
        if is_infeasible.any():
            raise ValueError(
                f"the capped simplex is empty: cap allows a sum of {capacity[is_infeasible][0]:g}, "
                f"but total is {total[is_infeasible][0]:g}"
            )


def _project_onto_face(
    rows: RowView, x: Array, total: Array, cap: Array, is_free: Array, is_capped: Array
) -> Array:
    """Project onto the affine hull of a capped simplex's face, which is linear in all arguments."""
    xp, indices = rows.xp, rows.backend.asarray(np.arange(rows.length))
    # At a vertex, one entry must absorb a change of the total: the next to leave 0, or else the
    # next to leave its cap.
    can_increase = ~is_capped & (cap > 0)
    priority = xp.where(
        xp.any(can_increase, axis=-1, keepdims=True),
        xp.where(can_increase, x, -np.inf),
        xp.where(is_capped, cap - x, -np.inf),
    )
    is_next = indices == xp.argmax(priority, axis=-1, keepdims=True)
    is_free = xp.where(xp.any(is_free, axis=-1, keepdims=True), is_free, is_next)
    x = xp.where(is_free, x, xp.where(is_capped, cap, 0))
    weights = xp.astype(is_free, x.dtype)
    return x - weights * ((x.sum(-1)[..., None] - total) / weights.sum(-1)[..., None])


def build_simplex_projection(
    owner: Proximal, rows: RowView, total: Array
) -> Callable[[Array], Array]:
    xp, backend = rows.xp, rows.backend
    maximum, _ = owner.get_extremum_functions(xp)
    counts, zero = backend.asarray(np.arange(1, rows.length + 1)), backend.zeros()

    def project(x: Array) -> Array:
        sorted_x = backend.sort_descending(x)
        largest = sorted_x[..., :1]  # subtracted first, to avoid rounding at a large offset
        thresholds = ((sorted_x - largest).cumsum(-1) - total) / counts
        x = maximum(x - largest - xp.max(thresholds, axis=-1, keepdims=True), zero)
        if rows.length > MAX_UNREFINED_LENGTH:
            # The threshold's rounding error enters the sum once for each positive entry.
            support = xp.sign(x)
            support_size = xp.maximum(support.sum(-1), zero + 1)[..., None]
            excess = (x.sum(-1)[..., None] - total) / support_size
            x = maximum(x - excess * support, zero)
        return x

    return project


def _require_one_array(rows: RowView) -> None:
    if len(rows.layout.blocks) > 1:
        raise ValueError(
            "one simplex over several blocks is ambiguous: use Product(Simplex(), Simplex(), ...) "
            "for one each, or pass the blocks as a single array"
        )
