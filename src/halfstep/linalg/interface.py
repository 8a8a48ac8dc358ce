"""The interface of every linear solver."""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from ..backend import Array
from .gmres import LinearMap
from .matrices import add_diagonal

# Maps a vector d to the solver of matrix + diag(d). Each call invalidates the previous solver.
type ShiftedFactorizer = Callable[[Array], LinearMap]


class LinearSolver(Protocol):
    """Solves systems with a float64 NumPy array or a SciPy sparse array."""

    # The diagonal shift that makes a monotone matrix with rows of norm 1 safe to factorize.
    min_shift: ClassVar[float] = 1e-13
    is_stable: ClassVar[bool] = True  # False if it does not pivot

    def estimate_cost(self, matrix: Any) -> float:
        """Return the estimated seconds of `factorize_matrix`; infinity if it needs too much RAM."""

    def factorize_matrix(self, matrix: Any) -> LinearMap:
        """Return the function rhs -> matrix^-1 rhs, which returns NaN if `matrix` is singular.

        `matrix` may be overwritten, and must not be modified afterwards.
        """

    def analyze_pattern(self, matrix: Any) -> ShiftedFactorizer:
        """Prepare the factorizations of `matrix` under several diagonal shifts."""
        return lambda diagonal: self.factorize_matrix(add_diagonal(matrix, diagonal))

    def restrict_to_block(self, indices: Array) -> "LinearSolver":
        """Return the solver for the submatrix with these rows and columns."""
        return self


def fill_with_nan(rhs: Array) -> Array:
    return np.nan * rhs
