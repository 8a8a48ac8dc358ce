"""Switch a slow run to PDHG if V is bilinear, and back if that proves wrong."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from .. import bilinear
from ..loop import Algorithm, Point
from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from ..residual import measure_residual
from ..subproblems import ScaledProblem, UnscaledProblem
from .polish_cost import PolishCost
from .restarts import Decision, View, build_default_algorithm, has_budget, propose_restart


class Bilinearity(Enum):
    UNKNOWN = 0
    ASSUMED = 1
    REJECTED = 2


@dataclass(frozen=True)
class BilinearSubproblem(UnscaledProblem):
    """PDHG has its own diagonal preconditioner, so the variables are not rescaled."""

    functions: bilinear.BilinearProblem = field(metadata={"eager_only": True})

    def get_functions(self, problem: Problem, algorithm: Algorithm[Any, Any]) -> Any:
        return self.functions

    def to_problem(self, problem: Problem, point: Point) -> Point:
        """The operator value is assembled from two blocks, so it is V(x) only if V is bilinear."""
        return super().to_problem(problem, point)._replace(operator_value=None)


@dataclass(frozen=True)
class BilinearitySwitch(Strategy[Problem, Bilinearity]):
    label = "Test for a bilinear problem"

    min_remaining_iterations: int = 200  # a shorter run gains less than the detection costs
    # PDHG pays only if polishing costs more steps than this. For a function, each of its steps
    # costs two calls, so the bound is higher and the run must already be long.
    min_affine_polish_cost: int = 1600
    min_function_polish_cost: int = 5000
    min_function_iterations: int = 200

    def init_state(self, problem: Problem, start: Start) -> Bilinearity:
        return Bilinearity.UNKNOWN

    def is_due(self, checkpoint: View, state: Bilinearity) -> bool:
        if state is Bilinearity.REJECTED:
            return False
        if not checkpoint.remaining_iterations > self.min_remaining_iterations:
            return False
        polish = checkpoint.get_strategy_state(PolishCost)
        cost = polish.step_count if polish else 0.0
        if checkpoint.problem.source.affine:
            is_worthwhile = cost > self.min_affine_polish_cost
        else:
            is_long = checkpoint.iterations > self.min_function_iterations
            is_worthwhile = is_long and cost > self.min_function_polish_cost
        return bool(is_worthwhile and has_budget(checkpoint, bilinear.MAX_CALL_COUNT))

    def propose_update(self, checkpoint: View, state: Bilinearity) -> tuple[Decision, Bilinearity]:
        problem = checkpoint.problem
        point = measure_residual(problem, checkpoint.candidate).point
        if state is Bilinearity.ASSUMED:
            assembled = UnscaledProblem().to_problem(problem, checkpoint.state.run.state.best)
            if bilinear.verify_operator_value(problem, assembled, point.operator_value):
                return Update(), state
            fields: dict[str, Any] = {
                "algorithm": build_default_algorithm(problem, problem.source.step_backend),
                "subproblem": ScaledProblem(),
            }
            return propose_restart(
                checkpoint, Action.RESTART, point, **fields
            ), Bilinearity.REJECTED
        if not (detection := bilinear.detect_bilinearity(problem, point)):
            return Update(), Bilinearity.REJECTED
        algorithm, functions, step_size = detection
        subproblem = BilinearSubproblem(functions)
        fields = {"algorithm": algorithm, "subproblem": subproblem, "step_size": step_size}
        return propose_restart(checkpoint, Action.RESTART, point, **fields), Bilinearity.ASSUMED
