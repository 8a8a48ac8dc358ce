"""The point that the curvature test starts from, and the scales of the normal map there."""

import math
from dataclasses import replace
from typing import NamedTuple

from ...backend import Array, Scalar
from ...linalg import build_nonzero_probe
from ...methods.adaptive import TARGET_RATIO
from ..residual import measure_residual
from ..strategies.restarts import View, get_scaling_factors
from .normal_map import NormalMap, Sample
from .settings import SETTINGS


class StationaryPoint(NamedTuple):
    sample: Sample
    residual: Array  # a bound on each entry of the normal map


def build_stationary_point(
    checkpoint: View, start_size: Scalar
) -> tuple[NormalMap, StationaryPoint]:
    """Return the candidate with the prox input that -V gives it as a normal vector."""
    problem, point = checkpoint.problem, checkpoint.candidate
    backend, x, residual = problem.backend, point.x, checkpoint.state.certificate.residual
    if point.operator_value is None:
        has_call = problem.counter.has_budget(1)
        value = problem.counter.run_if(backend, has_call, lambda: problem.evaluate(x), 0 * x)
        point = point._replace(operator_value=value)
    steps = problem.eps**SETTINGS.step_exponent * (abs(x) + _get_zero_size(checkpoint, start_size))
    normal_map = NormalMap(problem, backend.tiny, get_scaling_factors(checkpoint), steps)
    sample = Sample(x, x, point.operator_value)
    step_size = _measure_step_size(normal_map, sample, residual)
    is_measured = (step_size > 0) & (step_size < math.inf)
    step_size = backend.select(is_measured, step_size, checkpoint.step_size)
    normal_map = replace(normal_map, step_size=step_size)

    prox_input = x - normal_map.step_sizes * point.operator_value
    if problem.bounds:  # x stays where it is, which saves a call
        prox_input = backend.xp.where(normal_map.project(prox_input) == x, prox_input, x)
    sample = normal_map.evaluate(prox_input, sample)
    entries = abs(sample.operator_value + (prox_input - sample.x) / normal_map.step_sizes)
    # The certificate's residual also covers the error of a finite-difference gradient.
    error = backend.maximum(residual - measure_residual(problem, point).residual, 0.0)
    return normal_map, StationaryPoint(sample, entries + error)


def _get_zero_size(checkpoint: View, start_size: Scalar) -> Scalar:
    """Return the size below which an entry of x counts as zero."""
    options, backend = checkpoint.options, checkpoint.problem.backend
    if options.x_scale is not None:
        return options.x_scale
    size = backend.maximum(start_size, options.scales.start_size if options.scales else 0.0)
    return backend.select((size > 0) & (size < 1), size, 1.0)


def _measure_step_size(normal_map: NormalMap, sample: Sample, residual: Scalar) -> Scalar:
    """Return a step size for V's slope at x, with which the residual moves x little.

    The run's own step size may be arbitrary, such as after a start at a stationary point.
    """
    problem, factors, steps = normal_map.problem, normal_map.factors, normal_map.difference_steps
    backend = problem.backend
    probe = steps * backend.asarray(build_nonzero_probe(problem.size))
    forward, backward = (
        problem.norm(normal_map.compute_displacement(sample, sign * probe)) for sign in (1, -1)
    )
    nearby = normal_map.evaluate(
        sample.x + backend.select(forward < backward, -probe, probe), sample
    )
    slope = backend.safe_divide(
        problem.norm(factors * (nearby.operator_value - sample.operator_value)),
        problem.norm((nearby.x - sample.x) / factors),
    )
    limit = backend.safe_divide(problem.norm(steps / factors**2), residual)
    return backend.minimum(limit, backend.safe_divide(TARGET_RATIO, slope))
