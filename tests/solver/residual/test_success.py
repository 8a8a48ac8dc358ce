"""`success` implies an accurate solution."""

import numpy as np
import pytest
from helpers import (
    RecordingOperator,
    build_monotone_affine,
    compute_lcp_residual,
    evaluate_rotation,
)
from numpy.linalg import norm
from numpy.testing import assert_allclose
from planted import DOMAIN_KINDS, build_planted_problem
from scipy.optimize import LinearConstraint

import halfstep as hs

ORTHANT = hs.NonNegative()
parametrize_kinds = pytest.mark.parametrize("kind", DOMAIN_KINDS)


@parametrize_kinds
@pytest.mark.parametrize("seed", range(12))
def test_planted_solution_is_found_at_any_scale_and_restart_is_immediate(kind, seed):
    rng, dtype = np.random.default_rng(seed), "float32" if seed % 3 == 0 else "float64"
    operator_scale, x_magnitude = 10.0 ** rng.choice([-9, 0, 9], 2)
    start_scale = rng.choice([0, 1, 1e4])
    problem = build_planted_problem(
        kind,
        seed,
        side_length=rng.integers(2, 7),
        operator_scale=operator_scale,
        x_magnitude=x_magnitude,
        start_scale=start_scale,
    )
    x0 = problem.x0.astype(dtype)
    result = hs.solve(problem.operator, x0, **problem.domain_options)
    assert result.success
    assert result.residual <= result.threshold
    size = norm(problem.solution) or x_magnitude
    assert norm(result.x - problem.solution) <= (1e-6 if dtype == "float64" else 1e-3) * size
    restarts = [hs.solve(problem.operator, x0, warm_start=result, **problem.domain_options)]
    if problem.solution.any():
        restarts.append(hs.solve(problem.operator, result.x, **problem.domain_options))
    assert all(restart.success and restart.calls <= 10 for restart in restarts)


@parametrize_kinds
def test_residual_bounds_natural_residual(kind):
    problem = build_planted_problem(kind, 1)
    (domain,) = problem.domain_options.values()
    for max_iterations in (0, 3, 10, 1000):
        result = hs.solve(
            problem.operator, problem.x0, max_iterations=max_iterations, **problem.domain_options
        )
        for step_size in (1e-3, 1.0):
            step_norm = norm(
                result.x - domain.prox(result.x - step_size * problem.operator(result.x), step_size)
            )
            assert step_norm / step_size <= result.residual * (1 + 1e-9) + 1e-11
        assert result.success == (result.residual <= result.threshold)


@pytest.mark.parametrize("operator_scale", [1e-9, 1e-3, 1e3, 1e9])
def test_solve_is_invariant_to_operator_scale(operator_scale):
    problem = build_planted_problem("orthant", 3)
    unscaled = hs.solve(problem.operator, problem.x0, domain=ORTHANT)
    scaled = hs.solve(lambda x: operator_scale * problem.operator(x), problem.x0, domain=ORTHANT)
    assert (scaled.status, scaled.calls) == (unscaled.status, unscaled.calls)
    assert_allclose(scaled.x, unscaled.x, atol=1e-10)
    rotation_result = hs.solve(lambda z: operator_scale * evaluate_rotation(z), [1, 1])
    assert rotation_result.success
    assert norm(rotation_result.x) < 1e-8


def test_tiny_step_size_does_not_converge():
    result = hs.solve(lambda x: x - 5, [0], method="peg", step_size=1e-9, max_iterations=100)
    assert result.status is hs.Status.MAX_ITERATIONS
    assert result.residual == pytest.approx(5)


@pytest.mark.parametrize("domain", [None, hs.Ball(2000), lambda x: x])
def test_step_below_rounding_level_stalls(domain):
    x0 = np.array([1000], "float32")
    result = hs.solve(lambda x: (x - 980) / 1000, x0, domain=domain, method="peg", step_size=1e-3)
    assert result.status is hs.Status.STALLED
    assert result.residual == pytest.approx(0.02)
    assert "step_size" in result.message


@pytest.mark.parametrize("start", [1e3, 1e9, 1e15])
def test_distant_start_does_not_loosen_threshold(start):
    result = hs.solve(lambda x: x**3 + x - 2, [start, -start])
    assert result.success
    assert_allclose(result.x, 1, rtol=1e-7)


@pytest.mark.parametrize("x0", [[0, 0], [1, 1]])
def test_tiny_solution_is_not_rounded_to_zero(x0):
    result = hs.solve_lcp([[2, 1], [1, 2]], [-3e-9, -3e-9], x0)
    assert result.success
    assert_allclose(result.x, 1e-9, rtol=1e-6)


@pytest.mark.parametrize("domain", [ORTHANT, hs.Simplex()])
def test_large_value_at_active_bound_does_not_loosen_threshold(domain):
    q = np.array([-0.7, -0.3, 1e12])
    for operator in hs.Affine(np.eye(3), q), lambda x: x + q:
        result = hs.solve(operator, np.zeros(3), domain=domain)
        assert result.success
        assert_allclose(result.x, [0.7, 0.3, 0], atol=1e-7)


