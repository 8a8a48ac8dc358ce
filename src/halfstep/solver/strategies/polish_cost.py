"""Estimate what Newton steps would cost, once the structure or the rate suggests them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...backend import Array
from ...linalg.matrices import has_zero_diagonal
from ...linalg.multigrid import is_elliptic
from ..newton.costs import NewtonCost, estimate_newton_cost, get_explicit_jacobian
from ..newton.jacobian import MAX_DENSE_SIZE
from ..problem import Problem
from ..protocols import Start, Strategy, Update
from .device_newton import DeviceNewtonState
from .restarts import Decision, View, has_budget

FIRST_ITERATION = 16  # earlier steps show too little of the rate


class PolishCost(NamedTuple):
    step_count: float = math.nan  # that cost as much as polishing by factorizations
    is_krylov_cheaper: bool = False
    newton: NewtonCost | None = None
    starts_immediately: bool = False  # whether Newton steps precede the first-order ones
    first_jacobian: tuple[Array, Any] | None = None  # x and the `jacobian=` that was analyzed
    is_small_dense: bool = False  # whether even a failed attempt, of many factorizations, is short


@dataclass(frozen=True)
class PolishCostEstimation(Strategy[Problem, PolishCost]):
    """First-order steps are slow on a saddle-point or an elliptic matrix, whatever they show."""

    label = "Cost estimate for Newton's method"

    factorization_count: int = 12  # in a typical polish
    jacobian_count: int = 2  # likewise; Broyden updates replace the others
    # What a small problem's step takes beyond the cost model's estimate, which is for a matrix
    # on a box: the interpreter's time in a user's function, and in the prox of any other set.
    function_seconds: float = 2e-5
    prox_seconds: float = 1e-4
    # Analyzing a matrix with more rows than this takes as long as this many steps.
    max_small_size: int = 150
    analysis_step_count: int = 32
    detection_step_count: int = 128  # likewise, for finding and coloring a large function's pattern
    # Steps that cost as much as one factorization, up to which it counts as cheap.
    max_cheap_step_count: int = 1000
    # Up to this many steps or seconds for a factorization, Krylov solves cannot save much.
    max_direct_step_count: int = 25
    max_direct_seconds: float = 0.005

    def init_state(self, problem: Problem, start: Start) -> PolishCost:
        return PolishCost()

    def is_due(self, checkpoint: View, state: PolishCost) -> bool:
        problem, iterations = checkpoint.problem, checkpoint.iterations
        # A problem is copied from an accelerator only after Newton's method has failed there.
        device_state = checkpoint.get_strategy_state(DeviceNewtonState)
        if (device_state and not device_state.has_failed) or not has_budget(checkpoint):
            return False
        if state.newton:  # the run has outlasted its multigrid attempt
            return bool(state.newton.levels and iterations)
        if not iterations:
            affine, is_small = problem.source.affine, problem.size <= self.max_small_size
            has_matrix = (is_small or not affine.is_dense) if affine else problem.source.jacobian
            is_analyzed = has_matrix and problem.bounds and not problem.backend.is_accelerator
            return bool(checkpoint.options.starts_with_newton or is_analyzed)
        step_count = min(iterations, checkpoint.remaining_iterations / 3)
        is_small = problem.size <= self.max_small_size and iterations >= FIRST_ITERATION
        source = problem.source
        is_stated = source.affine or source.jacobian or source.sparsity.pattern is not None
        needs_detection = not is_stated and problem.size > MAX_DENSE_SIZE
        min_step_count = self.detection_step_count if needs_detection else self.analysis_step_count
        return bool(is_small or step_count >= min_step_count)

    def propose_update(self, checkpoint: View, state: PolishCost) -> tuple[Decision, PolishCost]:
        problem, x = checkpoint.problem, checkpoint.candidate.x
        J, is_requested = get_explicit_jacobian(problem, x), checkpoint.options.starts_with_newton
        is_start = not checkpoint.iterations
        is_stiff = is_start and is_elliptic(J)
        if is_start and not (is_requested or is_stiff or has_zero_diagonal(J)):
            return Update(), state
        cost = estimate_newton_cost(problem, x, J, may_use_multigrid=state.newton is None)
        factorization = cost.factorization_step_count
        is_cheap = cost.is_sparse or problem.size <= self.max_small_size
        is_cheap &= factorization <= self.max_cheap_step_count
        is_expensive = factorization > self.max_direct_step_count
        prefers_factors = (cost.is_saddle and is_cheap) or (is_stiff and not is_expensive)
        is_expensive &= cost.factorization_seconds > self.max_direct_seconds and not prefers_factors
        is_krylov_cheaper = bool(cost.has_cheap_matvec and problem.bounds and is_expensive)
        is_immediate = bool(cost.levels) or prefers_factors
        is_immediate |= is_requested and (is_krylov_cheaper or factorization < math.inf)
        is_small_dense = cost.factorization_seconds <= self.max_direct_seconds
        is_small_dense &= not cost.is_sparse
        if is_small_dense:
            factorization = self._correct_step_count(problem, cost)
        jacobian_call_count = self.jacobian_count * cost.jacobian_call_count
        return Update(), PolishCost(
            jacobian_call_count + self.factorization_count * factorization,
            is_krylov_cheaper,
            cost,
            is_immediate,
            (x, J) if is_immediate and J is not None else None,
            is_small_dense,
        )

    def _correct_step_count(self, problem: Problem, cost: NewtonCost) -> float:
        """Return the number of steps of a small problem that take as long as a factorization."""
        step_seconds = cost.factorization_seconds / cost.factorization_step_count
        step_seconds += self.function_seconds if cost.jacobian_call_count else 0
        step_seconds += 0 if problem.bounds else self.prox_seconds
        return cost.factorization_seconds / step_seconds
