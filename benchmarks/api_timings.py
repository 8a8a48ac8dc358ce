"""Every public function through each array library, and every command: first call and growth."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
from generators.api_jobs import build_square_matrix, select_job_builders
from reporting import print_header, print_row, run_in_subprocess

SIZES = 100, 10_000, 100_000  # numbers in the problem's data
# Jobs that would take too long at a larger size: by thousands of calls, or by compiling again.
MAX_SIZES = {"check_minty": 10_000}
MAX_JAX_SIZES = dict.fromkeys(
    ["solve, Stochastic", "solve_minmax, Stochastic", "solve, derivative"], 100
)


def measure_call(job):
    """Return the milliseconds until the job's result is ready."""
    start_time = time.perf_counter()
    result = job()
    assert np.all(np.asarray(getattr(result, "success", True))), result
    if hasattr(result, "block_until_ready"):
        result.block_until_ready()
    return 1e3 * (time.perf_counter() - start_time)


def measure_job(name, library):
    """Return the cells of a row: the first call, a second one, larger sizes, and added memory.

    Each larger size is called once, so under JAX its time includes compilation.
    """
    xp, build_job = import_module(library), select_job_builders(library)[name]
    if is_jax := library == "jax.numpy":
        import_module("jax").config.update("jax_enable_x64", True)
    max_size = (MAX_SIZES | MAX_JAX_SIZES if is_jax else MAX_SIZES).get(name, SIZES[-1])
    job = build_job(xp, SIZES[0])
    times = [measure_call(job), measure_call(job)]
    initial_memory = measure_peak_memory()
    times += [measure_call(build_job(xp, size)) for size in SIZES[1:] if size <= max_size]
    cells = [f"{value:,.0f}" for value in times] + [""] * (len(SIZES) + 1 - len(times))
    return *cells, f"{measure_peak_memory() - initial_memory:.0f}"


def measure_peak_memory():
    """Return the process's peak resident memory in MB. macOS reports bytes, and Linux kB."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def print_job_times(library, names=()):
    """Run each job in a fork of a process that has only imported halfstep and the library."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["api_timings", library])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in names or select_job_builders(library):
            print_row(name, *pool.submit(measure_job, name, library).result())


def benchmark_functions():
    for library in "numpy", "torch", "jax.numpy":
        sizes = (f"{n:,}, ms" for n in SIZES)
        print_header(f"Job with {library}", "First call, ms", *sizes, "Added memory, MB")
        code = f"from api_timings import print_job_times; print_job_times({library!r})"
        print(run_in_subprocess(code), end="")


def benchmark_commands():
    from scipy.io import mmwrite

    braess_directory = Path(__file__).parent.parent / "examples" / "braess"
    print_header("Command", "Seconds, whole process")
    with tempfile.TemporaryDirectory() as working_directory:
        for side in 10, 1000:
            A = build_square_matrix(np, side**2)
            mmwrite(f"{working_directory}/M{side}.mtx", A @ A.T + np.eye(side))
            mmwrite(f"{working_directory}/q{side}.mtx", A[:, :1])
            np.savetxt(f"{working_directory}/A{side}.csv", A, delimiter=",")
        for arguments in [
            ["--help"],
            ["demo"],
            *(["lcp", f"M{side}.mtx", f"q{side}.mtx"] for side in (10, 1000)),
            *(["game", f"A{side}.csv"] for side in (10, 1000)),
            ["traffic", braess_directory / "links.csv", braess_directory / "demand.csv"],
        ]:
            start_time = time.perf_counter()
            command = [sys.executable, "-m", "halfstep", *arguments]
            subprocess.run(command, cwd=working_directory, check=True, capture_output=True)
            seconds = time.perf_counter() - start_time
            print_row(" ".join(Path(argument).name for argument in arguments), f"{seconds:.2f}")


BENCHMARKS = {"functions": benchmark_functions, "commands": benchmark_commands}
