"""General-sum trees beside Gambit, bimatrix games beside quantecon, and liar's dice."""

import contextlib
import functools
import io
import math
import multiprocessing
import os
import re
import signal
import tempfile
import time
from fractions import Fraction
from pathlib import Path
from unittest import mock

import numpy as np
from generators.poker import compute_tree_gap
from generators.random_trees import generate_tree_text
from reporting import measure_median_times, print_header, print_row, print_target

import halfstep as hs

FIRST_SEED = 5000  # of none of the games that the solver's constants were chosen on
GAMBIT_TIMEOUT = 0.5  # seconds for one tree; on some, its path takes minutes
RELEASE_SECONDS = 2.6  # of release 0.1 on liar's dice, on the machine of docs/benchmarks.md


def read_gambit_game(path):
    """Gambit rejects the repeated labels and rounded probabilities of OpenSpiel's files."""
    import pygambit

    def replace_decimals(line):
        return re.sub(r"0\.\d+", lambda p: str(Fraction(p[0]).limit_denominator(1000)), line[0])

    text = re.sub(r'(?m)^\s*([cpt]) "[^"]*"', r'\1 ""', path.read_text("utf-8"))
    text = re.sub(r'(?m)^(p "" \d+ \d+|c "" \d+) "[^"]*"', r'\1 ""', text)
    return pygambit.read_efg(io.StringIO(re.sub(r'(?m)^c ""[^}]*', replace_decimals, text)))


def run_with_timeout(function):
    """Return the number that `function` returns, or NaN on a timeout or an error.

    Gambit cannot be interrupted, so it runs in a child process.
    """
    context = multiprocessing.get_context("fork")
    value = context.Value("d", math.nan, lock=False)

    def run_child():
        signal.setitimer(signal.ITIMER_VIRTUAL, GAMBIT_TIMEOUT)  # its signal ends the child
        with contextlib.suppress(RuntimeError):
            value.value = function()

    child = context.Process(target=run_child)
    child.start()
    child.join()
    return value.value


def time_gambit(game):
    import pygambit

    durations = []
    while len(durations) < 2 and sum(durations) < 0.05:  # a short first run includes page faults
        start_time = time.perf_counter()
        pygambit.nash.logit_solve(game)
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def compute_gambit_gap(game, result):
    """Return a bound on the result's relative gap, from the largest regret that Gambit finds."""
    data = [[list(play.values()) for play in strategy.values()] for strategy in result.strategies]
    regret = game.mixed_behavior_profile(data).max_regret()
    return len(data) * regret / result.payoff_range


def measure_trees(name, paths):
    """Print and return both total times, and the number of trees that halfstep leaves unsolved."""
    rows = []
    for path in paths:
        tree, game = hs.read_game(path), read_gambit_game(path)
        result = hs.solve_game(tree)
        start_time = time.perf_counter()
        hs.solve_game(tree)
        seconds = time.perf_counter() - start_time
        gambit_gap = run_with_timeout(functools.partial(compute_gambit_gap, game, result))
        gap = np.fmax(gambit_gap, compute_tree_gap(tree, result.strategies))
        peer_seconds = run_with_timeout(functools.partial(time_gambit, game))
        rows.append((peer_seconds, seconds, not (result.success and gap <= 1e-8), gambit_gap))
    # Both totals leave out the trees that Gambit does not finish.
    table = np.array(rows)
    peer_seconds, total_seconds = table[table[:, 0] >= 0, :2].sum(0)
    unsolved_count, (unfinished_count, unchecked_count) = (
        int(table[:, 2].sum()),
        np.isnan(table[:, ::3]).sum(0),
    )
    cells = len(paths), unchecked_count, unfinished_count, f"{peer_seconds:.2f}"
    print_row(name, *cells, unsolved_count, f"{total_seconds:.2f}")
    return np.array([peer_seconds, total_seconds, unsolved_count])


