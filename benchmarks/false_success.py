"""Count false successes on generated problems whose true solutions are known.

A success is false if the error of any entry exceeds 10 sqrt(tol) max(|true x_i|, zero size),
whatever the conditioning. generators/generated_problem.py defines the zero size.

    python benchmarks/false_success.py --first-seed 0 --count 1000 [--family F] [--processes P]

To examine one seed, with benchmarks/ on the import path:

    case = build_case(17)  # or build_case(17, dtype="float32", library="torch")
    outcome = solve_case(case, max_iterations=100)
    outcome.result, outcome.x, outcome.problem.solution, outcome.error
"""

import argparse
import contextlib
import multiprocessing
import os
import time
from collections import Counter
from importlib import import_module
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from generators.cases import FAMILIES, FIXED_STEP_METHODS, build_case, select_seeds
from generators.generated_problem import GeneratedProblem
from reporting import print_header, print_row, print_target

MAX_TARGET_CONDITION_NUMBER, TARGET_SOLVED_FRACTION = 1e10, 0.99
# Failures would take most of the time under the default limit of 100,000 iterations.
MAX_TARGET_ITERATIONS, MAX_OTHER_ITERATIONS = 10_000, 2000
CLASSIFICATIONS = "solved", "unsolved", "false", "exception"


class Outcome(NamedTuple):
    """The end of a case. In a sequence, it describes the first problem that was not solved."""

    classification: str
    problem: GeneratedProblem
    result: Any
    x: np.ndarray
    error: float


class Record(NamedTuple):
    """The picklable summary of an outcome."""

    family: str
    classification: str
    is_solvable: bool
    is_in_target: bool
    seconds: float
    description: str


def is_in_target(case):
    """Return whether the case counts toward the target fraction of solved problems."""
    problem, variant = case.problem, case.variant
    return (
        problem.solution is not None
        and problem.is_monotone
        and problem.condition_number <= MAX_TARGET_CONDITION_NUMBER
        and (variant.dtype, variant.method) == ("float64", "auto")
    )


def solve_problem(problem, variant, **options):
    """Return halfstep's result, and its x or link flows as a flat float64 array."""
    is_jax = variant.library == "jax"
    xp = import_module("jax.numpy" if is_jax else variant.library)

    def to_array(values):
        return xp.asarray(np.array(values, variant.dtype))

    def solve(argument):
        return problem.solve(argument, to_array, xp, **options)

    if variant.method != "auto":
        step_size = problem.step_size if variant.method in FIXED_STEP_METHODS else None
        options = {"method": variant.method, "step_size": step_size} | options
    with contextlib.ExitStack() as stack:
        if is_jax:
            jax = import_module("jax")
            stack.enter_context(jax.enable_x64(variant.dtype == "float64"))
        argument = to_array(problem.argument)
        # A traced result is copied to NumPy, because it is read outside the float64 context.
        result = jax.device_get(jax.jit(solve)(argument)) if variant.is_jitted else solve(argument)
    point = getattr(result, "link_flows", result.x)
    parts = point if isinstance(point, tuple | list) else [point]
    return result, np.concatenate([np.asarray(part).astype(float).ravel() for part in parts])


def solve_case(case, **options):
    """Solve and check each problem of the case. `options` are passed to halfstep."""
    max_iterations = MAX_TARGET_ITERATIONS if is_in_target(case) else MAX_OTHER_ITERATIONS
    problem, result, options = case.problem, None, {"max_iterations": max_iterations} | options
    while True:
        warm_start = {"warm_start": result} if problem.is_warm_started else {}
        result, x = solve_problem(problem, case.variant, **warm_start, **options)
        error = problem.compute_error(x) if np.isfinite(x).all() else np.inf
        if not result.success:
            return Outcome("unsolved", problem, result, x, error)
        if not error <= case.variant.max_error:
            return Outcome("false", problem, result, x, error)
        if problem.build_successor is None:
            return Outcome("solved", problem, result, x, error)
        problem = problem.build_successor(x)


def describe_case(case):
    variant, problem = case.variant, case.problem
    size = len(problem.argument if problem.solution is None else problem.solution)
    return (
        f"seed {case.seed}: {case.family}, {variant.dtype}, {variant.library}"
        f"{' jit' * variant.is_jitted}, {'Affine' if variant.is_affine else 'function'}, "
        f"{variant.method}, size {size}, condition {problem.condition_number:.0e}"
    )


def run_seed(seed):
    case, start_time = build_case(seed), time.process_time()
    try:
        classification, _, result, _, error = solve_case(case)
        status = "converged" if result.success else result.status
        details = f"status {status}, error {error:.1e}, calls {result.calls}"
    except Exception as exception:  # reported with the seed, so that the other cases still run
        classification, details = "exception", repr(exception)
    return Record(
        case.family,
        classification,
        case.problem.solution is not None,
        is_in_target(case),
        time.process_time() - start_time,
        f"{describe_case(case)}, {details}",
    )


def print_report(records):
    unsolved = [r for r in records if r.classification == "unsolved" and r.is_solvable]
    sections = {
        "False successes": [r for r in records if r.classification == "false"],
        "Exceptions": [r for r in records if r.classification == "exception"],
        "Unsolved, in the target": [r for r in unsolved if r.is_in_target],
        "Unsolved, solvable but outside the target": [r for r in unsolved if not r.is_in_target],
    }
    for title, section in sections.items():
        if section:
            print(f"\n{title}:\n", *(f"- {record.description}" for record in section), sep="\n")
    print_header("Family", *map(str.capitalize, CLASSIFICATIONS), "CPU seconds")
    for family in FAMILIES:
        if members := [record for record in records if record.family == family]:
            counts = Counter(record.classification for record in members)
            seconds = sum(record.seconds for record in members)
            print_row(family, *(counts[name] for name in CLASSIFICATIONS), f"{seconds:.0f}")
    false_count, exception_count = len(sections["False successes"]), len(sections["Exceptions"])
    print_target(
        "no false success and no exception",
        f"{false_count} and {exception_count} in {len(records):,} cases",
        false_count == exception_count == 0,
    )
    if is_solved := [r.classification == "solved" for r in records if r.is_in_target]:
        print_target(
            f"{TARGET_SOLVED_FRACTION:.0%} of the solvable monotone float64 problems of condition "
            f"number up to {MAX_TARGET_CONDITION_NUMBER:.0e} solved by the default method",
            f"{np.mean(is_solved):.2%} of {len(is_solved):,}",
            np.mean(is_solved) >= TARGET_SOLVED_FRACTION,
        )


def count_false_successes(first_seed=100_000, count=10_000, family=None, processes=2):
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"):
        pool = multiprocessing.get_context("spawn").Pool(processes)
    with pool:
        print_report(pool.map(run_seed, select_seeds(first_seed, count, family), chunksize=10))


BENCHMARKS = {"false-success": count_false_successes}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--first-seed", type=int)
    parser.add_argument("--count", type=int, help="the number of cases")
    parser.add_argument("--family", choices=FAMILIES, help="skip the seeds of other families")
    parser.add_argument("--processes", type=int)
    count_false_successes(**vars(parser.parse_args()))
