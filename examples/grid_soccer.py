"""Grid soccer (Littman 1994): a zero-sum Markov game whose optimal policies must be random.

Player A attacks the right goal and player B the left. Both choose a move, and the moves are made
in random order. A move into the other player fails, and the one who was hit gets the ball.
"""

import itertools

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

import halfstep as hs

HEIGHT, WIDTH, GOAL_ROWS = 4, 5, (1, 2)
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1), "stay": (0, 0)}
CELLS = list(itertools.product(range(HEIGHT), range(WIDTH)))
# A state is (A's cell, B's cell, the player with the ball). One more state ends the game.
STATES = [(*cells, owner) for cells in itertools.permutations(CELLS, 2) for owner in (0, 1)]
STATE_INDICES = {state: index for index, state in enumerate(STATES)}
FINAL_INDEX = len(STATES)


def play_moves(state, moves, order):
    """Return the index of the next state, and A's reward."""
    *cells, owner = state
    for player in order:
        row, column = cells[player][0] + moves[player][0], cells[player][1] + moves[player][1]
        if player == owner and row in GOAL_ROWS and column in (-1, WIDTH):
            return FINAL_INDEX, 1.0 if column == WIDTH else -1.0
        if (row, column) == cells[1 - player]:
            owner = 1 - player
        elif 0 <= row < HEIGHT and 0 <= column < WIDTH:
            cells[player] = row, column
    return STATE_INDICES[*cells, owner], 0.0


def build_game(discount):
    joint_moves, orders = list(itertools.product(MOVES.values(), repeat=2)), [(0, 1), (1, 0)]
    outcomes = [play_moves(*case) for case in itertools.product(STATES, joint_moves, orders)]
    outcomes += [(FINAL_INDEX, 0.0)] * (len(joint_moves) * len(orders))
    next_states, rewards = map(np.array, zip(*outcomes, strict=True))
    rows = np.arange(len(outcomes)) // len(orders)
    transitions = sparse.coo_array((np.full(len(rows), 1 / len(orders)), (rows, next_states)))
    rewards = rewards.reshape(-1, len(MOVES), len(MOVES), len(orders)).mean(axis=3)
    return hs.MarkovGame(rewards, transitions, discount)


def plot_policy(result, defender_cell):
    """Show A's value and moves in each cell, while A has the ball."""
    figure = Figure((6.5, 4.2), layout="constrained")
    axes, values = figure.subplots(), np.full((HEIGHT, WIDTH), np.nan)
    for row, column in set(CELLS) - {defender_cell}:
        index = STATE_INDICES[(row, column), defender_cell, 0]
        values[row, column] = result.value[index]
        for (down, right), p in zip(MOVES.values(), result.strategies[0][index], strict=True):
            if p > 0.01 and (down or right):
                axes.arrow(column, row, 0.3 * right, 0.3 * down, width=0.01 + 0.04 * p, color="k")
            elif p > 0.01:
                axes.plot(column, row, "ko", markersize=4 + 8 * p)
    figure.colorbar(axes.imshow(values, cmap="YlGn"), label="Value to A")
    axes.text(*defender_cell[::-1], "B", ha="center", va="center", size=20)
    axes.set(title="A has the ball and attacks to the right", xticks=[], yticks=[])
    return figure


def main(output_path="grid_soccer.png"):
    game = build_game(discount=0.9)
    result = hs.solve_game(game)
    print(f"{game}: {result.status} in {result.iterations} iterations, gap {result.gap:.0e}")
    blocked = result.strategies[0][STATE_INDICES[(1, 2), (1, 3), 0]]
    print(
        "Facing B, A plays",
        {name: round(p, 3) for name, p in zip(MOVES, blocked.tolist(), strict=True) if p},
    )
    plot_policy(result, defender_cell=(1, 3)).savefig(output_path)
    return game, result


if __name__ == "__main__":
    main()
