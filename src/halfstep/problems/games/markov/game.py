"""`MarkovGame`, and the validation of its arrays."""

import math
from typing import Any

import numpy as np

from .... import checks
from ....backend import Array, as_real_array, get_backend, is_traced, to_numpy
from ....linalg import is_sparse
from ..game import make_unique_names
from ..openspiel import is_openspiel_game
from .openspiel import tabulate_openspiel_game

PROBABILITY_SUM_TOLERANCE = 1e-5  # accepts float32, and thirds typed with six digits


class MarkovGame:
    """A discounted Markov game with finitely many states, in which every player maximizes.

    Args:
        rewards: An (S, A, B) array of the first player's rewards in a zero-sum game, or a list with
            an (S, A1, ..., An) array for each of n players. Or an OpenSpiel game with perfect
            information, which needs no `transitions`.
        transitions: The probabilities of the next state: an (S, A1, ..., An, S) array, or a SciPy
            sparse matrix with a row for each state and joint action, in C order. A game ends in a
            state that leads to itself, with rewards of zero.
        discount: The factor of each later reward, at least 0 and below 1.

    Attributes:
        rewards: A float64 array of shape (players, S, A1, ..., An).
        transitions: A dense or CSR matrix of shape (S * A1 * ... * An, S), whose rows add up to 1.
        state_labels: The names of an OpenSpiel game's states, the initial ones first; or None.

    Examples:
        >>> import numpy as np
        >>> import halfstep as hs
        >>> game = hs.MarkovGame([[[2, -1], [-1, 1]]], np.ones((1, 2, 2, 1)), discount=0.9)
        >>> hs.solve_game(game).state_values.round(9).tolist()
        [[2.0], [-2.0]]
    """

    def __init__(self, rewards: Any, transitions: Any = None, discount: Any = None) -> None:
        if discount is None:
            raise TypeError("MarkovGame needs a discount, at least 0 and below 1")
        self.discount = checks.require_fraction("discount", discount)
        self.state_labels: tuple[str, ...] | None = None
        # For each player, an (S, Ai) mask. An illegal action repeats the first legal one.
        self.legal_actions: tuple[Array, ...] | None = None
        if is_openspiel_game(rewards):
            if transitions is not None:
                raise TypeError("an OpenSpiel game has its own transitions; pass only discount=")
            tables = tabulate_openspiel_game(rewards)
            rewards, transitions, self.state_labels, self.legal_actions = tables
        elif transitions is None:
            raise TypeError("MarkovGame needs transitions, unless it is given an OpenSpiel game")
        if not is_sparse(transitions):
            transitions = _as_concrete_array("transitions", transitions)
        arrays = _split_rewards(rewards, transitions)
        self.output_backend = get_backend("rewards", arrays)
        self.rewards = _stack_rewards(arrays, self.discount)
        self.transitions = _parse_transitions(transitions, self.shape)
        self.players = make_unique_names([""] * len(self.rewards), "Player ")

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of states, and then each player's number of actions."""
        shape: tuple[int, ...] = self.rewards.shape[1:]
        return shape

    def __repr__(self) -> str:
        actions = " by ".join(map(str, self.shape[1:]))
        return f"MarkovGame({self.shape[0]} states, {actions} actions, discount={self.discount})"


def _as_concrete_array(name: str, value: Any) -> Array:
    array = as_real_array(name, value)
    if is_traced(array):
        raise TypeError(f"{name} of a MarkovGame cannot be traced by jax.jit, vmap or grad")
    return array


def _split_rewards(rewards: Any, transitions: Any) -> list[Array]:
    """Return an array for each player."""
    is_sequence = isinstance(rewards, list | tuple)
    if is_sequence or getattr(rewards, "ndim", 0) > 3:
        arrays = [_as_concrete_array(f"rewards[{k}]", part) for k, part in enumerate(rewards)]
        shapes = [tuple(array.shape) for array in arrays]
        if len(set(shapes)) > 1:
            raise ValueError(f"the items of rewards must have one shape, got {shapes!r:.120}")
        # A list of one matrix is one player's rewards, or the only state of a zero-sum game.
        has_one_state = transitions.shape[-1:] == (1,) and transitions.ndim != 3
        if arrays and len(shapes[0]) == len(arrays) + 1 and (len(arrays) > 1 or not has_one_state):
            return arrays
    array = _as_concrete_array("rewards", rewards)
    if array.ndim != 3:
        raise ValueError(
            "rewards must have shape (S, A, B) for a zero-sum game, or be a list with an "
            f"(S, A1, ..., An) array for each of n players; got shape {tuple(array.shape)}"
        )
    return [array, -1.0 * array]


def _stack_rewards(arrays: list[Array], discount: float) -> Array:
    rewards = np.stack([to_numpy(array) for array in arrays], dtype=float)
    if not rewards.size:
        raise ValueError(
            f"a game needs a state and actions, but rewards have shape {rewards.shape[1:]}"
        )
    is_invalid = ~(abs(rewards) < np.finfo(float).max / 8 * (1 - discount))
    if is_invalid.any():
        player, row = divmod(int(is_invalid.argmax()), rewards[0].size)
        raise ValueError(
            f"rewards must be finite, with finite discounted sums, but player {player + 1} gets "
            f"{rewards[player].flat[row]} {_describe_row(row, rewards.shape[1:])}"
        )
    return rewards


def _parse_transitions(transitions: Any, shape: tuple[int, ...]) -> Any:
    """Return a normalized copy, with a row for each state and joint action."""
    matrix_shape = math.prod(shape), shape[0]
    expected_shape = matrix_shape if is_sparse(transitions) else (*shape, shape[0])
    if tuple(transitions.shape) != expected_shape:
        raise ValueError(
            f"transitions must have shape {expected_shape} for rewards of {shape[0]} states and "
            f"{shape[1:]} actions, got {tuple(transitions.shape)}"
        )
    if is_sparse(transitions):
        from scipy.sparse import csr_array

        as_real_array("transitions", np.zeros(1, transitions.dtype))
        matrix = csr_array(transitions, dtype=float, copy=True)
        matrix.sum_duplicates()
        entries = matrix.data
    else:
        matrix = np.array(to_numpy(transitions), float, order="C").reshape(matrix_shape)
        entries = matrix.reshape(-1)
    if not (entries >= 0).all():
        index = int(np.argmin(entries >= 0))
        row, column = divmod(index, shape[0])
        if is_sparse(transitions):
            row, column = int(matrix.tocoo().row[index]), matrix.indices[index]
        raise ValueError(
            f"transitions must be probabilities, but that of next state {column} is "
            f"{entries[index]} {_describe_row(row, shape)}"
        )
    sums = matrix.sum(axis=1)
    if not (is_valid := abs(sums - 1) <= PROBABILITY_SUM_TOLERANCE).all():
        row = int(is_valid.argmin())
        raise ValueError(
            f"transitions must add up to 1 over the next state, but add up to {sums[row]:.8g} "
            f"{_describe_row(row, shape)}"
        )
    entries /= np.repeat(sums, np.diff(matrix.indptr) if is_sparse(transitions) else shape[0])
    return matrix


def _describe_row(row: int, shape: tuple[int, ...]) -> str:
    state, *actions = map(int, np.unravel_index(row, shape))
    return f"in state {state} with actions {tuple(actions)}"
