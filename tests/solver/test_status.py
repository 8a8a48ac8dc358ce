"""Each termination status, and the result that is returned with it."""

import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import (
    RecordingOperator,
    build_monotone_affine,
    compute_lcp_residual,
    evaluate_rotation,
)
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from planted import build_planted_problem

import halfstep as hs
from halfstep.solver import progress

PROBLEM = build_planted_problem("orthant", 0, side_length=10, condition=1e4, nonlinearity=0)
parametrize_methods = pytest.mark.parametrize(
    "method", [{}, {"method": "eg", "step_size": 0.5}], ids=str
)


def solve_problem(operator=PROBLEM.operator, **options):
    return hs.solve(operator, PROBLEM.x0, **PROBLEM.domain_options, **options)


def assert_improved(result):
    assert not result.success
    assert (result.x >= 0).all()
    value = PROBLEM.operator(result.x)
    assert result.residual == pytest.approx(
        norm(np.where(result.x > 0, value, np.minimum(value, 0)))
    )
    assert result.threshold < result.residual < 0.5 * result.history.residual[0]


@parametrize_methods
def test_iteration_limit(method):
    result = solve_problem(max_iterations=15, **method)
    assert (result.status, result.iterations) == (hs.Status.MAX_ITERATIONS, 15)
    assert "max_iterations" in result.message
    assert_improved(result)


@parametrize_methods
@pytest.mark.parametrize("max_calls", [*range(1, 12), 30])
def test_max_calls_is_never_exceeded(method, max_calls):
    operator = RecordingOperator(PROBLEM.operator)
    result = solve_problem(operator, max_calls=max_calls, **method)
    assert result.status is hs.Status.MAX_CALLS
    assert max_calls - 4 <= result.calls == operator.calls <= max_calls


@parametrize_methods
def test_time_limit(method, monkeypatch):
    operator = RecordingOperator(PROBLEM.operator)
    monkeypatch.setattr(time, "perf_counter", lambda: operator.calls)  # a second for each call
    result = solve_problem(operator, max_time=25, **method)
    assert result.status is hs.Status.MAX_TIME
    assert 25 <= result.calls <= 30
    assert_improved(result)


def stop_by_raising(state):
    if state.iterations == 15:
        raise StopIteration


@parametrize_methods
@pytest.mark.parametrize("callback", [stop_by_raising, lambda state: state.iterations == 15])
def test_callback_stops_solve(method, callback):
    result = solve_problem(callback=callback, **method)
    assert (result.status, result.iterations) == (hs.Status.CALLBACK, 15)
    assert_improved(result)


def test_callback_receives_copy_of_every_iterate():
    iterations_seen = []

    def callback(state):
        iterations_seen.append(state.iterations)
        state.x[:] = np.nan
        return len(iterations_seen)  # only True stops

    with_callback, without_callback = solve_problem(callback=callback), solve_problem()
    assert iterations_seen == list(range(1, without_callback.iterations + 1))
    assert_array_equal(with_callback.x, without_callback.x)


@parametrize_methods
@pytest.mark.parametrize("interrupt_call", [1, 2, 30])
@pytest.mark.parametrize("is_repeated", [False, True])
def test_keyboard_interrupt_returns_best_iterate(method, interrupt_call, is_repeated):
    def evaluate_or_interrupt(x):
        if operator.calls == interrupt_call or (is_repeated and operator.calls > interrupt_call):
            raise KeyboardInterrupt
        return PROBLEM.operator(x)

    operator = RecordingOperator(evaluate_or_interrupt)
    result = solve_problem(operator, **method)
    assert (result.status, result.calls) == (hs.Status.INTERRUPTED, operator.calls)
    if interrupt_call == 30 and not is_repeated:
        assert_improved(result)


def test_operator_exception_propagates():
    error = ZeroDivisionError("raised by the operator")

    def evaluate_operator(x):
        raise error

    with pytest.raises(ZeroDivisionError) as caught:
        hs.solve(evaluate_operator, [1])
    assert caught.value is error


def test_divergence_returns_best_iterate(library):
    result = hs.solve(
        hs.Affine([[0, 1], [-1, 0]]), library.array([1, 1]), method="fb", step_size=0.5
    )
    assert (result.status, result.point) == (hs.Status.DIVERGED, "best")
    assert "step_size" in result.message
    assert_array_equal(result.x, [1, 1])
    overflow = hs.solve(lambda x: x**3, library.array([10], "float32"), method="fb", step_size=1)
    assert overflow.status is hs.Status.DIVERGED