@pytest.mark.parametrize("solution", [[1, 1], [1e-9, 1]])
def test_componentwise_criterion_rejects_badly_scaled_residual(solution):
    result = hs.solve(lambda x: [1e9, 1] * (x - solution), [2, 2])
    assert result.success
    assert_allclose(result.x, solution, rtol=1e-5)


DEGENERATE_SCALE_PROBLEMS = {
    "constant on a ball": (lambda x: [3, 4], [0, 0], hs.Ball(5), [-3, -4]),
    "constant on a simplex": (lambda x: [1e9 + 1, 1e9], [1, 0], hs.Simplex(), [0, 1]),
    "zero": (lambda x: 0 * x, [1, 2], None, [1, 2]),
    "unused entry": (lambda x: x * [0, 1, 3], [1, 1, 1], None, [1, 0, 0]),
    "flat root": (lambda x: (x - 1) ** 3, [10], None, [1]),
    "fair game": (
        lambda x: np.roll(x, 1) - np.roll(x, -1),
        [3e9, 0, 0],
        hs.Simplex(3e9),
        [1e9] * 3,
    ),
}


@pytest.mark.parametrize("name", DEGENERATE_SCALE_PROBLEMS)
def test_solution_with_degenerate_residual_scale_converges(name):
    operator, x0, domain, solution = DEGENERATE_SCALE_PROBLEMS[name]
    result = hs.solve(operator, x0, domain=domain)
    assert result.success
    assert_allclose(result.x, solution, rtol=1e-5, atol=1e-8)


UNSOLVABLE_PROBLEMS = {
    "constant": (lambda x: 0 * x + 1, [0, 0], None),
    "exp": (np.exp, [0], None),
    "exp from far": (np.exp, [30, 1], None),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), [300], None),
    "reciprocal": (lambda x: -1 / x, [1], hs.Box(1)),
    "parabola": (lambda x: x * x + 1, [3], None),
    "singular": (lambda x: x - x[::-1] - 1, [0, 0], ORTHANT),
    "singular from far": (lambda x: x - x[::-1] - 1, [1e9, 1e9], ORTHANT),
    "singular matrix": (hs.Affine([[1, -1], [-1, 1]], [-1, -1]), [0, 0], ORTHANT),
    "skew matrix": (hs.Affine([[0, 1], [-1, 0]], [-1, -1]), [0, 0], ORTHANT),
}


@pytest.mark.parametrize("name", UNSOLVABLE_PROBLEMS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_unsolvable_problem_terminates_before_limit(name, dtype):
    operator, x0, domain = UNSOLVABLE_PROBLEMS[name]
    result = hs.solve(operator, np.array(x0, dtype), domain=domain)
    expected = ["infeasible"] if isinstance(operator, hs.Affine) else ["diverged", "stalled"]
    assert str(result.status) in expected
    assert result.residual > result.threshold
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("start", [1, 3, 10])
def test_dirac_gan_asymptote_is_rejected(start):
    result = hs.solve(lambda z: evaluate_rotation(z) / (1 + np.exp(z[0] * z[1])), [start, start])
    assert result.success == (norm(result.x) < 1e-7)


def test_tolerance_below_rounding_level_stalls():
    M, q = build_monotone_affine(1, n=40)
    result = hs.solve_lcp(M.astype("float32"), q.astype("float32"), tol=1e-12)
    assert result.status is hs.Status.STALLED
    assert "float64" in result.message
    assert result.calls < 1000
    assert compute_lcp_residual(M, q, result.x) < 1e-5


def test_float32_values_set_default_tolerance():
    M, q = build_monotone_affine(1, n=40)
    result = hs.solve(lambda x: M.astype("float32") @ x.astype("float32") + 1, q)
    assert result.success
    assert result.x.dtype == np.float64


def test_atol_and_x_scale_loosen_threshold():
    problem = build_planted_problem("free", 0, side_length=8, condition=1e3, nonlinearity=0)
    strict = hs.solve(problem.operator, problem.x0)
    for option in {"atol": 1e-3}, {"x_scale": 1e5}:
        operator = RecordingOperator(problem.operator)
        loose = hs.solve(operator, problem.x0, **option)
        assert loose.success
        assert loose.calls == operator.calls < strict.calls
        assert hs.solve(problem.operator, problem.x0, warm_start=loose, **option).iterations == 0


@pytest.mark.parametrize("elasticity", [0.3, 0.5, 0.8])
@pytest.mark.parametrize("start", [0, 1e3])
def test_inactive_constraint_with_steep_start_converges(elasticity, start):
    def compute_margin(x):
        return 150 + 2e-6 * x.sum() - 250 * ((x + 1) / [5e6, 15e6]) ** (-1 / elasticity)

    cap = LinearConstraint([1, 0], ub=5e7)
    result = hs.solve(compute_margin, [start, start], domain=ORTHANT, constraints=cap)
    assert result.success
    assert_allclose(compute_margin(result.x), 0, atol=1e-4)
