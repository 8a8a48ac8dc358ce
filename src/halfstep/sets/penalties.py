"""Convex terms that are handled by their prox."""

from collections.abc import Callable
from typing import Any, Self

from ..backend import Array, Layout, Scalar
from .base import (
    Geometry,
    Proximal,
    RowView,
    RowwiseProximal,
    build_entrywise_blocks,
    convert_entry_parameter,
    validate_parameter,
)


class L1(Proximal):
    """The penalty sum(weight * |x|).

    Args:
        weight: A non-negative number, or a value for each entry of x.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(lambda x: x - [3, -2, 0.5], [0, 0, 0], penalty=hs.L1(1)).x.round(6)
        array([ 2., -1.,  0.])
    """

    stackable_parameters = ("weight",)

    def __init__(self, weight: Any = 1) -> None:
        self.weight = validate_parameter("weight", weight, minimum=0)

    def bind(self, layout: Layout) -> Geometry:
        xp, weight = layout.backend.xp, convert_entry_parameter("weight", self.weight, layout)
        maximum, minimum = self.get_extremum_functions(xp)

        def soft_threshold(x: Array, step: Scalar) -> Array:
            threshold = step * weight
            return x - minimum(maximum(x, -threshold), threshold)

        return Geometry(soft_threshold, is_set=False, blocks=build_entrywise_blocks(layout))


class L1OnSet(Proximal):
    """An l1 penalty restricted to a set for which the joint prox has a closed form."""

    def __init__(self, penalty: L1, domain: Proximal) -> None:
        self.penalty, self.domain = penalty, domain

    def as_differentiable(self) -> Self:
        return type(self)(self.penalty.as_differentiable(), self.domain.as_differentiable())

    def bind(self, layout: Layout) -> Geometry:
        domain_geometry, soft_threshold = self.domain.bind(layout), self.penalty.bind(layout).prox
        weight = convert_entry_parameter("weight", self.penalty.weight, layout)

        def prox(x: Array, step: Scalar) -> Array:
            is_linear = self.domain.is_nonnegative
            return domain_geometry.prox(
                x - step * weight if is_linear else soft_threshold(x, step), step
            )

        return Geometry(prox, is_set=False, blocks=domain_geometry.blocks)


class L2(RowwiseProximal):
    """The penalty weight * |x|_2. The norm is not squared.

    Args:
        weight: A non-negative number or, with `axis`, one for each slice.
        axis: If given, the penalty is summed over the slices along this axis: the group lasso.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(lambda x: x - [3, 4], [0, 0], penalty=hs.L2(1)).x.round(6)
        array([2.4, 3.2])
    """

    stackable_parameters = ("weight",)

    def __init__(self, weight: Any = 1, *, axis: int | None = None) -> None:
        self.weight = validate_parameter("weight", weight, minimum=0)
        self.axis = axis

    def bind_rows(self, rows: RowView) -> Callable[[Array, Scalar], Array]:
        weight, zero = rows.convert_slice_parameter("weight", self.weight), rows.backend.zeros()

        def soft_threshold(x: Array, step: Scalar) -> Array:
            norm = rows.compute_norms(x)
            return x * (rows.xp.maximum(norm - step * weight, zero) / (norm + (norm == 0)))

        return soft_threshold

    def bind(self, layout: Layout) -> Geometry:
        return super().bind(layout)._replace(is_set=False)
