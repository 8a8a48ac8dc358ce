"""The one policy: what happens between the chunks of any solve, eager or under `jax.jit`.

Its methods are pure apart from the call counter, and keep to the rules of `Backend`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..backend import Backend, Scalar
from .loop import (
    NO_TARGET,
    Algorithm,
    AlgorithmState,
    Chunk,
    Point,
    advance,
    compute_candidate,
    init_algorithm,
)
from .options import Options
from .protocols import (
    Action,
    BaseProblem,
    Checkpoint,
    Run,
    SolverState,
    Strategy,
    Subproblem,
    TerminationCriterion,
    Update,
)
from .stall import Improvement, StallDetector, StallState
from .status import RECOVERABLE_REASONS, Reason
from .termination import Certificate, select_reason

# Receives the criterion or strategy that has acted, and its certificate or update.
type Observer = Callable[[object, Certificate | Update[Any, Any]], None]


@dataclass(frozen=True)
class Controller[P: BaseProblem, C]:
    algorithm: Algorithm[Any, Any]  # of the first run
    criterion: TerminationCriterion[P, C]
    strategies: tuple[Strategy[P, Any], ...] = ()  # in order; a restart skips the later ones
    stall_detector: StallDetector = StallDetector()  # noqa: RUF009

    def init_state(
        self, problem: P, subproblem: Subproblem[P], options: Options
    ) -> SolverState[P, C]:
        """Return the state before the first operator call."""
        point, criterion_state = self.criterion.init_state(problem, options)
        iteration_state = AlgorithmState(0, 0, subproblem.to_subproblem(point), 0.0, 0, None)
        run = Run(self.algorithm, subproblem, iteration_state, math.nan)
        certificate = Certificate(point)
        return SolverState(run, certificate, criterion_state, (), StallState(), math.inf, NO_TARGET)

    def evaluate_start(
        self, problem: P, state: SolverState[P, C], options: Options
    ) -> SolverState[P, C]:
        checkpoint = Checkpoint(problem, options, self.criterion, state, state.certificate.point)
        start, criterion_state = self.criterion.evaluate_start(checkpoint, state.criterion_state)
        best = state.run.subproblem.to_subproblem(start.point)
        return state._replace(
            run=state.run._replace(
                state=state.run.state._replace(best=best),
                initial_step_size=state.run.subproblem.select_step_size(start.step_size),
            ),
            certificate=Certificate(start.point),
            criterion_state=criterion_state,
            strategy_states=tuple(s.init_state(problem, start) for s in self.strategies),
            divergence_threshold=start.divergence_threshold,
            reason=start.reason,
        )

    def initialize_run(self, problem: P, run: Run[P]) -> Run[P]:
        """Return the run with the algorithm's first state, which continues the iteration count."""
        algorithm, previous, calls = run.algorithm, run.state, problem.counter.calls
        functions = run.subproblem.get_functions(problem, algorithm)
        state = algorithm.backend.run_compiled(
            init_algorithm, algorithm, functions, previous.best, run.initial_step_size
        )
        state = _read_scalars(problem, algorithm.backend, state)
        problem.counter.calls = calls + state.calls
        state = state._replace(
            iterations=state.iterations + previous.iterations,
            non_finite_count=state.non_finite_count + previous.non_finite_count,
        )
        return Run(algorithm, run.subproblem, state, run.initial_step_size, True)

    def advance(
        self, problem: P, state: SolverState[P, C], end_iteration: Scalar, stride: int
    ) -> SolverState[P, C]:
        """Take steps up to `end_iteration`, the target residual or a failed step."""
        backend, run, calls = problem.backend, state.run, problem.counter.calls
        algorithm, subproblem, previous = run[:3]
        limit = state.divergence_threshold
        chunk = Chunk(
            end_iteration, state.target_residual / subproblem.residual_ratio, limit, stride
        )
        chunk = subproblem.adjust_chunk(problem, chunk, previous.iterations)
        functions = subproblem.get_functions(problem, algorithm)
        latest = algorithm.backend.run_compiled(advance, algorithm, functions, previous, chunk)
        latest = _read_scalars(problem, algorithm.backend, latest)
        # The algorithm's own count also covers the calls of a compiled loop.
        problem.counter.calls = calls + (latest.calls - previous.calls)
        estimate = latest.best.residual_estimate
        conditions = {
            Reason.NON_FINITE: estimate != estimate,
            Reason.RUNNING: latest.step_norm < limit,
            Reason.DIVERGED: latest.step_norm < math.inf,
        }
        reason = select_reason(backend, Reason.NON_FINITE, conditions)
        run = Run(algorithm, subproblem, latest, *run[3:])
        return SolverState(run, *state[1:-1], reason)

    def build_checkpoint(
        self, problem: P, state: SolverState[P, C], options: Options
    ) -> Checkpoint[P, C]:
        run = state.run
        point = run.state.best
        if run.state.inner is not None and _overrides_candidate(run.algorithm):
            functions = run.subproblem.get_functions(problem, run.algorithm)
            point = run.algorithm.backend.run_compiled(
                compute_candidate, run.algorithm, functions, run.state
            )
        candidate = run.subproblem.to_problem(problem, point)
        return Checkpoint(problem, options, self.criterion, state, candidate)

    def process_checkpoint(
        self,
        problem: P,
        state: SolverState[P, C],
        options: Options,
        observer: Observer | None = None,
    ) -> SolverState[P, C]:
        """Detect a stall, test the candidate if that is due, and apply the strategies."""
        backend, initial_reason = problem.backend, state.reason
        checkpoint = self._detect_stall(self.build_checkpoint(problem, state, options))
        checkpoint = self._test_candidate(checkpoint, observer)
        state = (
            self._apply_strategies(checkpoint, observer) if self.strategies else checkpoint.state
        )
        if not backend.is_compiled and state.reason != checkpoint.state.reason == Reason.RUNNING:
            checkpoint = checkpoint._replace(state=state)
            if state.certificate.reason != state.reason:  # a strategy has terminated the run
                state = self._test_candidate(checkpoint, observer).state
            elif state.reason in RECOVERABLE_REASONS:  # set by the test of a strategy's point
                state = self._apply_strategies(checkpoint, observer)
        # A run that ends for any reason at a satisfied point is a success.
        is_success = (state.reason != Reason.RUNNING) & state.certificate.is_satisfied
        state = SolverState(*state[:-1], backend.select(is_success, Reason.CONVERGED, state.reason))
        for index, strategy in enumerate(self.strategies):
            if strategy.can_reject and state.strategy_states:  # empty after an early Ctrl-C
                checkpoint = checkpoint._replace(state=state, candidate=state.certificate.point)
                state = self._verify_result(checkpoint, index, initial_reason, observer)
        return state

    def _verify_result(
        self, checkpoint: Checkpoint[P, C], index: int, reason: Scalar, observer: Observer | None
    ) -> SolverState[P, C]:
        """Let a strategy reject the point. It may restart unless `reason` is a limit."""
        backend, state = checkpoint.problem.backend, checkpoint.state
        strategy_state = state.strategy_states[index]
        is_due = checkpoint.is_final & self.strategies[index].is_due(checkpoint, strategy_state)
        if not (backend.is_compiled or is_due):
            return state
        reason = backend.select(_is_limit(reason), reason, Reason.RUNNING)
        checkpoint = checkpoint._replace(state=state._replace(reason=reason))
        updated, action = self._run_strategy(checkpoint, index, is_due, observer)
        rejection = state.certificate._replace(is_satisfied=False), updated.reason
        certificate, reason = backend.select(
            action == Action.CONTINUE, (state.certificate, state.reason), rejection
        )
        return updated._replace(certificate=certificate, reason=reason)

    def _detect_stall(self, checkpoint: Checkpoint[P, C]) -> Checkpoint[P, C]:
        problem, options, criterion, state, candidate = checkpoint[:5]
        backend, detector, counts = problem.backend, self.stall_detector, state.run.state
        measure = criterion.get_progress_measure(checkpoint, state.criterion_state)
        latest = Improvement(measure, counts.iterations, counts.non_finite_count)
        stall = detector.record_estimate(backend, state.stall, latest)
        reason = detector.get_reason(backend, stall, latest, options.has_limit)
        reason = backend.select(checkpoint.is_final, state.reason, reason)
        state = SolverState(*state[:4], stall, *state[5:7], reason)
        is_slow = detector.is_slow(stall, counts.iterations)
        return Checkpoint(problem, options, criterion, state, candidate, is_slow)

    def _test_candidate(
        self, checkpoint: Checkpoint[P, C], observer: Observer | None
    ) -> Checkpoint[P, C]:
        problem, options, criterion, state, candidate, is_slow, _ = checkpoint
        backend = problem.backend
        is_due = checkpoint.is_final | criterion.is_due(checkpoint, state.criterion_state)
        if backend.is_compiled or is_due:
            evaluation = problem.counter.run_if(
                backend,
                is_due,
                lambda: criterion.evaluate_point(checkpoint, candidate, state.criterion_state),
                (state.certificate._replace(reason=Reason.RUNNING), state.criterion_state),
            )
            if observer:
                observer(criterion, evaluation[0])
            state = _record_evaluation(problem, state, *evaluation)
            checkpoint = Checkpoint(problem, options, criterion, state, candidate, is_slow)

        target = criterion.get_target_residual(checkpoint, state.criterion_state)
        measure = criterion.get_progress_measure(checkpoint, state.criterion_state)
        remaining = state.stall.rate.predict_remaining_iterations(
            backend, checkpoint.iterations, measure, target
        )
        # A target that is already met would end every chunk before its first step.
        run = state.run
        is_met = target / run.subproblem.residual_ratio >= run.state.best.residual_estimate
        state = SolverState(*state[:6], backend.select(is_met, NO_TARGET, target), state.reason)
        return Checkpoint(problem, options, criterion, state, candidate, is_slow, remaining)

    def _apply_strategies(
        self, checkpoint: Checkpoint[P, C], observer: Observer | None
    ) -> SolverState[P, C]:
        backend, is_active = checkpoint.problem.backend, True
        for index, strategy in enumerate(self.strategies):
            if strategy.can_reject:
                continue
            state = checkpoint.state
            is_due = is_active & _is_applicable(strategy, state.reason)
            if backend.is_compiled or is_due:
                is_due &= strategy.is_due(checkpoint, state.strategy_states[index])
            if backend.is_compiled or is_due:
                state, action = self._run_strategy(checkpoint, index, is_due, observer)
                checkpoint = checkpoint._replace(state=state)
                is_active &= action == Action.CONTINUE
            if strategy.suspends_later_strategies(checkpoint):
                break
        return checkpoint.state

    def _run_strategy(
        self, checkpoint: Checkpoint[P, C], index: int, is_due: Scalar, observer: Observer | None
    ) -> tuple[SolverState[P, C], Scalar]:
        problem, state, strategy = checkpoint.problem, checkpoint.state, self.strategies[index]

        def run_strategy() -> tuple[SolverState[P, C], Scalar]:
            states = state.strategy_states
            update, strategy_state = strategy.propose_update(checkpoint, states[index])
            if observer:
                observer(strategy, update)
            states = (*states[:index], strategy_state, *states[index + 1 :])
            view = checkpoint._replace(state=state._replace(strategy_states=states))
            if strategy.can_reject and update.point is not None:
                view = view._replace(candidate=update.point)  # a rejected point is no fallback
            return self._apply_update(view, update), update.action

        if not problem.backend.is_compiled:
            return run_strategy()

        # The algorithm's inner state is large and unchanged, so the traced branch omits it.
        def run_branch() -> tuple[SolverState[P, C], Scalar]:
            updated, action = run_strategy()
            return _with_inner(updated, None), action

        default = _with_inner(state, None), Action.CONTINUE
        updated, action = problem.counter.run_if(problem.backend, is_due, run_branch, default)
        return _with_inner(updated, state.run.state.inner), action

    def _apply_update(
        self, checkpoint: Checkpoint[P, C], update: Update[P, C]
    ) -> SolverState[P, C]:
        problem, state = checkpoint.problem, checkpoint.add_iterations(update.iteration_count).state
        backend, action = problem.backend, update.action
        if update.evaluation:
            state = _record_evaluation(problem, state, *update.evaluation)
            if update.evaluation[0].reason == Reason.CONVERGED:
                return state
        if update.needs_checkpoint:
            is_acting = action != Action.CONTINUE
            target = backend.select(is_acting, math.inf, state.target_residual)
            state = state._replace(target_residual=target)
        if update.point is not None:
            restarted = self._restart(checkpoint._replace(state=state), update, update.point)
            state = backend.select(action >= Action.RESTART, restarted, state)
        reason = backend.select(action == Action.TERMINATE, update.reason, state.reason)
        return state._replace(reason=reason)

    def _restart(
        self, checkpoint: Checkpoint[P, C], update: Update[P, C], point: Point
    ) -> SolverState[P, C]:
        state, backend = checkpoint.state, checkpoint.problem.backend
        previous, subproblem = state.run, update.subproblem or state.run.subproblem
        inner = previous.state.inner if backend.is_compiled else None
        best = subproblem.to_subproblem(point)._replace(residual_estimate=point.residual_estimate)
        run = Run(
            update.algorithm or previous.algorithm,
            subproblem,
            previous.state._replace(best=best, step_norm=0.0, inner=inner),
            checkpoint.step_size if update.step_size is None else update.step_size,
        )
        stall = backend.select(
            update.action == Action.RESTART_RESCALED,
            state.stall.reset_after_rescaling(),
            state.stall.reset_after_restart(),
        )
        cold = StallState(cold_restart_iteration=checkpoint.iterations)
        return state._replace(
            run=run,
            criterion_state=self.criterion.record_restart(
                checkpoint, update.action, state.criterion_state
            ),
            stall=backend.select(update.action == Action.RESTART_COLD, cold, stall),
            reason=Reason.RUNNING,
        )


