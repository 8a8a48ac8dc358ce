"""Operators that fade with the distance from their solution."""

import numpy as np
import pytest
from scipy.optimize import fixed_point

import halfstep as hs
from halfstep.solver.strategies.cold_restart import ColdRestart
from halfstep.solver.strategies.sign_descent import SignDescent
from halfstep.solver.subproblems import ScaledProblem

QUALITIES, COSTS = np.array([3, 2, 2.5, 1]), np.array([1, 0.5, 0.8, 0.3])


def compute_shares(prices):
    weights = np.exp(QUALITIES - 1.5 * prices)
    return weights / (1 + weights.sum())


def compute_marginal_losses(prices):
    shares = compute_shares(prices)
    return -shares * (1 - 1.5 * (prices - COSTS) * (1 - shares))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("x0", [[7] * 4, [25] * 4, [0, 12, 3, 30]])
def test_logit_pricing_converges_from_high_prices(x0, dtype):
    expected = fixed_point(lambda p: COSTS + 1 / (1.5 * (1 - compute_shares(p))), COSTS)
    result = hs.solve(compute_marginal_losses, np.array(x0, dtype), domain=hs.NonNegative())
    assert result.success
    assert result.x.dtype == dtype
    np.testing.assert_allclose(result.x, expected, rtol=1e-4)


def test_pricing_with_an_active_price_cap_converges_from_high_prices():
    domain = hs.Box(0, [1.5, np.inf, np.inf, np.inf])
    result = hs.solve(compute_marginal_losses, np.full(4, 20.0), domain=domain)
    markups = 1 / (1.5 * (1 - compute_shares(result.x)))
    assert result.success
    np.testing.assert_allclose(result.x, [1.5, *(COSTS + markups)[1:]], rtol=1e-6)


@pytest.mark.parametrize("domain", [None, hs.Ball(radius=1000)])
def test_gaussian_well_converges_from_its_tail(domain):
    center = np.array([1.0, 1.5, 2.0])
    result = hs.solve(
        lambda x: (x - center) * np.exp(-((x - center) ** 2) / 4), [10, 8, -9], domain=domain
    )
    assert result.success
    np.testing.assert_allclose(result.x, center, rtol=1e-6)


@pytest.mark.parametrize(
    "operator",
    [lambda x: -np.exp(-(x**2)), lambda x: np.where(x < 3, -1.0, np.nan)],
    ids=["underflow", "undefined"],
)
def test_no_point_is_returned_without_a_sign_change(operator, build_checkpoint):
    checkpoint, state = build_checkpoint([ColdRestart(ScaledProblem())], operator, np.ones(2))
    assert SignDescent().find_sign_change(checkpoint, state.start.point) is None
