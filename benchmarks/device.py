"""Solves on an accelerator. The counts need none; the timings skip without a GPU."""

import time
from contextlib import nullcontext
from functools import partial

import numpy as np
from reporting import (
    measure_median_times,
    print_header,
    print_row,
    print_target,
    run_in_subprocess,
)
from training_speed import SIZES, build_params, measure_milliseconds

import halfstep as hs

STENCIL_SIDE = 3000

FIRST_SOLVE_CODE = """
import time, jax, numpy as np, halfstep as hs
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_enable_compilation_cache", False)
noise = np.random.default_rng(0).normal(size=(100, 101)) / 10
M, q = jax.device_put((noise[:, 1:] - noise[:, 1:].T + 0.1 * np.eye(100), 10 * noise[:, 0]))
traces = []
@jax.jit
def solve(M, q):
    traces.append(None)
    return hs.solve(lambda x: M @ x + x**3 + q, 0 * q, domain=hs.NonNegative()).x
for _ in range(2):
    start = time.perf_counter()
    solve(M, q).block_until_ready()
    print(time.perf_counter() - start)
print(len(traces))
"""


def evaluate_stencil(u, source, xp):
    """A reaction-diffusion operator on a periodic grid."""
    neighbors = sum(xp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
    return 4.05 * u - neighbors + u * u * u - source


def solve_stencil(source, xp, **options):
    return hs.solve(
        evaluate_stencil, 0 * source, args=(source, xp), domain=hs.NonNegative(), **options
    )


def build_stencil_source(side):
    wave = np.sin(np.linspace(0, 8 * np.pi, side, endpoint=False))
    return (0.1 * np.outer(wave, wave)).astype("float32")


def count_torch_operations():
    import torch
    from reference.accelerator import count_operations, simulate_accelerator

    source, ratios = torch.from_numpy(build_stencil_source(96)).double(), []
    print_header(
        "Arrays",
        "Method",
        "Calls",
        "Dispatches per call",
        "Scalar reads per call",
        "And in the criterion",
    )
    jobs = {
        "default": lambda: solve_stencil(source, torch),
        "PEG": lambda: solve_stencil(source, torch, step_size=0.04, tol=1e-4),
    }
    for name, context in ("CPU", nullcontext), ("accelerator, simulated", simulate_accelerator):
        for method, job in jobs.items():
            with context(), count_operations() as counts:
                calls = job().calls
            dispatches, reads = (counts[key] / calls for key in ("dispatches", "reads"))
            criterion_reads = counts["criterion_reads"] / calls
            ratios += [] if name == "CPU" else [reads]
            print_row(
                name, method, calls, f"{dispatches:.0f}", f"{reads:.3f}", f"{criterion_reads:.3f}"
            )
    target = "0.05 scalar reads per call on an accelerator, outside the termination criterion"
    print_target(target, f"at most {max(ratios):.3f}", max(ratios) <= 0.05)


def measure_first_jitted_solve():
    first, second, trace_count = map(float, run_in_subprocess(FIRST_SOLVE_CODE).split())
    measurement = f"{trace_count:.0f} trace, {first:.1f} s; then {1e3 * second:.1f} ms"
    print_target("compiled once, in under 1.5 s", measurement, trace_count == 1 and first < 1.5)


def benchmark_gpu_stencil():
    import jax
    import jax.numpy as jnp
    import torch

    if jax.default_backend() != "gpu" or not torch.cuda.is_available():
        print("Skipped: needs a GPU in both JAX and PyTorch.")
        return
    host_source = build_stencil_source(STENCIL_SIDE)
    source, tensor = jnp.asarray(host_source), torch.from_numpy(host_source).cuda()

    @jax.jit
    def take_bare_steps(source):
        def take_step(_, u):
            return jnp.maximum(u - 0.1 * evaluate_stencil(u, source, jnp), 0)

        return jax.lax.fori_loop(0, 1000, take_step, 0 * source)

    def run_timed(solve):
        start_time, result = time.perf_counter(), solve()
        float(result.x.sum())
        return time.perf_counter() - start_time, result

    jobs = {
        "JAX, under jit": partial(jax.jit(partial(solve_stencil, xp=jnp)), source),
        "JAX": partial(solve_stencil, source, jnp),
        "PyTorch": partial(solve_stencil, tensor, torch),
    }
    run_bare = lambda: take_bare_steps(source).block_until_ready()  # noqa: E731
    bare_seconds = measure_median_times(run_bare, repeats=3)[0] / 1000
    print(f"{torch.cuda.get_device_name()}; a bare step takes {1e6 * bare_seconds:.0f} µs")
    print_header("Arrays", "First solve, s", "Solve, s", "Calls", "Bare steps per call", "Residual")
    figures = {}
    for name, job in (jobs | {"NumPy": partial(solve_stencil, host_source, np)}).items():
        first_seconds, result = run_timed(job)
        seconds, result = (first_seconds, result) if name == "NumPy" else run_timed(job)
        u = np.array(result.x.cpu() if name == "PyTorch" else result.x, float)
        residual = abs(np.minimum(u, evaluate_stencil(u, host_source, np))).max()
        assert result.success, result.message
        figures[name] = seconds, seconds / int(result.calls) / bare_seconds
        times = f"{first_seconds:.2f}", f"{seconds:.3f}"
        print_row(name, *times, result.calls, f"{figures[name][1]:.1f}", f"{residual:.0e}")
    ratio = min(figures[name][1] for name in jobs)
    print_target("each call within 4 times a bare step", f"{ratio:.1f} at best", ratio <= 4)
    speedup = min(figures["NumPy"][0] / figures[name][0] for name in jobs)
    print_target("20 times faster than NumPy", f"at least {speedup:.0f} times", speedup >= 20)


def benchmark_gpu_adam():
    import torch

    from halfstep.torch import PastExtraAdam

    if not torch.cuda.is_available():
        print("Skipped: needs a CUDA device.")
        return
    print_header("Tensors x entries", "PastExtraAdam, ms", "Fused Adam, ms", "Ratio")
    ratios = []
    for tensor_count, tensor_size, _ in [*SIZES, (100, 10**6, 0)]:
        params = build_params(tensor_count, tensor_size, "cuda")
        jobs = PastExtraAdam(params).step, torch.optim.Adam(params, fused=True).step
        times = measure_milliseconds(jobs, "cuda", 50)
        ratios.append(times[0] / times[1])
        print_row(
            f"{tensor_count:,} x {tensor_size:,}", *(f"{t:.3g}" for t in (*times, ratios[-1]))
        )
    print_target("within 1.7 times fused Adam", f"at most {max(ratios):.2f}", max(ratios) <= 1.7)


BENCHMARKS = {
    "torch-reads": count_torch_operations,
    "first-jit": measure_first_jitted_solve,
    "gpu-stencil": benchmark_gpu_stencil,
    "gpu-adam": benchmark_gpu_adam,
}
