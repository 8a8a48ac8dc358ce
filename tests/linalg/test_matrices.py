import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from halfstep import linalg

MATRIX = np.array([[1.0, 2.0], [-2.0, 0.0]])


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, aslinearoperator])
def test_add_diagonal_leaves_input_unchanged(convert):
    matrix = convert(MATRIX)
    shifted = linalg.add_diagonal(matrix, np.array([1.0, 3.0]))
    np.testing.assert_array_equal(shifted @ np.ones(2), [4, 1])
    np.testing.assert_array_equal(matrix @ np.ones(2), [3, -2])


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_symmetric_scaling_applies_to_rows_and_columns(convert):
    scaled = linalg.scale_symmetrically(convert(MATRIX), np.array([2.0, 3.0]))
    np.testing.assert_array_equal(scaled @ np.eye(2), [[4, 12], [-12, 0]])


def test_only_large_low_density_matrix_stays_sparse():
    assert linalg.is_sparse(linalg.select_storage(sparse.eye_array(200)))
    assert not linalg.is_sparse(linalg.select_storage(sparse.eye_array(20)))
    assert not linalg.is_sparse(linalg.select_storage(sparse.csr_array(np.ones((200, 200)))))


def test_indefiniteness_ignores_skew_part():
    assert not linalg.is_indefinite(MATRIX, np.ones(2))
    assert linalg.is_indefinite(-MATRIX, np.ones(2))
