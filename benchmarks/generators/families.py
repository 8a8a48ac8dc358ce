"""Random monotone problems. Each has its own projection, independent of halfstep's."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit

import halfstep as hs


class Instance(NamedTuple):
    operator: Callable
    x0: np.ndarray
    project: Callable = lambda x: x
    domain: Any = None


def project_onto_orthant(x):
    return np.maximum(x, 0)


def project_onto_simplex(x, total=1.0):
    """Michelot's algorithm: increase the threshold until the support is constant."""
    support = x
    while True:
        threshold = (support.sum() - total) / len(support)
        if (support > threshold).all():
            return np.maximum(x - threshold, 0)
        support = support[support > threshold]


def project_onto_cones(x):
    height, radius = x[:, 0], np.linalg.norm(x[:, 1:], axis=1)
    low, high = project_onto_orthant(height - radius), project_onto_orthant(height + radius)
    return np.c_[low + high, x[:, 1:] * ((high - low) / (radius + 1e-300))[:, None]] / 2


ORTHANT = project_onto_orthant, hs.NonNegative()


def build_affine_operator(M, q):
    return lambda x: M @ x + q


def sample_wishart_matrix(rng, n):
    factor = rng.normal(size=(n, n))
    return factor @ factor.T / n


def build_saddle_matrix(A):
    row_count, column_count = A.shape
    return np.block(
        [[np.zeros((row_count, row_count)), A], [-A.T, np.zeros((column_count, column_count))]]
    )


def sample_matrix_with_spectrum(rng, singular_values):
    left, right = (np.linalg.qr(rng.normal(size=(len(singular_values),) * 2))[0] for _ in range(2))
    return left * singular_values @ right


def sample_hphard_data(rng, n):
    """Harker and Pang (1990)."""
    A, upper = rng.uniform(-5, 5, (n, n)), np.triu(rng.uniform(-5, 5, (n, n)), 1)
    return A @ A.T + upper - upper.T + np.diag(rng.uniform(0, 0.3, n)), rng.uniform(-500, 0, n)


def sample_shifted_wishart_data(rng, n):
    noise = rng.normal(size=(n, n)) / n**0.5
    return sample_wishart_matrix(rng, n) + (noise - noise.T) / 2 + 0.1 * np.eye(n), rng.normal(
        size=n
    )


def build_grid_matrix(side_length, convection=0.0):
    """Diffusion on a square grid, with central differences for convection."""
    stencil = sparse.diags_array(
        [-1 - convection, 2.0, convection - 1], offsets=[-1, 0, 1], shape=(side_length, side_length)
    )
    return sparse.kronsum(stencil, stencil, format="csr")


def sample_large_sparse_lcp(kind):
    """Return M and q with a million unknowns. `kind` is "convection" or "random"."""
    rng, side_length = np.random.default_rng(10), 1000
    if kind == "convection":
        t = np.linspace(0, 1, side_length)
        M, q = build_grid_matrix(side_length, 0.25), -np.outer(np.sin(7 * t), np.cos(5 * t)).ravel()
    else:
        noise = sparse.random_array(
            (side_length**2,) * 2, density=3 / side_length**2, rng=rng, format="csr"
        )
        M = (noise - noise.T + sparse.diags_array(rng.uniform(0.1, 1, side_length**2))).tocsr()
        q = rng.normal(size=side_length**2)
    return M, q


def build_cournot_market(rng, n=1000):
    cost, scale, curvature = rng.uniform(1, 100, n), rng.uniform(0.5, 5, n), rng.uniform(0.5, 2, n)

    def evaluate_operator(q):
        total = q.sum()
        price = (5000 / total) ** (1 / 1.1)
        return cost + (scale * q) ** (1 / curvature) - price + q * price / (1.1 * total)

    return Instance(evaluate_operator, np.ones(n), *ORTHANT)


def build_hphard_on_simplex(rng, n=500):
    operator = build_affine_operator(*sample_hphard_data(rng, n))
    return Instance(operator, np.ones(n), lambda x: project_onto_simplex(x, n), hs.Simplex(n))


def build_quadratic_saddle(rng, d=200):
    M = build_saddle_matrix(rng.normal(size=(d, d)) / d**0.5)
    M[:d, :d], M[d:, d:] = sample_wishart_matrix(rng, d), sample_wishart_matrix(rng, d)
    return Instance(build_affine_operator(M, 0), rng.normal(size=2 * d))


