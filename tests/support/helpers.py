from itertools import islice

import numpy as np

import halfstep as hs

CONVERGENT_METHODS = ["eg", "peg", "rg", "og"]
NAMED_METHODS = ["fb", *CONVERGENT_METHODS]


def evaluate_rotation(z):
    """The operator of min over z[0], max over z[1], of z[0] * z[1]."""
    return np.array([z[1], -z[0]])


class RecordingOperator:
    """An operator that records its evaluation points."""

    def __init__(self, operator):
        self.operator, self.points = operator, []

    def __call__(self, x, *args):
        self.points.append(np.array(x))
        return self.operator(x, *args)

    @property
    def calls(self):
        return len(self.points)


def states(count, operator, x0, **options):
    return list(islice(hs.iterate(operator, x0, **options), count))


def build_monotone_affine(seed, n=6, modulus=0.3):
    """Return M of norm at most 1 and q."""
    rng = np.random.default_rng(seed)
    factor, skew = rng.normal(size=(2, n, n))
    M = factor @ factor.T / n + skew - skew.T
    return (1 - modulus) * M / np.linalg.norm(M, 2) + modulus * np.eye(n), rng.normal(size=n)


def compute_lcp_residual(M, q, x):
    return np.linalg.norm(np.minimum(x, M @ x + q))
