"""The reference solutions and error measures of benchmarks/false_success.py."""

from fractions import Fraction

import numpy as np
import pytest
from generators.cases import FAMILIES, build_case, select_seeds
from generators.generated_problem import Variant
from generators.planted_sets import ALL_SETS
from numpy.testing import assert_allclose, assert_array_equal
from reference.box_lcp import solve_box_lcp
from reference.equilibria import enumerate_equilibria, solve_zero_sum_game
from reference.forward_error import compute_lcp_error, compute_point_error, compute_subspace_error
from scipy.linalg import pascal


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "no-solution"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounded_solution_is_accepted_and_perturbed_solution_is_rejected(family, dtype):
    rng, rejections = np.random.default_rng(0), []
    for seed in select_seeds(0, 20, family):
        _, _, variant, problem = build_case(seed, dtype=dtype)
        x = variant.round_to_dtype(problem.solution)
        assert problem.compute_error(x) <= 100 * np.finfo(dtype).eps
        perturbed = x + 10 * variant.max_error * abs(x).max() * rng.normal(size=len(x))
        rejections.append(problem.compute_error(perturbed) > variant.max_error)
    assert np.mean(rejections) >= 0.9  # the others are 0, or have a large solution set


def test_zero_size_is_independent_of_other_entries():
    variant, solution = Variant(), np.array([1e8, 0.05, 0])
    zero_sizes = variant.compute_zero_sizes([1e8, 0.05, 1])
    assert compute_point_error(np.array([1e8, 0.0499, 0]), solution, zero_sizes) > variant.max_error
    assert compute_point_error(np.array([1e8, 0.05, 1e-12]), solution, zero_sizes) < 1e-7


def test_box_lcp_is_solved_exactly_at_condition_number_1e16():
    M, source = pascal(16).astype(float), np.arange(16.0) % 5 - 2
    expected = source.clip(-1, 1.5)
    q = expected - source - M @ expected  # exact: half-integers below 2**53
    actual = solve_box_lcp(M, q, np.full(16, -1), np.full(16, 1.5), np.zeros(16))
    assert_allclose(actual, expected, rtol=0, atol=1e-80)


def test_box_lcp_solution_is_that_of_stored_data():
    M, q = np.array([[1, 1], [1, 1 + 1e-12]]), np.array([-2, -2 - 3e-12])
    expected = (Fraction(q[0]) - Fraction(q[1])) / (Fraction(M[1, 1]) - 1)
    actual = solve_box_lcp(M, q, np.full(2, -np.inf), np.full(2, np.inf), np.zeros(2))
    assert actual[1] == float(expected) != 3


@pytest.mark.parametrize("plant_set", ALL_SETS)
def test_planted_normal_is_in_normal_cone_and_exact_in_float32(plant_set):
    for seed in range(20):
        block = plant_set(np.random.default_rng(seed), [4, 9, 25][seed % 3])
        source = block.point + block.normal
        assert_array_equal(source.astype("float32"), source)
        assert_allclose(block.prox(source, 1.0), block.point, atol=1e-13)


def test_subspace_error_is_distance_in_weighted_max_norm():
    x, direction = np.array([3.0, 3.0006]), np.ones((2, 1))
    assert compute_subspace_error(x, np.zeros(2), direction, 1e-4) == pytest.approx(1e-4, rel=1e-3)


@pytest.mark.parametrize(
    ("x", "is_solution"),
    [([1, 0, 0], True), ([0.3, 0.7, 1e9], True), ([0.3, 0.69, 1e9], False), ([0, 0, 0], False)],
)
def test_lcp_error_accepts_whole_solution_set(x, is_solution):
    M, q = np.array([[1.0, 1, 0], [1, 1, 0], [1, 1, 0]]), -np.ones(3)
    assert (compute_lcp_error(np.array(x, float), M, q, 1e-4, 1e-3) <= 1e-3) == is_solution


def test_lcp_error_rejects_small_residual_of_ill_conditioned_matrix():
    M = np.array([[1, 1], [1, 1 + 1e-4]])
    assert compute_lcp_error(np.array([1.01, 0.99]), M, -M.sum(axis=1), 1e-4, 1e-3) > 1e-3


def test_game_equilibria_match_known_values():
    A = np.random.default_rng(0).normal(size=(4, 5))
    assert_allclose(enumerate_equilibria(A, -A), [solve_zero_sum_game(A)], atol=1e-12)
    A, B = np.array([[3.0, 1], [1, 2]]), np.array([[2.0, 1], [1, 3]])
    expected = [[1, 0, 1, 0], [0, 1, 0, 1], [2 / 3, 1 / 3, 1 / 3, 2 / 3]]
    assert_allclose(enumerate_equilibria(A, B), expected)
