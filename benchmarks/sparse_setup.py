"""Sparse models as plain functions, and the costs of setting a problem up."""

import time

import numpy as np
from generators.sparse_models import build_ramsey_model, build_spatial_price_model
from reporting import measure_median_times, print_header, print_row, print_target
from scipy import sparse
from scipy.optimize import LinearConstraint

import halfstep as hs


def measure_solve(solve, *args, **options):
    start_time = time.perf_counter()
    result = solve(*args, **options)
    return result, time.perf_counter() - start_time


def run_plain_function_benchmark():
    models = {
        "Ramsey, 400 periods": build_ramsey_model(400),
        "Ramsey, 330 periods, half the capital": build_ramsey_model(330, capital_ratio=0.5),
        "Spatial price, 70 regions": build_spatial_price_model(70),
        "Spatial price, 70 regions, seed 7": build_spatial_price_model(70, seed=7),
    }
    print_header("Model", "Unknowns", "Status", "Calls", "Time", "Natural residual")
    times = []
    for name, model in models.items():
        box = hs.Box(model.lower, model.upper)
        result, seconds = measure_solve(hs.solve, model.operator, model.x0, domain=box, max_time=15)
        residual = f"{model.compute_residual(result.x):.1e}"
        print_row(name, len(model.x0), result.status, result.calls, f"{seconds:.2f} s", residual)
        times.append(seconds if result.success else np.inf)
    print_target("each solved in 5 s", f"at most {max(times):.2f} s", max(times) <= 5)


def run_setup_benchmark():
    rng = np.random.default_rng(0)
    start = np.ones(5000)
    _, seconds = measure_solve(
        hs.solve_minmax, lambda x, y: x @ x + x @ y - y @ y, start, start, max_time=1
    )
    print_target(
        "max_time=1 holds with 10,000 differenced unknowns", f"{seconds:.2f} s", seconds < 2
    )

    A, b, target = rng.normal(size=(5000, 20)), 1 + rng.random(5000), rng.normal(size=20) / 10
    forms = LinearConstraint(A, ub=b), [LinearConstraint(A[k], ub=b[k]) for k in range(5000)]
    matrix_time, list_time = measure_median_times(
        *(lambda c=c: hs.solve(lambda x: x - target, 0 * target, constraints=c) for c in forms),
        repeats=3,
    )
    print_target(
        "5,000 one-row constraints cost what one matrix does",
        f"{list_time:.3f} s against {matrix_time:.3f} s",
        list_time < 2 * matrix_time,
    )

    print_header("Columns", "Polyhedron with one row", "Sparse AffineSubspace")
    polyhedron_times = []
    for size in (2000, 20_000):
        target, weights = rng.normal(size=size), rng.uniform(0.5, 2, size)
        pairs = sparse.kron(sparse.eye_array(size // 2), [[1.0, -1]])
        domains = hs.Polyhedron(weights, 1, lower=0), hs.AffineSubspace(pairs, 0)
        runs = [
            measure_solve(hs.solve, lambda x, c=target: x - c, 0 * target, domain=d)
            for d in domains
        ]
        assert all(result.success for result, _ in runs)
        print_row(size, *(f"{seconds:.3f} s" for _, seconds in runs))
        polyhedron_times.append(runs[0][1])
    growth = polyhedron_times[1] / polyhedron_times[0]
    print_target(
        "a Polyhedron is not cubic", f"{growth:.1f} times for 10 times the columns", growth < 30
    )


BENCHMARKS = {"plain_functions": run_plain_function_benchmark, "setup": run_setup_benchmark}
