"""Newton steps, diagonal scaling and entropy steps, and the standard errors that they give."""

import numpy as np
import pytest
from helpers import RecordingOperator
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs

SIZE = 8
SOLUTION = np.linspace(-1.5, 2, SIZE)
BASIS = np.linalg.qr(np.random.default_rng(0).normal(size=(SIZE, SIZE)))[0]
BLOCKS = {
    "symmetric": np.eye(2),
    "rotating": [[0.6, 0.8], [-0.8, 0.6]],
    "bilinear": [[0, 1], [-1, 0]],
}


def build_matrix(kind, condition=1e4):
    return BASIS @ np.kron(np.diag(np.geomspace(1 / condition, 1, 4)), BLOCKS[kind]) @ BASIS.T


def solve_noisy(mean_operator, deviation, x0=None, **options):
    def draw_sample(x, rng):
        return mean_operator(x) + deviation * rng.standard_normal(x.shape)

    x0 = np.zeros(SIZE) if x0 is None else x0
    return hs.solve(hs.Stochastic(draw_sample), x0, **{"max_calls": 2000, "rng": 0} | options)


@pytest.mark.parametrize("cubic", [0, 0.1])
@pytest.mark.parametrize("kind", BLOCKS)
def test_ill_conditioned_error_is_at_statistical_limit(kind, cubic):
    J = build_matrix(kind)
    result = solve_noisy(lambda x: J @ (x - SOLUTION) + cubic * (x - SOLUTION) ** 3, 1e-5)
    limit = 1e-5 * norm(np.linalg.inv(J), axis=1) / 2000**0.5
    assert_allclose(result.standard_error, 1.15 * limit, rtol=0.2)
    assert (abs(result.x - SOLUTION) < 3.5 * limit).all()


@pytest.mark.parametrize(
    "options",
    [
        {"domain": hs.Box(-1, 1)},
        {"domain": hs.Simplex(4)},
        {"domain": hs.Ball(2)},
        {"penalty": hs.L1(1e-4)},
    ],
)
def test_sets_stay_exact_under_newton_steps(options):
    J = build_matrix("rotating")
    operator = RecordingOperator(lambda x: J @ (x - SOLUTION))
    result = solve_noisy(operator, 1e-6, **options)
    expected = hs.solve(hs.Affine(J, -J @ SOLUTION), np.zeros(SIZE), **options).x
    assert_allclose(result.x, expected, atol=1e-3)
    assert (abs(result.x - expected) <= 4 * result.standard_error + 1e-7).all()
    if domain := options.get("domain"):
        points = operator.points[:400]
        assert_allclose(list(map(domain.prox, points)), points, atol=1e-12)


def test_singular_jacobian_does_not_amplify_noise():
    J = BASIS[:, 1:] @ BASIS[:, 1:].T
    assert norm(solve_noisy(lambda x: J @ (x - SOLUTION), 0.01).x - J @ SOLUTION) < 0.5


def test_newton_steps_avoid_a_maximum():
    result = solve_noisy(lambda x: [1, 1e-3] * (x**3 - x), 1e-5, np.array([0.5, 0.1]))
    assert_allclose(result.x, 1, atol=0.01)


def test_callback_does_not_change_newton_steps():
    J = build_matrix("bilinear")
    first, second = (
        solve_noisy(lambda x: J @ (x - SOLUTION), 1e-5, max_calls=500, callback=callback)
        for callback in (None, lambda progress: None)
    )
    assert_array_equal(first.x, second.x)


@pytest.mark.parametrize(
    ("options", "compute_solution"),
    [
        ({"domain": hs.Box(-0.7, 0.7)}, lambda target, _: target.clip(-0.7, 0.7)),
        (
            {"penalty": hs.L1(1e-4)},
            lambda target, diagonal: target - target.clip(-1e-4 / diagonal, 1e-4 / diagonal),
        ),
    ],
)
def test_diagonal_scaling_removes_four_decades(options, compute_solution):
    diagonal, target = np.geomspace(1e-4, 1, 400), np.random.default_rng(0).normal(size=400)
    operator = RecordingOperator(lambda x: diagonal * (x - target))
    result = solve_noisy(operator, diagonal, np.zeros(400), **options)
    assert norm(result.x - compute_solution(target, diagonal)) ** 2 < 2 * 400 / 2000
    assert "penalty" in options or abs(np.array(operator.points)).max() <= 0.7


