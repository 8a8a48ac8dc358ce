"""The default method's rescaling and Newton polishing."""

import numpy as np
import pytest
from generators.classics import build_obstacle_problem
from generators.families import build_grid_matrix, sample_matrix_with_spectrum
from helpers import RecordingOperator, build_monotone_affine, compute_lcp_residual
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from scipy.special import expit

import halfstep as hs


def build_badly_scaled_problem(n, library=None):
    """Return an operator whose variables differ in scale by up to 1e6, and its solution."""
    rng, array = np.random.default_rng(0), library.array if library else np.asarray
    (M, _), scaling_factors, z = (
        build_monotone_affine(0, n),
        10 ** rng.uniform(-3, 3, n),
        rng.uniform(1, 2, n),
    )
    M, q, scales = array(M), array(-M @ z - z**3 / 10), array(scaling_factors)
    return lambda x: (M @ (x / scales) + (x / scales) ** 3 / 10 + q) / scales, z * scaling_factors


def test_badly_scaled_solution_is_accurate_componentwise(library):
    operator, solution = build_badly_scaled_problem(300, library)
    result = hs.solve(operator, library.array(np.zeros(300)), domain=hs.NonNegative())
    assert result.success
    assert result.calls < 600  # Newton polishing alone needs more
    assert_allclose(result.x, solution, rtol=1e-5)


def test_warm_start_restores_scaling_factors():
    operator, _ = build_badly_scaled_problem(300)
    first = hs.solve(operator, np.zeros(300))
    warm = hs.solve(lambda x: operator(1.01 * x), np.zeros(300), warm_start=first)
    cold = hs.solve(lambda x: operator(1.01 * x), first.x)
    assert warm.success
    np.testing.assert_array_equal(warm.scales.units, first.scales.units)
    assert warm.iterations < cold.iterations
    assert warm.calls - warm.iterations < 0.7 * (cold.calls - cold.iterations)  # no rescaling


def test_small_simplex_block_is_accurate_beside_large_block():
    def evaluate_operator(z):
        quantity, weights = z
        return (quantity - 3e6 + 1e6 * weights[0]) / 1e12, weights - np.array([0.5, 0.1]) - [
            quantity[0] / 1e7,
            0,
        ]

    result = hs.solve(evaluate_operator, (np.zeros(1), np.zeros(2)), domain=(None, hs.Simplex()))
    assert result.success
    assert result.x[1][0] == pytest.approx(17 / 21, rel=1e-6)


@pytest.mark.parametrize("form", [sparse.csr_array.toarray, sparse.csr_array, aslinearoperator])
def test_jacobian_reduces_call_count(form):
    M, q, lower, _ = build_obstacle_problem(300, 1, "A")
    operator = RecordingOperator(lambda x: M @ x + 1e-5 * x**3 + q)
    result = hs.solve(
        operator,
        lower,
        domain=hs.Box(lower),
        tol=1e-10,
        jacobian=lambda x: form(sparse.csr_array(M + sparse.diags_array(3e-5 * x**2))),
    )
    assert result.success
    assert operator.calls < 400
    assert norm(np.minimum(result.x - lower, operator(result.x))) < 1e-9


def test_jacobian_of_wrong_shape_raises():
    M, q, lower, _ = build_obstacle_problem(100, 1, "A")
    with pytest.raises(ValueError, match=r"jacobian must return shape \(100, 100\)"):
        hs.solve(lambda x: M @ x + q, lower, jacobian=lambda x: np.eye(3))


def test_incorrect_jacobian_does_not_change_solution():
    M, q, lower, _ = build_obstacle_problem(40, 1, "A")
    result = hs.solve(lambda x: M @ x + q, lower, jacobian=lambda x: -np.eye(40), tol=1e-10)
    assert result.success
    assert_allclose(M @ result.x, -q, atol=1e-9)


