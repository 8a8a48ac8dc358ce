"""Past extra-gradient with a step size that follows the local Lipschitz constant.

A step is accepted only if gamma |V_{t+1/2} - V_{t-1/2}| <= MAX_RATIO |X_{t+1/2} - X_{t-1/2}|. That
is all the descent lemma needs of a Lipschitz constant, so the lemma holds however gamma varies.
The caller evaluates the operator, between `extrapolate_base` and `update_state`.
"""

import math
from typing import NamedTuple

from ..backend import Array, Backend, Scalar
from .textbook import Prox

MAX_RATIO = 0.49
TARGET_RATIO = 0.42  # far enough below the maximum that few steps are rejected
POLE_RATIO = 1e6  # a step that is this much too long has met a singularity of V


class AdaptiveState(NamedTuple):
    base: Array  # X_t
    leading: Array  # X_{t-1/2}
    operator_value: Array  # V_{t-1/2}
    step_size: Scalar


def extrapolate_base(state: AdaptiveState) -> Array:
    """Return the point whose prox is the next leading state."""
    return state.base - state.step_size * state.operator_value


def update_state(
    backend: Backend, prox: Prox, state: AdaptiveState, leading: Array, operator_value: Array
) -> tuple[AdaptiveState, Scalar]:
    """Return the next state, and whether the step was accepted."""
    step_size, select = state.step_size, backend.select
    value_change = backend.norm(step_size * (operator_value - state.operator_value))
    ratio = backend.safe_divide(value_change, backend.norm(leading - state.leading))
    ideal_factor = backend.safe_divide(TARGET_RATIO, ratio)

    def accept_step() -> AdaptiveState:
        # Grow fast only while the step is far too short: near the limit, growth excites stiff
        # directions that the last difference did not contain.
        growth = select(ratio > 0.1, 1.1, select(ratio > 1e-3, 2.0, 10.0))
        longer = step_size * backend.minimum(growth, ideal_factor)
        base = prox(state.base - step_size * operator_value, step_size)
        return AdaptiveState(
            base, leading, operator_value, backend.minimum(longer, 1 / backend.tiny)
        )

    def reject_step() -> AdaptiveState:
        # Shorter steps approach the base state, where V may be undefined or have a pole too.
        is_finite = ratio < math.inf
        base = select(ratio < POLE_RATIO, state.base, state.leading)
        shorter = step_size * select(is_finite, backend.maximum(0.1, ideal_factor), 0.25)
        return AdaptiveState(base, *state[1:3], backend.maximum(shorter, backend.tiny))

    is_accepted = ratio <= MAX_RATIO
    return backend.cond(is_accepted, accept_step, reject_step), is_accepted
