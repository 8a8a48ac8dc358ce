"""`gradient(f)`: by autodiff, or by finite differences with an error estimate."""

import numpy as np
import pytest
from helpers import RecordingOperator
from numpy.testing import assert_allclose
from scipy.special import xlogy

import halfstep as hs

MINIMIZER = np.array([1.0, 0.0, 3.0])


def evaluate_cosh_objective(x):
    return np.cosh(x - MINIMIZER).sum()


def test_gradient_supports_nested_structures_and_args(library):
    def f(z, shift):
        return library.xp.cosh(z["u"] - shift).sum() + (z["v"] - 2) ** 2

    start = {"u": library.array([0, 1]), "v": library.array(0)}
    gradient = hs.gradient(f)(start, 3.0)
    assert_allclose([*gradient["u"], gradient["v"]], [*np.sinh([-3, -2]), -4], rtol=1e-10)
    result = hs.solve(hs.gradient(f), start, args=3.0)
    assert result.success
    assert type(result.x["u"]) is type(start["u"])
    assert_allclose([*result.x["u"], result.x["v"]], [3, 3, 2], rtol=1e-7)
    assert ("finite differences" in result.message) == (library.name == "numpy")


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("weight", [1e-9, 1e9])
@pytest.mark.parametrize("start", [0, 1])
def test_difference_steps_adapt_to_problem_scale(scale, weight, start):
    result = hs.solve(
        hs.gradient(lambda x: weight * evaluate_cosh_objective(x / scale)),
        np.full(3, start * scale, float),
    )
    assert result.success
    assert_allclose(result.x / scale, MINIMIZER, atol=1e-7)


@pytest.mark.parametrize(
    ("f", "digits"),
    [
        (lambda x: evaluate_cosh_objective(x) + 1e4, 7),
        (lambda x: evaluate_cosh_objective(x) + 1e8, 5),
        (lambda x: evaluate_cosh_objective(x) + 1e12 - 1e12, 2),
        (lambda x: np.float32(evaluate_cosh_objective(x)), 5),
    ],
    ids=["plus 1e4", "plus 1e8", "cancelled", "float32"],
)
def test_residual_bounds_true_gradient_of_rounded_function(f, digits):
    result = hs.solve(hs.gradient(f), np.ones(3))
    assert np.linalg.norm(np.sinh(result.x - MINIMIZER)) <= result.residual < 10.0**-digits
    assert result.success == (digits == 7)
    assert "finite differences" in result.message


@pytest.mark.parametrize("is_simplex", [False, True])
def test_differences_stay_feasible_and_resolve_small_entries(is_simplex):
    costs = np.array([0, 3, 9.0])
    f = RecordingOperator(lambda x: xlogy(x, x).sum() + costs @ x)
    result = hs.solve(
        hs.gradient(f), np.ones(3), domain=hs.Simplex() if is_simplex else hs.NonNegative()
    )
    expected = np.exp(-1 - costs)
    assert result.success
    assert_allclose(result.x, expected / expected.sum() if is_simplex else expected, rtol=1e-5)
    assert np.min(f.points) >= 0
    assert not is_simplex or abs(np.sum(f.points, axis=1) - 1).max() < 1e-14


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"domain": hs.Ball()}, [0.6, -0.8]),
        ({"domain": hs.Simplex()}, [1, 0]),
        ({"domain": hs.Box([0, 2], [1, 2])}, [1, 2]),
        ({"domain": hs.Box(-1, 1), "penalty": hs.L1(3.5)}, [0, -1]),
    ],
)
def test_linear_objective_is_minimized_over_domain(options, expected):
    result = hs.solve(hs.gradient(lambda x: x @ [-3, 4]), [0.3, 0.3], **options)
    assert result.success
    assert_allclose(result.x, expected, atol=1e-8)


def test_objective_may_overwrite_argument():
    def f(x):
        x -= MINIMIZER
        return x @ x

    assert_allclose(hs.solve(hs.gradient(f), np.zeros(3)).x, MINIMIZER, atol=1e-8)


@pytest.mark.parametrize(
    ("value", "message"), [(np.ones(2), r"shape \(2,\)"), (None, "None"), (1j, "1j")]
)
def test_non_scalar_objective_is_rejected(value, message):
    with pytest.raises(ValueError, match=f"one real number.*{message}"):
        hs.solve(hs.gradient(lambda x: value), [0, 0])


def test_detached_torch_objective_is_rejected():
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="no autograd history"):
        hs.solve(hs.gradient(lambda x: (x @ x).detach()), torch.ones(2))
