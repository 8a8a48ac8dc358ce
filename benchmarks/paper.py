"""`halfstep reproduce` against its time limits and the paper, and Err_R against a conic solver."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs


def time_reproduce(time_limit, *options):
    with tempfile.TemporaryDirectory() as output_directory:
        start_time = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "halfstep",
            "reproduce",
            "--out",
            output_directory,
            *options,
        ]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start_time
        print_target(
            f"{' '.join(['reproduce', *options])} in {time_limit} s",
            f"{seconds:.1f} s",
            seconds < time_limit,
        )
        return json.loads((Path(output_directory) / "results.json").read_text())


def benchmark_quick_run():
    time_reproduce(20, "--quick")


def benchmark_paper():
    results = time_reproduce(180)

    def format_cell(curve):
        if curve["diverges"]:
            return "diverges"
        return f"{curve['measured']:.1e}" + (
            f" ({published:.1e})" if (published := curve["published"]) else ""
        )

    print_header("Panel", "Method", "Step 1 (paper)", "Step 2", "Step 3", "Step 4")
    for panel in "abc":
        for method, curves in results["panels"][panel].items():
            print_row(panel, method, *map(format_cell, curves))
    print_header("Cell", "Proved slope", "EG", "PEG", "RG", "OG")
    for name, rates in results["rates"].items():
        if isinstance(rates, dict):
            slopes = [
                rates["proved_slope"],
                *(fit["fitted_slope"] for fit in rates["methods"].values()),
            ]
            print_row(
                name.replace("_", ", "),
                *("none" if slope is None else f"{slope:.2f}" for slope in slopes),
            )
    runs = results["local"]["runs"]
    print_header("b", *(run["b"] for run in runs))
    print_row("Share that stays", *(f"{run['share']:.3f}" for run in runs))


def benchmark_restricted_error():
    import cvxpy as cp

    def compare_solvers(n, domain, constraints):
        rng = np.random.default_rng(n)
        factor, skew = rng.normal(size=(2, n, n)) / n**0.5
        M, q = factor @ factor.T + skew - skew.T, rng.normal(size=n)
        x, values = domain.prox(rng.normal(size=n)), {}

        def run_halfstep():
            options = {"radius": 0.5, "center": x, "domain": domain}
            values["halfstep"] = hs.analysis.restricted_error(hs.Affine(M, q), x, **options).upper

        def run_clarabel():
            y = cp.Variable(n)
            merit = (x @ M - q) @ y + q @ x - cp.quad_form(y, cp.psd_wrap((M + M.T) / 2))
            problem = cp.Problem(cp.Maximize(merit), [cp.norm(y - x) <= 0.5, *constraints(y)])
            values["clarabel"] = problem.solve(solver="CLARABEL")

        times = measure_median_times(run_halfstep, run_clarabel, repeats=3)
        difference = abs(values["halfstep"] / values["clarabel"] - 1)
        return *(f"{1e3 * t:.1f}" for t in times), f"{times[1] / times[0]:.1f}", f"{difference:.0e}"

    print_header(
        "Domain", "n", "halfstep, ms", "CVXPY with Clarabel, ms", "Ratio", "Relative difference"
    )
    for name, *formulations in [
        ("whole space", hs.Box(), lambda y: []),
        ("box", hs.Box(-1, 1), lambda y: [y >= -1, y <= 1]),
        ("simplex", hs.Simplex(), lambda y: [y >= 0, cp.sum(y) == 1]),
    ]:
        for n in 10, 100, 1000:
            print_row(name, n, *compare_solvers(n, *formulations))


BENCHMARKS = {
    "paper": benchmark_paper,
    "paper-quick": benchmark_quick_run,
    "restricted-error": benchmark_restricted_error,
}
