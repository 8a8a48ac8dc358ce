"""Traffic equilibrium, beside AequilibraE's biconjugate Frank-Wolfe method on two cores."""

import logging
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from generators.traffic_instances import (
    PUBLIC_NETWORKS,
    compute_relative_gap,
    generate_grid_network,
    load_public_network,
)
from reporting import measure_median_times, print_header, print_row, print_target, run_in_subprocess

import halfstep as hs

TARGETS = {1e-4: 1, 1e-6: 2, 1e-8: 10}
PEER_TIMEOUT = 6  # seconds, roughly, after which the peer is stopped


def build_peer_solver(network):
    """Return assign(gap, iterations) -> (link flows, iteration count)."""
    os.environ["AEQ_SHOW_PROGRESS"] = "FALSE"
    logging.getLogger("aequilibrae").setLevel(logging.CRITICAL)
    import pandas as pd
    from aequilibrae.matrix import AequilibraeMatrix
    from aequilibrae.routing.network import Network
    from aequilibrae.traffic import TrafficAssignment, TrafficClass
    from aequilibrae.traffic.vdf import bpr

    origins, destinations, trips = network.demand
    zones = np.arange(1, max(origins.max(), destinations.max()) + 1)
    table = np.zeros((len(zones), len(zones)))
    np.add.at(table, (origins - 1, destinations - 1), trips * (origins != destinations))
    matrix = AequilibraeMatrix(zones)
    matrix["trips"] = table
    links = {
        "link_id": np.arange(1, len(network.tails) + 1),
        "a_node": network.tails,
        "b_node": network.heads,
        "direction": 1,
        "modes": "c",
        "time": np.maximum(network.free_flow_time, 1e-9),  # it rejects zero times
        "capacity": network.capacity,
        "b": network.b,
        "power": np.where(network.b > 0, network.power, 1),  # and power 0
        "fixed": network.toll_factor * network.toll + network.distance_factor * network.length,
    }
    peer_network = Network(pd.DataFrame(links), centroids=zones)
    graph_options = {"block_centroid_flows": bool(len(network.no_through))}

    def assign(gap, iterations):
        traffic_class = TrafficClass(
            mode="c",
            cost="time",
            demand=matrix,
            fixed_cost_field="fixed",
            graph_options=graph_options,
        )
        assignment = TrafficAssignment(
            network=peer_network,
            classes=[traffic_class],
            time_field="time",
            capacity_field="capacity",
            vdf=bpr,
            name_mapping={"alpha": "b", "beta": "power"},
            algorithm="bfw",
        )
        results = assignment.execute(max_iterations=iterations, rgap=gap, cores=2)
        return results["trips_ab"].loc[links["link_id"]].to_numpy(), assignment.assignment.iter

    return assign


def compare_with_peer(name, network):
    """Print a row for each gap, and return a lower bound on halfstep's speedup for each."""
    assign, speedups, timeout_note = build_peer_solver(network), {}, None
    short_run_seconds, long_run_seconds = measure_median_times(
        partial(assign, 1e-99, 3), partial(assign, 1e-99, 23), repeats=3
    )
    iterations = int(PEER_TIMEOUT / ((long_run_seconds - short_run_seconds) / 20))
    for gap in TARGETS:
        solve_with_halfstep = partial(hs.solve_traffic, network, tol=gap)
        assert compute_relative_gap(network, solve_with_halfstep().link_flows) <= gap
        if not timeout_note:
            start_time = time.perf_counter()
            flows, iteration_count = assign(gap, iterations)
            peer_seconds = time.perf_counter() - start_time
            timeout_note = (
                iteration_count >= iterations
                and f" (stopped at {compute_relative_gap(network, flows):.0e})"
            )
            assert timeout_note or compute_relative_gap(network, flows) <= 1.01 * gap
        if peer_seconds < 1:
            peer_seconds, halfstep_seconds = measure_median_times(
                partial(assign, gap, iterations), solve_with_halfstep, repeats=5
            )
        else:
            (halfstep_seconds,) = measure_median_times(solve_with_halfstep, repeats=3)
        prefix, speedups[gap] = "over " * bool(timeout_note), peer_seconds / halfstep_seconds
        cells = (
            f"{prefix}{peer_seconds:.3g}{timeout_note or ''}",
            f"{halfstep_seconds:.3g}",
            f"{prefix}{speedups[gap]:.3g}",
        )
        print_row(name, f"{gap:.0e}", *cells)
    return speedups


def print_speedup_header():
    print_header("Network", "Gap", "AequilibraE, s", "halfstep, s", "Times faster")


