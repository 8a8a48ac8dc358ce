"""The scale and the affine hull of each block of the domain, accessed through its projection.

Blocks may be in very different units, so no step or threshold is shared between them.
"""

from collections.abc import Callable

import numpy as np
from numpy.linalg import norm

from ..backend import Array
from ..linalg import build_nonzero_probe

# Of eps: a relative size, of a block or an eigenvalue, that rounding error may account for.
NEGLIGIBLE_EXPONENT = 0.75


def compute_block_norms(vector: Array, block_indices: Array) -> Array:
    """Return, for each entry, the Euclidean norm of its block."""
    return np.sqrt(np.bincount(block_indices, vector * vector))[block_indices]


def compute_block_scales(
    project: Callable[[Array], Array], x: Array, block_indices: Array, eps: float
) -> Array:
    """Return, for each entry, the norm of its block at the feasible x.

    For a block that is zero, return the distance that a step of min(|x|, 1) moves it.
    """
    scales, x_norm = compute_block_norms(x, block_indices), float(norm(x))
    is_zero = scales <= eps**NEGLIGIBLE_EXPONENT * x_norm
    if not is_zero.any():
        return scales
    step_length, direction = min(x_norm, 1.0) or 1.0, build_nonzero_probe(len(x))
    step = step_length * direction / compute_block_norms(direction, block_indices)
    distances = np.maximum(
        *(compute_block_norms(project(x + s) - x, block_indices) for s in (step, -step))
    )
    is_moved = distances > eps**NEGLIGIBLE_EXPONENT * step_length
    return np.where(is_zero, np.where(is_moved, distances, step_length), scales)


def compute_hull_basis(
    project: Callable[[Array], Array], x: Array, block_indices: Array, scales: Array, eps: float
) -> Array:
    """Return orthonormal columns that span X - X, from projected steps along each axis."""
    order = np.argsort(block_indices, kind="stable")
    blocks = np.split(order, np.flatnonzero(np.diff(block_indices[order])) + 1)
    axis_indices = np.empty(len(x), int)  # within each block, so that one projection serves all
    for block in blocks:
        axis_indices[block] = np.arange(len(block))
    displacements = np.array(
        [
            (project(x + sign * scales * (axis_indices == k)) - x) / scales
            for k in range(max(map(len, blocks)))
            for sign in (1, -1)
        ]
    )
    columns = []
    for block in blocks:
        directions = displacements[: 2 * len(block), block]
        lengths = norm(directions, axis=1)
        is_nonzero = lengths > eps**0.5
        directions = directions[is_nonzero] / lengths[is_nonzero, None]
        eigenvalues, eigenvectors = np.linalg.eigh(directions.T @ directions)
        is_spanned = eigenvalues > eps**NEGLIGIBLE_EXPONENT * eigenvalues[-1]
        columns.append(np.zeros((len(x), is_spanned.sum())))
        columns[-1][block] = eigenvectors[:, is_spanned]
    return np.hstack(columns)
