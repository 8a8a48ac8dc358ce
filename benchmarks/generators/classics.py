"""Small classic problems with known solutions, for the tests and the benchmarks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint
from scipy.special import expit

import halfstep as hs
from generators.families import sample_hphard_data

ORTHANT = hs.NonNegative()


class ClassicProblem(NamedTuple):
    operator: Callable
    starts: list
    solutions: list | None  # None if only the residual is checked
    domain: Any = ORTHANT
    constraints: Any = None
    normalize: Callable = lambda x: x

    def solve(self, start):
        options = {"domain": self.domain, "constraints": self.constraints}
        return hs.solve(self.operator, start, tol=1e-10, **options)


def build_quadratic_operator(third_row, second_row):
    """Kojima and Shindo's problem and Josephy's differ in a few coefficients."""
    linear = np.array([[1, 3, -6], [second_row, 2, -2], third_row, [2, 3, -3]])

    def evaluate_operator(x):
        a, b, c, d = x
        squares = (
            3 * a * a + 2 * a * b + 2 * b * b,
            2 * a * a + a + b * b,
            3 * a * a + a * b + 2 * b * b,
            a * a + 3 * b * b,
        )
        return squares + linear @ (c, d, 1)

    return evaluate_operator


def build_cournot_operator(cost, curvature, factor, elasticity):
    cost, curvature = np.array(cost), np.array(curvature)

    def evaluate_operator(q):
        price = (5000 / q.sum()) ** (1 / elasticity)
        return cost + (factor * q) ** (1 / curvature) - price + q * price / (elasticity * q.sum())

    return evaluate_operator


def build_mathiesen_problem(alpha, b2, b3, activity, prices):
    def evaluate_operator(x):
        y, p1, p2, p3 = x
        income = b2 * p2 + b3 * p3
        return np.array(
            [p2 + p3 - p1, y - alpha * income / p1, b2 - y - (1 - alpha) * income / p2, b3 - y]
        )

    def normalize(x):
        return np.r_[x[0], x[1:] / x[1:].sum()]

    return ClassicProblem(
        evaluate_operator, [np.ones(4)], [normalize(np.r_[activity, prices])], normalize=normalize
    )


def evaluate_sun(x, nonlinearity):
    previous, following = np.r_[0, x[:-1]], np.r_[x[1:], 0]
    return (
        previous
        + 4 * x
        - 2 * following
        - 1
        + nonlinearity * (previous**2 + x * (x + previous + following))
    )


def evaluate_kanzow(x):
    d = x - np.arange(-1, 4)
    return 2 * d * np.exp(d @ d)


def evaluate_dirac_gan(z):
    return np.array([z[1], -z[0]]) * expit(-z[0] * z[1])


def evaluate_forsaken(z):
    nonlinearity = z / 2 - 2 * z**3 + z**5
    return nonlinearity + np.array([z[1] - 0.45, -z[0]])


def build_obstacle_problem(side_length, dimensions, variant):
    """Return M, q and the bounds of Dembo and Tulowitzki's problem "A" or "B"."""
    h = 1 / (side_length + 1)
    M = stencil = sparse.diags_array(
        [-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side_length, side_length)
    )
    for _ in range(dimensions - 1):
        M = sparse.kronsum(M, stencil)
    axes = np.meshgrid(*[h * np.arange(1, side_length + 1)] * dimensions, indexing="ij")
    frequency = {"A": 3.2, "B": 9.2}[variant]
    r = np.prod([np.sin((frequency + k / 10) * t) for k, t in enumerate(axes)], axis=0).ravel()
    lower, upper = (r, np.full_like(r, 2000)) if variant == "A" else (r**3, r**2 + 0.02)
    return sparse.csr_array(M), np.full_like(r, -(h**2)), lower, upper


def build_membrane_problem(side_length):
    t = np.linspace(-1, 1, side_length + 2)[1:-1]
    M, lower = build_obstacle_problem(side_length, 1, "A")[0], 0.5 - t**2
    return ClassicProblem(lambda u: M @ u, [np.maximum(lower, 0)], None, hs.Box(lower))


def build_lcp(M, q, solutions=None):
    return ClassicProblem(lambda x: M @ x + q, [np.zeros(len(q))], solutions)


