"""Strategic games. Regrets are recomputed here, from the payoffs as given."""

import numpy as np
import pytest
from game_checks import B, assert_probabilities, assert_solves, compute_regrets, draw_normal
from generators import payoff_tables as tables
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import halfstep as hs
from halfstep.problems.games.general_sum.search import LemkeHowsonSearch


@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e8), (1e300, 0), (1e-300, 0)]
)
def test_small_game_is_exact_under_affine_scaling(scale, shift):
    result = hs.solve_game(scale * B + shift, tol=1e-2)
    np.testing.assert_allclose(result.strategies, [[0.4, 0.6]] * 2, atol=1e-14)
    assert result.value == pytest.approx(0.2 * scale + shift, rel=1e-14, abs=0)
    assert result.payoffs == (result.value, -result.value)


@pytest.mark.parametrize(
    ("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e8), (1e-60, 0), (1e60, -1e62)]
)
def test_large_game_is_invariant_under_affine_scaling(scale, shift):
    A = np.round(64 * draw_normal(200, 160)) / 64
    result = hs.solve_game(scale * A + shift, tol=1e-11)
    assert_solves(scale * A + shift, result, 1e-11)
    np.testing.assert_allclose(np.r_[*result.x], np.r_[*hs.solve_game(A, tol=1e-11).x], atol=1e-7)


@given(
    arrays(np.int8, array_shapes(min_dims=2, max_dims=2, max_side=7), elements=st.integers(-2, 2))
)
def test_degenerate_games_are_exact(A):
    assert_solves(A, hs.solve_game(A), 1e-13)


DEGENERATE_GAMES = {
    "constant": lambda n: np.full((n, n), 7.0),
    "one row": lambda n: draw_normal(1, n * n),
    "one column": lambda n: draw_normal(n * n, 1),
    "two rows": lambda n: draw_normal(2, n * n),
    "rank one": lambda n: draw_normal(n, 1) @ draw_normal(1, n, seed=1),
    "positive rank one": lambda n: abs(draw_normal(n, 1) @ draw_normal(1, n, seed=1)),
    "repeated": lambda n: np.tile(draw_normal(n // 3, n // 3), (3, 3)),
    "triangle": lambda n: np.tri(n),
    "graded diagonal": lambda n: np.diag(np.geomspace(1, 1e-6, n)),
    "Hilbert": lambda n: 1 / np.add.outer(np.arange(1.0, n + 1), np.arange(n)),
    "outlier": lambda n: draw_normal(n, n) - 1e6 * np.eye(1, n * n).reshape(n, n),
    "uneven rows": lambda n: draw_normal(n, n) * np.geomspace(1, 1e-5, n)[:, None],
    "Boolean": lambda n: draw_normal(n, n) > 0,
    "strided": lambda n: draw_normal(2 * n, 2 * n).T[::2, ::-2],
}


@pytest.mark.parametrize("size", [12, 180])
@pytest.mark.parametrize("name", DEGENERATE_GAMES)
def test_degenerate_structures_converge(name, size):
    A = DEGENERATE_GAMES[name](size)
    A.flags.writeable = False
    assert_solves(A, hs.solve_game(A, max_iterations=3000))


FAMILIES = ["gaussian", "uniform", "low_rank", "mostly_zeros", "policeman", "blotto"]


@pytest.mark.parametrize("tol", [1e-4, 1e-10])
@pytest.mark.parametrize("name", FAMILIES)
def test_families_converge_within_call_limit(name, tol):
    A = getattr(tables, name)(np.random.default_rng(1), 250)
    assert_solves(A, hs.solve_game(A, tol=tol, max_calls=300), tol)


def test_pdhg_converges_without_polishing(monkeypatch):
    monkeypatch.setattr("halfstep.problems.games.zero_sum.polish.MAX_ENTRIES", 0)
    A = draw_normal(300, 300)
    result = hs.solve_game(A, tol=1e-6, max_calls=2000)
    assert_solves(A, result, 1e-6)
    assert result.finish == ""


@pytest.mark.parametrize("sparse_format", [sparse.csr_array, sparse.coo_matrix, sparse.csc_array])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, int])
def test_sparse_games(sparse_format, dtype):
    A = sparse_format((4 * tables.sparse_ten_per_row(np.random.default_rng(2), 600)).astype(dtype))
    before = A.data.copy()
    assert_solves(A, hs.solve_game(A, tol=1e-5), 1e-5)
    np.testing.assert_array_equal(A.data, before)


def test_large_sparse_game_is_not_densified():
    A = tables.sparse_ten_per_row(np.random.default_rng(3), 30_000)
    result = hs.solve_game(A, tol=1e-5, max_calls=200)
    assert result.success
    assert tables.compute_matrix_gap(A, *result.strategies) <= 1e-5


@pytest.mark.parametrize("shape", [(2, 3), (1, 5), (170, 150)])
def test_linear_operator_products_are_counted(shape):
    A, count = draw_normal(*shape) + 3, []
    products = lambda y: count.append(1) or A @ y, lambda x: count.append(1) or A.T @ x
    result = hs.solve_game(LinearOperator(shape, *products, dtype=float))
    assert_solves(A, result)
    assert 0 < result.payoff_range <= np.ptp(A) + 1e-15
    assert result.calls <= len(count) <= 2 * result.calls
    with_range = hs.solve_game(aslinearoperator(A), payoff_range=np.ptp(A))
    assert with_range.relative_gap == pytest.approx(with_range.gap / np.ptp(A))


@pytest.mark.parametrize(("size", "shift"), [(5, 0), (200, 0), (200, 1e4)])
def test_float32_gap_is_evaluated_after_rounding(size, shift):
    A = (draw_normal(size, size) + shift).astype(np.float32)
    result = hs.solve_game(A)
    assert result.strategies[0].dtype == np.float32
    assert_solves(A, result, 1e-4)
    assert hs.solve_game(A, tol=1e-13).status == hs.Status.STALLED


def test_small_game_is_pivoted_only_if_equilibrium_is_unique():
    unique, repeated = hs.solve_game(B), hs.solve_game(np.vstack([B, B[:1]]))
    assert unique.finish == "complementary pivoting"
    np.testing.assert_allclose(unique.strategies[0], [0.4, 0.6], atol=1e-15)
    np.testing.assert_allclose(repeated.strategies[0], [0.2, 0.6, 0.2], atol=1e-9)


def test_constant_sum_is_detected():
    result = hs.solve_game(hs.Game(B, 10 - B))
    assert result.payoffs == pytest.approx((0.2, 9.8))
    assert result.value == pytest.approx(0.2)


def test_warm_start_reduces_calls():
    A = draw_normal(400, 400)
    first = hs.solve_game(A, tol=1e-4)
    assert hs.solve_game(A, tol=1e-4, warm_start=first).iterations == 0
    changed = A + 0.002 * draw_normal(400, 400, seed=1)
    second = hs.solve_game(changed, tol=1e-4, warm_start=first)
    assert_solves(changed, second, 1e-4)
    assert second.calls < 0.7 * first.calls


def draw_game_without_pure_equilibrium(shape, seed, draw=lambda rng, shape: rng.normal(size=shape)):
    rng = np.random.default_rng(seed)
    while True:
        payoffs = [draw(rng, shape) for _ in shape]
        if not np.all([P.max(k, keepdims=True) == P for k, P in enumerate(payoffs)], 0).any():
            return payoffs


GAMES = {
    "matrix": hs.Game(draw_normal(160, 160)),
    "small": hs.Game(draw_normal(30, 30)),
    "general-sum": hs.Game(*draw_game_without_pure_equilibrium((12, 12), 0)),
}


@pytest.mark.parametrize("name", GAMES)
@pytest.mark.parametrize("calls", [1, 2, 3, 10, 19, 22, 25])
def test_max_calls_is_respected_with_exact_gap(name, calls):
    game = GAMES[name]
    result = hs.solve_game(game, max_calls=calls)
    spans = list(map(np.ptp, game.payoffs))
    assert result.calls <= calls
    assert result.gap == pytest.approx(
        np.dot(compute_regrets(game.payoffs, result.x), spans), abs=1e-12
    )
    assert result.success == (result.relative_gap <= 1e-8)


@pytest.mark.parametrize("name", GAMES)
def test_callback_and_max_time_terminate_solve(name):
    reports = []
    result = hs.solve_game(
        GAMES[name], callback=lambda progress: reports.append(progress) or progress.iterations == 3
    )
    assert (result.status, len(reports)) == (hs.Status.CALLBACK, 3)
    assert_probabilities(reports[-1].x)
    assert hs.solve_game(GAMES[name], max_time=0).status == hs.Status.MAX_TIME


@pytest.mark.parametrize(
    "shape", [(2, 2), (9, 7), (25, 25), (2, 2, 2), (6, 5, 4), (2, 1, 3, 2), (2,) * 6]
)
def test_general_sum_games(shape):
    for seed in range(3):
        for options in ([], [lambda rng, shape: rng.integers(max(3, *shape), size=shape)]):
            payoffs = draw_game_without_pure_equilibrium(shape, seed, *options)
            result = hs.solve_game(hs.Game(*payoffs), max_calls=2000)
            assert result.success
            assert_probabilities(result.strategies)
            assert max(compute_regrets(payoffs, result.strategies)) < 1e-8


@pytest.mark.parametrize("shape", [(2, 2), (7, 12), (100, 100)])
def test_bimatrix_games_are_solved_by_pivoting(shape):
    payoffs = draw_game_without_pure_equilibrium(shape, 0)
    result = hs.solve_game(hs.Game(*payoffs))
    assert (result.success, result.finish) == (True, "complementary pivoting")
    assert max(compute_regrets(payoffs, result.strategies)) < 1e-14


def test_pivoted_equilibrium_is_exact_beside_big_m_payoff():
    for seed in range(10):
        A, B = draw_game_without_pure_equilibrium((5, 5), seed)
        A[0, 0] = -1e12
        x, y = hs.solve_game(hs.Game(A, B)).strategies
        assert (A @ y).max() + (x @ B).max() - x @ (A + B) @ y < 1e-9


def test_barrier_path_solves_bimatrix_game_without_pivoting(monkeypatch):
    monkeypatch.setattr(LemkeHowsonSearch, "is_due", lambda *_: False)
    payoffs = draw_game_without_pure_equilibrium((25, 25), 0)
    assert max(compute_regrets(payoffs, hs.solve_game(hs.Game(*payoffs)).strategies)) < 1e-12


def test_regret_is_small_for_player_with_small_payoffs():
    first, second = draw_game_without_pure_equilibrium((6, 6), 4)
    payoffs = 1e9 * first + 1e12, 1e-9 * second
    result = hs.solve_game(hs.Game(*payoffs))
    x, y = result.strategies
    assert result.value is result.value_bounds is None
    assert max(compute_regrets(payoffs, (x, y))) < 1e-12
    assert result.payoffs == pytest.approx([x @ table @ y for table in payoffs], rel=1e-12, abs=0)


def test_x0_selects_nearest_equilibrium():
    game = hs.Game([[3, 0], [0, 2]], [[2, 0], [0, 3]])
    for start, expected in [((0.55, 0.45), (0.6, 0.4)), ((0, 0.1), (0, 0)), ((0.9, 1), (1, 1))]:
        result = hs.solve_game(game, [[p, 1 - p] for p in start])
        assert [part[0] for part in result.strategies] == pytest.approx(expected)


def test_general_sum_sparse_payoffs_and_size_limit():
    result = hs.solve_game(hs.Game(sparse.csr_array(B), sparse.csr_array(-2 * B)))
    np.testing.assert_allclose(result.strategies, [[0.4, 0.6]] * 2)
    wide = np.tile(B, 3000)
    assert "at most 5000" in hs.solve_game(hs.Game(wide, -2 * wide)).message
    with pytest.raises(ValueError, match="at most 5000"):
        hs.solve_game(hs.Game(*[sparse.eye_array(100_000)] * 2))


def test_single_player_maximizes_payoff():
    assert hs.solve_game(hs.Game([1, 5, 2])).strategies[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ([[1, np.nan]], {}, "NaN"),
        ([[1e308, -1e308]], {}, "too large"),
        (np.ones((0, 3)), {}, "needs a strategy"),
        (np.ones(()), {}, "one array and one axis"),
        ([[1, 2], [3]], {}, "rectangular"),
        (B * 1j, {}, "real numbers"),
        ("game.nfg", {}, "read_game"),
        (B, {"x0": [[1, 0]]}, "each of 2 players"),
        (B, {"x0": [[1, 0], [1, 0, 0]]}, "2 probabilities"),
        (B, {"x0": [[1, 0], [2, -1]]}, "not negative"),
        (B, {"x0": [[2, 0], [0, 3]]}, r"add up to 1, not 2.*Game\(A, B\)"),
        (B, {"x0": [[-2, 1], [1, -1]]}, r"Game\(A, B\)"),
        (B, {"x0": [[1, 0], [0, 1]]}, r"payoffs or a start.*Game\(A, B\)"),
        (B, {"x0": -B}, r"Game\(A, B\)"),
        (B, {"payoff_range": 3}, "LinearOperator"),
        (aslinearoperator(B), {"payoff_range": 1}, "payoffs differ by 3"),
        (LinearOperator((2, 2), B.dot), {}, "rmatvec"),
    ],
)
def test_invalid_input_error_messages(game, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hs.solve_game(game, **options)
