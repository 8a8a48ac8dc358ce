"""Large complementarity problems and robust regression, to full precision."""

import multiprocessing
import resource
import time
from functools import partial

import numpy as np
from generators.classics import CLASSICS, build_obstacle_problem
from generators.families import sample_large_sparse_lcp
from generators.robust_regression import RobustLogistic
from numpy.linalg import norm
from peers.box_qp import BOX_PEERS
from peers.robust_regression import solve_with_cvxpy
from reporting import measure_median_times, print_header, print_row, print_target, run_in_subprocess

import halfstep as hs

ACCURACY = 1e-8
PEER_TIMEOUT = 15  # seconds after which a peer is stopped


def solve_box_qp(M, q, lower, upper):
    return hs.solve(hs.Affine(M, q), lower, domain=hs.Box(lower, upper)).x


def time_obstacle_solve(solver, *shape):
    """Return the seconds, and the natural residual relative to that of the start."""
    solver(*build_obstacle_problem(5, 2, "A"))  # exclude import time from the measurement
    M, q, lower, upper = build_obstacle_problem(*shape)
    start_time = time.perf_counter()
    x = solver(M, q, lower, upper)
    seconds = time.perf_counter() - start_time
    initial_residual, final_residual = (
        norm(z - np.clip(z - M @ z - q, lower, upper)) for z in (lower, x)
    )
    return seconds, final_residual / initial_residual


def time_with_timeout(solver, *shape):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(time_obstacle_solve, (solver, 5, 2, "A"))
        try:
            return pool.apply_async(time_obstacle_solve, (solver, *shape)).get(PEER_TIMEOUT)
        except multiprocessing.TimeoutError:
            return PEER_TIMEOUT, None


def compare_on_obstacle_problems():
    print_header(
        "Grid", *(f"{name}, s (residual)" for name in [*BOX_PEERS, "halfstep"]), "Times faster"
    )
    speedups = []
    for shape in (300, 2, "A"), (300, 2, "B"), (40, 3, "A"), (40, 3, "B"):
        runs = [time_with_timeout(solver, *shape) for solver in [*BOX_PEERS.values(), solve_box_qp]]
        assert runs[-1][1] <= ACCURACY
        # The time of a peer counts even if its residual exceeds ACCURACY.
        speedups.append(min(seconds for seconds, _ in runs[:-1]) / runs[-1][0])
        cells = [f"over {t}" if error is None else f"{t:.2f} ({error:.0e})" for t, error in runs]
        print_row(
            " x ".join([str(shape[0])] * shape[1]) + f", {shape[2]}", *cells, f"{speedups[-1]:.1f}"
        )
    print_target(
        "2 times faster than the best peer", f"at least {min(speedups):.1f}", min(speedups) >= 2
    )


def measure_large_lcp(kind):
    """Print the calls, the time in seconds and in matvecs, the residual and peak memory in GB."""
    M, q = sample_large_sparse_lcp(kind)
    (matvec_time,) = measure_median_times(lambda: M @ q, repeats=9)
    start_time = time.perf_counter()
    result = hs.solve_lcp(M, q)
    seconds = time.perf_counter() - start_time
    error = norm(np.minimum(result.x, M @ result.x + q)) / norm(np.minimum(0, q))
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(result.calls, seconds, seconds / matvec_time, error, peak_memory)


def report_large_lcps():
    print_header("Matrix", "Calls", "Seconds", "Time in products", "Residual", "Peak memory, GB")
    measurements = []
    for kind in "convection", "random":
        output = run_in_subprocess(f"import precision; precision.measure_large_lcp({kind!r})")
        calls, seconds, matvec_count, error, peak_memory = map(float, output.split())
        print_row(
            kind,
            int(calls),
            f"{seconds:.1f}",
            f"{matvec_count:,.0f}",
            f"{error:.0e}",
            f"{peak_memory:.2f}",
        )
        measurements.append((error, peak_memory))
    error, peak_memory = np.max(measurements, axis=0)
    print_target(
        "1e-8 in under 2 GB",
        f"{error:.0e} in {peak_memory:.2f} GB",
        error <= ACCURACY and peak_memory < 2,
    )


def solve_robust_regression(problem):
    start = np.zeros(problem.X.shape[1]), np.full(problem.n, 1 / problem.n)
    return hs.solve_minmax(
        problem.compute_loss, *start, domain_y=hs.Simplex(), gradients=problem.compute_gradients
    ).x


def compare_on_robust_regression():
    print_header("Features", "Penalty", "CVXPY, s (error)", "halfstep, s (error)", "Times faster")
    speedups = []
    for feature_count, penalty in (20, 1.0), (20, 0.1), (50, 0.3):
        problem = RobustLogistic(10_000, feature_count, penalty)
        jobs = partial(solve_with_cvxpy, problem), partial(solve_robust_regression, problem)
        errors, times = (
            [problem.compute_error(job()) for job in jobs],
            measure_median_times(*jobs, repeats=1),
        )
        assert errors[1] <= max(errors[0], ACCURACY)
        speedups.append(times[0] / times[1])
        cells = (f"{t:.2f} ({error:.0e})" for t, error in zip(times, errors, strict=True))
        print_row(feature_count, penalty, *cells, f"{speedups[-1]:.1f}")
    print_target("5 times faster", f"at least {min(speedups):.1f}", min(speedups) >= 5)


def time_classic_problems():
    print_header("Problem", "Calls", "Milliseconds")
    times = []
    for name, classic in CLASSICS.items():
        result = classic.solve(classic.starts[0])
        assert result.success
        times += measure_median_times(
            lambda classic=classic: classic.solve(classic.starts[0]), repeats=7
        )
        print_row(name, result.calls, f"{1e3 * times[-1]:.1f}")
    measurement = f"median {1e3 * np.median(times):.1f} ms, slowest {1e3 * max(times):.0f} ms"
    print_target("milliseconds each", measurement, max(times) < 0.05)


BENCHMARKS = {
    "obstacle": compare_on_obstacle_problems,
    "million": report_large_lcps,
    "robust": compare_on_robust_regression,
    "classics": time_classic_problems,
}
