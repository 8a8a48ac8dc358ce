"""Constraints g(x) <= 0 as a primal-dual problem over (x, y), with the operator (V + y . dg, -g).

It is monotone if V is and g is convex. Its domain has y >= 0 for the inequalities.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from ...backend import Array, Tree, build_layout, to_numpy
from ...operators import Affine, Stochastic
from ...operators.gradient import SHARED, Gradient, Players, get_players
from ...operators.oracle import pack_operator
from ...operators.packed import PackedOperator
from ...sets import Box, Product, resolve_domain
from ..building import ProblemStatement, adopt_problem_labels
from ..result import Result
from ..sparsity import parse_sparsity
from ..stochastic import NoisyResult
from .grouping import build_row_groups, get_constraint_name
from .nonlinear_rows import NonlinearRows

MAX_DENSE_ROW_COUNT = 200  # above it, and above the size of x, a dense KKT matrix is mostly zeros


class Lagrangian:
    def __init__(self, original: ProblemStatement, constraints: list[Any]) -> None:
        self.original = original
        self.primal_domain = resolve_domain(original.domain, original.penalty)
        self.constraints = constraints
        self.layout, x0 = build_layout("x0", original.x0, lambda backend: backend.with_autograd())
        self.layout = adopt_problem_labels(self.layout, original.operator, self.primal_domain)
        self.geometry = self.primal_domain.bind(self.layout)
        self.rows, self.groups = build_row_groups(constraints, self.layout, x0, self.geometry)
        offsets = list(accumulate((rows.size for rows in self.rows), initial=0))
        self.slices = [slice(*rows_slice) for rows_slice in pairwise(offsets)]
        self.size = offsets[-1]
        self.domain = Product(
            self.primal_domain, Box(np.concatenate([rows.dual_lower_bounds for rows in self.rows]))
        )
        self.operator = original.operator
        self.weights: Array = None  # of g's rows, in the backend's arrays; None while all are 1
        if isinstance(self.operator, Gradient):
            self.operator = self.operator.bind_layout(self.layout, x0, self.geometry)

    @property
    def has_owners(self) -> bool:
        return any(rows.owner for rows in self.rows)

    def with_weights(self, weights: Array) -> Self:
        weighted = copy.copy(self)
        weighted.weights = self.layout.backend.asarray(weights)
        return weighted

    def build_statement(self, warm_start: Result | None) -> ProblemStatement:
        """Return the primal-dual problem. A warm start's point and multipliers become its start."""
        original, layout = self.original, self.layout
        x, y = layout.pack("x0", original.x0), layout.backend.zeros(self.size)
        if warm_start is not None:
            x = layout.pack("warm_start.x", warm_start.x)
            if len(warm_start.multipliers) == len(self.constraints):
                y = self._convert_to_duals(warm_start.multipliers)
        operator, jacobian, start = self.operator, None, (layout.unpack_with_labels(x), y)
        if isinstance(operator, Affine) and (
            primal_dual := self._build_primal_dual_affine(operator)
        ):
            operator = primal_dual
        elif isinstance(operator, Stochastic):
            operator = replace(operator, sample=_PrimalDualOperator(self, operator.sample, start))
        elif callable(operator):
            operator = _PrimalDualOperator(self, operator, start)
            if original.jacobian and self.build_matrix() is not None:
                jacobian = lambda z, *args: self.build_kkt_matrix(original.jacobian(z[0], *args))  # noqa: E731
        return ProblemStatement(
            operator,
            start,
            original.args,
            self.domain,
            jacobian=jacobian,
            constraint_bounds=self.get_limits(),
            players=self._get_players(),
            jac_sparsity=self._build_kkt_pattern(),
        )

    def split_result(self, result: Result) -> Result:
        """Return a primal-dual result with x and the multipliers separated."""
        x, y = result.x
        multipliers: list[Array] = [None] * len(self.constraints)
        for k, (indices, offsets) in enumerate(self.groups):
            values = self.layout.backend.apply_function(partial(self.get_multipliers, k), y)
            for index, (start, stop) in zip(indices, pairwise(offsets), strict=True):
                multipliers[index] = values[start:stop]
        if isinstance(result, NoisyResult):
            result = replace(result, standard_error=result.standard_error[0])
        return replace(result, x=x, multipliers=multipliers)

    def get_multipliers(self, k: int, y: Array) -> Array:
        """Return the multipliers of the k-th group of rows."""
        return self.rows[k].get_multipliers(self.apply_weights(y)[self.slices[k]])

    def evaluate_coupling(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return y . dg(x) and g(x)."""
        y = self.apply_weights(y)
        vjps = [
            rows.compute_vjp(x, y[rows_slice])
            for rows, rows_slice in zip(self.rows, self.slices, strict=True)
        ]
        return sum(vjps[1:], vjps[0]), self.evaluate_constraints(x)

    def evaluate_constraints(self, x: Array) -> Array:
        return self.apply_weights(
            self.layout.backend.xp.concat([rows.evaluate_constraints(x) for rows in self.rows])
        )

    def compute_row_norms(self) -> Array:
        """Return the gradient norm of each unweighted row, or NaN for a nonlinear row."""
        return np.concatenate([rows.compute_row_norms() for rows in self.rows])

    def apply_weights(self, values: Array) -> Array:
        return values if self.weights is None else self.weights * values

    def get_limits(self) -> Array:
        """Return the rows' bounds, which are -g(0) for linear rows."""
        limits = np.concatenate([rows.limits for rows in self.rows])
        limits[abs(limits) == np.finfo(float).max] = 0  # a traced bound, which has no value
        return self.apply_weights(self.layout.backend.asarray(limits))

    def build_matrix(self, is_restricted: bool = False) -> Any:
        """Return the matrix of g, sparse if any part is, or None unless g is linear.

        `is_restricted` keeps only the owner's columns of a player's own rows.
        """
        from scipy import sparse

        parts = [rows.matrix for rows in self.rows]
        if any(part is None for part in parts):
            return None
        if is_restricted:
            parts = [rows.restrict_matrix(rows.matrix) for rows in self.rows]
        if any(map(sparse.issparse, parts)):
            G = sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        else:
            G = np.vstack(parts)
        return G if self.weights is None else sparse.diags_array(to_numpy(self.weights)) @ G

    def build_kkt_matrix(self, J: Any, dual_diagonal: float = 0.0) -> Any:
        """Return [[J, H'], [-G, dual_diagonal I]], for the rows' matrix G and its restriction H."""
        from scipy import sparse

        G, backend = self.build_matrix(), self.layout.backend
        H = self.build_matrix(is_restricted=True) if self.has_owners else G
        dual_block = dual_diagonal * sparse.eye_array(self.size, format="csr")
        if hasattr(J, "matvec"):
            from scipy.sparse.linalg import LinearOperator

            n = self.layout.size
            return LinearOperator(
                (n + self.size,) * 2,
                lambda z: np.r_[J @ z[:n] + z[n:] @ H, -(G @ z[:n])],
                dtype=float,
            )
        has_many_rows = backend.xp is np and self.size > max(self.layout.size, MAX_DENSE_ROW_COUNT)
        if sparse.issparse(J) or has_many_rows:
            J, G, H = map(sparse.csr_array, (J, G, H))
            # With every block in CSR format, SciPy joins them without converting any.
            return sparse.block_array([[J, H.T.tocsr()], [-G, dual_block]], format="csr")
        J, G, H, dual_block = (
            backend.asarray(M.toarray() if sparse.issparse(M) else M) for M in (J, G, H, dual_block)
        )
        concat = backend.xp.concat
        return concat([concat([J, H.T], axis=1), concat([-G, dual_block], axis=1)])

    def _convert_to_duals(self, multipliers: list[Array]) -> Array:
        backend, duals = self.layout.backend, []
        for rows, (indices, offsets) in zip(self.rows, self.groups, strict=True):
            for index, count in zip(indices, np.diff(offsets).tolist(), strict=True):
                if (shape := tuple(multipliers[index].shape)) != (count,):
                    raise ValueError(
                        f"warm_start has {math.prod(shape)} multipliers for "
                        f"{get_constraint_name(self.constraints, index)}, which has {count} rows"
                    )
            values = backend.xp.concat([backend.asarray(multipliers[k]) for k in indices])
            duals.append(rows.get_duals(values))
        y = backend.xp.concat(duals)
        return y if self.weights is None else y / self.weights

    def _get_players(self) -> Players | None:
        players = get_players(self.original.operator)
        if not (players and self.has_owners):
            return players
        owners = [rows.owner.player_index if rows.owner else SHARED for rows in self.rows]
        sizes = [rows.size for rows in self.rows]
        return players._replace(dual_owners=tuple(np.repeat(owners, sizes).tolist()))

    def _build_kkt_pattern(self) -> Any:
        """Extend `jac_sparsity` by the linear rows. The first Jacobian finds the other entries."""
        if (pattern := parse_sparsity(self.original.jac_sparsity, self.layout.size)) is None:
            return None
        from scipy import sparse

        parts = [
            sparse.csr_array((rows.size, self.layout.size) if rows.matrix is None else rows.matrix)
            for rows in self.rows
        ]
        G = sparse.vstack(parts) != 0
        return sparse.block_array([[pattern, G.T], [G, None]])

    def _build_primal_dual_affine(self, affine: Affine) -> Affine | None:
        affine.bind(self.layout)  # so that an error message names the user's sizes
        if self.build_matrix() is None or not (affine.is_scipy or affine.is_dense):
            return None
        backend = self.layout.backend
        q = backend.xp.concat([backend.asarray(affine.q), self.get_limits()])
        return Affine(self.build_kkt_matrix(affine.M), q)


class _PrimalDualOperator(PackedOperator):
    """A function of x, extended to (x, y)."""

    def __init__(self, lagrangian: Lagrangian, function: Callable[..., Tree], start: Tree) -> None:
        self.lagrangian, self.function = lagrangian, pack_operator(function, lagrangian.layout)
        self.layout, self.primal_size = build_layout("x0", start)[0], lagrangian.layout.size

    @property
    def eps(self) -> float:
        return self.function.eps

    def evaluate_packed(self, z: Array, *args: Any) -> Array:
        x, y, layout = z[: self.primal_size], z[self.primal_size :], self.lagrangian.layout
        operator_value = self.function.evaluate_packed(x, *args)
        vjp, constraint_values = self.lagrangian.evaluate_coupling(x, y)
        return layout.backend.xp.concat([operator_value + vjp, -constraint_values])

    def estimate_difference_error(self, z: Array, *args: Any) -> Array | None:
        x, y = z[: self.primal_size], z[self.primal_size :]
        errors = [
            term.estimate_difference_error(x, *term_args)
            for term, term_args in self._iterate_terms(y, args)
        ]
        known_errors = [error for error in errors if error is not None]
        return np.r_[sum(known_errors), 0 * y] if known_errors else None

    def refine_difference_steps(self, z: Array, target_error: float, *args: Any) -> bool:
        x, y = z[: self.primal_size], z[self.primal_size :]
        changed = [
            term.refine_difference_steps(x, target_error, *term_args)
            for term, term_args in self._iterate_terms(y, args)
        ]
        return any(changed)

    def _iterate_terms(
        self, y: Array, args: tuple[Any, ...]
    ) -> Iterator[tuple[PackedOperator, tuple[Any, ...]]]:
        """Yield the terms of V + y . dg that may come from differences, with their arguments."""
        yield self.function, args
        for k, rows in enumerate(self.lagrangian.rows):
            if isinstance(rows, NonlinearRows) and rows.weighted_gradient:
                yield rows.weighted_gradient, (self.lagrangian.get_multipliers(k, y),)
