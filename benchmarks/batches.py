"""Solves under jax.jit, vmap and grad."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from generators import small_batches, small_games
from peers.jax_solvers import build_jax_peers
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs

GAME_COUNT, ACCURACY = 10_000, 1e-6


def use_float64(benchmark):
    @functools.wraps(benchmark)
    def run_benchmark():
        import jax

        with jax.enable_x64():
            benchmark()

    return run_benchmark


def build_blocking_job(function, *arguments):
    """Return a job that waits for JAX's result."""
    import jax

    return lambda: jax.block_until_ready(function(*arguments))


def select_fastest_peer(family):
    """Tune each peer's step size on 500 games, and return the fastest that solves 99% of them."""
    import jax

    trials, data = [], jax.numpy.asarray(family.data[:500])
    for name, solver in build_jax_peers(family).items():
        batch = jax.jit(jax.vmap(solver, (0, None)))
        for step_size in (0.1, 0.3, 1.0):
            residuals = small_games.compute_natural_residuals(family, batch(data, step_size))
            if np.mean(residuals <= ACCURACY) >= 0.99:
                seconds = measure_median_times(
                    build_blocking_job(batch, data, step_size), repeats=3
                )
                trials.append((seconds, f"{name}, step {step_size}", solver, step_size))
    _, name, solver, step_size = min(trials)
    return name, lambda data: solver(data, step_size)


@use_float64
def compare_batched_games():
    print_header("10,000 games", "Solver", "Seconds", "Solved", "Over halfstep's")
    loop_speedup, vmap_speedup, chunked_speedup = np.min(
        [_compare_on_family(*item) for item in small_games.FAMILIES.items()], axis=0
    )
    print_target(
        "10 times faster than a NumPy loop",
        f"at least {loop_speedup:.0f} times",
        loop_speedup >= 10,
    )
    measurement = (
        f"at least {vmap_speedup:.2f} times under vmap, {chunked_speedup:.2f} times in chunks"
    )
    print_target(
        "2 times faster than the best peer", measurement, min(vmap_speedup, chunked_speedup) >= 2
    )


def _compare_on_family(title, build_family):
    import jax

    family = build_family(GAME_COUNT)
    data, (name, peer) = jax.numpy.asarray(family.data), select_fastest_peer(family)

    def solve(data, xp=jax.numpy):
        x0 = xp.asarray(family.x0)
        return hs.solve(family.operator, x0, args=(data, xp), domain=family.domain).x

    jobs = {
        "halfstep under vmap": build_blocking_job(jax.jit(jax.vmap(solve)), data),
        "NumPy loop (100 games, times 100)": lambda: [solve(d, np) for d in family.data[:100]],
        f"{name}, under vmap": build_blocking_job(jax.jit(jax.vmap(peer)), data),
        "The same, in chunks of 100": build_blocking_job(
            jax.jit(lambda data: jax.lax.map(peer, data, batch_size=100)), data
        ),
    }
    solved = [
        np.mean(small_games.compute_natural_residuals(family, job()) <= ACCURACY)
        for job in jobs.values()
    ]
    times = np.array(measure_median_times(*jobs.values(), repeats=5)) * [1, GAME_COUNT / 100, 1, 1]
    for label, seconds, solved_fraction in zip(jobs, times, solved, strict=True):
        print_row(
            title, label, f"{seconds:.3f}", f"{solved_fraction:.2%}", f"{seconds / times[0]:.2f}"
        )
    return times[1:] / times[0]


