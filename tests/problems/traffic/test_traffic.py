"""Equilibria, verified by generators.traffic_instances, which shares no code with the solver."""

import json
import subprocess
import sys

import braess
import numpy as np
import pytest
from generators.traffic_instances import (
    PUBLIC_NETWORKS,
    compute_bpr_costs,
    compute_relative_gap,
    compute_shortest_path_cost,
    generate_corner_network,
    generate_grid_network,
    load_public_network,
)
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs
from halfstep.problems.traffic import Demand, VehicleClass, price_of_anarchy

GRID = generate_grid_network(7, 30, load=0.5)
PARALLEL_LINKS = hs.Network(
    [1, 1], [2, 2], {(1, 2): 3}, free_flow_time=[1, 2], capacity=1, b=1, power=1
)


def solve_and_verify(network, tol=1e-10, **options):
    result = hs.solve_traffic(network, tol=tol, **options)
    assert result.success, result
    costs = (
        network.cost(result.link_flows)
        if network.cost
        else compute_bpr_costs(network, result.link_flows)
    )
    assert_allclose(result.link_costs, costs, rtol=1e-13)
    gap = compute_relative_gap(network, result.link_flows, costs)
    assert gap <= tol + 1e-14
    assert result.relative_gap == pytest.approx(gap, abs=1e-13)
    return result


