"""A dense float32 game on a GPU: the memory bandwidth of a step, and a comparison with MPAX."""

from functools import partial

from batches import build_blocking_job
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs

GAP = 1e-4  # of the range of the payoffs
ITERATION_COUNTS = 50, 250  # their difference in time excludes a solve's fixed costs


def benchmark_gpu_game():
    import jax

    if jax.default_backend() != "gpu":
        print("Skipped: JAX sees no GPU.")
        return
    print(jax.devices()[0].device_kind)
    benchmark_dense_game(30_000)


def benchmark_dense_game(size):
    import jax
    import torch

    payoffs = jax.random.normal(jax.random.key(0), (size, size), "float32")
    tensor = torch.from_dlpack(payoffs) if torch.cuda.is_available() else None
    measure_step_bandwidth(payoffs, tensor)
    compare_with_mpax(payoffs, tensor)


def measure_step_bandwidth(payoffs, tensor):
    """The GPU's measured bandwidth is that of a sum over the matrix."""
    import jax

    def take_steps(count, A):
        return hs.solve_game(A, tol=0, max_iterations=count).iterations

    jobs = {
        "JAX": [
            build_blocking_job(jax.jit(partial(take_steps, n)), payoffs) for n in ITERATION_COUNTS
        ]
    }
    if tensor is not None:
        jobs["PyTorch"] = [partial(take_steps, n, tensor) for n in ITERATION_COUNTS]
    (sum_seconds,) = measure_median_times(
        build_blocking_job(jax.jit(jax.numpy.sum), payoffs), repeats=9
    )
    peak = payoffs.nbytes / sum_seconds / 1e9
    for name, pair in jobs.items():
        short_iterations, long_iterations = (int(job()) for job in pair)
        short_seconds, long_seconds = measure_median_times(*pair, repeats=3)
        step_seconds = (long_seconds - short_seconds) / (long_iterations - short_iterations)
        achieved = 2 * payoffs.nbytes / step_seconds / 1e9  # two products a step
        figure = f"{achieved:.0f} GB/s, {achieved / peak:.0%} of {peak:.0f} GB/s"
        print_target(f"{name}'s steps at 70% of the bandwidth", figure, achieved >= 0.7 * peak)


def compare_with_mpax(payoffs, tensor):
    import jax
    import jax.numpy as jnp
    from mpax import create_lp, r2HPDHG

    @jax.jit
    def compute_gap(A, x, y):
        x, y = (jnp.maximum(p, 0) / jnp.maximum(p, 0).sum() for p in (x, y))
        with jax.default_matmul_precision("highest"):
            return ((A @ y).max() - (x @ A).min()) / jnp.ptp(A)

    @jax.jit
    def solve_with_mpax(A, eps):
        """Minimise v over (y, v), subject to sum(y) = 1 and v - A y >= 0."""
        ones, last = jnp.ones(len(A)), jnp.zeros(len(A) + 1).at[-1].set(1)
        parts = last, (1 - last)[None], jnp.ones(1), jnp.column_stack([-A, ones]), 0 * ones
        bounds = jnp.where(last > 0, -jnp.inf, 0), jnp.full_like(last, jnp.inf)
        program = create_lp(*parts, *bounds, use_sparse_matrix=False)
        solution = r2HPDHG(eps_abs=eps, eps_rel=eps, iteration_limit=20_000).optimize(program)
        return solution.dual_solution[1:], solution.primal_solution[:-1]

    # MPAX gets the loosest tolerance at which it reaches the gap.
    for eps in (10 ** (-k / 2) for k in range(2, 13)):
        if compute_gap(payoffs, *solve_with_mpax(payoffs, eps)) <= GAP:
            break
    solve_with_halfstep = jax.jit(lambda A: hs.solve_game(A, tol=0.99 * GAP).strategies)
    jobs = {
        f"MPAX, eps {eps:.0e}": build_blocking_job(solve_with_mpax, payoffs, eps),
        "halfstep, JAX": build_blocking_job(solve_with_halfstep, payoffs),
    }
    if tensor is not None:
        jobs["halfstep, PyTorch"] = lambda: [
            strategy.cpu().numpy() for strategy in hs.solve_game(tensor, tol=0.99 * GAP).strategies
        ]
    gaps = [float(compute_gap(payoffs, *job())) for job in jobs.values()]
    times = measure_median_times(*jobs.values(), repeats=3)
    print_header("Solver", "Seconds", "Gap")
    for name, seconds, achieved in zip(jobs, times, gaps, strict=True):
        print_row(name, f"{seconds:.3f}", f"{achieved:.1e}")
    speedup = times[0] / max(times[1:])
    is_met = speedup >= 2 and max(gaps[1:]) <= GAP
    print_target("2 times faster than MPAX", f"at least {speedup:.1f} times", is_met)


BENCHMARKS = {"gpu-game": benchmark_gpu_game}
