"""Dense monotone LCPs, compared with quantecon's Lemke method."""

from functools import partial

import numpy as np
from generators.families import sample_hphard_data, sample_shifted_wishart_data
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs
from halfstep.linalg.pivoting import solve_dense_lcp

ACCURACY = 1e-9
SAMPLERS = {"HpHard": sample_hphard_data, "Wishart + skew + 0.1 I": sample_shifted_wishart_data}


def compute_relative_residual(M, q, x):
    return np.linalg.norm(np.minimum(x, M @ x + q)) / np.linalg.norm(np.minimum(0, q))


def measure_solve_times(M, q):
    from quantecon.optimize import lcp_lemke

    jobs = lambda: lcp_lemke(M, q).z, lambda: hs.solve_lcp(M, q, tol=ACCURACY).x
    residuals = [
        compute_relative_residual(M, q, job()) for job in jobs
    ]  # this also compiles the peer
    assert max(residuals) <= ACCURACY, residuals
    return measure_median_times(*jobs, repeats=9 if len(q) <= 1000 else 3)


def compare_with_lemke():
    print_header("Matrix", "n", "lcp_lemke, ms", "halfstep, ms", "Times faster")
    speedups = []
    for name, sample_data in SAMPLERS.items():
        for n in (1000, 3000):
            peer_time, halfstep_time = measure_solve_times(
                *sample_data(np.random.default_rng(10), n)
            )
            print_row(
                name,
                n,
                f"{1e3 * peer_time:.1f}",
                f"{1e3 * halfstep_time:.1f}",
                f"{peer_time / halfstep_time:.3g}",
            )
            speedups.append(peer_time / halfstep_time)
    print_target(
        "20 times faster at n = 1000 and 3000", f"at least {min(speedups):.1f}", min(speedups) >= 20
    )


def compare_small_lcps():
    print_header("Matrix, n = 100", "lcp_lemke, ms", "Pivots alone, ms", "solve_lcp, ms", "Ratio")
    ratios = []
    for name, sample_data in SAMPLERS.items():
        M, q = sample_data(np.random.default_rng(10), 100)
        peer_time, halfstep_time = measure_solve_times(M, q)
        (pivot_time,) = measure_median_times(partial(solve_dense_lcp, M, q, 1000), repeats=9)
        ratios.append(halfstep_time / peer_time)
        times = peer_time, pivot_time, halfstep_time
        print_row(name, *(f"{1e3 * seconds:.2f}" for seconds in times), f"{ratios[-1]:.1f}")
    print_target("at most 2 times lcp_lemke's time", f"up to {max(ratios):.1f}", max(ratios) <= 2)


BENCHMARKS = {"dense-lcp": compare_with_lemke, "small-lcp": compare_small_lcps}
