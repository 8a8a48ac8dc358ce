"""Problems without a solution, in which a large offset or multiplier hides the inconsistency."""

import numpy as np
import pytest
from scipy.optimize import LinearConstraint

import halfstep as hs

NEGATIVE_FUNCTIONS = {
    "tanh": lambda t: np.tanh(t) - 1.001,
    "fading": lambda t: -1 / (1 + t**2),
    "parabola": lambda t: -(t**2) - 1e-3,
}


@pytest.mark.parametrize("name", NEGATIVE_FUNCTIONS)
@pytest.mark.parametrize("offset", [32.0, 2.0**15, 2.0**23])
def test_negative_function_beside_offset_has_no_root(name, offset):
    def evaluate_operator(x):
        return np.r_[1e5 * (x[0] - 50), NEGATIVE_FUNCTIONS[name](x[1] - offset)]

    for start in np.linspace(-2, 2, 5):
        assert not hs.solve(evaluate_operator, [0, offset + start], max_iterations=100).success


@pytest.mark.parametrize("offset", [64.0, 512.0, 2.0**21])
def test_contradiction_is_not_excused_by_rounding_of_other_rows(offset):
    constraints = [LinearConstraint([1, -1], lb=2e-6), LinearConstraint([1, -1], ub=0)]
    center = offset + np.array([0.9, -0.3])
    result = hs.solve(lambda x: x - center, [0, 0], constraints=constraints, max_iterations=300)
    assert not result.success
