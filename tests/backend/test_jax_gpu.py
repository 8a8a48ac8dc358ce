"""JAX solves on a GPU. `make gpu` runs these."""

import numpy as np
import pytest
from helpers import build_monotone_affine, compute_lcp_residual
from numpy.testing import assert_allclose

import halfstep as hs

jax = pytest.importorskip("jax")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")]


def test_game_solve_makes_no_device_to_host_transfer():
    payoffs = jax.random.normal(jax.random.key(0), (2000, 2000))
    solve = jax.jit(hs.solve_game).lower(payoffs).compile()
    with jax.transfer_guard("disallow"):
        result = jax.block_until_ready(solve(payoffs))
    assert result.success
    A, x, y = (np.asarray(array, float) for array in (payoffs, *result.strategies))
    assert (A @ y).max() - (x @ A).min() <= 1.01e-4 * np.ptp(A)
    assert result.strategies[0].devices() == payoffs.devices()


def test_batched_solve_and_gradients_keep_float32_precision():
    M, q = build_monotone_affine(0, n=40)
    shifts = jax.numpy.linspace(0, 1, 256)

    def compute_solution_sum(shift):
        x = hs.solve_lcp(jax.numpy.asarray(M), q - shift).x
        return x.sum(), x

    gradients, xs = jax.jit(jax.vmap(jax.grad(compute_solution_sum, has_aux=True)))(shifts)
    for shift, gradient, x in zip(*map(np.asarray, (shifts, gradients, xs)), strict=True):
        assert compute_lcp_residual(M, q - shift, x) < 1e-4
        assert_allclose(gradient, np.linalg.inv(M[x > 0][:, x > 0]).sum(), rtol=1e-3)
