"""`success` bounds the forward error of every entry, and no solution is reported as a failure."""

import re

import numpy as np
import pytest
from generators.matrices import build_second_difference_matrix
from generators.sparse_models import build_ramsey_model
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import hilbert
from scipy.optimize import LinearConstraint
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve
from scipy.special import softmax

import halfstep as hs


def assert_solved(result, expected, rtol=1e-4, atol=0.0):
    assert result.success, result.message
    assert_allclose(result.x, expected, rtol=rtol, atol=atol)


def build_laplacian(n):
    return build_second_difference_matrix(n)[0] * (n + 1) ** 2


# Ill-conditioned operators: the backward error is small where the forward error is large.


@pytest.mark.parametrize(
    ("n", "dtype", "atol"), [(100_000, "float64", 0.01), (200, "float32", 0.5)]
)
def test_heated_rod_reaches_its_maximum_temperature(n, dtype, atol):
    load = np.full(n, 80.0)
    load[[0, -1]] += 300 * (n + 1) ** 2  # both ends are at 300 K
    operator = hs.Affine(build_laplacian(n).astype(dtype), -load.astype(dtype))
    t = np.linspace(0, 1, n + 2)[1:-1]
    assert_solved(hs.solve(operator, np.full(n, 300, dtype)), 300 + 40 * t * (1 - t), 0, atol)


def test_beam_deflection_doubles_with_load():
    stiffness = (build_laplacian(400) @ build_laplacian(400)).tocsc()
    previous = spsolve(stiffness, np.full(400, 76.8))
    assert_solved(hs.solve(lambda u: stiffness @ u - 2 * 76.8, previous), 2 * previous)


@pytest.mark.parametrize("size", [8, 30, 200])
@pytest.mark.parametrize("smallest_stiff_value", [0.3, 0.02])
def test_start_is_corrected_along_isolated_soft_mode(size, smallest_stiff_value):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
    M = basis * np.r_[1e-9, np.linspace(smallest_stiff_value, 1, size - 1)] @ basis.T
    expected = rng.uniform(1, 2, size)
    x0 = expected + 0.1 * basis[:, 0] + 1e-9 * rng.normal(size=size)
    assert_solved(hs.solve(lambda x: M @ (x - expected), x0), expected)


@pytest.mark.parametrize("power", [1, 3])
def test_only_free_entry_may_be_zero(power):
    operator = lambda x: np.array([-1, x[1] ** power + (x[0] - 0.3) / 7])  # noqa: E731
    result = hs.solve(operator, [0, 0.7], domain=hs.Box(None, [0.3, 1]))
    assert_solved(result, [0.3, 0], atol=1e-7)


def test_start_of_growth_model_is_corrected_along_soft_mode():
    model = build_ramsey_model(150)
    J, is_free = model.jacobian(model.x0).toarray(), model.lower < model.upper
    options = {"domain": hs.Box(model.lower, model.upper)}
    expected = hs.solve(model.operator, model.x0, jacobian=model.jacobian, **options).x
    x0 = expected.copy()
    direction = np.linalg.solve(J[is_free][:, is_free], (abs(J) @ expected)[is_free])
    x0[is_free] += 3e-3 * direction / abs(direction / expected[is_free]).max()
    result = hs.solve(model.operator, x0, **options)
    assert_solved(result, expected, rtol=10 * result.error_estimate + 1e-9)


def test_tiny_entry_of_wrong_sign_is_corrected():
    result = hs.solve(hs.Affine(np.diag([1e9, 1]), [1, -1e9]), [1e-9, 1e9])
    assert_solved(result, [-1e-9, 1e9])


def test_quadratic_penalty_does_not_hide_objective():
    result = hs.solve(lambda x: x - [1, 2, 3] + 1e10 * (x.sum() - 1), np.zeros(3))
    assert_solved(result, [-2 / 3, 1 / 3, 4 / 3])


# One large entry of x or row of V must not set the threshold for the others.


def test_interior_entry_is_accurate_beside_penalty_rows():
    M = [[1e30, -1, 0], [-1, 2, -1], [0, -1, 1e30]]
    assert_solved(hs.solve_lcp(M, [-1e30, 0, -1e30]), 1)


def test_small_entries_are_accurate_beside_large_entry():
    result = hs.solve_lcp(np.diag([1.0, 2, 3, 4]), [-1e8, -0.1, -1, -2])
    assert_solved(result, [1e8, 0.05, 1 / 3, 0.5])


def test_warm_start_updates_small_entry_beside_large_entry():
    previous = hs.solve(lambda x: x - [1e7, 0.05], [0, 0])
    assert_solved(hs.solve(lambda x: x - [1e7, 0.08], [0, 0], warm_start=previous), [1e7, 0.08])


