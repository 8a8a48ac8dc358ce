"""The Newton systems of a batch of zero-sum logit equilibria. The batch is the last axis."""

from typing import Any, NamedTuple

import numpy as np

from ....backend import Array, get_backend, get_namespace
from ..batches.payoffs import multiply_columns, multiply_rows

MAX_UNROLLED_SIZE = 16  # up to it, elimination along the batch is faster than a LAPACK call each
MIN_UNROLLED_BATCH_SIZE = 32
MAX_NORMAL_ENTRY = 1e5  # of K; in float64 the normal equations then keep four digits or more


def center_values(values: Array, strategy: Array) -> Array:
    """Subtract the mean under `strategy` from `values` of shape (..., actions, batch)."""
    return values - (values * strategy).sum(-2)[..., None, :]


class LogitSystem(NamedTuple):
    """The linearization of u = M softmax(v), v = -softmax(u) M in the logits u and v."""

    centered: Array  # M less its row and column means under the strategies
    x: Array
    y: Array

    def solve(self, f: Array, g: Array) -> tuple[Array, Array]:
        """Return the changes of the logits for the right-hand sides, each up to a constant.

        With a = sqrt(x) du and b = sqrt(y) dv, the matrix is the identity plus a skew-symmetric
        one, so it is never singular. f and g are centered, and a leading axis holds several.
        """
        M, x, y = self
        root_x, root_y = x**0.5, y**0.5
        K = M * root_y
        K *= root_x[:, None]
        is_moderate = get_namespace(K) is np and max(K.max(), -K.min()) < MAX_NORMAL_ENTRY
        solve_skew_system = _solve_by_elimination if is_moderate else _solve_by_qr
        if len(x) >= len(y):
            a, b = solve_skew_system(K, root_x * f, root_y * g)
        else:
            b, a = solve_skew_system(-K.swapaxes(0, 1), root_y * g, root_x * f)
        du, dv = f + multiply_rows(M, root_y * b), g - multiply_columns(M, root_x * a)
        if is_moderate:
            return du, dv
        return _refine_changes(du, a, root_x), _refine_changes(dv, b, root_y)


def build_logit_system(M: Array, x: Array, y: Array) -> LogitSystem:
    centered = M - multiply_columns(M, x)
    centered -= multiply_rows(centered, y)[:, None]
    return LogitSystem(centered, x, y)


def _refine_changes(changes: Array, scaled_changes: Array, roots: Array) -> Array:
    """Products with large payoffs cancel, so a likely action takes its change from a or b."""
    xp = get_namespace(roots)
    min_root = float(xp.finfo(roots.dtype).eps) ** 0.25
    return xp.where(roots > min_root, scaled_changes / xp.clip(roots, min=min_root), changes)


def _solve_by_elimination(K: Array, f: Array, g: Array) -> tuple[Array, Array]:
    """Solve a - K b = f and b + K' a = g, for a K with no more columns than rows."""
    b = _solve_normal_equations(K, g - multiply_columns(K, f))
    return f + multiply_rows(K, b), b


def _solve_by_qr(K: Array, f: Array, g: Array) -> tuple[Array, Array]:
    """Solve the same system without squaring its condition number."""
    xp = get_namespace(K)
    # b minimizes |K b + f|^2 + |b - g|^2. In [K; I] = Q R, the lower block of Q is R's inverse.
    row_count, column_count, batch_size = K.shape
    identity = get_backend("payoffs", [K]).asarray(np.eye(column_count))
    identities = xp.broadcast_to(identity, (batch_size, column_count, column_count))
    Q = xp.moveaxis(xp.linalg.qr(xp.concat([xp.moveaxis(K, -1, 0), identities], axis=1))[0], 0, -1)
    image = multiply_rows(Q, multiply_columns(Q, xp.concat([-f, g], axis=-2)))
    return f + image[..., :row_count, :], image[..., row_count:, :]


def _solve_normal_equations(K: Array, rhs: Array) -> Any:
    """Solve (I + K' K) b = rhs in NumPy."""
    size, batch_size = K.shape[1:]
    if size > MAX_UNROLLED_SIZE or batch_size < MIN_UNROLLED_BATCH_SIZE:
        K = np.ascontiguousarray(np.moveaxis(K, -1, 0))
        return np.linalg.solve(K.mT @ K + np.eye(size), rhs.T).T
    # Gaussian elimination on the upper triangle. A positive definite matrix needs no pivoting.
    rows = [np.einsum("ib,ijb->jb", K[:, k], K[:, k:]) for k in range(size)]
    for k, row in enumerate(rows):
        row[0] += 1
        factors = row[1:] / row[0]
        rhs[:, k + 1 :] -= factors * rhs[:, k, None]
        for offset, factor in enumerate(factors, 1):
            rows[k + offset] -= factor * row[offset:]
    for k in reversed(range(size)):
        rhs[:, k] = (rhs[:, k] - (rows[k][1:] * rhs[:, k + 1 :]).sum(1)) / rows[k][0]
    return rhs
