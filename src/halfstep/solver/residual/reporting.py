"""The result of a solve with an exact operator, and the details of its message."""

import math

import numpy as np

from ...backend import Array, Layout, Scalar
from ..drivers import Outcome
from ..options import Options
from ..problem import Problem
from ..result import Result, Scales
from ..status import Reason
from .state import ResidualState
from .tolerance import get_tolerance

_RANDOM = "V gave two values at one point. If it is random, state it as Stochastic(sample)."
_DIFFERENCES = (
    "Gradients came from finite differences, which allow a residual of about {:.1e} and add that "
    "to it. For more digits, pass gradients, or use JAX or PyTorch arrays."
)


def build_residual_result(
    problem: Problem,
    options: Options,
    outcome: Outcome[Problem, ResidualState],
    point: str,
    step_size: Scalar,
    scaling_factors: Array,
    suffix: str = "",
) -> Result:
    if not problem.backend.is_compiled:
        suffix += "".join(f" {sentence}" for sentence in _list_details(problem, options, outcome))
    x = problem.source.export_point(outcome.state.certificate.point.x)
    start_size = outcome.state.criterion_state.start_size
    scales = Scales(step_size, start_size, options.x_scale, scaling_factors)
    return outcome.build_result(x, point, scales=scales, message_suffix=suffix)


def _list_details(
    problem: Problem, options: Options, outcome: Outcome[Problem, ResidualState]
) -> list[str]:
    state, certificate = outcome.state.criterion_state, outcome.state.certificate
    error, entry_tol = certificate.error_estimate, get_tolerance(problem, options).entry_tol
    details = []
    if not certificate.is_satisfied and state.worst_index >= 0 and certificate.threshold >= 0:
        entry = _name_entry(problem, state.worst_index)
        if not (certificate.residual <= certificate.threshold and error > entry_tol):
            details.append(f"The largest relative residual is in {entry}.")
        elif error < math.inf:
            details.append(
                f"The estimated relative error of {entry} is {error:.1e}, above sqrt(tol) = "
                f"{entry_tol:.1e}."
            )
        else:
            details.append("V's Jacobian is singular here, so the error of x has no bound.")
    if outcome.state.reason == Reason.INACCURATE and problem.eps > np.finfo(float).eps:
        details.append("Compute in float64.")
    if state.difference_error:
        details.append(_DIFFERENCES.format(state.difference_error))
    return [*details, _RANDOM] if state.is_random else details


def _name_entry(problem: Problem, index: int) -> str:
    layout, primal_size = problem.source.layout, problem.size - problem.dual_size
    if index >= primal_size:
        return f"the constraints, at bound {index - primal_size} of {problem.dual_size}"
    return "x" + _format_subscripts(layout.blocks[0] if problem.dual_size else layout, index)


def _format_subscripts(layout: Layout, index: int) -> str:
    """Return the subscripts that select an entry of the packed vector in the user's structure."""
    for position, block in enumerate(layout.blocks):
        if index < block.size:
            key = layout.keys[position] if layout.keys else position
            return f"[{key!r}]{_format_subscripts(block, index)}"
        index -= block.size
    subscripts = ", ".join(map(str, np.unravel_index(index, layout.shape)))
    return f"[{subscripts}]" if layout.shape else ""
