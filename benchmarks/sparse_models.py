"""Large sparse models and public QPs, against the fastest open solver for each."""

import json
import os
import statistics
import time
from pathlib import Path

import numpy as np
from generators import sparse_models as models
from generators.quadratic_programs import read_program
from peers import sparse_models as peers
from reporting import print_header, print_row, print_target
from scipy.optimize import LinearConstraint

import halfstep as hs

ACCURACY = 1e-8  # of the natural residual's largest entry
OBJECTIVE_RTOL = 1e-6


def measure_solve(job, repeats=1):
    """Return the result and the least seconds."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = job()
        durations.append(time.perf_counter() - start_time)
    return result, min(durations)


def measure_model(model, repeats=1, **options):
    """Return halfstep's solution and seconds, after an independent check of its residual."""
    operator = model.operator if model.M is None else hs.Affine(model.M, model.q)
    domain = hs.Box(model.lower, model.upper)
    result, seconds = measure_solve(
        lambda: hs.solve(operator, model.x0, domain=domain, **options), repeats
    )
    assert result.success
    assert model.compute_residual(result.x) <= ACCURACY
    return result.x, seconds


def compare_on_electricity_market():
    print_header("Unknowns", "Firms", "PIQP, s", "halfstep, s", "Ratio")
    ratios = []
    for shape, repeats in ((20, 24), 3), ((30, 96), 1):
        model = models.build_electricity_market(*shape)
        peer_x, peer_seconds = measure_solve(lambda m=model: peers.solve_with_piqp(m), repeats)
        x, seconds = measure_model(model, repeats)
        n = model.primal_size
        objectives = [z @ (model.M[:n, :n] @ z / 2 + model.q[:n]) for z in (x[:n], peer_x)]
        assert np.isclose(*objectives, rtol=OBJECTIVE_RTOL)
        ratios.append(seconds / peer_seconds)
        cells = f"{peer_seconds:.2f}", f"{seconds:.2f}", f"{ratios[-1]:.2f}"
        print_row(f"{len(x):,}", "competitive", *cells)
    x, seconds = measure_model(models.build_electricity_market(is_cournot=True))
    print_row(f"{len(x):,}", "Cournot", "", f"{seconds:.2f}", "")
    print_target("at most 2 times PIQP's time", f"{max(ratios):.2f} times", max(ratios) <= 2)


def compare_on_ramsey_model():
    print_header("Periods", "Semismooth Newton, s", "halfstep, s", "Times faster")
    speedups = []
    for period_count in 200, 400:
        model = models.build_ramsey_model(period_count)
        x, peer_seconds = measure_solve(lambda m=model: peers.solve_with_fischer_burmeister(m), 3)
        assert model.compute_residual(x) <= 2 * ACCURACY
        _, seconds = measure_model(model, 3, jacobian=model.jacobian)
        speedups.append(peer_seconds / seconds)
        print_row(period_count, f"{peer_seconds:.3f}", f"{seconds:.3f}", f"{speedups[-1]:.1f}")
    print_target("2 times faster", f"at least {min(speedups):.1f}", min(speedups) >= 2)


def compare_on_obstacles():
    print_header("Unknowns", "Nested active sets, s", "halfstep, s", "Microseconds per unknown")
    measure_model(models.build_hemisphere_obstacle(220))  # this imports PyAMG
    for side_count in 250, 500, 1000:
        levels = peers.build_obstacle_levels(side_count)
        peer_x, peer_seconds = measure_solve(
            lambda x=levels: peers.solve_with_nested_active_sets(x)
        )
        x, seconds = measure_model(levels[-1])
        assert abs(x - peer_x).max() <= 1e-6
        cells = f"{peer_seconds:.2f}", f"{seconds:.2f}", f"{1e6 * seconds / len(x):.1f}"
        print_row(f"{len(x):,}", *cells)
    ratio = seconds / peer_seconds
    for size in 2400, 24_000, 240_000:
        _, seconds = measure_model(models.build_string_obstacle(size))
        print_row(f"{size:,}, tridiagonal", "", f"{seconds:.2f}", f"{1e6 * seconds / size:.1f}")
    print_target("no slower at a million unknowns", f"{ratio:.2f} of the time", ratio <= 1)


def compare_on_program(path, optimal_objective):
    """Return the seconds of Clarabel, without the conversion to its form, and of halfstep."""
    program = P, q, constant, A, lower, upper = read_program(path)
    n = len(q)
    constraint, domain = (
        LinearConstraint(A[:-n], lower[:-n], upper[:-n]),
        hs.Box(lower[-n:], upper[-n:]),
    )
    _, peer_seconds = measure_solve(peers.build_clarabel_job(program), 5)
    result, seconds = measure_solve(
        lambda: hs.solve(hs.Affine(P, q), np.zeros(n), domain=domain, constraints=constraint), 5
    )
    x = result.x
    violations = abs(A @ x - np.clip(A @ x, lower, upper))
    assert result.success
    assert (violations <= ACCURACY * (1 + abs(A) @ abs(x))).all()
    assert np.isclose(x @ (P @ x / 2 + q) + constant, optimal_objective, OBJECTIVE_RTOL, 0)
    return peer_seconds, seconds


def compare_on_public_programs():
    if not (directory := os.environ.get("HALFSTEP_DATA")):
        print("\nSkipped: HALFSTEP_DATA is not set.")
        return
    answers = json.loads(Path(directory, "answers.json").read_text("utf-8"))["problems"]
    print_header("Problem", "Clarabel, ms", "halfstep, ms", "Ratio")
    ratios = []
    for path in sorted(Path(directory, "qp").glob("*.m*")):
        times = compare_on_program(path, answers[f"qp/{path.name}"]["optimal_objective"])
        ratios.append(times[1] / times[0])
        print_row(path.stem, *(f"{1e3 * seconds:.1f}" for seconds in times), f"{ratios[-1]:.1f}")
    median = statistics.median(ratios)
    print_target("all solved, in a median of 3 times Clarabel's time", f"{median:.1f}", median <= 3)


BENCHMARKS = {
    "electricity": compare_on_electricity_market,
    "ramsey": compare_on_ramsey_model,
    "large-obstacle": compare_on_obstacles,
    "public-qp": compare_on_public_programs,
}
