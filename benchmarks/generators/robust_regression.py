"""Distributionally robust logistic regression on random data."""

import numpy as np
from numpy.linalg import norm
from scipy.special import expit

from generators.families import project_onto_simplex


class RobustLogistic:
    """min over w, max over weights p in the simplex, of
    p . losses(w) + ridge |w|^2 / 2 - penalty n |p - 1/n|^2 / 2.
    """

    def __init__(self, sample_count, feature_count, penalty, ridge=0.01):
        rng = np.random.default_rng(10)
        X = rng.normal(size=(sample_count, feature_count))
        self.X = (
            X * np.sign(X @ rng.normal(size=feature_count) + rng.normal(size=sample_count))[:, None]
        )
        self.n, self.stiffness, self.ridge = sample_count, penalty * sample_count, ridge

    def compute_gradients(self, w, p):
        margins = self.X @ w
        gradient_p = np.logaddexp(0, -margins) - self.stiffness * (p - 1 / self.n)
        return self.ridge * w - (p * expit(-margins)) @ self.X, gradient_p

    def compute_loss(self, w, p):
        divergence = self.stiffness * norm(p - 1 / self.n) ** 2
        return p @ np.logaddexp(0, -self.X @ w) + (self.ridge * w @ w - divergence) / 2

    def compute_error(self, w):
        """Return the gradient norm at the worst-case weights, which is zero at the optimum."""
        worst_case_weights = project_onto_simplex(
            1 / self.n + np.logaddexp(0, -self.X @ w) / self.stiffness
        )
        return norm(self.compute_gradients(w, worst_case_weights)[0])
