"""A road network with its demand, validated."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ... import checks
from ...backend import Array, align_labels, get_labels
from .demand import VehicleClass, VehicleClassList, as_demand
from .validation import (
    EntryError,
    as_node_names,
    as_read_only_floats,
    find_first_invalid,
    find_indices,
    format_count,
)

LINK_COLUMNS = ("free_flow_time", "capacity", "b", "power", "length", "toll")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """An immutable road network: directed links, and the demand for trips on them.

    The cost of a link is

        free_flow_time * (1 + b * (flow / capacity)**power) + toll_factor * toll
                                                            + distance_factor * length

    where the two factors are numbers, and the rest are numbers or have a value for each link.

    Args:
        tails: The node at which each link starts. Nodes are integers or strings.
        heads: The node at which each link ends.
        demand: {(origin, destination): trips}, a `Demand`, or a list of `VehicleClass`.
        free_flow_time: The travel time at zero flow. It is required unless `cost` is given.
        capacity: The flow at which the delay is b * free_flow_time. It is likewise required.
        b: The coefficient of the delay.
        power: The exponent of the delay.
        length: The length of each link.
        toll: The toll on each link.
        toll_factor: The time that one unit of toll is worth.
        distance_factor: The time that one unit of length is worth.
        cost: A function from all link flows to all travel times, in place of the first term.
            With classes it gets a row of flows for each, and may return a row for each.
        marginal_cost: For the system optimum with `cost`: the gradient of flows @ cost(flows),
            as a function of the same kind.
        no_through: Nodes where a route may start or end, but which it may not pass through.
        coordinates: {node: (x, y)}, for maps.
        notes: From a file reader: the columns that it did not use, and the defaults it assumed.

    Examples:
        >>> import halfstep as hs
        >>> network = hs.Network(
        ...     ["A", "A", "B"], ["B", "C", "C"], {("A", "C"): 900}, free_flow_time=5, capacity=500
        ... )
        >>> network.without([("A", "C")])
        Network(3 nodes, 2 links, 900 trips)
    """

    tails: Array
    heads: Array
    demand: Any
    _: KW_ONLY
    free_flow_time: Array = None
    capacity: Array = None
    b: Array = 0.15
    power: Array = 4.0
    length: Array = 0.0
    toll: Array = 0.0
    toll_factor: float = 0.0
    distance_factor: float = 0.0
    cost: Callable[[Array], Array] | None = None
    marginal_cost: Callable[[Array], Array] | None = None
    no_through: Array = ()
    coordinates: Mapping[Any, Any] | None = None
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        attributes = vars(self)
        attributes["notes"] = tuple(self.notes)
        link_names = ("tails", "heads", *LINK_COLUMNS)
        labels = next(filter(None, (get_labels(attributes[name]) for name in link_names)), ())
        for name in link_names:
            attributes[name] = align_labels(name, attributes[name], labels, "an earlier column")
        for name in ("tails", "heads", "no_through"):
            attributes[name] = as_node_names(name, attributes[name])
        for name in ("toll_factor", "distance_factor"):
            attributes[name] = checks.require_non_negative(name, attributes[name])
        self._check_links()
        items = self.demand if isinstance(self.demand, list | tuple) else ()
        if items and all(isinstance(each, VehicleClass) for each in items):
            attributes["demand"] = VehicleClassList(items)
        else:
            attributes["demand"] = as_demand(self.demand)
        self._check_classes()
        for node in self.no_through[find_indices(self.nodes, self.no_through) < 0].tolist():
            raise ValueError(f"no_through contains node {node!r}, which is on no link")
        if self.coordinates is not None:
            self._check_coordinates(self.coordinates)

    def replace(self, **changes: Any) -> "Network":
        """Return a copy with some of the arguments changed."""
        return dataclasses.replace(self, **changes)

    def without(self, links: Any) -> "Network":
        """Return a copy without some links: (from, to) pairs, indices from 0, or a mask."""
        is_kept = ~self.mask("links", links)
        columns = {name: getattr(self, name) for name in ("tails", "heads", *LINK_COLUMNS)}
        changes = {name: column[is_kept] for name, column in columns.items() if column is not None}
        if self.has_classes:
            changes["demand"] = [
                dataclasses.replace(each, banned=self.mask("banned", each.banned)[is_kept])
                for each in self.classes
            ]
        is_remaining = np.isin(self.no_through, [changes["tails"], changes["heads"]])
        return self.replace(no_through=self.no_through[is_remaining], **changes)

    def with_tolls(self, tolls: Array) -> "Network":
        """Return a copy whose only tolls are these, in units of time for every class."""
        classes = [dataclasses.replace(each, toll_factor=None) for each in self.classes]
        demand = classes if self.has_classes else self.demand
        return self.replace(toll=tolls, toll_factor=1, demand=demand)

    def travel_times(self, flows: Array) -> Array:
        """Return free_flow_time * (1 + b * (flows / capacity)**power)."""
        return self.free_flow_time + self.compute_delays(flows)

    def compute_delays(self, flows: Array) -> Array:
        weight, capacity, power = self._bpr_parameters
        return weight * (flows / capacity) ** power

    @cached_property
    def nodes(self) -> Array:
        """The nodes that are on a link, sorted."""
        return np.unique(np.concatenate([self.tails, self.heads]))

    @property
    def has_classes(self) -> bool:
        return isinstance(self.demand, list)

    @cached_property
    def classes(self) -> list[VehicleClass]:
        """The vehicle classes. A plain demand is one class, with an empty name."""
        return self.demand if self.has_classes else [VehicleClass("", self.demand)]

    def mask(self, name: str, links: Any) -> Array:
        """Return a mask of the links selected by (from, to) pairs, by indices or by a mask."""
        if isinstance(links, tuple) and len(links) == 1 and isinstance(links[0], np.ndarray):
            links = links[0]  # from np.nonzero
        mask, selection = np.zeros(len(self.tails), bool), np.asarray(links)
        has_strings = selection.dtype.kind in "UO"
        if selection.shape[-1:] == (2,) and (selection.ndim == 2 or has_strings):
            for tail, head in selection.reshape(-1, 2).tolist():
                if not (matches := self._find_links_between(tail, head)).any():
                    raise ValueError(
                        f"{name} contains ({tail!r}, {head!r}), but no link has that tail and head"
                    )
                mask |= matches
            return mask
        if (
            isinstance(links, tuple)
            and selection.shape == (2,)
            and self._find_links_between(*links).any()
        ):
            raise ValueError(
                f"{name} is ambiguous: write [{links}] for one link, or {list(links)} for two"
            )
        is_binary = selection.dtype.kind in "iu" and np.isin(selection, (0, 1)).all()
        if is_binary and selection.shape == mask.shape and len(mask) > 2:
            raise ValueError(f"{name} repeats the indices 0 and 1; a mask must have dtype bool")
        try:
            mask[selection if selection.size else []] = True
        except IndexError as error:
            raise ValueError(
                f"{name} must be a list of (from, to) pairs or of indices, or a mask: {error}"
            ) from None
        return mask

    def describe_link(self, index: int) -> str:
        return f"the link from node {self.tails[index].item()!r} to {self.heads[index].item()!r}"

    def __repr__(self) -> str:
        trips = sum(each.demand.trips.sum() for each in self.classes)
        classes = f", classes {[each.name for each in self.classes]}" * self.has_classes
        counts = {"node": len(self.nodes), "link": len(self.tails), "trip": trips}
        sizes = (format_count(count, noun) for noun, count in counts.items())
        return f"Network({', '.join(sizes)}{classes})"

    @cached_property
    def _bpr_parameters(self) -> tuple[Array, Array, Array]:
        # A link without delay may have any capacity and power, and must not give 0 * inf.
        weight = self.free_flow_time * self.b
        return weight, np.where(weight > 0, self.capacity, 1), np.where(weight > 0, self.power, 1)

    def _find_links_between(self, tail: Any, head: Any) -> Array:
        return (self.tails == tail) & (self.heads == head)

    def _check_links(self) -> None:
        attributes, link_count = vars(self), len(self.tails)
        if link_count != len(self.heads) or not link_count:
            raise ValueError(
                f"tails and heads need a node for each link, got {link_count} and {len(self.heads)}"
            )
        if self.tails.dtype.kind != self.heads.dtype.kind:
            raise TypeError("tails and heads must both contain integers or both contain strings")
        for name in ("cost", "marginal_cost"):
            if (function := attributes[name]) is not None and not callable(function):
                raise TypeError(
                    f"{name} must be a function of the link flows, got {function!r:.60}"
                )
        if self.cost is None and self.marginal_cost is not None:
            raise ValueError("marginal_cost requires a cost function, got cost=None")
        for name in LINK_COLUMNS:
            if attributes[name] is None and self.cost is not None and name in LINK_COLUMNS[:2]:
                continue
            if attributes[name] is None:
                raise TypeError(f"{name} is required unless cost is given")
            column = as_read_only_floats(name, attributes[name])
            if column.shape not in ((), (link_count,)):
                raise ValueError(
                    f"{name} has shape {column.shape}, but there are {link_count} links"
                )
            column = attributes[name] = np.broadcast_to(column, link_count)
            is_valid = (column >= 0) & ((column < np.inf) | (name == "capacity"))
            self._check_column(is_valid, name, "non-negative and finite")
        if self.cost is None:
            is_constant = (self.free_flow_time == 0) | (self.b == 0)
            self._check_column(
                is_constant | (self.capacity > 0), "capacity", "positive, unless b is 0"
            )

    def _check_column(self, is_valid: Array, name: str, requirement: str) -> None:
        for index in find_first_invalid(is_valid):
            cause = f"must be {requirement}, got {getattr(self, name)[index]:g}"
            raise EntryError(f"{name} of {self.describe_link(index)} {cause}", "link", index)

    def _check_classes(self) -> None:
        names = [each.name for each in self.classes]
        if len(set(names)) < len(names):
            raise ValueError(f"vehicle class names must be unique, got {names}")
        for each in self.classes:
            self.mask(f"banned, of class {each.name!r},", each.banned)
            origins, destinations, trips = each.demand
            for ends in (origins, destinations):
                is_unused = (trips == 0) | (origins == destinations)
                for index in find_first_invalid(is_unused | (find_indices(self.nodes, ends) >= 0)):
                    cause = f"has no route: node {ends[index].item()!r} is on no link"
                    raise EntryError(
                        f"the demand {each.demand.describe_pair(index)} {cause}", "trip", index
                    )

    def _check_coordinates(self, coordinates: Any) -> None:
        if not isinstance(coordinates, Mapping):
            raise TypeError(f"coordinates must be {{node: (x, y)}}, got {coordinates!r:.60}")
        for node in self.nodes.tolist():
            if node not in coordinates:
                raise ValueError(f"coordinates has no entry for node {node!r}")
        points = as_read_only_floats("coordinates", list(coordinates.values()))
        if points.shape[1:] != (2,) or not np.isfinite(points).all():
            raise ValueError("coordinates must give two finite numbers for each node")
        vars(self)["coordinates"] = dict(zip(coordinates, map(tuple, points.tolist()), strict=True))
