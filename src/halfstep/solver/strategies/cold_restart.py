"""Restart once from x0, by steps that ignore the residual, if V may not be monotone."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..algorithms.anderson_peg import AndersonPEG
from ..problem import Problem
from ..protocols import Action, Start, Strategy
from ..residual import CHECK_CALL_COUNT
from ..residual.start import estimate_start_scales
from ..status import Reason
from ..subproblems import ScaledProblem
from .newton_polish import NewtonPolishState
from .restarts import UNACCELERATED_STEP_COUNT, Decision, View, has_budget, propose_restart
from .sign_descent import SignDescent


class ColdRestartState(NamedTuple):
    start: Start
    is_used: bool = False


@dataclass(frozen=True)
class ColdRestart(Strategy[Problem, ColdRestartState]):
    """A step that reduces the residual can lead to where V vanishes or is undefined."""

    can_recover = True

    subproblem: ScaledProblem  # of the first run
    # Tests at which V's scale fell with the residual, while x moved away, before it is a pattern.
    min_fading_count: int = 3
    sign_descent: SignDescent = field(default_factory=SignDescent)

    def init_state(self, problem: Problem, start: Start) -> ColdRestartState:
        return ColdRestartState(start)

    def is_due(self, checkpoint: View, state: ColdRestartState) -> bool:
        problem, solver_state = checkpoint.problem, checkpoint.state
        if state.is_used or not checkpoint.iterations:
            return False
        if checkpoint.is_final:
            is_suspect = solver_state.reason not in (Reason.ROUNDING_ERROR, Reason.INACCURATE)
        elif solver_state.criterion_state.fading_count >= self.min_fading_count:
            start_norm = problem.norm(state.start.point.x)
            is_suspect = problem.norm(checkpoint.candidate.x) > 2 * start_norm
        else:
            polish = checkpoint.get_strategy_state(NewtonPolishState)
            is_suspect = polish is not None and not polish.is_monotone
        # On a box, polishing an affine operator does not depend on where it starts.
        return bool(
            is_suspect
            and not (problem.source.affine and problem.bounds)
            and isinstance(solver_state.run.algorithm, AndersonPEG)
            and has_budget(checkpoint, 2 * CHECK_CALL_COUNT)
        )

    def propose_update(
        self, checkpoint: View, state: ColdRestartState
    ) -> tuple[Decision, ColdRestartState]:
        algorithm = checkpoint.state.run.algorithm
        assert isinstance(algorithm, AndersonPEG)
        if point := self.sign_descent.find_sign_change(checkpoint, state.start.point):
            step_size = estimate_start_scales(checkpoint.problem, point, 0.0).step_size
        else:
            point, step_size = state.start.point, state.start.step_size
            algorithm = replace(algorithm, first_phase_length=UNACCELERATED_STEP_COUNT)
        update = propose_restart(
            checkpoint,
            Action.RESTART_COLD,
            point,
            subproblem=self.subproblem,
            algorithm=algorithm,
            step_size=step_size,
            needs_checkpoint=True,  # at which polishing is tried from the start
        )
        return update, state._replace(is_used=True)
