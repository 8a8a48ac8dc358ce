"""Step sizes that depend on the iteration t = 1, 2, ..."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import checks
from ..backend import Scalar


@dataclass(frozen=True)
class Decay:
    """The step size gamma / (t + b) ** power at iteration t = 1, 2, ...

    The default power suits a stochastic, strongly monotone operator: PEG's squared error is then
    O(1/t) if gamma > 1/alpha and b >= 4 * beta * gamma, for modulus alpha and Lipschitz constant
    beta. With power=0.5 the average converges on any stochastic monotone operator.

    Args:
        gamma: A positive factor.
        b: A non-negative offset, which shortens the first steps.
        power: A non-negative exponent.

    Examples:
        >>> import halfstep as hs
        >>> schedule = hs.Decay(2, b=3)
        >>> schedule(1), schedule(7)
        (0.5, 0.2)
    """

    gamma: float
    b: float = 0.0
    power: float = 1.0

    def __post_init__(self) -> None:
        checks.require_positive("gamma", self.gamma)
        checks.require_non_negative("b", self.b)
        checks.require_non_negative("power", self.power)

    def __call__(self, t: Scalar) -> Scalar:
        return self.gamma / (t + self.b) ** self.power


def build_schedule(step_size: Any) -> Callable[[int], float]:
    """Return t -> step size, validating each value. None, for an adaptive method, gives 1."""
    if step_size is None:
        return lambda t: 1.0
    if callable(step_size):
        return lambda t: checks.require_positive(f"step_size({t})", step_size(t))
    constant_step_size = checks.require_positive("step_size", step_size)
    return lambda t: constant_step_size