@use_float64
def measure_gradient_cost():
    import jax
    import jax.numpy as jnp
    import torch

    def compute_loss(coupling, bias, x0):
        result = hs.solve(lambda x: coupling @ x + x**3 - bias, x0, domain=hs.Box(0, 1))
        return (result.x**2).sum()

    def build_network_game(*shape):
        rng = np.random.default_rng(10)
        noise = rng.normal(size=(*shape, shape[-1])) / shape[-1] ** 0.5
        coupling = noise - noise.mT + 0.5 * noise @ noise.mT + 0.1 * np.eye(shape[-1])
        return coupling, rng.normal(0.5, 1, size=shape), np.full(shape, 0.5)

    job_pairs = {}
    for shape in (10_000, 8), (100,), (2000,):
        total_loss = (
            compute_loss if len(shape) == 1 else lambda *data: jax.vmap(compute_loss)(*data).sum()
        )
        data = list(map(jnp.asarray, build_network_game(*shape)))
        functions = total_loss, jax.value_and_grad(total_loss, argnums=1)
        job_pairs[f"JAX, {' x '.join(map(str, shape))}"] = [
            build_blocking_job(jax.jit(f), *data) for f in functions
        ]
    for size in 8, 100, 2000:
        coupling, bias, x0 = map(torch.from_numpy, build_network_game(size))
        job_pairs[f"PyTorch, {size}"] = [
            functools.partial(compute_loss, coupling, bias, x0),
            lambda a=coupling, b=bias, x=x0: compute_loss(
                a, b.clone().requires_grad_(), x
            ).backward(),
        ]
    print_header("Unknowns", "Solve, ms", "Solve and gradient, ms", "Ratio")
    ratios = []
    for name, jobs in job_pairs.items():
        measure_median_times(*jobs, repeats=1)
        solve_time, gradient_time = measure_median_times(*jobs, repeats=9)
        ratios.append(gradient_time / solve_time)
        print_row(
            name, f"{1e3 * solve_time:.2f}", f"{1e3 * gradient_time:.2f}", f"{ratios[-1]:.2f}"
        )
    print_target(
        "a gradient under 2 times the solve", f"at most {max(ratios):.2f}", max(ratios) < 2
    )


def solve_hard_problem(batch, data, x0, xp):
    result = hs.solve(batch.operator, x0, args=(data, xp), domain=batch.domain, max_calls=4000)
    return result.success, result.calls


def start_compilation(pool, batch):
    """Return a future of the batch's solver."""
    import jax

    solve_batch = jax.jit(jax.vmap(functools.partial(solve_hard_problem, batch, xp=jax.numpy)))
    return pool.submit(solve_batch.lower(batch.data, batch.starts).compile)


@use_float64
def compare_reliability():
    print_header(
        "Problems", "Count", "Solved in NumPy", "Median calls", "Under vmap", "Median calls"
    )
    batches, solvers = dict(small_batches.generate_hard_batches()), {}
    with ThreadPoolExecutor(2) as pool:  # compilation takes most of the time
        for batch in batches.values():
            if (key := (batch.operator, batch.data.shape)) not in solvers:
                solvers[key] = start_compilation(pool, batch)
        for name, batch in batches.items():
            eager = [
                solve_hard_problem(batch, *arguments, np)
                for arguments in zip(batch.data, batch.starts, strict=True)
            ]
            solve_batch = solvers[batch.operator, batch.data.shape].result()
            columns = np.transpose(eager), solve_batch(batch.data, batch.starts)
            cells = (n for successes, calls in columns for n in (sum(successes), np.median(calls)))
            print_row(name, len(eager), *map(int, cells))


@use_float64
def compare_array_libraries():
    import jax.numpy as jnp
    import torch

    def solve(M, q):
        result = hs.solve(lambda x: M @ x + x**3 + q, 0 * q, domain=hs.NonNegative())
        assert result.success

    print_header("Unknowns", "NumPy, ms", "PyTorch, ms", "JAX, ms", "JAX's first solve, s")
    for size in 10, 100, 2000:
        rng = np.random.default_rng(10)
        noise = rng.normal(size=(size, size)) / size**0.5
        data = noise - noise.T + 0.1 * np.eye(size), rng.normal(size=size)
        converters = np.asarray, torch.from_numpy, jnp.asarray
        jobs = [functools.partial(solve, *map(convert, data)) for convert in converters]
        start_time = time.perf_counter()
        jobs[-1]()
        first_time = time.perf_counter() - start_time
        # Not interleaved: one library's worker threads would busy-wait during the next solve.
        times = [measure_median_times(job, repeats=15)[0] for job in jobs]
        print_row(size, *(f"{1e3 * seconds:.1f}" for seconds in times), f"{first_time:.1f}")


BENCHMARKS = {
    "jax-batch": compare_batched_games,
    "gradients": measure_gradient_cost,
    "jax-reliability": compare_reliability,
    "libraries": compare_array_libraries,
}
