"""Random Markov games, as lists of rewards and transitions."""

import numpy as np
from scipy import sparse


def sample_dense_game(rng, state_count, action_counts):
    """Uniform rewards and Dirichlet transitions: the distribution of sgamesolver's random games."""
    shape = state_count, *action_counts
    rewards = list(rng.random((len(action_counts), *shape)))
    return rewards, rng.dirichlet(np.ones(state_count), shape)


def sample_chain_game(rng, state_count, action_counts, successor_count=1):
    """The states form a line, and each step moves at most three. Such a game mixes slowly."""
    shape = state_count, *action_counts
    rows = np.repeat(np.arange(np.prod(shape)), successor_count)
    columns = rows // np.prod(action_counts) + rng.integers(-3, 4, len(rows))
    entries = np.full(len(rows), 1 / successor_count), (rows, columns.clip(0, state_count - 1))
    transitions = sparse.csr_array(entries, (np.prod(shape), state_count))
    return list(rng.normal(size=(len(action_counts), *shape))), transitions
