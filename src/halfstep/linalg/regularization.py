"""Factorize a monotone matrix that may be singular, and remove the error of its regularization."""

import math
from typing import Any

import numpy as np

from ..backend import Array
from .gmres import LinearMap
from .interface import LinearSolver
from .probes import build_periodic_probe

MAX_STEP_COUNT = 12  # each adds two vectors
MIN_REDUCTION = 0.7  # a step that gains less has met rounding, or a singular matrix's null space

# Factors without pivoting have broken down if they leave this relative residual. The shift then
# grows by this factor, up to this size.
MAX_PROBE_RESIDUAL, SHIFT_GROWTH, MAX_SHIFT = 0.01, 30, 1e-5


class RegularizedFactorizer:
    """Factorizes matrix + diag(d) + shift * I for several d. The rows have norms of about 1."""

    def __init__(self, solver: LinearSolver, matrix: Any, min_shift: float = 0.0) -> None:
        self.matrix, self.shift = matrix, max(solver.min_shift, min_shift)
        self.factorize_shifted = solver.analyze_pattern(matrix)
        self.probe = None if solver.is_stable else build_periodic_probe(matrix.shape[0])

    def __call__(self, diagonal: Array) -> LinearMap:
        """Return the solver, which is valid until the next call."""
        while True:
            solve = self.factorize_shifted(shifted := diagonal + self.shift)
            if self.probe is None or self.shift > MAX_SHIFT:
                return solve
            x = solve(self.probe)
            residual = self.matrix @ x + shifted * x - self.probe
            if residual @ residual <= MAX_PROBE_RESIDUAL**2 * len(x):
                return solve
            self.shift *= SHIFT_GROWTH


def solve_with_refinement(
    matvec: LinearMap, solve: LinearMap, rhs: Array, rtol: float, atol: float = 0.0
) -> Array:
    """Return the x with matvec(x) = rhs, by generalized conjugate residuals with `solve`.

    It ends once the residual norm is at most `atol` or `rtol` times that of `rhs`, or stagnates.
    """
    x, residual, norm = np.zeros_like(rhs), rhs, math.sqrt(rhs @ rhs)
    target = max(atol, rtol * norm)
    pairs: list[tuple[Array, Array]] = []  # directions, and their orthonormal images
    while norm > target and len(pairs) < MAX_STEP_COUNT:
        direction = solve(residual)
        image = matvec(direction)
        for earlier_direction, earlier_image in pairs:
            overlap = image @ earlier_image
            direction = direction - overlap * earlier_direction
            image = image - overlap * earlier_image
        if not 0 < (length := math.sqrt(image @ image)) < math.inf:
            break
        direction, image = direction / length, image / length
        coefficient = image @ residual
        next_residual = residual - coefficient * image
        next_norm = math.sqrt(next_residual @ next_residual)
        if next_norm > MIN_REDUCTION * norm and pairs:
            break
        x, residual, norm = x + coefficient * direction, next_residual, next_norm
        pairs.append((direction, image))
    return x
