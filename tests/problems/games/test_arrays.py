"""Matrix games in PyTorch and JAX."""

import numpy as np
import pytest
from game_checks import B, assert_solves, draw_normal
from generators.payoff_tables import compute_matrix_gap

import halfstep as hs
from halfstep.problems.games import device
from halfstep.solver.controller import Controller

A, WEIGHTS = draw_normal(5, 4), draw_normal(5, seed=1)


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        yield jax


def compute_loss(payoffs, weights=WEIGHTS):
    result = hs.solve_game(payoffs)
    return result.strategies[0] @ weights + result.value


@pytest.fixture(scope="module")
def finite_differences():
    steps = 1e-6 * np.eye(A.size).reshape(-1, *A.shape)
    return (
        np.reshape([compute_loss(A + step) - compute_loss(A - step) for step in steps], A.shape)
        / 2e-6
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_strategies_keep_array_type_and_dtype(library, dtype):
    payoffs = library.array(draw_normal(30, 20), dtype)
    result = hs.solve_game(payoffs)
    assert_solves(payoffs, result, 1e-7)
    general = hs.solve_game(hs.Game(payoffs, library.array(draw_normal(30, 20, seed=1), dtype)))
    assert general.success
    for part in *result.strategies, *general.strategies:
        assert (type(part), part.dtype) == (type(payoffs), payoffs.dtype)


def test_sparse_jax_and_torch_payoffs(jax):
    from jax.experimental.sparse import BCOO

    torch = pytest.importorskip("torch")
    for payoffs in BCOO.fromdense(jax.numpy.array(B), nse=6), torch.tensor(B).to_sparse():
        assert hs.solve_game(payoffs).value == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_device_solve_runs_few_chunks(name, monkeypatch):
    payoffs, chunks = pytest.importorskip(name).asarray(draw_normal(300, 300).astype("float32")), []
    advance = Controller.advance
    monkeypatch.setattr(device, "is_on_device", lambda game: True)
    monkeypatch.setattr("halfstep.solver.drivers.eager.CHUNK_SECONDS", 1e6)
    monkeypatch.setattr(Controller, "advance", lambda *a: chunks.append(1) or advance(*a))
    result = hs.solve_game(payoffs, tol=1e-5)
    assert result.success
    assert type(result.strategies[0]) is type(payoffs)
    assert compute_matrix_gap(np.asarray(payoffs, float), *map(np.asarray, result.x)) < 1.01e-5
    assert len(chunks) < result.iterations / 10


@pytest.mark.gpu
def test_strategies_stay_on_cuda_device():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    payoffs = torch.tensor(draw_normal(500, 500), dtype=torch.float32, device="cuda")
    result = hs.solve_game(payoffs)
    assert result.strategies[0].device == payoffs.device
    assert (
        compute_matrix_gap(payoffs.cpu().numpy(), *(part.cpu().numpy() for part in result.x))
        < 1.01e-4
    )


@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-4), ("float64", 1e-8)])
def test_vmap_returns_status_per_game(jax, dtype, tol):
    G = draw_normal(12, 9)
    games = [G, 1e-9 * G, 1e9 * G, G + 1e3, 0 * G, np.outer(G[:, 0], G[0]), np.nan * G]
    games = np.array(games, dtype)
    batch = jax.jit(jax.vmap(hs.solve_game))(jax.numpy.array(games))
    assert batch.status.tolist() == [hs.Status.CONVERGED] * 6 + [hs.Status.NON_FINITE]
    assert batch.strategies[0].dtype == dtype
    for k in (0, 1, 2, 3, 5):
        game, (lower, upper) = games[k].astype(float), batch.value_bounds
        assert compute_matrix_gap(game, batch.x[0][k], batch.x[1][k]) <= tol
        assert lower[k] <= hs.solve_game(game).value <= upper[k]


def test_traced_solve_fails_for_tol_below_rounding(jax):
    solve = jax.jit(lambda payoffs: hs.solve_game(payoffs, tol=1e-10, max_iterations=3000))
    assert not solve(jax.numpy.array(B, "float32")).success


def test_jax_gradient_matches_finite_differences(jax, finite_differences):
    for gradient in jax.grad(compute_loss), jax.jit(jax.grad(compute_loss)):
        np.testing.assert_allclose(gradient(jax.numpy.array(A)), finite_differences, atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 2), (1, 2, 2)])
def test_jax_second_derivative_of_value_matches_formula(jax, shape):
    def compute_value(corner):
        return hs.solve_game(jax.numpy.array(B).at[0, 0].set(corner).reshape(shape)).value.sum()

    # The value is (corner - 1) / (corner + 3).
    assert jax.grad(jax.grad(compute_value))(2.0) == pytest.approx(-8 / 5**3)


def test_one_player_game_accepts_tensor_that_requires_gradient():
    torch = pytest.importorskip("torch")
    assert hs.solve_game(hs.Game(torch.tensor([1.0, 2.0], requires_grad=True))).payoffs == (2,)


def test_torch_gradient_matches_finite_differences(finite_differences):
    torch = pytest.importorskip("torch")
    payoffs = torch.tensor(A, requires_grad=True)
    compute_loss(payoffs, torch.tensor(WEIGHTS)).backward()
    np.testing.assert_allclose(payoffs.grad, finite_differences, atol=1e-6)


def test_failed_solve_has_nan_gradient():
    torch = pytest.importorskip("torch")
    payoffs = torch.tensor(A, requires_grad=True)
    hs.solve_game(payoffs, max_iterations=1).value.backward()
    assert payoffs.grad.isnan().all()
