"""Families of small nonlinear games, each written once for NumPy and JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import halfstep as hs


class Family(NamedTuple):
    operator: Callable  # operator(x, data, xp)
    data: Any  # one row for each game
    x0: np.ndarray
    domain: Any
    project: Callable  # project(x, xp), independent of halfstep


def build_cournot_games(game_count, firm_count=5, seed=0):
    """Isoelastic demand and power costs. Some firms produce nothing, so bounds are active."""
    rng = np.random.default_rng(seed)
    powers = np.linspace(1.0, 1.4, firm_count)

    def evaluate_operator(x, costs, xp):
        total = x.sum()
        price = (5000 / total) ** (1 / 1.1)
        return costs + (x / 5) ** powers - price + x * price / (1.1 * total)

    costs = rng.uniform(2, 40, size=(game_count, firm_count))
    return Family(
        evaluate_operator,
        costs,
        np.full(firm_count, 10.0),
        hs.NonNegative(),
        lambda x, xp: xp.maximum(x, 0),
    )


def build_network_games(game_count, player_count=8, seed=0):
    """Players choose efforts in [0, 1] at cubic marginal cost, with couplings of either sign."""
    rng = np.random.default_rng(seed)
    coupling = rng.normal(size=(game_count, player_count, player_count)) / player_count**0.5
    coupling = coupling - coupling.mT + 0.5 * coupling @ coupling.mT

    def evaluate_operator(x, data, xp):
        return 0.3 * x + x**3 + data[:-1] @ x - data[-1]

    data = np.concatenate(
        [coupling, rng.normal(0.5, 1, size=(game_count, 1, player_count))], axis=1
    )
    return Family(
        evaluate_operator,
        data,
        np.full(player_count, 0.5),
        hs.Box(0, 1),
        lambda x, xp: xp.clip(x, 0, 1),
    )


def build_mixed_strategy_games(game_count, action_count=3, seed=0):
    """Two players mix over their actions in a zero-sum game, each with an exponential cost."""
    payoffs = np.random.default_rng(seed).normal(size=(game_count, action_count, action_count))

    def evaluate_operator(x, payoff, xp):
        return xp.stack([-payoff @ x[1], x[0] @ payoff]) + 0.5 * xp.exp(x)

    def project(x, xp):
        sums = xp.cumsum(-xp.sort(-x, axis=-1), axis=-1) - 1
        return xp.maximum(x - (sums / xp.arange(1, action_count + 1)).max(-1, keepdims=True), 0)

    return Family(
        evaluate_operator,
        payoffs,
        np.full((2, action_count), 1 / action_count),
        hs.Simplex(axis=1),
        project,
    )


FAMILIES = {
    "Cournot, 5 firms": build_cournot_games,
    "Network, 8 players": build_network_games,
    "Mixed, 3 x 3": build_mixed_strategy_games,
}


def compute_natural_residuals(family, points):
    """Return each game's natural residual, computed in NumPy."""
    with np.errstate(all="ignore"):
        residuals = [
            x - family.project(x - family.operator(x, data, np), np)
            for x, data in zip(np.asarray(points), family.data, strict=False)
        ]
    return np.nan_to_num(
        np.linalg.norm(np.reshape(residuals, (len(residuals), -1)), axis=1), nan=np.inf
    )
