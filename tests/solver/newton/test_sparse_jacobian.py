import numpy as np
import pytest
from generators.sparse_models import build_ramsey_model
from scipy import sparse
from scipy.optimize import LinearConstraint
from scipy.sparse.linalg import spsolve

import halfstep as hs
from halfstep.solver.building import ProblemStatement, build_problem, compile_problem
from halfstep.solver.counter import CallCounter
from halfstep.solver.newton.jacobian import JacobianEvaluator

SIZE = 400
LAPLACIAN = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(SIZE, SIZE), format="csr")
SOLUTION = 1 + np.sin(np.arange(SIZE) / 50) / 2
WEIGHTS = np.random.default_rng(0).uniform(0.5, 2, SIZE)


def evaluate_chain(x, xp=np):
    """Return the Laplacian of x plus a small cubic term."""
    zero = 0 * x[:1]
    return 2 * x - xp.concat([x[1:], zero]) - xp.concat([zero, x[:-1]]) + 1e-4 * x**3


def evaluate_bordered_chain(x, xp=np):
    """The last row is dense and nonlinear."""
    return xp.concat([evaluate_chain(x, xp)[:-1], (xp.asarray(WEIGHTS) * x**2).sum()[None]])


def compute_bordered_jacobian(x):
    chain = LAPLACIAN + sparse.diags_array(3e-4 * x**2)
    return sparse.vstack([chain[:-1], sparse.csr_array(2 * WEIGHTS * x[None])], format="csr")


def compute_jacobian(operator, x, **fields):
    """Return the Jacobian at x, and the calls that it took."""
    problem = compile_problem(build_problem(ProblemStatement(operator, x, **fields), CallCounter()))
    x = np.asarray(x)
    value = problem.get_float64_functions().operator(x)
    return JacobianEvaluator(problem).compute_matrix(
        x, value, np.ones(len(x))
    ), problem.counter.calls


@pytest.mark.parametrize(
    ("pattern", "max_calls"),
    [
        (LAPLACIAN, 5),
        (LAPLACIAN.toarray() != 0, 5),
        (0 * LAPLACIAN, 5),
        (None, 50),
        (sparse.eye_array(SIZE), 50),
        (np.zeros((SIZE, SIZE)), 50),
    ],
    ids=["sparse", "boolean", "stored zeros", "detected", "incomplete", "empty"],
)
def test_jacobian_is_right_for_any_pattern(pattern, max_calls):
    J, call_count = compute_jacobian(evaluate_chain, SOLUTION, jac_sparsity=pattern)
    assert abs(J - LAPLACIAN - sparse.diags_array(3e-4 * SOLUTION**2)).max() < 1e-7
    assert call_count <= max_calls


def test_dense_row_by_differences_gives_the_newton_step():
    expected = compute_bordered_jacobian(SOLUTION)
    J, call_count = compute_jacobian(evaluate_bordered_chain, SOLUTION, jac_sparsity=expected)
    value = evaluate_bordered_chain(SOLUTION)
    np.testing.assert_allclose(spsolve(J, value), spsolve(expected, value), rtol=1e-3, atol=1e-4)
    assert call_count <= 12


@pytest.mark.parametrize("library", ["torch", "jax"], indirect=True)
def test_autodiff_gives_dense_rows_and_repairs_the_pattern(library):
    xp = library.xp
    pattern = sparse.eye_array(SIZE, format="lil")
    pattern[-1, :] = 1
    J, call_count = compute_jacobian(
        lambda x: evaluate_bordered_chain(x, xp), xp.asarray(SOLUTION), jac_sparsity=pattern
    )
    assert abs(J - compute_bordered_jacobian(SOLUTION)).max() < 1e-12
    assert call_count <= 60


def test_steps_suit_entries_of_very_different_sizes():
    x = np.logspace(-9, 3, SIZE)
    J, _ = compute_jacobian(lambda x: x**-0.5, x, domain=hs.Box(1e-12))
    np.testing.assert_allclose(J.diagonal(), -0.5 * x**-1.5, rtol=1e-3)


