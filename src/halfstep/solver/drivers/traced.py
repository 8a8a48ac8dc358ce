"""The driver that runs a solve as one compiled loop, for `jax.jit` and `jax.vmap`."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ...backend import Scalar
from ..controller import Controller
from ..counter import CallCounter
from ..options import Options
from ..protocols import BaseProblem, SolverState, Subproblem
from ..result import History
from ..status import Reason
from .limits import get_limit_reason
from .outcome import Outcome

TRACED_HISTORY_ROWS = 16
TRACED_FIRST_CHECKPOINT = 64  # after iteration 0; a batch runs a checkpoint's work for all members
TRACED_NO_LIMIT = 2**30  # can be doubled in 32 bits


def run_traced[P: BaseProblem, C](
    controller: Controller[P, C],
    problem: P,
    subproblem: Subproblem[P],
    options: Options,
    memory_footprint: int = 1,
) -> Outcome[P, C]:
    """Run a solve as one compiled program. `memory_footprint` is in numbers for each member."""
    if names := options.list_eager_options():
        raise ValueError(
            f"{' and '.join(names)} cannot be used under jax.jit or jax.vmap, or on sharded "
            "arrays, where no Python runs during the solve; max_iterations and max_calls can"
        )
    options = replace(
        options,
        max_iterations=int(min(options.max_iterations, TRACED_NO_LIMIT)),
        max_calls=int(min(options.max_calls, TRACED_NO_LIMIT)),
    )
    static = controller, memory_footprint
    return problem.backend.run_compiled(_run_batch, static, problem, subproblem, options)


def _run_batch[P: BaseProblem, C](
    static: tuple[Controller[P, C], int], problem: P, subproblem: Subproblem[P], options: Options
) -> Outcome[P, C]:
    run_member = problem.backend.map_in_chunks(partial(_run_member, static[0]), static[1])
    return run_member(problem, subproblem, options)


class _TracedLoopState[P, C](NamedTuple):
    state: SolverState[P, C]
    history: History
    next_checkpoint: Scalar = 0
    row_index: Scalar = 0


def _run_member[P: BaseProblem, C](
    controller: Controller[P, C], problem: P, subproblem: Subproblem[P], options: Options
) -> Outcome[P, C]:
    problem = replace(problem, counter=CallCounter(options.max_calls))
    backend, counter, xp = problem.backend, problem.counter, problem.backend.xp

    def run_chunk(loop: _TracedLoopState[P, C]) -> _TracedLoopState[P, C]:
        state, history, checkpoint, row_index = loop
        if any(strategy.can_restart for strategy in controller.strategies):
            restarted = controller.initialize_run(problem, state.run)
            run = backend.select(state.run.is_initialized, state.run, restarted)
            state = state._replace(run=run)
        _, end = get_limit_reason(controller, problem, state, options)
        advanced = controller.advance(
            problem, state, xp.minimum(end, checkpoint), state.run.algorithm.stride
        )
        state = advanced._replace(
            reason=backend.select(
                loop.state.reason == Reason.RUNNING, advanced.reason, state.reason
            )
        )
        is_scheduled = state.run.state.iterations >= checkpoint
        state = state._replace(reason=get_limit_reason(controller, problem, state, options)[0])
        estimate = controller.criterion.estimate_residual(problem, state)
        state = controller.process_checkpoint(problem, state, options)

        # The rows that a run never reaches repeat its last.
        iterations, is_running = state.run.state.iterations, state.reason == Reason.RUNNING
        residual = backend.select(is_running, estimate, state.certificate.residual)
        is_open = xp.arange(TRACED_HISTORY_ROWS) >= xp.minimum(row_index, TRACED_HISTORY_ROWS - 1)
        history = backend.select(is_open, History(iterations, counter.calls, residual), history)
        later = xp.maximum(2 * xp.minimum(iterations, TRACED_NO_LIMIT - 1), TRACED_FIRST_CHECKPOINT)
        schedule = backend.select(is_scheduled, (later, row_index + 1), (checkpoint, row_index))
        return _TracedLoopState(state, history, *schedule)

    def is_running(loop: _TracedLoopState[P, C]) -> Scalar:
        return (loop.state.reason == Reason.RUNNING) | (loop.row_index == 0)

    state = controller.init_state(problem, subproblem, options)
    state = controller.evaluate_start(problem, state, options)
    state = state._replace(run=controller.initialize_run(problem, state.run))
    history = History(*(xp.full(TRACED_HISTORY_ROWS, value) for value in (0, 0, math.nan)))
    loop = counter.while_loop(backend, is_running, run_chunk, _TracedLoopState(state, history))
    run = loop.state.run
    run = run._replace(state=run.state._replace(inner=None), initial_step_size=run.get_step_size())
    return Outcome(loop.state._replace(run=run), loop.history)
