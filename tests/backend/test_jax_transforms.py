"""Solves under JAX's stricter modes and rarer transforms. Most are only traced, which is fast."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import NonlinearConstraint

import halfstep as hs

jax = pytest.importorskip("jax")
jnp = jax.numpy
staging = pytest.importorskip("halfstep.backend.staging")

FULL_PRECISION = (jax.lax.Precision.HIGHEST,) * 2


def solve_constrained(A):
    disk = NonlinearConstraint(lambda x: x @ x, -np.inf, 1)
    return hs.solve(lambda x: A @ x, A[0], constraints=disk, step_size=0.1).x[0]


SOLVES = {
    "minmax": lambda A: hs.solve_minmax(lambda x, y: x @ A @ y, A[0], A[1], convex=True).value,
    "game": lambda A: hs.solve_game(A).value,
}


def iterate_equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                yield from iterate_equations(value)


def collect_precisions(jaxpr):
    products = [e for e in iterate_equations(jaxpr) if e.primitive.name == "dot_general"]
    return {product.params["precision"] for product in products}


@pytest.mark.parametrize("name", SOLVES)
def test_strict_modes_work_and_every_product_has_full_precision_on_a_gpu(name, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    function = jax.vmap(jax.value_and_grad(jax.jit(SOLVES[name])))
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        jaxpr = jax.make_jaxpr(function)(jnp.ones((3, 2, 2)))
    assert collect_precisions(jaxpr) == {FULL_PRECISION}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs JAX on a CPU")
@pytest.mark.parametrize(("setting", "expected"), [(None, None), ("highest", FULL_PRECISION)])
def test_steps_on_a_cpu_request_only_the_users_precision(setting, expected):
    """Requesting full precision, which a CPU has anyway, prevents vectorization."""

    def solve(A):
        return hs.solve(lambda x: A @ x, A[0], step_size=0.1).x

    with jax.default_matmul_precision(setting):
        jaxpr = jax.make_jaxpr(solve)(jnp.eye(2))
    _, step_loop, *_ = (e for e in iterate_equations(jaxpr) if e.primitive.name == "while")
    assert collect_precisions(step_loop.params["body_jaxpr"]) == {expected}


def test_first_jitted_solve_is_traced_once():
    """A lazy import that adds to JAX's configuration would change the cache key."""
    code = """
import jax, halfstep
@jax.jit
def solve(t):
    print("traced")
    return halfstep.solve(lambda x: x - t, jax.numpy.zeros(2)).x
solve.trace(1.0), solve.trace(1.0)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "traced\n"


def test_jvp_works_with_a_while_loop_in_the_operator():
    M = jnp.array([[1.0, 2, 0], [-1, 1, 0], [0, 0, 1]])

    def evaluate(x, t):
        carry = jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, 2 * s[1]), (0, M @ x))
        return carry[1] - t

    def solve(t):
        return hs.solve(evaluate, jnp.zeros(3), args=(t,), domain=hs.NonNegative()).x

    _, tangent = jax.jvp(solve, (jnp.array([12.0, 0, -1]),), (jnp.array([1.0, 2, 3]),))
    assert_allclose(tangent, [*np.linalg.solve(4 * M[:2, :2], [1, 2]), 0], atol=1e-5)


def map_over_devices(function, out_spec):
    mesh = jax.make_mesh((1,), ("rows",))
    A = jax.device_put(jnp.ones((2, 2)), jax.NamedSharding(mesh, jax.P("rows")))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=jax.P("rows"), out_specs=out_spec)
    return jax.eval_shape(mapped, A)


@pytest.mark.parametrize("solve", [solve_constrained, SOLVES["game"]])
def test_shard_map_accepts_a_problem_for_each_device(solve):
    assert map_over_devices(jax.grad(solve), jax.P("rows")).shape == (2, 2)


def test_shard_map_keeps_a_summed_problem_replicated():
    def solve(A):
        return hs.solve(
            lambda x: jax.lax.psum(A.T @ (A @ x - 1), "rows"), jnp.zeros(2), step_size=0.1
        ).x

    assert map_over_devices(solve, jax.P()).shape == (2,)


def test_shard_map_rejects_collectives_between_different_problems():
    def solve(A):
        return hs.solve(lambda x: x - jax.lax.psum(x, "rows"), A[0]).x

    with pytest.raises(ValueError, match="calls psum"):
        map_over_devices(solve, jax.P("rows"))


def test_cache_key_includes_the_context_of_each_equation():
    def trace_sample(is_partitionable):
        with jax.threefry_partitionable(is_partitionable):
            return staging.trace_function(jax.random.normal, jax.random.key(0)).code

    assert trace_sample(True) == trace_sample(True) != trace_sample(False)


def test_cache_key_distinguishes_signed_zeros():
    def trace_lookup(fill_value):
        def look_up(x):
            return 1 / x.at[jnp.array([5])].get(mode="fill", fill_value=fill_value)

        return staging.trace_function(look_up, jnp.ones(1)).code

    assert trace_lookup(0.0) == trace_lookup(0.0) != trace_lookup(-0.0)


def test_jaxpr_names_that_staging_relies_on_exist():
    @jax.custom_vjp
    def identity(x):
        return x

    identity.defvjp(lambda x: (x, None), lambda _, cotangent: (cotangent,))
    jaxpr = jax.make_jaxpr(lambda x: (jnp.clip(x, 0), jax.nn.relu(x), identity(x), x + 1))(1.0)
    equations = {equation.primitive.name: equation for equation in iterate_equations(jaxpr)}
    for name, parameter in (staging._PLAIN_CALLS | staging._CUSTOM_DERIVATIVE_CALLS).items():
        assert equations[name].params[parameter].eqns is not None
    assert list(map(staging._is_literal, equations["add"].invars)) == [False, True]
