"""A single-call method with Halpern anchoring to x0."""

from dataclasses import dataclass
from typing import NamedTuple

from ..backend import Array, Scalar
from .textbook import Operator, Prox


class AnchoredState(NamedTuple):
    base: Array  # X_{t+1}, after the convex combination with the anchor
    leading: Array
    past_value: Array
    anchor: Array
    t: Scalar  # the number of completed steps


@dataclass(frozen=True)
class AOG:
    """Accelerated optimistic gradient (Cai and Zheng 2023): one call per step, and one in `init`.

    For step_size <= 1 / (sqrt(6) beta) the last iterate's residual is O(1/t), which is optimal in
    the worst case. The anchor term also prevents a faster rate on well-conditioned problems.
    """

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> AnchoredState:
        return AnchoredState(x0, x0, operator(x0), x0, 0)

    def step(
        self, operator: Operator, prox: Prox, state: AnchoredState, step_size: Scalar
    ) -> AnchoredState:
        leading = prox(state.base - step_size * state.past_value, step_size)
        operator_value = operator(leading)
        x, t = prox(state.base - step_size * operator_value, step_size), state.t + 1
        return AnchoredState(
            x + (state.anchor - x) / (t + 2), leading, operator_value, state.anchor, t
        )
