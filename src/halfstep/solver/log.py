"""The iteration log of `verbose=True`: one line for each checkpoint and each decision."""

import logging
import math
import re
from typing import Any

from .counter import CallCounter
from .loop import Algorithm
from .protocols import Action, Strategy, Update
from .status import Reason, Status, get_status
from .termination import Certificate

LOGGER = logging.getLogger("halfstep")

_ACTION_DESCRIPTIONS = {
    Action.CONTINUE: "no change",
    Action.TERMINATE: "stop",
    Action.RESTART: "restart",
    Action.RESTART_RESCALED: "restart with new scaling",
    Action.RESTART_COLD: "restart with new state",
}


class IterationLog:
    """Writes the log of one solve."""

    def __init__(self, counter: CallCounter) -> None:
        self._counter = counter
        self._logged_calls = counter.calls  # at the latest row or decision

    def write_header(self, algorithm: Algorithm[Any, Any]) -> None:
        self._write_line(f"method: {_get_label(algorithm)}")
        self._write_columns("iteration", "calls", "residual", "step size")

    def write_checkpoint(self, iteration: int, residual: float, step_size: float) -> None:
        """Write a row. An algorithm that has no step size yet, or at all, reports NaN or 0."""
        self._write_row(iteration, residual, f"{step_size:.2e}" if step_size > 0 else "-")

    def write_newton_step(self, iteration: int, residual: float) -> None:
        self._write_row(iteration, residual, "Newton")

    def write_decision(self, source: object, decision: Certificate | Update[Any, Any]) -> None:
        """Write the outcome of the termination criterion or of a strategy."""
        if isinstance(decision, Certificate):
            self._write_indented(f"Termination test {_describe_certificate(decision)}")
            return
        assert isinstance(source, Strategy)
        label = _get_label(source)
        if decision.evaluation:
            certificate = decision.evaluation[0]
            self._write_indented(f"{label}: termination test {_describe_certificate(certificate)}")
        if decision.action != Action.CONTINUE:
            text = _ACTION_DESCRIPTIONS[Action(decision.action)]
            text += f", using {_get_label(decision.algorithm)}" if decision.algorithm else ""
            self._write_indented(f"{label}: {'failed, ' if source.can_reject else ''}{text}")
        elif source.can_reject:
            self._write_indented(f"{label}: passed")
        elif self._counter.calls != self._logged_calls:  # otherwise it only updated its own state
            self._write_indented(f"{label}: {_ACTION_DESCRIPTIONS[Action.CONTINUE]}")

    def write_termination(self, reason: Reason, iteration: int) -> None:
        status, calls = Status(get_status(reason)), round(self._counter.calls)
        self._write_line(f"{status} after {iteration} iterations and {calls} calls")

    def _write_row(self, iteration: int, residual: float, step_size: str) -> None:
        is_measured = iteration > 0 or residual != math.inf
        residual_text = f"{residual:.2e}" if is_measured else "-"
        self._write_columns(iteration, round(self._counter.calls), residual_text, step_size)

    def _write_columns(self, *cells: int | str) -> None:
        self._write_line("{:>9} {:>9} {:>10} {:>10}".format(*cells))

    def _write_indented(self, text: str) -> None:
        self._write_line(f"{'':>9} {text}")

    def _write_line(self, text: str) -> None:
        """Emit an INFO record whatever the logger's level. Without a handler, it goes to stderr."""
        self._logged_calls = self._counter.calls
        record = LOGGER.makeRecord(LOGGER.name, logging.INFO, __file__, 0, text, (), None)
        if LOGGER.hasHandlers():
            LOGGER.handle(record)
        else:
            logging.StreamHandler().handle(record)


def _get_label(source: Algorithm[Any, Any] | Strategy[Any, Any]) -> str:
    """Return `source.label`, or else the words of its class name, as in "Cold restart"."""
    first, *others = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", type(source).__name__)
    return source.label or " ".join([first, *(w if w.isupper() else w.lower() for w in others)])


def _describe_certificate(certificate: Certificate) -> str:
    text = "passed" if certificate.is_satisfied else "not passed"
    values = {
        "residual": certificate.residual,
        "threshold": certificate.threshold,
        "error estimate": certificate.error_estimate,
    }
    measured = [f"{name} {value:.2e}" for name, value in values.items() if not math.isnan(value)]
    return f"{text} ({', '.join(measured)})" if measured else text
