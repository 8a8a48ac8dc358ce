import math

import numpy as np
import pytest
from scipy import sparse

from halfstep.linalg import DenseLU, SparseLU, cost_model, factorize_matrix, select_linear_solver
from halfstep.linalg.fill_in import estimate_sparse_lu_cost

STORAGE_FORMATS = [np.array, sparse.csr_array]


def build_tridiagonal(size):
    return sparse.diags_array([-1.5, 3.0, -0.5], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


@pytest.mark.parametrize("convert", STORAGE_FORMATS)
@pytest.mark.parametrize("size", [5, 100])
def test_factorization_solves_nonsymmetric_system_for_several_rhs(size, convert):
    matrix = build_tridiagonal(size).toarray()
    solve = factorize_matrix(convert(matrix))
    for expected in np.random.default_rng(0).normal(size=(2, size)):
        np.testing.assert_allclose(solve(matrix @ expected), expected, atol=1e-12)


@pytest.mark.parametrize("convert", STORAGE_FORMATS)
@pytest.mark.parametrize("size", [5, 100])
def test_singular_matrix_gives_nan(size, convert):
    solve = factorize_matrix(convert(np.diag(np.arange(size, dtype=float))))
    assert np.isnan(solve(np.ones(size))).all()


def test_solver_selection_follows_storage():
    assert isinstance(select_linear_solver(np.eye(3)), DenseLU)
    assert isinstance(select_linear_solver(build_tridiagonal(3)), SparseLU)


def test_sparse_cost_detects_permuted_band():
    permutation = np.random.default_rng(0).permutation(2000)
    matrix = build_tridiagonal(2000)[permutation][:, permutation]
    assert estimate_sparse_lu_cost(matrix).fill_count < 2 * 2000
    assert SparseLU().estimate_cost(matrix) < DenseLU().estimate_cost(matrix.toarray()) / 10
    assert SparseLU(max_fill_count=100).estimate_cost(matrix) == math.inf


def test_sparse_cost_confines_fill_to_schur_complement():
    A = sparse.random_array((50, 3000), density=0.05, rng=0)
    matrix = sparse.block_array([[None, A.T], [-A, None]], format="csr")
    assert estimate_sparse_lu_cost(matrix).fill_count <= 50 * 3050


def test_step_cost_increases_with_stored_entries():
    matrices = build_tridiagonal(1000), None, np.eye(1000)
    banded, unknown, dense = (cost_model.estimate_step_seconds(1000, M) for M in matrices)
    assert banded < unknown < dense
