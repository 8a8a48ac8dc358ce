"""Generated road networks, and a checker of link flows that shares no code with the solver."""

import heapq
from collections import defaultdict
from fractions import Fraction

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import halfstep as hs
from halfstep.problems.traffic import Demand

PUBLIC_NETWORKS = {
    "Braess-Example": ("Braess", {}),
    "SiouxFalls": ("SiouxFalls", {}),
    "Anaheim": ("Anaheim", {}),
    "Barcelona": ("Barcelona", {}),
    "Chicago-Sketch": ("ChicagoSketch", {"toll_factor": 0.02, "distance_factor": 0.04}),
}


def load_public_network(data_directory, name):
    stem, factors = PUBLIC_NETWORKS[name]
    files = (data_directory / "traffic" / name / f"{stem}_{part}.tntp" for part in ("net", "trips"))
    return hs.read_tntp(*files, **factors)


def load_regional_network(data_directory, has_all_pairs=False):
    """Return Philadelphia, in which half of the pairs of zones have trips.

    With `has_all_pairs` the others get 0.1 trips each, and the total stays the same.
    """
    files = (data_directory / f"regional/Philadelphia_{part}.tntp.gz" for part in ("net", "trips"))
    network = hs.read_tntp(*files, toll_factor=0.055)
    if not has_all_pairs:
        return network
    (origins, destinations, trips), zones = network.demand, network.no_through
    matrix = np.full((len(zones), len(zones)), 0.1)
    matrix[origins[trips > 0] - 1, destinations[trips > 0] - 1] = trips[trips > 0]
    return network.replace(demand=Demand.from_matrix(matrix * trips.sum() / matrix.sum(), zones))


def generate_grid_network(side, zones, load=1.0, power=4, seed=0):
    """Return a square grid of two-way streets, every fifth an arterial, with all-pairs demand.

    Demand falls with distance, and `load` is about the average of flow over capacity. Nodes count
    from 1, and the zones come first.
    """
    rng = np.random.default_rng(seed)
    grid = 1 + rng.permutation(side * side).reshape(side, side)
    a, b = np.r_[grid[:, :-1], grid.T[:, :-1]].ravel(), np.r_[grid[:, 1:], grid.T[:, 1:]].ravel()
    is_arterial = np.tile((np.arange(side) % 5 == 2).repeat(side - 1), 4)
    capacity = rng.uniform(500, 1500, 2 * len(a)) * np.where(is_arterial, 3, 1)
    points = np.column_stack(np.divmod(np.argsort(grid.ravel()), side))
    distance = abs(points[:zones, None] - points[:zones]).sum(-1)
    trips = np.outer(*rng.lognormal(0, 0.5, (2, zones))) * np.exp(-6 * distance / side)
    trips *= load * capacity.sum() / (trips * distance).sum()
    return hs.Network(
        np.r_[a, b],
        np.r_[b, a],
        Demand.from_matrix(trips, np.arange(1, zones + 1)),
        free_flow_time=rng.uniform(1, 2, len(capacity)) * np.where(is_arterial, 0.6, 1),
        capacity=capacity,
        power=power,
        coordinates=dict(enumerate(points, 1)),
    )


def generate_corner_network(side, trips, pairs=1):
    """Return the grid with trips only between opposite corners, which use many routes."""
    network, end = generate_grid_network(side, 2), side - 1
    node_at = {point: name for name, point in network.coordinates.items()}
    starts = [(0, 0), (0, end), (end, end), (end, 0)][:pairs]
    return network.replace(
        demand={(node_at[x, y], node_at[end - x, end - y]): trips for x, y in starts}
    )


SCALING_DEFECTS = (
    "closed_links",
    "expensive_pair",
    "expensive_connector",
    "mixed_demand",
    "distant_grid",
    "expensive_class",
)


def generate_badly_scaled_network(defect, seed):
    """Return a congested grid with costs or demands of very different sizes."""
    rng = np.random.default_rng(seed)
    side = rng.integers(3, 7)
    grid = generate_grid_network(side, rng.integers(3, 9), rng.uniform(0.2, 1), seed=seed)
    big_m, (origins, destinations, trips) = 10 ** rng.uniform(6, 30), grid.demand

    def extend_grid(tails, heads, times, capacity, demand):
        return hs.Network(
            np.r_[grid.tails, tails],
            np.r_[grid.heads, heads],
            demand,
            free_flow_time=np.r_[grid.free_flow_time, times],
            capacity=np.r_[grid.capacity, capacity],
        )

    if defect == "closed_links":  # some pairs may be unable to avoid them
        is_closed = rng.random(len(grid.tails)) < 0.15
        times = np.where(is_closed, big_m, grid.free_flow_time)
        return grid.replace(free_flow_time=times, b=np.where(is_closed, 0, 0.15))
    if defect == "expensive_pair":  # with two congested links of its own
        demand = np.r_[origins, 101], np.r_[destinations, 102], np.r_[trips, 1000]
        return extend_grid([101, 101], [102, 102], [big_m, 1.1 * big_m], [500, 500], demand)
    if defect == "expensive_connector":  # the only access to zone 1, in both directions
        demand = *(np.where(ends == 1, 101, ends) for ends in (origins, destinations)), trips
        return extend_grid([101, 1], [1, 101], [big_m, big_m], [1000, 1000], demand)
    if defect == "mixed_demand":  # a third of the pairs cause the congestion
        factors = np.where(rng.random(len(trips)) < 1 / 3, 3, 10 ** rng.uniform(-12, 0, len(trips)))
        return grid.replace(demand=(origins, destinations, factors * trips))
    if defect == "distant_grid":  # a second grid, in other units of time and of flow
        other = generate_grid_network(4, 6, 0.7, seed=seed + 1)
        flow_unit = 10 ** rng.uniform(-9, 12)
        offset_demand = (
            other.demand.origins + 100,
            other.demand.destinations + 100,
            flow_unit * other.demand.trips,
        )
        demand = tuple(map(np.concatenate, zip(grid.demand, offset_demand, strict=True)))
        times = big_m ** rng.uniform(-1, 1) * other.free_flow_time
        capacity = flow_unit * other.capacity
        return extend_grid(other.tails + 100, other.heads + 100, times, capacity, demand)
    assert defect == "expensive_class"
    classes = [
        hs.VehicleClass("car", grid.demand.scaled(0.7)),
        hs.VehicleClass("truck", grid.demand.scaled(0.1), pce=3, toll_factor=big_m),
    ]
    return grid.replace(demand=classes, toll=rng.uniform(1, 2, len(grid.tails)))


