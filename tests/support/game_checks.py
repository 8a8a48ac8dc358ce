"""Independent checks of game results."""

import numpy as np
import pytest
from scipy import sparse

from halfstep.problems.games.trees.tree import TreeBuilder

B = np.array([[2.0, -1.0], [-1.0, 1.0]])


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_probabilities(strategies):
    for part in map(np.asarray, strategies):
        assert part.min() >= 0
        assert part.sum(dtype=float) == pytest.approx(1, abs=20 * float(np.finfo(part.dtype).eps))


def assert_solves(A, result, tol=1e-8):
    A = (A.toarray() if sparse.issparse(A) else np.asarray(A)).astype(float)
    (x, y), low, span = (np.asarray(part, float) for part in result.strategies), A.min(), np.ptp(A)
    lower, upper = (x @ (A - low)).min() / x.sum(), ((A - low) @ y).max() / y.sum()
    assert result.success, result
    assert_probabilities(result.strategies)
    assert upper - lower <= (tol + 1e-15) * span
    assert result.gap == pytest.approx(upper - lower, abs=1e-14 * (span or 1))
    assert lower <= upper + 1e-15 * span
    assert result.value_bounds[0] <= result.value <= result.value_bounds[1]
    # The bounds may be exact, and the shift by `low` would add rounding error of its own.
    x, y = x.astype(np.longdouble), y.astype(np.longdouble)
    assert result.value_bounds[0] <= (x @ A).min() / x.sum()
    assert (A @ y).max() / y.sum() <= result.value_bounds[1]


def compute_regrets(payoffs, strategies):
    regrets = []
    for player, tensor in enumerate(payoffs):
        operands = [a for q, part in enumerate(strategies) if q != player for a in (part, [q])]
        action_values = np.einsum(tensor - tensor.min(), range(len(payoffs)), *operands, [player])
        regrets.append(
            (action_values.max() - action_values @ strategies[player]) / (np.ptp(tensor) or 1)
        )
    return regrets


def build_random_tree(seed, depth=5):
    """Each player sees their own moves, and a part of the others'."""
    rng, builder = np.random.default_rng(seed), TreeBuilder(["A", "B"])

    def add_subtree(depth, observations):
        player = int(rng.integers(3))
        if depth == 0 or rng.random() < 0.1:
            payoff = rng.integers(-3, 4)
            builder.add_payoffs((payoff, 5 - payoff))
            return builder.add_leaf()
        if player == 2:
            builder.add_chance_node(rng.dirichlet(np.ones(3)) if depth > 1 else [0, 0.5, 0.5])
        else:
            builder.add_decision_node(player, observations[player], observations[player], "abc")
        for k in range(3):
            new_observations = [f"m{k}" if p == player else f"o{min(k, depth % 2)}" for p in (0, 1)]
            add_subtree(
                depth - 1,
                [past + new for past, new in zip(observations, new_observations, strict=True)],
            )

    add_subtree(depth, ["", ""])
    return builder.build_tree("random")