@pytest.mark.parametrize(
    ("friction", "mass", "velocity", "normal_impulses"),
    [
        (0.7, 10, [0.1, -0.1, -0.3], [0, 1.0984182777]),
        (0.6, 20, [0.1, -0.1, -0.2], [0.1854545455, 1.8145454545]),
    ],
)
def test_friction_lcp_with_unbounded_slack(friction, mass, velocity, normal_impulses):
    """A planar box with two contacts. The expected impulses are those of Lemke's method."""
    jacobian = np.array([[0, 1, -0.5], [0, 1, 0.5]] + [[1, 0, 0.3], [-1, 0, -0.3]] * 2)
    selector = np.kron(np.eye(2), np.ones((2, 1)))
    M, q = np.zeros((8, 8)), np.r_[jacobian @ velocity, 0, 0]
    M[:6, :6] = jacobian @ np.diag([1, 1, 8.8]) @ jacobian.T / mass
    M[2:6, 6:], M[6:, 2:6], M[6:, :2] = selector, -selector.T, friction * np.eye(2)
    result = hs.solve_lcp(M, q)
    assert result.success, result.message
    assert_allclose(np.minimum(result.x, M @ result.x + q), 0, atol=1e-6)
    assert_allclose(result.x[:2], normal_impulses, rtol=1e-4, atol=1e-6)


# Large offsets: a difference step can cross the nonlinearity, or hide a constraint violation.


@pytest.mark.parametrize(("offset", "dtype"), [(1e7, "float64"), (3000, "float32")])
def test_rootless_operator_with_offset_fails(offset, dtype):
    assert not hs.solve(lambda t: -np.exp(offset - t) - 1, np.array([offset], dtype)).success


def test_root_near_timestamp_is_accurate():
    result = hs.solve(lambda t: np.sinh((t - 1.7e9 - 600) / 100), [1.7e9])
    assert_solved(result, 1.7e9 + 600, rtol=3e-8)


def test_float32_root_near_year_is_accurate():
    assert_solved(hs.solve(lambda t: np.sinh(t - 2025), np.float32([2028])), 2025, rtol=2e-4)


def test_constraint_between_timestamps_is_satisfied():
    constraint = LinearConstraint([-1, 1], lb=10)
    result = hs.solve(lambda t: t - 1.7e9, [1.7e9, 1.7e9], constraints=constraint)
    assert result.success, result.message
    assert_allclose(np.diff(result.x), 10, rtol=0, atol=1e-2)


def test_zero_entry_beside_offset_moves_under_constraint():
    expected = np.array([9e8, 1.8])
    constraint = LinearConstraint([1, 1], ub=9e8 + 100)
    result = hs.solve(lambda x: x - expected, [9e8, 0.0], constraints=constraint)
    assert_solved(result, expected)


def test_contradictory_constraints_with_offset_fail():
    constraints = [LinearConstraint([1, -1], lb=1e-3), LinearConstraint([1, -1], ub=0)]
    assert not hs.solve(lambda x: x - 1e6, [0, 0], constraints=constraints).success


def test_market_without_equilibrium_fails():
    def evaluate_operator(x):
        quantity, price = x
        return np.array([price - 2 - 5 / quantity, price - 2])

    assert not hs.solve(evaluate_operator, [1, 1], domain=hs.Box(1e-6)).success


# Solutions at which the scale of a row is zero or dominated by rounding.


@pytest.mark.parametrize("constant", np.linspace(0.5, 5, 20).tolist())
def test_slack_form_converges(constant):
    def evaluate_operator(z):
        x, slack = z
        return np.array([slack, slack - x**2 + constant])

    result = hs.solve(evaluate_operator, [3, 0], domain=hs.Box([0, -np.inf]))
    assert_solved(result, [constant**0.5, 0], atol=1e-8)


def test_constant_operator_on_shifted_ball_converges():
    result = hs.solve(lambda x: np.array([1.0, 0]), [1000, 1000], domain=hs.Ball(1, [1000, 1000]))
    assert_solved(result, [999, 1000], rtol=1e-8)


@pytest.mark.parametrize(("x0", "max_calls"), [(0.0, 500), (2.0, 60)])
def test_undeclared_random_operator_is_never_a_success(x0, max_calls):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        result = hs.solve(lambda x, rng=rng: x - 1 + rng.normal(size=1), [x0], max_calls=max_calls)
        assert not result.success


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 2e4), ("float64", 2e8)])
def test_bound_that_only_another_entrys_error_activates_is_released(dtype, offset):
    M, solution = np.array([[1, -1.5], [1.5, 1]], dtype), np.array([offset, 0.65], dtype)
    x0 = np.array([offset + 0.75, 0], dtype)
    result = hs.solve(lambda x: M @ (x - solution), x0, domain=hs.NonNegative())
    assert result.success
    assert abs(result.x[1] - 0.65) < 0.01


def test_regularized_user_jacobian_does_not_hide_soft_mode():
    rng = np.random.default_rng(0)
    basis, expected = np.linalg.qr(rng.normal(size=(20, 20)))[0], rng.uniform(1, 2, 20)
    M = basis * np.r_[np.ones(19), 1e-10] @ basis.T
    result = hs.solve(
        lambda x: M @ (x - expected),
        np.zeros(20),
        jacobian=lambda x: M + 1e-4 * np.eye(20),
        max_calls=2000,
    )
    assert result.success == np.allclose(result.x, expected, rtol=1e-3)