KOJIMA_STARTS = [[0] * 4, [1] * 4, [100] * 4, [1, 0, 1, 0], [1, 0, 0, 0], [0, 1, 1, 0]]
JOSEPHY_SOLUTION = [6**0.5 / 2, 0, 0, 0.5]
FIVE_FIRMS = [10, 8, 6, 4, 2], [1.2, 1.1, 1.0, 0.9, 0.8]
TEN_FIRMS = [5, 3, 8, 5, 1, 3, 7, 4, 6, 3], [1.2, 1, 0.9, 0.6, 1.5, 1, 0.7, 1.1, 0.95, 0.75]
TEN_FIRM_OUTPUTS = [
    *(7.4415466971, 4.0978104473, 2.5906437474, 0.9353857681, 17.9489523420),
    *(4.0978104473, 1.3047257577, 5.5900825436, 3.2221794538, 1.6770943168),
]
RIVER_CONSTRAINTS = LinearConstraint([[3.25, 1.25, 4.125], [2.2915, 1.5625, 2.8125]], ub=100)

CLASSICS = {
    "Kojima-Shindo": ClassicProblem(
        build_quadratic_operator([2, 9, -9], 10), KOJIMA_STARTS, [[1, 0, 3, 0], JOSEPHY_SOLUTION]
    ),
    "Kojima-Shindo on a simplex": ClassicProblem(
        build_quadratic_operator([2, 9, -9], 10), [[1] * 4], None, hs.Simplex(4)
    ),
    "Josephy": ClassicProblem(
        build_quadratic_operator([2, 3, -1], 3), KOJIMA_STARTS, [JOSEPHY_SOLUTION]
    ),
    "Cournot, 5 firms": ClassicProblem(
        build_cournot_operator(*FIVE_FIRMS, 0.2, 1.1),
        [[10] * 5, [1] * 5, [1000] * 5],
        [[36.9325108157, 41.8181416604, 43.7065785223, 42.6592397433, 39.1789525166]],
    ),
    "Cournot, 5 high-cost firms": ClassicProblem(
        build_cournot_operator(*FIVE_FIRMS, 5, 1.1),
        [[10] * 5, [1] * 5],
        [[15.4293075722, 12.4985817306, 9.6634729716, 7.1650935129, 5.1325661793]],
    ),
    "Cournot, 10 firms": ClassicProblem(
        build_cournot_operator(*TEN_FIRMS, 10, 1.2), [[1] * 10, [10] * 10], [TEN_FIRM_OUTPUTS]
    ),
    "Mathiesen, 0.9": build_mathiesen_problem(0.9, 5, 3, 3, [6, 1, 5]),
    "Mathiesen, 0.75": build_mathiesen_problem(0.75, 1, 0.5, 0.5, [3, 1, 2]),
    "Mathiesen, a free good": build_mathiesen_problem(0.75, 1, 2, 0.75, [1, 1, 0]),
    "HpHard, n = 10": build_lcp(*sample_hphard_data(np.random.default_rng(0), 10)),
    "HpHard, n = 100": build_lcp(*sample_hphard_data(np.random.default_rng(0), 100)),
    "Murty, n = 60": build_lcp(
        2 * np.triu(np.ones((60, 60))) - np.eye(60), -np.ones(60), np.eye(60)[-1:]
    ),
    "Sun, linear": ClassicProblem(lambda x: evaluate_sun(x, 0), [np.zeros(100)], None),
    "Sun, nonlinear": ClassicProblem(lambda x: evaluate_sun(x, 1), [np.zeros(100)], None),
    "Kanzow": ClassicProblem(evaluate_kanzow, [[1] * 5, [0] * 5], [[0, 0, 1, 2, 3]]),
    "Kanzow, unconstrained": ClassicProblem(
        evaluate_kanzow, [[1] * 5, [0] * 5], [[-1, 0, 1, 2, 3]], hs.Box()
    ),
    "Rosen": ClassicProblem(
        lambda x: np.array([x[0] - x[1], x[0] + 2 * x[1]]),
        [[1, 1]],
        [[1, 0]],
        constraints=LinearConstraint([1, 1], lb=1),
    ),
    "River basin": ClassicProblem(
        lambda x: np.array([-2.9, -2.88, -2.85]) + [0.03, 0.11, 0.03] * x + 0.01 * x.sum(),
        [[0] * 3],
        [[21.1447960154, 16.0278534470, 2.7259627009]],
        constraints=RIVER_CONSTRAINTS,
    ),
    "Harker": ClassicProblem(
        lambda x: np.array([[2, 8 / 3], [5 / 4, 2]]) @ x - [34, 24.25],
        [[0, 0]],
        [[5, 9]],
        hs.Box(0, 10),
        LinearConstraint([1, 1], ub=15),
    ),
    "Obstacle, 99 points": build_membrane_problem(99),
    "Dirac-GAN": ClassicProblem(evaluate_dirac_gan, [[1, 1]], [[0, 0]], hs.Box()),
}