def find_reverse_links(network):
    return np.roll(np.arange(len(network.tails)), len(network.tails) // 2)


@pytest.mark.parametrize("name", PUBLIC_NETWORKS)
def test_public_networks_match_reference_objectives(data, name):
    problems = json.loads((data / "answers.json").read_text())["problems"]
    reference = problems[f"traffic/{name}/{PUBLIC_NETWORKS[name][0]}_net.tntp"]
    result = solve_and_verify(load_public_network(data, name))
    assert result.objective == pytest.approx(reference["beckmann_objective"], rel=1e-9)
    assert result.calls <= 400
    if not reference["quirks"]["constant_cost_links"]:
        flows = np.loadtxt(data / reference["files"]["flow"], skiprows=1)[:, 2]
        # A gap of 1e-10 leaves an error of one or two vehicles where links are nearly empty.
        refined = solve_and_verify(result.network, tol=1e-13, warm_start=result)
        assert_allclose(refined.link_flows, flows, atol=1e-6 * flows.max())


def test_parallel_links_match_closed_form():
    result = solve_and_verify(PARALLEL_LINKS)  # 1 + v = 2 + 2 (3 - v)
    assert_allclose(result.link_flows, [7 / 3, 2 / 3])
    assert result.objective == pytest.approx(7 / 3 + 49 / 18 + 4 / 3 + 4 / 9)
    assert result.total_cost == pytest.approx(10)
    assert result.x is result.link_flows
    assert result.residual == result.gap
    assert "relative_gap" in repr(result)


def test_braess_paradox(tmp_path):
    assert_allclose(braess.main(tmp_path / "braess.png"), [67.5, 81, 235450 / 3500], rtol=1e-6)
    assert (tmp_path / "braess.png").stat().st_size


@pytest.mark.parametrize(("load", "power"), [(0.1, 4), (2, 4), (1, 0.3), (1, 0), (3, 1), (0.5, 10)])
def test_converges_across_loads_and_powers(load, power):
    solve_and_verify(generate_grid_network(6, 20, load, power, seed=1))


def test_newton_steps_bound_calls_on_overloaded_network():
    assert solve_and_verify(generate_grid_network(9, 25, load=1, power=10)).calls < 3000


def test_overloaded_network_with_zero_cost_and_parallel_links():
    grid, rng = generate_grid_network(8, 12, load=1.5, seed=2), np.random.default_rng(2)
    links = np.r_[: len(grid.tails), rng.integers(len(grid.tails), size=100)]
    network = hs.Network(
        grid.tails[links],
        grid.heads[links],
        grid.demand,
        free_flow_time=grid.free_flow_time[links] * (rng.random(len(links)) > 0.15),
        capacity=0.7 * grid.capacity[links],
        b=rng.choice([0, 0.15, 1], len(links), p=[0.1, 0.6, 0.3]),
    )
    assert solve_and_verify(network).calls < 5000


def test_detours_generate_acyclic_routes_for_single_pair():
    result = solve_and_verify(generate_corner_network(20, 10_000))
    assert len(result.routes) > 2 * len(result.history)  # each search alone gives one route
    for route in result.routes:
        tails, heads = (
            ends[list(route.links)] for ends in (result.network.tails, result.network.heads)
        )
        assert_array_equal([*tails, route.destination], [route.origin, *heads])
        assert len(set(tails)) == len(tails)


@pytest.mark.parametrize(("time", "flow"), [(1e-9, 1e12), (1e9, 1), (1e12, 1e-9)])
def test_solve_is_invariant_to_units(time, flow):
    changed = GRID.replace(
        free_flow_time=time * GRID.free_flow_time,
        capacity=flow * GRID.capacity,
        demand=GRID.demand.scaled(flow),
    )
    result, baseline = solve_and_verify(changed), solve_and_verify(GRID)
    assert result.objective == pytest.approx(time * flow * baseline.objective, rel=1e-9)
    assert result.calls < 1.5 * baseline.calls


@given(st.integers(0, 10**6))
def test_random_multigraphs_with_self_loops(seed):
    rng = np.random.default_rng(seed)
    ring, link_count = np.arange(8), 38
    network = hs.Network(
        np.r_[ring, rng.integers(8, size=30)],
        np.r_[np.roll(ring, 1), rng.integers(8, size=30)],
        (rng.integers(8, size=20), rng.integers(8, size=20), rng.choice([0, 1e-6, 1, 5], 20)),
        free_flow_time=np.r_[np.ones(8), rng.choice([0, 1, 2], 30, p=[0.1, 0.5, 0.4])],
        capacity=rng.choice([1, 3], link_count),
        b=rng.choice([0, 0.15, 2], link_count),
        power=rng.choice([0, 0.5, 1, 4], link_count),
        toll=rng.integers(2, size=link_count),
        toll_factor=0.5,
    )
    solve_and_verify(network)


def test_route_flows_sum_to_link_flows_and_demand():
    result, flows, trips = solve_and_verify(GRID), np.zeros(len(GRID.tails)), {}
    for route in result.routes:
        links, pair = list(route.links), (route.origin, route.destination)
        assert_array_equal([*GRID.tails[links], pair[1]], [pair[0], *GRID.heads[links]])
        assert route.cost == pytest.approx(result.link_costs[links].sum())
        flows[links] += route.flow
        trips[pair] = trips.get(pair, 0) + route.flow
    assert_allclose(flows, result.link_flows)
    expected = {(o, d): q for o, d, q in zip(*GRID.demand, strict=True) if o != d}
    assert trips == pytest.approx(expected)
    assert result.route_flows.tolist() == [route.flow for route in result.routes]


def test_no_through_nodes_block_through_traffic():
    demand = {(1, 3): 1, (1, 2): 2, (2, 3): 4}
    network = hs.Network([1, 2, 1], [2, 3, 3], demand, free_flow_time=[1, 1, 9], capacity=np.inf)
    before = solve_and_verify(network)
    assert_allclose(before.link_flows, [3, 5, 0])
    assert_allclose(
        solve_and_verify(network.replace(no_through=[2]), warm_start=before).x, [2, 4, 1]
    )


@pytest.mark.parametrize("demand", [{}, {(1, 1): 5, (9, 9): 1}, {(2, 1): 0, (7, 8): 0}])
def test_demand_that_loads_no_link(demand):
    result = hs.solve_traffic(
        PARALLEL_LINKS.replace(demand=demand), warm_start=solve_and_verify(PARALLEL_LINKS)
    )
    assert (result.success, result.relative_gap, result.routes) == (True, 0, [])
    assert_array_equal(result.link_flows, [0, 0])
    solve_and_verify(PARALLEL_LINKS, warm_start=result)


# User-defined costs


def test_asymmetric_costs_match_closed_form():
    def cost(v):
        times = [2 * v[0] + v[1] + 1, 3 * v[1] + 2]
        v[:] = np.nan  # the function may overwrite its argument
        return times

    result = hs.solve_traffic(hs.Network(["a", "a"], ["b", "b"], {("a", "b"): 3}, cost=cost))
    assert_allclose(result.link_flows, [7 / 4, 5 / 4], rtol=1e-7)
    assert result.objective is None


@pytest.mark.parametrize("skew", [0, 1e-3, 0.1])
def test_asymmetric_costs_on_a_grid(skew):
    reverse_links, sign, calls = find_reverse_links(GRID), np.sign(GRID.tails - GRID.heads), []

    def cost(v):
        calls.append(v.min())
        return compute_bpr_costs(GRID, v + 0.5 * (sign > 0) * v[reverse_links]) + skew * (
            2e4 + sign * v[reverse_links]
        )

    result = solve_and_verify(GRID.replace(cost=cost))
    assert len(calls) - 1 == result.calls
    assert min(calls) >= 0


def test_skew_symmetric_costs():
    skew = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    network = hs.Network([1] * 3, [2] * 3, {(1, 2): 3}, cost=lambda v: 5 + skew @ v)
    assert_allclose(solve_and_verify(network).link_flows, 1)


def test_discontinuous_costs_without_equilibrium_stall():
    result = hs.solve_traffic(
        PARALLEL_LINKS.replace(cost=lambda v: np.array([1 + 2 * (v[0] > 1), 2]))
    )
    assert result.status is hs.Status.STALLED


# Classes, the optimum, warm starts


def test_classes_are_each_at_equilibrium():
    toll = np.arange(len(GRID.tails)) % 3
    cars = VehicleClass("car", GRID.demand.scaled(0.5))
    vans = VehicleClass("van", GRID.demand.scaled(0.2), pce=2.5, toll_factor=0.1, banned=[0, 9])
    network = GRID.replace(demand=[cars, vans], toll=toll, toll_factor=1)
    result = hs.solve_traffic(network, tol=1e-11)
    assert result.success
    assert_allclose([1, 2.5] @ result.class_flows, result.link_flows)
    costs = compute_bpr_costs(GRID, result.link_flows) + np.outer([1, 0.1], toll)
    assert_allclose(result.link_costs, costs)
    costs[1, [0, 9]] = np.inf
    for each, flows, class_costs in zip([cars, vans], result.class_flows, costs, strict=True):
        assert compute_relative_gap(network, flows, class_costs, each.demand) < 1e-10
    van_trips = sum(route.flow for route in result.routes if route.vehicle_class == "van")
    assert van_trips == pytest.approx(vans.demand.trips[np.not_equal(*vans.demand[:2])].sum())

    swapped = hs.solve_traffic(network.replace(demand=[vans, cars]), warm_start=result)
    assert swapped.iterations == 0
    assert_allclose(swapped.class_flows, result.class_flows[::-1], atol=1e-8)
    assert hs.solve_traffic(network.without([3]), warm_start=result).class_flows[1, 8] == 0


def test_asymmetric_class_interaction():
    def cost(v):
        cars, vans = v
        return np.array([[1, 2] + cars + 0.5 * vans, [2, 1] + 0.1 * cars + vans])

    classes = [VehicleClass("car", {(1, 2): 4}), VehicleClass("van", {(1, 2): 3}, pce=2)]
    result = hs.solve_traffic(PARALLEL_LINKS.replace(demand=classes, cost=cost), tol=1e-12)
    cars, vans = np.linalg.solve([[1, 0.5], [0.1, 1]], [1, -1])  # first link minus second
    assert_allclose(result.class_flows[:, 0], [2 + cars / 2, 1.5 + vans / 2])


@pytest.mark.parametrize("p", [1, 4])
def test_pigou_price_of_anarchy(p):
    times = {"free_flow_time": [1, 1e-12], "b": [0, 1e12]}
    pigou = hs.Network([1, 1], [2, 2], {(1, 2): 1}, capacity=1, power=p, **times)
    ratio = 1 / (1 - p * (p + 1) ** -(1 + 1 / p))
    assert price_of_anarchy(pigou, tol=1e-12).ratio == pytest.approx(ratio)
    assert np.isnan(price_of_anarchy(pigou, max_iterations=0).ratio)


def test_marginal_tolls_make_the_optimum_an_equilibrium():
    ratio, _, optimum = price_of_anarchy(GRID, tol=1e-12)
    assert 1.001 < ratio < 2.15
    assert optimum.objective == pytest.approx(optimum.x @ compute_bpr_costs(GRID, optimum.x))
    assert compute_relative_gap(GRID.replace(b=5 * GRID.b), optimum.x) < 2e-12
    tolled = solve_and_verify(GRID.replace(toll=optimum.tolls, toll_factor=1), tol=1e-12)
    assert_allclose(tolled.x, optimum.x, atol=1e-5 * optimum.x.max())


@pytest.mark.parametrize(
    "demand", [{(1, 2): 3}, [VehicleClass("bus", {(1, 2): 1}, pce=3, toll_factor=2)]]
)
def test_existing_tolls_affect_equilibrium_but_not_social_cost(demand):
    network = PARALLEL_LINKS.replace(demand=demand, toll=[2, 0], toll_factor=2)
    ratio, equilibrium, optimum = price_of_anarchy(network, tol=1e-12)
    assert_allclose(equilibrium.link_flows, [1, 2])  # 1 + a + 4 = 2 + 2 b
    assert_allclose(optimum.link_flows, [13 / 6, 5 / 6])  # 1 + 2 a = 2 + 4 b
    assert optimum.total_cost == pytest.approx(119 / 12)
    assert ratio == pytest.approx(14 / (119 / 12))
    tolled = hs.solve_traffic(network.with_tolls(optimum.tolls), tol=1e-12)
    assert_allclose(tolled.link_flows, optimum.link_flows)


@pytest.mark.parametrize("nodes", ["ABC", (1, 2, 3)])
def test_links_are_selected_by_end_nodes(nodes):
    a, b, c = nodes
    network = hs.Network([a, b, a, a], [b, c, c, c], {(a, c): 1}, free_flow_time=1, capacity=1)
    for links in [(a, c)], [2, 3], np.nonzero([0, 0, 1, 1]):
        assert network.without(links).heads.tolist() == [b, c]
    buses = network.replace(demand=[VehicleClass("bus", {(a, c): 1}, banned=[(a, c)])])
    doubled = buses.replace(demand=buses.demand.scaled(2))
    assert_allclose(hs.solve_traffic(doubled).link_flows, [2, 2, 0, 0])
    with pytest.raises(ValueError, match="no link has that tail and head"):
        network.without([(c, a)])


def test_ambiguous_link_tuple_is_rejected():
    with pytest.raises(ValueError, match=r"write \[\(1, 2\)\] for one link"):
        PARALLEL_LINKS.without((1, 2))


def test_system_optimum_of_asymmetric_costs():
    A, fixed = np.array([[2, 1], [0, 3]]), np.array([1, 2])
    network = PARALLEL_LINKS.replace(
        cost=lambda v: fixed + A @ v, marginal_cost=lambda v: fixed + (A + A.T) @ v
    )
    ratio, _, optimum = price_of_anarchy(network, tol=1e-12)
    assert_allclose(optimum.link_flows, [2, 1])  # 1 + 4 a + b = 2 + a + 6 b
    assert_allclose(optimum.link_costs, [6, 5])
    assert_allclose(optimum.tolls, A.T @ [2, 1])
    assert ratio == pytest.approx(3 * 5.75 / 17)
    tolled = hs.solve_traffic(network.replace(toll=optimum.tolls, toll_factor=1), tol=1e-12)
    assert_allclose(tolled.link_flows, [2, 1])


def test_warm_starts():
    before = solve_and_verify(GRID)
    assert solve_and_verify(GRID, tol=2e-10, warm_start=before).iterations == 0
    columns = ("tails", "heads", "free_flow_time", "capacity")
    reordered = GRID.replace(**{name: getattr(GRID, name)[::-1] for name in columns})
    assert solve_and_verify(reordered, tol=2e-10, warm_start=before).iterations == 0
    solve_and_verify(GRID.without([before.x.argmax()]), warm_start=before)
    least_used_link = np.where(before.x > 0, before.x, np.inf).argmin()
    for changed in GRID.replace(demand=GRID.demand.scaled(1.01)), GRID.without([least_used_link]):
        warm, cold = solve_and_verify(changed, warm_start=before), solve_and_verify(changed)
        assert warm.history.residual[0] < 0.01 * cold.history.residual[0]
    solve_and_verify(
        generate_grid_network(8, 30, seed=3), warm_start=before
    )  # the same node numbers with other links
    solve_and_verify(PARALLEL_LINKS, warm_start=before)


# Limits and invalid input


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"max_iterations": 7}, "max_iterations"),
        *(({"max_calls": calls}, "max_calls") for calls in (2, 4, 5, 11, 12, 30)),
        ({"max_time": 0}, "max_time"),
        ({"callback": lambda progress: progress.iterations == 3}, "callback"),
    ],
)
def test_early_termination_reports_true_gap(options, status):
    result = hs.solve_traffic(GRID, **options)
    assert str(result.status) == status
    assert result.calls <= options.get("max_calls", 20)
    assert result.relative_gap == pytest.approx(compute_relative_gap(GRID, result.x))
    assert result.gap == result.history.residual.min()
    solve_and_verify(GRID, warm_start=result)


