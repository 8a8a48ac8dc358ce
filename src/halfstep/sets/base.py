"""Base classes and parameter conversion for sets and penalties."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ..backend import (
    Array,
    Labels,
    Layout,
    Scalar,
    Tree,
    align_labels,
    as_real_array,
    build_layout,
    get_labels,
    get_namespace,
    is_traced,
    requires_gradient,
    to_numpy,
)
from ..backend.torch_modes import reject_forward_mode


class Mirror(NamedTuple):
    """A set in the coordinates of its mirror map, where a Bregman step is a subtraction."""

    dual: Callable[[Array], Array]
    prox: Callable[[Array, Scalar], Array]  # the Bregman projection, in dual coordinates
    primal: Callable[[Array], Array]


class Geometry(NamedTuple):
    """A set or penalty bound to a layout: functions of the packed vector.

    All but `prox` are optional capabilities.
    """

    # prox(x, step). With several `blocks`, step may be a vector that is constant within each.
    prox: Callable[[Array, Scalar], Array]
    # residual(x, operator_value, fallback): a vector of small norm in operator_value + N(x), up to
    # the signs of its entries. `fallback` is another such vector, used for the blocks of a product
    # that define no `residual`.
    residual: Callable[[Array, Array, Array], Array] | None = None
    # (lower, upper), each broadcastable to the vector, if the set is exactly that box.
    bounds: tuple[Array, Array] | None = None
    # False for a penalty, whose prox depends on the step.
    is_set: bool = True
    # blocks(): a NumPy block index 0, 1, ... for each entry. The prox is separable across blocks,
    # so each may have its own scale and step. None means that all entries are one block.
    blocks: Callable[[], Array] | None = None
    # None if the set has Euclidean steps only.
    mirror: Mirror | None = None

    def get_block_indices(self, size: int) -> Array:
        return self.blocks() if self.blocks else np.zeros(size, int)


class Proximal(ABC):
    """A closed convex set or penalty."""

    # Properties that determine whether a penalty has an exact joint prox with this set.
    is_nonnegative: ClassVar[bool] = False
    commutes_with_shrinkage: bool = False

    # The parameters that may differ between blocks in `stack_sets`; None disables stacking.
    stackable_parameters: ClassVar[tuple[str, ...] | None] = None

    # The labels of x that a matrix parameter implies, if that is a pandas object.
    _column_labels: Labels = ()

    has_user_prox: bool = False  # if so, a solve tests that the prox leaves its solution unchanged
    _is_differentiated: bool = False  # see `as_differentiable`

    @abstractmethod
    def bind(self, layout: Layout) -> Geometry:
        """Check the parameters against a point's layout and convert them to its array type."""

    def prox(self, x: Tree, step: Scalar = 1.0) -> Tree:
        """Return the minimizer of step * g(y) + |y - x|^2 / 2. A set ignores `step`."""
        layout, vector = build_layout("x", x)
        result = self.bind(layout).prox(vector, step)
        return layout.unpack(result + 0 if result is vector else result)

    def iterate_labels(self) -> Iterator[Labels]:
        """Yield the labels of each parameter, for `Layout.adopt_labels`."""
        yield self._column_labels
        for value in vars(self).values():
            yield from (
                value.iterate_labels() if isinstance(value, Proximal) else [get_labels(value)]
            )

    def as_differentiable(self) -> Self:
        """Return a copy with the same values, whose autodiff is also valid at ties.

        Autodiff averages the branches of each tie separately, which need not be a derivative of
        the whole prox. Selecting one smooth piece costs more, so the iterations do not do it.
        """
        differentiable = copy.copy(self)
        differentiable._is_differentiated = True
        return differentiable

    def get_extremum_functions(self, xp: Any) -> tuple[Callable[..., Array], Callable[..., Array]]:
        """Return maximum and minimum. If differentiated, a tie selects the first argument."""
        if not self._is_differentiated:
            return xp.maximum, xp.minimum
        return (
            lambda a, b: xp.where(a == b, a, xp.maximum(a, b)),
            lambda a, b: xp.where(a == b, a, xp.minimum(a, b)),
        )

    def get_stack_key(self) -> Hashable | None:
        """Return a key that is equal for sets that `stack_sets` can combine, or else None."""
        if self.stackable_parameters is None:
            return None
        for name, value in vars(self).items():
            if name in self.stackable_parameters:
                if not isinstance(value, float):
                    return None
            elif value is not None and name != "_is_differentiated":
                return None
        return type(self)

    def stack_sets(self, sets: Sequence[Self]) -> Self:
        """Return the set of matrices whose k-th row lies in sets[k]."""
        stacked = copy.copy(self)
        for name in self.stackable_parameters or ():
            setattr(stacked, name, np.array([[getattr(member, name)] for member in sets]))
        if "axis" in vars(self):
            vars(stacked)["axis"] = -1
        return stacked

    def __repr__(self) -> str:
        parameters = {
            k: v for k, v in vars(self).items() if v is not None and not k.startswith("_")
        }
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in parameters.items())})"


class RowwiseProximal(Proximal):
    """Applies to all entries together, or to each slice along `axis` in one array operation."""

    axis: int | None

    @abstractmethod
    def bind_rows(self, rows: "RowView") -> Callable[[Array, Scalar], Array]:
        """Return the prox of an array whose last axis runs along each slice."""

    def bind(self, layout: Layout) -> Geometry:
        rows = RowView(layout, self.axis)
        prox = self.bind_rows(rows)
        if self.axis is None:
            return Geometry(prox)

        def compute_rowwise_prox(x: Array, step: Scalar) -> Array:
            step = rows.split_rows(step)[..., :1] if getattr(step, "ndim", 0) else step
            return rows.join_rows(prox(rows.split_rows(x), step))

        return Geometry(compute_rowwise_prox, blocks=rows.get_block_indices)


