"""Operators that tend to zero without reaching it, and regions where they are truly zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import DOMAIN_KINDS

import halfstep as hs
from halfstep.solver.building import ProblemStatement, build_problem
from halfstep.solver.counter import CallCounter
from halfstep.solver.options import build_options
from halfstep.solver.residual import get_tolerance, measure_residual
from halfstep.solver.residual.backward_error import apply_residual_tests
from halfstep.solver.residual.tolerance import Accuracy

parametrize_kinds = pytest.mark.parametrize("kind", DOMAIN_KINDS)


@pytest.mark.parametrize(("dtype", "first", "last"), [("float32", 60, 110), ("float64", 660, 760)])
def test_no_point_near_underflow_passes(dtype, first, last):
    def operator(x):
        return np.array([1e3 * (x[0] - 5), np.exp(-x[1])])

    for position in np.arange(first, last, 1.7):
        assert not hs.solve(operator, np.array([5, position], dtype), max_iterations=0).success


@pytest.mark.parametrize("x0", [[3.0, 4.0], [3.0, 7.0]])
def test_homogeneous_row_that_is_zero_around_the_solution_has_not_underflowed(x0):
    result = hs.solve(lambda x: np.array([x[0] - 3, min(x[1] - x[0], 0) + 0 * x[0] / x[1]]), x0)
    assert result.success
    assert_allclose(result.x, x0)
    assert hs.solve(lambda x: np.array([x[0] - 3, max(x[0] - 0.9 * x[1], 0)]), x0).success


def test_scales_with_a_flat_row_are_not_reused_without_the_test_for_underflow():
    statement = ProblemStatement(lambda x: np.array([x[0] - 1, -np.exp(-x[1])]), np.zeros(2))
    problem = build_problem(statement, CallCounter())
    accuracy = Accuracy(get_tolerance(problem, build_options()), 0.0, None, 1.0)
    measurement = measure_residual(problem, problem.project(np.array([1 + 1e-6, 1000])))
    test, _ = apply_residual_tests(problem, measurement, accuracy, np.zeros(2), 0.0, False)
    assert not test.passes_normwise
    assert not test.is_reusable


def test_underflow_message_names_the_entry():
    result = hs.solve(lambda x: np.array([x[0] - 1, -np.exp(-x[1])]), [0, 1000])
    assert result.status == hs.Status.DIVERGED
    assert "x[1]" in result.message


def test_exact_zero_region_is_distinguished_from_underflow():
    result = hs.solve(lambda x: np.clip(x, 0, 1), [300])
    assert result.success
    assert result.x <= 0
    assert hs.solve(lambda x: np.minimum(x - 1, 0), [300]).x == 300


@pytest.mark.parametrize("x0", [[90, 90], [3, 90], [2, -1e6]])
@pytest.mark.parametrize("domain", [None, hs.Ball(radius=1e7)])
def test_start_at_which_the_operator_has_underflowed_is_no_solution(x0, domain):
    result = hs.solve(lambda x: (x - 2) * np.exp(-((x - 2) ** 2)), x0, domain=domain)
    assert result.status == hs.Status.DIVERGED


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_asymptotically_vanishing_component_diverges(dtype):
    result = hs.solve(lambda x: np.array([1e3 * (x[0] - 5), np.exp(-x[1])]), np.ones(2, dtype))
    assert result.status is hs.Status.DIVERGED


@pytest.mark.parametrize("start", [674.0, 678.0])
def test_underflowed_value_with_larger_row_size_is_rejected(start):
    x0 = np.array([5, start])
    result = hs.solve(lambda x: np.array([1e3 * (x[0] - 5), np.exp(-x[1])]), x0, max_calls=60)
    assert not result.success


@pytest.mark.parametrize("markup", [1, 2, 2.5])
def test_logit_demand_rejects_vanishing_market_shares(markup):
    cost, quality = np.array([18e3, 22e3, 30e3, 41e3]), np.array([3.5, 4.2, 5.6, 7])

    def compute_marginal_loss(price):
        attraction = np.exp(quality - 2e-4 * price)
        shares = attraction / (1 + attraction.sum())
        return 2.5e6 * shares * (2e-4 * (price - cost) * (1 - shares) - 1)

    result = hs.solve(compute_marginal_loss, markup * cost, domain=hs.Box(cost))
    assert result.success or markup > 2
    assert result.success == np.allclose(result.x, [23884.264, 27802.017, 35659.033, 46297.989])
