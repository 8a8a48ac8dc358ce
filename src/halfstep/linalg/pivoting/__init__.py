"""Complementary pivoting, for dense LCPs and for batches of two-player games.

The kernels run in the interpreter until that has cost the process as much as loading Numba would.
So a single small problem never waits for compilation. The results do not depend on that choice.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

import numpy as np

from ...backend import NUMPY_BACKEND, Array
from ..ruiz import compute_ruiz_scaling, equilibrate_matrix
from . import kernels
from .basis import SOLVED

__all__ = ["StageSolution", "solve_dense_lcp", "solve_stage_games"]

MAX_DIAGONAL_RATIO = 100  # up to which an LCP's matrix needs no equilibration
PIVOTS_PER_ACTION = 1000  # the default limit; a random game takes one or two


@dataclass
class _KernelLoader:
    """Selects the interpreted or the compiled form of a kernel, from estimated times."""

    load_seconds: float = 0.3  # to import Numba and read a cached kernel
    imported_load_seconds: float = 0.025  # if the process has imported Numba already
    seconds_per_row: float = 3e-6  # of the interpreter, for each row in each pivot
    interpreted_seconds: dict[str, float] = field(default_factory=dict)  # for each kernel

    def run_kernel[T](
        self,
        name: str,
        call: Callable[[Any, int], tuple[T, int]],
        row_count: int,
        expected_pivots: int,
        max_pivots: int,
    ) -> tuple[T, int]:
        """Return `call(kernel, max_pivots)`, which is a result and its pivot count."""
        spent_seconds = self.interpreted_seconds.get(name, 0.0)
        load_seconds = self.imported_load_seconds if "numba" in sys.modules else self.load_seconds
        pivot_seconds = self.seconds_per_row * max(row_count, 1)
        pivot_limit = int(min(max_pivots, (load_seconds - spent_seconds) / pivot_seconds))
        if spent_seconds < load_seconds and pivot_limit >= min(expected_pivots, max_pivots):
            with np.errstate(all="ignore"):
                result, pivot_count = call(getattr(kernels, name), pivot_limit)
            self.interpreted_seconds[name] = spent_seconds + (pivot_count + 1) * pivot_seconds
            if pivot_count < pivot_limit or pivot_limit == max_pivots:
                return result, pivot_count
        from . import compiled

        self.interpreted_seconds[name] = self.load_seconds + self.imported_load_seconds
        return call(getattr(compiled, name), max_pivots)


_LOADER = _KernelLoader()


class StageSolution(NamedTuple):
    """An equilibrium of each game in a batch. The strategies of an unsolved game are NaN."""

    row_strategies: Array  # (..., m)
    column_strategies: Array  # (..., n)
    is_solved: Array  # (...)
    is_basic: Array  # (..., m + n): the final basis, which contains both supports
    pivot_counts: Array  # (...)
    next_paths: Array  # (...): the `first_path` with which to resume the search


def solve_stage_games(
    A: Array,
    B: Array = None,
    *,
    max_pivots: int | None = None,
    first_path: int = 0,
) -> StageSolution:
    """Find an equilibrium of each game in a batch, exact to rounding, by the Lemke-Howson method.

    A game counts as solved if each regret is within about 1e-11 of that player's payoff range.
    Degenerate games are allowed. A game with a non-finite payoff is unsolved, and affects no other.

    Args:
        A: The row player's payoffs, a NumPy array of shape (..., m, n). Both players maximize.
        B: The column player's payoffs, of the same shape. The default is -A.
        max_pivots: For each game, the count after which no further path starts. The default is
            PIVOTS_PER_ACTION * (m + n).
        first_path: The index of the first path. Path k drops the label k mod (m + n).

    Returns:
        A `StageSolution` of float64 arrays.

    >>> games = np.array([[[2.0, -1], [-1, 1]], [[3, 0], [0, 1]]])
    >>> solution = solve_stage_games(games)
    >>> solution.row_strategies.round(12).tolist()
    [[0.4, 0.6], [0.25, 0.75]]
    """
    batch_shape, (row_count, column_count) = A.shape[:-2], A.shape[-2:]
    if B is not None and B.shape != A.shape:
        raise ValueError(f"A and B must have one shape, got {A.shape} and {B.shape}")
    size, is_zero_sum = row_count + column_count, B is None
    A = np.require(A, float, ["C", "W"]).reshape(-1, row_count, column_count)
    B = A if is_zero_sum else np.require(B, float, ["C", "W"]).reshape(A.shape)
    is_basic, profiles = np.empty((len(A), size), bool), np.empty((len(A), size))
    counts = np.empty((len(A), 2), np.int64)

    def call_kernel(kernel: Any, pivot_limit: int) -> tuple[None, int]:
        kernel(A, B, is_zero_sum, first_path, pivot_limit, is_basic, profiles, counts)
        return None, int(counts[:, 0].max(initial=0))

    max_pivots = PIVOTS_PER_ACTION * size if max_pivots is None else max_pivots
    _LOADER.run_kernel("run_lemke_howson", call_kernel, len(A) * size, size, max_pivots)
    profiles, counts = profiles.reshape(*batch_shape, size), counts.reshape(*batch_shape, 2)
    return StageSolution(
        profiles[..., :row_count],
        profiles[..., row_count:],
        np.isfinite(profiles[..., 0]),
        is_basic.reshape(profiles.shape),
        counts[..., 0],
        counts[..., 1],
    )


def solve_dense_lcp(M: Array, q: Array, max_pivots: int) -> tuple[Array | None, int]:
    """Find x >= 0 with M @ x + q >= 0 and x . (M @ x + q) = 0, by Lemke's method.

    Return x and the pivot count. x is None after `max_pivots`, or if the path ends on a ray. For a
    copositive-plus M, which includes every monotone one, a ray means that no x is feasible.

    >>> solve_dense_lcp(np.array([[2.0, 1], [1, 2]]), np.array([-4.0, 1]), 100)[0].tolist()
    [2.0, 0.0]
    """
    size, diagonal = len(q), M.diagonal()
    columns, x = np.empty((size + 1, size)), np.empty(size)
    columns[size], column_factors = -1.0, diagonal.max()
    if diagonal.min() * MAX_DIAGONAL_RATIO > column_factors > 0:
        column_factors = 1 / column_factors
        np.multiply(M.T, -column_factors, out=columns[:size])
    else:
        symmetric = compute_ruiz_scaling(M, np.arange(size))
        M, row_factors, column_factors = equilibrate_matrix(NUMPY_BACKEND, M, symmetric)
        columns[:size], q = -M.T, q * row_factors
    q = np.array(q, float)

    def call_kernel(kernel: Any, pivot_limit: int) -> tuple[int, int]:
        return cast(tuple[int, int], kernel(columns, q, pivot_limit, x))

    status, pivot_count = _LOADER.run_kernel("run_lemke", call_kernel, size, size, max_pivots)
    return (x * column_factors if status == SOLVED else None), pivot_count
