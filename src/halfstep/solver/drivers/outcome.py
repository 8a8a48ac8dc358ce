"""The end of a solve, and the result that it gives."""

from typing import Any, NamedTuple

import numpy as np

from ...backend import Tree
from ..protocols import SolverState
from ..result import HISTORY, History, Result, Scales
from ..status import Reason, Status, get_message, get_status


class Outcome[P, C](NamedTuple):
    """The end of a solve. `state.certificate` is that of the point to return."""

    state: SolverState[P, C]
    history: Any

    def build_result(
        self,
        x: Tree,
        point: str = "best",
        *,
        scales: Scales | None = None,
        message: str | None = None,
        message_suffix: str = "",
    ) -> Result:
        """Return the result. `message` replaces the reason's standard one in an eager solve."""
        certificate, history, status = self.state.certificate, self.history, self.state.reason
        if isinstance(history, History):
            status, text = get_status(status), ""
            calls, iterations = history.calls[-1], history.iterations[-1]
        else:
            text = (message or get_message(Reason(status))) + message_suffix
            status = Status(get_status(status))
            iterations, calls, _ = history[-1]
            history = np.array(history, HISTORY).view(np.recarray)
        return Result(
            x=x,
            status=status,
            message=text,
            residual=certificate.residual,
            threshold=certificate.threshold,
            error_estimate=certificate.error_estimate,
            _reason=None if text else self.state.reason,
            calls=calls,
            iterations=iterations,
            point=point,
            history=history,
            scales=scales or Scales(None, 0.0, None),
        )
