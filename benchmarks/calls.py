"""Operator calls to reduce the natural residual by 1e-8."""

import contextlib

import numpy as np
from generators.applied_families import APPLIED_FAMILIES
from generators.families import FAMILIES
from peers.first_order import run_extragradient, run_golden_ratio
from reporting import print_header, print_row, print_target

import halfstep as hs

MAX_CALLS = 30_000
SEEDS = 10, 11, 12


class StopSolver(Exception):
    """Raised from the operator when the target residual or MAX_CALLS is reached."""


def count_calls_to_target(solver, instance):
    """Check the residual at every evaluation point, independently of the solver's criterion."""
    operator, x0, project, _ = instance

    def compute_natural_residual(x, value):
        return np.linalg.norm(x - project(x - value))

    target_residual, call_count = 1e-8 * compute_natural_residual(x0, operator(x0)), 0

    def evaluate_and_check(x):
        nonlocal call_count
        call_count += 1
        value = operator(x)
        if call_count >= MAX_CALLS or compute_natural_residual(x, value) <= target_residual:
            raise StopSolver
        return value

    with np.errstate(all="ignore"), contextlib.suppress(StopSolver):
        solver(evaluate_and_check, instance)
        return MAX_CALLS
    return call_count


SOLVERS = {
    "EG, line search": lambda V, p: run_extragradient(V, p.project, p.x0),
    "aGRAAL": lambda V, p: run_golden_ratio(V, p.project, p.x0),
    # With tol=0, only StopSolver ends the run.
    "halfstep": lambda V, p: hs.solve(V, p.x0, domain=p.domain, tol=0, max_calls=MAX_CALLS + 10),
}


def compare_call_counts():
    print_header("Family", *SOLVERS, "Times fewer")
    ratios = []
    for name, build_instance in (FAMILIES | APPLIED_FAMILIES).items():
        instances = [build_instance(np.random.default_rng(seed)) for seed in SEEDS]
        counts = [
            int(np.median([count_calls_to_target(s, p) for p in instances]))
            for s in SOLVERS.values()
        ]
        ratios.append(min(counts[:2]) / counts[2])
        ratio = "over " * (min(counts[:2]) == MAX_CALLS) + f"{ratios[-1]:.1f}"
        print_row(name, *(f"{c:,}" + "+" * (c == MAX_CALLS) for c in counts), ratio)
    mean = np.exp(np.log(ratios).mean())
    print_target(
        "25 times fewer in geometric mean, and 3 times in each family",
        f"{mean:.1f} times fewer, worst family {min(ratios):.1f} times fewer",
        mean >= 25 and min(ratios) >= 3,
    )


BENCHMARKS = {"calls": compare_call_counts}
