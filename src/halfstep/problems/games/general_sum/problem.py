"""A general-sum game in strategic form as a problem: its exact regrets and their scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....backend import NUMPY_BACKEND, Array, Backend
from ....linalg import is_sparse
from ....solver.options import Options
from ..criterion import EXACT_TOL
from ..problem import Evaluation, GameProblem, Profile, compute_spread
from .tensors import PayoffTensors

MAX_ACTION_COUNT = 5000  # of all players together; a step factorizes a dense matrix of that order


@dataclass(frozen=True)
class GeneralSumProblem(GameProblem):
    game: PayoffTensors
    rng: np.random.Generator

    @property
    def is_solved_exactly(self) -> bool:
        return True

    def evaluate_profile(self, profile: Profile) -> Evaluation:
        game, x = self.game, self.game.normalize_profile(np.concatenate(profile))
        action_values = game.compute_action_values(x)
        values, regrets = (
            tuple(game.sum_by_player(x * terms).tolist())
            for terms in (action_values, game.compute_action_regrets(action_values))
        )
        spreads = (math.nan,) * len(profile)
        return Evaluation(profile, game.split_profile(action_values), values, regrets, spreads)

    def compute_spreads(self, evaluation: Evaluation) -> tuple[float, ...]:
        """Deviations are from the player's mean payoff given the others' actions."""
        game, x = self.game, self.game.normalize_profile(np.concatenate(evaluation.profile))
        responses = np.zeros(len(x))
        responses[game.starts + [values.argmax() for values in evaluation.action_values]] = 1.0
        # Only the supports and the best responses have any weight.
        indices = np.ix_(*map(np.flatnonzero, game.split_profile(x + responses)))
        strategies, mixtures = (
            [part[index] for part, index in zip(game.split_profile(y), indices, strict=True)]
            for y in (x, (x + responses) / 2)
        )
        deviations, weights = [], []
        for player, tensor in enumerate(game.tensors):
            block, others = tensor[indices], strategies[:player] + strategies[player + 1 :]
            deviations.append(
                (block - (block * strategies[player]).sum(player, keepdims=True)).ravel()
            )
            weights.append(math.prod(others, start=mixtures[player]).ravel())
        deviation_rows, weight_rows = np.array(deviations), np.array(weights)

        def compute_mean(function: Callable[[Array], Array]) -> Array:
            return np.vecdot(function(deviation_rows), weight_rows)

        spreads = compute_spread(self.backend, 0.0, compute_mean).tolist()
        return tuple(
            map(_bound_spread, spreads, evaluation.regrets, game.tensors, range(len(spreads)))
        )

    def compute_payoffs(self, evaluation: Evaluation) -> tuple[float, ...]:
        game, x = self.game, self.game.normalize_profile(np.concatenate(evaluation.profile))
        pairs = enumerate(zip(evaluation.values, game.offsets, strict=True))
        return tuple(
            value + game.contract_tensor(offset, x, p).item() for p, (value, offset) in pairs
        )


def _bound_spread(spread: float, regret: float, tensor: Array, player: int) -> float:
    # The tightest goal is met already.
    if regret <= GameProblem.typical_range_ratio * EXACT_TOL * spread:
        return spread
    # Where the player is indifferent, rounding of the others' strategies makes up both the regret
    # and the spread. No two payoffs in play can be closer than this.
    differences = np.diff(np.sort(tensor, player), axis=player)
    return max(spread, float(differences.min(where=differences > 0, initial=np.ptp(tensor))))


def build_general_sum_problem(
    payoffs: list[Any], start: Profile, options: Options, output_backend: Backend, rng: Any
) -> GeneralSumProblem:
    if any(map(is_sparse, payoffs)) and sum(map(len, start)) > MAX_ACTION_COUNT:
        raise ValueError(
            f"a sparse general-sum game may have at most {MAX_ACTION_COUNT} strategies"
        )
    payoffs = [tensor.toarray() if is_sparse(tensor) else tensor for tensor in payoffs]
    game, counter = PayoffTensors(payoffs), options.create_counter()
    return GeneralSumProblem(
        NUMPY_BACKEND,
        counter,
        output_backend,
        start,
        game.payoff_range,
        0.0,
        None,
        game,
        np.random.default_rng(rng),
    )
