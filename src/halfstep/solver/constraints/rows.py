"""SciPy's constraint objects as rows g(x) <= 0 or g(x) = 0 on the packed vector."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from ...backend import (
    Array,
    Backend,
    Layout,
    as_real_array,
    is_traced,
    requires_gradient,
    to_numpy,
)
from ...backend.torch_modes import reject_forward_mode
from ...sets.box import replace_infinite_bounds

MAX_DENSE_ENTRIES = 20_000  # entries up to which a dense product is faster than a sparse one


class Owner(NamedTuple):
    """The player whom a constraint restricts, and that player's entries of the packed vector."""

    player_index: int
    start: int
    stop: int


class PlayerConstraint(NamedTuple):
    """An entry of `constraints` whose multiplier enters its owner's conditions only."""

    name: str
    constraint: Any
    owner: Owner


def to_constraint_list(constraints: Any) -> list[Any]:
    if constraints is None:
        return []
    return list(constraints) if isinstance(constraints, list | tuple) else [constraints]


class Rows(ABC):
    """lb <= c(x) <= ub, with one row and one dual variable for each finite bound.

    An equality is one row, whose dual variable is free. The others' are nonnegative.
    """

    matrix: Any = None  # of the rows, if they are linear

    def __init__(
        self, name: str, constraint: Any, user_row_count: int, layout: Layout, owner: Owner | None
    ) -> None:
        self.name, self.user_row_count, self.layout = name, user_row_count, layout
        self.owner = owner
        bounds = [
            as_real_array(f"{name}.{side}", getattr(constraint, side)) for side in ("lb", "ub")
        ]
        for bound in bounds:
            reject_forward_mode(bound)
        # A traced bound has no value yet. It counts as finite, and as an equality if it is both.
        placeholder = 0.0 if constraint.lb is constraint.ub else np.finfo(float).max
        lower = self._broadcast_bound("lb", bounds[0], -placeholder)
        upper = self._broadcast_bound("ub", bounds[1], placeholder)
        is_empty = ~(lower <= upper) | (lower == math.inf) | (upper == -math.inf)
        if is_empty.any():
            k = int(np.argmax(is_empty))
            raise ValueError(
                f"{name}, row {k}: lb={lower[k]} and ub={upper[k]} define an empty interval"
            )
        has_upper, has_lower = upper < math.inf, (lower > -math.inf) & (lower < upper)
        self.row_indices = np.r_[np.flatnonzero(has_upper), np.flatnonzero(has_lower)]
        self.signs = np.repeat([1.0, -1.0], [has_upper.sum(), has_lower.sum()])
        self.limits = np.r_[upper[has_upper], -lower[has_lower]]
        backend, self.requires_gradient = layout.backend, any(map(requires_gradient, bounds))
        if self.requires_gradient:
            lb, ub = (
                backend.asarray(side).reshape(-1) + backend.zeros(user_row_count) for side in bounds
            )
            self._limits = backend.xp.concat([ub[has_upper], -lb[has_lower]])
        else:
            self._limits = backend.asarray(self.limits)
        self.dual_lower_bounds = np.where((lower == upper)[self.row_indices], -math.inf, 0.0)
        self.size = len(self.row_indices)
        # The dual variable of each bound. An infinite bound has index `size`, a padded zero.
        self._upper_dual_indices = np.where(has_upper, has_upper.cumsum() - 1, self.size)
        self._lower_dual_indices = np.where(
            has_lower, has_upper.sum() + has_lower.cumsum() - 1, self.size
        )

    @abstractmethod
    def evaluate_constraints(self, x: Array) -> Array:
        """Return g(x)."""

    @abstractmethod
    def compute_vjp(self, x: Array, duals: Array) -> Array:
        """Return the gradient of duals . g(x), in the owner's entries if there is an owner."""

    def restrict_vector(self, vector: Array) -> Array:
        """Set the entries to zero that do not belong to the owner."""
        if self.owner is None:
            return vector
        backend, (_, start, stop) = self.layout.backend, self.owner
        before, after = backend.zeros(start), backend.zeros(self.layout.size - stop)
        return backend.xp.concat([before, vector[start:stop], after])

    def restrict_matrix(self, matrix: Any) -> Any:
        """Set the columns to zero that do not belong to the owner."""
        if self.owner is None:
            return matrix
        from scipy import sparse

        columns, (_, start, stop) = np.arange(self.layout.size), self.owner
        return matrix @ sparse.diags_array(1.0 * ((start <= columns) & (columns < stop)))

    def compute_row_norms(self) -> Array:
        """Return the norm of each row's gradient, or NaN unless the rows are linear."""
        if self.matrix is None:
            return np.full(self.size, np.nan)
        return np.sqrt((self.matrix * self.matrix).sum(axis=1))

    def get_multipliers(self, duals: Array) -> Array:
        """Return one number for each of the user's rows: positive at ub, negative at lb."""
        padded = self.layout.backend.xp.concat([duals, self.layout.backend.zeros(1)])
        return padded[self._upper_dual_indices] - padded[self._lower_dual_indices]

    def get_duals(self, multipliers: Array) -> Array:
        """Invert `get_multipliers`, up to a projection on the dual variables' bounds."""
        backend = self.layout.backend
        return backend.asarray(self.signs) * backend.asarray(multipliers)[self.row_indices]

    def _broadcast_bound(self, side: str, value: Array, placeholder: float) -> Array:
        bound = np.full(value.shape, placeholder) if is_traced(value) else to_numpy(value)
        bound = bound.astype(float).ravel()
        bound = replace_infinite_bounds(bound, -math.inf if side == "lb" else math.inf)
        if bound.size not in (1, self.user_row_count):
            raise ValueError(
                f"{self.name} has {self.user_row_count} rows, but {bound.size} values of {side}"
            )
        return np.broadcast_to(bound, self.user_row_count)