class RowView:
    """A view of a packed vector as slices along one axis."""

    def __init__(self, layout: Layout, axis: int | None) -> None:
        self.layout, self.axis = layout, axis
        self.backend, self.xp = layout.backend, layout.backend.xp
        shape = layout.shape
        if axis is None:
            self.length, self.batch_shape = layout.size, tuple[int, ...]()
            return
        if layout.blocks:
            raise ValueError(
                f"axis={axis!r} requires x to be one array, but x has {len(layout.blocks)} blocks; "
                "use Product to give each block its own set"
            )
        if not isinstance(axis, int | np.integer) or not -len(shape) <= axis < len(shape):
            raise ValueError(f"axis={axis!r} is out of range for x of shape {shape}")
        axis %= len(shape)
        self.length, self.batch_shape = shape[axis], shape[:axis] + shape[axis + 1 :]

    def split_rows(self, vector: Array) -> Array:
        if self.axis is None:
            return vector
        return vector.reshape(self.layout.shape).swapaxes(self.axis, -1)

    def join_rows(self, rows: Array) -> Array:
        return rows if self.axis is None else rows.swapaxes(self.axis, -1).reshape(-1)

    def get_block_indices(self) -> Array:
        """Return the index of the slice that contains each entry."""
        indices = np.arange(self.layout.size) // self.length
        return self.join_rows(indices.reshape(*self.batch_shape, self.length))

    def convert_entry_parameter(self, name: str, value: Any) -> Array:
        """Convert a parameter that has a value for each entry of x."""
        array = convert_entry_parameter(name, value, self.layout)
        return self.split_rows(array) if array.ndim else array

    def convert_slice_parameter(self, name: str, value: Any) -> Array:
        """Convert a parameter that has a value for each slice, so that it broadcasts along it."""
        labels = list(self.layout.labels)
        if labels and self.axis is not None and len(get_labels(value)) == 1:
            del labels[self.axis]
        array = self.backend.asarray(align_parameter(name, value, tuple(labels)))
        if math.prod(array.shape) == 1:
            return array.reshape(())
        if self.axis is not None and array.ndim == len(self.batch_shape) + 1:
            transposed = array.swapaxes(self.axis, -1)  # the shape of a sum with keepdims=True
            if transposed.shape[-1] == 1 and math.prod(transposed.shape) == math.prod(
                self.batch_shape
            ):
                return transposed
        if tuple(array.shape) != self.batch_shape:
            raise ValueError(
                f"{name} has shape {tuple(array.shape)}; expected a scalar, or one value per "
                f"slice along axis={self.axis}, which is shape {self.batch_shape}"
            )
        return self.xp.expand_dims(array, axis=self.axis).swapaxes(self.axis, -1)

    def compute_norms(self, rows: Array) -> Array:
        """Return each slice's Euclidean norm, even where its square overflows or underflows."""
        max_magnitude = self.xp.max(abs(rows), axis=-1, keepdims=True)
        is_zero = max_magnitude == 0  # where the square root would have no derivative
        scaled = rows / (max_magnitude + is_zero)
        return max_magnitude * self.xp.sqrt((scaled * scaled).sum(-1)[..., None] + is_zero)


def build_entrywise_blocks(layout: Layout) -> Callable[[], Array]:
    """Return the `blocks` of a prox that is separable across all entries."""
    return lambda: np.arange(layout.size)


def align_parameter(name: str, value: Any, labels: Labels, source: str = "x") -> Any:
    """Return a pandas object as an array in the order of `labels`, and anything else unchanged."""
    return np.array(align_labels(name, value, labels, source)) if get_labels(value) else value


def convert_entry_parameter(name: str, value: Any, layout: Layout) -> Array:
    """Convert a parameter to a 0-d array, or to a packed vector with a value for each entry."""
    backend = layout.backend
    array = backend.asarray(align_parameter(name, value, layout.labels))
    if math.prod(array.shape) == 1:
        return array.reshape(())
    try:
        return backend.xp.broadcast_to(array, layout.shape).reshape(-1)
    except (ValueError, RuntimeError):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, which does not broadcast to x of shape "
            f"{layout.shape}"
        ) from None


def validate_parameter(
    name: str, value: Any, *, minimum: float = -math.inf, require_finite: bool = True
) -> Any:
    """Validate a set's parameter, and return it as a float, an array or a pandas object."""
    if type(value) in (int, float) and minimum <= value < math.inf and value > -math.inf:
        return float(value)
    array = as_real_array(name, value)
    reject_forward_mode(array)
    if is_traced(array):  # tracing cannot raise on a value, so NaN makes the solve fail
        return get_namespace(array).where(array >= minimum, array, math.nan)
    values = to_numpy(array)
    is_valid = (values >= minimum) & (np.isfinite(values) | (not require_finite))
    if not is_valid.all():
        expected = "finite" if require_finite else "a number"
        expected += f" and at least {minimum:g}" if minimum > -math.inf else ""
        raise ValueError(f"{name} must be {expected}, got {values[~is_valid].flat[0]}")
    if get_labels(value):  # the labels are matched to those of x when the set is bound
        return value
    is_constant_scalar = values.ndim == 0 and not requires_gradient(array)
    return float(values) if is_constant_scalar else array