def test_diagonal_scaling_works_in_float32():
    diagonal = np.geomspace(1e-4, 1, 400, dtype=np.float32)
    result = solve_noisy(lambda x: diagonal * (x - 1), diagonal, np.zeros(400, np.float32))
    assert norm(result.x - 1) ** 2 < 2 * 400 / 2000


def test_game_with_sampled_actions_has_small_gap():
    payoffs, uniform = np.random.default_rng(0).normal(size=(20, 20)), np.full(20, 0.05)

    def draw_actions(z, rng):
        row, column = (policy.cumsum()[:-1].searchsorted(rng.random()) for policy in z)
        return payoffs[:, column], -payoffs[row]

    options = {"domain": (hs.Simplex(), hs.Simplex()), "max_calls": 1500, "rng": 0}
    x, y = hs.solve(hs.Stochastic(draw_actions), (uniform, uniform), **options).x
    assert (x @ payoffs).max() - (payoffs @ y).min() < 0.05


def test_sandwich_formula_covers_with_minibatch_noise():
    def draw_minibatch(x, rng):
        features = rng.standard_normal((64, SIZE))
        return (features @ (x - SOLUTION) - rng.standard_normal(64)) @ features / 64

    operator = hs.Stochastic(draw_minibatch)
    results = [hs.solve(operator, np.zeros(SIZE), max_calls=1000, rng=k) for k in range(20)]
    assert 0.9 < np.mean([abs(r.x - SOLUTION) < 1.96 * r.standard_error for r in results]) < 0.99


def test_batch_means_cover_in_high_dimension():
    result = solve_noisy(lambda x: x - 1, 1.0, np.zeros(1000))
    assert 0.92 < np.mean(abs(result.x - 1) < 1.96 * result.standard_error) < 0.98
    assert "limited by noise" in result.message


def test_moving_iterates_have_no_standard_error():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(300, 300)))[0]
    J = basis * np.geomspace(1e-4, 1, 300) @ basis.T
    result = solve_noisy(lambda x: J @ (x - 1), 1e-3, np.zeros(300))
    assert np.isnan(result.standard_error).all()
    assert "still moving" in result.message


def test_standard_error_is_zero_at_firm_bound_and_nan_at_weak_one():
    result = solve_noisy(lambda x: x - [-1, -0.04, 1], 1.0, np.zeros(3), domain=hs.NonNegative())
    assert_allclose(result.standard_error, [0, np.nan, 1700**-0.5], rtol=0.1)


def test_batch_means_cover_with_slow_directions():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(260, 260)))[0]
    J = basis * np.geomspace(1 / 7, 1, 260) @ basis.T
    results = [
        solve_noisy(lambda x: J @ (x - 1), 0.1, np.zeros(260), max_calls=3000, rng=seed)
        for seed in range(3)
    ]
    assert 0.92 < np.mean([abs(r.x - 1) < 1.96 * r.standard_error for r in results]) < 0.98


@pytest.mark.parametrize("seed", range(3))
def test_singular_jacobian_has_no_standard_error(seed):
    """The last entry hardly moves from 0, although its solution is 1."""
    scales = np.array([1e4, 1, 1e-4])
    result = solve_noisy(lambda x: scales**2 * (x - 1), scales, np.zeros(3), rng=seed)
    assert not abs(result.x[2] - 1) > 4 * result.standard_error[2]
    assert "still moving" in result.message


def test_outlier_in_small_entry_voids_only_its_standard_error():
    def draw_sample(x, rng):
        return x - 1 + [1, 1e-4] * rng.standard_normal(2) + [0, rng.random() < 1e-3]

    results = [
        hs.solve(hs.Stochastic(draw_sample), [0, 0], max_calls=1000, rng=k) for k in range(6)
    ]
    errors = np.array([result.standard_error for result in results])
    assert np.isfinite(errors[:, 0]).all()
    assert np.isnan(errors[:, 1]).any()
