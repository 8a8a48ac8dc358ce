"""Markov games, compared with Shapley's iteration and with sgamesolver.

Set SGAMESOLVER_PYTHON to an interpreter that has sgamesolver. Without it, a recorded time is used.
"""

import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from generators.markov_games import sample_chain_game, sample_dense_game
from reference.markov_games import compute_gap_and_values
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs

SOCCER_GAP = 1e-6
DISCOUNT = 0.95  # of the general-sum games
RECORDED_SGAMESOLVER_SECONDS = 13.0  # on its own random game of 50 states, with seed 0
SGAMESOLVER_TIMEOUT = 60.0


def solve_with_halfstep(rewards, transitions, discount, **options):
    result = hs.solve_game(hs.MarkovGame(rewards, transitions, discount), **options)
    assert result.success, result
    return result.strategies


def compare_on_soccer():
    import pyspiel
    from peers.shapley import iterate_values

    game = hs.MarkovGame(pyspiel.load_game("markov_soccer"), discount=0.0)
    rewards, P, speedups = game.rewards[0], game.transitions, []
    print_header("Discount", "Shapley's iteration, ms", "halfstep, ms", "Times faster")
    for discount in (0.95, 0.99):
        jobs = (
            partial(iterate_values, rewards, P.data, P.indices, P.indptr, discount, SOCCER_GAP),
            partial(solve_with_halfstep, rewards, P, discount, tol=0, atol=SOCCER_GAP),
        )
        for job in jobs:  # this also compiles both
            assert compute_gap_and_values(game.rewards, P, discount, job())[0] <= SOCCER_GAP
        peer_time, halfstep_time = measure_median_times(*jobs, repeats=9)
        speedups.append(peer_time / halfstep_time)
        print_row(
            discount, f"{1e3 * peer_time:.0f}", f"{1e3 * halfstep_time:.0f}", f"{speedups[-1]:.1f}"
        )
    measured = " and ".join(f"{speedup:.1f}" for speedup in speedups)
    print_target("soccer 2 times faster at both discounts", f"{measured} times", min(speedups) >= 2)


def measure_sgamesolver(rewards, transitions):
    """Return the seconds, and a note on them."""
    if not (python := os.environ.get("SGAMESOLVER_PYTHON")):
        return RECORDED_SGAMESOLVER_SECONDS, "recorded"
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "game.npz"), Path(directory, "solution.npz")
        np.savez(paths[0], rewards=rewards, transitions=transitions, discount=DISCOUNT)
        command = [python, "-I", Path(__file__).parent / "peers/sgamesolver_script.py", *paths]
        try:
            subprocess.run(
                command, check=True, timeout=SGAMESOLVER_TIMEOUT, stdout=subprocess.DEVNULL
            )
        except subprocess.TimeoutExpired:
            return SGAMESOLVER_TIMEOUT, "stopped early"
        with np.load(paths[1]) as solution:
            gap = compute_gap_and_values(rewards, transitions, DISCOUNT, solution["strategies"])[0]
            return float(solution["seconds"]), f"gap {gap:.0e}"


def compare_on_general_sum_games():
    print_header("Transitions", "States", "Seed", "halfstep, s", "Gap", "sgamesolver, s")
    cases = [("random", sample_dense_game, count, seed) for count in (50, 200) for seed in (0, 1)]
    speedups, large_gaps = [], []
    for name, sample_game, state_count, seed in [*cases, ("chain", sample_chain_game, 50, 0)]:
        game = sample_game(np.random.default_rng(seed), state_count, (4, 4))
        start_time = time.perf_counter()
        strategies = solve_with_halfstep(*game, DISCOUNT)
        seconds, peer = time.perf_counter() - start_time, "not run"
        gap = compute_gap_and_values(*game, DISCOUNT, strategies)[0]
        large_gaps += [gap] * (state_count == 200)
        if (name, state_count) == ("random", 50):
            peer_seconds, note = measure_sgamesolver(*game)
            speedups.append(peer_seconds / seconds)
            peer = f"{peer_seconds:.1f} ({note})"
        print_row(name, state_count, seed, f"{seconds:.2f}", f"{gap:.0e}", peer)
    print_target(
        "50 states 10 times faster than sgamesolver, and 200 states solved",
        f"at least {min(speedups):.0f} times; a gap of at most {max(large_gaps):.0e} at 200 states",
        min(speedups) >= 10 and max(large_gaps) <= 1e-8,
    )


BENCHMARKS = {
    "markov-soccer": compare_on_soccer,
    "markov-general-sum": compare_on_general_sum_games,
}
