"""Projection onto a polyhedron, to rounding error, in float64 NumPy.

With multipliers y for the rows, the projection onto the box is x = clip(z - A'y), so the bounds
hold exactly and need no multipliers. The optimal y maximizes a concave, piecewise quadratic dual
function with gradient Ax - b. Newton's method finds it, in one step if the active set is unchanged.
"""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array
from ..linalg import is_sparse
from .gram import MIN_DAMPING, factorize_gram_matrix

RELATIVE_ROUNDING_ERROR = 8 * np.finfo(float).eps  # allowed in a dot product
MAX_DAMPING = 1e-2
MAX_DENSE_ENTRIES = 20_000  # entries of A up to which it is dense, and DAQP finds the active set
MAX_DAQP_COLUMN_COUNT = 150  # its time is cubic in the columns, and a Newton step's is linear
MAX_ITERATIONS = 2000
STEP_LENGTHS = 4.0 ** -np.arange(5)  # of the backtracking line search
MAX_MULTIPLIER_RATIO = 1e4  # to the scale of z; larger multipliers lose digits to cancellation
DAQP_TOLERANCES = 1e-13, 1e-10, 1e-7  # a tight one may declare a degenerate vertex infeasible
DAQP_ITERATION = 2  # a warm start usually converges in fewer Newton iterations
# Among many nearly parallel rows, Newton steps drop one multiplier each. So DAQP also takes over
# from a slow iteration on a larger problem.
DAQP_FALLBACK_ITERATION = 15
MAX_FALLBACK_ENTRIES = 5_000_000
MAX_FALLBACK_COLUMN_COUNT = 1000


class ProjectionError(ArithmeticError):
    """The projection did not converge."""


class _DualIterate(NamedTuple):
    y: Array
    unclipped_x: Array  # z - A'y
    x: Array
    row_residual: Array  # Ax - b


