"""The choice of a direct solver."""

from typing import Any

from ..backend import Array
from .dense_solvers import DenseLU, solve_with_numpy
from .gmres import LinearMap
from .interface import LinearSolver
from .matrices import is_sparse
from .sparse_solvers import HAS_QDLDL, QuasiDefiniteLDL, SparseLU, StaticPivotLU
from .symmetry import BlockStructure


def select_linear_solver(matrix: Any) -> LinearSolver:
    return SparseLU() if is_sparse(matrix) else DenseLU()


def select_shifted_solver(matrix: Any, structure: BlockStructure | None) -> LinearSolver:
    """Return the fastest solver for a monotone matrix that is shifted by its `min_shift`.

    It may be inaccurate, so its solutions need refinement. A sparse matrix needs its `structure`.
    """
    if structure is None or not is_sparse(matrix):
        return select_linear_solver(matrix)
    if structure.is_symmetric and HAS_QDLDL:
        return QuasiDefiniteLDL(signs=structure.signs)
    return StaticPivotLU()


def factorize_matrix(matrix: Any) -> LinearMap:
    """Apply `LinearSolver.factorize_matrix` of the solver that suits `matrix`."""
    return select_linear_solver(matrix).factorize_matrix(matrix)


def solve_linear_system(matrix: Any, rhs: Array) -> Array:
    """Solve once. NumPy does the dense case, because SciPy's threads would contend with its own."""
    return factorize_matrix(matrix)(rhs) if is_sparse(matrix) else solve_with_numpy(matrix, rhs)
