"""Direct solvers for float64 NumPy arrays."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..backend import Array
from .cost_model import estimate_dense_lu_seconds
from .gmres import LinearMap
from .interface import LinearSolver, fill_with_nan


@dataclass(frozen=True)
class DenseLU(LinearSolver):
    max_numpy_size: int = 60  # up to it, factorizing for each rhs is faster than importing SciPy

    def estimate_cost(self, matrix: Array) -> float:
        return estimate_dense_lu_seconds(len(matrix))

    def factorize_matrix(self, matrix: Array) -> LinearMap:
        if len(matrix) <= self.max_numpy_size:
            return partial(solve_with_numpy, matrix)
        from scipy.linalg import lapack

        # The transpose is in Fortran order, so LAPACK needs no copy.
        lu, pivots, is_singular = lapack.dgetrf(matrix.T, overwrite_a=True)
        if is_singular:
            return fill_with_nan
        return lambda rhs: lapack.dgetrs(lu, pivots, rhs, trans=1)[0]


@dataclass(frozen=True)
class ShiftedCholesky(LinearSolver):
    """For a positive semidefinite matrix. Its diagonal grows until the factorization succeeds."""

    relative_shifts: tuple[float, ...] = (1e-14, 3e-13, 1e-11, 3e-10)
    max_numpy_size: int = 50  # up to it, inverting the factor is faster than importing SciPy

    def estimate_cost(self, matrix: Array) -> float:
        return estimate_dense_lu_seconds(len(matrix)) / 2

    def factorize_matrix(self, matrix: Array) -> LinearMap:
        diagonal = matrix.diagonal().copy()
        for shift in self.relative_shifts:
            np.fill_diagonal(matrix, diagonal * (1 + shift))
            try:  # NumPy factorizes, because its threads and SciPy's would contend for the cores
                return self._build_solver(np.linalg.cholesky(matrix.T).T)
            except np.linalg.LinAlgError:
                continue
        return fill_with_nan

    def _build_solver(self, upper: Array) -> LinearMap:
        if len(upper) <= self.max_numpy_size:
            inverse = np.linalg.inv(upper)
            return lambda rhs: inverse @ (rhs @ inverse)
        from scipy.linalg.blas import dtrsv

        return lambda rhs: dtrsv(upper, dtrsv(upper, rhs, trans=1))


def solve_with_numpy(matrix: Array, rhs: Array) -> Array:
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        return fill_with_nan(rhs)
