"""`constraints=`: solutions, multipliers, scaling, and sets that are empty or not convex."""

import numpy as np
import pytest
from helpers import RecordingOperator, build_monotone_affine
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, isotonic_regression

import halfstep as hs

TARGET = np.array([2.0, 1.0])
DISC_SOLUTION, DISC_MULTIPLIER = TARGET / 5**0.5, (5**0.5 - 1) / 2


def subtract_target(x):
    return x - TARGET


def build_disc_constraint(radius=1.0, **options):
    return NonlinearConstraint(lambda x: x @ x, -np.inf, radius, **options)


@pytest.mark.parametrize("is_sum", [False, True])
@pytest.mark.parametrize("constraints", [None, LinearConstraint([1, 1], ub=1.3)])
def test_float32_values_select_float32_tolerance(is_sum, constraints):
    def evaluate_operator(x, *_):
        return np.float32(0.7) * x.astype("float32") - np.float32([1.3, 0.9])

    operator = hs.FiniteSum(evaluate_operator, 3) if is_sum else evaluate_operator
    result = hs.solve(operator, np.zeros(2), constraints=constraints, max_calls=1000)
    expected = np.array([1.3, 0.9]) / 0.7
    assert result.success
    assert result.threshold > 1e-6
    assert_allclose(result.x, expected - bool(constraints) * (expected.mean() - 0.65), 1e-4)


@pytest.mark.parametrize(
    ("lb", "ub", "x", "multiplier"),
    [(-np.inf, 1, [1, 0], 1), (5, 9, [3, 2], -1), (7, 7, [4, 3], -2), (0, 4, [2, 1], 0)],
)
def test_multiplier_is_positive_at_upper_bound(lb, ub, x, multiplier):
    free = LinearConstraint(np.eye(2))
    result = hs.solve(subtract_target, [0, 0], constraints=[free, LinearConstraint([1, 1], lb, ub)])
    assert result.success
    assert_allclose([*result.x, *result.multipliers[1]], [*x, multiplier], atol=1e-7)
    assert result.multipliers[0].tolist() == [0, 0]


@pytest.mark.parametrize("form", ["function", "jacobian", "affine", "sparse"])
def test_solution_satisfies_kkt_conditions(form):
    (M, q), rng = build_monotone_affine(1, n=12), np.random.default_rng(1)
    A, lb, ub = rng.normal(size=(9, 12)), -rng.random(9), rng.random(9)
    lb[:2] = ub[:2] = 0
    convert = sparse.csr_array if form == "sparse" else np.array
    operator = RecordingOperator(lambda x: M @ x + 5 * q)
    result = hs.solve(
        hs.Affine(convert(M), 5 * q) if form in ("affine", "sparse") else operator,
        np.ones(12),
        domain=hs.Box(-1, 1),
        constraints=LinearConstraint(convert(A), lb, ub),
        jacobian=(lambda x: M) if form == "jacobian" else None,
        tol=1e-11,
    )
    x, (y,) = result.x, result.multipliers
    assert result.success
    assert_allclose(np.clip(x - (M @ x + 5 * q + y @ A), -1, 1), x, atol=1e-9)
    assert_allclose(np.clip(A @ x + y, lb, ub), A @ x, atol=1e-9)
    assert form != "function" or result.calls == operator.calls


@pytest.mark.parametrize("jac", ["2-point", lambda x: 2 * x], ids=["automatic", "given"])
def test_convex_inequality_in_every_library(library, jac):
    target = library.array(TARGET)
    result = hs.solve(lambda x: x - target, 0 * target, constraints=build_disc_constraint(jac=jac))
    assert result.success
    assert type(result.multipliers[0]) is type(target)
    assert_allclose(
        [*result.x, *result.multipliers[0]], [*DISC_SOLUTION, DISC_MULTIPLIER], rtol=1e-7
    )


def test_large_sparse_constraint_in_every_library(library):
    n = 400
    data = np.linspace(0, 40, n) + np.random.default_rng(0).normal(size=n)
    nondecreasing = LinearConstraint(
        sparse.diags_array([-1.0, 1], offsets=[0, 1], shape=(n - 1, n)), 0
    )
    target = library.array(data)
    result = hs.solve(lambda x: x - target, 0 * target, constraints=nondecreasing)
    assert result.success
    assert_allclose(result.x, isotonic_regression(data).x, atol=1e-5)


