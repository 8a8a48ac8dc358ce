"""Gambit's extensive games: the nodes in depth-first order."""

from typing import Any

from ...problems.games import GameTree
from ...problems.games.trees.tree import TreeBuilder
from .tokens import TokenStream

CHANCE = 0
PROBABILITY_SUM_TOLERANCE = 1e-4  # of a chance node's total: older files write a third as 0.333333


def read_efg(tokens: TokenStream) -> GameTree:
    title, players = tokens.read_header("2")
    tokens.read_optional_label()
    builder = TreeBuilder(players)
    declared_actions: dict[tuple[int, int], list[Any]] = {}
    outcomes: dict[int, list[float]] = {}
    while builder.pending_nodes:
        # A repeated information set may declare many nodes at once.
        if len(builder.pending_nodes) > tokens.remaining_count > 0:
            raise tokens.build_error(
                f"the file is too short for the {len(builder.pending_nodes):,} pending nodes"
            )
        node_type = tokens.read_keyword("C", "P", "T")
        tokens.read_label("the node's name")
        if node_type != "T":
            player = (
                CHANCE if node_type == "C" else tokens.read_integer("the player", 1, len(players))
            )
            number, name = tokens.read_integer("the information set"), tokens.read_optional_label()
            given: list[Any] | None = None
            if tokens.peek_character() == "{":
                given = (
                    _read_probabilities(tokens)
                    if node_type == "C"
                    else tokens.read_labels("an action's name")
                )
            actions = _resolve_declaration(
                tokens, declared_actions, (player, number), given, "information set's actions"
            )

        outcome = tokens.read_integer("the outcome")
        tokens.read_optional_label()
        payoffs = tokens.read_payoffs(len(players)) if tokens.skip_token("{") else None
        if outcome:
            builder.add_payoffs(
                _resolve_declaration(tokens, outcomes, outcome, payoffs, "outcome's payoffs")
            )
        elif any(payoffs or ()):
            raise tokens.build_error("outcome 0 is the null outcome, and cannot have payoffs")

        if node_type == "T":
            builder.add_leaf()
        elif node_type == "C":
            builder.add_chance_node(actions)
        else:
            builder.add_decision_node(player - 1, number, name, actions)
    tokens.expect_end("the tree's last node")
    return builder.build_tree(title)


def _read_probabilities(tokens: TokenStream) -> list[float]:
    tokens.read_keyword("{")
    probabilities = []
    while not tokens.skip_token("}"):
        tokens.read_label("} or an action's name")
        probabilities.append(tokens.read_number("a probability"))
    total = sum(probabilities)
    if abs(total - 1) > PROBABILITY_SUM_TOLERANCE or min(probabilities) < 0:
        raise tokens.build_error(
            f"probabilities must not be negative and must add up to 1, got {total:g}"
        )
    return [probability / total for probability in probabilities]


def _resolve_declaration[T](
    tokens: TokenStream, declarations: dict[Any, T], key: Any, given: T | None, description: str
) -> T:
    """The first use of `key` must declare its value; later uses may omit it, but not change it."""
    if key not in declarations:
        if given is None:
            raise tokens.build_error(f"this {description} are not given, here or earlier")
        declarations[key] = given
    if given is not None and given != declarations[key]:
        raise tokens.build_error(f"this {description} differ from those given earlier")
    return declarations[key]