def test_non_finite_value_at_start():
    result = hs.solve(np.log, [0, 1], domain=hs.NonNegative())
    assert (result.status, result.calls) == (hs.Status.NON_FINITE, 1)


def test_nan_region_between_start_and_solution(library):
    result = hs.solve(lambda x: library.xp.where(x < 2, x - 5, np.nan), library.array([0]))
    assert result.status is hs.Status.NON_FINITE
    assert_allclose(result.x, 2)


def test_only_reflected_gradient_evaluates_outside_domain():
    operator = RecordingOperator(lambda x: np.sqrt(x) + 1)
    result = hs.solve(operator, [1], domain=hs.NonNegative())
    assert result.success
    assert result.x == 0 == min(operator.points)
    reflected = hs.solve(operator, [1], domain=hs.NonNegative(), method="rg", step_size=0.4)
    assert reflected.status is hs.Status.NON_FINITE
    assert_allclose(min(operator.points), -0.6)
    assert reflected.x >= 0


def test_default_backtracks_from_infinite_boundary_value():
    costs = np.array([0, 1, 6])
    result = hs.solve(lambda x: np.log(x) + costs, np.ones(3), domain=hs.Simplex())
    assert result.success
    assert_allclose(result.x, np.exp(-costs) / np.exp(-costs).sum(), rtol=1e-6)


def test_two_route_equilibrium_and_stall_at_tiny_step():
    def compute_costs(x):
        return [1 + x[0], 2 + x[1]]

    assert_allclose(hs.solve(compute_costs, [3, 0], domain=hs.Simplex(3)).x, [2, 1])
    coupled = hs.solve(lambda x: [1 + 2 * x[0] + x[1], 2 + 2 * x[1]], [3, 0], domain=hs.Simplex(3))
    assert_allclose(coupled.x, [4 / 3, 5 / 3])
    stalled = hs.solve(
        compute_costs, [1.5, 1.5], domain=hs.Simplex(3), method="peg", step_size=1e-20
    )
    assert stalled.status is hs.Status.STALLED


def test_looser_tolerance_terminates_earlier_with_history():
    loose, tight = (hs.solve(lambda x: x - 1, [0], step_size=0.1, tol=tol) for tol in (1e-2, 1e-10))
    assert loose.iterations < tight.iterations
    for result in loose, tight:
        assert result.success
        assert len(result.history) > 3
        assert (np.diff(result.history.iterations) > 0).all()
        assert tuple(result.history[-1]) == (result.iterations, result.calls, result.residual)


def test_zero_tolerance_runs_fixed_step_to_max_iterations():
    result = hs.solve(
        evaluate_rotation, [1, 1], method="peg", step_size=0.4, tol=0, max_iterations=3000
    )
    assert (result.iterations, result.calls) == (3000, 3006)


def test_warm_start_resumes_unfinished_solve():
    result = solve_problem(warm_start=solve_problem(max_iterations=30))
    assert result.success
    assert result.calls < solve_problem().calls
    assert compute_lcp_residual(np.zeros((100, 100)), PROBLEM.operator(result.x), result.x) < 1e-6


def test_repr_is_short_and_includes_status():
    text = repr(hs.solve(lambda x: x - 1, np.zeros(10_000)))
    assert "status: converged" in text
    assert len(text) < 500


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_terminal(is_terminal, monkeypatch, capsys):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert solve_problem(progress=True).success
    assert ("residual" in stderr.getvalue()) == is_terminal
    assert capsys.readouterr().out == ""


def test_concurrent_solves_are_independent(library):
    def solve_seed(seed):
        M, q = map(library.array, build_monotone_affine(seed, n=30, modulus=0.01))
        result = hs.solve(lambda x: M @ x + q, 0 * q, domain=hs.NonNegative())
        return result.success, result.calls, result.x.tolist()

    with ThreadPoolExecutor(2) as sequential_pool, ThreadPoolExecutor(2) as concurrent_pool:
        expected = [sequential_pool.submit(solve_seed, seed).result() for seed in range(8)]
        assert list(concurrent_pool.map(solve_seed, range(8))) == expected
    assert all(success for success, *_ in expected)


@pytest.mark.parametrize("seed", range(3))
def test_random_operator_message_recommends_stochastic(seed):
    (M, q), rng = build_monotone_affine(0, n=20), np.random.default_rng(seed)
    result = hs.solve(lambda x: M @ x + q + rng.normal(size=20), 0 * q, max_iterations=1000)
    assert not result.success
    assert "Stochastic(sample)" in result.message
