"""Origin-destination demand, and vehicle classes."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ... import checks
from ...backend import Array, align_labels, get_labels
from ...backend.labels import build_index
from .validation import EntryError, as_node_names, as_read_only_floats, find_first_invalid


class Demand(NamedTuple):
    """The number of trips between pairs of nodes. Repeated pairs add up.

    Args:
        origins: The node at which each group of trips starts.
        destinations: The node at which each group of trips ends.
        trips: The number of vehicles in each group.

    Examples:
        >>> import halfstep as hs
        >>> demand = hs.Demand.from_matrix([[0, 30], [10, 0]], zones=["A", "B"])
        >>> demand.scaled(2).trips
        array([60., 20.])
    """

    origins: Array
    destinations: Array
    trips: Array

    @classmethod
    def from_matrix(cls, matrix: Any, zones: Any = None) -> "Demand":
        """Return the demand of matrix[i, j] trips from node zones[i] to node zones[j].

        A pandas table is aligned to `zones`, which default to its index.
        """
        if labels := get_labels(matrix):
            index = labels[0] if zones is None else build_index(as_node_names("zones", zones))
            matrix, zones = align_labels("matrix", matrix, (index, index), "zones"), index
        elif zones is None:
            raise TypeError("zones is required unless matrix is a pandas table")
        matrix, zones = as_read_only_floats("matrix", matrix), as_node_names("zones", zones)
        if matrix.shape != (len(zones), len(zones)):
            raise ValueError(f"matrix has shape {matrix.shape}, but there are {len(zones)} zones")
        rows, columns = np.nonzero(matrix)
        return as_demand((zones[rows], zones[columns], matrix[rows, columns]))

    def scaled(self, factor: float) -> "Demand":
        """Return a copy with all trips multiplied by `factor`."""
        return self._replace(trips=checks.require_non_negative("factor", factor) * self.trips)

    def describe_pair(self, index: int) -> str:
        origin, destination = self.origins[index].item(), self.destinations[index].item()
        return f"from node {origin!r} to node {destination!r}"


@dataclass(frozen=True, eq=False)
class VehicleClass:
    """Vehicles that share a demand and have the same link costs.

    Args:
        name: A name that is unique in the network.
        demand: {(origin, destination): trips} or a `Demand`, in vehicles.
        pce: Passenger-car equivalents: what one vehicle adds to a link's flow.
        toll_factor: The time that one unit of toll is worth. The default is the network's.
        distance_factor: The time that one unit of length is worth. The default is the network's.
        banned: The links that the class may not use, as for `Network.without`.

    Examples:
        >>> import halfstep as hs
        >>> cars = hs.VehicleClass("car", {(1, 2): 300})
        >>> trucks = hs.VehicleClass("truck", {(1, 2): 40}, pce=2.5)
        >>> network = hs.Network([1], [2], [cars, trucks], free_flow_time=10, capacity=500)
        >>> hs.solve_traffic(network).link_flows
        array([400.])
    """

    name: str
    demand: Any
    _: KW_ONLY
    pce: float = 1.0
    toll_factor: float | None = None
    distance_factor: float | None = None
    banned: Any = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"name must be a string, got {self.name!r:.60}")
        attributes = vars(self)
        attributes["demand"], attributes["banned"] = as_demand(self.demand), deepcopy(self.banned)
        attributes["pce"] = checks.require_positive("pce", self.pce)
        for name in ("toll_factor", "distance_factor"):
            if attributes[name] is not None:
                attributes[name] = checks.require_non_negative(name, attributes[name])


class VehicleClassList(list[VehicleClass]):
    """The demand of a network with vehicle classes."""

    def scaled(self, factor: float) -> "VehicleClassList":
        return VehicleClassList(replace(each, demand=each.demand.scaled(factor)) for each in self)


def as_demand(demand: Any) -> Demand:
    """Validate a mapping {(origin, destination): trips}, or a tuple of those three columns."""
    if isinstance(demand, Mapping) and all(isinstance(k, tuple) and len(k) == 2 for k in demand):
        demand = [k[0] for k in demand], [k[1] for k in demand], list(demand.values())
    if not (isinstance(demand, tuple) and len(demand) == 3):
        raise TypeError(
            "demand must be {(origin, destination): trips}, a tuple (origins, destinations, trips) "
            f"or Demand.from_matrix(matrix, zones); got {demand!r:.60}"
        )
    labels = next(filter(None, map(get_labels, demand)), ())
    demand = [align_labels("demand", column, labels, "its first column") for column in demand]
    origins = as_node_names("origins", demand[0])
    destinations = as_node_names("destinations", demand[1])
    validated = Demand(origins, destinations, as_read_only_floats("trips", demand[2]))
    if not origins.shape == destinations.shape == validated.trips.shape:
        shapes = ", ".join(str(column.shape) for column in validated)
        raise ValueError(f"origins, destinations and trips must have equal lengths, got {shapes}")
    for index in find_first_invalid((validated.trips >= 0) & (validated.trips < np.inf)):
        cause = f"must be non-negative and finite, got {validated.trips[index]}"
        raise EntryError(f"the demand {validated.describe_pair(index)} {cause}", "trip", index)
    return validated
