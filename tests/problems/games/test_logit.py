"""Logit equilibria, checked against their defining equation and finite differences."""

import numpy as np
import pytest
from game_checks import build_random_tree
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import brentq
from scipy.sparse.linalg import aslinearoperator
from scipy.special import expit, softmax

import halfstep as hs

GAMES = np.random.default_rng(0).random((40, 5, 4))


def assert_logit_equation(A, strategies, temperature, reference=(1.0, 1.0), atol=1e-10):
    x, y = (np.asarray(strategy, float) for strategy in strategies)
    temperature = np.asarray(temperature)[..., None]
    for strategy, values, weights in zip(
        (x, y), (np.matvec(A, y), -np.vecmat(x, A)), reference, strict=True
    ):
        with np.errstate(divide="ignore"):
            assert_allclose(
                strategy, softmax(values / temperature + np.log(weights), -1), atol=atol
            )


@pytest.mark.parametrize("temperature", [1e3, 1.0, 1e-2, 1e-4])
@pytest.mark.parametrize(
    "A", [GAMES, GAMES.mT.round(), GAMES.reshape(40, 20), GAMES[0, :1]], ids=lambda A: str(A.shape)
)
def test_zero_sum_equilibrium_satisfies_equation(A, temperature):
    result = hs.solve_game(A, temperature=temperature)
    x, y = result.strategies
    assert np.all(result.success)
    assert np.shape(result.status) == A.shape[:-2]
    assert_logit_equation(A, (x, y), temperature)
    assert_allclose(result.value, np.vecdot(x, np.matvec(A, y)))
    assert_allclose(result.gap, np.matvec(A, y).max(-1) - np.vecmat(x, A).min(-1), atol=1e-14)


def test_each_game_has_own_temperature_and_reference():
    A, temperatures = GAMES[:3], np.array([[1.0], [1e-3]])
    reference = np.random.default_rng(1).random((3, 5)), [1, 0, 2, 3]
    result = hs.solve_game(A, temperature=temperatures, reference=reference)
    assert result.success.tolist() == [[True] * 3] * 2
    assert_logit_equation(A, result.strategies, temperatures, reference)


def test_units_offsets_and_forbidden_actions_change_nothing():
    expected = hs.solve_game(GAMES[0], temperature=0.01).strategies
    A = np.vstack([1e-9 * (GAMES[0] + 1e3), np.full(4, -1e20)])
    result = hs.solve_game(A, temperature=1e-11)
    assert result.success
    assert_allclose(np.concatenate(result.x), np.r_[expected[0], 0, expected[1]], atol=1e-9)
    assert_allclose(hs.solve_game(sparse.csr_array(GAMES[0]), temperature=0.01).x[0], expected[0])


def test_constant_sum_game_has_zero_sum_equilibrium():
    result = hs.solve_game(hs.Game(GAMES[0], 3 - GAMES[0]), temperature=0.01)
    assert_logit_equation(GAMES[0], result.strategies, 0.01)
    assert_allclose(result.payoffs, [result.value, 3 - result.value])


def test_limit_leaves_each_game_its_status_and_warm_start_resumes():
    temperatures = np.array([1e3, 1e-3])
    early = hs.solve_game(GAMES[:2], temperature=temperatures, max_iterations=3)
    assert early.status.tolist() == [hs.Status.CONVERGED, hs.Status.MAX_ITERATIONS]
    result = hs.solve_game(GAMES[:2], temperature=temperatures, warm_start=early)
    assert_logit_equation(GAMES[:2], result.strategies, temperatures)
    assert hs.solve_game(GAMES[:2], temperature=temperatures, warm_start=result).iterations <= 2


def test_temperature_is_limited_only_by_rounding():
    assert hs.solve_game(GAMES[:4], temperature=1e-10).success.all()
    assert not hs.solve_game([[2, -1], [-1, 1.3]], temperature=1e-15, max_iterations=200).success


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_invalid_game_spoils_no_other(library, dtype):
    A = GAMES[:3].astype(dtype)
    A[1, 0, 0] = np.nan
    payoffs = library.array(A, dtype)
    result = hs.solve_game(payoffs, temperature=1e-4)
    assert result.status.tolist() == [
        hs.Status.CONVERGED,
        hs.Status.NON_FINITE,
        hs.Status.CONVERGED,
    ]
    assert "1 of 3 non_finite" in repr(result)
    for array in (*result.strategies, result.value):
        assert (type(array), array.dtype) == (type(payoffs), payoffs.dtype)
    expected = hs.solve_game(A[::2].astype(float), temperature=1e-4)
    assert_allclose(result.strategies[0][::2], expected.strategies[0], atol=1e-6)


@pytest.mark.parametrize("player_count", [1, 2], ids=["zero-sum batch", "general-sum"])
def test_torch_gradients_match_finite_differences(player_count):
    torch = pytest.importorskip("torch")

    def compute_outputs(A, temperature, weights):
        game = A if player_count == 1 else hs.Game(*A)
        result = hs.solve_game(game, temperature=temperature, reference=(None, weights), tol=1e-13)
        return *result.strategies, result.payoffs[1]

    values = GAMES[:2, :2, :3], 0.1, [1.0, 2.0, 3.0]
    arguments = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in values]
    assert torch.autograd.gradcheck(compute_outputs, arguments, fast_mode=True)


