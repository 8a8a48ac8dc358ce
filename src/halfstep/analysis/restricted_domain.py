"""The intersection of the domain and a ball, accessed only through the domain's projection."""

import math
from functools import cache, lru_cache
from numbers import Real

import numpy as np
from numpy.linalg import norm

from .. import checks
from ..backend import Array, Tree
from .probe import Probe

# Of 1 / eps: the relative lengths of the path. Projecting a distant point loses precision, so
# the shortest sufficient one is used. A box's projection is exact at any distance.
PATH_LENGTH_EXPONENTS = 0.2, 0.4, 0.6, 0.8
BOX_PATH_LENGTH_EXPONENT = 2.0
BRACKET_GROWTH = 16  # of τ², until the path leaves the ball


class RestrictedDomain:
    """X ∩ B(center, radius). With no radius it is X itself, which must then be bounded.

    With a multiplier for the ball, both projecting and maximizing reduce to one point of the
    path τ ↦ Π(center + τ direction), whose distance from the center is nondecreasing.
    """

    def __init__(self, probe: Probe, center: Array, radius: float | None) -> None:
        self.probe, self.has_ball = probe, radius is not None
        self.center = center if self.has_ball else probe.projected_x
        self.radius = estimate_extent(probe) if radius is None else radius
        if self.radius == math.inf:
            raise ValueError(
                "radius is required, because the domain is unbounded or far larger than x"
            )
        if not self.has_ball and probe.bounds is not None:  # the smallest ball around a box
            lower, upper = probe.bounds
            self.center, self.radius = (lower + upper) / 2, float(norm(upper - lower)) / 2
        self.center_distance = float(norm(probe.project(self.center) - self.center))
        if self.center_distance > self.radius + 100 * probe.eps * norm(self.center):
            raise ValueError(
                f"the ball does not intersect the domain: radius = {self.radius:g}, but the "
                f"distance from center to the domain is {self.center_distance:g}"
            )

    @classmethod
    def from_arguments(cls, probe: Probe, center: Tree, radius: float | None) -> "RestrictedDomain":
        """Validate the user's ball. `center` defaults to 0, and a scalar is broadcast."""
        if center is None or isinstance(center, Real):
            center = probe.export_point(np.full(probe.n, float(center or 0)))
        if radius is not None and checks.require_number("radius", radius) != math.inf:
            return cls(
                probe, probe.pack_point("center", center), checks.require_positive("radius", radius)
            )
        return cls(probe, probe.projected_x, None)

    def project(self, x: Array) -> Array:
        return self._search_path(x - self.center, 1.0)[0]

    def maximize_linear(self, gradient: Array) -> tuple[Array, float]:
        """Return the point y that maximizes <gradient, y>, and a bound on its suboptimality."""
        gradient_norm = float(norm(gradient))
        if gradient_norm == 0 or self.radius == 0:
            return self.probe.project(self.center), 0.0
        project, radius, direction = self.probe.project, self.radius, gradient / gradient_norm
        rounding_error = 16 * self.probe.eps * (radius + float(norm(self.center)))
        best_point, suboptimality = None, math.inf
        is_box = self.probe.bounds is not None
        for exponent in [BOX_PATH_LENGTH_EXPONENT] if is_box else PATH_LENGTH_EXPONENTS:
            limit = radius * self.probe.eps**-exponent
            point, tau = self._search_path(direction, limit)
            point = project(point)
            if best_point is not None and direction @ (point - best_point) < -rounding_error:
                break  # in exact arithmetic the objective is nondecreasing in τ
            slack = max(0.0, radius**2 - float(norm(point - self.center)) ** 2)
            best_point, suboptimality = point, slack / (2 * tau)
            if is_box or tau < limit:  # then the ball constraint is active
                break
            # A fixed point of the projected gradient step is a maximizer over all of X.
            next_point = project(point + radius * direction)
            step_norm = float(norm(project(next_point + radius * direction) - next_point))
            if (
                step_norm <= rounding_error
                and norm(next_point - point) <= self.probe.eps**0.5 * radius
            ):
                return next_point, 2 * gradient_norm * step_norm
        return best_point, gradient_norm * suboptimality

    def _search_path(self, direction: Array, limit: float) -> tuple[Array, float]:
        """Return the path's last point in the ball with τ <= limit, and its τ."""
        from scipy.optimize import brentq

        @lru_cache(maxsize=1)
        def evaluate_path(tau: float) -> Array:
            return self.probe.project(self.center + tau * direction)

        # On each face of a polyhedron the squared distance is linear in τ², so secants are exact.
        @cache
        def compute_violation(squared_tau: float) -> float:
            point = evaluate_path(math.sqrt(squared_tau))
            violation = float(norm(point - self.center) / self.radius) ** 2 - 1
            return 0.0 if abs(violation) <= 4 * self.probe.eps else violation

        if not self.has_ball or compute_violation(upper := limit**2) <= 0:
            return evaluate_path(limit), limit
        # A projection is nonexpansive, so the path stays in the ball up to this τ.
        slack = max(self.radius - self.center_distance, self.probe.eps * self.radius)
        root = lower = min(float(slack / (norm(direction) or slack)) ** 2, upper)
        if compute_violation(lower) < 0:
            while BRACKET_GROWTH * lower < upper and compute_violation(BRACKET_GROWTH * lower) < 0:
                lower *= BRACKET_GROWTH
            upper = min(upper, BRACKET_GROWTH * lower)
            root = brentq(compute_violation, lower, upper, xtol=self.probe.eps * lower, disp=False)
        return evaluate_path(math.sqrt(root)), math.sqrt(root)


def estimate_extent(probe: Probe) -> float:
    """Estimate the largest distance from x within the domain; infinity if it is unbounded."""
    x = probe.projected_x
    if probe.bounds is not None:
        return float(norm(np.maximum(x - probe.bounds[0], probe.bounds[1] - x)))
    # On an unbounded set, the projection of x ± t d grows with t for almost every direction d.
    directions = probe.rng.standard_normal((2, probe.n))
    large_step = probe.sampling_radius * max(probe.eps**-0.5, 3e5)
    half_step_distance, full_step_distance = (
        norm(probe.project_neighbors(x, step, directions) - x, axis=1).max()
        for step in (large_step / 2, large_step)
    )
    return (
        math.inf if full_step_distance > 1.5 * half_step_distance else 2 * float(full_step_distance)
    )
