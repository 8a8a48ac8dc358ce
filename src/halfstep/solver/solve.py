"""`solve`: validate the arguments, build the problem, and run the selected method."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..backend import Tree
from ..backend.modes import use_solver_modes
from ..methods import Method
from ..operators import FiniteSum
from .assumptions import verify_assumptions
from .building import ProblemStatement, build_problem, compile_problem
from .constraints import Lagrangian, to_constraint_list, weighting
from .constraints.feasibility import build_feasibility_test
from .counter import CallCounter
from .default import solve_with_default
from .implicit import attach_derivatives
from .interruption import InterruptMonitor, SolveInterrupted
from .method_selection import is_newton, select_method
from .named_method import solve_with_method
from .options import Options, build_options
from .problem import Problem
from .residual import CHECK_CALL_COUNT
from .result import Progress, Result
from .stochastic import solve_stochastic
from .variance_reduction import (
    convert_options_to_passes,
    convert_result_to_terms,
    should_sample_terms,
    solve_finite_sum,
)

MIN_CALLS = 2 + CHECK_CALL_COUNT  # at the start and for one test, which a traced solve always makes


@use_solver_modes()
def solve(
    operator: Any,
    x0: Tree,
    *,
    args: Any = (),
    domain: Any = None,
    penalty: Any = None,
    constraints: Any = None,
    method: str | Method = "auto",
    step_size: float | Callable[[int], float] | None = None,
    point: str | None = None,
    tol: float | None = None,
    atol: float = 0.0,
    x_scale: float | None = None,
    max_iterations: int | None = None,
    max_calls: int | None = None,
    max_time: float | None = None,
    warm_start: Result | None = None,
    jacobian: Callable[..., Any] | None = None,
    jac_sparsity: Any = None,
    callback: Callable[[Progress], Any] | None = None,
    progress: bool = False,
    verbose: bool = False,
    rng: Any = None,
) -> Result:
    """Find x in the domain with <V(x), y - x> >= 0 for every y in the domain.

    Args:
        operator: A function `V(x, *args)` that returns the structure of x, an `Affine`, a
            `gradient(f)`, a `Stochastic` or a `FiniteSum`.
        x0: The start: a NumPy, PyTorch or JAX array of any shape, a list of numbers, or tuples,
            dicts and registered pytrees of these. It is projected on the domain, and never changed.
        args: Extra arguments for the operator.
        domain: A set such as `Box(0, 1)`, SciPy's `Bounds`, a projection function, or an object
            with `prox(x, step)`. None is the whole space.
        penalty: A convex term such as `L1(weight)`, or an object with `prox(x, step)`.
        constraints: SciPy's `LinearConstraint` or convex `NonlinearConstraint`, or a list of them.
            Unlike the domain they hold only at the answer, to `tol`.
        method: "auto", which needs no tuning; "newton", which is "auto" with Newton steps from the
            first iteration; a name such as "peg"; or a method object.
        step_size: A number, or a function of t = 1, 2, ... A method that does not adapt its
            own needs one, and "auto" with one is "peg".
        point: What a method with a step size returns. "best" is the last iterate unless an earlier
            one was clearly better, and is the default for exact operators; "last" is the default
            for stochastic ones. "average" weights the leading states by their steps, and
            "base_average" is the plain mean of the base states.
        tol: The relative tolerance, by default 1e-8 in float64 and 1e-4 in float32. Success needs
            `residual <= atol + tol * scale`, and an estimated error of at most `sqrt(tol)`.
        atol: A residual of at most this is accepted without further tests.
        x_scale: The size below which x counts as zero. By default it is taken from the start.
        max_iterations: A limit on the method's steps. It is 100,000 if no limit is given.
        max_calls: A limit on operator calls, including those of the termination test.
        max_time: A limit in seconds.
        warm_start: An earlier result, whose point, multipliers, scales and step carry over.
        jacobian: A function of (x, *args) that returns V's Jacobian on x flattened: dense, sparse
            or a `LinearOperator`. It makes Newton steps cheaper, and is never needed.
        jac_sparsity: An (n, n) array, dense or sparse, that is nonzero where the Jacobian may be.
            It saves the calls that detect this pattern. Entries that it lacks are found and added.
        callback: Called with a `Progress` after each iteration. It stops the run by returning
            True or raising `StopIteration`. Long finite differences also call it once a second.
        progress: Show a bar on standard error during long runs, if that is a terminal.
        verbose: Log each checkpoint and decision through the `halfstep` logger, or on standard
            error if logging is not configured.
        rng: A seed or a generator for a `Stochastic` or `FiniteSum` operator.

    Returns:
        A `Result`. Failure to converge is reported there; only bad input raises.

    Examples:
        Three cars choose between two roads. At the equilibrium, both roads cost the same.

        >>> import halfstep as hs
        >>> def compute_costs(x):
        ...     return [1 + 2 * x[0] + x[1], 2 + 2 * x[1]]
        >>> result = hs.solve(compute_costs, [3, 0], domain=hs.Simplex(total=3))
        >>> result.success, result.x.round(4)
        (True, array([1.3333, 1.6667]))
    """
    options = build_options(
        tol=tol,
        atol=atol,
        x_scale=x_scale,
        max_iterations=max_iterations,
        max_calls=max_calls,
        max_time=max_time,
        warm_start=warm_start,
        callback=callback,
        progress=progress,
        verbose=verbose,
    )
    if jacobian is not None and not callable(jacobian):
        raise TypeError(f"jacobian must be a function of x, got {jacobian!r:.80}")
    term_count = operator.count if isinstance(operator, FiniteSum) else 0
    options = convert_options_to_passes(options, term_count) if term_count else options
    statement = ProblemStatement(
        operator, x0, args, domain, penalty, jacobian, jac_sparsity=jac_sparsity
    )
    lagrangian = None
    if constraints := to_constraint_list(constraints):
        lagrangian = Lagrangian(statement, constraints)
        if report := options.callback:
            options = replace(options, callback=lambda state: report(state._replace(x=state.x[0])))
    counter = options.create_counter()
    problem = _prepare_problem(statement, lagrangian, counter, warm_start, rng)
    if problem.backend.is_compiled and not problem.is_stochastic and counter.max_calls <= MIN_CALLS:
        raise ValueError(
            f"max_calls must be above {MIN_CALLS} under jax.jit or jax.vmap, got {max_calls}"
        )
    selected = select_method(problem, method, step_size)
    if lagrangian and selected is None:
        weighted, options = _weight_rows(lagrangian, problem, options)
        if weighted:
            lagrangian = weighted
            problem = _prepare_problem(statement, lagrangian, counter, warm_start, rng)
    if selected is None:
        options = replace(options, starts_with_newton=is_newton(method))
        result = _run_default(problem, options, lagrangian, point)
    else:
        result = solve_with_method(problem, options, selected, step_size, point)
    result = verify_assumptions(result, problem, options, lagrangian)
    result = attach_derivatives(result, problem)
    result = convert_result_to_terms(result, term_count) if term_count else result
    return lagrangian.split_result(result) if lagrangian else result


def _prepare_problem(
    statement: ProblemStatement,
    lagrangian: Lagrangian | None,
    counter: CallCounter,
    warm_start: Result | None,
    rng: Any,
) -> Problem:
    if lagrangian:
        statement, warm_start = lagrangian.build_statement(warm_start), None
    warm_x = None if warm_start is None else warm_start.x
    return compile_problem(build_problem(statement, counter, rng, warm_x))


def _weight_rows(
    lagrangian: Lagrangian, problem: Problem, options: Options
) -> tuple[Lagrangian | None, Options]:
    """This calls V before the driver runs, so it applies `max_time` and the callback itself."""

    def build_progress() -> Progress:
        x = problem.source.export_point(problem.project(problem.x0).x)
        return Progress(x, math.inf, 0, problem.counter.calls)

    try:
        with InterruptMonitor(options.deadline, options.callback).watch(build_progress):
            return weighting.weight_rows(lagrangian, problem), options
    except SolveInterrupted as interruption:
        return None, replace(options, setup_reason=interruption.reason)


def _run_default(
    problem: Problem, options: Options, lagrangian: Lagrangian | None, point: str | None
) -> Result:
    default_point = "average" if problem.is_stochastic else "best"
    if point not in (None, default_point):
        raise ValueError(
            f"point={point!r} needs a step_size; method='auto' returns its {default_point} point"
        )
    if problem.is_stochastic:
        return solve_stochastic(problem, options)
    is_infeasible = build_feasibility_test(problem, lagrangian, solve)
    samples_terms = should_sample_terms(problem) and not options.starts_with_newton
    solve_exactly = solve_finite_sum if samples_terms else solve_with_default
    return solve_exactly(problem, options, is_infeasible)
