"""Small random game trees with perfect recall, as the text of Gambit's .efg files."""

import numpy as np


def generate_tree_text(seed, max_depth=5):
    """One to four players, who observe some of the others' moves and of chance's.

    Payoffs are small integers, which makes ties common, or have six digits.
    """
    rng = np.random.default_rng(seed)
    player_count = int(rng.choice([1, 2, 2, 2, 2, 3, 3, 3, 4]))
    depth, max_payoff = int(rng.integers(2, max_depth + 1)), rng.choice([2, 9, 10**6])
    observation_probability = rng.choice([0.0, 0.3, 0.6, 1.0])
    # In each level, every node has the same player (0 is chance), action count and observers.
    movers = [int(rng.integers(1, player_count + 1)) * (rng.random() > 0.2) for _ in range(depth)]
    action_counts = rng.integers(2, 4, depth)
    is_observed = rng.random((depth, 3, player_count)) < observation_probability
    names = " ".join(f'"P{k}"' for k in range(player_count))
    lines, set_numbers = [f'EFG 2 R "Random tree {seed}" {{ {names} }}', '""'], {}

    def add_subtree(level, histories):
        if level == depth or (level > 1 and rng.random() < 0.15):
            payoffs = ", ".join(map(str, rng.integers(-max_payoff, max_payoff + 1, player_count)))
            return lines.append(f't "" {len(lines)} "" {{ {payoffs} }}')
        mover, actions = movers[level], range(action_counts[level])
        if mover:
            numbers = set_numbers.setdefault(mover, {})
            number = numbers.setdefault(histories[mover - 1], len(numbers) + 1)
            labels = " ".join(f'"a{k}"' for k in actions)
            lines.append(f'p "" {mover} {number} "s{number}" {{ {labels} }} 0')
        else:
            weights = rng.integers(1, 6, len(actions))
            labels = " ".join(f'"c{k}" {weights[k]}/{weights.sum()}' for k in actions)
            lines.append(f'c "" {len(lines)} "" {{ {labels} }} 0')
        for action in actions:
            observations = [
                str(action) if k + 1 == mover or is_observed[level, action, k] else "?"
                for k in range(player_count)
            ]
            add_subtree(level + 1, list(map(str.__add__, histories, observations)))

    add_subtree(0, [""] * player_count)
    return "\n".join(lines) + "\n"