def compute_exact_pair_costs(result):
    """Return {(class, origin, destination): (mean cost, least cost)} in rational arithmetic.

    It checks that the routes are paths that meet the demand and add up to the link flows. The
    network has the built-in costs, and no `banned` links or `no_through` nodes.
    """
    network, link_flows, pair_costs = result.network, np.zeros(len(result.x)), {}
    for each in network.classes:
        toll_factor = network.toll_factor if each.toll_factor is None else each.toll_factor
        costs = compute_bpr_costs(network.replace(toll_factor=toll_factor), result.link_flows)
        costs, routes = list(map(Fraction, costs)), defaultdict(list)
        for route in result.routes:
            if route.vehicle_class == each.name:
                links = list(route.links)
                assert [*network.tails[links], route.destination] == [
                    route.origin,
                    *network.heads[links],
                ]
                link_flows[links] += each.pce * route.flow
                routes[route.origin, route.destination].append(
                    (Fraction(route.flow), sum(costs[k] for k in links))
                )
        distances = {
            origin: _compute_exact_distances(network, costs, origin)
            for origin in set(each.demand.origins)
        }
        for origin, destination, trips in zip(*each.demand, strict=True):
            if origin != destination:
                flow = sum(flow for flow, _ in routes[origin, destination])
                assert abs(flow - trips) <= 1e-12 * trips
                mean_cost = sum(flow * cost for flow, cost in routes[origin, destination]) / flow
                pair_costs[each.name, origin, destination] = (
                    mean_cost,
                    distances[origin][destination],
                )
    np.testing.assert_allclose(link_flows, result.link_flows, rtol=1e-12)
    return pair_costs


def _compute_exact_distances(network, costs, origin):
    distances, heap = {}, [(0, origin)]
    while heap:
        distance, node = heapq.heappop(heap)
        if node not in distances:
            distances[node] = distance
            for link in np.flatnonzero(network.tails == node):
                heapq.heappush(heap, (distance + costs[link], network.heads[link]))
    return distances


def compute_bpr_costs(network, flows):
    times = network.free_flow_time * (1 + network.b * (flows / network.capacity) ** network.power)
    return times + network.toll_factor * network.toll + network.distance_factor * network.length


def compute_shortest_path_cost(network, costs, demand):
    """Return the cost of all trips on shortest routes. An infinite cost closes a link."""
    size = network.nodes.max() + 1
    is_closed = np.isin(np.arange(size), network.no_through)
    cheapest = {}
    for tail, head, cost in zip(network.tails, network.heads, costs, strict=True):
        ends = tail + size * is_closed[tail], head  # a closed node is left from a copy of it
        cheapest[ends] = min(cost, cheapest.get(ends, np.inf))
    rows, columns = np.array(list(cheapest), np.int32).T
    graph = sparse.csr_array((list(cheapest.values()), (rows, columns)), (2 * size, 2 * size))
    loads_links = (demand.origins != demand.destinations) & (demand.trips > 0)
    origins, origin_rows = np.unique(demand.origins[loads_links], return_inverse=True)
    distances = dijkstra(graph, indices=origins + size * is_closed[origins])
    return demand.trips[loads_links] @ distances[origin_rows, demand.destinations[loads_links]]


def compute_relative_gap(network, flows, costs=None, demand=None):
    """Check that the flows balance the demand at every node, and return their relative gap."""
    demand, size = demand or network.demand, network.nodes.max() + 1
    costs = compute_bpr_costs(network, flows) if costs is None else costs
    imbalance = np.zeros(max(size, demand.origins.max() + 1, demand.destinations.max() + 1))
    for nodes, amounts in (network.heads, flows), (network.tails, -flows):
        np.add.at(imbalance, nodes, amounts)
    for nodes, amounts in (demand.origins, demand.trips), (demand.destinations, -demand.trips):
        np.add.at(imbalance, nodes, amounts)
    assert flows.min() >= 0
    assert abs(imbalance).max() <= 1e-11 * demand.trips.sum()
    return 1 - compute_shortest_path_cost(network, costs, demand) / (
        flows[flows > 0] @ costs[flows > 0]
    )