@pytest.mark.parametrize("x_magnitude", [1e-9, 1e9])
@pytest.mark.parametrize(
    ("operator_scale", "row_scale"), [(1e-9, 1), (1, 1e-9), (1e9, 1e-9), (1e-9, 1e9)]
)
def test_solution_is_scale_invariant(x_magnitude, operator_scale, row_scale):
    def solve_scaled(*constraints):
        operator = RecordingOperator(lambda x: operator_scale * subtract_target(x / x_magnitude))
        result = hs.solve(operator, [0, 0], domain=hs.NonNegative(), constraints=constraints)
        assert result.calls >= operator.calls
        return result

    line = np.full(2, row_scale / x_magnitude)
    circle = NonlinearConstraint(lambda x: row_scale * (x @ x) / x_magnitude**2, -np.inf, row_scale)
    for constraint, expected in (
        (LinearConstraint(line, ub=2 * row_scale), [1.5, 0.5, 0.5]),
        (
            circle,
            [*DISC_SOLUTION, DISC_MULTIPLIER],
        ),
    ):
        result = solve_scaled(constraint)
        assert result.success
        multiplier = result.multipliers[0] * row_scale / (operator_scale * x_magnitude)
        assert_allclose([*result.x / x_magnitude, *multiplier], expected, rtol=1e-6)
    assert solve_scaled(LinearConstraint(line, ub=-row_scale)).status is hs.Status.INFEASIBLE


@pytest.mark.parametrize(
    "options",
    [
        {"constraints": LinearConstraint([[1, 1], [2, 2]], [1, 2.001], [1, 2.001])},
        {"constraints": LinearConstraint([0, 0], ub=-1)},
        {"constraints": LinearConstraint([1, 1], lb=2), "domain": hs.Simplex()},
        {
            "constraints": [build_disc_constraint(), LinearConstraint([1, 1], lb=3)],
            "penalty": hs.L1(0.1),
        },
        {"constraints": build_disc_constraint(-1)},
    ],
)
def test_empty_feasible_set_is_reported_infeasible(options):
    result = hs.solve(subtract_target, [0, 0], **options)
    assert result.status is hs.Status.INFEASIBLE
    assert not result.success


def test_nonconvex_constraint_gives_no_false_status():
    outside = NonlinearConstraint(lambda x: x @ x, 1, np.inf, jac=lambda x: 2 * x)
    result = hs.solve(lambda x: x, [0, 0], constraints=outside, max_iterations=1000)
    assert result.status is not hs.Status.INFEASIBLE
    assert not result.success or result.x @ result.x > 1 - 1e-7


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (NonlinearConstraint(np.sum, 1, 1), [1, 0]),
        (NonlinearConstraint(lambda x: x @ x, 0, 1), DISC_SOLUTION),
        (NonlinearConstraint(lambda x: [-x @ x, x[0]], -1, np.inf), DISC_SOLUTION),
        (LinearConstraint([[1, 1], [2, 2]], [1, 2], [1, 2]), [1, 0]),
    ],
)
def test_equivalent_formulations_of_convex_set(constraint, expected):
    result = hs.solve(subtract_target, [0, 0], constraints=constraint)
    assert result.success
    assert_allclose(result.x, expected, atol=1e-7)


def test_zero_solution_converges():
    cone = LinearConstraint([[1, 0.3], [0.2, 1]], lb=0)
    result = hs.solve(lambda x: x + TARGET, [1, 1], constraints=cone)
    assert result.success
    assert_allclose(result.x, 0, atol=1e-8)
    assert_allclose(-result.multipliers[0] @ cone.A, TARGET, rtol=1e-7)


@pytest.mark.parametrize("row_scale", [1, 1e9])
def test_warm_start_restores_multipliers(row_scale):
    line, iterates = LinearConstraint([row_scale, row_scale], lb=5 * row_scale), []
    first = hs.solve(
        subtract_target, [0, 0], constraints=line, callback=lambda step: iterates.append(step.x)
    )
    restarted = hs.solve(subtract_target, [0, 0], constraints=line, warm_start=first)
    assert (restarted.success, restarted.iterations, iterates[-1].shape) == (True, 0, (2,))
    assert_allclose(restarted.multipliers[0], -1 / row_scale, rtol=1e-7)


@pytest.mark.parametrize(
    ("constraint", "error", "message"),
    [
        (NonlinearConstraint(lambda x: x @ x, 1, 1), ValueError, "row 0.*nonlinear equality"),
        (LinearConstraint([1, 1], 2, 1), ValueError, "row 0.*lb=2.0 and ub=1.0"),
        (LinearConstraint([1, 1, 1], 0), ValueError, r"shape \(1, 3\).*2 entries"),
        (LinearConstraint([1, np.nan], 0), ValueError, "NaN"),
        (LinearConstraint([1, 1], 0, keep_feasible=True), ValueError, "Polyhedron"),
        (NonlinearConstraint(np.exp, 0, [1, 2, 3]), ValueError, "2 rows, but 3"),
        (
            build_disc_constraint(0.5, jac=lambda x: np.ones(3)),
            ValueError,
            r"jac must return shape \(1, 2\)",
        ),
        (Bounds(0, 1), TypeError, "domain="),
        ({"type": "ineq", "fun": np.sum}, TypeError, "LinearConstraint"),
    ],
)
def test_invalid_constraint_raises_with_cause(constraint, error, message):
    with pytest.raises(error, match=message):
        hs.solve(subtract_target, [0, 0], constraints=constraint)
