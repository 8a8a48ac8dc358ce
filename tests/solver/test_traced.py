"""Solves under jax.jit and jax.vmap. Compilation is slow, so each test has several assertions."""

import numpy as np
import pytest
from generators import small_batches
from helpers import build_monotone_affine
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint

import halfstep as hs

jax = pytest.importorskip("jax")
jnp = jax.numpy


def test_float32_batch_isolates_failed_members():
    rng, batch_size = np.random.default_rng(0), 131  # more than a chunk, and not a multiple of one
    M = build_monotone_affine(0, n=3)[0].astype("float32")
    shifts, starts = rng.normal(size=(2, batch_size, 3)).astype("float32")
    uppers, slopes = (
        rng.uniform(0.1, 2, batch_size).astype("float32"),
        np.ones(batch_size, "float32"),
    )
    shifts[1], uppers[2] = np.nan, -1  # an undefined operator; an empty box
    shifts[130], uppers[130], slopes[130] = -1, np.inf, 0  # no solution

    def solve(shift, x0, upper, slope):
        return hs.solve(lambda x: slope * (M @ x + x**3) + shift, x0, domain=hs.Box(0, upper))

    result = jax.jit(jax.vmap(solve))(shifts, starts, uppers, slopes)
    assert_array_equal(np.flatnonzero(~result.success), [1, 2, 130])
    assert result.status[1] == result.status[2] == hs.Status.NON_FINITE
    assert "128 of 131 converged" in result.message
    assert "128 of 131" in repr(result)
    assert result.x.dtype == "float32"
    assert not jax.config.jax_enable_x64
    x, is_solved = np.asarray(result.x, float), np.asarray(result.success)
    projected = np.clip(x - (x @ M.T + x**3 + shifts), 0, uppers[:, None])
    assert_allclose(x[is_solved], projected[is_solved], atol=1e-5)
    assert (result.residual <= result.threshold)[is_solved].all()
    assert_array_equal(result.history.calls[:, -1], result.calls)


@jax.enable_x64()
def test_ill_conditioned_lcp_batch_converges_and_respects_limits():
    data = np.concatenate(
        [
            small_batches.build_lcp_batch(m, 2, 12, 6).data
            for m in small_batches.MATRIX_SAMPLERS.values()
        ]
    )
    M, q = data[:, :-1], data[:, -1]

    def solve(**options):
        return jax.vmap(lambda M, q: hs.solve_lcp(M, q, **options))(M, q)

    result = solve()
    assert result.success.all()
    x = np.asarray(result.x)
    values, row_scales = (np.einsum("kij,kj->ki", f(M), x) + f(q) for f in (np.asarray, abs))
    assert (x >= 0).all()
    assert (np.where(x > 0, abs(values), -values) <= 1e-5 * row_scales).all()
    assert np.median(result.calls) < 250
    assert result.calls.max() < 4000  # the limit of the reliability benchmark

    for limit in (7, 45, 150):
        limited = solve(max_calls=limit)
        assert (limited.calls <= limit).all()
        assert (limited.status[~limited.success] == hs.Status.MAX_CALLS).all()
        assert (solve(max_iterations=limit).iterations <= limit).all()
    warm = solve(warm_start=hs.solve_lcp(M[0], q[0]))
    assert warm.success.all()
    assert warm.calls[0] < 12 < result.calls[0]


UNSOLVABLE_OPERATORS = [
    jnp.exp,
    lambda x: 1 / (1 + x**2),
    lambda x: x**2 + 1e-3,
    lambda x: jnp.tanh(x) - 1.001,
    lambda x: x.sum() + jnp.array([1.0, 1.01]),
]


@jax.enable_x64()
def test_newton_steps_reject_asymptotes_and_escape_limit_cycles():
    dirac, forsaken = (
        small_batches.build_classic_batches()[name].operator for name in ("Dirac-GAN", "Forsaken")
    )
    operators = [
        lambda x: dirac(x, 0, jnp),
        lambda x: forsaken(x, 0.45, jnp),
        *UNSOLVABLE_OPERATORS,
    ]

    def solve(k):
        return hs.solve(lambda x: jax.lax.switch(k, operators, x), jnp.ones(2), max_iterations=3000)

    result = jax.vmap(solve)(jnp.arange(len(operators)))
    assert_array_equal(np.flatnonzero(result.success), [0, 1])
    assert_allclose(result.x[:2], [[0, 0], [0.0780266687, 0.4119338514]], atol=1e-7)


def test_nondifferentiable_callback_is_rescaled_and_counted():
    slopes, calls = np.logspace(-3, 3, 20, dtype="float32"), []

    def evaluate_in_numpy(x):
        calls.append(x)
        return slopes * (np.asarray(x) - 2)

    def solve(weights):
        return hs.solve(
            lambda x: jax.pure_callback(evaluate_in_numpy, x, x),
            jnp.zeros(20),
            penalty=hs.L1(weights),
        )

    result = jax.jit(solve)(slopes * np.linspace(0, 3, 20))
    assert result.success
    assert_allclose(result.x, np.maximum(2 - np.linspace(0, 3, 20), 0), atol=1e-2)
    assert result.calls == len(calls) < 400


@jax.enable_x64()
def test_named_method_matches_numpy():
    M, q = build_monotone_affine(0)
    options = {"method": "og", "max_iterations": 70, "tol": 0, "point": "average"}

    def solve(x0, gamma):
        schedule = lambda t: gamma / (t + 9)  # noqa: E731
        return hs.solve(hs.Affine(M, q), x0, domain=hs.Ball(1), step_size=schedule, **options)

    result = jax.jit(solve)(0 * q, 0.5)
    assert_allclose(result.x, solve(0 * q, 0.5).x, atol=1e-12)
    assert result.status == hs.Status.MAX_ITERATIONS


def test_each_key_gives_independent_run():
    operator = hs.Stochastic(lambda x, key: x - 1 + jax.random.normal(key, x.shape))

    def solve(key):
        return hs.solve(
            operator, jnp.zeros(2), step_size=lambda t: 1 / t, max_calls=2000, rng=key
        ).x

    x = jax.vmap(solve)(jax.vmap(jax.random.key)(jnp.arange(200) % 199))
    assert_array_equal(x[0], x[199])
    assert_allclose(x.mean(), 1, atol=0.01)
    assert_allclose(x.std(), 2000**-0.5, rtol=0.2)


@pytest.mark.parametrize(
    "options",
    [{}, {"x_scale": 2.0, "constraints": LinearConstraint(np.ones(2), ub=1), "domain": hs.Ball(1)}],
)
def test_every_certificate_branch_is_traceable(options):
    def solve(q):
        return hs.solve(hs.Affine(np.eye(2), q), q, **options)

    assert jax.eval_shape(solve, jnp.ones(2)).x.shape == (2,)


@pytest.mark.parametrize("option", [{"max_time": 1}, {"callback": print}, {"progress": True}])
def test_eager_only_option_is_rejected_by_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        jax.jit(lambda x0: hs.solve(lambda x: x, x0, **option))(jnp.ones(2))


def test_numpy_start_is_rejected():
    with pytest.raises(TypeError, match="x0 must hold JAX arrays"):
        jax.jit(lambda t: hs.solve(lambda x: x - t, np.zeros(2)))(1.0)
