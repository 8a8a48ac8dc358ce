"""Path following through turning points and bifurcations, and its bordered systems."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import sparse

from halfstep.backend import Backend
from halfstep.linalg.bordered import solve_bordered_system
from halfstep.solver.algorithms.continuation import Homotopy, Linearization, PathFollowing
from halfstep.solver.loop import Point


@dataclass(frozen=True)
class ScalarHomotopy(Homotopy):
    function: object  # of z and the parameter; returns H and its two partial derivatives
    start: tuple
    convert: object = np.array
    final_parameter: float = 6.0

    def get_start_point(self):
        return np.array(self.start, float)

    def linearize(self, point):
        value, *derivatives = self.function(*point)
        candidate = Point(point[0], None, 0.0, abs(value) + abs(point[1] - self.final_parameter))
        return Linearization(point, np.array([value]), self.convert([derivatives]), candidate)


def follow_path(homotopy, **settings):
    algorithm, parameters = PathFollowing(Backend(np, np.dtype(float)), **settings), []
    state = algorithm.init_state(homotopy, Point(0.0, None, 0.0, math.inf), 0.5)
    for _ in range(150):
        state = algorithm.take_step(homotopy, state, None)
        parameters.append(state.inner.base_point[-1])
    return state, algorithm.is_stuck(state.inner), np.array(parameters)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_path_passes_turning_points_and_ends_at_final_parameter(convert):
    homotopy = ScalarHomotopy(
        lambda z, t: (z**3 - 7 * z - t, 3 * z**2 - 7, -1), (-4, -36), convert, 36
    )
    state, _, parameters = follow_path(homotopy, max_step_length=2.0)
    assert state.inner.has_ended
    assert state.best.x == pytest.approx(4, abs=1e-14)
    assert np.diff(parameters).min() < -1


@pytest.mark.parametrize("bifurcation_step_length", [0.0, 0.01])
def test_bifurcation_is_crossed_only_if_allowed(bifurcation_step_length):
    homotopy = ScalarHomotopy(lambda z, t: (z**3 + (1 - t) * z, 3 * z**2 + 1 - t, -z), (0, 0))
    state, is_stuck, _ = follow_path(homotopy, bifurcation_step_length=bifurcation_step_length)
    assert state.inner.has_ended == (not is_stuck) == (bifurcation_step_length > 0)


@pytest.mark.parametrize("size", [2, 7, 90])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_bordered_system_gives_solution_and_determinant_sign(size, convert):
    rng = np.random.default_rng(0)
    for _ in range(8):
        system, rhs = rng.normal(size=(size, size)), rng.normal(size=(size, 2))
        system *= (rng.random(system.shape) < 0.3) | np.eye(size, dtype=bool)[::-1]
        solution, sign = solve_bordered_system(convert(system[:-1]), system[-1], rhs)
        np.testing.assert_allclose(system @ solution, rhs, atol=1e-9)
        assert sign == np.linalg.slogdet(system)[0]
    solution, sign = solve_bordered_system(convert(0 * system[:-1]), system[-1], rhs)
    assert (sign, np.isnan(solution).all()) == (0, True)
