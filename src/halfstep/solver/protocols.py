"""The interfaces between the controller and the parts that a kind of problem supplies."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple

from ..backend import Backend, Scalar, Tree, is_traced
from ..backend.nodes import PyTreeNode
from .counter import CallCounter
from .loop import Algorithm, AlgorithmState, Chunk, Point
from .options import Options
from .stall import StallState
from .status import Reason
from .termination import Certificate


@dataclass(frozen=True)
class BaseProblem(PyTreeNode, ABC):
    """What the controller needs from any problem."""

    backend: Backend = field(metadata={"static": True})  # of the work at checkpoints
    counter: CallCounter = field(metadata={"eager_only": True})


@dataclass(frozen=True)
class Subproblem[P](PyTreeNode, ABC):
    """The form of the problem that the algorithm iterates on, such as a rescaled one."""

    @property
    def residual_ratio(self) -> Scalar:
        """A residual of the problem over the corresponding residual of the subproblem."""
        return 1.0

    @abstractmethod
    def get_functions(self, problem: P, algorithm: Algorithm[Any, Any]) -> Any:
        """Return the `functions` argument of the algorithm."""

    def select_step_size(self, default: Scalar) -> Scalar:
        """Return the first run's step size. `default` is the one that the start suggests."""
        return default

    def adjust_chunk(self, problem: P, chunk: Chunk, iteration: Scalar) -> Chunk:
        """Return the chunk to run from `iteration`. It may end earlier than the given one."""
        return chunk

    def to_subproblem(self, point: Point) -> Point:
        return point

    def to_problem(self, problem: P, point: Point) -> Point:
        return point


class Start(NamedTuple):
    """The first point of a run, in the problem's terms, with its residual as the estimate."""

    point: Point
    step_size: Scalar = math.nan
    divergence_threshold: Scalar = math.inf
    reason: Scalar = Reason.RUNNING


class Run[P](NamedTuple):
    """An algorithm's iteration on a subproblem. A restart replaces the whole run."""

    algorithm: Algorithm[Any, Any]
    subproblem: Subproblem[P]
    state: AlgorithmState[Any]
    initial_step_size: Scalar
    # False until the run's first chunk. Until then `state.best` is its start, and an eager solve
    # holds no `state.inner`, which leaves that memory to the strategies.
    is_initialized: Scalar = False

    def release_inner_state(self) -> "Run[P]":
        """Return the run of an eager solve, to be initialized again from its best point."""
        state = self.state._replace(inner=None)
        return Run(self.algorithm, self.subproblem, state, self.get_step_size())

    def get_step_size(self) -> Scalar:
        if self.state.inner is None:
            return self.initial_step_size
        step_size = self.algorithm.get_step_size(self.state)
        if not is_traced(step_size):
            return float(step_size)
        return self.algorithm.backend.select(self.is_initialized, step_size, self.initial_step_size)


class SolverState[P, C](NamedTuple):
    """Everything that changes during a solve, except the call count."""

    run: Run[P]
    certificate: Certificate  # the latest
    criterion_state: C
    strategy_states: tuple[Any, ...]
    stall: StallState
    divergence_threshold: Scalar
    target_residual: Scalar  # the estimate at which a chunk ends before the next checkpoint
    reason: Scalar = Reason.RUNNING


class Checkpoint[P, C](NamedTuple):
    """A read-only view of a solve, for the criterion and the strategies."""

    problem: P
    options: Options
    criterion: "TerminationCriterion[P, C]"
    state: SolverState[P, C]
    candidate: Point  # in the problem's terms
    is_slow: Scalar = False
    remaining_iterations: Scalar = 0.0  # predicted; set for strategies only

    @property
    def iterations(self) -> Scalar:
        return self.state.run.state.iterations

    @property
    def is_final(self) -> Scalar:
        """Whether the solve ends here, unless a strategy recovers it."""
        return self.state.reason != Reason.RUNNING

    @property
    def step_size(self) -> Scalar:
        return self.state.run.get_step_size()

    def add_iterations(self, count: Scalar) -> "Checkpoint[P, C]":
        """Return the view after a strategy's own steps, which count as iterations."""
        run = self.state.run
        counts = run.state._replace(iterations=run.state.iterations + count)
        return self._replace(state=self.state._replace(run=run._replace(state=counts)))

    def get_strategy_state[T](self, state_type: type[T]) -> T | None:
        """Return the state of another strategy, or None if that strategy is not in use."""
        for state in self.state.strategy_states:
            if isinstance(state, state_type):
                return state
        return None


