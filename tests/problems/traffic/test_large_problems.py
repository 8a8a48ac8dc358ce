"""Solves by the methods for large problems, forced on small ones and verified independently."""

import tracemalloc

import numpy as np
import pytest
from generators.traffic_instances import (
    SCALING_DEFECTS,
    compute_bpr_costs,
    compute_exact_pair_costs,
    compute_relative_gap,
    generate_badly_scaled_network,
    generate_corner_network,
    generate_grid_network,
)
from numpy.testing import assert_allclose

import halfstep as hs
from halfstep.problems.traffic import gauss_seidel, search, strategies, trie
from halfstep.problems.traffic.hierarchy import Hierarchy

GRID = generate_grid_network(7, 30, load=0.5)


@pytest.fixture
def force_kernels(monkeypatch):
    monkeypatch.setattr(search, "MIN_COMPILED_WORK", 1)
    monkeypatch.setattr(search, "MIN_HIERARCHY_ORIGINS", 1)
    monkeypatch.setattr("halfstep.problems.traffic.kernels.THREAD_COUNT", 1)


@pytest.mark.parametrize(
    "network",
    [
        GRID,
        GRID.replace(power=0.5),
        GRID.replace(no_through=[1, 2]),
        GRID.replace(free_flow_time=GRID.free_flow_time * (np.arange(168) % 3 > 0)),
        generate_grid_network(6, 12, load=3),
        generate_corner_network(7, 20_000),
    ],
    ids=["grid", "concave", "no_through", "zero_cost_cycles", "overloaded", "detours"],
)
def test_kernels_reach_equilibrium(force_kernels, network):
    result = hs.solve_traffic(network, tol=1e-10)
    assert result.success
    assert isinstance(result._routes.links, trie.RouteTrie)
    assert compute_relative_gap(network, result.link_flows) <= 1e-10 + 1e-14


@pytest.mark.parametrize("defect", SCALING_DEFECTS)
@pytest.mark.parametrize("seed", range(3))
def test_kernels_pass_exact_pair_check_on_badly_scaled_networks(force_kernels, defect, seed):
    result = hs.solve_traffic(generate_badly_scaled_network(defect, seed))
    assert result.success
    assert max(1 - least / mean for mean, least in compute_exact_pair_costs(result).values()) < 1e-4


def test_kernels_accept_cost_function(force_kernels):
    result = hs.solve_traffic(GRID.replace(cost=lambda flows: compute_bpr_costs(GRID, flows)))
    assert compute_relative_gap(GRID, result.link_flows) <= 1e-8


def test_routes_become_trie_when_they_have_many_links(monkeypatch):
    monkeypatch.setattr(trie, "MIN_TRIE_SIZE", 6000)  # more than the first routes have
    result = hs.solve_traffic(GRID)
    assert isinstance(result._routes.links, trie.RouteTrie)
    assert compute_relative_gap(GRID, result.link_flows) <= 1e-8


def test_predecessor_cycle_falls_back_to_dijkstra(force_kernels, monkeypatch):
    compute_trees = Hierarchy.compute_trees

    def compute_cyclic_trees(*arguments):
        trees = compute_trees(*arguments)
        trees.predecessor_arcs[:] = 0
        return trees

    monkeypatch.setattr(Hierarchy, "compute_trees", compute_cyclic_trees)
    assert compute_relative_gap(GRID, hs.solve_traffic(GRID).link_flows) <= 1e-8


def test_round_adds_limited_number_of_routes(monkeypatch):
    limited = strategies.ColumnGeneration(max_added_fraction=0.0, max_added_count=40)
    monkeypatch.setattr(strategies, "ColumnGeneration", lambda: limited)
    pair_count = len(GRID.demand.trips) - 30  # without those from a zone to itself
    assert pair_count < len(hs.solve_traffic(GRID, max_iterations=1).route_flows) <= pair_count + 40
    assert compute_relative_gap(GRID, hs.solve_traffic(GRID).link_flows) <= 1e-8


def test_warm_start_converts_between_route_formats():
    ragged_result, network = hs.solve_traffic(GRID), GRID.without([0, 5])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "MIN_COMPILED_WORK", 1)
        trie_result = hs.solve_traffic(GRID)
        results = [hs.solve_traffic(network, warm_start=w) for w in (ragged_result, trie_result)]
        assert hs.solve_traffic(GRID, warm_start=trie_result).iterations == 0
    for result in *results, hs.solve_traffic(network, warm_start=trie_result):
        assert compute_relative_gap(network, result.link_flows) <= 1e-8
        compute_exact_pair_costs(result)  # asserts that the routes are paths and meet the demand


@pytest.mark.parametrize("max_calls", [2, 3, 6, 7, 8, 15, 30])
def test_sweeps_respect_call_budget(force_kernels, max_calls):
    result = hs.solve_traffic(GRID, max_calls=max_calls)
    assert result.calls <= max_calls
    assert_allclose(result.relative_gap, compute_relative_gap(GRID, result.link_flows))


def test_sweeps_reduce_iterations_with_classes(force_kernels, monkeypatch):
    truck = hs.VehicleClass("truck", GRID.demand.scaled(0.2), pce=2, distance_factor=0.3)
    network = GRID.replace(demand=[hs.VehicleClass("car", GRID.demand), truck], length=1)
    result = hs.solve_traffic(network, tol=1e-4)
    monkeypatch.setattr(gauss_seidel, "MAX_SWEEP_COUNT", 0)
    assert result.iterations < hs.solve_traffic(network, tol=1e-4).iterations / 2


def test_peak_memory_is_below_that_of_explicit_routes(force_kernels):
    nodes = np.arange(1, 401)  # a corridor with two parallel links at its middle
    ends = np.r_[nodes[:-1], 200], np.r_[nodes[1:], 201]
    demand = hs.Demand.from_matrix(np.triu(np.ones((400, 400))), nodes)
    network = hs.Network(*ends, demand, free_flow_time=1, capacity=10_000)
    hs.solve_traffic(GRID)  # so that compilation is not traced
    tracemalloc.start()
    try:
        assert hs.solve_traffic(network).success
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * (demand.destinations - demand.origins).sum()
