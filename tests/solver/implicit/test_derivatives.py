"""Derivatives of solutions, in JAX and PyTorch, against differences of NumPy solves."""

import numpy as np
import pytest
from helpers import build_monotone_affine
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, NonlinearConstraint

import halfstep as hs
from halfstep.solver.implicit import make_differentiable

jax, torch = pytest.importorskip("jax"), pytest.importorskip("torch")
jnp = jax.numpy

TIGHT_TOLERANCE = {"tol": 1e-12}
PARAMETERS = np.array([0.7, 1.1])


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64():
        yield


def compute_difference_jacobian(function, parameters=PARAMETERS, h=1e-3):
    def compute_central_difference(perturbation):
        return (
            function(parameters + perturbation, np) - function(parameters - perturbation, np)
        ) / (2 * h)

    return np.stack(
        [
            (8 * compute_central_difference(h * e) - compute_central_difference(2 * h * e)) / 6
            for e in np.eye(len(parameters))
        ],
        -1,
    )


def compute_torch_jacobian(function, parameters=PARAMETERS):
    parameters = torch.tensor(parameters, dtype=torch.float64)
    return torch.autograd.functional.jacobian(lambda p: function(p, torch), parameters).numpy()


DOMAIN_BUILDERS = {
    "box": lambda p: hs.Box(-0.2 * p[1], 0.3 * p[1]),
    "simplex": lambda p: hs.Simplex(2 * p[1]),
    "capped simplex": lambda p: hs.CappedSimplex(p[1], 0.4 * p[0]),
    "ball": lambda p: hs.Ball(0.5 * p[1], 0.1 * p[0]),
    "l1 ball": lambda p: hs.L1Ball(p[1]),
    "half-space": lambda p: hs.HalfSpace(np.ones(5), -5 * p[1]),
    "subspace": lambda p: hs.AffineSubspace(np.tri(2, 5), p),
    "cone": lambda p: hs.SecondOrderCone(),
    "l1": lambda p: hs.L1(0.3 * p[1]),
    "l2": lambda p: hs.L2(0.3 * p[1]),
}


def build_solution_map(*names):
    def compute_solution(p, xp):
        M, q = map(xp.asarray, build_monotone_affine(0, n=5))
        domain = hs.Product(*(DOMAIN_BUILDERS[name](p) for name in names))
        x0 = xp.stack([0 * q] * len(names))
        x = hs.solve(lambda x: x @ M.T + x**3 + p[0] * q, x0, domain=domain, **TIGHT_TOLERANCE).x
        return x.reshape(-1)

    return compute_solution


def solve_small_lcp(p, xp, n=6):
    M, q = map(xp.asarray, build_monotone_affine(0, n=n))
    return hs.solve_lcp(M + p[0] * M.T, q - p[1], **TIGHT_TOLERANCE).x[:6]


def solve_large_lcp(p, xp):
    return solve_small_lcp(p, xp, n=150)


def solve_badly_scaled_lcp(p, xp):
    M, q = map(xp.asarray, build_monotone_affine(0, n=6))
    scales = xp.asarray(np.logspace(-4, 4, 6))
    return (
        scales
        * hs.solve_lcp(
            M * scales * scales[:, None], scales * (p[0] * q - p[1]), **TIGHT_TOLERANCE
        ).x
    )


def solve_square_root_at_bound(p, xp):
    costs = xp.asarray(np.array([-2.0, 1.0]))
    return hs.solve(
        lambda x: p[0] * x**0.5 + costs * p[1], costs**2, domain=hs.NonNegative(), **TIGHT_TOLERANCE
    ).x


def solve_saddle_problem(p, xp):
    def compute_loss(x, y):
        return ((x - p[0]) ** 2).sum() + p[1] * x @ y - (y**2).sum() + y[0]

    x0 = xp.asarray(np.zeros(2))
    result = hs.solve_minmax(
        compute_loss, x0, x0, domain_y=hs.Box(None, 0.5 * p[0] + 0.1), tol=1e-10
    )
    return xp.stack([*result.x, *result.y, result.value])


def solve_shared_constraint_game(p, xp):
    costs = [lambda a, b: ((a - 3) ** 2 + p[0] * a * b)[0], lambda a, b: ((b - 2) ** 2 - a * b)[0]]
    constraints = [
        NonlinearConstraint(lambda x: x[0] + p[0] * x[1], -np.inf, p[1]),
        LinearConstraint([[1, -1]], ub=10),
    ]
    result = hs.solve_nash(
        costs, (xp.asarray(np.zeros(1)),) * 2, constraints=constraints, tol=1e-10
    )
    return xp.stack([result.x[0][0], result.x[1][0], result.multipliers[0][0], result.costs[0]])


def compute_shared_constraint_solution(p, xp):
    a, b, multiplier = np.linalg.solve([[2, p[0], 1], [-1, 2, p[0]], [1, p[0], 0]], [6, 4, p[1]])
    return np.array([a, b, multiplier, (a - 3) ** 2 + p[0] * a * b])


def solve_matrix_game(p, xp):
    base, first, second = xp.asarray(np.random.default_rng(3).normal(size=(3, 4, 5)))
    result = hs.solve_game(base + p[0] * first + p[1] * second, **TIGHT_TOLERANCE)
    return xp.stack([*result.strategies[0], *result.strategies[1], result.value])


