"""Classical algebraic multigrid by PyAMG, for a large discretized elliptic operator.

One hierarchy serves every principal submatrix, as an active-set method needs: a coarse unknown
takes part in a cycle if the fine unknown at its position does.
"""

import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from . import cost_model
from .dense_solvers import DenseLU
from .gmres import LinearMap
from .interface import LinearSolver, fill_with_nan
from .matrices import is_sparse, scale_symmetrically
from .symmetry import is_symmetric

HAS_PYAMG = importlib.util.find_spec("pyamg") is not None  # it has no build for Python 3.15
MIN_SIZE = 10_000  # below it, importing PyAMG takes longer than factorizations
# Of the diagonal, on average. It is 1 / 200 on a grid with 200 nodes on a side. With larger sums,
# conjugate gradients are faster without a preconditioner.
MAX_ROW_SUM = 0.005
MAX_ABSOLUTE_ROW_SUM = 2.5  # of the diagonal: 2 for a Laplacian, and 3.2 for a biharmonic operator
MAX_COARSEST_SIZE = 100
MIN_COARSEST_EIGENVALUE = 1e-8  # with a unit diagonal; Galerkin products leave rounding error
MAX_ENTRY_GROWTH = 2  # of a coarse matrix over the finest; a graph without geometry exceeds it
MAX_COARSE_FRACTION = 0.9  # of a level's unknowns; above it, coarsening has stagnated
STRENGTH_THRESHOLD = 0.25  # Ruge and Stueben's choice
SOLVE_STEP_COUNT = 10  # first-order steps that cost as much as one inexact solve
MAX_CYCLE_COUNT = 60  # of one solve, several times what an elliptic operator needs


class Level(NamedTuple):
    matrix: Any
    prolongation: Any = None  # from the next coarser level
    restriction: Any = None
    coarse_indices: Array = None  # of the unknowns that the next level keeps


def is_elliptic(M: Any) -> bool:
    """Return whether M is sparse, symmetric and like the Laplacian on a fine grid."""
    if not is_sparse(M):
        return False
    diagonal, ones = M.diagonal(), np.ones(M.shape[0])
    return bool(
        diagonal.min() > 0
        and np.mean(abs(M @ ones) / diagonal) <= MAX_ROW_SUM
        and (abs(M) @ ones <= MAX_ABSOLUTE_ROW_SUM * diagonal).all()
        and is_symmetric(M)
    )


def find_hierarchy(
    M: Any, cached: Sequence[Level] = (), has_time: Callable[[], bool] = lambda: True
) -> Sequence[Level]:
    """Return M's levels from fine to coarse, which may be `cached`; none unless M is elliptic."""
    if cached and is_sparse(M) and np.may_share_memory(cached[0].matrix.data, M.data):
        return cached
    if not (HAS_PYAMG and is_sparse(M) and M.shape[0] >= MIN_SIZE):
        return ()
    # A tridiagonal matrix is factorized faster, and PyAMG's indices have 32 bits.
    return (
        _build_hierarchy(M, has_time) if 3 * M.shape[0] < M.nnz < 2**30 and is_elliptic(M) else ()
    )


def _build_hierarchy(M: Any, has_time: Callable[[], bool]) -> list[Level]:
    from pyamg.classical.interpolate import direct_interpolation
    from pyamg.classical.split import RS
    from pyamg.strength import classical_strength_of_connection
    from scipy import sparse

    indices, row_starts = (a.astype(np.int32, copy=False) for a in (M.indices, M.indptr))
    matrix, levels = sparse.csr_array((M.data, indices, row_starts), M.shape), []
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    while matrix.shape[0] > MAX_COARSEST_SIZE:
        if not has_time():
            return []
        strength = classical_strength_of_connection(matrix, theta=STRENGTH_THRESHOLD)
        splitting = RS(strength)
        if not 0 < splitting.mean() < MAX_COARSE_FRACTION:
            return []
        P = direct_interpolation(matrix, strength, splitting)
        levels.append(Level(matrix, P, P.T.tocsr(), np.flatnonzero(splitting)))
        matrix = levels[-1].restriction @ matrix @ P
        if matrix.nnz > MAX_ENTRY_GROWTH * M.nnz or not np.isfinite(matrix.data).all():
            return []
    # The smoothest mode reaches the coarsest level. If it is a null vector, cycles would drift.
    coarsest = matrix.toarray()
    scaling = abs(coarsest.diagonal()) ** -0.5
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(scale_symmetrically(coarsest, scaling)))
    return [*levels, Level(matrix)] if eigenvalues[0] > MIN_COARSEST_EIGENVALUE else []


