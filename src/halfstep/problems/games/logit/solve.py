"""`solve_game` with a temperature: validate it and the reference, and select the solver."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .... import checks
from ....backend import (
    Array,
    as_real_array,
    detach_array,
    get_backend,
    get_namespace,
    is_transformed,
    requires_gradient,
    to_numpy,
)
from ....backend.arrays import is_library_sparse
from ....linalg import is_matrix_free, is_sparse
from ....solver.options import Options
from ..batches.game import GameBatch
from ..game import Game, find_constant_sum, get_payoff_bounds
from ..general_sum.problem import MAX_ACTION_COUNT
from ..markov.game import MarkovGame
from ..problem import Profile
from ..result import GameResult
from ..starts import parse_strategies
from ..trees.tree import GameTree
from .derivatives import attach_general_sum_derivatives
from .markov import solve_markov_logit, solve_strategic_logit
from .trees import solve_tree_logit
from .zero_sum import solve_zero_sum_logit

MAX_DENSIFIED_ENTRIES = 25_000_000  # of a sparse matrix; a Newton step takes dense factors
_PENALTY_HINT = "use solve(..., penalty=Entropy(temperature)), which needs only products"


def solve_logit_game(
    game: Game | GameBatch | GameTree | MarkovGame,
    start: Any,
    options: Options,
    temperature: Any,
    reference: Any,
) -> GameResult:
    player_count = len(game.players)
    reference = (None,) * player_count if reference is None else reference
    is_sequence = isinstance(reference, tuple | list) or getattr(reference, "ndim", 0) > 1
    if not is_sequence or len(reference) != player_count or any(map(np.isscalar, reference)):
        raise ValueError(
            f"reference must be a list with weights, or None, for each of {player_count} players; "
            f"got {reference!r:.80}"
        )
    if isinstance(game, GameTree):
        return solve_tree_logit(game, _to_number(temperature), reference, start, options)
    if isinstance(game, MarkovGame):
        shapes = [(game.shape[0], count) for count in game.shape[1:]]
        weights = _parse_reference(reference, shapes)
        return solve_markov_logit(game, _to_number(temperature), weights, start, options)

    is_batch = isinstance(game, GameBatch)
    payoffs = (
        [game.payoffs] if isinstance(game, GameBatch) else list(map(_to_dense, game.given_payoffs))
    )
    constants = list(map(detach_array, payoffs))
    if not (is_batch or is_transformed(constants)):
        for array in constants:
            get_payoff_bounds(array)  # rejects NaN; in a batch, that is one game's status
    is_zero_sum, temperature = len(payoffs) < player_count, _parse_temperature(temperature)
    action_counts = payoffs[0].shape[-player_count:]
    shape = _get_batch_shape(tuple(payoffs[0].shape[:-player_count]), temperature, is_zero_sum)
    weights = _parse_reference(reference, [(*shape, count) for count in action_counts])
    payoffs, (temperature, *converted) = _convert_arrays(payoffs, [temperature, *weights])
    if not is_zero_sum:
        return _solve_general_sum(payoffs, temperature, tuple(converted), start, options)
    xp = get_namespace(temperature)
    A = xp.broadcast_to(payoffs[0], (*shape, *action_counts))
    temperature = xp.broadcast_to(temperature, shape)
    return solve_zero_sum_logit(A, temperature, tuple(converted), start, options)


def _solve_general_sum(
    payoffs: list[Array], temperature: Array, reference: Profile, start: Any, options: Options
) -> GameResult:
    arrays = [*payoffs, temperature, *reference]
    if is_transformed(list(map(detach_array, arrays))):
        raise TypeError("a traced or sharded game must be the one dense matrix of a zero-sum game")
    has_derivatives = any(map(requires_gradient, arrays))
    if len(payoffs) == 2 and not has_derivatives:
        eps = get_backend("payoffs", payoffs).eps
        total = find_constant_sum(to_numpy(payoffs[0]), to_numpy(payoffs[1]), eps)
        if total is not None:
            result = solve_zero_sum_logit(payoffs[0], temperature, reference, start, options)
            return replace(result, payoffs=(result.value, total - result.value))
    if (action_count := sum(payoffs[0].shape)) > MAX_ACTION_COUNT:
        raise ValueError(
            f"with a temperature, a general-sum game may have at most {MAX_ACTION_COUNT} "
            f"strategies, got {action_count}"
        )
    constants, weights = list(map(detach_array, payoffs)), tuple(map(detach_array, reference))
    result = solve_strategic_logit(constants, _to_number(temperature), weights, start, options)
    if has_derivatives:
        return attach_general_sum_derivatives(result, payoffs, temperature, reference)
    return result


def _to_number(temperature: Any) -> float:
    return checks.require_positive("temperature", detach_array(temperature))


def _parse_temperature(temperature: Any) -> Array:
    array = as_real_array("temperature", temperature, allow_bool=False)
    if not is_transformed(constant := detach_array(array)):
        values = to_numpy(constant)
        if not (is_valid := (values > 0) & (values < math.inf)).all():
            raise ValueError(
                f"temperature must be positive and finite, got {values[~is_valid].flat[0]}; omit "
                "it for a Nash equilibrium"
            )
    return array


def _parse_reference(reference: Any, shapes: Sequence[tuple[int, ...]]) -> Profile:
    pairs = enumerate(zip(reference, shapes, strict=True))
    return tuple(parse_strategies(f"reference[{player}]", *pair) for player, pair in pairs)


def _get_batch_shape(
    shape: tuple[int, ...], temperature: Array, is_zero_sum: bool
) -> tuple[int, ...]:
    if temperature.ndim and not is_zero_sum:
        raise ValueError("temperature must be one number, unless the game is one zero-sum array")
    try:
        return np.broadcast_shapes(shape, tuple(temperature.shape))
    except ValueError:
        raise ValueError(
            f"temperature has shape {tuple(temperature.shape)}, which does not broadcast to the "
            f"batch of shape {shape}"
        ) from None


def _convert_arrays(payoffs: list[Array], others: list[Array]) -> tuple[list[Array], list[Array]]:
    """Use the payoffs' dtype, and their library unless only the other arrays are not NumPy's."""
    foreign = [array for array in others if get_namespace(array) is not np]
    if foreign and all(get_namespace(array) is np for array in payoffs):
        library = get_backend("temperature and reference", foreign)
        payoffs = [library.xp.asarray(array.copy(), device=library.device) for array in payoffs]
    backend = get_backend("payoffs", payoffs).with_autograd()
    return list(map(backend.asarray, payoffs)), list(map(backend.asarray, others))


def _to_dense(matrix: Any) -> Array:
    if is_matrix_free(matrix):
        raise TypeError(
            f"temperature needs the payoffs' entries; for a LinearOperator, {_PENALTY_HINT}"
        )
    if not (is_sparse(matrix) or is_library_sparse(matrix)):
        return matrix
    if math.prod(matrix.shape) > MAX_DENSIFIED_ENTRIES:
        raise ValueError(
            f"with a temperature, sparse payoffs may have at most {MAX_DENSIFIED_ENTRIES:,} "
            f"entries, got shape {tuple(matrix.shape)}; {_PENALTY_HINT}"
        )
    if is_sparse(matrix):
        return matrix.toarray()
    return matrix.todense() if hasattr(matrix, "nse") else matrix.to_dense()
