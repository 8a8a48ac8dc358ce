"""Operators that the library builds for one problem, and that work on its packed vector."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array, Layout, Tree
from ..backend.dtypes import get_dtype_names, reject_half_precision

FLOAT32_EPS = float(np.finfo(np.float32).eps)


class PackedOperator(ABC):
    layout: Layout

    @property
    def eps(self) -> float:
        """The machine epsilon of x or of the user's values so far, whichever is larger."""
        return self.layout.eps

    @abstractmethod
    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        """Return V(x) in a new array, without modifying x."""

    def __call__(self, x: Tree, *args: Any) -> Tree:
        return self.layout.unpack(self.evaluate_packed(self.layout.pack("x", x), *args))

    def estimate_difference_error(self, x: Array, *args: Any) -> Array | None:
        """Estimate the error in each entry of V(x), if V comes from finite differences."""
        return None

    def refine_difference_steps(self, x: Array, target_error: float, *args: Any) -> bool:
        """Reduce each entry's error near x toward `target_error`. Return whether V changed."""
        return False


class PackedFunction(PackedOperator):
    """A user's function, which takes and returns the structure of x."""

    def __init__(self, function: Callable[..., Tree], layout: Layout, value_name: str) -> None:
        self.function, self.layout, self.value_name = function, layout, value_name
        self._eps, self._is_first_call = layout.eps, True

    @property
    def eps(self) -> float:
        return self._eps

    def evaluate_packed(self, x: Array, *args: Any) -> Array:
        layout, copy = self.layout, self.layout.backend.copy
        # Copy the input and the output: the function may work in place or reuse a buffer.
        value = self.function(layout.unpack(copy(x)), *args)
        packed_value = copy(layout.pack(self.value_name, value))
        if self._is_first_call:
            reject_half_precision(self.value_name, value)
            self._is_first_call = False
            if "float32" in get_dtype_names(value):
                self._eps = max(self._eps, FLOAT32_EPS)
        return packed_value
