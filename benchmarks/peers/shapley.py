"""Shapley's value iteration over quantecon's `minmax`, compiled as one loop."""

import numba
import numpy as np
from quantecon.optimize import minmax


@numba.njit
def iterate_values(rewards, probabilities, columns, row_starts, discount, max_gap):
    """The transitions are in CSR form. It stops once the residual bounds the gap by `max_gap`."""
    state_count, row_count, column_count = rewards.shape
    values, payoffs = np.zeros(state_count), np.empty((row_count, column_count))
    x, y = np.empty((state_count, row_count)), np.empty((state_count, column_count))
    while True:
        previous, values, row = values, np.empty(state_count), 0
        for state in range(state_count):
            for i in range(row_count):
                for j in range(column_count):
                    mean = 0.0
                    for k in range(row_starts[row], row_starts[row + 1]):
                        mean += probabilities[k] * previous[columns[k]]
                    payoffs[i, j], row = rewards[state, i, j] + discount * mean, row + 1
            values[state], x[state], y[state] = minmax(payoffs)
        if 2 * discount * np.abs(values - previous).max() <= max_gap * (1 - discount):
            return x, y
