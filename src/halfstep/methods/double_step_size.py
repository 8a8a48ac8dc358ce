"""Methods whose update step is shorter than their extrapolation step, which is `step_size`.

With equal step sizes the last iterate does not converge on a stochastic bilinear game, and can
diverge under the weak Minty condition <V(x), x - x*> >= -rho |V(x)|^2. If a run fails on a weak
Minty problem, lower `ratio`: a smaller `step_size` is counterproductive.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .. import checks
from ..backend import Array, Scalar
from .textbook import Operator, Prox, State


class DoubleStepState(NamedTuple):
    base: Array
    leading: Array
    past_value: Array
    t: Scalar  # the number of completed steps


@dataclass(frozen=True)
class _DoubleStepMethod:
    """The update step size is step_size * ratio / (1 + t / delay) ** power, after t steps."""

    ratio: float = 0.5
    power: float = 1.0
    delay: float = 100.0

    def __post_init__(self) -> None:
        _require_valid_ratio(self.ratio)
        checks.require_non_negative("power", self.power)
        checks.require_positive("delay", self.delay)

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> DoubleStepState:
        return DoubleStepState(x0, x0, 0 * x0, 0)

    def _take_step(
        self,
        operator: Operator,
        prox: Prox,
        state: DoubleStepState,
        extrapolation_value: Array,
        step_size: Scalar,
    ) -> DoubleStepState:
        leading = prox(state.base - step_size * extrapolation_value, step_size)
        operator_value = operator(leading)
        update_step_size = step_size * self.ratio / (1 + state.t / self.delay) ** self.power
        base = prox(state.base - update_step_size * operator_value, update_step_size)
        return DoubleStepState(base, leading, operator_value, state.t + 1)


class DSEG(_DoubleStepMethod):
    """Double step-size extra-gradient (Hsieh et al. 2020): two calls per step.

    Needs step_size < 1 / beta. On a stochastic affine monotone problem the base state's squared
    error is O(1/t), if ratio * delay * (step_size * s)**2 is well above 1 for the least nonzero
    singular value s.

    Args:
        ratio: The first update step size over `step_size`, in (0, 1].
        power: After t steps, the update step size is divided by (1 + t / delay) ** power.
        delay: The number of steps over which that decay sets in.

    Examples:
        >>> import halfstep as hs
        >>> noisy = hs.Stochastic(lambda x, rng: x - 3 + 0.1 * rng.standard_normal(x.shape))
        >>> result = hs.solve(noisy, [0], method=hs.DSEG(), step_size=0.5, max_calls=1000, rng=0)
        >>> result.x.round(1)
        array([3.])
    """

    calls: ClassVar[int] = 2

    def step(
        self, operator: Operator, prox: Prox, state: DoubleStepState, step_size: Scalar
    ) -> DoubleStepState:
        return self._take_step(operator, prox, state, operator(state.base), step_size)


class OGPlus(_DoubleStepMethod):
    """OG+ (Hsieh et al. 2022): DSEG with one call per step, extrapolating with the last sample.

    With `power=0` and no constraints it is OGDA+ (Böhm 2023), which solves weak Minty problems
    if 2 rho < step_size <= (1 - ratio) / ((1 + ratio) beta).

    Args:
        ratio: The first update step size over `step_size`, in (0, 1].
        power: After t steps, the update step size is divided by (1 + t / delay) ** power.
        delay: The number of steps over which that decay sets in.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]], [-2, 1])
        >>> hs.solve(operator, [0, 0], method=hs.OGPlus(power=0), step_size=0.3).x.round(6)
        array([1., 2.])
    """

    def step(
        self, operator: Operator, prox: Prox, state: DoubleStepState, step_size: Scalar
    ) -> DoubleStepState:
        return self._take_step(operator, prox, state, state.past_value, step_size)


@dataclass(frozen=True)
class EGPlus:
    """EG+ (Diakonikolas et al. 2021; Pethick et al. 2022): two calls and one projection per step.

    Solves weak Minty problems if 2 rho / (1 - ratio) < step_size <= 1 / beta. The base state may
    leave the set, and the operator is called there.

    Args:
        ratio: The update step size over the extrapolation step size `step_size`, in (0, 1].

    Examples:
        >>> import halfstep as hs
        >>> non_monotone = hs.Affine([[-0.3, 0.95], [-0.95, -0.3]])
        >>> hs.solve(non_monotone, [1, 0], method=hs.EGPlus(ratio=0.3), step_size=1).success
        True
    """

    ratio: float = 0.5

    calls: ClassVar[int] = 2

    def __post_init__(self) -> None:
        _require_valid_ratio(self.ratio)

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> State:
        return State(x0, x0)

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        prox_input = state.base - step_size * operator(state.base)
        leading = prox(prox_input, step_size)
        # step_size * (V + an element of the normal cone), at the leading state
        scaled_value = prox_input - leading + step_size * operator(leading)
        return State(state.base - self.ratio * scaled_value, leading)


@dataclass(frozen=True)
class FBF(EGPlus):
    """Forward-backward-forward (Tseng 2000), which is EG+ with ratio=1; step_size < 1 / beta."""

    ratio: float = 1.0


def _require_valid_ratio(ratio: float) -> None:
    if checks.require_positive("ratio", ratio) > 1:
        raise ValueError(f"ratio must be at most 1, got {ratio!r}")
