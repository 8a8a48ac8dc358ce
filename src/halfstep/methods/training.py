"""The single-call update rules in training-loop form, shared by the PyTorch and optax wrappers.

A step starts at the leading state, where the gradient was evaluated. An inner optimizer converts
that gradient into an `update`, which is -lr * gradient for plain SGD. The update is applied once to
the `anchor` and once more to extrapolate. Without a domain the three rules are identical.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import checks
from ..backend import Array
from ..sets import Box, CappedSimplex, Geometry, Proximal, Simplex

type Project = Callable[[Array], Array]


class Iterates(NamedTuple):
    base: Array
    leading: Array
    anchor: Array  # the point to which the next update is applied


type UpdateRule = Callable[[Project, Array, Array], Iterates]


def take_past_step(project: Project, anchor: Array, update: Array) -> Iterates:
    base = project(anchor + update)
    return Iterates(base, project(base + update), base)


def take_reflected_step(project: Project, anchor: Array, update: Array) -> Iterates:
    anchor = project(anchor)  # otherwise an infeasible start is reflected across the set
    base = project(anchor + update)
    return Iterates(base, base + (base - anchor), base)


def take_optimistic_step(project: Project, anchor: Array, update: Array) -> Iterates:
    base = anchor + update
    leading = project(base + update)
    return Iterates(base, leading, leading - update)


def is_per_array(domain: Proximal) -> bool:
    """Whether `domain` constrains each array separately, rather than their concatenation."""
    return isinstance(domain, Box) or getattr(domain, "axis", None) is not None


def has_fixed_sum(domain: Proximal) -> bool:
    """Whether projection onto `domain` is invariant to a constant added to each slice."""
    return isinstance(domain, Simplex | CappedSimplex)


def center_gradient(xp: Any, gradient: Array, axis: int | None) -> Array:
    """Remove the component that is normal to a set with a fixed sum along `axis`.

    It does not affect the projection, but an adaptive optimizer would divide the update by it.
    """
    return gradient - xp.mean(gradient, axis=axis, keepdims=True)


def require_set(domain: Proximal, geometry: Geometry) -> None:
    """Reject a penalty: its prox needs a step size, which an inner optimizer does not expose."""
    if not geometry.is_set:
        raise TypeError(
            f"domain must be a set or a projection function, got {domain!r:.80}; "
            "add a penalty to the loss"
        )


def equalize_update(xp: Any, update: Array, divisor: Array, axis: int | None) -> Array:
    """Return the update that an adaptive optimizer would make with one `divisor` for all entries.

    Adam divides each gradient entry by its own magnitude. With a projection that couples entries,
    this has spurious fixed points: on a simplex, every point at which all losses are positive.
    """
    return update * (divisor / xp.sqrt(xp.mean(divisor * divisor, axis=axis, keepdims=True)))


def get_average_decay(average: Any) -> float | None:
    """Return the per-step decay of the averaging weights, or None if averaging is disabled."""
    if average is None:
        return None
    if isinstance(average, str | bool):
        if average != "uniform":
            raise ValueError(
                f"average must be None, 'uniform' or a decay such as 0.999, got {average!r}"
            )
        return 1.0
    return checks.require_fraction("average", average)
