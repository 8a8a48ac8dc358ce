"""Cournot markets stated by the firms' costs, compared with nashopt.

Each row comes from a new process, which solves the same market twice. Imports are not timed.
"""

import json
import math
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
from reporting import print_header, print_row, print_target
from scipy.optimize import LinearConstraint, brentq

import halfstep as hs

ELASTICITY = 1.1
ACCURACY = 1e-8  # of the outputs, relative to the largest
TIMEOUT = 30  # seconds for one process
MAX_REPEATED_SECONDS = 8  # a longer solve is not repeated
TARGET_SPEEDUP = 10
MARKETS = (5, False), (30, True), (300, False)  # the number of firms, and whether there is a cap
FORMS = ["NumPy, list", "NumPy, list and gradients", "JAX, list", "JAX, one function"]


class Market(NamedTuple):
    """The five-firm market of Murphy, Sherali and Soyster, with random firms."""

    cost: np.ndarray
    curvature: np.ndarray
    emission: np.ndarray
    cap: float | None

    def compute_loss(self, i, output, total):
        """Return firm i's cost less its revenue. With a slice for i, return every firm's."""
        power = 1 + 1 / self.curvature[i]
        price = (1000 * len(self.cost) / total) ** (1 / ELASTICITY)
        return self.cost[i] * output + 5 * (output / 5) ** power / power - output * price

    def compute_marginal_losses(self, q, total):
        price = (1000 * len(q) / total) ** (1 / ELASTICITY)
        return self.cost + (q / 5) ** (1 / self.curvature) - price * (1 - q / (ELASTICITY * total))

    def compute_equilibrium(self):
        """Return the outputs and the permit price, by nested bisection."""

        def compute_best_responses(total, permit_price):
            low, high = np.zeros(len(self.cost)), np.full(len(self.cost), total)
            for _ in range(70):
                middle = (low + high) / 2
                is_above_root = (
                    self.compute_marginal_losses(middle, total) + permit_price * self.emission > 0
                )
                low, high = (
                    np.where(is_above_root, low, middle),
                    np.where(is_above_root, middle, high),
                )
            return low

        def compute_outputs(permit_price):
            total = brentq(
                lambda total: compute_best_responses(total, permit_price).sum() - total, 1, 1e6
            )
            return compute_best_responses(total, permit_price)

        permit_price = (
            brentq(lambda p: self.emission @ compute_outputs(p) - self.cap, 0, 50)
            if self.cap
            else 0
        )
        return compute_outputs(permit_price), permit_price


def build_market(firm_count, is_capped):
    rng = np.random.default_rng(firm_count)
    data = rng.uniform([[2], [0.8], [0.5]], [[10], [1.2], [1.5]], (3, firm_count))
    return Market(*data, 30.0 * firm_count if is_capped else None)


def solve_with_halfstep(market, form):
    firm_count, xp = len(market.cost), np
    if "JAX" in form:
        import jax.numpy as xp
    total = sum if xp is np else lambda q: xp.stack(q).sum()
    costs = [lambda *q, i=i: market.compute_loss(i, q[i], total(q)) for i in range(firm_count)]
    if "one function" in form:
        costs = lambda q: market.compute_loss(slice(None), q, q.sum())  # noqa: E731
    return hs.solve_nash(
        costs,
        xp.full(firm_count, 10.0),
        domains=hs.NonNegative(),
        gradients=(lambda *q: market.compute_marginal_losses(np.array(q), sum(q)))
        if "gradients" in form
        else None,
        constraints=market.cap and LinearConstraint(market.emission, ub=market.cap),
        tol=1e-10,
    ).x


def solve_with_nashopt(market, solver):
    from nashopt import GNEP

    firm_count = len(market.cost)
    costs = [lambda q, i=i: market.compute_loss(i, q[i], q.sum()) for i in range(firm_count)]
    shared_constraint = {
        "g": lambda q: market.emission[None] @ q - market.cap,
        "ng": 1,
        "variational": True,
    }
    game = GNEP(
        [1] * firm_count,
        costs,
        lb=np.zeros(firm_count),
        **(shared_constraint if market.cap else {}),
    )
    options = {"tol": 2e-8, "max_iter": 1_000_000, "stopping": "residual"}
    return game.solve(np.full(firm_count, 10.0), solver=solver, solver_opts=options, verbose=0).x


def time_solves(firm_count, is_capped, form):
    """Return the seconds of a first and a second solve, and the larger error."""
    if "NumPy" not in form:
        import jax

        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_enable_compilation_cache", False)
        jax.numpy.zeros(1)  # starts XLA
    if form not in FORMS:
        import nashopt  # noqa: F401
    market, seconds, errors = build_market(firm_count, is_capped), [], []
    expected = market.compute_equilibrium()[0]
    solve = solve_with_halfstep if form in FORMS else solve_with_nashopt
    while len(seconds) < 2 and sum(seconds) < MAX_REPEATED_SECONDS:
        start_time = time.perf_counter()
        q = np.asarray(solve(market, form))
        seconds.append(time.perf_counter() - start_time)
        errors.append(abs(q - expected).max() / expected.max())
    return seconds, max(errors)


def time_in_subprocess(*case):
    """Return the seconds of both solves in a new process. A text explains a missing one."""
    command = [sys.executable, __file__, json.dumps(case)]
    try:
        seconds, error = json.loads(subprocess.check_output(command, timeout=TIMEOUT))
    except subprocess.TimeoutExpired:
        return [f"stopped at {TIMEOUT}", "not run"]
    return [*seconds, "not run"][:2] if error <= ACCURACY else ["inaccurate"] * 2


def print_timings(case, solver, timings, speedups=(math.nan, math.nan)):
    cells = []
    for seconds, speedup in zip(timings, speedups, strict=True):
        cells.append(seconds if isinstance(seconds, str) else f"{seconds:.3g}")
        cells.append("" if math.isnan(speedup) else f"{speedup:.3g}")
    print_row(case[0], "yes" if case[1] else "no", solver, *cells)


def compute_speedup(seconds, peer_timings):
    """Return the ratio to the fastest peer; NaN if no time decides it, and 0 for a failure."""
    if isinstance(seconds, str):
        return math.nan if seconds == "not run" else 0.0
    return min((t for t in peer_timings if not isinstance(t, str)), default=math.nan) / seconds


def run_benchmark(markets=MARKETS):
    print_header(
        "Firms", "Cap", "Solver", "First call, s", "Times faster", "Second, s", "Times faster"
    )
    all_speedups = []
    for case in markets:
        # nashopt's Newton-type solvers compile a Jacobian too, so they scale worse.
        peers = ["golden_ratio", "lm"] if case == MARKETS[0] else ["golden_ratio"]
        peer_timings = [time_in_subprocess(*case, name) for name in peers]
        for name, timings in zip(peers, peer_timings, strict=True):
            print_timings(case, f"nashopt, {name}", timings)
        for form in FORMS:
            timings = time_in_subprocess(*case, form)
            speedups = list(map(compute_speedup, timings, zip(*peer_timings, strict=True)))
            print_timings(case, form, timings, speedups)
            all_speedups += [speedup for speedup in speedups if not math.isnan(speedup)]
    met_count = sum(speedup >= TARGET_SPEEDUP for speedup in all_speedups)
    print_target(
        f"{TARGET_SPEEDUP} times faster",
        f"in {met_count} of {len(all_speedups)} comparisons",
        met_count == len(all_speedups) > 0,
    )


BENCHMARKS = {"cournot": run_benchmark}

if __name__ == "__main__":
    print(json.dumps(time_solves(*json.loads(sys.argv[1]))))