class LinearRows(Rows):
    def __init__(self, name: str, constraint: Any, layout: Layout, owner: Owner | None) -> None:
        from scipy import sparse

        A = constraint.A
        A = sparse.csr_array(A) if sparse.issparse(A) else np.atleast_2d(to_numpy(A))
        if A.ndim != 2 or A.shape[1] != layout.size:
            raise ValueError(f"{name}.A has shape {A.shape}, but x has {layout.size} entries")
        if not np.isfinite(A.data if sparse.issparse(A) else A).all():
            raise ValueError(f"{name}.A contains NaN or infinity")
        super().__init__(name, constraint, A.shape[0], layout, owner)
        self.matrix = sparse.diags_array(self.signs, shape=(self.size,) * 2) @ A[self.row_indices]
        backend = layout.backend
        self._backend_matrix, self._backend_transpose = (
            _convert_matrix(M, backend) for M in (self.matrix, self.matrix.T)
        )
        # The matrix would be used with `limits`, which carry no derivative.
        if self.requires_gradient:
            self.matrix = None

    def evaluate_constraints(self, x: Array) -> Array:
        return self._backend_matrix @ x - self._limits

    def compute_vjp(self, x: Array, duals: Array) -> Array:
        return self.restrict_vector(self._backend_transpose @ duals)


def _convert_matrix(M: Any, backend: Backend) -> Any:
    """Return a NumPy or SciPy matrix for products in the backend. A large one stays sparse."""
    if not hasattr(M, "tocsr"):
        return backend.asarray(M)
    if math.prod(M.shape) <= MAX_DENSE_ENTRIES:
        return backend.asarray(M.toarray())
    if backend.xp is np:
        return M.astype(backend.dtype)
    M = M.tocoo()
    if backend.name == "JAX":
        from jax.experimental.sparse import BCOO

        return BCOO.from_scipy_sparse(M).astype(backend.dtype)
    import torch

    indices, values = torch.as_tensor(np.stack(M.coords)), backend.asarray(M.data)
    return torch.sparse_coo_tensor(indices, values, M.shape, check_invariants=True).coalesce()
