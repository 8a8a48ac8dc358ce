"""Solve an `.nl` model, and state the result in AMPL's terms."""

import re
import time
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...formats.ampl.complementarity import ComplementarityModel, format_names
from ...operators import Affine
from ...sets import Box
from ...solver import Result, Status, solve

# The first code of each range of AMPL's solve_result_num.
SOLVED, SOLVED_WITH_VIOLATIONS, INFEASIBLE, LIMIT, FAILURE = 0, 100, 200, 400, 500
LIMIT_STATUSES = Status.MAX_ITERATIONS, Status.MAX_CALLS, Status.MAX_TIME, Status.INTERRUPTED
DEFAULT_TOL = 1e-8
BOUND_MARGIN = 100  # times tol: how far outside its bounds an equation's variable may end
MIN_RELATIVE_SIZE = 1e-4  # of a typical variable: the size of one near zero, in a row's terms


class Solution(NamedTuple):
    x: Array  # all the file's variables
    result_code: int
    message: str


@np.errstate(all="ignore")
def solve_model(problem: ComplementarityModel, options: dict[str, Any]) -> Solution:
    tol, lower, upper = options.get("tol") or DEFAULT_TOL, problem.lower, problem.upper
    if not np.isfinite(values := problem.evaluate(problem.x0)).all():
        names = [problem.get_condition_name(k) for k in np.flatnonzero(~np.isfinite(values))]
        message = (
            f"non_finite. The model is undefined at the start, in {format_names(names)}. Give the "
            "variables initial values and bounds at which it is defined."
        )
        return Solution(_expand_finite(problem, problem.x0), FAILURE + Status.NON_FINITE, message)
    if not len(problem.x0):
        return _build_success(problem, problem.x0, tol, "All variables are fixed.")

    solver = _BoxSolver(problem, {"method": "newton"} | options)
    result = solver.solve_from(problem.x0, Box(lower, upper))
    is_blocked = _find_blocked_equations(problem, result.x)
    if is_blocked.any() and result.status not in (*LIMIT_STATUSES, Status.INFEASIBLE):
        bounded = result
        result = _release_equations(solver, bounded.x, is_blocked, tol)
        if result.success and not _is_within_bounds(problem, result.x, tol):
            names = [problem.get_condition_name(k) for k in np.flatnonzero(is_blocked)]
            is_outside = (result.x < lower) | (result.x > upper)
            outside = [problem.get_variable_name(k) for k in np.flatnonzero(is_outside)]
            message = (
                f"no solution was found within the bounds: {format_names(names)} cannot hold "
                f"there. The equations have a solution that violates the bounds of "
                f"{format_names(outside)}."
            )
            return Solution(_expand_finite(problem, bounded.x), FAILURE, message)

    z = result.x.clip(lower, upper)
    summary = f"{result.iterations} iterations, residual {result.residual:.2g}."
    if result.success:
        return _build_success(problem, z, tol, summary)
    result_code = (LIMIT if result.status in LIMIT_STATUSES else FAILURE) + result.status
    result_code = INFEASIBLE if result.status is Status.INFEASIBLE else result_code
    message = f"{result.status}. {summary} {_describe_failure(problem, result)}"
    return Solution(_expand_finite(problem, z), result_code, message)


class _BoxSolver:
    """Solves one model several times, under one set of limits."""

    def __init__(self, problem: ComplementarityModel, options: dict[str, Any]) -> None:
        self.problem, self._options = problem, options

    def solve_from(self, x0: Array, box: Box, signs: Array = 1.0) -> Result:
        """`signs` multiply the model's rows."""
        problem, options = self.problem.scale_rows(signs), self._options
        start_time = time.perf_counter()
        if problem.is_affine:
            zero = np.zeros(len(x0))
            operator = Affine(problem.compute_jacobian(zero), problem.evaluate(zero))
            result = solve(operator, x0, domain=box, **options)
        else:
            jacobian = problem.compute_jacobian
            result = solve(problem.evaluate, x0, domain=box, jacobian=jacobian, **options)
        used = {"max_time": time.perf_counter() - start_time, "max_iterations": result.iterations}
        used["max_calls"] = result.calls - 1
        remaining = {name: max(options[name] - used[name], 0) for name in used if name in options}
        self._options = options | remaining
        return result