def test_failed_game_spoils_no_shared_gradient():
    torch = pytest.importorskip("torch")
    gradients = []
    for A in (GAMES[:1], np.stack([GAMES[0], np.full((5, 4), np.inf)])):
        temperature = torch.tensor(0.1, dtype=torch.float64, requires_grad=True)
        result = hs.solve_game(torch.tensor(A), temperature=temperature)
        (result.value + result.strategies[0][:, 0])[result.success].sum().backward()
        gradients.append(temperature.grad.item())
    assert_allclose(gradients[1], gradients[0], equal_nan=False)


def test_jit_solves_and_differentiates_float32_batch():
    jax = pytest.importorskip("jax")
    temperatures, weights = np.array([0.3, 1e-2, 1e-4]), np.arange(5.0)

    def compute_loss(temperatures):
        result = hs.solve_game(GAMES[:3], temperature=temperatures)
        return (result.strategies[0] @ weights).sum(), result

    gradient, result = jax.jit(jax.grad(compute_loss, has_aux=True))(temperatures)
    upper, lower = (compute_loss(temperatures + step)[1].x[0] @ weights for step in (1e-6, -1e-6))
    assert result.success.all()
    assert_allclose(result.x[0], compute_loss(temperatures)[1].x[0], atol=1e-5)
    assert_allclose(gradient, (upper - lower) / 2e-6, rtol=1e-3)


@pytest.mark.parametrize("temperature", [1.0, 0.2, 1e-3])
def test_general_sum_equilibrium_is_on_principal_branch(temperature):
    """In the stag hunt, that branch tends to the risk-dominant equilibrium."""
    A = np.array([[4.0, 0], [3, 3]])
    result = hs.solve_game(hs.Game(A, A.T), temperature=temperature)
    stag = brentq(lambda p: expit((4 * p - 3) / temperature) - p, 0, 0.5, xtol=1e-15)
    assert result.success
    assert_allclose(result.strategies, [[stag, 1 - stag]] * 2, atol=1e-8)


@pytest.mark.parametrize("temperature", [0.1, 1e-4])
def test_three_player_equilibrium_satisfies_equation(temperature):
    payoffs = np.random.default_rng(2).random((3, 3, 2, 4))
    result = hs.solve_game(
        hs.Game(*payoffs), temperature=temperature, reference=([1, 2, 0], None, None)
    )
    x, y, z = result.strategies
    assert result.success
    assert_allclose(
        x, [*softmax((payoffs[0] @ z @ y)[:2] / temperature + np.log([1, 2])), 0], atol=1e-8
    )
    assert_allclose(y, softmax(x @ (payoffs[1] @ z) / temperature), atol=1e-8)
    assert_allclose(z, softmax(x @ (y @ payoffs[2]) / temperature), atol=1e-8)


def test_tree_equilibrium_matches_backward_induction(tmp_path):
    path = tmp_path / "entry.efg"
    path.write_text(
        'EFG 2 R "" { "A" "B" }\np "" 1 1 "start" { "out" "in" } 0\nt "" 1 "" { 0, 2 }\n'
        'p "" 2 1 "reply" { "fight" "yield" } 0\nt "" 2 "" { -1, -1 }\nt "" 3 "" { 1, 1 }\n'
    )
    result = hs.solve_game(hs.read_game(path), temperature=0.7)
    reply = softmax(np.array([-1, 1]) / 0.7)
    assert result.success
    assert_allclose(result.strategies[1]["reply"]["yield"], reply[1])
    assert_allclose(result.strategies[0]["start"]["in"], expit(reply @ [-1, 1] / 0.7))


def test_zero_reference_excludes_best_action_of_tree():
    tree = build_random_tree(0, depth=4)
    nash = hs.solve_game(tree)
    best, weights = nash.x[0].argmax(), np.ones(len(nash.x[0]))
    weights[best] = 0
    result = hs.solve_game(tree, temperature=1e-4, reference=[weights, None])
    assert result.success
    assert result.x[0][best] == 0
    assert result.value_bounds[0] <= nash.value <= result.value_bounds[1]
    weights[:3] = 0
    with pytest.raises(ValueError, match=r"reference\[0\] is all zero at information set"):
        hs.solve_game(tree, temperature=1, reference=[weights, None])


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        (GAMES, {"temperature": 0}, "temperature must be positive"),
        (GAMES, {"temperature": np.nan}, "temperature must be positive"),
        (GAMES, {"temperature": [1, 2]}, "does not broadcast to the batch"),
        (GAMES, {"reference": (None, None)}, "only with a temperature"),
        (GAMES, {"temperature": 1, "reference": [0.5, 0.5]}, "for each of 2 players"),
        (GAMES, {"temperature": 1, "reference": (None, [1, 1])}, r"reference\[1\] must have shape"),
        (GAMES, {"temperature": 1, "reference": (None, [1, 1, 1, -1])}, "not negative"),
        ([[np.nan, 1]], {"temperature": 1}, "NaN or infinity"),
        (aslinearoperator(GAMES[0]), {"temperature": 1}, "penalty=Entropy"),
        (GAMES[0], {"discount": 0.9}, "MarkovGame"),
    ],
)
def test_invalid_input_is_rejected(game, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hs.solve_game(game, **options)


def test_float32_temperature_does_not_round_float64_payoffs():
    torch = pytest.importorskip("torch")
    result = hs.solve_game(GAMES[0] + 1e6, temperature=torch.tensor(0.5))
    assert_logit_equation(GAMES[0], result.strategies, 0.5, atol=1e-8)
