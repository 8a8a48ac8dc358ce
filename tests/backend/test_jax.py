"""JAX solves are compiled, reuse their compilation, and read current captured values."""

import functools
import math
import signal
import threading

import numpy as np
import pytest
from helpers import build_monotone_affine, compute_lcp_residual
from numpy.testing import assert_allclose
from planted import DOMAIN_KINDS, build_planted_problem

import halfstep as hs
from halfstep.backend import get_backend

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def compilations():
    events = []

    def record_compilation(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details)

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_compilation)


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "peg", "step_size": 0.2}, {"step_size": lambda t: 0.2 + 0.1 / math.sqrt(t)}],
)
def test_new_data_with_same_shapes_does_not_recompile(options, compilations):
    traces = []

    def solve(seed, shift, upper):
        M, q = (jnp.asarray(a.astype("float32")) for a in build_monotone_affine(seed))

        def operator(x):
            traces.append(x)
            return M @ x + q + shift * jax.nn.softplus(x)

        initial_count = len(compilations)
        result = hs.solve(operator, q, domain=hs.Box(0, upper), tol=shift * 1e-4, **options)
        compilation_count = len(compilations) - initial_count
        x = np.asarray(result.x)
        operator_value = np.asarray(M) @ x + np.asarray(q) + shift * np.logaddexp(0, x)
        assert result.success
        assert_allclose(x, np.clip(x - operator_value, 0, upper), atol=1e-4)
        return compilation_count

    assert solve(0, 0.1, 1.0) > 0
    assert solve(1, 0.3, 2.0) == 0
    assert len(traces) == 2


def subtract_in_loop(x, target):
    return jax.lax.fori_loop(0, 2, lambda _, y: y - target / 2, x)


def subtract_in_branch(x, target):
    return jax.lax.cond(x[0] > -100, lambda: x - target, lambda: x)


def subtract_in_jit(x, target):
    return jax.jit(lambda y: y - target)(x)


@pytest.mark.parametrize(
    "subtract_target", [jnp.subtract, subtract_in_loop, subtract_in_branch, subtract_in_jit]
)
@pytest.mark.parametrize(
    "convert_target", [float, lambda t: np.full(2, t), lambda t: jnp.full(2, t)]
)
def test_trace_reads_updated_captured_value(subtract_target, convert_target):
    captured, x = {}, jnp.zeros(2)

    def operator(x):
        return subtract_target(x, captured["target"])

    for target in (1.0, 5.0):
        captured["target"] = convert_target(target)
        _, (traced_function,) = get_backend("x", [x]).trace_functions((operator, x))
        assert_allclose(traced_function.run_on_host(x), -target)


def test_solve_reads_updated_closure_variable():
    def operator(x):
        return x - target

    for target in (1.0, 5.0):
        assert_allclose(hs.solve(operator, jnp.zeros(2)).x, target, rtol=1e-4)


def test_solve_reads_updated_method_attribute():
    class Damped:
        init = hs.FB().init

        def step(self, operator, prox, state, step_size):
            return hs.FB().step(operator, prox, state, self.damping * step_size)

    method = Damped()
    for method.damping in (1.0, 0.5):
        options = {"method": method, "step_size": 0.5, "max_iterations": 1, "point": "last"}
        assert hs.solve(lambda x: x, jnp.ones(1), **options).x == 1 - 0.5 * method.damping


def test_every_set_compiles():
    problems = [build_planted_problem(kind, 0) for kind in DOMAIN_KINDS if kind != "custom"]
    domains = [domain for problem in problems for domain in problem.domain_options.values()]
    targets = tuple(2 * problem.x0 for problem in problems)
    result = hs.solve(
        lambda x: jax.tree.map(jnp.subtract, x, targets),
        tuple(jnp.zeros(target.shape) for target in targets),
        domain=hs.Product(*domains),
    )
    assert result.success
    for x, domain, target in zip(result.x, domains, targets, strict=True):
        assert_allclose(x, domain.prox(target, 1.0), atol=1e-3)


def test_sigint_interrupts_compiled_solve_and_returns_best_point(request):
    # A background job inherits a SIGINT that is ignored.
    inherited_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(functools.partial(signal.signal, signal.SIGINT, inherited_handler))
    M, q = build_monotone_affine(0, n=200, modulus=0)
    options = {"method": "peg", "step_size": 1e-7, "tol": 0}
    solve = functools.partial(hs.solve, lambda x: M @ x + q, jnp.zeros(200), **options)
    early_result = solve(max_iterations=100)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    result = solve(max_time=60)
    assert result.status is hs.Status.INTERRUPTED
    assert result.residual < early_result.residual
    assert result.residual == pytest.approx(np.linalg.norm(M @ result.x + q), rel=1e-4)


def test_untraceable_operator_runs_eagerly():
    result = hs.solve(lambda x: x - 1 if x[0] > 0 else np.asarray(2 * x) - 1, jnp.zeros(2))
    assert result.success
    assert isinstance(result.x, jax.Array)
    assert_allclose(result.x, 1, rtol=1e-4)


def test_calls_are_counted_and_limited_inside_compiled_code():
    M, q = build_monotone_affine(0, n=30, modulus=0)
    calls = []

    def operator(x):
        jax.debug.callback(lambda: calls.append(1))
        return M @ x + q

    for options in {}, {"method": "eg", "step_size": 0.1}:
        calls.clear()
        result = hs.solve(operator, jnp.zeros(30), max_calls=25, **options)
        jax.effects_barrier()
        assert 20 < result.calls == len(calls) <= 25


def test_lcp_accepts_bcoo_matrix():
    from jax.experimental.sparse import BCOO

    M, q = build_monotone_affine(0)
    result = hs.solve_lcp(BCOO.fromdense(jnp.asarray(M)), jnp.asarray(q))
    assert compute_lcp_residual(M, q, np.asarray(result.x)) < 1e-4


def test_sets_accept_traced_parameters():
    project = jax.jit(lambda x, total: hs.Simplex(total).prox(hs.Box(0, total).prox(x)))
    assert_allclose(project(jnp.array([5.0, 1.0]), 2.0), [1.5, 0.5])
