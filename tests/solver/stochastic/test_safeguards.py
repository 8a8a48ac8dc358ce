"""Growth, divergence, heavy tails and samples without variance."""

import numpy as np
import pytest
from numpy.linalg import norm

import halfstep as hs
from halfstep.operators.stochastic import STREAM_LENGTH, make_replayable


@pytest.mark.parametrize("size", [20, 400])
def test_iterates_return_to_a_locally_attracting_solution(size):
    """The first steps leave the unit ball, outside which V repels. The limit is 20 / 3000."""

    def draw_sample(x, rng):
        return x * (1 - x @ x) + (20 / size) ** 0.5 * rng.standard_normal(size)

    operator, x0 = hs.Stochastic(draw_sample), np.full(size, 0.5 / size**0.5)
    results = [hs.solve(operator, x0, max_calls=3000, rng=seed) for seed in range(5)]
    assert np.mean([norm(result.x) ** 2 for result in results]) < 2.5 * 20 / 3000


@pytest.mark.parametrize("mean_operator", [np.negative, np.ones_like, lambda x: x - x**3])
def test_divergence_is_reported(mean_operator):
    operator = hs.Stochastic(lambda x, rng: mean_operator(x) + 0.1 * rng.standard_normal(2))
    result = hs.solve(operator, [2, 1.5], max_calls=1000, rng=0)
    assert result.status is hs.Status.DIVERGED
    assert np.isnan(result.standard_error).all()


def test_rare_large_samples_leave_no_bias_on_a_box():
    """The box would absorb most of each large step, which would move the mean towards 0.3."""

    def draw_sample(x, rng):
        return x - 0.3 - 20 * (rng.random() < 0.01) + 0.1 * rng.standard_normal(300)

    draws = set()

    def record_sample(x, rng):
        draws.add(round(float((value := draw_sample(x, rng))[0] - x[0]), 9))
        return value

    options = {"domain": hs.Box(0, 1), "max_calls": 6000, "rng": 0}
    result = hs.solve(hs.Stochastic(record_sample), np.zeros(300), **options)
    assert result.x.mean() == pytest.approx(-np.mean(list(draws)), abs=0.03)


def test_samples_without_variance_give_no_early_success():
    operator = hs.Stochastic(lambda x, rng: x - 1 - 1e6 * (rng.random() < 1e-6))
    result = hs.solve(operator, np.zeros(1), atol=0.01, max_calls=5000, rng=0)
    assert result.status is hs.Status.MAX_CALLS
    assert np.isnan(result.standard_error).all()


def test_replay_across_streams_reuses_no_random_numbers():
    generator = np.random.default_rng(0)
    get_generator = make_replayable(lambda index: generator)
    indices = 1, STREAM_LENGTH, 1, 2, 2
    values = [get_generator(index).random() for index in indices]
    assert values == np.random.default_rng(0).random(3)[[0, 1, 0, 2, 2]].tolist()
