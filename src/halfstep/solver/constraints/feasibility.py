"""Certify that constraints are infeasible, by solving the least-violation problem."""

import math
from collections.abc import Callable
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...backend import Array, Tree, to_numpy
from ...linalg import compute_ruiz_scaling, scale_symmetrically
from ...operators import Affine
from ...sets import Box
from ..building import ProblemStatement
from ..problem import Problem
from ..result import Result
from ..status import Status
from .lagrangian import Lagrangian
from .nonlinear_rows import generate_nearby_points
from .rows import PlayerConstraint

TOL_EXPONENT = 0.7  # of eps: a smaller residual certifies a larger distance to any feasible point
DISTANCE_EXPONENT = 0.25  # of 1 / eps: a relative distance that counts as infinite
CONVEXITY_MARGIN = 0.999  # allows for the error in the least violation


class _LeastViolationOperator(Affine):
    """Marks the least-violation problem, which is always feasible and so needs no test."""


def build_feasibility_test(
    problem: Problem, lagrangian: Lagrangian | None, solve: Callable[..., Result]
) -> Callable[..., bool | None]:
    """Return is_infeasible(x, **limits), which returns None if the limits prevent a decision."""

    def test_infeasibility(x: Array, **limits: Any) -> bool | None:
        if lagrangian:
            point = problem.source.export_point(x)[0]
            convex = _select_convex_constraints(lagrangian)
            return bool(convex) and _is_infeasible(
                _normalize_rows(lagrangian, convex, point), point, solve, **limits
            )
        sign_conditions = _build_sign_conditions(problem)
        return bool(sign_conditions) and _is_infeasible(
            sign_conditions, np.zeros(len(x)), solve, **limits
        )

    return test_infeasibility


def _select_convex_constraints(lagrangian: Lagrangian) -> list[Any]:
    """A solution meets every player's own constraints, of which the linear ones are convex in x."""
    return [
        entry.constraint if isinstance(entry, PlayerConstraint) else entry
        for entry in lagrangian.constraints
        if not isinstance(entry, PlayerConstraint) or hasattr(entry.constraint, "A")
    ]


def _normalize_rows(original: Lagrangian, constraints: list[Any], point: Tree) -> Lagrangian:
    """Weight the rows so that a violation is about the distance to the row's boundary."""
    statement = ProblemStatement(None, point, domain=original.original.domain)  # no penalty
    lagrangian, backend = Lagrangian(statement, constraints), original.layout.backend
    row_norms = lagrangian.compute_row_norms()
    if np.isnan(row_norms).any():
        x = original.layout.pack("x", point)
        secants = [
            abs(
                to_numpy(lagrangian.evaluate_constraints(near) - lagrangian.evaluate_constraints(x))
            )
            / backend.norm(near - x)
            for near in islice(generate_nearby_points(x, lagrangian.geometry, backend), 2)
        ]
        row_norms = np.where(np.isnan(row_norms), np.fmax(*secants), row_norms)
    is_usable = (row_norms > 0) & (row_norms < np.inf)
    return lagrangian.with_weights(1 / np.where(is_usable, row_norms, 1))


def _is_infeasible(
    lagrangian: Any, x: Tree, solve: Callable[..., Result], **limits: Any
) -> bool | None:
    """Return whether the constraints and the domain have no common point; None if undecided.

    The least |max(g, 0)|^2 / 2 over the domain is found with y = max(g(x), 0) as a variable. If r
    is the residual there, convexity puts every feasible point at least y . g(x) / r away from x.
    """
    layout, backend = lagrangian.layout, lagrangian.layout.backend
    if lagrangian.size == 0:
        return False  # every bound is infinite, and the domain is not empty
    if not lagrangian.geometry.is_set:
        return False  # a custom prox may bias x away from the least violation

    def evaluate_least_violation(z: Tree) -> Tree:
        vjp, constraint_values = lagrangian.evaluate_coupling(layout.pack("x", z[0]), z[1])
        return layout.unpack(vjp), z[1] - constraint_values

    operator: Any = evaluate_least_violation
    if backend.xp is np and lagrangian.build_matrix() is not None:
        from scipy import sparse

        M = lagrangian.build_kkt_matrix(sparse.csr_array((layout.size,) * 2), dual_diagonal=1.0)
        operator = _LeastViolationOperator(
            M, np.concatenate([np.zeros(layout.size), lagrangian.get_limits()])
        )
    start = x, backend.zeros(lagrangian.size)
    result = solve(
        operator, start, domain=lagrangian.domain, tol=layout.eps**TOL_EXPONENT, **limits
    )
    if not (result.success or result.status is Status.STALLED):
        return None
    nearest, y = layout.pack("x", result.x[0]), result.x[1]
    vjp, constraint_values = lagrangian.evaluate_coupling(nearest, y)
    size = max(backend.norm(nearest), backend.norm(y))
    residual = result.residual + layout.eps * (size + backend.norm(vjp))
    violation = backend.dot(y, constraint_values)
    min_ratio = layout.eps**-DISTANCE_EXPONENT
    if not violation > min_ratio * size * residual:
        # The rounding error of a large x may be all that prevents the proof.
        if violation > min_ratio * backend.norm(y) * residual and layout.pack("x", x).any():
            return _is_infeasible(lagrangian, layout.unpack(0 * nearest), solve, **limits)
        return False
    # The argument fails for a g that is not convex, such as one at its maximum.
    nearby_points = generate_nearby_points(nearest, lagrangian.geometry, backend)
    return not any(
        backend.dot(y, lagrangian.evaluate_constraints(p)) < CONVEXITY_MARGIN * violation
        for p in nearby_points
    )


def _build_sign_conditions(problem: Problem) -> Lagrangian | None:
    """Return what every solution on a box must satisfy, if V is an explicit Mx + q.

    V_i >= 0 where x_i has no upper bound, and V_i <= 0 where it has no lower bound.
    """
    affine, bounds = problem.source.affine, problem.bounds
    if isinstance(affine, _LeastViolationOperator) or not (affine and bounds):
        return None
    if (M := affine.get_host_matrix()) is None:
        return None
    q, lower, upper = (
        np.broadcast_to(to_numpy(array).astype(float), affine.size) for array in (affine.q, *bounds)
    )
    # After Ruiz scaling, violations and distances are comparable in any units.
    scaling = compute_ruiz_scaling(M, np.arange(affine.size))
    row_lower = np.where(upper == math.inf, -q * scaling, -math.inf)
    row_upper = np.where(lower == -math.inf, -q * scaling, math.inf)
    box = ProblemStatement(
        None, np.zeros(affine.size), domain=Box(lower / scaling, upper / scaling)
    )
    return Lagrangian(
        box, [SimpleNamespace(A=scale_symmetrically(M, scaling), lb=row_lower, ub=row_upper)]
    )