def _record_evaluation[P: BaseProblem, C](
    problem: P, state: SolverState[P, C], certificate: Certificate, criterion_state: C
) -> SolverState[P, C]:
    """A criterion's reason is more specific than the run's, unless a limit has ended the run."""
    is_kept = (certificate.reason == Reason.RUNNING) | _is_limit(state.reason)
    is_kept &= certificate.reason != Reason.CONVERGED
    reason = problem.backend.select(is_kept, state.reason, certificate.reason)
    return SolverState(state.run, certificate, criterion_state, *state[3:7], reason)


def _is_limit(reason: Scalar) -> Scalar:
    is_limit = (reason > Reason.CONVERGED) & (reason <= Reason.MAX_TIME)
    return is_limit | (reason == Reason.CALLBACK) | (reason == Reason.INTERRUPTED)


def _is_applicable(strategy: Strategy[Any, Any], reason: Scalar) -> Scalar:
    is_applicable = reason == Reason.RUNNING
    if strategy.can_recover:
        for recoverable in RECOVERABLE_REASONS:
            is_applicable |= reason == recoverable
    return is_applicable


def _overrides_candidate(algorithm: Algorithm[Any, Any]) -> bool:
    return type(algorithm).get_candidate is not Algorithm.get_candidate


def _with_inner[P, C](state: SolverState[P, C], inner: object) -> SolverState[P, C]:
    return state._replace(run=state.run._replace(state=state.run.state._replace(inner=inner)))


def _read_scalars[S](
    problem: BaseProblem, backend: Backend, state: AlgorithmState[S]
) -> AlgorithmState[S]:
    """After a chunk of an eager solve, turn the scalars of its `backend` into Python numbers."""
    if problem.backend.is_compiled or not backend.has_array_scalars:
        return state
    best = state.best
    estimate, step_norm, non_finite_count = (
        best.residual_estimate,
        state.step_norm,
        state.non_finite_count,
    )
    if backend.is_compiled:  # its step size goes back into compiled code, so it stays an array
        best = best._replace(residual_estimate=float(estimate))
    else:
        estimate, step_size, step_norm, non_finite_count = backend.read_scalars(
            estimate, best.step_size, step_norm, non_finite_count
        )
        best = best._replace(residual_estimate=estimate, step_size=step_size)
    return AlgorithmState(
        int(state.iterations),
        int(state.calls),
        best,
        float(step_norm),
        int(non_finite_count),
        state.inner,
    )
