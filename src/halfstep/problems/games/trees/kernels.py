"""Compiled passes over a player's information sets. `Treeplex` has the array form of each.

Set j owns the entries starts[j] to starts[j + 1] and follows the earlier entry parents[j].
"""

import numpy as np

from ....backend import Array
from ....backend.compiled import compile_kernel


@compile_kernel
def compute_plan(parent_actions: Array, result: Array) -> Array:
    for a in range(1, len(result)):
        result[a] *= result[np.uint64(parent_actions[a])]
    return result


@compile_kernel
def update_regrets(
    starts: Array,
    parents: Array,
    values: Array,
    regrets: Array,
    behavior: Array,
    weights: tuple[float, float, float],
    min_weight: float,
) -> tuple[Array, Array]:
    positive_discount, negative_discount, prediction_weight = weights
    new_regrets, new_behavior = np.empty_like(regrets), np.empty_like(behavior)
    new_regrets[0], new_behavior[0] = 0.0, 1.0
    for j in range(len(parents) - 1, 0, -1):
        # Unsigned indices spare Numba's test for negative ones.
        first, last, mean, total = np.uint64(starts[j]), np.uint64(starts[j + 1]), 0.0, 0.0
        for a in range(first, last):
            mean += values[a] * behavior[a]
        values[parents[j]] += mean
        for a in range(first, last):
            regret = regrets[a] + (values[a] - mean)
            regret = max(regret, 0.0) * positive_discount + min(regret, 0.0) * negative_discount
            weight = max(regret + prediction_weight * (values[a] - mean), min_weight)
            new_regrets[a], new_behavior[a] = regret, weight
            total += weight
        for a in range(first, last):
            new_behavior[a] /= total
    return new_regrets, new_behavior


@compile_kernel
def subtract_rows(
    row_starts: Array, columns: Array, entries: Array, plan: Array, min_weight: float, result: Array
) -> Array:
    """Subtract plan @ matrix from `result`. Most rows have negligible weight, and are skipped."""
    for row in range(len(plan)):
        if plan[row] > min_weight:
            for k in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
                result[np.uint64(columns[k])] -= plan[row] * entries[k]
    return result


@compile_kernel
def update_average(average: Array, latest: Array, weight: float) -> Array:
    return average + weight * (latest - average)


@compile_kernel
def compute_best_response_value(starts: Array, parents: Array, sequence_values: Array) -> Array:
    for j in range(len(parents) - 1, 0, -1):
        best = -np.inf
        for a in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            best = max(best, sequence_values[a])
        sequence_values[parents[j]] += best
    return sequence_values[0]
