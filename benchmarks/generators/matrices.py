"""Matrices with a given condition number, and exactly representable random numbers."""

import numpy as np
from scipy import sparse


def sample_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def sample_power_of_two(rng, low, high, size=None):
    """Return scaling factors that cause no rounding."""
    return 2.0 ** np.round(np.log2(sample_log_uniform(rng, low, high, size)))


def round_to_grid(values, fraction_bits):
    return np.round(np.multiply(values, 2.0**fraction_bits)) / 2.0**fraction_bits


def sample_monotone_matrix(rng, n, condition_number):
    """Return a positive definite matrix, symmetric or not, of about that condition number."""
    spectrum = np.geomspace(1, 1 / condition_number, n)
    if rng.uniform() < 0.3:  # two clusters of eigenvalues
        spectrum = np.where(np.arange(n) < rng.integers(1, n), 1, 1 / condition_number)
    factor = np.linalg.qr(rng.normal(size=(n, n)))[0] * spectrum**0.5
    noise = rng.choice([0, 0, 0.3, 1]) * rng.normal(size=(n, n)) / (2 * n**0.5)
    return factor @ (np.eye(n) + noise - noise.T) @ factor.T


def compute_condition_number(M):
    """Return the ratio of the extreme nonzero singular values."""
    singular_values = np.linalg.svd(M, compute_uv=False)[: np.linalg.matrix_rank(M)]
    return singular_values[0] / singular_values[-1] if len(singular_values) else 1.0


def build_second_difference_matrix(n):
    """Return the matrix, with integer entries, and its condition number."""
    M = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n), format="csr")
    return M, np.tan(np.pi / (2 * n + 2)) ** -2
