import numpy as np
import pytest
from generators.sparse_models import build_hemisphere_obstacle, build_second_difference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from halfstep.linalg import (
    RegularizedFactorizer,
    SparseLU,
    extract_block,
    find_block_structure,
    multigrid,
    solve_with_refinement,
)
from halfstep.linalg.ruiz import compute_geometric_scaling, compute_typical_size
from halfstep.linalg.sparse_solvers import HAS_QDLDL, QuasiDefiniteLDL, StaticPivotLU

needs_pyamg = pytest.mark.skipif(not multigrid.HAS_PYAMG, reason="PyAMG is not installed")


def build_saddle_matrix(hessian_weight=1.0):
    """Return a shuffled KKT matrix, and the sign of each index's block."""
    A = (
        sparse.eye_array(30, 50)
        + sparse.eye_array(30, 50, k=1) * 0.5
        + sparse.eye_array(30, 50, k=20)
    )
    M = sparse.block_array([[hessian_weight * build_second_difference(50), A.T], [-A, None]])
    order = np.random.default_rng(0).permutation(80)
    return sparse.csr_array(M)[order][:, order], np.where(order < 50, 1.0, -1.0)


def build_solver(name, signs):
    if name == "LDL" and not HAS_QDLDL:
        pytest.skip("QDLDL is not installed")
    return {"LDL": QuasiDefiniteLDL(signs=signs), "static": StaticPivotLU(), "LU": SparseLU()}[name]


def test_block_structure_is_found_in_any_order():
    M, signs = build_saddle_matrix()
    structure = find_block_structure(M)
    assert structure.is_symmetric
    assert_array_equal(structure.signs, signs * signs[0])
    M.data[0] *= 1.001
    assert not find_block_structure(M).is_symmetric
    cycle = sparse.csr_array([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    assert not find_block_structure(cycle).has_two_blocks


@pytest.mark.parametrize("name", ["LDL", "static", "LU"])
def test_shifted_systems_and_blocks_are_solved(name):
    (M, signs), rng = build_saddle_matrix(), np.random.default_rng(1)
    solver, indices = build_solver(name, signs), np.arange(0, 80, 2)
    blocks = (solver, M), (solver.restrict_to_block(indices), extract_block(M, indices))
    assert_array_equal(blocks[1][1].toarray(), M.toarray()[::2, ::2])
    for solver, matrix in blocks:
        factorize = solver.analyze_pattern(matrix)
        for diagonal in rng.uniform(0.1, 2, (2, matrix.shape[0])):
            expected = np.linalg.solve(matrix.toarray() + np.diag(diagonal), diagonal)
            assert_allclose(factorize(diagonal)(diagonal), expected, atol=1e-12)


@pytest.mark.parametrize("name", ["LDL", "static", "LU"])
@pytest.mark.parametrize("hessian_weight", [0.0, 1.0])
def test_refinement_removes_regularization_even_if_singular(name, hessian_weight):
    M, signs = build_saddle_matrix(hessian_weight)
    rhs = M @ np.random.default_rng(2).normal(size=80)
    solve = RegularizedFactorizer(build_solver(name, signs), M)(np.zeros(80))
    assert_allclose(M @ solve_with_refinement(M.dot, solve, rhs, 1e-13), rhs, atol=1e-11)


def test_geometric_scaling_undoes_change_of_units():
    M = build_saddle_matrix()[0].tocoo()
    units = 10 ** np.random.default_rng(3).uniform(-6, 6, 80)
    rows, columns = M.coords
    entries = M.data * units[rows] * units[columns]
    scaling = compute_geometric_scaling(rows, columns, entries, 80)
    assert abs(np.log10(abs(entries) * scaling[rows] * scaling[columns])).max() < 0.5


@pytest.mark.parametrize("outlier", [0.0, 1e-17, 1e25, np.inf])
def test_typical_size_ignores_majority_of_outliers(outlier):
    assert compute_typical_size(np.array([-2, 3, 5, *[outlier] * 9])) == 3


def test_only_fine_laplacian_is_elliptic():
    M = build_second_difference(1000)
    assert multigrid.is_elliptic(M)
    for other in M + sparse.eye_array(1000), M @ M, M + 0.001 * sparse.eye_array(1000, k=1):
        assert not multigrid.is_elliptic(other.tocsr())


@needs_pyamg
def test_one_hierarchy_solves_any_block():
    M = build_hemisphere_obstacle(210).M
    levels = multigrid.find_hierarchy(M)
    assert multigrid.find_hierarchy(M, levels) is levels
    assert not multigrid.find_hierarchy(M, has_time=lambda: False)
    indices = np.flatnonzero(np.sin(np.outer(*[np.linspace(-4, 4, 210)] * 2)) < 0.5)
    block, expected = extract_block(M, indices), np.cos(indices)
    solver = multigrid.Multigrid(levels, rtol=1e-10).restrict_to_block(indices)
    assert_allclose(solver.factorize_matrix(block)(block @ expected), expected, atol=1e-7)
