import numpy as np
import pytest

from halfstep.backend import Backend
from halfstep.linalg import solve_gmres

BACKEND = Backend(np, np.float64)


@pytest.mark.parametrize("restart_length", [5, 30])
def test_gmres_meets_atol_and_reports_true_residual(restart_length):
    rng = np.random.default_rng(0)
    matrix, b = np.eye(30) + 0.1 * rng.normal(size=(30, 30)), rng.normal(size=30)
    x, residual_norm = solve_gmres(BACKEND, lambda v: matrix @ v, b, 1e-10, restart_length, 100)
    assert residual_norm == pytest.approx(np.linalg.norm(b - matrix @ x), abs=0)
    assert residual_norm <= 1e-10


def test_gmres_stops_on_stagnation():
    inputs = []

    def shift_cyclically(v):
        inputs.append(v)
        return np.roll(v, 1)

    _, residual_norm = solve_gmres(BACKEND, shift_cyclically, np.eye(20)[0], 1e-10, 5, 100)
    assert residual_norm == pytest.approx(1)
    assert len(inputs) == 5 + 1
