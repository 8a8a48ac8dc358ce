"""A user's problem as functions of one float64 NumPy vector."""

import math
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.linalg import norm

from ..backend import Array, Layout, Scalar, Tree, build_layout, to_numpy
from ..operators import Affine, FiniteSum, Oracle
from ..operators.gradient import Gradient
from ..solver.building import ProblemStatement, build_problem, compile_problem
from ..solver.counter import CallCounter
from ..solver.newton.jacobian import JacobianEvaluator
from .hull import compute_block_scales, compute_hull_basis

MAX_DENSE_SIZE = 3000  # the largest n at which a dense square matrix is formed and factorized
COMMON_SAMPLE_COUNT = 32  # common random samples whose mean approximates a stochastic operator

# The searches evaluate V at points where it overflows or is undefined, and skip those points.
ignore_float_errors = np.errstate(all="ignore")


class Probe:
    """The operator and the domain around a point x.

    The user's functions still receive their own arrays, so results are as precise as those are.
    """

    def __init__(
        self,
        operator: Any,
        x: Tree,
        *,
        args: Any,
        domain: Any,
        penalty: Any = None,
        rng: Any = 0,
        allow_noise: bool = False,
        jac_sparsity: Any = None,
    ) -> None:
        self.x = require_finite("x", build_layout("x", x)[1])
        if isinstance(operator, FiniteSum):  # its exact mean, at one call for all the terms
            operator = partial(cast(Any, operator))
        self.operator = operator
        self.options: dict[str, Any] = {"args": args, "domain": domain, "penalty": penalty}
        try:
            self.rng = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise TypeError(f"rng must be a seed or a NumPy generator, got {rng!r}") from None
        seed, self._common_seed = self.rng.integers(2**31, size=2).tolist()
        statement = ProblemStatement(operator, x, args, domain, penalty, jac_sparsity=jac_sparsity)
        self._problem = compile_problem(build_problem(statement, CallCounter(), seed))
        self.layout: Layout = self._problem.source.layout
        self._oracle, self._geometry = self._problem.source.oracle, self._problem.source.geometry
        self._backend = self.layout.backend
        self.is_stochastic, self.is_set = self._oracle.is_stochastic, self._geometry.is_set
        if self.is_stochastic and not allow_noise:
            raise TypeError("operator is stochastic, but exact values are required: pass its mean")
        self.n = len(self.x)
        self.x_scale = float(norm(self.x)) or 1.0  # the scale of rounding errors in a projection
        self.sampling_radius = max(self.x_scale, 1.0)

    @property
    def eps(self) -> float:
        return self._oracle.eps

    @property
    def call_count(self) -> int:
        return int(self._problem.counter.calls)

    def estimate_sparse_jacobian(self) -> tuple[Any, float]:
        """Return the Jacobian in the given pattern and a bound on its error's norm, or None."""
        problem, x = self._problem, self.projected_x
        if problem.source.sparsity.pattern is None:
            return None, 0.0
        evaluator, value = JacobianEvaluator(problem), self.evaluate_operator(x)
        steps = self.eps**0.4 * np.maximum(abs(x), self.x_scale / self.n**0.5)
        J, coarse = (
            evaluator.compute_sparse(x, value, k * steps, self.eps**0.4)[0] for k in (1, 2)
        )
        # Dense rows from differences are accurate only along a Newton step.
        if J is None or coarse is None or len(problem.source.sparsity.get_coloring().dense_rows):
            return None, 0.0
        changes = abs(J - coarse)
        return J, 4 * float(max(changes.sum(axis=0).max(), changes.sum(axis=1).max()))

    def evaluate_operator(self, x: Array) -> Array:
        """Return V(x), or for a stochastic operator its mean under common random numbers."""
        if self.is_stochastic:
            vector = self._backend.asarray(x)
            oracle = Oracle(self.operator, self.layout, self.options["args"], self._common_seed)
            samples = (oracle.evaluate(vector, k) for k in range(COMMON_SAMPLE_COUNT))
            return sum(map(_to_float64, samples)) / COMMON_SAMPLE_COUNT
        value = _to_float64(self._problem.evaluate(self._problem.backend.asarray(x)))
        is_differenced = isinstance(self.operator, Gradient) and self._backend.xp is np
        if is_differenced and self.hull_basis is not None:
            # Finite differences inside X do not determine the component normal to its hull.
            return self.hull_basis @ (value @ self.hull_basis)
        return value

    def draw_sample(self, x: Array, index: int) -> Array:
        return _to_float64(self._problem.evaluate(self._problem.backend.asarray(x), index))

    def compute_box_residual(self, x: Array, value: Array) -> float | None:
        """Return the closed-form tangent residual at x if the domain is a box, or else None."""
        if self.bounds is None or not self._geometry.residual:
            return None
        x, value = self._backend.asarray(x), self._backend.asarray(value)
        return float(self._backend.norm(self._geometry.residual(x, value, value)))

    @cached_property
    def relative_error(self) -> float:
        """The relative error of V. Finite differences or an inner solve raise it above `eps`.

        On a short segment, the sixth differences of a smooth function consist of its error alone.
        """
        errors, fractions = [0.0], 0.4 + 1e-4 * np.arange(10)[:, None]
        for _ in range(3 if self.matrix is None else 0):
            start, end = (
                self.sample_point(self.projected_x, self.sampling_radius) for _ in range(2)
            )
            points = start + fractions * (end - start)
            values = np.array([self.evaluate_operator(self.project(point)) for point in points])
            length = norm(points[-1] - points[0]) or 1.0
            lipschitz_estimate = norm(values[-1] - values[0]) / length
            term_scale = norm(values[0]) + lipschitz_estimate * norm(points[0]) or 1.0
            # A sixth difference is about 30 times the error of V.
            sixth_difference = norm(np.diff(values, 6, axis=0), axis=1).max()
            errors.append(sixth_difference / term_scale / 8)
        # Discard the largest estimate, whose segment may cross a nondifferentiable point.
        return max(self.eps, float(np.sort(np.nan_to_num(errors, posinf=0))[-2:][0]))

    @cached_property
    def operator_value(self) -> Array:
        """V at the point of the domain nearest x."""
        return require_finite("the operator's value at x", self.evaluate_operator(self.projected_x))

    def prox(self, x: Array, step: Scalar) -> Array:
        """`step` is a number, or a vector that is constant within each block."""
        is_exact = self._backend.xp is not np and self._backend.eps == np.finfo(float).eps
        if is_exact and self.bounds is not None:  # the same projection, without two conversions
            return np.clip(x, *self.bounds)
        if not isinstance(step, np.ndarray):
            return _to_float64(self._problem.project(self._problem.backend.asarray(x), step).x)
        step = self._backend.asarray(step) if self._geometry.blocks else float(step[0])
        return _to_float64(self._geometry.prox(self._backend.asarray(x), step))

    def project(self, x: Array) -> Array:
        return self.prox(x, self._backend.tiny)

    @cached_property
    def projected_x(self) -> Array:
        return self.project(self.x)

    @property
    def is_feasible(self) -> bool:
        return bool(norm(self.projected_x - self.x) <= math.sqrt(self.eps) * self.x_scale)

    def sample_point(self, center: Array, radius: float) -> Array:
        """Return a random point of the domain, at most `radius` from a center that is in it."""
        direction = self.rng.standard_normal(self.n)
        return self.project(center + radius / norm(direction) * direction)

    def pack_point(self, name: str, tree: Tree) -> Array:
        return require_finite(name, self.layout.pack(name, tree))

    def export_point(self, x: Array) -> Tree:
        return self._problem.source.export_point(self._backend.asarray(x))

    @cached_property
    def bounds(self) -> tuple[Array, Array] | None:
        """The bounds of each entry, if the domain is a box."""
        if self._geometry.bounds is None:
            return None
        lower, upper = (np.broadcast_to(_to_float64(b), self.n) for b in self._geometry.bounds)
        return lower, upper

    @cached_property
    def matrix(self) -> Any:
        """An affine operator's M, as an object with `@` and `.T`; None if unavailable."""
        affine, backend = self._oracle.affine, self._backend
        if affine is None:
            return None
        if (matrix := affine.get_host_matrix()) is not None:
            return matrix
        if self.n <= MAX_DENSE_SIZE:
            matvec = Affine(affine.M).bind(self.layout)
            return np.array(
                [_to_float64(matvec(backend.asarray(axis))) for axis in np.eye(self.n)]
            ).T
        try:
            affine.M.rmatvec(self.x)
        except (AttributeError, NotImplementedError):
            return None
        return affine.M

    @cached_property
    def identity(self) -> Any:
        from scipy import sparse

        return sparse.eye_array(self.n, format="csc")

    def project_neighbors(self, point: Array, step: Scalar, directions: Array = None) -> Array:
        """Return the projections of point ± step * direction; by default along each axis."""
        directions = np.eye(self.n) if directions is None else directions
        return np.array([self.project(point + s * d) for d in directions for s in (step, -step)])

    @cached_property
    def block_indices(self) -> Array:
        return self._geometry.get_block_indices(self.n)

    @cached_property
    def block_scales(self) -> Array:
        return compute_block_scales(self.project, self.projected_x, self.block_indices, self.eps)

    @cached_property
    def hull_basis(self) -> Any:
        """Orthonormal columns that span X - X, dense or sparse; None if too large to compute."""
        if self.bounds is not None:
            return self.identity[:, self.bounds[0] < self.bounds[1]]
        if self.n > MAX_DENSE_SIZE:
            return None
        return compute_hull_basis(
            self.project, self.projected_x, self.block_indices, self.block_scales, self.eps
        )


def require_finite(name: str, vector: Array) -> Array:
    vector = _to_float64(vector)
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} contains NaN or infinity")
    return vector


def to_dense(matrix: Any) -> Array:
    return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def _to_float64(array: Array) -> Array:
    return np.asarray(to_numpy(array), dtype=np.float64)
