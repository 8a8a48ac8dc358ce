"""The restricted error Err_R(x), the maximum of <V(y), x - y> over y in X ∩ B(center, R)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..backend import Array, Tree
from .moduli import estimate_constants
from .pairs import sample_pairs
from .probe import Probe, ignore_float_errors, require_finite
from .quadratic import bound_domain_curvature, maximize_concave_bound
from .restricted_domain import RestrictedDomain

RANDOM_START_COUNT = 16  # random points from which a search may begin
ASCENT_COUNT = 3  # the best starts, which gradient ascent refines
ASCENT_MAX_CALLS = 1500  # operator calls for each ascent
MAX_FULL_GRADIENT_SIZE = 50  # the largest n at which an ascent differences every coordinate


@dataclass(frozen=True, eq=False)
class Bracket:
    """lower <= Err_R(x) <= upper. It also unpacks as that pair.

    Attributes:
        exact: Whether the two agree, to about half the digits of their terms or better.
        witness: The point y at which <V(y), x - y> is `lower`.
    """

    lower: float
    upper: float
    exact: bool
    witness: Tree = field(repr=False)

    def __iter__(self) -> Iterator[float]:
        return iter((self.lower, self.upper))


@ignore_float_errors
def restricted_error(
    operator: Any,
    x: Tree,
    *,
    radius: float | None = None,
    center: Tree = None,
    domain: Any = None,
    args: Any = (),
    rng: Any = 0,
) -> Bracket:
    """Bound the maximum of <V(y), x - y> over the y of the domain within `radius` of `center`.

    For an `Affine` operator both bounds always hold, and meet if it is monotone. For any other,
    `lower` comes from a search and always holds. `upper` is the Stampacchia gap, which is a bound
    if V is monotone; it is infinite if samples show that V is not.

    Args:
        operator: V, as for `solve`.
        x: The point to evaluate.
        radius: The radius of the ball of points y. A bounded domain needs none.
        center: The center of that ball, by default the origin. The ergodic bound needs the run's
            starting point.
        domain: The set X. None is the whole space.
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator for the search.

    Returns:
        A lower and an upper bound, which unpack as a pair.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]])
        >>> lower, upper = hs.analysis.restricted_error(operator, [0.3, 0.4], radius=2)
        >>> round(lower, 6), round(upper, 6)
        (1.0, 1.0)
    """
    probe = Probe(operator, x, args=args, domain=domain, rng=rng)
    region = RestrictedDomain.from_arguments(probe, center, radius)
    eigenpair = bound_domain_curvature(probe)
    point, lower, upper = compute_error_bounds(probe, region, eigenpair)
    if eigenpair is None and _is_monotonicity_refuted(probe, region, point, lower - upper):
        upper = math.inf
    upper = max(lower, upper)
    random_point = probe.sample_point(region.center, region.radius)
    value_scale = sum(
        norm(probe.evaluate_operator(y)) for y in (point, probe.projected_x, random_point)
    )
    term_scale = value_scale * (norm(probe.x - point) + region.radius)
    is_exact = probe.matrix is not None and upper - lower <= probe.eps**0.6 * term_scale
    return Bracket(lower, upper, bool(is_exact), probe.export_point(point))


def compute_error_bounds(
    probe: Probe, region: RestrictedDomain, eigenpair: tuple[float, Array] | None
) -> tuple[Array, float, float]:
    """Return the best point found, its value, and an upper bound.

    `eigenpair` is from `bound_domain_curvature`. Without one, the bound assumes a monotone V.
    """
    with probe.layout.backend.limit_numpy_threads():
        if eigenpair is None:
            return _search_bounds(probe, region)
        curvature, direction = eigenpair
        point, upper = maximize_concave_bound(probe, region, curvature)
        if curvature < 0:
            endpoints = probe.project_neighbors(point, 2 * region.radius, [direction])
            point = _find_local_maximum(probe, region, map(region.project, [point, *endpoints]))
        return point, _compute_merit(probe, point), upper


def _is_monotonicity_refuted(
    probe: Probe, region: RestrictedDomain, point: Array, excess: float
) -> bool:
    """`excess` is the merit at `point` less the Stampacchia gap."""
    value_scale = sum(norm(probe.evaluate_operator(y)) for y in (probe.x, point))
    if excess > 100 * probe.relative_error * value_scale * norm([probe.x, point]):
        return True
    pairs = sample_pairs(probe, region.radius + float(norm(probe.x - region.center)))
    return estimate_constants(probe, pairs).monotone is False


def _compute_merit(probe: Probe, y: Array) -> float:
    merit = float(probe.evaluate_operator(y) @ (probe.x - y))
    return merit if math.isfinite(merit) else -math.inf


def _search_bounds(probe: Probe, region: RestrictedDomain) -> tuple[Array, float, float]:
    x, projected_x = probe.x, region.project(probe.x)
    value = require_finite("the operator's value at x", probe.evaluate_operator(x))
    target, suboptimality = region.maximize_linear(-value)
    upper = float(value @ (x - target)) + suboptimality
    # The merit initially increases towards the gap's maximizer, unless x is a solution.
    segment_points = [
        region.project(projected_x + fraction * (target - projected_x))
        for fraction in 0.5 ** np.arange(30)
    ]
    starts = [max([projected_x, *segment_points], key=lambda y: _compute_merit(probe, y))]
    for radius in region.radius * np.linspace(1, 0.2, RANDOM_START_COUNT):
        starts.append(region.project(probe.sample_point(region.center, radius)))
    starts[1:] = sorted(starts[1:], key=lambda y: -_compute_merit(probe, y))
    point = _find_local_maximum(probe, region, starts[:ASCENT_COUNT])
    return point, _compute_merit(probe, point), upper


def _find_local_maximum(probe: Probe, region: RestrictedDomain, starts: Iterable[Array]) -> Array:
    points = (_run_gradient_ascent(probe, region, start) for start in starts)
    return max(points, key=lambda y: _compute_merit(probe, y))


def _run_gradient_ascent(probe: Probe, region: RestrictedDomain, point: Array) -> Array:
    """Increase the merit by projected gradient steps, within a budget of calls."""
    merit, step_length = _compute_merit(probe, point), region.radius / 4
    call_limit = probe.call_count + ASCENT_MAX_CALLS
    while merit > -math.inf and probe.call_count < call_limit:
        gradient = _estimate_merit_gradient(
            probe, point, merit, probe.relative_error ** (1 / 3) * region.radius
        )
        while 0 < norm(gradient) < math.inf and step_length > probe.eps**0.5 * region.radius:
            trial = region.project(point + step_length / norm(gradient) * gradient)
            if (trial_merit := _compute_merit(probe, trial)) > merit:
                break
            step_length /= 3
        else:
            break
        point, merit, step_length = trial, trial_merit, min(2 * step_length, 100 * region.radius)
    return point


def _estimate_merit_gradient(probe: Probe, y: Array, merit: float, step: float) -> Array:
    """Return the merit's gradient J'(x - y) - V(y), or for large n its projection on a subspace."""
    if probe.matrix is not None:
        return probe.matrix.T @ (probe.x - y) - probe.evaluate_operator(y)
    directions = None
    if probe.n > MAX_FULL_GRADIENT_SIZE:
        # If J is symmetric or skew, these three vectors span the gradient.
        directions = np.linalg.qr(
            np.array([probe.operator_value, probe.evaluate_operator(y), probe.x - y]).T
        )[0].T
    points = probe.project_neighbors(y, step, directions)
    merit_changes = np.array([_compute_merit(probe, point) - merit for point in points])
    is_finite = np.isfinite(merit_changes)
    return np.linalg.lstsq(points[is_finite] - y, merit_changes[is_finite], rcond=1e-3)[0]
