"""Newton's method on the normal map, as one flat traceable loop that a batch can share.

The normal map takes a prox input z to z - x + step_size * V(x), where x = prox(z). Its value is
the fixed-point residual that the default method accelerates, so V is evaluated only in the domain
and each trial is a candidate solution. On a box the prox can be smoothed, which gives a
path-following method (Chen and Mangasarian): slower, but robust to a wrong initial active set.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ...backend import Array, Scalar
from ..loop import Point, ProblemFunctions

LOCAL_STEP_THRESHOLD = 1e-3  # a Newton step this short, relative to x, shows a solution is close
SMOOTHING_RATIO = 0.3  # the target smoothing relative to the merit, so that both vanish together
BACKTRACK_FACTOR = 0.4  # below a half, because each rejected trial costs a Jacobian
INITIAL_DAMPING = 1e-2  # relative to the merit, so that it vanishes near a solution
DAMPING_DECAY = 4  # after a full step, to recover fast local convergence
FINAL_STEP_COUNT = 3  # steps before a limit that are reserved for unsmoothed trials
ROUNDING_FACTOR = 100  # times eps: a relative merit that smoothed steps cannot reduce further

type NewtonSolver = Callable[
    [Scalar, Scalar], Array
]  # (diagonal shift, smoothing decrease) -> step
# (prox input, smoothing) -> the map's value, x, V(x) and the solver of the Newton system there
type Linearizer = Callable[[Array, Scalar], tuple[Array, Array, Array, NewtonSolver]]


class NormalMapOptions(NamedTuple):
    is_smoothed: Scalar
    max_step_count: Scalar
    max_stalled_steps: Scalar  # consecutive steps that do not halve the merit
    tol: Scalar  # on the error of x, relative to its norm
    min_x_norm: Scalar  # replaces a smaller norm of x
    has_budget: Callable[[], bool] = lambda: True


class NormalMapState(NamedTuple):
    """The next trial is `base - step_length * direction`. Each is (prox input, smoothing)."""

    base: tuple[Array, Scalar]
    direction: tuple[Array, Scalar]
    best: Point
    step_length: Scalar = 1.0
    merit_threshold: Scalar = math.inf  # a trial below it is accepted, even if the merit increases
    damping: Scalar = INITIAL_DAMPING
    reference_merit: Scalar = math.inf
    stalled_step_count: Scalar = 0
    step_count: Scalar = 0
    error_estimate: Scalar = math.inf  # the shortest unsmoothed Newton step, relative to x


def solve_normal_map(
    backend: Any,
    linearize: Linearizer,
    start: Point,
    step_size: Scalar,
    options: NormalMapOptions,
) -> NormalMapState:
    """Iterate from `start`, which has its operator value. A step is one call with its Jacobian."""
    select, sqrt_size = backend.select, math.sqrt(start.x.shape[0])

    def take_step(old: NormalMapState) -> NormalMapState:
        prox_input, smoothing = (
            a - old.step_length * b for a, b in zip(old.base, old.direction, strict=True)
        )
        residual, x, operator_value, solve = linearize(prox_input, smoothing)
        residual_norm = backend.norm(residual)
        x_norm = backend.maximum(backend.norm(x), options.min_x_norm)
        merit, is_unsmoothed = residual_norm + sqrt_size * smoothing, smoothing == 0
        point = Point(x, prox_input, step_size, residual_norm / step_size, operator_value)
        reference_merit, stalled_step_count = select(
            merit < 0.5 * old.reference_merit,
            (merit, 0),
            (old.reference_merit, old.stalled_step_count + 1),
        )
        is_best = is_unsmoothed & (point.residual_estimate < old.best.residual_estimate)
        new = old._replace(
            best=select(is_best, point, old.best),
            reference_merit=reference_merit,
            stalled_step_count=stalled_step_count,
            step_count=old.step_count + 1,
        )

        # Only an unsmoothed trial can be certified, so the last steps remove the smoothing.
        is_final = merit < options.tol * x_norm * LOCAL_STEP_THRESHOLD
        is_final |= merit < ROUNDING_FACTOR * backend.eps * x_norm
        is_final |= stalled_step_count > options.max_stalled_steps - FINAL_STEP_COUNT
        is_final |= new.step_count > options.max_step_count - FINAL_STEP_COUNT
        target_smoothing = select(is_final, 0.0, SMOOTHING_RATIO * merit / sqrt_size)
        smoothing_decrease = backend.maximum(smoothing - target_smoothing, 0)
        damping = select(
            old.step_length < 1,
            backend.minimum(old.damping / old.step_length, 1),
            old.damping / DAMPING_DECAY,
        )
        rejected = new._replace(step_length=BACKTRACK_FACTOR * old.step_length)
        is_accepted = (merit < old.merit_threshold) | (is_unsmoothed & (old.base[1] > 0) & is_final)
        if not (backend.is_compiled or is_accepted):
            return rejected
        newton_step = solve(damping * merit / (merit + x_norm), smoothing_decrease)
        error_estimate = select(is_unsmoothed, backend.norm(newton_step) / x_norm, math.inf)
        accepted = new._replace(
            base=(prox_input, smoothing),
            direction=(newton_step, smoothing_decrease),
            step_length=1.0,
            merit_threshold=select(
                old.merit_threshold < math.inf, (old.merit_threshold + merit) / 2, 2 * merit
            ),
            damping=damping,
            error_estimate=select(
                error_estimate < old.error_estimate, error_estimate, old.error_estimate
            ),
        )
        state: NormalMapState = select(is_accepted, accepted, rejected)
        return state

    def should_continue(state: NormalMapState) -> Scalar:
        is_local = state.error_estimate < LOCAL_STEP_THRESHOLD
        is_progressing = state.stalled_step_count <= select(is_local, 1, options.max_stalled_steps)
        has_steps_left = state.step_count < options.max_step_count
        if not backend.is_compiled:  # a failed linear solve leaves nothing to backtrack along
            has_steps_left &= options.has_budget() and backend.norm(state.direction[0]) < math.inf
        return has_steps_left & is_progressing & (state.error_estimate > options.tol)

    prox_input = start.x - step_size * start.operator_value
    smoothing = select(
        options.is_smoothed, SMOOTHING_RATIO * backend.norm(prox_input) / sqrt_size, 0.0
    )
    # The first trial is a projected step. If V is not finite there, backtracking shortens it.
    initial = NormalMapState((start.x, smoothing), (step_size * start.operator_value, 0.0), start)
    final: NormalMapState = backend.while_loop(should_continue, take_step, initial)
    return final


def build_traced_linearizer(
    backend: Any, functions: ProblemFunctions, step_size: Scalar, bounds: tuple[Array, ...] | None
) -> Linearizer:
    """Differentiate by JAX, and factorize. Only a box, which has `bounds`, can be smoothed."""
    xp = backend.xp

    def evaluate_at_x(x: Array) -> tuple[Array, tuple[Array, Array]]:
        operator_value = functions.operator(x)
        return step_size * operator_value - x, (x, operator_value)

    def linearize(prox_input: Array, smoothing: Scalar) -> tuple[Array, Array, Array, NewtonSolver]:
        size = len(prox_input)
        if bounds:
            x, slopes, smoothing_slopes = compute_smoothed_box(
                backend, prox_input, smoothing, bounds
            )
            coupling, jvp, (x, operator_value) = backend.linearize_function(evaluate_at_x, x)
        else:
            coupling, jvp, (x, operator_value) = backend.linearize_function(
                lambda u: evaluate_at_x(functions.prox(u, step_size)), prox_input
            )
        residual = prox_input + coupling

        def solve(shift: Scalar, smoothing_decrease: Scalar) -> Array:
            # A power such as sqrt(x) has an infinite slope on a bound, which 0 cannot cancel.
            columns = backend.build_matrix(jvp, size).T
            columns, rhs = xp.where(xp.isfinite(columns), columns, 0), residual
            if bounds:
                rhs = residual - smoothing_decrease * (smoothing_slopes @ columns)
                columns = slopes[:, None] * columns
            columns = columns + (1 + shift) * xp.eye(size, dtype=backend.dtype)
            return backend.solve_augmented(xp.concat([columns, rhs[None]]).T)[:, 0]

        return residual, x, operator_value, solve

    return linearize


def compute_smoothed_box(
    backend: Any, prox_input: Array, smoothing: Scalar, bounds: tuple[Array, ...]
) -> tuple[Array, Array, Array]:
    """Return the smoothed projection, and its derivatives in `prox_input` and in `smoothing`.

    max(u, 0) becomes (u + sqrt(u^2 + 4 smoothing^2)) / 2, for the distance u from each bound.
    """
    xp, width = backend.xp, 2 * smoothing
    max_distance = backend.tiny**-0.5  # replaces an infinite bound

    def smooth_bound(bound: Array) -> tuple[Array, Array, Array]:
        distance = xp.clip(prox_input - bound, -max_distance, max_distance)
        radius = xp.sqrt(distance * distance + (width * width + backend.tiny))
        return smoothing * (width / (radius + abs(distance))), distance / radius, width / radius

    lower, upper = map(smooth_bound, bounds)
    x = xp.minimum(xp.maximum(prox_input, bounds[0]), bounds[1]) + (lower[0] - upper[0])
    return x, (lower[1] - upper[1]) / 2, lower[2] - upper[2]
