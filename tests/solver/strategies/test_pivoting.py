"""Lemke's method as a strategy of the default method."""

import numpy as np
import pytest
from helpers import compute_lcp_residual
from scipy import sparse

import halfstep as hs


def draw_copositive_lcp(size, seed):
    """Positive entries make M strictly copositive, so a solution exists. M is not monotone."""
    rng = np.random.default_rng(seed)
    return rng.random((size, size)) ** 3 + 0.01, rng.normal(size=size)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_exponent", [0, 4])
def test_copositive_lcps_are_solved_in_any_scaling(convert, max_exponent):
    for seed in range(8):
        M, q = draw_copositive_lcp(15, seed)
        rows, columns = 10 ** np.random.default_rng(seed).uniform(
            -max_exponent, max_exponent, (2, 15)
        )
        result = hs.solve_lcp(convert(rows[:, None] * M * columns), rows * q)
        assert result.success
        assert result.calls < 20
        assert compute_lcp_residual(M, q, columns * result.x) < 1e-10


def test_copositive_lcp_is_solved_from_any_start():
    M, q = draw_copositive_lcp(30, 1)
    result = hs.solve_lcp(M, q, np.ones(30))
    assert result.success
    assert compute_lcp_residual(M, q, result.x) < 1e-7


def test_start_selects_solution():
    M, q = np.array([[1.0, 2], [2, 1]]), -np.ones(2)
    for expected in np.eye(2):
        np.testing.assert_allclose(hs.solve_lcp(M, q, 0.9 * expected).x, expected, atol=1e-7)


def test_pivots_count_against_max_iterations():
    M, q = np.diag(np.arange(1.0, 21)), -np.ones(20)
    assert hs.solve_lcp(M, q).iterations == 21
    assert hs.solve_lcp(M, q, max_iterations=3).status == hs.Status.MAX_ITERATIONS
