"""OpenSpiel's games and policies. Only the caller that passes such a game imports OpenSpiel."""

import math
import sys
from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np

from .game import Game
from .trees.tree import GameTree, TreeBuilder

MAX_NODES = 20_000_000

type LegalActions = list[dict[str, Sequence[int]]]  # for each player, by information state


def is_openspiel_game(game: Any) -> bool:
    return "pyspiel" in sys.modules and isinstance(game, sys.modules["pyspiel"].Game)


def convert_game(game: Any) -> tuple[Game | GameTree, LegalActions]:
    """Return a game of one simultaneous move in strategic form, and any other as a tree."""
    if game.get_type().dynamics.name == "MEAN_FIELD":
        raise ValueError(f"{game} is a mean-field game, which has no finite tree")
    state = game.new_initial_state()
    if game.get_type().information.name != "ONE_SHOT" or not state.is_simultaneous_node():
        return build_openspiel_tree(game)
    players = range(game.num_players())
    actions = list(map(state.legal_actions, players))
    shape = tuple(map(len, actions))
    if math.prod(shape) > MAX_NODES:
        raise ValueError(f"{game} has more than {MAX_NODES:,} states")
    payoffs = np.empty((math.prod(shape), len(players)))
    for index, joint_action in enumerate(product(*actions)):
        leaf = state.clone()
        leaf.apply_actions(joint_action)
        payoffs[index] = leaf.returns()
    labels = [[state.action_to_string(k, action) for action in actions[k]] for k in players]
    # The policy serves both the game and its turn-based form.
    turn_based, legal_actions = sys.modules["pyspiel"].convert_to_turn_based(game), []
    turn = turn_based.new_initial_state()
    for k in players:
        keys = state.information_state_string(k), turn.information_state_string(k)
        legal_actions.append(dict.fromkeys(keys, actions[k]))
        turn.apply_action(actions[k][0])
    return Game(*payoffs.T.reshape(-1, *shape), labels=labels, title=str(game)), legal_actions


def build_openspiel_tree(game: Any) -> tuple[GameTree, LegalActions]:
    """Traverse every state. Simultaneous moves become sequential, unobserved moves."""
    pyspiel, game_type, title = sys.modules["pyspiel"], game.get_type(), str(game)
    if (
        game_type.chance_mode.name == "SAMPLED_STOCHASTIC"
        or not game_type.provides_information_state_string
    ):
        raise ValueError(f"{title} must list its chance outcomes and name its information states")
    if game_type.dynamics.name == "SIMULTANEOUS":
        game = pyspiel.convert_to_turn_based(game)
    builder, terminal = TreeBuilder([""] * game.num_players()), int(pyspiel.PlayerId.TERMINAL)
    legal_actions: LegalActions = [{} for _ in builder.players]
    pending_states = [game.new_initial_state()]
    for _ in range(MAX_NODES):
        if not pending_states:
            return builder.build_tree(title), legal_actions
        state = pending_states.pop()
        player = state.current_player()
        if player == terminal:
            builder.add_payoffs(state.returns())
            builder.add_leaf()
            continue
        if player >= 0:
            key, labels = state.information_state_string(), []
            if not (actions := legal_actions[player].get(key, ())):
                actions = legal_actions[player][key] = state.legal_actions()
                labels = [state.action_to_string(player, action) for action in actions]
            builder.add_decision_node(player, key, key, labels)
        else:
            actions, probabilities = zip(*state.chance_outcomes(), strict=True)
            builder.add_chance_node(probabilities)
        pending_states += map(state.child, actions[:0:-1])
        state.apply_action(actions[0])  # the first child needs no copy
        pending_states.append(state)
    raise ValueError(f"{title} has more than {MAX_NODES:,} states")


def build_policy(legal_actions: LegalActions, strategies: Any) -> Any:
    """Return all players' strategies as one `pyspiel.TabularPolicy`.

    A player in a strategic game has one information set, which may have several keys.
    """
    table = {
        key: list(zip(actions, probabilities.values(), strict=True))
        for legal, strategy in zip(legal_actions, strategies, strict=True)
        for (key, actions), probabilities in zip(legal.items(), cycle(strategy.values()))
    }
    return sys.modules["pyspiel"].TabularPolicy(table)
