"""Derivatives of a batch's Nash equilibria and values with respect to the payoffs."""

import math

from ....backend import Array, detach_array, get_backend
from ....solver.implicit.batch import attach_batch_derivative
from ..derivatives import attach_value_derivative, mask_non_finite, replace_solution
from ..result import GameResult
from .payoffs import move_batch_last, multiply_columns, multiply_rows, restore_batch

TIE_FACTOR = 100  # times the gap and its rounding: the regret up to which an action may be played
SINGULARITY_FACTOR = 100  # times eps: the relative singular value that counts as zero


def attach_nash_derivatives(result: GameResult, A: Array) -> GameResult:
    """The strategies' derivatives are NaN where the equilibrium is not unique."""
    backend, shape = get_backend("payoffs", [A]), tuple(A.shape[:-2])
    xp = backend.xp
    success = xp.reshape(result.success, (-1,))
    x, y = (move_batch_last(strategy, 1) for strategy in result.x)
    values, gaps = (xp.where(success, part.reshape(-1), 0) for part in (result.value, result.gap))
    M = mask_non_finite(move_batch_last(A, 2)) - values
    constant, row_count = detach_array(M), len(x)
    scales = (x * multiply_rows(abs(constant), y)).sum(0)
    scales = xp.where(scales > 0, scales, 1.0)
    tie = TIE_FACTOR * (gaps + backend.eps * (scales + abs(values)))
    rows = (x > 0) | (multiply_rows(constant, y) >= -tie)
    columns = (y > 0) | (multiply_columns(constant, x) <= tie)
    K = xp.where(rows[:, None] & columns, M, 0) / scales

    def compute_residuals(K: Array, x: Array, y: Array, d: Array) -> Array:
        """The actions in play stay indifferent. d holds the changes of x, y and both values."""
        dx, dy = d[..., :row_count, :], d[..., row_count:-2, :]
        parts = [
            xp.where(rows, multiply_rows(K, y + dy) - d[..., -2:-1, :], dx),
            xp.where(columns, multiply_columns(K, x + dx) - d[..., -1:, :], dy),
            *(change.sum(-2)[..., None, :] for change in (dx, dy)),
        ]
        return xp.concat(parts, axis=-2)

    zeros = backend.zeros(row_count + len(y) + 2, len(values))

    def solve_linearization(is_transposed: bool, b: Array) -> Array:
        basis = xp.eye(len(b), dtype=b.dtype, device=backend.device)[..., None] + zeros
        transposed = compute_residuals(detach_array(K), 0 * x, 0 * y, basis)
        matrices = xp.moveaxis(transposed, -1, 0) if is_transposed else transposed.swapaxes(0, 2)
        U, sigma, Vt = xp.linalg.svd(matrices)
        is_regular = sigma[:, -1:] > SINGULARITY_FACTOR * backend.eps * sigma[:, :1]
        inverses = xp.where(is_regular, 1 / sigma, math.nan)
        return xp.einsum("bkj,bk->jb", Vt, inverses * xp.einsum("bik,ib->bk", U, b))

    d = attach_batch_derivative(
        zeros, lambda d: d - compute_residuals(K, x, y, d), solve_linearization, success
    )
    profile = x + d[:row_count], y + d[row_count:-2]
    change = attach_value_derivative(
        lambda M, x, y: (x * multiply_rows(M, y)).sum(0), M, profile, success
    )
    strategies = tuple(restore_batch(strategy, shape) for strategy in profile)
    return replace_solution(result, strategies, change.reshape(shape))
