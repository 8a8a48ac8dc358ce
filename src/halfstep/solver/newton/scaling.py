"""The scaling of a linear model, which makes Newton steps independent of the problem's units."""

from typing import Any

import numpy as np

from ...backend import Array
from ...linalg import BlockStructure, compute_ruiz_scaling, is_sparse, scale_symmetrically
from ...linalg.matrices import get_row_indices
from ...linalg.ruiz import compute_geometric_scaling, compute_typical_size

MAX_LOG10_SPREAD = 0.8  # the standard deviation of the factors in a block with uniform units
MAX_BALANCE = 1e150  # so that its square is finite


def compute_model_scaling(
    M: Any,
    q: Array,
    bounds: tuple[Array, Array],
    structure: BlockStructure | None,
    is_thorough: bool,
) -> Array:
    """Return D for which D M D has rows of similar norms, and both blocks of x similar sizes.

    Scaling one block of a saddle-point matrix up and the other down leaves their coupling
    unchanged, so Ruiz's method cannot determine that ratio. It comes from q and the bounds.
    `is_thorough` also undoes mixed units, which costs about as much as a factorization.
    """
    if structure is None or not structure.has_two_blocks:
        return compute_ruiz_scaling(M, None)
    is_first = structure.signs > 0
    if is_sparse(M):
        rows, columns, entries = get_row_indices(M), M.indices, M.data
    else:
        rows, columns = np.nonzero(M)
        entries = M[rows, columns]
    is_coupling = is_first[rows] > is_first[columns]
    stored = rows, columns, entries
    rows, columns, couplings = (array[is_coupling] for array in stored)
    diagonal, widths = M.diagonal(), bounds[1] - bounds[0]

    def balance_blocks(scaling: Array) -> Array:
        coupling = compute_typical_size(couplings * scaling[rows] * scaling[columns])
        values, slopes, lengths = scaling * q, scaling**2 * diagonal, widths / scaling
        # The terms of each block's rows are matched by the coupling to the other block.
        first, second = (
            compute_typical_size(values[~mask]) / coupling or compute_typical_size(lengths[mask])
            for mask in (is_first, ~is_first)
        )
        first, second = (
            max(first, second * compute_typical_size(slopes[~is_first]) / coupling),
            max(second, first * compute_typical_size(slopes[is_first]) / coupling),
        )
        if not (second > 0 and 1 / MAX_BALANCE < first / second < MAX_BALANCE):
            return scaling
        return scaling * (first / second) ** (structure.signs / 2)

    def equilibrate_rows(scaling: Array) -> Array:
        return scaling * compute_ruiz_scaling(scale_symmetrically(M, scaling), None)

    scaling = equilibrate_rows(balance_blocks(np.ones(len(q))))
    # Ruiz's method has many fixed points, and from mixed units it may reach a poor one.
    if (
        is_thorough
        and max(np.log10(scaling[mask]).std() for mask in (is_first, ~is_first)) > MAX_LOG10_SPREAD
    ):
        scaling = equilibrate_rows(balance_blocks(compute_geometric_scaling(*stored, len(q))))
        return _balance_minor_components(balance_blocks(scaling), stored, q, structure)
    return balance_blocks(scaling)


def _balance_minor_components(
    scaling: Array, stored: tuple[Array, ...], q: Array, structure: BlockStructure
) -> Array:
    """Give q the size in each independent group that it has in the largest.

    That is a free choice in a group whose entries all couple its two blocks, such as an empty row.
    """
    (rows, columns, _), (signs, _, labels) = stored, structure
    is_largest = labels == np.bincount(labels).argmax()
    is_fixed = (signs[rows] == signs[columns]) | (labels[rows] != labels[columns])
    is_sample = (q != 0) & ~is_largest
    is_sample &= ~np.isin(labels, labels[np.append(rows[is_fixed], columns[is_fixed])])
    typical = compute_typical_size((scaling * q)[is_largest]) or 1.0
    errors = signs[is_sample] * np.log(typical / abs(scaling * q)[is_sample])
    sums, counts = (np.bincount(labels[is_sample], w, labels.max() + 1) for w in (errors, None))
    return scaling * np.exp(signs * (sums / np.maximum(counts, 1))[labels])
