"""The origin-destination pairs of a network."""

from typing import NamedTuple

import numpy as np

from ...backend import Array
from .network import Network
from .validation import find_indices


class Pairs(NamedTuple):
    """The distinct (class, origin, destination) triples that load links, sorted.

    Nodes are indices into `Network.nodes`.
    """

    classes: Array
    origins: Array
    destinations: Array
    demand: Array  # in passenger-car equivalents

    def encode_keys(self, node_count: int) -> Array:
        return (self.classes * node_count + self.origins) * node_count + self.destinations

    def describe_ends(self, network: Network, pair: int) -> str:
        origin, destination = network.nodes[[self.origins[pair], self.destinations[pair]]].tolist()
        return f"from node {origin!r} to node {destination!r}"

    def describe_class(self, network: Network, pair: int) -> str:
        name = network.classes[self.classes[pair]].name
        return f" for class {name!r}" if network.has_classes else ""


def build_pairs(network: Network) -> Pairs:
    node_count, parts = len(network.nodes), []
    for class_index, vehicle_class in enumerate(network.classes):
        *ends, trips = vehicle_class.demand
        origins, destinations = (find_indices(network.nodes, nodes) for nodes in ends)
        loads_links = (trips > 0) & (origins != destinations)
        keys = (origins * node_count + destinations)[loads_links]
        keys, pair_indices = np.unique(keys, return_inverse=True)
        demand = vehicle_class.pce * np.bincount(pair_indices, trips[loads_links])
        parts.append((np.full(len(keys), class_index), *np.divmod(keys, node_count), demand))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))