def _find_blocked_equations(problem: ComplementarityModel, z: Array) -> Array:
    """An equation must hold even if its variable is on a bound, unlike a condition."""
    is_on_bound = (z <= problem.lower) | (z >= problem.upper)
    return problem.has_equation & is_on_bound & (problem.evaluate(z) != 0)


def _release_equations(solver: _BoxSolver, z: Array, is_blocked: Array, tol: float) -> Result:
    """Solve again from z, where the equations `is_blocked` do not hold.

    The first attempt has no bounds on the equations' variables. If it finds no solution within
    them, the second negates the blocked equations, which then push their variables inward.
    """
    problem = solver.problem
    lower, upper, has_equation = problem.lower, problem.upper, problem.has_equation
    box = Box(np.where(has_equation, -np.inf, lower), np.where(has_equation, np.inf, upper))
    unbounded = solver.solve_from(z, box)
    if unbounded.status in LIMIT_STATUSES or (
        unbounded.success and _is_within_bounds(problem, unbounded.x, tol)
    ):
        return unbounded
    negated = solver.solve_from(z, Box(lower, upper), np.where(is_blocked, -1.0, 1.0))
    is_solved = negated.success and not _find_blocked_equations(problem, negated.x).any()
    return negated if is_solved or negated.status is Status.INTERRUPTED else unbounded


def _is_within_bounds(problem: ComplementarityModel, point: Array, tol: float) -> bool:
    """Return whether clipping `point` to the bounds changes neither it nor any row noticeably."""
    z, rtol = point.clip(problem.lower, problem.upper), BOUND_MARGIN * tol
    typical_size = min(1, np.sqrt(np.mean(z**2)) or 1)
    magnitudes = np.maximum(abs(z), MIN_RELATIVE_SIZE * typical_size)
    term_sizes = abs(problem.compute_jacobian(z)) @ magnitudes
    is_near = abs(point - z) <= rtol * np.maximum(abs(z), typical_size)
    is_changed = abs(problem.evaluate(point) - problem.evaluate(z)) > rtol * term_sizes
    return bool(is_near.all() and not is_changed.any())


def _build_success(problem: ComplementarityModel, z: Array, tol: float, summary: str) -> Solution:
    x, message = problem.expand_point(z), f"converged. {summary}"
    if names := problem.find_violated_conditions(z, tol**0.5):
        message += (
            f" The solution violates {format_names(names)}, whose variable is fixed or on a bound "
            "that the condition does not state."
        )
    return Solution(x, SOLVED_WITH_VIOLATIONS if names else SOLVED, message)


def _expand_finite(problem: ComplementarityModel, z: Array) -> Array:
    return np.nan_to_num(problem.expand_point(z), posinf=0, neginf=0)


def _describe_failure(problem: ComplementarityModel, result: Result) -> str:
    """Return the solver's message in the model's names, without advice on its Python interface."""
    message = re.sub(r"(, or| To resume,) continue with warm_start=result", "", result.message)
    message = re.sub(r" The largest relative residual is in \S+", "", message)
    message = re.sub(r"x\[(\d+)\]", lambda match: problem.get_variable_name(int(match[1])), message)
    z = result.x
    residuals = abs(problem.evaluate(z).clip(z - problem.upper, z - problem.lower))
    k = int(residuals.argmax())
    return (
        f"{message} The largest residual is {residuals[k]:.3g}, in {problem.get_condition_name(k)} "
        f"(paired with {problem.get_variable_name(k)})."
    )
