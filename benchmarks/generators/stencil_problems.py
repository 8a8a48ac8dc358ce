"""Finite-difference problems on an interval.

The stencils are scaled by powers of two, so they are exact in float32 at every condition number.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from generators.box_problems import build_box_problem
from generators.matrices import (
    build_second_difference_matrix,
    sample_log_uniform,
    sample_power_of_two,
)

UNBOUNDED = -np.inf, np.inf
MAX_DENSE_SIZE = 200  # PyTorch problems have a dense matrix
TIME_STEP_COUNT = 4


def _sample_grid_size(rng, variant, max_size):
    max_size = max_size if variant.library == "numpy" else min(max_size, MAX_DENSE_SIZE)
    return variant.sample_size(rng, [24, *np.geomspace(8, max_size, 12)])


def _sample_boundary_value(rng, variant):
    return rng.choice([0, 0, 1, 300, variant.select_by_dtype(1e6, 300)])


def _sample_amplitude(rng, variant, boundary_value):
    """Return a variation that is small against the boundary value, but above the allowed error."""
    return max(1, boundary_value) * sample_log_uniform(rng, variant.max_error, 1)


def _sample_start(rng, problem, boundary_value):
    """Start from the boundary value, or from the solution for a different load."""
    load_factor = rng.choice([0, 0, 0.5, 0.99])
    x0 = boundary_value + load_factor * (problem.solution - boundary_value)
    return replace(problem, argument=x0)


def build_second_order_problem(rng, variant):
    """A heated rod, or a string that is in contact with a flat obstacle in its middle."""
    n = _sample_grid_size(rng, variant, 3000 if variant.is_affine else 1000)
    M, condition_number = build_second_difference_matrix(n)
    offset, t = _sample_boundary_value(rng, variant), np.linspace(-1, 1, n + 2)[1:-1]
    amplitude, scale = _sample_amplitude(rng, variant, offset), sample_power_of_two(rng, 1, n**2)
    if rng.uniform() < 0.6:
        shape, force, bounds = 1 - t**2, 0, UNBOUNDED
    else:
        shape = np.maximum(abs(t) - rng.uniform(0.1, 0.6), 0) ** 2
        force, bounds = (shape == 0) * 8 / n**2, (offset, np.inf)
    x = offset + amplitude * shape
    q = amplitude * (force - M @ shape) - offset * M.sum(axis=1)
    problem = build_box_problem(
        variant, scale * M, scale * q, bounds, x, amplitude, condition_number=condition_number
    )
    return _sample_start(rng, problem, offset)


def build_fourth_order_problem(rng, variant):
    """A simply supported beam under a smooth load. 1,500 points give a condition number of 8e11."""
    n = _sample_grid_size(rng, variant, 1500 if variant.is_affine else 400)
    M, condition_number = build_second_difference_matrix(n)
    M, offset = M @ M, rng.choice([0, 0, 1])
    amplitude, scale = sample_log_uniform(rng, 0.1, 10), sample_power_of_two(rng, 1, float(n) ** 4)
    load = 76.8 * amplitude * np.linspace(*rng.uniform(0.5, 1.5, 2), n) / (n + 1.0) ** 4
    q = -load - offset * M.sum(axis=1)
    problem = build_box_problem(
        variant,
        scale * M,
        scale * q,
        UNBOUNDED,
        np.zeros(n),
        amplitude,
        condition_number=condition_number**2,
    )
    return _sample_start(rng, problem, offset)


def build_penalty_row_problem(rng, variant):
    """Dirichlet conditions are imposed by adding up to 1e30 to the diagonal."""
    n = variant.sample_size(rng, [6, 3, 4, 10, 30, 60])
    M, condition_number = build_second_difference_matrix(n)
    weights = np.zeros(n)
    weights[[0, -1]] = sample_log_uniform(rng, 1e4, 1e30)
    M = M + sparse.diags_array(weights)
    q = -weights * rng.uniform(0.5, 2, n) + rng.choice([-4, 0, 30]) / n**2
    return build_box_problem(
        variant,
        M if rng.uniform() < 0.5 else M.toarray(),
        q,
        (rng.choice([0, -np.inf]), np.inf),
        np.zeros(n),
        1,
        guess=np.ones(n),
        condition_number=condition_number,
    )


def build_time_stepping_problem(rng, variant):
    """Implicit Euler steps of the heat equation, each started from the previous step's result.

    Each step is checked against the true solution for the right-hand side that it was given.
    """
    has_obstacle, is_warm_started = rng.uniform(size=2) < 0.4
    n = _sample_grid_size(rng, variant, 60 if has_obstacle else 1000)  # pivoting costs O(n^2)
    laplacian, _ = build_second_difference_matrix(n)
    diffusion_number = sample_power_of_two(rng, 1e-3 * n**2, n**2)
    M = sparse.eye_array(n, format="csr") + diffusion_number * laplacian
    eigenvalues = 1 + 4 * diffusion_number * np.sin(np.pi / 2 * np.array([n, 1]) / (n + 1)) ** 2
    offset, t = _sample_boundary_value(rng, variant), np.linspace(0, 1, n + 2)[1:-1]
    amplitude = _sample_amplitude(rng, variant, offset)
    source = amplitude * eigenvalues[1] * np.cos(4 * has_obstacle * t)
    source += offset * diffusion_number * laplacian.sum(axis=1)

    def build_step(previous, step_index=1):
        problem = build_box_problem(
            variant,
            M,
            -previous - source,
            (offset, np.inf) if has_obstacle else UNBOUNDED,
            previous,
            amplitude,
            condition_number=eigenvalues[0] / eigenvalues[1],
            is_warm_started=is_warm_started and step_index > 1,
        )
        if step_index == TIME_STEP_COUNT:
            return problem
        return replace(problem, build_successor=lambda x: build_step(x, step_index + 1))

    return build_step(offset + rng.choice([0, amplitude]) * np.sin(np.pi * t))
