"""The entropy penalty, against closed forms and the logit fixed-point equation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import halfstep as hs
from halfstep.sets import resolve_domain

PAYOFFS = np.random.default_rng(0).random((6, 5))


def solve_regularized_game(A, penalty, start=None, **options):
    start = start or (np.full(6, 1 / 6), np.full(5, 1 / 5))
    return hs.solve(lambda z: (-A @ z[1], z[0] @ A), start, penalty=penalty, **options)


@pytest.mark.parametrize("weight", [1e-9, 1e-3, 1.0, 1e6])
@pytest.mark.parametrize("length", [1, 3, 500])
def test_prox_satisfies_optimality_condition(weight, length):
    rng = np.random.default_rng(length)
    u, reference = rng.normal(size=length), rng.random(length) + 1e-3
    x = hs.Entropy(weight, reference).prox(u, 0.5)
    support = x > 1e-300
    multipliers = (u - x)[support] - 0.5 * weight * np.log(x[support] / reference[support])
    assert abs(x.sum() - 1) < 1e-14
    assert np.ptp(multipliers) < 1e-13 * (1 + weight)
    assert (u[~support] < multipliers[0]).all()


def test_prox_with_zero_weight_is_projection():
    u = np.random.default_rng(1).normal(size=7)
    assert_allclose(hs.Entropy(0).prox(u), hs.Simplex().prox(u), atol=1e-15)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_prox_agrees_between_libraries(library, dtype):
    u, penalty = np.array([0.3, -2.0, 0.5, 9.0]), hs.Entropy(0.1, [1, 2, 3, 0])
    array = library.array(u, dtype)
    x = penalty.prox(array)
    assert x.dtype == array.dtype
    assert_allclose(x, penalty.prox(u), rtol=300 * np.finfo(dtype).eps)


@pytest.mark.parametrize("weight", [1e-3, 1.0])
@pytest.mark.parametrize("costs", [[0.0, 0, 0, 0], [1e3, 1e3 + 0.1, 1e3 + 0.2, 0]])
def test_constant_operator_gives_softmax(weight, costs):
    penalty = hs.Entropy(weight, [1, 2, 5, 0])
    result = hs.solve(lambda x: 0 * x + costs, [0.0, 0, 0, 1], penalty=penalty)
    assert result.success
    expected = softmax(np.log([1, 2, 5]) - np.array(costs[:3]) / weight)
    assert_allclose(result.x, [*expected, 0], rtol=1e-6)


@pytest.mark.parametrize("temperature", [1.0, 1e-2, 1e-4])
def test_regularized_game_satisfies_logit_equation(temperature):
    result = solve_regularized_game(PAYOFFS, hs.Entropy(temperature))
    x, y = result.x
    assert result.success
    assert_allclose(x, softmax(PAYOFFS @ y / temperature), rtol=1e-4, atol=1e-280)
    assert_allclose(y, softmax(-x @ PAYOFFS / temperature), rtol=1e-4, atol=1e-280)


def test_unregularized_equilibrium_is_not_certified():
    start = hs.solve_game(PAYOFFS).x
    assert not solve_regularized_game(PAYOFFS, hs.Entropy(1e-2), start, max_iterations=0).success


def test_penalty_applies_to_each_simplex_of_domain():
    costs, reference = np.arange(6.0).reshape(2, 3), np.array([1.0, 2, 3])
    penalty, domain = hs.Entropy([1.0, 2.0], reference), hs.Simplex([1, 3], axis=1)
    result = hs.solve(lambda x: costs, np.ones((2, 3)), domain=domain, penalty=penalty)
    expected = [[1], [3]] * softmax(np.log(reference) - costs / [[1], [2]], axis=1)
    assert_allclose(result.x, expected, rtol=1e-7)

    domain = {"a": hs.Simplex(), "b": hs.Simplex(2)}
    joint = resolve_domain(domain, hs.Entropy(1e12, {"a": [1, 3], "b": [1, 1, 2]}))
    point = joint.prox({"a": np.zeros(2), "b": np.zeros(3)})
    assert_allclose(np.r_[point["a"], point["b"]], [0.25, 0.75, 0.5, 0.5, 1])


def test_gradients_match_finite_differences():
    torch = pytest.importorskip("torch")
    start = torch.ones(6, dtype=torch.float64), torch.ones(5, dtype=torch.float64)

    def compute_strategy(shift, temperature):
        A = torch.tensor(PAYOFFS) + shift * torch.eye(6, 5)
        return solve_regularized_game(A, hs.Entropy(temperature), start, tol=1e-12).x[0][:2]

    arguments = [torch.tensor(v, dtype=torch.float64, requires_grad=True) for v in (0.0, 0.02)]
    assert torch.autograd.gradcheck(compute_strategy, arguments, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": hs.Entropy(1, [1, -1])}, "reference must be finite and at least 0"),
        ({"penalty": hs.Entropy(1, [0, 0])}, "reference must have a positive entry"),
        ({"penalty": hs.Entropy(1, [1, 2, 3])}, "reference has shape"),
        ({"penalty": hs.Entropy(1), "domain": hs.Box(0, 1)}, "Entropy with simplices"),
    ],
)
def test_invalid_penalty_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        hs.solve(lambda x: x, [0.5, 0.5], **options)


@pytest.mark.parametrize("convert", [tuple, np.asarray])
@pytest.mark.parametrize("has_gradients", [False, True])
def test_each_player_has_a_simplex_without_a_domain(convert, has_gradients):
    A, reference = PAYOFFS[:2, :2], np.array([[1.0, 3], [2, 1]])
    result = hs.solve_nash(
        [lambda x, y: -x @ A @ y, lambda x, y: x @ A @ y],
        convert(np.full((2, 2), 0.5)),
        gradients=(lambda x, y: (-A @ y, x @ A)) if has_gradients else None,
        penalty=hs.Entropy(0.1, convert(reference)),
    )
    x, y = result.x
    assert result.success
    assert_allclose(x, softmax(A @ y / 0.1 + np.log(reference[0])), rtol=1e-6)
    assert_allclose(y, softmax(-x @ A / 0.1 + np.log(reference[1])), rtol=1e-6)
