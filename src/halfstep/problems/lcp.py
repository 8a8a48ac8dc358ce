"""Linear complementarity."""

from typing import Any

import numpy as np

from ..backend import Array, get_backend, get_namespace
from ..operators import Affine
from ..sets import NonNegative
from ..solver import Result, solve


def solve_lcp(M: Any, q: Any, x0: Array = None, **options: Any) -> Result:
    """Solve a linear complementarity problem: x >= 0, M @ x + q >= 0 and x . (M @ x + q) = 0.

    Convergence is guaranteed if M + M.T is positive semidefinite and a solution exists.

    Args:
        M: A square matrix, dense or sparse, or a `LinearOperator`, as for `Affine`.
        q: A vector with a value for each row of M.
        x0: The starting point, by default zero.
        **options: Options of `solve`, except `domain`, `penalty` and `args`.

    Returns:
        The result, as from `solve`.

    Examples:
        >>> import halfstep as hs
        >>> result = hs.solve_lcp([[2, 1], [1, 2]], [-4, 1])
        >>> result.success, result.x.round(6)
        (True, array([2., 0.]))
    """
    for option_name in ("domain", "penalty", "args"):
        if option_name in options:
            raise TypeError(f"solve_lcp takes no {option_name}; use solve(Affine(M, q), x0, ...)")
    operator = Affine(M, q)
    if x0 is None:
        x0 = _build_zero_start(operator)
    return solve(operator, x0, domain=NonNegative(), **options)


def _build_zero_start(operator: Affine) -> Array:
    """Return zero in the library of M or q, whichever is not NumPy, and in their wider dtype."""
    arrays = [operator.q]
    if not (operator.is_scipy or operator.is_jax_sparse):
        arrays.append(operator.M)
    elif hasattr(operator.M, "data"):
        arrays.append(operator.M.data)
    non_numpy_arrays = [array for array in arrays if get_namespace(array) is not np]
    return get_backend("M or q", non_numpy_arrays or arrays).zeros(operator.size)
