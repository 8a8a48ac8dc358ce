"""The bordered linear systems of path following, with the sign of their determinant."""

import math
from typing import Any

import numpy as np

from ..backend import Array
from .matrices import is_sparse
from .sparse_solvers import run_superlu

# Scales the dense last row of a sparse system, so that partial pivoting takes it last.
SPARSE_BORDER_SCALE = 2.0**-30


def solve_bordered_system(matrix: Any, border: Array, rhs: Array) -> tuple[Array, float]:
    """Solve [matrix; border] @ x = rhs, for a dense or sparse matrix of shape (n, n + 1).

    Return x and the sign of the determinant, or NaN and 0 if the system is singular.
    """
    if is_sparse(matrix):
        return _solve_sparse_system(matrix, border, rhs)
    system = np.concatenate([matrix, border[None]])
    # NumPy factorizes twice, but SciPy's threads would contend with its own for the cores.
    sign = float(np.linalg.slogdet(system)[0])
    return (np.linalg.solve(system, rhs), sign) if abs(sign) == 1 else (rhs * math.nan, 0.0)


def _solve_sparse_system(matrix: Any, border: Array, rhs: Array) -> tuple[Array, float]:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size, rhs = len(border), rhs.copy()
    rhs[-1] *= SPARSE_BORDER_SCALE
    last_row = sparse.csr_array(SPARSE_BORDER_SCALE * border[None])
    factors = run_superlu(sparse.vstack([matrix.tocsr(), last_row]).tocsc(), "COLAMD", 1.0)
    if factors is None:
        return rhs * math.nan, 0.0
    # A permutation's parity is that of its size less its number of cycles.
    permutation = np.ones(size), factors.perm_r[factors.perm_c], np.arange(size + 1)
    cycle_count = connected_components(sparse.csr_array(permutation), directed=False)[0]
    sign_change_count = size - cycle_count + np.count_nonzero(factors.U.diagonal() < 0)
    return factors.solve(rhs), (-1.0) ** int(sign_change_count)
