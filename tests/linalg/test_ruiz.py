import numpy as np
import pytest
from scipy import sparse

from halfstep.linalg import compute_ruiz_scaling, run_ruiz_iteration, scale_symmetrically


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_ruiz_scaling_equilibrates_badly_scaled_matrix(convert):
    matrix = scale_symmetrically(np.eye(20) + 0.1, np.logspace(-4, 4, 20))
    scaling = compute_ruiz_scaling(convert(matrix), np.arange(20))
    row_norms = np.linalg.norm(scale_symmetrically(matrix, scaling), axis=1)
    assert ((row_norms > 0.5) & (row_norms < 2)).all()


def test_ruiz_scaling_is_constant_within_blocks_and_finite_on_zero_rows():
    scaling = compute_ruiz_scaling(np.diag([1.0, 100.0, 1e4, 0.0]), np.array([0, 0, 1, 2]))
    assert scaling[0] == scaling[1] > scaling[2] == scaling[3] > 0


@pytest.mark.parametrize(("is_equilibrated", "expected_pass_count"), [(True, 1), (False, 3)])
def test_ruiz_iteration_stops_at_criterion_or_pass_limit(is_equilibrated, expected_pass_count):
    weights = run_ruiz_iteration(lambda _: np.full(2, 2.0), 2, 3, lambda _: is_equilibrated)
    np.testing.assert_array_equal(weights, 0.5**expected_pass_count)
