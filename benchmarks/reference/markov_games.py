"""The gap of a Markov game, by exact policy iteration that shares no code with the solver."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve


def compute_gap_and_values(rewards, transitions, discount, strategies):
    """Return the largest sum of gains in any state, and the (players, S) values.

    `rewards` has an (S, A1, ..., An) array for each player.
    """
    shape = rewards[0].shape
    states, *actions = np.indices(shape).reshape(len(shape), -1)
    transitions = sparse.csr_array(transitions.reshape(len(states), shape[0]))
    probabilities = [
        np.asarray(x, float)[states, a] for x, a in zip(strategies, actions, strict=True)
    ]
    values, gains = [], []
    for player, action_count in enumerate(shape[1:]):
        weights = np.prod([np.ones(len(states)), *np.delete(probabilities, player, 0)], axis=0)
        coordinates = states * action_count + actions[player], np.arange(len(states))
        average = sparse.csr_array((weights, coordinates))
        process = average @ rewards[player].ravel(), discount * (average @ transitions)
        values.append(evaluate_policy(*process, np.asarray(strategies[player], float)))
        gains.append(compute_optimal_values(*process, values[-1]) - values[-1])
    return np.sum(gains, axis=0).max(), np.array(values)


def evaluate_policy(rewards, discounted_transitions, policy):
    rows = np.repeat(np.arange(len(policy)), policy.shape[1])
    average = sparse.csr_array((policy.ravel(), (rows, np.arange(policy.size))))
    system = sparse.eye_array(len(policy)) - average @ discounted_transitions
    return np.atleast_1d(spsolve(system.tocsc(), average @ rewards))


def compute_optimal_values(rewards, discounted_transitions, values):
    rtol = 1e-14 / (1 - discounted_transitions.sum(axis=1).max())  # of the linear solves
    for _ in range(1000):
        action_values = (rewards + discounted_transitions @ values).reshape(len(values), -1)
        policy = np.eye(action_values.shape[1])[action_values.argmax(1)]
        previous, values = values, evaluate_policy(rewards, discounted_transitions, policy)
        if (values - previous).max() <= rtol * abs(values).max():
            return values
    raise RuntimeError("policy iteration did not converge in 1000 steps")
