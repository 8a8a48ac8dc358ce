"""A linear model of the problem, in float64 NumPy.

With `scaling` the vector of scaling factors, the scaled variable is x / scaling, the scaled
operator value is V * scaling, and the step size of each entry is scaling**2.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...linalg import (
    BlockStructure,
    LinearMap,
    LinearSolver,
    scale_symmetrically,
    select_shifted_solver,
)
from ...linalg.multigrid import Level


class Face(NamedTuple):
    """The free entries of an active-set step, and the solver of their scaled submatrix."""

    indices: Array
    solve: LinearMap


class Trial(NamedTuple):
    x: Array  # need not be in the domain
    operator_value: Array
    prox_input: Array  # x - step_size * operator_value
    residual: Array  # the natural residual, x - prox(prox_input)
    residual_norm: float  # in scaled variables; infinite in place of NaN
    is_provisional: bool = False  # whether a better one is about to follow, at little cost
    face: Face | None = None


class Proposal(NamedTuple):
    x: Array  # prox(prox_input, step_size)
    prox_input: Array
    step_size: Array
    operator_value: Array = None
    is_provisional: bool = False


class ProxMap(NamedTuple):
    """The domain and the penalty."""

    prox: Callable[[Array, Array], Array]  # takes a step size for each entry
    bounds: tuple[Array, Array] | None
    get_block_indices: Callable[[], Array]
    eps: float  # the precision of `prox`

    def build_trial(self, x: Array, operator_value: Array, scaling: Array) -> Trial:
        step_size = scaling * scaling
        prox_input = x - step_size * operator_value
        residual = x - self.prox(prox_input, step_size)
        norm = float(np.linalg.norm(residual / scaling))
        return Trial(x, operator_value, prox_input, residual, norm if norm < math.inf else math.inf)

    def build_proposal(self, trial: Trial, scaling: Array) -> Proposal:
        """Return the point of the domain that corresponds to `trial`."""
        step_size, prox_input = scaling * scaling, trial.prox_input
        if self.bounds and trial.is_provisional:
            prox_input = trial.x
        elif self.bounds:  # only the entries with an active bound need to change
            prox_input = np.where(self.get_free_mask(trial), trial.x, prox_input)
        x = self.prox(prox_input, step_size)
        return Proposal(x, prox_input, step_size, None, trial.is_provisional)

    def get_free_mask(self, trial: Trial) -> Array:
        assert self.bounds
        return (self.bounds[0] < trial.prox_input) & (trial.prox_input < self.bounds[1])


class LinearModel(NamedTuple):
    """The operator matrix @ (x - origin) + q. In scaled variables, its rows have norms near 1."""

    matrix: Any
    q: Array
    scaling: Array
    prox_map: ProxMap
    count_matvec: Callable[[], None]  # called for each product; raises when a limit is reached
    origin: Array = None  # None is zero
    structure: BlockStructure | None = None
    levels: Sequence[Level] = ()  # the multigrid hierarchy of an elliptic matrix

    @property
    def bounds(self) -> tuple[Array, Array]:
        assert self.prox_map.bounds
        return self.prox_map.bounds

    def evaluate_operator(self, x: Array) -> Array:
        self.count_matvec()
        return self.matrix @ (x if self.origin is None else x - self.origin) + self.q

    def evaluate_trial(self, x: Array, is_provisional: bool = False) -> Trial:
        trial = self.prox_map.build_trial(x, self.evaluate_operator(x), self.scaling)
        return Trial(*trial[:5], is_provisional)

    def is_solved(self, trial: Trial, level: float) -> bool:
        """Return whether the residual norm is at most `level` times the scaled norm of x."""
        return bool(trial.residual_norm <= level * np.linalg.norm(trial.x / self.scaling))

    def apply_scaled_matrix(self, z: Array) -> Array:
        self.count_matvec()
        return self.scaling * (self.matrix @ (self.scaling * z))

    def fix_active_entries(self, trial: Trial) -> tuple[Array, Array]:
        """Return `trial.x` with its active entries on their bounds, and the free indices."""
        free = np.flatnonzero(self.prox_map.get_free_mask(trial))
        x = np.clip(trial.prox_input, *self.bounds)
        x[free] = trial.x[free]
        return x, free


class ScaledSystem(NamedTuple):
    """A model's matrix in scaled variables, and the solver that suits it."""

    matrix: Any
    solver: LinearSolver

    @classmethod
    def from_model(cls, model: LinearModel) -> "ScaledSystem":
        matrix = scale_symmetrically(model.matrix, model.scaling)
        return cls(matrix, select_shifted_solver(matrix, model.structure))


def has_finite_bound(bounds: tuple[Array, Array]) -> Array:
    return np.isfinite(bounds[0]) | np.isfinite(bounds[1])
