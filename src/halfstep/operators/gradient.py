"""Operators built from the gradients of scalar functions."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backend import Array, Layout, Scalar, Tree, build_layout
from ..backend.autodiff import compute_gradient
from ..backend.dtypes import reject_half_precision
from .differences import BlockFunction, FiniteDifferences
from .packed import PackedOperator

# A larger relative error of the finite differences at x0 triggers a search for better steps.
MAX_INITIAL_RELATIVE_ERROR = 1e-5
SHARED = -1  # the owner of a constraint that restricts all players


class Players(NamedTuple):
    """The blocks of x that minimize an objective each, for the second-order conditions."""

    starts: tuple[int, ...] = (0,)  # of the blocks, in the packed vector
    is_minmax: bool = False  # whether the second player responds to the first
    dual_owners: tuple[int, ...] = ()  # for each multiplier, unless all constraints are shared


class Gradient:
    """The gradient of `f(x, *args)`. Subclasses give each block its own function or sign."""

    player_structure: Players | None = Players()

    def __init__(self, f: Callable[..., Scalar], name: str = "f") -> None:
        if not callable(f):
            raise TypeError(f"{name} must be a function, got {f!r:.80}")
        self.f, self.name = f, name

    def __call__(self, x: Tree, *args: Any) -> Tree:
        return self.bind_layout(*build_layout("x", x), None)(x, *args)

    def build_block_functions(
        self, layout: Layout, x: Array, args: tuple[Any, ...]
    ) -> list[BlockFunction]:
        def evaluate_block(x_block: Array) -> Scalar:
            return as_scalar(self.name, self.f(layout.unpack(x_block), *args))

        return [BlockFunction(slice(0, layout.size), evaluate_block)]

    def compute_autodiff_gradient(
        self, layout: Layout, x: Array, args: tuple[Any, ...], tracks_captured: bool
    ) -> Array:
        """Return the gradients by JAX or PyTorch. See `compute_gradient` for `tracks_captured`."""
        block_functions = self.build_block_functions(layout, x, args)
        return layout.backend.xp.concat(
            [
                compute_gradient(f, x[span], tracks_captured=tracks_captured)
                for span, f in block_functions
            ]
        )

    def apply_signs(self, layout: Layout, derivatives: Array) -> Array:
        return derivatives

    def bind_layout(self, layout: Layout, x0: Array, geometry: Any) -> PackedOperator:
        """Return the operator for one problem. x0 determines the finite-difference steps."""
        if layout.backend.xp is not np:
            return _AutodiffOperator(self, layout)
        return _FiniteDifferenceOperator(self, layout, FiniteDifferences(layout, geometry, x0))


def gradient(f: Callable[..., Scalar]) -> Gradient:
    """Return the gradient of `f(x, *args)` as an operator.

    It comes from JAX or PyTorch, according to the arrays in x. For NumPy arrays it comes from
    finite differences, whose error `solve` then adds to the residual.

    Args:
        f: A function `f(x, *args)` that returns a scalar.

    Returns:
        An operator. Given it, `solve` also tests the second-order conditions for a minimum of f.

    Examples:
        >>> import halfstep as hs
        >>> operator = hs.gradient(lambda x: (x[0] - 2) ** 2 + (x[1] - 0.5) ** 2)
        >>> hs.solve(operator, [0, 0], domain=hs.Box(0, 1)).x.round(6)
        array([1. , 0.5])
    """
    return Gradient(f)


class _UserGradient(NamedTuple):
    function: Callable[..., Tree]
    player_structure: Players

    def __call__(self, x: Tree, *args: Any) -> Tree:
        return self.function(x, *args)


def attach_players(operator: Any, players: Players | None) -> Any:
    """Return the operator as these players' gradients. None skips the second-order conditions."""
    if isinstance(operator, Gradient):
        operator = copy.copy(operator)
        operator.player_structure = players
        return operator
    return _UserGradient(operator, players) if players and callable(operator) else operator


def get_players(operator: Any) -> Players | None:
    return operator.player_structure if isinstance(operator, Gradient | _UserGradient) else None


class _AutodiffOperator(PackedOperator):
    def __init__(self, objective: Gradient, layout: Layout) -> None:
        self.objective, self.layout = objective, layout
        # One value with autograd history is enough to tell the solve that gradients are required.
        self.is_first_call = True

    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        derivatives = self.objective.compute_autodiff_gradient(
            self.layout, x, args, self.is_first_call
        )
        self.is_first_call = False
        return self.objective.apply_signs(self.layout, derivatives)


class _FiniteDifferenceOperator(PackedOperator):
    def __init__(self, objective: Gradient, layout: Layout, differences: FiniteDifferences) -> None:
        self.objective, self.layout, self.differences = objective, layout, differences
        self.is_first_call = True

    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        block_functions = self.objective.build_block_functions(self.layout, x, args)
        derivatives = self.differences.compute_gradient(block_functions, x)
        if self.is_first_call:
            self.is_first_call = False
            target_error = MAX_INITIAL_RELATIVE_ERROR * abs(derivatives).max()
            if self.differences.refine_steps(
                block_functions, x, target_error if target_error < math.inf else 0.0, is_start=True
            ):
                derivatives = self.differences.compute_gradient(block_functions, x)
        return self.objective.apply_signs(self.layout, derivatives)

    def estimate_difference_error(self, x: Array, *args: Any) -> Array:
        return self.differences.estimate_error(
            self.objective.build_block_functions(self.layout, x, args), x
        )

    def refine_difference_steps(self, x: Array, target_error: float, *args: Any) -> bool:
        return self.differences.refine_steps(
            self.objective.build_block_functions(self.layout, x, args), x, target_error
        )


def as_scalar(name: str, value: Any) -> Scalar:
    """Return a function's value as a real scalar, in its own library and precision."""
    if isinstance(value, float):
        return value
    if isinstance(value, int | np.integer):
        return float(value)
    shape = getattr(value, "shape", None)
    if shape is None or math.prod(shape) != 1 or "complex" in str(value.dtype):
        description = f"shape {tuple(shape)}" if shape else f"{value!r:.80}"
        raise ValueError(f"{name} must return one real number, got {description}")
    reject_half_precision(f"the value of {name}", value)
    if isinstance(value, np.ndarray):
        return as_scalar(name, value.flat[0])
    return value.reshape(()) if shape else value
