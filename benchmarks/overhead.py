"""The library's overhead: per call, per compiled step, and in compilation, memory and import."""

import tracemalloc

import numpy as np
from generators.families import build_affine_operator, build_grid_matrix, sample_hphard_data
from reporting import measure_median_times, print_header, print_row, print_target, run_in_subprocess

import halfstep as hs


def measure_call_overhead(n=100, step_count=200):
    rng = np.random.default_rng(10)
    noise = rng.normal(size=(n, n)) / n**0.5
    problems = {
        "HpHard": sample_hphard_data(rng, n),
        "Nearly skew": (noise - noise.T + 0.01 * np.eye(n), rng.normal(size=n)),
    }
    print_header("LCP", "Calls", "Bare PEG step, us", "Operator, us", "Own time, us", "Ratio")
    ratios = [
        _measure_overhead_ratio(name, build_affine_operator(*data), n, step_count)
        for name, data in problems.items()
    ]
    print_target("own time at most 4 bare steps", f"at most {max(ratios):.1f}", max(ratios) <= 4)


def _measure_overhead_ratio(name, operator, n, step_count):
    x0 = np.zeros(n)

    def run_bare_peg():
        base, value = x0, x0
        for _ in range(step_count):
            value = operator(np.maximum(base - 1e-4 * value, 0))
            base = np.maximum(base - 1e-4 * value, 0)

    def call_operator():
        for _ in range(step_count):
            operator(x0)

    def solve():
        return hs.solve(operator, x0, domain=hs.NonNegative())

    result = solve()
    assert result.success
    step_time, call_time, solve_time = measure_median_times(
        run_bare_peg, call_operator, solve, repeats=101
    )
    step_time, call_time = 1e6 * step_time / step_count, 1e6 * call_time / step_count
    overhead = 1e6 * solve_time / result.calls - call_time
    print_row(
        name,
        result.calls,
        f"{step_time:.1f}",
        f"{call_time:.1f}",
        f"{overhead:.1f}",
        f"{overhead / step_time:.1f}",
    )
    return overhead / step_time


def measure_compiled_steps(n=100):
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(10)
    noise = rng.normal(size=(n, n)) / n**0.5
    # A skew matrix and a small step size keep the iterates from converging before the limit.
    M, q, x0 = jnp.asarray(noise - noise.T), jnp.asarray(rng.normal(size=n)), jnp.zeros(n)

    @jax.jit
    def run_lax_loop(M, q, x0, step_size, step_count):
        def take_step(_, state):
            base, value = state
            value = M @ jnp.clip(base - step_size * value, -1, 1) + q
            return jnp.clip(base - step_size * value, -1, 1), value

        return jax.lax.fori_loop(0, step_count, take_step, (x0, 0 * x0))[0]

    def run_halfstep(step_count):
        options = {"method": "peg", "step_size": 1e-3, "point": "last", "tol": 0}
        return hs.solve(
            build_affine_operator(M, q),
            x0,
            domain=hs.Box(-1, 1),
            max_iterations=step_count,
            **options,
        ).x

    print_header("Steps", "lax loop, ms", "halfstep, ms", "Ratio")
    for step_count in (1000, 10_000, 100_000):
        jobs = [
            lambda step_count=step_count: run_lax_loop(
                M, q, x0, 1e-3, step_count
            ).block_until_ready(),
            lambda step_count=step_count: run_halfstep(step_count).block_until_ready(),
        ]
        np.testing.assert_allclose(*(job() for job in jobs), atol=1e-3)
        loop_time, solver_time = measure_median_times(*jobs, repeats=9)
        print_row(
            f"{step_count:,}",
            f"{1e3 * loop_time:.1f}",
            f"{1e3 * solver_time:.1f}",
            f"{solver_time / loop_time:.2f}",
        )
    print_target(
        "within 1.5 times a lax loop",
        f"{solver_time / loop_time:.2f} over {step_count:,} steps",
        solver_time <= 1.5 * loop_time,
    )


FIRST_SOLVE_SCRIPT = """
import time, jax.numpy as jnp, numpy as np, halfstep as hs
from generators.families import build_affine_operator, sample_hphard_data
M, q = map(jnp.asarray, sample_hphard_data(np.random.default_rng(10), {n}))
x0 = jnp.zeros({n})
for data in ((M, q), (M.T, 2 * q)):
    start_time = time.perf_counter()
    assert hs.solve(build_affine_operator(*data), x0, domain=hs.NonNegative()).success
    print(time.perf_counter() - start_time)
"""


def measure_compile_time():
    """A small problem is solved before its loop is compiled, so a large one is timed too."""
    print_header("Unknowns", "First solve, s", "The next, with new data, s")
    for n in 100, 1500:
        runs = [
            list(map(float, run_in_subprocess(FIRST_SOLVE_SCRIPT.format(n=n)).split()))
            for _ in range(3)
        ]
        first_time, second_time = np.median(runs, axis=0)
        print_row(n, f"{first_time:.2f}", f"{second_time:.3f}")
    print_target(
        "the default compiles in under 2 s",
        f"{first_time - second_time:.2f} s",
        first_time - second_time < 2,
    )


def measure_peak_memory():
    print_header("Unknowns", "Calls", "Seconds", "Peak memory beyond M, in vectors")
    for side_length in (500, 1000):
        n, M = side_length**2, build_grid_matrix(side_length, 0.25)
        M.setdiag(4.1)
        q = np.random.default_rng(10).normal(size=n)
        tracemalloc.start()
        result = hs.solve_lcp(M, q)
        vector_count = tracemalloc.get_traced_memory()[1] / q.nbytes
        tracemalloc.stop()
        assert np.linalg.norm(np.minimum(result.x, M @ result.x + q)) <= 1e-8 * np.linalg.norm(q)
        (seconds,) = measure_median_times(lambda M=M, q=q: hs.solve_lcp(M, q), repeats=3)
        print_row(f"{n:,}", result.calls, f"{seconds:.1f}", f"{vector_count:.1f}")
    print_target(
        "within 40 vectors at a million unknowns", f"{vector_count:.1f}", vector_count <= 40
    )


def measure_import_time():
    code = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    modules = "halfstep", "scipy.optimize"
    runs = [[float(run_in_subprocess(code.format(name))) for name in modules] for _ in range(9)]
    halfstep_time, scipy_time = np.median(runs, axis=0)
    ratio = halfstep_time / scipy_time
    measurement = f"{1e3 * halfstep_time:.0f} ms against {1e3 * scipy_time:.0f} ms"
    measurement += f", {ratio:.2f} times"
    print_target("import at most 1.5 times scipy.optimize's", measurement, ratio <= 1.5)


BENCHMARKS = {
    "overhead": measure_call_overhead,
    "jax-steps": measure_compiled_steps,
    "jax-compile": measure_compile_time,
    "memory": measure_peak_memory,
    "import": measure_import_time,
}
