import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs


@pytest.mark.parametrize("seed", range(4))
def test_newton_steps_do_not_overshoot_where_operator_saturates(seed):
    rng = np.random.default_rng(seed)
    factor, solution = rng.normal(size=(6, 12)), rng.normal(size=12)
    result = hs.solve(
        lambda x: factor.T @ factor @ (x - solution) + np.tanh(x - solution),
        300 * rng.normal(size=12),
        method="newton",
        max_iterations=30,
    )
    assert result.success
    assert_allclose(result.x, solution, atol=1e-6)
