"""A Nash equilibrium of one game in strategic form: select its solver."""

from typing import Any

import numpy as np

from ...backend import (
    Array,
    Backend,
    detach_array,
    get_backend,
    is_transformed,
    requires_gradient,
    to_numpy,
)
from ...backend.arrays import is_library_sparse, to_scipy_sparse
from ...backend.torch_modes import reject_forward_mode
from ...linalg import is_matrix_free, is_sparse
from ...solver.options import Options
from . import device
from .game import Game, find_constant_sum
from .general_sum.search import solve_general_sum
from .problem import Profile
from .result import GameResult
from .starts import parse_profile
from .zero_sum.derivatives import attach_game_derivatives
from .zero_sum.payoffs import PayoffMatrix, PayoffOperator
from .zero_sum.solve import solve_matrix_game


def solve_strategic_game(
    game: Game, start: Any, options: Options, payoff_range: float | None = None, rng: Any = 0
) -> GameResult:
    A = game.given_payoffs[0]
    reject_forward_mode(A)
    has_derivatives = len(game.given_payoffs) < len(game.shape) and requires_gradient(A)
    if has_derivatives:  # under jax.grad alone the values are known, so NumPy can solve
        game = Game(detach_array(A), players=game.players, labels=game.labels)
    if is_transformed(game.given_payoffs) or device.is_on_device(game):
        result = device.solve_on_device(game, start, options)
    else:
        result = _solve_on_cpu(game, parse_profile(start, game.shape), options, payoff_range, rng)
    return attach_game_derivatives(result, A) if has_derivatives else result


def _solve_on_cpu(
    game: Game, start: Profile, options: Options, payoff_range: float | None, rng: Any
) -> GameResult:
    output_backend = _get_output_backend(game)
    total = 0.0 if len(game.given_payoffs) < len(game.shape) else None
    if is_matrix_free(game.given_payoffs[0]):
        matrix: PayoffMatrix = PayoffOperator(game.given_payoffs[0], payoff_range)
    else:
        payoffs = list(map(_to_cpu_matrix, game.given_payoffs))
        if len(payoffs) == 2:
            total = find_constant_sum(payoffs[0], payoffs[1], output_backend.eps)
        if total is None:
            return solve_general_sum(payoffs, start, options, output_backend, rng)
        matrix = PayoffMatrix(payoffs[0])
    return solve_matrix_game(matrix, total, start, options, output_backend)


def _get_output_backend(game: Game) -> Backend:
    """Return the library and the dtype of the strategies."""

    def get_example(array: Any) -> Array:
        if is_sparse(array) or is_matrix_free(array):
            return np.zeros(1, array.dtype)
        return array.data if hasattr(array, "nse") else array

    return get_backend("payoffs", list(map(get_example, game.given_payoffs)))


def _to_cpu_matrix(array: Any) -> Any:
    """Return payoffs as NumPy's or SciPy's floats, with no copy if they already are."""
    array = to_scipy_sparse(array) if is_library_sparse(array) else array
    array = array.tocsr() if is_sparse(array) else to_numpy(array)
    array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    if not getattr(array, "has_canonical_format", True):
        array = array.copy()  # SciPy would otherwise sort the user's entries in place
        array.sum_duplicates()
    return array