def test_ramsey_jacobian_matches_the_analytic_one():
    model = build_ramsey_model(60)
    J, call_count = compute_jacobian(model.operator, model.x0, domain=hs.Box(model.lower))
    expected = model.jacobian(model.x0)
    assert (abs(J - expected) @ model.x0 <= 1e-3 * (abs(expected) @ model.x0)).all()
    assert call_count < len(model.x0)


@pytest.mark.parametrize("pattern", [None, LAPLACIAN, sparse.eye_array(SIZE)])
def test_wrong_pattern_does_not_hide_a_soft_mode(pattern):
    """The start's residual is below the threshold, and only the off-diagonal entries show why."""
    offset = LAPLACIAN @ SOLUTION
    x0 = SOLUTION + 0.01 * np.sin(np.pi * np.arange(1, SIZE + 1) / (SIZE + 1))
    result = hs.solve(lambda x: LAPLACIAN @ x - offset, x0, jac_sparsity=pattern, tol=1e-6)
    assert result.success
    np.testing.assert_allclose(result.x, SOLUTION, rtol=1e-3)


@pytest.mark.parametrize("size", [1000, 5000])
def test_pattern_that_omits_a_dense_term_is_discarded_early(size):
    matrix = sparse.diags_array([-60.0, 100.5, -40.0], offsets=[-1, 0, 1], shape=(size, size))
    offset = np.random.default_rng(0).normal(size=size)

    def evaluate_operator(x):
        return matrix @ x + x**3 + x.mean() - offset

    result = hs.solve(
        evaluate_operator, np.zeros(size), domain=hs.NonNegative(), jac_sparsity=matrix
    )
    assert result.success
    assert abs(np.minimum(result.x, evaluate_operator(result.x))).max() < 1e-6
    assert result.calls < 2000


def test_dependence_that_appears_after_detection_is_found():
    def evaluate_operator(x):
        return evaluate_chain(x) + 0.5 * np.maximum(x - 1, 0) - 0.5 * np.maximum(x[::-1] - 1, 0)

    offset = evaluate_operator(SOLUTION)
    result = hs.solve(lambda x: evaluate_operator(x) - offset, np.zeros(SIZE))
    assert result.success
    np.testing.assert_allclose(result.x, SOLUTION, rtol=1e-5)


def test_pattern_extends_to_constraints():
    offset = evaluate_chain(SOLUTION) + 0.01 * WEIGHTS
    result = hs.solve(
        lambda x: evaluate_chain(x) - offset,
        np.zeros(SIZE),
        constraints=LinearConstraint(WEIGHTS, ub=WEIGHTS @ SOLUTION),
        jac_sparsity=LAPLACIAN,
    )
    assert result.success
    np.testing.assert_allclose(result.x, SOLUTION, rtol=1e-5)
    assert result.calls < SIZE


def test_pattern_of_the_wrong_shape_is_rejected():
    with pytest.raises(ValueError, match=r"jac_sparsity must have shape \(2, 2\), got \(3, 3\)"):
        hs.solve(lambda x: x, np.ones(2), jac_sparsity=np.eye(3))


@pytest.mark.parametrize(("slope", "expected"), [(1, True), (-1, False), (0, None)])
def test_check_regular_takes_a_pattern(slope, expected):
    x, slopes = np.zeros(3001), np.r_[slope, np.full(3000, 2 * abs(slope))]
    pattern = sparse.eye_array(len(x))
    verdict = hs.analysis.check_regular(lambda x: slopes * x + x**3, x, jac_sparsity=pattern)
    assert verdict.holds is expected


def test_pattern_does_not_prevent_success_on_a_set_that_couples_entries():
    """The differences leave their axes, and the problem is too large for a dense Jacobian."""
    size = 4400
    matrix = sparse.diags_array([-1, 2.003, -1], offsets=[-1, 0, 1], shape=(size, size))
    offset = matrix @ np.sin(np.arange(size) / 30)

    def evaluate_operator(x):
        return (matrix @ x.ravel() - offset).reshape(-1, 2)

    x0, discs = np.zeros((size // 2, 2)), hs.Ball(1, axis=1)
    result = hs.solve(evaluate_operator, x0, domain=discs, jac_sparsity=matrix)
    assert result.success
    moved = result.x - evaluate_operator(result.x)
    projected = moved / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), 1)
    np.testing.assert_allclose(result.x, projected, atol=1e-7)
