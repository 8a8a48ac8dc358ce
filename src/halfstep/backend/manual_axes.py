"""Types inside `jax.shard_map`, where an array's type names the mesh axes that it varies over.

The branches of a `cond` and the state of a loop must agree in those axes. So a solve marks all
that it computes as varying over every axis that its problem varies over.
"""

from typing import Any

import jax

from .arrays import Array

_COLLECTIVE_PREFIXES = (
    "psum",
    "pmax",
    "pmin",
    "ppermute",
    "all_gather",
    "all_to_all",
    "reduce_scatter",
)


def get_varying_axes(aval: Any) -> frozenset[Any]:
    return frozenset(aval.manual_axis_type.varying)


def collect_varying_axes(tree: Any) -> frozenset[Any]:
    """Return the axes that any array of a pytree varies over."""
    tracers = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)]
    return frozenset().union(*(get_varying_axes(jax.typeof(tracer)) for tracer in tracers))


def mark_as_varying(array: Array, axes: frozenset[Any]) -> Array:
    if not axes or not (missing := axes - get_varying_axes(jax.typeof(array))):
        return array
    return jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying")


def reject_collectives(equations: list[Any], axes: frozenset[Any]) -> None:
    """Devices with different problems take different numbers of steps, so none may wait."""
    for equation in equations:
        names = equation.params.get("axes") or equation.params.get("axis_name")
        is_collective = equation.primitive.name.startswith(_COLLECTIVE_PREFIXES)
        if is_collective and axes.intersection(names if isinstance(names, tuple) else [names]):
            raise ValueError(
                f"under jax.shard_map each device along {set(axes)} solves its own problem, but "
                f"the operator or the domain calls {equation.primitive.name} across them. To "
                "distribute one problem, pass sharded arrays outside shard_map"
            )
