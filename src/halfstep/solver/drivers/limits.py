"""The limits on iterations, calls and time, which both drivers apply between chunks."""

import math

from ...backend import Scalar
from ..controller import Controller
from ..options import Options
from ..protocols import BaseProblem, SolverState
from ..status import Reason
from ..termination import select_reason


def get_limit_reason[P: BaseProblem, C](
    controller: Controller[P, C], problem: P, state: SolverState[P, C], options: Options
) -> tuple[Scalar, Scalar]:
    """Return the reason to end here, if any, and the last iteration that the limits allow."""
    backend, counter, iterations = problem.backend, problem.counter, state.run.state.iterations
    call_count = counter.remaining_calls - controller.criterion.get_reserved_call_count(options)
    is_unlimited = not backend.is_compiled and call_count == math.inf
    step_count = call_count if is_unlimited else call_count // state.run.algorithm.calls_per_step
    conditions = {
        Reason.MAX_ITERATIONS: iterations >= options.max_iterations,
        Reason.MAX_CALLS: step_count < 1,
        Reason.MAX_TIME: counter.remaining_seconds <= 0,
    }
    reason = select_reason(backend, Reason.RUNNING, conditions)
    reason = backend.select(state.reason == Reason.RUNNING, reason, state.reason)
    return reason, backend.minimum(options.max_iterations, iterations + step_count)
