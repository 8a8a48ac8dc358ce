"""Norm balls."""

from collections.abc import Callable
from typing import Any

from ..backend import Array, Scalar
from .base import RowView, RowwiseProximal, validate_parameter
from .simplex import build_simplex_projection


class _NormBall(RowwiseProximal):
    stackable_parameters = ("radius",)

    def __init__(self, radius: Any = 1, center: Any = None, *, axis: int | None = None) -> None:
        self.radius = validate_parameter("radius", radius, minimum=0)
        self.center = None if center is None else validate_parameter("center", center)
        self.axis = axis

    @property
    def commutes_with_shrinkage(self) -> bool:  # type: ignore[override]
        return self.center is None or (isinstance(self.center, float) and self.center == 0)

    def bind_centered(self, rows: RowView, radius: Array) -> Callable[[Array], Array]:
        raise NotImplementedError

    def bind_rows(self, rows: RowView) -> Callable[[Array, Scalar], Array]:
        project = self.bind_centered(rows, rows.convert_slice_parameter("radius", self.radius))
        if self.center is None:
            return lambda x, step: project(x)
        center = rows.convert_entry_parameter("center", self.center)

        def project_shifted(x: Array, step: Scalar) -> Array:
            offset = x - center
            projected = project(offset)
            # Return a feasible x unchanged: subtracting and adding a large center would round it.
            is_inside = rows.xp.all(projected == offset, axis=-1, keepdims=True)
            return rows.xp.where(is_inside, x, center + projected)

        return project_shifted


class Ball(_NormBall):
    """The Euclidean ball |x - center|_2 <= radius.

    Args:
        radius: A non-negative number or, with `axis`, one for each slice.
        center: A number, or a value for each entry of x. The default is the origin.
        axis: If given, each slice of x along this axis lies in its own ball.

    Examples:
        >>> import halfstep as hs
        >>> hs.Ball(1).prox([3, 4])
        array([0.6, 0.8])
    """

    def bind_centered(self, rows: RowView, radius: Array) -> Callable[[Array], Array]:
        def project(x: Array) -> Array:
            norm = rows.xp.maximum(rows.compute_norms(x), radius)
            return x * (radius / (norm + (norm == 0)))

        return project


class L1Ball(_NormBall):
    """The ball |x - center|_1 <= radius.

    Args:
        radius: A non-negative number or, with `axis`, one for each slice.
        center: A number, or a value for each entry of x. The default is the origin.
        axis: If given, each slice of x along this axis lies in its own ball.

    Examples:
        >>> import halfstep as hs
        >>> hs.L1Ball(2).prox([3, -2])
        array([ 1.5, -0.5])
    """

    def bind_centered(self, rows: RowView, radius: Array) -> Callable[[Array], Array]:
        project_onto_simplex = build_simplex_projection(self, rows, radius)

        def project(x: Array) -> Array:
            magnitudes = abs(x)
            is_inside = magnitudes.sum(-1)[..., None] <= radius
            return rows.xp.where(is_inside, x, rows.xp.sign(x) * project_onto_simplex(magnitudes))

        return project
