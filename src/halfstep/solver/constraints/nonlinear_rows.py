"""The rows of a `NonlinearConstraint`, with derivatives from `jac`, autodiff or differences."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from ...backend import (
    Array,
    Backend,
    Layout,
    Tree,
    as_real_array,
    is_traced,
    to_numpy,
)
from ...backend.dtypes import reject_half_precision
from ...linalg import build_probe_vector, is_sparse
from ...operators.gradient import Gradient
from ...sets import Geometry
from .rows import Owner, Rows

NEARBY_RELATIVE_STEPS = 0.5 * 0.1 ** np.arange(4)  # several, since curvature has an unknown scale


class NonlinearRows(Rows):
    def __init__(
        self,
        name: str,
        constraint: Any,
        layout: Layout,
        start: Array,
        geometry: Geometry,
        owner: Owner | None,
    ) -> None:
        self.name, self.layout, self.fun = name, layout, constraint.fun
        try:
            value_count = self._call_function(layout.unpack(start)).shape[0]
        except TypeError as error:
            error.add_note(f"{name}.fun is called with one argument: all of x, structured as x0")
            raise
        super().__init__(name, constraint, value_count, layout, owner)
        self._signs = layout.backend.asarray(self.signs)
        self.jac = constraint.jac if callable(getattr(constraint, "jac", None)) else None
        gradient = Gradient(lambda x, weights: weights @ self._call_function(x))
        self.weighted_gradient = None if self.jac else gradient.bind_layout(layout, start, geometry)
        if (self.dual_lower_bounds < 0).any():
            self._require_affine_equalities(start, geometry)

    def evaluate_constraints(self, x: Array) -> Array:
        return self._signs * self.evaluate_function(x)[self.row_indices] - self._limits

    def evaluate_function(self, x: Array) -> Array:
        """Return c(x), with one value for each of the user's rows."""
        return self._call_function(self._unpack_copy(x))

    def compute_vjp(self, x: Array, duals: Array) -> Array:
        layout, weights = self.layout, self.get_multipliers(duals)
        if self.weighted_gradient:
            is_inactive = layout.backend.xp is np and not weights.any()  # skips the differences
            vjp = 0 * x if is_inactive else self.weighted_gradient.evaluate_packed(x, weights)
        else:
            vjp = self.multiply_jacobian(x, weights)
        return self.restrict_vector(vjp)

    def multiply_jacobian(self, x: Array, weights: Array) -> Array:
        """Return weights @ jac(x), with one weight for each of the user's rows."""
        assert self.jac
        layout, J = self.layout, self.jac(self._unpack_copy(x))
        reject_half_precision(f"the value of {self.name}.jac", J)
        if not is_sparse(J):
            J = layout.backend.asarray(as_real_array(f"{self.name}.jac", J))
        shape = self.user_row_count, layout.size
        if math.prod(J.shape) != math.prod(shape) or (
            self.user_row_count > 1 and J.shape[0] != self.user_row_count
        ):
            raise ValueError(f"{self.name}.jac must return shape {shape}, got {tuple(J.shape)}")
        return weights @ J.reshape(shape)

    def _require_affine_equalities(self, x: Array, geometry: Geometry) -> None:
        """With a nonlinear equality, the KKT conditions hold at points that are not solutions."""
        backend = self.layout.backend
        with np.errstate(all="ignore"):
            endpoints = list(islice(generate_nearby_points(x, geometry, backend), 2))
            if self.owner:  # the equality may be nonlinear in the other players' entries
                endpoints[1] = endpoints[0] + self.restrict_vector(endpoints[1] - endpoints[0])
            values = [
                self.evaluate_constraints(point)
                for point in (*endpoints, (endpoints[0] + endpoints[1]) / 2)
            ]
        if any(map(is_traced, values)):
            return
        (a, b, midpoint_value), limits = map(to_numpy, values), abs(self.limits)
        scale = abs(a) + abs(b) + limits + backend.norm(endpoints[0] - endpoints[1])
        is_curved = (self.dual_lower_bounds < 0) & (
            abs(a + b - 2 * midpoint_value) > self.layout.eps**0.5 * scale
        )
        if is_curved.any():
            raise ValueError(
                f"{self.name}, row {self.row_indices[is_curved][0]}, is a nonlinear equality, "
                "whose set is not convex. Make it an inequality, or solve it for a variable"
            )

    def _unpack_copy(self, x: Array) -> Tree:
        # A copy, because the function may modify its argument.
        return self.layout.unpack(x + 0)

    def _call_function(self, x: Tree) -> Array:
        values, xp = self.fun(x), self.layout.backend.xp
        reject_half_precision(f"the value of {self.name}.fun", values)
        parts = values if isinstance(values, list | tuple) else [values]
        arrays = [as_real_array(f"the value of {self.name}.fun", part) for part in parts]
        return xp.concat([self.layout.backend.asarray(array).reshape(-1) for array in arrays])


def generate_nearby_points(x: Array, geometry: Geometry, backend: Backend) -> Iterator[Array]:
    """Yield points of the domain around x, in opposite pairs at decreasing distances."""
    for variant, relative_step in enumerate(NEARBY_RELATIVE_STEPS):
        direction = build_probe_vector(x.shape[0], variant) / math.sqrt(2)  # within [-1, 1]
        perturbation = backend.asarray(relative_step * direction) * (abs(x) + (x == 0))
        yield from (geometry.prox(x + step, backend.tiny) for step in (perturbation, -perturbation))
