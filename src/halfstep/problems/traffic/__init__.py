"""Wardrop equilibrium on road networks."""

from .demand import Demand, VehicleClass
from .network import Network
from .plotting import congestion
from .result import Route, TrafficResult
from .skims import Skims
from .solve import Anarchy, price_of_anarchy, solve_traffic

__all__ = [
    "Anarchy",
    "Demand",
    "Network",
    "Route",
    "Skims",
    "TrafficResult",
    "VehicleClass",
    "congestion",
    "price_of_anarchy",
    "solve_traffic",
]
