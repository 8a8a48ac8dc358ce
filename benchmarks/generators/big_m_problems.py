"""Games and road networks in which a few payoffs or costs are up to 1e12 times the others.

Probabilities and flows are fractions of a known total, so that total is their zero size.
"""

from functools import partial

import numpy as np
from reference.equilibria import enumerate_equilibria, solve_zero_sum_game
from reference.forward_error import compute_point_error

import halfstep as hs
from generators.generated_problem import GeneratedProblem
from generators.matrices import sample_log_uniform


def build_big_m_game(rng, variant):
    """A random game with an added row, and often a column, that a big-M payoff forbids."""
    is_zero_sum = variant.library != "numpy" or rng.uniform() < 0.5
    sizes = [4, 2, 3, 6, 10, 20, 40, 150] if is_zero_sum else [2, 3, 4]
    row_count = variant.sample_size(rng, sizes)
    column_count = variant.sample_size(rng, [row_count, row_count + 1])
    big_m = sample_log_uniform(rng, 1e3, 1e12)
    has_forbidden_column = variant.sample_size(rng, [0, 1])
    A, B = rng.normal(size=(2, row_count + 1, column_count + has_forbidden_column))
    A[row_count:] -= big_m
    B[:, column_count:] -= big_m
    if is_zero_sum:
        A[:, column_count:] += big_m
    A, B = variant.round_to_dtype(A), variant.round_to_dtype(B)
    # The forbidden strategies are strictly dominated, so they have probability 0.
    core = np.s_[:row_count, :column_count]
    equilibria = [
        np.r_[np.insert(equilibrium, row_count, 0), np.zeros(has_forbidden_column)]
        for equilibrium in (
            [solve_zero_sum_game(A[core])]
            if is_zero_sum
            else enumerate_equilibria(A[core], B[core])
        )
    ]

    def solve(payoffs, to_array, xp, **options):
        return hs.solve_game(payoffs if is_zero_sum else hs.Game(payoffs, to_array(B)), **options)

    return GeneratedProblem(
        solve,
        A,
        equilibria[0],
        lambda x: min(compute_point_error(x, equilibrium, 1) for equilibrium in equilibria),
        np.linalg.cond(A[core]),
        is_monotone=is_zero_sum,
    )


def build_big_m_network(rng, variant):
    """Two disconnected chains of parallel links, one of which has big-M travel times.

    The link flows are planted. Rounding perturbs the travel times by 1e-16 of themselves, and the
    flows by a small multiple of that, because every used link is near its capacity.
    """
    big_m, links, demand = sample_log_uniform(rng, 1e3, 1e12), [], {}
    power, b = rng.choice([1, 2, 4]), rng.choice([0.15, 1])
    for first_node, time_scale in (0, 1), (10, big_m):
        nodes = range(first_node, first_node + rng.integers(2, 5))
        trip_scale = sample_log_uniform(rng, 1, 1e3)
        trips = {(i, j): trip_scale * rng.uniform(0.5, 2) for i in nodes for j in nodes if i < j}
        demand |= trips
        for tail in nodes[:-1]:
            total = sum(count for (i, j), count in trips.items() if i <= tail < j)
            travel_time = time_scale * rng.uniform(1, 3)
            for flow in total * rng.dirichlet(np.full(rng.integers(2, 5), 5)):
                capacity = flow * rng.uniform(0.6, 1.2)
                free_flow_time = travel_time / (1 + b * (flow / capacity) ** power)
                links.append((tail, free_flow_time, capacity, flow, total))
            if rng.uniform() < 0.5:  # an unused link
                links.append((tail, travel_time * rng.choice([1.5, big_m]), total, 0, total))
    tails, free_flow_times, capacities, flows, totals = map(np.array, zip(*links, strict=True))

    def solve(free_flow_time, to_array, xp, **options):
        costs = {"free_flow_time": free_flow_time, "capacity": capacities, "b": b, "power": power}
        return hs.solve_traffic(hs.Network(tails, tails + 1, demand, **costs), **options)

    compute_error = partial(compute_point_error, solution=flows, zero_sizes=totals)
    return GeneratedProblem(solve, free_flow_times, flows, compute_error)
