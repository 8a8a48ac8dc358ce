"""Nash equilibria of a batch of zero-sum games: pivot on all, and solve what remains one by one."""

import math
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np

from ....backend import (
    Array,
    Backend,
    detach_array,
    get_backend,
    is_transformed,
    requires_gradient,
    to_numpy,
)
from ....solver import Result
from ....solver.options import Options
from ....solver.result import HISTORY, Scales
from ....solver.status import Reason, Status
from ..criterion import Tolerances, build_tolerances
from ..game import Game
from ..problem import PAYOFF_ROUNDING_FACTOR, Profile, is_float64
from ..result import GameResult
from ..starts import parse_start_strategies
from ..strategic import solve_strategic_game
from ..zero_sum.stage_games import solve_zero_sum_stages
from .derivatives import attach_nash_derivatives
from .game import GameBatch
from .payoffs import (
    BatchPayoffs,
    build_batch_payoffs,
    compute_batch_gaps,
    move_batch_last,
    multiply_columns,
    multiply_rows,
)
from .result import build_batch_result

MAX_PIVOTING_SIZE = 300  # rows plus columns; larger games are faster by their own solver
CHUNK_OPERATION_COUNT = 10**7  # of the pivoting between checks of the deadline and of Ctrl-C


def solve_batch(batch: GameBatch, start: Any, options: Options) -> GameResult:
    A, (*shape, row_count, column_count) = detach_array(batch.payoffs), batch.payoffs.shape
    start = parse_start_strategies(start, [(*shape, row_count), (*shape, column_count)])
    if is_transformed((A, start)):

        def solve_member(A: Array, start: Profile) -> GameResult:
            return solve_strategic_game(Game(A), start, options)

        for _ in shape:
            solve_member = sys.modules["jax"].vmap(solve_member)
        return solve_member(batch.payoffs, start)

    backend = get_backend("payoffs", [A])
    payoffs = build_batch_payoffs(move_batch_last(to_numpy(A), 2).astype(float))
    profile = tuple(move_batch_last(to_numpy(strategy), 1).astype(float) for strategy in start)
    run, reasons = _solve_games(payoffs, profile, backend, options, to_numpy(A))
    result = build_batch_result(run, reasons, payoffs, backend, tuple(shape))
    return (
        attach_nash_derivatives(result, batch.payoffs)
        if requires_gradient(batch.payoffs)
        else result
    )


def _solve_games(
    payoffs: BatchPayoffs,
    profile: Profile,
    backend: Backend,
    options: Options,
    A: Array,
) -> tuple[Result, Array]:
    """Overwrite `profile` with the equilibria. The counts are the greatest of any game."""
    tolerances, (x, y) = build_tolerances(options, backend), profile
    dtype = float if is_float64(backend) else np.float32
    reasons, iterations, calls = np.full(x.shape[1], int(Reason.RUNNING)), 0, 1
    try:
        if len(x) + len(y) <= MAX_PIVOTING_SIZE and options.max_iterations > 0:
            _pivot_games(payoffs.matrices, profile, options.deadline)
        x[:], y[:] = x.astype(dtype), y.astype(dtype)
        reasons[_test_games(payoffs, profile, tolerances)[2] | ~payoffs.is_valid] = Reason.CONVERGED
        for index in np.flatnonzero(reasons == Reason.RUNNING):
            if time.perf_counter() > options.deadline:
                break
            matrix = A[np.unravel_index(index, A.shape[:-2])].astype(dtype)
            result = solve_strategic_game(Game(matrix), (x[:, index], y[:, index]), options)
            (x[:, index], y[:, index]), reasons[index] = result.x, result.status
            iterations, calls = max(iterations, result.iterations), max(calls, result.calls)
            if result.status in (Status.CALLBACK, Status.INTERRUPTED):
                reasons[reasons == Reason.RUNNING] = result.status
                break
    except KeyboardInterrupt:
        reasons[reasons == Reason.RUNNING] = Reason.INTERRUPTED
    reasons[reasons == Reason.RUNNING] = Reason.MAX_TIME
    gaps, errors, _ = _test_games(payoffs, profile, tolerances)
    history = np.array([(iterations, calls, gaps.max())], HISTORY).view(np.recarray)
    thresholds, scales = _get_thresholds(payoffs, tolerances), Scales(None, 0.0, None)
    run = Result(
        profile, Status.CONVERGED, "", gaps, thresholds, calls, iterations, "best", history, scales
    )
    return replace(run, error_estimate=errors), reasons


def _pivot_games(matrices: Array, profile: Profile, deadline: float) -> None:
    row_count, column_count, game_count = matrices.shape
    chunk_size = CHUNK_OPERATION_COUNT // (row_count + column_count) ** 3 + 1
    for first in range(0, game_count, chunk_size):
        if time.perf_counter() < deadline:
            chunk = slice(first, first + chunk_size)
            stages = solve_zero_sum_stages(np.moveaxis(matrices[..., chunk], -1, 0))
            for target, strategies in zip(profile, stages.profile, strict=True):
                target[:, chunk] = strategies.T


def _get_thresholds(payoffs: BatchPayoffs, tolerances: Tolerances) -> Array:
    return tolerances.atol + tolerances.gap_tol * np.where(payoffs.ranges > 0, payoffs.ranges, 1.0)


def _test_games(
    payoffs: BatchPayoffs, profile: Profile, tolerances: Tolerances
) -> tuple[Array, Array, Array]:
    """Return the gaps, the largest regret over its spread, and which games pass `GapCriterion`."""
    M, (x, y) = payoffs.matrices, profile
    values, *regrets = compute_batch_gaps(M, profile)
    deviations, indices = abs(M - values), np.arange(M.shape[2])
    row_deviations = multiply_rows(deviations, y)
    column_deviations = multiply_columns(deviations, x)
    responses = (
        row_deviations[multiply_rows(M, y).argmax(0), indices],
        column_deviations[multiply_columns(M, x).argmin(0), indices],
    )
    spreads = ((x * row_deviations).sum(0) + np.array(responses)) / 2
    rounding = PAYOFF_ROUNDING_FACTOR * np.finfo(float).eps * abs(values)
    excess = np.maximum(np.array(regrets) - rounding, 0)
    gaps = sum(regrets)
    is_met = gaps <= _get_thresholds(payoffs, tolerances)
    is_met &= (excess <= tolerances.atol + tolerances.regret_tol * spreads).all(0)
    return gaps, (excess / np.where(spreads > 0, spreads, math.inf)).max(0), is_met
