import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint

import halfstep as hs

SIZE = 120
RNG = np.random.default_rng(0)
FACTOR = RNG.normal(size=(SIZE, SIZE)) / SIZE**0.5
UNITS = 10 ** RNG.uniform(-3, 3, SIZE)
M = (FACTOR @ FACTOR.T + FACTOR - FACTOR.T + 0.1 * np.eye(SIZE)) / np.outer(UNITS, UNITS)
SOLUTION = UNITS * RNG.uniform(1, 2, SIZE)
RADIUS = 3 * np.linalg.norm(SOLUTION)


def evaluate_operator(x):
    assert np.linalg.norm(x) <= RADIUS * (1 + 1e-12)
    return M @ (x - SOLUTION)


@pytest.mark.parametrize("operator", [evaluate_operator, hs.Affine(M, -M @ SOLUTION)])
def test_mixed_units_are_solved_inside_inactive_ball(operator):
    seen = []
    result = hs.solve(operator, np.zeros(SIZE), domain=hs.Ball(RADIUS), callback=seen.append)
    assert result.success
    assert result.calls < 1000
    assert_allclose(result.x, SOLUTION, rtol=1e-6)
    assert [progress.iterations for progress in seen] == list(range(1, result.iterations + 1))


def test_multipliers_keep_their_bounds():
    constraint = LinearConstraint(np.eye(SIZE)[:2], ub=SOLUTION[:2] * [0.5, 3])
    arguments = hs.Affine(M, -M @ SOLUTION), np.zeros(SIZE)
    result = hs.solve(*arguments, domain=hs.Ball(RADIUS), constraints=constraint, max_calls=2000)
    assert result.success
    assert_allclose(result.x, hs.solve(*arguments, constraints=constraint).x, rtol=1e-6)
    assert result.multipliers[0][1] == 0 < result.multipliers[0][0]


def test_solution_outside_of_set_is_rejected():
    weights = np.logspace(-6, 0, 30)
    result = hs.solve(lambda x: weights * (x - 1), np.zeros(30), domain=hs.Ball(5.4))
    multipliers = weights * (1 - result.x) / result.x
    assert result.success
    assert np.linalg.norm(result.x) == pytest.approx(5.4)
    assert_allclose(multipliers[:10], multipliers[0], rtol=1e-2)
    assert multipliers[0] > 0


def test_iteration_limit_covers_relaxed_run():
    result = hs.solve(evaluate_operator, np.zeros(SIZE), domain=hs.Ball(RADIUS), max_iterations=45)
    assert (result.status, result.iterations) == (hs.Status.MAX_ITERATIONS, 45)


def test_keyboard_interrupt_keeps_relaxed_steps():
    seen = []

    def record_or_interrupt(progress):
        seen.append(progress)
        if progress.iterations == 60:
            raise KeyboardInterrupt

    options = {"domain": hs.Ball(RADIUS), "callback": record_or_interrupt}
    result = hs.solve(evaluate_operator, np.zeros(SIZE), **options)
    assert (result.status, result.iterations) == (hs.Status.INTERRUPTED, 60)
    assert_allclose(result.x, seen[-1].x, rtol=1e-12)
    assert not np.allclose(result.x, seen[31].x)
