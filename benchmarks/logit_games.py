"""A batch of logit equilibria with gradients, compared with a plain Newton method in PyTorch."""

from functools import partial

import numpy as np
from reporting import measure_median_times, print_header, print_row, print_target
from scipy.special import softmax

import halfstep as hs

GAME_COUNT, ACTION_COUNT = 2000, 5


def solve_with_halfstep(A, temperature):
    return hs.solve_game(A, temperature=temperature).strategies


def compute_strategies_and_gradient(solve, payoffs, temperature):
    import torch

    A = torch.tensor(payoffs, requires_grad=True)
    x, y = solve(A, temperature)
    (x[:, 0] + y[:, 1] ** 2).sum().backward()
    return x.detach().numpy(), y.detach().numpy(), A.grad.numpy()


def compare_with_plain_newton():
    from peers.logit_newton import solve_logit_games

    print_header("Temperature", "Plain Newton, ms", "halfstep, ms", "Times faster")
    A = np.random.default_rng(0).normal(size=(GAME_COUNT, ACTION_COUNT, ACTION_COUNT))
    speedups = []
    for temperature in (1.0, 0.3, 0.1):
        jobs = [
            partial(compute_strategies_and_gradient, solve, A, temperature)
            for solve in (solve_logit_games, solve_with_halfstep)
        ]
        outputs = [job() for job in jobs]
        for x, y, _ in outputs:
            assert abs(x - softmax(np.matvec(A, y) / temperature, 1)).max() < 1e-8
            assert abs(y - softmax(np.vecmat(x, A) / -temperature, 1)).max() < 1e-8
        assert abs(outputs[0][2] - outputs[1][2]).max() < 1e-6
        peer_time, halfstep_time = measure_median_times(*jobs, repeats=7)
        speedups.append(peer_time / halfstep_time)
        print_row(
            temperature,
            f"{1e3 * peer_time:.0f}",
            f"{1e3 * halfstep_time:.0f}",
            f"{speedups[-1]:.1f}",
        )
    print_target(
        "2,000 logit equilibria with gradients, 2 times faster than plain Newton",
        f"{min(speedups):.1f} to {max(speedups):.1f} times",
        min(speedups) >= 2,
    )


BENCHMARKS = {"logit-batch": compare_with_plain_newton}
