"""The rewards and transitions of an OpenSpiel game, as those of a Markov game."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ....backend import Array

MAX_ROW_COUNT = 5_000_000  # states times joint actions
TERMINAL_LABEL = "terminal"


class MarkovTables(NamedTuple):
    rewards: list[Array]
    transitions: Any
    state_labels: tuple[str, ...]
    legal_actions: tuple[Array, ...]


class _StateIndex:
    """Numbers the states as they are found.

    States with the same string, observation and current player are one.
    """

    def __init__(self, game: Any) -> None:
        self.game, self.has_observations = game, game.get_type().provides_observation_string
        self.joint_count = game.num_distinct_actions() ** game.num_players()
        self.indices: dict[tuple[str, str, int], int] = {}
        self.states: list[Any] = []
        self.max_move_count = 0  # before any terminal state, of all players and chance

    def find_index(self, state: Any) -> int:
        """Return -1 for a terminal state."""
        if state.is_terminal():
            self.max_move_count = max(self.max_move_count, len(state.history()))
            return -1
        observation = state.observation_string(0) if self.has_observations else ""
        key = str(state), observation, state.current_player()
        index = self.indices.setdefault(key, len(self.states))
        if index == len(self.states):
            self.states.append(state)
        if len(self.states) * self.joint_count > MAX_ROW_COUNT:
            raise ValueError(f"{self.game} has over {MAX_ROW_COUNT:,} states times joint actions")
        return index


def tabulate_openspiel_game(game: Any) -> MarkovTables:
    """Visit the states breadth first.

    Chance moves belong to the step before them. The last state is absorbing, and stands for every
    terminal one. A player who is not to move has the single action 0.
    """
    from scipy.sparse import coo_array

    _require_markov_structure(game)
    players, action_count = range(game.num_players()), game.num_distinct_actions()
    action_shape, found = (action_count,) * len(players), _StateIndex(game)
    joint_count = found.joint_count
    for _, state in _resolve_chance(game.new_initial_state()):
        found.find_index(state)
    if not found.states:
        raise ValueError(f"{game} ends before any player moves")
    entries, returns, legal_actions = [], [], []
    for index, state in enumerate(found.states):  # the list grows during the loop
        legal_actions.append([state.legal_actions(player) or [0] for player in players])
        for actions in itertools.product(*legal_actions[-1]):
            row = index * joint_count + int(np.ravel_multi_index(actions, action_shape))
            for probability, successor in _resolve_chance(_apply_actions(state, actions)):
                entries.append((row, found.find_index(successor), probability))
                returns.append((successor.returns(), state.returns()))

    state_count = len(found.states) + 1
    shape, last_row = (state_count, *action_shape), (state_count - 1) * joint_count
    rows, columns, probabilities = map(np.array, zip(*entries, (last_row, -1, 1.0), strict=True))
    rewards = np.zeros((math.prod(shape), len(players)))
    np.add.at(rewards, rows[:-1], probabilities[:-1, None] * -np.diff(returns, axis=1)[:, 0])
    coordinates = rows, columns % state_count
    transitions = coo_array((probabilities, coordinates), (len(rewards), state_count)).tocsr()
    if found.max_move_count >= game.max_game_length() and _has_cycle(
        rows[:-1] // joint_count, columns[:-1]
    ):
        raise ValueError(
            f"{game} ends after {game.max_game_length()} moves, which its states do not show; "
            "raise its horizon, or omit discount"
        )
    masks = np.zeros((len(players), state_count, action_count), bool)
    for index, state_actions in enumerate([*legal_actions, [[0]] * len(players)]):
        for mask, legal in zip(masks, state_actions, strict=True):
            mask[index, legal] = True
    source_rows = _find_source_rows(masks, shape)
    return MarkovTables(
        [player_rewards.reshape(shape) for player_rewards in rewards[source_rows].T],
        transitions[source_rows],
        (*(label for label, *_ in found.indices), TERMINAL_LABEL),
        tuple(masks),
    )


def _require_markov_structure(game: Any) -> None:
    game_type = game.get_type()
    if game_type.information.name == "IMPERFECT_INFORMATION":
        raise ValueError(
            f"{game} has imperfect information, so it is no Markov game; omit discount"
        )
    if (
        game_type.chance_mode.name == "SAMPLED_STOCHASTIC"
        or game_type.dynamics.name == "MEAN_FIELD"
    ):
        raise ValueError(f"{game} must list its chance outcomes, and have finitely many players")


def _has_cycle(states: Array, successors: Array) -> bool:
    """A successor of -1 is terminal."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    states, successors, size = states + 1, successors + 1, states.max() + 2
    graph = coo_array((np.ones(len(states)), (states, successors)), (size, size))
    components = connected_components(graph, connection="strong")[1]
    return bool((components[states] == components[successors]).any())


def _apply_actions(state: Any, actions: tuple[int, ...]) -> Any:
    if not state.is_simultaneous_node():
        return state.child(actions[state.current_player()])
    successor = state.clone()
    successor.apply_actions(actions)
    return successor


def _resolve_chance(state: Any, probability: float = 1.0) -> Iterator[tuple[float, Any]]:
    """Yield the states that follow any chance moves, with their probabilities."""
    if not state.is_chance_node():
        yield probability, state
        return
    for action, outcome_probability in state.chance_outcomes():
        yield from _resolve_chance(state.child(action), probability * outcome_probability)


def _find_source_rows(masks: Array, shape: tuple[int, ...]) -> Array:
    """Return for each row that of the legal joint action which it repeats."""
    states, *actions = np.indices(shape)
    actions = [
        np.where(mask[states, action], action, mask.argmax(1)[states])
        for mask, action in zip(masks, actions, strict=True)
    ]
    return np.ravel_multi_index((states, *actions), shape).ravel()
