"""Nash games, in which each player minimizes their own cost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import checks
from ...backend import Array, Layout, Scalar, Tree, build_layout
from ...backend.modes import use_solver_modes
from ...operators import Stochastic
from ...operators.gradient import Players, attach_players
from ...sets import Entropy, Product, Simplex
from ...solver import solve
from ...solver.constraints import to_constraint_list
from ...solver.stochastic import NoisyResult
from .arguments import get_extra_args, require_function_list, validate_cost
from .constraints import add_player_constraints, label_player_constraints
from .costs import JointCosts, PlayerCosts, SeparateCosts
from .deviation import compute_deviation_gains, validate_deviation_radius
from .result import NashResult, NoisyNashResult
from .sampled import estimate_costs, is_sampled, solve_sampled, unwrap_costs
from .user_gradients import solve_with_gradients, wrap_user_gradients


@use_solver_modes()
def solve_nash(
    costs: Sequence[Callable[..., Scalar] | Stochastic] | Callable[..., Array] | Stochastic,
    x0: Tree,
    *,
    domains: Any = None,
    player_constraints: Sequence[Any] | None = None,
    gradients: Any = None,
    convex: bool = False,
    deviation_radius: float | None = None,
    **options: Any,
) -> NashResult:
    """Find a point x that is stationary for every player i, who minimizes `costs[i](*x, *args)`.

    Args:
        costs: Differentiated by JAX or PyTorch, or for NumPy arrays by finite differences. For
            many players, one function `costs(x, *args)` that returns all their costs is faster.
            A `Stochastic` cost takes `rng` before `args`, and `gradients` then does too.
        x0: A tuple with a block for each player, or one array with a slice for each.
        domains: A list with a set or None for each player, or one set that each has a copy of.
            `domain` instead gives one set for the whole of x.
        player_constraints: For each player a constraint, a list of them, or None. They take the
            whole of x, as `constraints` do, but restrict that player alone, who has their own
            multipliers: a generalized Nash problem. They must be convex in the player's block.
        gradients: Each player's gradient of their own cost in their own block: one function that
            returns them all or, for a list of costs, a list. They take the costs' arguments.
        convex: Declares each cost convex in its player's block, so that a solution is an
            equilibrium. It skips the test of the second-order conditions.
        deviation_radius: Search this far for what each player gains by moving alone.
        **options: Those of `solve`. `constraints` are shared by all players, who then face the same
            prices: the result is the variational equilibrium, and `multipliers` holds the prices.

    Returns:
        A result in which `x[i]` is player i's strategy, and `costs[i]` is that player's cost.

    Examples:
        Two firms with unit costs of 10 and 25 sell at the price 100 - q1 - q2.

        >>> import halfstep as hs
        >>> costs = [
        ...     lambda q1, q2: q1 * (10 - (100 - q1 - q2)),
        ...     lambda q1, q2: q2 * (25 - (100 - q1 - q2)),
        ... ]
        >>> hs.solve_nash(costs, [0, 0], domains=hs.NonNegative()).x.round(4)
        array([35., 20.])
    """
    radius, args = validate_deviation_radius(deviation_radius, options), get_extra_args(options)
    convex = checks.require_bool("convex", convex)
    if isinstance(x0, list) and any(isinstance(block, list | tuple) for block in x0):
        x0 = tuple(x0)  # the players' lists need not be equally long
    layout, _ = build_layout("x0", x0)
    if layout.keys is not None or not layout.shape:
        raise TypeError(f"x0 must be a tuple with a block for each player, got {x0!r:.80}")
    has_domain = domains is not None or options.get("domain") is not None
    if isinstance(options.get("penalty"), Entropy) and not (has_domain or layout.blocks):
        domains = Simplex()  # for each player, where `solve` would take the array as one simplex
    if domains is not None:
        if options.get("domain") is not None:
            raise TypeError("give domains, one for each player, or domain, for all; not both")
        options["domain"] = _build_product_domain(domains, len(x0))

    has_noise = is_sampled(costs)
    game = _build_game(costs, layout, options)
    if gradients is not None and isinstance(game, SeparateCosts):
        gradients = wrap_user_gradients(gradients, len(x0))
    elif not (gradients is None or callable(gradients)):
        raise TypeError(f"gradients must be one function, as costs is; got {gradients!r:.80}")

    shared_count = len(to_constraint_list(options.get("constraints")))
    own_constraints = label_player_constraints(player_constraints, game.players.spans)
    options = add_player_constraints(options, own_constraints)
    players = None if convex else Players(tuple(span.start for span in game.players.spans))
    if has_noise:
        result = solve_sampled(gradients or game, x0, radius, options)
    elif gradients is None:
        result = solve(attach_players(game, players), x0, **options)
    else:
        result = solve_with_gradients(gradients, game, x0, options, players)
    if has_noise:
        final_costs = estimate_costs(game, result.x, options)
    else:
        with np.errstate(all="ignore"):
            final_costs = layout.backend.apply_function(
                lambda x: game.evaluate_costs(layout, x, args), layout.pack("x", result.x)
            )
    gains = compute_deviation_gains(game, result.x, radius, options) if radius else None
    own_multipliers = iter(result.multipliers[shared_count:])
    return (NoisyNashResult if isinstance(result, NoisyResult) else NashResult)(
        **vars(replace(result, multipliers=result.multipliers[:shared_count])),
        player_multipliers=[[next(own_multipliers) for _ in own] for own in own_constraints],
        costs=final_costs,
        gains=gains,
        convex=convex,
    )


def _build_game(costs: Any, layout: Layout, options: dict[str, Any]) -> PlayerCosts:
    functions = unwrap_costs(costs) if is_sampled(costs) else costs
    if callable(functions):
        validate_cost("costs", costs, 1, options)
        return JointCosts(layout, functions)
    functions = require_function_list("costs", functions)
    game = SeparateCosts(layout, {f"costs[{k}]": cost for k, cost in enumerate(functions)})
    if (block_count := len(game.players.blocks)) != len(functions):
        raise ValueError(f"x0 has {block_count} blocks, but costs has {len(functions)} players")
    for k, cost in enumerate(costs):
        validate_cost(game.get_cost_name(k), cost, block_count, options)
    return game


def _build_product_domain(domains: Any, player_count: int) -> Product:
    domains = domains if isinstance(domains, list | tuple) else [domains] * player_count
    if len(domains) != player_count:
        raise ValueError(f"domains has {len(domains)} sets for {player_count} players")
    return Product(*domains)
