"""From the arrays of a batch's solve to its `GameResult`."""

import math
from dataclasses import replace

import numpy as np

from ....backend import Array, Backend, get_namespace, is_transformed, to_numpy
from ....solver import Result
from ....solver.status import Reason, Status, get_message, get_status
from ..problem import PAYOFF_ROUNDING_FACTOR
from ..result import GameResult
from .payoffs import BatchPayoffs, compute_batch_gaps, multiply_rows, restore_batch

INVALID_MESSAGE = "The payoffs contain NaN or infinity, or are too large to subtract."


def build_batch_result(
    run: Result, reasons: Array, payoffs: BatchPayoffs, backend: Backend, shape: tuple[int, ...]
) -> GameResult:
    """Convert a result whose arrays have the batch as their last axis, and add the exact gaps.

    `backend` is that of the user's arrays, and `shape` that of their batch; () for one game.
    """
    xp, is_valid = get_namespace(payoffs.matrices), payoffs.is_valid
    reasons = xp.where(is_valid, reasons, int(Reason.NON_FINITE))
    is_eager = not is_transformed(reasons)

    def export_numbers(numbers: Array) -> Array:
        numbers = xp.where(is_valid, numbers, math.nan).reshape(shape)
        return float(numbers) if is_eager and not shape else backend.asarray(numbers)

    gaps = compute_batch_gaps(payoffs.matrices, run.x)
    values, gap = gaps.values + payoffs.offsets, gaps.row_regrets + gaps.column_regrets
    ranges = xp.where(payoffs.ranges > 0, payoffs.ranges, 1.0)
    sizes = (run.x[0] * multiply_rows(abs(payoffs.matrices), run.x[1])).sum(0)
    rounding = PAYOFF_ROUNDING_FACTOR * backend.eps * (abs(payoffs.offsets) + sizes)
    bounds = values - gaps.column_regrets - rounding, values + gaps.row_regrets + rounding
    strategies = tuple(backend.asarray(restore_batch(strategy, shape)) for strategy in run.x)
    status, message = get_status(reasons).reshape(shape), ""
    if is_eager:
        message = _describe_reasons(to_numpy(reasons), bool(shape))
        status = backend.xp.asarray(status, device=backend.device) if shape else Status(int(status))
    run = replace(
        run,
        x=strategies,
        status=status,
        message=message,
        residual=export_numbers(run.residual),
        threshold=export_numbers(run.threshold),
        error_estimate=export_numbers(run.error_estimate),
        _reason=None if is_eager else reasons.reshape(shape),
    )
    return GameResult(
        **vars(run),
        strategies=strategies,
        payoffs=(export_numbers(values), export_numbers(-values)),
        gap=export_numbers(gap),
        relative_gap=export_numbers(gap / ranges),
        payoff_range=export_numbers(ranges),
        value=export_numbers(values),
        value_bounds=(export_numbers(bounds[0]), export_numbers(bounds[1])),
    )


def _describe_reasons(reasons: Array, is_batch: bool) -> str:
    sentences = []
    for code, count in zip(*np.unique(reasons, return_counts=True), strict=True):
        text = INVALID_MESSAGE if code == Reason.NON_FINITE else get_message(Reason(code))
        prefix = f"{count} of {len(reasons)} {Status(get_status(code))}: "
        sentences.append(prefix * is_batch + text)
    return " ".join(sentences)
