"""Lemke's method and the Lemke-Howson method, interpreted and compiled."""

import math

import numpy as np
import pytest

from halfstep.linalg import pivoting
from halfstep.linalg.pivoting import solve_dense_lcp, solve_stage_games


def select_mode(monkeypatch, is_compiled):
    seconds = -1.0 if is_compiled else math.inf
    monkeypatch.setattr(pivoting, "_LOADER", pivoting._KernelLoader(seconds, seconds))


def compute_gaps(A, B, solution):
    x, y = solution[:2]
    assert min(x.min(), y.min()) >= 0
    np.testing.assert_allclose([x.sum(-1), y.sum(-1)], 1, atol=1e-14)
    row_values, column_values = np.matvec(A, y), np.vecmat(x, B)
    best_values = row_values.max(-1) + column_values.max(-1)
    return best_values - np.vecdot(x, row_values) - np.vecdot(y, column_values)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (5, 1), (2, 2), (5, 5), (4, 11), (20, 20)])
@pytest.mark.parametrize("level_count", [1, 2, 3, 10**9])
@pytest.mark.parametrize("is_zero_sum", [False, True])
def test_stage_games_are_solved_including_degenerate_ones(
    monkeypatch, shape, level_count, is_zero_sum
):
    select_mode(monkeypatch, True)
    A, B = np.random.default_rng(0).integers(level_count, size=(2, 300, *shape)) / level_count
    solution = solve_stage_games(A, None if is_zero_sum else B)
    assert solution.is_solved.all()
    assert compute_gaps(A, -A if is_zero_sum else B, solution).max() < 1e-13


def test_interpreted_and_compiled_results_are_identical(monkeypatch):
    rng, results = np.random.default_rng(1), []
    (A, B), M, q = rng.integers(4, size=(2, 2, 3, 6, 7)), rng.random((12, 12)), rng.normal(size=12)
    for is_compiled in (False, True):
        select_mode(monkeypatch, is_compiled)
        results.append([*solve_stage_games(A, B), *solve_dense_lcp(M, q, 100)])
    np.testing.assert_equal(*results)
    assert results[0][0].shape == (2, 3, 6)


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_non_finite_game_affects_no_other(monkeypatch, is_compiled, value):
    select_mode(monkeypatch, is_compiled)
    A = np.tile([[2.0, -1], [-1, 1]], (3, 1, 1))
    A[1, 0, 1] = value
    solution = solve_stage_games(A, max_pivots=20)
    assert solution.is_solved.tolist() == [True, False, True]
    np.testing.assert_allclose(solution.row_strategies, [[0.4, 0.6], [math.nan] * 2, [0.4, 0.6]])


@pytest.mark.parametrize("kind", ["monotone", "copositive", "degenerate"])
def test_lemke_solves_lcps(monkeypatch, kind):
    select_mode(monkeypatch, True)
    rng = np.random.default_rng(3)
    for size in rng.integers(1, 30, 200):
        factor, q = rng.normal(size=(size, size)), rng.normal(size=size)
        M = abs(factor) if kind == "copositive" else factor @ factor.T + factor - factor.T
        if kind == "degenerate":
            M, q = np.eye(size) + rng.integers(3, size=(size, size)), -np.ones(size)
        x, _ = solve_dense_lcp(M, q, 100_000)
        assert abs(np.minimum(x, M @ x + q)).max() < 1e-11


def test_lemke_reports_ray_and_pivot_limit():
    assert solve_dense_lcp(np.array([[0.0, 1], [-1, 0]]), -np.ones(2), 100)[0] is None
    assert solve_dense_lcp(np.eye(5), -np.arange(1.0, 6), 2) == (None, 2)
