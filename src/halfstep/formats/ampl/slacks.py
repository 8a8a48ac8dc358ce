"""Undo Pyomo's `mpec.nl` transformation, which hides each condition behind new variables.

It writes x ⟂ F(x) as x ⟂ w with the equation w = F(x). If x is an expression too, it writes
v ⟂ w with a second equation, v = x. The larger problem is not monotone even if F is.
"""

from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from .nl import NlModel


class Conditions(NamedTuple):
    """Variable `columns[k]` is complementary to `factors[k]` times the residual of `rows[k]`."""

    columns: Array
    rows: Array
    factors: Array
    names: Array  # the indices of the constraints that name them
    flags: Array  # as `NlModel.bound_flags`

    def select(self, mask: Array) -> "Conditions":
        return Conditions(*(array[mask] for array in self))


class Eliminations(NamedTuple):
    """Each variable occurs in one equation only, linearly, and is computed from it at the end."""

    columns: Array
    rows: Array
    coefficients: Array


class Reduction(NamedTuple):
    conditions: Conditions
    dropped: Conditions  # of fixed variables: their functions are constant
    eliminations: Eliminations
    lower: Array
    upper: Array


def eliminate_slacks(model: NlModel, residuals: Array) -> Reduction:
    """`residuals` are the constraints' bodies at zero, less the equations' right-hand sides."""
    structure, rows = _Structure(model), np.flatnonzero(model.paired_variables >= 0)
    conditions = Conditions(
        model.paired_variables[rows], rows.copy(), np.ones(len(rows)), rows, model.bound_flags[rows]
    )
    lower, upper = model.lower.copy(), model.upper.copy()
    is_open = (lower == -np.inf) & (upper == np.inf)
    is_open[conditions.columns] = False

    # A free w that is a condition's whole body, and occurs in one equation besides.
    slacks, weights = structure.get_entries(rows, 0)
    equations, coefficients = structure.find_equations(slacks, occurrence_count=2)
    is_slack = structure.is_linear[rows] & (structure.row_counts[rows] == 1) & is_open[slacks]
    is_slack = _keep_distinct(is_slack & (residuals[rows] == 0) & (equations >= 0), equations)
    conditions.rows[is_slack] = equations[is_slack]
    conditions.factors[is_slack] = -weights[is_slack] / coefficients[is_slack]
    slack_eliminations = slacks[is_slack], equations[is_slack], coefficients[is_slack]
    is_open[slacks[is_slack]] = False

    # A paired v that occurs in one equation only.
    columns = conditions.columns
    equations, coefficients = structure.find_equations(columns, occurrence_count=1)
    is_auxiliary = (equations >= 0) & ~np.isin(equations, conditions.rows)
    # If its function is constant, the user's variable was fixed, and v is the user's function.
    is_dropped = structure.row_counts[conditions.rows] == is_slack
    surplus = structure.is_equation.sum() - (len(lower) - len(rows))
    is_dropped = _keep_distinct(is_auxiliary & is_dropped & (surplus > 0), equations)
    # If the equation is v = a x + b for an unpaired x, then x takes over v's condition.
    (first, a), (second, b) = (structure.get_entries(equations, k) for k in (0, 1))
    others, slopes = np.where(first == columns, second, first), np.where(first == columns, b, a)
    is_moved = is_auxiliary & ~is_dropped & structure.is_linear[equations] & is_open[others]
    is_moved = _keep_distinct(is_moved & (structure.row_counts[equations] == 2), others)
    is_removed = is_dropped | is_moved
    eliminations = columns[is_removed], equations[is_removed], coefficients[is_removed]

    ends = np.array([lower, upper])[:, columns[is_moved]] * coefficients[is_moved]
    ends = -(ends + residuals[equations[is_moved]]) / slopes[is_moved]
    lower[others[is_moved]], upper[others[is_moved]] = np.sort(ends, axis=0)
    is_reflected = is_moved & (np.sign(slopes) == np.sign(coefficients))
    conditions = conditions._replace(
        columns=np.where(is_moved, others, columns),
        factors=np.where(is_reflected, -1, 1) * conditions.factors,
        flags=np.where(is_reflected, np.array([0, 2, 1, 3])[conditions.flags], conditions.flags),
    )
    merged = Eliminations(*map(np.concatenate, zip(slack_eliminations, eliminations, strict=True)))
    return Reduction(
        conditions.select(~is_dropped), conditions.select(is_dropped), merged, lower, upper
    )


def _keep_distinct(mask: Array, keys: Array) -> Array:
    """Keep the first entry of the mask for each key."""
    indices, result = np.flatnonzero(mask), np.zeros_like(mask)
    result[indices[np.unique(keys[indices], return_index=True)[1]]] = True
    return result


class _Structure:
    """Where each variable occurs."""

    def __init__(self, model: NlModel) -> None:
        nonlinear: Any = model.graph.compute_pattern()
        self.linear, self.is_equation = model.linear_part, model.row_lower == model.row_upper
        self.is_linear = np.diff(nonlinear.indptr) == 0
        self.row_counts = np.diff(self.linear.indptr) + np.diff(nonlinear.indptr)
        size = self.linear.shape[1]
        self.column_counts = np.bincount(self.linear.indices, minlength=size)
        self.column_counts[nonlinear.indices] = -1

    def get_entries(self, rows: Array, position: int) -> tuple[Array, Array]:
        """Return the column and the value of each row's linear term; arbitrary if it has none."""
        linear = self.linear
        indices = np.minimum(linear.indptr[rows] + position, linear.nnz)
        return np.append(linear.indices, 0)[indices], np.append(linear.data, 1)[indices]

    def find_equations(self, columns: Array, occurrence_count: int) -> tuple[Array, Array]:
        """Return an equation with each variable, and its coefficient there.

        The equation is -1 unless the variable occurs so many times in all, and only linearly.
        """
        entries, size = self.linear.tocoo(), len(self.column_counts)
        rows, variables = entries.coords
        is_match = self.is_equation[rows] & (self.column_counts[variables] == occurrence_count)
        equations, coefficients = np.full(size, -1), np.ones(size)
        equations[variables[is_match]] = rows[is_match]
        coefficients[variables[is_match]] = entries.data[is_match]
        return equations[columns], coefficients[columns]
