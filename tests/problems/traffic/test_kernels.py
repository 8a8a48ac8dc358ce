"""The compiled kernels against their array forms, and the projection against its definition."""

import numpy as np
import pytest
from generators.traffic_instances import generate_grid_network
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import halfstep as hs
from halfstep.problems.traffic import hierarchy, ragged, search, trie
from halfstep.problems.traffic.accuracy import _cap_shared_links
from halfstep.problems.traffic.assignment import build_assignment_problem
from halfstep.problems.traffic.differences import subtract_routes
from halfstep.problems.traffic.graph import Graph, PredecessorCycleError
from halfstep.sets.weighted_simplices import WeightedSimplices
from halfstep.solver.counter import CallCounter

random_generators = st.integers(0, 10**6).map(np.random.default_rng)


@given(random_generators)
def test_compiled_shortest_paths_match_scipy(rng):
    tails, heads = rng.integers(30, size=(2, rng.integers(1, 150)))
    costs = rng.choice([0, 1, 2, rng.random()], len(tails))
    graphs = [
        Graph(30, tails, heads, np.arange(len(tails)), is_compiled) for is_compiled in (False, True)
    ]
    trees = [graph.compute_trees(costs, np.arange(30)) for graph in graphs]
    assert_array_equal(trees[0].distances, trees[1].distances)
    sources, targets = np.argwhere((trees[0].distances < np.inf) & ~np.eye(30, dtype=bool)).T.copy()
    for graph, tree in zip(graphs, trees, strict=True):
        paths = graph.trace_paths(tree, sources, targets).to_ragged().iterate_rows()
        for source, target, links in zip(sources, targets, paths, strict=True):
            assert [*tails[links], target] == [source, *heads[links]]
            assert sum(costs[links]) == tree.distances[source, target]


@given(random_generators)
def test_hierarchy_matches_scipy(rng):
    tails, heads = rng.integers(30, size=(2, rng.integers(1, 150)))
    costs, sources = rng.choice([0, 0, 1, *rng.random(9)], len(tails)), np.arange(30)
    reference, graph = (Graph(30, tails, heads, np.arange(len(tails)), c) for c in (False, True))
    contraction = hierarchy.build_hierarchy(graph)
    trees = contraction.compute_trees(contraction.build_metric(costs[graph.links]), sources)
    assert_allclose(trees.distances, reference.compute_trees(costs, sources).distances, rtol=2e-15)
    sources, targets = np.argwhere((trees.distances < np.inf) & ~np.eye(30, dtype=bool)).T.copy()
    paths = graph.trace_paths(trees, sources, targets).to_ragged().iterate_rows()
    for source, target, links in zip(sources, targets, paths, strict=True):
        assert [*tails[links], target] == [source, *heads[links]]
        assert abs(sum(costs[links]) - trees.distances[source, target]) <= 1e-14


def test_hierarchy_rejects_graph_with_dense_fill_in():
    tails, heads = np.random.default_rng(0).integers(1000, size=(2, 4000))
    assert hierarchy.build_hierarchy(Graph(1000, tails, heads, np.arange(4000), True)) is None


def test_tracing_detects_predecessor_cycle():
    graph = Graph(3, np.array([0, 1, 2]), np.array([1, 2, 1]), np.arange(3), True)
    trees = graph.compute_trees(np.ones(3), np.array([0]))
    trees.predecessor_arcs[0, 1] = 2
    with pytest.raises(PredecessorCycleError):
        graph.trace_paths(trees, np.array([0]), np.array([2]))


def generate_routes(rng, link_count=20):
    """Return 50 routes with many common prefixes and suffixes."""
    rows = [np.flatnonzero(np.r_[rng.random(7) < 0.7, 1]) for _ in range(50)]
    return ragged.build_ragged_array([link_count - 1 - row for row in rows])


def build_trie(rows):
    first, second = (trie.as_trie(rows.take_rows(part)) for part in np.split(np.arange(50), [30]))
    return trie.merge_links(first, second, np.arange(50))


