"""Operators that are the mean of many terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .. import checks
from ..backend import Array, Layout, Scalar, Tree, build_layout
from .packed import PackedFunction, PackedOperator


@dataclass(frozen=True)
class FiniteSum:
    """The mean of `term(x, i, *args)` over i = 0, ..., count - 1. Calling it returns that mean.

    A solve counts one call for each term, and its result is certified on the exact mean.

    Args:
        term: A function `term(x, i, *args)` that returns the structure of x.
        count: The number of terms.

    Examples:
        >>> import halfstep as hs
        >>> observations = [1, 2, 6]
        >>> operator = hs.FiniteSum(lambda x, i: x - observations[i], count=3)
        >>> hs.solve(operator, [0], rng=0).x.round(6)
        array([3.])
    """

    term: Callable[..., Tree]
    count: int

    def __post_init__(self) -> None:
        if not callable(self.term):
            raise TypeError(f"term must be callable as term(x, i), got {self.term!r:.80}")
        object.__setattr__(self, "count", checks.require_integer("count", self.count, 1))

    def __call__(self, x: Tree, *args: Any) -> Tree:
        layout, vector = build_layout("x", x, lambda backend: backend.with_autograd())
        return layout.unpack(PackedMean(self, layout).evaluate_packed(vector, *args))

    def bind(self, layout: Layout, args: tuple[Any, ...]) -> Callable[[Array, Scalar], Array]:
        """Return term i as a function of a packed vector."""
        term = PackedMean(self, layout).term
        return lambda x, i: term.evaluate_packed(x, i, *args)


class PackedMean(PackedOperator):
    def __init__(self, finite_sum: FiniteSum, layout: Layout) -> None:
        self.layout, self.count = layout, finite_sum.count
        self.term = PackedFunction(finite_sum.term, layout, "the term's value")

    @property
    def eps(self) -> float:
        return self.term.eps

    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        return self.layout.backend.compute_mean(
            lambda x, i: self.term.evaluate_packed(x, i, *args), x, self.count
        )
