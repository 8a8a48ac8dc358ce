"""The largest stable step size, from finite differences with common random numbers.

Two independent samples differ by their noise, however close their points are. One draw evaluated
at two points differs through its own Jacobian alone, so only such pairs are compared.
"""

import math
from typing import NamedTuple

from ...backend import Array, Backend, Scalar
from .arrays import evaluate_draws
from .functions import StochasticFunctions
from .settings import STEP_SIZE

CALLS_PER_PROBE = 5


class JacobianEstimate(NamedTuple):
    """Statistics of the sample Jacobian J, for the unit vector w from anchor to iterate."""

    squared_lipschitz: Scalar
    variance: Scalar  # of J w; zero under additive noise
    monotonicity: Scalar  # <w, J w>
    direction: Array  # the iterate of a power iteration on J
    relative_variance: Scalar = 1.0  # variance / squared_lipschitz, at its peak in recent probes


def probe_jacobian(
    backend: Backend,
    functions: StochasticFunctions,
    anchor: Array,
    x: Array,
    direction: Array,
    step_norm: Scalar,
    draw_index: Scalar,
) -> tuple[JacobianEstimate, Scalar]:
    """Difference V from `anchor` to x and along `direction`, with `draw_index` and the next draw.

    Also return the smaller norm of the two samples at x.
    `step_norm` keeps the differences above the rounding error when `anchor` is the origin.
    """
    operator, norm, dot, maximum = functions.operator, backend.norm, backend.dot, backend.maximum
    min_distance = maximum(backend.eps**0.5 * maximum(norm(anchor), step_norm), backend.tiny**0.5)
    distance = maximum(norm(x - anchor), min_distance)
    w = (x - anchor) / distance
    difference_step = STEP_SIZE.difference_fraction * distance
    neighbor = functions.prox(anchor + difference_step * direction, backend.tiny)

    draws = [(y, draw_index) for y in (anchor, neighbor, x)]
    draws += [(y, draw_index + 1) for y in (anchor, x)]
    value, neighbor_value, x_value, second_value, second_x_value = evaluate_draws(
        backend, operator, *draws
    )
    neighbor_distance = maximum(norm(neighbor - anchor), 0.01 * distance)
    power_iterate = (neighbor_value - value) / neighbor_distance
    first, second = (x_value - value) / distance, (second_x_value - second_value) / distance

    lipschitz = norm(power_iterate)
    squared_lipschitz = maximum(
        (dot(first, first) + dot(second, second)) / 2, lipschitz * lipschitz
    )
    variance = dot(first - second, first - second) / 2
    direction = power_iterate * backend.safe_divide(1.0, maximum(lipschitz, backend.tiny))
    direction = normalize_vector(backend, direction + STEP_SIZE.direction_mixing_weight * w)
    # A sample with zero differences may be a step function, whose relative variance is maximal.
    relative_variance = backend.select(
        squared_lipschitz > 0, backend.safe_divide(variance, squared_lipschitz), 1.0
    )
    monotonicity = dot(w, first + second) / 2
    new = JacobianEstimate(squared_lipschitz, variance, monotonicity, direction, relative_variance)
    return new, backend.minimum(norm(x_value), norm(second_x_value))


def merge_estimates(
    backend: Backend, old: JacobianEstimate, new: JacobianEstimate
) -> JacobianEstimate:
    """Return `new` if the samples share their Jacobian, and a moving average if they do not."""
    select, maximum = backend.select, backend.maximum
    is_additive = new.relative_variance < STEP_SIZE.rounding_variance
    decay = select(is_additive, STEP_SIZE.additive_variance_decay, STEP_SIZE.peak_variance_decay)
    peak = maximum(decay * old.relative_variance, new.relative_variance)
    pooled = backend.safe_divide(
        old.variance + new.variance, old.squared_lipschitz + new.squared_lipschitz
    )
    has_increased = new.squared_lipschitz > old.squared_lipschitz
    relative_variance = select(has_increased, pooled, maximum(pooled, peak))
    weight = maximum(
        1 - STEP_SIZE.variance_smoothing_factor * relative_variance,
        select(has_increased, STEP_SIZE.min_increase_weight, STEP_SIZE.min_decrease_weight),
    )
    squared_lipschitz, variance, monotonicity = (
        a + weight * (b - a) for a, b in zip(old[:3], new[:3], strict=True)
    )
    merged = JacobianEstimate(squared_lipschitz, variance, monotonicity, new.direction, peak)
    return select(new.squared_lipschitz + new.variance < math.inf, merged, old)


def compute_stable_step_size(
    backend: Backend, jacobian: JacobianEstimate, batch_size: Scalar, anchor_weight: Scalar
) -> Scalar:
    """Return the largest step size that is stable both for the mean of V and for its noise."""
    # The larger root s of  s^2 variance / batch_size = noise_fraction (s monotonicity + weight).
    a = backend.maximum(jacobian.variance / (STEP_SIZE.noise_fraction * batch_size), backend.tiny)
    b = backend.maximum(jacobian.monotonicity, 0.0) / 2
    noise_limit = (b + (b * b + a * anchor_weight) ** 0.5) / a
    lipschitz = jacobian.squared_lipschitz**0.5
    return backend.minimum(
        backend.safe_divide(STEP_SIZE.lipschitz_fraction, lipschitz), noise_limit
    )


def normalize_vector(backend: Backend, vector: Array) -> Array:
    return vector / backend.maximum(backend.norm(vector), backend.tiny)