def test_logarithm_of_tiny_concentrations_converges():
    expected = 1e-10 * np.array([1, 1.5, 2])
    result = hs.solve(lambda x: np.log(x / expected), 1e10 * expected, domain=hs.Box(1e-30))
    assert_solved(result, expected)


def test_concave_objective_reaches_vertex_from_stationary_start():
    triangle = hs.Polyhedron([[1, 1], [-1, 0], [0, -1]], [1, 0, 0])
    result = hs.solve(hs.gradient(lambda x: -x @ x), [0.0, 0.0], domain=triangle)
    assert result.success
    assert_allclose(np.sort(result.x), [0, 1], atol=1e-8)


@pytest.mark.parametrize("size", [1, 2, 3, 5, 30, 300])
def test_restart_of_nonlinear_problem_takes_at_most_ten_calls(size):
    expected = np.linspace(1, 2, size)
    operator = lambda x: x**3 + x - (expected**3 + expected)  # noqa: E731
    result = hs.solve(operator, hs.solve(operator, np.zeros(size)).x)
    assert_solved(result, expected)
    assert result.calls <= 10


# A projection couples the entries, but a stiff row must not excuse the others.


@pytest.mark.parametrize("stiffness", [1e9, 1e11, 1e16, 1e20])
@pytest.mark.parametrize(
    "domain",
    [
        hs.Projection(lambda x: np.maximum(x, 0)),
        hs.Polyhedron(np.ones((1, 3)), [1e3], lower=0),
        hs.Ball(100),
    ],
    ids=["projection", "polyhedron", "ball"],
)
def test_stiff_row_does_not_hide_coupled_entries(domain, stiffness):
    expected, slopes = np.array([1, 1.5, 2]), np.array([stiffness, 1, 1])
    result = hs.solve(lambda x: slopes * (x - expected), np.zeros(3), domain=domain)
    assert_solved(result, expected)


def test_steep_logarithm_at_zero_does_not_hide_other_entries():
    payoffs = np.random.default_rng(3).normal(size=3)
    result = hs.solve(
        lambda x: 0.1 * np.log(np.maximum(x, 1e-300)) - payoffs,
        np.ones(3) / 3,
        domain=hs.Simplex(),
        max_calls=1000,
    )
    assert result.success == np.allclose(result.x, softmax(10 * payoffs), atol=1e-6)


# Too large for a Jacobian, and singular, so that the Krylov bound does not exist.


def test_large_graph_laplacian_converges():
    rng = np.random.default_rng(0)
    A = sparse.random_array((6000, 6000), density=4 / 6000, rng=rng) + sparse.eye_array(6000, k=1)
    L, expected = csgraph.laplacian(A + A.T).tocsr(), rng.normal(size=6000)
    result = hs.solve(lambda x: L @ (x - expected), np.zeros(6000))
    assert result.success
    assert np.ptp(result.x - expected) < 1e-8


def test_large_problem_with_unused_variable_converges():
    cubes, is_used = np.linspace(1, 2, 6000), np.arange(6000) > 0
    result = hs.solve(lambda x: is_used * (x**3 - cubes), np.ones(6000))
    assert_solved(result, np.cbrt(cubes))


def test_large_underdetermined_least_squares_restarts():
    rng = np.random.default_rng(0)
    A = sparse.random_array((3000, 6000), density=5 / 6000, rng=rng) + sparse.eye_array(3000, 6000)
    b = rng.normal(size=3000)
    operator = lambda x: A.T @ (A @ x - b)  # noqa: E731
    result = hs.solve(operator, hs.solve(operator, np.zeros(6000)).x)
    assert result.success
    assert_allclose(A @ result.x, b, atol=1e-8)


# What a result says about its error.


def test_printed_result_shows_error_estimate():
    result = hs.solve_lcp([[2, 1], [1, 2]], [-3, -3])
    assert 0 <= result.error_estimate <= 1e-4
    assert f"error_estimate: {result.error_estimate:.3g}" in repr(result)


def test_rounding_failure_reports_estimate_and_entry():
    H = hilbert(6).astype("float32")
    result = hs.solve(lambda x: H @ x - H.sum(axis=1), np.zeros(6, "float32"))
    assert result.status == hs.Status.STALLED
    assert result.error_estimate > 0.01
    assert re.search(rf"error of x\[\d\] is {result.error_estimate:.1e}", result.message)


def test_failure_names_worst_entry_by_key():
    result = hs.solve(
        lambda x: {"output": x["output"] - 1, "price": np.array([x["price"][0], 1.0])},
        {"output": 0.0, "price": np.zeros(2)},
        max_calls=100,
    )
    assert not result.success
    assert "x['price'][1]" in result.message


@pytest.mark.parametrize(("size", "dtype"), [(6, "float32"), (11, "float64")])
def test_geometric_spectrum_is_not_treated_as_singular(size, dtype):
    H = hilbert(size).astype(dtype)
    q = H @ np.linspace(1, 2, size, dtype=dtype)
    result = hs.solve(lambda x: H @ x - q, np.zeros(size, dtype))
    assert not result.success
