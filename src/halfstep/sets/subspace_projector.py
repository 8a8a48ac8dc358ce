"""Projection onto A x = b for a sparse A, to rounding error, in float64 NumPy."""

from functools import cached_property
from typing import Any

import numpy as np

from ..backend import Array
from ..linalg import LinearMap
from .gram import factorize_gram_matrix

MAX_REFINEMENT_COUNT = 30
ROUNDING_ERROR = 4 * np.finfo(float).eps  # of a row's residual, relative to its terms


class SubspaceProjector:
    """Solves the normal equations by a sparse factorization, with iterative refinement."""

    def __init__(self, A: Any, b: Array) -> None:
        from scipy import sparse

        row_norms = np.sqrt((A * A).sum(axis=1))
        weights = 1 / np.where(row_norms > 0, row_norms, 1)
        self.A, self.b = (sparse.diags_array(weights) @ A).tocsr(), weights * b
        self.row_sums = abs(self.A).sum(axis=1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_solve_system"}

    def project_point(self, z: Array) -> Array:
        return self._refine_point(z, self.b)

    def compute_jvp(self, z: Array, tangent: Array) -> Array:
        return self._refine_point(tangent, 0 * self.b)

    def measure_violation(self, x: Array, b: Array) -> float:
        """Return the largest residual of a row, relative to the row's terms."""
        terms = self.row_sums * abs(x).max() + abs(b)
        return float((abs(self.A @ x - b) / (terms + (terms == 0))).max())

    @cached_property
    def _solve_system(self) -> LinearMap:
        return factorize_gram_matrix(self.A)

    def _refine_point(self, x: Array, b: Array) -> Array:
        """Each correction lies in the row space, so the limit is the nearest point."""
        previous_norm = np.inf
        for _ in range(MAX_REFINEMENT_COUNT):
            residual = self.A @ x - b
            if not (norm := np.linalg.norm(residual)) < 0.9 * previous_norm:
                break
            x, previous_norm = x - self._solve_system(residual) @ self.A, norm
            if self.measure_violation(x, b) <= ROUNDING_ERROR:
                break
        return x
