import numpy as np
import pytest
from scipy import sparse

from halfstep.linalg.coloring import color_pattern
from halfstep.linalg.pattern_detection import detect_pattern, is_probably_dense


def build_tridiagonal(size):
    return sparse.diags_array([1.0, 1, 1], offsets=[-1, 0, 1], shape=(size, size), format="lil")


def build_row_finder(matrix, masks):
    def find_rows(mask):
        masks.append(mask)
        return abs(matrix) @ mask != 0

    return find_rows


@pytest.mark.parametrize("seed", range(3))
def test_columns_of_one_color_share_no_row(seed):
    pattern = sparse.random_array((300, 300), density=0.02, rng=seed, format="csr")
    coloring = color_pattern(pattern)
    for is_in_color, entries in coloring.iterate_colors():
        row_counts = (pattern != 0) @ is_in_color.astype(int)
        assert row_counts.max() == 1
        assert row_counts.sum() == len(entries)


def test_dense_rows_and_columns_add_few_colors():
    matrix = build_tridiagonal(500)
    assert color_pattern(matrix).color_count == 3
    matrix[[7, 499], :], matrix[:, 499] = 1, 1
    coloring = color_pattern(matrix)
    assert coloring.dense_rows.tolist() == [7, 499]
    assert coloring.color_count == 4


@pytest.mark.parametrize("size", [1, 5, 1000, 1025])
def test_detection_is_exact_with_logarithmically_many_products(size):
    matrix, masks = sparse.csr_array(np.triu(np.tri(size, k=1), -1)), []
    pattern = detect_pattern(build_row_finder(matrix, masks), np.ones(size, bool), np.inf)
    assert (pattern != (matrix != 0)).nnz == 0
    assert len(masks) <= 50


def test_detection_covers_a_dense_row_cheaply():
    matrix, masks = build_tridiagonal(3000), []
    matrix[5, :] = 1
    pattern = detect_pattern(build_row_finder(matrix.tocsr(), masks), np.ones(3000, bool), np.inf)
    assert (pattern != (matrix != 0)).nnz == 0
    assert len(masks) <= 150


def test_detection_gives_up_on_a_dense_matrix():
    find_rows = build_row_finder(np.ones((200, 200)), masks := [])
    assert is_probably_dense(find_rows, 200)
    assert detect_pattern(find_rows, np.ones(200, bool), 100) is None
    assert len(masks) <= 103
