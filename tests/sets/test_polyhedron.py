"""Tests specific to `Polyhedron`. test_sets.py applies the common contract to it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import isotonic_regression, nnls

import halfstep as hs
from halfstep.backend import build_layout
from halfstep.sets import polyhedron_projector

TRIANGLE = hs.Polyhedron([[1, 1, 0]], 1, lower=0)


@pytest.mark.parametrize("uses_daqp", [True, False])
@pytest.mark.parametrize("seed", range(25))
def test_projection_satisfies_kkt_conditions_on_degenerate_scaled_polyhedra(
    seed, uses_daqp, monkeypatch
):
    if not uses_daqp:
        monkeypatch.setattr(polyhedron_projector, "_select_daqp_iteration", lambda A: None)
    rng = np.random.default_rng(seed)
    n, scale = rng.integers(2, 15), 10.0 ** rng.integers(-9, 10)
    A, E, feasible_point = (
        rng.normal(size=(3 * n, n)).round(),
        rng.normal(size=(2, n))[[0, 1, 0]],
        rng.normal(size=n),
    )
    b = A @ feasible_point + rng.random(3 * n) * (rng.random(3 * n) < 0.7)
    lower = np.where(rng.random(n) < 0.5, feasible_point - rng.random(n), -np.inf)
    polyhedron = hs.Polyhedron(
        A, scale * b, A_eq=E, b_eq=scale * E @ feasible_point, lower=scale * lower
    )
    project = polyhedron.bind(build_layout("x", feasible_point)[0]).prox
    rows, limits = (
        np.r_[A, E, -E, -np.eye(n)],
        np.r_[b, E @ feasible_point, -E @ feasible_point, -lower],
    )
    for distance in 1, 1e-3, 1e3, 1:
        z = feasible_point + distance * rng.normal(size=n)
        projected = project(scale * z, 1.0)
        assert (projected >= scale * lower).all()
        violation = rows @ projected / scale - limits
        assert violation.max() < 1e-12
        assert nnls(rows[violation > -1e-9].T, z - projected / scale, maxiter=999)[1] < 1e-10 * (
            1 + distance
        )


def test_nearby_projections_reuse_sparse_factorization(monkeypatch):
    n, rng, factorizations, factorize = (
        5000,
        np.random.default_rng(0),
        [],
        polyhedron_projector.factorize_gram_matrix,
    )
    difference_matrix = sparse.diags_array([1.0, -1], offsets=[0, 1], shape=(n - 1, n))
    z = np.linspace(0, 50, n) + rng.normal(size=n)
    project = hs.Polyhedron(difference_matrix, 0).bind(build_layout("x", z)[0]).prox
    project(z, 1.0)
    monkeypatch.setattr(
        polyhedron_projector,
        "factorize_gram_matrix",
        lambda *a: factorizations.append(1) or factorize(*a),
    )
    for nearby_point in z + 1e-8 * rng.normal(size=(20, n)):
        assert_allclose(project(nearby_point, 1.0), isotonic_regression(nearby_point).x, atol=1e-11)
    assert len(factorizations) <= 1


def test_solve_evaluates_operator_only_inside_polyhedron(library):
    def operator(x):
        return x - 5 - 0.1 * library.xp.sqrt(1 + 1e-12 - x[0] - x[1]) + library.xp.sqrt(x)

    result = hs.solve(operator, library.array([9, -9, 9]), domain=TRIANGLE)
    assert result.success
    assert_allclose(result.x, [0.5, 0.5, (11 - 21**0.5) / 2], atol=1e-6)


def test_jacobian_projects_onto_active_face():
    jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
    z, face = [1.0, 1.5, -1.0], [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]]
    for jacobian in jax.jacfwd, jax.jacrev:
        assert_allclose(jax.jit(jacobian(TRIANGLE.prox))(jax.numpy.array(z)), face, atol=1e-6)
    assert_allclose(
        torch.autograd.functional.jacobian(TRIANGLE.prox, torch.tensor(z)), face, atol=1e-6
    )


def test_pickle_round_trip_after_projection():
    polyhedron = hs.Polyhedron([[1, 1], [1, 0]], [1, np.inf])
    assert_allclose(polyhedron.prox([2, 1]), [1, 0], atol=1e-15)
    assert_allclose(pickle.loads(pickle.dumps(polyhedron)).prox([1, 2]), [0, 1], atol=1e-15)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"A": [[1], [-1]], "b": [0, -1]}, "empty"),
        ({"A": [[1], [-1]], "b": [1, -1 - 1e-9]}, "empty"),
        ({"A": [1, 1], "b": -1e-9, "lower": 0}, "empty"),
        ({"A": [0, 0], "b": -1}, "empty"),
        ({"A_eq": [[1, 1], [2, 2]], "b_eq": [1, 3]}, "empty"),
        ({"A": [1, 1], "b": 1, "lower": 1, "upper": 0}, "lower bound 1.0"),
        ({"A": [1, 1]}, "A and b must be given together"),
        ({"A": [1, np.nan], "b": 1}, "A must be finite"),
        ({"A": [1, 1], "b": [1, 2]}, "b must have size 1"),
        ({"A": [1, 1], "b": 1, "A_eq": [1], "b_eq": 1}, "equally many columns"),
        ({"A": [1, 1, 1], "b": 1}, "3 columns, but x has 2"),
        ({"lower": 0}, "Box"),
    ],
)
def test_invalid_polyhedron_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        hs.Polyhedron(**arguments).prox([0, 0])


def test_projection_with_many_rows_and_few_columns_satisfies_kkt_conditions():
    rng = np.random.default_rng(0)
    A, z = rng.normal(size=(5000, 8)), 3 * rng.normal(size=8)
    x = hs.Polyhedron(A, 1).prox(z)
    assert (A @ x).max() < 1 + 1e-12
    assert nnls(A[A @ x > 1 - 1e-9].T, z - x)[1] < 1e-10


def test_projection_with_dense_column_matches_closed_form():
    """On the epigraph of the maximum, the entries above t fall to t, and t rises by their sum."""
    size = 5000
    z = np.random.default_rng(0).normal(size=size)
    A = sparse.hstack([sparse.eye_array(size), -np.ones((size, 1))])
    *x, t = hs.Polyhedron(A, 0).prox(np.r_[z, -size])
    assert_allclose(x, np.minimum(z, t), atol=1e-10)
    assert_allclose(t + size, np.maximum(z - t, 0).sum(), rtol=1e-12)


def test_nearly_parallel_rows_take_few_factorizations(monkeypatch):
    rng, factorizations = np.random.default_rng(0), []
    factorize = polyhedron_projector.factorize_gram_matrix

    def record_factorization(*arguments):
        factorizations.append(None)
        return factorize(*arguments)

    monkeypatch.setattr(polyhedron_projector, "factorize_gram_matrix", record_factorization)
    A = rng.normal(size=(400, 100)) * (rng.random((400, 100)) < 0.02)
    A[:, :4] = 10 * rng.normal(size=(400, 4)).round()
    b = A @ rng.normal(size=100) + rng.random(400) * (rng.random(400) < 0.7)
    x = hs.Polyhedron(A, b).prox(np.zeros(100))
    assert len(factorizations) < 300
    assert (A @ x - b).max() < 1e-10
    assert nnls(A[A @ x - b > -1e-8].T, -x, maxiter=9999)[1] < 1e-8
