"""Choose better steps for finite-difference gradients, when their error prevents success."""

from dataclasses import dataclass

from ..problem import Problem
from ..protocols import Action, Start, Strategy, Update
from .restarts import Decision, View, has_budget, propose_restart


@dataclass(frozen=True)
class DifferenceRefinement(Strategy[Problem, int]):
    """Its state is the iteration of the latest test that it has acted on."""

    label = "Finite-difference refinement"
    can_recover = True

    def init_state(self, problem: Problem, start: Start) -> int:
        return -1

    def is_due(self, checkpoint: View, state: int) -> bool:
        criterion_state = checkpoint.state.criterion_state
        is_new = criterion_state.schedule.iteration > state
        return bool(is_new and criterion_state.difference_goal > 0 and has_budget(checkpoint))

    def propose_update(self, checkpoint: View, state: int) -> tuple[Decision, int]:
        source, criterion_state = checkpoint.problem.source, checkpoint.state.criterion_state
        point, goal = checkpoint.state.certificate.point, criterion_state.difference_goal
        if not source.operator.refine_difference_steps(point.x, goal, *source.args):
            return Update(), criterion_state.schedule.iteration
        point = point._replace(operator_value=None)
        update = propose_restart(checkpoint, Action.RESTART_RESCALED, point)
        return update, criterion_state.schedule.iteration
