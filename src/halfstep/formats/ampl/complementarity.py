"""An `.nl` model as the square problem V(z) ⟂ lower <= z <= upper."""

import copy
from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

import numpy as np

from ...backend import Array
from .nl import HAS_LOWER, HAS_UPPER, NlModel
from .pairing import pair_equations
from .slacks import eliminate_slacks

MAX_LISTED_NAMES = 5
# A derivative that is infinite on a bound, as that of sqrt(z) is, is taken this far inside it.
INTERIOR_OFFSET = 1e-10


class ComplementarityModel:
    """z has the model's variables, without slack variables and unpaired fixed ones.

    Its first `pair_count` entries have complementarity conditions, and the others have equations.
    """

    def __init__(self, model: NlModel) -> None:
        self.model, size = model, len(model.lower)
        is_equation = model.row_lower == model.row_upper
        _require_conditions(model, is_equation)
        self._right_sides = np.where(is_equation, model.row_lower, 0)
        conditions, self.dropped, self._eliminations, lower, upper = eliminate_slacks(
            model, self._evaluate_rows(np.zeros(size))
        )
        equations = np.setdiff1d(np.flatnonzero(is_equation), self._eliminations.rows)
        unpaired = np.setdiff1d(
            np.arange(size), np.r_[conditions.columns, self._eliminations.columns]
        )
        if len(equations) != len(unpaired):
            unpaired = unpaired[lower[unpaired] < upper[unpaired]]
        _require_square(model, equations, unpaired)

        self.pair_count, self.bound_flags = len(conditions.rows), conditions.flags
        self.columns = np.r_[conditions.columns, unpaired]
        self.lower, self.upper = lower[self.columns], upper[self.columns]
        self._base = np.where(lower == upper, lower, 0)
        self._base[self._eliminations.columns] = 0
        self._rows = np.r_[conditions.rows, equations]
        self._factors = np.r_[conditions.factors, np.ones(len(equations))]
        self.x0 = self._select_start(model.x0[self.columns])
        self._name_indices = np.r_[conditions.names, equations]
        if len(equations):
            order, signs = pair_equations(self.compute_jacobian(self.x0), self.pair_count, self.x0)
            self._rows, self._factors = self._rows[order], signs * self._factors[order]
            self._name_indices = self._name_indices[order]

    @property
    def is_affine(self) -> bool:
        return bool(self.model.graph.compute_pattern().nnz == 0)

    @property
    def has_equation(self) -> Array:
        """The mask of the entries of z that are paired with an equation."""
        return np.arange(len(self.columns)) >= self.pair_count

    def scale_rows(self, factors: Array) -> Self:
        """Return the model whose operator is `factors * V`."""
        scaled = copy.copy(self)
        scaled._factors = factors * self._factors
        return scaled

    def evaluate(self, z: Array) -> Array:
        return self._factors * self._evaluate_rows(self._embed(z))[self._rows]

    def compute_jacobian(self, z: Array) -> Any:
        jacobian = self._differentiate_rows(self._embed(z))
        if not np.isfinite(jacobian.data).all():
            offsets = INTERIOR_OFFSET * np.maximum(abs(z), 1) * (self.lower < self.upper)
            is_singular = np.isin(self.columns, jacobian.indices[~np.isfinite(jacobian.data)])
            shifted = z + is_singular * np.where(z + offsets <= self.upper, offsets, -offsets)
            jacobian = self._differentiate_rows(self._embed(shifted))
        jacobian = jacobian[self._rows][:, self.columns]
        jacobian.data *= np.repeat(self._factors, np.diff(jacobian.indptr))
        # A fixed variable never moves, so its derivatives do not matter.
        is_fixed = (self.lower == self.upper)[jacobian.indices]
        jacobian.data[is_fixed & ~np.isfinite(jacobian.data)] = 0
        return jacobian

    def expand_point(self, z: Array) -> Array:
        """Return the values of all the model's variables."""
        x, (columns, rows, coefficients) = self._embed(z), self._eliminations
        x[columns] = -self._evaluate_rows(x)[rows] / coefficients
        return x

    def get_condition_name(self, index: SupportsIndex) -> str:
        return self.model.row_names[int(self._name_indices[index])]

    def get_variable_name(self, index: SupportsIndex) -> str:
        return self.model.column_names[int(self.columns[index])]

    def find_violated_conditions(self, z: Array, rtol: float) -> list[str]:
        """Return the conditions that z violates although it solves the square problem.

        One kind is a fixed variable's, which has no place in that problem. The other has a variable
        on a bound that the condition does not mention. `rtol` is relative to a row's terms.
        """
        model, x, count = self.model, self.expand_point(z), self.pair_count
        tolerances = rtol * (abs(self._differentiate_rows(x)) @ abs(x) + abs(self._right_sides))
        values = self.evaluate(z)[:count]
        limits = (tolerances[self._rows] * abs(self._factors))[:count]
        is_violated = (
            (z <= self.lower)[:count] & (self.bound_flags & HAS_LOWER == 0) & (values > limits)
        )
        is_violated |= (
            (z >= self.upper)[:count] & (self.bound_flags & HAS_UPPER == 0) & (values < -limits)
        )
        is_violated &= (self.lower < self.upper)[:count]
        names = self._name_indices[:count][is_violated].tolist()

        columns, rows, factors, dropped_names, _ = self.dropped
        constants, limits = factors * self._evaluate_rows(self._embed(z))[rows], np.zeros(len(x))
        eliminated, equations, coefficients = self._eliminations
        limits[eliminated] = tolerances[equations] / abs(coefficients)
        lower, upper = model.lower[columns], model.upper[columns]
        targets = np.select([constants > 0, constants < 0], [lower, upper], x[columns])
        is_violated = ~(abs(x[columns] - targets.clip(lower, upper)) <= limits[columns])
        return [model.row_names[k] for k in names + dropped_names[is_violated].tolist()]

    def _embed(self, z: Array) -> Array:
        """Return the model's variables, with zero for the eliminated ones."""
        x = self._base.copy()
        x[self.columns] = z
        return x

    def _evaluate_rows(self, x: Array) -> Array:
        return self.model.graph.evaluate(x) + self.model.linear_part @ x - self._right_sides

    def _differentiate_rows(self, x: Array) -> Any:
        return self.model.graph.compute_jacobian(x) + self.model.linear_part

    def _select_start(self, values: Array) -> Array:
        """Variables without a value start from 0, as in AMPL, or else from 1, if V needs that."""
        starts = [np.nan_to_num(values, nan=value).clip(self.lower, self.upper) for value in (0, 1)]
        return starts[0 if np.isfinite(self.evaluate(starts[0])).all() else 1]


