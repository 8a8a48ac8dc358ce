"""PDHG, the alternating single-call step for bilinear problems, with reflected Halpern restarts.

The first player moves, and the second responds to an extrapolation of that step: the primal-dual
hybrid gradient step T of Chambolle and Pock (2011). It costs one product with the matrix and one
with its transpose. 2T - I is nonexpansive, so it may be anchored (Lu and Yang 2024):

    z <- anchor + k / (k + 1/2) * (2 T(z) - z - anchor).

A point is stacked with its operator value, as (x, y, V_x, V_y). V is affine, so its value follows
every combination of points at no cost.
"""

from typing import Any, NamedTuple, Protocol

from ..backend import Array, Backend, Scalar

MAX_COUPLING = 0.95  # T is firmly nonexpansive along a step whose coupling is below 1
ANCHOR_WEIGHT = 0.5  # the usual 1 takes a sixth more steps on random games
SHORTENED_COUPLING = 0.92  # the coupling to which a step that was too long is reduced
# At a restart the step size grows towards this coupling, by a factor in this range.
TARGET_COUPLING, STEP_GROWTH_RANGE = 0.4, (1.1, 1.5)
# The primal weight is multiplied by this power of its ideal factor, clipped to this range.
WEIGHT_SMOOTHING, WEIGHT_FACTOR_RANGE = 0.3, (0.01, 100)
# The restart conditions of PDLP: the squared residual has fallen by the first factor, or by the
# second and is now rising, or the epoch is this fraction of the run.
SUFFICIENT_DECAY, NECESSARY_DECAY, MAX_EPOCH_FRACTION = 0.04, 0.25, 0.5


class SaddleFunctions(Protocol):
    """A bilinear problem between the sides 0 and 1."""

    @property
    def weights(self) -> tuple[Array, Array]:
        """For each side, the factor by which each entry's step is longer than the common step."""

    def evaluate_side(self, side: int, other: Array) -> Array:
        """Return a side's part of V, which depends on the other side's point alone."""

    def prox(
        self, backend: Backend, side: int, prox_input: Array, step: Scalar, guess: Array
    ) -> Array:
        """Return a side's prox in the metric of 1 / weights. The answer is likely to be `guess`."""


class SideStep(NamedTuple):
    """One side's part of T(z): point = prox(prox_input, step_size), and its part of V at T(z)."""

    point: Array
    prox_input: Array
    step_size: Scalar
    operator_value: Array


class HalpernState(NamedTuple):
    point: Array
    anchor: Array
    step_size: Scalar
    max_step_size: Scalar  # where the matrix vanishes on the face, nothing else limits the step
    primal_weight: Scalar = 1.0  # divides the first side's step, and multiplies the second's
    epoch_length: Scalar = 0  # steps since the anchor was set
    anchor_residual: Scalar = 0.0  # |z - T(z)|^2 in T's own norm, at the anchor
    latest_residual: Scalar = 0.0
    max_coupling: Scalar = 0.0  # the largest coupling since the anchor was set


def split_stacked(functions: SaddleFunctions, stacked: Array) -> tuple[Array, Array, Array, Array]:
    rows, size = functions.weights[0].shape[0], stacked.shape[0] // 2
    return stacked[:rows], stacked[rows:size], stacked[size : size + rows], stacked[size + rows :]


def take_pdhg_step(
    backend: Backend, functions: SaddleFunctions, state: HalpernState
) -> tuple[SideStep, SideStep]:
    """Return T(z). Unlike z, it is feasible."""
    x, y, value_x, value_y = split_stacked(functions, state.point)
    step_x, step_y = state.step_size / state.primal_weight, state.step_size * state.primal_weight
    prox_input_x = x - step_x * functions.weights[0] * value_x
    x = functions.prox(backend, 0, prox_input_x, step_x, x)
    value_at_new_x = functions.evaluate_side(1, x)
    prox_input_y = y - step_y * functions.weights[1] * (2 * value_at_new_x - value_y)
    y = functions.prox(backend, 1, prox_input_y, step_y, y)
    first = SideStep(x, prox_input_x, step_x, functions.evaluate_side(0, y))
    return first, SideStep(y, prox_input_y, step_y, value_at_new_x)


def update_anchor(
    backend: Backend, functions: SaddleFunctions, state: HalpernState, image: Array, t: Scalar
) -> HalpernState:
    """Return the state after the t-th step, whose T(z) is `image`."""
    change = image - state.point
    dx, dy, _, value_change = split_stacked(functions, change)
    square_x, square_y = _compute_squared_norms(backend, functions, dx, dy)
    square = state.primal_weight * square_x + square_y / state.primal_weight
    coupling = backend.safe_divide(-2 * state.step_size * backend.dot(dy, value_change), square)
    residual = square * (1 - coupling)
    anchor_residual = backend.select(state.epoch_length == 0, residual, state.anchor_residual)
    max_coupling = backend.maximum(state.max_coupling, abs(coupling))

    def continue_epoch() -> HalpernState:
        epoch_length = state.epoch_length + 1
        point = state.anchor + epoch_length / (epoch_length + ANCHOR_WEIGHT) * (
            image + change - state.anchor
        )
        return HalpernState(
            point, *state[1:5], epoch_length, anchor_residual, residual, max_coupling
        )

    def shorten_step() -> HalpernState:
        point = state.anchor + state.epoch_length / (state.epoch_length + 1) * (
            image - state.anchor
        )
        step_size = SHORTENED_COUPLING * state.step_size / backend.maximum(1, coupling)
        return state._replace(point=point, step_size=step_size)

    def restart_epoch() -> HalpernState:
        # Give the longer step to the side with the larger displacement.
        displacement_x, displacement_y = _compute_squared_norms(
            backend, functions, *split_stacked(functions, image - state.anchor)[:2]
        )
        ideal = backend.safe_divide(displacement_y, displacement_x) ** 0.5 / state.primal_weight
        factor = _clip(backend, ideal, *WEIGHT_FACTOR_RANGE) ** WEIGHT_SMOOTHING
        factor = backend.select(displacement_x * displacement_y > 0, factor, 1)
        # The matrix is smaller on the active face than as a whole, so try a longer step.
        growth = backend.safe_divide(TARGET_COUPLING, max_coupling)
        growth = _clip(backend, growth, *STEP_GROWTH_RANGE)
        step = backend.minimum(state.step_size * growth, state.max_step_size)
        primal_weight = _clip(
            backend, state.primal_weight * factor, backend.eps**0.5, backend.eps**-0.5
        )
        return HalpernState(image, image, step, state.max_step_size, primal_weight)

    is_rising = (residual <= NECESSARY_DECAY * anchor_residual) & (residual > state.latest_residual)
    is_small = residual <= SUFFICIENT_DECAY * anchor_residual
    is_long = state.epoch_length >= MAX_EPOCH_FRACTION * t
    is_due = (state.epoch_length > 0) & (is_small | is_rising | is_long)
    return backend.cond(
        coupling > MAX_COUPLING,
        shorten_step,
        lambda: backend.cond(is_due, restart_epoch, continue_epoch),
    )


def _compute_squared_norms(
    backend: Backend, functions: SaddleFunctions, dx: Array, dy: Array
) -> tuple[Scalar, Scalar]:
    return backend.dot(dx, dx / functions.weights[0]), backend.dot(dy, dy / functions.weights[1])


def _clip(backend: Backend, value: Scalar, low: float, high: float) -> Any:
    return backend.minimum(backend.maximum(value, low), high)
