"""Mehrotra's interior-point method for a dense matrix game, in NumPy or traced by JAX.

With the slacks s = upper - A y and t = A'x - lower, it drives x * s and y * t to zero. Each
Newton system is scaled by the iterate, so a probability of 1e-30 against a payoff of 1e30 is as
accurate as any other entry.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ....backend import NUMPY_BACKEND, Array, Backend, Scalar, get_namespace
from ....linalg import LinearMap
from ....linalg.dense_solvers import ShiftedCholesky

MAX_STEPS = 250  # a typical solve takes 12, and one more for each factor 100 of a big-M payoff
MAX_ENTRIES = 25_000_000  # bounds the memory of the dense copies
BOUNDARY_FRACTION = 0.99  # of the longest step that keeps the iterate positive
MAX_GAP_RATIO = 1e3  # of the exact gap to the complementarity; beyond it rounding dominates
TRACED_SHIFT = 8  # times eps, of the diagonal; a compiled factorization cannot be retried


class Iterate(NamedTuple):
    x: Array
    y: Array
    s: Array
    t: Array

    @property
    def complementarity(self) -> Scalar:
        return self.x @ self.s + self.y @ self.t


def has_converged(iterate: Iterate, gap: Scalar) -> Scalar:
    """Whether further steps cannot reduce the exact `gap`, because of rounding or a breakdown."""
    return ((gap > 0) & (gap < MAX_GAP_RATIO * iterate.complementarity)) ^ True


def iterate_matrix_game(A: Array, x: Array, y: Array) -> Iterator[tuple[Iterate, float]]:
    """Yield each iterate and its exact gap, from the weights x and y, for a NumPy matrix."""
    # On this scale neither a big-M payoff nor the product of its probability and slack overflows.
    unit = float(np.ptp(A)) ** 0.5 or 1.0
    A, workspace = A / unit, np.empty_like(A)
    iterate = init_iterate(A, *(np.float64(weights) / weights.sum() for weights in (x, y)))
    for _ in range(MAX_STEPS):
        x, y, s, t = iterate = take_matrix_step(NUMPY_BACKEND, A, iterate, workspace)
        gap = float((A @ y).max() - (x @ A).min())
        if gap < math.inf:
            yield Iterate(x, y, unit * s, unit * t), unit * gap
        if has_converged(iterate, gap):
            return


def take_mehrotra_step(
    backend: Backend, iterate: Iterate, solve_newton: Callable[[Array, Array], tuple[Array, Array]]
) -> Iterate:
    """`solve_newton` maps the desired changes of x * s and y * t to the changes of x and y."""
    x, y, s, t = iterate
    product = iterate.complementarity

    def compute_step_length(*relative_changes: Array) -> Scalar:
        decrease = -backend.minimum(*(change.min() for change in relative_changes))
        return BOUNDARY_FRACTION / backend.maximum(BOUNDARY_FRACTION, decrease)

    def take_step(target_x: Array, target_y: Array) -> tuple[Iterate, Array, Array]:
        dx, dy = solve_newton(target_x, target_y)
        ds, dt = (target_x - s * dx) / x, (target_y - t * dy) / y
        primal, dual = compute_step_length(dx / x, dt / t), compute_step_length(dy / y, ds / s)
        point = Iterate(x + primal * dx, y + dual * dy, s + dual * ds, t + primal * dt)
        return point, dx * ds, dy * dt

    predictor, second_order_x, second_order_y = take_step(-x * s, -y * t)
    target = (predictor.complementarity / product) ** 3 * product / (len(x) + len(y))
    return take_step(target - x * s - second_order_x, target - y * t - second_order_y)[0]


def init_iterate(A: Array, x: Array, y: Array) -> Iterate:
    """Return an interior iterate near the strategies x and y."""
    row_values, column_values = A @ y, x @ A
    upper, lower = row_values.max(), column_values.min()
    row_slacks, column_slacks = upper - row_values, column_values - lower
    # The other terms keep the iterate interior if x and y are an equilibrium.
    gap = upper - lower + 1e-12 * abs(upper) + (upper == lower)
    (x, s), (y, t) = _center_pair(x, row_slacks / gap), _center_pair(y, column_slacks / gap)
    return Iterate(x, y, gap * s, gap * t)


def take_matrix_step(
    backend: Backend, A: Array, iterate: Iterate, workspace: Array = None, sign: int = 1
) -> Iterate:
    """Return the next iterate in the game sign * A; NaN if the Newton system is singular.

    `workspace` is a NumPy array like A, which spares each step the page faults of a new one.
    """
    x, y, s, t = iterate
    if len(x) < len(y):  # factorize on the shorter side
        workspace = None if workspace is None else workspace.T
        y, x, t, s = take_matrix_step(backend, A.T, Iterate(y, x, t, s), workspace, -sign)
        return Iterate(x, y, s, t)
    row_scale, column_scale = x**0.5 / s**0.5, y**0.5 / t**0.5
    row_weights, column_weights = _normalize_squares(row_scale), _normalize_squares(column_scale)
    # Eliminating x and the upper bound centers the rows about their weighted mean. A constant
    # added to them changes no step with sum(dy) = 0, and removes a near-singularity along y.
    means, column = row_weights @ A, column_scale.argmax()
    constant = backend.safe_norm(row_weights**0.5 * (A[:, column] - means[column]))
    means = means - constant
    scaled = A - means if workspace is None else np.subtract(A, means, out=workspace)
    scaled *= sign * row_scale[:, None]
    scaled *= column_scale
    solve = _build_normal_solver(backend, scaled, column_scale / column_scale.max())
    # The residuals of the slack equations, up to a constant that the bound absorbs.
    residual_s, residual_t = -sign * (A @ y) - s, sign * (x @ A) - t
    residual_s = residual_s - row_weights @ residual_s
    residual_t = residual_t - column_weights @ residual_t

    def solve_newton(target_x: Array, target_y: Array) -> tuple[Array, Array]:
        rhs_x = target_x / x - residual_s
        rhs_x = row_scale * (rhs_x - row_weights @ rhs_x)
        scaled_dy = solve(column_scale * (target_y / y - residual_t) - rhs_x @ scaled)
        return row_scale * (rhs_x + scaled @ scaled_dy), column_scale * scaled_dy

    x, y, s, t = take_mehrotra_step(backend, iterate, solve_newton)
    return Iterate(x / x.sum(), y / y.sum(), s, t)


def solve_on_support(A: Array, iterate: Iterate, slack_scale: float) -> tuple[Array, Array]:
    """Solve the indifference equations of the actions with probability >= slack / slack_scale."""
    x, y, s, t = iterate
    rows, columns = x >= s / slack_scale, y >= t / slack_scale
    if not (rows.any() and columns.any()):
        return x, y
    block = A[np.ix_(rows, columns)]
    block = block / (np.ptp(block) or 1.0)
    return _solve_indifference(block.T, x, rows), _solve_indifference(block, y, columns)


def _solve_indifference(block: Array, y: Array, support: Array) -> Array:
    system = np.vstack([block - block.mean(0), np.ones(block.shape[1])])
    residuals = system @ y[support] - np.eye(1, len(system), len(block))[0]
    strategy = np.zeros_like(y)
    correction = np.linalg.lstsq(system, residuals, rcond=1e-12)[0]
    strategy[support] = np.maximum(y[support] - correction, 0)
    return strategy / strategy.sum()


def _center_pair(x: Array, slack: Array) -> tuple[Array, Array]:
    """Return the nearby pair whose products are all equal, and add up to about 1."""
    slack_scale = len(x) * (slack.mean() + 1)  # slack for each unit of probability
    difference, product = slack_scale * x - slack, slack_scale / len(x)
    larger = (abs(difference) + (difference**2 + 4 * product) ** 0.5) / 2
    x = get_namespace(x).where(difference > 0, larger, product / larger)
    return x / x.sum(), product / x


def _normalize_squares(vector: Array) -> Array:
    squares = (vector / vector.max()) ** 2
    return squares / squares.sum()


def _build_normal_solver(backend: Backend, scaled: Array, normal_vector: Array) -> LinearMap:
    """Return the solver of (scaled' scaled + I) d = rhs + c * normal_vector, with d orthogonal."""
    solve = _factorize_normal_matrix(backend, scaled.T @ scaled)
    normal_solution = solve(normal_vector)

    def solve_constrained(rhs: Array) -> Array:
        d = solve(rhs)
        return d - normal_solution * (d @ normal_vector / (normal_solution @ normal_vector))

    def solve_refined(rhs: Array) -> Array:
        d = solve_constrained(rhs)
        return d + solve_constrained(rhs - (scaled @ d) @ scaled - d)

    return solve_refined


def _factorize_normal_matrix(backend: Backend, matrix: Array) -> LinearMap:
    """Factorize matrix + I. A degenerate game makes that singular to rounding, hence the shifts."""
    if not backend.is_compiled:
        np.fill_diagonal(matrix, matrix.diagonal() + 1)
        return ShiftedCholesky().factorize_matrix(matrix)
    from jax.scipy.linalg import cho_factor, cho_solve

    diagonal = backend.xp.diag(1 + TRACED_SHIFT * backend.eps * matrix.diagonal())
    return partial(cho_solve, cho_factor(matrix + diagonal, lower=True))
