"""`solve_game`: detect the kind of game, and dispatch to its solver."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from typing import Any

from ... import checks
from ...backend.modes import use_solver_modes
from ...linalg import is_matrix_free
from ...solver import Progress, Result
from ...solver.options import build_options
from . import openspiel
from .batches.game import GameBatch, parse_batch
from .batches.solve import solve_batch
from .game import Game
from .logit.solve import solve_logit_game
from .markov.game import MarkovGame
from .markov.solve import solve_markov_game
from .result import GameResult
from .starts import PAYOFFS_HINT, may_be_payoffs, split_start
from .strategic import solve_strategic_game
from .trees.solve import solve_tree
from .trees.tree import GameTree


@use_solver_modes()
def solve_game(
    game: Any,
    x0: Any = None,
    *,
    temperature: Any = None,
    reference: Any = None,
    discount: float | None = None,
    payoff_range: float | None = None,
    tol: float | None = None,
    atol: float = 0.0,
    max_iterations: int | None = None,
    max_calls: int | None = None,
    max_time: float | None = None,
    warm_start: Result | None = None,
    callback: Callable[[Progress], Any] | None = None,
    progress: bool = False,
    verbose: bool = False,
    rng: Any = 0,
) -> GameResult:
    """Find a Nash equilibrium, and prove it by best responses to the strategies returned.

    Args:
        game: The row player's payoffs in a zero-sum game, which that player maximizes: an array,
            a sparse matrix or a `LinearOperator`. An array of shape (..., m, n) is a batch. Or a
            `Game`, a `MarkovGame`, what `read_game` returns, or an OpenSpiel game. A tree must
            have perfect recall.
        x0: The probabilities to start from, for each player. The default is uniform.
        temperature: Find the logit equilibrium instead, in which each probability is proportional
            to reference * exp(expected payoff / temperature). Success then needs that equation's
            residual to be at most `atol + tol`. A batch may have a temperature for each game.
        reference: With a temperature, non-negative weights for each player's actions, or None for
            uniform ones.
        discount: Solve an OpenSpiel game as the `MarkovGame` with this discount.
        payoff_range: The greatest entry of a `LinearOperator` less the least. Without it, a few
            rows and columns give a lower bound, which makes the tolerance stricter.
        tol: Success needs `gap <= atol + tol * payoff_range`, and each player's regret to be
            at most `atol` plus `sqrt(tol)` times the spread of their payoffs in play. `tol`
            defaults to 1e-8 in float64 and 1e-4 in float32.
        atol: The absolute tolerance, in the payoffs' units.
        max_iterations: A limit on iterations, as for `solve`.
        max_calls: A limit on operator calls.
        max_time: A limit in seconds.
        warm_start: An earlier result to start from.
        callback: A function of a `Progress`, which returns True to stop the solve.
        progress: Show a progress bar on a terminal.
        verbose: Log the iterations.
        rng: A seed or a generator for the starts of a general-sum search.

    Returns:
        The strategies, the payoffs, and the gap: what the players could gain by best responses.

    Examples:
        >>> import halfstep as hs
        >>> result = hs.solve_game([[2, -1], [-1, 1]])
        >>> round(result.value, 6), result.strategies[0].round(6)
        (0.2, array([0.4, 0.6]))
    """
    options = build_options(
        tol=tol,
        atol=atol,
        max_iterations=max_iterations,
        max_calls=max_calls,
        max_time=max_time,
        warm_start=warm_start,
        callback=callback,
        progress=progress,
        verbose=verbose,
    )
    if isinstance(game, str | PathLike):
        raise TypeError(f"game is the path {game!r}; use solve_game(read_game(path))")
    if reference is not None and temperature is None:
        raise ValueError("reference applies only with a temperature")
    game, legal_actions = _convert_game(game, x0, discount)
    if payoff_range is not None:
        if not (isinstance(game, Game) and is_matrix_free(game.given_payoffs[0])):
            raise ValueError("payoff_range is for a LinearOperator; other games show their own")
        payoff_range = checks.require_positive("payoff_range", payoff_range)
    start = split_start(x0 if warm_start is None else warm_start.x, len(game.players))
    result: GameResult
    if temperature is not None:
        result = solve_logit_game(game, start, options, temperature, reference)
    elif isinstance(game, MarkovGame):
        result = solve_markov_game(game, start, options, rng)
    elif isinstance(game, GameTree):
        result = solve_tree(game, start, options, rng)
    elif isinstance(game, GameBatch):
        result = solve_batch(game, start, options)
    else:
        result = solve_strategic_game(game, start, options, payoff_range, rng)
    labels = game.labels if isinstance(game, Game) else None
    return replace(result, players=game.players, labels=labels, _legal_actions=legal_actions)


def _convert_game(
    game: Any, x0: Any, discount: float | None
) -> tuple[Game | GameBatch | GameTree | MarkovGame, openspiel.LegalActions | None]:
    if openspiel.is_openspiel_game(game):
        if discount is None:
            return openspiel.convert_game(game)
        return MarkovGame(game, discount=discount), None
    if discount is not None:
        raise ValueError(
            "discount is for an OpenSpiel game; for arrays, use "
            "solve_game(MarkovGame(rewards, transitions, discount))"
        )
    if isinstance(game, Game | GameTree | MarkovGame):
        return game, None
    if batch := parse_batch(game):
        return batch, None
    game = Game(game)
    if game.shape == (2, 2) and may_be_payoffs(x0):
        raise ValueError(f"x0 may be payoffs or a start; for a start, pass Game(A). {PAYOFFS_HINT}")
    return game, None
