"""The three tests of docs/success.md, recomputed from that text without the solver's code."""

import numpy as np
import pytest
from numpy.linalg import norm

import halfstep as hs

SIZE, EPS = 8, np.finfo(float).eps


def build_problem(seed, condition_number):
    """Return V, its Jacobian and an upper bound, which holds two entries of the solution."""
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    M = basis * np.geomspace(1, 1 / condition_number, SIZE) @ basis.T
    solution, is_held = rng.uniform(1, 3, SIZE), np.arange(SIZE) < 2
    cubic = 0.1 / condition_number

    def evaluate_operator(x):
        return M @ (x - solution) + cubic * (x**3 - solution**3) - is_held

    upper = np.where(is_held, solution, np.inf)
    return evaluate_operator, lambda x: M + np.diag(3 * cubic * x**2), upper


def apply_documented_tests(V, jacobian, upper, x, tol, start_size):
    """Return the residual, the threshold, and the largest ratios of the other two tests."""
    is_held = (x >= upper) & (V(x) < 0)
    r = np.where(is_held, 0, V(x))
    h, cosines = np.clip(tol**0.5, EPS ** (1 / 3), 0.1), np.cos(np.arange(1, SIZE + 1) ** 2)
    p = np.where(is_held, 0, (np.sign(cosines) + cosines) / 1.5)
    a = abs(V(np.minimum(x - h * x / 2, upper)) - V(x)) / (h / 2)
    b = abs(V(np.minimum(x + h * p * abs(x), upper)) - V(x)) / h
    threshold = tol * max(norm(a), min(1, start_size / norm(x)) * norm(b))
    errors = np.linalg.solve(jacobian(x)[~is_held][:, ~is_held], r[~is_held])
    zero_size = min(5 * tol**0.5, 0.1) * min(start_size, 1, norm(x) / SIZE**0.5)
    relative_error = (abs(errors) / np.maximum(abs(x[~is_held]), zero_size)).max()
    return norm(r), threshold, (abs(r) / (h * (a + b + abs(V(x))))).max(), relative_error


@pytest.mark.parametrize("tol", [1e-4, 1e-8])
@pytest.mark.parametrize("condition_number", [10, 1e4, 1e9])
@pytest.mark.parametrize("seed", range(3))
def test_success_satisfies_documented_tests(seed, condition_number, tol):
    V, jacobian, upper = build_problem(seed, condition_number)
    result = hs.solve(V, np.zeros(SIZE), domain=hs.Box(None, upper), tol=tol)
    residual, threshold, entry_ratio, relative_error = apply_documented_tests(
        V, jacobian, upper, result.x, tol, result.scales.start_size
    )
    assert result.success
    assert result.residual == pytest.approx(residual, rel=1e-9)
    # After a short correction, the differences of the point before it are reused.
    assert result.threshold == pytest.approx(threshold, rel=10 * tol**0.5)
    assert residual <= threshold
    assert entry_ratio <= 1
    assert relative_error <= tol**0.5
    assert relative_error <= 2 * result.error_estimate + EPS


@pytest.mark.parametrize(("displacement", "expected"), [(1e-6, True), (1e-2, False)])
def test_third_test_decides_at_small_residual(displacement, expected):
    V, jacobian, upper = build_problem(0, 1e9)
    options = {"domain": hs.Box(None, upper)}
    x = hs.solve(V, np.zeros(SIZE), **options).x
    x[2:] += displacement * np.linalg.eigh(jacobian(x)[2:, 2:])[1][:, 0]
    result = hs.solve(V, x, method="peg", step_size=1e-3, max_iterations=1, **options)
    residual, threshold, entry_ratio, relative_error = apply_documented_tests(
        V, jacobian, upper, result.x, 1e-8, result.scales.start_size
    )
    assert residual <= threshold
    assert entry_ratio <= 1
    assert result.success == (relative_error <= 1e-4) == expected
