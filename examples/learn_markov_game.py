"""Learn a zero-sum Markov game from sampled transitions, and compare with the exact answer.

The learner sees one random next state for each state and joint action, never the probabilities.
Its unknowns are both policies and the state values. At an equilibrium each policy is optimal in
its stage game, and each value is that game's: a variational inequality with a sampled operator.
`solve` runs the stochastic past extra-gradient method on it, which makes a single call a step.
"""

import numpy as np

import halfstep as hs

STATE_COUNT, ACTION_COUNT, DISCOUNT = 3, 2, 0.7
_rng = np.random.default_rng(0)
# Matching pennies with other stakes in each state, so that both policies must be random.
REWARDS = np.eye(ACTION_COUNT) * _rng.uniform(1, 4, (STATE_COUNT, ACTION_COUNT, 1)) - 1
TRANSITIONS = _rng.dirichlet(np.ones(STATE_COUNT), REWARDS.shape)


def sample_next_states(rng):
    """The simulator: draw a next state for each state and joint action."""
    return (rng.random((*REWARDS.shape, 1)) > TRANSITIONS.cumsum(axis=3)[..., :-1]).sum(axis=3)


def sample_operator(unknowns, rng):
    x, y, values = unknowns
    payoffs = REWARDS + DISCOUNT * values[sample_next_states(rng)]
    row_values = np.matvec(payoffs, y)
    return -row_values, np.vecmat(x, payoffs), values - np.vecdot(x, row_values)


def main(budgets=(500, 5000, 50_000)):
    game = hs.MarkovGame(REWARDS, TRANSITIONS, DISCOUNT)
    exact, errors = hs.solve_game(game), []
    print(f"Exact values: {exact.value.round(4)}")
    uniform = np.full((STATE_COUNT, ACTION_COUNT), 1 / ACTION_COUNT)
    for call_count in budgets:
        x, y, values = hs.solve(
            hs.Stochastic(sample_operator),
            (uniform, uniform, np.zeros(STATE_COUNT)),
            domain=(hs.Simplex(axis=1), hs.Simplex(axis=1), None),
            max_calls=call_count,
            rng=0,
        ).x
        gap = hs.solve_game(game, (x, y), max_iterations=0).gap  # of the learned policies
        errors.append(max(abs(x - exact.strategies[0]).max(), abs(y - exact.strategies[1]).max()))
        accuracy = f"policy error {errors[-1]:.1e}, gap {gap:.1e}"
        print(f"{call_count:>6} calls: values {values.round(4)}, {accuracy}")
    return errors


if __name__ == "__main__":
    main()
