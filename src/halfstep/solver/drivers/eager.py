"""The driver that runs in Python, with the deadline, callbacks, the log and Ctrl-C."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..controller import Controller
from ..interruption import InterruptMonitor, SolveInterrupted
from ..log import IterationLog
from ..loop import Point
from ..options import Options
from ..progress import progress_bar
from ..protocols import BaseProblem, Checkpoint, Subproblem
from ..result import Progress
from ..status import Reason
from ..termination import Certificate
from .limits import get_limit_reason
from .outcome import Outcome

CHUNK_SECONDS = 0.1  # the longest time between checks of the deadline and of Ctrl-C
# A chunk keeps its first state alive, so above this many unknowns it takes one step.
MAX_CHUNKED_SIZE = 2**16


def run_eager[P: BaseProblem, C](
    controller: Controller[P, C], problem: P, subproblem: Subproblem[P], options: Options
) -> Outcome[P, C]:
    """Run a solve from Python. Its chunks may be compiled."""
    # Trial points may overflow; the algorithms back off from that, and the status reports it.
    bar = progress_bar() if options.progress else contextlib.nullcontext()
    with np.errstate(all="ignore"), bar as report_progress:
        return _EagerDriver(controller, problem, subproblem, options, report_progress).run()


class _EagerDriver[P: BaseProblem, C]:
    def __init__(
        self,
        controller: Controller[P, C],
        problem: P,
        subproblem: Subproblem[P],
        options: Options,
        report_progress: Callable[[int, float, float], None] | None,
    ) -> None:
        self.controller, self.problem, self.options = controller, problem, options
        self.report_progress = report_progress
        self.state = controller.init_state(problem, subproblem, options)
        self.history: list[tuple[int, Any, float]] = []
        self.seconds_per_step = CHUNK_SECONDS
        self.strategy_step_count = 0
        self.log = IterationLog(problem.counter) if options.verbose else None
        self.strategy_point: Point | None = None  # the latest that a running strategy has reported
        self.monitor = InterruptMonitor(options.deadline, options.callback)

    def run(self) -> Outcome[P, C]:
        if self.log:
            self.log.write_header(self.controller.algorithm)
        try:
            with self.monitor.watch(self._build_progress):
                self._run_to_end()
        except SolveInterrupted as interruption:
            self._keep_strategy_steps()
            self._end_untested(interruption.reason)

        state, calls = self.state, self.problem.counter.calls
        iterations, residual = state.run.state.iterations, state.certificate.residual
        residual = self._estimate_residual() if math.isnan(residual) and iterations else residual
        history = [row for row in self.history if row[0] < iterations]
        if self.log:
            self.log.write_termination(Reason(state.reason), iterations)
        return Outcome(state, [*history, (iterations, calls, residual)])

    def _run_to_end(self) -> None:
        if self.options.setup_reason != Reason.RUNNING:
            raise SolveInterrupted(self.options.setup_reason)
        # Not an attribute: its reference to the driver would be a cycle.
        strategy_options = replace(self.options, report_step=self._report_step)
        try:
            self.state = self.controller.evaluate_start(self.problem, self.state, self.options)
            self._iterate(strategy_options)
        except KeyboardInterrupt:
            self._keep_strategy_steps()
            self.state = self.state._replace(reason=Reason.INTERRUPTED)
            try:
                self._process_checkpoint(strategy_options)
            except KeyboardInterrupt:  # a second Ctrl-C skips the final test
                self._end_untested(Reason.INTERRUPTED)

    def _keep_strategy_steps(self) -> None:
        """Make the point of an interrupted strategy the candidate, and count its steps."""
        if self.strategy_point is None:
            return
        run, point, self.strategy_point = self.state.run, self.strategy_point, None
        state = run.state._replace(
            iterations=run.state.iterations + self.strategy_step_count,
            best=run.subproblem.to_subproblem(point),
        )
        self.state = self.state._replace(run=run._replace(state=state).release_inner_state())

    def _end_untested(self, reason: Reason) -> None:
        view = self.controller.build_checkpoint(self.problem, self.state, self.options)
        self.state = self.state._replace(certificate=Certificate(view.candidate), reason=reason)

    def _iterate(self, strategy_options: Options) -> None:
        next_checkpoint = 0
        while True:
            reason, end = get_limit_reason(self.controller, self.problem, self.state, self.options)
            reason = Reason.CALLBACK if self.monitor.is_stop_requested else reason
            iterations = self.state.run.state.iterations
            if reason != Reason.RUNNING:
                self.state = self.state._replace(reason=reason)
            elif iterations < next_checkpoint and not self._is_target_met():
                self._advance(min(end, next_checkpoint))
                continue
            self._process_checkpoint(strategy_options)
            if self.state.reason != Reason.RUNNING:
                return
            if iterations >= next_checkpoint:
                next_checkpoint = self.state.run.algorithm.get_next_checkpoint(iterations)

    def _is_target_met(self) -> bool:
        run, target = self.state.run, self.state.target_residual
        return bool(run.state.best.residual_estimate <= target / run.subproblem.residual_ratio)

    def _estimate_residual(self) -> float:
        return float(self.controller.criterion.estimate_residual(self.problem, self.state))

    def _process_checkpoint(self, options: Options) -> None:
        controller, problem = self.controller, self.problem
        row = self.state.run.state.iterations, problem.counter.calls, self._estimate_residual()
        if not self.history or self.history[-1][0] < row[0]:
            self.history.append(row)
        if self.log:
            step_size = controller.build_checkpoint(problem, self.state, options).step_size
            self.log.write_checkpoint(row[0], row[2], float(step_size))
        observer = self.log.write_decision if self.log else None
        self.strategy_step_count = 0
        self.state = controller.process_checkpoint(problem, self.state, options, observer)
        self.strategy_point = None

    def _report_step(self, point: Point, residual: float) -> bool:
        """Record a strategy's own step as an iteration, and return whether the solve must end."""
        options, self.strategy_step_count = self.options, self.strategy_step_count + 1
        self.strategy_point = point._replace(residual_estimate=residual)
        iteration = self.state.run.state.iterations + self.strategy_step_count
        self.history.append((iteration, self.problem.counter.calls, residual))
        if self.log:
            self.log.write_newton_step(iteration, residual)
        if self.report_progress:
            self.report_progress(iteration, residual, self.state.target_residual)
        if options.callback:
            view = Checkpoint(self.problem, options, self.controller.criterion, self.state, point)
            view = view.add_iterations(self.strategy_step_count)
            self.monitor.call_back(self._build_progress(view, residual))
        return self.monitor.is_stop_requested or iteration >= options.max_iterations

    def _advance(self, end_iteration: int) -> None:
        controller, problem, options = self.controller, self.problem, self.options
        if not self.state.run.is_initialized:
            # This may cost calls, so the limits are checked again before the first step.
            self.state = self.state._replace(run=controller.initialize_run(problem, self.state.run))
            return
        algorithm, first = self.state.run.algorithm, self.state.run.state.iterations
        start_time, stride = time.perf_counter(), algorithm.stride
        seconds = min(CHUNK_SECONDS, options.deadline - start_time)
        step_count = max(1, int(seconds / self.seconds_per_step))
        size = getattr(self.state.run.state.best.x, "shape", (0,))[0]
        if chunk_length := algorithm.backend.chunk_length:
            # The target is tested where a chunk ends, so only a deadline may move that.
            step_count = chunk_length * min(max(1, first // (8 * chunk_length)), 8)
            affordable_count = (options.deadline - start_time) / self.seconds_per_step
            step_count = max(1, int(min(step_count, affordable_count)))
        is_large = size > MAX_CHUNKED_SIZE and not algorithm.backend.has_array_scalars
        if options.callback or is_large:
            step_count = 1
        if step_count > stride:
            step_count -= (first + step_count) % stride
        end_iteration = int(min(end_iteration, first + step_count))
        state = controller.advance(problem, self.state, end_iteration, stride)
        if state.reason != Reason.RUNNING and stride > 1:  # repeat it to find the failed step
            state = controller.advance(problem, self.state, end_iteration, 1)
        self.state, iterations = state, state.run.state.iterations
        if is_large and algorithm.is_restartable and self._is_target_met():
            # The termination test is next, and needs about as much memory as the steps.
            self.state = state._replace(run=state.run.release_inner_state())
        if iterations > first:
            elapsed = time.perf_counter() - start_time
            self.seconds_per_step = max(elapsed / (iterations - first), 1e-9)
        if self.report_progress:
            self.report_progress(iterations, self._estimate_residual(), state.target_residual)
        if options.callback and state.reason == Reason.RUNNING:
            self.monitor.call_back(self._build_progress())

    def _build_progress(
        self, view: Checkpoint[P, C] | None = None, residual: float | None = None
    ) -> Progress:
        """Return what the callback sees; by default, the candidate of the latest state."""
        view = view or self.controller.build_checkpoint(self.problem, self.state, self.options)
        residual = self._estimate_residual() if residual is None else residual
        x = self.controller.criterion.export_point(view)
        return Progress(x, residual, view.iterations, self.problem.counter.calls)
