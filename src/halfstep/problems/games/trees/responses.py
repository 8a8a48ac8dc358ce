"""Best responses at every information set of a tree, including those that play does not reach."""

from collections.abc import Sequence

import numpy as np

from ....backend import Array
from ..problem import PAYOFF_ROUNDING_FACTOR, Evaluation, Profile
from .problem import TreeProblem
from .treeplex import Treeplex

# The probability that an unplayed action gets in the others' beliefs. Twenty in a row do not
# underflow.
TREMBLE_PROBABILITY = 1e-14
MAX_RESPONSE_ROUNDS = 10  # each settles at least one more alternation of the players' moves


def play_best_responses(problem: TreeProblem, profile: Profile, masks: Sequence[Array]) -> Profile:
    """Let each player in turn respond to the others, at the actions in their mask.

    A player keeps their play wherever that is a best response already.
    """
    behaviors = list(profile)

    def compute_trembling_plan(k: int) -> Array:
        return problem.players[k].compute_plan(np.maximum(behaviors[k], TREMBLE_PROBABILITY))

    plans = list(map(compute_trembling_plan, range(len(profile))))
    for k, (player, mask) in enumerate(zip(problem.players, masks, strict=True)):
        if mask.any():
            is_best = player.compute_shortfalls(problem.compute_sequence_values(plans, k)) == 0
            is_changed = mask & (player.sum_by_set(behaviors[k] * ~is_best) > 0)
            behaviors[k] = np.where(is_changed, is_best / player.sum_by_set(is_best), behaviors[k])
            plans[k] = compute_trembling_plan(k)
    return tuple(behaviors)


def is_same_profile(first: Profile, second: Profile) -> bool:
    return all(map(np.array_equal, first, second))


def respond_at_unreached_sets(problem: TreeProblem, evaluation: Evaluation) -> Profile:
    """Return a profile with the same gap, and best responses where play does not reach.

    That is always possible at the sets that a player's own moves avoid. In a small tree it is also
    tried at the sets that the others avoid, where a mixed strategy may be what deters them.
    """
    players, profile = problem.players, evaluation.profile
    plans = tuple(map(Treeplex.compute_plan, players, profile))
    own_masks = [plan[p.parent_actions] == 0 for p, plan in zip(players, plans, strict=True)]
    if problem.is_solved_exactly and evaluation.has_spreads:
        reach = problem.compute_leaf_probabilities(plans)
        masks = [
            player.sum_by_set(player.sum_subtrees(np.bincount(sequences, reach, player.size))) == 0
            for player, sequences in zip(players, problem.leaf_sequences, strict=True)
        ]
        if not is_same_profile(tuple(masks), tuple(own_masks)):
            responses = _iterate_responses(problem, profile, masks)
            size = sum(evaluation.spreads) + max(map(abs, evaluation.values))
            rounding = PAYOFF_ROUNDING_FACTOR * problem.backend.eps * size
            if abs(problem.evaluate_profile(responses).gap - evaluation.gap) <= rounding:
                return responses
    return _iterate_responses(problem, profile, own_masks)


def _iterate_responses(problem: TreeProblem, profile: Profile, masks: Sequence[Array]) -> Profile:
    for _ in range(MAX_RESPONSE_ROUNDS if any(map(np.any, masks)) else 0):
        previous, profile = profile, play_best_responses(problem, profile, masks)
        if is_same_profile(previous, profile):
            break
    return profile
