"""The common contract of all sets, followed by set-specific tests."""

from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.linalg import eigvalsh, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, minimize

import halfstep as hs
from halfstep.backend import build_layout
from halfstep.sets import resolve_domain
from halfstep.sets.derivative import ProxDerivative

SHAPE = 3, 3
GRID = np.arange(9.0).reshape(SHAPE)
A = np.array([np.ones(9), np.arange(9.0), 2 * np.ones(9)])  # the last row is redundant
b = np.array([1.0, 2.0, 2.0])


class Case(NamedTuple):
    set: Any
    violation: Any  # positive outside the set, by its definition and not by its projection


def compute_max(*parts):
    return max(np.max(part) for part in parts)


SETS = {
    "box": Case(hs.Box(-1, GRID), lambda x: compute_max(-1 - x, x - GRID)),
    "half box": Case(hs.Box(None, [1, 2, np.inf]), lambda x: compute_max(x[:, :2] - [1, 2])),
    "orthant": Case(hs.NonNegative(), lambda x: compute_max(-x)),
    "simplex": Case(hs.Simplex(2), lambda x: compute_max(-x, abs(x.sum() - 2))),
    "columns": Case(
        hs.Simplex([1, 0, 3], axis=0), lambda x: compute_max(-x, abs(x.sum(0) - [1, 0, 3]))
    ),
    "capped": Case(hs.CappedSimplex(3, 0.5), lambda x: compute_max(-x, x - 0.5, abs(x.sum() - 3))),
    "capped rows": Case(
        hs.CappedSimplex(2, GRID, axis=1), lambda x: compute_max(-x, x - GRID, abs(x.sum(1) - 2))
    ),
    "full cap": Case(hs.CappedSimplex(9, 1), lambda x: compute_max(abs(x - 1))),
    "ball": Case(hs.Ball(2, GRID), lambda x: norm(x - GRID) - 2),
    "balls": Case(hs.Ball([1, 0, 3], axis=1), lambda x: compute_max(norm(x, axis=1) - [1, 0, 3])),
    "l1 ball": Case(hs.L1Ball(2, 1), lambda x: abs(x - 1).sum() - 2),
    "half-space": Case(hs.HalfSpace(GRID, -1), lambda x: (GRID * x).sum() + 1),
    "subspace": Case(hs.AffineSubspace(A, b), lambda x: compute_max(abs(A @ x.ravel() - b))),
    "polyhedron": Case(
        hs.Polyhedron(np.tri(9), 1, A_eq=A, b_eq=b, lower=-1, upper=GRID),
        lambda x: compute_max(x.cumsum() - 1, abs(A @ x.ravel() - b), -1 - x, x - GRID),
    ),
    "cone": Case(hs.SecondOrderCone(), lambda x: norm(x.ravel()[1:]) - x[0, 0]),
    "cones": Case(hs.SecondOrderCone(axis=0), lambda x: compute_max(norm(x[1:], axis=0) - x[0])),
    "psd": Case(hs.PositiveSemidefinite(), lambda x: compute_max(abs(x - x.T), -eigvalsh(x))),
    "product": Case(
        hs.Product(hs.Simplex(), hs.Ball(), hs.Simplex(2)),
        lambda x: compute_max(-x[::2], abs(x[::2].sum(1) - [1, 2]), norm(x[1]) - 1),
    ),
    "user projection": Case(hs.Projection(lambda x: (x + abs(x)) / 2), lambda x: compute_max(-x)),
}
parametrize_sets = pytest.mark.parametrize("case", SETS.values(), ids=SETS)
points = arrays(float, SHAPE, elements=st.floats(-50, 50) | st.sampled_from([0.0, 1.0, -1.0]))


@parametrize_sets
@given(x=points, y=points)
def test_projection_is_feasible_optimal_and_idempotent(case, x, y):
    x.flags.writeable = False
    p, other = case.set.prox(x, 1.0), case.set.prox(y, 1.0)
    assert case.violation(p) <= 1e-11
    assert np.sum((x - p) * (other - p)) <= 1e-9
    assert_allclose(case.set.prox(p, 1.0), p, atol=1e-11)
    assert_array_equal(case.set.prox(x, 7.0), p)
    assert not np.shares_memory(p, x)


