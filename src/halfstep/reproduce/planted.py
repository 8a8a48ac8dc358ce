"""Small affine problems on a box, whose solution and constants are known."""

from typing import NamedTuple

import numpy as np

from ..backend import Array
from ..sets import Box

FREE_COUNT, ACTIVE_COUNT = 16, 4  # the entries of the solution that are interior, and at a bound
BOX = Box(-1, 1)


class PlantedProblem(NamedTuple):
    """V(x) = M (x - x*) + V(x*), applied to each row of x. M is `modulus` plus a skew matrix."""

    matrix: Array
    solution: Array
    solution_value: Array  # V(x*), which is nonzero only where a bound is active
    x0: Array
    modulus: float
    lipschitz: float

    def evaluate_operator(self, x: Array) -> Array:
        return (x - self.solution) @ self.matrix.T + self.solution_value


def build_planted_problem(
    rng: np.random.Generator, *, min_frequency: float, modulus: float = 0.0
) -> PlantedProblem:
    """Return a problem that rotates the free entries at frequencies from `min_frequency` to 1."""
    basis = np.linalg.qr(rng.standard_normal((FREE_COUNT, FREE_COUNT)))[0]
    n = FREE_COUNT + ACTIVE_COUNT
    rotations = np.kron(np.diag(np.geomspace(min_frequency, 1, FREE_COUNT // 2)), [[0, 1], [0, 0]])
    generator = 0.05 * rng.standard_normal((n, n))
    generator[:FREE_COUNT, :FREE_COUNT] = basis @ rotations @ basis.T
    matrix = generator - generator.T + modulus * np.eye(n)
    active_bounds = rng.choice([-1.0, 1.0], ACTIVE_COUNT)
    solution = np.concatenate([rng.uniform(-0.2, 0.2, FREE_COUNT), active_bounds])
    solution_value = np.concatenate([np.zeros(FREE_COUNT), -0.5 * active_bounds])
    # The initial error is the same in the plane of every rotation.
    x0 = solution + np.concatenate([0.2 * basis.sum(axis=1), -0.1 * active_bounds])
    lipschitz = float(np.linalg.norm(matrix, 2))
    return PlantedProblem(matrix, solution, solution_value, BOX.prox(x0), modulus, lipschitz)
