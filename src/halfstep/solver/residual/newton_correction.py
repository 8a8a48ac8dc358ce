"""Estimate the error of x by a Newton correction on the active face, from an explicit Jacobian.

An eager solve does this in float64, in NumPy or on its accelerator. A traced one keeps its dtype.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...backend import NUMPY_BACKEND, Array, Backend, Scalar, get_backend, to_numpy
from ...backend.segments import compute_block_means
from ...linalg import (
    add_diagonal,
    build_probe_vector,
    compute_ruiz_scaling,
    equilibrate_matrix,
    extract_block,
    is_sparse,
    solve_least_squares,
)
from ...sets.derivative import ProxDerivative
from ..loop import Point
from ..newton.model import ProxMap
from ..newton.model_solver import build_model, solve_model
from ..newton.proposals import build_prox_map
from ..problem import Problem
from .jacobians import FLOAT64_EPS, Jacobian

MAX_NULL_ACCURACY = 1e-8  # up to which a doubtful singular value may count as zero
PROXIMAL_WEIGHT = 1e-9  # above the regularization of the linear solves, and below any tolerance
NOISE_PROBE_COUNT = 3  # samples of the rounding error; one alone is too often nearly zero
MAX_NOISE_RATIO = 4  # of a residual that rounding explains, to the modelled rounding error


class Linearization(NamedTuple):
    """The point, in the arrays of the correction."""

    x: Array
    operator_value: Array
    residual: Array  # signed, on a box
    sizes: Array  # the entries' magnitudes, none of them zero
    is_free: Array  # on a box: the entries that no bound holds firmly
    value_noise: Array  # V's error beyond rounding
    eps: float  # of `operator_value`
    is_far_out: Scalar  # whether V's terms at x are far larger than its scale
    rounded_zero: Scalar  # see `Accuracy.get_rounded_zero`


class Correction(NamedTuple):
    step: Array  # to the estimated nearest solution, up to the signs of its entries
    noise: Array  # the error in each entry of x that rounding in V causes
    typical_sizes: Array  # of the entries that each one is coupled to
    is_singular: Scalar  # whether the solutions are not isolated, as far as J shows
    # Whether J's own error may hide a small singular value, with a residual above rounding.
    is_unresolved: Scalar
    point: Point  # the corrected one


def compute_correction(problem: Problem, site: Linearization, jacobian: Jacobian) -> Correction:
    backend = _get_backend(problem, site.x)
    xp, J, x = backend.xp, jacobian.matrix, site.x
    # Rounding errors of a row's terms add up like random ones.
    magnitudes, largest = abs(J), problem.backend.tiny
    term_sums = magnitudes @ abs(x)
    value_noise = site.eps * (term_sums / _count_terms(J, xp) + abs(site.operator_value))
    value_noise = value_noise + site.value_noise + largest * problem.eps
    if not problem.bounds:
        return _correct_on_set(problem, backend, site, jacobian, value_noise)

    if backend is not NUMPY_BACKEND:
        is_free, identity = site.is_free, xp.eye(len(x), dtype=x.dtype, device=backend.device)
        system = xp.where(is_free & is_free[:, None], J, identity)
        noise = xp.where(is_free, value_noise, 0)
        step, *rest = _solve_system(problem, system, site.residual, noise, x, jacobian, site.eps)
        step = xp.where(is_free, step, 0)  # an SVD's rounding must not move an entry off its bound
        point = problem.project(problem.backend.asarray(x - step))
        return Correction._make((step, *rest, point))
    indices, arrays = np.flatnonzero(site.is_free), np.zeros((3, len(x)))
    if not len(indices):
        point = problem.project(problem.backend.asarray(x))
        return Correction(arrays[0], arrays[1], arrays[2], False, False, point)
    system = extract_block(J, indices)
    if jacobian.solver:
        jacobian = jacobian._replace(solver=jacobian.solver.restrict_to_block(indices))
    if jacobian.steps is not None:
        jacobian = jacobian._replace(steps=jacobian.steps[indices])
    rhs, noise = site.residual[indices], value_noise[indices]
    is_zero = ~site.is_free | (abs(x) <= site.rounded_zero)
    slack = (magnitudes @ (is_zero * site.rounded_zero))[indices]
    solution = _solve_system(
        problem, system, rhs, noise, x[indices], jacobian, site.eps, slack=slack
    )
    arrays[:, indices], (is_singular, is_unresolved) = solution[:3], solution[3:]
    corrected = x - arrays[0]
    lower, upper = (to_numpy(bound) for bound in problem.bounds)
    if is_singular and site.is_far_out:
        # Rounding grows with x, so move to a solution nearer the origin.
        everything = np.arange(len(x))
        if jacobian.steps is not None:
            everything, J = indices, system
        corrected[everything] = _solve_on_box(problem, J, site, everything, PROXIMAL_WEIGHT)
    elif jacobian.solver:
        pass  # J is positive definite, so a smaller face is only stiffer
    elif crosses_bound(x, arrays[0], arrays[1], lower, upper):
        corrected[indices] = _solve_on_box(problem, system, site, indices)
        if not is_singular:  # on the face that the step reaches, J may be far softer
            arrays[0] = np.maximum(abs(arrays[0]), abs(x - corrected))
    point = problem.project(problem.backend.asarray(corrected))
    return Correction(arrays[0], arrays[1], arrays[2], is_singular, is_unresolved, point)


def crosses_bound(x: Array, step: Array, noise: Array, lower: Array, upper: Array) -> bool:
    """Return whether x - step leaves the box by more than a small part of the step."""
    margin = 0.01 * abs(step).max() + MAX_NOISE_RATIO * noise.min()
    return bool(((lower - (x - step) > margin) | ((x - step) - upper > margin)).any())


def _get_backend(problem: Problem, x: Array) -> Backend:
    if problem.backend.is_compiled:
        return problem.backend
    return NUMPY_BACKEND if isinstance(x, np.ndarray) else get_backend("x", [x])


def _count_terms(J: Any, xp: Any) -> Array:
    """Return the square root of the number of terms in each row."""
    counts = np.diff(J.indptr) if is_sparse(J) else (J != 0).sum(axis=1, dtype=J.dtype)
    return xp.sqrt(xp.astype(counts + (counts == 0), J.dtype))


def _solve_system(
    problem: Problem,
    matrix: Any,
    rhs: Array,
    noise: Array,
    x: Array,
    jacobian: Jacobian,
    eps: float,
    scaling: Array = None,
    terms: Any = None,
    slack: Array = 0.0,
) -> tuple[Array, Array, Array, Scalar, Scalar]:
    """Return the first five fields of a `Correction`, for the system matrix @ step = rhs."""
    backend = _get_backend(problem, x)
    xp, norm = backend.xp, backend.safe_norm
    # On a set the system is already in the units of x.
    symmetric = compute_ruiz_scaling(matrix, None, backend) if scaling is None else scaling
    scaled, row_factors, column_factors = equilibrate_matrix(backend, matrix, symmetric, terms)
    # On a grid, one probe excites many smooth modes, and each further one costs a whole solve.
    probe_count = 1 if jacobian.solver else NOISE_PROBE_COUNT
    probes = np.stack([build_probe_vector(len(x), k) for k in range(probe_count)], axis=1)
    rhs, noise, probes = row_factors * rhs, row_factors * noise, backend.asarray(probes)
    columns = xp.concat([rhs[:, None], noise[:, None] * probes], axis=1)
    accuracy = worst_accuracy = jacobian.accuracy + (eps if backend.is_compiled else FLOAT64_EPS)
    if jacobian.steps is not None:  # a small entry has a short step, which magnifies rounding
        steps = np.where(jacobian.steps > 0, jacobian.steps, math.inf)
        worst_accuracy = max(accuracy, norm(noise) * (column_factors / steps).max())
        accuracy = max(accuracy, min(worst_accuracy, MAX_NULL_ACCURACY))
    worst_accuracy = worst_accuracy + jacobian.mismatch
    solve = jacobian.solver.factorize_matrix(matrix) if jacobian.solver else None
    solve_scaled = solve and (lambda column: solve(column / row_factors) / column_factors)
    solutions, inverse_norm, is_singular = solve_least_squares(
        backend, scaled, columns, accuracy, solve_scaled
    )
    # What no step removes must be rounding error of the same rows, however large that of others.
    unsolved = columns - scaled @ solutions
    remainders = xp.sqrt((unsolved**2).sum(axis=0))
    remainder = norm(xp.where(abs(unsolved[:, 0]) > row_factors * slack, unsolved[:, 0], 0))
    remainder_noise = norm(remainders[1:]) + accuracy * (norm(solutions[:, 0]) + norm(rhs))
    remainder_noise = remainder_noise * (problem.eps / eps) + problem.eps * noise.min()
    is_inconsistent = is_singular & (remainder > MAX_NOISE_RATIO * remainder_noise)
    solutions = column_factors[:, None] * solutions
    typical = xp.minimum(symmetric * (norm(x / symmetric) / math.sqrt(len(x))), abs(x).max())
    # A factorization leaves errors of the size of the whole scaled vector, in any entry.
    noise_norm = norm(noise) * (problem.eps / eps) + problem.eps * norm(x / symmetric)
    is_above_noise = norm(rhs) > MAX_NOISE_RATIO * noise_norm
    is_unresolved = (is_singular | (inverse_norm * worst_accuracy > 0.1)) & is_above_noise
    is_unresolved |= is_inconsistent
    x_noise = abs(solutions[:, 1:]).sum(axis=1) / probe_count
    return solutions[:, 0], x_noise, typical, is_singular, is_unresolved


def _solve_on_box(
    problem: Problem, system: Any, site: Linearization, indices: Array, weight: float = 0.0
) -> Array:
    """Solve the linear model with its bounds, and a pull of this weight toward the origin."""
    lower, upper = (bound[indices] for bound in build_prox_map(problem).bounds or ())
    x, blocks = site.x[indices], np.arange(len(indices))
    # In terms of the step, so that rounding is relative to it and not to x.
    bounds = lower - x, upper - x
    prox_map = ProxMap(lambda step, _: np.clip(step, *bounds), bounds, lambda: blocks, 0.0)
    value, scaling = site.operator_value[indices], compute_ruiz_scaling(system, blocks)
    system, value = add_diagonal(system, weight / scaling**2), value + weight * x / scaling**2
    model = build_model(system, value, prox_map, lambda: None)
    best = prox_map.build_trial(0 * x, value, model.scaling)
    for trial in solve_model(model, best, 0.0, 0):
        best = min(best, trial, key=lambda trial: trial.residual_norm)
        if not problem.counter.has_budget(0):
            break
    step = prox_map.build_proposal(best, model.scaling).x
    return np.where(step <= bounds[0], lower, np.where(step >= bounds[1], upper, x + step))


def _correct_on_set(
    problem: Problem, backend: Backend, site: Linearization, jacobian: Jacobian, value_noise: Array
) -> Correction:
    """Linearize x - prox(x - step_sizes * V(x)), whose Jacobian is I - G + G step_sizes J."""
    xp, J, (x, value), blocks = backend.xp, jacobian.matrix, site[:2], problem.block_indices
    has_slope = compute_block_means(abs(J) @ xp.ones_like(x), blocks) > 0
    flat_steps = compute_block_means(site.sizes, blocks) / compute_block_means(abs(value), blocks)
    flat_steps = xp.where(flat_steps < math.inf, flat_steps * problem.eps**-0.25, 1)
    step_sizes = xp.where(has_slope, compute_ruiz_scaling(J, blocks, backend) ** 2, flat_steps)
    prox_input = x - step_sizes * value
    prox: Any = build_prox_map(problem).prox if backend is NUMPY_BACKEND else None
    if backend.is_compiled:
        metric_prox, traced = problem.get_metric_prox(backend), backend
        prox = lambda u, step_sizes: metric_prox(u, problem.to_metric(step_sizes))  # noqa: E731
        _, jvp, _ = traced.linearize_function(lambda u: (prox(u, step_sizes), None), prox_input)  # type: ignore[attr-defined]
        G, prox_accuracy = backend.build_matrix(jvp, len(x)), 0.0
        G = xp.where(xp.isfinite(G), G, 0)
        normal_part, tangent_part = xp.eye(len(x), dtype=x.dtype) - G, G @ (step_sizes[:, None] * J)
    else:
        derivative = ProxDerivative(blocks, problem.source.layout.eps)
        G, prox_accuracy = derivative.compute_accurately(lambda u: prox(u, step_sizes), prox_input)
        scaled = J.multiply(step_sizes[:, None]) if is_sparse(J) else step_sizes[:, None] * J
        normal_part, tangent_part = add_diagonal(-G, np.ones(len(x))), G @ scaled
    prox_noise = (
        2 * problem.backend.eps * (abs(G) @ abs(prox_input) + compute_block_means(abs(x), blocks))
    )
    # Where the prox is the identity, its rounding would hide a soft row beside a stiff one.
    image = prox(prox_input, step_sizes)
    is_interior = (image == prox_input) & (abs(normal_part) @ xp.ones_like(x) == 0)
    residual = xp.where(is_interior, step_sizes * value, x - image)
    noise = abs(G) @ (step_sizes * value_noise) + xp.where(is_interior, 0, prox_noise)
    jacobian = jacobian._replace(accuracy=jacobian.accuracy + prox_accuracy)
    solution = _solve_system(
        problem,
        tangent_part + normal_part,
        residual,
        noise,
        x,
        jacobian,
        problem.eps,
        xp.sqrt(step_sizes),
        abs(tangent_part) + abs(normal_part),
    )
    step = solution[0]
    prox_input = (x - step) - step_sizes * (value - J @ step)
    arrays = map(problem.backend.asarray, (prox(prox_input, step_sizes), prox_input, step_sizes))
    return Correction(*solution, Point(*arrays, math.inf))  # type: ignore[call-arg]