@parametrize_sets
@given(x=points, y=points, fraction=st.floats(0, 1))
def test_projection_fixes_convex_combinations(case, x, y, fraction):
    combination = fraction * case.set.prox(x) + (1 - fraction) * case.set.prox(y)
    assert_allclose(case.set.prox(combination), combination, atol=1e-11)


@parametrize_sets
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_backends_agree_and_preserve_dtype(case, library, dtype):
    x = 3 * np.random.default_rng(0).normal(size=SHAPE)
    x_array = library.array(x, dtype)
    p = case.set.prox(x_array, 1.0)
    assert (type(p), p.dtype, p.shape) == (type(x_array), x_array.dtype, x_array.shape)
    assert_allclose(p, case.set.prox(x), atol=100 * np.finfo(dtype).eps)


@parametrize_sets
def test_projection_of_distant_point_is_feasible(case):
    p = case.set.prox(1e12 * np.random.default_rng(1).normal(size=SHAPE))
    assert case.violation(p) <= 1e-13 * max(1, norm(p))


@parametrize_sets
def test_solve_keeps_iterates_feasible_and_finds_projection(case):
    target = 3 * np.random.default_rng(2).normal(size=SHAPE)

    def operator(x):
        assert case.violation(x) <= 1e-11
        return np.sinh(x - case.set.prox(target)) + case.set.prox(target) - target

    result = hs.solve(operator, np.ones(SHAPE), domain=case.set)
    assert result.success
    assert_allclose(result.x, case.set.prox(target), atol=1e-6)


@pytest.mark.parametrize(
    "name", ["box", "simplex", "capped", "capped rows", "ball", "half-space", "cones", "product"]
)
def test_projection_distance_matches_scipy_minimize(name):
    case, x = SETS[name], 3 * np.random.default_rng(3).normal(size=SHAPE)
    p = case.set.prox(x)
    constraint = {"type": "ineq", "fun": lambda y: 1e-7 - case.violation(y.reshape(SHAPE))}
    reference = minimize(lambda y: norm(y - x.ravel()), p.ravel(), constraints=constraint).x
    assert norm(p - x) <= norm(reference - x.ravel()) + 20 * max(
        1e-6, case.violation(reference.reshape(SHAPE))
    )


@pytest.mark.parametrize(
    ("proximal", "x", "expected"),
    [
        (hs.Simplex(), [1, 0.5, -3], [0.75, 0.25, 0]),
        (hs.Simplex(), [1e8 + 1, 1e8 + 0.5, 0], [0.75, 0.25, 0]),
        (hs.CappedSimplex(1, 0.5), [3, 0.2, 0.1], [0.5, 0.3, 0.2]),
        (hs.Ball(5), [6, 8], [3, 4]),
        (hs.Ball(5), [6e200, 8e200], [3, 4]),
        (hs.L1Ball(1), [-1, 0.5], [-0.75, 0.25]),
        (hs.L1Ball(1), [-0.2, 0.5], [-0.2, 0.5]),
        (hs.HalfSpace([1, 1], 1), [2, 1], [1, 0]),
        (hs.AffineSubspace([[1e-9, 0, 0], [0, 1e9, 0]], [1e-9, 2e9]), [5, 5, 5], [1, 2, 5]),
        (hs.SecondOrderCone(), [1, 3, 0], [2, 2, 0]),
        (hs.SecondOrderCone(), [3, 1, 0], [3, 1, 0]),
        (hs.SecondOrderCone(), [-3, 1, 0], [0, 0, 0]),
        (hs.PositiveSemidefinite(), [[0, 4], [0, 0]], [[1, 1], [1, 1]]),
        (hs.PositiveSemidefinite(), [[2, 1], [1, 2]], [[2, 1], [1, 2]]),
        (hs.L1(1), [3, -2, 0.5], [2, -1, 0]),
        (hs.L2(2.5, axis=1), [[3, 4], [1, 1]], [[1.5, 2], [0, 0]]),
    ],
)
def test_prox_matches_known_values(proximal, x, expected):
    assert_allclose(proximal.prox(x, 1.0), expected, atol=1e-12)


