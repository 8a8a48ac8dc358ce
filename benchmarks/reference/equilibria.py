"""The equilibria of nondegenerate two-player games, each as both strategies concatenated."""

from itertools import combinations, product

import numpy as np
from scipy.optimize import linprog

BEST_RESPONSE_TOLERANCE = 1e-12  # rounding in payoffs of order 1


def solve_zero_sum_game(payoffs):
    """Return the unique equilibrium by linear programming. The row player maximizes."""
    positive_payoffs = payoffs - payoffs.min() + 1
    row_count, column_count = payoffs.shape
    result = linprog(-np.ones(column_count), positive_payoffs, np.ones(row_count))
    return np.r_[result.ineqlin.marginals, -result.x] / result.fun


def enumerate_equilibria(A, B):
    """Return all equilibria of the bimatrix game, by enumeration of supports of equal size."""
    equilibria = []
    for support_size in range(1, min(A.shape) + 1):
        supports = (map(list, combinations(range(count), support_size)) for count in A.shape)
        for rows, columns in product(*supports):
            x = _find_equalizing_strategy(B.T, columns, rows)
            if x is not None and (y := _find_equalizing_strategy(A, rows, columns)) is not None:
                equilibria.append(np.r_[x, y])
    return equilibria


def _find_equalizing_strategy(payoffs, rows, columns):
    """Return the strategy on `columns` to which all `rows` are best responses, or None."""
    weights = np.linalg.solve(payoffs[np.ix_(rows, columns)], np.ones(len(rows)))
    strategy = np.zeros(payoffs.shape[1])
    strategy[columns] = weights / weights.sum()
    values = payoffs @ strategy
    is_valid = strategy.min() >= 0 and values.max() <= values[rows[0]] + BEST_RESPONSE_TOLERANCE
    return strategy if is_valid else None
