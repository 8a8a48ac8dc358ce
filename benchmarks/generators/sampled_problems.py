"""Stochastic problems in NumPy, each with its solution or its own error measure."""

import numpy as np


def create_paper_problem(d, rng):
    """Return a sample of the paper's non-monotone game, with total variance 20, and its start."""
    bases = np.linalg.qr(rng.normal(size=(4, d, d)))[0]
    matrices = ((bases * rng.uniform(1, 2, (4, 1, d))) @ bases.mT).astype(np.float32)
    coupling = rng.uniform(0, 1 / d, (d, d)).astype(np.float32)

    def draw_sample(x, rng):
        linear, inner = np.matvec(matrices[:2], x), np.matvec(matrices[2:], x)
        cubic = np.vecdot(x, inner)[:, None] * inner
        noise = (10 / d) ** 0.5 * rng.standard_normal(x.shape, np.float32)
        return linear - cubic + np.stack([coupling @ x[1], -x[0] @ coupling]) + noise

    return draw_sample, np.full((2, d), 0.5 / (2 * d) ** 0.5, np.float32)


def create_minibatch_regression(root, solution, batch_size):
    """Return a sample of least squares with feature covariance root @ root, and tr(J^-1 S J^-T)."""

    def draw_sample(x, rng):
        features = rng.standard_normal((batch_size, len(x))) @ root
        return (features @ (x - solution) - rng.standard_normal(batch_size)) @ features / batch_size

    return draw_sample, np.sum(np.linalg.inv(root) ** 2) / batch_size


def create_sampled_game(payoffs):
    """Return a sample in which each player observes the other's action. The first minimizes."""

    def draw_sample(z, rng):
        row, column = (p.cumsum()[:-1].searchsorted(rng.random()) for p in z)
        return payoffs[:, column], -payoffs[row]

    return draw_sample


def compute_gap(payoffs, x, y):
    return (x @ payoffs).max() - (payoffs @ y).min()
