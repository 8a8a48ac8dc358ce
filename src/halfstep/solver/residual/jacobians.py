"""V's Jacobian for an error estimate, with the relative accuracy of its entries."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from ...backend import MAX_GATHERED_SIZE, Array, Scalar, is_sharded, to_numpy
from ...linalg import (
    LinearSolver,
    build_nonzero_probe,
    has_finite_entries,
    is_matrix_free,
    is_sparse,
    select_storage,
)
from ..newton.jacobian import MAX_DENSE_SIZE, JacobianEvaluator
from ..problem import Problem
from .scales import MAX_NONLINEARITY, LocalScales

FLOAT64_EPS = float(np.finfo(float).eps)
MAX_TRACED_SIZE = 1024  # unknowns, for a dense Jacobian in each member of a batch
MAX_MISMATCH = 10 * MAX_NONLINEARITY  # beyond it, finite differences replace a Jacobian
OBLIQUE_STEP_LOSS = 30  # of accuracy, when columns are fitted to steps that a projection has turned
CURVATURE_CALL_COUNT = 4  # at most, to choose the steps of the finite differences
PATTERN_MARGIN = 4  # times the differences' accuracy: a row's error that suggests a missing entry
CURVATURE_STEP = 0.1  # relative: long enough that rounding does not pass for curvature


class Jacobian(NamedTuple):
    matrix: Any
    accuracy: Scalar = 0.0  # beyond rounding
    steps: Array = None  # of its finite differences; zero for the columns that were left out
    x: Array = None  # where it was taken; None if it holds everywhere
    radius: float = math.inf  # the relative distance within which it is about as accurate
    mismatch: float = 0.0  # of the user's matrix with a finite difference, relative
    solver: LinearSolver | None = None  # an iterative one for `matrix`, in place of factorizations


def compute_eager_jacobian(
    problem: Problem, x: Array, value: Array, scales: LocalScales, sizes: Array, is_free: Array
) -> Jacobian | None:
    """All arrays are in float64 NumPy. Return None if the calls or the time do not suffice."""
    affine, evaluator = problem.source.affine, JacobianEvaluator(problem)
    if affine and (matrix := affine.get_host_matrix()) is not None:
        return Jacobian(select_storage(matrix))
    linear_step = float(scales.steps.min())
    matrix, cache = None, problem.source.sparsity
    is_colored = not problem.source.jacobian and evaluator.find_pattern(x) is not None
    if problem.source.jacobian:
        matrix = evaluator.evaluate_user_jacobian(x)
        if is_matrix_free(matrix):
            matrix = matrix @ np.eye(len(x))
    elif evaluator.use_autodiff and not is_colored and problem.counter.has_budget(1):
        matrix = evaluator.differentiate_operator(x)
    is_usable = matrix is not None and has_finite_entries(matrix)
    if is_usable and (mismatch := compute_mismatch(matrix, scales, np)) <= MAX_MISMATCH:
        radius = min(100 * problem.eps**0.5, linear_step)
        # The user's matrix may be regularized or approximate, which would hide a soft mode.
        mismatch = float(mismatch) if problem.source.jacobian else 0.0
        return Jacobian(matrix, problem.eps, None, x, radius, mismatch)
    free_count = int(is_free.sum())
    call_count = CURVATURE_CALL_COUNT + (0 if is_colored else free_count)
    if not problem.counter.has_budget(call_count) or (len(x) > MAX_DENSE_SIZE and not is_colored):
        return None

    # Long steps make the differences of an affine V as accurate as its values.
    rounding_error = problem.eps * (to_numpy(scales.row_sizes) + abs(value))
    long_steps = is_free * np.maximum(abs(x), np.linalg.norm(sizes))
    if _measure_nonlinearity(problem, x, value, long_steps, rounding_error) <= 4 * problem.eps:
        steps, accuracy, radius = long_steps, problem.eps, CURVATURE_STEP
    else:
        steps = is_free * sizes * CURVATURE_STEP
        curvature = _measure_nonlinearity(problem, x, value, steps, rounding_error) / CURVATURE_STEP
        step = min(CURVATURE_STEP, 4 * math.sqrt(problem.eps / max(curvature, problem.eps)))
        if linear_step < 0.5 * problem.eps ** (1 / 3):  # the scales needed a shorter step
            step = min(step, 0.1 * linear_step)
        step = max(step, 4 * problem.eps)
        steps, accuracy = is_free * sizes * step, problem.eps / step + curvature * step
        radius = min(100 * step, linear_step)
    if is_colored:
        matrix, lengths = evaluator.compute_sparse(x, value, steps, PATTERN_MARGIN * accuracy)
        # Autodiff is tested in each row, because V may stop gradients in a few only.
        is_autodiff = matrix is not None and lengths is None
        if is_autodiff and not compute_mismatch(matrix, scales, np) <= MAX_MISMATCH:
            evaluator.use_autodiff = False
            matrix, lengths = evaluator.compute_sparse(x, value, steps, PATTERN_MARGIN * accuracy)
        if matrix is not None:
            entries = matrix.data if is_sparse(matrix) else matrix
            entries[~np.isfinite(entries)] = 0
            steps = steps if lengths is None else np.where(lengths > 0, lengths, steps)
            # Dense rows from differences are fitted to this point's Newton step only.
            is_fitted = lengths is not None and len(cache.get_coloring().dense_rows) > 0
            return Jacobian(matrix, accuracy, steps, x, 0.0 if is_fitted else radius)
        if len(x) > MAX_DENSE_SIZE or not problem.counter.has_budget(free_count):
            return None
    matrix, lengths = evaluator.compute_differences(x, value, steps)
    steps = np.where(lengths > 0, lengths, steps)
    if not problem.bounds:  # the fit leaves rounding error where the Jacobian is zero
        changes = abs(matrix) * steps
        limits = OBLIQUE_STEP_LOSS * problem.eps * changes.max(axis=1, keepdims=True)
        matrix, steps = np.where(changes > limits, matrix, 0), steps / OBLIQUE_STEP_LOSS
    return Jacobian(np.where(np.isfinite(matrix), matrix, 0), accuracy, steps, x, radius)


def has_traced_jacobian(problem: Problem) -> bool:
    """Return whether autodiff gives a Jacobian, and one device can hold it without gathering."""
    x, functions = problem.x0, cast(Any, problem.functions)
    return bool(
        problem.backend.is_compiled
        and problem.size <= (MAX_GATHERED_SIZE if is_sharded((functions, x)) else MAX_TRACED_SIZE)
        and functions.operator.is_differentiable(x)
        and functions.prox.is_differentiable(x, 1.0)
    )


def compute_traced_jacobian(
    problem: Problem, x: Array, value: Array, scales: LocalScales, sizes: Array
) -> Jacobian:
    """Differentiate V, or take differences if it stops gradients inside."""
    backend: Any = problem.backend
    xp, operator = backend.xp, problem.functions.operator
    # On the bound 0, a power such as sqrt(x) has an infinite slope, which would spoil its row.
    offset = xp.where(x == 0, xp.sign(value), 0) * (sizes * math.sqrt(backend.tiny))
    _, jvp, _ = backend.linearize_function(lambda x: (operator(x), None), x + offset)
    matrix = backend.build_matrix(jvp, problem.size)
    matrix = xp.where(xp.isfinite(matrix), matrix, 0)
    problem.counter.add_calls()

    def take_differences() -> tuple[Array, Scalar]:
        steps = xp.where(value > 0, -1, 1) * sizes * problem.eps**0.5
        problem.counter.add_calls(problem.size)
        changes = backend.build_matrix(
            lambda unit: operator(problem.project(x + steps * unit).x) - value, problem.size
        )
        return xp.where(xp.isfinite(changes), changes, 0) / steps, problem.eps**0.5

    is_wrong = ~(compute_mismatch(matrix, scales, xp) <= MAX_MISMATCH)
    is_wrong &= problem.counter.has_call_budget(problem.size)
    return Jacobian(*problem.counter.run_if(backend, is_wrong, take_differences, (matrix, 0.0)))


def compute_mismatch(matrix: Any, scales: LocalScales, xp: Any) -> Scalar:
    """Return the largest relative error of a row, in predicting the scales' finite difference."""
    displacement, change, sizes, steps = (
        to_numpy(array) if xp is np else array
        for array in (scales.displacement, scales.value_change, scales.row_sizes, scales.steps)
    )
    terms = abs(matrix) @ abs(displacement) + abs(change)
    is_tested = (sizes * steps != 0) & (terms != 0)
    errors = abs(matrix @ displacement - change) / xp.where(is_tested, terms, 1)
    return xp.where(is_tested, errors, 0).max()


def _measure_nonlinearity(
    problem: Problem, x: Array, value: Array, steps: Array, rounding_error: Array
) -> float:
    """Return the second difference across the steps, relative to the first. It costs two calls."""
    operator, project, _ = problem.get_float64_functions()
    end = project(x + steps * np.where(x < 0, -0.5, 0.5) * abs(build_nonzero_probe(len(x))), 0.0)
    middle = to_numpy(problem.backend.asarray((x + end) / 2)).astype(float)
    full, half = operator(end) - value, operator(middle) - value
    sizes = abs(full) + rounding_error / problem.eps + problem.backend.tiny
    ratio = float(np.linalg.norm((full - 2 * half) / sizes) / math.sqrt(len(x)))
    return ratio if ratio < math.inf else 1.0
