"""The restricted error of an affine operator: a quadratic program on the domain and a ball."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from ..operators import Affine
from ..sets import Box
from ..solver import solve
from .probe import MAX_DENSE_SIZE, Probe, to_dense
from .restricted_domain import RestrictedDomain
from .spectrum import compute_modulus

MAX_ASCENT_STEP_COUNT = 50  # about the cost of one multiplier's solve on a small problem
MAX_RELATIVE_STEP = 100  # of the ascent, to the radius
SUBPROBLEM_MAX_CALLS = 5000  # for each multiplier of the ball constraint
LOG_MULTIPLIER_STEP = math.log(100)  # between multipliers, until the ball constraint is active
MAX_LOG_MULTIPLIER = 40  # exp(40) exceeds 1 / eps in float64, so a larger one changes nothing


def bound_domain_curvature(probe: Probe) -> tuple[float, Array] | None:
    """Return a lower bound on z'Mz along the domain, attained if negative, and its direction."""
    if probe.matrix is None:
        return None
    eigenpair = compute_modulus(probe, probe.identity)
    # The hull basis is expensive, and matters only if M is not monotone on the whole space.
    if eigenpair and eigenpair[0] < 0 and probe.hull_basis is not None:
        return compute_modulus(probe, probe.hull_basis)
    return eigenpair


def maximize_concave_bound(
    probe: Probe, region: RestrictedDomain, curvature: float
) -> tuple[Array, float]:
    """Return the best point found for `_ConcaveBound`, and an upper bound on its maximum."""
    if curvature < 0 and not region.has_ball and probe.bounds is None:
        return probe.projected_x, math.inf  # the ball must provably contain the domain
    bound = _ConcaveBound(probe, region, curvature)
    # The first two points are the maximizers if M is skew, and if x is a solution.
    if not (
        bound.tighten_bounds(region.maximize_linear(bound.linear_term)[0])
        or bound.tighten_bounds(region.project(probe.x))
        or _run_spectral_ascent(bound)
    ):
        _search_multiplier(bound)
    return bound.best_point, bound.upper


class _ConcaveBound:
    """<V(y), x - y> + convexity (R² - |y - center|²), and bounds on its maximum in the region.

    `convexity` is zero for a monotone M. The upper bound holds however inaccurate the points are.
    """

    def __init__(self, probe: Probe, region: RestrictedDomain, curvature: float) -> None:
        self.probe, self.region, self.curvature = probe, region, curvature
        self.convexity, self.hessian = max(0.0, -curvature), probe.matrix + probe.matrix.T
        self.center_value = probe.evaluate_operator(region.center)
        self.linear_term = probe.matrix.T @ (probe.x - region.center) - self.center_value
        slope, length = float(norm(self.linear_term)), region.radius
        if curvature > 0:  # the maximizer is then near the center, however large the ball is
            length = min(length, region.center_distance + slope / curvature)
        self.tolerance = probe.eps**0.75 * slope * length
        self.best_point, self.lower, self.upper = region.center, -math.inf, math.inf

    def compute_gradient(self, y: Array) -> Array:
        u = y - self.region.center
        return self.linear_term - self.hessian @ u - 2 * self.convexity * u

    def tighten_bounds(self, y: Array) -> bool:
        """Update the bounds from the value and tangent plane at y; return whether they agree."""
        probe, region, curvature = self.probe, self.region, self.curvature
        u, gradient = y - region.center, self.compute_gradient(y)
        value = float((self.center_value + probe.matrix @ u) @ (probe.x - y))
        value += self.convexity * float(region.radius**2 - u @ u)
        linear_maximizer, suboptimality = region.maximize_linear(gradient)
        max_gain = gradient @ (linear_maximizer - y) + suboptimality
        if curvature > 0:  # strong concavity gives a bound that is independent of the radius
            step = probe.project(y + gradient / curvature) - y
            max_gain = min(max_gain, gradient @ step - curvature / 2 * (step @ step))
        self.upper = min(self.upper, value + float(max_gain))
        if value > self.lower:
            self.best_point, self.lower = y, value
        return bool(self.upper - self.lower <= self.tolerance)


