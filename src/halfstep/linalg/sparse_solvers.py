"""Direct solvers for SciPy's sparse arrays, by SuperLU and QDLDL."""

import importlib.util
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Array
from .fill_in import estimate_sparse_lu_cost
from .gmres import LinearMap
from .interface import LinearSolver, ShiftedFactorizer, fill_with_nan
from .matrices import get_row_indices
from .symmetry import extract_upper_triangle

HAS_QDLDL = importlib.util.find_spec("qdldl") is not None  # it has no build for Python 3.15
# Without pivoting, rounding errors grow as 1 / shift, so this is about the root of the precision.
STATIC_PIVOT_SHIFT = 1e-9
COLAMD_PIVOT_THRESHOLD = 0.1  # of a column's largest entry: the usual limit on element growth
MAX_ORDERED_LENGTH = 8000  # entries in a row and its column, for the minimum degree ordering


@dataclass(frozen=True)
class _SparseSolver(LinearSolver):
    max_fill_count: int = 50_000_000  # about 1 GB for two factors

    def estimate_cost(self, matrix: Any) -> float:
        fill_count, seconds = estimate_sparse_lu_cost(matrix)
        return seconds if fill_count <= self.max_fill_count else math.inf


@dataclass(frozen=True)
class SparseLU(_SparseSolver):
    """SuperLU with pivoting, for any matrix."""

    pivot_threshold: float = 1e-3  # small, because off-diagonal pivots defeat a symmetric ordering

    def factorize_matrix(self, matrix: Any) -> LinearMap:
        matrix = matrix.tocsc()
        pivots = abs(matrix.diagonal())[get_row_indices(matrix)]
        if (pivots >= self.pivot_threshold * abs(matrix.data)).all():
            return _factorize_symmetrically(matrix, self.pivot_threshold)
        # This ordering bounds the fill-in whichever rows become pivots.
        return _get_solver(run_superlu(matrix, "COLAMD", COLAMD_PIVOT_THRESHOLD))


@dataclass(frozen=True)
class StaticPivotLU(_SparseSolver):
    """SuperLU with diagonal pivots, so that the fill-in is as predicted.

    It is stable if the matrix plus its transpose is positive definite.
    """

    min_shift, is_stable = STATIC_PIVOT_SHIFT, False

    def factorize_matrix(self, matrix: Any) -> LinearMap:
        return _factorize_symmetrically(matrix.tocsc(), 0.0)


@dataclass(frozen=True, eq=False)
class QuasiDefiniteLDL(_SparseSolver):
    """QDLDL, for a monotone matrix for which diag(signs) @ matrix is symmetric."""

    is_stable = False
    signs: Array = None

    @property
    def min_shift(self) -> float:  # type: ignore[override]
        return STATIC_PIVOT_SHIFT if np.ptp(self.signs) else LinearSolver.min_shift

    def factorize_matrix(self, matrix: Any) -> LinearMap:
        return self.analyze_pattern(matrix)(np.zeros(len(self.signs)))

    def restrict_to_block(self, indices: Array) -> LinearSolver:
        return QuasiDefiniteLDL(self.max_fill_count, self.signs[indices])

    def analyze_pattern(self, matrix: Any) -> ShiftedFactorizer:
        import qdldl

        signs, triangle, factors = self.signs, extract_upper_triangle(matrix, self.signs), None
        positions = triangle.indptr[1:] - 1
        unshifted = triangle.data[positions]

        def factorize_shifted(diagonal: Array) -> LinearMap:
            nonlocal factors
            triangle.data[positions] = unshifted + signs * diagonal
            if factors is not None:
                factors.update(triangle, upper=True)
            else:
                try:
                    factors = qdldl.Solver(triangle, upper=True)
                except RuntimeError:  # a pivot is zero
                    return fill_with_nan
            solve = factors.solve
            return lambda rhs: solve(signs * rhs)

        return factorize_shifted


def _factorize_symmetrically(matrix: Any, threshold: float) -> LinearMap:
    # Minimum degree takes quadratic time on a dense row or column, which COLAMD sets aside.
    lengths = np.diff(matrix.indptr) + np.bincount(matrix.indices, minlength=matrix.shape[0])
    ordering = "COLAMD" if lengths.max(initial=0) > MAX_ORDERED_LENGTH else "MMD_AT_PLUS_A"
    return _get_solver(run_superlu(matrix, ordering, threshold, options={"SymmetricMode": True}))


def _get_solver(factors: Any) -> LinearMap:
    return fill_with_nan if factors is None else factors.solve


def run_superlu(matrix: Any, ordering: str, threshold: float, **options: Any) -> Any:
    """Return SciPy's `SuperLU` factors of a CSC matrix, or None if it is singular."""
    from scipy.sparse.csgraph import structural_rank
    from scipy.sparse.linalg import splu

    # SuperLU writes out of bounds on a structurally singular matrix, instead of reporting it.
    if not matrix.diagonal().all() and structural_rank(matrix != 0) < matrix.shape[0]:
        return None
    try:
        # Relaxed supernodes and wide panels cost more than they save on such sparse factors.
        return splu(matrix, ordering, threshold, relax=1, panel_size=4, **options)
    except RuntimeError:
        return None
