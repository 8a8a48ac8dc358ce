"""What a traffic solve returns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...backend import Array
from ...solver import Result
from .network import Network
from .pairs import Pairs
from .routes import Routes
from .skims import Skims, compute_skims

MAX_PRINTED_LINKS = 12


class Route(NamedTuple):
    origin: int | str
    destination: int | str
    links: tuple[int, ...]  # indices from 0, in the order of travel
    flow: float  # in vehicles
    cost: float
    vehicle_class: str  # empty without classes


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TrafficResult(Result):
    """A `Result` whose `x` is `link_flows` and whose `residual` is `gap`.

    `error_estimate` is the largest excess cost of an origin-destination pair, over its own cost.

    Attributes:
        link_flows: In the order of the network's links. With classes, in passenger cars.
        link_costs: What drivers pay at those flows; for the system optimum, without any tolls.
            With classes, a row for each.
        class_flows: With classes, a row of vehicles for each; otherwise None.
        total_cost: The sum of flow times cost.
        gap: The total cost, minus its value with everyone on a shortest route.
        relative_gap: The gap over the total cost. For the system optimum both use marginal costs.
        objective: Beckmann's function, or for the system optimum the total cost. None for the
            equilibrium of a cost function of your own.
        tolls: For the system optimum, the delay that one more car causes to all others on each
            link. These flows are the equilibrium of `network.with_tolls(tolls)`. Otherwise None.
            With both classes and a cost function, a row for each class.
    """

    link_flows: Array
    link_costs: Array
    class_flows: Array | None
    total_cost: float
    gap: float
    relative_gap: float
    objective: float | None
    tolls: Array | None
    _network: Network
    _pairs: Pairs
    _routes: Routes  # those in use

    @property
    def network(self) -> Network:
        return self._network

    @cached_property
    def route_flows(self) -> Array:
        """The flows of `routes`, as an array."""
        pce = np.array([each.pce for each in self.network.classes])
        return self._routes.flows / pce[self._pairs.classes[self._routes.pairs]]

    @cached_property
    def routes(self) -> list[Route]:
        """The routes in use. Unlike link flows, their flows are seldom the only possible ones."""
        network, pairs, links = self.network, self._pairs, self._routes.links
        columns = (
            network.nodes[pairs.origins[self._routes.pairs]].tolist(),
            network.nodes[pairs.destinations[self._routes.pairs]].tolist(),
            (
                tuple((row % len(network.tails)).tolist())
                for row in links.to_ragged().iterate_rows()
            ),
            self.route_flows.tolist(),
            links.sum_rows(self.link_costs.ravel()).tolist(),
            (network.classes[k].name for k in pairs.classes[self._routes.pairs]),
        )
        return list(map(Route, *columns))

    def compute_skims(self, zones: Any = None) -> Skims:
        """Return the least cost between all pairs of `zones`, at `link_costs`.

        The default zones are the nodes that the demand or `no_through` names, sorted.
        """
        return compute_skims(self.network, self.link_costs, zones)

    def summary(self) -> dict[str, Any]:
        rows = {
            "links": self._format_link_table(),
            "total_cost": f"{self.total_cost:.12g}",
            "objective": None if self.objective is None else f"{self.objective:.12g}",
            "relative_gap": f"{self.relative_gap:.3g}",
        }
        return {name: value for name, value in rows.items() if value is not None}

    def link_columns(self) -> dict[str, Array]:
        """Return from, to, flow and cost for each link, by class too, and any optimal toll."""
        network = self.network
        columns = {"from": network.tails, "to": network.heads, "flow": self.link_flows}
        if self.class_flows is None:
            columns["cost"] = self.link_costs
        else:
            by_class = zip(network.classes, self.class_flows, self.link_costs, strict=True)
            for each, flows, costs in by_class:
                columns |= {f"flow_{each.name}": flows, f"cost_{each.name}": costs}
        if self.tolls is not None and self.tolls.ndim == 1:
            columns["marginal_toll"] = self.tolls
        elif self.tolls is not None:
            names = (f"marginal_toll_{each.name}" for each in network.classes)
            columns.update(zip(names, self.tolls, strict=True))
        return columns

    def _format_link_table(self) -> str:
        """Return the links of largest flow, in the network's order. `repr` escapes users' text."""
        shown = np.sort(np.argsort(-self.link_flows, kind="stable")[:MAX_PRINTED_LINKS])
        columns = []
        for name, column in self.link_columns().items():
            template = "{:.6g}" if column.dtype.kind == "f" else "{!r}"
            cells = [repr(name)[1:-1], *map(template.format, column[shown].tolist())]
            columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        if omitted_count := len(self.link_flows) - len(shown):
            lines.append(f"and {omitted_count:,} more, none with a larger flow")
        return "\n".join(lines)


def compute_pce_flows(result: TrafficResult) -> Array:
    """Return the flows of all classes in passenger cars, as the vector that `LinkCosts` takes."""
    if result.class_flows is None:
        return result.link_flows
    return (result.class_flows * [[each.pce] for each in result.network.classes]).ravel()
