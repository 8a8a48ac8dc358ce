"""Bregman steps: EG and PEG with entropy on simplices, and Euclidean steps on other blocks.

A Bregman step is a subtraction in the dual coordinates, here the logarithms of the weights. So
these are the textbook methods themselves, run in those coordinates, where nothing overflows.
Step-size bounds are for beta as the l1-to-max operator norm: max |K_ij| in a matrix game.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ..backend import Array, Backend, Scalar
from ..sets import Mirror
from .textbook import EG, PEG, Method, Operator, Prox, State
from .traits import Traits

# A weight below this multiple of eps * norm(x) is indistinguishable from rounding error.
NEGLIGIBLE_WEIGHT_FACTOR = 16


class BregmanState(NamedTuple):
    base: Array
    leading: Array
    dual_state: State


@dataclass(frozen=True)
class Bregman:
    """A Euclidean method in the dual coordinates of the domain. `solve` sets `mirror`."""

    mirror: Mirror | None = None

    euclidean: ClassVar[Method]
    # The last iterate can converge arbitrarily slowly.
    traits: ClassVar[Traits] = Traits(exact_point="average", stochastic_point="average")

    def init(self, operator: Operator, prox: Prox, x0: Array, step_size: Scalar) -> BregmanState:
        assert self.mirror
        dual_x0 = self.mirror.prox(self.mirror.dual(x0), step_size)
        return BregmanState(
            x0, x0, self.euclidean.init(lambda _: operator(x0), prox, dual_x0, step_size)
        )

    def step(
        self, operator: Operator, prox: Prox, state: BregmanState, step_size: Scalar
    ) -> BregmanState:
        assert self.mirror
        _, project, to_primal = self.mirror
        dual_state = self.euclidean.step(
            lambda y: operator(to_primal(y)), project, state.dual_state, step_size
        )
        return BregmanState(to_primal(dual_state.base), to_primal(dual_state.leading), dual_state)


class MirrorProx(Bregman):
    """Mirror-prox (Nemirovski 2004): two calls per step; step_size <= 1 / beta.

    From the uniform point of an m by n game, the average has a gap of at most
    log(m n) / (step_size t).
    """

    euclidean = EG()
    calls: ClassVar[int] = 2


class OptimisticMirror(Bregman):
    """Optimistic mirror descent (Rakhlin and Sridharan 2013): one call per step, and one in `init`.

    It has mirror-prox's bound, for step_size <= 1 / (2 beta).
    """

    euclidean = PEG(warm=True)


def zero_negligible_weights(backend: Backend, x: Array) -> Array:
    """Make weights below the rounding error negative, so that a projection sets them to zero.

    Entropic steps keep every weight strictly positive.
    """
    threshold = NEGLIGIBLE_WEIGHT_FACTOR * backend.eps * backend.norm(x)
    return backend.xp.where((x >= 0) & (x < threshold), -threshold, x)