def assert_matches_differences(actual, function):
    expected = compute_difference_jacobian(
        compute_shared_constraint_solution if function is solve_shared_constraint_game else function
    )
    assert abs(expected).max() > 0.01
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        *(pytest.param(build_solution_map(name), id=name) for name in DOMAIN_BUILDERS),
        *(
            solve_small_lcp,
            solve_large_lcp,
            solve_badly_scaled_lcp,
            solve_square_root_at_bound,
            solve_saddle_problem,
            solve_shared_constraint_game,
            solve_matrix_game,
        ),
    ],
)
def test_torch_jacobian_matches_finite_differences(function):
    assert_matches_differences(compute_torch_jacobian(function), function)


@pytest.mark.parametrize(
    ("transform", "function"),
    [
        pytest.param(
            lambda f: jax.jit(jax.jacfwd(f)), build_solution_map("box", "simplex"), id="sets"
        ),
        pytest.param(
            lambda f: jax.jit(jax.jacrev(f)), solve_shared_constraint_game, id="constraints"
        ),
        pytest.param(lambda f: jax.jit(jax.jacrev(f)), solve_matrix_game, id="game"),
        pytest.param(jax.jacrev, solve_small_lcp, id="without jit"),
    ],
)
def test_jax_jacobian_matches_finite_differences(transform, function):
    assert_matches_differences(transform(lambda p: function(p, jnp))(PARAMETERS), function)


def test_jax_respects_custom_jvp():
    double = jax.custom_jvp(lambda t: jax.lax.stop_gradient(2 * t))
    double.defjvps(lambda tangent, value, t: 2 * tangent)

    def compute_solution(t):
        return make_differentiable(
            jnp.full(1, 1.5), True, lambda x: double(x - t) - t, lambda x, _: x
        )[0]

    assert_allclose(jax.grad(compute_solution)(1.0), 1.5, rtol=1e-6)


def solve_scalar_cubic(p, xp):
    """Solve slope * x + cubic * x^3 = t on x >= 0."""
    t, slope, cubic = p
    x0 = xp.asarray(np.ones(1))
    operator = lambda x: slope * x + cubic * x**3 - t  # noqa: E731
    return hs.solve(operator, x0, domain=hs.NonNegative(), max_iterations=200).x[0]


CUBIC_CASES = [
    ([2, 1, 0], 1.0),
    ([-2, 1, 0], 0.0),
    ([2, 1, 1], 0.25),
    ([1, 0, 0], np.nan),  # no solution
    ([0, 0, 0], np.nan),  # every point is a solution
    ([np.nan, 1, 0], np.nan),
]


@pytest.mark.parametrize(("p", "slope"), CUBIC_CASES)
def test_torch_gradient_is_nan_for_failed_or_singular_solve(p, slope):
    assert_allclose(compute_torch_jacobian(solve_scalar_cubic, p)[0], slope, rtol=1e-6)


def test_jax_batch_has_per_member_nan_and_second_derivatives():
    rows, slopes = zip(*CUBIC_CASES, strict=True)
    first = jax.grad(lambda p: solve_scalar_cubic(p, jnp))
    compute_derivatives = jax.jit(jax.vmap(lambda p: jax.jvp(first, (p,), (jnp.eye(3)[0],))))
    gradients, curvatures = compute_derivatives(np.array(rows, float))
    assert_allclose(gradients[:, 0], slopes, rtol=1e-6)
    assert_allclose(curvatures[:3, 0], [0, 0, -6 / 4**3], atol=1e-7)


@pytest.mark.parametrize("size", [2, 140])
def test_consistent_singular_system_gives_nan_gradient(size):
    def compute_solution_sum(p, xp):
        return hs.solve(lambda x: 0 * x + x.mean() - p[0], xp.asarray(np.zeros(size))).x.sum()

    assert np.isnan(compute_torch_jacobian(compute_solution_sum)[0])


@pytest.mark.parametrize("center", [0, 2])
def test_infinite_derivative_is_nan_or_large(center):
    def compute_root(p, xp):
        return hs.solve(lambda x: (x - center) ** 3 - p, xp.asarray(np.ones(1))).x

    assert not compute_torch_jacobian(compute_root, [0.0]) < 1e9


@pytest.mark.parametrize(
    "problem",
    [
        lambda t: {"operator": lambda x: x + x.detach() - t},
        lambda t: {"operator": lambda x: x - t, "domain": lambda x: x.detach().numpy().clip(0)},
    ],
)
def test_torch_rejects_partially_detached_gradient(problem):
    result = hs.solve(x0=torch.zeros(2), **problem(torch.ones(2, requires_grad=True)))
    assert result.success
    with pytest.raises(RuntimeError, match="autograd does not see"):
        result.x.sum().backward()


def test_torch_graph_size_is_independent_of_iteration_count():
    def count_graph_nodes(step_size):
        nodes, t = [], torch.ones(2, requires_grad=True)
        result = hs.solve(lambda x: x - t, torch.zeros(2), step_size=step_size)
        pending = [result.x.grad_fn]
        while pending:
            nodes.append(pending.pop())
            pending += [node for node, _ in nodes[-1].next_functions if node]
        result.x.sum().backward()
        assert_array_equal(t.grad.round(decimals=3), 1)
        return len(nodes), result.iterations

    (short_node_count, short_iterations), (long_node_count, long_iterations) = (
        count_graph_nodes(0.3),
        count_graph_nodes(0.01),
    )
    assert long_iterations > 10 * short_iterations
    assert long_node_count == short_node_count