@dataclass(frozen=True, eq=False)
class Multigrid(LinearSolver):
    """Inexact solves with the finest matrix of `levels`, or with its block for `indices`."""

    levels: Sequence[Level]
    indices: Array = field(default_factory=lambda: slice(None))
    # Of the residual. A cycle reduces every mode alike, so this also gives most of a digit of x.
    rtol: float = 0.15

    def estimate_cost(self, matrix: Any) -> float:
        return SOLVE_STEP_COUNT * cost_model.estimate_step_seconds(matrix.shape[0], matrix)

    def restrict_to_block(self, indices: Array) -> LinearSolver:
        return replace(
            self, indices=np.arange(self.levels[0].matrix.shape[0])[self.indices][indices]
        )

    def factorize_matrix(self, matrix: Any) -> LinearMap:
        is_free = np.zeros(self.levels[0].matrix.shape[0], bool)
        is_free[self.indices] = True
        system = BlockSystem(self.levels, is_free)

        def solve_block(rhs: Array) -> Array:
            padded = np.zeros(len(is_free))
            padded[self.indices] = rhs
            x = system.solve(padded, self.rtol)
            return fill_with_nan(rhs) if x is None else x[self.indices]

        return solve_block


class BlockSystem:
    """The submatrix of a level for the mask `is_free`. Vectors are full, with zeros elsewhere."""

    def __init__(self, levels: Sequence[Level], is_free: Array) -> None:
        self.level, self.is_free = levels[0], is_free
        self.rows = np.flatnonzero(is_free).astype(np.int32)
        self.coarser = None
        if len(levels) > 1:
            self.coarser = BlockSystem(levels[1:], is_free[self.level.coarse_indices])
        else:
            block = self.level.matrix.toarray()[np.ix_(self.rows, self.rows)]
            # A singular block must not pass for a regular one, so it gets no pseudoinverse.
            self.solve_coarsest = DenseLU().factorize_matrix(block)

    def apply_cycle(self, rhs: Array) -> Array:
        """Apply a symmetric V-cycle with Gauss-Seidel smoothing. Fixed rows of rhs are ignored."""
        from pyamg.amg_core import gauss_seidel_indexed

        (A, prolongation, restriction, _), rows, x = self.level, self.rows, np.zeros(len(rhs))
        if self.coarser is None:
            x[rows] = self.solve_coarsest(rhs[rows])
            return x
        arguments = A.indptr, A.indices, A.data, x, rhs, rows
        gauss_seidel_indexed(*arguments, 0, len(rows), 1)
        residual = A @ x
        np.subtract(rhs, residual, out=residual)
        residual *= self.is_free
        x += prolongation @ self.coarser.apply_cycle(restriction @ residual)
        x *= self.is_free
        gauss_seidel_indexed(*arguments, len(rows) - 1, -1, -1)
        return x

    def solve(
        self, rhs: Array, rtol: float, count_matvec: Callable[[], None] = lambda: None
    ) -> Array | None:
        """Run preconditioned conjugate gradients. Return None if they do not reach `rtol`."""
        residual, x = rhs * self.is_free, np.zeros(len(rhs))
        direction, previous, target = 0.0, 1.0, rtol * np.linalg.norm(residual)
        for _ in range(MAX_CYCLE_COUNT):
            if np.linalg.norm(residual) <= target:
                return x
            count_matvec()
            preconditioned = self.apply_cycle(residual)
            energy = preconditioned @ residual
            preconditioned += energy / previous * direction
            direction, previous = preconditioned, energy
            image = self.level.matrix @ direction
            image *= self.is_free
            if not (curvature := direction @ image) > 0:
                break
            x += energy / curvature * direction
            image *= energy / curvature
            residual -= image
        return None
