"""The test of each origin-destination pair, on networks with costs or demands of mixed sizes."""

import numpy as np
import pytest
from generators.traffic_instances import (
    SCALING_DEFECTS,
    compute_bpr_costs,
    compute_exact_pair_costs,
    generate_badly_scaled_network,
    generate_grid_network,
)
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import halfstep as hs
from halfstep.problems.traffic import search

# Five trips on two parallel links of capacity 1, with free-flow times 1 and 2.
FIRST_FLOW = brentq(lambda v: 1 + 0.15 * v**4 - 2 * (1 + 0.15 * (5 - v) ** 4), 0, 5)
PARALLEL_FLOWS = [FIRST_FLOW, 5 - FIRST_FLOW]
GRID = generate_grid_network(5, 12, load=0.7)


def build_unrelated_pair_network(time=1e9, trips=1000):
    demand = {(1, 2): 5, (3, 4): trips}
    links = {"free_flow_time": [1, 2, time], "capacity": [1, 1, trips]}
    return hs.Network([1, 1, 3], [2, 2, 4], demand, **links)


def compute_max_relative_excess(result):
    return float(max(1 - least / mean for mean, least in compute_exact_pair_costs(result).values()))


@pytest.mark.parametrize(("time", "trips"), [(1e9, 1000), (1e30, 1000), (1, 1e15), (1e30, 1e-9)])
def test_unrelated_pair_does_not_hide_excess(time, trips):
    result = hs.solve_traffic(build_unrelated_pair_network(time, trips))
    assert result.success
    assert_allclose(result.link_flows, [*PARALLEL_FLOWS, trips], rtol=1e-4)
    assert result.calls <= 50


@pytest.mark.parametrize("min_compiled_work", [1, search.MIN_COMPILED_WORK])
@pytest.mark.parametrize("big_m", [1e6, 1e12, 1e16, 1e30, 1e100])
@pytest.mark.parametrize("ends", [([1, 1, 2], [2, 2, 3]), ([2, 2, 1], [3, 3, 2])])
def test_unavoidable_big_m_link_does_not_hide_excess(big_m, ends, min_compiled_work, monkeypatch):
    monkeypatch.setattr(search, "MIN_COMPILED_WORK", min_compiled_work)
    network = hs.Network(*ends, {(1, 3): 5}, free_flow_time=[1, 2, big_m], capacity=1)
    result = hs.solve_traffic(network)
    assert result.success
    assert_allclose(result.link_flows, [*PARALLEL_FLOWS, 5], rtol=1e-4)


@pytest.mark.parametrize("defect", SCALING_DEFECTS)
@pytest.mark.parametrize("seed", range(8))
def test_badly_scaled_networks_pass_exact_pair_check(defect, seed):
    result = hs.solve_traffic(generate_badly_scaled_network(defect, seed))
    assert result.success, result
    assert result.relative_gap <= 1e-8
    assert result.error_estimate == pytest.approx(compute_max_relative_excess(result), abs=1e-13)
    assert result.error_estimate <= 1e-4
    assert result.calls <= 1000
    assert hs.solve_traffic(result.network, warm_start=result).iterations == 0


