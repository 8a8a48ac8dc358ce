"""Tests of whether a point is a Stampacchia solution or a Minty solution."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.linalg import norm

from .. import checks
from ..backend import Array, Tree
from ..solver import solve
from .probe import Probe, ignore_float_errors
from .quadratic import bound_domain_curvature
from .restricted import compute_error_bounds
from .restricted_domain import RestrictedDomain, estimate_extent

MINTY_RADII = np.array([1.0, 10.0, 100.0])  # times max(|x|, 1), searched in an unbounded domain
WITNESS_FRACTIONS = 0.5 ** np.arange(40)  # of the segment from x to a Stampacchia witness


@dataclass(frozen=True, eq=False)
class Verdict:
    """The result of a check. It is true only if the statement was established.

    Attributes:
        holds: True, False, or None if undecided.
        reason: The justification, as text.
        witness: A counterexample to the statement, in the structure of x.
    """

    holds: bool | None
    reason: str
    witness: Tree = field(default=None, repr=False)

    def __bool__(self) -> bool:
        return self.holds is True

    def __str__(self) -> str:
        return f"{ {True: 'yes', False: 'no', None: 'undecided'}[self.holds] }: {self.reason}"


@ignore_float_errors
def check_stampacchia(
    operator: Any, x: Tree, *, domain: Any = None, tol: float | None = None, args: Any = ()
) -> Verdict:
    """Decide whether <V(x), y - x> >= 0 for every y in the domain.

    Args:
        operator: V, as for `solve`.
        x: The point to check.
        domain: The set X. None is the whole space.
        tol: The statement holds if a point within tol |x| of x passes the test of `solve` at this
            tolerance. The default is 1e-6 in float64 and 1e-3 in float32.
        args: Extra arguments for the operator.

    Returns:
        The verdict. Its witness is a y with <V(x), y - x> < 0 or, if x is outside the domain, the
            nearest point inside.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.check_stampacchia(lambda x: x - 3, [1], domain=hs.Box(0, 1)).holds
        True
        >>> hs.analysis.check_stampacchia(lambda x: x - 3, [0], domain=hs.Box(0, 1)).witness
        array([1.])
    """
    return decide_stampacchia(Probe(operator, x, args=args, domain=domain), tol)


def decide_stampacchia(probe: Probe, tol: float | None) -> Verdict:
    x, value, tol = probe.projected_x, probe.operator_value, _resolve_tolerance(probe, tol)
    if (infeasibility := norm(x - probe.x)) > tol * probe.x_scale and infeasibility > probe.eps:
        return Verdict(False, f"x is {infeasibility:.3g} outside the domain", probe.export_point(x))
    # With step = 1 / (local Lipschitz estimate), |y - x| approximates the distance to a solution.
    neighbors = [
        probe.sample_point(x, probe.eps ** (1 / 3) * probe.sampling_radius) for _ in range(3)
    ]
    lipschitz_estimates = [
        norm(probe.evaluate_operator(y) - value) / norm(y - x) for y in neighbors if (y != x).any()
    ]
    # With a longer step, x would be lost to rounding in x - step * value.
    min_lipschitz = 10 * probe.eps / tol * norm(value) / probe.x_scale
    step = 1 / (float(max([min_lipschitz, *filter(math.isfinite, lipschitz_estimates)])) or 1.0)
    y = probe.prox(x - step * value, step)

    # No tolerance relative to |x| can accept a point next to a solution at zero.
    if norm(x) <= tol and not probe.project(0 * x).any():
        origin_value = probe.evaluate_operator(0 * x)
        if (
            np.isfinite(origin_value).all()
            and norm(probe.prox(-step * origin_value, step)) <= 1e-16
        ):
            return Verdict(True, f"0 is a solution, and x is within {tol:g} of it")
    if norm(y - x) <= tol * probe.x_scale:
        # The one step supplies the normal vector that a certificate needs.
        options: dict[str, Any] = probe.options | {
            "method": "fb",
            "step_size": step,
            "max_iterations": 1,
        }
        if solve(probe.operator, probe.export_point(x), tol=tol, **options).success:
            return Verdict(True, f"x is a solution to the relative tolerance {tol:g}")
    return Verdict(
        False, f"<V(x), y - x> = {value @ (y - x):.3g} at the witness", probe.export_point(y)
    )


@ignore_float_errors
def check_minty(
    operator: Any,
    x: Tree,
    *,
    domain: Any = None,
    tol: float | None = None,
    args: Any = (),
    rng: Any = 0,
) -> Verdict:
    """Decide whether <V(y), y - x> >= 0 for every y in the domain, for a continuous V.

    Only an `Affine` operator can be shown to pass. Any other is searched within 100 max(|x|, 1) of
    x, and is undecided if no witness is found.

    Args:
        operator: V, as for `solve`.
        x: The point to check.
        domain: The set X. None is the whole space.
        tol: The relative tolerance, as for `check_stampacchia`.
        args: Extra arguments for the operator.
        rng: A seed or NumPy generator for the search.

    Returns:
        The verdict. Its witness is a y with <V(y), y - x> < 0.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.check_minty(hs.Affine([[1]], [-3]), [3]).holds
        True
        >>> hs.analysis.check_minty(lambda x: x**3 - x, [1]).holds
        False
    """
    probe = Probe(operator, x, args=args, domain=domain, rng=rng)
    x, tol = probe.projected_x, _resolve_tolerance(probe, tol)

    def build_refutation(y: Array) -> Verdict:
        product = probe.evaluate_operator(y) @ (y - x)
        return Verdict(
            False, f"<V(y), y - x> = {product:.3g} at the witness", probe.export_point(y)
        )

    if not (stampacchia_check := decide_stampacchia(probe, tol)):
        displacement = probe.pack_point("witness", stampacchia_check.witness) - x
        # By continuity, the Stampacchia witness is a Minty witness once it is close enough to x.
        for fraction in WITNESS_FRACTIONS:
            y = probe.project(x + fraction * displacement)
            if probe.evaluate_operator(y) @ (y - x) < 0:
                return build_refutation(y)
        return stampacchia_check
    eigenpair = bound_domain_curvature(probe)
    if eigenpair and eigenpair[0] >= 0:
        return Verdict(True, "x is a Stampacchia solution, and V is monotone")
    is_bounded = estimate_extent(probe) < math.inf
    radii = [probe.sampling_radius, None] if is_bounded else probe.sampling_radius * MINTY_RADII
    for radius in radii:
        region = RestrictedDomain(probe, x, radius)
        y, lower, upper = compute_error_bounds(probe, region, eigenpair)
        # Allow for the error that the Stampacchia check has already accepted in x.
        allowed_error = 2 * max(0.0, probe.operator_value @ (x - y))
        allowed_error += tol * norm(probe.evaluate_operator(y) - probe.operator_value) * norm(y - x)
        allowed_error += 100 * probe.relative_error * norm(probe.operator_value) * norm([x, y])
        if lower > allowed_error:
            return build_refutation(y)
    if eigenpair and is_bounded and upper <= tol * -eigenpair[0] * region.radius * probe.x_scale:
        return Verdict(True, "the restricted error on the whole domain is zero")
    return Verdict(None, "x is a Stampacchia solution, and a search found no witness")


def _resolve_tolerance(probe: Probe, tol: float | None) -> float:
    if tol is not None:
        return checks.require_positive("tol", tol)
    return 1e-6 if probe.eps < 1e-10 else 1e-3
