"""Public and generated problems, with default settings."""

import json

import numpy as np
import pytest
from calls import SOLVERS, count_calls_to_target
from generators.families import FAMILIES, sample_hphard_data
from generators.quadratic_programs import read_program
from helpers import compute_lcp_residual
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.io import mmread
from scipy.optimize import LinearConstraint

import halfstep as hs
from halfstep.operators.incremental import build_incremental_affine


def test_l1_penalty_gives_soft_threshold():
    assert_allclose(hs.solve(lambda x: x - [3, -2, 0.5], [0, 0, 0], penalty=hs.L1(1)).x, [2, -1, 0])


@pytest.mark.parametrize(
    "name", ["boxes_stack", "capsules", "cps_4", "enum_fails", "mmc", "murty_6", "pang_perturbed"]
)
@pytest.mark.parametrize("operator_scale", [1e-9, 1, 1e9])
def test_public_lcps(data, name, operator_scale):
    reference = json.loads((data / "answers.json").read_text())["problems"][f"lcp/{name}/M.mtx"]
    M, q = (mmread(data / "lcp" / name / f"{part}.mtx", spmatrix=False) for part in "Mq")
    q = q.ravel()
    result = hs.solve_lcp(operator_scale * M, operator_scale * q)
    assert str(result.status) == ("converged" if reference["solution_exists"] else "infeasible")
    if result.success:
        assert compute_lcp_residual(M, q, result.x) <= 2e-8 * norm(q)
    if "qp_objective" in reference:
        assert result.x @ (M @ result.x / 2 + q) == pytest.approx(
            reference["qp_objective"], rel=1e-7
        )


PROGRAMS = [
    "AUG3DCQP.mat",
    "CVXQP1_S.mat",
    "DTOC3.mat",
    "DUAL1.mat",
    "HS118.mat",
    "MOSARQP2.mat",
    "QPCBLEND.mat",
    "QPCSTAIR.mat",
    "QSCSD6.mat",
    "afiro.mps",
    "blend.mps",
    "boeing2.mps",
    "capri.mps",
    "fit1p.mps",
    "sc50a.mps",
    "sctap1.mps",
]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("bounds_form", ["rows", "domain"])
def test_public_quadratic_and_linear_programs(data, name, bounds_form):
    reference = json.loads((data / "answers.json").read_text())["problems"][f"qp/{name}"]
    P, q, r, A, lower, upper = read_program(data / "qp" / name)
    n, domain = len(q), None
    if bounds_form == "domain":
        domain, A, lower, upper = hs.Box(lower[-n:], upper[-n:]), A[:-n], lower[:-n], upper[:-n]
    constraint = LinearConstraint(A, lower, upper)
    result = hs.solve(hs.Affine(P, q), np.zeros(n), domain=domain, constraints=constraint, tol=1e-9)
    x = result.x
    assert result.success
    assert x @ (P @ x / 2 + q) + r == pytest.approx(reference["optimal_objective"], rel=1e-6)
    assert_allclose(A @ x, np.clip(A @ x, lower, upper), atol=1e-7 * max(1, abs(x).max()))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(6))
def test_degenerate_badly_scaled_lcp_is_polished_by_factorization(form, seed):
    rng, n = np.random.default_rng(seed), 200
    factor, skew = (
        sparse.random_array((n, k), density=0.02, rng=rng).toarray() for k in (n // 2, n)
    )
    scales = 10 ** rng.uniform(-2, 2, n)
    M = scales[:, None] * (factor @ factor.T + seed % 2 * (skew - skew.T)) * scales
    lower, upper = rng.choice([-np.inf, -1, 0], n) / scales, rng.choice([0, 1, np.inf], n) / scales
    u = rng.normal(size=n).round() / scales
    x = np.clip(u, lower, upper)
    q = (x - u) * scales**2 - M @ x
    result = hs.solve(hs.Affine(form(M), q), np.zeros(n), domain=hs.Box(lower, upper))
    assert result.success
    assert result.calls < 1000
    assert norm(result.x - np.clip(result.x - M @ result.x - q, lower, upper)) <= 1e-8 * norm(q)


def test_polishing_respects_max_calls_in_every_library(library):
    M = np.diag(np.geomspace(1e-7, 1, 200))
    q = -M @ np.linspace(-1, 1, 200)
    result = hs.solve_lcp(library.array(M), library.array(q))
    assert result.success
    assert_allclose(result.x, np.linspace(-1, 1, 200).clip(0), atol=1e-5)
    for max_calls in range(result.calls - 40, result.calls, 7):
        assert (
            hs.solve_lcp(library.array(M), library.array(q), max_calls=max_calls).calls <= max_calls
        )


@pytest.mark.parametrize("operator_scale", [1e-60, 1e-30, 1, 1e30, 1e60])
def test_dense_lcp_residual_uses_exact_matvec(operator_scale):
    M, q = (operator_scale * array for array in sample_hphard_data(np.random.default_rng(0), 600))
    result = hs.solve_lcp(M, q, tol=1e-12)
    value = M @ result.x + q
    assert result.success
    assert result.calls < 200
    assert result.residual == pytest.approx(norm(value[(result.x > 0) | (value < 0)]), rel=1e-6)


def test_incremental_matvec_error_is_small_relative_to_step():
    rng = np.random.default_rng(0)
    M, q = sample_hphard_data(rng, 600)
    operator, x = build_incremental_affine(M, q), np.ones(600)
    for step_norm in np.geomspace(1, 1e-10, 200):
        displacement = step_norm * rng.normal(size=600)
        x = x + displacement
        assert norm(operator(x) - M @ x - q) <= 1e-3 * norm(M @ displacement)


MAX_CALL_COUNTS = 300, 150, 150, 250, 350, 400, 600, 4000, 250, 120, 200


@pytest.mark.parametrize(("name", "max_calls"), list(zip(FAMILIES, MAX_CALL_COUNTS, strict=True)))
def test_call_counts_on_benchmark_families(name, max_calls):
    assert (
        count_calls_to_target(SOLVERS["halfstep"], FAMILIES[name](np.random.default_rng(0)))
        <= max_calls
    )


def test_unsorted_sparse_matrix_is_not_changed():
    size = 200
    laplacian = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    M = laplacian.tocsr() @ sparse.eye_array(size, format="csr")
    assert not M.has_sorted_indices
    M.data.flags.writeable = M.indices.flags.writeable = False
    result = hs.solve_lcp(M, -(laplacian @ np.ones(size)))
    assert_allclose(result.x, 1, rtol=1e-8)
