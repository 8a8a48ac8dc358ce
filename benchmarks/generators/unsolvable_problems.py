"""Problems that have no solution as stored, so that every success is false."""

import numpy as np
from scipy.optimize import LinearConstraint

import halfstep as hs
from generators.box_problems import build_operator
from generators.generated_problem import GeneratedProblem
from generators.matrices import (
    round_to_grid,
    sample_log_uniform,
    sample_monotone_matrix,
    sample_power_of_two,
)


def _sample_offset(rng, variant):
    return rng.choice([0, 1]) * sample_power_of_two(rng, 1, variant.select_by_dtype(1e9, 1e4))


def build_inconsistent_problem(rng, variant):
    """M and q are exact in float32, and ray @ (M x + q) < 0 for all x, with ray > 0."""
    n = variant.sample_size(rng, [6, 2, 3, 4, 10, 16])
    ray = np.r_[rng.integers(1, 3, n - 1), 1]
    factor = np.c_[np.eye(n - 1), -ray[:-1]]
    core = round_to_grid(sample_monotone_matrix(rng, n, 30)[1:, 1:], 10)
    q = round_to_grid(rng.normal(size=n - 1), 4) @ factor - sample_power_of_two(rng, 1e-3, 1) * ray
    scales = sample_power_of_two(rng, 1e-3, 1e3, n) ** rng.choice([0, 1])
    M, q = factor.T @ core @ factor / scales / scales[:, None], q / scales
    domain = hs.NonNegative() if rng.uniform() < 0.5 else None

    def solve(x0, to_array, xp, **options):
        return hs.solve(build_operator(variant, M, q, to_array), x0, domain=domain, **options)

    return GeneratedProblem(
        solve, scales * (_sample_offset(rng, variant) * ray + rng.normal(size=n))
    )


def build_rootless_problem(rng, variant):
    """The last row is negative everywhere and nearly flat, beside solvable rows of any scale."""
    n, offset = variant.sample_size(rng, [2, 1, 3, 6]), float(_sample_offset(rng, variant))
    margin = float(rng.choice([0, 1e-3, 1]))
    negative_functions = [
        lambda xp, t: -xp.exp(-t) - margin,
        lambda xp, t: xp.tanh(t) - 1.001 - margin,
        lambda xp, t: -1 / (1 + t**2) - margin,
        lambda xp, t: -(t**2) - 1e-3 - margin,
    ]
    index = rng.integers(len(negative_functions))
    weights, targets = sample_log_uniform(rng, 1e-3, 1e6, (2, n - 1))

    def solve(x0, to_array, xp, **options):
        stored_weights, stored_targets = to_array(weights), to_array(targets)

        def evaluate_operator(x):
            last_row = negative_functions[index](xp, x[-1:] - offset)
            return xp.concatenate([stored_weights * (x[:-1] - stored_targets), last_row])

        return hs.solve(evaluate_operator, x0, **options)

    x0 = np.r_[np.zeros(n - 1), offset + rng.normal()]
    return GeneratedProblem(solve, x0, is_monotone=index < 2)


def build_market_without_equilibrium(rng, variant):
    """The second row fixes the price, at which the first row is -demand / quantity < 0."""
    price, demand = variant.round_to_dtype(sample_log_uniform(rng, 0.1, 100, 2)).tolist()

    def solve(x0, to_array, xp, **options):
        def evaluate_operator(x):
            return xp.stack([x[1] - price - demand / x[0], x[1] - price])

        return hs.solve(evaluate_operator, x0, domain=hs.Box(1e-6), **options)

    return GeneratedProblem(solve, rng.uniform(0.5, 2, 2), is_monotone=False)


def build_contradictory_constraints(rng, variant):
    """Two parallel constraints are at least 1,000 rounding units of x apart."""
    n, offset = variant.sample_size(rng, [2, 3, 6]), _sample_offset(rng, variant)
    row = np.r_[1, -1, np.zeros(n - 2)]
    gap = max(
        sample_log_uniform(rng, 100 * variant.tol, 1), 1e3 * np.finfo(variant.dtype).eps * offset
    )
    constraints = [LinearConstraint(row, lb=gap), LinearConstraint(row, ub=0)]
    q = -offset - rng.normal(size=n)

    def solve(x0, to_array, xp, **options):
        operator = build_operator(variant, np.eye(n), q, to_array)
        return hs.solve(operator, x0, constraints=constraints, **options)

    return GeneratedProblem(solve, np.zeros(n))


def build_unsolvable_problem(rng, variant):
    builders = [build_inconsistent_problem, build_contradictory_constraints]
    if not variant.is_affine:
        builders += [build_rootless_problem] * 2 + [build_market_without_equilibrium]
    return builders[rng.integers(len(builders))](rng, variant)