def benchmark_generated_networks():
    print_speedup_header()
    compare_with_peer(
        "Grid of 24 x 24, 120 zones, congested", generate_grid_network(24, 120, load=1.0, seed=11)
    )
    compare_with_peer("Grid of 16 x 16, 10 zones", generate_grid_network(16, 10, load=0.4, seed=12))


def benchmark_public_networks():
    print_speedup_header()
    data_directory = Path(os.environ["HALFSTEP_DATA"])
    speedups = [
        compare_with_peer(name, load_public_network(data_directory, name))
        for name in list(PUBLIC_NETWORKS)[1:]
    ]
    for gap, target in TARGETS.items():
        min_speedup = min(speedup[gap] for speedup in speedups)
        description = f"{target} times as fast at {gap:.0e} on the public networks"
        print_target(description, f"at least {min_speedup:.1f}", min_speedup >= target)


FIRST_CALL_SCRIPT = """
import os, time
os.environ["NUMBA_CACHE_DIR"] = {cache!r}
start_time = time.perf_counter()
import halfstep as hs
network = hs.read_tntp({stem!r} + "_net.tntp", {stem!r} + "_trips.tntp", **{factors})
read = time.perf_counter()
assert hs.solve_traffic(network, tol=1e-10).success
print(read - start_time, time.perf_counter() - read)
"""


def benchmark_first_call():
    print_header(
        "Network", "Import and read, s", "First solve to 1e-10, s", "With no Numba cache, s"
    )
    for name, (stem, factors) in PUBLIC_NETWORKS.items():
        stem = str(Path(os.environ["HALFSTEP_DATA"], "traffic", name, stem).resolve())
        with tempfile.TemporaryDirectory() as cache:
            code = FIRST_CALL_SCRIPT.format(cache=cache, stem=stem, factors=factors)
            (_, cold), warm = (run_in_subprocess(code).split() for _ in range(2))
        print_row(name, *(f"{float(seconds):.2f}" for seconds in (*warm, cold)))


MEMORY_SCRIPT = """
import pathlib, time, halfstep as hs
from generators.traffic_instances import (
    compute_relative_gap, load_public_network, load_regional_network
)
def read_gigabytes(field):
    return int(open("/proc/self/status").read().split(field)[1].split()[0]) * 1024 / 1e9
data_directory = pathlib.Path({data_directory!r})
hs.solve_traffic(load_public_network(data_directory, "Chicago-Sketch"), tol=1e-3)  # compiles
network, log = load_regional_network(data_directory, {has_all_pairs}), []
before, start_time = read_gigabytes("VmRSS:"), time.process_time()
result = hs.solve_traffic(
    network, tol=1e-6, callback=lambda step: log.append((time.process_time(), step.residual))
)
end_time, peak = time.process_time(), read_gigabytes("VmHWM:")
assert result.success and compute_relative_gap(network, result.link_flows) <= 1e-6
gap_time = next((now for now, gap in log if gap <= 1e-6 * result.total_cost), end_time)
origins, destinations, trips = network.demand
pair_count = ((trips > 0) & (origins != destinations)).sum()
print(pair_count, gap_time - start_time, end_time - start_time, peak, peak - before)
"""


def benchmark_memory():
    """Solve Philadelphia to 1e-6, with its own pairs and with twice as many."""
    print_header(
        "Pairs",
        "CPU seconds to the gap",
        "To success",
        "Peak of the process, GB",
        "Added bytes a pair",
    )
    data_directory, peaks = str(Path(os.environ["HALFSTEP_DATA"]).resolve()), []
    for has_all_pairs in (False, True):
        code = MEMORY_SCRIPT.format(data_directory=data_directory, has_all_pairs=has_all_pairs)
        pair_count, gap_seconds, seconds, peak, added = map(float, run_in_subprocess(code).split())
        cells = f"{gap_seconds:.1f}", f"{seconds:.1f}", f"{peak:.2f}"
        print_row(f"{pair_count:,.0f}", *cells, f"{added * 1e9 / pair_count:.0f}")
        peaks.append(peak)
    print_target("Philadelphia under 1.5 GB", f"{peaks[0]:.2f} GB", peaks[0] < 1.5)
    ratio = peaks[1] / peaks[0]
    print_target("at most twice the memory for twice the pairs", f"{ratio:.2f} times", ratio <= 2)


BENCHMARKS = {
    "traffic": benchmark_public_networks,
    "traffic-generated": benchmark_generated_networks,
    "traffic-first-call": benchmark_first_call,
    "traffic-memory": benchmark_memory,
}
