"""min over x, max over y, of a loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ... import checks
from ...backend import Array, Layout, Scalar, Tree, build_layout
from ...backend.modes import use_solver_modes
from ...operators import Stochastic
from ...operators.gradient import Gradient, Players, as_scalar, attach_players
from ...sets import Product
from ...solver import solve
from .arguments import get_extra_args, validate_cost
from .costs import SeparateCosts
from .deviation import compute_deviation_gains, validate_deviation_radius
from .result import MinMaxResult, build_minmax_result
from .sampled import estimate_costs, solve_sampled, unwrap_costs
from .user_gradients import solve_with_gradients, wrap_user_gradients


@use_solver_modes()
def solve_minmax(
    loss: Callable[..., Scalar] | Stochastic,
    x0: Tree,
    y0: Tree,
    *,
    domain_x: Any = None,
    domain_y: Any = None,
    gradients: Any = None,
    convex: bool = False,
    deviation_radius: float | None = None,
    **options: Any,
) -> MinMaxResult:
    """Find a local solution of min over x, max over y, of `loss(x, y, *args)`.

    Args:
        loss: Differentiated by JAX or PyTorch, or for NumPy arrays by finite differences.
            `Stochastic(loss)` samples `loss(x, y, rng, *args)`; `gradients` then takes `rng` too.
        x0: The minimizing player's starting point, as in `solve`.
        y0: The maximizing player's starting point.
        domain_x: The set of x. None is the whole space.
        domain_y: The set of y. None is the whole space.
        gradients: A function of (x, y, *args) that returns the loss's gradients in x and in y, or
            a pair of functions. Neither gradient is negated.
        convex: Declares the loss convex in x and concave in y, so a solution is a saddle point.
            It skips the test of the second-order conditions.
        deviation_radius: Search this far for what each player gains by moving alone.
        **options: Those of `solve`, where a point is the pair (x, y).

    Returns:
        A result with the two players' points as `x` and `y`, and the loss there as `value`.

    Examples:
        >>> import halfstep as hs
        >>> result = hs.solve_minmax(lambda x, y: (x - 1) * (y - 2) + 5, 0, 0, convex=True)
        >>> print(f"{result.x:.4f} {result.y:.4f} {result.value:.4f}")
        1.0000 2.0000 5.0000
    """
    if "domain" in options:
        raise TypeError("solve_minmax takes domain_x and domain_y, not domain")
    validate_cost("loss", loss, 2, options)
    has_noise = isinstance(loss, Stochastic)
    loss = unwrap_costs(loss) if has_noise else loss
    if not callable(loss):
        raise TypeError(f"loss must be a function of x and y, got {loss!r:.80}")
    radius, args = validate_deviation_radius(deviation_radius, options), get_extra_args(options)
    convex = checks.require_bool("convex", convex)
    if isinstance(warm_start := options.get("warm_start"), MinMaxResult):
        options["warm_start"] = replace(warm_start, x=(warm_start.x, warm_start.y))
    operator: Any = _SaddleGradient(lambda z, *args: loss(*z, *args), "loss")
    start = _convert_start("x0", x0), _convert_start("y0", y0)
    options["domain"] = Product(domain_x, domain_y)
    costs = {"loss": loss, "-loss": lambda *arguments: -loss(*arguments)}
    game = SeparateCosts(build_layout("x0", start)[0], costs)
    players = None if convex else Players((0, game.players.spans[1].start), is_minmax=True)
    if gradients is not None:
        operator = _build_saddle_operator(
            wrap_user_gradients(gradients, 2), build_layout("y0", y0)[0]
        )
    if has_noise:
        result = solve_sampled(operator, start, radius, options)
        value = estimate_costs(game, result.x, options)[0]
        return build_minmax_result(result, value=value, convex=convex)
    if gradients is None:
        result = solve(attach_players(operator, players), start, **options)
    else:
        result = solve_with_gradients(operator, game, start, options, players)
    layout, z = build_layout("x", result.x)
    with np.errstate(all="ignore"):
        value = layout.backend.apply_function(
            lambda z: as_scalar("loss", loss(*layout.unpack(z + 0), *args)), z
        )
    gains = compute_deviation_gains(game, result.x, radius, options) if radius else None
    return build_minmax_result(result, value=value, gains=gains, convex=convex)


class _SaddleGradient(Gradient):
    """One gradient of the loss in (x, y) gives both blocks of the operator."""

    def apply_signs(self, layout: Layout, derivatives: Array) -> Array:
        x_gradient, y_gradient = (derivatives[span] for span in layout.spans)
        return layout.backend.xp.concat([x_gradient, -y_gradient])


def _build_saddle_operator(
    gradients: Callable[..., list[Tree]], y_layout: Layout
) -> Callable[..., Tree]:
    def evaluate_operator(z: Tree, *args: Any) -> Tree:
        x_gradient, y_gradient = gradients(z, *args)
        if y_layout.blocks or isinstance(y_gradient, list | tuple):
            y_gradient = y_layout.unpack(-y_layout.pack("the gradient in y", y_gradient))
            return x_gradient, y_gradient
        return x_gradient, -y_gradient

    return evaluate_operator


def _convert_start(name: str, point: Tree) -> Tree:
    """Convert a scalar to an array, because a pair of scalars would be parsed as one vector."""
    build_layout(name, point)
    return np.asarray(point) if isinstance(point, int | float | np.generic) else point
