"""`solve_minmax` and `solve_nash` with `Stochastic` losses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint

import halfstep as hs

OPTIONS = {"max_calls": 600, "rng": 0}


def sample_loss(x, y, rng):
    """The saddle point is (1, 2), and the value 5."""
    a, b = 0.3 * rng.standard_normal(2)
    return (x - 1) * (y - 2) + a * x + b * y + 5


def sample_gradients(x, y, rng):
    a, b = 0.3 * rng.standard_normal(2)
    return y - 2 + a, x - 1 + b


@pytest.mark.parametrize("gradients", [None, sample_gradients])
def test_minmax_gives_solution_value_and_standard_errors(gradients):
    result = hs.solve_minmax(hs.Stochastic(sample_loss), 0, 0, gradients=gradients, **OPTIONS)
    assert isinstance(result, hs.MinMaxResult)
    assert_allclose([result.x, result.y], [1, 2], atol=0.05)
    assert_allclose([result.standard_error, result.standard_error_y], 0.3 / 400**0.5, rtol=0.25)
    assert result.value == pytest.approx(5, abs=0.3)
    assert "limited by noise" in result.message


def test_minmax_accepts_named_method_and_warm_start():
    loss = hs.Stochastic(sample_loss)
    first = hs.solve_minmax(loss, 0, 0, gradients=sample_gradients, **OPTIONS)
    options = {"step_size": 1e-4, "warm_start": first, "max_calls": 20, "rng": 0}
    result = hs.solve_minmax(loss, 0, 0, **options)
    assert_allclose([result.x, result.y], [1, 2], atol=0.05)


def sample_first_cost(q1, q2, rng, intercept):
    return q1 * (10 - (intercept + rng.normal() - q1 - q2))


def compute_second_cost(q1, q2, intercept):
    return q2 * (25 - (intercept - q1 - q2))


def sample_both_costs(q, rng, intercept):
    return q * (np.array([10, 25]) - (intercept + rng.normal() - q.sum()))


@pytest.mark.parametrize(
    ("costs", "options", "expected"),
    [
        ([hs.Stochastic(sample_first_cost), compute_second_cost], {}, [35, 20]),
        (hs.Stochastic(sample_both_costs), {"domains": hs.Box(0, 30)}, [30, 22.5]),
        (
            hs.Stochastic(sample_both_costs),
            {"player_constraints": [LinearConstraint([1, 1], ub=50), None]},
            [25, 25],
        ),
    ],
)
def test_nash_finds_cournot_equilibrium(costs, options, expected):
    result = hs.solve_nash(costs, np.ones(2), args=(100,), **options, **OPTIONS)
    assert_allclose(result.x, expected, atol=0.2)
    assert result.standard_error.shape == (2,)
    expected_costs = expected * (np.array([10, 25]) - 100 + sum(expected))
    assert_allclose(result.costs, expected_costs, rtol=0.03)


def test_deviation_radius_is_rejected():
    with pytest.raises(ValueError, match="deviation_radius=1"):
        hs.solve_minmax(hs.Stochastic(sample_loss), 0, 0, deviation_radius=1)


def test_torch_loss_may_use_dropout():
    torch = pytest.importorskip("torch")

    def sample_dropout_loss(x, y, rng):
        """Dropout doubles the mean square, so the saddle point has 2 x + y = 3 and y = x."""
        return (torch.nn.functional.dropout(x, 0.5) ** 2 / 2 + x * (y - 3) - y**2 / 2).sum()

    with torch.random.fork_rng():
        torch.manual_seed(0)
        zeros = torch.zeros(2, dtype=torch.float64)
        result = hs.solve_minmax(hs.Stochastic(sample_dropout_loss), zeros, zeros, max_calls=1000)
    assert_allclose(torch.cat([result.x, result.y]), 1, atol=0.08)
