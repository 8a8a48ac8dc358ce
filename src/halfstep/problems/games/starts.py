"""Validation of the strategies that a game's solve starts from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend import (
    Array,
    as_real_array,
    detach_array,
    get_namespace,
    is_traced,
    is_transformed,
    to_numpy,
)
from .problem import Profile

PAYOFFS_HINT = "To give the payoffs of both players, use solve_game(Game(A, B))"
PROBABILITY_SUM_TOLERANCE = 0.02  # accepts thirds typed as 0.33


def split_start(start: Any, player_count: int) -> tuple[Any, ...]:
    if start is None:
        return (None,) * player_count
    if not isinstance(start, tuple | list) or len(start) != player_count:
        raise ValueError(
            f"a start needs a list with a strategy for each of {player_count} players, got "
            f"{start!r:.80}. {PAYOFFS_HINT}"
        )
    return tuple(start)


def may_be_payoffs(start: Any) -> bool:
    """Whether a valid start is also a table of wins and losses, written as nested lists."""
    is_nested_list = isinstance(start, list) and all(isinstance(row, list) for row in start)
    return is_nested_list and start in ([[1, 0], [0, 1]], [[0, 1], [1, 0]])


def parse_weights(name: str, given: Any, size: int, hint: str = "") -> Array:
    """Return a user's weights in float64, not yet normalized."""
    array = as_real_array(name, detach_array(given))
    if tuple(array.shape) != (size,):
        raise ValueError(f"{name} must have {size} probabilities, got shape {tuple(array.shape)}")
    if is_traced(array):
        return array
    array = to_numpy(array).astype(float)
    if not ((array >= 0).all() and (size == 0 or 0 < array.sum() < math.inf)):
        raise ValueError(
            f"{name} must be finite, not negative and not all zero, got {given!r:.80}{hint}"
        )
    return array


def parse_strategies(name: str, given: Any, shape: tuple[int, ...]) -> Array:
    """Return weights that broadcast to `shape`, normalized along its last axis. None is uniform.

    They stay in their own library, with their derivatives.
    """
    array = np.ones(shape[-1]) if given is None else as_real_array(name, given)
    given_shape, xp = tuple(array.shape), get_namespace(array)
    pairs = zip(reversed(given_shape), reversed(shape), strict=False)
    if (
        given_shape[-1:] != shape[-1:]
        or array.ndim > len(shape)
        or any(a not in (1, b) for a, b in pairs)
    ):
        raise ValueError(f"{name} must have shape {shape}, or broadcast to it; got {given_shape}")
    totals = array.sum(-1)[..., None]
    if not is_transformed(constant := detach_array(array)):
        weights = to_numpy(constant)
        is_valid = (weights >= 0).all(-1) & (weights.sum(-1) > 0) & np.isfinite(weights.sum(-1))
        if not is_valid.all():
            index = tuple(map(int, np.unravel_index(is_valid.argmin(), is_valid.shape)))
            raise ValueError(
                f"{name} must be finite, not negative and not all zero, got {weights[index]}"
                + (f" at index {index}" if index else "")
            )
    return xp.broadcast_to(xp.where(array >= 0, array / totals, math.nan), shape)


def parse_start_strategies(start: Sequence[Any], shapes: Sequence[tuple[int, ...]]) -> Profile:
    """Return the start of a batch or of a Markov game, which has a strategy in each row."""
    return tuple(
        parse_strategies(f"the start of player {player}", detach_array(given), shape)
        for player, (given, shape) in enumerate(zip(start, shapes, strict=True), 1)
    )


def parse_profile(start: Sequence[Any], shape: Sequence[int]) -> Profile:
    """Return the user's start in a strategic game, where None is the uniform strategy."""
    profile, hint = [], f". {PAYOFFS_HINT}"
    for player, (given, size) in enumerate(zip(start, shape, strict=True)):
        name = f"the start of player {player + 1}"
        weights = np.ones(size) if given is None else parse_weights(name, given, size, hint)
        total = weights.sum()
        is_checked = given is not None and not is_traced(weights)
        if is_checked and abs(total - 1) > PROBABILITY_SUM_TOLERANCE:
            raise ValueError(f"{name} must add up to 1, not {total:g}{hint}")
        profile.append(weights / total)
    return tuple(profile)