def format_names(names: Sequence[str]) -> str:
    excess = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {excess} more" if excess > 0 else "")


def _require_conditions(model: NlModel, is_equation: Array) -> None:
    is_inequality = ~is_equation & ((model.row_lower > -np.inf) | (model.row_upper < np.inf))
    if is_inequality.any():
        names = format_names([model.row_names[k] for k in np.flatnonzero(is_inequality)])
        raise ValueError(
            f"the model is not square: it has inequalities without a complementary variable "
            f"({names}). Pair each with a multiplier, or state it as a variable's bound"
        )
    counts = np.bincount(model.paired_variables[model.paired_variables >= 0], minlength=1)
    if counts.max() > 1:
        raise ValueError(
            f"the model is not square: {model.column_names[counts.argmax()]} is complementary to "
            f"{counts.max()} constraints"
        )


def _require_square(model: NlModel, equations: Array, unpaired: Array) -> None:
    if len(equations) != len(unpaired):
        rows = format_names([model.row_names[k] for k in equations]) or "none"
        columns = format_names([model.column_names[k] for k in unpaired]) or "none"
        raise ValueError(
            f"the model is not square: besides its complementarity conditions it has "
            f"{len(equations)} equations ({rows}) for {len(unpaired)} variables ({columns})"
        )
