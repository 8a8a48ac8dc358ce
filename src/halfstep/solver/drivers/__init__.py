"""The two drivers. They apply the limits and keep the history; the controller decides the rest.

Decisions are made only at checkpoints, which do not depend on the clock. Timeouts and callbacks
merely end a chunk early, so a solve takes the same path on every run.
"""

from ..controller import Controller
from ..options import Options
from ..protocols import BaseProblem, Subproblem
from .eager import MAX_CHUNKED_SIZE, run_eager
from .outcome import Outcome
from .traced import TRACED_FIRST_CHECKPOINT, run_traced

__all__ = [
    "MAX_CHUNKED_SIZE",
    "TRACED_FIRST_CHECKPOINT",
    "Outcome",
    "run_eager",
    "run_solver",
    "run_traced",
]


def run_solver[P: BaseProblem, C](
    controller: Controller[P, C],
    problem: P,
    subproblem: Subproblem[P],
    options: Options,
    memory_footprint: int = 1,
) -> Outcome[P, C]:
    """Run a solve with the driver that suits the problem's backend."""
    if problem.backend.is_compiled:
        return run_traced(controller, problem, subproblem, options, memory_footprint)
    return run_eager(controller, problem, subproblem, options)
