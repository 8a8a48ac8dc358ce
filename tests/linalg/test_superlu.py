"""Matrices on which SuperLU corrupts memory must not reach it."""

import numpy as np
import pytest
from scipy import sparse

from halfstep.linalg.sparse_solvers import run_superlu


@pytest.mark.parametrize("stores_zeros", [False, True])
def test_structurally_singular_matrix_is_rejected_without_factorization(stores_zeros, monkeypatch):
    monkeypatch.setattr("scipy.sparse.linalg.splu", lambda *_, **__: pytest.fail("splu was called"))
    matrix = sparse.csc_array(np.ones((4, 4)))
    matrix.data[matrix.indices > 0] = 0
    if not stores_zeros:
        matrix.eliminate_zeros()
    assert run_superlu(matrix, "COLAMD", 1.0) is None


def test_nonsingular_matrix_with_a_zero_diagonal_is_factorized():
    factors = run_superlu(sparse.csc_array([[0.0, 2], [4, 0]]), "COLAMD", 1.0)
    np.testing.assert_array_equal(factors.solve(np.array([2.0, 8])), [2, 1])
