"""Sets given by any number of linear inequalities, equalities and bounds."""

import contextlib
import math
from typing import Any

import numpy as np

from ..backend import (
    Array,
    Layout,
    align_labels,
    get_labels,
    require_labels,
    requires_gradient,
    to_numpy,
)
from ..backend.foreign import wrap_numpy_function
from .base import Geometry, Proximal, validate_parameter
from .box import Box, replace_infinite_bounds
from .polyhedron_projector import (
    MAX_DENSE_ENTRIES,
    RELATIVE_ROUNDING_ERROR,
    PolyhedronProjector,
    ProjectionError,
)

MIN_DENSITY = 0.2  # of a matrix that is stored densely
MAX_ITERATIONS_BEFORE_LP = 100  # of the first projection; an empty set never converges
MILP_INFEASIBLE = 2  # the status of SciPy's `milp`


class Polyhedron(Proximal):
    """The set A @ x <= b, A_eq @ x = b_eq, lower <= x <= upper, on x flattened.

    The matrices are dense or sparse, and their rows may be redundant. Each projection starts from
    the previous active set, so that nearby iterates cost a few matrix-vector products each.

    Args:
        A: The matrix of the inequalities, with a column for each entry of x.
        b: Their right-hand side.
        A_eq: The matrix of the equations.
        b_eq: Their right-hand side.
        lower: A lower bound, as for `Box`.
        upper: An upper bound, as for `Box`.

    Examples:
        >>> import halfstep as hs
        >>> hs.Polyhedron([[1, 1]], 1, lower=0).prox([1, 0.5]).round(6)
        array([0.75, 0.25])
    """

    def __init__(
        self,
        A: Any = None,
        b: Any = None,
        *,
        A_eq: Any = None,
        b_eq: Any = None,
        lower: Any = None,
        upper: Any = None,
    ) -> None:
        from scipy import sparse

        candidates = (get_labels(value)[-1:] for value in (A, A_eq, lower, upper))
        self._column_labels = next(filter(None, candidates), ())
        A_eq, lower, upper = (
            align_labels(name, value, self._column_labels, "the Polyhedron")
            for name, value in (("A_eq", A_eq), ("lower", lower), ("upper", upper))
        )
        inequalities = _convert_rows("A", A, "b", b)
        equalities = _convert_rows("A_eq", A_eq, "b_eq", b_eq)
        systems = [system for system in (inequalities, equalities) if system]
        if not systems:
            raise ValueError("Polyhedron requires A and b, or A_eq and b_eq; for bounds, use Box")
        if len(column_counts := {matrix.shape[1] for matrix, _ in systems}) > 1:
            raise ValueError(
                f"A and A_eq must have equally many columns, got {sorted(column_counts)}"
            )
        (size,), box = column_counts, Box(lower, upper)
        bounds = (
            _broadcast_parameter("lower", box.lower, size),
            _broadcast_parameter("upper", box.upper, size),
        )
        matrix = sparse.vstack([matrix for matrix, _ in systems], format="csr")
        rhs = np.concatenate([rhs for _, rhs in systems])
        is_equality = np.arange(len(rhs)) >= (len(inequalities[1]) if inequalities else 0)
        rhs = np.where(is_equality, rhs, replace_infinite_bounds(rhs, math.inf))
        if (rhs == -math.inf).any() or (rhs[is_equality] == math.inf).any():
            raise ValueError("the polyhedron is empty: b contains -inf, or b_eq is not finite")

        row_norms = np.sqrt((matrix * matrix).sum(axis=1))
        weights = np.where(rhs < math.inf, 1 / np.where(row_norms > 0, row_norms, 1), 0)
        matrix, rhs = sparse.diags_array(weights) @ matrix, weights * np.nan_to_num(rhs)
        is_dense = math.prod(matrix.shape) <= max(MAX_DENSE_ENTRIES, matrix.nnz / MIN_DENSITY)
        matrix = matrix.toarray() if is_dense else matrix
        self._projector = PolyhedronProjector(matrix, rhs, is_equality, *bounds)
        self._projector.min_norm_point_scale = abs(_find_min_norm_point(self._projector)).max()

    def bind(self, layout: Layout) -> Geometry:
        projector = self._projector
        if (size := projector.A.shape[1]) != layout.size:
            raise ValueError(f"the Polyhedron has {size} columns, but x has {layout.size} entries")
        require_labels("the Polyhedron", self._column_labels, layout.labels, "x")
        projector.reset_warm_start()  # so that repeated solves are reproducible
        project = wrap_numpy_function(
            layout.backend, projector.project_point, projector.compute_jvp
        )
        return Geometry(lambda x, step: project(x))

    def __repr__(self) -> str:
        (rows, size), equalities = self._projector.A.shape, self._projector.is_equality.sum()
        return (
            f"Polyhedron({size} entries, {rows - equalities} inequalities, {equalities} equalities)"
        )


