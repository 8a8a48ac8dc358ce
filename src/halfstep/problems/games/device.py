"""Matrix games that stay in their own library: on an accelerator, sharded, or traced by JAX."""

import math
from typing import Any

from array_api_compat import is_jax_array, is_torch_array

from ...backend import (
    Array,
    Backend,
    Scalar,
    detach_array,
    get_backend,
    is_sharded,
    is_transformed,
    replicate_array,
)
from ...solver.algorithms.pdhg import RestartedHalpernPDHG
from ...solver.controller import Controller
from ...solver.drivers import run_eager, run_traced
from ...solver.options import Options
from .criterion import GapCriterion, GapState
from .game import Game, get_payoff_bounds
from .outcome import build_game_result
from .result import GameResult
from .starts import parse_profile
from .zero_sum.interior_point import MAX_ENTRIES
from .zero_sum.polish import DevicePolish, TracedPolish
from .zero_sum.problem import MatrixProblem
from .zero_sum.simplices import SimplexSaddleProblem, StackedGame, compute_step_weights


def is_on_device(game: Game) -> bool:
    """Whether this is one dense matrix on an accelerator. On a CPU, NumPy shares its memory."""
    return _is_one_dense_matrix(game) and is_on_accelerator(game.given_payoffs[0])


def is_on_accelerator(A: Any) -> bool:
    if is_torch_array(A):
        return bool(A.device.type != "cpu" and str(A.layout) == "torch.strided")
    return bool(is_jax_array(A) and A.device.platform != "cpu")


def solve_on_device(game: Game, start: Any, options: Options) -> GameResult:
    if not _is_one_dense_matrix(game):
        raise TypeError("a traced or sharded game must be the one dense matrix of a zero-sum game")
    A, is_compiled = detach_array(game.given_payoffs[0]), is_transformed(game.given_payoffs)
    output_backend = step_backend = get_backend("payoffs", [A])
    if output_backend.name == "JAX":
        from ...backend.jax_arrays import build_traced_backend

        step_backend = build_traced_backend(output_backend.zeros(), A, start)
    functions, offset = step_backend.run_compiled(_build_functions, step_backend, A)
    if not is_compiled:
        get_payoff_bounds(A)  # rejects NaN
        functions, offset = functions._replace(scale=float(functions.scale)), float(offset)

    backend = step_backend if is_compiled else output_backend
    profile = tuple(map(backend.asarray, parse_profile(start, game.shape)))
    problem = MatrixProblem(
        backend,
        options.create_counter(),
        output_backend,
        profile,
        functions.scale,
        offset,
        0.0,
        functions.matrix,
    )
    can_polish = math.prod(game.shape) <= MAX_ENTRIES and not is_sharded(A)
    polish, run = (TracedPolish(), run_traced) if is_compiled else (DevicePolish(), run_eager)
    controller: Controller[MatrixProblem, GapState] = Controller(
        RestartedHalpernPDHG(step_backend.get_step_backend()),
        GapCriterion(),
        (polish,) * can_polish,
    )
    return build_game_result(problem, run(controller, problem, StackedGame(functions), options))


def _is_one_dense_matrix(game: Game) -> bool:
    payoffs = game.given_payoffs
    return len(payoffs) == 1 and len(game.shape) == 2 and not hasattr(payoffs[0], "nse")


def _build_functions(backend: Backend, A: Array) -> tuple[SimplexSaddleProblem, Scalar]:
    xp, A = backend.xp, backend.asarray(A)
    row_minima, column_maxima = xp.min(A, axis=1), xp.max(A, axis=0)
    low, high = row_minima.min(), column_maxima.max()
    payoff_range = backend.select(high == low, 1.0, high - low)
    # The value lies between the pure strategies' guarantees, so this never exceeds it in size.
    offset = xp.minimum(xp.maximum(backend.zeros(), row_minima.max()), column_maxima.min())
    A = A - offset
    normalized = A / payoff_range
    sums = [normalized.sum(axis) for axis in (1, 0)]
    normalized *= normalized
    row_weights, column_weights = (
        replicate_array(compute_step_weights(normalized.sum(axis), total, A.shape[axis]))
        for axis, total in zip((1, 0), sums, strict=True)
    )
    return SimplexSaddleProblem(A, (row_weights, column_weights), payoff_range), offset
