"""Derivatives of a matrix game's strategies and value with respect to its payoffs."""

from ....backend import Array, build_layout, detach_array, get_namespace, replicate_array
from ....sets import Product, Simplex
from ....solver.implicit import make_differentiable
from ..criterion import MAX_RANGE_RATIO
from ..derivatives import attach_value_derivative, replace_solution
from ..result import GameResult


def attach_game_derivatives(result: GameResult, A: Array) -> GameResult:
    """Make the strategies and the value functions of A. A failed solve has NaN derivatives."""
    x, y = result.x
    layout, flat = build_layout("x", result.x, lambda backend: backend.with_autograd())
    xp, row_count, A = get_namespace(flat), len(x), layout.backend.asarray(A)
    # The payoffs in play set the scale, which a big-M payoff must not dominate.
    size = MAX_RANGE_RATIO * (replicate_array(x @ abs(detach_array(A) - result.value)) @ y)
    scale = xp.where((size > 0) & (size < result.payoff_range), size, result.payoff_range)
    normalized = _shrink_unplayed_actions((A - result.value) / scale, x, y)

    def evaluate_operator(z: Array) -> Array:
        row_values, column_values = normalized @ z[row_count:], z[:row_count] @ normalized
        return xp.concat([-replicate_array(row_values), replicate_array(column_values)])

    prox = Product(Simplex(), Simplex()).bind(layout).prox
    strategies = layout.unpack(make_differentiable(flat, result.success, evaluate_operator, prox))
    success = xp.asarray(result.success, device=layout.backend.device)
    change = attach_value_derivative(lambda A, x, y: x @ A @ y, A, strategies, success)
    return replace_solution(result, strategies, change)


def _shrink_unplayed_actions(A: Array, x: Array, y: Array) -> Array:
    """Scale each action to a regret of at most 1, which changes no derivative of x and y."""
    xp, constant = get_namespace(x), detach_array(A)
    row_regrets, column_regrets = replicate_array(-(constant @ y)), replicate_array(x @ constant)
    A = A / xp.clip(row_regrets, min=1.0)[:, None] / xp.clip(column_regrets, min=1.0)
    return A * ((x > 0)[:, None] | (y > 0))
