"""Games with payoffs of up to 1e30 beside payoffs of about 1, checked by independent code."""

import math
from dataclasses import replace

import numpy as np
import pytest
from game_checks import B, build_random_tree, draw_normal
from generators.payoff_tables import sparse_ten_per_row
from generators.poker import build_leduc_tree, compute_tree_gap
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import aslinearoperator

import halfstep as hs
from halfstep.problems.games import device

SEED = 0
SQRT_TOL = {"float64": 1e-4, "float32": 1e-2}
PATTERNS = ["rows", "columns", "rows and columns", "entry", "entries", "most rows"]


def draw_payoffs(rng, shape):
    """Return payoffs with a range of at most 1. Integers make a game degenerate."""
    return rng.integers(-2, 3, shape) / 4 if rng.random() < 0.3 else rng.uniform(-0.5, 0.5, shape)


def draw_matrix_game(rng, shape, pattern):
    """Return a game with big-M payoffs, and its part without the actions that they penalize."""
    A, (m, n), M = draw_payoffs(rng, shape), shape, 10 ** rng.uniform(6, 30)
    row_count = {"most rows": m - 2, "entry": 1, "columns": 0}.get(pattern, max(1, m // 4))
    column_count = max(1, n // 4) if pattern.endswith(("columns", "entries")) else 0
    (bad_rows, rows), (bad_columns, columns) = (
        np.split(rng.permutation(size), [count])
        for size, count in ((m, row_count), (n, column_count))
    )
    if pattern.startswith("entr"):  # a probability of about 1 / M deters each of these actions
        A[bad_rows, rng.choice(columns, row_count)] = -M
        A[rng.choice(rows, column_count), bad_columns] = M
    else:
        A[bad_rows] = -M * (1 + rng.integers(2) * rng.random((row_count, n)))
        A[:, bad_columns] = M * 10 ** rng.uniform(-2, 0)
    return A, A[np.ix_(rows, columns)]


def solve_lp(A):
    (m, n), bounds = A.shape, [(0, None)] * A.shape[1] + [(None, None)]
    cost = np.eye(1, n + 1, n)[0]
    return linprog(cost, np.c_[A, -np.ones(m)], np.zeros(m), [1 - cost], [1], bounds).fun


def compute_absolute_regrets(payoffs, strategies):
    strategies = [np.asarray(p, float) / np.asarray(p, float).sum() for p in strategies]
    regrets = []
    for player, tensor in enumerate(payoffs):
        operands = [a for q, p in enumerate(strategies) if q != player for a in (p, [q])]
        values = np.einsum(np.asarray(tensor, float), range(len(payoffs)), *operands, [player])
        regrets.append((values.max() - values) @ strategies[player])
    return regrets


def assert_matrix_solution(A, reduced, result, dtype):
    tolerance, A = SQRT_TOL[dtype], A.astype(dtype)
    assert result.success, result
    assert max(compute_absolute_regrets((A, -A), result.strategies)) <= tolerance
    assert result.error_estimate <= tolerance
    assert float(result.value) == pytest.approx(solve_lp(reduced), abs=2 * tolerance)
    assert result.value_bounds[1] - result.value_bounds[0] <= 3 * tolerance


def generate_matrix_games(pattern, shapes):
    rng = np.random.default_rng([SEED, PATTERNS.index(pattern)])
    return [draw_matrix_game(rng, shape, pattern) for shape in shapes]


def test_general_sum_game_with_forbidden_action():
    game = hs.Game([[1, -1], [-1, 1], [-1e9, -1e9]], [[-1, 2], [1, -1], [0, 0]])
    result = hs.solve_game(game)
    assert result.success
    np.testing.assert_allclose(np.r_[*result.strategies], [0.4, 0.6, 0, 0.5, 0.5], atol=1e-14)


def test_forbidden_row_does_not_change_value():
    A = draw_normal(200, 200, seed=1)
    result = hs.solve_game(np.vstack([A, np.full(200, -1e9)]))
    assert result.success
    assert result.value == pytest.approx(solve_lp(A), abs=1e-6)


@pytest.mark.parametrize("M", [1e9, 1e30, 1e300])
def test_small_game_with_forbidden_row_is_exact(M):
    result = hs.solve_game(np.vstack([B, [-M, -M]]))
    np.testing.assert_allclose(np.r_[*result.strategies], [0.4, 0.6, 0, 0.4, 0.6], rtol=1e-14)


@pytest.mark.parametrize("dtype", SQRT_TOL)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_generated_matrix_games(pattern, dtype):
    for A, reduced in generate_matrix_games(pattern, [(3, 3), (4, 9), (30, 12)] * 3 + [(170, 150)]):
        assert_matrix_solution(A, reduced, hs.solve_game(A.astype(dtype)), dtype)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_generated_linear_operators(pattern):
    for A, reduced in generate_matrix_games(pattern, [(5, 4), (170, 150)]):
        assert_matrix_solution(A, reduced, hs.solve_game(aslinearoperator(A)), "float64")


@pytest.mark.parametrize("dtype", SQRT_TOL)
@pytest.mark.parametrize("shape", [(3, 3), (14, 20)])
def test_generated_games_under_jit_and_vmap(shape, dtype):
    jax = pytest.importorskip("jax")
    games = [game for pattern in PATTERNS for game in generate_matrix_games(pattern, [shape] * 4)]
    with jax.enable_x64(dtype == "float64"):
        batch = jax.jit(jax.vmap(hs.solve_game))(np.array([A for A, _ in games], dtype))
    for k, (A, reduced) in enumerate(games):
        result = jax.tree.map(lambda leaf, k=k: np.asarray(leaf)[k], batch)
        assert_matrix_solution(A, reduced, result, dtype)


@pytest.mark.parametrize("is_on_device", [False, True])
@pytest.mark.parametrize("dtype", SQRT_TOL)
def test_generated_games_under_torch_autocast(dtype, is_on_device, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(device, "is_on_device", lambda game: is_on_device)
    for pattern in PATTERNS:
        for A, reduced in generate_matrix_games(pattern, [(3, 3), (14, 20)]):
            with torch.autocast("cpu"):
                result = hs.solve_game(torch.tensor(A.astype(dtype)))
            assert_matrix_solution(A, reduced, result, dtype)


def test_derivatives_ignore_forbidden_row_under_autocast():
    torch = pytest.importorskip("torch")
    gradients = []
    for A in B, np.vstack([B, [-1e20, -1e20]]):
        payoffs = torch.tensor(A, dtype=torch.float32, requires_grad=True)
        with torch.autocast("cpu"):
            result = hs.solve_game(payoffs)
        (result.value + result.strategies[0][0]).backward()
        assert result.value.item() == pytest.approx(0.2, rel=1e-6)
        gradients.append(payoffs.grad)
    np.testing.assert_allclose(gradients[1], np.vstack([gradients[0], [0, 0]]), atol=1e-4)


def test_steps_alone_solve_game_with_forbidden_actions(monkeypatch):
    monkeypatch.setattr("halfstep.problems.games.zero_sum.polish.MAX_ENTRIES", 0)
    for A, reduced in generate_matrix_games("rows and columns", [(170, 150)] * 3):
        result = hs.solve_game(A, max_calls=5000)
        assert_matrix_solution(A, reduced, result, "float64")
        assert result.finish == ""


def test_large_sparse_game_with_forbidden_row():
    A = sparse_ten_per_row(np.random.default_rng(0), 8000)
    result = hs.solve_game(
        sparse.vstack([A, sparse.csr_array(np.full((1, 8000), -1e12))]), tol=1e-6
    )
    x, y = result.strategies
    assert (result.success, x[-1]) == (True, 0)
    assert (A @ y).max() - (x[:-1] @ A).min() <= 1e-3


@pytest.mark.parametrize("dtype", SQRT_TOL)
@pytest.mark.parametrize("shape", [(3, 3), (9, 7), (20, 20), (4, 3, 3)])
def test_generated_general_sum_games(shape, dtype):
    rng = np.random.default_rng([SEED, *shape])
    for _ in range(12):
        payoffs = [draw_payoffs(rng, shape) for _ in shape]
        for player in rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)]:
            action = np.moveaxis(payoffs[player], player, 0)[rng.integers(shape[player])]
            index = ... if rng.random() < 0.5 else tuple(rng.integers(action.shape))
            action[index] = -(10 ** rng.uniform(6, 30))
        payoffs = [tensor.astype(dtype) for tensor in payoffs]
        result = hs.solve_game(hs.Game(*payoffs), max_calls=5000)
        assert result.success, result
        assert max(compute_absolute_regrets(payoffs, result.strategies)) <= SQRT_TOL[dtype]


def test_payoff_that_depends_on_opponent_alone_does_not_hide_regret():
    payoffs = B + np.array([1e12, 0]), -2 * B
    result = hs.solve_game(hs.Game(*payoffs))
    np.testing.assert_allclose(result.strategies, [[0.4, 0.6]] * 2, atol=1e-12)
    assert result.payoffs == pytest.approx((0.4e12 + 0.2, -0.4), rel=1e-12)


@pytest.mark.parametrize("to_matrix", [np.asarray, sparse.csr_array])
def test_big_m_payoff_does_not_hide_general_sum(to_matrix):
    A = np.vstack([B / 10, [-1e18, -1e18]])
    payoffs = A, np.vstack([[[-1, 2], [1, -1]], [1e18, 1e18]])
    result = hs.solve_game(hs.Game(*map(to_matrix, payoffs)))
    assert result.value is None
    assert max(compute_absolute_regrets(payoffs, result.strategies)) < 1e-14
    constant_sum = hs.solve_game(hs.Game(to_matrix(A), to_matrix(0.7 - A)))
    assert constant_sum.payoffs == pytest.approx((0.02, 0.68))


def test_underflow_under_jit_is_no_success():
    jax = pytest.importorskip("jax")
    solve = jax.jit(lambda A: hs.solve_game(A, max_iterations=100))
    assert not solve(np.float32(1e-37 * draw_normal(8, 8))).success


def test_generated_trees():
    rng, leduc = np.random.default_rng(SEED), build_leduc_tree()
    for tree in [leduc, leduc, *map(build_random_tree, range(12 * SEED, 12 * SEED + 12))]:
        values, ordinary_range = tree.payoffs[:, 0].copy(), np.ptp(tree.payoffs[:, 0])
        values[rng.integers(len(values), size=3)] = rng.choice([-1, 1]) * 10 ** rng.uniform(6, 30)
        tree = replace(tree, payoffs=np.c_[values, -values])
        result = hs.solve_game(tree)
        assert result.success, result
        # Where neither player can avoid a big-M payoff, it is part of the value.
        gap = compute_tree_gap(tree, result.strategies) * np.ptp(values)
        assert gap <= 1e-4 * (ordinary_range + 4 * abs(result.value))


def test_error_estimate_is_regret_over_spread():
    # Row 1 and the uniform y have the value 0.5, and column 2 would lower it to -1.
    result = hs.solve_game(hs.Game(B), [[1, 0], [0.5, 0.5]], max_iterations=0)
    assert result.error_estimate == pytest.approx(1.5 / 1.5)
    assert not math.isnan(hs.solve_game(B).error_estimate)


@pytest.mark.parametrize("probability", [0, 1e-12])
def test_start_with_small_gap_and_large_regret_fails(probability):
    game, x = hs.Game(np.vstack([B, [-1e12, -1e12]])), [0.9, 0.1, probability]
    result = hs.solve_game(game, [x, [0.4, 0.6]], max_iterations=0)
    assert result.residual <= result.threshold
    assert result.status == hs.Status.MAX_ITERATIONS
    assert "The gap meets tol, but the regret of player" in result.message


def test_atol_applies_to_regrets():
    game = hs.Game(np.vstack([B, [-1e12, -1e12]]))
    assert hs.solve_game(game, [[0.9, 0.1, 0], [0.4, 0.6]], atol=2, max_iterations=0).success


def test_unresolved_scale_is_reported(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(device, "is_on_device", lambda game: True)
    monkeypatch.setattr(device, "MAX_ENTRIES", 0)
    result = hs.solve_game(torch.tensor(np.vstack([B, [-1e30, -1e30]])))
    assert result.status == hs.Status.STALLED
    assert "Reduce the extreme payoffs: payoff_range is 1e+30" in result.message
