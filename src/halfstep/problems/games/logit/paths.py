"""Logit equilibria of general games: the first one on the path from an infinite temperature."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from ....backend import NUMPY_BACKEND
from ....solver.algorithms.continuation import Homotopy, PathFollowing
from ....solver.controller import Controller
from ....solver.drivers import Outcome, run_eager
from ....solver.options import Options
from ....solver.protocols import Action, Checkpoint, Start, Strategy, Update
from ....solver.stall import StallDetector
from ....solver.status import Reason
from ..scheduled import CertifiableProblem, ScheduledCriterion

# Tighter than a search for any equilibrium needs, because a jump would end on another branch.
PATH_FOLLOWING = PathFollowing(
    NUMPY_BACKEND,
    corrector_tolerance=0.01,
    max_correction_norm=0.2,
    max_step_length=1.0,
    min_step_length=1e-7,
    bifurcation_step_length=0.01,
)


class MonitorState(NamedTuple):
    retry_count: int = 0
    has_ended: bool = False  # at the previous checkpoint


@dataclass(frozen=True)
class PathMonitor(Strategy[CertifiableProblem, MonitorState]):
    """Retraces a lost path with shorter steps. Ends a solve that Newton's method cannot finish."""

    max_retry_count: int = 3
    step_reduction: float = 5.0

    def init_state(self, problem: CertifiableProblem, start: Start) -> MonitorState:
        return MonitorState()

    def is_due(self, checkpoint: Checkpoint[CertifiableProblem, Any], state: MonitorState) -> bool:
        run = checkpoint.state.run
        if (path := run.state.inner) is None:
            return False
        first_parameter = cast(Homotopy[Any], run.subproblem).get_start_point()[-1]
        is_lost = path.base_point[-1] < first_parameter or PATH_FOLLOWING.is_stuck(path)
        return bool(is_lost or path.has_ended)

    def propose_update(
        self, checkpoint: Checkpoint[CertifiableProblem, Any], state: MonitorState
    ) -> tuple[Update[CertifiableProblem, Any], MonitorState]:
        run = checkpoint.state.run
        if run.state.inner.has_ended:
            action = Action.TERMINATE if state.has_ended else Action.CONTINUE
            return Update(action, Reason.ROUNDING_ERROR), state._replace(has_ended=True)
        if state.retry_count == self.max_retry_count:
            return Update(Action.TERMINATE, Reason.NO_PROGRESS), state
        algorithm = cast(PathFollowing, run.algorithm)
        algorithm = replace(
            algorithm,
            corrector_tolerance=algorithm.corrector_tolerance / self.step_reduction,
            max_step_length=algorithm.max_step_length / self.step_reduction,
        )
        update: Update[CertifiableProblem, Any] = Update(
            Action.RESTART,
            point=checkpoint.candidate,
            step_size=algorithm.max_step_length,
            algorithm=algorithm,
        )
        return update, MonitorState(state.retry_count + 1)


def follow_logit_path(
    problem: CertifiableProblem, path: Homotopy[Any], options: Options, has_start: bool
) -> Outcome[Any, Any]:
    """A start is returned if it passes the test. It never selects the branch."""
    criterion = ScheduledCriterion[CertifiableProblem](tests_start=has_start)
    controller = Controller(PATH_FOLLOWING, criterion, (PathMonitor(),), StallDetector(None))
    return run_eager(controller, problem, path, options)
