"""One polishing attempt: a sequence of points from Newton's method, in float64 NumPy."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...backend import Array, to_numpy
from ...linalg import has_finite_entries, is_matrix_free
from ...linalg.multigrid import find_hierarchy
from ..loop import Point
from ..problem import Problem
from .costs import NewtonCost
from .jacobian import BudgetExhaustedError, JacobianEvaluator
from .josephy import JosephyNewton
from .model import LinearModel, Proposal, ProxMap
from .model_solver import build_model, solve_model


class ProposalGenerator:
    """A positive `max_stalled_matvec_count` selects Krylov solves instead of factorizations.

    `first_jacobian` is an x and its Jacobian, which is reused if the attempt starts there.
    """

    def __init__(
        self,
        problem: Problem,
        cost: NewtonCost,
        *,
        reserved_call_count: int,
        first_jacobian: tuple[Array, Any] | None = None,
        max_stalled_matvec_count: int = 0,
        max_matvec_count: float = math.inf,
    ) -> None:
        self.problem, self.cost, self.reserved_call_count = problem, cost, reserved_call_count
        self.first_jacobian = first_jacobian
        self.max_stalled_matvec_count = max_stalled_matvec_count
        self.remaining_matvec_count = max_matvec_count
        self.is_monotone = True  # as far as the Jacobians of a nonlinear V show

    def generate_points(
        self, start: Point, scaling: Array, rtol: float, is_near: bool
    ) -> Iterator[tuple[Point, bool]]:
        """Yield a point after each step, and whether a better one is about to follow.

        `scaling` squared is the algorithm's step size for each entry. Krylov solves aim to reduce
        the residual by `rtol`. `is_near` is whether the active set of `start` may be nearly right.
        """
        asarray = self.problem.backend.asarray
        x, value = (to_numpy(a).astype(float, copy=False) for a in (start.x, start.operator_value))
        with contextlib.suppress(BudgetExhaustedError):
            for proposal in self._generate_proposals(x, value, scaling, rtol, is_near):
                new_value = proposal.operator_value
                new_value = None if new_value is None else asarray(new_value)
                new_x, prox_input, step_size = map(asarray, proposal[:3])
                point = Point(new_x, prox_input, step_size, math.inf, new_value)
                yield point, proposal.is_provisional

    def _generate_proposals(
        self, x: Array, operator_value: Array, scaling: Array, rtol: float, is_near: bool
    ) -> Iterator[Proposal]:
        source, prox_map = self.problem.source, build_prox_map(self.problem)
        affine, matrix, stall_limit = source.affine, self.cost.matrix, self.max_stalled_matvec_count
        if affine and matrix is None and stall_limit and is_matrix_free(affine.M):
            matrix = affine.M
        count_matvec = functools.partial(self._count_matvec, int(matrix is not None))

        def build_linear_model(J: Any, origin: Array, q: Array, scaling: Array) -> LinearModel:
            if stall_limit:
                return LinearModel(J, q, scaling, prox_map, count_matvec, origin)
            levels = self.cost.levels and find_hierarchy(J, self.cost.levels)
            if self.cost.levels and not levels:  # nothing is known about the cost of its factors
                raise BudgetExhaustedError
            return build_model(J, q, prox_map, count_matvec, origin, levels)

        if affine and matrix is not None and prox_map.bounds:
            q = to_numpy(affine.q).astype(float, copy=False)
            model = build_linear_model(matrix, None, q, scaling)
            start = prox_map.build_trial(x, operator_value, model.scaling)
            trials = solve_model(model, start, rtol, stall_limit, is_near)
            del start  # its vectors matter at a million unknowns
            yield from (prox_map.build_proposal(trial, model.scaling) for trial in trials)
            return
        jacobians = JacobianEvaluator(self.problem, self._evaluate_operator)

        def compute_jacobian(x: Array, operator_value: Array, scaling: Array) -> Any:
            if matrix is not None:
                return matrix
            if self.first_jacobian and np.array_equal(to_numpy(self.first_jacobian[0]), x):
                J = self.first_jacobian[1]
                if stall_limit or not is_matrix_free(J):
                    return J
            if stall_limit:
                assert prox_map.bounds
                return jacobians.build_operator(x, operator_value, scaling, prox_map.bounds)
            J = jacobians.compute_matrix(x, operator_value, scaling)
            if source.jacobian or has_finite_entries(J) or not np.ptp(scaling):
                return J
            # A flat row has a large factor, which may have lengthened its step until overflow.
            return jacobians.compute_matrix(x, operator_value, np.full(len(x), scaling.min()))

        is_expensive = matrix is None and not source.jacobian
        newton = JosephyNewton(
            prox_map,
            self._evaluate_operator,
            compute_jacobian,
            build_linear_model,
            is_expensive,
            stall_limit,
            is_near,
        )
        try:
            yield from newton.generate_proposals(x, operator_value, scaling)
        finally:
            self.is_monotone = newton.is_monotone

    def _evaluate_operator(self, x: Array) -> Array:
        if not self.problem.counter.has_budget(1 + self.reserved_call_count):
            raise BudgetExhaustedError
        return to_numpy(self.problem.evaluate(self.problem.backend.asarray(x))).astype(float)

    def _count_matvec(self, call_count: int) -> None:
        """A product with an affine operator's matrix is a call, wherever it is made."""
        counter = self.problem.counter
        self.remaining_matvec_count -= 1
        has_budget = counter.has_budget(call_count + self.reserved_call_count)
        if self.remaining_matvec_count < 0 or not has_budget:
            raise BudgetExhaustedError
        counter.add_calls(call_count)


def build_prox_map(problem: Problem) -> ProxMap:
    """Return the prox of an eager solve, on float64 NumPy vectors."""
    size, backend = problem.size, problem.backend
    if problem.bounds:
        lower, upper = (
            np.broadcast_to(to_numpy(bound).astype(float, copy=False), size)
            for bound in problem.bounds
        )
        return ProxMap(
            lambda x, _: np.minimum(np.maximum(x, lower), upper),
            (lower, upper),
            lambda: np.arange(size),
            0.0,
        )
    prox = problem.get_metric_prox(backend)

    def apply_prox(x: Array, step_sizes: Array) -> Array:
        return to_numpy(prox(backend.asarray(x), problem.to_metric(step_sizes))).astype(float)

    return ProxMap(apply_prox, None, lambda: problem.block_indices, problem.source.layout.eps)