def _convert_rows(name: str, A: Any, rhs_name: str, b: Any) -> tuple[Any, Array] | None:
    from scipy import sparse

    if A is None and b is None:
        return None
    if A is None or b is None:
        raise ValueError(f"{name} and {rhs_name} must be given together")
    b = align_labels(rhs_name, b, get_labels(A)[:-1], name)
    if sparse.issparse(A):
        validate_parameter(name, (A := sparse.csr_array(A)).data)
    else:
        A = np.atleast_2d(_convert_constant(name, validate_parameter(name, A)))
    if A.ndim != 2 or 0 in A.shape:
        raise ValueError(f"{name} must be a matrix with at least one row, got shape {A.shape}")
    return sparse.csr_array(A, dtype=float), _broadcast_parameter(
        rhs_name, validate_parameter(rhs_name, b, require_finite=False), A.shape[0]
    )


def _broadcast_parameter(name: str, value: Any, count: int) -> Array:
    values = _convert_constant(name, value).ravel()
    if values.size not in (1, count):
        raise ValueError(f"{name} must have size 1 or {count}, got size {values.size}")
    return np.broadcast_to(values, count).copy()


def _convert_constant(name: str, value: Any) -> Array:
    if requires_gradient(value):
        raise TypeError(f"{name} of a Polyhedron must be constant, not traced or differentiated")
    return to_numpy(value).astype(float)


def _find_min_norm_point(projector: PolyhedronProjector) -> Array:
    """Return the projection of 0, or raise ValueError if the set is empty."""
    x = origin = np.zeros(projector.A.shape[1])
    with contextlib.suppress(ProjectionError):
        x = projector.project_point(origin, MAX_ITERATIONS_BEFORE_LP)
        if not projector.is_infeasible(x):
            return x
    if _is_empty(projector, x):
        raise ValueError("the polyhedron is empty: no x satisfies both its rows and its bounds")
    return projector.project_point(origin)


def _is_empty(projector: PolyhedronProjector, reference_point: Array) -> bool:
    """Solve a feasibility LP with HiGHS, scaled so that its tolerance masks no violation."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    reference_point = reference_point.clip(projector.lower, projector.upper)
    slack = projector.b - projector.A @ reference_point
    rounding_error = 10 * RELATIVE_ROUNDING_ERROR * abs(reference_point).max()
    scale = np.where(projector.is_equality, abs(slack), -slack).max(initial=rounding_error) or 1.0
    lower_limits = np.where(projector.is_equality, slack - rounding_error, -np.inf)
    rows = LinearConstraint(projector.A, lower_limits / scale, (slack + rounding_error) / scale)
    bounds = Bounds(
        (projector.lower - reference_point) / scale, (projector.upper - reference_point) / scale
    )
    result = milp(0 * reference_point, constraints=rows, bounds=bounds)
    return bool(result.status == MILP_INFEASIBLE)
