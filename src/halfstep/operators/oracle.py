"""The wrapper through which every call of the user's operator passes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import checks
from ..backend import Array, Layout, Scalar, Tree
from .affine import Affine, PackedAffine
from .finite_sum import FiniteSum, PackedMean
from .incremental import build_incremental_affine
from .packed import PackedFunction, PackedOperator
from .stochastic import Stochastic, make_replayable


def pack_operator(function: Callable[..., Tree], layout: Layout) -> PackedOperator:
    if isinstance(function, PackedOperator):
        return function
    if isinstance(function, Affine):
        return PackedAffine(function, layout)
    if isinstance(function, FiniteSum):
        return PackedMean(function, layout)
    return PackedFunction(function, layout, "the operator's value")


class Oracle:
    """A user's operator as a function of the packed vector."""

    # Returns V(x). A stochastic operator also takes the sample index, so that it can be repeated.
    # It must not refer to self: that cycle would keep the user's arrays alive.
    evaluate: Callable[..., Array]

    def __init__(self, operator: Any, layout: Layout, args: Any, rng: Any) -> None:
        self.is_stochastic = isinstance(operator, Stochastic)
        self.affine = operator if isinstance(operator, Affine) else None
        self._layout, args = layout, checks.to_argument_tuple(args)
        if not (self.is_stochastic or callable(operator)):
            raise TypeError(
                "operator must be a function V(x), Affine(M, q) or Stochastic(sample), "
                f"got {type(operator).__name__}"
            )
        function = operator.sample if self.is_stochastic else operator
        self._packed = pack_operator(function, layout)
        evaluate, asarray = self._packed.evaluate_packed, layout.backend.asarray
        if self.is_stochastic:
            get_generator = _create_replayable_generator(layout, rng)
            self.evaluate = lambda x, index: asarray(evaluate(x, get_generator(index), *args))
        elif args or self._packed is function:
            self.evaluate = lambda x: asarray(evaluate(x, *args))
        else:
            self.evaluate = evaluate

    @property
    def eps(self) -> float:
        """The machine epsilon of x or of V(x), whichever is larger."""
        return self._packed.eps

    def build_incremental_evaluator(self) -> Callable[[Array], Array] | None:
        """Return a faster, slightly inexact `evaluate` for the default method, if there is one."""
        backend = self._layout.backend
        if not (self.affine and backend.xp is np and backend.dtype == np.float64):
            return None
        return build_incremental_affine(self.affine.M, backend.asarray(self.affine.q))


def _create_replayable_generator(layout: Layout, rng: Any) -> Callable[[Scalar], Any]:
    try:
        return make_replayable(layout.backend.create_generator(rng))
    except (TypeError, ValueError):
        raise TypeError(f"rng must be a seed or a generator, got {rng!r}") from None
