"""Generated problems on which the default method has failed, stored as arrays."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs


def load_problem(name):
    """The solver sees x = scales * z and operator_scale * (M z + q) / scales."""
    with np.load(Path(__file__).parents[1] / "stored" / "regression-problems.npz") as arrays:
        keys = [key for key in arrays if key.startswith(f"{name}/")]
        return SimpleNamespace(**{key.partition("/")[2]: arrays[key] for key in keys})


def build_float32_operator(problem, nonlinearity=lambda z: 0):
    arrays = problem.M, problem.q, problem.scales, problem.operator_scale / problem.scales
    M, q, scales, row_scales = (array.astype("float32") for array in arrays)
    return lambda x: row_scales * (M @ (x / scales) + q + nonlinearity(x / scales))


@pytest.mark.parametrize("name", ["degenerate_box", "degenerate_orthant"])
def test_degenerate_skew_problem_is_solved(name):
    problem = load_problem(name)
    scales, operator_scale = problem.scales, problem.operator_scale
    operator = hs.Affine(
        operator_scale * problem.M / scales / scales[:, None], operator_scale * problem.q / scales
    )
    domain = hs.Box(problem.lower * scales, problem.upper * scales)
    result = hs.solve(operator, problem.start * scales, domain=domain)
    z = result.x / scales
    assert result.success
    assert_allclose(
        np.clip(z - problem.M @ z - problem.q, problem.lower, problem.upper), z, 0, 1e-6
    )


def test_unsolvable_float32_problem_with_distant_start_fails():
    problem = load_problem("unsolvable")
    operator, x0 = build_float32_operator(problem), np.float32(problem.start * problem.scales)
    assert not hs.solve(operator, x0, domain=hs.NonNegative(), max_iterations=2000).success


def test_rescaling_preserves_best_iterate():
    problem = load_problem("overflow")  # the probes overflow, which corrupts the scaling factors
    evaluate_flat = build_float32_operator(problem, lambda z: np.exp(z / 4))

    def evaluate_operator(blocks):
        return tuple(np.split(evaluate_flat(np.concatenate(blocks)), [4]))

    x0 = tuple(np.split(np.float32(problem.start * problem.scales), [4]))
    domain = hs.Product(hs.L1(problem.operator_scale / 2 / problem.scales[:4]), hs.Box())
    early, late = (
        hs.solve(evaluate_operator, x0, domain=domain, max_iterations=limit) for limit in (31, 1500)
    )
    assert late.success or late.residual <= early.residual