def benchmark_trees():
    import pyspiel
    from open_spiel.python.algorithms.gambit import export_gambit

    print_header(
        "Trees",
        "Count",
        "Too slow for Gambit to check",
        "Gambit unfinished",
        "Gambit, s",
        "Unsolved",
        "halfstep, s",
    )
    totals = np.zeros(3)
    if data_directory := os.environ.get("HALFSTEP_DATA"):
        paths = sorted((Path(data_directory) / "games").glob("*.efg"))
        totals += measure_trees(
            "Public", [p for p in paths if not hs.read_game(p).recall_violation]
        )
    with tempfile.TemporaryDirectory() as directory:
        texts = [generate_tree_text(FIRST_SEED + k) for k in range(200)]
        texts.append(export_gambit(pyspiel.load_game("kuhn_poker(players=3)")))
        paths = [Path(directory) / f"{k}.efg" for k in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        totals += measure_trees("Random", paths[:-1])
        totals += measure_trees("Three-player Kuhn poker", paths[-1:])
    peer_seconds, seconds, unsolved_count = totals
    print_target(
        "all solved to 1e-8, no slower in total than logit_solve",
        f"{unsolved_count:.0f} unsolved, at least {peer_seconds / seconds:.1f} times faster",
        not unsolved_count and seconds <= peer_seconds,
    )


def draw_bimatrix_game(size, seed):
    """Return uniform random payoffs that have no pure equilibrium."""
    rng = np.random.default_rng(seed)
    while True:
        A, B = rng.random((2, size, size))
        if not (np.equal(A, A.max(0)) & np.equal(B, B.max(1, keepdims=True))).any():
            return A, B


def measure_bimatrix_times(A, B):
    from quantecon.game_theory import NormalFormGame, Player, lemke_howson

    jobs = (
        lambda: lemke_howson(NormalFormGame([Player(A), Player(B.T)]), max_iter=10**8, capping=10),
        lambda: hs.solve_game(hs.Game(A, B)).strategies,
    )
    for x, y in (job() for job in jobs):  # this also compiles both
        assert (A @ y).max() + (x @ B).max() - x @ (A + B) @ y <= 1e-8
    return measure_median_times(*jobs, repeats=3)


def benchmark_bimatrix_games():
    print_header(
        "Strategies", "Statistic of 30 games", "quantecon, ms", "halfstep, ms", "Times faster"
    )
    speedups = []
    for size in (100, 300):
        games = (draw_bimatrix_game(size, FIRST_SEED + k) for k in range(30))
        times = 1e3 * np.array([measure_bimatrix_times(*game) for game in games])
        for statistic in (np.median, np.mean):
            peer_time, own_time = statistic(times, axis=0)
            cells = f"{peer_time:.2f}", f"{own_time:.2f}", f"{peer_time / own_time:.1f}"
            print_row(size, statistic.__name__, *cells)
        speedups.append(peer_time / own_time)
    print_target(
        "no slower in the mean", f"at least {min(speedups):.1f} times faster", min(speedups) >= 1
    )


def benchmark_liars_dice():
    """The baseline is predictive CFR+ alone, on the same tree passes."""
    import pyspiel

    from halfstep.problems.games.openspiel import build_openspiel_tree
    from halfstep.problems.games.trees.cfr_strategies import RegretRuleSelection

    tree = build_openspiel_tree(pyspiel.load_game("liars_dice"))[0]
    print_header("Regret rule", "Iterations", "Seconds")
    times = []
    for name, is_due in (
        ("Predictive CFR+", lambda *_: False),
        ("Selected", RegretRuleSelection.is_due),
    ):
        with mock.patch.object(RegretRuleSelection, "is_due", is_due):
            result = hs.solve_game(tree, tol=1e-4)
            times += measure_median_times(lambda: hs.solve_game(tree, tol=1e-4), repeats=3)
        assert compute_tree_gap(tree, result.strategies) <= 1e-4
        print_row(name, result.iterations, f"{times[-1]:.2f}")
    print_target(
        f"3 times faster than the {RELEASE_SECONDS} s of release 0.1",
        f"{times[-1]:.2f} s",
        3 * times[-1] <= RELEASE_SECONDS,
    )


BENCHMARKS = {
    "games-general-trees": benchmark_trees,
    "games-bimatrix": benchmark_bimatrix_games,
    "games-liars-dice": benchmark_liars_dice,
}