class PolyhedronProjector:
    """Projects onto Ax <= b, with equality where `is_equality`, and lower <= x <= upper.

    The state kept between calls is a warm start, which changes results by rounding error at most.
    """

    def __init__(self, A: Any, b: Array, is_equality: Array, lower: Array, upper: Array) -> None:
        self.A, self.b, self.is_equality, self.lower, self.upper = A, b, is_equality, lower, upper
        self.At, self.abs_A = A.T, abs(A)
        self.abs_At, self.min_y = self.abs_A.T, np.where(is_equality, -np.inf, 0.0)
        self.daqp_iteration = _select_daqp_iteration(A)
        # The size of the projection of 0. Until that is known, it is the largest violation at 0.
        violations = np.concatenate([np.where(is_equality, abs(b), -b), lower, -upper])
        self.min_norm_point_scale = violations.max(initial=0.0)
        self.reset_warm_start()

    def reset_warm_start(self) -> None:
        self.warm_start_y = np.zeros(len(self.b))
        self.cached_solver: tuple[Any, Any] = None, None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cached_solver": (None, None)}

    def project_point(self, z: Array, max_iterations: int = MAX_ITERATIONS) -> Array:
        if not np.isfinite(z).all():
            return np.full_like(z, np.nan)
        y, unclipped_x, x, _ = self._solve_warm_started(z, max_iterations)
        if self.is_infeasible(x):
            # Iterative refinement removes the rounding error of a distant z.
            x = self._project_onto_face(y, unclipped_x == x, x, self.b).clip(self.lower, self.upper)
            if self.is_infeasible(x):
                x = self._maximize_dual(x, 0 * y, max_iterations).x
        return x

    def compute_jvp(self, z: Array, tangent: Array) -> Array:
        """Return the component of `tangent` along the active face at the projection of z."""
        if not np.isfinite(z).all():
            return np.full_like(z, np.nan)
        y, unclipped_x, x, _ = self._solve_warm_started(z, MAX_ITERATIONS)
        is_free = (unclipped_x == x) & (self.lower < self.upper)
        return self._project_onto_face(
            y, is_free, self._project_onto_face(y, is_free, tangent * is_free, 0.0), 0.0
        )

    def is_infeasible(self, x: Array) -> bool:
        """Whether a point of the box violates a row by more than rounding error."""
        row_residual = self.A @ x - self.b
        max_violation = np.maximum(row_residual, -row_residual * self.is_equality).max()
        return bool(max_violation > 30 * RELATIVE_ROUNDING_ERROR * abs(x).max())

    def _project_onto_face(self, y: Array, is_free: Array, x: Array, b: Array) -> Array:
        """Apply the minimum-norm change to the free entries of x that solves the active rows."""
        is_active, weights = self.is_equality | (y > 0), np.zeros_like(y)
        if is_active.any():
            solve_face = self._get_face_solver(is_active, is_free, MIN_DAMPING)
            weights[is_active] = solve_face((self.A @ x - b)[is_active])
        return x - is_free * (self.At @ weights)

    def _solve_warm_started(self, z: Array, max_iterations: int) -> _DualIterate:
        y = self.warm_start_y * self._has_bounded_multipliers(self.warm_start_y, z)
        iterate = self._maximize_dual(z, y, max_iterations)
        self.warm_start_y = iterate.y
        return iterate

    def _has_bounded_multipliers(self, y: Array, z: Array) -> bool:
        """Whether y is small enough, relative to z, to avoid catastrophic cancellation in A'y."""
        return bool(
            abs(y).max() <= MAX_MULTIPLIER_RATIO * (abs(z).max() + self.min_norm_point_scale)
        )

    def _maximize_dual(self, z: Array, y: Array, max_iterations: int) -> _DualIterate:
        iterate, damping, abs_z = self._evaluate_dual(z, y), MIN_DAMPING, abs(z)
        for iteration in range(max_iterations):
            y, unclipped_x, x, row_residual = iterate
            rounding_error = RELATIVE_ROUNDING_ERROR * (abs_z + self.abs_At @ abs(y))
            is_free = abs(unclipped_x - x) <= rounding_error
            tolerance = self.abs_A @ (RELATIVE_ROUNDING_ERROR * abs(x) + is_free * rounding_error)
            # At a degenerate vertex, each row inherits the rounding errors of the others.
            tolerance += (1e-3 + (iteration / 20) ** 2) * rounding_error.max()
            is_active = self.is_equality | (y > 0) | (row_residual > tolerance)
            if (abs(row_residual) <= tolerance)[is_active].all():
                return iterate
            if iteration == self.daqp_iteration:
                iterate = self._evaluate_dual(z, self._solve_with_daqp(z, y))
                continue
            direction = self._compute_newton_direction(iterate, is_active, is_free, damping)
            iterate, step_length = self._search_line(z, iterate, direction)
            damping /= 8 if step_length == 1 else max(step_length, 1e-3)
            # Cap the damping so that a step can be as large as the multipliers.
            max_damping = MAX_DAMPING / max(
                1.0, MAX_DAMPING * abs(y).max() / abs(row_residual[is_active]).max()
            )
            damping = max(min(damping, max_damping), MIN_DAMPING)
        raise ProjectionError(
            f"the projection onto the Polyhedron did not converge in {max_iterations} iterations: "
            "its rows may be nearly parallel"
        )

    def _evaluate_dual(self, z: Array, y: Array) -> _DualIterate:
        unclipped_x = z - self.At @ y
        x = np.minimum(np.maximum(unclipped_x, self.lower), self.upper)
        return _DualIterate(y, unclipped_x, x, self.A @ x - self.b)

    def _compute_newton_direction(
        self, iterate: _DualIterate, is_active: Array, is_free: Array, damping: float
    ) -> Array:
        """Return the Newton direction, without rows whose zero multiplier it would decrease."""
        while True:
            direction = np.zeros_like(iterate.y)
            if is_active.any():
                solve_face = self._get_face_solver(is_active, is_free, damping)
                direction[is_active] = solve_face(iterate.row_residual[is_active])
            is_blocked = (iterate.y == self.min_y) & (direction < 0)
            if not is_blocked.any():
                return direction
            is_active = is_active & ~is_blocked

    def _search_line(
        self, z: Array, current: _DualIterate, direction: Array
    ) -> tuple[_DualIterate, float]:
        """Try projected steps, which can change many active rows, then an exact line search."""
        decreasing_rows = np.flatnonzero((direction < 0) & ~self.is_equality)
        steps_to_zero = current.y[decreasing_rows] / -direction[decreasing_rows]
        max_step = steps_to_zero.min(initial=np.inf)
        for step_length in STEP_LENGTHS:
            if step_length < 1 and step_length < max_step:
                break
            candidate = self._evaluate_dual(
                z, np.maximum(current.y + step_length * direction, self.min_y)
            )
            dy, dx = candidate.y - current.y, candidate.x - current.x
            # The increase of the dual function, in a form that has no cancellation.
            dual_increase = dy @ candidate.row_residual + dx @ (
                dx / 2 + (current.x - current.unclipped_x)
            )
            if dual_increase > 0.1 * max(0.0, dy @ current.row_residual):
                return candidate, step_length
        step_length = self._find_exact_step(current, direction, min(max_step, 1.0))
        y = current.y + step_length * direction
        y[decreasing_rows[steps_to_zero <= step_length]] = 0
        return self._evaluate_dual(z, y), step_length

    def _find_exact_step(self, current: _DualIterate, direction: Array, max_step: float) -> float:
        """Return the optimal step up to `max_step`. The dual's derivative is piecewise linear."""
        primal_direction, initial_derivative = self.At @ direction, direction @ current.row_residual

        def compute_derivative(step_length: float) -> Any:
            x = np.clip(
                current.unclipped_x - step_length * primal_direction, self.lower, self.upper
            )
            return initial_derivative + primal_direction @ (x - current.x)

        if compute_derivative(max_step) >= 0 or initial_derivative <= 0:
            return max_step if initial_derivative > 0 else 0.0
        with np.errstate(all="ignore"):
            breakpoints = (current.unclipped_x - [self.lower, self.upper]) / primal_direction
        breakpoints = np.r_[
            0, np.sort(breakpoints[(breakpoints > 0) & (breakpoints < max_step)]), max_step
        ]
        k = bisect.bisect(breakpoints, False, lo=1, key=lambda t: bool(compute_derivative(t) < 0))
        a, b = breakpoints[k - 1 : k + 1]
        left_derivative, right_derivative = compute_derivative(a), compute_derivative(b)
        return float(a + (b - a) * left_derivative / (left_derivative - right_derivative))

    def _get_face_solver(
        self, is_active: Array, is_free: Array, damping: float
    ) -> Callable[[Array], Array]:
        """Return the solver of (B B' + damping) u = v, for the active block B of A."""
        key = is_active.tobytes(), is_free.tobytes(), damping
        cached_key, solver = self.cached_solver
        if key != cached_key:
            solver = factorize_gram_matrix(self.A[is_active][:, is_free], damping)
            self.cached_solver = key, solver
        return solver  # type: ignore[no-any-return]

    def _solve_with_daqp(self, z: Array, y: Array) -> Array:
        """Return multipliers from DAQP, whose pivots are faster than Newton steps in Python."""
        import daqp

        size, scale = len(z), abs(z).max() + self.min_norm_point_scale or 1.0
        upper_limits = np.concatenate([self.upper, self.b]) / scale
        lower_limits = (
            np.concatenate([self.lower, np.where(self.is_equality, self.b, -np.inf)]) / scale
        )
        A = self.A.toarray() if is_sparse(self.A) else self.A
        for tolerance in DAQP_TOLERANCES:
            *_, exit_flag, info = daqp.solve(
                np.eye(size), -z / scale, A, upper_limits, lower_limits, primal_tol=tolerance
            )
            if exit_flag > 0:
                multipliers = np.maximum(scale * info["lam"][size:], self.min_y)
                return multipliers if self._has_bounded_multipliers(multipliers, z) else y
        return y


def _select_daqp_iteration(A: Any) -> int | None:
    """Return the iteration at which DAQP replaces the Newton step, or None if A is too large."""
    row_count, column_count = A.shape
    entry_count = row_count * column_count
    if entry_count <= MAX_DENSE_ENTRIES and column_count <= MAX_DAQP_COLUMN_COUNT:
        return DAQP_ITERATION
    is_affordable = (
        entry_count <= MAX_FALLBACK_ENTRIES and column_count <= MAX_FALLBACK_COLUMN_COUNT
    )
    return DAQP_FALLBACK_ITERATION if is_affordable else None