@pytest.mark.parametrize("seed", range(8))
def test_big_m_connector_does_not_change_flows(seed):
    network = generate_badly_scaled_network("expensive_connector", seed)
    times = np.r_[network.free_flow_time[:-2], 0, 0]
    expected = hs.solve_traffic(network.replace(free_flow_time=times), tol=1e-14).link_flows
    result = hs.solve_traffic(network, tol=1e-12)
    assert result.success
    assert_allclose(result.link_flows, expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("column", ["free_flow_time", "capacity"])
def test_link_closed_by_extreme_value_matches_removed_link(column):
    before = hs.solve_traffic(GRID)
    link, values = before.link_flows.argmax(), getattr(GRID, column).copy()
    values[link] = 1e30 if column == "free_flow_time" else 1e-6
    expected = np.insert(hs.solve_traffic(GRID.without([link]), tol=1e-12).link_flows, link, 0)
    for warm_start in None, before:
        result = hs.solve_traffic(GRID.replace(**{column: values}), warm_start=warm_start)
        assert result.success
        assert_allclose(result.link_flows, expected, atol=1e-3 * expected.max())


def test_demands_down_to_subnormal_numbers():
    origins, destinations, trips = GRID.demand
    factors = 10 ** np.random.default_rng(0).uniform(-320, 0, len(trips))
    factors[::4] = 4
    result = hs.solve_traffic(GRID.replace(demand=(origins, destinations, factors * trips)))
    assert result.success
    assert result.error_estimate <= 1e-4


@pytest.mark.parametrize("power", [0.5, 2, 4])
def test_flow_beside_zero_cost_link_becomes_exactly_zero(power):
    network = hs.Network([1, 1, 2], [2, 2, 3], {(1, 3): 1}, cost=lambda v: [v[0] ** power, 0, 1])
    result = hs.solve_traffic(network, max_iterations=100)
    assert result.success
    assert result.link_flows.tolist() == [0, 1, 1]


def test_total_cost_underflow_does_not_hide_excess():
    links = {"free_flow_time": [1e-200, 2e-200], "capacity": 1e-200}
    result = hs.solve_traffic(hs.Network([1, 1], [2, 2], {(1, 2): 5e-200}, **links))
    assert result.success
    assert_allclose(1e200 * result.link_flows, PARALLEL_FLOWS, rtol=1e-4)


def test_total_cost_overflow_is_rejected():
    with pytest.raises(ValueError, match="total cost overflows"):
        hs.solve_traffic(build_unrelated_pair_network(1e200, 1e200))


def test_atol_accepts_any_gap_below_it():
    result = hs.solve_traffic(build_unrelated_pair_network(), atol=1000)
    assert (result.success, result.iterations) == (True, 0)
    assert result.error_estimate == pytest.approx(1 - 2 / 94.75)


def test_zero_tolerance_solves_each_pair_before_reporting_rounding():
    result = hs.solve_traffic(build_unrelated_pair_network(1e30), tol=0)
    assert_allclose(result.link_flows[:2], PARALLEL_FLOWS, rtol=1e-7)


def test_failure_message_names_limit_and_worst_pair():
    classes = [hs.VehicleClass("car", {(3, 4): 1000}), hs.VehicleClass("bus", {(1, 2): 5})]
    network = build_unrelated_pair_network().replace(demand=classes)
    result = hs.solve_traffic(network, max_iterations=0)
    assert result.status is hs.Status.MAX_ITERATIONS
    assert result.residual <= result.threshold
    assert result.error_estimate == pytest.approx(compute_max_relative_excess(result))
    assert "max_iterations" in result.message
    assert "from node 1 to node 2 for class 'bus': its mean cost is 92.8 above" in result.message


def test_pair_without_equilibrium_stalls_beside_expensive_pair():
    network = build_unrelated_pair_network().replace(cost=lambda v: [1 + 2 * (v[0] > 1), 2, 1e20])
    result = hs.solve_traffic(network)
    assert result.status is hs.Status.STALLED
    assert "continuous" in result.message
    assert "from node 1 to node 2" in result.message


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_marginal_cost_is_checked_against_cost(dtype):
    def build_network(b_factor):
        marginal = GRID.replace(b=b_factor * GRID.b)
        return GRID.replace(
            cost=lambda v: compute_bpr_costs(GRID, v).astype(dtype),
            marginal_cost=lambda v: compute_bpr_costs(marginal, v),
        )

    assert hs.solve_traffic(build_network(5), system_optimum=True).success
    with pytest.raises(ValueError, match="marginal_cost is not the gradient"):
        hs.solve_traffic(build_network(4), system_optimum=True)
