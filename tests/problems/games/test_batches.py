"""Nash equilibria of batches of zero-sum games."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs
from halfstep.problems.games.batches import solve as batch_solver

GAMES = np.random.default_rng(0).normal(size=(2, 6, 4, 3))


def compute_gaps(A, strategies):
    x, y = (np.asarray(strategy, float) for strategy in strategies)
    return np.matvec(A, y).max(-1) - np.vecmat(x, A).min(-1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_game_has_own_status(library, dtype):
    A = GAMES.astype(dtype)
    A[0, 0], A[0, 1], A[0, 2, 0], A[1, 0, 0, 0] = 7, A[0, 1].round(), -1e30, np.nan
    payoffs = library.array(A, dtype)
    result = hs.solve_game(payoffs)
    is_valid = np.isfinite(A).all((2, 3))
    assert result.status.tolist() == np.where(is_valid, 0, hs.Status.NON_FINITE).tolist()
    assert compute_gaps(A, result.strategies)[is_valid].max() < 100 * np.finfo(dtype).eps
    assert_allclose(result.value[0, 3], hs.solve_game(A[0, 3]).value, rtol=1e-5)
    for array in (*result.strategies, result.value, result.gap):
        assert (type(array), array.dtype) == (type(payoffs), payoffs.dtype)


def test_games_without_pivoting_are_solved_singly(monkeypatch):
    monkeypatch.setattr(batch_solver, "MAX_PIVOTING_SIZE", 0)
    result = hs.solve_game(GAMES[0])
    assert result.success.all()
    assert compute_gaps(GAMES[0], result.strategies).max() < 1e-12
    assert (hs.solve_game(GAMES[0], callback=lambda _: True).status == hs.Status.CALLBACK).all()


@pytest.mark.parametrize(
    ("options", "status"),
    [({"max_time": 0}, hs.Status.MAX_TIME), ({"max_iterations": 0}, hs.Status.MAX_ITERATIONS)],
)
def test_limit_reports_exact_gaps(options, status):
    result = hs.solve_game(GAMES[0], **options)
    assert (result.status == status).all()
    assert_allclose(result.gap, compute_gaps(GAMES[0], result.strategies))


def test_torch_gradients_match_finite_differences():
    torch = pytest.importorskip("torch")

    def compute_outputs(A):
        result = hs.solve_game(A)
        return *result.strategies, result.value

    A = torch.tensor(GAMES[0], requires_grad=True)
    assert torch.autograd.gradcheck(compute_outputs, A, fast_mode=True)


def test_only_failed_or_ambiguous_games_have_nan_gradients():
    torch = pytest.importorskip("torch")
    games = [[[2.0, -1], [-1, 1]], [[1, 0], [1, 0]], [[np.inf, 0], [0, 1]]]
    A = torch.tensor(games, dtype=torch.float64, requires_grad=True)
    result = hs.solve_game(A)
    (gradient,) = torch.autograd.grad(result.strategies[0][:, 0].sum(), A, retain_graph=True)
    assert gradient.isnan().any((1, 2)).tolist() == [False, True, True]
    (gradient,) = torch.autograd.grad(result.value[result.success].sum(), A)
    assert gradient.isfinite().all()
    assert_allclose(gradient[0], np.outer([0.4, 0.6], [0.4, 0.6]))


@pytest.mark.parametrize(
    ("payoffs", "message"),
    [([np.eye(2), np.eye(2)], r"Game\(A, B\)"), (np.ones((0, 2, 2)), "needs games")],
)
def test_ambiguous_or_empty_batch_is_rejected(payoffs, message):
    with pytest.raises(ValueError, match=message):
        hs.solve_game(payoffs)
