"""Stall detection and the prediction of the remaining iterations."""

import math

import numpy as np
import pytest

from halfstep.backend import Backend
from halfstep.solver.stall import Improvement, RateWindow, StallDetector, StallState
from halfstep.solver.status import Reason

BACKEND = Backend(np, np.dtype(float))
DETECTOR = StallDetector(max_stalled_iterations=600)
CHECKPOINTS = [0, 1, 2, 4, 8, 16, 32, 40, 50, 62, 77, 96]


def record_estimates(*samples, state=StallState()):  # noqa: B008
    for iteration, residual in samples:
        state = DETECTOR.record_estimate(BACKEND, state, Improvement(residual, iteration))
    return state


def is_stalled(state, iteration, has_limit=False, detector=DETECTOR):
    reason = detector.get_reason(BACKEND, state, Improvement(1.0, iteration), has_limit)
    assert reason in (Reason.RUNNING, Reason.NO_PROGRESS)
    return reason == Reason.NO_PROGRESS


def predict_remaining_iterations(get_residual, target, iterations=CHECKPOINTS):
    window = RateWindow()
    for iteration in iterations:
        window = window.record(BACKEND, iteration, get_residual(iteration))
    return window.predict_remaining_iterations(BACKEND, iteration, get_residual(iteration), target)


def test_stall_counts_from_latest_reduction_by_progress_factor():
    state = record_estimates((0, 1.0), (100, 0.98), (200, 0.975))
    assert not is_stalled(state, 700)
    assert is_stalled(state, 701)


def test_small_reductions_accumulate():
    state = record_estimates((0, 1.0), (100, 0.994), (200, 0.988))
    assert state.progress.iteration == 200


def test_long_run_is_allowed_longer_plateau():
    state = record_estimates((0, 1.0), (1000, 0.5))
    assert not is_stalled(state, 4000)
    assert is_stalled(state, 4001)


def test_limit_or_setting_disables_stall_detection():
    state = record_estimates((0, 1.0))
    assert is_stalled(state, 10**6)
    assert not is_stalled(state, 10**6, has_limit=True)
    assert not is_stalled(state, 10**6, detector=StallDetector(None))


def test_cold_restart_shortens_plateau():
    state = record_estimates((1000, 1.0), state=StallState(cold_restart_iteration=1000))
    assert not is_stalled(state, 1100)
    assert is_stalled(state, 1101)


def test_rescaling_is_not_progress():
    state = record_estimates((0, 1.0)).reset_after_rescaling()
    state = record_estimates((100, 1e-6), state=state)
    assert is_stalled(state, 601)
    assert not is_stalled(record_estimates((200, 9e-7), state=state), 601)


@pytest.mark.parametrize(("count", "expected"), [(250, Reason.RUNNING), (251, Reason.NON_FINITE)])
def test_backoffs_since_latest_progress_end_run_despite_limit(count, expected):
    state = DETECTOR.record_estimate(BACKEND, StallState(), Improvement(1.0, 10, 50))
    assert DETECTOR.get_reason(BACKEND, state, Improvement(1.0, 300, count), True) == expected


@pytest.mark.parametrize(("halving_iteration", "first_slow_iteration"), [(10, 111), (700, 1001)])
def test_run_is_slow_when_estimate_has_not_halved(halving_iteration, first_slow_iteration):
    state = record_estimates((0, 1.0), (halving_iteration, 0.4), (halving_iteration + 1, 0.3))
    assert not DETECTOR.is_slow(state, first_slow_iteration - 1)
    assert DETECTOR.is_slow(state, first_slow_iteration)


def test_prediction_is_exact_for_linear_rate():
    assert predict_remaining_iterations(lambda k: 0.9**k, 0.9**200) == pytest.approx(200 - 96)


def test_prediction_ignores_fast_first_iterations():
    remaining = predict_remaining_iterations(lambda k: 0.99**k if k > 8 else 1e6, 0.99**200)
    assert remaining == pytest.approx(200 - 96)


def test_prediction_at_zero_tolerance_is_finite():
    assert 0 < predict_remaining_iterations(lambda k: 0.9**k, 0.0) < math.inf


@pytest.mark.parametrize("rate", [1.0, 1.1])
def test_prediction_without_reduction_is_infinite(rate):
    assert predict_remaining_iterations(lambda k: rate**k, 1e-8) == math.inf


def test_prediction_without_evidence_is_zero():
    assert predict_remaining_iterations(lambda k: 0.9**k, 1e-8, [50, 52]) == 0
    assert predict_remaining_iterations(lambda k: 0.0, 1e-8) == 0


def test_restart_resets_rate_but_not_progress():
    state = record_estimates((0, 1.0), (50, 0.1))
    assert state.reset_after_restart() == state._replace(rate=RateWindow())
