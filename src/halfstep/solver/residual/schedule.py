"""Predict the residual estimate at which a point will pass, so that it is tested about once."""

import math

from ...backend import Scalar
from .certificate import (
    Evaluation,
)
from .state import ResidualState, TestSchedule, View
from .tolerance import get_tolerance


def predict_target(checkpoint: View, state: ResidualState, x_norm: Scalar) -> Scalar:
    """Return the estimate at which a point of this norm is likely to pass the test."""
    backend, options, schedule = checkpoint.problem.backend, checkpoint.options, state.schedule
    tol, aim = get_tolerance(checkpoint.problem, options)
    size = get_reference_size(checkpoint, state, x_norm)
    guess = backend.safe_divide(0.5 * size, checkpoint.step_size)
    if options.x_scale is None:  # ill-conditioning makes that guess far too large
        guess = backend.select((state.q_norm > 0) & (state.q_norm < guess), state.q_norm, guess)
    # The scale may have grown since it was measured, so a large decrease earns a new test.
    scale, retest = backend.select(
        schedule.scale_per_size >= 0,
        (
            schedule.scale_per_size * size,
            backend.select(tol > 0, 1e-4 * schedule.estimate, 0.0),
        ),
        (guess, 0.0),
    )
    target = backend.minimum(aim * (options.atol + tol * scale), schedule.max_estimate)
    return backend.maximum(target, retest)


def learn_schedule(
    checkpoint: View, state: ResidualState, evaluation: Evaluation, estimate: Scalar
) -> TestSchedule:
    problem, options = checkpoint.problem, checkpoint.options
    point, test, error, _ = evaluation
    backend, tolerance = problem.backend, get_tolerance(problem, options)
    # The error falls in proportion to the residual, down to rounding.
    reduction = backend.maximum(backend.safe_divide(tolerance.entry_tol, error.value), 1e-3)
    reduced = backend.maximum(reduction * test.residual, test.rounding_error)
    reduced = reduced * backend.minimum(1.0, 0.4 / tolerance.aim)
    goal = backend.select(test.passes & (error.value > tolerance.entry_tol), reduced, test.goal)
    is_informative = (goal < math.inf) & (test.residual > 0)
    unit_scale = tolerance.tol * get_reference_size(checkpoint, state, problem.norm(point.x))
    ratio = backend.safe_divide(backend.maximum(goal - options.atol, 0.0), unit_scale)
    excess = backend.safe_divide(test.threshold, test.residual)
    is_low = is_informative & (estimate < 0.5 * test.residual)  # the estimates run low
    return TestSchedule(
        checkpoint.iterations,
        estimate,
        backend.select(is_informative & (unit_scale > 0), ratio, 0.0),
        estimate * backend.select(is_low, backend.minimum(0.5, excess), 0.9),
        backend.select(test.passes & (error.value != error.value), test.residual, math.inf),
    )


def get_reference_size(checkpoint: View, state: ResidualState, x_norm: Scalar) -> Scalar:
    """Return the size of x that the tolerance is relative to."""
    backend, options = checkpoint.problem.backend, checkpoint.options
    if options.x_scale is not None:
        return backend.maximum(x_norm, options.x_scale)
    is_zero = x_norm <= get_tolerance(checkpoint.problem, options).tol * state.start_size
    return backend.select(is_zero, state.start_size, x_norm)


def is_first_test(checkpoint: View, state: ResidualState) -> Scalar:
    return (checkpoint.iterations == 0) & (state.schedule.iteration < 0)
