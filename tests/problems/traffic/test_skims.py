"""Zone-to-zone costs, verified by the Floyd-Warshall algorithm."""

from pathlib import Path

import numpy as np
import pytest
from generators.traffic_instances import generate_grid_network
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs
from halfstep.problems.traffic import skims

GRID = generate_grid_network(5, 8, load=0.6)


def compute_distances(network, link_costs):
    size = network.nodes.max() + 1
    distances = np.where(np.eye(size), 0, np.inf)
    np.minimum.at(distances, (network.tails, network.heads), link_costs)
    for node in np.setdiff1d(network.nodes, network.no_through):
        distances = np.minimum(distances, distances[:, [node]] + distances[node])
    return distances


@pytest.mark.parametrize("min_compiled_work", [1, skims.MIN_COMPILED_WORK])
def test_skims_respect_classes_and_closed_nodes(min_compiled_work, monkeypatch):
    monkeypatch.setattr(skims, "MIN_COMPILED_WORK", min_compiled_work)
    monkeypatch.setattr(skims, "BATCH_SIZE", 60)
    is_banned = GRID.heads == 3
    truck = hs.VehicleClass("truck", {(1, 2): 50}, pce=2, banned=is_banned, distance_factor=0.5)
    classes = [hs.VehicleClass("car", GRID.demand), truck]
    network = GRID.replace(demand=classes, no_through=[1, 4], length=1)
    result = hs.solve_traffic(network)
    zones, (car_costs, truck_costs) = result.compute_skims()
    assert zones.tolist() == [*range(1, 9)]
    assert_allclose(car_costs, compute_distances(network, result.link_costs[0])[1:9, 1:9])
    expected = compute_distances(network, np.where(is_banned, np.inf, result.link_costs[1]))
    assert_allclose(truck_costs, expected[1:9, 1:9])
    assert truck_costs[0, 2] == np.inf


def test_skims_reproduce_gap():
    result = hs.solve_traffic(GRID, tol=1e-3)
    origins, destinations, trips = GRID.demand
    shortest_path_cost = trips @ result.compute_skims().costs[origins - 1, destinations - 1]
    assert result.total_cost - shortest_path_cost == pytest.approx(result.gap, rel=1e-6)


def test_skims_follow_order_of_given_zones():
    result, zones = hs.solve_traffic(GRID, system_optimum=True), [20, 3, 11, 3]
    expected = compute_distances(GRID, result.link_costs)[np.ix_(zones, zones)]
    assert_allclose(result.compute_skims(zones).costs, expected)
    assert result.compute_skims([]).costs.shape == (0, 0)
    with pytest.raises(ValueError, match="zones contains node 99, which is on no link"):
        result.compute_skims([1, 99])


def test_skims_include_zone_without_links():
    network = hs.Network(["a"], ["b"], {("a", "b"): 1, ("a", "c"): 0}, cost=lambda flows: 1 + flows)
    zones, costs = hs.solve_traffic(network).compute_skims()
    assert zones.tolist() == ["a", "b", "c"]
    assert_array_equal(costs, [[0, 2, np.inf], [np.inf, 0, np.inf], [np.inf, np.inf, 0]])


@pytest.fixture
def run_traffic(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("links.csv").write_text("from,to,time,capacity,b,power\n1,2,1,1,1,1\n2,1,7,1,1,1")
    Path("demand.csv").write_text("origin,destination,demand\n1,2,5")
    return lambda *options: command("traffic", "links.csv", "demand.csv", *options)


def test_command_writes_skims_as_csv(run_traffic):
    assert run_traffic("--skims", "skims.csv")[0] == 0
    assert Path("skims.csv").read_text().split() == ["cost,1,2", "1,0.0,6.0", "2,7.0,0.0"]


def test_command_writes_omx_matrix_for_each_class(run_traffic):
    openmatrix = pytest.importorskip("openmatrix")
    Path("demand.csv").write_text("origin,destination,demand,class\n1,2,5,car\n2,1,1,bus")
    assert run_traffic("--skims", "skims.omx")[0] == 0
    with openmatrix.open_file("skims.omx") as file:
        assert sorted(file.list_matrices()) == ["cost_bus", "cost_car"]
        assert_array_equal(file["cost_bus"][:], [[0, 6], [14, 0]])


@pytest.mark.parametrize("name", ["skims.txt", "demand.csv", "flows.csv"])
def test_command_rejects_invalid_skims_path_before_solve(run_traffic, name):
    code, out, err = run_traffic("--skims", name, "--output", "flows.csv")
    assert (code, out) == (2, "")
    assert f"--skims {name}" in err
