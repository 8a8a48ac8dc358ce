"""One epoch of extra-gradient with variance reduction (Alacaoglu and Malitsky 2022).

With V known at a snapshot w, V(w) + V_i(x) - V_i(w) estimates V(x), with an error that vanishes as
x and w approach the solution. The same difference gives a term's local Lipschitz estimate, which
sets the step size.
"""

from typing import NamedTuple

from ...backend import Array, Backend, Scalar
from ..loop import Point, ProblemFunctions
from .settings import SETTINGS


class EpochState(NamedTuple):
    step_count: Scalar
    base: Array
    step_size: Scalar
    # Sums over the epoch, with d = x - w and c = initial_step_size * (V_i(x) - V_i(w)).
    squared_distance_sum: Scalar  # |d|^2
    squared_difference_sum: Scalar  # |c|^2
    monotonicity_sum: Scalar  # <d, c>
    # Sums over its second half.
    offset_sum: Array  # x - step_size * V - w
    step_size_sum: Scalar


def run_epoch(
    backend: Backend,
    terms: ProblemFunctions,
    snapshot: Point,
    indices: Array,
    initial_step_size: Scalar,
) -> tuple[Point, Scalar]:
    """Take a step for each term in `indices`. Return the next snapshot and the last step size."""
    term, prox, dot, length = terms.operator, terms.prox, backend.dot, len(indices)
    w, value, anchor_weight, burn_in = snapshot.x, snapshot.operator_value, 1 / length, length // 2

    def take_step(state: EpochState) -> EpochState:
        step_size, index = state.step_size, indices[state.step_count]
        prox_input = state.base + anchor_weight * (w - state.base) - step_size * value
        leading = prox(prox_input, step_size)
        difference = initial_step_size * term(leading, index) - initial_step_size * term(w, index)
        correction, displacement = (step_size / initial_step_size) * difference, leading - w

        distance_sum = state.squared_distance_sum + dot(displacement, displacement)
        difference_sum = state.squared_difference_sum + dot(difference, difference)
        monotonicity_sum = state.monotonicity_sum + dot(displacement, difference)
        # The first is the theoretical bound for a monotone V. Cocoercivity allows the second.
        max_step_size = initial_step_size * backend.maximum(
            backend.safe_divide(anchor_weight * distance_sum, difference_sum) ** 0.5,
            backend.safe_divide(monotonicity_sum, 2 * difference_sum),
        )
        next_step_size = backend.minimum(max_step_size, SETTINGS.step_growth_factor * step_size)
        # The leading states are averaged, because they are centered on the solution.
        offset = displacement - step_size * value - correction
        tail_sums = backend.select(
            state.step_count >= burn_in,
            (state.offset_sum + offset, state.step_size_sum + step_size),
            (state.offset_sum, state.step_size_sum),
        )
        return EpochState(
            state.step_count + 1,
            prox(prox_input - correction, step_size),
            backend.select(difference_sum > 0, next_step_size, step_size),
            distance_sum,
            difference_sum,
            monotonicity_sum,
            *tail_sums,
        )

    state = EpochState(0, w, initial_step_size, 0.0, 0.0, 0.0, 0 * w, 0.0)
    state = backend.while_loop(lambda state: state.step_count < length, take_step, state)
    prox_input = w + state.offset_sum / (length - burn_in)
    step_size = state.step_size_sum / (length - burn_in)
    return Point(prox(prox_input, step_size), prox_input, step_size, 0.0), state.step_size
