"""The examples of markets, options, learning and contact, against independent solutions."""

import american_option
import emission_cap
import frictional_contact
import numpy as np
import pytest
import robust_learning
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize


@pytest.fixture
def output_path(tmp_path):
    yield tmp_path / "figure.png"
    assert (tmp_path / "figure.png").stat().st_size > 10_000


def test_emission_cap_outputs_are_best_responses(output_path):
    market = emission_cap
    caps, outputs, permit_prices = market.main(output_path)
    rival_outputs = outputs.sum(axis=1, keepdims=True) - outputs
    margins = (
        market.PRICE_INTERCEPT
        - market.PRICE_SLOPE * rival_outputs
        - market.FUEL_COST
        - np.outer(permit_prices, market.EMISSION_RATE)
    )
    best_responses = np.clip(
        margins / (2 * market.PRICE_SLOPE + market.COST_SLOPE), 0, market.CAPACITY
    )
    assert_allclose(outputs, best_responses, atol=1e-3)
    assert_allclose(np.minimum(caps - outputs @ market.EMISSION_RATE, permit_prices), 0, atol=1e-4)
    assert permit_prices[0] == 0 < permit_prices[-1]


def test_american_put_matches_binomial_tree(output_path):
    option, step_count, spots = american_option, 2000, [70, 90, 100, 130]
    up = np.exp(option.VOLATILITY * (option.YEARS / step_count) ** 0.5)
    growth = np.exp(option.RATE * option.YEARS / step_count)
    up_probability = (growth - 1 / up) / (up - 1 / up)
    stock = np.outer(up ** np.arange(-step_count, step_count + 1, 2), spots)
    value = np.maximum(option.STRIKE - stock, 0)
    for _ in range(step_count):
        stock = stock[:-1] * up
        continuation_value = (
            up_probability * value[1:] + (1 - up_probability) * value[:-1]
        ) / growth
        value = np.maximum(continuation_value, option.STRIKE - stock)
    assert_allclose(np.interp(spots, *option.main(output_path)), value[0], atol=3e-3)


def test_robust_fit_minimizes_worst_case_loss(output_path):
    model = robust_learning
    (features, labels, is_minority), (baseline, robust) = (
        model.generate_samples(),
        model.main(output_path),
    )
    signed = labels[:, None] * features

    def compute_worst_case_loss(w):
        losses = np.logaddexp(0, -signed @ w)

        def compute_weights(level):
            return np.maximum(1 + (losses - level) / model.DIVERGENCE_WEIGHT, 0)

        weights = compute_weights(
            brentq(lambda level: compute_weights(level).mean() - 1, -1, losses.max())
        )
        return (
            np.mean(weights * losses - model.DIVERGENCE_WEIGHT * (weights - 1) ** 2 / 2)
            + model.RIDGE * w @ w / 2
        )

    reference = minimize(compute_worst_case_loss, baseline.x, jac="3-point", tol=1e-9)
    assert_allclose(robust.x, reference.x, atol=1e-5)
    assert robust.value == pytest.approx(reference.fun, rel=1e-9)
    accuracies = [(signed[is_minority] @ result.x > 0).mean() for result in (baseline, robust)]
    assert accuracies[1] > accuracies[0] + 0.2


def test_contact_satisfies_signorini_and_coulomb_conditions(output_path):
    forces, displacements = frictional_contact.main(output_path)
    friction_bound, slip = (
        frictional_contact.FRICTION * forces[:, 0],
        norm(displacements[:, 1:], axis=1),
    )
    assert_allclose(np.minimum(forces[:, 0], displacements[:, 0]), 0, atol=1e-9)
    assert (norm(forces[:, 1:], axis=1) <= friction_bound + 1e-15).all()
    assert_allclose(
        slip[:, None] * forces[:, 1:], -friction_bound[:, None] * displacements[:, 1:], atol=1e-11
    )
    contact_slips = slip[friction_bound > 0]
    assert (
        min((contact_slips < 1e-9).sum(), (contact_slips > 1e-4).sum(), (friction_bound == 0).sum())
        > 20
    )
