"""User-defined sets and penalties."""

from collections.abc import Callable
from typing import Any

from ..backend import Array, Layout, Scalar, Tree
from ..backend.dtypes import get_dtype_names
from .base import Geometry, Proximal


class UserProx(Proximal):
    """Wraps `prox(x, step)`, which takes and returns the user's own structure."""

    has_user_prox = True

    def __init__(self, prox: Callable[[Tree, Scalar], Tree], *, is_set: bool) -> None:
        self.function, self.is_set = prox, is_set

    def bind(self, layout: Layout) -> Geometry:
        copy = layout.backend.copy

        def prox(x: Array, step: Scalar) -> Array:
            # Copy the input and the output: the function may work in place or reuse a buffer.
            result = self.function(layout.unpack(copy(x)), step)
            if "bool" in get_dtype_names(result):
                raise ValueError(
                    "domain or penalty returned Booleans: a projection must return the nearest "
                    "point of the set, not a membership test"
                )
            return copy(layout.pack("the projection's value", result))

        return Geometry(prox, is_set=self.is_set)


class Projection(UserProx):
    """A closed convex set that is given by its projection.

    Args:
        project: A function that returns the point of the set nearest to x in the Euclidean norm.
            It takes and returns the structure of x, and must be exact.

    Examples:
        >>> import numpy as np
        >>> import halfstep as hs
        >>> equal_entries = hs.Projection(lambda x: np.full_like(x, x.mean()))
        >>> equal_entries.prox([1, 3])
        array([2., 2.])
    """

    def __init__(self, project: Callable[[Tree], Any]) -> None:
        if not callable(project):
            raise TypeError(f"project must be callable, got {project!r}")
        super().__init__(lambda x, step: project(x), is_set=True)
