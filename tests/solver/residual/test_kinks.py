"""One-sided penalties, whose stiff side must not hide the error on the soft side."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import halfstep as hs


def evaluate_contact(x, targets, stiffness, xp=np):
    """Springs pull x to `targets`, and a penalty keeps it below 1."""
    return x - targets + stiffness * xp.maximum(x - 1, 0)


@pytest.mark.parametrize("stiffness", [1e9, 1e12])
@pytest.mark.parametrize("size", [1, 30])
@pytest.mark.parametrize("depth", [1e-9, 1e-6])
def test_start_inside_a_penalty_leaves_it(stiffness, size, depth):
    x0 = np.r_[np.full(size - 1, 0.5), 1 + depth]
    result = hs.solve(evaluate_contact, x0, args=(0.5, stiffness))
    assert result.success
    assert_allclose(result.x, 0.5, rtol=1e-4)


@pytest.mark.parametrize("stiffness", [1e6, 1e9, 1e12])
def test_contacts_close_and_open_along_a_load_path(stiffness):
    x = np.zeros(6)
    for phase in np.linspace(0, 6, 12):
        targets = 1 + 0.5 * np.sin(phase + np.arange(6))
        result = hs.solve(evaluate_contact, x, args=(targets, stiffness))
        assert result.success
        assert_allclose(x := result.x, np.minimum(targets, 1), rtol=1e-4)


def test_solution_at_a_kink_passes():
    result = hs.solve(lambda x: np.maximum(x - 1, 0.01 * (x - 1)), [3.0, -2.0])
    assert result.success
    assert_allclose(result.x, 1, rtol=1e-4)


def test_start_inside_a_penalty_leaves_it_under_jit():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        solve = jax.jit(lambda x: hs.solve(evaluate_contact, x, args=(0.5, 1e9, jax.numpy)))
        for depth in 1e-9, 1e-6:
            result = solve(np.array([1 + depth]))
            assert result.success
            assert_allclose(result.x, 0.5, rtol=1e-4)
