"""The vectorized elimination that batches of small problems use in place of LAPACK."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
small_systems = pytest.importorskip("halfstep.backend.small_systems")


@pytest.mark.parametrize("size", [1, 6])
def test_elimination_is_backward_stable_and_isolates_singular_members(size):
    rng = np.random.default_rng(0)
    bases = np.linalg.qr(rng.normal(size=(2, 20, size, size)))[0]
    A = (bases[0] * np.logspace(0, -12, size)) @ bases[1]
    A[1], A[0] = np.eye(size)[::-1], 0  # one that needs pivoting, and a singular one
    B = A @ rng.normal(size=(20, size, 2))
    with jax.enable_x64():
        X = np.asarray(jax.vmap(small_systems.solve_small_system)(np.concatenate([A, B], axis=2)))
    assert not np.isfinite(X[0]).any()
    assert abs(A @ X - B)[1:].max() < 1e-14
