"""Problems with `constraints=`. The error is measured on x, not on the multipliers."""

from functools import partial

import numpy as np
from reference.box_lcp import solve_box_lcp
from reference.forward_error import compute_point_error
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs
from generators.box_problems import build_operator
from generators.dense_problems import sample_condition_number
from generators.generated_problem import GeneratedProblem
from generators.matrices import (
    round_to_grid,
    sample_log_uniform,
    sample_monotone_matrix,
    sample_power_of_two,
)
from generators.planted_sets import sample_integer_norm_vector


def _build_problem(variant, M, q, x0, solution, magnitude, build_constraints):
    def solve(x0, to_array, xp, **options):
        operator = build_operator(variant, M, q, to_array)
        return hs.solve(operator, x0, constraints=build_constraints(to_array), **options)

    zero_sizes = variant.compute_zero_sizes(magnitude)
    compute_error = partial(compute_point_error, solution=solution, zero_sizes=zero_sizes)
    return GeneratedProblem(solve, x0, solution, compute_error, np.linalg.cond(M))


def build_linear_constraint_problem(rng, variant):
    """Equalities and inequalities with badly scaled rows, offsets and redundant rows."""
    n = variant.sample_size(rng, [6, 2, 3, 4, 10, 16])
    row_count = variant.sample_size(rng, range(1, n // 2 + 2))
    x = rng.uniform(0.5, 2, n) * rng.choice([-1, 1], n)
    has_offset = rng.uniform() < 0.3
    condition_number = 10 if has_offset else sample_condition_number(rng, variant) ** rng.uniform()
    offset = has_offset * sample_log_uniform(rng, 1e2, variant.select_by_dtype(1e9, 1e4))
    offsets = offset * (rng.uniform(size=n) < 0.6)
    x += offsets
    M = variant.round_to_dtype(sample_monotone_matrix(rng, n, condition_number))
    A = rng.normal(size=(row_count, n))
    row_scales = sample_log_uniform(rng, 1e-6, 1e6, row_count) ** rng.choice([0, 1])
    is_equality, is_inactive = np.eye(3, dtype=bool)[:2, rng.integers(3, size=row_count)]
    multipliers = ~is_inactive * rng.uniform(0.5, 2, row_count) * sample_log_uniform(rng, 1e-3, 1)
    q = variant.round_to_dtype(-M @ x - multipliers @ A)
    A = variant.round_to_dtype(row_scales[:, None] * A)
    b = variant.round_to_dtype(A @ x + is_inactive * row_scales)
    kkt_solution = solve_box_lcp(
        np.block([[M, A.T], [-A, np.zeros((row_count, row_count))]]),
        np.r_[q, b],
        np.r_[np.full(n, -np.inf), np.where(is_equality, -np.inf, 0)],
        np.full(n + row_count, np.inf),
        np.r_[x, multipliers],
    )
    lower = np.where(is_equality, b, -np.inf)
    constraints = [LinearConstraint(A, lower, b)]
    if rng.uniform() < 0.2:
        constraints.append(LinearConstraint(-2 * A[:1], -2 * b[:1], -2 * lower[:1]))
    return _build_problem(variant, M, q, offsets, kkt_solution[:n], 1, lambda _: constraints)


def build_nonlinear_constraint_problem(rng, variant):
    """The solution is on the boundary of a ball. All data are exact in float32."""
    n = variant.sample_size(rng, [6, 2, 3, 4, 10])
    M = round_to_grid(sample_monotone_matrix(rng, n, sample_log_uniform(rng, 1, 100)), 10)
    normal, radius = sample_integer_norm_vector(rng, n)
    center = rng.choice([0, 1, 64]) * round_to_grid(rng.uniform(-2, 2, n), 2)
    solution = center + normal
    q = -M @ solution - sample_power_of_two(rng, 1e-2, 10) * normal
    row_scale = float(sample_power_of_two(rng, 1e-6, 1e6) ** rng.choice([0, 1]))
    has_jacobian = rng.uniform() < 0.5

    def build_constraint(to_array):
        stored_center = to_array(center)
        return NonlinearConstraint(
            lambda x: row_scale * ((x - stored_center) ** 2).sum(),
            -np.inf,
            row_scale * radius**2,
            jac=(lambda x: 2 * row_scale * (x - stored_center)) if has_jacobian else "2-point",
        )

    x0 = rng.choice([0, 1]) * center
    return _build_problem(variant, M, q, x0, solution, 1, build_constraint)
