"""Monotone problems from applications, on which no constant of the default method was tuned."""

import numpy as np

import halfstep as hs
from generators.families import ORTHANT, Instance, build_affine_operator


def build_support_vector_machine(rng, sample_count=300, feature_count=10):
    """The dual of a classifier with a Gaussian kernel and no intercept."""
    features = rng.normal(size=(sample_count, feature_count))
    labels = np.sign(features[:, 0] * features[:, 1] + 0.3 * rng.normal(size=sample_count))
    distances = ((features[:, None] - features) ** 2).sum(axis=2)
    M = np.exp(-distances / (2 * feature_count)) * np.outer(labels, labels)
    operator = build_affine_operator(M, -np.ones(sample_count))
    return Instance(operator, np.zeros(sample_count), lambda x: x.clip(0, 10), hs.Box(0, 10))


def build_policy_evaluation(rng, state_count=300, discount=0.99):
    """Bellman's equation of a random walk with drift on a ring, which is doubly stochastic."""
    shifts = [np.roll(np.eye(state_count), k, axis=1) for k in range(-2, 3)]
    transitions = np.tensordot(rng.dirichlet(np.full(5, 3)), shifts, 1)
    M, rewards = np.eye(state_count) - discount * transitions, rng.uniform(size=state_count)
    return Instance(build_affine_operator(M, -rewards), np.zeros(state_count))


def build_total_variation_saddle(rng, size=200, weight=0.5):
    """Denoising of a piecewise constant signal, over the signal and its dual variables."""
    signal = np.repeat(rng.normal(size=10), size // 10) + 0.3 * rng.normal(size=size)
    upper = np.r_[np.full(size, np.inf), np.full(size - 1, weight)]

    def evaluate_operator(z):
        x, y = z[:size], z[size:]
        return np.r_[x - signal - np.diff(y, prepend=0, append=0), -np.diff(x)]

    return Instance(
        evaluate_operator,
        np.zeros(len(upper)),
        lambda z: z.clip(-upper, upper),
        hs.Box(-upper, upper),
    )


def build_transport_market(rng, source_count=15, market_count=20):
    """Shipments between rising supply prices and falling demand prices, on congested routes."""
    shape = source_count, market_count
    costs, congestion = rng.uniform(1, 10, shape), rng.uniform(0.01, 0.1, shape)
    supply_slopes, demand_slopes = (
        rng.uniform(0.2, 1, source_count),
        rng.uniform(0.5, 2, market_count),
    )
    max_prices = rng.uniform(30, 60, market_count)

    def evaluate_operator(x):
        supply_prices = supply_slopes * x.sum(axis=1)
        demand_prices = max_prices - demand_slopes * x.sum(axis=0)
        return supply_prices[:, None] + costs + congestion * x**2 - demand_prices

    return Instance(evaluate_operator, np.zeros(shape), *ORTHANT)


APPLIED_FAMILIES = {
    "Support vector machine, 300 samples": build_support_vector_machine,
    "Policy evaluation, 300 states": build_policy_evaluation,
    "Total variation saddle, 200 points": build_total_variation_saddle,
    "Transport market, 300 routes": build_transport_market,
}