def test_zero_tolerance_stops_at_rounding_level():
    result = hs.solve_traffic(GRID, tol=0)
    assert "rounding" in result.message
    assert result.relative_gap < 1e-14
    assert compute_shortest_path_cost(GRID, result.link_costs, GRID.demand) == pytest.approx(
        result.total_cost
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"demand": {(2, 1): 1}}, "from node 2 to node 1 has no route"),
        ({"demand": {(1, 5): 1}}, "from node 1 to node 5 has no route: node 5 is on no link"),
        ({"demand": {("1", "2"): 1}}, "node '1' is on no link"),
        ({"demand": {(1, 2): -1}}, "from node 1 to node 2 must be non-negative"),
        ({"demand": np.ones((3, 3))}, "Demand.from_matrix"),
        ({"demand": ([1], [2], [1, 2])}, "equal lengths"),
        ({"demand": [VehicleClass("bus", {(1, 2): 1}, banned=[0, 1])]}, "no route for class 'bus'"),
        ({"demand": [VehicleClass("bus", {}, banned=[2])]}, "banned, of class 'bus'"),
        ({"demand": [VehicleClass("bus", {})] * 2}, "names must be unique"),
        ({"capacity": [1, 0]}, "capacity of the link from node 1 to 2 must be positive"),
        ({"capacity": None}, "capacity is required"),
        ({"toll": [1, np.nan]}, "toll of the link"),
        ({"b": [1, 2, 3]}, r"b has shape \(3,\)"),
        ({"heads": [2, 2.5]}, "heads must contain integers or strings"),
        ({"heads": [2]}, "a node for each link"),
        ({"no_through": [3]}, "no_through contains node 3"),
        ({"coordinates": {1: (0, 0)}}, "no entry for node 2"),
        ({"toll_factor": -1}, "toll_factor"),
        ({"cost": lambda v: v[:1]}, "a time for each link"),
        ({"cost": lambda v: 1 / (2 - v)}, "from node 1 to 2 costs -1 at a flow of 3"),
        ({"marginal_cost": np.exp}, "requires a cost function"),
        ({"power": 1000}, "costs inf"),
    ],
)
def test_invalid_networks_are_rejected(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hs.solve_traffic(PARALLEL_LINKS.replace(**changes))


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="gradient of the total cost"):
        hs.solve_traffic(PARALLEL_LINKS.replace(cost=np.exp), system_optimum=True)
    with pytest.raises(TypeError, match="warm_start must be a TrafficResult"):
        hs.solve_traffic(PARALLEL_LINKS, warm_start=[1, 2])
    with pytest.raises(ValueError, match="3 zones"):
        Demand.from_matrix(np.ones((2, 2)), [1, 2, 3])


