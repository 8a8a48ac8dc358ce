"""`StatisticalCriterion` alone, at a given point and iteration, eagerly and under `jax.jit`."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.linalg import norm

import halfstep as hs
from halfstep.solver.building import ProblemStatement, build_problem, compile_problem
from halfstep.solver.options import build_options
from halfstep.solver.status import Reason
from halfstep.solver.stochastic.criterion import compute_margin, count_reserved_calls
from halfstep.solver.stochastic.functions import build_stochastic_problem
from halfstep.solver.stochastic.sampling import count_calls
from halfstep.solver.stochastic.solve import build_stochastic_controller

SOLUTION = np.array([3.0, -4.0])
DEVIATION = 0.1


def sample_numpy(x, rng):
    return x - SOLUTION + DEVIATION * rng.normal(size=2)


def build_checkpoint(x, iterations, reason=Reason.RUNNING, sample=sample_numpy, **arguments):
    """Return a checkpoint of a run that is at x after `iterations`, with no calls counted."""
    options = build_options(**arguments)
    statement = ProblemStatement(hs.Stochastic(sample), x)
    problem = compile_problem(build_problem(statement, options.create_counter(), rng=0))
    subproblem = build_stochastic_problem(problem, options)
    controller = build_stochastic_controller(problem, subproblem, options)
    state = controller.init_state(problem, subproblem, options)
    run = controller.initialize_run(problem, state.run)
    run = run._replace(state=run.state._replace(iterations=iterations))
    problem = replace(problem, counter=options.create_counter())
    return controller.build_checkpoint(problem, state._replace(run=run, reason=reason), options)


def evaluate_candidate(checkpoint):
    state = checkpoint.state.criterion_state
    return checkpoint.criterion.evaluate_point(checkpoint, checkpoint.candidate, state)


def test_solution_passes_with_minimum_early_sample_count():
    checkpoint = build_checkpoint(SOLUTION + 0.001, 10_000, tol=0.05)
    certificate, state = evaluate_candidate(checkpoint)
    assert certificate.is_satisfied
    assert certificate.reason == Reason.CONVERGED
    assert 0.001 * math.sqrt(2) <= certificate.residual <= certificate.threshold
    assert certificate.threshold == pytest.approx(0.05 * norm(SOLUTION), rel=1e-3)
    assert state.latest.noise == pytest.approx(DEVIATION * math.sqrt(2), rel=0.1)
    assert (state.latest.samples, state.test_count) == (1000, 1)
    assert checkpoint.problem.counter.calls == state.calls


def test_distant_point_costs_one_screening_and_delays_next_check():
    checkpoint = build_checkpoint(SOLUTION + 1, 10_000, tol=0.05)
    certificate, state = evaluate_candidate(checkpoint)
    assert (certificate.is_satisfied, certificate.reason) == (False, Reason.RUNNING)
    assert (state.calls, state.test_count, state.next_iteration) == (count_calls(8), 0, 40_000)
    assert checkpoint.criterion.is_due(checkpoint, checkpoint.state.criterion_state)
    assert not checkpoint.criterion.is_due(checkpoint, state)


def test_screening_below_threshold_is_not_success():
    certificate, state = evaluate_candidate(build_checkpoint(SOLUTION, 200, atol=10))
    assert certificate.residual < certificate.threshold
    assert not certificate.is_satisfied
    assert (state.test_count, state.next_iteration) == (0, 250)


def test_only_final_checkpoint_spends_reserved_calls():
    reserved_call_count = count_reserved_calls(4000)
    for reason, expected_calls in (Reason.RUNNING, 0), (Reason.MAX_CALLS, reserved_call_count):
        checkpoint = build_checkpoint(SOLUTION, 4000, reason, max_calls=4000)
        checkpoint.problem.counter.add_calls(4000 - reserved_call_count)
        assert evaluate_candidate(checkpoint)[1].calls == expected_calls


@pytest.mark.parametrize(
    ("iterations", "reason"),
    [(0, Reason.MAX_TIME), (100, Reason.DIVERGED), (100, Reason.NON_FINITE)],
)
def test_failed_or_empty_run_is_not_sampled(iterations, reason):
    checkpoint = build_checkpoint(SOLUTION, iterations, reason, atol=10)
    certificate, _ = evaluate_candidate(checkpoint)
    assert math.isnan(certificate.residual)
    assert not certificate.is_satisfied
    assert checkpoint.problem.counter.calls == 0


def test_error_probabilities_sum_to_significance_level():
    probabilities = compute_margin(1.0, 1, np.arange(1, 100_000)) ** -2
    assert 0.0499 < probabilities.sum() <= 0.05


def test_traced_and_eager_evaluations_agree():
    jax = pytest.importorskip("jax")

    def sample(x, key):
        return x - SOLUTION + DEVIATION * jax.random.normal(key, x.shape)

    def evaluate_at(x):
        checkpoint = build_checkpoint(x, 10_000, sample=sample, tol=0.05, max_calls=20_000)
        certificate, state = evaluate_candidate(checkpoint)
        return *certificate[1:], *state.latest, checkpoint.problem.counter.calls

    evaluate_traced = jax.jit(evaluate_at)
    for offset in 0.01, 1.0:
        x = jax.numpy.asarray(SOLUTION + offset)
        np.testing.assert_allclose(evaluate_traced(x), evaluate_at(x), rtol=1e-3)


@pytest.mark.parametrize("interrupt_count", [1, 2])
def test_interrupt_reports_final_estimate_or_none(interrupt_count):
    call_indices = itertools.count()

    def sample(x, rng):
        if 500 <= next(call_indices) < 500 + interrupt_count:
            raise KeyboardInterrupt
        return sample_numpy(x, rng)

    result = hs.solve(hs.Stochastic(sample), np.zeros(2), rng=0)
    assert result.status is hs.Status.INTERRUPTED
    assert norm(result.x - SOLUTION) < 0.1
    assert result.samples == (16 if interrupt_count == 1 else 0)
    np.testing.assert_equal(result.residual, result.estimate + result.margin)
