"""The classic problems of the literature, from every usual start, with default settings."""

import numpy as np
import pytest
from generators.classics import CLASSICS, build_obstacle_problem, evaluate_forsaken
from generators.families import sample_hphard_data, sample_wishart_matrix
from helpers import RecordingOperator
from numpy.linalg import norm
from numpy.testing import assert_allclose

import halfstep as hs

STARTS = [(name, k) for name, classic in CLASSICS.items() for k in range(len(classic.starts))]


def solve_classic(name):
    return CLASSICS[name].solve(CLASSICS[name].starts[0]).x


@pytest.mark.parametrize(("name", "start_index"), STARTS)
def test_classic_is_solved_with_feasible_evaluation_points(name, start_index):
    classic = CLASSICS[name]
    operator = RecordingOperator(classic.operator)
    result = classic._replace(operator=operator).solve(classic.starts[start_index])
    assert result.success
    assert result.calls == operator.calls < 1000
    assert_allclose([classic.domain.prox(x) for x in operator.points], operator.points, atol=1e-14)
    if classic.solutions is None:
        value, value_at_zero = classic.operator(result.x), classic.operator(0 * result.x)
        assert norm(result.x - classic.domain.prox(result.x - value)) < 1e-9 * max(
            1, norm(value_at_zero)
        )
    else:
        assert min(abs(classic.normalize(result.x) - x).max() for x in classic.solutions) < 1e-8


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("HpHard, n = 10", 31.3110580442),
        ("HpHard, n = 100", 177.0564057522),
        ("Sun, linear", 33.1223356127),
        ("Sun, nonlinear", 24.9285978866),
    ],
)
def test_solution_sum_matches_reference(name, total):
    assert solve_classic(name).sum() == pytest.approx(total, rel=1e-9)


def test_string_obstacle_matches_closed_form():
    t, contact = abs(np.linspace(-1, 1, 101)[1:-1]), 1 - 0.5**0.5
    expected = np.where(t <= contact, 0.5 - t**2, 2 * contact * (1 - t))
    assert_allclose(solve_classic("Obstacle, 99 points"), expected, atol=5.1e-5)


@pytest.mark.parametrize(("variant", "energy"), [("A", 1.9615242843), ("B", 7.1284535051)])
def test_membrane_obstacle_energy_matches_reference(variant, energy):
    M, q, lower, upper = build_obstacle_problem(30, 2, variant)
    x = hs.solve(hs.Affine(M, q), lower, domain=hs.Box(lower, upper)).x
    assert x @ M @ x / 2 + q @ x == pytest.approx(energy, rel=1e-9)


def test_hphard_support_size_matches_reference():
    assert (
        np.count_nonzero(hs.solve_lcp(*sample_hphard_data(np.random.default_rng(0), 100)).x) == 62
    )


@pytest.mark.parametrize("x0", [[0.5, 0.5], [1, 1]])
def test_forsaken_converges_despite_limit_cycles(x0):
    result = hs.solve(evaluate_forsaken, x0, tol=1e-10)
    assert result.success
    assert_allclose(result.x, [0.0780266687, 0.4119338514], atol=1e-9)


@pytest.mark.parametrize("d", [20, 100])
def test_quartic_saddle_with_ill_conditioned_matrices_converges(d):
    rng = np.random.default_rng(0)
    A, B, C = (sample_wishart_matrix(rng, d) for _ in range(3))

    def evaluate_operator(z):
        x, y = z[:d], z[d:]
        return np.r_[(x @ A @ x) * (A @ x) + C @ y, (y @ B @ y) * (B @ y) - x @ C]

    result = hs.solve(evaluate_operator, np.ones(2 * d) / (2 * d) ** 0.5)
    assert result.success
    assert norm(result.x) < 1e-8
