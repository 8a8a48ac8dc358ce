"""Monotone problems on products of all kinds of set, with a planted solution z*.

In unscaled variables the operator is V(z) = M z + q + nonlinearity(z - z*). The solver sees
x = scales * z and operator_scale * V(z) / scales. M, q and z* are on binary grids and the scales
are powers of two, so z* solves the stored problem exactly and a singular M is exactly singular.
"""

from itertools import pairwise

import numpy as np
from numpy.linalg import norm
from reference.forward_error import compute_subspace_error
from scipy.linalg import block_diag, null_space

import halfstep as hs
from generators.generated_problem import GeneratedProblem
from generators.matrices import compute_condition_number, round_to_grid, sample_power_of_two
from generators.planted_sets import ALL_SETS, SEPARABLE_SETS

NONLINEARITIES = [  # strictly increasing functions that vanish at 0, each with its derivative at 0
    (lambda xp, d: xp.tanh(d), 1),
    (lambda xp, d: d / 8 + d**3 / 8, 1 / 8),
    (lambda xp, d: xp.expm1(d / 4), 1 / 4),
]
RANK_TOLERANCE = 1e-11  # between rounding and the smallest nonzero singular value, about 1e-8


def sample_grid_matrix(rng, n, variant):
    """Return a monotone M on a binary grid, and a matrix with the null space of M + M.T."""
    rank = n if rng.uniform() < 0.6 else rng.integers(n // 2, n + 1)
    decades, fraction_bits = variant.select_by_dtype(([0, 1, 2, 4, 6], 36), ([0, 1, 2], 11))
    basis = np.linalg.qr(rng.normal(size=(rank, rank)))[0]
    symmetric = basis * np.geomspace(1, 10.0 ** -rng.choice(decades), rank) @ basis.T
    symmetric = round_to_grid((symmetric + symmetric.T) / 2, fraction_bits)
    noise = rng.normal(size=(rank, rank)) / (2 * n**0.5)
    weights = [(1, 0), (1, 0.1), (1, 1), (variant.select_by_dtype(1 / 64, 1), 1), (0, 1)]
    symmetric_weight, skew_weight = weights[rng.integers(len(weights))]
    core = symmetric_weight * symmetric
    core += round_to_grid(skew_weight * (noise - noise.T), fraction_bits)
    dependent_columns = rng.choice([-1, 0, 1], (rank, n - rank), p=[0.15, 0.7, 0.15])
    factor = rng.permutation(np.c_[np.eye(rank), dependent_columns], axis=1)
    return factor.T @ core @ factor, symmetric_weight * factor


def compute_solution_directions(M, symmetric_factor, blocks):
    """Return a basis of a subspace that contains z - z* for every solution z of an affine problem.

    z - z* is in the face that V(z*) exposes and in the null space of M + M.T, and V(z) - V(z*) is
    orthogonal to the minimal face of z*.
    """
    exposed_face = block_diag(*(block.exposed_face for block in blocks))
    minimal_face = block_diag(*(block.minimal_face for block in blocks))
    equations = np.vstack([symmetric_factor, minimal_face.T @ M]) @ exposed_face
    if not equations.size or abs(equations).max() < RANK_TOLERANCE:
        return exposed_face
    return exposed_face @ null_space(equations, RANK_TOLERANCE)


def build_planted_problem(rng, variant):
    block_count = variant.sample_size(rng, [1, 1, 2, 3])
    planters = [ALL_SETS[index] for index in rng.integers(len(ALL_SETS), size=block_count)]
    blocks = [plant(rng, variant.sample_size(rng, [4, 4, 9, 9, 16, 25])) for plant in planters]
    slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *(b.point.size for b in blocks)]))]

    def split_blocks(z):
        return tuple(z[s].reshape(b.point.shape) for s, b in zip(slices, blocks, strict=True))

    solution, normal = (np.concatenate([b[k].ravel() for b in blocks]) for k in (0, 1))
    n, spread = len(solution), rng.choice([1, 1, 10, 1e3])
    operator_scale, magnitude = sample_power_of_two(rng, 1e-9, 1e9, 2) ** rng.integers(2, size=2)
    if variant.dtype == "float32":  # keeps the Jacobian within the range of float32
        magnitude = 2 ** np.round(0.3 * np.log2(magnitude))
    operator_scale, scales = operator_scale * magnitude, np.full(n, magnitude)
    for plant, entries in zip(planters, slices, strict=True):
        count = len(scales[entries]) if plant in SEPARABLE_SETS else 1
        scales[entries] *= sample_power_of_two(rng, 1 / spread, spread, count)
    while True:  # a q that needs more bits than the dtype has is rare
        M, symmetric_factor = sample_grid_matrix(rng, n, variant)
        q = -normal - M @ solution.astype(np.longdouble)
        if (variant.round_to_dtype(q) == q).all():
            break
    q, is_nonlinear = q.astype(float), not variant.is_affine and rng.uniform() < 0.7
    nonlinearity, derivative = NONLINEARITIES[rng.integers(3)] if is_nonlinear else (None, 0)
    distant_start = 30 if is_nonlinear or variant.dtype == "float32" else 1e4
    x0 = rng.choice([0, 1, 1, distant_start]) * rng.normal(size=n) * scales

    def solve(x0, to_array, xp, **options):
        row_scales = operator_scale / scales
        matrix, constant = to_array(row_scales[:, None] * M / scales), to_array(row_scales * q)
        weights, stored_scales, center = map(to_array, (row_scales, scales, solution))

        def evaluate_operator(parts):
            x = xp.concatenate([part.reshape(-1) for part in parts])
            value = matrix @ x + constant
            if is_nonlinear:
                value = value + weights * nonlinearity(xp, x / stored_scales - center)
            return split_blocks(value)

        operator = hs.Affine(matrix, constant) if variant.is_affine else evaluate_operator
        domains = (
            block.build_domain(scales[entries], operator_scale)
            for block, entries in zip(blocks, slices, strict=True)
        )
        return hs.solve(operator, split_blocks(x0), domain=hs.Product(*domains), **options)

    def compute_error(x):
        z, zero_size = x / scales, variant.compute_zero_sizes(1)
        if is_nonlinear:
            return compute_subspace_error(z, solution, np.eye(n, 0), zero_size)
        directions = compute_solution_directions(M, symmetric_factor, blocks)
        # The subspace omits the inequalities that bound the solution set. The natural residual
        # covers them: with this step size it is at most 3 times the distance to the set.
        step_size = 1 / max(1, norm(M, 2))
        parts = zip(blocks, split_blocks(z - step_size * (M @ z + q)), strict=True)
        image = np.concatenate([block.prox(part, step_size).ravel() for block, part in parts])
        distance = norm(z - image) / (3 * norm(np.maximum(abs(z), zero_size)))
        subspace_error = compute_subspace_error(z, solution, directions, zero_size)
        return max(subspace_error, distance / (1 + distance))

    lipschitz_constant = norm(operator_scale * M / scales / scales[:, None], 2)
    return GeneratedProblem(
        solve,
        x0,
        solution * scales,
        compute_error,
        compute_condition_number(M + derivative * np.eye(n)),
        step_size=None if is_nonlinear or not lipschitz_constant else 0.3 / lipschitz_constant,
    )
