"""`Stochastic` losses and costs, whose argument after the players' blocks is `rng`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...backend import Array, Tree, build_layout
from ...operators import Stochastic
from ...operators.gradient import Gradient
from ...sets import resolve_domain
from ...solver import Result, solve
from .arguments import get_extra_args
from .costs import PlayerCosts

# The costs at the solution are a mean over one draw for this many calls, within these counts.
CALLS_PER_COST_DRAW, MIN_COST_DRAWS, MAX_COST_DRAWS = 10, 16, 1000


class _RepeatedDraw:
    """One NumPy draw, for the many evaluations of a finite difference."""

    def __init__(self, rng: np.random.Generator) -> None:
        # A generator of its own, as the players' costs may use different parts of its stream.
        self._generator = np.random.default_rng(rng.integers(2**63))
        self._state = self._generator.bit_generator.state

    def reset_generator(self) -> np.random.Generator:
        self._generator.bit_generator.state = self._state
        return self._generator


def is_sampled(costs: Any) -> bool:
    return any(
        isinstance(cost, Stochastic)
        for cost in (costs if isinstance(costs, list | tuple) else [costs])
    )


def unwrap_costs(costs: Any) -> Any:
    """Return plain functions that all take `rng`, though some of a list may be deterministic."""
    if isinstance(costs, Stochastic):
        return lambda *arguments: costs.sample(
            *(a.reset_generator() if isinstance(a, _RepeatedDraw) else a for a in arguments)
        )

    def ignore_draw(cost: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments: cost(*arguments[: len(costs)], *arguments[len(costs) + 1 :])

    return [
        unwrap_costs(cost) if is_sampled(cost) else ignore_draw(cost) if callable(cost) else cost
        for cost in costs
    ]


def solve_sampled(operator: Any, x0: Tree, radius: float | None, options: dict[str, Any]) -> Result:
    """Solve with `operator`: a `Gradient` of unwrapped costs, or a function of x and `rng`."""
    if radius:
        raise ValueError(f"deviation_radius={radius!r} requires exact costs, not Stochastic ones")
    if not isinstance(operator, Gradient):
        return solve(Stochastic(operator), x0, **options)
    layout, packed_x0 = build_layout("x0", x0)
    geometry = resolve_domain(options.get("domain"), options.get("penalty")).bind(layout)
    gradient = operator.bind_layout(layout, packed_x0, geometry)
    sample = Stochastic(lambda x, rng, *args: gradient(x, _repeat_draw(rng), *args))
    return solve(sample, x0, **options)


def estimate_costs(game: PlayerCosts, point: Tree, options: dict[str, Any]) -> Array:
    """Return the mean of every player's cost at `point`."""
    layout, x = build_layout("x", point, lambda backend: backend.without_autograd())
    backend, args = layout.backend, get_extra_args(options)
    get_generator = backend.create_generator(options.get("rng"))
    max_calls = options.get("max_calls") or options.get("max_iterations") or np.inf
    draw_count = int(np.clip(max_calls / CALLS_PER_COST_DRAW, MIN_COST_DRAWS, MAX_COST_DRAWS))

    def compute_mean_costs(x: Array) -> Array:
        def draw_costs(_: Array, index: Any) -> Array:
            draw = _repeat_draw(get_generator(index))
            return backend.asarray(game.evaluate_costs(layout, x, (draw, *args)))

        # The zeros depend on x, so that they are traced whenever it is.
        zeros = backend.zeros(len(game.players.blocks)) + 0 * x[0]
        return backend.compute_mean(draw_costs, zeros, draw_count)

    with np.errstate(all="ignore"):
        return backend.apply_function(compute_mean_costs, x)


def _repeat_draw(rng: Any) -> Any:
    return _RepeatedDraw(rng) if isinstance(rng, np.random.Generator) else rng
