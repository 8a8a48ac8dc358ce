"""Compile the steps of a small JAX problem only once the run has proved long."""

from dataclasses import dataclass

from ..algorithms.anderson_peg import AndersonPEG
from ..problem import Problem
from ..protocols import Action, Start, Strategy
from .restarts import Decision, View, build_default_algorithm, propose_restart

MAX_DEFERRED_SIZE = 1000  # unknowns; larger problems are compiled from the start


@dataclass(frozen=True)
class DeferredCompilation(Strategy[Problem, None]):
    # Both taken and predicted. Compiling takes as long as thousands of small steps in NumPy.
    min_iterations: int = 300

    def init_state(self, problem: Problem, start: Start) -> None:
        return None

    def is_due(self, checkpoint: View, state: None) -> bool:
        algorithm = checkpoint.state.run.algorithm
        is_long = min(checkpoint.iterations, checkpoint.remaining_iterations) > self.min_iterations
        return is_long and isinstance(algorithm, AndersonPEG) and not algorithm.backend.is_compiled

    def propose_update(self, checkpoint: View, state: None) -> tuple[Decision, None]:
        problem = checkpoint.problem
        algorithm = build_default_algorithm(problem, problem.source.step_backend)
        update = propose_restart(
            checkpoint, Action.RESTART, checkpoint.candidate, algorithm=algorithm
        )
        return update, None