class TerminationCriterion[P, C](ABC):
    """Decides success, and when the test is worth its cost. Instances are hashable."""

    @abstractmethod
    def init_state(self, problem: P, options: Options) -> tuple[Point, C]:
        """Return the projected start and the first state, without an operator call."""

    @abstractmethod
    def evaluate_start(self, checkpoint: Checkpoint[P, C], state: C) -> tuple[Start, C]:
        """Measure `checkpoint.candidate`, the start. A checkpoint at iteration 0 follows."""

    @abstractmethod
    def is_due(self, checkpoint: Checkpoint[P, C], state: C) -> Scalar:
        """Return whether to test the candidate. At a final checkpoint it is always tested."""

    @abstractmethod
    def evaluate_point(
        self, checkpoint: Checkpoint[P, C], point: Point, state: C
    ) -> tuple[Certificate, C]:
        """Test a point. At a final checkpoint, return the certificate of the best one known."""

    @abstractmethod
    def get_target_residual(self, checkpoint: Checkpoint[P, C], state: C) -> Scalar:
        """Return the estimate at which to hold an additional checkpoint, or `NO_TARGET`."""

    @abstractmethod
    def export_point(self, checkpoint: Checkpoint[P, C]) -> Tree:
        """Return a copy of the candidate in the user's structure, for a callback."""

    def get_reserved_call_count(self, options: Options) -> Scalar:
        """Return the number of calls that the steps must leave for the final test."""
        return 1

    def estimate_residual(self, problem: P, state: SolverState[P, C]) -> Scalar:
        """Return the residual for the history, the log and callbacks, without an operator call."""
        run = state.run
        if run.state.inner is None:
            return run.state.best.residual_estimate * run.subproblem.residual_ratio
        return run.algorithm.get_residual_estimate(run.state) * run.subproblem.residual_ratio

    def get_progress_measure(self, checkpoint: Checkpoint[P, C], state: C) -> Scalar:
        """Return the quantity that the stall detector monitors."""
        return checkpoint.candidate.residual_estimate

    def record_restart(self, checkpoint: Checkpoint[P, C], action: "Action", state: C) -> C:
        """Return the state after a strategy has ended the run that `checkpoint` shows."""
        return state


class Action(IntEnum):
    CONTINUE = 0
    TERMINATE = 1
    RESTART = 2  # from `Update.point`
    RESTART_RESCALED = 3  # likewise, and earlier residual estimates are no longer comparable
    RESTART_COLD = 4  # likewise, and earlier progress no longer counts


class Update[P, C](NamedTuple):
    """A strategy's decision. Fields that are None keep their values.

    Under `jax.jit` the values may be traced, but which fields are None may not depend on them.
    """

    action: Scalar = Action.CONTINUE
    reason: Scalar = Reason.RUNNING  # for TERMINATE
    point: Point | None = None  # in the problem's terms; its estimate is in the subproblem's
    step_size: Scalar = None
    subproblem: Subproblem[P] | None = None
    algorithm: Algorithm[Any, Any] | None = None  # eager solves only
    # The latest value of `criterion.evaluate_point`, if the strategy called it. Eager only.
    evaluation: tuple[Certificate, C] | None = None
    needs_checkpoint: bool = False  # whether to hold a checkpoint before the next step
    iteration_count: Scalar = 0  # of the strategy's own steps, which count as iterations


class Strategy[P, T](ABC):
    """One kind of intervention at a checkpoint, with its own state. Instances are hashable."""

    label: ClassVar[str] = ""  # its name in the log; by default the words of the class name
    can_recover: ClassVar[bool] = False  # whether it also runs when the run is about to fail
    # Whether it runs only when the solve is about to end, with the certificate's point as the
    # candidate. Any action but CONTINUE then rejects that point.
    can_reject: ClassVar[bool] = False
    can_restart: ClassVar[bool] = True

    @abstractmethod
    def init_state(self, problem: P, start: Start) -> T: ...

    @abstractmethod
    def is_due(self, checkpoint: Checkpoint[P, Any], state: T) -> Scalar: ...

    @abstractmethod
    def propose_update(self, checkpoint: Checkpoint[P, Any], state: T) -> tuple[Update[P, Any], T]:
        """Return the decision and the strategy's next state."""

    def suspends_later_strategies(self, checkpoint: Checkpoint[P, Any]) -> bool:
        """Return whether to skip the strategies after this one, even if it is not due."""
        return False
