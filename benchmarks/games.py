"""Games, beside MPAX, PDLP, HiGHS and OpenSpiel, to the same checked gap over the payoff range."""

import functools
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from generators import payoff_tables as tables
from generators import poker
from peers import games as peers
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs

FAMILIES = ["gaussian", "uniform", "low_rank", "mostly_zeros", "policeman", "blotto"]
LONG_SOLVE_SECONDS = 0.5
MAX_PEER_ITERATIONS = 10**7  # a peer that stops by itself never uses up its time
SEED = 2024  # of none of the games that the solver's constants were chosen on


def time_call(function):
    start_time = time.perf_counter()
    result = function()
    return time.perf_counter() - start_time, result


def time_halfstep(game, tol, compute_gap, repeats=5):
    """Check a first solve, and return the median time of the next ones. A long one runs once."""
    solve = functools.partial(hs.solve_game, game, tol=tol)
    seconds, result = time_call(solve)
    assert compute_gap(result.strategies) <= tol
    return measure_median_times(solve, repeats=1 if seconds > LONG_SOLVE_SECONDS else repeats)[0]


def time_peer(A, solve, time_limits, initial_iterations):
    """Return a peer's seconds to each gap in `time_limits`, or infinity on a timeout.

    An iterative peer runs with growing iteration limits; only the first sufficient run counts.
    So it is never charged for a conservative stopping rule.
    """
    peer_seconds = dict.fromkeys(time_limits, math.inf)
    iterations = previous_iterations = initial_iterations
    while limit := max(
        (time_limits[tol] for tol in time_limits if peer_seconds[tol] == math.inf), default=0
    ):
        seconds, strategies = time_call(functools.partial(solve, iterations, limit))
        with np.errstate(invalid="ignore"):
            gap = tables.compute_matrix_gap(A, *strategies) if strategies else math.inf
        peer_seconds = {
            tol: min(old, seconds) if gap <= tol else old for tol, old in peer_seconds.items()
        }
        if seconds >= limit or not 0 < iterations < MAX_PEER_ITERATIONS:
            break
        iterations, previous_iterations = iterations + previous_iterations, iterations
    return peer_seconds


def compare_solvers(name, A, tols, peer_solvers, timeout_factor):
    """Print and return each gap's speedup. A peer gets `timeout_factor` times our time."""
    times = {tol: time_halfstep(A, tol, lambda x: tables.compute_matrix_gap(A, *x)) for tol in tols}
    time_limits = {tol: timeout_factor * seconds for tol, seconds in times.items()}
    if isinstance(A, np.ndarray) and A.all():  # first-order peers are far slower with an offset
        A = A - A.mean()
    results = [
        time_peer(A, build_solver(A), time_limits, initial_iterations)
        for build_solver, initial_iterations in peer_solvers.values()
    ]
    speedups = []
    for tol, seconds in times.items():
        limit = max(time_limits.values())
        best = min(
            peer_seconds[tol] if peer_seconds[tol] < math.inf else limit for peer_seconds in results
        )
        cells = [f"{r[tol]:.3f}" if r[tol] < math.inf else f"> {limit:.2f}" for r in results]
        speedups.append(best / seconds)
        print_row(
            name,
            f"{tol:g}",
            *cells,
            f"{seconds:.3f}",
            "> " * (best == limit) + f"{speedups[-1]:.1f}",
        )
    return speedups


def benchmark_matrices(games, tols, peer_solvers, target):
    print_header(
        "Game", "Gap", *(f"{name}, s" for name in peer_solvers), "halfstep, s", "Times faster"
    )
    speedup = min(
        min(compare_solvers(name, A, tols, peer_solvers, 1.25 * target)) for name, A in games
    )
    print_target(f"{target} times faster", f"at least {speedup:.1f}", speedup >= target)


def generate_dense_games(size):
    return ((name, getattr(tables, name)(np.random.default_rng(SEED), size)) for name in FAMILIES)


FASTEST_PEERS = {
    "MPAX float32": (functools.partial(peers.build_mpax_solver, dtype="float32"), 100),
    "PDLP": (peers.build_pdlp_solver, 32),
}
MPAX_FLOAT64 = {"MPAX float64": (functools.partial(peers.build_mpax_solver, dtype="float64"), 100)}
HIGHS = {"HiGHS": (peers.build_highs_solver, 0)}