def _run_spectral_ascent(bound: _ConcaveBound) -> bool:
    """Take projected Barzilai-Borwein steps, and return whether the bounds then agree.

    They suffice for a well-conditioned problem, which a tight ball usually makes it.
    """
    region, y = bound.region, bound.best_point
    gradient = bound.compute_gradient(y)
    step_size = region.radius / (float(norm(gradient)) or 1.0)
    for _ in range(MAX_ASCENT_STEP_COUNT):
        next_y = region.project(y + step_size * gradient)
        next_gradient, step = bound.compute_gradient(next_y), next_y - y
        if gradient @ step <= bound.tolerance and bound.tighten_bounds(next_y):
            return True
        if (curvature := step @ (gradient - next_gradient)) <= 0:
            break
        # A longer step would lose the precision of the projection.
        max_step_size = MAX_RELATIVE_STEP * region.radius / (float(norm(next_gradient)) or 1.0)
        y, gradient, step_size = next_y, next_gradient, min(step @ step / curvature, max_step_size)
    return False


def _search_multiplier(bound: _ConcaveBound) -> None:
    """Solve the problem on X alone for multipliers of the ball, until the bounds agree."""
    from scipy.optimize import brentq

    region = bound.region
    solve_subproblem = _build_subproblem_solver(bound)
    multiplier_scale = (float(norm(bound.linear_term)) or 1.0) / region.radius

    @cache
    def compute_violation(log_multiplier: float) -> float:
        """Return |y - center| - radius at this multiplier, or zero once the bounds agree."""
        y = solve_subproblem(2 * bound.convexity + multiplier_scale * math.exp(log_multiplier))
        if bound.tighten_bounds(region.project(y)):
            return 0.0
        return float(norm(y - region.center)) - region.radius if region.has_ball else -1.0

    # Each multiplier's problem is strongly concave, and is warm-started from the previous one.
    log_trial = 0.0
    # The multiplier must increase only if the center is outside the domain.
    while compute_violation(log_trial) > 0 and log_trial < MAX_LOG_MULTIPLIER:
        log_trial += LOG_MULTIPLIER_STEP
    while compute_violation(log_trial) < 0 and log_trial > 0.9 * math.log(bound.probe.eps):
        log_trial -= LOG_MULTIPLIER_STEP
        if compute_violation(log_trial) > 0:
            bracket = log_trial, log_trial + LOG_MULTIPLIER_STEP
            brentq(compute_violation, *bracket, xtol=1e-13, maxiter=30, disp=False)


def _build_subproblem_solver(bound: _ConcaveBound) -> Callable[[float], Array]:
    """Return shift ↦ the y = center + u in X that maximizes <c, u> - u'Mu - shift |u|² / 2.

    c is `bound.linear_term`.
    """
    from scipy.sparse.linalg import aslinearoperator

    probe, center, linear_term = bound.probe, bound.region.center, bound.linear_term
    hessian, identity = bound.hessian, probe.identity
    if probe.bounds is not None and np.isinf(probe.bounds).all() and probe.n <= MAX_DENSE_SIZE:
        eigenvalues, eigenvectors = np.linalg.eigh(to_dense(hessian))
        min_eigenvalue = 1e-16 * abs(eigenvalues).max()  # rounding must not make the problem convex
        return lambda shift: (
            center
            + eigenvectors
            @ (linear_term @ eigenvectors / np.maximum(eigenvalues + shift, min_eigenvalue))
        )
    identity = aslinearoperator(identity) if hasattr(hessian, "matvec") else identity
    domain, y = probe.project if probe.bounds is None else Box(*probe.bounds), probe.projected_x
    probe_vector, solution_scale = probe.rng.standard_normal(probe.n), math.inf
    hessian_norm = norm(hessian @ probe_vector) / norm(probe_vector)

    def solve_subproblem(shift: float) -> Array:
        nonlocal y, solution_scale
        shifted = hessian + shift * identity
        operator = Affine(shifted, -linear_term - shifted @ center)
        # An atol below the product's rounding error would make the solve run to max_calls.
        solution_scale = (
            min(solution_scale, norm(linear_term) / shift) + norm(center) + norm(probe.projected_x)
        )
        options: dict[str, Any] = {
            "tol": probe.eps**0.85,
            "atol": 4 * probe.eps * (hessian_norm + shift) * solution_scale,
        }
        y = solve(operator, y, domain=domain, max_calls=SUBPROBLEM_MAX_CALLS, **options).x
        # An approximate bound on the next |y - center|.
        solution_scale = math.exp(LOG_MULTIPLIER_STEP) * norm(y - center)
        return y

    return solve_subproblem
