import numpy as np
import pytest

from halfstep.solver.strategies.traced_newton import TracedNewton

jax = pytest.importorskip("jax")


def test_solves_small_ill_conditioned_problem_before_first_step(solve_with):
    slopes, strategy = np.geomspace(1e-3, 1, 8, dtype="float32"), TracedNewton()

    def solve_problem(x0):
        return solve_with([strategy], lambda x: slopes * (x - 2), x0, atol=1e-6)

    result = jax.jit(solve_problem)(jax.numpy.ones(8))
    assert result.success
    np.testing.assert_allclose(result.x, 2, rtol=1e-3)
    assert 0 < result.iterations <= 5