def benchmark_sparse_games(size=100_000):
    games = (
        (kind, tables.sparse_ten_per_row(np.random.default_rng(SEED), size, kind))
        for kind in ("normal", "uniform")
    )
    benchmark_matrices(games, (1e-4, 1e-6), {"PDLP": (peers.build_pdlp_solver, 4)}, 2)


def time_highs(tree, seconds):
    """Return HiGHS's time on the sequence form, by the better of its two methods."""
    from halfstep.problems.games.trees.bilinear import build_tree_problem
    from halfstep.problems.games.trees.sequence_form import solve_sequence_form_lp
    from halfstep.solver.options import Options

    form = build_tree_problem(tree, (None, None), Options())[1].form
    runs = [
        time_call(functools.partial(solve_sequence_form_lp, form, seconds, m))
        for m in ("highs-ipm", "highs-ds")
    ]
    return min(elapsed if plans else math.inf for elapsed, plans in runs)


def benchmark_leduc():
    import pyspiel

    from halfstep.problems.games.openspiel import build_openspiel_tree

    game = pyspiel.load_game("leduc_poker")
    tree, solver, peer = build_openspiel_tree(game)[0], pyspiel.CFRPlusSolver(game), 0.0
    while pyspiel.nash_conv(game, solver.average_policy()) > 1e-4 * np.ptp(tree.payoffs[:, 0]):
        peer += sum(time_call(solver.evaluate_and_update_policy)[0] for _ in range(10))
    compute_gap = functools.partial(poker.compute_tree_gap, tree)
    times = {
        "OpenSpiel's CFR+": peer,
        "HiGHS, exact": min(time_highs(tree, 10) for _ in range(3)),
        "halfstep, from the tree": time_halfstep(tree, 1e-4, compute_gap, 9),
        "halfstep, from OpenSpiel's game": time_halfstep(game, 1e-4, compute_gap, 9),
    }
    print_header("Solver", "Seconds to 1e-4", "Times faster than CFR+")
    for name, seconds in times.items():
        print_row(name, f"{seconds:.3f}", f"{peer / seconds:.0f}")
    speedup = peer / times["halfstep, from OpenSpiel's game"]
    print_target("50 times faster than CFR+", f"{speedup:.0f}", speedup >= 50)


def benchmark_large_tree(ranks=20):
    tree = poker.build_leduc_tree(ranks=ranks, raises=5)
    sequences = sum(
        len(information_set.actions)
        for player in tree.information_sets
        for information_set in player
    )
    seconds = time_halfstep(tree, 1e-4, functools.partial(poker.compute_tree_gap, tree), 1)
    limit = 5 * seconds
    peer = time_highs(tree, limit)
    print_header("Tree", "Sequences", "HiGHS, s", "halfstep, s")
    print_row(
        tree.title,
        f"{sequences:,}",
        f"{peer:.1f}" if peer < math.inf else f"> {limit:.1f}",
        f"{seconds:.2f}",
    )
    speedup = min(peer, limit) / seconds
    print_target("2 times faster than HiGHS", f"at least {speedup:.1f}", speedup >= 2)


def benchmark_command():
    print_header("File", "Whole process, s")
    times = []
    for path in sorted((Path(__file__).parent.parent / "examples" / "games").iterdir()):
        command = [sys.executable, "-m", "halfstep", "game", path]
        with tempfile.TemporaryDirectory() as cache_directory:  # so that no kernel is cached
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            job = functools.partial(subprocess.check_output, command, env=environment)
            times.append(time_call(job)[0])
        print_row(path.name, f"{times[-1]:.2f}")
    print_target("under 1.5 s", f"at most {max(times):.2f} s", max(times) < 1.5)


BENCHMARKS = {
    "games-1000": lambda: benchmark_matrices(
        generate_dense_games(1000), (1e-4, 1e-6), FASTEST_PEERS | MPAX_FLOAT64 | HIGHS, 2
    ),
    # Two peers are left out, which in games-1000 are the slower ones: HiGHS, which also overruns
    # its time limit, and MPAX in float64.
    "games-3000": lambda: benchmark_matrices(
        generate_dense_games(3000), (1e-4, 1e-6), FASTEST_PEERS, 2
    ),
    "games-exact": lambda: benchmark_matrices(generate_dense_games(1000), (1e-9,), HIGHS, 5),
    "games-sparse": benchmark_sparse_games,
    "games-leduc": benchmark_leduc,
    "games-tree": benchmark_large_tree,
    "games-command": benchmark_command,
}