@pytest.mark.parametrize("convert", [lambda rows: rows, trie.as_trie, build_trie])
def test_route_operations_match_dense_products(convert):
    rng = np.random.default_rng(0)
    explicit = generate_routes(rng)
    values, weights, selected = rng.random(20), rng.random(50), np.r_[3:9, 40, 40, 0, 49]
    counts = np.array([np.bincount(row, minlength=20) for row in explicit.iterate_rows()])
    rows = convert(explicit)
    assert_allclose(rows.sum_rows(values), counts @ values)
    assert_allclose(rows.scatter_add(weights, 20), weights @ counts)
    assert_allclose(rows.take_rows(selected).sum_rows(values), counts[selected] @ values)
    assert_array_equal(rows.to_ragged().entries, explicit.entries)
    repeated = trie.concatenate_links([rows, explicit, rows])
    assert_allclose(repeated.sum_rows(values), np.tile(counts @ values, 3))


def test_merged_trie_has_one_node_for_each_used_prefix():
    rows, selected = generate_routes(np.random.default_rng(0)), np.r_[60:90, 0:25]
    merged = trie.merge_links(build_trie(rows), rows, selected)
    expected = [tuple(row) for row in rows.take_rows(selected % 50).iterate_rows()]
    assert [tuple(row) for row in merged.to_ragged().iterate_rows()] == expected
    assert len(merged.parents) == len({row[:end] for row in expected for end in range(9)})


@pytest.mark.parametrize("link_count", [20, 2**16, 2**16 + 1])
@pytest.mark.parametrize("convert", [lambda rows: rows, trie.as_trie, build_trie])
def test_differences_match_dense_matrix(convert, link_count, monkeypatch):
    monkeypatch.setattr("halfstep.problems.traffic.differences.INITIAL_ROW_CAPACITY", 1)
    rng = np.random.default_rng(0)
    rows, (first, second) = generate_routes(rng, link_count), rng.integers(50, size=(2, 40))
    counts = np.array([np.bincount(row, minlength=link_count) for row in rows.iterate_rows()])
    expected = counts[first] - counts[second]
    values, weights = rng.integers(9, size=link_count) / 2, rng.integers(9, size=40) / 2
    differences = subtract_routes(convert(rows), first, second, link_count)
    assert len(differences.links) == np.count_nonzero(expected)
    for matrix, dense in (differences, expected), (differences.to_absolute(), abs(expected)):
        assert (matrix.to_csr().toarray() == dense).all()
        assert_array_equal(matrix.multiply(values), dense @ values)
        assert_array_equal(matrix.multiply_transposed(weights), weights @ dense)


def test_compiled_capping_of_shared_links_matches_array_form():
    network = generate_grid_network(6, 20, load=0.8)
    network = network.replace(free_flow_time=network.free_flow_time**6)
    problem = build_assignment_problem(network, CallCounter(), marginal=False)
    routes, demand = hs.solve_traffic(network, tol=0.05)._routes, problem.pairs.demand
    explicit, compiled = (
        _cap_shared_links(problem.evaluate_routes(each), demand, np.arange(len(demand)) % 3 > 0)
        for each in (routes, routes._replace(links=trie.as_trie(routes.links)))
    )
    assert explicit.any()
    assert_allclose(compiled, explicit)


def test_batch_size_does_not_change_flows(monkeypatch):
    network = generate_grid_network(12, 60, load=0.5)
    monkeypatch.setattr(search, "MIN_COMPILED_WORK", 60 * len(network.tails))
    single_batch = hs.solve_traffic(network)
    monkeypatch.setattr(search, "BATCH_SIZE", 1000)
    assert_array_equal(hs.solve_traffic(network).link_flows, single_batch.link_flows)


@given(random_generators)
def test_weighted_simplex_projection_is_optimal(rng):
    blocks = np.sort(np.r_[:12, rng.integers(12, size=25)])
    weights, totals = 10 ** rng.uniform(-2, 2, (2, 37))
    point = rng.normal(size=37) * 10 ** rng.uniform(-1, 3)
    x = WeightedSimplices(blocks, weights, totals[:12]).prox(point)
    for block in range(12):
        block_x, block_weights, displacement = (
            array[blocks == block] for array in (x, weights, point - x)
        )
        assert block_x.min() >= 0
        assert block_x @ block_weights <= totals[block] * (1 + 1e-9)
        # No vertex of the block lies further along the displacement than the projection does.
        support = max(0, (displacement / block_weights).max() * totals[block])
        assert (
            support
            <= displacement @ block_x
            + 1e-9 * abs(point).max() * totals[block] / block_weights.min()
        )


def test_kernels_compile_without_writable_cache(monkeypatch):
    from numba.core import caching

    from halfstep.backend.compiled import compile_kernel

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert compile_kernel(lambda x: x + 1)(1) == 2
