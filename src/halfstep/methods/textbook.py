"""The methods of Hsieh, Iutzeler, Malick and Mertikopoulos (2019), as the paper states them.

Each step-size bound is for a monotone operator with Lipschitz constant beta.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from ..backend import Array, Scalar

type Operator = Callable[[Array], Array]
type Prox = Callable[[Array, Scalar], Array]


class State(NamedTuple):
    base: Array  # X_{t+1}
    leading: Array  # X_{t+1/2}
    past: Array = None  # reused by the next step: V_{t+1/2}, or X_t for RG


class Method(Protocol):
    """An update rule over one flat vector. Its state has the fields `base` and `leading`."""

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> Any: ...

    def step(self, operator: Operator, prox: Prox, state: Any, step_size: Scalar) -> Any: ...


@dataclass(frozen=True)
class FB:
    """Forward-backward: one call and one projection per step.

    Monotonicity is not sufficient: on a bilinear game it diverges for every step size.

    Examples:
        >>> import halfstep as hs
        >>> hs.solve(lambda x: x - 3, [0], method=hs.FB(), step_size=0.5).x.round(6)
        array([3.])
    """

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> State:
        return State(x0, x0)

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        return State(prox(state.base - step_size * operator(state.base), step_size), state.base)


@dataclass(frozen=True)
class EG:
    """Extra-gradient (Korpelevich 1976): two calls and two projections; step_size < 1 / beta.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]], [-2, 1])
        >>> hs.solve(operator, [0, 0], method=hs.EG(), step_size=0.7).x.round(6)
        array([1., 2.])
    """

    calls: ClassVar[int] = 2

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> State:
        return State(x0, x0)

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        leading = prox(state.base - step_size * operator(state.base), step_size)
        return State(prox(state.base - step_size * operator(leading), step_size), leading)


@dataclass(frozen=True)
class _PastValueMethod:
    warm: bool = False

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> State:
        return State(x0, x0, operator(x0) if self.warm else 0 * x0)


class PEG(_PastValueMethod):
    """Past extra-gradient (Popov 1980): one call and two projections; step_size < 1 / (2 beta).

    Args:
        warm: Start from V_{1/2} = V(x0), which costs one call. The default is V_{1/2} = 0.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]], [-2, 1])
        >>> hs.solve(operator, [0, 0], method=hs.PEG(warm=True), step_size=0.45).x.round(6)
        array([1., 2.])
    """

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        leading = prox(state.base - step_size * state.past, step_size)
        operator_value = operator(leading)
        return State(
            prox(state.base - step_size * operator_value, step_size), leading, operator_value
        )


class OG(_PastValueMethod):
    """Optimistic gradient (Daskalakis et al. 2018): one call and one projection.

    Needs step_size < 1 / (2 beta). The base state may leave the set, but the operator is never
    called there.

    Args:
        warm: Start from V_{1/2} = V(x0), which costs one call. The default is V_{1/2} = 0.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]], [-2, 1])
        >>> hs.solve(operator, [0, 0], method=hs.OG(), step_size=0.45).x.round(6)
        array([1., 2.])
    """

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        leading = prox(state.base - step_size * state.past, step_size)
        operator_value = operator(leading)
        return State(leading + step_size * (state.past - operator_value), leading, operator_value)


@dataclass(frozen=True)
class RG:
    """Reflected gradient (Malitsky 2015): one call and one projection.

    Needs step_size < (sqrt(2) - 1) / beta. The operator is called outside the set; if yours is
    undefined there, use PEG.

    Args:
        warm: Start from X_0 = x0 and one forward-backward step to X_1, which costs one call.
            The default is X_0 = X_1 = x0.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.Affine([[0, 1], [-1, 0]], [-2, 1])
        >>> hs.solve(operator, [0, 0], method=hs.RG(), step_size=0.4).x.round(6)
        array([1., 2.])
    """

    warm: bool = False

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> State:
        base = prox(x0 - step_size * operator(x0), step_size) if self.warm else x0
        return State(base, x0, x0)

    def step(self, operator: Operator, prox: Prox, state: State, step_size: Scalar) -> State:
        leading = 2 * state.base - state.past
        base = prox(state.base - step_size * operator(leading), step_size)
        return State(base, leading, state.base)
