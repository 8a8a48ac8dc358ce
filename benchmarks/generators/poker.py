"""Leduc poker with any number of ranks and raises, and an independent gap for any tree."""

from itertools import product

import numpy as np

from halfstep.problems.games.trees.tree import TreeBuilder


def build_leduc_tree(ranks=3, raises=2):
    """Two cards of each rank, an ante of 1, and two rounds with bets of 2 and 4."""
    builder = TreeBuilder(["First", "Second"])

    def add_payoff_leaf(payoff):
        builder.add_payoffs((payoff, -payoff))
        builder.add_leaf()

    def add_betting_node(cards, board, first_round, history, stakes):
        player, max_stake = len(history) % 2, max(stakes)
        actions = "f" * (stakes[player] < max_stake) + "c" + "r" * (history.count("r") < raises)
        key = f"{cards[player]} {board} {first_round}/{history}"
        builder.add_decision_node(player, key, key, actions)
        for action in actions:
            if action == "f":
                add_payoff_leaf(stakes[1] if player else -stakes[0])
            elif action == "r":
                raised = max_stake + (2 if board is None else 4)
                add_betting_node(
                    cards,
                    board,
                    first_round,
                    history + "r",
                    (max_stake, raised) if player else (raised, max_stake),
                )
            elif not history:
                add_betting_node(cards, board, first_round, "c", stakes)
            elif board is None:
                remaining_cards = {
                    card: 2 - cards.count(card) for card in range(ranks) if cards != (card,) * 2
                }
                builder.add_chance_node(
                    [count / (2 * ranks - 2) for count in remaining_cards.values()]
                )
                for card in remaining_cards:
                    add_betting_node(cards, card, history + "c", "", (max_stake, max_stake))
            else:
                first, second = ((card == board, card) for card in cards)
                add_payoff_leaf(max_stake * ((first > second) - (first < second)))

    deals = list(product(range(ranks), repeat=2))
    builder.add_chance_node([(2 - (a == b)) / (ranks * (2 * ranks - 1)) for a, b in deals])
    for cards in deals:
        add_betting_node(cards, None, "", "", (1, 1))
    return builder.build_tree(f"Leduc poker with {ranks} ranks and {raises} raises")


def compute_tree_gap(tree, strategies):
    """Return the relative gap of behavior strategies, without the solver's tree traversals."""
    reaches, total = [], 0.0
    for player, strategy in enumerate(strategies):
        plan = [1.0]
        for name, actions, _, parent in tree.information_sets[player]:
            plan += [plan[parent] * strategy[name][action] for action in actions]
        reaches.append(np.array(plan)[tree.sequences[:, player]])
    for player, information_sets in enumerate(tree.information_sets):
        other_reach = np.prod([tree.reach_probability, *np.delete(reaches, player, 0)], axis=0)
        terms = other_reach * tree.payoffs[:, player]
        size = 1 + sum(len(information_set.actions) for information_set in information_sets)
        best = np.bincount(tree.sequences[:, player], terms, size).tolist()
        for _, actions, first, parent in reversed(information_sets):
            best[parent] += max(best[first : first + len(actions)])
        total += best[0] - terms @ reaches[player]
    return total / (np.ptp(tree.payoffs, axis=0).max() or 1)