def test_large_float32_simplex_projection_sums_to_total():
    x = np.random.default_rng(0).uniform(0, 1e-5, 100_000).astype("float32")
    x[0] = 0.5
    assert hs.Simplex().prox(x).sum(dtype=float) == pytest.approx(1, abs=1e-6)


def test_product_stacks_simplices_by_size(monkeypatch):
    rng = np.random.default_rng(0)
    totals, sizes = rng.uniform(1, 2, 100_000), rng.integers(2, 5, 100_000)
    blocks = tuple(np.split(rng.normal(size=sizes.sum()), sizes.cumsum()[:-1]))
    sort_calls, sort = [], np.sort
    monkeypatch.setattr(np, "sort", lambda x, **options: sort_calls.append(1) or sort(x, **options))
    projected = hs.Product(*map(hs.Simplex, totals.tolist())).prox(blocks, 1.0)
    assert len(sort_calls) == 3
    for k in range(0, 100_000, 997):
        assert_allclose(projected[k], hs.Simplex(totals[k]).prox(blocks[k]), atol=1e-14)


@pytest.mark.parametrize(
    "part",
    [hs.Box(0, 1), hs.Ball(), hs.L1Ball(), hs.SecondOrderCone(), hs.CappedSimplex(), hs.L2()],
)
def test_stacked_blocks_match_separate_blocks(part):
    blocks = tuple(np.random.default_rng(0).normal(size=(4, 2, 2)))
    stacked = hs.Product(part, None, part, part).prox(blocks, 0.5)
    for k, block in enumerate(blocks):
        assert_allclose(stacked[k], block if k == 1 else part.prox(block, 0.5), atol=1e-14)


@pytest.mark.parametrize(
    "domain",
    [
        hs.Box(-0.5, [1, 2, 3]),
        hs.Box(0.2, 1),
        hs.Simplex(),
        hs.CappedSimplex(1, 0.5),
        hs.Ball(),
        hs.L1Ball(),
    ],
)
@given(x=arrays(float, 3, elements=st.floats(-5, 5)), y=arrays(float, 3, elements=st.floats(-5, 5)))
def test_joint_prox_satisfies_optimality_condition(domain, x, y):
    weight = np.array([0.5, 1, 0])
    p, reference = resolve_domain(domain, hs.L1(weight)).prox(x, 0.7), domain.prox(y)
    assert_allclose(domain.prox(p), p, atol=1e-12)
    assert 0.7 * weight @ (abs(reference) - abs(p)) >= (x - p) @ (reference - p) - 1e-10


class UserBox:
    def prox(self, x, step):
        return np.clip(x, 0, 1, out=x)


@pytest.mark.parametrize("domain", [Bounds(0, 1), UserBox(), lambda x: np.clip(x, 0, 1)])
def test_domain_accepts_bounds_prox_object_and_function(domain):
    result = hs.solve(lambda x: x - [2, 0.5, -1], np.zeros(3), domain=domain)
    assert result.success
    assert_allclose(result.x, [1, 0.5, 0], atol=1e-8)


def test_penalties_apply_per_block():
    result = hs.solve(
        lambda z: {"u": z["u"] - [3, -2], "v": z["v"] - [3, -2]},
        {"u": np.zeros(2), "v": np.zeros(2)},
        domain={"u": hs.NonNegative(), "v": None},
        penalty={"v": hs.L1(0.5), "u": hs.L1(1)},
    )
    assert_allclose([result.x["u"], result.x["v"]], [[2, 0], [2.5, -1.5]], atol=1e-7)


