"""Small problems on which first-order methods converge slowly, written once for NumPy and JAX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import halfstep as hs


class Batch(NamedTuple):
    operator: Callable  # operator(x, data, xp)
    data: np.ndarray  # one row for each problem
    starts: np.ndarray
    domain: Any


def evaluate_affine(x, data, xp):
    return data[:-1] @ x + data[-1]


def _sample_symmetric_matrix(rng, n, decades, rank=None):
    basis = np.linalg.qr(rng.normal(size=(n, n)))[0][:, :rank]
    return (basis * np.logspace(0, -decades, basis.shape[1])) @ basis.T


def _sample_skew_matrix(rng, n):
    noise = rng.normal(size=(n, n)) / n**0.5
    return noise - noise.T


def _sample_lp_matrix(rng, n):
    A = rng.normal(size=(n // 2, n - n // 2))
    return np.block([[np.zeros((len(A.T),) * 2), -A.T], [A, np.zeros((len(A),) * 2)]])


MATRIX_SAMPLERS = {
    "condition 1e4": lambda rng, n: _sample_symmetric_matrix(rng, n, 4),
    "condition 1e8": lambda rng, n: _sample_symmetric_matrix(rng, n, 8),
    "condition 1e6, with rotation": lambda rng, n: (
        _sample_symmetric_matrix(rng, n, 6) + 1e-3 * _sample_skew_matrix(rng, n)
    ),
    "half rank": lambda rng, n: _sample_symmetric_matrix(rng, n, 3, n // 2),
    "skew": _sample_skew_matrix,
    "linear program": _sample_lp_matrix,
    "Murty": lambda rng, n: np.eye(n) + 2 * np.triu(np.ones((n, n)), 1),
    "second differences": lambda rng, n: 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1),
}


def build_lcp_batch(sample_matrix, problem_count, n, decades=0, seed=0):
    """LCPs with a planted solution, with scaling factors up to 10 ** decades apart."""
    rng, data = np.random.default_rng(seed), []
    for _ in range(problem_count):
        M, z = sample_matrix(rng, n), rng.normal(0.4, 1, size=n)
        q = np.maximum(-z, 0) * 10 ** rng.uniform(-3, 0) - M @ np.maximum(z, 0)
        scaling_factors = 10 ** (decades * rng.uniform(-0.5, 0.5, size=n))
        data.append(
            np.vstack([M * scaling_factors * scaling_factors[:, None], q * scaling_factors])
        )
    return Batch(evaluate_affine, np.array(data), np.zeros((problem_count, n)), hs.NonNegative())


def build_game_batch(problem_count, action_count, decades=0, seed=0):
    """Zero-sum matrix games, whose payoffs differ in magnitude by up to 10 ** decades."""
    rng = np.random.default_rng(seed)
    rows, columns = 10 ** (
        decades * rng.uniform(-0.25, 0.25, size=(2, problem_count, action_count))
    )
    payoffs = (
        rng.normal(size=(problem_count, action_count, action_count))
        * rows[:, :, None]
        * columns[:, None]
    )
    starts = np.full((problem_count, 2, action_count), 1 / action_count)
    return Batch(_evaluate_bilinear, payoffs, starts, hs.Simplex(axis=1))


def _evaluate_bilinear(x, payoff, xp):
    return xp.stack([-payoff @ x[1], x[0] @ payoff])


def _evaluate_kojima(x, data, xp):
    a, b, c, d = x
    return xp.stack(
        [
            3 * a**2 + 2 * a * b + 2 * b**2 + c + 3 * d - 6,
            2 * a**2 + a + b**2 + data[0] * c + 2 * d - 2,
            3 * a**2 + a * b + 2 * b**2 + 2 * c + data[1] * d - data[2],
            a**2 + 3 * b**2 + 2 * c + 3 * d - 3,
        ]
    )


def _evaluate_cournot(x, data, xp):
    costs, beta, (K, gamma) = data[0], data[1], data[2, :2]
    price = (5000 / x.sum()) ** (1 / gamma)
    return costs + (K * x) ** (1 / beta) - price + x * price / (gamma * x.sum())


def _evaluate_mathiesen(x, data, xp):
    (y, p1, p2, p3), (alpha, b2, b3) = x, data
    income = b2 * p2 + b3 * p3
    return xp.stack(
        [p2 + p3 - p1, y - alpha * income / p1, b2 - y - (1 - alpha) * income / p2, b3 - y]
    )


def _evaluate_kanzow(x, data, xp):
    return 2 * (x - data) * xp.exp(((x - data) ** 2).sum())


def _evaluate_dirac_gan(x, data, xp):
    return xp.stack([x[1], -x[0]]) / (1 + xp.exp(x[0] * x[1]))


def _evaluate_forsaken(x, data, xp):
    return xp.stack([x[1] - data, -x[0]]) + x / 2 - 2 * x**3 + x**5


def _build_product_batch(operator, rows, starts, domain):
    pairs = [(row, start) for row in rows for start in starts]
    return Batch(operator, *(np.array(part, float) for part in zip(*pairs, strict=True)), domain)


def build_classic_batches():
    orthant = hs.NonNegative()
    kojima_starts = [[0] * 4, [1] * 4, [100] * 4, [1, 0, 1, 0], [1, 0, 0, 0], [0, 1, 1, 0]]
    five_firms = [[[10, 8, 6, 4, 2], [1.2, 1.1, 1, 0.9, 0.8], [K, 1.1, 0, 0, 0]] for K in (0.2, 5)]
    beta = [1.2, 1, 0.9, 0.6, 1.5, 1, 0.7, 1.1, 0.95, 0.75]
    ten_firms = [[[5, 3, 8, 5, 1, 3, 7, 4, 6, 3], beta, [10, 1.2] + [0] * 8]]
    economies = [[0.9, 5, 3], [0.75, 1, 0.5], [0.75, 1, 2]]
    start_values = np.array([[1], [10], [1000]])
    return {
        "Kojima-Shindo and Josephy": _build_product_batch(
            _evaluate_kojima, [[10, 9, 9], [3, 3, 1]], kojima_starts, orthant
        ),
        "Cournot, 5 firms": _build_product_batch(
            _evaluate_cournot, five_firms, start_values * np.ones(5), orthant
        ),
        "Cournot, 10 firms": _build_product_batch(
            _evaluate_cournot, ten_firms, start_values * np.ones(10), orthant
        ),
        "Mathiesen": _build_product_batch(_evaluate_mathiesen, economies, [[1] * 4], orthant),
        "Kanzow": _build_product_batch(
            _evaluate_kanzow, [range(-1, 4)], [[0] * 5, [1] * 5], orthant
        ),
        "Dirac-GAN": _build_product_batch(_evaluate_dirac_gan, [0], [[1, 1], [0.5, -2]], None),
        "Forsaken": _build_product_batch(
            _evaluate_forsaken, [0.45, 0.5], [[0.5, 0.5], [1, 1]], None
        ),
    }


def generate_hard_batches(problem_count=5):
    """Yield the name and the batch of each group of ill-conditioned or nonlinear problems."""
    for size in 12, 60:
        for decades in 0, 6:
            parts = [
                build_lcp_batch(m, problem_count, size, decades) for m in MATRIX_SAMPLERS.values()
            ]
            data, starts = (np.concatenate([part[k] for part in parts]) for k in (1, 2))
            yield (
                f"LCPs of {size}, units over 1e{decades}",
                parts[0]._replace(data=data, starts=starts),
            )
    for action_count in 5, 30:
        for decades in 0, 4:
            yield (
                f"Games of {action_count} x {action_count}, payoffs over 1e{decades}",
                build_game_batch(4 * problem_count, action_count, decades),
            )
    yield from build_classic_batches().items()
