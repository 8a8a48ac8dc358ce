"""Families of zero-sum games, each a function of a generator and a size."""

from itertools import combinations

import numpy as np
from scipy import sparse


def gaussian(rng, n):
    return rng.normal(size=(n, n))


def uniform(rng, n):
    return rng.random((n, n))


def low_rank(rng, n):
    return rng.normal(size=(n, 20)) @ rng.normal(size=(20, n))


def mostly_zeros(rng, n):
    return rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.05)


def policeman(rng, n):
    """A burglar picks a house, and is caught the more surely the nearer the policeman stands."""
    distance = abs(np.subtract.outer(np.arange(n), np.arange(n)))
    return abs(rng.normal(size=(n, 1))) * (1 - np.exp(-0.8 * distance))


def blotto(rng, n):
    """Colonel Blotto on three fields of random value, with the fewest troops that give n plans."""
    troops = int((2 * n) ** 0.5)
    plans = np.diff([(-1, a, b, troops + 2) for a, b in combinations(range(troops + 2), 2)]) - 1
    plans = plans[rng.permutation(len(plans))[:n]]
    return sum(rng.uniform(1, 2) * np.sign(np.subtract.outer(field, field)) for field in plans.T)


def sparse_ten_per_row(rng, n, entries="normal"):
    indices = np.repeat(np.arange(n), 10), rng.integers(n, size=10 * n)
    return sparse.csr_array((getattr(rng, entries)(size=10 * n), indices), (n, n))


def compute_matrix_gap(A, x, y):
    """Return the gap over the payoff range, after clipping and normalizing x and y."""
    x, y = (np.maximum(np.asarray(part, float), 0) for part in (x, y))
    return ((A @ y).max() / y.sum() - (A.T @ x).min() / x.sum()) / (A.max() - A.min())