def build_quartic_saddle(rng, d=100):
    A, B = sample_wishart_matrix(rng, d) + np.eye(d), sample_wishart_matrix(rng, d) + np.eye(d)
    C = sample_matrix_with_spectrum(rng, np.linspace(0.2, 1, d))

    def evaluate_operator(z):
        x, y = z[:d], z[d:]
        return np.r_[(x @ A @ x) * (A @ x) + C @ y, (y @ B @ y) * (B @ y) - x @ C]

    return Instance(evaluate_operator, np.ones(2 * d) / (2 * d) ** 0.5)


def build_convection_diffusion(rng, side_length=50):
    t = np.linspace(0, 1, side_length)
    q = -np.outer(np.sin(rng.uniform(5, 9) * t), np.cos(rng.uniform(3, 7) * t)).ravel()
    return Instance(
        build_affine_operator(build_grid_matrix(side_length, 0.25), q),
        np.zeros(side_length**2),
        *ORTHANT,
    )


def build_robust_logistic(rng, sample_count=500, d=20):
    X = rng.normal(size=(sample_count, d))
    X *= np.sign(X @ rng.normal(size=d) + rng.normal(size=sample_count))[:, None]

    def evaluate_operator(z):
        weights, sample_weights = z[:d], z[d:]
        margins = X @ weights
        gradient = 0.01 * weights - (sample_weights * expit(-margins)) @ X
        return np.r_[
            gradient, 0.1 * (sample_count * sample_weights - 1) - np.logaddexp(0, -margins)
        ]

    def project(z):
        return np.r_[z[:d], project_onto_simplex(z[d:])]

    return Instance(
        evaluate_operator,
        np.r_[np.zeros(d), np.ones(sample_count) / sample_count],
        project,
        project,
    )


def build_bilinear_saddle(rng, d=100):
    M = build_saddle_matrix(sample_matrix_with_spectrum(rng, np.geomspace(0.05, 1, d)))
    return Instance(build_affine_operator(M, rng.normal(size=2 * d)), np.zeros(2 * d))


def build_matrix_game(rng, d=50):
    M = build_saddle_matrix(rng.normal(size=(d, d)))
    return Instance(
        lambda z: (M @ z.ravel()).reshape(2, d),
        np.ones((2, d)) / d,
        lambda z: np.array([project_onto_simplex(row) for row in z]),
        hs.Simplex(axis=1),
    )


def build_saturating_rotation(rng, n=200):
    noise, q = rng.normal(size=(n, n)) / n**0.5, rng.normal(size=n)
    skew = noise - noise.T
    return Instance(
        lambda x: skew @ x + 0.2 * np.tanh(x) + q,
        np.zeros(n),
        lambda x: x * 20 / max(20, np.linalg.norm(x)),
        hs.Ball(20),
    )


def build_friction_cones(rng, contact_count=60):
    jacobian = rng.normal(size=(3 * contact_count, 2 * contact_count)) / contact_count**0.5
    M, q = (
        jacobian @ jacobian.T + 0.01 * np.eye(3 * contact_count),
        rng.normal(size=(contact_count, 3)),
    )

    def evaluate_operator(x):
        return (M @ x.ravel()).reshape(q.shape) + q

    return Instance(
        evaluate_operator, np.zeros(q.shape), project_onto_cones, hs.SecondOrderCone(axis=1)
    )


def build_congestion_game(rng, pair_count=40, route_count=5, link_count=120):
    incidence = (rng.uniform(size=(link_count, pair_count * route_count)) < 0.05) * 1.0
    free_flow, capacity = rng.uniform(1, 3, link_count), rng.uniform(1, 3, link_count)

    def evaluate_operator(x):
        delays = free_flow * (1 + 0.15 * (incidence @ x.ravel() / capacity) ** 4)
        return (delays @ incidence).reshape(x.shape)

    return Instance(
        evaluate_operator,
        np.ones((pair_count, route_count)) / route_count,
        lambda x: np.array([project_onto_simplex(row) for row in x]),
        hs.Simplex(axis=1),
    )


FAMILIES = {
    "Cournot market, 1000 firms": build_cournot_market,
    "HpHard on a simplex, n = 500": build_hphard_on_simplex,
    "Quadratic saddle, Wishart blocks, n = 400": build_quadratic_saddle,
    "Quartic saddle, n = 200": build_quartic_saddle,
    "Convection-diffusion LCP, n = 2500": build_convection_diffusion,
    "Robust logistic regression, 500 samples": build_robust_logistic,
    "Bilinear, condition 20, n = 200": build_bilinear_saddle,
    "Matrix game, 50 x 50": build_matrix_game,
    "Saturating rotation on a ball, n = 200": build_saturating_rotation,
    "Friction cones, 60 contacts": build_friction_cones,
    "Congestion, 200 routes": build_congestion_game,
}