@pytest.mark.parametrize("convection", [0, 0.1, 0.9])
@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator])
def test_large_sparse_lcp_converges_without_factorization(convection, form):
    t = np.linspace(0, 1, 100)
    M, q = build_grid_matrix(100, convection), -np.outer(np.sin(7 * t), np.cos(5 * t)).ravel()
    result = hs.solve_lcp(form(M), q)
    assert result.success
    assert result.calls < 1500
    assert compute_lcp_residual(M, q, result.x) < 3e-8 * norm(q)


@pytest.mark.parametrize("total", [1e-4, 1, 1e4])
def test_blocks_of_different_magnitude_are_balanced(total):
    A = np.random.default_rng(0).normal(size=(400, 10))

    def compute_costs(z):  # not bilinear, so that PDHG is not selected
        return -A @ z[1], z[0] @ A + 0.1 * total * z[1] ** 2

    domain = hs.Simplex(total), hs.Simplex()
    result = hs.solve(
        compute_costs, (np.ones(400), np.ones(10)), domain=domain, max_iterations=3000
    )
    assert result.success
    for weights, cost in zip(result.x, compute_costs(result.x), strict=True):
        assert weights @ cost - weights.sum() * cost.min() < 1e-6 * total


@pytest.mark.parametrize("domain", [hs.NonNegative(), hs.Simplex()])
def test_logarithmic_operator_with_tiny_solution_entries(domain):
    costs = np.linspace(0, 12, 20)
    result = hs.solve(lambda x: np.log(x) + costs, np.ones(20) / 20, domain=domain)
    assert result.success
    assert_allclose(result.x / result.x[0], np.exp(-costs), atol=1e-7)


def test_step_onto_clipped_pole_is_undone():
    weights = np.array([1.9, 3e-4, 2e-7])
    operator = lambda x: -weights / np.maximum(x, 1e-300)  # noqa: E731
    result = hs.solve(operator, np.ones(3) / 3, domain=hs.Simplex(), max_iterations=2000)
    assert result.success
    assert_allclose(result.x, weights / weights.sum(), rtol=1e-4)


def test_logistic_regression_with_unscaled_collinear_features():
    rng = np.random.default_rng(3)
    X = (rng.normal(size=(400, 60)) * 10 ** rng.uniform(-2, 3, 60) + 5) * rng.choice(
        [-1, 1], (400, 1)
    )

    def compute_gradient(w):
        return 1e-3 * w - expit(-X @ w) @ X

    result = hs.solve(compute_gradient, np.zeros(60))
    assert result.success
    assert result.calls < 1000
    assert norm(compute_gradient(result.x)) < 1e-7 * norm(compute_gradient(0 * result.x))


@pytest.mark.parametrize("build_operator", [hs.Affine, lambda K: K.dot])
def test_stiff_obstacle_problem_does_not_terminate_early(build_operator):
    K, t = build_obstacle_problem(3000, 1, "A")[0], abs(np.linspace(-1, 1, 3002)[1:-1])
    result = hs.solve(
        build_operator(K), 0.5 - t**2, domain=hs.Box(0.5 - t**2), jacobian=lambda _: K
    )
    contact = 1 - 0.5**0.5
    assert result.success
    assert result.calls < 1000
    assert_allclose(result.x, np.where(t < contact, 0.5 - t**2, 2 * contact * (1 - t)), atol=1e-5)


@pytest.mark.parametrize("library", ["torch", "jax"], indirect=True)
@pytest.mark.parametrize(("size", "from_loss"), [(400, True), (600, False)])
def test_autodiff_supplies_jacobian(library, size, from_loss):
    K, q = library.array(np.diag(np.geomspace(1e-4, 1, size))), library.array(np.ones(size))
    K = K @ library.array(sample_matrix_with_spectrum(np.random.default_rng(0), np.ones(size)))
    K = K.T @ K
    operator = hs.gradient(lambda x: x @ K @ x / 2 + 1e-9 * (x**4).sum() - 1e-4 * q @ x)
    operator = operator if from_loss else lambda x: K @ x + 4e-9 * x**3 - 1e-4 * q
    result = hs.solve(operator, 0 * q)
    assert result.success
    assert result.calls < 3 * size
    assert result.calls - result.iterations < size / 2  # differences need one call per column
