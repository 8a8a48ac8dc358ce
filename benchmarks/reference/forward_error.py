"""The forward error of x: the largest |x_i - z_i| / max(|z_i|, zero_size_i) for a solution z.

Where solutions are not isolated, z is the solution that minimizes this error. The functions for
that case return a lower bound, so that a success is never reported as false by mistake.
"""

from itertools import product

import numpy as np
from scipy.optimize import linprog


def compute_point_error(x, solution, zero_sizes):
    return np.max(abs(x - solution) / np.maximum(abs(solution), zero_sizes))


def compute_subspace_error(x, solution, basis, zero_sizes):
    """Return the error to the affine subspace `solution` + range(`basis`)."""
    if not basis.size:
        return compute_point_error(x, solution, zero_sizes)
    sizes = np.maximum(abs(x), zero_sizes)
    basis = np.linalg.qr(basis / sizes[:, None])[0]
    difference = (x - solution) / sizes
    difference -= basis @ (difference @ basis)
    scale = abs(difference).max()
    if scale == 0:
        return 0.0
    # The least-squares residual is normalized, so that the LP's absolute tolerances are harmless.
    distance = scale * _minimize_max_norm(difference / scale, basis)
    return distance / (1 + distance)  # `sizes` may be below the solution's by this factor


def compute_lcp_error(x, M, q, zero_sizes, max_error):
    """Return the error to the solution set of an LCP, which is a union of polyhedra.

    Only the complementarity patterns that can be within `max_error` of x are searched, and the
    search ends at the first one that is. If there is none, the result exceeds `max_error`.
    """
    sizes = np.maximum(abs(x), zero_sizes)
    scaled_matrix = M * sizes
    row_norms = abs(scaled_matrix).sum(axis=1)
    scaled_matrix /= row_norms[:, None]
    scaled_x = x / sizes
    scaled_value = (M @ x.astype(np.longdouble) + q).astype(float) / row_norms
    radius = max_error / (1 - max_error)
    lower_bound = abs(np.minimum(scaled_x, scaled_value)).max()
    if lower_bound == 0 or lower_bound > radius:
        return lower_bound / (1 + lower_bound)
    choices = [
        [entry <= value] if max(entry, value) > radius else [entry <= value, entry > value]
        for entry, value in zip(scaled_x, scaled_value, strict=True)
    ]
    # In d = (z - x) / (sizes * radius), both z and M z + q are nonnegative: matrix @ d >= -slack.
    matrix = np.vstack([np.eye(len(x)), scaled_matrix])
    slack = np.r_[scaled_x, scaled_value] / radius
    distance = np.inf
    for is_zero in map(np.array, product(*choices)):
        is_equality = np.r_[is_zero, ~is_zero]
        constraints = np.vstack([-matrix, matrix[is_equality]]), np.r_[slack, -slack[is_equality]]
        distance = min(distance, radius * _minimize_max_norm(0 * x, np.eye(len(x)), constraints))
        if distance <= radius:
            break
    distance = min(distance, 2 * radius)  # the patterns that were skipped are beyond `radius`
    return distance / (1 + distance)


def _minimize_max_norm(offset, basis, constraints=None):
    """Return the minimum of max|offset + basis @ d| subject to A @ d <= b, or inf if infeasible."""
    A, b = constraints or (basis[:0], [])
    ones = np.ones(len(offset))
    result = linprog(
        np.r_[np.zeros(basis.shape[1]), 1],
        np.vstack([np.c_[basis, -ones], np.c_[-basis, -ones], np.c_[A, np.zeros(len(A))]]),
        np.r_[-offset, offset, b],
        bounds=(None, None),
    )
    return result.fun if result.success else np.inf
