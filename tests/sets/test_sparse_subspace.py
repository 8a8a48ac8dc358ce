import pickle

import numpy as np
import pytest
from scipy import sparse

import halfstep as hs

SIZE = 400
DIFFERENCES = sparse.diags_array([1.0, -1], offsets=[0, 1], shape=(SIZE - 1, SIZE), format="csr")
PAIRS = DIFFERENCES[::2]
MATRICES = {
    "chain": DIFFERENCES,
    "redundant": sparse.vstack([PAIRS, 1e6 * PAIRS, np.ones((1, SIZE)), np.zeros((1, SIZE))]),
    "dense column": sparse.hstack([PAIRS[:, :-1], np.ones((SIZE // 2, 1))]),
}


@pytest.mark.parametrize("name", MATRICES)
def test_sparse_projection_matches_the_dense_one(name):
    A, (point, target) = MATRICES[name], np.random.default_rng(0).normal(size=(2, SIZE))
    subspace = pickle.loads(pickle.dumps(hs.AffineSubspace(A, A @ point)))
    assert sparse.issparse(subspace.A)
    expected = hs.AffineSubspace(A.toarray(), A @ point).prox(target)
    np.testing.assert_allclose(subspace.prox(target), expected, atol=1e-11)


def test_large_subspace_in_a_solve():
    A = sparse.kron(sparse.eye_array(10_000), [[1.0, -1]])
    target = np.random.default_rng(0).normal(size=(10_000, 2))
    result = hs.solve(lambda x: x - target, 0 * target, domain=hs.AffineSubspace(A, 0))
    assert result.success
    np.testing.assert_allclose(result.x, (target + target[:, ::-1]) / 2, atol=1e-7)


def test_inconsistent_rows_are_rejected():
    with pytest.raises(ValueError, match="the affine subspace is empty"):
        hs.AffineSubspace(sparse.vstack([PAIRS, PAIRS]), np.arange(SIZE) == 0)


def test_ill_conditioned_rows_are_projected_accurately():
    first, second = sparse.eye_array(SIZE, format="csr")[:200], sparse.eye_array(1, SIZE, k=300)
    subspace = hs.AffineSubspace(sparse.vstack([first, first[[0]] + 1e-9 * second]), 0)
    assert abs(subspace.prox(np.ones(SIZE))[300]) < 1e-6


def test_polyhedron_with_many_columns_forms_no_square_matrix():
    projection = hs.Polyhedron(np.ones(15_000), 1, lower=0).prox(np.arange(15_000.0))
    np.testing.assert_allclose(projection, np.arange(15_000) == 14_999, atol=1e-9)
