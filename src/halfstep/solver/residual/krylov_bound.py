"""Estimate the norm of J's inverse on the active face, by GMRES on a probe vector.

The residual alone cannot take the probe's place: a small singular value may hide its error from
the residual, but leaves its component of the probe unsolved. Their sum gives two chances.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backend import Array, Scalar
from ...linalg import estimate_inverse_norm, extract_block, is_sparse
from ..algorithms.anderson import choose_memory_size
from ..problem import Problem
from .measurement import Measurement
from .scales import LocalScales, build_unit_probe

# The unsolved norm of a probe with entries of about 1. An isolated small singular value is missed
# with about this probability. The strict goal is pursued while that takes few calls.
PROBE_GOAL, STRICT_PROBE_GOAL, STRICT_CALL_COUNT = 0.05, 1e-3, 20
MAX_STRICT_SIZE = 100  # in a small problem, an isolated singular value is common
SINGULAR_LIMIT = 0.1  # of the inverse's norm times the relative error of a product
# A start has few calls. This much of the probe may remain if J is well conditioned on the Krylov
# space, which it is not once GMRES begins to stagnate on a small singular value.
START_RTOL, MAX_START_INVERSE_NORM = 0.3, 5


class KrylovBound(NamedTuple):
    inverse_norm: Scalar  # in the scaled variables; a lower bound unless `has_converged`
    has_converged: Scalar
    is_singular: Scalar  # as far as finite differences can tell


def estimate_krylov_bound(
    problem: Problem,
    measurement: Measurement,
    scales: LocalScales,
    factors: Array,
    sizes: Array,
    max_call_count: Scalar,
    is_start: bool = False,
) -> KrylovBound:
    """`factors` scale the variables, and `sizes` are the entries' magnitudes, none of them zero."""
    backend, norm, (x, *_, value) = problem.backend, problem.norm, measurement.point
    xp, calls = backend.xp, problem.counter.calls
    operator = problem.functions.operator if backend.is_compiled else problem.evaluate
    slope = backend.safe_divide(
        norm(factors * scales.value_change), norm(scales.displacement / factors)
    )
    step_size = backend.safe_divide(
        problem.eps**-0.25 * norm(sizes / factors), norm(factors * value)
    )
    step_size = backend.select(
        (slope > 0) & (slope < math.inf), backend.safe_divide(1.0, slope), step_size
    )
    step_size = backend.select(step_size < math.inf, step_size, 1.0)
    relative_step = backend.minimum(problem.eps**0.4, problem.to_scalar(scales.steps.min()))
    step = relative_step * norm(sizes / factors) / math.sqrt(problem.size)

    if problem.bounds:
        lower, upper = problem.bounds
        is_free = ((measurement.entries != 0) | (value == 0)) & (upper - lower > 2 * step * factors)
        # Differences are taken far enough inside the box that no bound shortens them.
        inside = xp.minimum(xp.maximum(x, lower + step * factors), upper - step * factors)
        base, residual = xp.where(is_free, inside, x), measurement.entries
        is_shifted = problem.to_scalar((base != x).any(), bool)
        value = backend.cond(is_shifted, lambda: operator(base), lambda: value)
        calls, max_call_count = calls + is_shifted, max_call_count - is_shifted
        move: Callable[[Array], Array] = lambda perturbation: perturbation  # noqa: E731
    else:
        prox, metric = problem.get_metric_prox(backend), problem.to_metric(step_size * factors**2)
        prox_input = x - step_size * factors**2 * value
        image, base, is_free = prox(prox_input, metric), x, x == x
        residual = (x - image) / factors**2

        def move(perturbation: Array) -> Array:
            return prox(prox_input + perturbation, metric) - image

    def apply_normal_map(vector: Array) -> Array:
        length = step / (problem.to_scalar(abs(vector).max()) + backend.tiny)
        perturbation = (length * factors) * vector
        displacement = move(perturbation)
        change = operator(problem.project(base + displacement).x) - value
        product = (perturbation - displacement) / factors + step_size * factors * change
        return xp.where(is_free, product / length, 0)

    apply_matrix = _restrict_stored_matrix(problem, is_free, factors, step_size) or apply_normal_map
    probe = xp.where(is_free, build_unit_probe(problem), 0)
    residual, probe_norm = xp.where(is_free, factors * residual, 0), norm(probe)
    weight = backend.safe_divide(probe_norm, norm(residual))
    probe = probe + backend.select(weight < math.inf, weight, 0.0) * residual
    goal, strict_goal = (
        backend.safe_divide(g, probe_norm) for g in (PROBE_GOAL, STRICT_PROBE_GOAL)
    )
    strict_call_count = STRICT_CALL_COUNT if is_start or problem.size <= MAX_STRICT_SIZE else 0
    inverse_norm, unsolved, count = estimate_inverse_norm(
        backend,
        apply_matrix,
        probe,
        lambda count: backend.select(count < strict_call_count, strict_goal, goal),
        choose_memory_size(problem.size, None),
        max_call_count,
    )
    problem.counter.calls = calls + count
    is_singular = inverse_norm * problem.eps / relative_step > SINGULAR_LIMIT
    has_converged = unsolved <= goal
    if is_start:
        has_converged |= unsolved <= START_RTOL and inverse_norm <= MAX_START_INVERSE_NORM
    return KrylovBound(step_size * inverse_norm, has_converged, is_singular)


def _restrict_stored_matrix(
    problem: Problem, is_free: Array, factors: Array, step_size: Scalar
) -> Callable[[Array], Array] | None:
    """On a box, the free block of a stored `Affine` gives the same products more cheaply."""
    if problem.backend.xp is not np or not (problem.bounds and problem.source.affine):
        return None
    matrix, indices = problem.source.affine.M, np.flatnonzero(is_free)
    if not (type(matrix) is np.ndarray or is_sparse(matrix)) or matrix.dtype != problem.x0.dtype:
        return None
    block = extract_block(matrix, indices)
    factors = factors[indices]

    def apply_block(vector: Array) -> Array:
        product = np.zeros_like(vector)
        product[indices] = step_size * factors * (block @ (factors * vector[indices]))
        return product

    return apply_block
