"""Steps without acceleration. A saddle point repels them, whereas it attracts Newton's method."""

import math
from typing import NamedTuple

from ...backend import Scalar
from ...methods import adaptive
from ..loop import Point
from ..subproblems import ScaledOperator, ScaledProx
from .normal_map import NormalMap, Sample
from .settings import SETTINGS


class _DescentState(NamedTuple):
    peg: adaptive.AdaptiveState
    point: Point  # the latest accepted
    max_residual: Scalar = 0.0
    step_count: Scalar = 0


def run_descent(
    normal_map: NormalMap, start: Sample, max_step_count: Scalar, max_norm: Scalar
) -> tuple[Point, Scalar, Scalar]:
    """Take adaptive PEG steps. Return the last point, the step size and the step count."""
    problem, factors = normal_map.problem, normal_map.factors
    backend = problem.backend
    operator = ScaledOperator(problem.evaluate, factors)
    metric = problem.to_metric(factors**2)
    prox = ScaledProx(problem.get_metric_prox(backend), factors, metric).__call__

    def is_running(state: _DescentState) -> Scalar:
        can_continue = (
            state.point.residual_estimate > SETTINGS.descent_reduction * state.max_residual
        )
        can_continue &= problem.norm(factors * state.point.x) < max_norm
        return can_continue & (state.step_count < max_step_count) & problem.counter.has_budget(1)

    def take_step(state: _DescentState) -> _DescentState:
        prox_input, step_size = adaptive.extrapolate_base(state.peg), state.peg.step_size
        z = prox(prox_input, step_size)
        value = operator(z)
        residual = problem.norm(value + (prox_input - z) / step_size)
        peg, is_accepted = adaptive.update_state(backend, prox, state.peg, z, value)
        point = Point(z, prox_input, step_size, residual, value)
        accepted = point, backend.maximum(state.max_residual, residual)
        latest = backend.select(is_accepted, accepted, (state.point, state.max_residual))
        return _DescentState(peg, *latest, state.step_count + 1)

    z, value, step_size = start.x / factors, start.operator_value * factors, normal_map.step_size
    point = Point(z, start.prox_input / factors, step_size, math.inf, value)
    first = _DescentState(adaptive.AdaptiveState(z, z, value, step_size), point)
    last = problem.counter.while_loop(backend, is_running, take_step, first)
    # Multipliers do not stabilize an objective that is concave across an active constraint.
    state = backend.select(problem.norm(factors * last.point.x) < max_norm, last, first)
    z, prox_input, step_size, estimate, value = state.point
    point = Point(
        factors * z, factors * prox_input, step_size * factors**2, estimate, value / factors
    )
    return point, state.peg.step_size, last.step_count
