"""Solve with a user's `gradients`, and test them against the players' costs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...backend import Array, Layout, Scalar, Tree, build_layout, is_traced
from ...operators.gradient import Players, attach_players
from ...sets import resolve_domain
from ...solver import Result, solve
from ...solver.assumptions import GradientClaim, verify_gradient
from ...solver.counter import CallCounter
from .arguments import get_extra_args, require_function_list
from .costs import JointCosts, PlayerCosts, SeparateCosts

MAX_TESTED_PLAYERS = 16  # of one vectorized cost function, each call of which computes all costs


def wrap_user_gradients(gradients: Any, player_count: int) -> Callable[..., list[Tree]]:
    """Return a user's gradients of (*x, *args), one function or one each, as a function of x."""
    if callable(gradients):

        def call_joint_gradients(x: Tree, *args: Any) -> list[Tree]:
            derivatives = gradients(*x, *args)
            if not hasattr(derivatives, "__len__") or len(derivatives) != player_count:
                raise ValueError(
                    f"gradients must return {player_count} parts, got {derivatives!r:.80}"
                )
            return derivatives  # type: ignore[no-any-return]

        return call_joint_gradients
    functions = require_function_list("gradients", gradients)
    if len(functions) != player_count:
        raise ValueError(f"gradients has {len(functions)} functions for {player_count} players")

    def call_each_gradient(x: Tree, *args: Any) -> list[Tree]:
        arguments = *x, *args
        return [function(*arguments) for function in functions]

    return call_each_gradient


def solve_with_gradients(
    operator: Callable[..., Tree],
    game: PlayerCosts,
    x0: Tree,
    options: dict[str, Any],
    player_structure: Players | None,
) -> Result:
    """Solve with `operator`, which must return each player's gradient of their cost in `game`."""
    layout, args = build_layout("x0", x0)[0], get_extra_args(options)
    recorder = _RecordingOperator(operator, layout)
    is_jax = layout.backend.name == "JAX"  # its compiled steps cannot be recorded
    result = solve(
        attach_players(operator if is_jax else recorder, player_structure), x0, **options
    )
    if not (is_traced(result.status) or result.success):
        return result
    prox = resolve_domain(options.get("domain"), options.get("penalty")).bind(layout).prox
    counter = CallCounter()

    def compute_gradient(x: Array) -> Array:
        counter.add_calls()
        return layout.pack("gradients", operator(layout.unpack(x + 0), *args))

    def evaluate_cost(x: Array, player: Scalar) -> Array:
        if is_traced(player) or isinstance(game, JointCosts):
            return game.evaluate_costs(layout, x, args)[player]
        assert isinstance(game, SeparateCosts)
        return game.evaluate_cost(layout, x + 0, args, int(player))

    samples = recorder.samples
    if is_jax:
        points = prox(layout.pack("x0", x0), layout.backend.tiny), layout.pack("x", result.x)
        samples = [(x, compute_gradient(x)) for x in points]
    elif player_structure and result.calls < (options.get("max_calls") or math.inf):
        x = layout.pack("x", result.x)  # the latest call was a probe of the curvature test
        samples = [samples[0], (x, compute_gradient(x))]
    players = np.unique(game.player_indices)
    if isinstance(game, JointCosts) and len(players) > MAX_TESTED_PLAYERS:
        players = players[np.linspace(0, len(players) - 1, MAX_TESTED_PLAYERS).astype(int)]
    claim = GradientClaim(
        describe=lambda k: f"gradients[{k}] does not match {game.get_cost_name(k)}",
        evaluate_terms=evaluate_cost,
        compute_gradient=compute_gradient,
        layout=layout,
        prox=prox,
        block_indices=game.player_indices,
        tested_blocks=players,
    )
    result = verify_gradient(result, claim, samples)
    if is_traced(result.status):
        return result
    return replace(result, calls=result.calls + counter.calls)


class _RecordingOperator:
    """Keeps the first and the latest (x, V(x)), so that the test needs no call of its own."""

    def __init__(self, operator: Callable[..., Tree], layout: Layout) -> None:
        self.operator, self.layout = operator, layout
        self.samples: list[tuple[Array, Array]] = []

    def __call__(self, x: Tree, *args: Any) -> Tree:
        pack, copy = self.layout.pack, self.layout.backend.copy
        point = copy(pack("x", x))  # before the operator can overwrite it
        value = self.operator(x, *args)
        self.samples[1:] = [(point, copy(pack("the operator's value", value)))]
        return value
