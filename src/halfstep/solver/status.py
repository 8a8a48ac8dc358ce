"""Why a solve ends, as an enum and in words."""

from enum import IntEnum

from ..backend import Scalar


class Status(IntEnum):
    """Why a solve ended. Only CONVERGED comes with a certificate."""

    CONVERGED = 0
    MAX_ITERATIONS = 1
    MAX_CALLS = 2
    MAX_TIME = 3
    STALLED = 4
    DIVERGED = 5
    NON_FINITE = 6
    CALLBACK = 7
    INTERRUPTED = 8
    INFEASIBLE = 9

    def __str__(self) -> str:
        return self.name.lower()


_RESUME = "continue with warm_start=result"
_MESSAGES = {
    Status.CONVERGED: "The residual meets the tolerance.",
    Status.MAX_ITERATIONS: f"Reached the iteration limit. Raise max_iterations, or {_RESUME}.",
    Status.MAX_CALLS: f"Reached the limit on operator calls. Raise max_calls, or {_RESUME}.",
    Status.MAX_TIME: f"Reached the time limit. Raise max_time, or {_RESUME}.",
    Status.STALLED: (
        "The residual stopped falling. The problem may have no solution, or be badly scaled or "
        "not monotone: check the operator's signs, rescale the variables, or try another start."
    ),
    Status.DIVERGED: (
        "The iterates diverged. Check that a solution exists and that the operator's signs are "
        "right (a maximizer's gradient is negated), or bound the domain."
    ),
    Status.NON_FINITE: (
        "The operator returned NaN or infinity. Restrict the domain to where it is defined, and "
        "start from a point where it is finite."
    ),
    Status.CALLBACK: f"Stopped by the callback. To resume, {_RESUME}.",
    Status.INTERRUPTED: f"Interrupted. To resume, {_RESUME}.",
    Status.INFEASIBLE: (
        "No point satisfies the domain and the constraints together (for a complementarity "
        "problem: no x >= 0 has Mx + q >= 0). Check their bounds and signs."
    ),
}


class Reason(IntEnum):
    """A `Status`, or a more specific cause of one: the last digit is the status."""

    RUNNING = -1
    CONVERGED = Status.CONVERGED
    MAX_ITERATIONS = Status.MAX_ITERATIONS
    MAX_CALLS = Status.MAX_CALLS
    MAX_TIME = Status.MAX_TIME
    NO_PROGRESS = Status.STALLED
    DIVERGED = Status.DIVERGED
    NON_FINITE = Status.NON_FINITE
    CALLBACK = Status.CALLBACK
    INTERRUPTED = Status.INTERRUPTED
    INFEASIBLE = Status.INFEASIBLE
    ROUNDING_ERROR = 10 + Status.STALLED
    STEP_TOO_SHORT = 20 + Status.STALLED
    INACCURATE = 30 + Status.STALLED
    NEGATIVE_CURVATURE = 40 + Status.STALLED
    UNDERFLOW = 10 + Status.DIVERGED


# A strategy with `can_recover` may restart a run that is about to end for one of these.
RECOVERABLE_REASONS = frozenset(
    reason
    for reason in Reason
    if reason >= 0 and reason % 10 in (Status.STALLED, Status.DIVERGED, Status.NON_FINITE)
)

_SPECIFIC_MESSAGES = {
    Reason.ROUNDING_ERROR: (
        "Rounding error keeps the residual from falling further. Raise tol or atol, compute in "
        "float64, or set x_scale to the size below which x counts as zero."
    ),
    Reason.INACCURATE: (
        "The residual is small, but the estimated error of x is too large and cannot be reduced. "
        "The problem is too ill-conditioned for this precision, or has no solution."
    ),
    Reason.STEP_TOO_SHORT: "The steps are too short to move x. Raise step_size, or omit it.",
    Reason.NEGATIVE_CURVATURE: (
        "x is stationary, but fails the second-order conditions: it is a maximum or a saddle "
        "point of an objective. Check the signs, bound the domain, or try another start. Only "
        "method='auto' moves on from such a point."
    ),
    Reason.UNDERFLOW: (
        "The operator tends to zero without reaching it, until it underflows. Check that a "
        "solution exists, or bound the domain."
    ),
}


def get_status(reason: Scalar) -> Scalar:
    return reason % 10


def get_message(reason: Reason) -> str:
    return _SPECIFIC_MESSAGES.get(reason) or _MESSAGES[Status(get_status(reason))]
