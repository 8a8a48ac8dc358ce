"""The tangent cone at x, accessed only through the domain's projection."""

import math

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from .probe import Probe, to_dense

FACET_SEARCH_STEP_COUNT = 10  # each step moves the infeasible point closer to the cone


class TangentCone:
    """The tangent cone, in the coordinates of the columns of `basis`, which span it."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.basis = probe, to_dense(probe.hull_basis)
        # A face much closer than this step counts as active.
        self.difference_step = probe.eps**0.4 * probe.block_scales
        # The error that a curved boundary causes in a projected direction.
        self.direction_error = 10 * probe.eps**0.4
        self.signs = None  # on a box: 1 at a lower bound, -1 at an upper, 0 between them
        if probe.bounds is not None:
            (lower, upper), x = probe.bounds, probe.projected_x
            active_tolerance = math.sqrt(probe.eps) * np.minimum(probe.x_scale, upper - lower)
            self.signs = (
                (x - lower <= active_tolerance) * 1.0 - (upper - x <= active_tolerance)
            ) @ self.basis
            self.direction_error = 0.0

    def project(self, z: Array) -> Array:
        if self.signs is not None:
            return np.where(self.signs * z < 0, 0.0, z)
        x = self.probe.projected_x
        step = self.difference_step
        return ((self.probe.project(x + step * (self.basis @ z)) - x) / step) @ self.basis

    def find_separating_normal(self, z: Array) -> Array:
        """Return a unit normal of the cone that separates it from z, a facet's if possible."""
        if self.signs is not None:
            return -self.signs * (np.arange(len(z)) == np.argmin(self.signs * z))
        # Move from z towards an interior point. The last violated constraint is a facet.
        axes = [*np.eye(len(z)), *-np.eye(len(z))]
        interior_point = self.probe.rng.uniform(0.5, 1, len(axes)) @ [
            self.project(axis) for axis in axes
        ]
        interior_point, exterior_point = interior_point / (norm(interior_point) or 1.0), z
        for _ in range(FACET_SEARCH_STEP_COUNT):
            normal = exterior_point - self.project(exterior_point)
            normal /= norm(normal)
            slack, violation = max(0.0, -normal @ interior_point), normal @ z
            margin = min(violation, max(100 * self.direction_error, 0.01 * violation))
            exterior_point = interior_point + (slack + margin) / (slack + violation) * (
                z - interior_point
            )
        return normal