@pytest.mark.parametrize(
    ("build_set", "message"),
    [
        (lambda: hs.Box(1, 0), "empty.*lower bound 1.0.*upper bound 0.0"),
        (lambda: hs.Box([0, 3], 2), "empty at index 1"),
        (lambda: hs.Box(np.inf), "empty"),
        (lambda: hs.Box(np.nan, 1), "lower.*nan"),
        (lambda: hs.Box([0, 0], [1, 1, 1]), "broadcast"),
        (lambda: hs.Box([0, 0], 1).prox(np.ones(3)), r"lower has shape \(2,\)"),
        (lambda: hs.Simplex(-1), "total.*-1"),
        (lambda: hs.Simplex([1, 2]).prox(np.ones(2)), "total has shape"),
        (lambda: hs.Simplex(axis=2).prox(np.ones((2, 2))), "axis=2"),
        (lambda: hs.Simplex().prox((np.ones(2), np.ones(2))), "Product"),
        (lambda: hs.CappedSimplex(2, 0.5).prox(np.ones(3)), "empty.*1.5"),
        (lambda: hs.Ball(-1), "radius"),
        (lambda: hs.HalfSpace([0, 0], -1), "normal is zero"),
        (lambda: hs.AffineSubspace([[1, 1], [2, 2]], [1, 3]), "empty"),
        (lambda: hs.AffineSubspace([[1, 1]], [1]).prox(np.ones(3)), "2 columns"),
        (lambda: hs.PositiveSemidefinite().prox(np.ones((2, 3))), "square"),
        (lambda: hs.Product(hs.Ball()).prox((np.ones(2), np.ones(2))), "2 blocks"),
        (lambda: hs.L1(-1), "weight"),
        (lambda: resolve_domain(hs.Ball(1, [1, 1]), hs.L1()), "no exact joint prox"),
    ],
)
def test_invalid_set_raises_value_error(build_set, message):
    with pytest.raises(ValueError, match=message):
        build_set()


@parametrize_sets
def test_prox_is_separable_across_blocks(case):
    layout, x = build_layout("x", 3 * np.random.default_rng(3).normal(size=SHAPE))
    geometry = case.set.bind(layout)
    block_indices = geometry.get_block_indices(9)
    for block_index in set(block_indices):
        perturbed = geometry.prox(x + 5 * (block_indices != block_index), 1.0 + block_indices)
        assert_allclose(
            perturbed[block_indices == block_index],
            geometry.prox(x, 1.0)[block_indices == block_index],
        )


@parametrize_sets
def test_prox_derivative_matches_directional_difference(case):
    rng = np.random.default_rng(4)
    layout, x = build_layout("x", 3 * rng.normal(size=SHAPE))
    geometry, perturbation = case.set.bind(layout), 1e-5 * rng.normal(size=9)
    G = ProxDerivative(geometry.get_block_indices(9), layout.eps)(
        lambda u: geometry.prox(u, 1.0), x
    )
    assert_allclose(
        G @ perturbation, geometry.prox(x + perturbation, 1.0) - geometry.prox(x, 1.0), atol=1e-9
    )


def test_prox_derivative_on_simplex_is_precise_beside_a_tiny_entry():
    x = np.array([0.3, 0.7 - 1e-11, 1e-11, -0.2])
    G, _ = ProxDerivative(np.zeros(4, int), 2e-16).compute_accurately(hs.Simplex().prox, x + 0.4)
    assert_allclose(G, np.pad(np.eye(3) - 1 / 3, (0, 1)), rtol=0, atol=1e-11)


def test_penalty_accepts_per_block_steps():
    layout, x = build_layout("x", (np.array([[3.0, 4.0], [0.0, 5.0]]), np.array([2.0, 2.0])))
    geometry = hs.Product(hs.L2(axis=1), hs.L1()).bind(layout)
    assert geometry.get_block_indices(6).tolist() == [0, 0, 1, 1, 2, 3]
    steps = np.array([2.5, 2.5, 1, 1, 0.5, 3])
    assert_allclose(geometry.prox(x, steps), [1.5, 2, 0, 4, 1.5, 0])