def test_network_copies_input_arrays():
    capacity = np.ones(2)
    network = PARALLEL_LINKS.replace(capacity=capacity)
    capacity[0] = -1
    assert network.capacity[0] == 1
    with pytest.raises(ValueError, match="read-only"):
        network.capacity[0] = -1


def test_small_networks_do_not_import_numba():
    code = "import sys, halfstep, generators.traffic_instances as instances\n"
    code += "halfstep.solve_traffic(instances.generate_grid_network(5, 24))\n"
    code += "assert 'numba' not in sys.modules"
    benchmarks_directory = sys.modules["generators"].__path__[0] + "/.."
    subprocess.run([sys.executable, "-c", code], check=True, cwd=benchmarks_directory)


def test_repr_has_singular_and_plural_counts():
    network = hs.Network([1], [2], {(1, 2): 1}, free_flow_time=1, capacity=1)
    assert repr(network) == "Network(2 nodes, 1 link, 1 trip)"


def test_missing_node_name_is_rejected():
    with pytest.raises(ValueError, match="tails contains NaN"):
        hs.Network(["A", np.nan], ["B", "C"], {}, free_flow_time=1, capacity=1)
    network = hs.Network(np.array(["nan"], "T"), ["B"], {}, free_flow_time=1, capacity=1)
    assert network.tails.tolist() == ["nan"]


def test_integer_mask_is_not_read_as_indices():
    network = hs.Network([1] * 3, [2] * 3, {}, free_flow_time=[1, 2, 3], capacity=1)
    with pytest.raises(ValueError, match="a mask must have dtype bool"):
        network.without([0, 1, 0])
