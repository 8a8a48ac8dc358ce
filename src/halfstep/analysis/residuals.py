"""Measures of error that need V at one point, or not at all."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.linalg import norm

from .. import checks
from ..backend import Tree, build_layout
from ..sets import resolve_domain
from .hull import compute_block_norms
from .probe import Probe, ignore_float_errors, require_finite
from .restricted_domain import RestrictedDomain

STEP_RATIO = 10  # between the steps that estimate a tangent residual
MAX_STEP_COUNT = 50
PROX_ERROR_EXPONENT = 0.77  # of eps: the relative error allowed in a prox
MIN_STEP_EXPONENT = 0.65  # of eps: an iterative projection cannot resolve a shorter relative step


@ignore_float_errors
def natural_residual(
    operator: Any,
    x: Tree,
    *,
    step_size: float = 1.0,
    domain: Any = None,
    penalty: Any = None,
    args: Any = (),
) -> float:
    """Compute |x - Π(x - step_size V(x))|, where Π is the projection or prox.

    Args:
        operator: V, as for `solve`.
        x: The point to evaluate.
        step_size: A positive number.
        domain: The set X. None is the whole space.
        penalty: A convex term that is handled by its prox.
        args: Extra arguments for the operator.

    Returns:
        The natural residual, which is zero exactly at solutions.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.natural_residual(lambda x: x - 3, [0.5], domain=hs.Box(0, 1))
        0.5
    """
    step = checks.require_positive("step_size", step_size)
    probe = Probe(operator, x, args=args, domain=domain, penalty=penalty)
    operator_value = require_finite("the operator's value at x", probe.evaluate_operator(probe.x))
    return float(norm(probe.x - probe.prox(probe.x - step * operator_value, step)))


@ignore_float_errors
def tangent_residual(
    operator: Any, x: Tree, *, domain: Any = None, penalty: Any = None, args: Any = ()
) -> float:
    """Compute the length of the shortest vector in V(x) + N(x), for the normal cone N.

    This is what `Result.residual` bounds. It is exact to rounding on polyhedra, and has five or
    six digits on a curved boundary in float64.

    Args:
        operator: V, as for `solve`.
        x: The point to evaluate.
        domain: The set X. None is the whole space.
        penalty: A convex term, whose subgradients are added to N(x).
        args: Extra arguments for the operator.

    Returns:
        The tangent residual, or infinity if x is outside the domain.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.tangent_residual(lambda x: x - 3, [0.5], domain=hs.Box(0, 1))
        2.5
        >>> hs.analysis.tangent_residual(lambda x: x - 3, [1], domain=hs.Box(0, 1))
        0.0
    """
    probe = Probe(operator, x, args=args, domain=domain, penalty=penalty)
    return compute_tangent_residual(probe) if probe.is_feasible else math.inf


def compute_tangent_residual(probe: Probe) -> float:
    """Return the tangent residual at the point of the domain nearest x."""
    x, operator_value = probe.projected_x, probe.operator_value
    if (box_residual := probe.compute_box_residual(x, operator_value)) is not None:
        return box_residual
    # The natural residual divided by its step increases to the tangent residual as the step
    # decreases, until rounding error dominates. Each block keeps its largest lower bound's ratio.
    blocks, scales = probe.block_indices, probe.block_scales
    value_norms = compute_block_norms(operator_value, blocks)
    steps = scales / np.where(value_norms > 0, value_norms, 1)
    best_lower_bounds, residuals = np.full(probe.n, -math.inf), np.zeros(probe.n)
    is_searching = np.ones(probe.n, bool)
    for _ in range(MAX_STEP_COUNT):
        displacement = x - probe.prox(x - steps * operator_value, steps)
        lengths = compute_block_norms(displacement, blocks)
        lower_bounds = (lengths - probe.eps**PROX_ERROR_EXPONENT * scales) / steps
        is_better = is_searching & (lower_bounds > best_lower_bounds)
        best_lower_bounds[is_better] = lower_bounds[is_better]
        residuals[is_better] = (displacement / steps)[is_better]
        steps = steps / STEP_RATIO
        next_lengths = steps * value_norms
        if not probe.is_set:  # a penalty may move x much further than the operator does
            next_lengths = np.maximum(next_lengths, lengths / STEP_RATIO)
        is_searching &= (lower_bounds > 0) & (next_lengths >= probe.eps**MIN_STEP_EXPONENT * scales)
        if not is_searching.any():
            break
    return float(norm(residuals))


@ignore_float_errors
def stampacchia_gap(
    operator: Any,
    x: Tree,
    *,
    radius: float | None = None,
    center: Tree = None,
    domain: Any = None,
    args: Any = (),
) -> float:
    """Compute the maximum of <V(x), x - y> over the y of the domain within `radius` of `center`.

    Args:
        operator: V, as for `solve`.
        x: The point to evaluate.
        radius: The radius of the ball of points y. A bounded domain needs none.
        center: The center of that ball, by default the origin.
        domain: The set X. None is the whole space.
        args: Extra arguments for the operator.

    Returns:
        The gap, which is zero at a solution inside the ball.

    Examples:
        >>> import halfstep as hs
        >>> round(hs.analysis.stampacchia_gap(lambda x: x - 3, [0.5], domain=hs.Box(0, 1)), 6)
        1.25
    """
    probe = Probe(operator, x, args=args, domain=domain)
    operator_value = require_finite("the operator's value at x", probe.evaluate_operator(probe.x))
    region = RestrictedDomain.from_arguments(probe, center, radius)
    maximizer, _ = region.maximize_linear(-operator_value)
    return float(operator_value @ (probe.x - maximizer))


def distance(x: Tree, solution: Any) -> float:
    """Compute the Euclidean distance from x to a point or a set.

    Args:
        x: A point, in any structure that `solve` accepts.
        solution: A point in the structure of x, a number for every entry, or a set such as
            `AffineSubspace(M, -q)`.

    Returns:
        The distance.

    Examples:
        >>> import halfstep as hs
        >>> hs.analysis.distance([3, 4], 0)
        5.0
        >>> hs.analysis.distance([3, 4], hs.Box(0, 3))
        1.0
    """
    layout, vector = build_layout("x", x)
    if callable(solution) or hasattr(solution, "prox"):
        nearest = resolve_domain(solution).bind(layout).prox(vector, layout.backend.tiny)
    elif isinstance(solution, Real):
        nearest = 0 * vector + float(solution)
    else:
        nearest = layout.pack("solution", solution)
    return float(norm(require_finite("x", vector) - require_finite("solution", nearest)))
