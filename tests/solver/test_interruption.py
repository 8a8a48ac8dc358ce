"""The clock is simulated: each evaluation of the loss takes a millisecond."""

import time

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import halfstep as hs

SIZE = 1000  # one gradient by differences takes 8 simulated seconds
PROBLEMS = {
    "box": {},
    "ball": {"domain_x": hs.Ball(100)},
    "constraints": {"constraints": LinearConstraint(np.ones(2 * SIZE), ub=1)},
    "named method": {"method": "peg", "step_size": 0.1},
}


class SlowLoss:
    def __init__(self):
        self.seconds = 0.0

    def __call__(self, x, y):
        self.seconds += 1e-3
        return x @ x + x @ y - y @ y


@pytest.fixture
def loss(monkeypatch):
    loss = SlowLoss()
    monkeypatch.setattr(time, "perf_counter", lambda: loss.seconds)
    return loss


@pytest.mark.parametrize("name", PROBLEMS)
def test_max_time_ends_the_first_gradient(loss, name):
    result = hs.solve_minmax(loss, np.ones(SIZE), np.ones(SIZE), max_time=1, **PROBLEMS[name])
    assert result.status is hs.Status.MAX_TIME
    assert (result.x == 1).all()
    assert loss.seconds < 1.3


@pytest.mark.parametrize("name", PROBLEMS)
def test_callback_ends_the_first_gradient(loss, name):
    reports = []

    def stop_at_second_call(progress):
        reports.append(progress)
        return len(reports) == 2

    start = np.ones(SIZE)
    result = hs.solve_minmax(loss, start, start, callback=stop_at_second_call, **PROBLEMS[name])
    assert result.status is hs.Status.CALLBACK
    assert [(len(report.x), report.iterations) for report in reports] == [(2, 0)] * 2
    assert loss.seconds < 2.1


def test_max_time_ends_the_differences_of_an_error_estimate(loss):
    """The start solves a singular problem, whose error estimate needs a dense Jacobian."""

    def evaluate_operator(x):
        loss.seconds += 0.01
        return np.full(SIZE, x.mean() - 1)

    result = hs.solve(evaluate_operator, 1 + np.resize([0.5, -0.5], SIZE), max_time=1)
    assert result.status in (hs.Status.MAX_TIME, hs.Status.CONVERGED)
    assert loss.seconds < 1.5


@pytest.mark.usefixtures("loss")
def test_small_problem_is_still_tested_after_the_deadline():
    result = hs.solve_minmax(lambda x, y: x**2 - y**2, 1.0, 1.0, max_time=0)
    assert result.status is hs.Status.MAX_TIME
    assert result.residual == pytest.approx(8**0.5)
