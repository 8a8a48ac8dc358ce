"""Derivatives at faces, vertices and ties, against one-sided differences of NumPy solves."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
jnp = jax.numpy

DIFFERENCE_STEP = 1e-5
PYRAMID = [[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, -1, 1]]

# Each set depends on t, which is 0 at the derivative. Its points are projected onto it.
SETS = {
    "box": (lambda t: hs.Box(t, 1 + 2 * t), [[0.5, 2, -1], [2, 2, 2], [0, 0.5, 2], [1, 0.5, 2]]),
    "equal bounds": (lambda t: hs.Box(1 + t, 1 + t), [[1, 0, 2]]),
    "opening bounds": (lambda t: hs.Box(1 + t, 1 + 3 * t), [[0, 2, 3]]),
    "constant equal bounds": (lambda t: hs.Box(1, 1), [[1, 0, 2]]),
    "simplex": (lambda t: hs.Simplex(1 + t), [[1, 1, 1], [1, 1, -1], [3, 0, 0], [1, 0, -1]]),
    "long simplex": (lambda t: hs.Simplex(1 + t), [[3] + [0] * 39, [1, 1] + [0] * 38]),
    "zero total": (lambda t: hs.Simplex(t), [[3, 1, 0]]),
    "capped simplex": (
        lambda t: hs.CappedSimplex(1 + t, 1),
        [[5, 3, 0], [1, 1, 1], [1, 1, -1], [5, 0, 0]],
    ),
    "capped vertex": (lambda t: hs.CappedSimplex(2 + 2 * t, 1 + t), [[5, 3, 0], [5, 5, 0]]),
    "loose cap": (lambda t: hs.CappedSimplex(1 + t, 2 - t), [[9, 3, 0]]),
    "full capacity": (lambda t: hs.CappedSimplex(3 + t, 1 + t), [[5, 3, 0]]),
    "zero capped total": (lambda t: hs.CappedSimplex(t, 1), [[5, 3, 0]]),
    "ball": (lambda t: hs.Ball(1 + t), [[0, 0, 0], [3, 0, 0], [1, 0, 0]]),
    "shifted ball": (lambda t: hs.Ball(1 + t, 1 - t), [[1, 1, 1], [4, 1, 1]]),
    "zero radius": (lambda t: hs.Ball(t), [[3, 0, 1]]),
    "point": (lambda t: hs.Ball(0, 1 + t), [[1, 1, 1], [2, 1, 1]]),
    "l1 ball": (lambda t: hs.L1Ball(1 + t), [[0, 0, 0], [3, 0, 0], [2, -2, 0], [2, 1, 0]]),
    "shifted l1 ball": (lambda t: hs.L1Ball(1 + t, 1 - t), [[4, 1, 1]]),
    "zero l1 radius": (lambda t: hs.L1Ball(t), [[-3, 0, 1]]),
    "half-space": (lambda t: hs.HalfSpace(np.ones(3), t), [[-1, 0, 0], [1, 1, 1], [1, -1, 0]]),
    "subspace": (lambda t: hs.AffineSubspace(np.ones((1, 3)), t), [[0, 0, 0], [1, 2, 3]]),
    "cone": (lambda t: hs.SecondOrderCone(), [[1, 0, 0], [-1, 0, 0], [0, 1, 0], [1, 1, 0]]),
    "semidefinite": (
        lambda t: hs.PositiveSemidefinite(),
        [
            np.diag(values)
            for values in ([1, 1, 1], [1, 1, -1], [2, -1, -1], [1, 2, -1], [1, 0, -1])
        ],
    ),
    "polyhedron": (
        lambda t: hs.Polyhedron(PYRAMID, 1),
        [[0, 0, 0], [2, 0, 1], [0, 0, 3], [1, 1, 4], [0, 0.5, 3]],
    ),
    "l1": (lambda t: hs.L1(1 + t), [[2, 0, -3], [1, 0, -3]]),
    "zero l1 weight": (lambda t: hs.L1(t), [[2, 1, -3]]),
    "l2": (lambda t: hs.L2(1 + t), [[0, 0, 0], [2, 0, 0], [1, 0, 0]]),
    "zero l2 weight": (lambda t: hs.L2(0), [[0, 0, 0]]),
    "product": (
        lambda t: hs.Product(hs.Box(t, 2 * t), hs.CappedSimplex(1, 1), hs.CappedSimplex(2, 1)),
        [[[-1, 2, 1], [5, 3, 0], [5, 3, 0]]],
    ),
}
ONE_SIDED = "opening", "zero", "full", "product"  # these sets are empty or invalid for t < 0
JAX_SETS = "equal bounds", "half-space"  # compiling each takes seconds


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64():
        yield


def differentiate_in_torch(function):
    t = torch.zeros((), dtype=torch.float64)
    return torch.autograd.functional.jacobian(lambda t: function(t, torch), t).numpy()


def differentiate_in_jax(function, transform=jax.jacfwd):
    return np.asarray(transform(lambda t: function(t, jnp))(0.0))


def check_set_derivatives(name, differentiate):
    build_set, points = SETS[name]
    for point in np.array(points, float):
        direction = np.cos(np.arange(point.size) ** 2).reshape(point.shape)

        def compute_solution(t, xp, point=point, direction=direction):
            target = xp.asarray(point) + t * xp.asarray(direction)
            return hs.solve(lambda x: x - target, xp.asarray(0 * point), domain=build_set(t)).x

        right, left = (
            (build_set(h).prox(point + h * direction) - build_set(0.0).prox(point)) / h
            for h in DIFFERENCE_STEP * np.array([1, 1 if name.startswith(ONE_SIDED) else -1])
        )
        actual = differentiate(compute_solution)
        expected = min(right, left, key=lambda difference: abs(difference - actual).max())
        assert_allclose(actual, expected, atol=1e-4, err_msg=f"at {point}")


@pytest.mark.parametrize("name", SETS)
def test_torch_derivative_equals_a_one_sided_difference(name):
    check_set_derivatives(name, differentiate_in_torch)


@pytest.mark.parametrize("name", JAX_SETS)
def test_jax_derivative_equals_a_one_sided_difference(name):
    check_set_derivatives(name, differentiate_in_jax)


TIED_PROGRAMS = {
    "simplex": ({"domain": hs.Simplex()}, [1, 1], [1, 0]),
    "long simplex": ({"domain": hs.Simplex()}, [0.3] + [2] * 48 + [0.3], np.eye(50)[0]),
    "capped simplex": ({"domain": hs.CappedSimplex(2, 1)}, [1, 0, 1], [1, 1, 0]),
    "box": ({"domain": hs.Box(0, 1)}, [0, 1], [0, 0]),
    "upper bound": ({"domain": hs.Box(0, 1)}, [0, 1], [1, 0]),
    "l1 ball": ({"domain": hs.L1Ball()}, [-1, 1], [1, 0]),
    "l1": ({"penalty": hs.L1()}, [1, 0], [0, 0]),
    "l1 on a box": ({"penalty": hs.L1(), "domain": hs.Box(-1, 1)}, [1, 0], [0, 0]),
    "polyhedron": ({"domain": hs.Polyhedron([[1, 1]], 1, lower=0)}, [-1, -1], [1, 0]),
    "polyhedron rows": ({"domain": hs.Polyhedron([[1, 1], [1, -1]], 1)}, [-1, -1], [1, 0]),
    "constraints": (
        {"domain": hs.NonNegative(), "constraints": LinearConstraint([1, 1], 1, 1)},
        [1, 1],
        [1, 0],
    ),
}


@pytest.mark.parametrize("name", TIED_PROGRAMS)
def test_tied_linear_program_has_nan_derivative(name):
    options, costs, x0 = TIED_PROGRAMS[name]

    def compute_solution(t, xp):
        cost = xp.asarray(np.array(costs, float)) + t * xp.asarray(np.eye(len(costs))[0])
        result = hs.solve(lambda x: cost + 0 * x, xp.asarray(np.array(x0, float)), **options)
        assert result.success
        return result.x[0]

    assert np.isnan(differentiate_in_torch(compute_solution))


def solve_transport_problem(t, xp, size=2):
    """All marginals are constrained, so one row is redundant. The last row is inactive."""
    identity, ones = np.eye(size), np.ones(size)
    A = np.vstack([np.kron(identity, ones), np.kron(ones, identity)])
    target = (0.5 + t) * xp.asarray(np.eye(size**2)[0])
    constraints = [LinearConstraint(A, 1, 1), LinearConstraint(np.eye(size**2)[0], ub=5)]
    return hs.solve(lambda x: x - target, xp.asarray(np.zeros(size**2)), constraints=constraints)


@pytest.mark.parametrize("size", [2, 12])
def test_redundant_equalities_leave_x_differentiable(size):
    actual = differentiate_in_torch(lambda t, xp: solve_transport_problem(t, xp, size).x[0])
    assert_allclose(actual, (1 - 1 / size) ** 2, rtol=1e-6)


def test_only_ambiguous_multipliers_have_nan_derivative():
    def compute_outputs(t, xp):
        result = solve_transport_problem(t, xp)
        return xp.stack([result.x[0], result.multipliers[0][0], result.multipliers[1][0]])

    assert_allclose(differentiate_in_torch(compute_outputs), [0.25, np.nan, 0], atol=1e-6)
    assert_allclose(differentiate_in_jax(compute_outputs), [0.25, np.nan, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("build_options", "expected"),
    [
        (lambda t: {"domain": hs.Simplex(), "constraints": LinearConstraint([1, 1], 1, 1)}, 0.5),
        (lambda t: {"domain": hs.Box(0, 0.5), "constraints": LinearConstraint([1, 1], ub=1)}, 0),
        (lambda t: {"constraints": [NonlinearConstraint(lambda x: x[0], -np.inf, 3 * t)] * 2}, 3),
        (lambda t: {"constraints": [SimpleNamespace(A=[1, 1], lb=t, ub=t)] * 2}, 1),
    ],
)
def test_redundant_constraints_leave_x_differentiable(build_options, expected):
    def compute_solution(t, xp):
        target = 2 + t * xp.asarray(np.array([1.0, 0]))
        return hs.solve(lambda x: x - target, xp.asarray(np.zeros(2)), **build_options(t)).x[0]

    assert_allclose(differentiate_in_torch(compute_solution), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # from PyTorch's own make_dual
@pytest.mark.parametrize(
    "solve",
    [
        lambda t: hs.solve(lambda x: x - t, torch.zeros(1)),
        lambda t: hs.solve(lambda x: x - 2, torch.zeros(1), domain=hs.Box(0, t)),
        lambda t: hs.solve(hs.gradient(lambda x: (x - t) @ (x - t)), torch.zeros(1)),
        lambda t: hs.solve_lcp(torch.eye(1), -t[None]),
        lambda t: hs.solve(lambda x: x, torch.ones(1), constraints=NonlinearConstraint(sum, t, 9)),
    ],
)
def test_torch_forward_mode_is_rejected(solve):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode"):
        solve(forward_ad.make_dual(torch.tensor(1.0), torch.tensor(1.0)))
