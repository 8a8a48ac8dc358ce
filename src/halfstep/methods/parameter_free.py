"""Single-call methods that adapt their step size. Each makes one extra call in `init`."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .. import checks
from ..backend import Array, Scalar, get_namespace
from .textbook import Operator, Prox
from .traits import Traits

GOLDEN_RATIO = (1 + 5**0.5) / 2
# Length of AGRAAL's first step relative to norm(x0). That step only estimates a Lipschitz constant.
INITIAL_RELATIVE_STEP = 1e-3
# Where the operator is locally constant, the step size grows up to this bound, finite in float32.
STEP_SIZE_GROWTH_LIMIT = 1e30


class GoldenRatioState(NamedTuple):
    base: Array  # the running mean of the leading states
    leading: Array
    past_value: Array
    step_size: Scalar
    theta: Scalar  # phi * step_size / previous step size; 0 before the first step


@dataclass(frozen=True)
class AGRAAL:
    """The adaptive golden ratio algorithm (Malitsky 2020): one call and one projection per step.

    Converges if the operator is exact, monotone and locally Lipschitz.

    Args:
        phi: The averaging parameter: above 1, and at most the golden ratio.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(lambda x: x**3 - 8, [1], method=hs.AGRAAL()).x.round(6)
        array([2.])
    """

    phi: float = 1.5

    traits: ClassVar[Traits] = Traits(stochastic_point=None, is_adaptive=True)

    def __post_init__(self) -> None:
        if not 1 < checks.require_number("phi", self.phi) <= GOLDEN_RATIO:
            raise ValueError(f"phi must be above 1 and at most the golden ratio, got {self.phi!r}")

    def init(
        self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar
    ) -> GoldenRatioState:
        operator_value = operator(x0)
        step_norm = INITIAL_RELATIVE_STEP * _replace_zero_with_one(_compute_norm(x0))
        gamma = step_norm / _replace_zero_with_one(_compute_norm(operator_value))
        return GoldenRatioState(x0, x0, operator_value, gamma, 0 * gamma)

    def step(
        self, operator: Operator, prox: Prox, state: GoldenRatioState, step_size: Scalar
    ) -> GoldenRatioState:
        xp, phi, gamma = get_namespace(state.base), self.phi, state.step_size
        leading = prox(state.base - gamma * state.past_value, gamma)
        operator_value = operator(leading)
        value_change = _compute_norm(operator_value - state.past_value)
        step_norm = _compute_norm(leading - state.leading)
        inverse_lipschitz = step_norm / _replace_zero_with_one(value_change)
        max_gamma = (1 / phi + 1 / phi**2) * gamma
        next_gamma = xp.minimum(
            max_gamma, phi * state.theta * inverse_lipschitz * (inverse_lipschitz / (4 * gamma))
        )
        # The first step serves only to estimate the local Lipschitz constant.
        next_gamma = xp.where(state.theta > 0, next_gamma, inverse_lipschitz / 2)
        fallback = xp.where(max_gamma < STEP_SIZE_GROWTH_LIMIT, max_gamma, gamma)
        has_estimate = (value_change > 0) & (inverse_lipschitz > 0)
        next_gamma = xp.where(has_estimate, next_gamma, fallback)
        theta = xp.where(state.theta > 0, phi * next_gamma / gamma, 1)
        base = leading + (state.base - leading) / phi
        return GoldenRatioState(base, leading, operator_value, next_gamma, theta)


class AdaPEGState(NamedTuple):
    base: Array
    leading: Array
    past_value: Array
    anchor: Array
    radius: Scalar
    step_size: Scalar
    anchor_weight: Scalar  # 1 - step_size / previous step size


@dataclass(frozen=True)
class AdaPEG:
    """Adaptive PEG (Ene and Nguyen 2022), in its form for unbounded sets: one call per step.

    Needs neither the Lipschitz constant nor the noise level. Its average has a gap of O(1/t) on a
    smooth, exact monotone operator and O(1/sqrt(t)) on a stochastic or non-smooth one. The step
    size never grows, so one large early operator value slows the whole run.

    Args:
        radius: An estimate of the distance to a solution, by default max(|x0|, 1). Any value gives
            the rates above, and the true distance gives the best constants.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(lambda x: x - 3, [0], method=hs.AdaPEG(radius=3)).x.round(6)
        array([3.])
    """

    radius: float | None = None

    traits: ClassVar[Traits] = Traits(stochastic_point="average", is_adaptive=True)

    def __post_init__(self) -> None:
        if self.radius is not None:
            checks.require_positive("radius", self.radius)

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> AdaPEGState:
        operator_value, x0_norm = operator(x0), _compute_norm(x0)
        radius = self.radius or get_namespace(x0).where(x0_norm > 1, x0_norm, 1)
        gamma = radius / _replace_zero_with_one(_compute_norm(operator_value))
        return AdaPEGState(x0, x0, operator_value, x0, radius, gamma, 0.0)

    def step(
        self, operator: Operator, prox: Prox, state: AdaPEGState, step_size: Scalar
    ) -> AdaPEGState:
        gamma = state.step_size
        center = state.base + state.anchor_weight * (state.anchor - state.base)
        leading = prox(center - gamma * state.past_value, gamma)
        operator_value = operator(leading)
        base = prox(center - gamma * operator_value, gamma)
        # This adds |operator_value - past_value|^2 / radius^2 to 1 / gamma^2.
        relative_change = _compute_norm(gamma * (operator_value - state.past_value)) / state.radius
        decay = (1 + relative_change**2) ** -0.5
        return AdaPEGState(
            base, leading, operator_value, state.anchor, state.radius, decay * gamma, 1 - decay
        )


def _compute_norm(vector: Array) -> Scalar:
    return (vector @ vector) ** 0.5


def _replace_zero_with_one(norm: Scalar) -> Scalar:
    return norm + (norm == 0)
